//! Starts, controls and waits for campaigns.

use rollset_compute::{DryRun, MemberState, RunState, RunStatus};
use rollset_spec::{AnyRequest, CampaignControl, CampaignId, Control, Request};
use serde_json::json;

use super::run::{Runner, meta};
use crate::backend::ScopeRequest;
use crate::cli::output::Report;
use crate::cli::wait::RunRef;
use crate::cli::{input, output, wait};
use crate::console;
use crate::error::{Error, Exit, Result};
use crate::wire::AnyStatus;

pub async fn roll(runner: &Runner, campaign: &ScopeRequest) -> Result<Exit> {
    let Runner { backend, options, output } = runner;
    let ScopeRequest { roll, each } = campaign;
    let meta = meta();
    let draft = backend.preview_campaign(campaign, &meta).await?;
    let pending: Vec<_> = draft.sets.iter().filter(|set| set.state == MemberState::Pending).collect();
    if pending.is_empty() {
        console::say(output::campaign_sets(&draft));
        return Err(Error::Usage(format!(
            "no scale set in {} has those tags and can take that image; `rollset list` shows them",
            roll.scope
        )));
    }
    if options.dry_run {
        let mut plans = Vec::new();
        for set in pending {
            plans.push(backend.preview(Request { target: set.target.clone(), ..each.clone() }, &meta).await?);
        }
        let data =
            json!({ "target": draft.target, "image": draft.image, "sets": draft.sets, "plans": plans });
        let texts: Vec<_> =
            plans.iter().map(output::dry_run).chain([output::campaign_sets(&draft)]).collect();
        output.print(&data, || texts.join("\n"))?;
        return Ok(if plans.iter().any(DryRun::is_refused) { Exit::Failure } else { Exit::Success });
    }
    if runner.may_ask() {
        input::confirm_yes(&output::campaign_sets(&draft), "Roll these sets?")?;
    }
    backend.start_campaign(campaign, &meta).await?;
    wait_and_report(runner, &roll.id(), None).await
}

pub async fn control(runner: &Runner, request: &CampaignControl) -> Result<Exit> {
    let Runner { backend, options, output } = runner;
    let CampaignControl { target: id, control, .. } = request;
    if options.dry_run {
        let status = backend.preview_control(request, &meta()).await?;
        output.print(&status, || match control {
            Control::Rollback => output::campaign_rollback(&status),
            _ => format!(
                "rollset would {control} this campaign:\n{}",
                AnyStatus::Campaign(status.clone().into()).text()
            ),
        })?;
        return Ok(Exit::Success);
    }
    if *control == Control::Rollback && runner.may_ask() {
        let status = backend.preview_control(request, &meta()).await?;
        input::confirm_yes(&output::campaign_rollback(&status), "Roll these sets back?")?;
    }
    backend.accept(AnyRequest::CampaignControl(request.clone()), &meta()).await?;
    wait_and_report(runner, id, Some(*control)).await
}

pub async fn wait_and_report(runner: &Runner, id: &CampaignId, control: Option<Control>) -> Result<Exit> {
    let Runner { backend, options, output } = runner;
    let runs = [RunRef::Campaign(id.clone())];
    let statuses = if options.no_wait {
        wait::statuses(backend.as_ref(), &runs).await?
    } else {
        wait::follow(backend.as_ref(), &runs, options.timeout).await?
    };
    output.report(&statuses)?;
    // A campaign rolls back as the same run, and one that does so by itself says why.
    let exit = |run: &RunStatus| match run.state {
        RunState::RolledBack if control.is_some() && run.reason.is_none() => Exit::Success,
        _ => runner.exit(run, control),
    };
    Ok(statuses.iter().map(|status| exit(status.run())).max().unwrap_or_default())
}
