//! A summary of each set in the store. Nothing here writes, or calls Azure.

use std::collections::HashMap;

use jiff::Timestamp;
use rollset_engine::EngineError;
use rollset_spec::{CampaignId, Image, ScaleSetId};
use serde::Serialize;
use utoipa::ToSchema;

use super::Rollset;
use crate::campaign::state::MemberState;
use crate::campaign::status::SetStatus;
use crate::deployment::DeploymentState;
use crate::run::{
    ActionKind, Condition, Drift, Error, InstanceCounts, Retreat, RunId, RunState, SetHealth, Status,
};

/// The summary of one scale set, from the store alone.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = Glance)]
pub struct TargetSummary {
    /// The set's ARM id.
    pub target: ScaleSetId,
    /// The set's name.
    pub name: String,
    /// The set's resource group.
    pub resource_group: String,
    /// The image that the set's last run left in the model.
    pub image: Option<String>,
    /// The run that `status` shows.
    pub run_id: RunId,
    /// The run's action.
    pub action: ActionKind,
    /// The run's state.
    pub state: RunState,
    /// Why the run stopped.
    pub reason: Option<String>,
    /// What the run is waiting for.
    pub waiting_for: Option<String>,
    /// When the run next polls. There is no such time while it waits for a person.
    pub waiting_until: Option<Timestamp>,
    /// The run's counts of instances, with `exceptions` left empty.
    pub instances: InstanceCounts,
    /// How many requests wait behind the run.
    pub queued: usize,
    /// When the run left the queue.
    pub started_at: Option<Timestamp>,
    /// When the run stopped.
    pub ended_at: Option<Timestamp>,
    /// Whether the set served when a run or a drift check last listed its instances.
    pub condition: Option<Condition>,
    /// The counts and the time of that listing.
    pub health: Option<SetHealth>,
    /// Where the run is heading, unless that is forward.
    pub direction: Option<Retreat>,
    /// The controls that would have an effect now.
    pub controls: Vec<ActionKind>,
    /// Whether the last scheduled check found drift, if there has been a check since the last run.
    pub drifted: Option<bool>,
    /// A line for each finding of that check.
    pub drift: Vec<String>,
    /// The set's wave as a follower of its image, or else in a campaign that has not ended.
    pub wave: Option<u32>,
    /// The set's membership of the newest campaign that includes it.
    pub campaign: Option<CampaignMembership>,
}

/// One set's membership of a campaign.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct CampaignMembership {
    /// The campaign's id: its image, or else its scope.
    pub target: CampaignId,
    /// The set's wave.
    pub wave: u32,
    /// The set's state in the campaign.
    pub state: MemberState,
}

impl Rollset {
    /// Every set's summary, or the reason that it cannot be read.
    pub async fn summaries(&self) -> Result<Vec<Result<TargetSummary, EngineError>>, Error> {
        let mut campaigns: Vec<_> = self.campaigns().await?.into_iter().flatten().collect();
        campaigns.sort_by_key(|campaign| campaign.run.started_at);
        let mut memberships = HashMap::new();
        for campaign in campaigns {
            let is_open = !campaign.run.state.is_final();
            for SetStatus { target: set, wave, state, .. } in campaign.sets {
                let membership = CampaignMembership { target: campaign.target.clone(), wave, state };
                memberships.insert(set.key(), (membership, is_open && state != MemberState::Skipped));
            }
        }
        let summary =
            |state: Result<_, _>| state.map(|state| summarize(&state, &mut memberships)).transpose();
        Ok(self.set_states().await?.into_iter().filter_map(summary).collect())
    }
}

/// With each membership goes whether the set still takes part in it.
fn summarize(
    state: &DeploymentState,
    memberships: &mut HashMap<String, (CampaignMembership, bool)>,
) -> Option<TargetSummary> {
    let Status { target, run, queued, drift, health, controls, .. } = state.status()?;
    let (image, (campaign, takes_part)) = (state.set.image(), memberships.remove(&target.key()).unzip());
    let followed = state.set.following().map(|following| following.settings.wave);
    let checked =
        drift.as_ref().filter(|drift| drift.skipped.is_none() && (drift.drifted || drift.error.is_none()));
    Some(TargetSummary {
        name: target.name().to_owned(),
        resource_group: target.resource_group().to_owned(),
        target,
        image: image.map(Image::to_string),
        run_id: run.id,
        action: run.action,
        state: run.state,
        reason: run.reason,
        waiting_for: run.waiting_for,
        waiting_until: run.waiting_until,
        instances: InstanceCounts { exceptions: Vec::new(), ..run.instances },
        queued: queued.len(),
        started_at: run.started_at,
        ended_at: run.ended_at,
        condition: health.map(|health| health.condition),
        health,
        direction: run.direction,
        controls: controls.unwrap_or_default(),
        drifted: checked.map(|drift| drift.drifted),
        drift: drift.iter().flat_map(Drift::lines).collect(),
        wave: followed
            .or(campaign.as_ref().filter(|_| takes_part == Some(true)).map(|membership| membership.wave)),
        campaign,
    })
}
