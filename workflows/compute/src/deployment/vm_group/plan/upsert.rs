//! The part of a survey that makes and mends: what a group is to have, held against what it has.

use std::collections::BTreeMap;

use rollset_spec::{
    CarriedOver, Change, DesiredResources, Diff, Disruption, Live, Model, OWNER_TAG, Resource, ResourceKey,
    ResourceKind, printable,
};

use super::{GroupPurpose, Planner, Task, TaskAction, VmSlot, earlier, removal_of};
use crate::deployment::group_state::PendingReplacement;
use crate::secrets::Digest;

/// A VM that exists.
struct InService {
    key: ResourceKey,
    is_deallocated: bool,
}

impl<'a> Planner<'a> {
    pub(crate) fn upsert(&mut self, group: &'a DesiredResources<Digest>) {
        if self.inputs.inventory.location.is_none() {
            return self.summary.refuse("resource_group_name: there is no such resource group; create it");
        }
        let mut by_machine: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for resource in group.resources() {
            by_machine.entry(resource.machine).or_default().push(resource);
        }
        for (machine, resources) in by_machine {
            match machine {
                Some(number) => self.machine(number, group.vm(number), &resources),
                None => {
                    for resource in resources {
                        let diff = self.compare(resource, None);
                        self.update(resource, diff, None);
                    }
                }
            }
        }
        self.delete_unwanted(Some(group));
        self.hand_over_labels(group);
    }

    /// A DNS label is on one address at a time, so one that changes hands is first given up.
    fn hand_over_labels(&mut self, group: &DesiredResources<Digest>) {
        let changing: Vec<_> =
            self.tasks.keys().filter(|key| key.kind == ResourceKind::PublicIp).cloned().collect();
        let mut handovers = Vec::new();
        for taker in changing.iter().filter_map(|key| group.get(key)) {
            for holder in changing.iter().filter(|holder| **holder != taker.key) {
                let write = self.inputs.inventory.get(holder).and_then(|live| taker.claim_label_of(live));
                handovers.extend(write.map(|write| (&taker.key, holder, write)));
            }
        }
        for (taker, holder, _) in &handovers {
            self.tasks.get_mut(*taker).into_iter().for_each(|task| task.needs.push((*holder).clone()));
        }
        for (_, holder, write) in handovers {
            self.add(holder, None, TaskAction::Update(write), Vec::new());
        }
    }

    /// Adds a resource's differences to the plan. `None` if it does not exist.
    fn compare(&mut self, resource: &Resource<Digest>, made_from: Option<&Model<Digest>>) -> Option<Diff> {
        let (key, owner) = (&resource.key, self.inputs.owner);
        let Some(live) = self.find(key, resource.machine) else {
            self.summary.create(key, resource.machine);
            resource.refusal_to_create().into_iter().for_each(|refusal| self.summary.refuse(refusal));
            return None;
        };
        let diff = resource.diff(&earlier(self.previous, key), made_from, live, owner);
        if !resource.is_os_disk && live.owner() != Some(owner) {
            self.foreign.push(key.clone());
            if self.inputs.purpose == GroupPurpose::Apply {
                let (field, old) = (format!("tags.{OWNER_TAG}"), live.owner().map(printable));
                let change = Change { field, old, new: Some(owner.to_owned()), disruption: Disruption::None };
                self.summary.change(key, resource.machine, &change);
            }
        }
        for change in &diff.changes {
            self.summary.change(key, resource.machine, change);
        }
        for note in &diff.notes {
            self.summary.note(note);
        }
        for refusal in &diff.refusals {
            self.summary.refuse(refusal);
        }
        Some(diff)
    }

