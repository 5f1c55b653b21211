//! The simulator's behaviour, through its public API.

// Helpers outside `#[test]` functions are test code too.
#![allow(clippy::unwrap_used)]

mod broker;
mod cosmos;
mod events;
mod faults;
mod flexible;
mod gallery;
mod instances;
mod model;
mod server;
mod standalone;
mod support;
mod upgrades;
