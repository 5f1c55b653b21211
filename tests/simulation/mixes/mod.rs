//! Seeded mixes of requests, outside actors and faults.

mod operator;
mod outsiders;
mod worlds;

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use rollset_compute::{Event, HistoryRow, InstanceIssue, RunState, RunStatus};
use rollset_simulator::{Defect, InstanceTruth, Intervention, Power, Protection};
use serde_json::json;

pub use self::worlds::{any_azure, any_setup, pick};
use self::worlds::{any_set, for_checks};
use crate::referee::{Build, assert_few_are_waived};
use crate::seeds;
use crate::set::{self, Health, Set};
use crate::support::checks;
use crate::world::{NotifyEndpoint, Trouble, World};

const DEFAULT_SEEDS: u64 = 500;
const DEFAULT_SEEDS_WITH_CHECKS: u64 = 200;

/// The ARM faults, external changes, run endings and checks that the default seeds must cover.
#[rustfmt::skip]
const EXPECTED: &[&str] = &[
    "throttle", "server_error", "refuse", "lose_request", "lose_reply", "preempt", "fail_operation", "no_effect",
    "expire_operation", "quota_exceeded", "allocation_failed", "expire_tokens", "foreign_link", "inactive_instance",
    "autoscale", "delete_instance", "set_power", "protect", "make_unhealthy", "add_tag", "add_extension",
    "change_model", "ended succeeded", "ended failed", "ended halted", "ended cancelled", "ended rolled_back",
    "ended superseded", "held awaiting_approval", "reimage_repeated running", "restoring_model running",
    "fail_instances", "attach_vm", "add_standby_vm", "add_backend_pool",
    "replace_instance", "break_image_later", "publish_image", "promise 2 checked success", "promise 3 checked budget",
    "promise 4 checked wipe", "promise 5 waived writer for LateCall", "promise 6 checked capacity",
    "promise 6 checked data disks", "promise 8 checked serving", "promise 8 checked growth",
    "promise 9 checked destination", "promise 10 checked soak", "promise 10 checked approval",
    "promise 10 checked window", "promise 10 checked zone", "promise 10 checked later bake",
    "promise 10 checked later approval", "promise 3 checked quorum", "promise 3 checked listing age",
    "promise 6 checked extra instances added", "promise 6 checked extra instances deleted",
    "promise 6 checked extra instances left over",
];

/// The same for the seeds that have checks.
#[rustfmt::skip]
const EXPECTED_OF_CHECKS: &[&str] = &[
    "Crash", "Freeze", "LandLate", "HookError", "throttle", "lose_request", "lose_reply", "fire_alert",
    "silence_metrics", "ended succeeded", "ended halted", "ended rolled_back", "promise 10 checked check before the run",
    "promise 10 checked check before an instance", "promise 8 checked check after an instance",
    "promise 8 checked check after a stage", "promise 8 checked check at the end", "promise 8 checked degraded release",
    "promise 10 checked command run once", "promise 6 checked command deleted",
];

/// This version passes its probe, and serves errors.
const DEGRADED_IMAGE: u32 = 2;

/// Disks made from these versions have defects.
const BAD_IMAGES: [u32; 2] = [8, 9];

struct SeededRun {
    world: World,
    random: Rng,
    /// The set, as last requested.
    set: Set,
    /// This world's value for each of Azure's unconfirmed behaviours.
    answers: Vec<String>,
    faults_began: Timestamp,
    /// Adoption assumes that the set has the spec's secrets, so a seed that may adopt never changes them.
    keeps_secrets: bool,
    /// The newest version that `latest` has meant.
    newest: u32,
    /// Whether requests have checks, one version serves errors, and health may come from a load balancer.
    has_checks: bool,
}

impl SeededRun {
    fn new(seed: u64, has_checks: bool) -> Self {
        // The seed is inverted, so that this generator differs from the world's own.
        let mut random = Rng::with_seed(!seed);
        let mut azure = any_azure(seed, &mut random);
        let answers = format!("{:#?}", azure.unconfirmed);
        let answers =
            answers.lines().filter(|line| line.contains(':')).map(|line| line.trim().to_owned()).collect();
        if has_checks {
            azure.checks.gateway_says_up_and_down = random.bool();
            azure.checks.identical_put_runs_again = random.bool();
            azure.checks.command_runs_after_reimage = random.bool();
        }
        let setup = any_setup(azure, &mut random);
        let mut set = any_set(&mut random);
        if has_checks {
            set = for_checks(set, &mut random);
        }
        if *seeds::IS_ONE {
            println!("{setup:?}\n{set:?}");
        }
        Self {
            world: World::new(setup),
            set,
            random,
            answers,
            faults_began: Timestamp::MAX,
            keeps_secrets: false,
            newest: 0,
            has_checks,
        }
    }

