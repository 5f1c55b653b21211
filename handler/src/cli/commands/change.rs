//! The commands that start and steer runs, and `plan`, which says what one would do.

use std::path::Path;

use rollset_spec::{AnyRequest, Control, Origin, Request, ScaleSetId, TargetId};
use serde_json::{Value, json};

use super::campaign;
use super::run::{preview, run};
use crate::backend::{RollOfMany, Venue};
use crate::cli::args::{Choice, Labels, RollOptions, SetAction, Steering, WriteOptions};
use crate::cli::input;
use crate::cli::output::Output;
use crate::error::{Exit, Failure};

pub async fn plan(venue: &Venue, path: &Path, check: bool, output: Output) -> Result<Exit, Failure> {
    let requests = input::requests(path)?;
    preview(&*venue.open()?, requests, check, output).await
}

pub async fn apply(
    venue: &Venue,
    path: &Path,
    options: WriteOptions,
    output: Output,
) -> Result<Exit, Failure> {
    let requests = input::requests(path)?;
    run(&*venue.open()?, requests, options, output).await
}

pub async fn roll(
    venue: &Venue,
    choice: Choice,
    labels: &Labels,
    roll: &RollOptions,
    options: WriteOptions,
    output: Output,
) -> Result<Exit, Failure> {
    let desk = &*venue.open()?;
    let Some(scope) = choice.scope else {
        let id = desk.resolve(&choice.id.unwrap_or_default()).await?;
        return run(desk, vec![request(&id, labels, roll.keys())?], options, output).await;
    };
    let each = request(&RollOfMany::any_set()?, labels, roll.keys())?;
    let scope = scope.parse().map_err(|error| Failure::Usage(format!("--scope: {error}")))?;
    campaign::roll(desk, &RollOfMany::new(each, scope, choice.tag)?, options, output).await
}

pub async fn delete(venue: &Venue, action: SetAction, output: Output) -> Result<Exit, Failure> {
    let desk = &*venue.open()?;
    let id = desk.resolve(&action.set.id).await?;
    let request = request(&id, &action.labels, json!({ "action": "delete", "confirm": id.name() }))?;
    if !action.options.yes && !action.options.dry_run {
        if !input::can_ask() {
            return Err(Failure::Usage(
                "deleting needs consent: pass --yes, or run it on a terminal".to_owned(),
            ));
        }
        let what = if id.is_group() {
            "its VMs, their network resources, and the disks that its spec says to delete"
        } else {
            "its instances and their disks"
        };
        input::confirm(&format!("This deletes {id}, with {what}.\nType its name to go on:"), &[id.name()])?;
    }
    run(desk, vec![request], action.options, output).await
}

pub async fn release(venue: &Venue, action: SetAction, output: Output) -> Result<Exit, Failure> {
    let desk = &*venue.open()?;
    let request =
        request(&desk.resolve(&action.set.id).await?, &action.labels, json!({ "action": "release" }))?;
    run(desk, vec![request], action.options, output).await
}

pub async fn steer(
    venue: &Venue,
    control: Control,
    Steering { action, run_id }: Steering,
    output: Output,
) -> Result<Exit, Failure> {
    let desk = &*venue.open()?;
    match ask(
        &desk.resolve_subject(&action.set.id).await?,
        &action.labels,
        json!({ "action": control, "run_id": run_id }),
    )? {
        AnyRequest::Set(request) => run(desk, vec![request], action.options, output).await,
        AnyRequest::Campaign(request) => campaign::steer(desk, &request, action.options, output).await,
    }
}

fn request(id: &ScaleSetId, labels: &Labels, keys: Value) -> Result<Request, Failure> {
    match ask(&id.into(), labels, keys)? {
        AnyRequest::Set(request) => Ok(request),
        AnyRequest::Campaign(_) => Err(Failure::Usage(format!("{id} is not a scale set"))),
    }
}

/// Flags go through the same reader as a file, so that they are held to the same rules.
fn ask(target: &TargetId, labels: &Labels, mut keys: Value) -> Result<AnyRequest, Failure> {
    keys["target"] = json!(target);
    keys["note"] = json!(labels.note);
    keys["request_id"] = json!(labels.request_id);
    let asks = rollset_spec::read_all(keys.to_string().as_bytes(), Origin::Message).map_err(|problems| {
        let flag = |field: &str| {
            let field = field.trim_start_matches("rollout.").trim_start_matches("follow_image.");
            field.split('[').next().unwrap_or(field).replace(['_', '.'], "-")
        };
        let lines: Vec<_> = problems
            .iter()
            .map(|problem| format!("--{}: {}", flag(&problem.field), problem.message))
            .collect();
        Failure::Usage(lines.join("\n"))
    })?;
    asks.into_iter().next().ok_or_else(|| Failure::Usage("the flags make no request".to_owned()))
}
