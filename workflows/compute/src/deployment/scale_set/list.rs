//! Listing a set's instances, and concluding from the listing what the calls in flight have done and who is healthy.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{Image, Reimage};

use super::roll::{BatchCall, Roll, skip_reason};
use crate::deployment::{Context, Ledger, Need, Observations, Read};
use crate::ports::{Instance, InstanceAction, Power};
use crate::rollout::{CallEffect, Evidence, Failure, HealthVerdict, InstancePhase, Recovery};
use crate::run::LONGEST_OPERATION;

/// How often the same action is sent for one instance.
const MAX_TRIES: u8 = 5;

/// Each failure is kept in the checkpoint. Past this many, Azure's messages would add size and no news.
const FAILURES_IN_FULL: usize = 20;

/// An instance's next phase, or why it has failed. With no phase, the ledger alone says what it needs.
type Reviewed = Result<Option<InstancePhase>, Failure>;

impl Roll {
    /// Lists and reviews the instances, or says that it is too early for another listing.
    pub(super) fn list(&mut self, cx: &mut Context<'_>, observed: &mut Observations) -> Result<bool, Read> {
        // After a long absence, calls may have ended unseen, and polling them first saves a second listing.
        if observed.listing.is_none() && cx.has_passed(self.progress.next_poll_at, cx.poll.grace_period()) {
            observed.poll(self.calls.iter_mut().map(|call| &mut call.operation), cx.poll, cx.now)?;
        }
        // Listings have Azure's tightest rate limit, so a step that was woken early goes without one.
        let has_news = self.calls.is_empty() || self.calls.iter().any(|call| call.operation.has_ended());
        if observed.listing.is_none() && !has_news && cx.now < self.progress.next_poll_at {
            return Ok(false);
        }
        let listing = observed.listing.as_mut().ok_or(Read::Instances(self.kind))?;
        if !std::mem::replace(&mut listing.is_reviewed, true) {
            self.progress.next_poll_at = after(cx.now, cx.poll.interval);
            self.review(cx, &listing.instances);
            let outdated = listing.instances.iter().filter(|instance| has_outdated_health(cx, instance));
            listing.outdated_health = outdated.map(|instance| instance.vm_id.clone()).collect();
        }

        // One listing answers for every call in flight. So an operation is polled only if one of its instances is
        // idle and still does not show how the call went.
        let idle = listing.instances.iter().filter(|instance| !instance.is_busy());
        let unclear: BTreeSet<_> =
            idle.filter_map(|instance| self.progress.phase(&instance.vm_id)?.call()).collect();
        let calls = self.calls.iter_mut().filter(|call| unclear.contains(&call.number));
        observed.poll(calls.map(|call| &mut call.operation), cx.poll, cx.now)?;
        Ok(true)
    }

    fn review(&mut self, cx: &mut Context<'_>, instances: &[Instance]) {
        cx.set.ledger.admit(instances);
        self.forget_deleted(&mut cx.set.ledger, instances);
        let mut failures = self.progress.failures().count();
        for instance in instances {
            let phase = self.review_instance(cx, instance).unwrap_or_else(|failure| {
                failures += 1;
                let reason = if failures > FAILURES_IN_FULL { failure.brief() } else { failure.to_string() };
                Some(InstancePhase::Failed { id: instance.id.clone(), reason })
            });
            self.progress.set_phase(&instance.vm_id, phase);
        }
        let open: BTreeSet<_> = self.progress.phases().filter_map(|(_, phase)| phase.call()).collect();
        self.calls.retain(|call| open.contains(&call.number));
        self.progress.stop_if_too_many_failed(cx.rollout);
    }

    /// A paged listing can miss an instance when the set changes between pages, so one must be missing twice.
    fn forget_deleted(&mut self, ledger: &mut Ledger, instances: &[Instance]) {
        let absent = ledger.absent_from(instances);
        for vm in absent.intersection(&self.missing) {
            ledger.forget(vm);
            self.progress.mark_gone(vm);
        }
        self.missing = &absent - &self.missing;
    }

    fn review_instance(&mut self, cx: &mut Context<'_>, instance: &Instance) -> Reviewed {
        use InstancePhase::{Called, Checked, Checking, Done, Due, Recovering};
        let phase = match self.progress.phase(&instance.vm_id).cloned() {
            Some(Called { tries, evidence, .. }) => self.review_call(cx, instance, tries, evidence)?,
            Some(Checked) if !matches!(cx.set.ledger.need(instance), Some(Need::Action(_))) => None,
            Some(Done) if let Some(failure) = self.progress.judge_done(instance) => {
                cx.set.ledger.mark_unverified(&instance.vm_id);
                return Err(failure);
            }
            None => review_unstarted(cx, instance),
            other => other,
        };
        match phase {
            // An instance can be stopped or protected at any point, even during the call that has just ended.
            Some(Due { .. } | Checking { .. } | Checked) if instance.is_stopped() || instance.protected => {
                Ok(None)
            }
            Some(Recovering { since, after, evidence }) => {
                self.review_recovery(cx, instance, since, after, evidence)
            }
            other => Ok(other),
        }
    }

