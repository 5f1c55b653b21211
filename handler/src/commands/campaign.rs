//! Starting, steering and following a roll over many sets.

use std::time::Duration;

use rollset_compute::{Admission, CampaignStatus, Foresight, ScopeRoll, SetStatus, Standing};
use rollset_spec::{Action, CampaignControl, CampaignId, Control, Request};
use serde_json::json;

use super::write::{arrival, exit, warn_if_forgetful};
use crate::app::App;
use crate::cli::WriteOptions;
use crate::failure::{Exit, Failure};
use crate::output::{self, Output};
use crate::{follow, input};

/// `each` is the request that each set would get, but for its target.
pub async fn roll(
    app: &App,
    roll: &ScopeRoll,
    each: &Request,
    options: WriteOptions,
    output: Output,
) -> Result<Exit, Failure> {
    let mut arrival = arrival();
    arrival.default_id = each.request_id.clone().unwrap_or(arrival.default_id);
    let draft = app.rollset.foresee_campaign(roll, &arrival).await?;
    let is_pending = |set: &&SetStatus| set.state == Standing::Pending;
    if !draft.sets.iter().any(|set| is_pending(&set)) {
        eprint!("{}", output::plain(&output::campaign_sets(&draft)));
        return Err(Failure::Usage(format!(
            "no scale set in {} has those tags and can take that image; `rollset list` shows them",
            roll.scope
        )));
    }
    if options.dry_run {
        let mut plans = Vec::new();
        for set in draft.sets.iter().filter(is_pending) {
            plans.push(
                app.rollset.foresee(Request { target: set.target.clone(), ..each.clone() }, &arrival).await?,
            );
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
        );
        return Ok(if plans.iter().any(Foresight::is_refused) { Exit::Failure } else { Exit::Success });
    }
    ask_first(&draft, "Roll these sets?", options)?;
    warn_if_forgetful(app);
    admitted(app.rollset.start_campaign(roll, &arrival).await?, "start the campaign")?;
    see_through(app, &roll.id(), None, options, output).await
}

pub async fn steer(
    app: &App,
    request: &CampaignControl,
    options: WriteOptions,
    output: Output,
) -> Result<Exit, Failure> {
    let (id, control) = (&request.target, request.control);
    if control == Control::Rollback && !options.dry_run {
        ask_first(&known(app, id).await?, "Roll back every set that the campaign has started?", options)?;
    }
    admitted(
        app.rollset.steer_campaign(request, &arrival(), options.dry_run).await?,
        &format!("{control} {id}"),
    )?;
    if options.dry_run {
        let status = known(app, id).await?;
        output.print(&status, || {
            format!("rollset would {control} this campaign:\n{}", output::campaign(&status))
        });
        return Ok(Exit::Success);
    }
    see_through(app, id, Some(control), options, output).await
}

pub async fn wait(
    app: &App,
    id: &CampaignId,
    timeout: Option<Duration>,
    output: Output,
) -> Result<Exit, Failure> {
    see_through(app, id, None, WriteOptions { dry_run: false, no_wait: false, timeout, yes: false }, output)
        .await
}

pub async fn known(app: &App, id: &CampaignId) -> Result<CampaignStatus, Failure> {
    let unknown = || {
        Failure::Usage(format!(
            "there has been no campaign for {id}; `rollset history` of it says if its versions could not be read"
        ))
    };
    app.rollset.campaign(id).await?.ok_or_else(unknown)
}

/// The `roll` request that flags have made, as a roll over `scope`.
pub fn scope_roll(request: &Request, scope: &str, tags: Vec<(String, String)>) -> Result<ScopeRoll, Failure> {
    let scope = scope.parse().map_err(|error| Failure::Usage(format!("--scope: {error}")))?;
    let Action::Roll { image, rollout, .. } = request.action.clone() else {
        return Err(Failure::Usage("the flags make no roll".to_owned()));
    };
    Ok(ScopeRoll { scope, tags, image, rollout: *rollout, note: request.note.clone() })
}

fn ask_first(campaign: &CampaignStatus, question: &str, options: WriteOptions) -> Result<(), Failure> {
    if options.yes || !input::can_ask() {
        return Ok(());
    }
    eprint!("{}", output::plain(&output::campaign_sets(campaign)));
    input::confirm(&format!("{question} [y/N]"), &["y", "yes"])
}

fn admitted(admission: Admission, doing: &str) -> Result<(), Failure> {
    match admission {
        Admission::Accepted(_) | Admission::Known(_) => Ok(()),
        Admission::Refused(reason) => Err(Failure::Usage(format!("cannot {doing}: {reason}"))),
        Admission::Declined(reason) => Err(Failure::Stopped(format!("cannot {doing}: {reason}"))),
    }
}

async fn see_through(
    app: &App,
    id: &CampaignId,
    control: Option<Control>,
    options: WriteOptions,
    output: Output,
) -> Result<Exit, Failure> {
    if !options.no_wait {
        follow::campaign(app, id, options.timeout).await?;
    }
    let status = known(app, id).await?;
    follow::say_how_to_go_on(app, &id.into(), &status.run);
    output.print(&status, || output::campaign(&status));
    Ok(exit(&status.run, control, options.no_wait))
}
