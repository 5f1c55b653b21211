//! Bringing a group of plain VMs to its model, or deleting it.
//!
//! A run keeps no list of steps. Each look at Azure gives a [`Survey`] of the writes that are still wanted, and
//! every one that waits for no other is made. So a crash, a failure or a new request leaves nothing to undo.
//!
//! A write that may take a VM out of service also waits for that VM's turn, which the scale sets' [`Roll`]
//! gives out: the canary, the budget, the drain hook and the window are the same code.

mod calls;
mod memory;
mod planning;
mod reports;
mod schedule;
mod shape;
mod surplus;
mod survey;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{Disruption, ResourceKey, ResourceKind};
use serde::{Deserialize, Serialize};

use self::calls::{Call, Verb};
pub(crate) use self::memory::Memory;
use self::planning::Terms;
pub(super) use self::planning::begin;
pub(crate) use self::reports::{judge, list, preview};
pub(crate) use self::survey::Survey;
use self::survey::{Purpose, Task};
use super::roll::Roll;
use super::watch::{LONGEST_OPERATION, OperationState};
use super::{Cx, Stop, Then};
use crate::instance::some_of;
use crate::state::Known;
use crate::view::{Read, View};
use crate::{GroupSnapshot, Outputs, VmId};

/// Each look reads every VM by itself, so a group of more than this is looked at less often.
const MACHINES_A_POLL: usize = 50;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Converging {
    purpose: Purpose,
    roll: Roll,
    calls: BTreeMap<ResourceKey, Call>,
    /// The VMs that this run has created, none of which it will replace.
    made: BTreeSet<u32>,
}

/// A VM keeps its name through a replacement, and not its `vmId`, so its turn goes by the name.
fn vm_id(vm: &ResourceKey) -> VmId {
    VmId::new(&vm.name)
}

impl Survey {
    fn vm(&self, number: u32) -> Option<&ResourceKey> {
        self.places.get(number as usize).map(|place| &place.vm)
    }
}

impl Converging {
    fn new(purpose: Purpose, now: Timestamp) -> Self {
        Self { purpose, roll: Roll::of_group(now), calls: BTreeMap::new(), made: BTreeSet::new() }
    }

    pub(super) fn is_still(&self) -> bool {
        self.roll.is_still() && self.open_calls().next().is_none()
    }

    pub(crate) fn roll(&self) -> &Roll {
        &self.roll
    }

    /// Takes a halted run up again.
    pub(crate) fn try_again(&mut self, forgives: bool) {
        self.roll.try_again(forgives);
        self.calls.retain(|_, call| call.watch.is_some() || !forgives);
    }

    fn open_calls(&self) -> impl Iterator<Item = (&ResourceKey, &Call)> {
        self.calls.iter().filter(|(_, call)| call.watch.is_some())
    }

    fn has_call_ended(&self) -> bool {
        self.calls.values().any(|call| matches!(call.watch, Some(OperationState::Ended { .. })))
    }

    pub(super) fn advance(&mut self, cx: &mut Cx<'_>, view: &mut View) -> Result<Then, Read> {
        self.record(cx, None);
        for watch in self.calls.values_mut().filter_map(|call| call.watch.as_mut()) {
            watch.refresh(view, cx.pace, cx.now)?;
        }
        let has_news = self.open_calls().next().is_none() || self.has_call_ended();
        if view.group.is_none() && !has_news && cx.now < self.roll.next_look() {
            return Ok(self.wait(cx, cx.report.waiting_for.clone().unwrap_or_else(|| "Azure".to_owned())));
        }
        self.look(cx, view)?;
        let survey = view.survey.as_deref().ok_or_else(|| self.next_read())?;
        let then = self.go_on(cx, view, survey)?;
        // A call that ended at once has made room for more, which only a fresh look can show.
        if !matches!(then, Then::Call(_)) && self.has_call_ended() {
            view.forget_azure();
            return Err(self.next_read());
        }
        Ok(then)
    }

    /// A listing can lag behind a creation, so what has just been created is asked for by name.
    fn next_read(&self) -> Read {
        let created = self.calls.iter().filter(|(_, call)| call.verb == Verb::Create);
        Read::Group(created.map(|(part, _)| part.clone()).collect())
    }

