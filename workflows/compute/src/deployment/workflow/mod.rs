//! Connects a deployment's pure decisions to the engine, and carries them out against Azure, Key Vault and the store.

mod checks;
mod diagnosis;
mod effects;
mod measurements;
mod models;
mod reads;

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use rollset_engine::{Engine, Item, Next, Permit, Target, TimedOut, Workflow};
use rollset_spec::{CheckSecret, Drain, ScaleSetId};

use super::drift;
use super::goal::Goal;
use super::lifecycle::StepCache;
use super::observations::{Answer, Effect, Observations, Read};
use super::state::DeploymentState;
use crate::checks::{CheckResult, CommandCall, CommandReply};
use crate::notify::{Handover, Notifier};
use crate::ports::{ArmError, ErrorClass, OperationStatus, RateLimitUsage, Write};
use crate::run::{Config, NEWEST_FORMAT, PortError, RunId, format_for, log_committed};
use crate::secrets::{hook_url, lock_on, seal_rules};

/// The workflow that deploys, rolls and deletes scale sets and groups.
pub(crate) struct DeploymentWorkflow {
    pub config: Arc<Config>,
    pub notifier: Engine<Notifier>,
    /// The store's name, once it has been read.
    owner: OnceLock<String>,
}

/// A read or a write, with what is needed to make it and to keep secrets out of its answer.
pub(crate) struct Scoped<T> {
    pub id: ScaleSetId,
    /// The runs whose secrets Azure's messages may quote.
    pub models: Vec<RunId>,
    /// The checks' secrets that Azure or a guest may quote.
    pub secrets: Vec<CheckSecret>,
    pub what: T,
}

impl<T> Scoped<T> {
    pub fn new(id: &ScaleSetId, DeploymentState { run, set, .. }: &DeploymentState, what: T) -> Self {
        let mut models = set.previous_runs();
        if let Some(Goal::Spec { model, .. }) = run.as_ref().and_then(|run| run.goal(set))
            && !models.contains(&model)
        {
            models.push(model);
        }
        Self {
            id: id.clone(),
            models,
            secrets: set.command_secrets(run.as_ref().map(|run| &run.rollout)),
            what,
        }
    }
}

/// A call that must not be repeated blindly.
pub(crate) enum Call {
    Write(Write),
    Command(CommandCall),
}

impl DeploymentWorkflow {
    pub fn new(notifier: Engine<Notifier>) -> Self {
        Self { config: Arc::clone(&notifier.workflow().config), notifier, owner: OnceLock::new() }
    }

    /// Seals the URLs that format 1 stored in clear. A hook or a check whose key is lost takes the policy's, if that
    /// has been given again for the same host or under the same name.
    fn mend_secrets(&self, state: &mut DeploymentState) {
        let Config { keyring, is_keyring_shared: true, .. } = &*self.config else { return };
        let is_locked = |hook: &Drain| hook_url(hook, keyring).is_err();
        let has_locked = state.rules_mut().any(|rules| {
            rules.drain.as_ref().is_some_and(is_locked)
                || rules.checks.iter().any(|it| lock_on(it, keyring).is_some())
        });
        let policy = has_locked.then(|| state.set.policy());
        for rules in state.rules_mut() {
            seal_rules(rules, keyring);
            let Some(policy) = &policy else { continue };
            if let Some((hook, given)) = rules.drain.as_mut().zip(policy.drain.as_ref())
                && given.url == hook.url
                && is_locked(hook)
            {
                hook.sealed_url.clone_from(&given.sealed_url);
            }
            for check in rules.checks.iter_mut().filter(|check| lock_on(check, keyring).is_some()) {
                if let Some(given) =
                    policy.checks.iter().find(|it| it.name == check.name && it.when == check.when)
                {
                    check.clone_from(given);
                }
            }
        }
    }