    /// The task that brings a resource up to date in place. `in_service` is the VM that this could disturb.
    fn update(&mut self, resource: &Resource<Digest>, diff: Option<Diff>, in_service: Option<&InService>) {
        let key = &resource.key;
        let Some(diff) = diff else {
            return self.add(key, resource.machine, TaskAction::Create, resource.needs.clone());
        };
        if !diff.refusals.is_empty()
            || (self.inputs.purpose == GroupPurpose::Apply && self.foreign.contains(key))
        {
            return;
        }
        let disturbs = in_service.filter(|_| diff.disruption() > Disruption::None);
        // A VM that has failed through no write of ours is not for us to meddle with.
        let retries = self.inputs.inventory.get(key).is_some_and(Live::has_failed)
            && (key.kind != ResourceKind::Vm
                || self.remembered(resource.machine).is_some_and(|it| it.is_unverified));
        let mut needs = resource.needs.clone();
        match (diff.tags, disturbs) {
            // The tags go ahead, since the VM's turn may never come.
            (Some(tags), _) if disturbs.is_some() || !(diff.changes_more_than_tags || retries) => {
                self.add(key, resource.machine, TaskAction::Tag(tags), Vec::new());
            }
            (_, Some(vm)) => {
                needs.extend((diff.needs_stop && !vm.is_deallocated).then(|| vm.key.clone()));
                self.add_disturbing(key, resource.machine, TaskAction::Update(diff.write), needs);
            }
            _ if diff.changes_more_than_tags || retries => {
                self.add(key, resource.machine, TaskAction::Update(diff.write), needs);
            }
            _ => {}
        }
    }

    /// One VM, with its NIC and disks.
    fn machine(&mut self, number: u32, vm: ResourceKey, resources: &[&Resource<Digest>]) {
        let (inputs, remembered) = (self.inputs, self.remembered(Some(number)));
        let live = inputs.inventory.get(&vm);
        let is_ours = live.is_some_and(|live| live.owner() == Some(inputs.owner));
        let made_from = remembered
            .and_then(|it| inputs.stored_models.get(it.made_from.as_ref()?))
            .copied()
            .filter(|_| is_ours);
        let diffs: Vec<_> =
            resources.iter().map(|resource| (*resource, self.compare(resource, made_from))).collect();

        let found = || diffs.iter().filter_map(|(_, diff)| diff.as_ref()).filter(|_| live.is_some());
        let needs_stop = found().any(|diff| diff.needs_stop);
        let mut cost = found().map(Diff::disruption).max().unwrap_or(Disruption::None);
        if live.is_some() && (inputs.must_replace)(number, cost) {
            cost = Disruption::Replace;
        }
        let in_service =
            live.map(|live| InService { key: vm.clone(), is_deallocated: live.is_deallocated() });
        for (resource, diff) in diffs {
            if !(resource.is_os_disk && cost == Disruption::Replace) {
                self.update(resource, diff, in_service.as_ref());
            }
        }

        let has_secrets = live.is_some()
            && made_from.zip(inputs.wanted).is_none_or(|(had, is)| had.secrets() == is.secrets());
        self.slots.push(VmSlot { number, vm: vm.clone(), cost, has_secrets });
        let (Some(live), Some(InService { is_deallocated, .. })) = (live, in_service) else {
            let stray = self.stray_os_disk(number);
            self.tasks.get_mut(&vm).into_iter().for_each(|task| task.needs.extend(stray.clone()));
            return;
        };
        if !is_ours || self.tasks.get(&vm).is_some_and(|task| matches!(task.action, TaskAction::Tag(_))) {
            return;
        }
        if cost == Disruption::Replace {
            let pending_replacement = PendingReplacement {
                os_disk: inputs.inventory.os_disk_of(&vm),
                carried_over: Some(CarriedOver::of(live)),
            };
            self.add_disturbing(&vm, Some(number), removal_of(live, pending_replacement), Vec::new());
            self.warn_of_replacement(live);
        } else if needs_stop && !is_deallocated {
            self.add_disturbing(&vm, Some(number), TaskAction::Stop, Vec::new());
            self.summary.note("each VM is deallocated for this, and started again");
        }
        if is_deallocated && remembered.is_some_and(|it| it.is_deallocated_by_us) {
            let start = Task {
                key: vm,
                machine: Some(number),
                action: TaskAction::Start,
                needs: Vec::new(),
                disturbs: false,
            };
            self.starts.push(start);
        }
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