    /// Surveys the group, and draws the conclusions, once for each look.
    fn look(&mut self, cx: &mut Cx<'_>, view: &mut View) -> Result<(), Read> {
        if view.group.is_none() {
            return Err(self.next_read());
        } else if view.survey.is_none() {
            let recalled = view.recalled(cx.set.previous_runs())?;
            let is_fresh = |number| self.made.contains(&number);
            view.survey = Some(Box::new(Terms::of(cx).survey(
                self.purpose,
                recalled.first(),
                recalled,
                &is_fresh,
                view,
            )?));
        }
        let (Some(survey), Some(snapshot), false) = (&view.survey, &view.group, view.digested) else {
            return Ok(());
        };
        view.digested = true;
        let polls = u32::try_from(survey.places.len().div_ceil(MACHINES_A_POLL)).unwrap_or(u32::MAX).max(1);
        self.roll.look_again_at(after(cx.now, cx.pace.poll.saturating_mul(polls)));
        self.review_calls(cx, survey);
        self.remember(cx.set, survey, snapshot);
        if !survey.plan.refusals.is_empty() {
            let cause = survey.plan.refusals.join("; ");
            self.roll.stop(Stop::Halted(format!("the group has changed under the run: {cause}")));
        }
        for place in survey.places.iter().filter(|place| place.cost == Disruption::Replace) {
            if self.made.contains(&place.number) && !self.open_calls().any(|(part, _)| *part == place.vm) {
                let reason = "it was made from the spec, and Azure reports something else".to_owned();
                self.roll.fail_turn(cx, vm_id(&place.vm), &place.vm.name, reason);
            }
        }
        if let Some(group) = &survey.wanted {
            cx.set.outputs = Outputs {
                id: Some(cx.id.clone()),
                group: group.outputs(&snapshot.inventory),
                ..Outputs::default()
            };
        }
        Ok(())
    }

    /// Forgets what the look shows to be over.
    fn remember(&mut self, set: &mut Known, survey: &Survey, snapshot: &GroupSnapshot) {
        let is_listed =
            |part: &ResourceKey| snapshot.inventory.get(part).is_some() && !snapshot.unlisted.contains(part);
        let wanted: BTreeSet<_> = survey.work().map(|task| &task.part).collect();
        self.calls.retain(|part, call| {
            call.watch.is_some() || wanted.contains(part) || (call.verb == Verb::Create && !is_listed(part))
        });
        let in_hand = self.machines_in_hand(survey);
        set.group.get_or_insert_default().machines.retain(|number, machine| {
            let Some(vm) = survey.vm(*number) else {
                return in_hand.contains(number) || survey.work().any(|task| task.machine == Some(*number));
            };
            if let Some(instance) = snapshot.machines.get(vm).filter(|_| !in_hand.contains(number)) {
                machine.vacancy = None;
                machine.is_parked &= instance.is_stopped();
            }
            true
        });
    }

    /// Those with a call in flight, or an operation running.
    fn machines_in_hand(&self, survey: &Survey) -> BTreeSet<u32> {
        self.open_calls()
            .filter_map(|(_, call)| call.machine)
            .chain(survey.busy.values().flatten().copied())
            .collect()
    }

    /// Halts once somebody else's operation has been all that there is to wait for, for too long.
    fn outwait_others(&self, cx: &mut Cx<'_>, survey: &Survey) -> Option<Then> {
        let Some(part) = survey.busy.keys().next().filter(|_| self.open_calls().next().is_none()) else {
            cx.effort.held_up_since = None;
            return None;
        };
        let since = *cx.effort.held_up_since.get_or_insert(cx.now);
        let reason =
            format!("Azure has been busy with {part} since {since:.0}. See its activity log, then `resume`.");
        cx.has_passed(since, LONGEST_OPERATION)
            .then(|| Then::Stop(Stop::Halted(rollset_spec::printable(&reason))))
    }

    /// The look in hand is the final one: taken after the last call ended, and showing nothing left that can be done.
    fn succeed(&self, cx: &mut Cx<'_>, survey: &Survey) -> Then {
        if matches!(self.purpose, Purpose::Delete | Purpose::Release) {
            *cx.set = Known::default();
        } else if survey.tasks.is_empty() {
            cx.set.doubts.clear();
        }
        let is_held_up = |task: &&Task| !task.disturbs && task.part.kind != ResourceKind::Vm;
        let left: Vec<_> =
            survey.tasks.values().filter(is_held_up).map(|task| task.part.name.as_str()).collect();
        if !left.is_empty() {
            cx.report.warn(rollset_spec::printable(&format!(
                "waiting for a VM that failed or was skipped: {}",
                some_of(&left)
            )));
        }
        Then::Stop(Stop::Succeeded)
    }

    fn wait(&self, cx: &Cx<'_>, what: String) -> Then {
        let polls = self.calls.values().filter_map(|call| call.watch.as_ref()?.next_poll());
        let pauses = self.calls.values().filter_map(|call| Some(call.pause(cx.now)?.0));
        Then::Wait { what, until: polls.chain(pauses).fold(self.roll.next_look(), Timestamp::min) }
    }
}
