//! Plans a group's creations and updates, by comparing the wanted resources with the live ones.

use std::collections::BTreeMap;

use rollset_spec::{
    CarriedOver, Change, DesiredResources, Diff, Disruption, Live, Model, OWNER_TAG, Resource, ResourceKey,
    ResourceKind, printable,
};

use super::{GroupPurpose, Planner, Task, TaskAction, VmSlot, removal_of, versions_of};
use crate::deployment::PendingReplacement;
use crate::secrets::Digest;

/// A VM that exists, and that a write to its resources could disturb.
struct LiveVm {
    key: ResourceKey,
    is_deallocated: bool,
}

impl<'a> Planner<'a> {
    pub(super) fn upsert(&mut self, group: &'a DesiredResources<Digest>) {
        if self.inputs.inventory.location.is_none() {
            return self.summary.refuse("resource_group_name: there is no such resource group; create it");
        }
        let mut by_machine: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for resource in group.resources() {
            by_machine.entry(resource.machine).or_default().push(resource);
        }
        for (machine, resources) in by_machine {
            if let Some(number) = machine {
                self.upsert_vm(number, &group.vm(number), &resources);
            } else {
                for resource in resources {
                    let diff = self.compare(resource, None);
                    self.update(resource, diff, None);
                }
            }
        }
        self.delete_unwanted(Some(group));
        self.hand_over_labels(group);
    }

    /// A DNS label can be on only one address at a time, so the address that has it must give it up first.
    fn hand_over_labels(&mut self, group: &DesiredResources<Digest>) {
        let changing: Vec<_> =
            self.tasks.keys().filter(|key| key.kind == ResourceKind::PublicIp).cloned().collect();
        let mut handovers = Vec::new();
        for taker in changing.iter().filter_map(|key| group.get(key)) {
            for holder in changing.iter().filter(|holder| **holder != taker.key) {
                if let Some(live) = self.inputs.inventory.get(holder)
                    && let Some(write) = taker.claim_label_of(live)
                {
                    self.tasks.entry(taker.key.clone()).and_modify(|task| task.needs.push(holder.clone()));
                    handovers.push((holder, write));
                }
            }
        }
        for (holder, write) in handovers {
            self.add(holder, None, TaskAction::Update(write));
        }
    }

    /// Adds a resource's differences to the plan. `None` if it does not exist.
    fn compare(&mut self, resource: &Resource<Digest>, made_from: Option<&Model<Digest>>) -> Option<Diff> {
        let (key, machine, owner) = (&resource.key, resource.machine, self.inputs.owner);
        let Some(live) = self.find(key, machine) else {
            self.summary.create(key, machine);
            resource.refusal_to_create().into_iter().for_each(|refusal| self.summary.refuse(refusal));
            return None;
        };
        let diff = resource.diff(&versions_of(self.previous, key), made_from, live, owner);
        if !resource.is_os_disk && live.owner() != Some(owner) {
            self.foreign.push(key.clone());
            if self.inputs.purpose == GroupPurpose::Apply {
                let (field, old) = (format!("tags.{OWNER_TAG}"), live.owner().map(printable));
                let change = Change { field, old, new: Some(owner.to_owned()), disruption: Disruption::None };
                self.summary.change(key, machine, &change);
            }
        }
        for change in &diff.changes {
            self.summary.change(key, machine, change);
        }
        for note in &diff.notes {
            self.summary.note(note);
        }
        for refusal in &diff.refusals {
            self.summary.refuse(refusal);
        }
        Some(diff)
    }

    /// Plans the write that brings a resource up to date in place. `vm` is the VM that the write could disturb.
    fn update(&mut self, resource: &Resource<Digest>, diff: Option<Diff>, vm: Option<&LiveVm>) {
        let (key, machine) = (&resource.key, resource.machine);
        let Some(diff) = diff else {
            return self.add(key, machine, TaskAction::Create).needs.clone_from(&resource.needs);
        };
        let is_foreign = self.inputs.purpose == GroupPurpose::Apply && self.foreign.contains(key);
        if is_foreign || !diff.refusals.is_empty() {
            return;
        }
        let disturbed = if diff.disruption() > Disruption::None { vm } else { None };
        // A failed resource is written again, unless it is a VM that no write of ours has left unverified.
        let may_retry =
            key.kind != ResourceKind::Vm || self.vm_record(machine).is_some_and(|vm| vm.is_unverified);
        let has_failed = self.inputs.inventory.get(key).is_some_and(Live::has_failed);
        let needs_update = diff.changes_more_than_tags || (has_failed && may_retry);
        // Tags are written first and by themselves, since the rollout may never start this VM.
        if let Some(tags) = diff.tags
            && (disturbed.is_some() || !needs_update)
        {
            self.add(key, machine, TaskAction::Tag(tags));
        } else if disturbed.is_some() || needs_update {
            let task = self.add(key, machine, TaskAction::Update(diff.write));
            task.needs.clone_from(&resource.needs);
            task.disturbs = disturbed.is_some();
            if diff.needs_stop
                && let Some(LiveVm { key, is_deallocated: false }) = disturbed
            {
                task.needs.push(key.clone());
            }
        }
    }

