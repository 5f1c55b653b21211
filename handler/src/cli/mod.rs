//! The command line.

mod args;
mod commands;
mod input;
mod output;
mod wait;

use clap::Parser;

use self::args::{Cli, Command};
use self::output::Output;
use crate::backend::Venue;
use crate::error::{Exit, Failure};
use crate::settings;
use crate::telemetry::{self, Role};

pub fn main() -> Exit {
    let Cli { command, json, server } = Cli::parse();
    let output = Output { json };
    run(command, &Venue(server), output).unwrap_or_else(|failure| output.failure(&failure))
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
