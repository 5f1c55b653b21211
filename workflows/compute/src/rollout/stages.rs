//! What stands between the canary and the rest of the set.

use jiff::Timestamp;
use rollset_engine::after;
use serde::{Deserialize, Serialize};

use super::Roll;
use super::phase::InstancePhase;
use crate::deployment::context::{Context, Transition};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "gate", rename_all = "snake_case")]
pub(crate) enum Gate {
    /// Too few canaries are healthy. One that fails within `max_failed` is replaced by another.
    Canary,
    /// They are healthy, and must stay so through the soak and the wait for approval.
    Soaking {
        since: Timestamp,
    },
    Open,
}

impl Gate {
    pub fn restart(&mut self) {
        if *self != Self::Open {
            *self = Self::Canary;
        }
    }
}

impl Roll {
    /// How many more instances may be started, or else what the roll is to wait for once it is still.
    pub(crate) fn starts(&mut self, cx: &Context<'_>, has_more: bool) -> Result<usize, Transition> {
        if self.stopping.is_some() || cx.hold.is_some() {
            return Ok(0);
        }
        let rollout = cx.rollout;
        let done = self.phases.values().filter(|phase| **phase == InstancePhase::Done).count();
        let under_way = self.phases.values().filter(|phase| phase.is_under_way()).count();
        // A set may have fewer instances to roll than there are to be canaries.
        let has_canaries = done >= rollout.canary || (!has_more && under_way == 0);
        self.gate = match self.gate {
            Gate::Canary if has_canaries => Gate::Soaking { since: cx.now },
            Gate::Soaking { .. } if !has_canaries => Gate::Canary,
            gate => gate,
        };
        if let Gate::Soaking { since } = self.gate {
            let end = after(since, rollout.canary_soak);
            if done > 0 && rollout.canary > 0 && cx.now < end {
                return Err(Transition::Wait {
                    what: format!("the canary to stay healthy until {end:.0}"),
                    until: self.next_poll_at.min(end),
                });
            } else if has_more && rollout.require_approval && !cx.progress.approved {
                return Err(Transition::AwaitApproval);
            } else if has_more {
                self.gate = Gate::Open;
            }
        }
        if let Some(wait) = cx.wait_for_window().filter(|_| has_more) {
            return Err(wait);
        } else if !has_more && cx.record.counts.pending > 0 {
            let what = "the protection to be lifted from the instances that are left".to_owned();
            return Err(Transition::Wait { what, until: after(cx.now, cx.pace.evidence()) });
        }
        Ok(if self.gate == Gate::Open { usize::MAX } else { rollout.canary.saturating_sub(done + under_way) })
    }
}
