//! The commands that start and steer runs, and `plan`, which says what one would do.

use std::path::Path;

use rollset_compute::{Admission, Arrival, Foresight, RunState, Sender, Source, Status};
use rollset_spec::{Action, Control, Disruption, Origin, PlanKind, Request, ScaleSetId};
use serde_json::{Value, json};

use crate::app::App;
use crate::cli::{RollOptions, SetAction, Steering, WriteOptions};
use crate::failure::{Exit, Failure};
use crate::follow::{self, Followed};
use crate::input;
use crate::output::{self, Output};
use crate::settings::variable;

pub async fn plan(path: &Path, check: bool, output: Output) -> Result<Exit, Failure> {
    let requests = input::requests(path)?;
    foresee(&App::open()?, requests, check, output).await
}

pub async fn apply(path: &Path, options: WriteOptions, output: Output) -> Result<Exit, Failure> {
    let requests = input::requests(path)?;
    run(&App::open()?, requests, options, output).await
}

pub async fn roll(action: SetAction, roll: RollOptions, output: Output) -> Result<Exit, Failure> {
    let keys = json!({ "action": "roll", "image": roll.image, "rollout": roll.rollout() });
    run_one(&action, keys, output).await
}

pub async fn delete(action: SetAction, output: Output) -> Result<Exit, Failure> {
    let app = App::open()?;
    let id = app.resolve(&action.set.id).await?;
    let request = request(&id, &action, json!({ "action": "delete", "confirm": id.name() }))?;
    if !action.options.yes && !action.options.dry_run {
        if !input::can_ask() {
            return Err(Failure::Usage(
                "deleting needs consent: pass --yes, or run it on a terminal".to_owned(),
            ));
        }
        input::confirm(
            &format!("This deletes {id}, with its instances and their disks.\nType its name to go on:"),
            &[id.name()],
        )?;
    }
    run(&app, vec![request], action.options, output).await
}

pub async fn release(action: SetAction, output: Output) -> Result<Exit, Failure> {
    run_one(&action, json!({ "action": "release" }), output).await
}

pub async fn steer(control: Control, steering: Steering, output: Output) -> Result<Exit, Failure> {
    run_one(&steering.action, json!({ "action": control, "run_id": steering.run_id }), output).await
}

async fn run_one(action: &SetAction, keys: Value, output: Output) -> Result<Exit, Failure> {
    let app = App::open()?;
    let request = request(&app.resolve(&action.set.id).await?, action, keys)?;
    run(&app, vec![request], action.options, output).await
}

/// Flags go through the same reader as a file, so that they are held to the same rules.
fn request(id: &ScaleSetId, action: &SetAction, mut keys: Value) -> Result<Request, Failure> {
    keys["target"] = json!(id);
    keys["note"] = json!(action.note);
    keys["request_id"] = json!(action.request_id);
    let requests = rollset_spec::read(keys.to_string().as_bytes(), Origin::Message).map_err(|problems| {
        let flag = |field: &str| {
            field.trim_start_matches("rollout.").split('[').next().unwrap_or(field).replace(['_', '.'], "-")
        };
        let lines: Vec<_> = problems
            .iter()
            .map(|problem| format!("--{}: {}", flag(&problem.field), problem.message))
            .collect();
        Failure::Usage(lines.join("\n"))
    })?;
    requests.into_iter().next().ok_or_else(|| Failure::Usage("the flags make no request".to_owned()))
}

async fn foresee(app: &App, requests: Vec<Request>, check: bool, output: Output) -> Result<Exit, Failure> {
    let mut foreseen = Vec::new();
    for request in requests {
        foreseen.push(app.rollset.foresee(request, &arrival()).await?);
    }
    output.print_each(&foreseen, output::foresight);
    Ok(if foreseen.iter().any(Foresight::is_refused) {
        Exit::Failure
    } else if check && foreseen.iter().any(Foresight::has_work) {
        Exit::Differences
    } else {
        Exit::Success
    })
}

