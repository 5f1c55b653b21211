//! rollset as its front ends see it: accept a request, report on it, or say what it would do.

mod campaigns;
pub(crate) mod event_grid;
pub(crate) mod instances;
pub(crate) mod summary;

use std::convert::Infallible;
use std::sync::Arc;

use jiff::Timestamp;
use rollset_engine::{Clock, Engine, EngineError, Queue, StateUpdate, Target, Timing, Trigger};
use rollset_spec::{
    Action, AnyRequest, Apply, CampaignControl, Live, Model, Request, ScaleSetId, Secret, TargetId,
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use crate::campaign::CampaignWorkflow;
use crate::campaign::waves::Limits;
use crate::deployment::client::Deployments;
use crate::deployment::observations::{Observations, Read, Scoped};
use crate::deployment::queue;
use crate::deployment::queue::{Admission, RequestMeta, Submission};
use crate::deployment::scale_set::delete::removal_refusal;
use crate::deployment::scale_set::plan::SetPlan;
use crate::deployment::scale_set::preview::{ActionPreview, DryRun};
use crate::deployment::state::{DeploymentState, Run, TargetRecord};
use crate::deployment::vm_group::preview::preview_group;
use crate::deployment::workflow::DeploymentWorkflow;
use crate::drift_scan::DriftScan;
use crate::ports::ArmError;
use crate::run::{
    ActionKind, AllowList, Event, Forbidden, HistoryRow, Job, Origin, RunId, RunRequest, Sent, Status,
    StoredRequest, items, target_of,
};
use crate::secrets::{KeyError, Scrubber, StoredSecret};
use crate::{campaign, drift_scan};

/// Why rollset could not answer.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The store or the queue failed.
    #[error(transparent)]
    Engine(#[from] EngineError),
    /// A secret could not be sealed or compared.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// Azure could not be read.
    #[error(transparent)]
    Azure(#[from] ArmError),
    /// The allow-lists leave it out.
    #[error(transparent)]
    Forbidden(#[from] Forbidden),
}

/// The engine, with the workflows in it.
pub struct Rollset {
    pub(crate) deployments: Arc<Deployments>,
    pub(crate) campaigns: Arc<Engine<CampaignWorkflow>>,
    pub(crate) patrol: Engine<DriftScan>,
}

impl Rollset {
    /// Runs `workflow` on the store that it was given, and campaigns and drift checks beside it.
    pub fn new(
        workflow: DeploymentWorkflow,
        queue: Arc<dyn Queue>,
        clock: Arc<dyn Clock>,
        timing: Timing,
    ) -> Self {
        let (store, poll) = (workflow.store(), workflow.pace.poll);
        let limits = Limits { poll, sets_in_flight: workflow.sets_in_flight };
        let sets = Arc::new(Deployments {
            engine: Engine::new(workflow, store, queue, Arc::clone(&clock), timing),
            clock,
        });
        let campaigns =
            Arc::new(sets.engine.with_workflow(CampaignWorkflow { deployments: Arc::clone(&sets), limits }));
        let patrol = sets.engine.with_workflow(DriftScan {
            deployments: Arc::clone(&sets),
            campaigns: Arc::clone(&campaigns),
            poll,
        });
        Self { deployments: sets, campaigns, patrol }
    }

    /// What requests may touch.
    pub fn allowed(&self) -> &AllowList {
        self.deployments.allowed()
    }

    /// Advances a set, a campaign or the patrol if it is due, and returns when it next will be.
    pub async fn step(&self, target: &Target, prompt: Trigger<'_>) -> Result<Option<Timestamp>, EngineError> {
        if target.as_str().starts_with(campaign::PREFIX) {
            self.campaigns.step(target, prompt).await
        } else if *target == drift_scan::target() {
            self.patrol.step(target, prompt).await
        } else {
            self.deployments.engine.step(target, prompt).await
        }
    }

    /// Wakes everything whose wake-up is overdue, and returns how many there were.
    pub async fn sweep(&self) -> Result<usize, EngineError> {
        self.deployments.engine.sweep().await
    }

    /// Lists what wants a step at or before `time`.
    pub async fn due(&self, time: Timestamp) -> Result<Vec<Target>, EngineError> {
        self.deployments.engine.due(time).await
    }

    /// Stores a request, once however often it comes. When this returns, the message may be acknowledged.
    pub async fn accept(&self, request: Request, meta: &RequestMeta) -> Result<Admission, Error> {
        if let Err(forbidden) = self.allowed().request(&request) {
            self.reject(&AnyRequest::Set(request), meta, &forbidden.to_string()).await?;
            return Ok(Admission::Refused(forbidden.to_string()));
        }
        let content = content_of(&request.action);
        self.deployments.submit(&self.submission(request, meta, &content)?, Some(&content)).await
    }

    /// Records that a request was refused, in the history of its set or campaign.
    pub async fn reject(&self, ask: &AnyRequest, meta: &RequestMeta, reason: &str) -> Result<(), Error> {
        match ask {
            AnyRequest::Set(request) => {
                let submission = self.submission(request.clone(), meta, &content_of(&request.action))?;
                self.deployments.reject(&submission, reason).await
            }
            AnyRequest::Campaign(CampaignControl { target, control, request_id, note, .. }) => {
                let default_id = request_id.as_ref().unwrap_or(&meta.default_id).clone();
                let meta = RequestMeta { default_id, ..meta.clone() };
                self.turn_campaign_away(target, (*control).into(), note.clone(), &meta, reason).await
            }
        }
    }

    /// Seals a request's secrets, and splits it into what the checkpoint holds and what lies beside it.
    fn submission(
        &self,
        request: Request,
        meta: &RequestMeta,
        content: &SecretString,
    ) -> Result<Submission, Error> {
        let keyring = &self.deployments.engine.workflow().keyring;
        let Request { target: id, request_id, note, action, .. } = request;
        let may_join = request_id.is_none() && meta.sent.is_none();
        let request_id = request_id.unwrap_or_else(|| meta.default_id.clone());
        let (job, model, control) = match action
            .try_map_secrets(|_, secret| StoredSecret::new(secret, keyring))?
        {
            Action::Apply(apply) => {
                let Apply { model, rollout, adopt, timeouts, watch } = *apply;
                let image = model.image().filter(|_| watch.follow_image.is_some());
                let origin = image
                    .map(|image| Origin { image, location: Live::new(model.render()).location().to_owned() });
                (Job::Apply { rollout, adopt, timeouts, watch, origin }, Some(model), None)
            }
            Action::Roll { image, rollout, watch } => {
                (Job::Roll { image, rollout: *rollout, watch }, None, None)
            }
            Action::Delete {} => (Job::Delete, None, None),
            Action::Release {} => (Job::Release, None, None),
            // Of the controls, only a rollback makes a run of its own.
            Action::Control { control, run_id } => {
                (Job::Rollback, None, Some((control, run_id.as_deref().map(RunId::named))))
            }
        };
        let receipt = StoredRequest { content: keyring.digest(content), model, controls: None };
        let request = RunRequest {
            run_id: RunId::of(&id, &request_id),
            request_id,
            content: receipt.content.clone(),
            sender: meta.sender.clone(),
            note,
            sent: meta.sent.unwrap_or(Sent { at: self.deployments.clock.now(), sequence: None }),
            job,
        };
        Ok(Submission { id, request, receipt, control, is_direct: meta.sent.is_none(), may_join })
    }

    /// Records a message that could not be read. `reason` must be free of its values.
    pub async fn refuse(&self, meta: &RequestMeta, size: usize, reason: &str) -> Result<(), Error> {
        let mut detail = format!("{size} bytes: {reason}");
        Scrubber::default().clean(&mut detail);
        let row = HistoryRow::bare(None, Event::Refused, meta.sender.clone(), self.deployments.clock.now());
        let row = HistoryRow { request_id: meta.default_id.clone(), detail: Some(detail.clone()), ..row };
        self.deployments.file_refusal(&row, &detail).await
    }

    pub(crate) async fn set_states(&self) -> Result<Vec<Result<DeploymentState, EngineError>>, EngineError> {
        // A set's target is its ARM id.
        self.deployments.engine.states("/").await
    }

    /// One scale set's status, if any request has named it.
    pub async fn status(&self, id: &ScaleSetId) -> Result<Option<Status>, Error> {
        Ok(self.deployments.engine.state(&target_of(id)).await?.and_then(|state| state.status()))
    }

    /// Every scale set's status, or the reason that it cannot be read.
    pub async fn statuses(&self) -> Result<Vec<Result<Status, EngineError>>, Error> {
        let states = self.set_states().await?;
        Ok(states.into_iter().filter_map(|state| state.map(|state| state.status()).transpose()).collect())
    }

    /// A scale set's status with `run` in the leading place, whether that is waiting, running or long over.
    pub async fn status_of(&self, id: &ScaleSetId, run: &RunId) -> Result<Option<Status>, Error> {
        self.deployments.status_of(id, run).await
    }

    /// The history of one scale set or campaign, or of everything, oldest first.
    pub async fn history(&self, id: Option<&TargetId>) -> Result<Vec<HistoryRow>, Error> {
        let target = id.map(items::target_of_any);
        let items = self.deployments.engine.items(target.as_ref(), items::HISTORY).await?;
        let target = target.unwrap_or_else(items::common);
        let rows = items.into_iter().map(|item| items::read(&target, item.body));
        let mut rows: Vec<HistoryRow> = rows.collect::<Result<_, _>>()?;
        rows.sort_by_key(|row| row.time);
        Ok(rows)
    }

    /// What a request would do if it came now. It changes nothing in Azure, and is not stored.
    pub async fn preview(&self, request: Request, meta: &RequestMeta) -> Result<DryRun, Error> {
        self.allowed().request(&request)?;
        let now = self.deployments.clock.now();
        let content = content_of(&request.action);
        let submission = self.submission(request, meta, &content)?;
        let (id, action) = (submission.id.clone(), submission.action());
        let mut state = self.deployments.engine.state(&target_of(&id)).await?.unwrap_or_default();
        let outlook = |has_work, refusal| {
            DryRun::Other(ActionPreview {
                target: id.clone(),
                action,
                has_work,
                refusal,
                details: Vec::new(),
            })
        };
        if submission.control.is_some() {
            match queue::admit(&mut state, &submission, now) {
                StateUpdate::Unchanged(Admission::Declined(reason)) => {
                    return Ok(outlook(false, Some(reason)));
                }
                _ if action != ActionKind::Rollback => return Ok(outlook(true, None)),
                _ => {}
            }
        }

        let (set, run) = (&state.set, Run::new(submission.request, &state.set, now));
        let preview = |observed: &Observations| -> Result<DryRun, Read> {
            if id.is_group() {
                return preview_group(&id, &run, set, observed);
            }
            let Some(goal) = run.goal(set) else {
                let refusal = observed
                    .set()?
                    .map(|live| Ok(removal_refusal(action, live, observed.owner()?)))
                    .transpose()?;
                let has_work = observed.set()?.is_some_and(|live| live.owner().is_some());
                return Ok(outlook(has_work, refusal.flatten()));
            };
            let set_plan = SetPlan::take(&goal, &run.rollout, set, observed)?;
            let instances =
                set_plan.live().map(|live| observed.instances(live.orchestration())).transpose()?;
            Ok(DryRun::Change(Box::new(set_plan.preview(
                &id,
                set,
                &run.rollout,
                instances.unwrap_or_default(),
                now,
            ))))
        };
        Ok(self.resolve_reads(&id, set, submission.receipt.model.as_ref(), preview).await?)
    }

    /// Gives a pure function whatever it asks to see. `wanted` stands for a request that is not in the store.
    pub(crate) async fn resolve_reads<T>(
        &self,
        id: &ScaleSetId,
        set: &TargetRecord,
        wanted: Option<&Model<StoredSecret>>,
        decide: impl Fn(&Observations) -> Result<T, Read>,
    ) -> Result<T, ArmError> {
        let (workflow, mut observed) = (self.deployments.engine.workflow(), Observations::default());
        loop {
            match (decide(&observed), wanted) {
                (Ok(answer), _) => return Ok(answer),
                (Err(Read::Models(of)), Some(wanted)) => {
                    observed.models = Some(workflow.pin(id, wanted, &of).await?);
                }
                (Err(what), _) => {
                    workflow
                        .look(Scoped { id: id.clone(), models: set.previous_runs(), what }, &mut observed)
                        .await?;
                }
            }
        }
    }
}

/// All that a request asks for, secrets included, as text to take a keyed digest of.
fn content_of(action: &Action<Secret>) -> SecretString {
    let Ok(open) = action.clone().try_map_secrets::<_, Infallible>(|_, secret| {
        Ok(match secret {
            Secret::Inline(value) => json!(value.expose_secret()),
            Secret::KeyVault(url) => json!([url]),
        })
    });
    json!(open).to_string().into()
}
