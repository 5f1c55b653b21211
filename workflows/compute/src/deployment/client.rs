//! The scale sets' engine, as requests reach it from anywhere: a person, a campaign or the patrol.

use std::sync::Arc;

use rollset_engine::{Clock, Engine, EngineError, StateUpdate, Store};
use rollset_spec::ScaleSetId;
use secrecy::SecretString;

use super::queue;
use super::queue::{Admission, Submission};
use super::state::DeploymentState;
use super::workflow::DeploymentWorkflow;
use crate::ports::Azure;
use crate::run::{
    AllowList, Event, HistoryRow, RunId, RunState, RunStatus, Status, StoredRequest, items, target_of,
};
use crate::secrets::short_hash;
use crate::service::Error;

pub(crate) struct Deployments {
    pub engine: Engine<DeploymentWorkflow>,
    pub clock: Arc<dyn Clock>,
}

impl Deployments {
    pub fn azure(&self) -> &dyn Azure {
        &*self.engine.workflow().azure
    }

    pub fn allowed(&self) -> &AllowList {
        &self.engine.workflow().allowed
    }

    pub fn store(&self) -> Arc<dyn Store> {
        self.engine.workflow().store()
    }

    pub async fn state(&self, id: &ScaleSetId) -> Result<Option<DeploymentState>, EngineError> {
        self.engine.state(&target_of(id)).await
    }

    /// Stores a request, once however often it comes.
    ///
    /// `content` is what a repeat of its id must match. rollset's own requests cannot differ, and have none.
    pub async fn submit(
        &self,
        submission: &Submission,
        content: Option<&SecretString>,
    ) -> Result<Admission, Error> {
        let workflow = self.engine.workflow();
        let (target, run) = (target_of(&submission.id), &submission.request.run_id);
        let repeat = |body| -> Result<Admission, Error> {
            let earlier: StoredRequest = items::read(&target, body)?;
            Ok(
                match content.map_or(Ok(true), |content| workflow.keyring.matches(&earlier.content, content))
                {
                    Ok(true) => Admission::Known(earlier.controls.unwrap_or(run.clone())),
                    Ok(false) => Admission::Refused(format!(
                        "its request_id belongs to run {run}, which asked for something else; use a new one"
                    )),
                    Err(error) => {
                        Admission::Refused(format!("its request_id belongs to run {run}, and {error}"))
                    }
                },
            )
        };
        let receipt_id = items::receipt_id(run);
        let admission = self.engine.update(&target, Some(&receipt_id), |state, receipt, now| {
            workflow.open_outbox(state);
            match (receipt, submission.authorize(&workflow.allowed, &state.set)) {
                (Some(body), _) => StateUpdate::Unchanged(repeat(body)),
                (None, Err(forbidden)) => {
                    StateUpdate::Unchanged(Ok(Admission::Refused(forbidden.to_string())))
                }
                (None, Ok(())) => queue::admit(state, submission, now).map(Ok),
            }
        });
        let admission = admission.await??;
        if let Admission::Refused(reason) | Admission::Declined(reason) = &admission {
            self.reject(submission, reason).await?;
        }
        Ok(admission)
    }

    /// Records that a request made no run.
    pub async fn reject(&self, submission: &Submission, reason: &str) -> Result<(), Error> {
        let row = submission.row(Event::Refused, RunState::Failed, self.clock.now());
        let row = HistoryRow { run_id: None, state: None, detail: Some(reason.to_owned()), ..row };
        self.file_refusal(&row, &submission.receipt.content.to_string()).await
    }

    /// Every copy of one refused message gives the same item, and so one row.
    pub async fn file_refusal(&self, row: &HistoryRow, content: &str) -> Result<(), Error> {
        let target = row.target.as_ref().map_or_else(items::common, items::target_of_any);
        let id =
            format!("{}refused-{}", items::HISTORY, short_hash(&format!("{}\n{content}", row.request_id)));
        self.engine.insert(&target, &items::history(id, row)).await?;
        tracing::warn!(%target, "{}", row.summary());
        Ok(())
    }

    pub async fn status_of(&self, id: &ScaleSetId, run: &RunId) -> Result<Option<Status>, Error> {
        let target = target_of(id);
        let Some(state) = self.engine.state(&target).await? else { return Ok(None) };
        let found: Option<RunStatus> = match state.runs().find(|other| other.id == *run) {
            Some(found) => Some(found),
            None => self
                .engine
                .item(&target, &items::archive_id(run))
                .await?
                .map(|body| items::read(&target, body))
                .transpose()?,
        };
        Ok(state.status().zip(found).map(|(mut status, run)| {
            status.queued.retain(|other| other.id != run.id);
            Status { run, ..status }
        }))
    }

    /// Has the set check itself for drift, in a step of its own. One that is in a run is left in peace.
    pub async fn request_drift_check(&self, id: &ScaleSetId) -> Result<(), EngineError> {
        let ask = |state: &mut DeploymentState, _, _| {
            state.is_drift_check_due = state.is_watched() && !state.runs().any(|run| run.is_moving());
            if state.is_drift_check_due {
                StateUpdate::Commit(Vec::new(), ())
            } else {
                StateUpdate::Unchanged(())
            }
        };
        self.engine.update(&target_of(id), None, ask).await
    }
}
