//! Following one call to Azure from its intent to its end.

use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::after;
use serde::{Deserialize, Serialize};

use crate::deployment::context::PollPolicy;
use crate::deployment::observations::{Observations, Read};
use crate::ports::{ArmError, ErrorClass, Operation, OperationStatus};

/// What is known of a call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "watch", rename_all = "snake_case")]
pub(crate) enum OperationState {
    /// It is about to be sent. Found in a checkpoint, it means that the sender died.
    Intended,
    /// Azure took it, and can be asked.
    Polling { operation: Operation, at: Timestamp },
    /// Azure took it, and only the resource can tell how it goes.
    #[serde(rename = "blind")]
    Unpollable { since: Timestamp },
    /// Azure may or may not have taken it.
    Lost { since: Timestamp },
    /// Azure has finished with it.
    Ended { error: Option<ArmError> },
}

impl OperationState {
    /// What a reply says of its call, or the error if the call certainly did nothing.
    pub fn begin(
        outcome: &Result<OperationStatus, ArmError>,
        pace: PollPolicy,
        now: Timestamp,
    ) -> Result<Self, &ArmError> {
        match outcome {
            Ok(progress) => Ok(Self::from_progress(progress.clone(), pace, now)),
            Err(error) if error.class == ErrorClass::OutcomeUnknown => Ok(Self::Lost { since: now }),
            Err(error) => Err(error),
        }
    }

    fn from_progress(progress: OperationStatus, pace: PollPolicy, now: Timestamp) -> Self {
        match progress {
            OperationStatus::Running { operation: Some(operation), retry_after } => {
                Self::Polling { operation, at: after(now, pace.wait(retry_after)) }
            }
            OperationStatus::Running { operation: None, .. } => Self::Unpollable { since: now },
            OperationStatus::Succeeded => Self::Ended { error: None },
            OperationStatus::Failed(error) => Self::Ended { error: Some(error) },
        }
    }

    /// Polls, if it is time to. What was seen of Azure before the call ended is forgotten.
    pub fn refresh(
        &mut self,
        observed: &mut Observations,
        pace: PollPolicy,
        now: Timestamp,
    ) -> Result<(), Read> {
        let Self::Polling { operation, at } = self else { return Ok(()) };
        if *at > now {
            return Ok(());
        }
        match observed.take_poll(operation)? {
            Ok(progress) => *self = Self::from_progress(progress, pace, now),
            // The URL has expired or we may not read it, which says nothing about the operation.
            Err(error) if error.class == ErrorClass::Permanent => *self = Self::Unpollable { since: now },
            Err(error) => *at = after(now, pace.wait(error.retry_after)),
        }
        if matches!(self, Self::Ended { .. }) {
            observed.forget_azure();
        }
        Ok(())
    }

    pub fn next_poll(&self) -> Option<Timestamp> {
        match self {
            Self::Polling { at, .. } => Some(*at),
            _ => None,
        }
    }
}

/// How long an operation may run where the request sets no limit. Azure allows 40 minutes for provisioning
/// and up to two hours for extensions.
pub(crate) const LONGEST_OPERATION: Duration = Duration::from_hours(3);
