//! The `rollset` binary: the Functions custom handler and the command line.

// The printing macros panic on a closed stream, and pass on whatever would steer a terminal.
#![warn(clippy::print_stdout, clippy::print_stderr)]

mod api;
mod app;
mod cli;
mod commands;
mod desk;
mod doctor;
mod failure;
mod follow;
mod function_app;
mod functions;
mod http;
mod input;
mod output;
mod page;
mod settings;
mod signals;
mod telemetry;

use std::process::ExitCode;

use clap::Parser;

use crate::cli::{Cli, Command};
use crate::desk::Venue;
use crate::failure::{Exit, Failure};
use crate::output::Output;
use crate::telemetry::Role;

fn main() -> ExitCode {
    // The Cosmos DB client probes the VM metadata address unless this is set, and has no option for it.
    #[expect(unsafe_code, reason = "setting a variable is sound before any other thread exists")]
    unsafe {
        std::env::set_var("COSMOS_DISABLE_IMDS", "1");
    }
    let Cli { command, json, server } = Cli::parse();
    let output = Output { json };
    run(command, &Venue(server), output).unwrap_or_else(|failure| output.failure(&failure)).into()
}

fn run(command: Command, venue: &Venue, output: Output) -> Result<Exit, Failure> {
    settings::check_encoding()?;
    let runtime = tokio::runtime::Runtime::new().map_err(Failure::io("start the async runtime"))?;
    let role = if matches!(command, Command::Serve { .. }) { Role::Handler } else { Role::Command };
    let telemetry = telemetry::start(role, runtime.handle())?;
    let result = runtime.block_on(commands::run(command, venue, output));
    drop(telemetry);
    // Whatever is still running is safe to abandon, and may be a read of standard input that never ends.
    runtime.shutdown_background();
    result
}
