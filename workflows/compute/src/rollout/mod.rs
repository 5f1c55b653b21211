//! The one rollout loop, for scale sets and groups alike: which instances may be worked on now, and when to stop.
//!
//! It is pure. The caller lists the instances, describes each as a [`Member`], and asks [`Progress::next`]. The
//! caller makes the calls to Azure, and reports each instance's [`InstancePhase`] as they take effect.
//!
//! | File | Decides |
//! | --- | --- |
//! | `stages` | how many instances may start: the stages, their bakes and approvals, and the maintenance window |
//! | `budget` | which instances start, within `max_unavailable` and one zone at a time |
//! | `backlog` | which of them start between two listings of a large set |
//! | `checks` | which checks an instance, a stage or the run's end is waiting for |
//! | `health` | whether each instance that has been changed is healthy, until the run ends |

mod backlog;
mod budget;
mod checks;
pub(crate) mod compact_map;
mod counts;
mod evidence;
mod failure;
mod health;
mod member;
mod phase;
mod stages;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{HealthRule, HealthSource, Rollout};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use self::backlog::Backlog;
pub(crate) use self::backlog::Lookahead;
use self::budget::{Rank, is_free};
pub(crate) use self::counts::{Counted, count_instances, with_outsiders};
pub(crate) use self::evidence::{CallEffect, Evidence};
pub(crate) use self::failure::Failure;
pub(crate) use self::health::{HealthVerdict, Recovery, time_before_repair};
pub(crate) use self::member::{Availability, Member, SkipReason, Work};
pub(crate) use self::phase::{BadReport, InstancePhase};
pub(crate) use self::stages::Approval;
use self::stages::{Allowance, Gate};
use crate::checks::Checker;
use crate::ports::{Instance, InstanceId, VmId};
use crate::run::{Activity, Hold, PollPolicy, Stop, Waiting, is_default};

/// What a decision depends on, apart from the instances.
#[derive(Clone, Copy)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact, and all can hold at once")]
pub(crate) struct Inputs<'a> {
    pub rules: &'a Rollout,
    pub hold: Option<&'a Hold>,
    /// The last stage that a person has approved, counted from 0.
    pub approved_stage: Option<usize>,
    pub is_rollback: bool,
    /// Whether the run's model has yet to be proved, whether or not any instance still needs it.
    pub is_trial: bool,
    /// Whether the caller has instances to add, which wait until the change has been tried.
    pub holds_growth: bool,
    /// Whether the caller has extra instances to add before any that serves is taken down.
    pub wants_surge: bool,
    /// Whether it has extra instances that it must delete before the run ends.
    pub has_extras: bool,
    /// Whether it will go on between listings.
    pub keeps_backlog: bool,
    pub poll: PollPolicy,
    pub now: Timestamp,
    /// When the load balancers were asked for the members' health, if that is where it comes from.
    pub health_asked_at: Option<Timestamp>,
}

impl Inputs<'_> {
    fn has_passed(&self, since: Timestamp, limit: Duration) -> bool {
        self.now >= after(since, limit)
    }

    /// Whether the members' health is from after that time has passed.
    fn has_been_seen_for(&self, since: Timestamp, limit: Duration) -> bool {
        self.health_asked_at.unwrap_or(self.now) >= after(since, limit)
    }
}

/// The caller's own work, which belongs to no instance's rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OtherWork {
    None,
    /// Instances may start, and the rollout may not end.
    InFlight,
    /// No instance may start until that work has ended.
    Blocking,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Decision<'a> {
    /// Ask the checker's questions, and ask again.
    AskChecks,
    /// Find out whether these instances are protected, and ask again.
    ReadProtection(Vec<InstanceId>),
    /// Read these instances, and ask again with them among the members.
    ReadInstances(Vec<InstanceId>),
    /// Make the next call for these instances, in this order.
    Start(Vec<&'a Instance>),
    /// Instances have been given a place in the budget, which must be committed before their checks run.
    Checkpoint(Waiting),
    /// Work is in flight: the rollout's, if it is named, or else only the caller's own.
    InFlight(Option<Waiting>),
    /// Nothing is in flight, and nothing can start before this time.
    Wait(Waiting, Timestamp),
    /// Nothing is in flight, and the instances that are done must be watched while a person decides.
    AwaitApproval(Approval),
    /// Add the extra instances, and ask again once they are listed.
    Surge,
    /// Add instances, and ask again once they are listed.
    Grow(Growth),
    /// Nothing is in flight, so the operator's pause or cancellation can take effect.
    Settled,
    Stop(Stop),
    /// Every instance has the change, or has been skipped, or has failed within `max_failed`.
    Done,
}

