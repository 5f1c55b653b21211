//! Promises 3, 4, 6 and 10: each write to a group's resources.

use rollset_simulator::{Call, CallKind, Change, ResourceKind, ResourceTruth, StandaloneTruth, VmTruth};
use serde_json::Value;

use super::goal::numbers;
use super::{Fate, Goal, name_of};
use crate::referee::gates::Start;
use crate::referee::instances::DRAIN;
use crate::referee::runs::Direction;
use crate::referee::stages::stages;
use crate::referee::verdicts::{Check, Waiver};
use crate::referee::{CONSENT, Dispatch, Referee, WRITER};

const BUDGET: Check = Check(3, "budget");
const RUNNING: Check = Check(3, "running");
const REPLACEMENT: Check = Check(4, "replacement");
const DATA_DISK: Check = Check(6, "data disk deletion");
const LASTING: Check = Check(6, "what must last");

fn address(resource: &ResourceTruth) -> &Value {
    let properties = &resource.body["properties"];
    match resource.kind {
        ResourceKind::Nic => &properties["ipConfigurations"][0]["properties"]["privateIPAddress"],
        _ => &properties["ipAddress"],
    }
}

pub(super) fn disks_of<'a>(
    truth: &'a StandaloneTruth,
    vm: &'a VmTruth,
) -> impl Iterator<Item = &'a ResourceTruth> {
    truth.resources.iter().filter(|disk| disk.body["managedBy"] == vm.id)
}

pub(super) fn is_os_disk(resource: &ResourceTruth) -> bool {
    resource.body["properties"]["osType"].is_string()
}

impl Referee {
    pub fn landed_in_group(
        &mut self,
        dispatch: &Dispatch,
        call: &Call,
        before: &StandaloneTruth,
        after: &StandaloneTruth,
    ) {
        let history = self.history(&dispatch.target);
        let is_excused = dispatch.is_late && history.last_to_step != dispatch.invocation.number;
        let turn = history.turns.order.len();
        self.group.look(before);
        if call.kind == CallKind::StopVm {
            self.group.parked.insert(name_of(call.path.trim_end_matches("/deallocate")));
        }
        let Some(write) = after.writes.get(before.writes.len()) else { return };
        let Some(goal) = &dispatch.invocation.goal else {
            return self.breach(6, format!("{} was written with no spec in force", write.name));
        };
        if is_excused {
            self.group.late_write_in_turn = Some(turn);
        }
        self.judge(
            WRITER,
            is_excused.then(|| format!("{} was written late", write.name)),
            Some(Waiver::LateCall),
        );
        if write.change == Change::Delete {
            self.judge_foreign_disks(dispatch, &write.name, before);
        } else if (write.kind, write.change, is_excused) == (ResourceKind::Vm, Change::Create, false) {
            // Somebody may have stopped the last VM of this name while it was being deleted.
            self.group.stopped.remove(&write.name);
            self.history(&dispatch.target).turns.progress.created.insert(write.name.clone());
        }
        match (before.resource(&write.id), before.vm(&write.id), write.change) {
            (_, Some(vm), change) if change != Change::Update => {
                self.moved_vm(dispatch, goal, before, vm, change);
            }
            (Some(resource), None, Change::Delete) => self.deleted(goal, resource),
            (None, ..) if !goal.wants(after.resource(&write.id).unwrap()) => {
                self.breach(6, format!("{} was made, and the spec does not ask for it", write.name));
            }
            _ => {}
        }
        // Where there is no etag to send, a tag that came after the worker's look cannot be seen in time.
        let resource = after.resource(&write.id).filter(|_| write.change != Change::Delete);
        if resource.is_none_or(|resource| resource.body["etag"].is_null()) {
            self.group
                .tags
                .retain(|tag| tag.resource != write.name || tag.added_during < dispatch.invocation.number);
        }
        self.check_what_must_last(after);
    }

    /// Compute's DELETE takes no etag, so a disk that somebody has attached since the worker's look cannot be saved.
    fn judge_foreign_disks(&mut self, dispatch: &Dispatch, vm: &str, before: &StandaloneTruth) {
        if self.group.changed_during < dispatch.invocation.number {
            return;
        }
        let theirs: Vec<_> = self.group.foreign_disks.extract_if(.., |_, owner| owner == vm).collect();
        for disk in theirs.iter().filter_map(|(name, _)| before.resource(name)) {
            self.group.fates.insert(disk.unique_id.clone(), Fate::Goes);
            self.judge(LASTING, Some(format!("{} may go with {vm}", disk.name)), Some(Waiver::Race));
        }
    }

