//! The pure core: from a state, what has been observed and the time, to a new state and what to do next.
//!
//! ```text
//!              ┌───────────── lost, displaced or stale write ─────────────┐
//!              ▼                                                          │
//! queued ─► Planning ─► Writing (create, update, delete, release) ────────┤
//!              │                                                          ▼
//!              └── nothing to write ──────────────► Rolling (Manual sets) or AzureUpgrade (Azure's upgrade)
//! ```
//!
//! A group of plain VMs goes from `Planning` to `Converging`, which does all the rest: see [`group`].
//!
//! A phase returns `Err(read)` when it needs an observation that the view lacks, and is then run again. So
//! whatever a phase changes before its last `?` must bear repeating.

use jiff::Timestamp;
use rollset_engine::{Item, Next, after};
use serde::{Deserialize, Serialize};

use super::context::{Context, PollPolicy, Stop, Transition};
use super::goal::Goal;
use super::observations::{Observations, Read};
use super::scale_set::{azure_upgrade, create_update, delete, wait};
use super::state::{Backoff, DeploymentState, Hold, Run};
use super::vm_group::begin;
use super::{finish, vm_group};
use crate::ports::{ArmError, OperationStatus, Write};
use crate::rollout::Roll;
use crate::run::{Event, HistoryRow, HistoryWriter, Job, OperationState, RunState, RunStatus, items};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "phase", rename_all = "snake_case")]
pub(crate) enum Phase {
    Planning,
    Writing(Box<wait::Writing>),
    Rolling(Box<Roll>),
    #[serde(rename = "following")]
    AzureUpgrade(azure_upgrade::AzureUpgrade),
    Converging(Box<vm_group::Converging>),
    /// Nothing is left to resume.
    Over,
}

impl Run {
    /// Whether later requests must wait for it. One takes over from a halted run.
    pub(crate) fn is_active(&self) -> bool {
        matches!(self.record.state, RunState::Running | RunState::Paused | RunState::AwaitingApproval)
    }
}

impl DeploymentState {
    /// Advances the active run, starting the next in line if there is none.
    pub(crate) fn decide(
        &mut self,
        observed: &mut Observations,
        items: &mut Vec<Item>,
        pace: PollPolicy,
        now: Timestamp,
    ) -> Next<Read, Write> {
        self.start_next_run(items, now);
        let goal = self.run.as_ref().and_then(|run| run.goal(&self.set));
        let Some((mut cx, phase)) = self.active(items, pace, now) else { return Next::Idle };
        let stop = loop {
            if cx.hold == Some(&Hold::Pause) && is_still(phase) {
                (cx.record.waiting_for, cx.record.waiting_until) = (Some("`resume`".to_owned()), None);
                return Next::Idle;
            }
            match advance(&mut cx, phase, observed, goal.as_ref()) {
                Err(read) => return Next::Observe(read),
                Ok(Transition::Enter(next)) => *phase = next,
                Ok(Transition::Settled) => {}
                Ok(Transition::Begin(next, write)) => {
                    *phase = next;
                    return Next::Act(write);
                }
                Ok(Transition::Call(write)) => return Next::Act(write),
                Ok(Transition::Wait { what, until }) => {
                    if cx.set.backoff.is_none() {
                        cx.recover();
                    }
                    let until = until.max(after(now, pace.rest(observed)));
                    (cx.record.waiting_for, cx.record.waiting_until) = (Some(what), Some(until));
                    return Next::Wait(until);
                }
                Ok(Transition::AwaitApproval) => {
                    (cx.record.waiting_for, cx.record.waiting_until) =
                        (Some(format!("`rollset approve '{}'`", cx.id)), None);
                    cx.move_to(RunState::AwaitingApproval, Event::Held);
                    return Next::Idle;
                }
                Ok(Transition::Stop(stop)) => break stop,
            }
        };
        self.stop(stop, items, pace, now);
        // What comes next starts in a step of its own, with a fresh view and a commit of bounded size.
        let has_more = !self.queue.is_empty() || self.run.as_ref().is_some_and(Run::is_active);
        if has_more { Next::Wait(now) } else { Next::Idle }
    }

    /// Notes what came of the call that [`decide`](Self::decide) last asked for.
    pub(crate) fn record(
        &mut self,
        observed: &mut Observations,
        items: &mut Vec<Item>,
        outcome: &Result<OperationStatus, ArmError>,
        pace: PollPolicy,
        now: Timestamp,
    ) {
        let Some((mut cx, phase)) = self.active(items, pace, now) else { return };
        let operation = OperationState::begin(outcome, pace, now);
        match outcome {
            Ok(_) => cx.recover(),
            Err(error) if operation.is_ok() => {
                cx.progress.last_error = Some(error.clone());
                if let Some(wait) = error.retry_after {
                    let waiting_for = format!("the pause that Azure asked for with {}", error.code);
                    cx.set.backoff = Some(Backoff { until: after(now, wait), waiting_for });
                }
            }
            Err(_) => {}
        }
        match (&mut *phase, operation) {
            (Phase::Rolling(roll), operation) => roll.record(&mut cx, observed, operation),
            (Phase::Converging(group), operation) => group.record(&mut cx, Some(operation)),
            (Phase::Writing(writing), Ok(operation)) => writing.launch(&mut cx, observed, operation),
            (Phase::Writing(writing), Err(refusal)) => {
                let doing = writing.doing();
                cx.set.ledger.withdraw();
                observed.forget_all();
                *phase = Phase::Planning;
                if let Err(stop) = cx.back_off(doing, refusal) {
                    self.stop(stop, items, pace, now);
                }
            }
            (Phase::Planning | Phase::AzureUpgrade(_) | Phase::Over, _) => {}
        }
    }

