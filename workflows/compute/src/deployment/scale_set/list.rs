//! Drawing conclusions from a listing: what the calls in flight have done, and who has turned healthy.

use std::collections::BTreeSet;

use rollset_spec::Reimage;

use crate::deployment::context::Context;
use crate::deployment::ledger::{Ledger, Need};
use crate::deployment::observations::{Observations, Read};
use crate::ports::{ArmError, Health, HealthReading, Instance, InstanceAction, Power, Provisioning, VmId};
use crate::rollout::{BatchCall, Effect, Evidence, Gate, InstancePhase, Roll, phase, skip_reason};
use crate::run::{LONGEST_OPERATION, OperationState};

/// How often one step is sent for one instance.
const MAX_TRIES: u8 = 5;

/// Each failure is kept in the checkpoint with Azure's words, which past this many add size and no news.
const FAILURES_IN_FULL: usize = 20;

impl Roll {
    pub(crate) fn review(&mut self, cx: &mut Context<'_>, instances: &[Instance]) {
        cx.set.ledger.admit(instances);
        self.forget_the_gone(&mut cx.set.ledger, instances);
        let mut failures = self.failures().count();
        for instance in instances {
            let before = self.phases.remove(&instance.vm_id);
            let had_failed = matches!(before, Some(InstancePhase::Failed { .. }));
            let mut phase = match before {
                Some(InstancePhase::Called { call, tries, evidence }) => {
                    self.review_call(cx, instance, call, tries, evidence)
                }

                Some(InstancePhase::Drained)
                    if !matches!(cx.set.ledger.need(instance), Some(Need::Action(_))) =>
                {
                    None
                }
                Some(InstancePhase::Done) if self.gate != Gate::Open => Some(review_canary(cx, instance)),
                None => review_idle(cx, instance),
                other => other,
            };
            // It may have been stopped or protected at any point, even during the call that has just ended.
            let is_off_limits = instance.is_stopped() || instance.protected;
            phase.take_if(|phase| {
                is_off_limits
                    && matches!(
                        phase,
                        InstancePhase::Due { .. } | InstancePhase::Draining { .. } | InstancePhase::Drained
                    )
            });
            if let Some(InstancePhase::Recovering { since, after, evidence }) = phase {
                phase = self.review_recovery(cx, instance, since, after, evidence);
            }
            if let Some(InstancePhase::Failed { reason, .. }) = phase.as_mut().filter(|_| !had_failed) {
                failures += 1;
                if failures > FAILURES_IN_FULL {
                    reason.truncate(reason.find(':').unwrap_or(reason.len()));
                }
            }
            self.phases.extend(phase.map(|phase| (instance.vm_id.clone(), phase)));
        }
        let call_count: BTreeSet<_> = self.phases.values().filter_map(InstancePhase::call).collect();
        self.calls.retain(|call| call_count.contains(&call.number));
    }

    /// One listing answers for every instance in flight, so a call's operation is polled only if Azure is not
    /// working on one of its instances, and that instance does not show how the call went. An operation that has
    /// ended puts the listing out of date.
    pub(crate) fn ask_what_listing_leaves_open(
        &mut self,
        cx: &Context<'_>,
        observed: &mut Observations,
    ) -> Result<(), Read> {
        let idle = observed.instances(self.kind)?.iter().filter(|instance| !instance.is_busy());
        let open: BTreeSet<_> =
            idle.filter_map(|instance| self.phases.get(&instance.vm_id)?.call()).collect();
        for call in self.calls.iter_mut().filter(|call| open.contains(&call.number)) {
            call.operation.refresh(observed, cx.pace, cx.now)?;
        }
        Ok(())
    }

    /// A page can miss an instance when the set changes under the listing, so it must be missing twice.
    fn forget_the_gone(&mut self, ledger: &mut Ledger, instances: &[Instance]) {
        let absent = ledger.absent_from(instances);
        for vm in absent.intersection(&self.missing) {
            ledger.forget(vm);
            self.gone += 1;
            if self.phases.get(vm).is_some_and(InstancePhase::is_under_way) {
                self.phases.remove(vm);
            }
        }
        self.missing = &absent - &self.missing;
    }

    fn review_call(
        &mut self,
        cx: &mut Context<'_>,
        instance: &Instance,
        number: u32,
        tries: u8,
        mut evidence: Evidence,
    ) -> Option<InstancePhase> {
        let BatchCall { step, sent_at, operation, .. } =
            self.calls.iter().find(|call| call.number == number)?;
        let (step, tries_now) = (*step, tries + 1);
        evidence.see(instance);
        let is_overdue = matches!(operation, OperationState::Lost { since } | OperationState::Unpollable { since } if cx.has_passed(*since, cx.pace.evidence()));
        let ledger = &mut cx.set.ledger;
        let reimage_follows = step == InstanceAction::Update
            && cx.rollout.reimage != Reimage::Never
            && ledger.owes_reimage(&instance.vm_id);
        let failed = |reason| Some(InstancePhase::Failed { id: instance.id.clone(), reason });

        match evidence.effect(instance, step, operation, is_overdue) {
            Effect::Open if cx.now >= rollset_engine::after(*sent_at, LONGEST_OPERATION) => failed(format!(
                "its {step} has not ended in {}",
                humantime::format_duration(LONGEST_OPERATION)
            )),
            Effect::Open => Some(InstancePhase::Called { call: number, tries, evidence }),
            // Azure has been recorded calling an instance stale after an update that succeeded, so only once.
            Effect::Complete
                if step == InstanceAction::Update
                    && !evidence.shows_update(instance)
                    && self.updated_twice.insert(instance.vm_id.clone()) =>
            {
                Some(InstancePhase::Due { step, tries })
            }
            Effect::Complete => {
                ledger.mark_done(&instance.vm_id, step);
                if cx.rollout.reimage == Reimage::Never {
                    ledger.mark_image_delivered(&instance.vm_id);
                }
                Some(if reimage_follows {
                    InstancePhase::Due { step: InstanceAction::Reimage, tries: 0 }
                } else {
                    InstancePhase::Recovering { since: cx.now, after: step, evidence: Some(evidence) }
                })
            }
            Effect::None(_) if tries_now < MAX_TRIES => Some(InstancePhase::Due { step, tries: tries_now }),
            Effect::None(error) => {
                let error = error
                    .or(cx.progress.last_error.as_ref())
                    .map_or("no reply".to_owned(), ArmError::to_string);
                failed(format!("its {step} had no effect in {MAX_TRIES} tries: {error}"))
            }
            Effect::Failed(reason) => {
                let has_model = instance.latest_model.unwrap_or(evidence.had_failed);
                if step == InstanceAction::Update && has_model {
                    ledger.mark_done(&instance.vm_id, step);
                }
                // It was broken already, and the reimage is the cure that it is here for.
                if reimage_follows && has_model && evidence.had_failed {
                    return Some(InstancePhase::Due { step: InstanceAction::Reimage, tries: 0 });
                }
                failed(reason)
            }
        }
    }

