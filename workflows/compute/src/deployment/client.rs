//! The way in to deployments from outside their runs: for people, for campaigns and for the drift scan.

use std::sync::Arc;

use jiff::Timestamp;
use rollset_engine::{Engine, EngineError, StateUpdate};
use rollset_spec::{Model, ScaleSetId};
use secrecy::SecretString;

use super::drift::is_watched;
use super::observations::{Answer, Effect, Observations, Read};
use super::queue;
use super::record::TargetRecord;
use super::state::DeploymentState;
use super::submission::Submission;
use super::workflow::{DeploymentWorkflow, Scoped};
use crate::notify::Notifier;
use crate::run::{
    Admission, Config, Event, HistoryRow, PortError, ReadRetry, RunId, RunStatus, Status, StoredRequest,
    items, target_of,
};
use crate::secrets::{Digest, StoredSecret};

/// The outcome of an outside update that stores no items.
pub(crate) fn commit_if(has_changed: bool) -> StateUpdate<()> {
    if has_changed { StateUpdate::Commit(Vec::new(), ()) } else { StateUpdate::Unchanged(()) }
}

pub(crate) struct Deployments {
    pub engine: Engine<DeploymentWorkflow>,
}

impl Deployments {
    pub fn new(config: Config) -> Self {
        let config = Arc::new(config);
        let (store, queue, clock, timing) =
            (config.store.clone(), config.queue.clone(), config.clock.clone(), config.timing);
        let notifier = || Notifier { config: Arc::clone(&config) };
        let first = Engine::new(notifier(), store, queue, clock, timing);
        Self { engine: first.with_workflow(DeploymentWorkflow::new(first.with_workflow(notifier()))) }
    }

    pub fn config(&self) -> &Config {
        &self.engine.workflow().config
    }

    pub fn notifier(&self) -> &Engine<Notifier> {
        &self.engine.workflow().notifier
    }

    pub fn now(&self) -> Timestamp {
        self.config().clock.now()
    }

    pub async fn state(&self, id: &ScaleSetId) -> Result<Option<DeploymentState>, EngineError> {
        self.engine.state(&target_of(id)).await
    }

    /// Stores a request, once however often it comes.
    ///
    /// `content` is what a repeat of the request's id must match. rollset's own requests cannot differ, and have none.
    pub async fn submit(
        &self,
        submission: &Submission,
        content: Option<&SecretString>,
    ) -> Result<Admission, EngineError> {
        let (target, run) = (target_of(&submission.id), &submission.request.run_id);
        let repeat = |body| -> Result<Admission, EngineError> {
            let earlier: StoredRequest = items::read(&target, body)?;
            let is_same =
                content.map(|content| self.config().keyring.matches(&earlier.author.into(), content));
            Ok(match is_same {
                None | Some(Ok(true)) => Admission::Known(earlier.controlled_run.unwrap_or(run.clone())),
                Some(Ok(false)) => Admission::Refused(format!(
                    "its request_id belongs to run {run}, which asked for something else; use a new one"
                )),
                Some(Err(error)) => {
                    Admission::Refused(format!("its request_id belongs to run {run}, and {error}"))
                }
            })
        };
        let admit = |state: &mut DeploymentState, earlier, now| {
            // The outbox must exist before the request's own row of history does.
            state.open_outboxes(self.config().webhooks.has_notify_url());
            let admission = match (earlier, submission.authorize(self.config(), &state.set)) {
                (Some(body), _) => repeat(body),
                (None, Err(reason)) => Ok(Admission::Refused(reason)),
                (None, Ok(())) => return queue::admit(state, submission, now).map(Ok),
            };
            StateUpdate::Unchanged(admission)
        };
        let admission = self.engine.update(&target, Some(&items::request_id(run)), admit).await??;
        if let Admission::Refused(reason) | Admission::Declined(reason) = &admission {
            self.reject(submission, reason).await?;
        }
        Ok(admission)
    }

