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

use crate::backend::BackendChoice;
use crate::cli::args::Command;
use crate::cli::output::Output;
use crate::error::{Exit, Result};

pub async fn run(command: Command, choice: &BackendChoice, output: Output) -> Result<Exit> {
    match command {
        #[cfg(feature = "simulator")]
        Command::Demo(options) => demo::run(options, output).await,
        Command::Validate(file) => offline::validate(&file.path, output),
        Command::Render(file) => offline::render(&file.path),
        Command::Schema => offline::schema(),
        Command::Convert { file, subscription } => {
            offline::convert(&file.path, subscription.as_deref(), output)
        }
        Command::Plan { file, check } => change::plan(choice, &file.path, check, output).await,
        Command::Apply { file, options } => change::apply(choice, &file.path, options, output).await,
        Command::Roll { targets, labels, options, roll } => {
            change::roll(choice, targets, &labels, &roll, options, output).await
        }
        Command::Drift { set, check } => drift::run(choice, set.id.as_deref(), check, output).await,
        Command::Pause(options) => change::control(choice, Control::Pause, options, output).await,
        Command::Resume(options) => change::control(choice, Control::Resume, options, output).await,
        Command::Approve(options) => change::control(choice, Control::Approve, options, output).await,
        Command::Cancel(options) => change::control(choice, Control::Cancel, options, output).await,
        Command::Rollback(options) => change::control(choice, Control::Rollback, options, output).await,
        Command::Delete(action) => change::delete(choice, action, output).await,
        Command::Release(action) => change::release(choice, action, output).await,
        Command::List { scope } => live_sets::list(choice, &scope, output).await,
        Command::Export(set) => live_sets::export(choice, &set.id, output).await,
        Command::Submit { file, dry_run, timeout, no_wait: _ } => {
            submit::run(choice, &file.path, dry_run, timeout, output).await
        }
        Command::Status(set) => status::status(choice, set.id.as_deref(), output).await,
        Command::Wait { set, request_id, timeout } => {
            status::wait(choice, &set.id, request_id.as_deref(), timeout, output).await
        }
        Command::History(set) => status::history(choice, set.id.as_deref(), output).await,
        Command::Serve { port } => serve::run(port).await,
        #[cfg(feature = "simulator")]
        Command::Simulate(options) => simulate::run(options, output).await,
        Command::Doctor(options) => doctor::run(choice, options, output).await,
        Command::Package(options) => package::run(options, output),
        Command::Completions { shell } => offline::completions(shell),
    }
}
