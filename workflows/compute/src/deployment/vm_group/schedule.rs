//! Which of the writes that are wanted goes next.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rollset_spec::{Disruption, ResourceKey, printable};

use super::begin::Rules;
use super::calls::{RetryState, Verb};
use super::plan::{GroupPlan, Task, TaskAction};
use super::{Converging, vm_id};
use crate::deployment::context::{Context, Transition};
use crate::deployment::observations::{Observations, Read};
use crate::ports::{GroupSnapshot, Health, HealthReading, Instance, Power, VmId, some_of};
use crate::rollout::{MAX_CALLS_IN_FLIGHT, Member, Pacing};
use crate::run::OperationState;

impl GroupPlan {
    /// What the roll knows a machine by. A resource that is shared, or is leaving, has no turn.
    fn turn_of(&self, machine: Option<u32>) -> Option<VmId> {
        self.vm(machine?).map(vm_id)
    }
}

impl Converging {
    pub(crate) fn schedule(
        &mut self,
        cx: &mut Context<'_>,
        observed: &Observations,
        group_plan: &GroupPlan,
    ) -> Result<Transition, Read> {
        let members = self.members(cx, group_plan, observed.group()?);
        for (vm, is_healthy) in self.roll.review_members(cx, &members) {
            if let Some(slot) = group_plan.slots.iter().find(|slot| vm_id(&slot.vm) == vm) {
                cx.set.group.get_or_insert_default().machine(slot.number).is_unverified = !is_healthy;
            }
        }

        let (is_held, has_room) = (self.roll.is_held(cx), self.open_calls().count() < MAX_CALLS_IN_FLIGHT);
        let allowed: Vec<_> =
            group_plan.work().filter(|task| self.needs_no_turn(task, group_plan, is_held)).collect();
        let ready = allowed.iter().filter(|task| has_room && self.is_ready(task, group_plan, cx.now));
        // A VM that is out of service goes first.
        if let Some(task) = ready.min_by_key(|task| !self.is_in_turn(task.machine, group_plan)) {
            return self.call(cx, observed, group_plan, task);
        }

        let pause_of = |task: &Task| self.calls.get(&task.key)?.pause(cx.now);
        let turns_to_come = group_plan.tasks.values().filter(|task| task.disturbs && !is_held);
        let pause = allowed.iter().copied().chain(turns_to_come).find_map(pause_of);
        let awaited = self.describe_work(group_plan, pause.map(|(_, waiting_for)| waiting_for), is_held);
        // No VM is taken down while anything is still being made or deleted, so a new one is the first canary.
        let to_retry = allowed.iter().filter(|task| pause_of(task).is_some()).map(|task| task.machine);
        let in_flight = self.open_calls().map(|(_, call)| call.machine);
        let may_start = in_flight.chain(to_retry).all(|machine| self.is_in_turn(machine, group_plan));

        let what = match self.roll.pace(cx, observed, &members, may_start)? {
            Pacing::Transition(then) => return Ok(then),
            Pacing::Start(chosen) => {
                let is_chosen = |task: &&Task| {
                    task.disturbs && group_plan.turn_of(task.machine).is_some_and(|vm| chosen.contains(&vm))
                };
                match group_plan
                    .tasks
                    .values()
                    .filter(is_chosen)
                    .find(|task| self.is_ready(task, group_plan, cx.now))
                {
                    Some(task) if has_room => return self.call(cx, observed, group_plan, task),
                    _ => vec![awaited.unwrap_or_else(|| "Azure".to_owned())],
                }
            }
            Pacing::Wait(what) => awaited.into_iter().chain([what]).collect(),
            Pacing::Idle(_) if awaited.is_some() => awaited.into_iter().collect(),
            Pacing::Idle(held) => {
                let ending = self.roll.conclude(cx, &members, held);
                return Ok(ending.unwrap_or_else(|| self.succeed(cx, group_plan)));
            }
        };
        Ok(self.wait_for_other_operation(cx, group_plan).unwrap_or_else(|| self.wait(cx, what.join("; "))))
    }

    fn is_in_turn(&self, machine: Option<u32>, group_plan: &GroupPlan) -> bool {
        group_plan.turn_of(machine).is_some_and(|vm| self.roll.is_working_on(&vm))
    }

