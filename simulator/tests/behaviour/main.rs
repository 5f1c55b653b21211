//! The simulator's behaviour, through its public API.

// Helpers outside `#[test]` functions are test code too.
#![allow(clippy::unwrap_used)]

mod alerts;
mod balancers;
mod broker;
mod commands;
mod cosmos;
mod events;
mod faults;
mod fleet;
mod flexible;
mod gallery;
mod instances;
mod metrics;
mod model;
mod releases;
mod scaling;
mod serial;
mod server;
mod standalone;
mod support;
mod upgrades;