    /// For what a frozen worker's late write, which nothing can fence, may have brought about.
    pub(super) fn late_write_waiver(&self) -> Option<Waiver> {
        self.group.late_write_in_turn.map(|_| Waiver::LateCall)
    }

    fn judge_unless_late(&mut self, check: Check, is_wrong: bool, what: impl FnOnce() -> String) {
        self.judge(check, is_wrong.then(what), self.late_write_waiver());
    }

    /// Judges the first write of a run that takes a VM out of service, or out of the group.
    fn started_vm(&mut self, dispatch: &Dispatch, truth: &StandaloneTruth, name: &String, is_staying: bool) {
        let (turn, late) = (&dispatch.invocation.turn, self.late_write_waiver());
        let history = self.history(&dispatch.target);
        let progress = &mut history.turns.progress;
        if late.is_some() || history.has_unseen_past || !progress.attempted.insert(name.clone()) {
            return;
        }
        progress.changed.extend(is_staying.then(|| name.clone()));
        let is_there = |name: &&String| truth.vm(name).is_some_and(|vm| !vm.stopped);
        let count = progress.attempted.iter().filter(is_there).count();
        progress.called_at.insert(name.clone(), dispatch.invocation.committed_at);
        let (total, is_down) = (truth.vms.len(), truth.vm(name).is_none_or(|vm| !vm.serving));
        let was_down = progress.start(name, is_down, &turn.rules, total, 0);
        let is_undrained = turn.rules.all(|rules| rules["drain"].is_object())
            && !history.drained.contains(&name.to_lowercase())
            && !was_down;
        let is_unapproved = turn.rules.all(|rules| {
            progress.approvals < stages(rules, total).iter().filter(|stage| stage.approval).count()
        });
        self.judge(
            DRAIN,
            is_undrained.then(|| format!("{name} has not been drained")),
            shown_failed(truth, name),
        );
        self.judge_checks_before(dispatch, name, was_down, shown_failed(truth, name));
        match (turn.direction, is_staying) {
            (Direction::Forward, true) => {
                self.judge_stages(
                    dispatch,
                    &Start { name, count, total, has_health_signal: false, exactly_before: None },
                );
            }
            (Direction::Forward, false) => {
                self.judge(CONSENT, is_unapproved.then(|| format!("{name} left without approval")), None);
            }
            _ => self.judge(CONSENT, (!is_staying).then(|| format!("a rollback deleted {name}")), None),
        }
    }

    fn moved_vm(
        &mut self,
        dispatch: &Dispatch,
        goal: &Goal,
        before: &StandaloneTruth,
        vm: &VmTruth,
        change: Change,
    ) {
        let (name, turn) = (&vm.name, &dispatch.invocation.turn);
        let is_staying = goal.resources().contains(name);
        // Creation has no stages, and nor has a second try at a VM that has never booted, if it changes nothing.
        let model_size = &before.resource(name).unwrap().body["properties"]["hardwareProfile"]["vmSize"];
        let is_retry = change == Change::Restart && vm.size.is_none() && model_size == goal.size();
        if is_retry {
            self.history(&dispatch.target).turns.progress.created.insert(name.clone());
        } else if turn.request["action"] != "delete" && change != Change::Start {
            self.started_vm(dispatch, before, name, is_staying);
        }
        if change == Change::Delete {
            let fate = match is_staying || goal.is("delete_os_disk_on_termination") {
                true if dispatch.is_late => Fate::GoesUnseen,
                true => Fate::Goes,
                false => Fate::Stays,
            };
            let os_disk = disks_of(before, vm).filter(|disk| is_os_disk(disk));
            self.group.fates.extend(os_disk.map(|disk| (disk.unique_id.clone(), fate)));
            if !is_staying {
                return self.group.forget(name);
            }
        }
        let turns = self.history(&dispatch.target).turns.order.len();
        let was_stopped = self.group.stopped.get(name).is_some_and(|since| *since < turns);
        let could_see = self.group.changed_during < dispatch.invocation.number;
        self.judge_unless_late(
            RUNNING,
            was_stopped && could_see && !self.group.parked.contains(name),
            || format!("{name} was stopped by somebody else, and got a {change:?}"),
        );
        self.group
            .stopped
            .retain(|stopped, _| stopped != name || !matches!(change, Change::Delete | Change::Start));
        if change == Change::Delete {
            let is_current = goal.was_born_right(vm) && turn.request["rollout"]["reimage"] != "always";
            self.judge_unless_late(REPLACEMENT, is_current, || {
                format!("{name} was current, and was replaced")
            });
            let has_consent = turn.rules.any(|rules| rules["max_disruption"] == "replace");
            self.judge_unless_late(CONSENT, !has_consent, || format!("{name} was replaced without consent"));
        }
        if vm.serving {
            let is_down = |other: &String| {
                before.vm(other).is_none_or(|vm| !vm.serving) && !self.group.stopped.contains_key(other)
            };
            let wanted = goal.machines().map(Goal::vm).filter(|other| self.group.in_service.contains(other));
            let down: Vec<_> = wanted.filter(is_down).collect();
            let allowed = turn.rules.budget(goal.machines().count().max(before.vms.len()));
            self.judge_unless_late(BUDGET, down.len() >= allowed, || {
                format!("{name} got a {change:?} while {down:?} were down")
            });
            let most_serving = goal.machines().count().max(before.vms.len()).saturating_sub(down.len());
            let fault = (most_serving <= turn.rules.quorum())
                .then(|| format!("{name} got a {change:?} when the quorum needed it"));
            self.judge(BUDGET, fault, self.late_write_waiver().or(shown_failed(before, name)));
        }
    }

