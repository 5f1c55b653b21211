//! Starts, controls and waits for campaigns.

use std::time::Duration;

use rollset_compute::{CampaignStatus, DryRun, MemberState, SetStatus};
use rollset_spec::{AnyRequest, CampaignControl, CampaignId, Control, Request};
use serde_json::json;

use super::run::{exit, meta};
use crate::backend::{Backend, CampaignRequest};
use crate::cli::args::WriteOptions;
use crate::cli::output::{self, Output};
use crate::cli::{input, wait};
use crate::console;
use crate::error::{Error, Exit};

pub async fn roll(
    backend: &dyn Backend,
    campaign: &CampaignRequest,
    options: WriteOptions,
    output: Output,
) -> Result<Exit, Error> {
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
        output.print(
            &json!({ "target": draft.target, "image": draft.image, "sets": draft.sets, "plans": plans }),
            || {
                plans
                    .iter()
                    .map(output::dry_run)
                    .chain([output::campaign_sets(&draft)])
                    .collect::<Vec<_>>()
                    .join("\n")
            },
        )?;
        return Ok(if plans.iter().any(DryRun::is_refused) { Exit::Failure } else { Exit::Success });
    }
    confirm_first(&draft, "Roll these sets?", options)?;
    if let Some(warning) = backend.warning() {
        console::warn(warning);
    }
    backend.start_campaign(campaign, &meta).await?;
    wait_and_report(backend, &roll.id(), None, options, output).await
}

pub async fn control(
    backend: &dyn Backend,
    request: &CampaignControl,
    options: WriteOptions,
    output: Output,
) -> Result<Exit, Error> {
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
        confirm_first(
            &backend.require_campaign(id).await?,
            "Roll back every set that the campaign has started?",
            options,
        )?;
    }
    backend.accept(AnyRequest::Campaign(request.clone()), &meta()).await?;
    wait_and_report(backend, id, Some(control), options, output).await
}

pub async fn wait(
    backend: &dyn Backend,
    id: &CampaignId,
    timeout: Option<Duration>,
    output: Output,
) -> Result<Exit, Error> {
    wait_and_report(
        backend,
        id,
        None,
        WriteOptions { dry_run: false, no_wait: false, timeout, yes: false },
        output,
    )
    .await
}

fn confirm_first(campaign: &CampaignStatus, question: &str, options: WriteOptions) -> Result<(), Error> {
    if options.yes || !input::is_interactive() {
        return Ok(());
    }
    input::confirm_yes(&output::campaign_sets(campaign), question)
}

async fn wait_and_report(
    backend: &dyn Backend,
    id: &CampaignId,
    control: Option<Control>,
    options: WriteOptions,
    output: Output,
) -> Result<Exit, Error> {
    let status = if options.no_wait {
        backend.require_campaign(id).await?
    } else {
        wait::campaign(backend, id, options.timeout).await?
    };
    wait::hint_if_unfinished(backend, &id.into(), &status.run);
    output.print(&status, || output::campaign(&status))?;
    Ok(exit(&status.run, control, options.no_wait))
}
