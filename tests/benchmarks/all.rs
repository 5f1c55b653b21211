//! The benchmarks of `docs/performance.md`. `tests/benchmarks/run [NAME]...` builds and runs them.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a benchmark that cannot measure must stop")]

#[path = "../common/mod.rs"]
mod common;

#[path = "../simulation/referee/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the simulation uses the rest")]
mod referee;
#[path = "../simulation/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the simulation uses the rest")]
mod support;
#[path = "../interop/tofu.rs"]
#[allow(dead_code, reason = "the interop suite uses the rest")]
mod tofu;
#[path = "../simulation/world/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the simulation uses the rest")]
mod world;

mod campaign;
mod convert;
mod engine;
mod figure;
mod fleet;
mod harm;
mod history;
mod provider;
mod rolls;
mod startup;
mod usage;

use support::{seeds, set};

use std::process::ExitCode;

use crate::figure::Figure;

type Benchmark = (&'static str, fn() -> Vec<Figure>);

/// In the order in which they run.
const BENCHMARKS: &[Benchmark] = &[
    ("provider", provider::measure),
    ("harm", harm::measure),
    ("bound", rolls::against_the_bound),
    ("requests", rolls::of_many_sets),
    ("surge", rolls::with_surge),
    ("lock-step", rolls::against_lock_step),
    ("store", rolls::in_the_store),
    ("fleet", fleet::measure),
    ("campaign", campaign::measure),
    ("history", history::measure),
    ("convert", convert::measure),
    ("startup", startup::measure),
    ("engine", engine::measure),
];

fn main() -> ExitCode {
    // Cargo adds `--bench`.
    let names: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with("--")).collect();
    let known: Vec<_> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        eprintln!("there is no benchmark called {unknown:?}; choose from {}", known.join(", "));
        return ExitCode::from(2);
    }
    println!("Azure is simulated throughout.");
    for (name, measure) in
        BENCHMARKS.iter().filter(|(name, _)| names.is_empty() || names.contains(&(*name).to_owned()))
    {
        let load = std::fs::read_to_string("/proc/loadavg").unwrap();
        println!("\n== {name} (load {})", load.split(' ').next().unwrap());
        for figure in measure() {
            println!("{figure}");
        }
    }
    ExitCode::SUCCESS
}

/// For a benchmark that runs on the real clock.
fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(work)
}
