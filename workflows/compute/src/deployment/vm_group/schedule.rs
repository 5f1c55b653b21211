//! Which of a group's missing writes is made next.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rollset_spec::{ResourceKey, printable};

use super::calls::Verb;
use super::plan::{GroupPlan, Task, TaskAction};
use super::vms::Vm;
use super::{Converging, vm_id};
use crate::deployment::{Context, Observations, PhaseResult, RolloutStep, Transition};
use crate::rollout::{Growth, Inputs, InstancePhase, OtherWork};
use crate::run::{Activity, MAX_CALLS_IN_FLIGHT, Stop, Waiting};

impl Converging {
    pub(super) fn schedule(
        &mut self,
        cx: &mut Context<'_>,
        observed: &Observations,
        planned: &GroupPlan,
    ) -> PhaseResult {
        let vms = self.vms(cx, planned, observed.group()?);
        self.review_vms(cx, &vms);
        let members: Vec<_> = vms.iter().map(Vm::member).collect();
        cx.record.counts = self.progress().counts(&members);

        // First come the writes that need no further VM to be started, and of those, the ones for a VM that is down.
        let is_stopping = self.progress().is_stopping(cx.rollout_inputs());
        let has_room = self.open_calls().count() < MAX_CALLS_IN_FLIGHT;
        let allowed: Vec<_> =
            planned.work().filter(|task| self.is_allowed(task, planned, is_stopping)).collect();
        let ready = allowed.iter().filter(|task| self.is_ready(task, planned, cx.now));
        if has_room && let Some(task) = ready.min_by_key(|task| !self.is_working_on(task.machine, planned)) {
            return self.call(cx, observed, planned, task);
        }

        let backoff_of = |task: &Task| self.calls.get(&task.key)?.backoff(cx.now);
        let to_start = planned.tasks.values().filter(|task| task.disturbs && !is_stopping);
        let backoff = allowed.iter().copied().chain(to_start).find_map(backoff_of);
        let mut waiting = Vec::from_iter(self.calls_in_flight(planned, is_stopping));
        waiting.extend(backoff.map(|backoff| Waiting::Stored(backoff.waiting_for.clone())));
        // No VM is taken down while anything that the group needs is being created or changed.
        let to_retry = allowed.iter().filter(|task| backoff_of(task).is_some()).map(|task| task.machine);
        let mut unfinished = self.open_calls().map(|(_, call)| call.machine).chain(to_retry);
        let is_needed = |machine: Option<u32>| machine.is_none() || planned.vm(machine).is_some();
        let other_work =
            if unfinished.any(|machine| is_needed(machine) && !self.is_working_on(machine, planned)) {
                OtherWork::Blocking
            } else if waiting.is_empty() {
                OtherWork::None
            } else {
                OtherWork::InFlight
            };
        drop(unfinished);

        let inputs = Inputs { holds_growth: !self.held.is_empty(), ..cx.rollout_inputs() };
        let step = cx.next_in_rollout(&mut self.roll.progress, &members, observed, other_work, inputs);
        self.note_verified(cx, &vms);
        match step? {
            RolloutStep::Start(chosen) => {
                let chosen: BTreeSet<_> = chosen.iter().map(|instance| &instance.vm_id).collect();
                let is_chosen =
                    |task: &Task| planned.member(task.machine).is_some_and(|vm| chosen.contains(&vm_id(vm)));
                let mut tasks = planned.tasks.values().filter(|task| task.disturbs && is_chosen(task));
                if has_room && let Some(task) = tasks.find(|task| self.is_ready(task, planned, cx.now)) {
                    return self.call(cx, observed, planned, task);
                }
            }
            RolloutStep::InFlight(instances) => waiting.extend(instances),
            RolloutStep::Surge => unreachable!("a group never asks for a surge"),
            RolloutStep::Grow(growth) => {
                match growth {
                    Growth::One => drop(self.held.pop_first()),
                    Growth::All => self.held.clear(),
                }
                return self.schedule(cx, observed, planned);
            }
            RolloutStep::Done => return Ok(Transition::Stop(self.succeed(cx, planned, &vms))),
            RolloutStep::Other(transition) => return Ok(transition),
        }
        let waiting = if waiting.is_empty() { Waiting::Azure } else { Waiting::All(waiting) };
        Ok(self.halt_if_blocked(cx, planned).map_or_else(|| self.wait(cx, waiting), Transition::Stop))
    }

    fn phase_of(&self, machine: Option<u32>, planned: &GroupPlan) -> Option<&InstancePhase> {
        self.progress().phase(&vm_id(planned.member(machine)?))
    }

    fn is_working_on(&self, machine: Option<u32>, planned: &GroupPlan) -> bool {
        self.phase_of(machine, planned) == Some(&InstancePhase::Working)
    }

    /// Whether the task may go ahead without the rollout starting another VM.
    fn is_allowed(&self, task: &Task, planned: &GroupPlan, is_stopping: bool) -> bool {
        let is_started = self.is_working_on(task.machine, planned);
        // A VM that rollset has deallocated is started again, whatever has become of the run.
        if matches!(task.action, TaskAction::Start) {
            let has_more = is_started && planned.tasks.values().any(|other| other.machine == task.machine);
            return !has_more
                && task.machine.is_none_or(|number| !self.busy_machines(planned).contains(&number));
        }
        let has_failed = matches!(self.phase_of(task.machine, planned), Some(InstancePhase::Failed { .. }));
        let is_held = task.machine.is_some_and(|number| self.held.contains(&number));
        is_started || !(is_stopping || task.disturbs || has_failed || is_held)
    }

    fn has_open_call(&self, key: &ResourceKey) -> bool {
        self.calls.get(key).is_some_and(|call| call.operation.is_some())
    }

    /// Whether the task's resource is idle, its dependencies are done, and it is not backing off.
    fn is_ready(&self, task: &Task, planned: &GroupPlan, now: Timestamp) -> bool {
        let is_idle = |key: &ResourceKey| !planned.busy.contains_key(key) && !self.has_open_call(key);
        let last_try = self.calls.get(&task.key).filter(|call| call.verb == Verb::of(&task.action));
        is_idle(&task.key)
            && last_try.is_none_or(|call| call.may_repeat(now))
            && task.needs.iter().all(|key| is_idle(key) && !planned.tasks.contains_key(key))
    }

    /// What Azure is doing to the group's resources, for rollset or for somebody else.
    fn calls_in_flight(&self, planned: &GroupPlan, is_stopping: bool) -> Option<Waiting> {
        let mut work: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (key, call) in self.open_calls() {
            work.entry(call.activity()).or_default().push(key.name.clone());
        }
        for (key, machine) in &planned.busy {
            if (!is_stopping || self.is_working_on(*machine, planned)) && !self.has_open_call(key) {
                work.entry(Activity::OtherOperation).or_default().push(key.name.clone());
            }
        }
        if work.is_empty() { None } else { Some(Waiting::Resources(work)) }
    }

    /// Halts once somebody else's operation has, for too long, been all that there is to wait for.
    fn halt_if_blocked(&self, cx: &mut Context<'_>, planned: &GroupPlan) -> Option<Stop> {
        let (Some(key), None) = (planned.busy.keys().next(), self.open_calls().next()) else {
            cx.progress.blocked_by_operation_since = None;
            return None;
        };
        let since = cx.blocked_too_long()?;
        let reason =
            format!("Azure has been busy with {key} since {since:.0}. See its activity log, then `resume`.");
        Some(Stop::Halted(printable(&reason)))
    }
}
