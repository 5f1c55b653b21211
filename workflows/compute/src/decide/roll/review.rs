//! Drawing conclusions from a listing: what the calls in flight have done, and who has turned healthy.

use std::collections::BTreeSet;

use rollset_spec::Reimage;

use super::gate::Gate;
use super::turn::{self, Effect, Turn, Witness};
use super::{Flight, Roll};
use crate::decide::Cx;
use crate::decide::tally::excuse;
use crate::decide::watch::{LONGEST_OPERATION, OperationState};
use crate::ledger::{Ledger, Need};
use crate::view::{Read, View};
use crate::{ArmError, Health, HealthReading, Instance, InstanceAction, Power, Provisioning, VmId};

/// How often one step is sent for one instance.
const MAX_TRIES: u8 = 5;

/// Each failure is kept in the checkpoint with Azure's words, which past this many add size and no news.
const FAILURES_IN_FULL: usize = 20;

impl Roll {
    pub(super) fn review(&mut self, cx: &mut Cx<'_>, instances: &[Instance]) {
        cx.set.ledger.admit(instances);
        self.forget_the_gone(&mut cx.set.ledger, instances);
        let mut failures = self.failures().count();
        for instance in instances {
            let before = self.turns.remove(&instance.vm_id);
            let had_failed = matches!(before, Some(Turn::Failed { .. }));
            let mut turn = match before {
                Some(Turn::Called { flight, tries, witness }) => {
                    self.review_call(cx, instance, flight, tries, witness)
                }

                Some(Turn::Drained)
                    if !matches!(cx.set.ledger.need(instance), Some(Need::InstanceAction(_))) =>
                {
                    None
                }
                Some(Turn::Done) if self.gate != Gate::Open => Some(review_canary(cx, instance)),
                None => review_idle(cx, instance),
                other => other,
            };
            // It may have been stopped or protected at any point, even during the call that has just ended.
            let is_off_limits = instance.is_stopped() || instance.protected;
            turn.take_if(|turn| {
                is_off_limits && matches!(turn, Turn::Due { .. } | Turn::Draining { .. } | Turn::Drained)
            });
            if let Some(Turn::Recovering { since, after, witness }) = turn {
                turn = self.review_recovery(cx, instance, since, after, witness);
            }
            if let Some(Turn::Failed { reason, .. }) = turn.as_mut().filter(|_| !had_failed) {
                failures += 1;
                if failures > FAILURES_IN_FULL {
                    reason.truncate(reason.find(':').unwrap_or(reason.len()));
                }
            }
            self.turns.extend(turn.map(|turn| (instance.vm_id.clone(), turn)));
        }
        let flown: BTreeSet<_> = self.turns.values().filter_map(Turn::flight).collect();
        self.flights.retain(|flight| flown.contains(&flight.number));
    }

    /// One listing answers for every instance in flight, so a call's operation is polled only if Azure is not
    /// working on one of its instances, and that instance does not show how the call went. An operation that has
    /// ended puts the listing out of date.
    pub(super) fn ask_what_listing_leaves_open(&mut self, cx: &Cx<'_>, view: &mut View) -> Result<(), Read> {
        let idle = view.instances(self.kind)?.iter().filter(|instance| !instance.is_busy());
        let open: BTreeSet<_> =
            idle.filter_map(|instance| self.turns.get(&instance.vm_id)?.flight()).collect();
        for flight in self.flights.iter_mut().filter(|flight| open.contains(&flight.number)) {
            flight.watch.refresh(view, cx.pace, cx.now)?;
        }
        Ok(())
    }

    /// A page can miss an instance when the set changes under the listing, so it must be missing twice.
    fn forget_the_gone(&mut self, ledger: &mut Ledger, instances: &[Instance]) {
        let absent = ledger.absent_from(instances);
        for vm in absent.intersection(&self.missing) {
            ledger.forget(vm);
            self.gone += 1;
            if self.turns.get(vm).is_some_and(Turn::is_under_way) {
                self.turns.remove(vm);
            }
        }
        self.missing = &absent - &self.missing;
    }

