//! The simulator's behaviour, through its public API.

// Helpers outside `#[test]` functions are test code too.
#![allow(clippy::unwrap_used)]

mod server;
mod support;
