//! What is particular to each adapter, against real processes and servers on loopback.
#![expect(clippy::unwrap_used, reason = "a helper that fails is a test that fails")]

mod child;
mod cosmos;
mod cosmos_faults;
mod credentials;
#[path = "../fixtures/mod.rs"]
mod fixtures;
mod http;
mod key_file;
mod key_vault;
mod mock;
mod service_bus;
mod sqlite;