/// How much of the growth that has been held back may go ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Growth {
    /// No instance can be the canary, so a new one is.
    One,
    All,
}

/// How far a rollout has got. This is a stored format.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Progress {
    health: HealthSource,
    /// The instances that this run has started.
    #[serde(rename = "turns", with = "crate::rollout::compact_map")]
    phases: BTreeMap<VmId, InstancePhase>,
    /// The stage, counted from 0, which is the canary's.
    #[serde(default, skip_serializing_if = "is_default")]
    stage: usize,
    gate: Gate,
    #[serde(rename = "look_at")]
    pub next_poll_at: Timestamp,
    /// How many instances have been deleted during the run.
    gone: usize,
    /// Since when instances have been waiting for room in the budget, with nothing in flight.
    blocked_since: Option<Timestamp>,
    /// Once this is set, nothing new starts, and the run stops when what is in flight has ended.
    stopping: Option<Stop>,
    /// Whether the wait that began at `blocked_since` is for instances that Azure is still working on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_blocked_by_azure: bool,
    /// Whether the run has changed no instance so far, and has only waited for the health of some.
    #[serde(default, skip_serializing_if = "is_default")]
    only_verifies: bool,
    /// The instances that were down when the run started them, for no fault of its goal.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    down_before: BTreeSet<VmId>,
    /// How many canaries have been deleted before they served.
    #[serde(default, skip_serializing_if = "is_default")]
    lost_canaries: usize,
    /// How long automatic repairs leave an unhealthy instance alone, if they are on.
    pub repair_grace_period: Option<Duration>,
    /// How often each instance's check has said to take the others first.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    deferrals: BTreeMap<VmId, u8>,
    /// The rank of the instance that was started last.
    #[serde(default, skip_serializing_if = "is_default")]
    rank: Rank,
    /// Since when there has been nothing left to do but the last checks.
    ending_since: Option<Timestamp>,
    backlog: Option<Backlog>,
    #[serde(skip)]
    verified: Vec<VmId>,
}

impl Progress {
    pub fn new(source: HealthSource, rules: &Rollout, now: Timestamp) -> Self {
        Self {
            health: if rules.health == HealthRule::Running { HealthSource::None } else { source },
            phases: BTreeMap::new(),
            stage: 0,
            gate: Gate::Rolling,
            next_poll_at: now,
            gone: 0,
            blocked_since: None,
            stopping: None,
            is_blocked_by_azure: false,
            only_verifies: true,
            down_before: BTreeSet::new(),
            lost_canaries: 0,
            repair_grace_period: None,
            deferrals: BTreeMap::new(),
            rank: Rank::default(),
            ending_since: None,
            backlog: None,
            verified: Vec::new(),
        }
    }

    pub fn health_source(&self) -> HealthSource {
        self.health
    }

    /// From now on, an instance that runs and reports nothing is healthy.
    pub fn lose_health_source(&mut self) {
        self.health = HealthSource::None;
    }

    /// Takes on instances that have passed under the same change, so that they are watched.
    pub fn watch_also(&mut self, passed: BTreeSet<VmId>) {
        self.only_verifies &= passed.is_empty();
        self.phases.extend(passed.into_iter().map(|vm| (vm, InstancePhase::Done)));
    }

