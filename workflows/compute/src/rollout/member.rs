//! Turns for the VMs of a group. The group makes the calls; the roll says whose turn it is, and how it went.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rollset_spec::Live;
use serde_json::Value;

use super::budget::Candidate;
use super::counts::InstanceProgress;
use super::phase::InstancePhase;
use super::stages::Gate;
use super::{Roll, counts, phase};
use crate::deployment::context::{Context, Stop, Transition};
use crate::deployment::observations::{Observations, Read};
use crate::deployment::scale_set::list::review_canary;
use crate::deployment::state::Hold;
use crate::ports::{Instance, InstanceAction, InstanceId, Provisioning, VmId};

/// One VM of a group.
#[expect(clippy::struct_excessive_bools, reason = "each is a separate finding, and all can hold at once")]
pub(crate) struct Member {
    pub instance: Instance,
    /// It needs a turn, for a change that may take it out of service.
    pub lacks_change: bool,
    pub skip_reason: Option<&'static str>,
    /// Some write is wanted for it, its NIC or its disks.
    pub has_work: bool,
    /// Azure is or may be working on one of those.
    pub is_in_hand: bool,
    pub is_unverified: bool,
}

pub(crate) enum Pacing {
    Transition(Transition),
    /// These may be taken down now.
    Start(BTreeSet<VmId>),
    /// For a drain or for good health.
    Wait(String),
    /// The roll has nothing in hand. With what holds back those that are left, if it is not the budget.
    Idle(Option<Transition>),
}

impl Member {
    fn wants_turn(&self) -> bool {
        self.lacks_change && self.skip_reason.is_none()
    }
}

impl Roll {
    pub(crate) fn of_group(now: Timestamp) -> Self {
        // A group has no model of its own in Azure, and so nothing that a set's would tell.
        Self::new(&Live::new(Value::Null), now)
    }

    pub(crate) fn next_look(&self) -> Timestamp {
        self.next_poll_at
    }

    pub(crate) fn look_again_at(&mut self, time: Timestamp) {
        self.next_poll_at = time;
    }

    /// Whether nothing new is to be started.
    pub(crate) fn is_held(&self, cx: &Context<'_>) -> bool {
        self.stopping.is_some() || cx.hold.is_some()
    }

    pub(crate) fn stop(&mut self, stop: Stop) {
        self.stopping.get_or_insert(stop);
    }

    pub(crate) fn is_working_on(&self, vm: &VmId) -> bool {
        self.phases.get(vm) == Some(&InstancePhase::Working)
    }

    pub(crate) fn has_given_up_on(&self, vm: &VmId) -> bool {
        matches!(self.phases.get(vm), Some(InstancePhase::Failed { .. }))
    }

    /// Says whether the turn is new.
    pub(crate) fn open_turn(&mut self, vm: VmId) -> bool {
        self.blocked_since = None;
        self.phases.insert(vm, InstancePhase::Working) != Some(InstancePhase::Working)
    }

    /// The call that opened the turn did nothing, so the budget must be asked again.
    pub(crate) fn withdraw_turn(&mut self, vm: &VmId) {
        self.phases.remove(vm);
    }

    pub(crate) fn fail_turn(&mut self, cx: &Context<'_>, vm: VmId, name: &str, reason: String) {
        if !self.has_given_up_on(&vm) {
            self.phases.insert(vm, InstancePhase::Failed { id: InstanceId(name.to_owned()), reason });
        }
        self.stop_on_failure(cx);
    }

    /// Moves each turn on. Returns the VMs that have just proved healthy, or have just failed to.
    pub(crate) fn review_members(&mut self, cx: &mut Context<'_>, members: &[Member]) -> Vec<(VmId, bool)> {
        let listed: BTreeSet<_> = members.iter().map(|member| &member.instance.vm_id).collect();
        self.phases.retain(|vm, phase| listed.contains(vm) || !phase.is_under_way());
        let mut verdicts = Vec::new();
        for member in members {
            let vm = &member.instance.vm_id;
            let before = self.phases.remove(vm);
            let phase = self.review_member(cx, member, before.clone());
            if phase != before && matches!(phase, Some(InstancePhase::Done | InstancePhase::Failed { .. })) {
                verdicts.push((vm.clone(), phase == Some(InstancePhase::Done)));
            }
            self.phases.extend(phase.map(|phase| (vm.clone(), phase)));
        }
        self.stop_on_failure(cx);
        self.give_up_what_is_not_wanted(cx);
        self.count_members(cx, members);
        verdicts
    }

