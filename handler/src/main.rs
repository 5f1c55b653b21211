//! The `rollset` binary: the Functions custom handler and the command line.

mod app;
mod cli;
mod commands;
mod driver;
mod failure;
mod follow;
mod functions;
mod input;
mod output;
mod settings;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::EnvFilter;

use crate::cli::{Cli, Command};
use crate::failure::Failure;
use crate::output::Output;

fn main() -> ExitCode {
    // The Cosmos DB client probes the VM metadata address unless this is set, and has no option for it.
    #[expect(unsafe_code, reason = "setting a variable is sound before any other thread exists")]
    unsafe {
        std::env::set_var("COSMOS_DISABLE_IMDS", "1");
    }
    let Cli { command, json } = Cli::parse();
    start_logging(&command);
    let output = Output { json };
    let result =
        tokio::runtime::Runtime::new().map_err(Failure::io("start the async runtime")).and_then(|runtime| {
            let result = runtime.block_on(commands::run(command, output));
            // Whatever is still running is safe to abandon, and may be a read of standard input that never ends.
            runtime.shutdown_background();
            result
        });
    result.unwrap_or_else(|failure| output.failure(&failure)).into()
}

/// Commands report for themselves, so only the handler logs by default. `ROLLSET_LOG` overrides either.
fn start_logging(command: &Command) {
    let default =
        if matches!(command, Command::Serve { .. }) { "off,rollset=info" } else { "off,rollset=error" };
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_env("ROLLSET_LOG").unwrap_or_else(|_| default.into()))
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .init();
}
