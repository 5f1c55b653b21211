//! Takes a run through its phases. This is pure: from the state, the observations and the time, to what comes next.
//!
//! ```text
//!              ┌──── lost, displaced or stale write ────┐
//!              ▼                                        │
//! queued ─► Planning ─► Writing (create, update, delete, release) ─► Rolling, or AzureUpgrade ─► Over
//!              ├─────────────── nothing to write ─────────────────────►┘
//!              └─► Converging (a group of plain VMs) ─► Over
//! ```
//!
//! A run that has done harm goes round again from Planning: to roll back, or to put only the model back and halt.
//!
//! A phase returns `Err(read)` when it lacks an observation, and is run again once that has been read. So whatever
//! a phase changes before its last `?` must be safe to repeat.

use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::{Item, Next, after};

use super::backends::Backends;
use super::context::{Context, PhaseResult, Transition};
use super::dry_run::NOTHING_TO_ROLL_BACK;
use super::finish::finish;
use super::goal::Goal;
use super::health_signal::READING_BACKENDS;
use super::observations::{Observations, Read};
use super::record::Backoff;
use super::scale_set::wait::SetExit;
use super::scale_set::{delete, surge, update_model};
use super::state::{DeploymentState, Phase, Run};
use super::surge::Surge;
use super::vm_group::{GroupPlanCache, begin};
use crate::ports::{ErrorClass, OperationStatus, RateLimitUsage, Write};
use crate::rollout::Progress;
use crate::run::{
    Event, HistoryRow, Hold, Job, OperationState, PollPolicy, PortError, RunEvent, RunState, Stop, Waiting,
    items,
};

/// What one step has found out. None of it is stored.
#[derive(Default)]
pub(crate) struct StepCache {
    pub observed: Observations,
    pub group: GroupPlanCache,
}

/// The next phase, and the call whose intent that phase holds.
type Entry = (Phase, Option<Write>);

/// The table of phases: what each one runs, and which phase follows each of its exits.
fn advance_phase(
    cx: &mut Context<'_>,
    phase: &mut Phase,
    StepCache { observed, group: plans }: &mut StepCache,
    goal: Option<&Goal>,
) -> PhaseResult<Entry> {
    if let Some(transition) = surge::settle(cx, observed)? {
        return Ok(transition.widen());
    } else if is_ready_to_cancel(cx, phase) {
        return Ok(surge::remove(cx, observed)?.widen());
    }
    let transition = match (phase, goal, &cx.request.job) {
        (Phase::Planning, ..) if cx.id.is_group() => {
            let planned = begin::begin(cx, observed, plans, goal)?;
            return Ok(planned.map(|group| (Phase::Converging(Box::new(group)), None)));
        }
        (Phase::Converging(group), ..) => group.advance(cx, observed, plans)?.widen(),

        (Phase::Planning, ..) if cx.is_cancelled() => delete::cancel(cx, observed)?,
        (Phase::Planning, Some(goal), _) => update_model::plan_and_write(cx, observed, goal)?,
        (Phase::Planning, None, Job::Delete) => delete::delete(cx, observed)?,
        (Phase::Planning, None, Job::Release) => delete::release(cx, observed)?,
        (Phase::Planning | Phase::Over, ..) => {
            Transition::Stop(Stop::Failed(NOTHING_TO_ROLL_BACK.to_owned()))
        }
        (Phase::Writing(writing), ..) => writing.wait(cx, observed)?,
        (Phase::Rolling(roll), ..) => roll.advance(cx, observed)?.widen(),
        (Phase::AzureUpgrade(_), ..) if cx.is_cancelled() => Transition::Exit(SetExit::Replan),
        (Phase::AzureUpgrade(upgrade), ..) => upgrade.advance(cx, observed)?.widen(),
    };
    Ok(transition.map(|exit| match exit {
        SetExit::Replan => (Phase::Planning, None),
        SetExit::Write(writing, write) => (Phase::Writing(writing), Some(write)),
        SetExit::Roll(roll) => (Phase::Rolling(roll), None),
        SetExit::WatchUpgrade(upgrade) => (Phase::AzureUpgrade(upgrade), None),
    }))
}

/// Whether the run is being cancelled, and nothing but a surge can be left to see to.
fn is_ready_to_cancel(cx: &Context<'_>, phase: &Phase) -> bool {
    cx.is_cancelled() && phase.is_idle() && !cx.progress.moved_by_azure
}

