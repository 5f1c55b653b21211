//! How many of 100 instances a bad image harms before its roll stops, by the simulator's ground truth.

use std::time::Duration;

use rollset_compute::RunState;
use rollset_simulator::{CheckTruth, Defect, Degrade, Intervention, SetTruth};
use serde_json::{Value, json};

use crate::common::{self, items, web_tier_rollout};
use crate::figure::{Figure, count};
use crate::seeds;
use crate::set::{self, Kind, Set};
use crate::support::bench::BenchConfig;
use crate::support::checks::PROMETHEUS;
use crate::tofu::Tofu;
use crate::world::{Setup, World};

const INSTANCES: usize = 100;
const SEEDS: u64 = 5;

#[derive(Clone, Copy)]
enum BadImage {
    DoesNotBoot,
    DiesLater,
    ServesErrors,
    IsSlower,
    FailsInZone(u8),
}

/// Each kind of bad image, its cases, and the most that it may harm under the guide's policy.
const KINDS: [(&str, &[BadImage], f64); 5] = [
    ("does not boot", &[BadImage::DoesNotBoot], 1.0),
    ("dies after 5 minutes", &[BadImage::DiesLater], 1.0),
    ("serves errors", &[BadImage::ServesErrors], 1.0),
    ("is 50% slower", &[BadImage::IsSlower], 10.0),
    (
        "fails in one zone",
        &[BadImage::FailsInZone(1), BadImage::FailsInZone(2), BadImage::FailsInZone(3)],
        10.0,
    ),
];

#[derive(Clone, Copy)]
struct Harm {
    harmed: usize,
    given: usize,
}

impl BadImage {
    fn spoil(self, image: String) -> Intervention {
        let degraded = Degrade { image: Some(image.clone()), ..Degrade::default() };
        match self {
            Self::DoesNotBoot => Intervention::BreakImage { image, defect: Defect::FailsProvisioning },
            Self::DiesLater => Intervention::BreakImageLater { image, after: 300.0, every: 1 },
            Self::ServesErrors => Intervention::Degrade(Degrade { error_rate: 0.05, ..degraded }),
            Self::IsSlower => Intervention::Degrade(Degrade { slower_by: 0.5, ..degraded }),
            Self::FailsInZone(zone) => {
                Intervention::BreakImageInZone { image, zone: zone.to_string(), defect: Defect::Unhealthy }
            }
        }
    }

    fn harm(self, image: &str, set: &SetTruth, truth: &CheckTruth) -> Harm {
        assert!(
            set.instances.len() == INSTANCES && set.instances.iter().all(|it| !it.busy),
            "it has not stopped"
        );
        let exposed = set.instances.iter().filter(|instance| match self {
            Self::FailsInZone(zone) => instance.zone == Some(zone.to_string()),
            _ => true,
        });
        let ran_it = |vm_id: &str| {
            truth.guests.iter().any(|it| it.vm_id == vm_id && it.images.iter().any(|own| own == image))
        };
        Harm {
            harmed: exposed.filter(|instance| ran_it(&instance.vm_id)).count(),
            given: truth.ever_ran(image),
        }
    }
}

pub fn measure() -> Vec<Figure> {
    let guide = web_tier_rollout(PROMETHEUS);
    let careful = json!({ "preset": guide["preset"], "checks": guide["checks"] });
    let mut figures = Vec::new();
    for (kind, cases, target) in KINDS {
        let over_seeds = |roll: &(dyn Fn(BadImage, u64) -> Harm + Sync)| -> Vec<_> {
            cases.iter().flat_map(|bad| seeds::each(0..SEEDS, |seed| roll(*bad, seed))).collect()
        };
        let contenders = [
            ("rollset, careful", over_seeds(&|bad, seed| by_rollset(&careful, bad, seed)), Some(target)),
            ("rollset, defaults", over_seeds(&|bad, seed| by_rollset(&json!({}), bad, seed)), None),
            ("a model of Azure's upgrade", over_seeds(&by_model_of_azure), None),
            ("OpenTofu", cases.iter().map(|bad| crate::block_on(by_provider(*bad))).collect(), None),
        ];
        for (contender, rolls, target) in contenders {
            let worst = |of: fn(&Harm) -> usize| count(rolls.iter().map(of).max().unwrap());
            let harmed =
                Figure::new(format!("{kind}: harmed under {contender}"), worst(|it| it.harmed), "of 100");
            figures.push(if let Some(target) = target { harmed.at_most(target) } else { harmed });
            figures.push(Figure::new("  given the image", worst(|it| it.given), "of 100"));
        }
    }
    for (contender, rollout) in [("rollset, careful", careful), ("rollset, defaults", json!({}))] {
        let longest =
            seeds::each(0..SEEDS, |seed| time_of_good_roll(&rollout, seed)).into_iter().max().unwrap();
        figures.push(Figure::new(format!("a good image: {contender}"), longest.as_secs_f64() / 60.0, "min"));
    }
    figures
}

