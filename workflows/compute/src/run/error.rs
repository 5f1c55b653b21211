//! Why a read or a write that a workflow asked for gave no answer.

use std::time::Duration;

use rollset_engine::{EngineError, TimedOut};
use rollset_spec::one_line;

use super::allow_list::{CheckRefusal, Forbidden};
use crate::ports::{ArmError, ErrorClass};
use crate::secrets::KeyError;

/// A failure of something outside the workflow. Each is shown as `Code: message`, as Azure's errors are.
#[derive(Debug, thiserror::Error)]
pub enum PortError {
    /// Azure Resource Manager failed or refused.
    #[error(transparent)]
    Azure(#[from] ArmError),
    /// Key Vault could not be reached for a secret.
    #[error("KeyVaultUnavailable: {}", clean(.0))]
    VaultUnavailable(String),
    /// Key Vault will not give a secret.
    #[error("SecretUnreadable: {}", clean(.0))]
    SecretUnreadable(String),
    /// A secret from Key Vault is no valid value for its argument.
    #[error("InvalidSecret: {}", clean(.0))]
    InvalidSecret(String),
    /// A stored secret cannot be opened or compared.
    #[error("SealingKey: {0}")]
    Key(#[from] KeyError),
    /// The store failed.
    #[error("Store: {}", clean(.0))]
    Store(#[from] EngineError),
    /// The allow-lists forbid the call.
    #[error("NotAllowed: {0}")]
    Forbidden(#[from] Forbidden),
    /// A read took too long.
    #[error("Timeout: {0}")]
    TimedOut(#[from] TimedOut),
    /// More sets follow an image than one campaign can hold.
    #[error(
        "TooManyFollowers: more sets follow this image than the {limit} that a campaign takes; \
         give some of them an image of their own"
    )]
    TooManyFollowers {
        /// The most that a campaign takes.
        limit: usize,
    },
}

impl From<CheckRefusal> for PortError {
    fn from(refusal: CheckRefusal) -> Self {
        match refusal {
            CheckRefusal::Forbidden(forbidden) => forbidden.into(),
            CheckRefusal::Key(error) => error.into(),
        }
    }
}

/// Text from another service, as one bounded line.
fn clean(text: &impl ToString) -> String {
    one_line(&text.to_string())
}

impl PortError {
    pub(crate) fn class(&self) -> ErrorClass {
        match self {
            Self::Azure(error) => error.class,
            Self::TimedOut(_) | Self::VaultUnavailable(_) => ErrorClass::Retry,
            Self::Store(error) if error.is_transient() => ErrorClass::Retry,
            _ => ErrorClass::Permanent,
        }
    }

    pub(crate) fn azure(&self) -> Option<&ArmError> {
        if let Self::Azure(error) = self { Some(error) } else { None }
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        self.azure()?.retry_after
    }

    /// Makes the error of a read fit to store and log. A read sends no secret, so its error quotes none.
    pub(crate) fn cleaned(mut self) -> Self {
        if let Self::Azure(error) = &mut self {
            error.message = one_line(&error.message);
        }
        self
    }
}

/// Why rollset could not answer a front end.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The store or the queue failed.
    #[error(transparent)]
    Engine(#[from] EngineError),
    /// Something that the answer depends on could not be read.
    #[error(transparent)]
    Port(#[from] PortError),
    /// The allow-lists forbid the request.
    #[error(transparent)]
    Forbidden(#[from] Forbidden),
}
