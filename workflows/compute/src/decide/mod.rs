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
//! A phase returns `Err(read)` when it needs an observation that the view lacks, and is then run again. So
//! whatever a phase changes before its last `?` must bear repeating.

mod native;
mod planning;
mod removal;
mod roll;
mod tally;
mod watch;
mod writing;

use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::{Item, Next, after};
use rollset_spec::ScaleSetId;
use serde::{Deserialize, Serialize};

pub use planning::{Preview, Touched};
pub(crate) use planning::{Survey, previous_runs};

use self::watch::Watch;
use crate::history::Journal;
use crate::state::{Effort, Job, Known, Quiet, Report, Run, State, Ticket};
use crate::view::{Read, View};
use crate::{ArmError, ErrorClass, Event, HistoryRow, Progress, RunState, RunStatus, Write, records};

/// How often in a row Azure may say "not in this state" before a person is asked.
const MAX_CONFLICTS: u32 = 10;

/// How long Azure may be out of reach before a run halts, where the request sets no limit.
const LONGEST_OUTAGE: Duration = Duration::from_hours(1);

/// The rhythm of a run. Every wait that Azure does not name is a multiple of the poll interval.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    pub poll: Duration,
}

impl Pace {
    /// Azure's wait if it names one. A `Retry-After` of 0 must not make a busy loop.
    fn wait(self, retry_after: Option<Duration>) -> Duration {
        retry_after.filter(|wait| !wait.is_zero()).unwrap_or(self.poll)
    }

    /// How long a lost call is given to show itself. At the default interval this is ARM's own 60 s.
    fn evidence(self) -> Duration {
        self.poll.saturating_mul(6)
    }

    fn backoff(self, setbacks: u32) -> Duration {
        self.poll.saturating_mul(1 << setbacks.min(4))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "phase", rename_all = "snake_case")]
pub(crate) enum Phase {
    Planning,
    Writing(writing::Writing),
    Rolling(Box<roll::Roll>),
    Following(native::Following),
    /// Nothing is left to resume.
    Over,
}

/// What a phase has decided.
enum Then {
    Enter(Phase),
    /// Enter the phase, which holds the intent, and make the call.
    Begin(Phase, Write),
    /// Make a call whose intent the present phase holds.
    Call(Write),
    Wait {
        what: String,
        until: Timestamp,
    },
    Stop(Stop),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "stop", content = "reason", rename_all = "snake_case")]
pub(crate) enum Stop {
    Succeeded,
    Failed(String),
    Halted(String),
}

impl Stop {
    /// Once instances have been touched, there is always something to go on from.
    fn into_halt(self) -> Self {
        match self {
            Self::Failed(reason) => Self::Halted(reason),
            other => other,
        }
    }

    /// Names what was being done, Azure's code, and what to do about it.
    fn over(doing: &str, error: &ArmError) -> Self {
        let said = format!("{doing} failed with {}", error.to_string().trim_end_matches('.'));
        if error.blames_request() {
            return Self::Failed(format!("{said}. Correct the request and send it again."));
        }
        Self::Halted(format!(
            "{said}. {}, then send the request again.",
            error.cure().unwrap_or("Mend the cause")
        ))
    }
}

/// All that a phase may read and change, apart from itself.
struct Cx<'a> {
    id: &'a ScaleSetId,
    ticket: &'a Ticket,
    report: &'a mut Report,
    effort: &'a mut Effort,
    set: &'a mut Known,
    journal: Journal<'a>,
    pace: Pace,
    now: Timestamp,
}

impl Cx<'_> {
    fn tell(&mut self, event: Event, detail: Option<String>) {
        let row = HistoryRow::new(self.id, self.ticket, event, self.report.state, self.now);
        let changes = if event == Event::ReimageRepeated { Vec::new() } else { self.report.changes.clone() };
        self.journal.tell(&HistoryRow { detail, changes, ..row });
    }

    fn wait(&self, what: impl Into<String>) -> Then {
        Then::Wait { what: what.into(), until: after(self.now, self.pace.poll) }
    }

    fn has_passed(&self, since: Timestamp, limit: Duration) -> bool {
        self.now >= after(since, limit)
    }

    /// Leaves Azure alone for a while after `error`, or says why the run must stop.
    fn back_off(&mut self, doing: &str, error: &ArmError) -> Result<(), Stop> {
        if !error.is_throttling() {
            let since = *self.effort.troubled_since.get_or_insert(self.now);
            self.effort.setbacks += 1;
            let is_hopeless = match error.class {
                ErrorClass::Permanent => true,
                ErrorClass::Conflict => self.effort.setbacks > MAX_CONFLICTS,
                ErrorClass::Retry | ErrorClass::OutcomeUnknown => {
                    self.has_passed(since, self.ticket.job.timeouts().read.unwrap_or(LONGEST_OUTAGE))
                }
            };
            if is_hopeless {
                return Err(Stop::over(doing, error));
            }
        }
        let wait = error.retry_after.filter(|wait| !wait.is_zero());
        let until =
            after(self.now, wait.unwrap_or(self.pace.backoff(self.effort.setbacks.saturating_sub(1))));
        let waiting_for = match error.is_throttling() {
            true => format!("Azure's throttling to end ({})", error.code),
            false => format!("another try at {doing}, after {error}"),
        };
        self.set.quiet = Some(Quiet { until, waiting_for });
        Ok(())
    }

    fn recover(&mut self) {
        (self.effort.setbacks, self.effort.troubled_since) = (0, None);
    }

    fn stop(&mut self, phase: &mut Phase, stop: Stop) {
        (self.report.state, self.report.reason) = match stop {
            Stop::Succeeded => (RunState::Succeeded, None),
            Stop::Failed(reason) => (RunState::Failed, Some(reason)),
            Stop::Halted(reason) => (RunState::Halted, Some(reason)),
        };
        if self.report.state != RunState::Halted {
            *phase = Phase::Over;
        }
        (self.report.waiting_for, self.report.waiting_until) = (None, None);
        self.report.ended_at = Some(self.now);
        self.tell(Event::Ended, self.report.reason.clone());
    }
}

