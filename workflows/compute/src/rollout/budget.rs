//! Which instances may be worked on now: a sliding window of `max_unavailable`, above `min_serving`, one zone at a time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rollset_spec::{Rollout, When};
use serde::{Deserialize, Serialize};

use super::member::{Availability, Member, Work};
use super::phase::InstancePhase;
use super::stages::Allowance;
use super::{Decision, Inputs, Progress};
use crate::ports::{Instance, name_instances};
use crate::run::{Blockers, LONGEST_OPERATION, Stop, Waiting};

const NO_EXTRAS: &str = "max_unavailable is 0, and the set has no extra instance running. If autoscale has removed them, \
    or has no room for them, raise its maximum and minimum, and `resume`. Or ask again with `--max-unavailable 1`.";

/// An instance that is waiting for a call.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate<'m, 'a> {
    pub member: &'m Member<'a>,
    /// The instance has been started, and this is its next call.
    pub is_in_progress: bool,
    pub rank: Rank,
}

/// Which instances go before which. One rank is finished before the next starts. This is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Rank {
    /// How often a check has said to take the others first.
    deferrals: u8,
    /// An instance that has not passed since it was last changed goes before those that have.
    #[serde(default)]
    is_unverified: Reverse<bool>,
    /// The instance's `PhaseOrderingNumber`, reversed so that those with none come last.
    phase: Reverse<Option<Reverse<u64>>>,
}

/// What is left to give out.
pub(super) struct Budget<'a> {
    /// How many more instances may go out of service.
    room: usize,
    /// Whether more are out of service already than may be.
    is_exceeded: bool,
    /// How many more instances the stage allows to start.
    starts: usize,
    /// The zones of the instances that are in progress.
    zones: BTreeSet<Option<&'a str>>,
    /// Their rank, if there are any.
    rank: Option<Rank>,
    /// Whether the instances that start now are canaries.
    is_at_canary: bool,
    /// Whether VMs may leave their group.
    may_remove: bool,
    /// In a stage that takes from all zones in turn: how many each zone has given it so far.
    given_by_zone: Option<BTreeMap<Option<&'a str>, usize>>,
}

impl<'a> Budget<'a> {
    /// The budget for instances that a backlog has already put in order.
    pub fn between_listings(room: usize, rank: Rank) -> Self {
        Self {
            room,
            is_exceeded: true,
            starts: usize::MAX,
            zones: BTreeSet::new(),
            rank: Some(rank),
            is_at_canary: false,
            may_remove: false,
            given_by_zone: None,
        }
    }

    /// How many more instances may go out of service, unless too many are already.
    pub fn room(&self) -> Option<usize> {
        (!self.is_exceeded).then_some(self.room)
    }

