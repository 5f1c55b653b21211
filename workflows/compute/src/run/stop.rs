//! Why a deployment's run stops.

use serde::{Deserialize, Serialize};

use super::error::PortError;
use crate::ports::ArmError;

/// Each reason is a sentence for the operator, which says what to do next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "stop", content = "reason", rename_all = "snake_case")]
pub(crate) enum Stop {
    Succeeded,
    /// The request cannot succeed as it is.
    Failed(String),
    /// Something other than the change is in the way.
    Halted(String),
    /// The change has made instances fail, so `on_failure` applies.
    #[serde(rename = "harmful")]
    Unhealthy(String),
    Cancelled(String),
}

impl Stop {
    /// Names what was being done, the error, and the remedy.
    pub fn from_error(doing: &str, error: &PortError) -> Self {
        let cause = format!("{doing} failed with {}", error.to_string().trim_end_matches('.'));
        match error.azure() {
            Some(error) if error.blames_request() => {
                Self::Failed(format!("{cause}. Correct the request and send it again."))
            }
            Some(error) if error.blames_guest() => Self::Unhealthy(cause),
            error => {
                let remedy = error.and_then(ArmError::remedy).unwrap_or("Mend the cause");
                Self::Halted(format!("{cause}. {remedy}, then `resume`."))
            }
        }
    }

    pub fn into_reason(self) -> Option<String> {
        match self {
            Self::Succeeded => None,
            Self::Failed(reason)
            | Self::Halted(reason)
            | Self::Unhealthy(reason)
            | Self::Cancelled(reason) => Some(reason),
        }
    }

    /// A run that has touched instances halts rather than fails, so that it can be resumed.
    pub fn into_halt(self) -> Self {
        match self {
            Self::Failed(reason) => Self::Halted(reason),
            other => other,
        }
    }
}