/// Shows the plan of a roll, a rollback or a replacement, and goes on only if the person agrees.
async fn ask_first(app: &App, request: &Request) -> Result<(), Failure> {
    let is_apply = match &request.action {
        Action::Apply(apply) if apply.rollout.max_disruption == Disruption::Replace => true,
        Action::Roll { .. } | Action::Control { control: Control::Rollback, .. } => false,
        _ => return Ok(()),
    };
    let foresight = app.rollset.foresee(request.clone(), &arrival()).await?;
    let replaces = matches!(&foresight, Foresight::Change(preview) if preview.plan.kind == PlanKind::Replace);
    if foresight.is_refused() || !foresight.has_work() || (is_apply && !replaces) {
        return Ok(());
    }
    eprintln!("{}", output::plain(&output::foresight(&foresight)));
    input::confirm("Go on? [y/N]", &["y", "yes"])
}

async fn run(
    app: &App,
    requests: Vec<Request>,
    options: WriteOptions,
    output: Output,
) -> Result<Exit, Failure> {
    if options.dry_run {
        return foresee(app, requests, false, output).await;
    }
    for request in requests.iter().filter(|_| !options.yes && input::can_ask()) {
        ask_first(app, request).await?;
    }
    let controls: Vec<_> = requests.iter().map(control_of).collect();
    let runs = accept(app, requests).await?;
    // A pause is done once it is stored. Whoever is driving the run sees its calls to their end.
    let statuses = if options.no_wait || controls.iter().all(|control| *control == Some(Control::Pause)) {
        follow::statuses(app, &runs).await?
    } else {
        follow::follow(app, &runs, options.timeout).await?
    };
    output.print_each(&statuses, output::status);
    Ok(statuses
        .iter()
        .zip(controls)
        .map(|(status, control)| exit(status, control, options.no_wait))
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
fn exit(status: &Status, control: Option<Control>, no_wait: bool) -> Exit {
    match (Exit::from(status.run.state), status.run.state, control) {
        (Exit::Unfinished, ..) if no_wait => Exit::Success,
        (Exit::Unfinished, _, Some(Control::Pause))
        | (_, RunState::Cancelled, Some(Control::Cancel))
        | (_, RunState::RolledBack, Some(Control::Rollback)) => Exit::Success,
        (exit, ..) => exit,
    }
}

fn arrival() -> Arrival {
    let sender = Sender {
        source: Source::Cli,
        actor: variable("USER").or_else(|| variable("USERNAME")),
        actor_verified: false,
    };
    Arrival { sender, default_id: uuid::Uuid::new_v4().to_string(), sent: None }
}

pub(super) async fn accept(app: &App, requests: Vec<Request>) -> Result<Vec<Followed>, Failure> {
    if app.settings.is_forgetful {
        eprintln!(
            "warning: this looks like a CI job, so the state will be lost with it, and the next job will neither \
             resume this run nor own its sets. Set ROLLSET_STATE_DIR to a folder that is kept."
        );
    }
    let mut runs: Vec<Followed> = Vec::new();
    for request in requests {
        let (id, action) = (request.target.clone(), request.action.name());
        let failure = match app.rollset.accept(request, &arrival()).await? {
            Admission::Accepted(run) => {
                runs.push((id, run));
                continue;
            }
            Admission::Known(run) => {
                eprintln!("{}: this request is already here, as run {run}", id.name());
                runs.push((id, run));
                continue;
            }
            Admission::Refused(reason) => {
                Failure::Usage(format!("the request for {} is refused: {reason}", id.name()))
            }
            Admission::Declined(reason) => {
                Failure::Stopped(format!("cannot {action} {}: {reason}", id.name()))
            }
        };
        for (id, _) in &runs {
            eprintln!("The request for {} is stored: rollset wait '{id}'", id.name());
        }
        return Err(failure);
    }
    Ok(runs)
}
