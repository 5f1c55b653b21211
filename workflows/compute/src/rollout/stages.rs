//! How many instances may start: first the canary, and the rest only after its soak and approval.

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{HealthRule, HealthSource, Window};
use serde::{Deserialize, Serialize};

use super::budget::Candidate;
use super::member::{Member, Work};
use super::{Inputs, Progress};
use crate::run::Waiting;

/// This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "gate", rename_all = "snake_case")]
pub(super) enum Stage {
    /// Too few canaries are healthy. One that is gone, or fails within `max_failed`, is replaced by another instance.
    Canary,
    /// The canaries are healthy, and must stay so through the soak and the wait for approval.
    Soaking { since: Timestamp },
    #[serde(rename = "open")]
    Remainder,
}

/// What the stage and the rules allow just now. Instances that are already in progress go on regardless.
#[derive(Debug)]
pub(super) enum Allowance {
    /// Up to this many more instances may start.
    Start(usize),
    Wait(Waiting, Timestamp),
    AwaitApproval(Approval),
}

/// Why a run needs a person's approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Approval {
    Required,
    /// Nothing but a person can say whether the canary serves.
    NoHealthSignal,
}

impl Allowance {
    pub fn starts(&self) -> usize {
        if let Self::Start(count) = self { *count } else { 0 }
    }
}

impl Progress {
    /// Moves to the next stage if it is time. `waiting` holds the instances that are waiting for a call.
    pub(super) fn allowance(
        &mut self,
        inputs: Inputs<'_>,
        members: &[Member<'_>],
        waiting: &[Candidate<'_, '_>],
    ) -> Allowance {
        let Inputs { rules, now, .. } = inputs;
        let has_more = !waiting.is_empty() || inputs.holds_growth;
        let done = self.proven(members).count();
        let in_progress = self.phases.values().filter(|phase| phase.is_in_progress()).count();
        let unstarted =
            waiting.iter().filter(|it| !it.is_in_progress && it.member.work != Work::Removal).count();
        // However many canaries a request asks for, it cannot leave nothing to approve.
        let all_but_one = (done + in_progress + unstarted).saturating_sub(1).max(1);
        let canaries = if rules.require_approval { rules.canary.min(all_but_one) } else { rules.canary };
        // A plan with no canary is refused where nothing reports health, but work can turn up after the plan.
        let is_blind = self.health == HealthSource::None
            && rules.health != HealthRule::Running
            && !(inputs.is_rollback || inputs.is_approved)
            && members.iter().all(|member| member.instance.health.is_none());
        if is_blind && unstarted > 0 && self.stage == Stage::Remainder {
            self.stage = Stage::Canary;
        }
        let canaries = canaries.max(usize::from(is_blind));
        // A set may have fewer instances to roll than there are to be canaries.
        let needs_new_canary = inputs.holds_growth && done == 0 && self.failures().next().is_none();
        let has_canaries = done >= canaries || (unstarted + in_progress == 0 && !needs_new_canary);
        self.stage = match self.stage {
            Stage::Canary if has_canaries => Stage::Soaking { since: now },
            Stage::Soaking { .. } if !has_canaries => Stage::Canary,
            stage => stage,
        };
        // Creation and plain growth change no instance, and so have no canary.
        if let Stage::Soaking { since } = self.stage
            && (has_more || !self.only_verifies)
        {
            let until = after(since, rules.canary_soak);
            if done > 0 && canaries > 0 && now < until {
                return Allowance::Wait(Waiting::CanarySoak { until }, until.min(self.next_poll_at));
            } else if let Some(approval) = self.missing_approval(inputs, members, has_more) {
                return Allowance::AwaitApproval(approval);
            } else if has_more {
                self.stage = Stage::Remainder;
            }
        }

        let is_deferred = |member: &Member<'_>| {
            member.work == Work::Deferred && self.phase(&member.instance.vm_id).is_none()
        };
        if has_more && let Some(opens_at) = Window::next_opening(&rules.window, now) {
            Allowance::Wait(Waiting::MaintenanceWindow, opens_at)
        } else if !has_more && members.iter().any(is_deferred) {
            Allowance::Wait(Waiting::ProtectionLifted, after(now, inputs.poll.grace_period()))
        } else if self.stage == Stage::Remainder {
            Allowance::Start(usize::MAX)
        } else {
            Allowance::Start(canaries.saturating_sub(done + in_progress))
        }
    }

    fn missing_approval(
        &self,
        inputs: Inputs<'_>,
        members: &[Member<'_>],
        has_more: bool,
    ) -> Option<Approval> {
        let needs_signal = inputs.rules.health != HealthRule::Running && !inputs.is_rollback;
        let reports: Vec<_> = self.proven(members).map(|member| member.instance.health.is_some()).collect();
        if inputs.is_approved {
            None
        } else if needs_signal && !reports.is_empty() && !reports.contains(&true) {
            Some(Approval::NoHealthSignal)
        } else if has_more && inputs.rules.require_approval {
            Some(Approval::Required)
        } else {
            None
        }
    }
}