    /// Starts the next run in line, if it is its turn.
    pub(crate) fn start_next_run(&mut self, items: &mut Vec<Item>, now: Timestamp) {
        if self.queue.is_empty() || self.run.as_ref().is_some_and(Run::is_active) {
            return;
        }
        // A run that lost sight of Azure may have left calls in flight. It gets one more try at seeing them
        // end, or its successor would reimage those instances again.
        if let Some(Run { phase: Phase::Rolling(roll), record, .. }) = &mut self.run
            && roll.wind_down(Stop::Halted(record.reason.clone().unwrap_or_default()))
        {
            record.state = RunState::Running;
            return;
        }
        let (Some(request), Some(id)) = (self.queue.pop_front(), &self.id) else { return };
        let mut run = Run::new(request, &self.set, now);
        if let Some(last) = self.run.take() {
            run.previous_ended_at = last.record.ended_at;
            items.push(items::archive(&RunStatus::new(&last.request, last.record)));
        }
        let row = HistoryRow::new(id, &run.request, Event::Started, RunState::Running, now);
        let status = RunStatus::new(&run.request, run.record.clone());
        HistoryWriter { rows: &mut self.history_rows, items }.announce(&row, id, status, &self.set.outputs);
        (self.run, self.drift) = (Some(run), None);
    }

    pub(crate) fn active<'a>(
        &'a mut self,
        items: &'a mut Vec<Item>,
        pace: PollPolicy,
        now: Timestamp,
    ) -> Option<(Context<'a>, &'a mut Phase)> {
        let run = self
            .run
            .as_mut()
            .filter(|run| matches!(run.record.state, RunState::Running | RunState::Paused))?;
        let cx = Context {
            id: self.id.as_ref()?,
            request: &run.request,
            rollout: &run.rollout,
            hold: run.hold.as_ref(),
            is_undoing: run.restore.is_some(),
            record: &mut run.record,
            progress: &mut run.progress,
            set: &mut self.set,
            history: HistoryWriter { rows: &mut self.history_rows, items },
            pace,
            now,
        };
        Some((cx, &mut run.phase))
    }
}

/// Whether nothing of ours is in flight.
pub(crate) fn is_still(phase: &Phase) -> bool {
    match phase {
        Phase::Planning | Phase::Over => true,
        Phase::Rolling(roll) => roll.is_still(),
        Phase::Converging(group) => group.is_still(),
        Phase::Writing(_) | Phase::AzureUpgrade(_) => false,
    }
}

fn advance(
    cx: &mut Context<'_>,
    phase: &mut Phase,
    observed: &mut Observations,
    goal: Option<&Goal>,
) -> Result<Transition, Read> {
    if let Some((doing, error)) = observed.read_error.take()
        && let Err(stop) = cx.back_off(doing, &error)
    {
        return Ok(Transition::Stop(stop));
    }
    let is_cancelled = matches!(cx.hold, Some(Hold::Cancel(_)));
    if is_cancelled && is_still(phase) && !cx.progress.moved_by_azure {
        return Ok(Transition::Stop(finish::cancelled(cx)));
    }
    cx.set.backoff.take_if(|backoff| backoff.until <= cx.now);
    if let Some(Backoff { until, waiting_for }) = cx.set.backoff.clone() {
        return Ok(Transition::Wait { what: waiting_for, until });
    }
    match (phase, goal, &cx.request.job) {
        (Phase::Planning, ..) if cx.id.is_group() => begin::begin(cx, observed, goal),
        (Phase::Converging(group), ..) => group.advance(cx, observed),
        (Phase::Planning, ..) if is_cancelled => azure_upgrade::cancel(cx, observed),
        (Phase::Planning, Some(goal), _) => create_update::change(cx, observed, goal),
        (Phase::Planning, None, Job::Delete) => delete::delete(cx, observed),
        (Phase::Planning, None, Job::Release) => delete::release(cx, observed),
        (Phase::Planning | Phase::Over, ..) => {
            Ok(Transition::Stop(Stop::Failed("there is no change to roll back".to_owned())))
        }
        (Phase::Writing(writing), ..) => writing.advance(cx, observed),
        (Phase::Rolling(roll), ..) => roll.advance(cx, observed),
        (Phase::AzureUpgrade(_), ..) if is_cancelled => Ok(Transition::Enter(Phase::Planning)),
        (Phase::AzureUpgrade(following), ..) => following.advance(cx, observed),
    }
}
