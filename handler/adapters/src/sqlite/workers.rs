//! Which workers are alive. Each holds an exclusive lock on a file of its own, which the operating system
//! releases however the process ends.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rollset_engine::WorkerId;
use uuid::Uuid;

use crate::{SetupError, document, private_files};

/// The exclusive lock that a process holds while it opens the store.
///
/// Between its creation and its locking, a worker's file looks like a dead worker's. Creating and cleaning up both
/// need this lock, so no clean-up sees that moment. Nor can [`WorkerLock::is_gone`], since no other worker knows
/// the new id yet.
pub(super) struct OpenLock {
    _lock: File,
}

impl OpenLock {
    pub(super) fn wait(dir: &Path) -> Result<Self, SetupError> {
        let path = dir.join("open.lock");
        let file = private_files::file().create(true).open(&path).map_err(SetupError::file("open", &path))?;
        file.lock().map_err(SetupError::file("lock", &path))?;
        Ok(Self { _lock: file })
    }
}

/// The locked file that shows that this worker is alive.
#[derive(Debug)]
pub(super) struct WorkerLock {
    pub(super) id: WorkerId,
    path: PathBuf,
    _lock: File,
}

impl WorkerLock {
    /// Removes the files of dead workers, then creates and locks this worker's file.
    pub(super) fn acquire(dir: &Path, _open: &OpenLock) -> Result<Self, SetupError> {
        let dir = dir.join("workers");
        private_files::create_dir(&dir)?;
        for entry in fs::read_dir(&dir).map_err(SetupError::file("list", &dir))?.flatten() {
            let path = entry.path();
            if is_lock_file(&path) && File::open(&path).is_ok_and(|file| is_released(&file)) {
                remove(&path);
            }
        }
        let id = WorkerId(Uuid::new_v4().to_string());
        let path = dir.join(file_name(&id));
        let file =
            private_files::file().create_new(true).open(&path).map_err(SetupError::file("create", &path))?;
        file.lock().map_err(SetupError::file("lock", &path))?;
        Ok(Self { id, path, _lock: file })
    }

    pub(super) fn is_gone(&self, worker: &WorkerId) -> bool {
        // The id comes from a stored document and becomes a file name, so it is validated first.
        if !document::is_name(&worker.0, 64) {
            return false;
        }
        match File::open(self.path.with_file_name(file_name(worker))) {
            Ok(file) => is_released(&file),
            // If this worker's file has vanished too, somebody emptied the folder and absence proves nothing.
            Err(error) => error.kind() == ErrorKind::NotFound && self.path.exists(),
        }
    }
}

impl Drop for WorkerLock {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

fn file_name(worker: &WorkerId) -> String {
    format!("{}.lock", worker.0)
}

/// Whether `path` is a worker's file. The state folder may already have had an unrelated `workers` folder.
fn is_lock_file(path: &Path) -> bool {
    let stem = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".lock"));
    stem.is_some_and(|stem| Uuid::try_parse(stem).is_ok())
}

/// Tries a shared lock, so that two processes that check at once do not mistake each other for the owner.
fn is_released(file: &File) -> bool {
    file.try_lock_shared().is_ok()
}

/// A failure is only logged: a leftover file is harmless, and the next open tries again.
fn remove(path: &Path) {
    if let Err(error) = fs::remove_file(path) {
        tracing::debug!("{} was not removed: {error}", path.display());
    }
}