    /// Picks first the instances in progress, then those that are down anyway, and then the rest by rank, zone and id.
    ///
    /// Returns those, and the ones that would follow them but for room.
    pub fn choose<'m>(
        mut self,
        mut candidates: Vec<Candidate<'m, 'a>>,
    ) -> (Vec<Candidate<'m, 'a>>, Vec<Candidate<'m, 'a>>) {
        candidates.retain(|it| self.may_remove || it.member.work != Work::Removal);
        // A canary must be able to show that the change is good, which a sick instance cannot.
        let is_fit = |it: &Candidate<'_, '_>| !it.member.is_sick && (self.room > 0 || is_free(it.member));
        if self.is_at_canary && candidates.iter().any(is_fit) {
            candidates.retain(|it| it.is_in_progress || !it.member.is_sick);
        }
        // An extra instance may have the change even though it is stale, so it takes its place in a stage before any other.
        let is_ready_extra =
            |it: &Candidate<'_, '_>| it.member.is_extra && is_fit(it) && self.may_touch(it.member);
        if (self.is_at_canary || self.given_by_zone.is_some()) && candidates.iter().any(is_ready_extra) {
            candidates.retain(|it| it.is_in_progress || it.member.is_extra);
        }
        let is_ranked = |it: &Candidate<'_, '_>| !it.is_in_progress && !is_free(it.member);
        let first = candidates.iter().filter(|it| is_ranked(it)).map(|it| it.rank).min();
        let open = first.filter(|first| self.rank.is_none_or(|rank| rank == *first));
        candidates.retain(|it| !is_ranked(it) || Some(it.rank) == open);
        candidates.sort_by_key(|&Candidate { member, is_in_progress, .. }| {
            (!is_in_progress, !is_free(member), &member.instance.zone, member.instance.id.rank())
        });
        self.spread_over_zones(&mut candidates);
        let (chosen, mut waiting): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|it| self.take(*it));
        waiting.retain(|it| {
            is_ranked(it)
                && self.may_touch(it.member)
                && self.zones.iter().eq([&it.member.instance.zone.as_deref()])
        });
        waiting.truncate(self.starts);
        (chosen, waiting)
    }

    /// Keeps only the stage's share of each zone, so that a change which fails in one zone fails in an early stage.
    fn spread_over_zones(&mut self, candidates: &mut Vec<Candidate<'_, 'a>>) {
        let Some(mut given) = self.given_by_zone.take() else { return };
        let mut turns = Vec::new();
        for Candidate { member, .. } in
            candidates.iter().filter(|it| !it.is_in_progress && self.may_touch(it.member))
        {
            let zone = member.instance.zone.as_deref();
            let turn = given.entry(zone).or_default();
            *turn += 1;
            turns.push((!is_free(member), *turn, zone, &member.instance.vm_id));
        }
        turns.sort_unstable();
        let share: BTreeSet<_> = turns.into_iter().take(self.starts).map(|(.., vm)| vm).collect();
        candidates.retain(|it| it.is_in_progress || share.contains(&it.member.instance.vm_id));
    }

    fn may_touch(&self, member: &Member<'_>) -> bool {
        // Beyond the budget, no instance that might be serving is touched.
        let is_in_doubt = member.availability == Availability::Unknown
            || (member.availability == Availability::PresumedDown && self.is_exceeded);
        !member.instance.is_busy() && !is_in_doubt
    }

    fn take(&mut self, Candidate { member, is_in_progress, .. }: Candidate<'_, 'a>) -> bool {
        let zone = member.instance.zone.as_deref();
        let cost = usize::from(!is_free(member));
        let may_start = self.starts > 0 && (is_free(member) || self.zones.iter().all(|other| *other == zone));
        if !self.may_touch(member) || cost > self.room || !(is_in_progress || may_start) {
            return false;
        }
        self.room -= cost;
        if !is_in_progress {
            self.starts -= 1;
            self.zones.insert(zone);
        }
        true
    }
}

/// Whether the instance already counts against the budget, so that a call on it costs nothing more.
pub(super) fn is_free(member: &Member<'_>) -> bool {
    matches!(member.availability, Availability::Down | Availability::PresumedDown)
}

