//! One function for each command.

mod campaign;
mod change;
mod configure;
#[cfg(feature = "simulator")]
mod demo;
mod diagnose;
mod doctor;
mod function_app;
mod history;
mod instances;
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
use serde_json::{Value, json};

use self::run::Runner;
use crate::backend::BackendChoice;
use crate::cli::args::{Command, ControlOptions, WriteOptions};
use crate::cli::output::Output;
use crate::error::{Exit, Result};

pub async fn run(command: Command, choice: &BackendChoice, output: Output) -> Result<Exit> {
    let runner = |options| choice.open().map(|backend| Runner { backend, options, output });
    let control = async |control, flags: ControlOptions, keys: Value| {
        change::control(&runner(flags.action.options)?, control, &flags, keys).await
    };
    match command {
        #[cfg(feature = "simulator")]
        Command::Demo(options) => demo::run(options, output).await,
        Command::Validate(files) => offline::validate(&files.requests()?, output),
        Command::Render(files) => offline::render(&files.requests()?),
        Command::Schema => offline::schema(),
        Command::Convert { file, subscription } => {
            offline::convert(&file.path, subscription.as_deref(), output)
        }
        Command::Plan { files, check, consent } => {
            let requests = change::with_consent(files.requests()?, &consent)?;
            runner(WriteOptions::default())?.preview(requests, check).await
        }
        Command::Apply { files, options, consent } => {
            let requests = change::with_consent(files.requests()?, &consent)?;
            runner(options)?.run(requests).await
        }
        Command::Roll { targets, labels, options, roll } => {
            let keys = roll.keys()?;
            change::roll(&runner(options)?, targets, &labels, keys).await
        }
        Command::Configure(options) => {
            configure::run(
                &runner(WriteOptions { dry_run: options.dry_run, ..WriteOptions::default() })?,
                &options,
            )
            .await
        }
        Command::Drift { set, check } => {
            live_sets::drift(&*choice.open()?, set.lookup(), check, output).await
        }
        Command::Pause(flags) => control(Control::Pause, flags, json!({})).await,
        Command::Resume { flags, overrides } => {
            control(Control::Resume, flags, json!({ "override": overrides })).await
        }
        Command::Approve { flags, wave } => control(Control::Approve, flags, json!({ "wave": wave })).await,
        Command::Cancel(flags) => control(Control::Cancel, flags, json!({})).await,
        Command::Rollback { flags, to, max_unavailable, min_serving } => {
            let rollout = (max_unavailable.is_some() || min_serving.is_some())
                .then(|| json!({ "max_unavailable": max_unavailable, "min_serving": min_serving }));
            control(Control::Rollback, flags, json!({ "to": to, "rollout": rollout })).await
        }
        Command::Delete(action) => change::delete(&runner(action.options)?, &action).await,
        Command::Release(action) => change::release(&runner(action.options)?, &action).await,
        Command::List { scope } => live_sets::list(choice, &scope, output).await,
        Command::Instances(options) => instances::run(&*choice.open()?, &options, output).await,
        Command::Export(set) => live_sets::export(&*choice.open()?, set.lookup(), output).await,
        Command::Submit { files, dry_run, timeout, no_wait: _ } => {
            submit::run(choice, files.requests()?, dry_run, timeout, output).await
        }
        Command::Status(set) => status::status(&*choice.open()?, set.lookup(), output).await,
        Command::Diagnose { set, instance } => {
            diagnose::run(&*choice.open()?, set.lookup(), instance.as_deref(), output).await
        }
        Command::Wait { set, request_id, timeout } => {
            let options = WriteOptions { timeout, ..WriteOptions::default() };
            status::wait(&runner(options)?, set.lookup(), request_id).await
        }
        Command::History { set, since, limit } => {
            history::run(&*choice.open()?, set.lookup(), since, limit, output).await
        }
        Command::Serve { port } => serve::run(port).await,
        #[cfg(feature = "simulator")]
        Command::Simulate(options) => simulate::run(options, output).await,
        Command::Doctor(options) => doctor::run(choice, options, output).await,
        Command::Package(options) => package::run(options, output),
        Command::Completions { shell } => offline::completions(shell),
    }
}
