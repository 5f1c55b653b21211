//! The part of a survey that makes and mends: what a group is to have, held against what it has.

use std::collections::BTreeMap;

use rollset_spec::{
    CarriedOver, Change, DesiredResources, Diff, Disruption, Live, Model, OWNER_TAG, Resource, ResourceKey,
    ResourceKind, printable,
};

use super::memory::Vacancy;
use super::survey::{Action, Place, Purpose, Surveyor, Task, earlier, removal_of};
use crate::secrets::Digest;

/// A VM that exists.
struct InService {
    part: ResourceKey,
    is_deallocated: bool,
}

impl<'a> Surveyor<'a> {
    pub(super) fn shape(&mut self, group: &'a DesiredResources<Digest>) {
        if self.brief.inventory.location.is_none() {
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
                        self.mend(resource, diff, None);
                    }
                }
            }
        }
        self.clear(Some(group));
        self.hand_over_labels(group);
    }

    /// A DNS label is on one address at a time, so one that changes hands is first given up.
    fn hand_over_labels(&mut self, group: &DesiredResources<Digest>) {
        let changing: Vec<_> =
            self.tasks.keys().filter(|part| part.kind == ResourceKind::PublicIp).cloned().collect();
        let mut handovers = Vec::new();
        for taker in changing.iter().filter_map(|part| group.get(part)) {
            for holder in changing.iter().filter(|holder| **holder != taker.part) {
                let write = self.brief.inventory.get(holder).and_then(|live| taker.claim_label_of(live));
                handovers.extend(write.map(|write| (&taker.part, holder, write)));
            }
        }
        for (taker, holder, _) in &handovers {
            self.tasks.get_mut(*taker).into_iter().for_each(|task| task.needs.push((*holder).clone()));
        }
        for (_, holder, write) in handovers {
            self.add(holder, None, Action::Update(write), Vec::new());
        }
    }

    /// Adds a resource's differences to the plan. `None` if it does not exist.
    fn compare(&mut self, resource: &Resource<Digest>, made_from: Option<&Model<Digest>>) -> Option<Diff> {
        let (part, owner) = (&resource.part, self.brief.owner);
        let Some(live) = self.look_at(part, resource.machine) else {
            self.summary.create(part, resource.machine);
            resource.refusal_to_create().into_iter().for_each(|refusal| self.summary.refuse(refusal));
            return None;
        };
        let diff = resource.diff(&earlier(self.previous, part), made_from, live, owner);
        if !resource.is_os_disk && live.owner() != Some(owner) {
            self.foreign.push(part.clone());
            if self.brief.purpose == Purpose::Apply {
                let (field, old) = (format!("tags.{OWNER_TAG}"), live.owner().map(printable));
                let change = Change { field, old, new: Some(owner.to_owned()), disruption: Disruption::None };
                self.summary.change(part, resource.machine, &change);
            }
        }
        for change in &diff.changes {
            self.summary.change(part, resource.machine, change);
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
    fn mend(&mut self, resource: &Resource<Digest>, diff: Option<Diff>, in_service: Option<&InService>) {
        let part = &resource.part;
        let Some(diff) = diff else {
            return self.add(part, resource.machine, Action::Create, resource.needs.clone());
        };
        if !diff.refusals.is_empty() || (self.brief.purpose == Purpose::Apply && self.foreign.contains(part))
        {
            return;
        }
        let disturbs = in_service.filter(|_| diff.disruption() > Disruption::None);
        // A VM that has failed through no write of ours is not for us to meddle with.
        let retries = self.brief.inventory.get(part).is_some_and(Live::has_failed)
            && (part.kind != ResourceKind::Vm
                || self.remembered(resource.machine).is_some_and(|it| it.is_unproven));
        let mut needs = resource.needs.clone();
        match (diff.tags, disturbs) {
            // The tags go ahead, since the VM's turn may never come.
            (Some(tags), _) if disturbs.is_some() || !(diff.goes_beyond_tags || retries) => {
                self.add(part, resource.machine, Action::Tag(tags), Vec::new());
            }
            (_, Some(vm)) => {
                needs.extend((diff.needs_stop && !vm.is_deallocated).then(|| vm.part.clone()));
                self.add_disturbing(part, resource.machine, Action::Update(diff.write), needs);
            }
            _ if diff.goes_beyond_tags || retries => {
                self.add(part, resource.machine, Action::Update(diff.write), needs);
            }
            _ => {}
        }
    }

    /// One VM, with its NIC and disks.
    fn machine(&mut self, number: u32, vm: ResourceKey, resources: &[&Resource<Digest>]) {
        let (brief, remembered) = (self.brief, self.remembered(Some(number)));
        let live = brief.inventory.get(&vm);
        let is_ours = live.is_some_and(|live| live.owner() == Some(brief.owner));
        let made_from =
            remembered.and_then(|it| brief.setups.get(it.made_from.as_ref()?)).copied().filter(|_| is_ours);
        let diffs: Vec<_> =
            resources.iter().map(|resource| (*resource, self.compare(resource, made_from))).collect();

        let found = || diffs.iter().filter_map(|(_, diff)| diff.as_ref()).filter(|_| live.is_some());
        let needs_stop = found().any(|diff| diff.needs_stop);
        let mut cost = found().map(Diff::disruption).max().unwrap_or(Disruption::None);
        if live.is_some() && (brief.condemns)(number, cost) {
            cost = Disruption::Replace;
        }
        let in_service =
            live.map(|live| InService { part: vm.clone(), is_deallocated: live.is_deallocated() });
        for (resource, diff) in diffs {
            if !(resource.is_os_disk && cost == Disruption::Replace) {
                self.mend(resource, diff, in_service.as_ref());
            }
        }

        let has_setup = live.is_some()
            && made_from.zip(brief.wanted).is_none_or(|(had, is)| had.secrets() == is.secrets());
        self.places.push(Place { number, vm: vm.clone(), cost, has_setup });
        let (Some(live), Some(InService { is_deallocated, .. })) = (live, in_service) else {
            let stray = self.stray_os_disk(number);
            self.tasks.get_mut(&vm).into_iter().for_each(|task| task.needs.extend(stray.clone()));
            return;
        };
        if !is_ours || self.tasks.get(&vm).is_some_and(|task| matches!(task.action, Action::Tag(_))) {
            return;
        }
        if cost == Disruption::Replace {
            let vacancy =
                Vacancy { os_disk: brief.inventory.os_disk_of(&vm), heirloom: Some(CarriedOver::of(live)) };
            self.add_disturbing(&vm, Some(number), removal_of(live, vacancy), Vec::new());
            self.warn_of_replacement(live);
        } else if needs_stop && !is_deallocated {
            self.add_disturbing(&vm, Some(number), Action::Stop, Vec::new());
            self.summary.note("each VM is deallocated for this, and started again");
        }
        if is_deallocated && remembered.is_some_and(|it| it.is_parked) {
            let start = Task {
                part: vm,
                machine: Some(number),
                action: Action::Start,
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
