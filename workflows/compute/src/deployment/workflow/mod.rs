//! Carries out what the pure core decides: the only place where it meets Azure, Key Vault and the store.

mod models;
mod reads;

use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::{EngineError, Item, Next, Permit, Store, Target, Workflow};

use super::context::PollPolicy;
use super::goal::Goal;
use super::observations::{Call, Observations, Question, Read, Scoped};
use super::state::DeploymentState;
use crate::ports::{ArmError, Azure, ErrorClass, OperationStatus, Vault, Webhooks, Write, name_some};
use crate::run::{AllowList, Outbox, log_committed};
use crate::secrets::{KeyError, Keyring, Scrubber};

/// Each takes about half a read a second, of the 25 that ARM allows one identity in a subscription.
const SETS_IN_FLIGHT: usize = 20;

/// The workflow that deploys, rolls and deletes scale sets.
pub struct DeploymentWorkflow {
    pub(crate) azure: Arc<dyn Azure>,
    vault: Arc<dyn Vault>,
    webhooks: Arc<dyn Webhooks>,
    store: Arc<dyn Store>,
    pub(crate) keyring: Keyring,
    pub(crate) pace: PollPolicy,
    pub(crate) sets_in_flight: usize,
    pub(crate) allowed: AllowList,
    owner: OnceLock<String>,
}

impl From<KeyError> for ArmError {
    fn from(error: KeyError) -> Self {
        Self::new(ErrorClass::Permanent, "SealingKey", error.to_string())
    }
}

impl From<EngineError> for ArmError {
    fn from(error: EngineError) -> Self {
        Self::new(
            if error.is_transient() { ErrorClass::Retry } else { ErrorClass::Permanent },
            "Store",
            error.to_string(),
        )
    }
}

impl DeploymentWorkflow {
    /// `poll` is the wait between looks at Azure, where Azure names none.
    pub fn new(
        azure: Arc<dyn Azure>,
        vault: Arc<dyn Vault>,
        webhooks: Arc<dyn Webhooks>,
        store: Arc<dyn Store>,
        keyring: Keyring,
        poll: Duration,
    ) -> Self {
        Self {
            azure,
            vault,
            webhooks,
            store,
            keyring,
            pace: PollPolicy { poll },
            sets_in_flight: SETS_IN_FLIGHT,
            allowed: AllowList::default(),
            owner: OnceLock::new(),
        }
    }

    /// Changes how many sets one campaign rolls at once.
    #[must_use]
    pub fn with_sets_in_flight(self, sets: NonZeroUsize) -> Self {
        Self { sets_in_flight: sets.get(), ..self }
    }

    /// Limits what requests, and the runs that rollset starts by itself, may touch.
    #[must_use]
    pub fn within(self, allowed: AllowList) -> Self {
        Self { allowed, ..self }
    }

    pub(crate) fn store(&self) -> Arc<dyn Store> {
        Arc::clone(&self.store)
    }

    /// Starts the set's outbox, if this process has a listener. Its first rows are those of waiting requests.
    pub(crate) fn open_outbox(&self, state: &mut DeploymentState) {
        if self.webhooks.has_notify_url() {
            state
                .outbox
                .get_or_insert(Outbox::after(state.history_rows.saturating_sub(state.queue.len() as u64)));
        }
    }

    /// Serves the listener first, then the run, and wakes for whichever needs it sooner.
    fn decide_all(
        &self,
        state: &mut DeploymentState,
        observed: &mut Observations,
        items: &mut Vec<Item>,
        now: Timestamp,
    ) -> Next<Read, Write> {
        self.open_outbox(state);
        let has_notify_url = self.webhooks.has_notify_url();
        if let Some(outbox) = state.outbox.as_mut().filter(|_| has_notify_url)
            && let Err(read) = outbox.flush(state.history_rows, items, observed, now)
        {
            return Next::Observe(read);
        }
        if let Err(read) = state.check(observed, items, &self.allowed, now) {
            return Next::Observe(read);
        }
        let next = state.decide(observed, items, self.pace, now);
        match (
            next,
            state
                .outbox
                .as_ref()
                .filter(|_| has_notify_url)
                .and_then(|outbox| outbox.due(state.history_rows, now)),
        ) {
            (Next::Wait(until), Some(due)) => Next::Wait(until.min(due)),
            (Next::Idle, Some(due)) => Next::Wait(due),
            (next, _) => next,
        }
    }
}

