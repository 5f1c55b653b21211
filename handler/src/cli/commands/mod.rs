//! One function for each command.

mod campaign;
mod change;
#[cfg(feature = "simulator")]
mod demo;
mod doctor;
mod drift;
mod function_app;
mod live_sets;
mod offline;
mod package;
mod run;
mod serve;
#[cfg(feature = "simulator")]
mod simulate;
mod status;
mod submit;

use rollset_spec::Control;

use crate::backend::Venue;
use crate::cli::args::Command;
use crate::cli::output::Output;
use crate::error::{Exit, Failure};

pub async fn run(command: Command, venue: &Venue, output: Output) -> Result<Exit, Failure> {
    match command {
        #[cfg(feature = "simulator")]
        Command::Demo(options) => demo::run(options, output).await,
        Command::Validate(file) => offline::validate(&file.path, output),
        Command::Render(file) => offline::render(&file.path),
        Command::Schema => offline::schema(),
        Command::Convert { file, subscription } => {
            offline::convert(&file.path, subscription.as_deref(), output)
        }
        Command::Plan { file, check } => change::plan(venue, &file.path, check, output).await,
        Command::Apply { file, options } => change::apply(venue, &file.path, options, output).await,
        Command::Roll { choice, labels, options, roll } => {
            change::roll(venue, choice, &labels, &roll, options, output).await
        }
        Command::Drift { set, check } => drift::run(venue, set.id.as_deref(), check, output).await,
        Command::Pause(steering) => change::steer(venue, Control::Pause, steering, output).await,
        Command::Resume(steering) => change::steer(venue, Control::Resume, steering, output).await,
        Command::Approve(steering) => change::steer(venue, Control::Approve, steering, output).await,
        Command::Cancel(steering) => change::steer(venue, Control::Cancel, steering, output).await,
        Command::Rollback(steering) => change::steer(venue, Control::Rollback, steering, output).await,
        Command::Delete(action) => change::delete(venue, action, output).await,
        Command::Release(action) => change::release(venue, action, output).await,
        Command::List { scope } => live_sets::list(venue, &scope, output).await,
        Command::Export(set) => live_sets::export(venue, &set.id, output).await,
        Command::Submit { file, dry_run, timeout, no_wait: _ } => {
            submit::run(venue, &file.path, dry_run, timeout, output).await
        }
        Command::Status(set) => status::status(venue, set.id.as_deref(), output).await,
        Command::Wait { set, request_id, timeout } => {
            status::wait(venue, &set.id, request_id.as_deref(), timeout, output).await
        }
        Command::History(set) => status::history(venue, set.id.as_deref(), output).await,
        Command::Serve { port } => serve::run(port).await,
        #[cfg(feature = "simulator")]
        Command::Simulate(options) => simulate::run(options, output).await,
        Command::Doctor(options) => doctor::run(venue, options, output).await,
        Command::Package(options) => package::run(options, output),
        Command::Completions { shell } => offline::completions(shell),
    }
}
