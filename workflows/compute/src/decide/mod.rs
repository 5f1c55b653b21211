//! The pure core: from a state, what has been observed and the time, to a new state and what to do next.
//!
//! ```text
//!              ┌───────────── lost, displaced or stale write ─────────────┐
//!              ▼                                                          │
//! queued ─► Planning ─► Writing (create, update, delete, release) ────────┤
//!              │                                                          ▼
//!              └── nothing to write ──────────────► Rolling (Manual sets) or Following (Azure's upgrade)
//! ```
//!
//! A group of plain VMs goes from `Planning` to `Converging`, which does all the rest: see [`group`].
//!
//! A phase returns `Err(read)` when it needs an observation that the view lacks, and is then run again. So
//! whatever a phase changes before its last `?` must bear repeating.

mod aim;
mod context;
mod ending;
mod following;
mod group;
mod native;
mod planning;
mod preview;
mod removal;
mod roll;
mod survey;
mod tally;
mod watch;
mod writing;

use jiff::Timestamp;
use rollset_engine::{Item, Next, after};
use serde::{Deserialize, Serialize};

pub(crate) use self::aim::{Aim, newest};
pub(crate) use self::context::Pace;
use self::context::{Cx, Stop, Then};
pub(crate) use self::group::{
    Memory, Survey as GroupSurvey, judge as judge_group, list as list_group, preview as preview_group,
};
pub use self::preview::{ActionPreview, ChangePreview, DryRun, InstanceImpact};
pub(crate) use self::removal::refusal as removal_refusal;
pub(crate) use self::survey::Survey;
pub(crate) use self::tally::excuse;
use self::watch::OperationState;
use crate::history::Journal;
use crate::state::{DeploymentState, Hold, Quiet, Run};
use crate::ticket::Job;
use crate::view::{Read, View};
use crate::{ArmError, Event, HistoryRow, OperationStatus, RunState, RunStatus, Write, records};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "phase", rename_all = "snake_case")]
pub(crate) enum Phase {
    Planning,
    Writing(Box<writing::Writing>),
    Rolling(Box<roll::Roll>),
    Following(native::Following),
    Converging(Box<group::Converging>),
    /// Nothing is left to resume.
    Over,
}

impl Run {
    /// Whether later requests must wait for it. One takes over from a halted run.
    pub(crate) fn holds_turn(&self) -> bool {
        matches!(self.report.state, RunState::Running | RunState::Paused | RunState::AwaitingApproval)
    }
}

impl DeploymentState {
    /// Advances the active run, starting the next in line if there is none.
    pub(crate) fn decide(
        &mut self,
        view: &mut View,
        items: &mut Vec<Item>,
        pace: Pace,
        now: Timestamp,
    ) -> Next<Read, Write> {
        self.take_turns(items, now);
        let aim = self.run.as_ref().and_then(|run| run.aim(&self.set));
        let Some((mut cx, phase)) = self.active(items, pace, now) else { return Next::Idle };
        let stop = loop {
            if cx.hold == Some(&Hold::Pause) && is_still(phase) {
                (cx.report.waiting_for, cx.report.waiting_until) = (Some("`resume`".to_owned()), None);
                return Next::Idle;
            }
            match advance(&mut cx, phase, view, aim.as_ref()) {
                Err(read) => return Next::Observe(read),
                Ok(Then::Enter(next)) => *phase = next,
                Ok(Then::Settled) => {}
                Ok(Then::Begin(next, write)) => {
                    *phase = next;
                    return Next::Act(write);
                }
                Ok(Then::Call(write)) => return Next::Act(write),
                Ok(Then::Wait { what, until }) => {
                    if cx.set.quiet.is_none() {
                        cx.recover();
                    }
                    let until = until.max(after(now, pace.rest(view)));
                    (cx.report.waiting_for, cx.report.waiting_until) = (Some(what), Some(until));
                    return Next::Wait(until);
                }
                Ok(Then::AwaitApproval) => {
                    (cx.report.waiting_for, cx.report.waiting_until) =
                        (Some(format!("`rollset approve '{}'`", cx.id)), None);
                    cx.move_to(RunState::AwaitingApproval, Event::Held);
                    return Next::Idle;
                }
                Ok(Then::Stop(stop)) => break stop,
            }
        };
        self.stop(stop, items, pace, now);
        // What comes next starts in a step of its own, with a fresh view and a commit of bounded size.
        let has_more = !self.waiting.is_empty() || self.run.as_ref().is_some_and(Run::holds_turn);
        if has_more { Next::Wait(now) } else { Next::Idle }
    }

