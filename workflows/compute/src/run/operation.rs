//! One call to Azure, from the intent to make it to the end of its long-running operation.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::error::PortError;
use super::retry::{PollPolicy, retry_at};
use crate::ports::{ArmError, ErrorClass, Operation, OperationStatus};

/// How long an operation may run where the request sets no limit. Extensions can add two hours to the 40 minutes that
/// Azure allows for provisioning:
/// <https://github.com/MicrosoftDocs/azure-compute-docs/blob/main/articles/virtual-machines/custom-data.md>
pub(crate) const LONGEST_OPERATION: Duration = Duration::from_hours(3);

/// Each call in flight keeps a polling URL of up to 4 KB in the checkpoint. Instances that become ready while
/// there is no room share the next call.
pub(crate) const MAX_CALLS_IN_FLIGHT: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "watch", rename_all = "snake_case")]
pub(crate) enum OperationState {
    /// The call is about to be sent. Found in a checkpoint, this means that the sender died.
    Intended,
    /// Azure accepted the call, and is next polled `at` this time.
    Polling { operation: Operation, at: Timestamp },
    /// Azure accepted the call and gave no usable polling URL, so only the resource can show how it goes.
    #[serde(rename = "blind")]
    Unpollable { since: Timestamp },
    /// The reply was lost, so Azure may or may not have accepted the call.
    Lost { since: Timestamp },
    /// The operation is over, with its error if it failed.
    Ended { error: Option<ArmError> },
}

impl OperationState {
    /// The state after a call's reply, or the error if the call certainly had no effect.
    pub fn from_reply(
        reply: &Result<OperationStatus, PortError>,
        poll: PollPolicy,
        now: Timestamp,
    ) -> Result<Self, &PortError> {
        match reply {
            Ok(status) => Ok(Self::from_status(status.clone(), poll, now)),
            Err(error) if error.class() == ErrorClass::OutcomeUnknown => Ok(Self::Lost { since: now }),
            Err(error) => Err(error),
        }
    }

    fn from_status(status: OperationStatus, poll: PollPolicy, now: Timestamp) -> Self {
        match status {
            OperationStatus::Running { operation: Some(operation), retry_after } => {
                Self::Polling { operation, at: retry_at(now, retry_after, poll.interval) }
            }
            OperationStatus::Running { operation: None, .. } => Self::Unpollable { since: now },
            OperationStatus::Succeeded => Self::Ended { error: None },
            OperationStatus::Failed(error) => Self::Ended { error: Some(error) },
        }
    }

    /// The state after a poll of `operation`.
    pub fn from_poll(
        operation: Operation,
        answer: Result<OperationStatus, ArmError>,
        poll: PollPolicy,
        now: Timestamp,
    ) -> Self {
        match answer {
            Ok(status) => Self::from_status(status, poll, now),
            // The URL has expired or we may not read it, which says nothing about the operation.
            Err(error) if error.class == ErrorClass::Permanent => Self::Unpollable { since: now },
            Err(error) => Self::Polling { operation, at: retry_at(now, error.retry_after, poll.interval) },
        }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Ended { .. })
    }

    /// Since when only the resource itself can show what the call did.
    pub fn unknown_since(&self) -> Option<Timestamp> {
        if let Self::Lost { since } | Self::Unpollable { since } = self { Some(*since) } else { None }
    }

    pub fn next_poll(&self) -> Option<Timestamp> {
        if let Self::Polling { at, .. } = self { Some(*at) } else { None }
    }
}
