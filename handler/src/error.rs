//! The handler's error type and exit codes.

use std::process::ExitCode;

use rollset_adapters::SetupError;
use rollset_compute::{ArmError, Forbidden, PortError, RunState};
use rollset_engine::EngineError;
use rollset_spec::Problems;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The exit codes, ordered from best to worst. A command with several runs exits with the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    #[default]
    Success,
    Differences,
    Unfinished,
    Failure,
    BadInput,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Success => 0,
            Exit::Failure => 1,
            Exit::BadInput => 2,
            Exit::Differences => 3,
            Exit::Unfinished => 4,
        })
    }
}

impl From<RunState> for Exit {
    fn from(state: RunState) -> Self {
        match state {
            RunState::Succeeded => Self::Success,
            RunState::Queued | RunState::Running | RunState::Paused | RunState::AwaitingApproval => {
                Self::Unfinished
            }
            RunState::Failed
            | RunState::Halted
            | RunState::Cancelled
            | RunState::RolledBack
            | RunState::Superseded => Self::Failure,
        }
    }
}

/// Why a command could not do its job.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} is not valid", .0.iter().find_map(|problem| problem.file.as_deref()).unwrap_or("the input"))]
    Invalid(Problems),
    /// An argument or a setting is wrong.
    #[error("{0}")]
    Usage(String),
    /// The store has nothing under an id.
    #[error("{0}")]
    NotFound(String),
    /// The allow-lists forbid the request.
    #[error("{0}")]
    Forbidden(String),
    /// The request does not apply to the target's current state.
    #[error("{0}")]
    Declined(String),
    #[error("{0}")]
    Other(String),
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: std::io::Error },
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Azure(#[from] PortError),
}

impl From<rollset_compute::Error> for Error {
    fn from(error: rollset_compute::Error) -> Self {
        match error {
            rollset_compute::Error::Engine(error) => error.into(),
            rollset_compute::Error::Port(error) => error.into(),
            rollset_compute::Error::Forbidden(forbidden) => forbidden.into(),
        }
    }
}

impl From<ArmError> for Error {
    fn from(error: ArmError) -> Self {
        Self::Azure(error.into())
    }
}

impl From<Forbidden> for Error {
    fn from(forbidden: Forbidden) -> Self {
        Self::Forbidden(forbidden.to_string())
    }
}

impl Error {
    /// Wraps an I/O error with the action that failed, for use with `map_err`.
    pub fn io(action: impl Into<String>) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::Io { action: action.into(), cause }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::Usage(message.into())
    }

    /// Wraps an error whose own message needs no context.
    pub fn other(error: impl std::fmt::Display) -> Self {
        Self::Other(error.to_string())
    }

    pub fn exit(&self) -> Exit {
        match self {
            Self::Invalid(_)
            | Self::Usage(_)
            | Self::NotFound(_)
            | Self::Forbidden(_)
            | Self::Setup(SetupError::HalfSet { .. } | SetupError::Variable { .. }) => Exit::BadInput,
            _ => Exit::Failure,
        }
    }
}
