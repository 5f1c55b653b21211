//! How many instances may start: first the canary, and the rest only after its soak and approval.

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::Window;
use serde::{Deserialize, Serialize};

use super::member::{Member, Work};
use super::phase::InstancePhase;
use super::{Inputs, Progress};
use crate::run::Waiting;

/// This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "gate", rename_all = "snake_case")]
pub(super) enum Stage {
    /// Too few canaries are healthy. One that fails within `max_failed` is replaced by another instance.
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
    AwaitApproval,
}

impl Allowance {
    pub fn starts(&self) -> usize {
        if let Self::Start(count) = self { *count } else { 0 }
    }
}

impl Progress {
    /// Moves to the next stage if it is time. `has_more` says whether any instance is waiting for a call.
    pub(super) fn allowance(
        &mut self,
        inputs: Inputs<'_>,
        members: &[Member<'_>],
        has_more: bool,
    ) -> Allowance {
        let Inputs { rules, now, .. } = inputs;
        let done = self.phases.values().filter(|phase| **phase == InstancePhase::Done).count();
        let in_progress = self.phases.values().filter(|phase| phase.is_in_progress()).count();
        // A set may have fewer instances to roll than there are to be canaries.
        let has_canaries = done >= rules.canary || (!has_more && in_progress == 0);
        self.stage = match self.stage {
            Stage::Canary if has_canaries => Stage::Soaking { since: now },
            Stage::Soaking { .. } if !has_canaries => Stage::Canary,
            stage => stage,
        };
        if let Stage::Soaking { since } = self.stage {
            let until = after(since, rules.canary_soak);
            if done > 0 && rules.canary > 0 && now < until {
                return Allowance::Wait(Waiting::CanarySoak { until }, until.min(self.next_poll_at));
            } else if has_more && rules.require_approval && !inputs.is_approved {
                return Allowance::AwaitApproval;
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
            Allowance::Start(rules.canary.saturating_sub(done + in_progress))
        }
    }
}
