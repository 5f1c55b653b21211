//! One instance's way through a rollout.
//!
//! ```text
//! (pending) ─► [Checking ─► Checked] ─► calls ─► Recovering ─► [Verifying] ─► Done ◄─► Relapsed
//!                  └─► Skipped            └──────────┴──────────────┴───► Failed ◄───────┘
//!
//! The calls of a scale set:  Called(update) ─► Due(reimage) ─► Called(reimage); one with no effect is Due again
//! The calls of a group:      Working
//! ```

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::evidence::Evidence;
use crate::ports::{ChangeMarkers, Instance, InstanceAction, InstanceId};

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "turn", rename_all = "snake_case")]
pub(crate) enum InstancePhase {
    /// The instance has its place in the budget, and must pass its checks before it is taken down.
    #[serde(rename = "draining")]
    Checking {
        since: Timestamp,
        /// It was down when it was chosen, so no check holds it back.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        was_down: bool,
    },
    /// The checks have passed, and the instance needs its first call.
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
        /// Once the instance has reported unhealthy.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        report: Option<BadReport>,
    },
    /// The instance is healthy, and keeps its place in the budget until it has passed its `after_instance` checks.
    Verifying { since: Timestamp },
    /// The instance has the change, and has been seen healthy. It is watched until the run ends.
    Done,
    /// The instance was done, and is unhealthy now. Nothing starts until it has recovered or failed.
    Relapsed {
        since: Timestamp,
        report: BadReport,
        /// If it was `Verifying`, and so is to be again.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        verifying_since: Option<Timestamp>,
    },
    /// The instance's check timed out, and the rules say to leave it alone.
    Skipped { reason: String },
    /// The id is kept so that the failure can be named after the instance has been deleted.
    Failed { id: InstanceId, reason: String },
}

/// What is kept of an instance that reports unhealthy, in case somebody deletes or repairs it before it has failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BadReport {
    pub id: InstanceId,
    pub markers: ChangeMarkers,
}

impl BadReport {
    pub fn of(instance: &Instance) -> Self {
        Self { id: instance.id.clone(), markers: instance.markers.clone() }
    }
}

impl InstancePhase {
    pub fn recovering(since: Timestamp, after: InstanceAction, evidence: Option<Evidence>) -> Self {
        Self::Recovering { since, after, evidence, report: None }
    }

    pub fn bad_report(&self) -> Option<&BadReport> {
        match self {
            Self::Recovering { report, .. } => report.as_ref(),
            Self::Relapsed { report, .. } => Some(report),
            _ => None,
        }
    }

    /// When the instance turned healthy, if it has yet to pass its `after_instance` checks.
    pub fn verifying_since(&self) -> Option<Timestamp> {
        match self {
            Self::Verifying { since } => Some(*since),
            Self::Relapsed { verifying_since, .. } => *verifying_since,
            _ => None,
        }
    }

    pub fn skip_reason(&self) -> Option<&str> {
        if let Self::Skipped { reason } = self { Some(reason) } else { None }
    }

    pub fn is_in_progress(&self) -> bool {
        !matches!(self, Self::Done | Self::Skipped { .. } | Self::Failed { .. })
    }

    /// Whether the instance counts as out of service, however healthy it looks.
    pub fn uses_budget(&self) -> bool {
        matches!(
            self,
            Self::Checking { .. }
                | Self::Called { .. }
                | Self::Working
                | Self::Recovering { .. }
                | Self::Verifying { .. }
                | Self::Relapsed { .. }
        )
    }

    pub fn call(&self) -> Option<u32> {
        if let Self::Called { call, .. } = self { Some(*call) } else { None }
    }
}