/// How many instances may be out of service, the extra ones included.
fn limit(rules: &Rollout, members: &[Member<'_>]) -> usize {
    let running = members.iter().filter(|member| !member.instance.is_stopped());
    let extra = running.clone().filter(|member| member.is_extra).count();
    rules.max_unavailable.of(running.count() - extra).saturating_add(extra)
}

impl Progress {
    /// Keeps back the instances that serve, while something must come before them.
    pub(super) fn hold_back(
        &self,
        inputs: Inputs<'_>,
        members: &[Member<'_>],
        candidates: &mut Vec<Candidate<'_, '_>>,
    ) {
        if inputs.wants_surge && candidates.iter().any(|it| !it.is_in_progress && !is_free(it.member)) {
            candidates.retain(|it| it.is_in_progress || (is_free(it.member) && !it.member.is_sick));
        }
        // A check that stops a rollback must not keep it from an instance that is down.
        let awaits_first_call = |Member { instance, work, availability, .. }: &Member<'_>| {
            (*work, *availability) == (Work::Needed, Availability::Down)
                && !instance.is_busy()
                && matches!(
                    self.phase(&instance.vm_id),
                    None | Some(InstancePhase::Checking { .. } | InstancePhase::Checked)
                )
        };
        let has_checks = inputs.rules.all_checks().iter().any(|check| check.when == When::BeforeInstance);
        if inputs.is_rollback && has_checks && members.iter().any(awaits_first_call) {
            candidates.retain(|it| it.is_in_progress || it.member.availability == Availability::Down);
        }
    }

    /// An instance that was down may serve after its update, and then needs a place for its reimage. If the stage is full
    /// and every place is held by an instance that is down and lacks the change, only starting one of those can free a place.
    ///
    /// None may overtake a canary that serves with a part of the change, unless it was sick. An image is no such case. Either
    /// the update has made the new disk, which serves, or the old one works and the instances that are down are merely sick.
    pub(super) fn break_deadlock(
        &self,
        rules: &Rollout,
        members: &[Member<'_>],
        allowance: &mut Allowance,
        candidates: &mut Vec<Candidate<'_, '_>>,
    ) {
        let stalled = candidates.iter().filter(|it| it.is_in_progress && !is_free(it.member)).count();
        let are_all_stalled = stalled > 0 && stalled == self.in_progress().count();
        let may_be_overtaken = |it: &Candidate<'_, '_>| {
            it.member.lacks_only_image || self.down_before.contains(&it.member.instance.vm_id)
        };
        let holds_canary =
            self.is_at_canary() && !candidates.iter().filter(|it| it.is_in_progress).all(may_be_overtaken);
        if are_all_stalled
            && !holds_canary
            && self.budget(rules, members, allowance).room == 0
            && let Allowance::Start { count: count @ 0, .. } = allowance
        {
            *count = 1;
            candidates.retain(|it| it.is_in_progress || it.member.availability == Availability::Down);
        }
    }

    /// How many places in the budget the instances in progress have. One that serves between two calls has none.
    pub(super) fn places_in_use(&self, members: &[Member<'_>]) -> usize {
        let is_down_between_calls = |member: &&Member<'_>| {
            let phase = self.phase(&member.instance.vm_id);
            member.is_out_of_service() && phase.is_some_and(|it| it.is_in_progress() && !it.uses_budget())
        };
        self.phases.values().filter(|phase| phase.uses_budget()).count()
            + members.iter().filter(is_down_between_calls).count()
    }

    pub(super) fn candidates<'m, 'a>(&self, members: &'m [Member<'a>]) -> Vec<Candidate<'m, 'a>> {
        let candidate = |member: &'m Member<'a>| {
            let Instance { vm_id, guest, .. } = member.instance;
            let is_in_progress = match (self.phase(vm_id), member.work) {
                (None, Work::Needed | Work::Removal) => false,
                (Some(InstancePhase::Checked), Work::Needed | Work::Removal)
                | (Some(InstancePhase::Due { .. }), _) => true,
                _ => return None,
            };
            let deferrals = self.deferrals.get(vm_id).copied().unwrap_or_default();
            Some(Candidate {
                member,
                is_in_progress,
                rank: Rank {
                    deferrals,
                    is_unverified: Reverse(member.is_unverified),
                    phase: Reverse(guest.upgrade_phase.map(Reverse)),
                },
            })
        };
        members.iter().filter_map(candidate).collect()
    }

    pub(super) fn budget<'a>(
        &self,
        rules: &Rollout,
        members: &[Member<'a>],
        allowance: &Allowance,
    ) -> Budget<'a> {
        let (starts, spreads) = match *allowance {
            Allowance::Start { count, spreads } => (count, spreads),
            Allowance::Wait(..) | Allowance::AwaitApproval(_) => (0, false),
        };
        let phase = |member: &Member<'_>| self.phase(&member.instance.vm_id);
        let down_by_itself = members.iter().filter(|member| {
            member.is_out_of_service() && !phase(member).is_some_and(InstancePhase::uses_budget)
        });
        let used = self.phases.values().filter(|phase| phase.uses_budget()).count() + down_by_itself.count();
        let limit = limit(rules, members);
        let in_progress =
            members.iter().filter(|member| phase(member).is_some_and(InstancePhase::is_in_progress));
        let zones = in_progress.map(|member| member.instance.zone.as_deref()).collect();
        let (serving, mut given) = (self.serving(members), BTreeMap::new());
        for member in members.iter().filter(|member| spreads && self.counts_for_stage(member)) {
            *given.entry(member.instance.zone.as_deref()).or_default() += 1;
        }
        Budget {
            room: limit.saturating_sub(used).min(serving.saturating_sub(rules.min_serving)),
            is_exceeded: used > limit || serving < rules.min_serving,
            starts,
            zones,
            rank: (!self.is_idle()).then_some(self.rank),
            is_at_canary: self.is_at_canary(),
            may_remove: self.is_past_stages(),
            given_by_zone: spreads.then_some(given),
        }
    }

    /// How many instances serve, and have no place in the budget.
    fn serving(&self, members: &[Member<'_>]) -> usize {
        let serves = |Member { instance, availability, .. }: &&Member<'_>| {
            *availability == Availability::Serving
                && !instance.is_stopped()
                && !self.phase(&instance.vm_id).is_some_and(InstancePhase::uses_budget)
        };
        members.iter().filter(serves).count()
    }

    /// Instances are waiting, and the budget has no room. The run halts if that lasts for `health_timeout`.
    pub(super) fn wait_for_budget<'a>(
        &mut self,
        inputs: Inputs<'_>,
        members: &[Member<'a>],
        waiting: &[Candidate<'_, 'a>],
    ) -> Decision<'a> {
        if limit(inputs.rules, members) == 0 && waiting.iter().all(|it| !is_free(it.member)) {
            self.phases.retain(|_, phase| !phase.is_in_progress());
            return Decision::Stop(Stop::Halted(NO_EXTRAS.to_owned()));
        }
        let down: Vec<_> = members.iter().filter(|member| member.is_out_of_service()).collect();
        let blockers = if down.is_empty() {
            Blockers::NotStartable(waiting.iter().map(|it| it.member.instance.id.clone()).collect())
        } else {
            Blockers::OutOfService(down.iter().map(|member| member.instance.id.clone()).collect())
        };
        // An instance that Azure is still working on has not begun to use up its time to turn healthy.
        let is_azure_busy = down.iter().any(|member| member.instance.is_busy());
        if std::mem::replace(&mut self.is_blocked_by_azure, is_azure_busy) != is_azure_busy {
            self.blocked_since = None;
        }
        let Rollout { max_unavailable, min_serving, health_timeout, .. } = inputs.rules;
        let serving = self.serving(members);
        let is_at_quorum = *min_serving > 0 && serving <= *min_serving;
        // Were repairs to replace an instance that has the change before its time was up, the wait would never end.
        let changed = down.iter().filter(|it| it.work == Work::None && !it.is_sick);
        let times = changed.map(|it| self.time_to_recover(inputs, it.instance.unhealthy_reason()));
        let limit = if is_azure_busy { LONGEST_OPERATION } else { times.min().unwrap_or(*health_timeout) };
        let has_failed =
            |it: &&Member<'_>| matches!(self.phase(&it.instance.vm_id), Some(InstancePhase::Failed { .. }));
        let is_hopeless = !down.is_empty() && down.iter().all(has_failed);
        if !is_hopeless && !inputs.has_passed(*self.blocked_since.get_or_insert(inputs.now), limit) {
            let waiting =
                if is_at_quorum { Waiting::Quorum(*min_serving) } else { Waiting::Budget(blockers) };
            return Decision::Wait(waiting, self.next_poll_at);
        }
        self.phases.retain(|_, phase| !phase.is_in_progress());

        // Scale-out and repairs make instances from the new model, and those are evidence too.
        let is_harmed = |it: &&&Member<'_>| {
            it.work == Work::None
                && it.availability == Availability::Down
                && !it.is_sick
                && self.phase(&it.instance.vm_id).is_none()
        };
        let harmed: Vec<_> = down.iter().filter(is_harmed).map(|member| &member.instance.id).collect();
        if !harmed.is_empty() && !self.only_verifies && !inputs.is_rollback {
            return Decision::Stop(Stop::Unhealthy(format!(
                "{} had the change, and stayed down",
                name_instances(harmed)
            )));
        }
        let is_unproven = !inputs.is_rollback && !self.only_verifies && self.proven(members).next().is_none();
        if let Some(cause) = self.describe_failures(0, |failure| !failure.is_excused).filter(|_| is_unproven)
        {
            return Decision::Stop(Stop::Unhealthy(format!(
                "{cause}. No instance has passed with the change"
            )));
        } else if is_at_quorum {
            let failures =
                self.describe_failures(0, |_| true).map(|it| format!("{it}, so ")).unwrap_or_default();
            return Decision::Stop(Stop::Halted(format!(
                "{failures}no instance can be taken down: min_serving is {min_serving}, and {serving} of {} serve. Start \
                 or mend the others and `resume`, or ask again with a lower `--min-serving`.",
                members.len()
            )));
        }
        let cause = match self.describe_failures(0, |_| true) {
            Some(failures) if is_hopeless => {
                format!("{failures}. That leaves no slot within max_unavailable ({max_unavailable})")
            }
            _ => format!(
                "no slot within max_unavailable ({max_unavailable}) came free in {}, with {blockers}",
                humantime::format_duration(limit)
            ),
        };
        Decision::Stop(Stop::Halted(format!(
            "{cause}. Mend what is down and `resume`, or ask again with `--max-unavailable {}`.",
            (down.len() + 1)
                .saturating_sub(members.iter().filter(|it| it.is_extra && !it.instance.is_stopped()).count())
        )))
    }
}
