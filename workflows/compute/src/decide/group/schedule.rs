//! Which of the writes that are wanted goes next.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rollset_spec::{Disruption, ResourceKey, printable};

use super::calls::{Setback, Verb};
use super::planning::Terms;
use super::survey::{Action, Survey, Task};
use super::{Converging, vm_id};
use crate::decide::roll::{MAX_FLIGHTS, Member, Pacing};
use crate::decide::watch::OperationState;
use crate::decide::{Cx, Then};
use crate::instance::some_of;
use crate::view::{Read, View};
use crate::{GroupSnapshot, Health, HealthReading, Instance, Power, VmId};

impl Survey {
    /// What the roll knows a machine by. A resource that is shared, or is leaving, has no turn.
    fn turn_of(&self, machine: Option<u32>) -> Option<VmId> {
        self.vm(machine?).map(vm_id)
    }
}

impl Converging {
    pub(super) fn go_on(&mut self, cx: &mut Cx<'_>, view: &View, survey: &Survey) -> Result<Then, Read> {
        let members = self.members(cx, survey, view.group()?);
        for (vm, is_healthy) in self.roll.review_members(cx, &members) {
            if let Some(place) = survey.places.iter().find(|place| vm_id(&place.vm) == vm) {
                cx.set.group.get_or_insert_default().machine(place.number).is_unproven = !is_healthy;
            }
        }

        let (is_held, has_room) = (self.roll.is_held(cx), self.open_calls().count() < MAX_FLIGHTS);
        let allowed: Vec<_> =
            survey.work().filter(|task| self.needs_no_turn(task, survey, is_held)).collect();
        let ready = allowed.iter().filter(|task| has_room && self.is_ready(task, survey, cx.now));
        // A VM that is out of service goes first.
        if let Some(task) = ready.min_by_key(|task| !self.is_in_turn(task.machine, survey)) {
            return self.call(cx, view, survey, task);
        }

        let pause_of = |task: &Task| self.calls.get(&task.part)?.pause(cx.now);
        let turns_to_come = survey.tasks.values().filter(|task| task.disturbs && !is_held);
        let pause = allowed.iter().copied().chain(turns_to_come).find_map(pause_of);
        let awaited = self.describe_work(survey, pause.map(|(_, waiting_for)| waiting_for), is_held);
        // No VM is taken down while anything is still being made or deleted, so a new one is the first canary.
        let to_retry = allowed.iter().filter(|task| pause_of(task).is_some()).map(|task| task.machine);
        let in_flight = self.open_calls().map(|(_, call)| call.machine);
        let may_start = in_flight.chain(to_retry).all(|machine| self.is_in_turn(machine, survey));

        let what = match self.roll.pace(cx, view, &members, may_start)? {
            Pacing::Then(then) => return Ok(then),
            Pacing::Start(chosen) => {
                let is_chosen = |task: &&Task| {
                    task.disturbs && survey.turn_of(task.machine).is_some_and(|vm| chosen.contains(&vm))
                };
                match survey.tasks.values().filter(is_chosen).find(|task| self.is_ready(task, survey, cx.now))
                {
                    Some(task) if has_room => return self.call(cx, view, survey, task),
                    _ => vec![awaited.unwrap_or_else(|| "Azure".to_owned())],
                }
            }
            Pacing::Wait(what) => awaited.into_iter().chain([what]).collect(),
            Pacing::Idle(_) if awaited.is_some() => awaited.into_iter().collect(),
            Pacing::Idle(held) => {
                let ending = self.roll.conclude(cx, &members, held);
                return Ok(ending.unwrap_or_else(|| self.succeed(cx, survey)));
            }
        };
        Ok(self.outwait_others(cx, survey).unwrap_or_else(|| self.wait(cx, what.join("; "))))
    }

    fn is_in_turn(&self, machine: Option<u32>, survey: &Survey) -> bool {
        survey.turn_of(machine).is_some_and(|vm| self.roll.is_working_on(&vm))
    }