    fn deleted(&mut self, goal: &Goal, resource: &ResourceTruth) {
        let name = &resource.name;
        self.group.forget(name);
        if is_os_disk(resource) {
            let was_to_stay = self.group.fates.get(&resource.unique_id) == Some(&Fate::Stays);
            self.judge_unless_late(CONSENT, was_to_stay, || {
                format!("{name} was to be kept, and was deleted")
            });
        } else if resource.kind == ResourceKind::Disk {
            let has_left = Goal::names(name) && !goal.machines().contains(&numbers(name)[0]);
            let has_consent = has_left && goal.is("delete_data_disks_on_termination");
            self.judge(DATA_DISK, (!has_consent).then(|| format!("the data disk {name} was deleted")), None);
            self.group.fates.insert(resource.unique_id.clone(), Fate::Goes);
        } else if goal.wants(resource) || !Goal::names(name) {
            self.breach(6, format!("{name} is wanted, and was deleted"));
        }
    }

    /// Data disks, addresses, and what other people have added.
    pub(in crate::referee) fn check_what_must_last(&mut self, truth: &StandaloneTruth) {
        for disk in truth.disks.iter().filter(|disk| !disk.is_os && disk.deleted.is_some()) {
            if self.group.fates.insert(disk.unique_id.clone(), Fate::Goes) != Some(Fate::Goes) {
                self.breach(6, format!("the data disk {} has been lost", disk.name));
            }
        }
        self.group.look(truth);
        for resource in truth.resources.iter().filter(|resource| !address(resource).is_null()) {
            let (name, has) = (&resource.name, address(resource));
            if let Some(had) = self.group.addresses.insert(name.clone(), has.clone()).filter(|had| had != has)
            {
                self.judge_unless_late(LASTING, true, || {
                    format!("{name} had the address {had}, and has {has}")
                });
            }
        }
        let lost_tags = self.group.tags.iter().filter_map(|tag| {
            let is_lost = truth.resource(&tag.resource)?.body["tags"][&tag.name].is_null();
            is_lost.then(|| format!("{} has lost somebody else's tag {}", tag.resource, tag.name))
        });
        let lost_disks = self.group.foreign_disks.iter().filter_map(|(name, vm)| {
            let is_lost = !disks_of(truth, truth.vm(vm)?).any(|disk| disk.name == *name);
            is_lost.then(|| format!("{vm} has lost somebody else's disk {name}"))
        });
        let loss = lost_tags.chain(lost_disks).next();
        // A loss is judged once, so that its waiver need not outlast the late write.
        if loss.is_some() {
            self.group.tags.clear();
            self.group.foreign_disks.clear();
        }
        self.judge(LASTING, loss, self.late_write_waiver());
    }
}

/// A VM whose last write has failed may serve all the same, and nothing that Azure shows says whether it does.
pub(super) fn shown_failed(truth: &StandaloneTruth, name: &str) -> Option<Waiver> {
    Waiver::ShownFailed.when(truth.resource(name).is_some_and(|it| it.provisioning_state == "Failed"))
}
