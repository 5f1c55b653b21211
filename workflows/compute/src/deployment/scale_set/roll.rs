//! An instance's turn, in a watcher's words.

use crate::ports::{InstanceAction, VmId};
use crate::rollout::{InstancePhase, Roll};
use crate::service::instances::InstanceState;

impl Roll {
    /// With the reason for a failure or a skip. `None` if the roll has not started the instance.
    pub(crate) fn stage_of(&self, vm: &VmId) -> Option<(InstanceState, Option<&str>)> {
        let doing = |step| {
            if step == InstanceAction::Update { InstanceState::Updating } else { InstanceState::Reimaging }
        };
        Some(match self.phases.get(vm)? {
            InstancePhase::Draining { .. } | InstancePhase::Drained => (InstanceState::Draining, None),
            InstancePhase::Due { step, .. } => (doing(*step), None),
            InstancePhase::Called { call, .. } => {
                (doing(self.calls.iter().find(|other| other.number == *call)?.step), None)
            }
            InstancePhase::Working => (InstanceState::Updating, None),
            InstancePhase::Recovering { .. } => (InstanceState::Recovering, None),
            InstancePhase::Done => (InstanceState::Done, None),
            InstancePhase::Skipped { reason } => (InstanceState::Skipped, Some(reason)),
            InstancePhase::Failed { reason, .. } => (InstanceState::Failed, Some(reason)),
        })
    }
}
