//! The commands that start and control runs, and `plan`, which shows what a run would do.

use std::path::Path;

use rollset_spec::{AnyRequest, Control, Origin, Request, ScaleSetId, TargetId};
use serde_json::{Value, json};

use super::campaign;
use super::run::{Runner, preview};
use crate::backend::{BackendChoice, CampaignRequest};
use crate::cli::args::{ControlOptions, Labels, RollOptions, RollTargets, SetAction, WriteOptions};
use crate::cli::input;
use crate::cli::output::Output;
use crate::error::{Error, Exit, Result};

pub async fn plan(choice: &BackendChoice, path: &Path, check: bool, output: Output) -> Result<Exit> {
    let requests = input::requests(path)?;
    preview(&*choice.open()?, requests, check, output).await
}

pub async fn apply(
    choice: &BackendChoice,
    path: &Path,
    options: WriteOptions,
    output: Output,
) -> Result<Exit> {
    let requests = input::requests(path)?;
    Runner { backend: &*choice.open()?, options, output }.run(requests).await
}

pub async fn roll(
    choice: &BackendChoice,
    targets: RollTargets,
    labels: &Labels,
    roll: &RollOptions,
    options: WriteOptions,
    output: Output,
) -> Result<Exit> {
    let backend = &*choice.open()?;
    let runner = Runner { backend, options, output };
    let Some(scope) = targets.scope else {
        let id = backend.resolve(&targets.id.unwrap_or_default()).await?;
        return runner.run(vec![request(&id, labels, roll.keys())?]).await;
    };
    let each = request(&CampaignRequest::any_set()?, labels, roll.keys())?;
    let scope = scope.parse().map_err(|error| Error::Usage(format!("--scope: {error}")))?;
    campaign::roll(runner, &CampaignRequest::new(each, scope, targets.tag)?).await
}

pub async fn delete(choice: &BackendChoice, action: SetAction, output: Output) -> Result<Exit> {
    let backend = &*choice.open()?;
    let id = backend.resolve(&action.set.id).await?;
    let request = request(&id, &action.labels, json!({ "action": "delete", "confirm": id.name() }))?;
    if !action.options.yes && !action.options.dry_run {
        if !input::is_interactive() {
            return Err(Error::usage("deleting needs consent: pass --yes, or run it on a terminal"));
        }
        let what = if id.is_group() {
            "its VMs, their network resources, and the disks that its spec says to delete"
        } else {
            "its instances and their disks"
        };
        input::confirm(&format!("This deletes {id}, with {what}.\nType its name to go on:"), &[id.name()])?;
    }
    Runner { backend, options: action.options, output }.run(vec![request]).await
}

pub async fn release(choice: &BackendChoice, action: SetAction, output: Output) -> Result<Exit> {
    let backend = &*choice.open()?;
    let request =
        request(&backend.resolve(&action.set.id).await?, &action.labels, json!({ "action": "release" }))?;
    Runner { backend, options: action.options, output }.run(vec![request]).await
}

pub async fn control(
    choice: &BackendChoice,
    control: Control,
    ControlOptions { action, run_id }: ControlOptions,
    output: Output,
) -> Result<Exit> {
    let backend = &*choice.open()?;
    let target = backend.resolve_target(&action.set.id).await?;
    let runner = Runner { backend, options: action.options, output };
    match parse_flags(&target, &action.labels, json!({ "action": control, "run_id": run_id }))? {
        AnyRequest::Set(request) => runner.run(vec![request]).await,
        AnyRequest::Campaign(request) => campaign::control(runner, &request).await,
    }
}

fn request(id: &ScaleSetId, labels: &Labels, keys: Value) -> Result<Request> {
    match parse_flags(&id.into(), labels, keys)? {
        AnyRequest::Set(request) => Ok(request),
        AnyRequest::Campaign(_) => Err(Error::Usage(format!("{id} is not a scale set"))),
    }
}

/// Flags go through the same reader as a file, so that they are held to the same rules.
fn parse_flags(target: &TargetId, labels: &Labels, mut keys: Value) -> Result<AnyRequest> {
    keys["target"] = json!(target);
    keys["note"] = json!(labels.note);
    keys["request_id"] = json!(labels.request_id);
    let requests =
        rollset_spec::read_all(keys.to_string().as_bytes(), Origin::Message).map_err(|problems| {
            let flag = |field: &str| {
                let field = field.trim_start_matches("rollout.").trim_start_matches("follow_image.");
                field.split('[').next().unwrap_or(field).replace(['_', '.'], "-")
            };
            let lines: Vec<_> = problems
                .iter()
                .map(|problem| format!("--{}: {}", flag(&problem.field), problem.message))
                .collect();
            Error::Usage(lines.join("\n"))
        })?;
    requests.into_iter().next().ok_or_else(|| Error::usage("the flags make no request"))
}
