//! The whole fleet, a line for each set. Nothing here writes, or calls Azure.

use std::collections::HashMap;

use jiff::Timestamp;
use rollset_engine::EngineError;
use rollset_spec::{CampaignId, Image, ScaleSetId};
use serde::Serialize;
use utoipa::ToSchema;

use super::Rollset;
use crate::campaign::state::MemberState;
use crate::deployment::state::DeploymentState;
use crate::run::{ActionKind, Drift, Error, InstanceCounts, RunId, RunState, Status};

/// One scale set in a line, from the store alone.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = Glance)]
pub struct TargetSummary {
    /// Its ARM id.
    pub target: ScaleSetId,
    /// The last part of that.
    pub name: String,
    /// Its group.
    pub resource_group: String,
    /// The image that its last run left in the model.
    pub image: Option<String>,
    /// The run that `status` shows.
    pub run_id: RunId,
    /// What that run was asked for.
    pub action: ActionKind,
    /// Where it stands.
    pub state: RunState,
    /// Why it stopped.
    pub reason: Option<String>,
    /// What it is waiting for.
    pub waiting_for: Option<String>,
    /// Its counts of instances, without the exceptions' names.
    pub instances: InstanceCounts,
    /// How many requests wait behind it.
    pub queued: usize,
    /// When its turn came.
    pub started_at: Option<Timestamp>,
    /// When it stopped.
    pub ended_at: Option<Timestamp>,
    /// What the last scheduled check found, if one has been made since the last run.
    pub drifted: Option<bool>,
    /// The same in words.
    pub drift: Vec<String>,
    /// Its wave as a follower of its image, or else in its campaign.
    pub wave: Option<u32>,
    /// Its part in the newest campaign that took it in.
    pub campaign: Option<CampaignMembership>,
}

/// One set's part in a campaign.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct CampaignMembership {
    /// What the campaign goes by.
    pub target: CampaignId,
    /// The set's wave.
    pub wave: u32,
    /// Where the set stands.
    pub state: MemberState,
}

impl Rollset {
    /// Every scale set in a line, or the reason that it cannot be read. It makes no call to Azure.
    pub async fn summaries(&self) -> Result<Vec<Result<TargetSummary, EngineError>>, Error> {
        let mut campaigns: Vec<_> = self.campaigns().await?.into_iter().flatten().collect();
        campaigns.sort_by_key(|campaign| campaign.run.started_at);
        let mut memberships = HashMap::new();
        for campaign in campaigns {
            let membership =
                |wave, state| CampaignMembership { target: campaign.target.clone(), wave, state };
            memberships
                .extend(campaign.sets.iter().map(|set| (set.target.key(), membership(set.wave, set.state))));
        }
        let states = self.set_states().await?.into_iter();
        Ok(states
            .filter_map(|state| state.map(|state| summarize(&state, &mut memberships)).transpose())
            .collect())
    }
}

fn summarize(
    state: &DeploymentState,
    memberships: &mut HashMap<String, CampaignMembership>,
) -> Option<TargetSummary> {
    let Status { target, run, queued, drift, .. } = state.status()?;
    let (automation, campaign) = (state.set.automation.as_ref(), memberships.remove(&target.key()));
    let image = state.set.ledger.goal().disk.image.as_ref().or_else(|| automation?.image.as_ref());
    let followed = state.set.following().map(|following| following.settings.wave);
    let checked = drift.as_ref().filter(|drift| drift.skipped.is_none() && drift.error.is_none());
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
        instances: InstanceCounts { exceptions: Vec::new(), ..run.instances },
        queued: queued.len(),
        started_at: run.started_at,
        ended_at: run.ended_at,
        drifted: checked.map(|drift| drift.drifted),
        drift: drift.iter().flat_map(Drift::lines).collect(),
        wave: followed.or(campaign.as_ref().map(|membership| membership.wave)),
        campaign,
    })
}
