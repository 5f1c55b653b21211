//! Fixtures of the workflows other than a plain roll, each saved in every one of its phases.

use std::time::Duration;

use rollset_compute::RunState;
use rollset_simulator::{Action, Defect, Intervention, Replica};
use serde_json::{Value, json};

use super::{FORMATS, assert_all_opens_whole, crash_after, fixture};
use crate::set::{self, Kind, Set};
use crate::world::{WorkerFault, World};

pub(super) struct Stop {
    name: &'static str,
    /// What a checkpoint in the fixture says, which shows that it was stopped where its name claims.
    holds: &'static str,
    set: fn() -> Set,
    reach: fn(&World, &Set),
    /// Does what the run needs to go on, and checks its end.
    finish: fn(&World, &Set),
}

impl Stop {
    pub(super) fn assert_finishes(&self, format: u64) {
        let (Self { name, holds, .. }, set) = (self, (self.set)());
        println!("{format} {name}");
        let fixture = fixture(format, name, &set, self.reach);
        assert!(json!(fixture).to_string().contains(holds), "{name} does not hold {holds}");
        assert_all_opens_whole(&fixture);
        (self.finish)(&World::restore(&fixture, &set), &set);
    }
}

pub(super) const fn stop(
    name: &'static str,
    holds: &'static str,
    reach: fn(&World, &Set),
    finish: fn(&World, &Set),
) -> Stop {
    Stop { name, holds, set: || Set::new(Kind::Uniform, 2), reach, finish }
}

fn moved_by_azure() -> Set {
    Set { upgrade_mode: "Rolling", ..Set::new(Kind::Uniform, 2) }
}

fn upgraded_by_azure() -> Set {
    let policy = json!({ "enable_automatic_os_upgrade": true, "disable_automatic_rollback": false });
    Set { image: None, arguments: json!({ "automatic_os_upgrade_policy": policy }), ..moved_by_azure() }
}

fn move_latest(world: &World) {
    world.intervene(Intervention::PublishImage {
        image: set::image_definition(),
        version: "1.1.0".to_owned(),
    });
}

/// The set's run ends in `state`, with its instances serving these images.
#[track_caller]
pub(super) fn ends(world: &World, set: &Set, state: RunState, images: [u32; 2]) {
    world.settle();
    let run = world.current(set).unwrap();
    assert_eq!(run.state, state, "{run:?}");
    world.wait(Duration::from_mins(2));
    let instances = world.truth(set).instances;
    assert!(instances.iter().all(|instance| instance.serving));
    let mut found: Vec<_> = instances.into_iter().map(|instance| instance.exact_version.unwrap()).collect();
    found.sort();
    assert_eq!(found, images.map(|image| format!("1.{image}.0")));
}

fn is_unchanged(world: &World, set: &Set) {
    ends(world, set, RunState::Succeeded, [0, 0]);
    assert!(world.truth(set).instances.iter().all(|instance| instance.reimages == 0));
}

pub(super) fn is_rolled(world: &World, set: &Set) {
    ends(world, set, RunState::Succeeded, [1, 1]);
    assert!(world.truth(set).instances.iter().all(|instance| instance.reimages == 1));
}

fn create_then(world: &World, set: &Set, step: &'static str, request: &Value) {
    world.create(set);
    crash_after(world, step, request);
}

fn follow(world: &World, set: &Set) {
    world.succeed(&set::merged(set.apply(), &json!({ "follow_image": {} })));
    world.settle();
}

fn publish(world: &World) {
    world.publish(1, vec![Replica::ready("westeurope")], 1);
}

fn control_campaign(world: &World, control: &str) {
    world.send_text(&json!({ "action": control, "target": set::image_definition() }).to_string());
}

/// Sends a control to a campaign whose set is reimaging its first instance.
fn interrupt_campaign(world: &World, set: &Set, control: &str) {
    follow(world, set);
    publish(world);
    world.until_sent(set, Action::Reimage, 1);
    control_campaign(world, control);
    world.wait(Duration::from_secs(2));
}

fn campaign_ends(world: &World, state: RunState) {
    world.settle();
    assert_eq!(world.campaign().unwrap().run.state, state);
}

fn campaign_succeeds(world: &World, set: &Set) {
    campaign_ends(world, RunState::Succeeded);
    is_rolled(world, set);
}

