//! The real binary, as processes on loopback against the simulator.
//!
//! Tests judge by the simulator's ground truth and its log of calls, never by rollset's word alone. They meet
//! a process at an exact point with a trap, and none asserts on the clock.

#![cfg(unix)]
#![allow(clippy::unwrap_used, reason = "a helper that panics fails its test, as it should")]

#[path = "../common/mod.rs"]
mod common;
#[path = "support/fleet.rs"]
mod fleet;

mod action;
mod allow_lists;
mod api;
mod campaign_files;
mod campaigns;
mod checks;
mod command_line;
mod controls;
mod crashes;
mod diagnose;
mod doctor;
mod drift;
mod examples;
mod functions_protocol;
mod groups;
mod history;
mod images;
mod instances;
mod isolation;
mod many_files;
mod max_disruption;
mod message_delivery;
mod notifications;
mod offline;
mod ownership;
mod packaging;
mod plan_diffs;
mod policy;
mod reattaching;
mod rolling;
mod secret_leaks;
mod secret_sources;
mod stages;
mod stored_formats;
mod surge;
mod telemetry;
mod terminal;
mod webhooks;
mod wording;
