//! Calls on instances: the intent before each, and what came of it.

use rollset_spec::{Orchestration, Reimage};

use crate::deployment::context::{Context, Stop, Transition};
use crate::deployment::observations::{Observations, Read};
use crate::ports::{ArmError, Batch, Instance, InstanceAction, Write, name_some};
use crate::rollout::{BatchCall, Candidate, Evidence, InstancePhase, Roll, weak_health_warning};
use crate::run::{Event, OperationState};

impl Roll {
    /// Records the intent for one call. If both steps are wanted, the next decision makes the other call.
    pub(crate) fn call(
        &mut self,
        cx: &mut Context<'_>,
        observed: &Observations,
        chosen: &[Candidate<'_>],
        instances: &[Instance],
    ) -> Result<Transition, Read> {
        let step = if chosen.iter().any(|candidate| candidate.step == InstanceAction::Reimage) {
            InstanceAction::Reimage
        } else {
            InstanceAction::Update
        };
        // A reimage builds from the instance's own model, which is ours unless its update met somebody else's.
        let image = cx.set.ledger.goal().disk.image.clone();
        let strays: Vec<_> = (chosen.iter().map(|candidate| candidate.instance))
            .filter(|instance| {
                step == InstanceAction::Reimage && instance.has_other_image_than(image.as_ref())
            })
            .map(|instance| &instance.vm_id)
            .collect();
        if step == InstanceAction::Update || !strays.is_empty() {
            let live = observed.set()?;
            if let Err(stop) = self.check_model_unchanged(live) {
                self.stopping.get_or_insert(stop);
                self.phases.retain(|vm, phase| {
                    !matches!(phase, InstancePhase::Due { step: InstanceAction::Update, .. })
                        && !strays.contains(&vm)
                });
                return Ok(Transition::Wait { what: "the calls in flight to end".to_owned(), until: cx.now });
            }
            if let Some(warning) = live.and_then(weak_health_warning) {
                cx.record.warn(warning);
            }
        }
        let is_single = self.one_by_one && step == InstanceAction::Reimage;
        let batch_members =
            chosen.iter().filter(|candidate| candidate.step == step).map(|candidate| candidate.instance);
        let batch_members: Vec<_> = batch_members.take(if is_single { 1 } else { usize::MAX }).collect();
        let Some(batch) = Batch::new(batch_members.iter().map(|instance| instance.id.clone()).collect())
        else {
            return Ok(self.wait("a free slot".to_owned()));
        };

        self.call_count += 1;
        let mut repeated = Vec::new();
        for instance in &batch_members {
            let tries = match self.phases.get(&instance.vm_id) {
                Some(InstancePhase::Due { tries, .. }) => *tries,
                _ => 0,
            };
            repeated.extend((step == InstanceAction::Reimage && tries > 0).then_some(&instance.id));
            self.phases.insert(
                instance.vm_id.clone(),
                InstancePhase::Called { call: self.call_count, tries, evidence: Evidence::of(instance) },
            );
        }
        if !repeated.is_empty() {
            cx.tell(
                Event::ReimageRepeated,
                format!("nothing showed that {} had been reimaged", name_some(repeated)),
            );
        }
        self.calls.push(BatchCall {
            number: self.call_count,
            step,
            sent_at: cx.now,
            operation: OperationState::Intended,
        });
        self.blocked_since = None;
        self.count(cx, instances);
        let version = cx.set.ledger.goal().disk.version.clone();
        Ok(Transition::Call(match (step, &batch_members[..]) {
            (InstanceAction::Update, _) => Write::UpdateInstances(batch),
            (InstanceAction::Reimage, [instance]) if is_single => {
                Write::ReimageVm { name: instance.id.clone(), version }
            }
            (InstanceAction::Reimage, _) => Write::Reimage { batch, version },
        }))
    }

    /// Notes what came of the newest flight's call.
    pub(crate) fn record(
        &mut self,
        cx: &mut Context<'_>,
        observed: &mut Observations,
        operation: Result<OperationState, &ArmError>,
    ) {
        let Some(mut call) = self.calls.pop() else { return };
        let is_in_batch = |phase: &InstancePhase| phase.call() == Some(call.number);
        let refusal = match operation {
            Err(refusal) => refusal,
            Ok(operation) => {
                for (vm, _) in self.phases.iter().filter(|(_, phase)| is_in_batch(phase)) {
                    cx.set.ledger.mark_touched(vm);
                    if cx.rollout.reimage == Reimage::Always {
                        cx.set.ledger.require_reimage(vm);
                    }
                }
                if matches!(operation, OperationState::Ended { .. }) {
                    observed.forget_azure();
                }
                call.operation = operation;
                return self.calls.push(call);
            }
        };

        observed.forget_azure();
        // Azure's own pages disagree on whether a Flexible set takes `reimage`.
        let may_be_the_form = self.kind == Orchestration::Flexible
            && call.step == InstanceAction::Reimage
            && matches!(refusal.status, Some(400 | 405));
        let stop = if may_be_the_form && !std::mem::replace(&mut self.one_by_one, true) {
            None
        } else {
            cx.back_off(&format!("the {} of instances", call.step), refusal).err()
        };
        // An instance that has been updated keeps its place. For the rest, the ledger says what each needs.
        let keeps_place = stop.is_none() && call.step == InstanceAction::Reimage;
        self.phases.retain(|_, phase| match *phase {
            InstancePhase::Called { tries, .. } if is_in_batch(phase) => {
                *phase = InstancePhase::Due { step: call.step, tries };
                keeps_place || (stop.is_none() && tries > 0)
            }
            _ => true,
        });
        self.stopping = self.stopping.take().or(stop.map(Stop::into_halt));
    }
}