    fn review_call(
        &mut self,
        cx: &mut Context<'_>,
        instance: &Instance,
        tries: u8,
        mut evidence: Evidence,
    ) -> Reviewed {
        let vm = &instance.vm_id;
        let Some(BatchCall { number, action, sent_at, operation }) = self.call_of(vm).cloned() else {
            return Ok(None);
        };
        evidence.observe(instance);
        let is_overdue =
            operation.unknown_since().is_some_and(|since| cx.has_passed(since, cx.poll.grace_period()));
        let is_update = action == InstanceAction::Update;
        let may_reimage = cx.rollout.reimage != Reimage::Never;
        let reimage_follows = is_update && may_reimage && cx.set.ledger.owes_reimage(vm);
        let reimage = InstancePhase::Due { action: InstanceAction::Reimage, tries: 0 };

        Ok(Some(match evidence.effect(instance, action, &operation, is_overdue) {
            CallEffect::Pending if cx.has_passed(sent_at, LONGEST_OPERATION) => {
                return Err(Failure::OperationTimeout(action));
            }
            CallEffect::Pending => InstancePhase::Called { call: number, tries, evidence },
            // Azure can go on calling an instance stale after it has the change, so the update is repeated only once:
            // https://github.com/Azure/azure-cli/issues/28008
            CallEffect::Complete
                if is_update && !evidence.shows_update(instance) && self.updated_twice.insert(vm.clone()) =>
            {
                InstancePhase::Due { action, tries }
            }
            CallEffect::Complete => {
                cx.set.ledger.mark_done(vm, action);
                if !may_reimage {
                    cx.set.ledger.mark_image_delivered(vm);
                }
                if reimage_follows {
                    reimage
                } else {
                    InstancePhase::Recovering { since: cx.now, after: action, evidence: Some(evidence) }
                }
            }
            CallEffect::None(_) if tries + 1 < MAX_TRIES => InstancePhase::Due { action, tries: tries + 1 },
            CallEffect::None(error) => {
                let error = error.or(cx.progress.last_error.as_ref()).cloned();
                return Err(Failure::NoEffect { action, tries: MAX_TRIES, error });
            }
            CallEffect::Failed(failure) => {
                let has_model = instance.latest_model.unwrap_or(evidence.had_failed);
                if is_update && has_model {
                    cx.set.ledger.mark_done(vm, action);
                }
                // An instance that was broken before its update goes on to the reimage, which is its cure.
                if reimage_follows && has_model && evidence.had_failed {
                    reimage
                } else {
                    return Err(failure);
                }
            }
        }))
    }

    fn review_recovery(
        &self,
        cx: &mut Context<'_>,
        instance: &Instance,
        since: Timestamp,
        after: InstanceAction,
        mut evidence: Option<Evidence>,
    ) -> Reviewed {
        if instance.power == Power::Deallocated {
            return Ok(None);
        }
        let (vm, goal) = (&instance.vm_id, &cx.set.ledger.goal().disk);
        let has_wrong_image = instance.has_other_image_than(goal.image.as_ref())
            || (after == InstanceAction::Reimage && instance.has_other_version_than(goal.version.as_deref()));
        if has_wrong_image && !instance.has_failed() {
            cx.set.ledger.require_reimage(vm);
            let image = instance.exact_version.clone().or(instance.image.as_ref().map(Image::to_string));
            return Err(Failure::WrongImage { image: image.unwrap_or_default(), after });
        }
        let mut has_fresh_reading = instance.has_reading_since_work();
        if let Some(evidence) = &mut evidence {
            evidence.observe(instance);
            has_fresh_reading = evidence.has_fresh_reading(instance);
        }
        let recovery = Recovery { since, after: Some(after), has_fresh_reading };
        match self.progress.judge_recovery(cx.rollout_inputs(), instance, recovery) {
            HealthVerdict::Healthy => {
                cx.set.ledger.mark_healthy(vm);
                // Under `reimage: never`, a healthy instance may still lack an earlier change.
                Ok(if cx.set.ledger.owes_reimage(vm) { None } else { Some(InstancePhase::Done) })
            }
            HealthVerdict::Pending => Ok(Some(InstancePhase::Recovering { since, after, evidence })),
            HealthVerdict::Failed(failure) => Err(failure),
        }
    }
}

/// An instance that an earlier run changed and never saw healthy becomes this run's first canary.
fn review_unstarted(cx: &mut Context<'_>, instance: &Instance) -> Option<InstancePhase> {
    let ledger = &mut cx.set.ledger;
    if cx.rollout.reimage == Reimage::Never
        && ledger.need(instance) == Some(Need::Action(InstanceAction::Reimage))
    {
        ledger.mark_image_delivered(&instance.vm_id);
    }
    let need = ledger.need(instance)?;
    if need != Need::HealthCheck || skip_reason(instance, need, ledger, cx.rollout).is_some() {
        return None;
    }
    let after = ledger.unverified_after(&instance.vm_id)?;
    Some(InstancePhase::Recovering { since: cx.now, after, evidence: None })
}

/// Whether the instance's health was last read before rollset changed it. An update need not restart anything, so
/// after an update the old reading is believed again once the grace period is over.
fn has_outdated_health(cx: &Context<'_>, instance: &Instance) -> bool {
    let is_recent =
        instance.markers.provisioned_at.is_some_and(|at| !cx.has_passed(at, cx.poll.grace_period()));
    let last_action = cx.set.ledger.unverified_after(&instance.vm_id);
    last_action.is_some_and(|action| action == InstanceAction::Reimage || is_recent)
        && !instance.has_reading_since_work()
}