    fn play(&mut self) {
        if self.has_checks {
            self.world.add_load_balancers();
            self.world.watch_with_alert(&self.set.id());
            self.world.degrade(DEGRADED_IMAGE);
        }
        match self.random.u8(..6) {
            0 => {}
            1 => {
                self.world.create_foreign(&self.set);
                self.keeps_secrets = true;
            }
            _ => self.world.create(&self.set),
        }
        if self.random.u8(..4) == 0 {
            self.world.state().hooks.endpoint = NotifyEndpoint::Up;
        }
        for version in BAD_IMAGES {
            self.spoil(version);
        }
        if self.random.u8(..6) == 0 {
            self.external_change();
        }

        // Each seed enables about half of the faults, so that none is always drowned out by the others.
        let fault_rates = Trouble::ALL.into_iter().filter(|_| self.random.bool()).collect();
        self.world.state().chaos.fault_rates = fault_rates;
        self.faults_began = self.world.now();
        self.ask();
        for _ in 0..self.random.usize(2..8) {
            let longest = pick(&mut self.random, &[2_000, 60_000, 240_000]);
            self.world.wait(Duration::from_millis(self.random.u64(..longest)));
            match self.random.u8(..8) {
                0 | 1 => self.ask(),
                2 | 3 => self.control(),
                _ => self.external_change(),
            }
        }
        self.world.wait(Duration::from_secs(self.random.u64(..300)));

        self.world.state().chaos.fault_rates.clear();
        self.world.state().azure.clear_faults();
        self.world.release_held_runs(&self.set);
        self.world.audit();
        self.mend();
        if self.random.bool() {
            self.roll_back();
        }
        self.converge();
        self.check_notifications();
    }

    fn spoil(&mut self, version: u32) {
        let random = &mut self.random;
        // Nothing can see an application fail in a set with no health source.
        match random.u8(..if self.set.health == Health::None { 2 } else { 6 }) {
            0 => self.world.break_image(version, Defect::FailsExtension),
            1 => self.world.break_image(version, Defect::FailsProvisioning),
            2 => self.world.break_image(version, Defect::Unhealthy),
            _ => self.world.break_image_later(
                version,
                pick(random, &[0.0, 15.0, 60.0, 200.0]),
                random.u32(1..=2),
            ),
        }
    }

    fn check_notifications(&self) {
        let history = self.world.history();
        let hooks = &self.world.state().hooks;
        let heard = |row: &HistoryRow| {
            hooks.notifications.iter().any(|notification| {
                notification["run"]["id"] == json!(row.run_id)
                    && notification["run"]["state"] == json!(row.state)
            })
        };
        let mut ends = history.iter().filter(|row| row.event == Event::Ended && row.time > self.faults_began);
        assert!(
            hooks.endpoint == NotifyEndpoint::None || ends.all(heard),
            "the listener has missed the end of a run"
        );
    }

    /// Undoes what other people have done to instances, and leaves those that a bad image has broken.
    fn mend(&self) {
        let world = &self.world;
        // Long enough for a frozen worker to wake, and for the last of its calls to end.
        world.wait(Duration::from_mins(8));
        world.intervene(Intervention::MendAll);
        if self.has_checks {
            world.declare(json!({ "kind": "resolve_alert", "id": checks::alert_rule() }));
            world.declare(json!({ "kind": "script" }));
            let hooks = &mut world.state().hooks;
            (hooks.silent, hooks.stuck) = Default::default();
        }
        for instance in self.instances() {
            let (set, id) = (|| self.set.id(), || instance.instance_id.clone());
            if !BAD_IMAGES.map(set::image).iter().any(|bad| instance.image.eq_ignore_ascii_case(bad)) {
                world.intervene(Intervention::MakeHealthy { set: set(), instance: id() });
            }
            // Automatic repairs may take a broken instance as soon as it runs, or loses its protection.
            if instance.stopped {
                world.intervene(Intervention::SetPower { set: set(), instance: id(), power: Power::Running });
            }
            if instance.protected {
                world.try_to_intervene(Intervention::Protect {
                    set: set(),
                    instance: id(),
                    from: Protection::None,
                });
            }
        }
    }

    fn instances(&self) -> Vec<InstanceTruth> {
        self.world.find_truth(&self.set).map(|truth| truth.instances).unwrap_or_default()
    }

    /// Once the faults have stopped, a rollback that has somewhere to go brings back every instance.
    fn roll_back(&self) {
        let asked = self.world.send(&self.set.ask("rollback"));
        self.world.settle();
        // It is refused where no model is known to be good, or where the model is somebody else's. A refusal is a
        // halt if the set has extra instances.
        let is_planned = |row: &HistoryRow| row.request_id == asked.request_id && row.event == Event::Planned;
        let is_refused = |run: &RunStatus| {
            run.state == RunState::Failed
                || (run.instances.extra > 0 && !self.world.history().iter().any(is_planned))
        };
        let Some(run) = self.world.find(&asked).filter(|run| !is_refused(run)) else { return };
        if self.world.wants_os_profile(&run) {
            return self.world.state().referee.waive_for_unknown_secrets();
        }
        let (model, instances) = (self.world.truth(&self.set), self.instances());
        // A version that dies late can have passed for good, and then no instance on it can be cured.
        let model = Build::of_model(&model, &format!("1.{}.0", self.newest));
        let is_curable = |it: &&InstanceTruth| !it.serving && Build::of_instance(it).disk != model.disk;
        let left: Vec<_> = instances.iter().filter(is_curable).map(|it| &it.instance_id).collect();
        assert!(
            left.is_empty() || self.set.upgrade_mode != "Manual",
            "promise 9: {left:?} are left down by {run:?}"
        );
    }

