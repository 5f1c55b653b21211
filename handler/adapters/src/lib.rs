//! rollset's clients for ARM, Cosmos DB, Service Bus, Key Vault, Prometheus and SQLite.
//!
//! Azure's wire types stay inside this crate. Each client classifies its failures as transient or permanent, and
//! none touches the network before its first call.
//!
//! ```
//! use rollset_adapters::SqliteStore;
//! use rollset_engine::Store;
//!
//! # let folder = tempfile::tempdir()?;
//! let first = SqliteStore::open(folder.path())?;
//! let second = SqliteStore::open(folder.path())?;
//! let worker = first.worker().clone();
//! assert!(!second.is_gone(&worker));
//! // On one machine, nobody has to wait for a dead worker's claims to run out.
//! drop(first);
//! assert!(second.is_gone(&worker));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod arm;
mod cosmos;
mod credential;
mod document;
mod endpoint;
mod error;
mod http;
mod key_file;
mod key_vault;
mod private_files;
mod prometheus;
mod service_bus;
mod sqlite;
mod tokens;
mod webhooks;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use arm::{Arm, Permissions};
pub use cosmos::CosmosStore;
pub use credential::{credential, identity_name};
pub use endpoint::Endpoint;
pub use error::{SetupError, explain};
pub use http::{LazyHttp, http_client};
pub use key_file::{KEY_FILE, key_file};
pub use key_vault::KeyVault;
pub use prometheus::PrometheusClient;
pub use service_bus::{DeadLetter, ServiceBus};
pub use sqlite::SqliteStore;
pub use tokens::Tokens;
pub use webhooks::HttpWebhooks;

/// Locks a mutex even after a panic. Each guards a cache, a count or a connection whose transaction has been
/// rolled back, so none is left half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
