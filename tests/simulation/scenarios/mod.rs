//! One behaviour a test. The referee watches these too, so each asserts only what the promises leave unsaid.

mod arm_faults;
mod azure_upgrades;
mod controls;
mod drain;
mod durability;
mod health;
mod notifications;
mod pacing;
mod recovery;
mod rollback;
mod scale;
mod speed;
mod unconfirmed_writes;
mod unowned_sets;

use std::time::Duration;

use rollset_compute::{RunState, RunStatus};
use rollset_simulator::{Action, Defect, InstanceTruth, Intervention, Settings};

use crate::set::{self, Kind, Set};
use crate::world::{Setup, World};

const fn minutes(count: u64) -> Duration {
    Duration::from_mins(count)
}

/// A world in which rollset has created the set.
fn with(set: &Set) -> World {
    with_azure(set, |_| {})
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
fn assert_stopped(run: &RunStatus, state: RunState, words: &[&str]) {
    let reason = run.reason.as_deref().unwrap_or_default();
    assert!(run.state == state && words.iter().all(|word| reason.contains(word)), "{}: {reason}", run.state);
}

/// Questions about the ground truth.
impl World {
    pub fn break_image(&self, version: u32, defect: Defect) {
        self.intervene(Intervention::BreakImage { image: set::image(version), defect });
    }

    fn ids(&self, set: &Set) -> Vec<String> {
        self.ids_where(set, |_| true)
    }

    fn ids_where(&self, set: &Set, is_so: impl Fn(&InstanceTruth) -> bool) -> Vec<String> {
        self.truth(set).instances.into_iter().filter(is_so).map(|instance| instance.instance_id).collect()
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
        profile["storageProfile"]["imageReference"]["id"].as_str().unwrap().to_owned()
    }
}
