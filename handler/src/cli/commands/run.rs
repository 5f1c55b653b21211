//! What the commands that change something share: preview, confirm, store, wait and exit.

use rollset_compute::{DryRun, RequestMeta, RunState, RunStatus, Sender, Source};
use rollset_spec::{Action, AnyRequest, Control, Disruption, PlanKind, Request};

use crate::backend::Desk;
use crate::cli::args::WriteOptions;
use crate::cli::input;
use crate::cli::output::{self, Output};
use crate::cli::wait::{self, Followed};
use crate::console;
use crate::error::{Exit, Failure};
use crate::settings::variable;
use crate::wire::Outcome;

pub async fn preview(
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

pub async fn run(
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
        wait::statuses(desk, &runs).await?
    } else {
        wait::follow(desk, &runs, options.timeout).await?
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
pub fn exit(run: &RunStatus, control: Option<Control>, no_wait: bool) -> Exit {
    match (Exit::from(run.state), run.state, control) {
        (Exit::Unfinished, ..) if no_wait => Exit::Success,
        (Exit::Unfinished, _, Some(Control::Pause))
        | (_, RunState::Cancelled, Some(Control::Cancel))
        | (_, RunState::RolledBack, Some(Control::Rollback)) => Exit::Success,
        (exit, ..) => exit,
    }
}

pub fn meta() -> RequestMeta {
    let sender = Sender {
        source: Source::Cli,
        actor: variable("USER").or_else(|| variable("USERNAME")),
        actor_verified: false,
    };
    RequestMeta { sender, default_id: uuid::Uuid::new_v4().to_string(), sent: None }
}

pub async fn accept(desk: &dyn Desk, requests: Vec<Request>) -> Result<Vec<Followed>, Failure> {
    desk.caveat().into_iter().for_each(console::warn);
    let mut runs: Vec<Followed> = Vec::new();
    for request in requests {
        let id = request.target.clone();
        let receipt = desk.accept(AnyRequest::Set(request), &meta()).await.inspect_err(|_| {
            for (id, _) in &runs {
                console::say(format!("The request for {} is stored: rollset wait '{id}'", id.name()));
            }
        })?;
        if receipt.outcome == Outcome::Known {
            console::say(format!("{}: this request is already here, as run {}", id.name(), receipt.run_id));
        }
        runs.push((id, receipt.run_id));
    }
    Ok(runs)
}
