//! Seeded mixes of campaigns from a file, with their controls, bad images, outside actors and faults.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::time::Duration;

use fastrand::Rng;
use rollset_compute::{Event, RunState};
use rollset_simulator::{Defect, Intervention};
use rollset_spec::TargetId;
use serde_json::{Value, json};

use crate::mixes::{any_azure, any_setup, pick};
use crate::referee::assert_few_are_waived;
use crate::seeds;
use crate::set::{self, Kind, MARKER, Set, image_of, merged};
use crate::world::{Setup, Trouble, World};

const DEFAULT_SEEDS: u64 = 100;
const WAVES: [&str; 3] = ["dev", "staging", "prod"];
const IMAGES: [&str; 2] = ["web", "db"];

struct SeededRun {
    world: World,
    random: Rng,
    /// Each with its wave and its image. A wave past the last takes no set.
    sets: Vec<(Set, usize, &'static str)>,
    waves: Vec<Value>,
    rollout: Value,
}

impl SeededRun {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(!seed);
        let azure = any_azure(seed, &mut random).at_speed(pick(&mut random, &[4.0, 8.0]));
        // rollset is never given the secrets of these sets.
        let kinds =
            if azure.unconfirmed.vm_reimage_needs_os_profile { &Kind::BOTH[..1] } else { &Kind::BOTH };
        // With one or two at a time, even a few sets make batches.
        let sets_in_flight = NonZeroUsize::new(pick(&mut random, &[1, 1, 2, 20]));
        let world = World::new(Setup { sets_in_flight, ..any_setup(azure, &mut random) });
        let count = random.usize(2..=3);
        let set = |number| {
            let wave = if number < count { number } else { random.usize(..=count) };
            let (env, image) =
                (WAVES[..count].get(wave).unwrap_or(&"none"), pick(&mut random, &["web", "web", "db"]));
            let set = Set::of_env(&format!("set{number}"), env, image, pick(&mut random, &[1, 1, 1, 2]));
            (Set { kind: pick(&mut random, kinds), ..set }, wave, image)
        };
        let sets = (0..=count + usize::from(seed.is_multiple_of(3))).map(set).collect();
        let wave = |name: &&str| {
            let hook =
                json!({ "url": format!("https://hooks.test/{MARKER}"), "secret": format!("{MARKER}-key") });
            let check = json!([{ "name": format!("smoke-{name}"), "webhook": hook, "timeout": "2m" }]);
            set::wave(
                name,
                &json!({
                    "bake": pick(&mut random, &["0s", "0s", "1m", "2m"]),
                    "approval": random.u8(..3) == 0,
                    "max_sets": (random.u8(..3) == 0).then_some(1),
                    "checks": (random.u8(..4) == 0).then_some(check),
                    "rollout": if random.u8(..5) == 0 { json!({ "max_unavailable": 2, "canary": 0 }) } else { json!({}) },
                }),
            )
        };
        let waves = WAVES[..count].iter().map(wave).collect();
        let rollout =
            json!({ "health_timeout": "1m", "on_failure": pick(&mut random, &["halt", "halt", "rollback"]) });
        Self { world, random, sets, waves, rollout }
    }

    fn send_file(&self, version: u32) {
        let file = json!({
            "action": "campaign", "name": "patch", "images": IMAGES.map(|name| image_of(name, version)),
            "waves": self.waves, "rollout": self.rollout, "notify": [set::receiver("team")],
        });
        self.world.send_text(&file.to_string());
    }

    fn control(&self, control: &str, keys: &Value) {
        self.world
            .send_text(&merged(json!({ "action": control, "target": "campaign/patch" }), keys).to_string());
    }

    fn state(&self) -> Option<RunState> {
        self.world.named("patch").map(|campaign| campaign.run.state)
    }

    fn play(&mut self) {
        self.sets.iter().for_each(|(set, ..)| self.world.put_foreign(set));
        self.world.wait(Duration::from_mins(2));
        let image = image_of(pick(&mut self.random, &IMAGES), 1);
        let bad = match self.random.u8(..8) {
            0 | 1 => {
                let defect = pick(&mut self.random, &[Defect::FailsExtension, Defect::Unhealthy]);
                self.world.intervene(Intervention::BreakImage { image: image.clone(), defect });
                Some(image)
            }
            2 => {
                self.world.break_image_later(1, pick(&mut self.random, &[30.0, 90.0]), 1);
                None
            }
            3 => {
                self.world.degrade(1);
                None
            }
            _ => None,
        };
        self.world.state().chaos.fault_rates =
            Trouble::ALL.into_iter().filter(|_| self.random.bool()).collect();
        self.send_file(1);
        for _ in 0..self.random.usize(2..7) {
            let longest = pick(&mut self.random, &[2_000, 90_000, 300_000]);
            self.world.wait(Duration::from_millis(self.random.u64(..longest)));
            self.act_at_random();
        }
        self.world.state().chaos.fault_rates.clear();
        self.world.state().azure.clear_faults();
        self.finish();
        if let Some(image) = bad {
            self.check_it_stopped(&image);
        }
        if self.random.u8(..3) == 0 {
            self.converge();
        } else if self.random.bool() {
            self.control("rollback", &json!({}));
            self.finish();
        }
        self.world.audit();
        self.check_messages();
    }

