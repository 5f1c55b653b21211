//! Turns for the VMs of a group. The group makes the calls; the roll says whose turn it is, and how it went.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rollset_spec::Live;
use serde_json::Value;

use super::Roll;
use super::gate::Gate;
use super::review::review_canary;
use super::turn::{self, Turn};
use super::window::Candidate;
use crate::decide::tally::{self, Standing};
use crate::decide::{Cx, Stop, Then};
use crate::state::Hold;
use crate::view::{Read, View};
use crate::{Instance, InstanceAction, InstanceId, Provisioning, VmId};

/// One VM of a group.
#[expect(clippy::struct_excessive_bools, reason = "each is a separate finding, and all can hold at once")]
pub(in crate::decide) struct Member {
    pub instance: Instance,
    /// It needs a turn, for a change that may take it out of service.
    pub lacks_change: bool,
    pub excuse: Option<&'static str>,
    /// Some write is wanted for it, its NIC or its disks.
    pub has_work: bool,
    /// Azure is or may be working on one of those.
    pub is_in_hand: bool,
    pub is_unproven: bool,
}

pub(in crate::decide) enum Pacing {
    Then(Then),
    /// These may be taken down now.
    Start(BTreeSet<VmId>),
    /// For a drain or for good health.
    Wait(String),
    /// The roll has nothing in hand. With what holds back those that are left, if it is not the budget.
    Idle(Option<Then>),
}

impl Member {
    fn wants_turn(&self) -> bool {
        self.lacks_change && self.excuse.is_none()
    }
}

impl Roll {
    pub(in crate::decide) fn of_group(now: Timestamp) -> Self {
        // A group has no model of its own in Azure, and so nothing that a set's would tell.
        Self::new(&Live::new(Value::Null), now)
    }

    pub(in crate::decide) fn next_look(&self) -> Timestamp {
        self.look_at
    }

    pub(in crate::decide) fn look_again_at(&mut self, time: Timestamp) {
        self.look_at = time;
    }

    /// Whether nothing new is to be started.
    pub(in crate::decide) fn is_held(&self, cx: &Cx<'_>) -> bool {
        self.stopping.is_some() || cx.hold.is_some()
    }

    pub(in crate::decide) fn stop(&mut self, stop: Stop) {
        self.stopping.get_or_insert(stop);
    }

    pub(in crate::decide) fn is_working_on(&self, vm: &VmId) -> bool {
        self.turns.get(vm) == Some(&Turn::Working)
    }

    pub(in crate::decide) fn has_given_up_on(&self, vm: &VmId) -> bool {
        matches!(self.turns.get(vm), Some(Turn::Failed { .. }))
    }

    /// Says whether the turn is new.
    pub(in crate::decide) fn open_turn(&mut self, vm: VmId) -> bool {
        self.blocked_since = None;
        self.turns.insert(vm, Turn::Working) != Some(Turn::Working)
    }

    /// The call that opened the turn did nothing, so the budget must be asked again.
    pub(in crate::decide) fn withdraw_turn(&mut self, vm: &VmId) {
        self.turns.remove(vm);
    }

    pub(in crate::decide) fn fail_turn(&mut self, cx: &Cx<'_>, vm: VmId, name: &str, reason: String) {
        if !self.has_given_up_on(&vm) {
            self.turns.insert(vm, Turn::Failed { id: InstanceId(name.to_owned()), reason });
        }
        self.stop_on_failure(cx);
    }

    /// Moves each turn on. Returns the VMs that have just proved healthy, or have just failed to.
    pub(in crate::decide) fn review_members(
        &mut self,
        cx: &mut Cx<'_>,
        members: &[Member],
    ) -> Vec<(VmId, bool)> {
        let listed: BTreeSet<_> = members.iter().map(|member| &member.instance.vm_id).collect();
        self.turns.retain(|vm, turn| listed.contains(vm) || !turn.is_under_way());
        let mut verdicts = Vec::new();
        for member in members {
            let vm = &member.instance.vm_id;
            let before = self.turns.remove(vm);
            let turn = self.review_member(cx, member, before.clone());
            if turn != before && matches!(turn, Some(Turn::Done | Turn::Failed { .. })) {
                verdicts.push((vm.clone(), turn == Some(Turn::Done)));
            }
            self.turns.extend(turn.map(|turn| (vm.clone(), turn)));
        }
        self.stop_on_failure(cx);
        self.give_up_what_is_not_wanted(cx);
        self.count_members(cx, members);
        verdicts
    }

