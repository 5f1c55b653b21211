//! A group's VMs as members of the rollout, and what each listing shows of their progress.

use std::collections::BTreeSet;

use rollset_spec::Disruption;

use super::plan::{GroupPlan, VmSlot};
use super::rules::Rules;
use super::{Converging, vm_id};
use crate::deployment::{Context, VmRecord};
use crate::ports::{GroupSnapshot, Instance, InstanceAction, Power};
use crate::rollout::{
    Availability, HealthVerdict, Inputs, InstancePhase, Member, Progress, Recovery, SkipReason, Work,
};
use crate::run::Hold;

#[expect(clippy::struct_excessive_bools, reason = "each is a separate finding, and all can hold at once")]
pub(super) struct Vm {
    number: u32,
    instance: Instance,
    /// Whether the VM needs a change that may take it out of service.
    lacks_change: bool,
    skip_reason: Option<SkipReason>,
    /// Whether the VM, its NIC or its disks need a write.
    has_work: bool,
    /// Whether such a write is in flight.
    is_in_flight: bool,
    /// Whether the VM has been created or changed, and not seen healthy since.
    is_unverified: bool,
}

impl Vm {
    pub fn member(&self) -> Member<'_> {
        let work = match self.skip_reason {
            Some(reason) if self.has_work => Work::Skipped(reason),
            None if self.lacks_change => Work::Needed,
            _ if self.is_in_flight && self.is_unverified => Work::InFlight,
            _ => Work::None,
        };
        // A VM that rollset has changed and that has never run is down for certain, so a fix can reach it.
        let availability = if self.is_unverified && self.instance.power == Power::Unsettled {
            Availability::Down
        } else {
            Availability::of(&self.instance, false)
        };
        Member { instance: &self.instance, work, availability, call: None, is_protection_known: true }
    }
}

impl Converging {
    /// A VM that has never existed is left out, since it is neither up nor down.
    pub(super) fn vms(&self, cx: &Context<'_>, planned: &GroupPlan, snapshot: &GroupSnapshot) -> Vec<Vm> {
        let (rules, busy) = (Rules::of(cx), self.busy_machines(planned));
        let with_work: BTreeSet<_> = planned.work().filter_map(|task| task.machine).collect();
        let vm = |slot: &VmSlot| {
            let machine = rules.machine(slot.number);
            let is_in_flight = busy.contains(&slot.number);
            let instance = match snapshot.machines.get(&slot.vm) {
                Some(instance) => Instance { vm_id: vm_id(&slot.vm), ..instance.clone() },
                None if is_in_flight || machine.is_some_and(VmRecord::is_being_replaced) => {
                    Instance::absent(&slot.vm.name)
                }
                None => return None,
            };
            Some(Vm {
                number: slot.number,
                lacks_change: slot.cost > Disruption::None,
                skip_reason: rules.skip_reason(slot, &instance),
                has_work: with_work.contains(&slot.number),
                is_in_flight,
                is_unverified: machine.is_some_and(|machine| machine.is_unverified),
                instance,
            })
        };
        planned.slots.iter().filter_map(vm).collect()
    }

    /// Moves each VM to its next phase, and remembers which have proved healthy.
    pub(super) fn review_vms(&mut self, cx: &mut Context<'_>, vms: &[Vm]) {
        let (progress, inputs) = (&mut self.roll.progress, cx.rollout_inputs());
        let listed: BTreeSet<_> = vms.iter().map(|vm| &vm.instance.vm_id).collect();
        progress.retain(|vm, phase| listed.contains(vm) || !phase.is_in_progress());
        for vm in vms {
            let (id, phase) = (&vm.instance.vm_id, next_phase(progress, inputs, vm));
            if let Some(verdict @ (InstancePhase::Done | InstancePhase::Failed { .. })) = &phase
                && progress.phase(id) != Some(verdict)
            {
                cx.set.group.get_or_insert_default().machine(vm.number).is_unverified =
                    *verdict != InstancePhase::Done;
            }
            progress.set_phase(id, phase);
        }
        progress.stop_if_too_many_failed(inputs.rules);
        progress.abandon_unwanted(inputs);
    }
}

fn next_phase(progress: &Progress, inputs: Inputs<'_>, vm: &Vm) -> Option<InstancePhase> {
    use InstancePhase::{Checked, Checking, Done, Recovering, Working};
    let Vm { instance, has_work, is_in_flight, .. } = vm;
    let (phase, is_skipped) = (progress.phase(&instance.vm_id).cloned(), vm.skip_reason.is_some());
    let since = match phase {
        Some(Working) if *is_in_flight => return phase,
        Some(Working | Recovering { .. }) if is_skipped => return None,
        // Making a VM from a model that a rollback is about to withdraw would be wasted.
        Some(Working) if *has_work && matches!(inputs.hold, Some(Hold::Cancel(Some(_)))) => return None,
        Some(Working) if *has_work => return phase,
        Some(Checking { .. } | Checked) if is_skipped || !vm.lacks_change => return None,
        // Somebody has changed the VM back.
        Some(Done | Recovering { .. }) if vm.lacks_change => return None,
        Some(Done) if !is_in_flight && let Some(failure) = progress.judge_done(instance) => {
            return Some(InstancePhase::failed(&instance.id, &failure));
        }
        Some(Recovering { since, .. }) => since,
        Some(Working) => inputs.now,
        None if vm.is_unverified && !has_work && !is_in_flight && !is_skipped => inputs.now,
        other => return other,
    };
    let recovery = Recovery { since, after: None, has_fresh_reading: instance.has_reading_since_work() };
    Some(match progress.judge_recovery(inputs, instance, recovery) {
        HealthVerdict::Healthy => Done,
        HealthVerdict::Pending => Recovering { since, after: InstanceAction::Update, evidence: None },
        HealthVerdict::Failed(failure) => InstancePhase::failed(&instance.id, &failure),
    })
}
