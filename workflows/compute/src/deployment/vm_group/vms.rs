//! A group's VMs as members of the rollout, and what each listing shows of their progress.

use std::collections::BTreeSet;

use rollset_spec::{Disruption, ResourceKey, RolloutMode};

use super::plan::{GroupPlan, VmSlot};
use super::{Converging, vm_id};
use crate::deployment::{Context, Sighting, VmRecord};
use crate::ports::{GroupSnapshot, Instance, InstanceAction, Power};
use crate::rollout::{
    Availability, Failure, HealthVerdict, Inputs, InstancePhase, Member, Progress, Recovery, SkipReason, Work,
};
use crate::run::Hold;

#[expect(clippy::struct_excessive_bools, reason = "each is a separate finding, and all can hold at once")]
pub(super) struct Vm {
    number: u32,
    pub instance: Instance,
    /// Whether the VM needs a change that may take it out of service.
    pub lacks_change: bool,
    /// Whether that change is its deletion.
    is_leaving: bool,
    is_sick: bool,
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
            None if self.is_leaving => Work::Removal,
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
        Member {
            instance: &self.instance,
            work,
            availability,
            call: None,
            is_protection_known: true,
            is_sick: self.is_sick,
            lacks_only_image: false,
            is_extra: false,
            is_unverified: self.is_unverified,
        }
    }
}

impl Converging {
    /// A VM that has never existed is left out, since it is neither up nor down.
    pub(super) fn vms(&self, cx: &Context<'_>, planned: &GroupPlan, snapshot: &GroupSnapshot) -> Vec<Vm> {
        let (terms, busy) = (cx.terms(), self.busy_machines(planned));
        let with_work: BTreeSet<_> = planned.work().filter_map(|task| task.machine).collect();
        let found = |key: &ResourceKey| {
            Some(Instance { vm_id: vm_id(key), ..snapshot.machines.get(key)?.judged_by(cx.rollout.health) })
        };
        let vm = |slot: &VmSlot| {
            let machine = terms.machine(slot.number);
            let is_in_flight = busy.contains(&slot.number);
            let instance = match found(&slot.vm) {
                Some(instance) => instance,
                None if is_in_flight || machine.is_some_and(VmRecord::is_being_replaced) => {
                    Instance::absent(&slot.vm.name)
                }
                None => return None,
            };
            let is_unverified = machine.is_some_and(|machine| machine.is_unverified);
            // A VM that no run has left unverified has the last model on which one succeeded.
            let fingerprint = cx
                .set
                .known_good
                .iter()
                .next()
                .filter(|_| !is_unverified)
                .and_then(|it| it.fingerprint.as_deref());
            let is_unstarted = self.progress().phase(&instance.vm_id).is_none();
            Some(Vm {
                number: slot.number,
                lacks_change: slot.cost > Disruption::None,
                is_leaving: false,
                is_sick: is_unstarted
                    && cx.set.known_good.is_sick(&Sighting {
                        instance: &instance,
                        fingerprint,
                        is_unverified,
                    }),
                skip_reason: terms.skip_reason(slot, &instance),
                has_work: with_work.contains(&slot.number),
                is_in_flight,
                is_unverified,
                instance,
            })
        };
        let leaving = planned.leaving.iter().filter_map(|(number, key)| {
            Some(Vm {
                number: *number,
                instance: found(key)?,
                lacks_change: true,
                is_leaving: true,
                is_sick: false,
                skip_reason: (cx.rollout.mode == RolloutMode::ModelOnly).then_some(SkipReason::ModelOnly),
                has_work: true,
                is_in_flight: busy.contains(number),
                is_unverified: terms.machine(*number).is_some_and(|machine| machine.is_unverified),
            })
        });
        planned.slots.iter().filter_map(vm).chain(leaving).collect()
    }

