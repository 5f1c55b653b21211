//! The commands that start runs, and `plan`, which says what one would do.

use std::path::Path;

use rollset_compute::{Admission, Arrival, Azure, Preview, Sender, Source};
use rollset_spec::{Action, Disruption, Origin, PlanKind, Request, ScaleSetId};
use serde::Serialize;
use serde_json::{Value, json};

use crate::app::App;
use crate::cli::{SetAction, WriteOptions};
use crate::failure::{Exit, Failure};
use crate::follow::{self, Followed};
use crate::input;
use crate::output::{self, Output};
use crate::settings::variable;

/// What a request would do.
#[derive(Serialize)]
#[serde(untagged)]
enum Foreseen {
    Change(Box<Preview>),
    Removal { target: ScaleSetId, action: &'static str, exists: bool, owned: bool },
}

impl Foreseen {
    async fn of(app: &App, request: &Request) -> Result<Self, Failure> {
        let target = request.target.clone();
        let action = match &request.action {
            Action::Apply(apply) => {
                return Ok(Self::Change(Box::new(app.rollset.preview(&target, apply).await?)));
            }
            Action::Delete {} => "delete",
            Action::Release {} => "release",
        };
        let live = app.arm.scale_set(&target).await?;
        let owned = match &live {
            Some(live) => app.rollset.owns(live).await?,
            None => false,
        };
        Ok(Self::Removal { target, action, exists: live.is_some(), owned })
    }

    fn text(&self) -> String {
        match self {
            Self::Change(preview) => output::preview(preview),
            Self::Removal { target, exists: false, .. } => {
                format!("{target}\nIt does not exist, so there is nothing to do.")
            }
            Self::Removal { target, action, owned: false, .. } => {
                format!("{target}\nThis store does not own it, so cannot {action} it.")
            }
            Self::Removal { target, action, .. } => format!("{target}\nrollset will {action} it."),
        }
    }

    fn exit(&self, check: bool) -> Exit {
        match self {
            Self::Change(preview) if !preview.plan.refusals.is_empty() => Exit::Failure,
            Self::Removal { action: "delete", exists: true, owned: false, .. } => Exit::Failure,
            Self::Change(preview) if check && preview.has_work() => Exit::Differences,
            Self::Removal { owned: true, .. } if check => Exit::Differences,
            _ => Exit::Success,
        }
    }
}

pub async fn plan(path: &Path, check: bool, output: Output) -> Result<Exit, Failure> {
    let requests = input::requests(path)?;
    foresee(&App::open()?, &requests, check, output).await
}

pub async fn apply(path: &Path, options: WriteOptions, output: Output) -> Result<Exit, Failure> {
    let requests = input::requests(path)?;
    let app = App::open()?;
    for request in requests.iter().filter(|_| !options.yes && !options.dry_run && input::can_ask()) {
        if let Action::Apply(apply) = &request.action
            && apply.rollout.max_disruption == Disruption::Replace
        {
            let preview = app.rollset.preview(&request.target, apply).await?;
            if preview.plan.kind == PlanKind::Replace && preview.plan.refusals.is_empty() {
                eprintln!("{}", output::plain(&output::preview(&preview)));
                input::confirm("Delete the scale set and create it again? [y/N]", &["y", "yes"])?;
            }
        }
    }
    run(&app, requests, options, output).await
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
    let app = App::open()?;
    let request = request(&app.resolve(&action.set.id).await?, &action, json!({ "action": "release" }))?;
    run(&app, vec![request], action.options, output).await
}

/// Flags go through the same reader as a file, so that they are held to the same rules.
fn request(id: &ScaleSetId, action: &SetAction, mut keys: Value) -> Result<Request, Failure> {
    keys["target"] = json!(id);
    keys["note"] = json!(action.note);
    keys["request_id"] = json!(action.request_id);
    let requests = rollset_spec::read(keys.to_string().as_bytes(), Origin::Message).map_err(|problems| {
        let flag = |field: &str| field.rsplit('.').next().unwrap_or(field).replace('_', "-");
        let lines: Vec<_> = problems
            .iter()
            .map(|problem| format!("--{}: {}", flag(&problem.field), problem.message))
            .collect();
        Failure::Usage(lines.join("\n"))
    })?;
    requests.into_iter().next().ok_or_else(|| Failure::Usage("the flags make no request".to_owned()))
}

async fn foresee(app: &App, requests: &[Request], check: bool, output: Output) -> Result<Exit, Failure> {
    let mut foreseen = Vec::new();
    for request in requests {
        foreseen.push(Foreseen::of(app, request).await?);
    }
    output.print_each(&foreseen, Foreseen::text);
    Ok(foreseen.iter().map(|one| one.exit(check)).max().unwrap_or_default())
}

async fn run(
    app: &App,
    requests: Vec<Request>,
    options: WriteOptions,
    output: Output,
) -> Result<Exit, Failure> {
    if options.dry_run {
        return foresee(app, &requests, false, output).await;
    }
    let runs = accept(app, requests).await?;
    let statuses = match options.no_wait {
        true => follow::statuses(app, &runs).await?,
        false => follow::follow(app, &runs, options.timeout).await?,
    };
    output.print_each(&statuses, output::status);
    let exits = statuses.iter().map(|status| Exit::from(status.run.state));
    Ok(exits.filter(|exit| !(options.no_wait && *exit == Exit::Unfinished)).max().unwrap_or_default())
}

pub(super) async fn accept(app: &App, requests: Vec<Request>) -> Result<Vec<Followed>, Failure> {
    if app.settings.is_forgetful {
        eprintln!(
            "warning: this looks like a CI job, so the state will be lost with it, and the next job will neither \
             resume this run nor own its sets. Set ROLLSET_STATE_DIR to a folder that is kept."
        );
    }
    let sender = Sender {
        source: Source::Cli,
        actor: variable("USER").or_else(|| variable("USERNAME")),
        actor_verified: false,
    };
    let mut runs = Vec::new();
    for request in requests {
        let id = request.target.clone();
        let arrival =
            Arrival { sender: sender.clone(), default_id: uuid::Uuid::new_v4().to_string(), sent: None };
        match app.rollset.accept(request, &arrival).await? {
            Admission::Accepted(run) => runs.push((id, run)),
            Admission::Known(run) => {
                eprintln!("{}: this request is already here, as run {run}", id.name());
                runs.push((id, run));
            }
            Admission::Refused(reason) => {
                runs.iter().for_each(|(id, _)| {
                    eprintln!("The request for {} is stored: rollset wait '{id}'", id.name())
                });
                return Err(Failure::Usage(format!("the request for {} is refused: {reason}", id.name())));
            }
        }
    }
    Ok(runs)
}
