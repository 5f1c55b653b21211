//! Status and history, from the store alone.

use rollset_engine::EngineError;
use rollset_spec::{CampaignId, ScaleSetId, TargetId};

use super::Rollset;
use crate::campaign::status::CampaignStatus;
use crate::deployment::DeploymentState;
use crate::run::{Error, HistoryRow, RunId, Status, WorkflowKind, items, target_of_any, target_of_campaign};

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

    /// The campaign that is under way for an image or scope, or else its last campaign.
    pub async fn campaign(&self, id: &CampaignId) -> Result<Option<CampaignStatus>, Error> {
        let state = self.campaigns.engine.state(&target_of_campaign(id)).await?;
        Ok(self.campaigns.status(state.unwrap_or_default()).await?)
    }

    /// The latest campaign of every image and scope, or the reason that it cannot be read.
    pub async fn campaigns(&self) -> Result<Vec<Result<CampaignStatus, EngineError>>, Error> {
        let mut statuses = Vec::new();
        for state in self.campaigns.engine.states(WorkflowKind::Campaign.prefix()).await? {
            statuses.extend(async { self.campaigns.status(state?).await }.await.transpose());
        }
        Ok(statuses)
    }

    /// The history of one set or campaign, or of everything, oldest first.
    pub async fn history(&self, id: Option<&TargetId>) -> Result<Vec<HistoryRow>, Error> {
        let target = id.map(target_of_any);
        let stored = self.deployments.engine.items(target.as_ref(), items::HISTORY).await?;
        let target = target.unwrap_or_else(items::common);
        let rows = stored.into_iter().map(|item| items::read(&target, item.body));
        let mut rows: Vec<HistoryRow> = rows.collect::<Result<_, _>>()?;
        rows.sort_by_key(|row| row.time);
        Ok(rows)
    }
}
