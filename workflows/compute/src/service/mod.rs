//! rollset as its front ends see it: submit a request, ask what it would do, or report on it.

mod campaigns;
pub(crate) mod check_access;
mod diagnose;
mod drift_checks;
pub(crate) mod event_grid;
mod export;
pub(crate) mod instances;
pub(crate) mod inventory;
mod notifications;
pub(crate) mod query;
mod sealing_keys;
mod submit;
pub(crate) mod summary;

use std::sync::Arc;

use jiff::Timestamp;
use rollset_engine::{Engine, EngineError, Target, Trigger};

use crate::campaign::CampaignWorkflow;
use crate::campaign::client::Campaigns;
use crate::deployment::client::Deployments;
use crate::drift_scan::DriftScan;
use crate::run::{AllowList, Config, ReadRetry, WorkflowKind};
use crate::secrets::Keyring;

/// The engine with its four workflows: deployments, campaigns, notifiers and the drift scan.
pub struct Rollset {
    deployments: Arc<Deployments>,
    campaigns: Arc<Campaigns>,
    drift_scan: Engine<DriftScan>,
}

impl Rollset {
    /// Nothing is read or written until a method is called.
    pub fn new(config: Config) -> Self {
        let deployments = Arc::new(Deployments::new(config));
        let engine = &deployments.engine;
        let campaigns = engine.with_workflow(CampaignWorkflow { deployments: Arc::clone(&deployments) });
        let campaigns = Arc::new(Campaigns { engine: campaigns });
        let drift_scan =
            DriftScan { deployments: Arc::clone(&deployments), campaigns: Arc::clone(&campaigns) };
        Self { drift_scan: engine.with_workflow(drift_scan), deployments, campaigns }
    }

    /// What requests may touch.
    pub fn allowed(&self) -> &AllowList {
        &self.deployments.config().allowed
    }

    /// The keys that seal secrets.
    pub fn keyring(&self) -> &Keyring {
        &self.deployments.config().keyring
    }

    fn retry(&self) -> ReadRetry {
        self.deployments.config().retry()
    }

    /// Advances a target of any workflow if it is due, and returns when it next will be.
    pub async fn step(
        &self,
        target: &Target,
        trigger: Trigger<'_>,
    ) -> Result<Option<Timestamp>, EngineError> {
        match WorkflowKind::of(target) {
            Some(WorkflowKind::Deployment) => Box::pin(self.deployments.engine.step(target, trigger)).await,
            Some(WorkflowKind::Campaign) => Box::pin(self.campaigns.engine.step(target, trigger)).await,
            Some(WorkflowKind::Notifier) => Box::pin(self.deployments.notifier().step(target, trigger)).await,
            Some(WorkflowKind::DriftScan) => self.drift_scan.step(target, trigger).await,
            None if self.deployments.config().store.load(target).await?.is_none() => Ok(None),
            None => {
                Err(EngineError::corrupt(target, &"this build has no such workflow; use a newer rollset"))
            }
        }
    }

    /// Wakes every target whose wake-up is overdue, and returns how many there were.
    pub async fn sweep(&self) -> Result<usize, EngineError> {
        self.deployments.engine.sweep().await
    }

    /// Lists the targets that want a step at or before `time`.
    pub async fn due(&self, time: Timestamp) -> Result<Vec<Target>, EngineError> {
        self.deployments.engine.due(time).await
    }
}
