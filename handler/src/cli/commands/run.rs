//! What the commands that change something share: preview, confirm, store, wait and exit.

use rollset_compute::{
    ActionKind, DryRun, InstanceCounts, InstanceIssue, IssueKind, RequestMeta, RunState, RunStatus, Sender,
    Source,
};
use rollset_spec::{Action, AnyRequest, Control, Disruption, PlanKind, Request};

use crate::backend::Backend;
use crate::cli::args::WriteOptions;
use crate::cli::input;
use crate::cli::output::{Output, Plan, Report};
use crate::cli::wait::{self, RunRef};
use crate::console;
use crate::error::{Error, Exit, Result};
use crate::settings::variable;
use crate::wire::Outcome;

/// Carries out a command's requests, as its flags say.
pub struct Runner {
    pub backend: Box<dyn Backend>,
    pub options: WriteOptions,
    pub output: Output,
}

impl Runner {
    pub async fn run(&self, requests: Vec<AnyRequest>) -> Result<Exit> {
        let Self { backend, options, output } = self;
        if options.dry_run {
            return self.preview(requests, false).await;
        }
        if self.may_ask() {
            for request in &requests {
                self.confirm(request).await?;
            }
        }
        let controls: Vec<_> = requests.iter().map(control_of).collect();
        let runs = accept(backend.as_ref(), requests).await?;
        // A pause needs no waiting: the process that drives the run finishes the calls in flight.
        let statuses = if options.no_wait || controls.iter().all(|control| *control == Some(Control::Pause)) {
            wait::statuses(backend.as_ref(), &runs).await?
        } else {
            wait::follow(backend.as_ref(), &runs, options.timeout).await?
        };
        output.report(&statuses)?;
        let exits = statuses.iter().zip(controls).map(|(status, control)| self.exit(status.run(), control));
        Ok(exits.max().unwrap_or_default())
    }

    pub async fn preview(&self, requests: Vec<AnyRequest>, check: bool) -> Result<Exit> {
        let mut plans = Vec::new();
        for request in requests {
            plans.push(self.plan(request).await?);
        }
        self.output.report(&plans)?;
        Ok(if plans.iter().any(Plan::is_refused) {
            Exit::Failure
        } else if check && plans.iter().any(Plan::has_work) {
            Exit::Differences
        } else {
            Exit::Success
        })
    }

    async fn plan(&self, request: AnyRequest) -> Result<Plan> {
        Ok(match request {
            AnyRequest::Set(request) => Plan::Set(self.backend.preview(request, &meta()).await?),
            AnyRequest::Campaign(request) => {
                Plan::Campaign(self.backend.plan_campaign(&request, &meta()).await?.into())
            }
            AnyRequest::CampaignControl(_) => return Err(Error::usage("a campaign's control has no plan")),
        })
    }

    pub fn may_ask(&self) -> bool {
        !self.options.yes && input::is_interactive()
    }

    /// Shows the plan of a roll, a campaign, a rollback or a replacement, and fails unless the user agrees.
    async fn confirm(&self, request: &AnyRequest) -> Result<()> {
        let is_apply = match request {
            AnyRequest::Set(Request { action, .. }) => match action {
                Action::Apply(apply) if apply.rollout.max_disruption == Disruption::Replace => true,
                Action::Roll { .. } | Action::Control { control: Control::Rollback, .. } => false,
                _ => return Ok(()),
            },
            AnyRequest::Campaign(_) => false,
            AnyRequest::CampaignControl(_) => return Ok(()),
        };
        let plan = self.plan(request.clone()).await?;
        let asks = match &plan {
            Plan::Set(DryRun::Change(it)) if is_apply => {
                it.plan.kind == PlanKind::Replace && !plan.is_refused()
            }
            Plan::Set(_) => !is_apply && !plan.is_refused(),
            // A campaign starts though some set's run would be refused, and halts when it comes to that set.
            Plan::Campaign(it) => it.refusals.is_empty(),
        };
        if asks && plan.has_work() { input::confirm_yes(&plan.text(), "Go on?") } else { Ok(()) }
    }

    /// The exit code for a run. A cancellation or a rollback that was asked for counts as a success.
    pub fn exit(&self, run: &RunStatus, control: Option<Control>) -> Exit {
        let is_left_behind =
            |issue: &InstanceIssue| issue.verdict == IssueKind::Skipped && !issue.is_as_asked();
        // A campaign counts its sets' skipped instances, and lists none.
        let InstanceCounts { skipped, exceptions, .. } = &run.instances;
        let has_skipped = exceptions.iter().any(is_left_behind) || (exceptions.is_empty() && *skipped > 0);
        match (Exit::from(run.state), run.state, control) {
            (_, RunState::Succeeded, _) if self.options.fail_on_skipped && has_skipped => {
                console::error("some instances were skipped, and --fail-on-skipped is given");
                Exit::Failure
            }
            (Exit::Unfinished, ..) if self.options.no_wait => Exit::Success,
            (Exit::Unfinished, _, Some(Control::Pause))
            | (_, RunState::Cancelled, Some(Control::Cancel))
            | (_, RunState::RolledBack, Some(Control::Rollback)) => Exit::Success,
            (_, RunState::RolledBack, _) if run.action == ActionKind::Rollback => Exit::Success,
            (exit, ..) => exit,
        }
    }
}

fn control_of(request: &AnyRequest) -> Option<Control> {
    request.action().parse().ok()
}

pub fn meta() -> RequestMeta {
    let actor = variable("USER").or_else(|| variable("USERNAME"));
    let sender = Sender { source: Source::Cli, actor, actor_verified: false };
    RequestMeta { sender, default_id: uuid::Uuid::new_v4().to_string(), sent: None }
}

pub async fn accept(backend: &dyn Backend, requests: Vec<AnyRequest>) -> Result<Vec<RunRef>> {
    let mut runs: Vec<RunRef> = Vec::new();
    for request in requests {
        let receipt = backend.accept(request, &meta()).await.inspect_err(|_| {
            for id in runs.iter().map(RunRef::target) {
                console::say(format!("The request for {} is stored: rollset wait '{id}'", id.short_name()));
            }
        })?;
        if receipt.outcome == Outcome::Known {
            console::say(format!(
                "{}: this request is already here, as run {}",
                receipt.target.short_name(),
                receipt.run_id
            ));
        }
        runs.push(RunRef::new(receipt.target, receipt.run_id));
    }
    Ok(runs)
}
