//! The one rollout loop, for scale sets and groups alike: which instances may be worked on now, and when to stop.
//!
//! It is pure. The caller lists the instances, describes each as a [`Member`], and asks [`Progress::next`]. The
//! caller makes the calls to Azure, and reports each instance's [`InstancePhase`] as they take effect.
//!
//! | File | Decides |
//! | --- | --- |
//! | `stages` | how many instances may start: the canary, its soak, approval and the maintenance window |
//! | `budget` | which instances start, within `max_unavailable` and one zone at a time |
//! | `checks` | whether an instance that has been chosen may be taken down yet |
//! | `health` | whether an instance that has been changed is healthy, or has failed |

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

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{HealthSource, Rollout};
use serde::{Deserialize, Serialize};

pub(crate) use self::checks::{Check, CheckRequest, CheckResults};
pub(crate) use self::counts::{Counted, count_instances};
pub(crate) use self::evidence::{CallEffect, Evidence};
pub(crate) use self::failure::Failure;
pub(crate) use self::health::{HealthVerdict, Recovery};
pub(crate) use self::member::{Availability, Member, SkipReason, Work};
pub(crate) use self::phase::InstancePhase;
use self::stages::{Allowance, Stage};
use crate::ports::{Instance, InstanceId, VmId};
use crate::run::{Activity, Hold, PollPolicy, Stop, Waiting};

/// What a decision depends on, apart from the instances.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    pub rules: &'a Rollout,
    pub hold: Option<&'a Hold>,
    pub is_approved: bool,
    pub poll: PollPolicy,
    pub now: Timestamp,
}

impl Inputs<'_> {
    fn has_passed(&self, since: Timestamp, limit: Duration) -> bool {
        self.now >= after(since, limit)
    }
}

/// The caller's own work, which belongs to no instance's rollout. Only a group has any.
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
    /// Run this check, and ask again with its results.
    RunCheck(CheckRequest),
    /// Find out whether these instances are protected, and ask again.
    ReadProtection(Vec<InstanceId>),
    /// Make the next call for these instances, in this order.
    Start(Vec<&'a Instance>),
    /// Instances have been given a place in the budget, which must be committed before their checks run.
    Checkpoint(Waiting),
    /// Work is in flight: the rollout's, if it is named, or else only the caller's own.
    InFlight(Option<Waiting>),
    /// Nothing is in flight, and nothing can start before this time.
    Wait(Waiting, Timestamp),
    AwaitApproval,
    /// Nothing is in flight, so the operator's pause or cancellation can take effect.
    Settled,
    Stop(Stop),
    /// Every instance has the change, or has been skipped, or has failed within `max_failed`.
    Done,
}

/// How far a rollout has got. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Progress {
    health: HealthSource,
    /// The instances that this run has started.
    #[serde(rename = "turns", with = "crate::rollout::compact_map")]
    phases: BTreeMap<VmId, InstancePhase>,
    #[serde(rename = "gate")]
    stage: Stage,
    #[serde(rename = "look_at")]
    pub next_poll_at: Timestamp,
    /// How many instances have been deleted during the run.
    gone: usize,
    /// Since when instances have been waiting for room in the budget, with nothing in flight.
    blocked_since: Option<Timestamp>,
    /// Once this is set, nothing new starts, and the run stops when what is in flight has ended.
    stopping: Option<Stop>,
}

impl Progress {
    pub fn new(health: HealthSource, now: Timestamp) -> Self {
        let (phases, stage) = (BTreeMap::new(), Stage::Canary);
        Self { health, phases, stage, next_poll_at: now, gone: 0, blocked_since: None, stopping: None }
    }

    /// Decides what to do next. Asking again with the same arguments is safe.
    pub fn next<'a>(
        &mut self,
        inputs: Inputs<'_>,
        members: &[Member<'a>],
        results: &CheckResults,
        other_work: OtherWork,
        warnings: &mut Vec<String>,
    ) -> Decision<'a> {
        self.abandon_unwanted(inputs);
        if let Err(request) = self.apply_check_results(inputs, members, results, warnings) {
            return Decision::RunCheck(*request);
        }
        let candidates = self.candidates(members);
        let allowance = if other_work == OtherWork::Blocking || self.is_stopping(inputs) {
            Allowance::Start(0)
        } else {
            self.allowance(inputs, members, !candidates.is_empty())
        };
        let chosen = self.budget(inputs.rules, members, allowance.starts()).choose(candidates);

