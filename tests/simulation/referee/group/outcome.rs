//! Promise 2 for a group: at each claim of success, all that is asked for is there, and nothing else.

use rollset_simulator::{ResourceKind, ResourceTruth, StandaloneTruth};
use serde_json::Value;

use super::goal::numbers;
use super::writes::{disks_of, is_os_disk};
use super::{Fate, Goal, name_of};
use crate::referee::outcome::reason_for_skipping;
use crate::referee::{Invocation, Referee};

impl Referee {
    pub(in crate::referee) fn group_succeeded(
        &mut self,
        invocation: &Invocation,
        tally: &Value,
        truth: &StandaloneTruth,
    ) {
        let request = self.request(&invocation.request_id);
        // Somebody else may have acted since the final look.
        if let Some(goal) = invocation.goal.as_ref().filter(|_| self.group.changed_during < invocation.number)
        {
            self.count("success");
            let machines =
                goal.machines().filter_map(|number| self.flaw_in_machine(goal, number, tally, truth));
            let orphans = truth.resources.iter().filter(|resource| self.is_orphan(goal, resource, truth));
            let orphans = orphans.map(|orphan| format!("{} is an orphan", orphan.name));
            for flaw in
                flaws_in_resources(goal, truth).into_iter().chain(machines).chain(orphans).collect::<Vec<_>>()
            {
                self.breach_unless_late(2, format!("{} succeeded, and {flaw}", invocation.request_id));
            }
        }
        if request["action"] == "delete" {
            (self.group.goal, self.group.before) = (None, None);
        }
    }

    fn flaw_in_machine(
        &self,
        goal: &Goal,
        number: u64,
        tally: &Value,
        truth: &StandaloneTruth,
    ) -> Option<String> {
        let (vm, nic) = (truth.vm(&Goal::vm(number))?, truth.resource(&Goal::nic(number))?);
        let address = &nic.body["properties"]["ipConfigurations"][0]["properties"]["publicIPAddress"]["id"];
        if address.as_str().map(name_of) != goal.public_ip(number) || vm.nics != [nic.unique_id.clone()] {
            return Some(format!("{} has the public IP {address}, or not its own NIC", vm.name));
        }
        let is_left_stopped = self.group.stopped.contains_key(&vm.name);
        let own = disks_of(truth, vm).filter(|disk| !is_os_disk(disk) && Goal::names(&disk.name));
        let is_small = |disk: &ResourceTruth| {
            disk.body["properties"]["diskSizeGB"].as_u64() < Some(goal.count("data_disk_size_gb"))
        };
        let is_current = goal.was_born_right(vm)
            && vm.size.as_deref() == Some(goal.size())
            && own
                .map(|disk| (disk.name.clone(), is_small(disk)))
                .eq(goal.data_disks(number).map(|name| (name, false)));
        match reason_for_skipping(tally, &vm.name) {
            _ if is_current && (vm.serving || is_left_stopped) => None,
            Some(_) if is_left_stopped => None,
            Some(reason) => Some(format!("{} is skipped for no good reason: {reason}", vm.name)),
            None => Some(format!("{vm:?} is not as in {goal:?}")),
        }
    }

    fn is_orphan(&self, goal: &Goal, resource: &ResourceTruth, truth: &StandaloneTruth) -> bool {
        let (name, fate) = (&resource.name, self.group.fates.get(&resource.unique_id));
        match resource.kind {
            _ if goal.wants(resource) || !Goal::names(name) || resource.body["managedBy"].is_string() => {
                false
            }
            ResourceKind::Disk if is_os_disk(resource) => !matches!(fate, Some(Fate::Stays | Fate::Either)),
            ResourceKind::Disk => {
                goal.is("delete_data_disks_on_termination")
                    && goal.has_lun_of(name)
                    && !goal.machines().contains(&numbers(name)[0])
                    && fate != Some(&Fate::Either)
            }
            // A VM that is stopped may still name it.
            ResourceKind::StorageAccount => truth.vms.iter().all(|vm| !vm.stopped),
            _ => true,
        }
    }
}

fn flaws_in_resources(goal: &Goal, truth: &StandaloneTruth) -> Vec<String> {
    let mut missing: Vec<_> =
        goal.resources().into_iter().filter(|name| truth.resource(name).is_none()).collect();
    let has_storage = truth.resources.iter().any(|resource| resource.kind == ResourceKind::StorageAccount);
    missing.extend((goal.has_storage() && !has_storage).then(|| "the storage account".to_owned()));
    let mut flaws: Vec<_> = missing.iter().map(|name| format!("{name} is missing")).collect();
    for resource in truth.resources.iter().filter(|resource| goal.wants(resource)) {
        let tags = &resource.body["tags"];
        if goal.tags().as_object().unwrap().iter().any(|(name, value)| tags[name] != *value) {
            flaws.push(format!("{} has the tags {tags}", resource.name));
        }
    }
    flaws
}
