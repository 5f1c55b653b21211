//! Files and folders that only their owner may use. Where there are no Unix modes, the folder's inherited
//! permissions apply.

use std::fs::{DirBuilder, File, Metadata, OpenOptions};
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use crate::SetupError;

/// Creates a folder and its parents with mode 0700. One that exists keeps its mode: it may be shared on
/// purpose, and each file in it is private anyway.
pub(crate) fn create_dir(path: &Path) -> Result<(), SetupError> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    builder.recursive(true).create(path).map_err(SetupError::file("create", path))
}

/// Options for writing, which give a new file mode 0600.
pub(crate) fn file() -> OpenOptions {
    let mut options = File::options();
    #[cfg(unix)]
    options.mode(0o600);
    options.write(true);
    options
}

/// Makes the names in a folder survive a power cut.
pub(crate) fn sync_dir(path: &Path) -> Result<(), SetupError> {
    if cfg!(unix) {
        File::open(path).and_then(|dir| dir.sync_all()).map_err(SetupError::file("sync", path))?;
    }
    Ok(())
}

/// Whether anybody but the owner has any access.
#[cfg(unix)]
pub(crate) fn is_exposed(metadata: &Metadata) -> bool {
    metadata.permissions().mode() & 0o077 != 0
}

/// A file inherits the access list of its folder, which by default is in the user's own profile.
#[cfg(not(unix))]
pub(crate) fn is_exposed(_: &Metadata) -> bool {
    false
}
