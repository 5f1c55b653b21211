//! rollset as its front ends see it: accept a request, report on it, or say what it would do.

use std::convert::Infallible;
use std::sync::Arc;

use rollset_engine::{Amendment, Clock, Engine, EngineError, Queue, Timing};
use rollset_spec::{Action, Apply, Live, Request, ScaleSetId, Secret};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use crate::decide::{Survey, previous_runs};
use crate::intake::{self, Applicant};
use crate::records::{self, Receipt, target_of};
use crate::secrets::{Kept, Scrubber, short_hash};
use crate::state::{Job, Ticket};
use crate::view::{Errand, Read, View};
use crate::{
    Admission, ArmError, Arrival, Event, HistoryRow, KeyError, Preview, RunId, RunState, RunStatus,
    ScaleSets, Sent, Status,
};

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
}

/// The engine, with the scale set workflow in it.
pub struct Rollset {
    engine: Engine<ScaleSets>,
    clock: Arc<dyn Clock>,
}

impl Rollset {
    /// Runs `workflow` on the store that it was given.
    pub fn new(workflow: ScaleSets, queue: Arc<dyn Queue>, clock: Arc<dyn Clock>, timing: Timing) -> Self {
        let store = workflow.store();
        Self { engine: Engine::new(workflow, store, queue, Arc::clone(&clock), timing), clock }
    }

    /// For stepping and sweeping.
    pub fn engine(&self) -> &Engine<ScaleSets> {
        &self.engine
    }

    /// Stores a request, once however often it comes. When this returns, the message may be acknowledged.
    pub async fn accept(&self, request: Request, arrival: &Arrival) -> Result<Admission, Error> {
        let keyring = &self.engine.workflow().keyring;
        let Request { target: id, request_id, note, action, .. } = request;
        let content = content_of(&action);
        let may_join = request_id.is_none() && arrival.sent.is_none();
        let request_id = request_id.unwrap_or_else(|| arrival.default_id.clone());
        let (job, model) = match action.try_map_secrets(|_, secret| Kept::new(secret, keyring))? {
            Action::Apply(apply) => {
                let Apply { model, rollout, adopt, timeouts } = *apply;
                (Job::Apply { rollout, adopt, timeouts }, Some(model))
            }
            Action::Delete {} => (Job::Delete, None),
            Action::Release {} => (Job::Release, None),
        };
        let receipt = Receipt { content: keyring.digest(&content), model };
        let ticket = Ticket {
            run_id: RunId::of(&id, &request_id),
            request_id,
            content: receipt.content.clone(),
            sender: arrival.sender.clone(),
            note,
            sent: arrival.sent.unwrap_or(Sent { at: self.clock.now(), sequence: None }),
            job,
        };
        let applicant =
            Applicant { id: &id, ticket, receipt: &receipt, is_direct: arrival.sent.is_none(), may_join };

        let (target, run) = (target_of(&id), &applicant.ticket.run_id);
        let repeat = |body| -> Result<Admission, Error> {
            let earlier: Receipt = records::read(&target, body)?;
            Ok(match keyring.matches(&earlier.content, &content) {
                Ok(true) => Admission::Known(run.clone()),
                Ok(false) => Admission::Refused(format!(
                    "its request_id belongs to run {run}, which asked for something else; use a new one"
                )),
                Err(error) => Admission::Refused(format!("its request_id belongs to run {run}, and {error}")),
            })
        };
        let receipt_id = records::receipt_id(run);
        let admission = self.engine.amend(&target, &receipt_id, |state, receipt, now| match receipt {
            Some(body) => Amendment::Leave(repeat(body)),
            None => intake::admit(state, &applicant, now).map(Ok),
        });
        let admission = admission.await??;
        if let Admission::Refused(reason) = &admission {
            let row =
                HistoryRow::new(&id, &applicant.ticket, Event::Refused, RunState::Failed, self.clock.now());
            let row = HistoryRow { run_id: None, state: None, detail: Some(reason.clone()), ..row };
            self.file_refusal(&row, &receipt.content.to_string()).await?;
        }
        Ok(admission)
    }