    fn review_call(
        &mut self,
        cx: &mut Cx<'_>,
        instance: &Instance,
        number: u32,
        tries: u8,
        mut witness: Witness,
    ) -> Option<Turn> {
        let Flight { step, sent_at, watch, .. } =
            self.flights.iter().find(|flight| flight.number == number)?;
        let (step, tries_now) = (*step, tries + 1);
        witness.see(instance);
        let is_overdue = matches!(watch, OperationState::Lost { since } | OperationState::Unpollable { since } if cx.has_passed(*since, cx.pace.evidence()));
        let ledger = &mut cx.set.ledger;
        let reimage_follows = step == InstanceAction::Update
            && cx.rollout.reimage != Reimage::Never
            && ledger.owes_reimage(&instance.vm_id);
        let failed = |reason| Some(Turn::Failed { id: instance.id.clone(), reason });

        match witness.effect(instance, step, watch, is_overdue) {
            Effect::Open if cx.now >= rollset_engine::after(*sent_at, LONGEST_OPERATION) => failed(format!(
                "its {step} has not ended in {}",
                humantime::format_duration(LONGEST_OPERATION)
            )),
            Effect::Open => Some(Turn::Called { flight: number, tries, witness }),
            // Azure has been recorded calling an instance stale after an update that succeeded, so only once.
            Effect::Complete
                if step == InstanceAction::Update
                    && !witness.shows_update(instance)
                    && self.doubted.insert(instance.vm_id.clone()) =>
            {
                Some(Turn::Due { step, tries })
            }
            Effect::Complete => {
                ledger.credit(&instance.vm_id, step);
                if cx.rollout.reimage == Reimage::Never {
                    ledger.credit_image(&instance.vm_id);
                }
                Some(if reimage_follows {
                    Turn::Due { step: InstanceAction::Reimage, tries: 0 }
                } else {
                    Turn::Recovering { since: cx.now, after: step, witness: Some(witness) }
                })
            }
            Effect::None(_) if tries_now < MAX_TRIES => Some(Turn::Due { step, tries: tries_now }),
            Effect::None(error) => {
                let error = error
                    .or(cx.effort.last_error.as_ref())
                    .map_or("no reply".to_owned(), ArmError::to_string);
                failed(format!("its {step} had no effect in {MAX_TRIES} tries: {error}"))
            }
            Effect::Failed(reason) => {
                let has_model = instance.latest_model.unwrap_or(witness.had_failed);
                if step == InstanceAction::Update && has_model {
                    ledger.credit(&instance.vm_id, step);
                }
                // It was broken already, and the reimage is the cure that it is here for.
                if reimage_follows && has_model && witness.had_failed {
                    return Some(Turn::Due { step: InstanceAction::Reimage, tries: 0 });
                }
                failed(reason)
            }
        }
    }

    fn review_recovery(
        &self,
        cx: &mut Cx<'_>,
        instance: &Instance,
        since: jiff::Timestamp,
        after: InstanceAction,
        mut witness: Option<Witness>,
    ) -> Option<Turn> {
        let failed = |reason| Some(Turn::Failed { id: instance.id.clone(), reason });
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
            cx.set.ledger.demand_reimage(&instance.vm_id);
            return failed(reason);
        }
        if let Some(witness) = &mut witness {
            witness.see(instance);
        }
        // An update need not restart anything, so the reading from before it may be the only one there is.
        let is_fresh = witness
            .as_ref()
            .map_or(instance.has_reading_since_work(), |witness| witness.has_fresh_reading(instance))
            || (after == InstanceAction::Update
                && cx.has_passed(since, cx.pace.evidence().min(cx.rollout.health_timeout)));
        match turn::ailment(instance, self.health, is_fresh) {
            None => {
                cx.set.ledger.prove(&instance.vm_id);
                // With `reimage: never` it may be healthy and still lack an earlier change.
                (!cx.set.ledger.owes_reimage(&instance.vm_id)).then_some(Turn::Done)
            }
            Some(ailment) if cx.has_passed(since, cx.rollout.health_timeout) => failed(format!(
                "it {ailment} {} after its {after}",
                humantime::format_duration(cx.rollout.health_timeout)
            )),
            Some(_) => Some(Turn::Recovering { since, after, witness }),
        }
    }
}

/// A reading from before a call says nothing for the instance, whatever has become of its turn. An update need
/// not restart anything, so after one the old reading is believed again in a while.
///
/// Returns those that count as down for this reason alone, and so may well be serving.
pub(super) fn discount_old_readings(cx: &Cx<'_>, instances: &mut [Instance]) -> BTreeSet<VmId> {
    let mut discounted = BTreeSet::new();
    for instance in instances {
        let is_recent =
            instance.markers.provisioned_at.is_some_and(|at| !cx.has_passed(at, cx.pace.evidence()));
        let step = cx.set.ledger.unproven_since(&instance.vm_id);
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
pub(super) fn review_canary(cx: &mut Cx<'_>, instance: &Instance) -> Turn {
    let Some(ailment) = instance.ailment().filter(|_| !instance.is_stopped() && !instance.is_busy()) else {
        return Turn::Done;
    };
    cx.set.ledger.suspect(&instance.vm_id);
    Turn::Failed { id: instance.id.clone(), reason: format!("it was healthy, and now {ailment}") }
}

/// An instance that an earlier run changed and never saw healthy is this run's first canary.
fn review_idle(cx: &mut Cx<'_>, instance: &Instance) -> Option<Turn> {
    let ledger = &mut cx.set.ledger;
    if cx.rollout.reimage == Reimage::Never
        && ledger.need(instance) == Some(Need::InstanceAction(InstanceAction::Reimage))
    {
        ledger.credit_image(&instance.vm_id);
    }
    let is_unproven = ledger.need(instance) == Some(Need::Proof)
        && excuse(instance, Need::Proof, ledger, cx.rollout).is_none();
    let after = ledger.unproven_since(&instance.vm_id).filter(|_| is_unproven)?;
    Some(Turn::Recovering { since: cx.now, after, witness: None })
}
