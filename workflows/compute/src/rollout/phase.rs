//! One instance's way through a rollout.
//!
//! ```text
//! (pending) ─► [Checking ─► Checked] ─► calls ─► Recovering ─► Done
//!                  └─► Skipped            └──────────┴──────────┴─► Failed
//!
//! The calls of a scale set:  Called(update) ─► Due(reimage) ─► Called(reimage); one with no effect is Due again
//! The calls of a group:      Working
//! ```

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::evidence::Evidence;
use super::failure::Failure;
use crate::ports::{InstanceAction, InstanceId};

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "turn", rename_all = "snake_case")]
pub(crate) enum InstancePhase {
    /// The instance has its place in the budget, and must pass its check before it is taken down.
    #[serde(rename = "draining")]
    Checking { since: Timestamp },
    /// The check has passed, and the instance needs its first call.
    #[serde(rename = "drained")]
    Checked,
    /// The instance needs another call. `tries` calls of this action have had no effect.
    Due {
        #[serde(rename = "step")]
        action: InstanceAction,
        tries: u8,
    },
    /// The call of this number is in flight.
    Called {
        #[serde(rename = "flight")]
        call: u32,
        tries: u8,
        #[serde(rename = "witness")]
        evidence: Evidence,
    },
    /// A group's VM, from the first of the calls that its change takes to the end of the last.
    Working,
    /// Azure has finished, and the instance has yet to be seen healthy.
    Recovering {
        since: Timestamp,
        after: InstanceAction,
        /// `None` for a group's VM, and for an instance that an earlier run changed.
        #[serde(rename = "witness")]
        evidence: Option<Evidence>,
    },
    /// The instance has the change, and has been seen healthy.
    Done,
    /// The instance's check timed out, and the rules say to leave it alone.
    Skipped { reason: String },
    /// The id is kept so that the failure can be named after the instance has been deleted.
    Failed { id: InstanceId, reason: String },
}

impl InstancePhase {
    pub fn failed(id: &InstanceId, failure: &Failure) -> Self {
        Self::Failed { id: id.clone(), reason: failure.to_string() }
    }

    pub fn is_in_progress(&self) -> bool {
        !matches!(self, Self::Done | Self::Skipped { .. } | Self::Failed { .. })
    }

    /// Whether the instance counts as out of service, however healthy it looks.
    pub fn uses_budget(&self) -> bool {
        matches!(self, Self::Checking { .. } | Self::Called { .. } | Self::Working | Self::Recovering { .. })
    }

    pub fn call(&self) -> Option<u32> {
        if let Self::Called { call, .. } = self { Some(*call) } else { None }
    }
}
