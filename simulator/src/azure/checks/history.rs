//! What each guest ran and whether it served, at every moment of its life.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::Timestamp;

use super::workload::Workload;
use crate::azure::id::SetKey;
use crate::azure::image::{Defect, Image};
use crate::azure::instance::{Instance, Origin};
use crate::azure::render;
use crate::azure::set::ScaleSet;
use crate::azure::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    /// Stopped or deallocated.
    Off,
    /// Azure is creating, restarting, reimaging or deleting it.
    Disrupted,
    /// It has power, and its operating system never came up.
    Hung,
    Running,
}

/// All that a reading can depend on, but for the time.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct State {
    pub activity: Activity,
    pub image: Image,
    /// When its OS disk was written, which tells one disk from the next.
    pub disk: Timestamp,
    pub defect: Option<Defect>,
    /// When the application passes its probe, if nothing else changes.
    pub serves: Option<Range<Timestamp>>,
}

#[derive(Debug)]
pub(crate) struct Period {
    pub from: Timestamp,
    pub booted_at: Timestamp,
    pub state: State,
}

/// The names under which other services know a guest.
#[derive(Debug)]
pub(crate) struct Identity {
    /// The ARM id of the Uniform instance or the VM.
    pub id: String,
    pub name: String,
    pub computer_name: String,
    pub address: String,
    pub zone: Option<String>,
    pub set: Option<SetKey>,
}

#[derive(Debug)]
pub(crate) struct History {
    pub vm_id: String,
    pub identity: Identity,
    /// Oldest first. Each lasts until the next.
    pub periods: Vec<Period>,
    pub deleted_at: Option<Timestamp>,
}

impl History {
    /// None before its creation and after its deletion.
    pub fn at(&self, time: Timestamp) -> Option<&Period> {
        let begun = &self.periods[..self.periods.partition_point(|period| period.from <= time)];
        begun.last().filter(|_| self.deleted_at.is_none_or(|end| time < end))
    }

    /// The period at `time`, if the application passed its probe then.
    pub fn serving_at(&self, time: Timestamp) -> Option<&Period> {
        self.at(time)
            .filter(|period| period.state.serves.as_ref().is_some_and(|serves| serves.contains(&time)))
    }

    pub fn existed_in(&self, span: &Range<Timestamp>) -> bool {
        self.periods.first().is_some_and(|first| first.from < span.end)
            && self.deleted_at.is_none_or(|end| span.start < end)
    }
}

/// Every guest that there has been, less the extras of overprovisioning.
#[derive(Debug, Default)]
pub(crate) struct Guests {
    /// By `vmId`.
    histories: BTreeMap<String, History>,
    changed: Vec<String>,
    addresses_issued: u32,
    pub workload: Workload,
}

impl Guests {
    pub fn get(&self, vm_id: &str) -> Option<&History> {
        self.histories.get(vm_id)
    }

    pub fn all(&self) -> impl Iterator<Item = &History> {
        self.histories.values()
    }

    /// The number of a new instance's private addresses.
    pub fn issue_address(&mut self) -> u32 {
        self.addresses_issued += 1;
        self.addresses_issued - 1
    }

    /// Notes the state that a guest is in from `now` on.
    pub fn record(&mut self, vm_id: &str, now: Timestamp, state: State, identity: impl FnOnce() -> Identity) {
        let history = self.histories.entry(vm_id.to_owned()).or_insert_with(|| History {
            vm_id: vm_id.to_owned(),
            identity: identity(),
            periods: Vec::new(),
            deleted_at: None,
        });
        let booted_at = match history.periods.last() {
            Some(last) if last.state == state => return,
            Some(last) if (last.state.activity, last.state.disk) == (state.activity, state.disk) => {
                last.booted_at
            }
            _ => now,
        };
        history.periods.push(Period { from: now, booted_at, state });
        self.changed.push(vm_id.to_owned());
    }

    /// Follows a standalone VM's NIC, which can be given another address.
    pub fn readdress(&mut self, vm_id: &str, address: &str) {
        if let Some(history) = self.histories.get_mut(vm_id) {
            address.clone_into(&mut history.identity.address);
        }
    }

    pub fn record_deletion(&mut self, vm_id: &str, now: Timestamp) {
        if let Some(history) = self.histories.get_mut(vm_id) {
            history.deleted_at = Some(now);
            self.changed.push(vm_id.to_owned());
        }
    }

    /// The `vmId`s of the guests whose state has changed since the last call.
    pub fn take_changed(&mut self) -> Vec<String> {
        std::mem::take(&mut self.changed)
    }

    pub fn is_degraded(&self, vm_id: &str, time: Timestamp) -> bool {
        self.get(vm_id).is_some_and(|history| self.workload.is_degraded(history, time))
    }
}

impl ScaleSet {
    /// To be called after anything that can change an instance's power, disk or health.
    pub(in crate::azure) fn record(&self, slot: usize, world: &mut World) {
        let Some(instance) = self.instances.get(&slot).filter(|instance| !instance.surplus) else { return };
        world.guests.record(&instance.vm_id, world.now, state(instance), || Identity {
            id: self.machine_id(instance),
            name: instance.name.clone(),
            computer_name: render::computer_name(instance),
            address: super::address(instance.address, 0),
            zone: instance.zone.clone(),
            set: (instance.origin == Origin::Profile).then(|| self.key.clone()),
        });
    }
}

fn state(instance: &Instance) -> State {
    let defect = match &instance.failure {
        Some(failure) if failure.extension.is_some() => Some(Defect::FailsExtension),
        _ if instance.defect == Some(Defect::FailsProvisioning) => instance.defect,
        Some(_) => Some(Defect::Unhealthy),
        None => instance.application_broken.then_some(Defect::Unhealthy),
    };
    let activity = match defect {
        _ if instance.is_stopped() => Activity::Off,
        _ if instance.is_disrupted() => Activity::Disrupted,
        Some(Defect::FailsProvisioning) => Activity::Hung,
        _ => Activity::Running,
    };
    let serves = (activity == Activity::Running && defect.is_none())
        .then(|| instance.warm_at..instance.dies_at().unwrap_or(Timestamp::MAX));
    State { activity, image: instance.disk.image.clone(), disk: instance.disk.written_at, defect, serves }
}
