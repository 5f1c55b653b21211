//! An instance's turn, in a watcher's words.

use super::Roll;
use super::turn::Turn;
use crate::{InstanceAction, InstanceState, VmId};

impl Roll {
    /// With the reason for a failure or a skip. `None` if the roll has not started the instance.
    pub(crate) fn stage_of(&self, vm: &VmId) -> Option<(InstanceState, Option<&str>)> {
        let doing = |step| {
            if step == InstanceAction::Update { InstanceState::Updating } else { InstanceState::Reimaging }
        };
        Some(match self.turns.get(vm)? {
            Turn::Draining { .. } | Turn::Drained => (InstanceState::Draining, None),
            Turn::Due { step, .. } => (doing(*step), None),
            Turn::Called { flight, .. } => {
                (doing(self.flights.iter().find(|other| other.number == *flight)?.step), None)
            }
            Turn::Working => (InstanceState::Updating, None),
            Turn::Recovering { .. } => (InstanceState::Recovering, None),
            Turn::Done => (InstanceState::Done, None),
            Turn::Skipped { reason } => (InstanceState::Skipped, Some(reason)),
            Turn::Failed { reason, .. } => (InstanceState::Failed, Some(reason)),
        })
    }
}
