//! Starting, steering and following a roll over many sets.

use std::time::Duration;

use rollset_compute::{CampaignStatus, DryRun, MemberState, SetStatus};
use rollset_spec::{AnyRequest, CampaignControl, CampaignId, Control, Request};
use serde_json::json;

use super::run::{exit, meta};
use crate::backend::{Desk, RollOfMany};
use crate::cli::args::WriteOptions;
use crate::cli::output::{self, Output};
use crate::cli::{input, wait};
use crate::console;
use crate::error::{Exit, Failure};

pub async fn roll(
    desk: &dyn Desk,
    many: &RollOfMany,
    options: WriteOptions,
    output: Output,
) -> Result<Exit, Failure> {
    let (RollOfMany { roll, each }, meta) = (many, meta());
    let draft = desk.preview_campaign(many, &meta).await?;
    let is_pending = |set: &&SetStatus| set.state == MemberState::Pending;
    if !draft.sets.iter().any(|set| is_pending(&set)) {
        console::say(output::campaign_sets(&draft));
        return Err(Failure::Usage(format!(
            "no scale set in {} has those tags and can take that image; `rollset list` shows them",
            roll.scope
        )));
    }
    if options.dry_run {
        let mut plans = Vec::new();
        for set in draft.sets.iter().filter(is_pending) {
            plans.push(desk.preview(Request { target: set.target.clone(), ..each.clone() }, &meta).await?);
        }
        output.print(
            &json!({ "target": draft.target, "image": draft.image, "sets": draft.sets, "plans": plans }),
            || {
                plans
                    .iter()
                    .map(output::foresight)
                    .chain([output::campaign_sets(&draft)])
                    .collect::<Vec<_>>()
                    .join("\n")
            },
        )?;
        return Ok(if plans.iter().any(DryRun::is_refused) { Exit::Failure } else { Exit::Success });
    }
    ask_first(&draft, "Roll these sets?", options)?;
    desk.caveat().into_iter().for_each(console::warn);
    desk.start_campaign(many, &meta).await?;
    see_through(desk, &roll.id(), None, options, output).await
}

pub async fn steer(
    desk: &dyn Desk,
    request: &CampaignControl,
    options: WriteOptions,
    output: Output,
) -> Result<Exit, Failure> {
    let (id, control) = (&request.target, request.control);
    if options.dry_run {
        let status = desk.preview_control(request, &meta()).await?;
        output.print(&status, || {
            format!("rollset would {control} this campaign:\n{}", output::campaign(&status))
        })?;
        return Ok(Exit::Success);
    }
    if control == Control::Rollback {
        ask_first(
            &desk.known_campaign(id).await?,
            "Roll back every set that the campaign has started?",
            options,
        )?;
    }
    desk.accept(AnyRequest::Campaign(request.clone()), &meta()).await?;
    see_through(desk, id, Some(control), options, output).await
}

pub async fn wait(
    desk: &dyn Desk,
    id: &CampaignId,
    timeout: Option<Duration>,
    output: Output,
) -> Result<Exit, Failure> {
    see_through(desk, id, None, WriteOptions { dry_run: false, no_wait: false, timeout, yes: false }, output)
        .await
}

fn ask_first(campaign: &CampaignStatus, question: &str, options: WriteOptions) -> Result<(), Failure> {
    if options.yes || !input::can_ask() {
        return Ok(());
    }
    input::agree(&output::campaign_sets(campaign), question)
}

async fn see_through(
    desk: &dyn Desk,
    id: &CampaignId,
    control: Option<Control>,
    options: WriteOptions,
    output: Output,
) -> Result<Exit, Failure> {
    let status = if options.no_wait {
        desk.known_campaign(id).await?
    } else {
        wait::campaign(desk, id, options.timeout).await?
    };
    wait::say_how_to_go_on(desk, &id.into(), &status.run);
    output.print(&status, || output::campaign(&status))?;
    Ok(exit(&status.run, control, options.no_wait))
}
