//! The real engine, workflow and ARM client against a simulated Azure, on virtual time.
//!
//! A `world` runs them, and its `referee` holds every run in every test to the ten promises of
//! `docs/reliability.md`.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod campaign_files;
mod campaigns;
mod crashes;
mod formats;
mod groups;
mod mixes;
mod plans;
mod referee;
mod scenarios;
mod support;
mod world;

use support::{seeds, set};
