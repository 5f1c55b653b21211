//! Why an instance has failed.

use std::fmt;
use std::time::Duration;

use crate::ports::{ArmError, InstanceAction, Unhealthy};
use crate::run::LONGEST_OPERATION;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// Azure shows the instance as failed, with the error of the operation if that has ended with one.
    Provisioning {
        reason: String,
        operation: Option<ArmError>,
    },
    Operation(ArmError),
    OperationTimeout(InstanceAction),
    NoEffect {
        action: InstanceAction,
        tries: u8,
        error: Option<ArmError>,
    },
    WrongImage {
        image: String,
        after: InstanceAction,
    },
    /// A group's VM has no single action to name.
    HealthTimeout {
        problem: Unhealthy,
        timeout: Duration,
        after: Option<InstanceAction>,
    },
    CanaryTurnedUnhealthy(Unhealthy),
    /// A write to a group's VM, or to its NIC or disks.
    ResourceCall {
        doing: String,
        error: ArmError,
    },
    /// A group's VM was created from the spec, and still differs from it.
    NotAsCreated,
}

impl Failure {
    /// The failure without Azure's messages, which are long, and much the same when many instances fail.
    pub fn brief(&self) -> String {
        match self {
            Self::Provisioning { reason, .. } => reason.split(':').next().unwrap_or_default().to_owned(),
            Self::Operation(error) => error.code.clone(),
            Self::NoEffect { action, tries, .. } => format!("its {action} had no effect in {tries} tries"),
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use humantime::format_duration;
        match self {
            Self::Provisioning { reason, operation: Some(error) } if !reason.contains(&error.code) => {
                write!(f, "{reason} ({error})")
            }
            Self::Provisioning { reason, .. } => write!(f, "{reason}"),
            Self::Operation(error) => write!(f, "{error}"),
            Self::OperationTimeout(action) => {
                write!(f, "its {action} has not ended in {}", format_duration(LONGEST_OPERATION))
            }
            Self::NoEffect { error: Some(error), .. } => write!(f, "{}: {error}", self.brief()),
            Self::NoEffect { error: None, .. } => write!(f, "{}: no reply", self.brief()),
            Self::WrongImage { image, after } => write!(f, "it has the image {image} after its {after}"),
            Self::HealthTimeout { problem, timeout, after: Some(action) } => {
                write!(f, "it {problem} {} after its {action}", format_duration(*timeout))
            }
            Self::HealthTimeout { problem, timeout, after: None } => {
                write!(f, "it {problem} after {}", format_duration(*timeout))
            }
            Self::CanaryTurnedUnhealthy(problem) => write!(f, "it was healthy, and now {problem}"),
            Self::ResourceCall { doing, error } => write!(f, "{doing} failed with {error}"),
            Self::NotAsCreated => write!(f, "it was made from the spec, and Azure reports something else"),
        }
    }
}
