//! Bringing a group of plain VMs to its model, or deleting it.
//!
//! A run keeps no list of steps. Each look at Azure gives a [`GroupPlan`] of the writes that are still wanted, and
//! every one that waits for no other is made. So a crash, a failure or a new request leaves nothing to undo.
//!
//! A write that may take a VM out of service also waits for that VM's turn, which the scale sets' [`Roll`]
//! gives out: the canary, the budget, the drain hook and the window are the same code.

pub(crate) mod begin;
mod calls;
pub(crate) mod plan;
pub(crate) mod preview;
mod schedule;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{Disruption, ResourceKey, ResourceKind};
use serde::{Deserialize, Serialize};

use self::begin::Rules;
use self::calls::{ResourceCall, Verb};
use self::plan::{GroupPlan, GroupPurpose, Task};
use super::context::{Context, Stop, Transition};
use super::observations::{Observations, Read};
use super::state::TargetRecord;
use crate::ports::{GroupSnapshot, VmId, some_of};
use crate::rollout::Roll;
use crate::run::{LONGEST_OPERATION, OperationState, Outputs};

/// Each look reads every VM by itself, so a group of more than this is looked at less often.
const MACHINES_A_POLL: usize = 50;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Converging {
    purpose: GroupPurpose,
    roll: Roll,
    calls: BTreeMap<ResourceKey, ResourceCall>,
    /// The VMs that this run has created, none of which it will replace.
    made: BTreeSet<u32>,
}

/// A VM keeps its name through a replacement, and not its `vmId`, so its turn goes by the name.
fn vm_id(vm: &ResourceKey) -> VmId {
    VmId::new(&vm.name)
}

impl GroupPlan {
    fn vm(&self, number: u32) -> Option<&ResourceKey> {
        self.slots.get(number as usize).map(|slot| &slot.vm)
    }
}

impl Converging {
    fn new(purpose: GroupPurpose, now: Timestamp) -> Self {
        Self { purpose, roll: Roll::of_group(now), calls: BTreeMap::new(), made: BTreeSet::new() }
    }

    pub(crate) fn is_still(&self) -> bool {
        self.roll.is_still() && self.open_calls().next().is_none()
    }

    pub(crate) fn roll(&self) -> &Roll {
        &self.roll
    }

    /// Takes a halted run up again.
    pub(crate) fn try_again(&mut self, forgives: bool) {
        self.roll.try_again(forgives);
        self.calls.retain(|_, call| call.operation.is_some() || !forgives);
    }

    fn open_calls(&self) -> impl Iterator<Item = (&ResourceKey, &ResourceCall)> {
        self.calls.iter().filter(|(_, call)| call.operation.is_some())
    }

    fn has_call_ended(&self) -> bool {
        self.calls.values().any(|call| matches!(call.operation, Some(OperationState::Ended { .. })))
    }

    pub(crate) fn advance(
        &mut self,
        cx: &mut Context<'_>,
        observed: &mut Observations,
    ) -> Result<Transition, Read> {
        self.record(cx, None);
        for operation in self.calls.values_mut().filter_map(|call| call.operation.as_mut()) {
            operation.refresh(observed, cx.pace, cx.now)?;
        }
        let has_news = self.open_calls().next().is_none() || self.has_call_ended();
        if observed.group.is_none() && !has_news && cx.now < self.roll.next_look() {
            return Ok(self.wait(cx, cx.record.waiting_for.clone().unwrap_or_else(|| "Azure".to_owned())));
        }
        self.look(cx, observed)?;
        let group_plan = observed.group_plan.as_deref().ok_or_else(|| self.next_read())?;
        let then = self.schedule(cx, observed, group_plan)?;
        // A call that ended at once has made room for more, which only a fresh look can show.
        if !matches!(then, Transition::Call(_)) && self.has_call_ended() {
            observed.forget_azure();
            return Err(self.next_read());
        }
        Ok(then)
    }

    /// A listing can lag behind a creation, so what has just been created is asked for by name.
    fn next_read(&self) -> Read {
        let created = self.calls.iter().filter(|(_, call)| call.verb == Verb::Create);
        Read::Group(created.map(|(key, _)| key.clone()).collect())
    }