    fn review_recovery(
        &self,
        cx: &mut Context<'_>,
        instance: &Instance,
        since: jiff::Timestamp,
        after: InstanceAction,
        mut evidence: Option<Evidence>,
    ) -> Option<InstancePhase> {
        let failed = |reason| Some(InstancePhase::Failed { id: instance.id.clone(), reason });
        let goal = cx.set.ledger.goal().disk.clone();
        if instance.power == Power::Deallocated {
            return None;
        } else if let Provisioning::Failed(reason) = &instance.provisioning {
            return failed(reason.clone());
        } else if instance.has_other_image_than(goal.image.as_ref())
            || (after == InstanceAction::Reimage && instance.has_other_version_than(goal.version.as_deref()))
        {
            let has = instance.exact_version.clone().or(instance.image.as_ref().map(ToString::to_string));
            let reason = format!("it has the image {} after its {after}", has.unwrap_or_default());
            cx.set.ledger.require_reimage(&instance.vm_id);
            return failed(reason);
        }
        if let Some(evidence) = &mut evidence {
            evidence.see(instance);
        }
        // An update need not restart anything, so the reading from before it may be the only one there is.
        let is_fresh = evidence
            .as_ref()
            .map_or(instance.has_reading_since_work(), |evidence| evidence.has_fresh_reading(instance))
            || (after == InstanceAction::Update
                && cx.has_passed(since, cx.pace.evidence().min(cx.rollout.health_timeout)));
        match phase::unhealthy_reason(instance, self.health, is_fresh) {
            None => {
                cx.set.ledger.mark_healthy(&instance.vm_id);
                // With `reimage: never` it may be healthy and still lack an earlier change.
                (!cx.set.ledger.owes_reimage(&instance.vm_id)).then_some(InstancePhase::Done)
            }
            Some(unhealthy_reason) if cx.has_passed(since, cx.rollout.health_timeout) => failed(format!(
                "it {unhealthy_reason} {} after its {after}",
                humantime::format_duration(cx.rollout.health_timeout)
            )),
            Some(_) => Some(InstancePhase::Recovering { since, after, evidence }),
        }
    }
}

/// A reading from before a call says nothing for the instance, whatever has become of its turn. An update need
/// not restart anything, so after one the old reading is believed again in a while.
///
/// Returns those that count as down for this reason alone, and so may well be serving.
pub(crate) fn discount_old_readings(cx: &Context<'_>, instances: &mut [Instance]) -> BTreeSet<VmId> {
    let mut discounted = BTreeSet::new();
    for instance in instances {
        let is_recent =
            instance.markers.provisioned_at.is_some_and(|at| !cx.has_passed(at, cx.pace.evidence()));
        let step = cx.set.ledger.unverified_since(&instance.vm_id);
        if step.is_some_and(|step| step == InstanceAction::Reimage || is_recent)
            && !instance.has_reading_since_work()
        {
            discounted.extend((!instance.is_down()).then(|| instance.vm_id.clone()));
            instance.health = Some(HealthReading { health: Health::Unknown, at: None });
        }
    }
    discounted
}

/// A canary must stay healthy until the rest may follow it.
pub(crate) fn review_canary(cx: &mut Context<'_>, instance: &Instance) -> InstancePhase {
    let Some(unhealthy_reason) =
        instance.unhealthy_reason().filter(|_| !instance.is_stopped() && !instance.is_busy())
    else {
        return InstancePhase::Done;
    };
    cx.set.ledger.mark_unverified(&instance.vm_id);
    InstancePhase::Failed {
        id: instance.id.clone(),
        reason: format!("it was healthy, and now {unhealthy_reason}"),
    }
}

/// An instance that an earlier run changed and never saw healthy is this run's first canary.
fn review_idle(cx: &mut Context<'_>, instance: &Instance) -> Option<InstancePhase> {
    let ledger = &mut cx.set.ledger;
    if cx.rollout.reimage == Reimage::Never
        && ledger.need(instance) == Some(Need::Action(InstanceAction::Reimage))
    {
        ledger.mark_image_delivered(&instance.vm_id);
    }
    let is_unverified = ledger.need(instance) == Some(Need::HealthCheck)
        && skip_reason(instance, Need::HealthCheck, ledger, cx.rollout).is_none();
    let after = ledger.unverified_since(&instance.vm_id).filter(|_| is_unverified)?;
    Some(InstancePhase::Recovering { since: cx.now, after, evidence: None })
}
