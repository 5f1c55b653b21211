//! rollset as its front ends see it: accept a request, report on it, or say what it would do.

use std::convert::Infallible;
use std::sync::Arc;

use rollset_engine::{Amendment, Clock, Engine, EngineError, Queue, Timing};
use rollset_spec::{Action, Apply, Request, ScaleSetId, Secret};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use crate::decide::{Survey, previous_runs, removal_refusal};
use crate::intake::{self, Applicant};
use crate::records::{self, Receipt, target_of};
use crate::secrets::{Kept, Scrubber, short_hash};
use crate::state::{Job, Run, Ticket};
use crate::view::{Errand, Read, View};
use crate::{
    ActionKind, Admission, ArmError, Arrival, Event, Foresight, HistoryRow, KeyError, Outlook, RunId,
    RunState, RunStatus, ScaleSets, Sent, Status,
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
        let workflow = self.engine.workflow();
        let content = content_of(&request.action);
        let applicant = self.applicant(request, arrival, &content)?;
        let (target, run) = (target_of(&applicant.id), &applicant.ticket.run_id);
        let repeat = |body| -> Result<Admission, Error> {
            let earlier: Receipt = records::read(&target, body)?;
            Ok(match workflow.keyring.matches(&earlier.content, &content) {
                Ok(true) => Admission::Known(earlier.steers.unwrap_or(run.clone())),
                Ok(false) => Admission::Refused(format!(
                    "its request_id belongs to run {run}, which asked for something else; use a new one"
                )),
                Err(error) => Admission::Refused(format!("its request_id belongs to run {run}, and {error}")),
            })
        };
        let receipt_id = records::receipt_id(run);
        let admission = self.engine.amend(&target, &receipt_id, |state, receipt, now| {
            workflow.open_outbox(state);
            receipt.map_or_else(
                || intake::admit(state, &applicant, now).map(Ok),
                |body| Amendment::Leave(repeat(body)),
            )
        });
        let admission = admission.await??;
        if let Admission::Refused(reason) | Admission::Declined(reason) = &admission {
            let row = applicant.row(Event::Refused, RunState::Failed, self.clock.now());
            let row = HistoryRow { run_id: None, state: None, detail: Some(reason.clone()), ..row };
            self.file_refusal(&row, &applicant.receipt.content.to_string()).await?;
        }
        Ok(admission)
    }

    /// Seals a request's secrets, and splits it into what the checkpoint holds and what lies beside it.
    fn applicant(
        &self,
        request: Request,
        arrival: &Arrival,
        content: &SecretString,
    ) -> Result<Applicant, Error> {
        let keyring = &self.engine.workflow().keyring;
        let Request { target: id, request_id, note, action, .. } = request;
        let may_join = request_id.is_none() && arrival.sent.is_none();
        let request_id = request_id.unwrap_or_else(|| arrival.default_id.clone());
        let (job, model, control) = match action.try_map_secrets(|_, secret| Kept::new(secret, keyring))? {
            Action::Apply(apply) => {
                let Apply { model, rollout, adopt, timeouts } = *apply;
                (Job::Apply { rollout, adopt, timeouts }, Some(model), None)
            }
            Action::Roll { image, rollout } => (Job::Roll { image, rollout: *rollout }, None, None),
            Action::Delete {} => (Job::Delete, None, None),
            Action::Release {} => (Job::Release, None, None),
            // Of the controls, only a rollback makes a run of its own.
            Action::Control { control, run_id } => {
                (Job::Rollback, None, Some((control, run_id.as_deref().map(RunId::named))))
            }
        };
        let receipt = Receipt { content: keyring.digest(content), model, steers: None };
        let ticket = Ticket {
            run_id: RunId::of(&id, &request_id),
            request_id,
            content: receipt.content.clone(),
            sender: arrival.sender.clone(),
            note,
            sent: arrival.sent.unwrap_or(Sent { at: self.clock.now(), sequence: None }),
            job,
        };
        Ok(Applicant { id, ticket, receipt, control, is_direct: arrival.sent.is_none(), may_join })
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
        let id =
            format!("{}refused-{}", records::HISTORY, short_hash(&format!("{}\n{content}", row.request_id)));
        self.engine.insert(&target, &records::history(id, row)).await?;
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

    /// What a request would do if it came now. It changes nothing in Azure, and is not stored.
    pub async fn foresee(&self, request: Request, arrival: &Arrival) -> Result<Foresight, Error> {
        let (workflow, now) = (self.engine.workflow(), self.clock.now());
        let content = content_of(&request.action);
        let applicant = self.applicant(request, arrival, &content)?;
        let (id, action) = (applicant.id.clone(), applicant.action());
        let mut state = self.engine.state(&target_of(&id)).await?.unwrap_or_default();
        let outlook =
            |has_work, refusal| Foresight::Other(Outlook { target: id.clone(), action, has_work, refusal });
        if applicant.control.is_some() {
            match intake::admit(&mut state, &applicant, now) {
                Amendment::Leave(Admission::Declined(reason)) => return Ok(outlook(false, Some(reason))),
                _ if action != ActionKind::Rollback => return Ok(outlook(true, None)),
                _ => {}
            }
        }

        let (set, run) = (&state.set, Run::new(applicant.ticket, &state.set, now));
        let mut view = View::default();
        if let Some(model) = &applicant.receipt.model {
            view.models = Some(workflow.pin(&id, model, &previous_runs(set)).await?);
        }
        let foresee = |view: &View| -> Result<Foresight, Read> {
            let Some(aim) = run.aim() else {
                let refusal =
                    view.set()?.map(|live| Ok(removal_refusal(action, live, view.owner()?))).transpose()?;
                let has_work = view.set()?.is_some_and(|live| live.owner().is_some());
                return Ok(outlook(has_work, refusal.flatten()));
            };
            let survey = Survey::take(&aim, &run.rollout, set, view)?;
            let instances = survey.live().map(|live| view.instances(live.orchestration())).transpose()?;
            Ok(Foresight::Change(Box::new(survey.preview(
                &id,
                set,
                &run.rollout,
                instances.unwrap_or_default(),
                now,
            ))))
        };
        loop {
            match foresee(&view) {
                Ok(foresight) => return Ok(foresight),
                Err(what) => {
                    workflow
                        .look(Errand { id: id.clone(), models: previous_runs(set), what }, &mut view)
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