    /// Hands new rows over to the notifier, once a step. Rows in `items` have not been committed yet.
    fn flush_outbox(
        &self,
        state: &mut DeploymentState,
        observed: &mut Observations,
        items: &[Item],
        now: Timestamp,
    ) -> Result<(), Read> {
        let has_notify_url = self.config.webhooks.has_notify_url();
        state.open_outboxes(has_notify_url);
        if let Some((handover, delivered)) = observed.handed_over.take() {
            state.record_handover(&handover, delivered, now);
        }
        if std::mem::replace(&mut observed.has_tried_to_notify, true) {
            return Ok(());
        }
        let uncommitted = items.iter().filter(|item| item.is_history()).count() as u64;
        let handover = state.handover(has_notify_url, state.history_rows.saturating_sub(uncommitted), now);
        handover.map_or(Ok(()), |handover| Err(Read::Effect(Effect::Notify(handover.into()))))
    }

    /// Serves the outbox, the chores, the drift check and the run, and wakes for whichever needs it soonest.
    fn decide_all(
        &self,
        state: &mut DeploymentState,
        cache: &mut StepCache,
        items: &mut Vec<Item>,
        now: Timestamp,
    ) -> Result<Next<Read, Call>, Read> {
        let (observed, poll) = (&mut cache.observed, self.config.poll());
        state.prepare_step(observed, items, poll, now)?;
        self.flush_outbox(state, observed, items, now)?;
        drift::check_if_due(state, observed, items, &self.config, now)?;
        let run_due = match state.decide(cache, items, poll, now) {
            Next::Observe(reads) => return Ok(Next::Observe(reads)),
            Next::Act(write) => return Ok(Next::Act(Call::Write(write))),
            // What follows a checkpoint or the end of a run needs a step of its own.
            Next::Wait(until) if until <= now => return Ok(Next::Wait(until)),
            Next::Wait(until) => Some(until),
            Next::Idle => None,
        };
        if let Some(call) = state.next_command_call(poll, now) {
            return Ok(Next::Act(Call::Command(call)));
        }
        let outbox_due = state.handover_due(self.config.webhooks.has_notify_url(), now);
        Ok([run_due, outbox_due, state.chores_due(poll, now)]
            .into_iter()
            .flatten()
            .min()
            .map_or(Next::Idle, Next::Wait))
    }

    async fn write(&self, call: &Scoped<Call>, permit: Permit<'_>) -> Result<OperationStatus, PortError> {
        self.config.allowed.set(&call.id)?;
        let write = match &call.what {
            Call::Write(write) => write,
            Call::Command(command) => {
                return self
                    .call_for_command(call, command, permit)
                    .await
                    .map(|()| OperationStatus::Succeeded);
            }
        };
        tracing::info!("{}", write.doing());
        let mut reply = self.config.azure.send(&call.id, write, permit).await;
        if let Err(error) | Ok(OperationStatus::Failed(error)) = &mut reply {
            self.scrub(call, vec![&mut error.message]).await;
            tracing::warn!("a write did not succeed: {error}");
        }
        Ok(reply?)
    }
}

/// Nothing that is only beside the rollout, such as a slow check, may make the whole set back off.
fn timed_out_answer(read: &Read, timed_out: TimedOut) -> Result<Answer, PortError> {
    match read {
        Read::Effect(Effect::Check(.., question)) => {
            Ok(Answer::Checked(Box::new(question.answer(CheckResult::NoAnswer(timed_out.to_string()), None))))
        }
        Read::Command(id, asked_at) => Ok(Answer::Command(CommandReply {
            id: id.clone(),
            asked_at: *asked_at,
            execution: Err(timed_out.into()),
        })),
        Read::BackendHealth(call) => Ok(Answer::BackendHealth(
            call.clone(),
            Err(ArmError::new(ErrorClass::Retry, "Timeout", timed_out.to_string())),
        )),
        Read::Diagnosis(asked) => {
            let (instance, mut known) = (&asked.0, asked.1.clone());
            known.notes.push(timed_out.to_string());
            Ok(Answer::Diagnosis(instance.vm_id.clone(), Box::new(known)))
        }
        Read::Effect(Effect::Notify(handover)) => Ok(Answer::Notified(handover.clone(), Handover::FAILED)),
        _ => Err(timed_out.into()),
    }
}

