//! Plans a group's deletions: the resources that it has and that its spec no longer names.

use std::collections::{BTreeMap, BTreeSet};

use rollset_spec::{DesiredResources, ResourceKey, ResourceKind, printable};

use super::{GroupPurpose, Planner, Task, TaskAction, not_ours, removal_of};
use crate::deployment::PendingReplacement;
use crate::ports::abridge;
use crate::secrets::Digest;

impl Planner<'_> {
    /// Deletes the resources that rollset owns and `kept` lacks, each after any resource that may refer to it.
    pub(super) fn delete_unwanted(&mut self, kept: Option<&DesiredResources<Digest>>) {
        let (id, inventory) = (self.inputs.id, self.inputs.inventory);
        let found: Vec<_> = inventory.resources_of(id, self.storage).collect();
        let all = |kind| found.iter().map(|(key, ..)| *key).filter(move |key| key.kind == kind).cloned();
        let vms: BTreeMap<_, _> =
            all(ResourceKind::Vm).filter_map(|vm| Some((vm.number_in(id)?, vm))).collect();
        let mut left = Vec::new();
        let is_unwanted = |key| kept.is_none_or(|kept| kept.get(key).is_none());
        for &(key, number, live) in found.iter().filter(|(key, ..)| is_unwanted(key)) {
            let is_of_other_system = key.kind == ResourceKind::Vm
                && kept.zip(number).is_some_and(|(kept, number)| number < kept.vm_count());
            if is_of_other_system {
                self.summary.refuse(
                    "is_windows_image: the group's VMs run the other system; make a new group under another vm_hostname",
                );
                continue;
            } else if !self.is_ours(live) {
                left.push(key);
                continue;
            }
            let machine = if key.kind == ResourceKind::PublicIp { None } else { number };
            self.find(key, machine);
            self.summary.delete(key, machine);
            let needs = match key.kind {
                ResourceKind::Vm => {
                    let deletes_disk = self.wanted.is_some_and(DesiredResources::deletes_os_disk);
                    let os_disk = if deletes_disk { inventory.os_disk_of(key) } else { None };
                    if let Some(disk) = &os_disk {
                        self.summary.delete(disk, machine);
                    }
                    let removal = removal_of(live, PendingReplacement { os_disk, carried_over: None });
                    self.add(key, machine, removal).disturbs = kept.is_some();
                    self.leaving
                        .extend(machine.filter(|_| kept.is_some()).map(|number| (number, key.clone())));
                    continue;
                }
                ResourceKind::Nic | ResourceKind::Disk => {
                    number.and_then(|number| vms.get(&number)).cloned().into_iter().collect()
                }
                // The NIC must release the address first, by an update or by being deleted.
                ResourceKind::PublicIp => Vec::from_iter(number.map(|number| ResourceKey::nic(id, number))),
                ResourceKind::SecurityGroup => all(ResourceKind::Nic).collect(),
                ResourceKind::AvailabilitySet | ResourceKind::Storage => all(ResourceKind::Vm).collect(),
            };
            self.add(key, machine, TaskAction::Delete(None)).needs = needs;
        }

        let staying = kept.map_or(0, DesiredResources::vm_count);
        let recorded = self.inputs.group_state.into_iter().flat_map(|group| group.machines.keys());
        let leaving: BTreeSet<_> = recorded.chain(vms.keys()).filter(|number| **number >= staying).collect();
        for &number in leaving {
            match vms.get(&number) {
                Some(vm) if left.contains(&vm) => {}
                Some(vm) => self.delete_data_disks(number, Some(vm)),
                None => {
                    self.stray_os_disk(number);
                    self.delete_data_disks(number, None);
                }
            }
        }
        self.name_disks_left(kept);
        if self.inputs.purpose == GroupPurpose::Delete && !left.is_empty() && left.len() == found.len() {
            return self.summary.refuse(not_ours(left[0], left.len()));
        }
        for key in left {
            self.summary.note(format!("{} is not ours, and is left alone", printable(&key.to_string())));
        }
    }

    /// Only a disk that we made or adopted for this VM is ever deleted, and only if the inputs say so.
    fn delete_data_disks(&mut self, number: u32, vm: Option<&ResourceKey>) {
        if self.inputs.is_undoing || !self.wanted.is_some_and(DesiredResources::deletes_data_disks) {
            return;
        }
        let resources = self.previous.iter().flat_map(DesiredResources::resources);
        let disks = resources.filter(|disk| disk.key.kind == ResourceKind::Disk && !disk.is_os_disk);
        let disks = disks.filter(|disk| disk.machine == Some(number)).map(|disk| &disk.key);
        for disk in disks.collect::<BTreeSet<_>>() {
            if self.inputs.inventory.get(disk).is_some_and(|live| self.is_ours(live)) {
                self.find(disk, Some(number));
                self.summary.delete(disk, Some(number));
                self.add(disk, Some(number), TaskAction::Delete(None)).needs.extend(vm.cloned());
            }
        }
    }

    /// A disk that nothing will use goes on costing money, so each is named, whichever run left it.
    fn name_disks_left(&mut self, kept: Option<&DesiredResources<Digest>>) {
        let deleted = |task: &'_ Task| match &task.action {
            TaskAction::Delete(Some(pending_replacement)) => pending_replacement.os_disk.clone(),
            _ => Some(task.key.clone()),
        };
        let deleted: BTreeSet<_> = self.tasks.values().filter_map(deleted).collect();
        let is_left =
            |disk: &&ResourceKey| !deleted.contains(disk) && kept.is_none_or(|kept| kept.get(disk).is_none());
        let disks = self.inputs.inventory.disks_of(self.inputs.id);
        let left: Vec<_> = disks.filter(is_left).map(|disk| disk.name.as_str()).collect();
        if !left.is_empty() && !self.tasks.is_empty() {
            let advice = "these disks are kept and unused, until you delete them or a VM of the same number takes its data back";
            self.summary.note(format!("{advice}: {}", printable(&abridge(&left))));
        }
    }

    /// Takes the owner tag off everything, and changes nothing else.
    pub(super) fn release(&mut self) {
        let inventory = self.inputs.inventory;
        let mut keys: BTreeSet<_> = inventory.disks_of(self.inputs.id).cloned().collect();
        for (key, ..) in inventory.resources_of(self.inputs.id, self.storage) {
            // An OS disk is created with its VM's tags, and so has the owner tag too.
            keys.extend(inventory.os_disk_of(key).into_iter().chain([key.clone()]));
        }
        for key in keys {
            match self.find(&key, None) {
                Some(live) if self.is_ours(live) => {
                    if live.is_running_after_failure() {
                        self.summary.note(format!(
                            "taking the owner tag off may restart {}, as Azure tries its failed change again",
                            printable(&key.name)
                        ));
                    }
                    self.add(&key, None, TaskAction::Tag(rollset_spec::release(live)));
                }
                Some(live) if live.owner().is_some() && key.kind != ResourceKind::Disk => {
                    self.summary.refuse("the group belongs to another rollset store; release it there");
                }
                _ => {}
            }
        }
    }
}
