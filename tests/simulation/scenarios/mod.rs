//! One behaviour a test. The referee watches these too, so each asserts only what the promises leave unsaid.

mod arm_faults;
mod azure_quirks;
mod azure_upgrades;
mod campaign_files;
mod checks;
mod comparisons;
mod consent;
mod controls;
mod diagnoses;
mod drain;
mod durability;
mod flexible_sets;
mod halts;
mod health;
mod judging;
mod known_good;
mod load_balancers;
mod notifications;
mod pacing;
mod policy;
mod quorums;
mod read_back;
mod recovery;
mod repairs;
mod rollback;
mod scale;
mod speed;
mod stages;
mod stalled_canaries;
mod status;
mod surge;
mod unconfirmed_writes;
mod unowned_sets;
mod waves;

use std::time::Duration;

use rollset_compute::{InstanceIssue, IssueKind, RunState, RunStatus};
use rollset_simulator::{Action, Defect, Intervention, Settings, Unconfirmed};
use serde_json::{Value, json};

use crate::set::{self, Kind, Set};
use crate::world::{Setup, World};

const fn minutes(count: u64) -> Duration {
    Duration::from_mins(count)
}

/// A world in which rollset has created the set.
fn with(set: &Set) -> World {
    with_azure(set, |_| {})
}

/// A world in which another tool has created the set.
fn with_foreign(set: &Set) -> World {
    let world = World::default();
    world.create_foreign(set);
    world
}

/// A world with one of Azure's unconfirmed behaviours changed, in which nothing exists yet.
fn where_azure(change: impl FnOnce(&mut Unconfirmed)) -> World {
    let mut setup = Setup::default();
    change(&mut setup.azure.unconfirmed);
    World::new(setup)
}

/// The reason for which the run has skipped an instance.
#[track_caller]
fn skipped_for<'a>(run: &'a RunStatus, instance: &str) -> &'a str {
    let names_it = |issue: &&InstanceIssue| issue.instances.iter().any(|id| id.0 == instance);
    let issue = run.instances.exceptions.iter().find(names_it).expect("the run names the instance");
    assert_eq!(issue.verdict, IssueKind::Skipped);
    &issue.reason
}

/// Runs a test on both kinds of set, as rollset's own and as another tool's. `roll` changes either.
fn in_any_set(instances: usize, test: impl Fn(&World, &Set)) {
    in_both_kinds(instances, |set| {
        for (owner, create) in [("rollset", with as fn(&Set) -> World), ("another tool", with_foreign)] {
            println!("made by {owner}");
            test(&create(set), set);
        }
    });
}

#[track_caller]
fn assert_mentions(lines: &[String], words: &str) {
    assert!(lines.iter().any(|line| line.contains(words)), "{words:?} is not in {lines:#?}");
}

fn with_azure(set: &Set, change: impl FnOnce(&mut Settings)) -> World {
    let mut setup = Setup::default();
    change(&mut setup.azure);
    let world = World::new(setup);
    world.create(set);
    world
}

/// Runs a test on a Uniform set and on a Flexible one.
fn in_both_kinds(instances: usize, test: impl Fn(&Set)) {
    for kind in Kind::BOTH {
        println!("{kind:?}");
        test(&Set::new(kind, instances));
    }
}

#[track_caller]
pub fn assert_stopped(run: &RunStatus, state: RunState, words: &[&str]) {
    let reason = run.reason.as_deref().unwrap_or_default();
    assert!(run.state == state && words.iter().all(|word| reason.contains(word)), "{}: {reason}", run.state);
}

/// Questions about the ground truth.
impl World {
    pub fn break_image(&self, version: u32, defect: Defect) {
        self.intervene(Intervention::BreakImage { image: set::image(version), defect });
    }

    /// One in `every` of the disks made from this version serves for so many seconds, and then stops.
    pub fn break_image_later(&self, version: u32, after: f64, every: u32) {
        self.intervene(Intervention::BreakImageLater { image: set::image(version), after, every });
    }

    /// Changes the model as its owner's tool would.
    fn write_profile(&self, set: &Set, profile: &Value) {
        let patch = json!({ "properties": { "virtualMachineProfile": profile } });
        self.intervene(Intervention::ChangeModel { set: set.id(), patch });
        self.wait(minutes(1));
    }

    fn add_tag(&self, set: &Set) {
        let (name, value) = ("cost-centre".to_owned(), self.now().to_string());
        self.intervene(Intervention::AddTag { set: set.id(), name, value });
    }

    fn write_image(&self, set: &Set, version: u32) {
        self.write_profile(
            set,
            &json!({ "storageProfile": { "imageReference": { "id": set::image(version) } } }),
        );
    }

    /// Waits until the new instances have had time to serve.
    fn autoscale(&self, set: &Set, capacity: usize) {
        self.intervene(Intervention::Autoscale { set: set.id(), capacity });
        self.wait(minutes(5));
    }

    fn make_unhealthy(&self, set: &Set, instance: &str) {
        self.intervene(Intervention::MakeUnhealthy { set: set.id(), instance: instance.to_owned() });
    }

    /// Keeps an instance unhealthy, whatever disk it is given, until everything has stopped.
    fn finish_with_sick(&self, set: &Set, instance: &str, request: &Value) -> RunStatus {
        let asked = self.send(request);
        self.until("the run to stop", || {
            if self.ids_where(set, |it| it.instance_id == instance && !it.busy).len() == 1 {
                self.make_unhealthy(set, instance);
            }
            self.find(&asked).is_some_and(|run| !run.is_moving())
        });
        self.finish(&asked)
    }

    fn on_image(&self, set: &Set, version: u32) -> usize {
        self.ids_where(set, |instance| instance.image.eq_ignore_ascii_case(&set::image(version))).len()
    }

    fn reimages(&self, set: &Set) -> Vec<u32> {
        self.truth(set).instances.iter().map(|instance| instance.reimages).collect()
    }

    /// The instances that any call has named, in the order in which each was first named.
    fn touched(&self, set: &Set) -> Vec<String> {
        let mut touched = Vec::new();
        for named in self.truth(set).disruptions.into_iter().flat_map(|call| call.instances) {
            if !touched.contains(&named.instance_id) {
                touched.push(named.instance_id);
            }
        }
        touched
    }

    /// Waits until Azure has taken this many calls of one action.
    pub fn until_sent(&self, set: &Set, action: Action, calls: usize) {
        let taken = || self.truth(set).disruptions.iter().filter(|call| call.action == action).count();
        self.until("a call on instances", || taken() >= calls);
    }

    fn model_image(&self, set: &Set) -> String {
        let profile = &self.truth(set).model["properties"]["virtualMachineProfile"];
        let image = profile["storageProfile"]["imageReference"]["id"].as_str().unwrap();
        // Azure does not keep the case of an id, and a rollback may go by what Azure has reported.
        (0..20).map(crate::set::image).find(|it| it.eq_ignore_ascii_case(image)).unwrap_or(image.to_owned())
    }
}