    /// Records a message that could not be read. `reason` must be free of its values.
    pub async fn refuse(&self, arrival: &Arrival, size: usize, reason: &str) -> Result<(), Error> {
        let mut detail = format!("{size} bytes: {reason}");
        Scrubber::default().clean(&mut detail);
        let row = HistoryRow {
            time: self.clock.now(),
            target: None,
            run_id: None,
            request_id: arrival.default_id.clone(),
            sender: arrival.sender.clone(),
            action: None,
            note: None,
            event: Event::Refused,
            state: None,
            detail: Some(detail.clone()),
            changes: Vec::new(),
        };
        self.file_refusal(&row, &detail).await
    }

    /// Every copy of one refused message gives the same item, and so one row.
    async fn file_refusal(&self, row: &HistoryRow, content: &str) -> Result<(), Error> {
        let target = row.target.as_ref().map_or_else(records::common, target_of);
        let position = format!("refused-{}", short_hash(&format!("{}\n{content}", row.request_id)));
        self.engine.insert(&target, &records::history(&position, row)).await?;
        tracing::warn!(%target, "{}", row.summary());
        Ok(())
    }

    /// One scale set's status, if any request has named it.
    pub async fn status(&self, id: &ScaleSetId) -> Result<Option<Status>, Error> {
        Ok(self.engine.state(&target_of(id)).await?.and_then(|state| state.status()))
    }

    /// Every scale set's status, or the reason that it cannot be read.
    pub async fn statuses(&self) -> Result<Vec<Result<Status, EngineError>>, Error> {
        let states = self.engine.states().await?;
        Ok(states.into_iter().filter_map(|state| state.map(|state| state.status()).transpose()).collect())
    }

    /// A scale set's status with `run` in the leading place, whether that is waiting, running or long over.
    pub async fn status_of(&self, id: &ScaleSetId, run: &RunId) -> Result<Option<Status>, Error> {
        let target = target_of(id);
        let Some(state) = self.engine.state(&target).await? else { return Ok(None) };
        let found: Option<RunStatus> = match state.runs().find(|other| other.id == *run) {
            Some(found) => Some(found),
            None => self
                .engine
                .item(&target, &records::archive_id(run))
                .await?
                .map(|body| records::read(&target, body))
                .transpose()?,
        };
        Ok(state.status().zip(found).map(|(mut status, run)| {
            status.queued.retain(|other| other.id != run.id);
            Status { run, ..status }
        }))
    }

    /// The history of one scale set, or of everything, oldest first.
    pub async fn history(&self, id: Option<&ScaleSetId>) -> Result<Vec<HistoryRow>, Error> {
        let target = id.map(target_of);
        let items = self.engine.items(target.as_ref(), records::HISTORY).await?;
        let target = target.unwrap_or_else(records::common);
        let rows = items.into_iter().map(|item| records::read(&target, item.body));
        let mut rows: Vec<HistoryRow> = rows.collect::<Result<_, _>>()?;
        rows.sort_by_key(|row| row.time);
        Ok(rows)
    }

    /// Whether this store owns the set.
    pub async fn owns(&self, live: &Live) -> Result<bool, Error> {
        Ok(live.owner() == Some(&self.engine.workflow().owner().await?))
    }

    /// What applying a spec now would do. It changes nothing in Azure, and stores no request.
    pub async fn preview(&self, id: &ScaleSetId, apply: &Apply<Secret>) -> Result<Preview, Error> {
        let workflow = self.engine.workflow();
        let set = self.engine.state(&target_of(id)).await?.unwrap_or_default().set;
        let wanted = apply.model.try_map_secrets(|_, secret| Kept::new(secret.clone(), &workflow.keyring))?;
        let models = workflow.pin(id, &wanted, &previous_runs(&set)).await?;
        let preview = |view: &View| -> Result<Preview, Read> {
            let (owner, live) = (view.owner()?, view.set()?);
            let instances =
                live.map(|live| view.instances(live.orchestration())).transpose()?.unwrap_or_default();
            let survey = Survey::new(&set, &models, live, owner, &apply.rollout, apply.adopt);
            Ok(survey.preview(id, &set, instances, self.clock.now()))
        };
        let mut view = View::default();
        loop {
            match preview(&view) {
                Ok(preview) => return Ok(preview),
                Err(what) => {
                    workflow
                        .look(Errand { id: id.clone(), models: previous_runs(&set), what }, &mut view)
                        .await?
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