/// What comes before any phase: a failed read, a cancellation that can take effect, a backoff, and load
/// balancers that have stopped reporting.
fn interruption(
    cx: &mut Context<'_>,
    phase: &mut Phase,
    observed: &mut Observations,
) -> Option<Transition<Entry>> {
    if let Some((doing, error)) = observed.read_error.take()
        && let Err(stop) = cx.back_off(doing, &error)
    {
        return Some(Transition::Stop(stop));
    }
    let is_ending = is_ready_to_cancel(cx, phase);
    if is_ending && !cx.must_end_surge() {
        cx.set.checks.stop();
        let is_clean = !cx.set.checks.has_commands();
        return Some(if is_clean {
            Transition::Stop(cx.cancellation())
        } else {
            cx.wait(Waiting::CommandsDeleted)
        });
    }
    cx.set.backoff.take_if(|backoff| backoff.until <= cx.now);
    let judges =
        !is_ending && matches!(phase, Phase::Rolling(_) | Phase::Converging(_) | Phase::AzureUpgrade(_));
    if judges && observed.backends.is_none() && cx.gives_up_on_backends() {
        phase.rollout().into_iter().for_each(Progress::lose_health_source);
    }
    let silent = cx.set.backends.as_mut().filter(|_| judges && observed.backends.is_none());
    let is_silent = silent.is_some();
    if let Some(error) = silent.and_then(Backends::take_error)
        && let Err(stop) = cx.back_off(READING_BACKENDS, &error.into())
    {
        return Some(Transition::Stop(stop.into_halt()));
    }
    match cx.set.backoff.clone() {
        Some(Backoff { until, waiting_for }) => Some(Transition::Wait(Waiting::Stored(waiting_for), until)),
        None => is_silent.then(|| cx.wait(Waiting::Backends)),
    }
}

fn is_surge_busy(cx: &Context<'_>) -> bool {
    cx.set.surge.as_ref().is_some_and(Surge::is_busy)
}

/// For a run that ends with its plan, which no rollout has counted the instances for.
fn keep_health_seen(cx: &mut Context<'_>, observed: &Observations) {
    let seen = observed.health(cx.rollout.health, cx.now);
    // Without the load balancers' word, an instance that merely runs would count as serving.
    let lacks_reports = cx.set.backends.is_some() && observed.backends.is_none();
    if seen.total() > 0 && !lacks_reports {
        cx.set.health = Some(seen);
    }
}

/// How long the rate limits ask that the next step be put off. A roll that has a pace keeps to it by itself.
fn rate_limit_delay(cx: &Context<'_>, phase: &Phase, usage: RateLimitUsage) -> Duration {
    let is_paced = matches!(phase, Phase::Rolling(_) | Phase::Writing(_)) && cx.set.listing_pace.is_some();
    let is_surging = is_surge_busy(cx) || cx.set.surge.as_ref().is_some_and(Surge::is_leaving);
    let only_pressure = RateLimitUsage { pressure: usage.pressure, ..RateLimitUsage::default() };
    cx.poll.rate_limit_delay(if is_paced && !is_surging { only_pressure } else { usage })
}

impl DeploymentState {
    /// Advances the active run, after starting the next in the queue if there is none.
    pub(crate) fn decide(
        &mut self,
        cache: &mut StepCache,
        items: &mut Vec<Item>,
        poll: PollPolicy,
        now: Timestamp,
    ) -> Next<Read, Write> {
        self.start_next_run(items, now);
        let goal = self.run.as_ref().and_then(|run| run.goal(&self.set));
        let Some((mut cx, phase)) = self.context(items, poll, now) else { return Next::Idle };
        let (waiting, until) = loop {
            let backends = cache.observed.backends.as_ref().filter(|_| cx.set.backends.is_some());
            cx.health_asked_at = backends.map(|backends| backends.asked_at);
            if cx.hold == Some(&Hold::Pause) && phase.is_idle() && !is_surge_busy(&cx) {
                cx.set.checks.stop();
                if cx.set.checks.has_commands() {
                    break (Waiting::CommandsDeleted, after(now, poll.interval));
                }
                cx.record.wait(&Waiting::Resume, None);
                return Next::Idle;
            }
            let is_held = cx.record.state() == RunState::AwaitingApproval;
            let transition = match interruption(&mut cx, phase, &mut cache.observed) {
                Some(Transition::Wait(_, until)) if is_held => return Next::Wait(until),
                Some(transition) => Ok(transition),
                None => advance_phase(&mut cx, phase, cache, goal.as_ref()),
            };
            // A canary that has died or gone is no longer anything to approve.
            if is_held && !matches!(transition, Err(_) | Ok(Transition::AwaitApproval)) {
                cx.record.apply(RunEvent::Continue);
            }
            match transition {
                Err(read) => return Next::Observe(read.into_parts()),
                Ok(Transition::Exit((next, call))) => {
                    *phase = next;
                    if let Some(write) = call {
                        return Next::Act(write);
                    }
                }
                Ok(Transition::Call(write)) => return Next::Act(write),
                Ok(Transition::Wait(waiting, until)) => break (waiting, until),
                Ok(Transition::Checkpoint(waiting)) => break (waiting, now),
                Ok(Transition::Settled) => {}
                Ok(Transition::AwaitApproval) => {
                    cx.record.wait(&Waiting::Approval(cx.id.clone()), None);
                    cx.reset_failures();
                    if !is_held {
                        cx.record.apply(RunEvent::NeedApproval);
                        cx.report_state(Event::Held);
                    }
                    return Next::Wait(after(now, poll.watch_interval()));
                }
                Ok(Transition::Stop(stop)) => {
                    if goal.is_some() && matches!(phase, Phase::Planning) {
                        keep_health_seen(&mut cx, &cache.observed);
                    }
                    finish(self, stop, items, poll, now);
                    // What comes next gets a step of its own, with fresh observations and a commit of bounded size.
                    let has_more = !self.queue.is_empty() || self.active_run().is_some();
                    return if has_more { Next::Wait(now) } else { Next::Idle };
                }
            }
        };
        // Waiting for a load balancer that keeps failing is no sign that it has recovered.
        if cx.set.backoff.is_none() && waiting != Waiting::Backends {
            cx.reset_failures();
        }
        let until = until.max(after(now, rate_limit_delay(&cx, phase, cache.observed.usage)));
        cx.record.wait(&waiting, Some(until));
        let has_instances_to_watch = waiting == Waiting::MaintenanceWindow && cx.record.counts.updated > 0;
        Next::Wait(if has_instances_to_watch { until.min(after(now, poll.watch_interval())) } else { until })
    }

