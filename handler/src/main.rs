//! The `rollset` binary: the Functions custom handler and the command line.

// The printing macros panic on a closed stream and do not escape control characters. Use `console`.
#![warn(clippy::print_stdout, clippy::print_stderr)]

mod app;
mod backend;
mod cli;
mod console;
mod doctor;
mod error;
mod server;
mod settings;
mod signals;
mod telemetry;
mod wire;

use std::process::ExitCode;

fn main() -> ExitCode {
    // The Cosmos DB client probes the VM metadata address unless this is set, and has no option for it.
    #[expect(unsafe_code, reason = "setting a variable is sound before any other thread exists")]
    unsafe {
        std::env::set_var("COSMOS_DISABLE_IMDS", "1");
    }
    cli::main().into()
}