    /// Surveys the group, and draws the conclusions, once for each look.
    fn look(&mut self, cx: &mut Context<'_>, observed: &mut Observations) -> Result<(), Read> {
        if observed.group.is_none() {
            return Err(self.next_read());
        } else if observed.group_plan.is_none() {
            let stored_models = observed.stored_models(cx.set.previous_runs())?;
            let is_fresh = |number| self.made.contains(&number);
            observed.group_plan = Some(Box::new(Rules::of(cx).group_plan(
                self.purpose,
                stored_models.first(),
                stored_models,
                &is_fresh,
                observed,
            )?));
        }
        let (Some(group_plan), Some(snapshot), false) =
            (&observed.group_plan, &observed.group, observed.digested)
        else {
            return Ok(());
        };
        observed.digested = true;
        let polls =
            u32::try_from(group_plan.slots.len().div_ceil(MACHINES_A_POLL)).unwrap_or(u32::MAX).max(1);
        self.roll.look_again_at(after(cx.now, cx.pace.poll.saturating_mul(polls)));
        self.review_calls(cx, group_plan);
        self.remember(cx.set, group_plan, snapshot);
        if !group_plan.plan.refusals.is_empty() {
            let cause = group_plan.plan.refusals.join("; ");
            self.roll.stop(Stop::Halted(format!("the group has changed under the run: {cause}")));
        }
        for slot in group_plan.slots.iter().filter(|slot| slot.cost == Disruption::Replace) {
            if self.made.contains(&slot.number) && !self.open_calls().any(|(key, _)| *key == slot.vm) {
                let reason = "it was made from the spec, and Azure reports something else".to_owned();
                self.roll.fail_turn(cx, vm_id(&slot.vm), &slot.vm.name, reason);
            }
        }
        if let Some(group) = &group_plan.wanted {
            cx.set.outputs = Outputs {
                id: Some(cx.id.clone()),
                group: group.outputs(&snapshot.inventory),
                ..Outputs::default()
            };
        }
        Ok(())
    }

    /// Forgets what the look shows to be over.
    fn remember(&mut self, set: &mut TargetRecord, group_plan: &GroupPlan, snapshot: &GroupSnapshot) {
        let is_listed =
            |key: &ResourceKey| snapshot.inventory.get(key).is_some() && !snapshot.unlisted.contains(key);
        let wanted: BTreeSet<_> = group_plan.work().map(|task| &task.key).collect();
        self.calls.retain(|key, call| {
            call.operation.is_some() || wanted.contains(key) || (call.verb == Verb::Create && !is_listed(key))
        });
        let in_hand = self.machines_in_hand(group_plan);
        set.group.get_or_insert_default().machines.retain(|number, machine| {
            let Some(vm) = group_plan.vm(*number) else {
                return in_hand.contains(number)
                    || group_plan.work().any(|task| task.machine == Some(*number));
            };
            if let Some(instance) = snapshot.machines.get(vm).filter(|_| !in_hand.contains(number)) {
                machine.pending_replacement = None;
                machine.is_deallocated_by_us &= instance.is_stopped();
            }
            true
        });
    }

    /// Those with a call in flight, or an operation running.
    fn machines_in_hand(&self, group_plan: &GroupPlan) -> BTreeSet<u32> {
        self.open_calls()
            .filter_map(|(_, call)| call.machine)
            .chain(group_plan.busy.values().flatten().copied())
            .collect()
    }

    /// Halts once somebody else's operation has been all that there is to wait for, for too long.
    fn wait_for_other_operation(&self, cx: &mut Context<'_>, group_plan: &GroupPlan) -> Option<Transition> {
        let Some(key) = group_plan.busy.keys().next().filter(|_| self.open_calls().next().is_none()) else {
            cx.progress.blocked_by_operation_since = None;
            return None;
        };
        let since = *cx.progress.blocked_by_operation_since.get_or_insert(cx.now);
        let reason =
            format!("Azure has been busy with {key} since {since:.0}. See its activity log, then `resume`.");
        cx.has_passed(since, LONGEST_OPERATION)
            .then(|| Transition::Stop(Stop::Halted(rollset_spec::printable(&reason))))
    }

    /// The look in hand is the final one: taken after the last call ended, and showing nothing left that can be done.
    fn succeed(&self, cx: &mut Context<'_>, group_plan: &GroupPlan) -> Transition {
        if matches!(self.purpose, GroupPurpose::Delete | GroupPurpose::Release) {
            *cx.set = TargetRecord::default();
        } else if group_plan.tasks.is_empty() {
            cx.set.unconfirmed_writes.clear();
        }
        let is_held_up = |task: &&Task| !task.disturbs && task.key.kind != ResourceKind::Vm;
        let left: Vec<_> =
            group_plan.tasks.values().filter(is_held_up).map(|task| task.key.name.as_str()).collect();
        if !left.is_empty() {
            cx.record.warn(rollset_spec::printable(&format!(
                "waiting for a VM that failed or was skipped: {}",
                some_of(&left)
            )));
        }
        Transition::Stop(Stop::Succeeded)
    }

    fn wait(&self, cx: &Context<'_>, what: String) -> Transition {
        let polls = self.calls.values().filter_map(|call| call.operation.as_ref()?.next_poll());
        let pauses = self.calls.values().filter_map(|call| Some(call.pause(cx.now)?.0));
        Transition::Wait { what, until: polls.chain(pauses).fold(self.roll.next_look(), Timestamp::min) }
    }
}