    /// Records that a request made no run.
    pub async fn reject(&self, submission: &Submission, reason: &str) -> Result<(), EngineError> {
        let row =
            HistoryRow { detail: Some(reason.to_owned()), ..submission.row(Event::Refused, self.now()) };
        self.record_refusal(&row, &Digest::from(submission.request.author.clone()).to_string()).await
    }

    /// Every copy of one refused message has the same `content`, and so gives only one row.
    pub async fn record_refusal(&self, row: &HistoryRow, content: &str) -> Result<(), EngineError> {
        let (target, item) = row.refusal(content);
        self.engine.insert(&target, &item).await?;
        tracing::warn!(%target, "{}", row.summary());
        Ok(())
    }

    /// The set's status with `run` in the leading place, whether that run is queued, active or long over.
    pub async fn status_of(&self, id: &ScaleSetId, run: &RunId) -> Result<Option<Status>, EngineError> {
        let target = target_of(id);
        let Some(state) = self.engine.state(&target).await? else { return Ok(None) };
        let in_checkpoint = state.runs().find(|other| other.id == *run);
        let run: RunStatus = match in_checkpoint {
            Some(run) => run,
            None => match self.engine.item(&target, &items::archive_id(run)).await? {
                Some(body) => items::read(&target, body)?,
                None => return Ok(None),
            },
        };
        let Some(mut status) = state.status() else { return Ok(None) };
        status.queued.retain(|other| other.id != run.id);
        if run.id != status.run.id {
            status.controls = Some(state.controls_of_other(&run));
        }
        Ok(Some(Status { run, ..status }))
    }

    /// Has the set check itself for drift, in a step of its own, unless a run is moving it.
    pub async fn request_drift_check(&self, id: &ScaleSetId) -> Result<(), EngineError> {
        let request = |state: &mut DeploymentState, _, now| {
            state.is_drift_check_due = is_watched(state) && !state.runs().any(|run| run.is_moving());
            state.set.backends.iter_mut().for_each(|backends| backends.want_reading(now));
            commit_if(state.is_drift_check_due)
        };
        self.engine.update(&target_of(id), None, request).await
    }

    /// Has the set ask its load balancers for its instances' health, in steps of its own.
    pub async fn request_backend_health(&self, id: &ScaleSetId) -> Result<(), EngineError> {
        let request = |state: &mut DeploymentState, _, now| {
            let idle = state.set.backends.as_mut().filter(|backends| !backends.is_wanted());
            commit_if(idle.map(|backends| backends.want_reading(now)).is_some())
        };
        self.engine.update(&target_of(id), None, request).await
    }

    /// Makes whatever reads a pure function asks for, outside any run. `wanted` is the model of a request that is
    /// not in the store.
    pub async fn resolve_reads<T>(
        &self,
        id: &ScaleSetId,
        set: &TargetRecord,
        wanted: Option<&Model<StoredSecret>>,
        retry: ReadRetry,
        decide: impl Fn(&Observations) -> Result<T, Read>,
    ) -> Result<T, PortError> {
        let (workflow, mut observed) = (self.engine.workflow(), Observations::default());
        observed.backends =
            set.backends.as_ref().and_then(|it| it.fresh_health(self.config().poll(), self.now()));
        loop {
            match (decide(&observed), wanted) {
                (Ok(answer), _) => return Ok(answer),
                (Err(Read::Models(of)), Some(wanted)) => {
                    observed.models = Some(retry.read(|| workflow.pin(id, wanted, None, &of)).await?);
                }
                // A plan writes nothing, so that it needs only leave to read. A store with no name yet owns no set.
                (Err(Read::Effect(Effect::Owner)), _) => {
                    let name =
                        retry.read(async || Ok::<_, PortError>(workflow.name_of_store().await?)).await?;
                    observed.absorb(Answer::Owner(name.unwrap_or_else(|| "this store".to_owned())));
                }
                (Err(read), _) => {
                    for what in read.into_parts() {
                        let read = Scoped {
                            id: id.clone(),
                            models: set.previous_runs(),
                            secrets: set.command_secrets(None),
                            what,
                        };
                        observed.absorb(retry.read(|| workflow.read(&read)).await?);
                    }
                }
            }
        }
    }
}
