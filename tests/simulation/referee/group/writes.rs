//! Promises 3, 4, 6 and 8: each write to a group's resources.

use rollset_simulator::{Call, CallKind, Change, ResourceKind, ResourceTruth, StandaloneTruth, VmTruth};
use serde_json::Value;

use super::goal::numbers;
use super::{Fate, Goal, name_of};
use crate::referee::{Dispatch, Referee};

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
        self.group.look(before);
        if call.kind == CallKind::StopVm {
            self.group.parked.insert(name_of(call.path.trim_end_matches("/deallocate")));
        }
        let Some(write) = after.writes.get(before.writes.len()) else { return };
        let Some(goal) = &dispatch.invocation.goal else {
            return self.breach(6, format!("{} was written with no spec in force", write.name));
        };
        if is_excused {
            self.group.has_had_late_write = true;
            self.count("late call");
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
        if write.change == Change::Delete && self.group.changed_during >= dispatch.invocation.number {
            // Nor can a disk that was attached since, as Compute's DELETE takes no etag.
            let theirs = self.group.foreign_disks.extract_if(.., |_, vm| *vm == write.name);
            let ids: Vec<_> =
                theirs.filter_map(|(disk, _)| Some(before.resource(&disk)?.unique_id.clone())).collect();
            self.group.fates.extend(ids.into_iter().map(|id| (id, Fate::Goes)));
        }
        self.check_what_must_last(after);
    }

    /// For what a frozen worker's late write, which nothing can fence, may have brought about.
    pub(super) fn breach_unless_late(&mut self, promise: u8, what: String) {
        if !self.group.has_had_late_write {
            self.breach(promise, what);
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
        let (name, rules) = (&vm.name, self.rules(dispatch));
        let is_staying = goal.resources().contains(name);
        if change == Change::Delete {
            let goes = is_staying || goal.is("delete_os_disk_on_termination");
            let os_disk = disks_of(before, vm).filter(|disk| is_os_disk(disk));
            self.group.fates.extend(
                os_disk.map(|disk| (disk.unique_id.clone(), if goes { Fate::Goes } else { Fate::Stays })),
            );
            if !is_staying {
                return self.group.forget(name);
            }
        }
        let turn = self.history(&dispatch.target).turns.len();
        let was_stopped = self.group.stopped.get(name).is_some_and(|since| *since < turn);
        let could_see = self.group.changed_during < dispatch.invocation.number;
        if was_stopped && could_see && !self.group.parked.contains(name) {
            self.breach_unless_late(3, format!("{name} was stopped by somebody else, and got a {change:?}"));
        }
        self.group
            .stopped
            .retain(|stopped, _| stopped != name || !matches!(change, Change::Delete | Change::Start));
        if change == Change::Delete {
            self.count("replacement");
            if goal.was_born_right(vm) {
                self.breach_unless_late(4, format!("{name} was current, and was replaced"));
            }
            if !rules.iter().any(|request| request["rollout"]["max_disruption"] == "replace") {
                self.breach_unless_late(6, format!("{name} was replaced without consent"));
            }
        }
        if vm.serving {
            self.count("budget");
            let is_down = |other: &String| {
                before.vm(other).is_none_or(|vm| !vm.serving) && !self.group.stopped.contains_key(other)
            };
            let wanted = goal.machines().map(Goal::vm).filter(|other| self.group.in_service.contains(other));
            let down: Vec<_> = wanted.filter(is_down).collect();
            let budgets = rules.iter().filter_map(|request| request["rollout"]["max_unavailable"].as_u64());
            if down.len() as u64 >= budgets.max().unwrap_or(1) {
                self.breach_unless_late(3, format!("{name} got a {change:?} while {down:?} were down"));
            }
        }
    }

    fn deleted(&mut self, goal: &Goal, resource: &ResourceTruth) {
        let name = &resource.name;
        self.group.forget(name);
        if is_os_disk(resource) {
            if self.group.fates.get(&resource.unique_id) == Some(&Fate::Stays) {
                self.breach_unless_late(6, format!("{name} was to be kept, and was deleted"));
            }
        } else if resource.kind == ResourceKind::Disk {
            self.count("data disk deletion");
            let has_left = Goal::names(name) && !goal.machines().contains(&numbers(name)[0]);
            if !(has_left && goal.is("delete_data_disks_on_termination")) {
                self.breach(8, format!("the data disk {name} was deleted"));
            }
            self.group.fates.insert(resource.unique_id.clone(), Fate::Goes);
        } else if goal.wants(resource) || !Goal::names(name) {
            self.breach(6, format!("{name} is wanted, and was deleted"));
        }
    }

    /// Data disks, addresses, and what other people have added.
    pub(in crate::referee) fn check_what_must_last(&mut self, truth: &StandaloneTruth) {
        for disk in truth.disks.iter().filter(|disk| !disk.is_os && disk.deleted.is_some()) {
            if self.group.fates.insert(disk.unique_id.clone(), Fate::Goes) != Some(Fate::Goes) {
                self.breach(8, format!("the data disk {} has been lost", disk.name));
            }
        }
        self.group.look(truth);
        for resource in truth.resources.iter().filter(|resource| !address(resource).is_null()) {
            let (name, has) = (&resource.name, address(resource));
            if let Some(had) = self.group.addresses.insert(name.clone(), has.clone()).filter(|had| had != has)
            {
                self.breach_unless_late(6, format!("{name} had the address {had}, and has {has}"));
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
        for loss in lost_tags.chain(lost_disks).collect::<Vec<_>>() {
            self.breach_unless_late(6, loss);
        }
    }
}
