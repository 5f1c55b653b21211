//! Updating and reimaging instances: the intent before each call, and its reply.
//!
//! An update gives an instance the set's model, and a reimage makes its OS disk anew from that model. New custom
//! data needs both, in that order:
//! <https://github.com/MicrosoftDocs/azure-compute-docs/blob/main/articles/virtual-machines/custom-data.md>
//!
//! Whether an update to a new image makes the new disk by itself is unconfirmed, so `list` looks at each instance.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rollset_spec::{Orchestration, Reimage};
use serde_json::Value;

use super::roll::{BatchCall, Roll};
use crate::deployment::{
    Context, InstanceListing, ModelsOf, Need, Observations, PhaseResult, Read, Transition,
};
use crate::ports::{Batch, Instance, InstanceAction, Write, name_instances};
use crate::rollout::{Evidence, InstancePhase, Member};
use crate::run::{Event, MAX_CALLS_IN_FLIGHT, OperationState, PortError, Waiting};

impl Roll {
    /// Records the intent for one call. Reimages go first; if updates are wanted too, the next decision makes them.
    pub(super) fn update_or_reimage(
        &mut self,
        cx: &mut Context<'_>,
        observed: &Observations,
        chosen: &[&Instance],
        members: &[Member<'_>],
    ) -> PhaseResult {
        let needs_reimage = |instance: &&Instance| match self.progress.phase(&instance.vm_id) {
            Some(InstancePhase::Due { action, .. }) => *action == InstanceAction::Reimage,
            _ => cx.set.ledger.need(instance) == Some(Need::Action(InstanceAction::Reimage)),
        };
        let to_reimage: Vec<_> = chosen.iter().copied().filter(needs_reimage).collect();
        let (action, mut instances) = if to_reimage.is_empty() {
            (InstanceAction::Update, chosen)
        } else {
            (InstanceAction::Reimage, &*to_reimage)
        };
        if !self.may_call(cx, observed, action, chosen)? {
            return Ok(Transition::Checkpoint(Waiting::CallsInFlight));
        }
        if action == InstanceAction::Reimage && self.one_by_one {
            instances = &instances[..1];
        }
        let Some(batch) = Batch::new(instances.iter().map(|instance| instance.id.clone()).collect()) else {
            return Ok(self.wait(Waiting::CallsInFlight));
        };
        let version =
            if action == InstanceAction::Reimage { version_to_name(cx, observed, instances)? } else { None };
        let is_ephemeral = instances.iter().any(|instance| instance.has_ephemeral_disk);
        let needs_secrets = action == InstanceAction::Reimage && self.one_by_one && !is_ephemeral;
        let os_profile = if needs_secrets { known_secrets(cx, observed)? } else { None };
        let listing = observed.latest(self.kind)?;
        self.intend(cx, listing, action, instances);
        cx.count(&self.progress, members, observed);
        Ok(Transition::Call(match (action, instances) {
            (InstanceAction::Update, _) => Write::UpdateInstances(batch),
            (InstanceAction::Reimage, [instance]) if self.one_by_one => {
                Write::ReimageVm { name: instance.id.clone(), version, os_profile }
            }
            (InstanceAction::Reimage, _) => Write::Reimage { batch, version, is_ephemeral },
        }))
    }

    fn polled_calls(&self) -> usize {
        self.calls.iter().filter(|call| call.operation.next_poll().is_some()).count()
    }

    pub(super) fn has_room_for_call(&self) -> bool {
        self.polled_calls() < MAX_CALLS_IN_FLIGHT
    }

    /// Keeps room for an update and a reimage, by forgetting the polling URLs of the oldest calls that Azure has been seen
    /// to work on. Their slowest instances would otherwise hold up all the rest, and show their own outcome.
    pub(super) fn make_room_for_calls(&mut self, now: Timestamp) {
        let unseen = self.progress.phases().filter_map(|(_, phase)| match phase {
            InstancePhase::Called { call, evidence, .. } if !evidence.seen_busy => Some(*call),
            _ => None,
        });
        let (unseen, excess): (BTreeSet<_>, _) =
            (unseen.collect(), (self.polled_calls() + 2).saturating_sub(MAX_CALLS_IN_FLIGHT));
        let seen = self
            .calls
            .iter_mut()
            .filter(|it| it.operation.next_poll().is_some() && !unseen.contains(&it.number));
        for call in seen.take(excess) {
            call.operation = OperationState::Unpollable { since: now };
        }
    }

    /// Checks that the call would not spread somebody else's change, and stops the roll if it would.
    fn may_call(
        &mut self,
        cx: &mut Context<'_>,
        observed: &Observations,
        action: InstanceAction,
        chosen: &[&Instance],
    ) -> Result<bool, Read> {
        // A reimage builds from the instance's own model, which is ours unless its update met somebody else's.
        let image = cx.set.ledger.goal().disk.image.as_ref();
        let is_foreign =
            |instance: &&&Instance| action == InstanceAction::Reimage && instance.has_other_image_than(image);
        let foreign: Vec<_> = chosen.iter().filter(is_foreign).map(|instance| &instance.vm_id).collect();
        if action == InstanceAction::Reimage && foreign.is_empty() {
            return Ok(true);
        }
        if let Err(stop) = self.check_model_unchanged(observed.set()?, &observed.latest(self.kind)?.instances)
        {
            self.progress.stop(stop);
            self.progress.retain(|vm, phase| {
                !matches!(phase, InstancePhase::Due { action: InstanceAction::Update, .. })
                    && !foreign.contains(&vm)
            });
            return Ok(false);
        }
        Ok(true)
    }

    fn intend(
        &mut self,
        cx: &mut Context<'_>,
        listing: &InstanceListing,
        action: InstanceAction,
        instances: &[&Instance],
    ) {
        self.call_count += 1;
        let mut repeated = Vec::new();
        for instance in instances {
            let tries = match self.progress.phase(&instance.vm_id) {
                Some(InstancePhase::Due { tries, .. }) => *tries,
                _ => 0,
            };
            if action == InstanceAction::Reimage && tries > 0 {
                repeated.push(&instance.id);
            }
            let mut evidence =
                Evidence::before_call(instance, listing.outdated_health.contains(&instance.vm_id));
            evidence.needs_new_disk = self.stray_updates.contains(&instance.vm_id);
            let may_be_repaired = self.progress.repair_grace_period.is_some() && instance.is_down();
            evidence.is_sole_cause = action == InstanceAction::Update && !may_be_repaired;
            let phase = InstancePhase::Called { call: self.call_count, tries, evidence };
            self.progress.start(&instance.vm_id, phase);
        }
        if !repeated.is_empty() {
            let detail = format!("nothing showed that {} had been reimaged", name_instances(repeated));
            cx.add_history(Event::ReimageRepeated, detail);
        }
        let operation = OperationState::Intended;
        self.calls.push(BatchCall { number: self.call_count, action, sent_at: cx.now, operation });
    }

    /// Records the reply to the newest call.
    pub fn record(
        &mut self,
        cx: &mut Context<'_>,
        observed: &mut Observations,
        reply: Result<OperationState, &PortError>,
    ) {
        if self.growing.is_some() {
            observed.forget_azure();
            return self.record_growth(cx, reply);
        }
        let Some(call) = self.calls.pop() else { return };
        match reply {
            Ok(operation) => {
                for (vm, _) in self.progress.phases().filter(|(_, phase)| phase.call() == Some(call.number)) {
                    cx.set.ledger.mark_touched(vm);
                    if cx.rollout.reimage == Reimage::Always {
                        cx.set.ledger.require_reimage(vm);
                    }
                }
                if operation.has_ended() {
                    observed.forget_azure();
                }
                self.calls.push(BatchCall { operation, ..call });
            }
            Err(refusal) => {
                observed.forget_azure();
                self.record_refusal(cx, &call, refusal);
            }
        }
    }

    fn record_refusal(&mut self, cx: &mut Context<'_>, refused: &BatchCall, refusal: &PortError) {
        let action = refused.action;
        // Azure's own pages disagree on whether a Flexible set takes `reimage`:
        // https://github.com/MicrosoftDocs/azure-compute-docs/blob/main/articles/virtual-machine-scale-sets/orchestration-modes-api-comparison.md
        // https://github.com/MicrosoftDocs/azure-compute-docs/blob/main/articles/virtual-machine-scale-sets/virtual-machine-scale-sets-reimage-virtual-machine.md
        let may_be_unsupported = self.kind == Orchestration::Flexible
            && action == InstanceAction::Reimage
            && refusal.azure().is_some_and(|error| matches!(error.status, Some(400 | 405)));
        let mut will_retry = true;
        if may_be_unsupported && !self.one_by_one {
            self.one_by_one = true;
        } else if let Err(stop) = cx.back_off(&format!("the {action} of instances"), refusal) {
            self.progress.stop(stop.into_halt());
            will_retry = false;
        }
        self.progress.retain(|_, phase| match *phase {
            InstancePhase::Called { call, tries, .. } if call == refused.number => {
                *phase = InstancePhase::Due { action, tries };
                // An instance that no call has reached gives up its place, and is pending again.
                will_retry && (action == InstanceAction::Reimage || tries > 0)
            }
            _ => true,
        });
    }
}

/// The version of `latest` that a reimage is to name. Without one, Azure may keep the version that the disk has.
fn version_to_name(
    cx: &Context<'_>,
    observed: &Observations,
    instances: &[&Instance],
) -> Result<Option<String>, Read> {
    let (ledger, goal) = (&cx.set.ledger, &cx.set.ledger.goal().disk);
    let changes_image = instances.iter().any(|instance| ledger.awaits_new_disk(&instance.vm_id));
    let unresolved = goal.image.as_ref().filter(|image| !image.is_pinned() && goal.version.is_none());
    let Some(image) = unresolved.filter(|_| changes_image && !cx.is_undoing) else {
        return Ok(goal.version.clone());
    };
    let Some(live) = observed.set()? else { return Ok(None) };
    observed.newest_version(image, live.location())
}

/// The password and custom data of the set's model, if rollset wrote that and is sure of it.
fn known_secrets(cx: &Context<'_>, observed: &Observations) -> Result<Option<Value>, Read> {
    let Some(applied) = cx.set.applied.as_ref().filter(|_| cx.set.unconfirmed_writes.is_empty()) else {
        return Ok(None);
    };
    Ok(observed.models(ModelsOf::new(applied, true, cx.set))?.plain.provisioning_secrets())
}
