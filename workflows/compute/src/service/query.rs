//! Status and history, from the store alone.

use rollset_engine::{EngineError, HistoryQuery};
use rollset_spec::{CampaignControl, CampaignId, ScaleSetId, TargetId};

use super::Rollset;
use crate::campaign::state::Campaign;
use crate::campaign::status::{CampaignProgress, CampaignStatus};
use crate::deployment::DeploymentState;
use crate::run::{ActionKind, Error, HistoryRow, RunId, Status, WorkflowKind, items, target_of_any};

/// One page of history.
#[derive(Debug)]
pub struct HistoryPage {
    /// Each row, or the reason that it cannot be read.
    pub rows: Vec<Result<HistoryRow, EngineError>>,
    /// The cursor for the next page, if there is one.
    pub next: Option<String>,
}

impl Rollset {
    pub(super) async fn set_states(&self) -> Result<Vec<Result<DeploymentState, EngineError>>, EngineError> {
        self.deployments.engine.states(WorkflowKind::Deployment.prefix()).await
    }

    /// One set's status, if any request has named the set.
    pub async fn status(&self, id: &ScaleSetId) -> Result<Option<Status>, Error> {
        Ok(self.deployments.state(id).await?.and_then(|state| state.status()))
    }

    /// Every set's status, or the reason that it cannot be read.
    pub async fn statuses(&self) -> Result<Vec<Result<Status, EngineError>>, Error> {
        let states = self.set_states().await?;
        Ok(states.into_iter().filter_map(|state| state.map(|state| state.status()).transpose()).collect())
    }

    /// A set's status with `run` in the leading place, whether that run is queued, active or long over.
    pub async fn status_of(&self, id: &ScaleSetId, run: &RunId) -> Result<Option<Status>, Error> {
        Ok(self.deployments.status_of(id, run).await?)
    }

    /// The campaign that is under way for a name, image or scope, or else its last campaign.
    pub async fn campaign(&self, id: &CampaignId) -> Result<Option<CampaignStatus>, Error> {
        Ok(self.campaigns.status(self.campaigns.state(id).await?).await?)
    }

    /// The campaign that a rollback would undo, with every set that it would take back.
    pub async fn campaign_to_roll_back(
        &self,
        rollback: &CampaignControl,
    ) -> Result<Option<CampaignStatus>, Error> {
        let run = rollback.run_id.as_deref().map(RunId::named);
        Ok(self.campaigns.status_for_rollback(&rollback.target, run.as_ref()).await?)
    }

    /// The status of one run, if that is the current campaign or an earlier one that is still kept.
    pub async fn campaign_of(&self, id: &CampaignId, run: &RunId) -> Result<Option<CampaignStatus>, Error> {
        let mut state = self.campaigns.state(id).await?;
        let is_current = state.campaign.as_ref().is_some_and(|it| it.request.run_id == *run);
        if is_current {
            return Ok(self.campaigns.status(state).await?);
        }
        let is_busy = state.campaign.as_ref().is_some_and(Campaign::is_active);
        state.campaign = state.earlier.extract_if(.., |it| it.request.run_id == *run).next();
        let mut status = self.campaigns.status(state).await?;
        if let Some(earlier) = &mut status {
            earlier.controls.retain(|control| *control == ActionKind::Rollback && !is_busy);
        }
        Ok(status)
    }

    /// How far the current or last campaign has got, for a caller that asks often.
    pub async fn campaign_progress(&self, id: &CampaignId) -> Result<Option<CampaignProgress>, Error> {
        Ok(self.campaigns.state(id).await?.campaign.map(|campaign| campaign.progress()))
    }

    /// The latest campaign of every name, image and scope, or the reason that it cannot be read.
    pub async fn campaigns(&self) -> Result<Vec<Result<CampaignStatus, EngineError>>, Error> {
        let mut statuses = Vec::new();
        for state in self.campaigns.engine.states(WorkflowKind::Campaign.prefix()).await? {
            statuses.extend(async { self.campaigns.status(state?).await }.await.transpose());
        }
        Ok(statuses)
    }

    /// A page of the history of one set or campaign, or of everything.
    pub async fn history(&self, query: &HistoryQuery<TargetId, RunId>) -> Result<HistoryPage, Error> {
        let HistoryQuery { target, run, since, order, after, limit } = query.clone();
        let (target, run) = (target.as_ref().map(target_of_any), run.as_ref().map(RunId::to_string));
        // One row more than was asked for shows whether there is another page.
        let query = HistoryQuery { target, run, since, order, after, limit: limit.saturating_add(1) };
        let mut found = self.deployments.engine.history(&query).await?;
        let has_more = found.len() > limit;
        found.truncate(limit);
        Ok(HistoryPage {
            next: found.last().filter(|_| has_more).map(|row| row.cursor.clone()),
            rows: found.into_iter().map(|row| items::read_text(&row.target, &row.body)).collect(),
        })
    }
}