    /// Whatever the faults have left behind, one more request must repair all of it.
    fn converge(&mut self) {
        let world = &self.world;
        let mut rollout = json!({ "max_disruption": "replace", "allow_data_loss": true });
        let is_manual = self.set.upgrade_mode == "Manual";
        if is_manual {
            rollout =
                set::merged(rollout, &json!({ "max_unavailable": "100%", "min_serving": 0, "canary": 0 }));
        }
        if self.set.health == Health::None {
            rollout["health"] = json!("running");
        }
        if self.has_checks {
            world.run(&set::merged(self.set.ask("configure"), &json!({ "unset": ["checks"] })));
        }
        let image = self.set.image.filter(|image| !BAD_IMAGES.contains(image)).unwrap_or(3);
        let request = self.set.with_image(image).with_rollout(rollout).adopt();
        let asked = world.send(&request);
        world.release_held_runs(&self.set);
        let run = world.status(&asked);
        // Azure's own upgrade will not start on a set that is too broken.
        let is_refused = !is_manual && run.reason.as_ref().is_some_and(|why| why.contains("MaxUnhealthy"));
        assert!(run.state == RunState::Succeeded || is_refused, "promise 1: the last run is {run:?}");
        let wanted = Build::of_request(&request, "").unwrap();
        for instance in self.instances().iter().filter(|_| is_manual) {
            // An instance that was made from somebody else's model is named, and left to `roll`.
            let is_named = |issue: &InstanceIssue| {
                issue.reason.contains("cannot explain")
                    && issue.instances.iter().any(|id| id.0 == instance.instance_id)
            };
            // The referee has counted this waiver as the run ended.
            let is_waived = world.state().referee.hides_late_secrets(instance, &wanted);
            if !run.instances.exceptions.iter().any(is_named) && !is_waived {
                assert_eq!(Build::of_instance(instance), wanted, "promise 2: {}", instance.instance_id);
            }
        }
    }

    /// The faults that were injected, the checks made, the runs' endings, and the unconfirmed behaviours.
    fn coverage(&self) -> BTreeMap<String, u32> {
        let mut coverage = self.world.coverage();
        coverage.extend(self.answers.iter().map(|answer| (answer.clone(), 1)));
        coverage
    }
}

#[test]
fn the_promises_hold_under_any_mix_of_faults() {
    let seeds = seeds::chosen(DEFAULT_SEEDS);
    let total = seeds::total(seeds.clone(), |seed| {
        let mut seeded = SeededRun::new(seed, false);
        seeded.play();
        seeded.coverage()
    });
    if seeds.count() as u64 >= DEFAULT_SEEDS {
        let troubles = Trouble::ALL.map(|(trouble, _)| format!("{trouble:?}"));
        let expected = troubles.iter().map(String::as_str).chain(EXPECTED.iter().copied());
        let missing: Vec<_> = expected.filter(|what| !total.contains_key(*what)).collect();
        assert!(missing.is_empty(), "no seed met {missing:?}");
        assert_few_are_waived(&total);
        // Eighteen questions have two answers, and two more have three and two.
        assert_eq!(total.keys().filter(|what| what.contains(':')).count(), 41);
    }
}

#[test]
fn the_promises_hold_with_checks_and_load_balancers() {
    let seeds = seeds::chosen(DEFAULT_SEEDS_WITH_CHECKS);
    let total = seeds::total(seeds.clone(), |seed| {
        let mut seeded = SeededRun::new(seed, true);
        seeded.play();
        seeded.world.audit();
        seeded.world.coverage()
    });
    if seeds.count() as u64 >= DEFAULT_SEEDS_WITH_CHECKS {
        let missing: Vec<_> = EXPECTED_OF_CHECKS.iter().filter(|what| !total.contains_key(**what)).collect();
        assert!(missing.is_empty(), "no seed met {missing:?}");
        assert_few_are_waived(&total);
    }
}

#[test]
fn a_seed_reproduces_its_run_exactly() {
    let trace = |seed| {
        let mut seeded = SeededRun::new(seed, seed > 1);
        seeded.play();
        seeded.world.trace()
    };
    // Each on a thread of its own, whose hash maps have another order.
    let traces = |seed| std::thread::spawn(move || trace(seed)).join().unwrap();
    for seed in 0..4 {
        assert!(traces(seed) == traces(seed), "seed {seed} ran in two ways");
    }
    assert!(traces(0) != traces(1));
}
