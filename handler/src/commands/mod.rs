//! One function for each command.

mod campaign;
#[cfg(feature = "simulator")]
mod demo;
mod doctor;
mod drift;
mod inspect;
mod offline;
mod package;
mod report;
mod serve;
#[cfg(feature = "simulator")]
mod simulate;
mod submit;
mod write;

#[cfg(feature = "simulator")]
pub use demo::DemoOptions;
pub use doctor::DoctorOptions;
pub use package::PackageOptions;
#[cfg(feature = "simulator")]
pub use simulate::SimulateOptions;

use rollset_spec::Control;

use crate::cli::Command;
use crate::desk::Venue;
use crate::failure::{Exit, Failure};
use crate::output::Output;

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
        Command::Plan { file, check } => write::plan(venue, &file.path, check, output).await,
        Command::Apply { file, options } => write::apply(venue, &file.path, options, output).await,
        Command::Roll { choice, labels, options, roll } => {
            write::roll(venue, choice, &labels, &roll, options, output).await
        }
        Command::Drift { set, check } => drift::run(venue, set.id.as_deref(), check, output).await,
        Command::Pause(steering) => write::steer(venue, Control::Pause, steering, output).await,
        Command::Resume(steering) => write::steer(venue, Control::Resume, steering, output).await,
        Command::Approve(steering) => write::steer(venue, Control::Approve, steering, output).await,
        Command::Cancel(steering) => write::steer(venue, Control::Cancel, steering, output).await,
        Command::Rollback(steering) => write::steer(venue, Control::Rollback, steering, output).await,
        Command::Delete(action) => write::delete(venue, action, output).await,
        Command::Release(action) => write::release(venue, action, output).await,
        Command::List { scope } => inspect::list(venue, &scope, output).await,
        Command::Export(set) => inspect::export(venue, &set.id, output).await,
        Command::Submit { file, dry_run, timeout, no_wait: _ } => {
            submit::run(venue, &file.path, dry_run, timeout, output).await
        }
        Command::Status(set) => report::status(venue, set.id.as_deref(), output).await,
        Command::Wait { set, request_id, timeout } => {
            report::wait(venue, &set.id, request_id.as_deref(), timeout, output).await
        }
        Command::History(set) => report::history(venue, set.id.as_deref(), output).await,
        Command::Serve { port } => serve::run(port).await,
        #[cfg(feature = "simulator")]
        Command::Simulate(options) => simulate::run(options, output).await,
        Command::Doctor(options) => doctor::run(venue, options, output).await,
        Command::Package(options) => package::run(options, output),
        Command::Completions { shell } => offline::completions(shell),
    }
}