fn web() -> Set {
    Set { zones: vec![1, 2, 3], ..Set::new(Kind::Uniform, INSTANCES) }
}

/// A world on virtual time, in which another tool has made the set.
fn given(set: &Set, seed: u64) -> World {
    let world = World::new(Setup { azure: BenchConfig::new(INSTANCES, seed).azure, ..Setup::default() });
    world.create_foreign(set);
    // The simulator's alerts know which guests are degraded, as no real one does. So these exist, and never fire.
    let checks = set.rollout["checks"].as_array().into_iter().flatten();
    for rule in checks.filter_map(|check| check.pointer("/alerts/rules")).flat_map(items) {
        world.declare(json!({ "kind": "alert_rule", "id": rule }));
    }
    // The old instances lose the extra latency of their first minutes.
    world.wait(Duration::from_hours(1));
    world
}

fn harm_in(world: &World, set: &Set, bad: BadImage) -> Harm {
    let truth = world.state().azure.check_truth(world.now());
    bad.harm(&set::image(1), &world.truth(set), &truth)
}

fn by_rollset(rollout: &Value, bad: BadImage, seed: u64) -> Harm {
    let set = web().with_rollout(rollout.clone());
    let world = given(&set, seed);
    world.intervene(bad.spoil(set::image(1)));
    let run = world.run(&set.roll(Some(1)));
    assert!(matches!(run.state, RunState::Halted | RunState::Succeeded), "{run:?}");
    // A run that a check has halted for want of an answer has caught nothing.
    assert!(run.reason.as_ref().is_none_or(|why| why.contains("model is back on")), "{run:?}");
    harm_in(&world, &set, bad)
}

/// A policy that stopped every image would harm the fewest instances, so each must also let a good one through.
fn time_of_good_roll(rollout: &Value, seed: u64) -> Duration {
    let set = web().with_rollout(rollout.clone());
    let world = given(&set, seed);
    let began = world.now();
    let run = world.succeed(&set.roll(Some(1)));
    assert_eq!(run.instances.updated, INSTANCES);
    run.ended_at.unwrap().duration_since(began).unsigned_abs()
}

/// The simulator's `Rolling` mode, with the documented defaults.
fn by_model_of_azure(bad: BadImage, seed: u64) -> Harm {
    let policy = json!({
        "max_batch_instance_percent": 20,
        "max_unhealthy_instance_percent": 20,
        "max_unhealthy_upgraded_instance_percent": 20,
        "pause_time_between_batches": "PT0S",
    });
    let set =
        Set { upgrade_mode: "Rolling", ..web().with_arguments(&json!({ "rolling_upgrade_policy": policy })) };
    let world = given(&set, seed);
    world.intervene(bad.spoil(set::image(1)));
    let profile = json!({ "storageProfile": { "imageReference": { "id": set::image(1) } } });
    let patch = json!({ "properties": { "virtualMachineProfile": profile } });
    world.intervene(Intervention::ChangeModel { set: set.id(), patch });
    world.wait(Duration::from_hours(2));
    harm_in(&world, &set, bad)
}

/// On a clock that skips the provider's waits, as in [`crate::provider`].
async fn by_provider(bad: BadImage) -> Harm {
    let variables = format!("instances = {INSTANCES}\noverprovision = false\nzones = [1, 2, 3]\n");
    let tofu = Tofu::start(BenchConfig::new(INSTANCES, 0).azure, &variables).await;
    let (world, image) = (&tofu.world, common::image("2.0.0"));
    world.azure.skip_waits();
    tofu.command(&["apply", "-auto-approve"], "1.0.0").run().await.exits(0);
    world.intervene(bad.spoil(image.clone()));
    let ended = tofu.command(&["apply", "-auto-approve"], "2.0.0").run().await;
    assert!(ended.status.success() || ended.stderr.contains("OSProvisioning"), "{ended}");
    bad.harm(&image, &world.truth("web"), &world.azure.check_truth())
}