    fn act_at_random(&mut self) {
        let set = self.sets[self.random.usize(..self.sets.len())].0.id();
        match self.random.u8(..12) {
            0..=2 => self.control("approve", &json!({})),
            3 => {
                let wave = pick(&mut self.random, &WAVES);
                self.control("approve", &json!({ "wave": wave }));
            }
            4..=7 => {
                let control = pick(&mut self.random, &["pause", "resume", "resume", "cancel", "rollback"]);
                self.control(control, &json!({}));
            }
            8 => self.control("resume", &json!({ "override": ["smoke-dev"], "note": "it is wrong" })),
            9 => self.send_file(1),
            10 => {
                _ = self
                    .world
                    .try_to_intervene(Intervention::Autoscale { set, capacity: self.random.usize(1..=2) });
            }
            _ => {
                _ = self
                    .world
                    .try_to_intervene(Intervention::MakeUnhealthy { set, instance: "0".to_owned() });
            }
        }
    }

    /// Gives the campaign what it waits for, until it has stopped.
    fn finish(&self) {
        for _ in 0..20 {
            self.world.settle();
            match self.state() {
                Some(RunState::Paused) => self.control("resume", &json!({})),
                Some(RunState::AwaitingApproval) => {
                    // A message is dated to the second.
                    self.world.wait(Duration::from_secs(1));
                    self.control("approve", &json!({}));
                }
                _ => return,
            }
        }
        panic!("promise 1: the campaign does not end: {:?}", self.world.named("patch"));
    }

    /// A version that never serves reaches no wave after the first that has a set of its image.
    fn check_it_stopped(&self, image: &str) {
        let of_image = || self.sets.iter().filter(|(.., name)| image == image_of(name, 1));
        let first = of_image().map(|(_, wave, _)| *wave).min();
        // `inactive_instance` deletes an instance, and a wave with no instances cannot catch a bad version.
        let may_be_empty = self.world.fired().contains_key("inactive_instance");
        for (set, ..) in of_image().filter(|(_, wave, _)| Some(*wave) > first && !may_be_empty) {
            assert!(
                !self.was_written(set),
                "promise 8: a bad version got past its first wave, to {}",
                set.name
            );
        }
    }

    fn was_written(&self, set: &Set) -> bool {
        let state = self.world.state();
        let writes = state.azure.calls().iter().filter(|call| call.kind.is_write());
        writes.filter(|call| call.path.to_lowercase().starts_with(&set.id().to_lowercase())).count() > 1
    }

    /// One good file must bring every set of every wave to its version.
    fn converge(&self) {
        // Long enough for a frozen worker to wake, and for the last of its calls to end.
        self.world.wait(Duration::from_mins(8));
        self.finish();
        self.world.intervene(Intervention::MendAll);
        self.send_file(2);
        self.finish();
        let campaign = self.world.named("patch").unwrap();
        assert_eq!(campaign.run.state, RunState::Succeeded, "promise 1: the last campaign is {campaign:?}");
        for (set, wave, image) in &self.sets {
            let wanted = image_of(image, if *wave < self.waves.len() { 2 } else { 0 });
            let instances = self.world.truth(set).instances;
            assert!(
                instances.iter().all(|it| it.image.eq_ignore_ascii_case(&wanted)),
                "promise 2: {} lacks {wanted}",
                set.name
            );
        }
    }

    /// Each start, hold and end has been told, and each message first came after all earlier ones.
    fn check_messages(&self) {
        let (messages, mut seen) = (self.world.state().hooks.messages.clone(), BTreeSet::new());
        let new = messages.iter().filter(|message| seen.insert(&message.id));
        let mut told = new.map(|it| (it.body["timestamp"].clone(), it.body["run"]["state"].clone()));
        let mut rows = self.world.history_of(Some("campaign/patch".parse().unwrap()));
        rows.retain(|row| matches!(row.event, Event::Started | Event::Held | Event::Ended));
        for row in rows {
            let wanted = (json!(row.time), json!(row.state));
            assert!(
                told.any(|it| it == wanted),
                "promise 1: the receiver has not been told in its turn of {row:?}"
            );
        }
    }

    fn coverage(&self) -> BTreeMap<String, u32> {
        let mut coverage = self.world.fired();
        coverage.extend(self.world.state().referee.verdicts.counts());
        for row in
            self.world.history().into_iter().filter(|row| matches!(row.target, Some(TargetId::Campaign(_))))
        {
            let state = row.state.map(|state| state.to_string()).unwrap_or_default();
            *coverage.entry(format!("campaign {} {state}", row.event)).or_default() += 1;
        }
        coverage
    }
}

#[test]
fn campaigns_from_files_keep_the_promises_under_any_mix_of_faults() {
    let seeds = seeds::chosen(DEFAULT_SEEDS);
    let total = seeds::total(seeds.clone(), |seed| {
        let mut seeded = SeededRun::new(seed);
        seeded.play();
        seeded.coverage()
    });
    if seeds.count() as u64 >= DEFAULT_SEEDS {
        let ends =
            ["succeeded", "halted", "cancelled", "rolled_back"].map(|end| format!("campaign ended {end}"));
        let others =
            ["campaign held awaiting_approval", "Crash", "Freeze", "DropMessage", "StoreOutage", "HookError"];
        let missing: Vec<_> =
            ends.iter().map(String::as_str).chain(others).filter(|it| !total.contains_key(*it)).collect();
        assert!(missing.is_empty(), "no seed met {missing:?}");
        assert_few_are_waived(&total);
    }
}