impl Workflow for DeploymentWorkflow {
    const VERSION: u32 = 1;

    type State = DeploymentState;
    type View = Observations;
    type Read = Question;
    type Call = Call;
    type Outcome = Result<OperationStatus, ArmError>;

    fn decide(
        &self,
        state: &mut DeploymentState,
        observed: &mut Observations,
        items: &mut Vec<Item>,
        now: Timestamp,
    ) -> Next<Question, Call> {
        let Some(id) = state.id.clone() else { return Next::Idle };
        observed.pressure = observed.pressure.max(self.azure.take_pressure(&id));
        observed.pages = observed.pages.max(self.azure.take_pages(&id));
        let next = self.decide_all(state, observed, items, now);
        let mut models = state.set.previous_runs();
        if let Some(Goal::Spec { model, .. }) = state.run.as_ref().and_then(|run| run.goal(&state.set)) {
            models.extend(Some(model).filter(|model| !models.contains(model)));
        }
        match next {
            Next::Observe(what) => Next::Observe(Question(Scoped { id, models, what })),
            Next::Act(what) => Next::Act(Scoped { id, models, what }),
            Next::Wait(until) => Next::Wait(until),
            Next::Idle => Next::Idle,
        }
    }

    async fn observe(&self, Question(scoped): Question, observed: &mut Observations) {
        let doing = scoped.what.doing();
        if let Err(mut error) = self.look(scoped, observed).await {
            // A read sends no secret, so its error quotes none.
            Scrubber::default().clean(&mut error.message);
            tracing::warn!("{doing} did not succeed: {error}");
            observed.read_error = Some((doing, error));
        }
    }

    async fn act(&self, call: Call, permit: Permit<'_>) -> Self::Outcome {
        self.allowed.set(&call.id)?;
        match &call.what {
            Write::Create(_) => tracing::info!("creating the scale set"),
            Write::Update(..) => tracing::info!("writing the model"),
            Write::Delete => tracing::info!("deleting the scale set"),
            Write::CancelUpgrade => tracing::info!("cancelling Azure's upgrade"),
            Write::StartOsUpgrade => tracing::info!("starting Azure's OS upgrade"),
            Write::UpdateInstances(batch) => tracing::info!("updating {}", name_some(batch.instances())),
            Write::Reimage { batch, .. } => tracing::info!("reimaging {}", name_some(batch.instances())),
            Write::ReimageVm { name, .. } => tracing::info!("reimaging instance {name}"),
            Write::Resource(part, write) => tracing::info!("{} {part}", write.doing()),
        }
        let mut outcome = self.azure.send(&call.id, &call.what, permit).await;
        if let Err(error) | Ok(OperationStatus::Failed(error)) = &mut outcome {
            self.scrub(&call, vec![&mut error.message]).await;
            tracing::warn!("a write did not succeed: {error}");
        }
        outcome
    }

    fn record(
        &self,
        state: &mut DeploymentState,
        observed: &mut Observations,
        items: &mut Vec<Item>,
        outcome: &Self::Outcome,
        now: Timestamp,
    ) {
        state.record(observed, items, outcome, self.pace, now);
    }

    fn span(&self, target: &Target, state: &DeploymentState) -> tracing::Span {
        let run = state.status().map(|status| status.run.id);
        tracing::error_span!("step", run = run.as_ref().map(tracing::field::display), %target)
    }

    fn committed(&self, items: &[Item]) {
        log_committed(items);
    }
}