    /// Takes on those of `earlier` that serve with the change. They fill the first stages, and are judged in them again,
    /// so that asking once more for a change that has failed takes it no further.
    pub fn take_on(&mut self, members: &[Member<'_>], earlier: &mut BTreeSet<VmId>) {
        let serving = self.changed_by_others(members).into_iter();
        self.watch_also(serving.filter_map(|instance| earlier.take(&instance.vm_id)).collect());
    }

    /// The instances that have passed.
    pub fn passed(&self) -> BTreeSet<VmId> {
        self.phases().filter(|(_, phase)| **phase == InstancePhase::Done).map(|(vm, _)| vm.clone()).collect()
    }

    pub fn only_verifies(&self) -> bool {
        self.only_verifies
    }

    /// Decides what to do next. Asking again with the same arguments is safe.
    pub fn next<'a>(
        &mut self,
        inputs: Inputs<'_>,
        members: &[Member<'a>],
        checker: &mut Checker<'_>,
        other_work: OtherWork,
    ) -> Decision<'a> {
        self.abandon_unwanted(inputs);
        self.abandon_extras(inputs, members);
        checker.stage = self.stage_number(inputs, members);
        self.check_instances(inputs, members, checker, true);
        let holding = self.check_run(inputs, members, checker);
        self.stop_for_checks(inputs, checker);
        // A command that is left on an instance may run again after its reimage.
        let is_blocked = other_work == OtherWork::Blocking || checker.has_stray_commands();
        // An instance may have been drained, or have had its update, and still serve. So a relapse holds those up too.
        let mut candidates = if self.has_relapse() { Vec::new() } else { self.candidates(members) };
        let mut allowance = if is_blocked || self.is_stopping(inputs) || self.has_relapse() {
            Allowance::NONE
        } else {
            self.allowance(inputs, members, &candidates, checker)
        };
        if self.stop_for_checks(inputs, checker) {
            allowance = Allowance::NONE;
            candidates.retain(|it| self.phase(&it.member.instance.vm_id).is_some());
        } else if checker.has_prompt_questions() {
            return Decision::AskChecks;
        } else if !holding.is_empty() && matches!(allowance, Allowance::Start { .. }) {
            allowance = Allowance::Wait(Waiting::Checks(holding), self.next_poll_at);
        }
        candidates.retain(|it| !(it.is_in_progress && checker.has_command_on(it.member.instance)));
        self.hold_back(inputs, members, &mut candidates);
        let is_clear = !is_blocked && !self.is_stopping(inputs) && !self.has_relapse() && !inputs.wants_surge;
        if is_clear && inputs.rules.has_nothing_between_stages() {
            self.break_deadlock(inputs.rules, members, &mut allowance, &mut candidates);
        }
        let budget = self.budget(inputs.rules, members, &allowance);
        let may_go_on = inputs.keeps_backlog && is_clear && matches!(allowance, Allowance::Start { .. });
        let places = budget.room().filter(|_| may_go_on).map(|room| room + self.places_in_use(members));
        let (chosen, waiting) = budget.choose(candidates);
        self.backlog = places.map(|places| Backlog::new(chosen.iter().chain(&waiting), places));

        let new: Vec<_> = chosen.iter().filter(|it| !it.is_in_progress).map(|it| it.member).collect();
        let unread = new.iter().filter(|member| !member.is_protection_known);
        let unread: Vec<_> = unread.map(|member| member.instance.id.clone()).collect();
        if !unread.is_empty() {
            return Decision::ReadProtection(unread);
        }
        if let Some(first) =
            chosen.iter().chain(&waiting).find(|it| !it.is_in_progress && !is_free(it.member))
        {
            self.rank = first.rank;
        }
        for member in &new {
            let vm = &member.instance.vm_id;
            if member.is_sick || (inputs.is_rollback && member.availability == Availability::Down) {
                self.down_before.insert(vm.clone());
            } else {
                self.down_before.remove(vm);
            }
        }
        // One that has recovered since, by itself or with the change, is as good a witness as any.
        for Member { instance, .. } in
            members.iter().filter(|it| it.availability == Availability::Serving && !inputs.is_rollback)
        {
            if matches!(self.phase(&instance.vm_id), Some(InstancePhase::Checked | InstancePhase::Done)) {
                self.down_before.remove(&instance.vm_id);
            }
        }
        let has_started_checks = self.start_checks(inputs, checker, &new);
        match self.in_flight(inputs.rules, members) {
            Some(waiting) if has_started_checks => Decision::Checkpoint(waiting),
            _ if !chosen.is_empty() => Decision::Start(chosen.iter().map(|it| it.member.instance).collect()),
            Some(waiting) => {
                self.blocked_since = None;
                Decision::InFlight(Some(waiting))
            }
            None if other_work != OtherWork::None => Decision::InFlight(None),
            None if is_blocked => Decision::InFlight(Some(Waiting::CommandsDeleted)),
            None => self.conclude(inputs, members, allowance, checker),
        }
    }