    fn review_member(
        &self,
        cx: &mut Context<'_>,
        member: &Member,
        phase: Option<InstancePhase>,
    ) -> Option<InstancePhase> {
        let instance = &member.instance;
        let is_settled = !member.has_work && !member.is_in_hand;
        // There is no sense in making a VM from a model that is about to be withdrawn.
        let is_preempted = matches!(cx.hold, Some(Hold::Cancel(Some(_))));
        let since = match phase {
            Some(InstancePhase::Working) if member.is_in_hand => return phase,
            Some(InstancePhase::Working | InstancePhase::Recovering { .. })
                if member.skip_reason.is_some() =>
            {
                return None;
            }
            Some(InstancePhase::Working) if member.has_work => return phase.filter(|_| !is_preempted),
            Some(InstancePhase::Draining { .. } | InstancePhase::Drained) => {
                return phase.filter(|_| member.wants_turn());
            }
            // Somebody has changed it back.
            Some(InstancePhase::Done | InstancePhase::Recovering { .. }) if member.lacks_change => {
                return None;
            }
            Some(InstancePhase::Done) if self.gate != Gate::Open && !member.is_in_hand => {
                return Some(review_canary(cx, instance));
            }
            Some(InstancePhase::Recovering { since, .. }) => since,
            Some(InstancePhase::Working) => cx.now,
            None if member.is_unverified && is_settled && member.skip_reason.is_none() => cx.now,
            other => return other,
        };
        let failed = |reason| Some(InstancePhase::Failed { id: instance.id.clone(), reason });
        // A change need not restart anything, so the reading from before it may be the only one there is.
        let is_fresh = instance.has_reading_since_work()
            || cx.has_passed(since, cx.pace.evidence().min(cx.rollout.health_timeout));
        match (&instance.provisioning, phase::unhealthy_reason(instance, self.health, is_fresh)) {
            (Provisioning::Failed(reason), _) => failed(reason.clone()),
            (_, None) => Some(InstancePhase::Done),
            (_, Some(unhealthy_reason)) if cx.has_passed(since, cx.rollout.health_timeout) => {
                failed(format!(
                    "it {unhealthy_reason} after {}",
                    humantime::format_duration(cx.rollout.health_timeout)
                ))
            }
            _ => Some(InstancePhase::Recovering { since, after: InstanceAction::Update, evidence: None }),
        }
    }

    /// Whose turn it is. Nobody's begins unless `may_start`.
    pub(crate) fn pace(
        &mut self,
        cx: &mut Context<'_>,
        observed: &Observations,
        members: &[Member],
        may_start: bool,
    ) -> Result<Pacing, Read> {
        let instances: Vec<_> = members.iter().map(|member| member.instance.clone()).collect();
        self.hear_drains(cx, observed, &instances)?;
        self.count_members(cx, members);
        let candidates = self.waiting(members);
        let starts = if may_start { self.starts(cx, !candidates.is_empty()) } else { Ok(0) };
        let chosen = self.window(cx, observed, &instances, *starts.as_ref().unwrap_or(&0)).choose(candidates);
        Ok(if let Some(then) = self.start_drains(cx, &chosen, &instances) {
            self.count_members(cx, members);
            Pacing::Transition(then)
        } else if chosen.is_empty() {
            self.describe_work(&instances).map_or(Pacing::Idle(starts.err()), Pacing::Wait)
        } else {
            Pacing::Start(chosen.iter().map(|candidate| candidate.instance.vm_id.clone()).collect())
        })
    }

    /// Nothing is in flight, and nothing can be started. `None` if that is because nothing is left.
    pub(crate) fn conclude(
        &mut self,
        cx: &mut Context<'_>,
        members: &[Member],
        held: Option<Transition>,
    ) -> Option<Transition> {
        self.phases.retain(|_, phase| *phase != InstancePhase::Working);
        let waiting: Vec<_> = self.waiting(members).iter().map(|candidate| candidate.instance).collect();
        let then = if self.is_held(cx) {
            self.phases.retain(|_, phase| !phase.is_under_way());
            Some(self.stopping.clone().map_or(Transition::Settled, Transition::Stop))
        } else if held.is_some() || waiting.is_empty() {
            self.blocked_since = None;
            held
        } else {
            let instances: Vec<_> = members.iter().map(|member| member.instance.clone()).collect();
            Some(self.blocked(cx, &instances, &waiting))
        };
        self.count_members(cx, members);
        then
    }

    fn waiting<'a>(&self, members: &'a [Member]) -> Vec<Candidate<'a>> {
        let candidate = |member: &'a Member| match self.phases.get(&member.instance.vm_id) {
            phase @ (None | Some(InstancePhase::Drained)) if member.wants_turn() => Some(Candidate {
                instance: &member.instance,
                step: InstanceAction::Update,
                is_under_way: phase.is_some(),
            }),
            _ => None,
        };
        members.iter().filter_map(candidate).collect()
    }

    fn count_members(&self, cx: &mut Context<'_>, members: &[Member]) {
        let standing = |member: &Member| match (self.phases.get(&member.instance.vm_id), member.skip_reason) {
            (Some(phase), _) => phase.standing(),
            (None, Some(skip_reason)) if member.has_work => InstanceProgress::Skipped(skip_reason),
            (None, _) if member.wants_turn() => InstanceProgress::Pending,
            (None, _) if member.is_in_hand && member.is_unverified => InstanceProgress::InProgress,
            (None, _) => InstanceProgress::Current,
        };
        let listed = members.iter().map(|member| (&member.instance.id, standing(member)));
        let failed = self.failures().map(|(id, reason)| (id, InstanceProgress::Failed(reason)));
        cx.record.counts = counts::count(members.len(), listed.chain(failed));
    }
}