    /// Whether the task may go without the roll's giving out another turn.
    fn needs_no_turn(&self, task: &Task, group_plan: &GroupPlan, is_held: bool) -> bool {
        let is_in_turn = self.is_in_turn(task.machine, group_plan);
        // A VM that we have stopped is started again, whatever has become of its turn or of the run.
        if matches!(task.action, TaskAction::Start) {
            let has_more = is_in_turn && group_plan.tasks.values().any(|other| other.machine == task.machine);
            return !has_more
                && task.machine.is_none_or(|it| !self.machines_in_hand(group_plan).contains(&it));
        }
        let has_failed = group_plan.turn_of(task.machine).is_some_and(|vm| self.roll.has_given_up_on(&vm));
        is_in_turn || !(is_held || task.disturbs || has_failed)
    }

    /// Whether nothing that the task waits for is outstanding.
    fn is_ready(&self, task: &Task, group_plan: &GroupPlan, now: Timestamp) -> bool {
        let is_at_rest = |key: &ResourceKey| {
            !group_plan.busy.contains_key(key)
                && self.calls.get(key).is_none_or(|call| call.operation.is_none())
        };
        let last = self.calls.get(&task.key).filter(|call| call.verb == Verb::of(&task.action));
        is_at_rest(&task.key)
            && last.is_none_or(|call| {
                call.pause(now).is_none() && !matches!(call.retry, Some(RetryState::GivenUp))
            })
            && task.needs.iter().all(|key| is_at_rest(key) && !group_plan.tasks.contains_key(key))
    }

    /// The VMs as the roll sees them. One that has never existed is neither up nor down.
    fn members(&self, cx: &Context<'_>, group_plan: &GroupPlan, snapshot: &GroupSnapshot) -> Vec<Member> {
        let (rules, in_hand) = (Rules::of(cx), self.machines_in_hand(group_plan));
        let with_work: BTreeSet<_> = group_plan.work().filter_map(|task| task.machine).collect();
        let members = group_plan.slots.iter().filter_map(|slot| {
            let machine =
                cx.set.group.as_ref().and_then(|group_state| group_state.machines.get(&slot.number));
            let is_vacant = machine
                .and_then(|it| it.pending_replacement.as_ref())
                .is_some_and(|it| it.carried_over.is_some());
            let is_unverified = machine.is_some_and(|it| it.is_unverified);
            let mut instance = match snapshot.machines.get(&slot.vm) {
                Some(instance) => Instance { vm_id: vm_id(&slot.vm), ..instance.clone() },
                None if is_vacant || in_hand.contains(&slot.number) => Instance::absent(&slot.vm.name),
                None => return None,
            };
            // One that we have changed and that has never run is down for certain, so a fix can reach it.
            if is_unverified && instance.power == Power::Unsettled {
                instance.health = Some(HealthReading { health: Health::Unknown, at: None });
            }
            Some(Member {
                skip_reason: rules.skip_reason(slot, &instance),
                lacks_change: slot.cost > Disruption::None,
                has_work: with_work.contains(&slot.number),
                is_in_hand: in_hand.contains(&slot.number),
                is_unverified,
                instance,
            })
        });
        members.collect()
    }

    /// What Azure is doing, or is to be asked for again. `None` if there is nothing to wait for.
    fn describe_work(&self, group_plan: &GroupPlan, pause: Option<&str>, is_held: bool) -> Option<String> {
        let mut groups: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for (key, call) in self.open_calls() {
            let words = match call.operation {
                Some(OperationState::Lost { .. }) => "a sign that a lost call reached".to_owned(),
                _ => format!("Azure to {}", call.verb.word()),
            };
            groups.entry(words).or_default().push(&key.name);
        }
        for (key, machine) in &group_plan.busy {
            if (!is_held || self.is_in_turn(*machine, group_plan))
                && self.calls.get(key).is_none_or(|call| call.operation.is_none())
            {
                groups.entry("Azure to finish with".to_owned()).or_default().push(&key.name);
            }
        }
        let calls = groups.into_iter().map(|(words, names)| format!("{words} {}", some_of(&names)));
        Some(printable(&calls.chain(pause.map(str::to_owned)).collect::<Vec<_>>().join("; ")))
            .filter(|text| !text.is_empty())
    }
}
