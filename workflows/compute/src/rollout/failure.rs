//! Why an instance has failed.

use std::fmt;
use std::time::Duration;

use crate::ports::{ArmError, InstanceAction, Unhealthy, is_platform_fault};
use crate::run::LONGEST_OPERATION;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// Azure shows the instance as failed, with the error of the operation if that has ended with one.
    Provisioning { reason: String, operation: Option<ArmError> },
    /// The call's operation ended with this error.
    Operation(ArmError),
    /// The call's operation has run for too long.
    OperationTimeout(InstanceAction),
    /// No try at the action has left any sign on the instance.
    NoEffect { action: InstanceAction, tries: u8, error: Option<ArmError> },
    /// The action has ended, and the instance has another image than the goal's.
    WrongImage { image: String, after: InstanceAction },
    /// The instance was not healthy within `health_timeout`. A group's VM has no single action to name.
    HealthTimeout { problem: Unhealthy, timeout: Duration, after: Option<InstanceAction> },
    /// The instance had passed its health check, and then fell out of service and stayed so.
    Relapsed(Unhealthy),
    /// The instance was healthy, and failed an `after_instance` check.
    Check { name: String, reason: String },
    /// The instance reported unhealthy, and then somebody removed it, as automatic repairs do.
    Deleted,
    /// The instance reported unhealthy, and then somebody gave it a new disk.
    Repaired,
    /// The instance was unhealthy when its run was cancelled.
    LeftUnhealthy,
    /// A write to a group's VM, or to its NIC or disks, has failed.
    ResourceCall { doing: String, error: ArmError },
    /// A group's VM was created from the spec, and still differs from it.
    NotAsCreated,
}

impl Failure {
    /// Azure's code, if the call kept failing for a fault of Azure's own.
    pub fn platform_fault(&self) -> Option<&str> {
        let Self::NoEffect { error: Some(error), .. } = self else { return None };
        is_platform_fault(&error.code).then_some(&error.code)
    }

    /// The failure without Azure's messages, which are long, and much the same when many instances fail.
    pub fn brief(&self) -> String {
        match self {
            Self::Provisioning { reason, .. } => reason.split(':').next().unwrap_or_default().to_owned(),
            Self::Operation(error) => error.code.clone(),
            Self::NoEffect { action, tries, .. } => format!("its {action} had no effect in {tries} tries"),
            Self::Check { name, .. } => format!("it did not pass the check {name}"),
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
            Self::Relapsed(problem) => write!(f, "it was healthy, and now {problem}"),
            Self::Check { name, reason } => write!(f, "it did not pass the check {name}: {reason}"),
            Self::Deleted => write!(f, "it reported unhealthy, and was then deleted"),
            Self::Repaired => write!(f, "it reported unhealthy, and was then repaired"),
            Self::LeftUnhealthy => {
                write!(f, "it had the change and was unhealthy when the run was cancelled")
            }
            Self::ResourceCall { doing, error } => write!(f, "{doing} failed with {error}"),
            Self::NotAsCreated => write!(f, "it was made from the spec, and Azure reports something else"),
        }
    }
}
