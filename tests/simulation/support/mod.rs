//! Helpers for the simulation's tests, which the benchmarks use too.

pub mod bench;
pub mod checks;
pub mod seeds;
pub mod set;