    /// Notes what came of the call that [`decide`](Self::decide) last asked for.
    pub(crate) fn record(
        &mut self,
        view: &mut View,
        items: &mut Vec<Item>,
        outcome: &Result<OperationStatus, ArmError>,
        pace: Pace,
        now: Timestamp,
    ) {
        let Some((mut cx, phase)) = self.active(items, pace, now) else { return };
        let watch = OperationState::begin(outcome, pace, now);
        match outcome {
            Ok(_) => cx.recover(),
            Err(error) if watch.is_ok() => {
                cx.effort.last_error = Some(error.clone());
                if let Some(wait) = error.retry_after {
                    let waiting_for = format!("the pause that Azure asked for with {}", error.code);
                    cx.set.quiet = Some(Quiet { until: after(now, wait), waiting_for });
                }
            }
            Err(_) => {}
        }
        match (&mut *phase, watch) {
            (Phase::Rolling(roll), watch) => roll.record(&mut cx, view, watch),
            (Phase::Converging(group), watch) => group.record(&mut cx, Some(watch)),
            (Phase::Writing(writing), Ok(watch)) => writing.launch(&mut cx, view, watch),
            (Phase::Writing(writing), Err(refusal)) => {
                let doing = writing.doing();
                cx.set.ledger.withdraw();
                view.forget_all();
                *phase = Phase::Planning;
                if let Err(stop) = cx.back_off(doing, refusal) {
                    self.stop(stop, items, pace, now);
                }
            }
            (Phase::Planning | Phase::Following(_) | Phase::Over, _) => {}
        }
    }

    /// Starts the next run in line, if it is its turn.
    pub(crate) fn take_turns(&mut self, items: &mut Vec<Item>, now: Timestamp) {
        if self.waiting.is_empty() || self.run.as_ref().is_some_and(Run::holds_turn) {
            return;
        }
        // A run that lost sight of Azure may have left calls in flight. It gets one more try at seeing them
        // end, or its successor would reimage those instances again.
        if let Some(Run { phase: Phase::Rolling(roll), report, .. }) = &mut self.run
            && roll.wind_down(Stop::Halted(report.reason.clone().unwrap_or_default()))
        {
            report.state = RunState::Running;
            return;
        }
        let (Some(ticket), Some(id)) = (self.waiting.pop_front(), &self.id) else { return };
        let mut run = Run::new(ticket, &self.set, now);
        if let Some(last) = self.run.take() {
            run.follows_at = last.report.ended_at;
            items.push(records::archive(&RunStatus::new(&last.ticket, last.report)));
        }
        let row = HistoryRow::new(id, &run.ticket, Event::Started, RunState::Running, now);
        let status = RunStatus::new(&run.ticket, run.report.clone());
        Journal { rows: &mut self.rows, items }.announce(&row, id, status, &self.set.outputs);
        (self.run, self.drift) = (Some(run), None);
    }

    fn active<'a>(
        &'a mut self,
        items: &'a mut Vec<Item>,
        pace: Pace,
        now: Timestamp,
    ) -> Option<(Cx<'a>, &'a mut Phase)> {
        let run = self
            .run
            .as_mut()
            .filter(|run| matches!(run.report.state, RunState::Running | RunState::Paused))?;
        let cx = Cx {
            id: self.id.as_ref()?,
            ticket: &run.ticket,
            rollout: &run.rollout,
            hold: run.hold.as_ref(),
            is_undoing: run.restore.is_some(),
            report: &mut run.report,
            effort: &mut run.effort,
            set: &mut self.set,
            journal: Journal { rows: &mut self.rows, items },
            pace,
            now,
        };
        Some((cx, &mut run.phase))
    }
}

/// Whether nothing of ours is in flight.
fn is_still(phase: &Phase) -> bool {
    match phase {
        Phase::Planning | Phase::Over => true,
        Phase::Rolling(roll) => roll.is_still(),
        Phase::Converging(group) => group.is_still(),
        Phase::Writing(_) | Phase::Following(_) => false,
    }
}

fn advance(cx: &mut Cx<'_>, phase: &mut Phase, view: &mut View, aim: Option<&Aim>) -> Result<Then, Read> {
    if let Some((doing, error)) = view.trouble.take()
        && let Err(stop) = cx.back_off(doing, &error)
    {
        return Ok(Then::Stop(stop));
    }
    let is_cancelled = matches!(cx.hold, Some(Hold::Cancel(_)));
    if is_cancelled && is_still(phase) && !cx.effort.moved_by_azure {
        return Ok(Then::Stop(ending::cancelled(cx)));
    }
    cx.set.quiet.take_if(|quiet| quiet.until <= cx.now);
    if let Some(Quiet { until, waiting_for }) = cx.set.quiet.clone() {
        return Ok(Then::Wait { what: waiting_for, until });
    }
    match (phase, aim, &cx.ticket.job) {
        (Phase::Planning, ..) if cx.id.is_group() => group::begin(cx, view, aim),
        (Phase::Converging(group), ..) => group.advance(cx, view),
        (Phase::Planning, ..) if is_cancelled => native::cancel(cx, view),
        (Phase::Planning, Some(aim), _) => planning::change(cx, view, aim),
        (Phase::Planning, None, Job::Delete) => removal::delete(cx, view),
        (Phase::Planning, None, Job::Release) => removal::release(cx, view),
        (Phase::Planning | Phase::Over, ..) => {
            Ok(Then::Stop(Stop::Failed("there is no change to roll back".to_owned())))
        }
        (Phase::Writing(writing), ..) => writing.advance(cx, view),
        (Phase::Rolling(roll), ..) => roll.advance(cx, view),
        (Phase::Following(_), ..) if is_cancelled => Ok(Then::Enter(Phase::Planning)),
        (Phase::Following(following), ..) => following.advance(cx, view),
    }
}