    fn review_member(&self, cx: &mut Cx<'_>, member: &Member, turn: Option<Turn>) -> Option<Turn> {
        let instance = &member.instance;
        let is_settled = !member.has_work && !member.is_in_hand;
        // There is no sense in making a VM from a model that is about to be withdrawn.
        let is_preempted = matches!(cx.hold, Some(Hold::Cancel(Some(_))));
        let since = match turn {
            Some(Turn::Working) if member.is_in_hand => return turn,
            Some(Turn::Working | Turn::Recovering { .. }) if member.excuse.is_some() => return None,
            Some(Turn::Working) if member.has_work => return turn.filter(|_| !is_preempted),
            Some(Turn::Draining { .. } | Turn::Drained) => return turn.filter(|_| member.wants_turn()),
            // Somebody has changed it back.
            Some(Turn::Done | Turn::Recovering { .. }) if member.lacks_change => return None,
            Some(Turn::Done) if self.gate != Gate::Open && !member.is_in_hand => {
                return Some(review_canary(cx, instance));
            }
            Some(Turn::Recovering { since, .. }) => since,
            Some(Turn::Working) => cx.now,
            None if member.is_unproven && is_settled && member.excuse.is_none() => cx.now,
            other => return other,
        };
        let failed = |reason| Some(Turn::Failed { id: instance.id.clone(), reason });
        // A change need not restart anything, so the reading from before it may be the only one there is.
        let is_fresh = instance.has_reading_since_work()
            || cx.has_passed(since, cx.pace.evidence().min(cx.rollout.health_timeout));
        match (&instance.provisioning, turn::ailment(instance, self.health, is_fresh)) {
            (Provisioning::Failed(reason), _) => failed(reason.clone()),
            (_, None) => Some(Turn::Done),
            (_, Some(ailment)) if cx.has_passed(since, cx.rollout.health_timeout) => failed(format!(
                "it {ailment} after {}",
                humantime::format_duration(cx.rollout.health_timeout)
            )),
            _ => Some(Turn::Recovering { since, after: InstanceAction::Update, witness: None }),
        }
    }

    /// Whose turn it is. Nobody's begins unless `may_start`.
    pub(in crate::decide) fn pace(
        &mut self,
        cx: &mut Cx<'_>,
        view: &View,
        members: &[Member],
        may_start: bool,
    ) -> Result<Pacing, Read> {
        let instances: Vec<_> = members.iter().map(|member| member.instance.clone()).collect();
        self.hear_drains(cx, view, &instances)?;
        self.count_members(cx, members);
        let candidates = self.waiting(members);
        let starts = if may_start { self.starts(cx, !candidates.is_empty()) } else { Ok(0) };
        let chosen = self.window(cx, view, &instances, *starts.as_ref().unwrap_or(&0)).choose(candidates);
        Ok(if let Some(then) = self.start_drains(cx, &chosen, &instances) {
            self.count_members(cx, members);
            Pacing::Then(then)
        } else if chosen.is_empty() {
            self.describe_work(&instances).map_or(Pacing::Idle(starts.err()), Pacing::Wait)
        } else {
            Pacing::Start(chosen.iter().map(|candidate| candidate.instance.vm_id.clone()).collect())
        })
    }

    /// Nothing is in flight, and nothing can be started. `None` if that is because nothing is left.
    pub(in crate::decide) fn conclude(
        &mut self,
        cx: &mut Cx<'_>,
        members: &[Member],
        held: Option<Then>,
    ) -> Option<Then> {
        self.turns.retain(|_, turn| *turn != Turn::Working);
        let waiting: Vec<_> = self.waiting(members).iter().map(|candidate| candidate.instance).collect();
        let then = if self.is_held(cx) {
            self.turns.retain(|_, turn| !turn.is_under_way());
            Some(self.stopping.clone().map_or(Then::Settled, Then::Stop))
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
        let candidate = |member: &'a Member| match self.turns.get(&member.instance.vm_id) {
            turn @ (None | Some(Turn::Drained)) if member.wants_turn() => Some(Candidate {
                instance: &member.instance,
                step: InstanceAction::Update,
                is_under_way: turn.is_some(),
            }),
            _ => None,
        };
        members.iter().filter_map(candidate).collect()
    }

    fn count_members(&self, cx: &mut Cx<'_>, members: &[Member]) {
        let standing = |member: &Member| match (self.turns.get(&member.instance.vm_id), member.excuse) {
            (Some(turn), _) => turn.standing(),
            (None, Some(excuse)) if member.has_work => Standing::Skipped(excuse),
            (None, _) if member.wants_turn() => Standing::Pending,
            (None, _) if member.is_in_hand && member.is_unproven => Standing::InProgress,
            (None, _) => Standing::Current,
        };
        let listed = members.iter().map(|member| (&member.instance.id, standing(member)));
        let failed = self.failures().map(|(id, reason)| (id, Standing::Failed(reason)));
        cx.report.tally = tally::count(members.len(), listed.chain(failed));
    }
}
