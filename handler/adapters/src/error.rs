//! What can go wrong at set-up, and how to read the errors of Azure's libraries.

use std::error::Error;
use std::io;
use std::path::{Path, PathBuf};

use azure_core::error::ErrorKind;

/// Why an adapter could not be set up. No variant holds a setting's value, which may be a secret.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    /// The text is not an [`Endpoint`](crate::Endpoint).
    #[error("the endpoint {0}")]
    Endpoint(&'static str),
    /// No HTTP client could be built.
    #[error("no HTTP client could be built: {0}")]
    Http(String),
    /// One variable of a group is set and another is not.
    #[error("{present} is set but {missing} is not; set {missing} too, or unset {present}")]
    HalfSet {
        /// The variable that calls for the other.
        present: &'static str,
        /// The variable to set.
        missing: &'static str,
    },
    /// A variable's value cannot be used.
    #[error("{name} {problem}")]
    Variable {
        /// The variable.
        name: &'static str,
        /// What is wrong with it.
        problem: &'static str,
    },
    /// `azure_identity` refused the settings.
    #[error("the Azure credential cannot be used: {0}")]
    Credential(String),
    /// A file or folder could not be used.
    #[error("cannot {action} {}: {cause}", path.display())]
    File {
        /// What was attempted, as a verb.
        action: &'static str,
        /// On what.
        path: PathBuf,
        /// Why it failed.
        cause: io::Error,
    },
    /// SQLite could not open the store.
    #[error("cannot open the store {}: {cause}", path.display())]
    Database {
        /// The database file.
        path: PathBuf,
        /// What SQLite said.
        cause: String,
    },
    /// A newer build has written the store.
    #[error("{} has schema {found} and this build reads up to {known}; use a newer rollset", path.display())]
    NewerSchema {
        /// The database file.
        path: PathBuf,
        /// Its schema version.
        found: i64,
        /// The newest that this build reads.
        known: i64,
    },
    /// Other users have access to the key file.
    #[error("other users have access to the sealing key; run: chmod 600 '{}'", path.display())]
    KeyExposed {
        /// The key file.
        path: PathBuf,
    },
    /// The key file holds no key.
    #[error("{} is empty; restore it, or delete it if no secret has been sealed yet", path.display())]
    KeyEmpty {
        /// The key file.
        path: PathBuf,
    },
}

impl SetupError {
    /// For `map_err` on a file operation.
    pub(crate) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { action, path: path.to_owned(), cause }
    }
}

/// An error and its causes, outermost first.
fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// An error with its causes. On its own, the outermost seldom says more than that a request failed.
pub fn explain(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in chain(error).skip(1).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// Whether an HTTP status tells of a fault that may clear with nothing mended.
pub(crate) fn is_transient_status(status: u16) -> bool {
    matches!(status, 408 | 429 | 500..)
}

/// The same for an error of `azure_core`. Credentials give every failure one kind, so the causes decide.
pub(crate) fn is_transient(error: &(dyn Error + 'static)) -> bool {
    chain(error).filter_map(<dyn Error>::downcast_ref::<azure_core::Error>).any(|error| match error.kind() {
        ErrorKind::Connection | ErrorKind::Io => true,
        ErrorKind::HttpResponse { status, .. } => is_transient_status((*status).into()),
        _ => false,
    })
}