    /// Whether the task may go without the roll's giving out another turn.
    fn needs_no_turn(&self, task: &Task, survey: &Survey, is_held: bool) -> bool {
        let is_in_turn = self.is_in_turn(task.machine, survey);
        // A VM that we have stopped is started again, whatever has become of its turn or of the run.
        if matches!(task.action, Action::Start) {
            let has_more = is_in_turn && survey.tasks.values().any(|other| other.machine == task.machine);
            return !has_more && task.machine.is_none_or(|it| !self.machines_in_hand(survey).contains(&it));
        }
        let has_failed = survey.turn_of(task.machine).is_some_and(|vm| self.roll.has_given_up_on(&vm));
        is_in_turn || !(is_held || task.disturbs || has_failed)
    }

    /// Whether nothing that the task waits for is outstanding.
    fn is_ready(&self, task: &Task, survey: &Survey, now: Timestamp) -> bool {
        let is_at_rest = |part: &ResourceKey| {
            !survey.busy.contains_key(part) && self.calls.get(part).is_none_or(|call| call.watch.is_none())
        };
        let last = self.calls.get(&task.part).filter(|call| call.verb == Verb::of(&task.action));
        is_at_rest(&task.part)
            && last.is_none_or(|call| {
                call.pause(now).is_none() && !matches!(call.setback, Some(Setback::GivenUp))
            })
            && task.needs.iter().all(|part| is_at_rest(part) && !survey.tasks.contains_key(part))
    }

    /// The VMs as the roll sees them. One that has never existed is neither up nor down.
    fn members(&self, cx: &Cx<'_>, survey: &Survey, snapshot: &GroupSnapshot) -> Vec<Member> {
        let (terms, in_hand) = (Terms::of(cx), self.machines_in_hand(survey));
        let with_work: BTreeSet<_> = survey.work().filter_map(|task| task.machine).collect();
        let members = survey.places.iter().filter_map(|place| {
            let machine = cx.set.group.as_ref().and_then(|memory| memory.machines.get(&place.number));
            let is_vacant =
                machine.and_then(|it| it.vacancy.as_ref()).is_some_and(|it| it.heirloom.is_some());
            let is_unproven = machine.is_some_and(|it| it.is_unproven);
            let mut instance = match snapshot.machines.get(&place.vm) {
                Some(instance) => Instance { vm_id: vm_id(&place.vm), ..instance.clone() },
                None if is_vacant || in_hand.contains(&place.number) => Instance::absent(&place.vm.name),
                None => return None,
            };
            // One that we have changed and that has never run is down for certain, so a fix can reach it.
            if is_unproven && instance.power == Power::Unsettled {
                instance.health = Some(HealthReading { health: Health::Unknown, at: None });
            }
            Some(Member {
                excuse: terms.excuse(place, &instance),
                lacks_change: place.cost > Disruption::None,
                has_work: with_work.contains(&place.number),
                is_in_hand: in_hand.contains(&place.number),
                is_unproven,
                instance,
            })
        });
        members.collect()
    }

    /// What Azure is doing, or is to be asked for again. `None` if there is nothing to wait for.
    fn describe_work(&self, survey: &Survey, pause: Option<&str>, is_held: bool) -> Option<String> {
        let mut groups: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for (part, call) in self.open_calls() {
            let words = match call.watch {
                Some(OperationState::Lost { .. }) => "a sign that a lost call reached".to_owned(),
                _ => format!("Azure to {}", call.verb.word()),
            };
            groups.entry(words).or_default().push(&part.name);
        }
        for (part, machine) in &survey.busy {
            if (!is_held || self.is_in_turn(*machine, survey))
                && self.calls.get(part).is_none_or(|call| call.watch.is_none())
            {
                groups.entry("Azure to finish with".to_owned()).or_default().push(&part.name);
            }
        }
        let calls = groups.into_iter().map(|(words, names)| format!("{words} {}", some_of(&names)));
        Some(printable(&calls.chain(pause.map(str::to_owned)).collect::<Vec<_>>().join("; ")))
            .filter(|text| !text.is_empty())
    }
}