        let new: Vec<_> = chosen.iter().filter(|it| !it.is_in_progress).map(|it| it.member).collect();
        let unread = new.iter().filter(|member| !member.is_protection_known);
        let unread: Vec<_> = unread.map(|member| member.instance.id.clone()).collect();
        if !unread.is_empty() {
            return Decision::ReadProtection(unread);
        }
        let has_started_checks = self.start_checks(inputs, &new);
        match self.in_flight(members) {
            Some(waiting) if has_started_checks => Decision::Checkpoint(waiting),
            _ if !chosen.is_empty() => Decision::Start(chosen.iter().map(|it| it.member.instance).collect()),
            Some(waiting) => {
                self.blocked_since = None;
                Decision::InFlight(Some(waiting))
            }
            None if other_work != OtherWork::None => Decision::InFlight(None),
            None => self.conclude(inputs, members, allowance),
        }
    }

    /// Decides for a rollout that has nothing in flight, and can start nothing.
    fn conclude<'a>(
        &mut self,
        inputs: Inputs<'_>,
        members: &[Member<'a>],
        allowance: Allowance,
    ) -> Decision<'a> {
        // The caller has no call left to make for these, so they hold no place in the budget.
        self.phases.retain(|_, phase| *phase != InstancePhase::Working);
        if self.is_stopping(inputs) {
            self.phases.retain(|_, phase| !phase.is_in_progress());
            return self.stopping.clone().map_or(Decision::Settled, Decision::Stop);
        }
        let waiting = self.candidates(members);
        let decision = match allowance {
            Allowance::Start(_) if !waiting.is_empty() => {
                return self.wait_for_budget(inputs, members, &waiting);
            }
            Allowance::Start(_) => Decision::Done,
            Allowance::Wait(waiting, until) => Decision::Wait(waiting, until),
            Allowance::AwaitApproval => Decision::AwaitApproval,
        };
        self.blocked_since = None;
        decision
    }

    /// What the instances in flight are waiting for, or `None` if there are none.
    pub fn in_flight(&self, members: &[Member<'_>]) -> Option<Waiting> {
        let mut work: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for member in members {
            let activity = match (self.phase(&member.instance.vm_id), member.call) {
                (Some(InstancePhase::Checking { .. }), _) => Activity::Drain,
                (Some(InstancePhase::Called { .. }), Some(call)) => call,
                (Some(InstancePhase::Recovering { .. }), _) => Activity::HealthCheck,
                _ => continue,
            };
            work.entry(activity).or_default().push(member.instance.id.clone());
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
        self.set_phase(vm, Some(phase));
    }

    pub fn retain(&mut self, keep: impl FnMut(&VmId, &mut InstancePhase) -> bool) {
        self.phases.retain(keep);
    }

    /// An instance has been deleted. If it had failed, it still counts against `max_failed`.
    pub fn mark_gone(&mut self, vm: &VmId) {
        self.gone += 1;
        if self.phase(vm).is_some_and(InstancePhase::is_in_progress) {
            self.phases.remove(vm);
        }
    }

    pub fn is_idle(&self) -> bool {
        !self.phases.values().any(InstancePhase::is_in_progress)
    }

    /// Whether nothing new may start, for a failure or for an operator's control.
    pub fn is_stopping(&self, inputs: Inputs<'_>) -> bool {
        self.stopping.is_some() || inputs.hold.is_some()
    }

    /// The first reason to stop is the one that the run reports.
    pub fn stop(&mut self, stop: Stop) {
        self.stopping.get_or_insert(stop);
    }

    /// Calls in flight are always seen to their end. What else is finished depends on why the run is stopping.
    pub fn abandon_unwanted(&mut self, inputs: Inputs<'_>) {
        use InstancePhase::{Called, Checked, Checking, Done, Due, Failed, Recovering, Skipped, Working};
        let is_stopping = self.is_stopping(inputs);
        self.phases.retain(|_, phase| match phase {
            Checking { .. } | Checked => !is_stopping,
            Recovering { .. } => !matches!(inputs.hold, Some(Hold::Cancel(_))),
            // A reimage to a model that a rollback is about to withdraw would be wasted.
            Due { .. } => !matches!(inputs.hold, Some(Hold::Cancel(Some(_)))),
            Called { .. } | Working | Done | Failed { .. } | Skipped { .. } => true,
        });
    }

    /// Takes up a halted rollout. A canary that had not yet passed must soak again.
    pub fn resume(&mut self, retries_failed: bool) {
        self.stopping = None;
        self.blocked_since = None;
        if retries_failed {
            self.phases.retain(|_, phase| !matches!(phase, InstancePhase::Failed { .. }));
        }
        if self.stage != Stage::Remainder {
            self.stage = Stage::Canary;
        }
    }
}
