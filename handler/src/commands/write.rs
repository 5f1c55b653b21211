//! The commands that start and steer runs, and `plan`, which says what one would do.

use std::path::Path;

use rollset_compute::{DryRun, RequestMeta, RunState, RunStatus, Sender, Source};
use rollset_spec::{
    Action, AnyRequest, Control, Disruption, Origin, PlanKind, Request, ScaleSetId, TargetId,
};
use serde_json::{Value, json};

use super::campaign;
use crate::cli::{Choice, Labels, RollOptions, SetAction, Steering, WriteOptions};
use crate::desk::{Desk, Outcome, RollOfMany, Venue};
use crate::failure::{Exit, Failure};
use crate::follow::{self, Followed};
use crate::input;
use crate::output::{self, Output};
use crate::settings::variable;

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

async fn preview(
    desk: &dyn Desk,
    requests: Vec<Request>,
    check: bool,
    output: Output,
) -> Result<Exit, Failure> {
    let mut foreseen = Vec::new();
    for request in requests {
        foreseen.push(desk.preview(request, &meta()).await?);
    }
    output.print_each(&foreseen, output::foresight)?;
    Ok(if foreseen.iter().any(DryRun::is_refused) {
        Exit::Failure
    } else if check && foreseen.iter().any(DryRun::has_work) {
        Exit::Differences
    } else {
        Exit::Success
    })
}

/// Shows the plan of a roll, a rollback or a replacement, and goes on only if the person agrees.
async fn ask_first(desk: &dyn Desk, request: &Request) -> Result<(), Failure> {
    let is_apply = match &request.action {
        Action::Apply(apply) if apply.rollout.max_disruption == Disruption::Replace => true,
        Action::Roll { .. } | Action::Control { control: Control::Rollback, .. } => false,
        _ => return Ok(()),
    };
    let foresight = desk.preview(request.clone(), &meta()).await?;
    let replaces = matches!(&foresight, DryRun::Change(preview) if preview.plan.kind == PlanKind::Replace);
    if foresight.is_refused() || !foresight.has_work() || (is_apply && !replaces) {
        return Ok(());
    }
    input::agree(&output::foresight(&foresight), "Go on?")
}

async fn run(
    desk: &dyn Desk,
    requests: Vec<Request>,
    options: WriteOptions,
    output: Output,
) -> Result<Exit, Failure> {
    if options.dry_run {
        return preview(desk, requests, false, output).await;
    }
    for request in requests.iter().filter(|_| !options.yes && input::can_ask()) {
        ask_first(desk, request).await?;
    }
    let controls: Vec<_> = requests.iter().map(control_of).collect();
    let runs = accept(desk, requests).await?;
    // A pause is done once it is stored. Whoever is driving the run sees its calls to their end.
    let statuses = if options.no_wait || controls.iter().all(|control| *control == Some(Control::Pause)) {
        follow::statuses(desk, &runs).await?
    } else {
        follow::follow(desk, &runs, options.timeout).await?
    };
    output.print_each(&statuses, output::status)?;
    Ok(statuses
        .iter()
        .zip(controls)
        .map(|(status, control)| exit(&status.run, control, options.no_wait))
        .max()
        .unwrap_or_default())
}

fn control_of(request: &Request) -> Option<Control> {
    match request.action {
        Action::Control { control, .. } => Some(control),
        _ => None,
    }
}

/// A run that ends as it was told to is no failure to whoever told it.
pub(super) fn exit(run: &RunStatus, control: Option<Control>, no_wait: bool) -> Exit {
    match (Exit::from(run.state), run.state, control) {
        (Exit::Unfinished, ..) if no_wait => Exit::Success,
        (Exit::Unfinished, _, Some(Control::Pause))
        | (_, RunState::Cancelled, Some(Control::Cancel))
        | (_, RunState::RolledBack, Some(Control::Rollback)) => Exit::Success,
        (exit, ..) => exit,
    }
}

pub(super) fn meta() -> RequestMeta {
    let sender = Sender {
        source: Source::Cli,
        actor: variable("USER").or_else(|| variable("USERNAME")),
        actor_verified: false,
    };
    RequestMeta { sender, default_id: uuid::Uuid::new_v4().to_string(), sent: None }
}

pub(super) async fn accept(desk: &dyn Desk, requests: Vec<Request>) -> Result<Vec<Followed>, Failure> {
    desk.caveat().into_iter().for_each(output::warn);
    let mut runs: Vec<Followed> = Vec::new();
    for request in requests {
        let id = request.target.clone();
        let receipt = desk.accept(AnyRequest::Set(request), &meta()).await.inspect_err(|_| {
            for (id, _) in &runs {
                output::say(format!("The request for {} is stored: rollset wait '{id}'", id.name()));
            }
        })?;
        if receipt.outcome == Outcome::Known {
            output::say(format!("{}: this request is already here, as run {}", id.name(), receipt.run_id));
        }
        runs.push((id, receipt.run_id));
    }
    Ok(runs)
}