    /// Moves each VM to its next phase, and remembers which have proved healthy.
    pub(super) fn review_vms(&mut self, cx: &mut Context<'_>, vms: &[Vm]) {
        let (progress, inputs) = (&mut self.roll.progress, cx.rollout_inputs());
        let listed: BTreeSet<_> = vms.iter().map(|vm| &vm.instance.vm_id).collect();
        let gone =
            progress.phases().filter(|(vm, phase)| !listed.contains(vm) && phase.bad_report().is_some());
        for vm in gone.map(|(vm, _)| vm.clone()).collect::<Vec<_>>() {
            progress.mark_gone(&vm, false);
        }
        progress.retain(|vm, phase| listed.contains(vm) || !phase.is_in_progress());
        for vm in vms {
            let (id, group) = (&vm.instance.vm_id, cx.set.group.get_or_insert_default());
            match next_phase(progress, inputs, vm) {
                Ok(phase) => {
                    if phase == Some(InstancePhase::Done) {
                        group.machine(vm.number).is_unverified = false;
                    }
                    progress.set_phase(id, phase);
                }
                Err(failure) => {
                    // One that has never run since its change must stay within reach of a fix, whoever is to blame.
                    group.machine(vm.number).is_unverified =
                        !progress.is_excused(id) || vm.instance.power == Power::Unsettled;
                    progress.fail(id, &vm.instance.id, &failure);
                }
            }
        }
        progress.stop_if_too_many_failed(inputs.rules);
        progress.abandon_unwanted(inputs);
    }

    /// Remembers the VMs that have just passed their `after_instance` checks.
    pub(super) fn note_verified(&mut self, cx: &mut Context<'_>, vms: &[Vm]) {
        let verified = self.roll.progress.take_verified();
        for vm in vms.iter().filter(|vm| verified.contains(&vm.instance.vm_id)) {
            cx.set.group.get_or_insert_default().machine(vm.number).is_unverified = false;
        }
    }
}

fn next_phase(progress: &Progress, inputs: Inputs<'_>, vm: &Vm) -> Result<Option<InstancePhase>, Failure> {
    use InstancePhase::{Checked, Checking, Done, Recovering, Relapsed, Verifying, Working};
    let Vm { instance, has_work, is_in_flight, .. } = vm;
    let (phase, is_skipped) = (progress.phase(&instance.vm_id).cloned(), vm.skip_reason.is_some());
    let (since, report) = match phase {
        Some(Working) if *is_in_flight => return Ok(phase),
        Some(Working | Recovering { .. }) if is_skipped => return Ok(None),
        // Making a VM from a model that a rollback is about to withdraw would be wasted.
        Some(Working) if *has_work && matches!(inputs.hold, Some(Hold::Cancel(Some(_)))) => return Ok(None),
        Some(Working) if *has_work => return Ok(phase),
        Some(Checking { .. } | Checked) if is_skipped || !vm.lacks_change => return Ok(None),
        // Somebody has changed the VM back.
        Some(Done | Recovering { .. } | Verifying { .. } | Relapsed { .. }) if vm.lacks_change => {
            return Ok(None);
        }
        Some(Verifying { .. } | Done | Relapsed { .. }) if !is_in_flight => {
            return progress.watch(inputs, instance);
        }
        Some(Recovering { since, report, .. }) => (since, report),
        Some(Working) => (inputs.now, None),
        None if !progress.takes_on_unverified() => return Ok(None),
        None if vm.is_unverified && !has_work && !is_in_flight && !is_skipped => (inputs.now, None),
        other => return Ok(other),
    };
    let recovery =
        Recovery { since, after: None, has_fresh_reading: instance.has_reading_since_work(), report };
    match progress.judge_recovery(inputs, instance, recovery) {
        HealthVerdict::Healthy => Ok(Some(Progress::phase_when_healthy(inputs))),
        HealthVerdict::Pending(report) => {
            Ok(Some(Recovering { since, after: InstanceAction::Update, evidence: None, report }))
        }
        HealthVerdict::Failed(failure) => Err(failure),
    }
}
