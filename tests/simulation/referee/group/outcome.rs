//! Promises 2 and 8 for a group: at each claim of success, all that is asked for is there and serves, and nothing else.

use rollset_simulator::{ResourceKind, ResourceTruth, StandaloneTruth, VmTruth};
use serde_json::Value;

use super::goal::numbers;
use super::writes::{disks_of, is_os_disk};
use super::{Fate, Goal, name_of};
use crate::referee::checks::{self, Changed};
use crate::referee::outcome::{EVIDENCE, SERVING, SUCCESS, exception};
use crate::referee::runs::Direction;
use crate::referee::verdicts::Waiver;
use crate::referee::{Invocation, Referee};

impl Referee {
    pub(in crate::referee) fn group_ended(
        &mut self,
        invocation: &Invocation,
        claim: &Value,
        truth: &StandaloneTruth,
    ) {
        self.check_what_must_last(truth);
        if !matches!(claim["state"].as_str(), Some("succeeded" | "rolled_back")) {
            return;
        }
        let (turn, turns) = (&invocation.turn, &self.sets[invocation.stepping.as_ref().unwrap()].turns);
        let (changed, is_approved) = (turns.progress.changed.clone(), turns.progress.approvals > 0);
        let changed_or_created = &changed | &turns.progress.created;
        self.group.late_write_in_turn.take_if(|late| *late < turns.order.len());
        // Somebody else may have acted since the final look.
        let waiver =
            self.late_write_waiver().or(Waiver::Race.when(self.group.changed_during >= invocation.number));
        let blame =
            |flaw: Option<String>| flaw.map(|flaw| format!("{} succeeded, and {flaw}", turn.request_id));
        if let Some(goal) = &invocation.goal {
            let machines =
                goal.machines().filter_map(|number| self.flaw_in_machine(goal, number, claim, truth));
            let orphans = truth.resources.iter().filter(|resource| self.is_orphan(goal, resource, truth));
            let (unseen, orphans): (Vec<_>, Vec<_>) =
                orphans.partition(|it| self.group.fates.get(&it.unique_id) == Some(&Fate::GoesUnseen));
            let name = |orphan: &ResourceTruth| format!("{} is an orphan", orphan.name);
            let orphans = orphans.into_iter().map(name);
            let flaw = flaws_in_resources(goal, truth).into_iter().chain(machines).chain(orphans).next();
            self.judge(SUCCESS, blame(flaw), waiver);
            for orphan in unseen {
                self.judge(SUCCESS, blame(Some(name(orphan))), Some(Waiver::LateCall));
            }
            for vm in truth.vms.iter().filter(|vm| changed_or_created.contains(&vm.name) && !vm.stopped) {
                self.judge(
                    SERVING,
                    blame((!vm.serving).then(|| format!("{} does not serve", vm.name))),
                    waiver,
                );
            }
            let is_blind = truth.vms.iter().any(|vm| changed.contains(&vm.name) && !vm.stopped)
                && turn.direction == Direction::Forward
                && !is_approved
                && turn.rules.all(|rules| rules["health"] != "running" && !checks::judges_change(rules));
            let passed = truth.vms.iter().filter(|vm| changed.contains(&vm.name) && !vm.stopped);
            let passed = passed.filter(|vm| exception(claim, &vm.name).is_none());
            let passed: Vec<_> =
                passed.map(|vm| Changed { vm: vm.name.clone(), is_degraded: vm.degraded }).collect();
            self.judge_checks_at_end(invocation.stepping.as_ref().unwrap(), turn, &passed);
            self.judge(EVIDENCE, blame(is_blind.then(|| "had no health signal".to_owned())), None);
        }
        if turn.request["action"] == "delete" {
            (self.group.goal, self.group.before) = (None, None);
        }
    }

    fn flaw_in_machine(
        &self,
        goal: &Goal,
        number: u64,
        claim: &Value,
        truth: &StandaloneTruth,
    ) -> Option<String> {
        let (vm, nic) = (truth.vm(&Goal::vm(number))?, truth.resource(&Goal::nic(number))?);
        let address = &nic.body["properties"]["ipConfigurations"][0]["properties"]["publicIPAddress"]["id"];
        if address.as_str().map(name_of) != goal.public_ip(number) || vm.nics != [nic.unique_id.clone()] {
            return Some(format!("{} has the public IP {address}, or not its own NIC", vm.name));
        }
        let is_left_stopped = self.group.stopped.contains_key(&vm.name);
        let is_kept =
            |disk: &ResourceTruth| !goal.has_lun_of(&disk.name) && self.group.kept_disks.contains(&disk.name);
        let own =
            disks_of(truth, vm).filter(|disk| !is_os_disk(disk) && Goal::names(&disk.name) && !is_kept(disk));
        let is_small = |disk: &ResourceTruth| {
            disk.body["properties"]["diskSizeGB"].as_u64() < Some(goal.count("data_disk_size_gb"))
        };
        // One that was stopped before it ever booted will start at the size of its model.
        let in_model = truth.resource(&vm.name)?.body["properties"]["hardwareProfile"]["vmSize"].as_str();
        let size = vm.size.clone().or(in_model.filter(|_| vm.stopped).map(str::to_owned));
        let is_current = goal.is_met_by(&VmTruth { size, ..vm.clone() })
            && own
                .map(|disk| (disk.name.clone(), is_small(disk)))
                .eq(goal.data_disks(number).map(|name| (name, false)));
        let may_skip = |reason| {
            self.sets.values().any(|it| it.turns.current.rules.any(|rules| checks::may_skip(rules, reason)))
        };
        match exception(claim, &vm.name).map(|named| &named["reason"]) {
            _ if is_current && (!vm.stopped || is_left_stopped) => None,
            Some(reason) if is_left_stopped || may_skip(reason) => None,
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
