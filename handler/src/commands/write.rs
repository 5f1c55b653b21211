//! The commands that start and steer runs, and `plan`, which says what one would do.

use std::path::Path;

use rollset_compute::{Admission, Arrival, Foresight, RunState, RunStatus, Sender, Source};
use rollset_spec::{Action, Ask, Control, Disruption, Origin, PlanKind, Request, ScaleSetId, Subject};
use serde_json::{Value, json};

use super::campaign;
use crate::app::App;
use crate::cli::{Choice, Labels, RollOptions, SetAction, Steering, WriteOptions};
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

pub async fn roll(
    choice: Choice,
    labels: &Labels,
    roll: &RollOptions,
    options: WriteOptions,
    output: Output,
) -> Result<Exit, Failure> {
    let app = App::open()?;
    let Some(scope) = choice.scope else {
        let id = app.resolve(&choice.id.unwrap_or_default()).await?;
        return run(&app, vec![request(&id, labels, roll.keys())?], options, output).await;
    };
    // The flags are judged as one set's request, and which set is all the same.
    let any = ScaleSetId::new(&uuid::Uuid::nil().to_string(), "any", "any").map_err(Failure::stopped)?;
    let each = request(&any, labels, roll.keys())?;
    campaign::roll(&app, &campaign::scope_roll(&each, &scope, choice.tag)?, &each, options, output).await
}

pub async fn delete(action: SetAction, output: Output) -> Result<Exit, Failure> {
    let app = App::open()?;
    let id = app.resolve(&action.set.id).await?;
    let request = request(&id, &action.labels, json!({ "action": "delete", "confirm": id.name() }))?;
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
    let app = App::open()?;
    let request =
        request(&app.resolve(&action.set.id).await?, &action.labels, json!({ "action": "release" }))?;
    run(&app, vec![request], action.options, output).await
}

pub async fn steer(
    control: Control,
    Steering { action, run_id }: Steering,
    output: Output,
) -> Result<Exit, Failure> {
    let app = App::open()?;
    match ask(
        &app.resolve_subject(&action.set.id).await?,
        &action.labels,
        json!({ "action": control, "run_id": run_id }),
    )? {
        Ask::Set(request) => run(&app, vec![request], action.options, output).await,
        Ask::Campaign(request) => campaign::steer(&app, &request, action.options, output).await,
    }
}

fn request(id: &ScaleSetId, labels: &Labels, keys: Value) -> Result<Request, Failure> {
    match ask(&id.into(), labels, keys)? {
        Ask::Set(request) => Ok(request),
        Ask::Campaign(_) => Err(Failure::Usage(format!("{id} is not a scale set"))),
    }
}

/// Flags go through the same reader as a file, so that they are held to the same rules.
fn ask(target: &Subject, labels: &Labels, mut keys: Value) -> Result<Ask, Failure> {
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

pub(super) fn arrival() -> Arrival {
    let sender = Sender {
        source: Source::Cli,
        actor: variable("USER").or_else(|| variable("USERNAME")),
        actor_verified: false,
    };
    Arrival { sender, default_id: uuid::Uuid::new_v4().to_string(), sent: None }
}

pub(super) fn warn_if_forgetful(app: &App) {
    if app.settings.is_forgetful {
        eprintln!(
            "warning: this looks like a CI job, so the state will be lost with it, and the next job will neither \
             resume this run nor own its sets. Set ROLLSET_STATE_DIR to a folder that is kept."
        );
    }
}

pub(super) async fn accept(app: &App, requests: Vec<Request>) -> Result<Vec<Followed>, Failure> {
    warn_if_forgetful(app);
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
