//! The promises as they apply to a group of plain VMs.
//!
//! Each write is judged by the spec that its run is heading for. The history says when a run takes a spec on, and a
//! rollback names its destination there. What each spec holds comes from the requests as they were sent.

mod goal;
mod outcome;
mod writes;

use std::collections::{BTreeMap, BTreeSet};

use rollset_engine::Target;
use rollset_simulator::{Change, Intervention, Power, ResourceKind, StandaloneTruth};
use serde_json::Value;

pub use self::goal::Goal;
use super::outcome::DESTINATION;
use super::runs::Direction;
use super::verdicts::Waiver;
use super::{Invocation, Referee};

pub fn is_group(target: &Target) -> bool {
    target.as_str().contains("/virtualmachinegroups/")
}

/// What is remembered of the group. A world has at most one.
#[derive(Default)]
pub(super) struct Record {
    goal: Option<Goal>,
    /// The goal of each run, under the name by which a rollback would go back to it.
    goals: BTreeMap<String, Goal>,
    /// The goals that a VM has been seen to serve with.
    worked: Vec<Goal>,
    /// The goal before the present one, for a rollback that began before this referee did.
    before: Option<Goal>,
    /// The data disks that a rollback has left attached, though its spec lacks them.
    kept_disks: BTreeSet<String>,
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
    /// How many runs had had their turn when a late write last landed. Its waiver ends when a later run succeeds.
    late_write_in_turn: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    /// The inputs, or somebody else, ask for its deletion.
    Goes,
    /// It should go, and its VM was deleted by a late call, which rollset takes for somebody else's.
    GoesUnseen,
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
    /// An earlier world's referee has judged these deletions.
    pub(super) fn take_over(&mut self, truth: &StandaloneTruth) {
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
    pub(super) fn follow_group(&mut self, target: &Target, row: &Value, truth: &StandaloneTruth) {
        let (turn, latest) =
            (self.history(target).turns.current.clone(), self.versions.last().unwrap().clone());
        let (detail, record) = (row["detail"].as_str().unwrap_or_default(), &mut self.group);
        let word_after = |words| Some(detail.split_once(words)?.1.split([' ', ',', ';']).next()?.to_owned());
        let (is_undoing, run) =
            (turn.direction == Direction::RollingBack, row["run_id"].as_str().unwrap_or_default());
        let goal = match (word_after("model of run "), word_after("keeping ")) {
            _ if row["event"] != "planned" => return,
            (Some(run), Some(count)) => {
                Some(record.goals[&run].clone().with_machines(count.parse().unwrap()))
            }
            _ if is_undoing => record.before.clone(),
            _ if turn.request["action"] == "roll" => record.goal.clone().map(|goal| Goal { latest, ..goal }),
            _ => Goal::of(&turn.request, record.goal.as_ref(), &latest),
        };
        let Some(goal) = goal else { return };
        record.goals.insert(if is_undoing { format!("{run}-undone") } else { run.to_owned() }, goal.clone());
        // A disk that the spec no longer lists is detached and kept, and a rollback neither detaches nor deletes one.
        for disk in truth.disks.iter().filter(|disk| !disk.is_os) {
            if !goal.has_lun_of(&disk.name) || (is_undoing && !goal.resources().contains(&disk.name)) {
                record.fates.entry(disk.unique_id.clone()).or_insert(Fate::Either);
                record.kept_disks.extend(is_undoing.then(|| disk.name.clone()));
            }
        }
        let has_worked = record.worked.iter().any(|other| other.builds_like(&goal));
        let dropped = truth.vms.iter().find(|vm| vm.serving && !goal.resources().contains(&vm.name));
        record.before = record.goal.replace(goal);
        self.history(target).turns.progress.proven_at = None;
        if is_undoing && !self.sets[target].has_unseen_past {
            let fault = dropped.map(|vm| format!("would delete {}", vm.name));
            let fault =
                fault.or((!has_worked).then(|| "goes to a spec that was never seen to work".to_owned()));
            self.judge(
                DESTINATION,
                fault.map(|fault| format!("{} {fault}", turn.request_id)),
                self.late_write_waiver(),
            );
        }
    }

    pub(super) fn group_stepped(
        &mut self,
        invocation: &mut Invocation,
        mut truth: impl FnMut() -> StandaloneTruth,
    ) {
        let (record, is_deleting) = (&mut self.group, invocation.turn.request["action"] == "delete");
        invocation.goal = record.goal.clone().map(|goal| if is_deleting { goal.deleted() } else { goal });
        let turns = &mut self.sets.get_mut(invocation.stepping.as_ref().unwrap()).unwrap().turns;
        let progress = &mut turns.progress;
        if invocation.turn.rules.any(|rules| rules.get("checks").is_some()) {
            let truth = truth();
            let (up, down): (Vec<_>, Vec<_>) = truth.vms.iter().partition(|vm| vm.serving);
            for vm in &down {
                progress.see_down(&vm.name);
            }
            turns.found_none_serving |= up.is_empty();
            let are_all_shown_failed = up.iter().all(|vm| writes::shown_failed(&truth, &vm.name).is_some());
            turns.no_witness = turns.no_witness.or(Waiver::ShownFailed.when(are_all_shown_failed));
        }
        if let (Some(goal), None) = (&record.goal, progress.proven_at)
            && truth().vms.iter().any(|vm| vm.serving && goal.is_met_by(vm))
        {
            progress.proven_at = Some(invocation.began);
            record.worked.push(goal.clone());
        }
    }

    pub fn was_stopped_by_others(&self, vm: &str) -> bool {
        self.group.stopped.contains_key(vm)
    }

    /// `before` is the truth just before somebody else's act.
    pub fn intervened_in_group(&mut self, intervention: &Intervention, before: &StandaloneTruth) {
        let (record, turns) = (&mut self.group, self.sets.values().map(|set| set.turns.order.len()).sum());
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
