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
        /// The variable that is set, and needs the other.
        present: &'static str,
        /// The variable to set.
        missing: &'static str,
    },
    /// A variable's value cannot be used.
    #[error("{name} {problem}")]
    Variable {
        /// The variable's name.
        name: &'static str,
        /// What is wrong with the value.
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
        /// The file or folder.
        path: PathBuf,
        /// The operating system's error.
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
        /// The schema version in the file.
        found: i64,
        /// The newest schema version that this build reads.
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
    /// Wraps the error of a file operation, for `map_err`.
    pub(crate) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { action, path: path.to_owned(), cause }
    }
}

/// An error and its causes, outermost first.
pub(crate) fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// An error with its causes, in one line. On its own, the outermost seldom says more than that a request failed.
pub fn explain(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in chain(error).skip(1).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    rollset_spec::one_line(&text)
}

/// Whether an HTTP status means a fault that may clear by itself.
pub(crate) fn is_transient_status(status: u16) -> bool {
    matches!(status, 408 | 429 | 500..)
}

/// Whether an `azure_core` error may clear by itself. Credentials give all failures one kind, so causes decide.
pub(crate) fn is_transient(error: &(dyn Error + 'static)) -> bool {
    chain(error).filter_map(<dyn Error>::downcast_ref::<azure_core::Error>).any(|error| match error.kind() {
        ErrorKind::Connection | ErrorKind::Io => true,
        ErrorKind::HttpResponse { status, .. } => is_transient_status((*status).into()),
        _ => false,
    })
}
