//! The promises as they apply to a group of plain VMs, and an eighth: no data disk is ever lost.
//!
//! Each write is judged by the spec that its run is heading for. The checkpoint says when a run takes a spec on and
//! whether it is undoing one; which spec that is comes from the requests as they were sent.

mod goal;
mod outcome;
mod writes;

use std::collections::{BTreeMap, BTreeSet};

use rollset_engine::Target;
use rollset_simulator::{Change, Intervention, Power, ResourceKind, StandaloneTruth};
use serde_json::Value;

pub use self::goal::Goal;
use super::{Invocation, Referee};

pub fn is_group(target: &Target) -> bool {
    target.as_str().contains("/virtualmachinegroups/")
}

/// What is remembered of the group. A world has at most one.
#[derive(Default)]
pub(super) struct Record {
    goal: Option<Goal>,
    /// What a rollback would restore.
    before: Option<Goal>,
    /// How the checkpoint last named the model that it wants.
    applied: Value,
    /// Disks by unique id, once something has settled what may become of them.
    fates: BTreeMap<String, Fate>,
    /// The VMs whose absence counts against the budget: they have served, and are meant to again.
    in_service: BTreeSet<String>,
    /// The address of each NIC and public IP, by name.
    addresses: BTreeMap<String, Value>,
    tags: Vec<ForeignTag>,
    /// By name, the VM of each disk that somebody else has attached.
    foreign_disks: BTreeMap<String, String>,
    /// The VMs that somebody else has stopped, and how many runs had had their turn by then.
    stopped: BTreeMap<String, usize>,
    /// The VMs that rollset has asked Azure to deallocate.
    parked: BTreeSet<String>,
    /// The last invocation that had begun when somebody else last acted.
    changed_during: u64,
    has_had_late_write: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    /// The inputs, or somebody else, ask for its deletion.
    Goes,
    Stays,
    /// It has been left behind with reason, and a later run may or may not clear it away.
    Either,
}

struct ForeignTag {
    resource: String,
    name: String,
    /// The last invocation that had begun when it was added.
    added_during: u64,
}

fn name_of(id: &str) -> String {
    id.rsplit('/').next().unwrap().to_owned()
}

impl Record {
    fn take_on(&mut self, request: &Value) {
        let goal = Goal::of(request);
        if goal.is_some() && goal != self.goal {
            self.before = std::mem::replace(&mut self.goal, goal);
        }
    }

    /// An earlier world's referee has judged these deletions.
    pub(super) fn take_over(&mut self, requests: &[Value], truth: &StandaloneTruth) {
        for request in requests {
            self.take_on(request);
        }
        let deletions = || truth.writes.iter().filter(|write| write.change == Change::Delete);
        let deleted = truth.disks.iter().filter(|disk| deletions().any(|write| write.name == disk.name));
        self.fates.extend(deleted.map(|disk| (disk.unique_id.clone(), Fate::Goes)));
    }

    /// Notes which VMs serve, and forgets what has gone.
    fn look(&mut self, truth: &StandaloneTruth) {
        self.in_service.extend(truth.vms.iter().filter(|vm| vm.serving).map(|vm| vm.name.clone()));
        self.addresses.retain(|name, _| truth.resource(name).is_some());
    }

    /// Forgets what other people had added to a resource that has gone for good.
    fn forget(&mut self, name: &str) {
        self.tags.retain(|tag| tag.resource != name);
        self.foreign_disks.retain(|_, vm| vm != name);
        self.in_service.remove(name);
        self.stopped.remove(name);
    }
}

impl Referee {
    /// Follows a run from one spec to another.
    pub(super) fn group_committed(
        &mut self,
        invocation: &mut Invocation,
        state: &Value,
        truth: impl FnOnce() -> StandaloneTruth,
    ) {
        let (request, record) = (self.request(&invocation.request_id), &mut self.group);
        let applied = &state["set"]["applied"];
        if *applied != std::mem::replace(&mut record.applied, applied.clone()) && !applied.is_null() {
            let is_undoing = !state["run"]["restore"].is_null();
            match record.before.clone() {
                before @ Some(_) if is_undoing => record.goal = before,
                _ => record.take_on(&request),
            }
            // A disk that the spec no longer lists is detached and kept, and a rollback deletes none.
            for disk in truth().disks.into_iter().filter(|disk| !disk.is_os) {
                if record.goal.as_ref().is_some_and(|goal| {
                    !goal.has_lun_of(&disk.name) || (is_undoing && !goal.resources().contains(&disk.name))
                }) {
                    record.fates.entry(disk.unique_id).or_insert(Fate::Either);
                }
            }
        }
        let is_deleting = request["action"] == "delete";
        invocation.goal = record.goal.clone().map(|goal| if is_deleting { goal.deleted() } else { goal });
    }

    pub fn was_stopped_by_others(&self, vm: &str) -> bool {
        self.group.stopped.contains_key(vm)
    }

    /// `before` is the truth just before somebody else's act.
    pub fn intervened_in_group(&mut self, intervention: &Intervention, before: &StandaloneTruth) {
        let (record, turns) = (&mut self.group, self.sets.values().map(|set| set.turns.len()).sum());
        record.changed_during = self.invocations;
        match intervention {
            Intervention::TagResource { id, name, .. } => {
                record.tags.push(ForeignTag {
                    resource: name_of(id),
                    name: name.clone(),
                    added_during: self.invocations,
                });
            }
            Intervention::SetVmPower { id, power: Power::Running } => {
                record.stopped.remove(&name_of(id));
            }
            Intervention::SetVmPower { id, .. } => drop(record.stopped.insert(name_of(id), turns)),
            Intervention::ChangeResource { id, patch } => {
                let disks =
                    patch["properties"]["storageProfile"]["dataDisks"].as_array().into_iter().flatten();
                let names = disks.map(|disk| name_of(disk["managedDisk"]["id"].as_str().unwrap()));
                record
                    .foreign_disks
                    .extend(names.filter(|name| !Goal::names(name)).map(|disk| (disk, name_of(id))));
            }
            Intervention::DeleteResource { id } => {
                let gone = before.resource(id).unwrap();
                record.forget(&gone.name);
                record.addresses.remove(&gone.name);
                record.foreign_disks.remove(&gone.name);
                let disks = before.resources.iter().filter(|disk| {
                    disk.kind == ResourceKind::Disk
                        && (disk.id == gone.id || disk.body["managedBy"] == gone.id)
                });
                for disk in disks {
                    let goes = disk.id == gone.id || !Goal::names(&disk.name);
                    record.fates.insert(disk.unique_id.clone(), if goes { Fate::Goes } else { Fate::Either });
                }
            }
            _ => {}
        }
    }
}