    /// Plans the writes for one VM, its NIC and its disks.
    fn upsert_vm(&mut self, number: u32, vm: &ResourceKey, resources: &[&Resource<Digest>]) {
        let (inputs, record) = (self.inputs, self.vm_record(Some(number)));
        let live = inputs.inventory.get(vm);
        let is_ours = live.is_some_and(|live| self.is_ours(live));
        let made_from = match record.and_then(|record| record.made_from.as_ref()) {
            Some(run) if is_ours => inputs.stored_models.get(run).copied(),
            _ => None,
        };
        let mut diffs: Vec<_> = resources.iter().map(|resource| self.compare(resource, made_from)).collect();
        let Some(live) = live else {
            for (resource, diff) in resources.iter().zip(diffs) {
                self.update(resource, diff, None);
            }
            let (cost, has_secrets, has_failed_update) = (Disruption::None, false, false);
            self.slots.push(VmSlot { number, vm: vm.clone(), cost, has_secrets, has_failed_update });
            let stray = self.stray_os_disk(number);
            self.tasks.entry(vm.clone()).and_modify(|task| task.needs.extend(stray));
            return;
        };

        let has_failed_update = is_ours && self.has_failed_update(number, live);
        if has_failed_update
            && let Some((_, Some(diff))) = resources.iter().zip(&mut diffs).find(|(it, _)| it.key == *vm)
        {
            self.retry_update(vm, number, diff);
        }
        let needs_stop = diffs.iter().flatten().any(|diff| diff.needs_stop);
        let mut cost = diffs.iter().flatten().map(Diff::disruption).max().unwrap_or(Disruption::None);
        if (inputs.must_replace)(number, cost) {
            cost = Disruption::Replace;
        }
        let is_deallocated = live.is_deallocated();
        for (resource, diff) in resources.iter().zip(diffs) {
            if !(resource.is_os_disk && cost == Disruption::Replace) {
                self.update(resource, diff, Some(&LiveVm { key: vm.clone(), is_deallocated }));
            }
        }
        let has_secrets =
            made_from.zip(inputs.wanted).is_none_or(|(old, new)| old.secrets() == new.secrets());
        self.slots.push(VmSlot { number, vm: vm.clone(), cost, has_secrets, has_failed_update });
        if !is_ours || self.tasks.get(vm).is_some_and(|task| matches!(task.action, TaskAction::Tag(_))) {
            return;
        }
        if cost == Disruption::Replace {
            let (os_disk, carried_over) = (inputs.inventory.os_disk_of(vm), Some(CarriedOver::of(live)));
            let removal = removal_of(live, PendingReplacement { os_disk, carried_over });
            self.add(vm, Some(number), removal).disturbs = true;
            self.warn_of_replacement(live);
        } else if needs_stop && !is_deallocated {
            self.add(vm, Some(number), TaskAction::Deallocate).disturbs = true;
            self.summary.note("each VM is deallocated for this, and started again");
        }
        if is_deallocated && record.is_some_and(|record| record.is_deallocated_by_us) {
            self.starts.push(Task::new(vm, Some(number), TaskAction::Start));
        }
    }

    /// A VM that has failed in the run that creates it serves nobody yet, and so is written again out of turn.
    fn has_failed_update(&self, number: u32, vm: &Live) -> bool {
        let is_new = self.inputs.made.contains(&number);
        self.vm_record(Some(number)).is_some_and(|record| {
            record.is_retrying_update || (record.is_unverified && vm.is_running_after_failure() && !is_new)
        })
    }

    /// Any write to the VM may now restart it, so all of them wait for its turn, even one of tags.
    fn retry_update(&mut self, vm: &ResourceKey, number: u32, diff: &mut Diff) {
        let change = Change {
            field: "last_change".to_owned(),
            old: Some("failed".to_owned()),
            new: Some("tried again".to_owned()),
            disruption: Disruption::Update,
        };
        self.summary.change(vm, Some(number), &change);
        diff.changes.push(change);
        diff.tags = None;
    }

    fn warn_of_replacement(&mut self, vm: &Live) {
        self.summary.note(
            "a VM that is replaced keeps its NIC, static addresses and data disks, and loses its OS disk, extensions and user data",
        );
        if vm.principal_id().is_some() {
            self.summary
                .note("it also gets a new system-assigned identity, which has none of the old one's roles");
        }
    }
}