const SETS: [Stop; 12] = [
    stop(
        "creating",
        r#""purpose":{"create":"#,
        |world, set| {
            world.send(&set.apply());
            world.wait(Duration::from_secs(20));
        },
        is_unchanged,
    ),
    stop(
        "deleting",
        r#""purpose":"delete""#,
        |world, set| create_then(world, set, "sends DeleteSet", &set.ask("delete")),
        |world, set| {
            world.settle();
            assert_eq!(
                (world.current(set).unwrap().state, world.find_truth(set)),
                (RunState::Succeeded, None)
            );
        },
    ),
    stop(
        "replacing",
        r#""purpose":"delete""#,
        |world, set| {
            let moved = Set { arguments: json!({ "location": "northeurope" }), ..set.clone() };
            let request = moved.with_rollout(json!({ "max_disruption": "replace" })).apply();
            create_then(world, set, "sends DeleteSet", &request);
        },
        |world, set| {
            is_unchanged(world, set);
            assert_eq!(world.truth(set).model["location"], "northeurope");
        },
    ),
    stop(
        "releasing",
        r#""purpose":"release""#,
        |world, set| create_then(world, set, "commits with a claim", &set.ask("release")),
        |world, set| {
            is_unchanged(world, set);
            assert!(world.truth(set).model["tags"][rollset_spec::OWNER_TAG].is_null());
        },
    ),
    stop(
        "reimage-in-doubt",
        r#""watch":"intended""#,
        |world, set| {
            world.create_foreign(set);
            crash_after(world, "sends Reimage", &set.roll(Some(1)));
        },
        is_rolled,
    ),
    Stop {
        set: || Set::new(Kind::Flexible, 2),
        ..stop(
            "flexible",
            r#""kind":"flexible""#,
            |world, set| create_then(world, set, "sends Reimage", &set.with_image(1).apply()),
            is_rolled,
        )
    },
    stop(
        "recovering",
        r#""turn":"recovering""#,
        |world, set| {
            world.create(set);
            world.send(&set.with_image(1).apply());
            let holds = || world.snapshot(set).checkpoint.to_string().contains(r#""turn":"recovering""#);
            world.until("an instance to be recovering", holds);
        },
        is_rolled,
    ),
    stop(
        "cancelling",
        r#""hold":{"cancel":"#,
        |world, set| {
            world.create(set);
            world.send(&set.with_image(1).apply());
            world.until_sent(set, Action::Reimage, 1);
            world.send(&set.ask("cancel"));
            world.wait(Duration::from_secs(2));
        },
        |world, set| ends(world, set, RunState::Cancelled, [0, 1]),
    ),
    stop(
        "rolling-back",
        r#""restore":{"model":"#,
        |world, set| {
            world.create(set);
            world.succeed(&set.with_image(1).apply());
            crash_after(world, "sends ManualUpgrade", &set.ask("rollback"));
        },
        |world, set| ends(world, set, RunState::RolledBack, [0, 0]),
    ),
    Stop {
        set: moved_by_azure,
        ..stop(
            "cancelling-upgrade",
            r#""purpose":"cancel_upgrade""#,
            |world, set| {
                world.create(set);
                world.send(&set.with_image(1).apply());
                world.wait(Duration::from_secs(40));
                crash_after(world, "commits with a claim", &set.ask("rollback"));
            },
            |world, set| ends(world, set, RunState::RolledBack, [0, 0]),
        )
    },
    Stop {
        set: upgraded_by_azure,
        ..stop(
            "upgrading-os",
            r#""purpose":{"upgrade_os":"#,
            |world, set| {
                world.create(set);
                move_latest(world);
                crash_after(world, "commits with a claim", &set.roll(None));
            },
            |world, set| {
                move_latest(world);
                is_rolled(world, set);
            },
        )
    },
    stop(
        "check-due",
        r#""check_is_due":true"#,
        |world, set| {
            world.create(set);
            world.state().chaos.fault_at_step = Some((WorkerFault::Crash, "commits: succeeded"));
            world.tick();
        },
        is_checked,
    ),
];

fn is_checked(world: &World, set: &Set) {
    world.settle();
    assert!(world.drift(set).is_some_and(|drift| !drift.drifted));
}

const CAMPAIGNS_AND_SCANS: [Stop; 8] = [
    stop(
        "patrol-due",
        r#""every":null,"next_at":""#,
        |world, set| {
            world.create(set);
            world.state().chaos.drops_wake_ups = true;
            world.tick();
        },
        is_checked,
    ),
    stop(
        "patrol-between-pages",
        r#""cursor":"watched-"#,
        |world, set| {
            world.create(set);
            world.pad_index(set, 20);
            world.tick();
        },
        is_checked,
    ),
    stop(
        "campaign-looking",
        r#""look":{"#,
        |world, set| {
            follow(world, set);
            world.state().chaos.drops_wake_ups = true;
            publish(world);
        },
        |world, set| {
            // With no event, so that only what is stored can start the campaign.
            world.publish(1, vec![Replica::ready("westeurope")], 0);
            campaign_succeeds(world, set);
        },
    ),
    stop(
        "campaign-replicating",
        r#""standing":"pending""#,
        |world, set| {
            follow(world, set);
            world.publish(1, vec![Replica::ready("northeurope"), Replica::after("westeurope", 600.0)], 1);
            world.wait(Duration::from_mins(1));
        },
        |world, set| {
            world.publish(1, vec![Replica::ready("westeurope")], 0);
            campaign_succeeds(world, set);
        },
    ),
    stop(
        "campaign-paused",
        r#""course":"paused""#,
        |world, set| interrupt_campaign(world, set, "pause"),
        |world, set| {
            campaign_ends(world, RunState::Paused);
            world.publish(1, vec![Replica::ready("westeurope")], 0);
            control_campaign(world, "resume");
            campaign_succeeds(world, set);
        },
    ),
    stop(
        "campaign-cancelling",
        r#""course":"cancelling""#,
        |world, set| interrupt_campaign(world, set, "cancel"),
        |world, set| {
            campaign_ends(world, RunState::Cancelled);
            ends(world, set, RunState::Cancelled, [0, 1]);
        },
    ),
    stop(
        "campaign-rolling-back",
        r#""course":"rolling_back""#,
        |world, set| interrupt_campaign(world, set, "rollback"),
        |world, set| {
            campaign_ends(world, RunState::RolledBack);
            ends(world, set, RunState::RolledBack, [0, 0]);
        },
    ),
    stop(
        "campaign-halted",
        r#""standing":"failed""#,
        |world, set| {
            follow(world, set);
            world.intervene(Intervention::BreakImage { image: set::image(1), defect: Defect::Unhealthy });
            publish(world);
            world.settle();
        },
        |world, set| {
            // The later Azure knows nothing of the defect, so the version is good there.
            world.publish(1, vec![Replica::ready("westeurope")], 0);
            control_campaign(world, "resume");
            campaign_succeeds(world, set);
        },
    ),
];

#[test]
fn a_run_stopped_in_any_phase_of_any_workflow_finishes() {
    for format in FORMATS {
        SETS.iter().chain(&CAMPAIGNS_AND_SCANS).for_each(|stop| stop.assert_finishes(format));
    }
}
