//! Listing a set's instances, and concluding from the listing what the calls in flight have done and who is healthy.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{HealthSource, Image, Live, Reimage};

use super::pace::Look;
use super::roll::{BatchCall, Roll, skip_reason};
use crate::deployment::{Context, Need, Observations, Read};
use crate::ports::{Instance, InstanceAction, Power, VmId};
use crate::rollout::{
    BadReport, CallEffect, Evidence, Failure, HealthVerdict, InstancePhase, Progress, Recovery,
};
use crate::run::{LONGEST_OPERATION, Stop};

/// How often the same action is sent for one instance.
const MAX_TRIES: u8 = 5;

/// An instance's next phase, or why it has failed. With no phase, the ledger alone says what it needs.
type Reviewed = Result<Option<InstancePhase>, Failure>;

impl Roll {
    /// Reads and reviews the instances, or says that it is too early for another look.
    pub(super) fn list(&mut self, cx: &mut Context<'_>, observed: &mut Observations) -> Result<bool, Read> {
        if observed.listing.is_none() {
            // After a long absence, calls may have ended unseen, and polling them first saves a second listing.
            if cx.has_passed(self.progress.next_poll_at, cx.poll.grace_period()) {
                observed.poll(self.calls.iter_mut().map(|call| &mut call.operation), cx.poll, cx.now)?;
            }
            match self.choose_look(cx) {
                Look::Nothing => return Ok(false),
                Look::Instances(ids) => observed.read_instances(ids)?,
                Look::Listing => {
                    // If this listing fails, no instance is to start on the word of the last.
                    self.progress.drop_backlog();
                    return Err(Read::Instances(self.kind));
                }
            }
        }
        let is_new_listing = observed.listing(self.kind).is_ok_and(|listing| listing.reviewed.is_none());
        let scaled_in = if is_new_listing { Some(self.scaled_in(observed)?) } else { None };
        let listing = observed.listing.as_mut().ok_or(Read::Instances(self.kind))?;
        let (count, is_partial) = (listing.instances.len(), listing.is_partial());
        if listing.asked.as_ref().is_some_and(|asked| asked.len() > count) {
            self.progress.drop_backlog();
        }
        let first = listing.reviewed.replace(count);
        if first != Some(count) {
            let new = &mut listing.instances[first.unwrap_or(0)..];
            self.progress.next_poll_at = after(cx.now, cx.poll.interval);
            for instance in &mut *new {
                *instance = instance.judged_by(cx.rollout.health);
            }
            self.review(cx, new, scaled_in.as_ref());
            let outdated = new.iter().filter(|it| has_outdated_health(cx, it) || self.awaits_reading(cx, it));
            listing.outdated_health.extend(outdated.map(|instance| instance.vm_id.clone()));
            self.plan_look(cx, new, is_partial);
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

    /// Whether the instance should report its health, has booted of late, and has yet to. It may not be serving.
    fn awaits_reading(&self, cx: &Context<'_>, instance: &Instance) -> bool {
        let has_source = match self.progress.health_source() {
            HealthSource::Probe => true,
            // The change may be the one that adds the extension, or joins the pool.
            HealthSource::Extension | HealthSource::LoadBalancer => {
                (!instance.is_stale() && cx.set.ledger.need(instance).is_none())
                    || (instance.is_stale() && cx.set.ledger.is_disk_in_doubt(&instance.vm_id))
            }
            HealthSource::None => false,
        };
        has_source
            && instance.health.is_none()
            && instance.is_serving()
            && instance.markers.provisioned_at.is_some_and(|at| !cx.has_passed(at, cx.rollout.health_timeout))
    }

    /// Of the unhealthy instances that have gone missing, those that left by scale-in or eviction.
    ///
    /// Deleting an instance lowers the capacity too, and a repair does not. So a canary is taken to be scaled in only if
    /// it is the one that Azure's default policy would choose, since a bad canary must never pass for bad luck.
    fn scaled_in(&self, observed: &Observations) -> Result<BTreeSet<VmId>, Read> {
        let reports = self.missing.iter().filter_map(|vm| Some((vm, self.progress.phase(vm)?.bad_report()?)));
        let reports: Vec<_> = reports.collect();
        if reports.is_empty() {
            return Ok(BTreeSet::new());
        }
        let (live, instances) = (observed.set()?, observed.instances(self.kind)?);
        let has_shrunk = live.and_then(Live::capacity) < self.capacity;
        let is_last = |report: &BadReport| instances.iter().all(|other| other.id.rank() < report.id.rank());
        let is_scaled_in = |report| {
            live.is_some_and(Live::is_spot)
                || (has_shrunk
                    && (!self.progress.is_at_canary() || self.progress.only_verifies() || is_last(report)))
        };
        Ok(reports.into_iter().filter(|(_, report)| is_scaled_in(report)).map(|(vm, _)| vm.clone()).collect())
    }

    /// `scaled_in` is `None` unless these are all the instances, since only then can any be found to be gone.
    fn review(&mut self, cx: &mut Context<'_>, instances: &[Instance], scaled_in: Option<&BTreeSet<VmId>>) {
        cx.set.ledger.admit(instances);
        cx.set.ledger.admit_growth(instances);
        if let Some(scaled_in) = scaled_in {
            self.forget_deleted(cx, instances, scaled_in);
            cx.forget_gone_extras(instances);
        }
        for instance in instances {
            match self.review_instance(cx, instance) {
                Ok(phase) => self.progress.set_phase(&instance.vm_id, phase),
                Err(failure) => {
                    if let Some(code) = instance.platform_fault().or(failure.platform_fault()) {
                        self.progress.stop(Stop::Halted(format!(
                            "instance {} failed with {code}, which is Azure's fault and not the change's. `resume` \
                             tries again.",
                            instance.id
                        )));
                    }
                    self.progress.fail(&instance.vm_id, &instance.id, &failure);
                }
            }
        }
        let open: BTreeSet<_> = self.progress.phases().filter_map(|(_, phase)| phase.call()).collect();
        self.calls.retain(|call| open.contains(&call.number));
        self.make_room_for_calls(cx.now);
        self.progress.stop_if_too_many_failed(cx.rollout);
    }

    /// A paged listing can miss an instance when the set changes between pages, so one must be missing twice.
    fn forget_deleted(&mut self, cx: &mut Context<'_>, instances: &[Instance], scaled_in: &BTreeSet<VmId>) {
        let listed: BTreeSet<_> = instances.iter().map(|instance| &instance.vm_id).collect();
        let watched = self
            .progress
            .phases()
            .filter(|(_, phase)| phase.is_in_progress() || **phase == InstancePhase::Done);
        let mut absent = cx.set.ledger.absent_from(instances);
        absent.extend(watched.filter(|(vm, _)| !listed.contains(vm)).map(|(vm, _)| vm.clone()));
        for vm in absent.intersection(&self.missing) {
            cx.set.ledger.forget(vm);
            self.progress.mark_gone(vm, scaled_in.contains(vm));
        }
        self.missing = &absent - &self.missing;
    }

    fn review_instance(&mut self, cx: &mut Context<'_>, instance: &Instance) -> Reviewed {
        use InstancePhase::{Called, Checked, Checking, Done, Due, Recovering, Relapsed, Verifying};
        let needs_call = matches!(cx.set.ledger.need(instance), Some(Need::Action(_)));
        let phase = match self.progress.phase(&instance.vm_id).cloned() {
            Some(Called { tries, evidence, .. }) => self.review_call(cx, instance, tries, evidence)?,
            Some(Checked) if !needs_call => None,
            Some(Verifying { .. } | Done | Relapsed { .. }) => {
                match self.progress.watch(cx.rollout_inputs(), instance) {
                    // Somebody has changed the instance since it passed.
                    Ok(Some(Verifying { .. } | Done)) if needs_call => None,
                    Ok(phase) => phase,
                    Err(failure) => {
                        cx.set.ledger.mark_unverified(&instance.vm_id);
                        return Err(failure);
                    }
                }
            }
            None if self.progress.takes_on_unverified() => review_unstarted(cx, instance),
            other => other,
        };
        match phase {
            // An instance can be stopped or protected at any point, even during the call that has just ended.
            Some(Due { .. } | Checking { .. } | Checked)
                if instance.is_stopped() || instance.is_protected() =>
            {
                Ok(None)
            }
            Some(Recovering { since, after, evidence, report }) => {
                self.review_recovery(cx, instance, (since, after), evidence, report)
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
            CallEffect::Complete
                if reimage_follows
                    && evidence.has_made_disk(instance)
                    && cx.set.ledger.is_met_by_new_disk(instance) =>
            {
                cx.set.ledger.mark_done(vm, InstanceAction::Reimage);
                self.forecast.note_disk(action, sent_at, instance);
                InstancePhase::recovering(cx.now, InstanceAction::Reimage, Some(evidence))
            }
            CallEffect::Complete => {
                if !is_update {
                    self.forecast.note_disk(action, sent_at, instance);
                }
                // An update does not make a reading from before the last reimage any newer.
                let is_reimaged = cx.set.ledger.unverified_after(vm) == Some(InstanceAction::Reimage)
                    && !cx.set.ledger.owes_reimage(vm);
                let action =
                    if is_reimaged && !evidence.had_reading() { InstanceAction::Reimage } else { action };
                cx.set.ledger.mark_done(vm, action);
                if !may_reimage {
                    cx.set.ledger.mark_image_delivered(vm);
                }
                if reimage_follows {
                    reimage
                } else {
                    InstancePhase::recovering(cx.now, action, Some(evidence))
                }
            }
            CallEffect::None(_) if tries + 1 < MAX_TRIES => {
                if is_update && is_overdue {
                    self.stray_updates.insert(vm.clone());
                }
                InstancePhase::Due { action, tries: tries + 1 }
            }
            CallEffect::None(error) => {
                let error = error.or(cx.progress.last_error.as_ref()).cloned();
                return Err(Failure::NoEffect { action, tries: MAX_TRIES, error });
            }
            CallEffect::Failed(failure) => {
                let lacks_image = instance.has_other_image_than(cx.set.ledger.goal().disk.image.as_ref());
                let has_model = instance.latest_model.unwrap_or(evidence.had_failed && !lacks_image);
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
        &mut self,
        cx: &mut Context<'_>,
        instance: &Instance,
        (since, after): (Timestamp, InstanceAction),
        mut evidence: Option<Evidence>,
        report: Option<BadReport>,
    ) -> Reviewed {
        if instance.power == Power::Deallocated {
            return Ok(None);
        }
        // An instance that Azure is still making, as for a repair, has not begun to use its time.
        let is_new = instance.created_at.is_some_and(|at| !cx.has_passed(at, LONGEST_OPERATION));
        let is_being_made = is_new && instance.is_busy() && evidence.is_none() && report.is_none();
        let since = if is_being_made { cx.now } else { since };
        let (vm, goal) = (&instance.vm_id, &cx.set.ledger.goal().disk);
        let version = goal.version.as_deref().or(goal.image.as_ref().and_then(Image::version));
        let has_wrong_image = instance.has_other_image_than(goal.image.as_ref())
            || (after == InstanceAction::Reimage && instance.has_other_version_than(version));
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
        let recovery = Recovery { since, after: Some(after), has_fresh_reading, report };
        let verdict = self.progress.judge_recovery(cx.rollout_inputs(), instance, recovery);
        if after == InstanceAction::Reimage && cx.set.listing_pace.is_some() {
            self.forecast.note_health(instance, verdict == HealthVerdict::Healthy, cx.now);
        }
        match verdict {
            HealthVerdict::Healthy => {
                // Under `reimage: never`, a healthy instance may still lack an earlier change.
                let phase = (!cx.set.ledger.owes_reimage(vm))
                    .then(|| Progress::phase_when_healthy(cx.rollout_inputs()));
                // Until it has passed its checks, any later run must verify it.
                if !matches!(phase, Some(InstancePhase::Verifying { .. })) {
                    cx.set.ledger.mark_healthy(vm);
                }
                Ok(phase)
            }
            HealthVerdict::Pending(report) => {
                Ok(Some(InstancePhase::Recovering { since, after, evidence, report }))
            }
            HealthVerdict::Failed(failure) => {
                // It is as it was found, so no later run has anything to verify.
                if self.progress.is_excused(vm) {
                    cx.set.ledger.mark_healthy(vm);
                }
                Err(failure)
            }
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
    Some(InstancePhase::recovering(cx.now, after, None))
}

/// Whether the instance's health was last read before rollset changed it. An update need not restart anything, so
/// after an update the old reading is believed again once the grace period is over.
fn has_outdated_health(cx: &Context<'_>, instance: &Instance) -> bool {
    let is_recent =
        instance.markers.provisioned_at.is_some_and(|at| !cx.has_passed(at, cx.poll.grace_period()));
    let last_action = cx.set.ledger.unverified_after(&instance.vm_id);
    // A run that halts with a call in flight leaves no record of how it went.
    let was_changed = last_action.is_some() || cx.set.ledger.is_disk_in_doubt(&instance.vm_id);
    (last_action == Some(InstanceAction::Reimage) || (was_changed && is_recent))
        && !instance.has_reading_since_work()
}