    /// Records the reply to the call that [`decide`](Self::decide) last asked for.
    pub(crate) fn record(
        &mut self,
        observed: &mut Observations,
        items: &mut Vec<Item>,
        reply: &Result<OperationStatus, PortError>,
        poll: PollPolicy,
        now: Timestamp,
    ) {
        if self.set.checks.record_command_call(reply.as_ref().err(), poll, now) {
            return;
        }
        let Some((mut cx, phase)) = self.context(items, poll, now) else { return };
        let operation = OperationState::from_reply(reply, poll, now);
        match reply {
            Ok(_) => cx.reset_failures(),
            Err(PortError::Azure(error)) if error.class == ErrorClass::OutcomeUnknown => {
                cx.progress.last_error = Some(error.clone());
                if let Some(wait) = error.retry_after {
                    let waiting = Waiting::RetryAfter { code: error.code.clone() };
                    cx.set.backoff = Some(Backoff::new(after(now, wait), &waiting));
                }
            }
            Err(_) => {}
        }
        if let Some(outcome) = surge::record(&mut cx, &operation) {
            observed.forget_azure();
            return outcome.unwrap_or_else(|stop| finish(self, stop, items, poll, now));
        }
        match (&mut *phase, operation) {
            (Phase::Rolling(roll), operation) => roll.record(&mut cx, observed, operation),
            (Phase::Converging(group), operation) => group.record(&mut cx, operation),
            (Phase::Writing(writing), Ok(operation)) => writing.record(&mut cx, observed, operation),
            (Phase::Writing(writing), Err(refusal)) => {
                let doing = writing.doing();
                cx.set.ledger.withdraw();
                observed.forget_all();
                *phase = Phase::Planning;
                if let Err(stop) = cx.back_off(doing, refusal) {
                    finish(self, stop, items, poll, now);
                }
            }
            (Phase::Planning | Phase::AzureUpgrade(_) | Phase::Over, _) => {}
        }
    }

    /// Starts the run at the head of the queue, unless another run is active.
    pub(crate) fn start_next_run(&mut self, items: &mut Vec<Item>, now: Timestamp) {
        if self.queue.is_empty() || self.active_run().is_some() {
            return;
        }
        // A run that halted because it could not reach Azure may have left calls in flight. It gets one more try
        // at seeing them end, and then leaves them to the ledger, or its successor would reimage those instances again.
        if let Some(Run { phase: Phase::Rolling(roll), record, .. }) = &mut self.run {
            if roll.wind_down(Stop::Halted(record.reason.clone().unwrap_or_default())) {
                return record.apply(RunEvent::WindDown);
            }
            self.set.ledger.inherit_reimages(roll.open_reimages());
        }
        let (Some(request), Some(id)) = (self.queue.pop_front(), self.id.clone()) else { return };
        self.set.ledger.drop_presumptions();
        let mut run = Run::new(request, &self.set, now);
        if matches!(run.request.job, Job::Rollback { .. })
            && let Some(note) = self.note_on_passed_requests()
        {
            run.record.warn(note);
        }
        if let Some(mut previous) = self.run.take() {
            self.set.on_trial.append(&mut previous.progress.passed);
            self.set.on_trial.extend(previous.phase.rollout().into_iter().flat_map(|it| it.passed()));
            run.previous_ended_at = previous.record.ended_at;
            items.push(items::archive(&previous.status()));
        }
        let row = HistoryRow::new(&id, &run.request, Event::Started, run.record.state(), now);
        let row = HistoryRow { detail: self.set.overrides(&run.request.job), ..row };
        self.report_state(items, &id, &row, run.status());
        self.run = Some(run);
        self.drift = None;
    }
}