    /// Stops the run if a check that is about it says so, and says whether one has.
    fn stop_for_checks(&mut self, inputs: Inputs<'_>, checker: &mut Checker<'_>) -> bool {
        let stop = if self.stopping.is_none() { checker.take_stop() } else { None };
        let has_stopped = stop.map(|stop| self.stop(stop)).is_some();
        self.abandon_unwanted(inputs);
        has_stopped
    }

    /// Decides for a rollout that has nothing in flight, and can start nothing.
    fn conclude<'a>(
        &mut self,
        inputs: Inputs<'_>,
        members: &[Member<'a>],
        allowance: Allowance,
        checker: &mut Checker<'_>,
    ) -> Decision<'a> {
        // The caller has no call left to make for these, so they hold no place in the budget.
        self.phases.retain(|_, phase| *phase != InstancePhase::Working);
        if self.is_stopping(inputs) {
            self.phases.retain(|_, phase| !phase.is_in_progress());
            return self.stopping.clone().map_or(Decision::Settled, Decision::Stop);
        }
        let mut waiting = self.candidates(members);
        waiting.retain(|it| it.member.work != Work::Removal || self.is_past_stages());
        let decision = match allowance {
            Allowance::Start { .. } if inputs.wants_surge && waiting.iter().any(|it| !is_free(it.member)) => {
                self.only_verifies = false;
                Decision::Surge
            }
            Allowance::Start { .. } if !waiting.is_empty() => {
                return self.wait_for_budget(inputs, members, &waiting);
            }
            Allowance::Start { .. } if inputs.holds_growth && self.is_at_canary() => {
                self.only_verifies = false;
                Decision::Grow(Growth::One)
            }
            Allowance::Start { .. } => match self.lack_of_evidence(inputs, members) {
                Some(stop) => Decision::Stop(stop),
                None if inputs.holds_growth => Decision::Grow(Growth::All),
                None => {
                    let unpassed = self.check_last(inputs, members, checker);
                    if unpassed.is_empty() {
                        Decision::Done
                    } else {
                        Decision::Wait(Waiting::Checks(unpassed), self.next_poll_at)
                    }
                }
            },
            Allowance::Wait(waiting, until) => Decision::Wait(waiting, until),
            Allowance::AwaitApproval(approval) => Decision::AwaitApproval(approval),
        };
        self.blocked_since = None;
        decision
    }

    /// What the instances in flight are waiting for, or `None` if there are none.
    pub fn in_flight(&self, rules: &Rollout, members: &[Member<'_>]) -> Option<Waiting> {
        self.describe_work(rules, members.iter().map(|it| (&it.instance.vm_id, &it.instance.id, it.call)))
    }

    /// The same for these instances, each with what its call is doing.
    pub fn describe_work<'i>(
        &self,
        rules: &Rollout,
        instances: impl Iterator<Item = (&'i VmId, &'i InstanceId, Option<Activity>)>,
    ) -> Option<Waiting> {
        let mut work: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (vm, id, call) in instances {
            let activity = match (self.phase(vm), call) {
                (Some(InstancePhase::Checking { .. }), _) if rules.checks.is_empty() => Activity::Drain,
                (Some(InstancePhase::Checking { .. }), _) => Activity::ChecksBefore,
                (Some(InstancePhase::Verifying { .. }), _) => Activity::ChecksAfter,
                (Some(InstancePhase::Called { .. }), Some(call)) => call,
                (Some(InstancePhase::Recovering { .. } | InstancePhase::Relapsed { .. }), _) => {
                    Activity::HealthCheck
                }
                _ => continue,
            };
            work.entry(activity).or_default().push(id.clone());
        }
        if work.is_empty() { None } else { Some(Waiting::Instances(work)) }
    }

    pub fn phase(&self, vm: &VmId) -> Option<&InstancePhase> {
        self.phases.get(vm)
    }

    pub fn phases(&self) -> impl Iterator<Item = (&VmId, &InstancePhase)> {
        self.phases.iter()
    }

    /// With `None`, the instance is pending again, if it still needs the change.
    pub fn set_phase(&mut self, vm: &VmId, phase: Option<InstancePhase>) {
        match phase {
            Some(phase) => self.phases.insert(vm.clone(), phase),
            None => self.phases.remove(vm),
        };
    }

    /// Records that a call is about to be made for an instance.
    pub fn start(&mut self, vm: &VmId, phase: InstancePhase) {
        self.blocked_since = None;
        self.only_verifies = false;
        self.ending_since = None;
        self.set_phase(vm, Some(phase));
    }

    pub fn retain(&mut self, keep: impl FnMut(&VmId, &mut InstancePhase) -> bool) {
        self.phases.retain(keep);
    }

    pub fn in_progress(&self) -> impl Iterator<Item = &VmId> {
        self.phases().filter(|(_, phase)| phase.is_in_progress()).map(|(vm, _)| vm)
    }

    pub fn is_idle(&self) -> bool {
        self.in_progress().next().is_none()
    }

    /// Whether nothing new may start, for a failure or for an operator's control.
    pub fn is_stopping(&self, inputs: Inputs<'_>) -> bool {
        self.stopping.is_some() || inputs.hold.is_some()
    }

    /// Whether to begin judging an instance that has the change and has not passed. A run that has failed leaves that to
    /// the next, or it would take up again each instance whose checks it had just abandoned.
    pub fn takes_on_unverified(&self) -> bool {
        self.stopping.is_none()
    }

    /// The first reason to stop is the one that the run reports.
    pub fn stop(&mut self, stop: Stop) {
        self.stopping.get_or_insert(stop);
    }

    /// Calls in flight are always seen to their end. What else is finished depends on why the run is stopping.
    pub fn abandon_unwanted(&mut self, inputs: Inputs<'_>) {
        use InstancePhase::{
            Called, Checked, Checking, Done, Due, Failed, Recovering, Relapsed, Skipped, Verifying, Working,
        };
        let (is_stopping, is_cancelled) =
            (self.is_stopping(inputs), matches!(inputs.hold, Some(Hold::Cancel(_))));
        // Extra instances serve in the place of those that are coming back, and are deleted only when they have.
        let leaves_unhealthy = is_cancelled && !inputs.has_extras;
        if leaves_unhealthy {
            let down =
                self.phases().filter_map(|(vm, phase)| Some((vm.clone(), phase.bad_report()?.id.clone())));
            for (vm, id) in down.collect::<Vec<_>>() {
                self.fail(&vm, &id, &Failure::LeftUnhealthy);
            }
        }
        let is_withdrawn = matches!(inputs.hold, Some(Hold::Cancel(Some(_))))
            || (!inputs.is_rollback && matches!(self.stopping, Some(Stop::Unhealthy(_))));
        let has_stop = self.stopping.is_some();
        self.phases.retain(|_, phase| match phase {
            // Its checks are asked again by whichever run comes next. A pause waits for them.
            Verifying { .. } => !is_cancelled && !has_stop,
            Checking { .. } | Checked => !is_stopping,
            Recovering { .. } | Relapsed { .. } => !leaves_unhealthy,
            // A reimage to a model that has done harm, or is about to be rolled back, could only do more.
            Due { .. } => !is_withdrawn,
            Called { .. } | Working | Done | Failed { .. } | Skipped { .. } => true,
        });
    }

    /// A cancelled run deletes its extra instances, and so does not wait for them to turn healthy.
    fn abandon_extras(&mut self, inputs: Inputs<'_>, members: &[Member<'_>]) {
        let is_cancelled = matches!(inputs.hold, Some(Hold::Cancel(_)));
        for Member { instance, .. } in members.iter().filter(|it| it.is_extra && is_cancelled) {
            if let Some(InstancePhase::Recovering { .. } | InstancePhase::Relapsed { .. }) =
                self.phase(&instance.vm_id)
            {
                self.phases.remove(&instance.vm_id);
            }
        }
    }

    /// Takes up a halted rollout. A stage that had not yet passed must bake again.
    pub fn resume(&mut self, retries_failed: bool) {
        self.stopping = None;
        self.blocked_since = None;
        self.lost_canaries = 0;
        self.ending_since = None;
        self.backlog = None;
        self.deferrals.clear();
        if retries_failed {
            self.phases.retain(|_, phase| {
                !matches!(phase, InstancePhase::Failed { .. } | InstancePhase::Skipped { .. })
            });
        }
        if !self.is_past_stages() {
            self.gate = Gate::Rolling;
        }
    }
}
