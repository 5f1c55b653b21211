//! The command line.

mod args;
mod commands;
mod input;
mod output;
mod progress;
mod wait;

use clap::Parser;

use self::args::{Cli, Command};
use self::output::Output;
use crate::backend::BackendChoice;
use crate::error::{Error, Exit, Result};
use crate::settings;
use crate::telemetry::{self, Process};

pub fn main() -> Exit {
    let Cli { command, json, server, summary } = Cli::parse();
    let output = Output { json, summary: summary.map(|path| &*path.leak()) };
    run(command, &BackendChoice(server), output).unwrap_or_else(|error| output.error(&error))
}

fn run(command: Command, choice: &BackendChoice, output: Output) -> Result<Exit> {
    settings::check_encoding()?;
    let runtime = tokio::runtime::Runtime::new().map_err(Error::io("start the async runtime"))?;
    let process = if matches!(command, Command::Serve { .. }) { Process::Handler } else { Process::Command };
    let telemetry = telemetry::start(process, runtime.handle())?;
    let result = runtime.block_on(commands::run(command, choice, output));
    drop(telemetry);
    // Whatever is still running is safe to abandon, and may be a read of standard input that never ends.
    runtime.shutdown_background();
    result
}