impl Workflow for DeploymentWorkflow {
    const VERSION: u32 = NEWEST_FORMAT;

    type State = DeploymentState;
    type View = StepCache;
    type Read = Scoped<Read>;
    type Observation = (Result<Answer, PortError>, RateLimitUsage);
    type Call = Scoped<Call>;
    type Outcome = (Result<OperationStatus, PortError>, RateLimitUsage);

    fn version(state: &DeploymentState) -> u32 {
        let requests = state.queue.iter().chain(state.run.as_ref().map(|run| &run.request));
        let automation = state.set.automation.iter().flat_map(|it| [&it.rollout, &it.configured.rollout]);
        let given = requests.filter_map(|request| request.job.rules()).chain(automation).map(|keys| &**keys);
        let in_force = state
            .run
            .iter()
            .map(|run| &run.rollout)
            .chain(state.set.last_change.iter().map(|it| &it.rollout));
        format_for(given.chain(in_force))
    }

    fn decide(
        &self,
        state: &mut DeploymentState,
        cache: &mut StepCache,
        items: &mut Vec<Item>,
        now: Timestamp,
    ) -> Next<Self::Read, Self::Call> {
        let Some(id) = state.id.clone() else { return Next::Idle };
        self.mend_secrets(state);
        let next =
            self.decide_all(state, cache, items, now).unwrap_or_else(|read| Next::Observe(read.into_parts()));
        match next {
            Next::Observe(reads) => {
                Next::Observe(reads.into_iter().map(|it| Scoped::new(&id, state, it)).collect())
            }
            Next::Act(what) => Next::Act(Scoped::new(&id, state, what)),
            Next::Wait(until) => Next::Wait(until),
            Next::Idle => Next::Idle,
        }
    }

    async fn observe(&self, read: &Scoped<Read>) -> Self::Observation {
        (self.read(read).await, self.config.azure.take_usage(&read.id))
    }

    fn absorb(&self, cache: &mut StepCache, read: Scoped<Read>, answer: Result<Self::Observation, TimedOut>) {
        let (answer, usage) = answer
            .unwrap_or_else(|timed_out| (timed_out_answer(&read.what, timed_out), RateLimitUsage::default()));
        cache.observed.add_usage(usage);
        match answer {
            Ok(answer) => cache.observed.absorb(answer),
            Err(error) => {
                let (doing, error) = (read.what.doing(), error.cleaned());
                tracing::warn!("{doing} did not succeed: {error}");
                cache.observed.read_error.get_or_insert((doing, error));
            }
        }
    }

    async fn act(&self, call: Scoped<Call>, permit: Permit<'_>) -> Self::Outcome {
        (self.write(&call, permit).await, self.config.azure.take_usage(&call.id))
    }

    fn record(
        &self,
        state: &mut DeploymentState,
        cache: &mut StepCache,
        items: &mut Vec<Item>,
        (reply, usage): &Self::Outcome,
        now: Timestamp,
    ) {
        cache.observed.add_usage(*usage);
        state.record(&mut cache.observed, items, reply, self.config.poll(), now);
    }

    fn span(&self, target: &Target, state: &DeploymentState) -> tracing::Span {
        let run = state
            .active_run()
            .map(|run| &run.request)
            .or(state.queue.front())
            .or(state.run.as_ref().map(|run| &run.request))
            .map(|request| &request.run_id);
        tracing::error_span!("step", run = run.as_ref().map(tracing::field::display), %target)
    }

    fn committed(&self, items: &[Item]) {
        log_committed(items);
    }
}
