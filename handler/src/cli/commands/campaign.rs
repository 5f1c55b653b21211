//! Starts, controls and waits for campaigns.

use rollset_compute::{CampaignStatus, DryRun, MemberState, SetStatus};
use rollset_spec::{AnyRequest, CampaignControl, CampaignId, Control, Request};
use serde_json::json;

use super::run::{Runner, exit, meta};
use crate::backend::CampaignRequest;
use crate::cli::args::WriteOptions;
use crate::cli::{input, output, wait};
use crate::console;
use crate::error::{Error, Exit, Result};

pub async fn roll(runner: Runner<'_>, campaign: &CampaignRequest) -> Result<Exit> {
    let Runner { backend, options, output } = runner;
    let CampaignRequest { roll, each } = campaign;
    let meta = meta();
    let draft = backend.preview_campaign(campaign, &meta).await?;
    let is_pending = |set: &&SetStatus| set.state == MemberState::Pending;
    if !draft.sets.iter().any(|set| is_pending(&set)) {
        console::say(output::campaign_sets(&draft));
        return Err(Error::Usage(format!(
            "no scale set in {} has those tags and can take that image; `rollset list` shows them",
            roll.scope
        )));
    }
    if options.dry_run {
        let mut plans = Vec::new();
        for set in draft.sets.iter().filter(is_pending) {
            plans.push(backend.preview(Request { target: set.target.clone(), ..each.clone() }, &meta).await?);
        }
        let data =
            json!({ "target": draft.target, "image": draft.image, "sets": draft.sets, "plans": plans });
        let texts = plans.iter().map(output::dry_run).chain([output::campaign_sets(&draft)]);
        output.print(&data, || texts.collect::<Vec<_>>().join("\n"))?;
        return Ok(if plans.iter().any(DryRun::is_refused) { Exit::Failure } else { Exit::Success });
    }
    confirm_first(&draft, "Roll these sets?", options)?;
    if let Some(warning) = backend.warning() {
        console::warn(warning);
    }
    backend.start_campaign(campaign, &meta).await?;
    wait_and_report(runner, &roll.id(), None).await
}

pub async fn control(runner: Runner<'_>, request: &CampaignControl) -> Result<Exit> {
    let Runner { backend, options, output } = runner;
    let id = &request.target;
    let control = request.control;
    if options.dry_run {
        let status = backend.preview_control(request, &meta()).await?;
        output.print(&status, || {
            format!("rollset would {control} this campaign:\n{}", output::campaign(&status))
        })?;
        return Ok(Exit::Success);
    }
    if control == Control::Rollback {
        let status = backend.require_campaign(id).await?;
        confirm_first(&status, "Roll back every set that the campaign has started?", options)?;
    }
    backend.accept(AnyRequest::Campaign(request.clone()), &meta()).await?;
    wait_and_report(runner, id, Some(control)).await
}

fn confirm_first(campaign: &CampaignStatus, question: &str, options: WriteOptions) -> Result<()> {
    if options.yes || !input::is_interactive() {
        return Ok(());
    }
    input::confirm_yes(&output::campaign_sets(campaign), question)
}

pub async fn wait_and_report(runner: Runner<'_>, id: &CampaignId, control: Option<Control>) -> Result<Exit> {
    let Runner { backend, options, output } = runner;
    let status = if options.no_wait {
        backend.require_campaign(id).await?
    } else {
        wait::campaign(backend, id, options.timeout).await?
    };
    wait::hint_if_unfinished(backend, &id.into(), &status.run);
    output.print(&status, || output::campaign(&status))?;
    Ok(exit(&status.run, control, options.no_wait))
}