impl Run {
    /// Whether later requests must wait for it. One takes over from a halted run.
    pub(crate) fn holds_turn(&self) -> bool {
        self.report.state == RunState::Running
    }
}

impl State {
    /// Advances the active run, starting the next in line if there is none.
    pub(crate) fn decide(
        &mut self,
        view: &mut View,
        items: &mut Vec<Item>,
        pace: Pace,
        now: Timestamp,
    ) -> Next<Read, Write> {
        self.take_turns(items, now);
        let someone_waits = !self.waiting.is_empty();
        let Some((mut cx, phase)) = self.active(items, pace, now) else { return Next::Rest };
        loop {
            match advance(&mut cx, phase, view) {
                Err(read) => return Next::Observe(read),
                Ok(Then::Enter(next)) => *phase = next,
                Ok(Then::Begin(next, write)) => {
                    *phase = next;
                    return Next::Act(write);
                }
                Ok(Then::Call(write)) => return Next::Act(write),
                Ok(Then::Wait { what, until }) => {
                    if cx.set.quiet.is_none() {
                        cx.recover();
                    }
                    let until = until.max(after(now, pace.poll.saturating_mul(view.pressure)));
                    (cx.report.waiting_for, cx.report.waiting_until) = (Some(what), Some(until));
                    return Next::Wait(until);
                }
                Ok(Then::Stop(stop)) => {
                    cx.stop(phase, stop);
                    // The next run starts in a step of its own, with a fresh view and a commit of bounded size.
                    return if someone_waits { Next::Wait(now) } else { Next::Rest };
                }
            }
        }
    }

    /// Notes what came of the call that [`decide`](Self::decide) last asked for.
    pub(crate) fn record(
        &mut self,
        view: &mut View,
        items: &mut Vec<Item>,
        outcome: &Result<Progress, ArmError>,
        pace: Pace,
        now: Timestamp,
    ) {
        let Some((mut cx, phase)) = self.active(items, pace, now) else { return };
        let watch = Watch::begin(outcome, pace, now);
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
            (Phase::Writing(writing), Ok(watch)) => writing.launch(&mut cx, view, watch),
            (Phase::Writing(writing), Err(refusal)) => {
                let doing = writing.doing();
                cx.set.ledger.withdraw();
                *view = View::default();
                *phase = Phase::Planning;
                if let Err(stop) = cx.back_off(doing, refusal) {
                    cx.stop(phase, stop);
                }
            }
            (Phase::Planning | Phase::Following(_) | Phase::Over, _) => {}
        }
    }

    fn take_turns(&mut self, items: &mut Vec<Item>, now: Timestamp) {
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
        let next = self.waiting.pop_front().map(|ticket| Run::new(ticket, now));
        if let Some(last) = std::mem::replace(&mut self.run, next) {
            items.push(records::archive(&RunStatus::new(&last.ticket, last.report)));
        }
    }

    fn active<'a>(
        &'a mut self,
        items: &'a mut Vec<Item>,
        pace: Pace,
        now: Timestamp,
    ) -> Option<(Cx<'a>, &'a mut Phase)> {
        let Run { ticket, phase, report, effort } =
            self.run.as_mut().filter(|run| run.report.state == RunState::Running)?;
        let journal = Journal { rows: &mut self.rows, items };
        Some((
            Cx { id: self.id.as_ref()?, ticket, report, effort, set: &mut self.set, journal, pace, now },
            phase,
        ))
    }
}

fn advance(cx: &mut Cx<'_>, phase: &mut Phase, view: &mut View) -> Result<Then, Read> {
    if let Some(error) = view.trouble.take()
        && let Err(stop) = cx.back_off("reading the scale set", &error)
    {
        return Ok(Then::Stop(stop));
    }
    cx.set.quiet.take_if(|quiet| quiet.until <= cx.now);
    if let Some(Quiet { until, waiting_for }) = cx.set.quiet.clone() {
        return Ok(Then::Wait { what: waiting_for, until });
    }
    match phase {
        Phase::Planning => match &cx.ticket.job {
            Job::Apply { rollout, adopt, .. } => planning::apply(cx, view, rollout, *adopt),
            Job::Delete => removal::delete(cx, view),
            Job::Release => removal::release(cx, view),
        },
        Phase::Writing(writing) => writing.advance(cx, view),
        Phase::Rolling(roll) => roll.advance(cx, view),
        Phase::Following(following) => following.advance(cx, view),
        Phase::Over => Ok(Then::Stop(Stop::Failed("the stored run has nothing left to do".to_owned()))),
    }
}
