//! What every phase works with, and the ways in which one may wait, back off or stop.

use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{Rollout, ScaleSetId, Window};
use serde::{Deserialize, Serialize};

use super::Phase;
use crate::history::Journal;
use crate::state::{Effort, Hold, Known, Quiet, Report};
use crate::ticket::{Job, Ticket};
use crate::view::View;
use crate::{ArmError, ErrorClass, Event, HistoryRow, RunState, RunStatus, Write};

/// How often in a row Azure may say "not in this state" before a person is asked.
pub(super) const MAX_CONFLICTS: u32 = 10;

/// How long Azure may be out of reach before a run halts, where the request sets no limit.
pub(super) const LONGEST_OUTAGE: Duration = Duration::from_hours(1);

/// The rhythm of a run. Every wait that Azure does not name is a multiple of the poll interval.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    pub poll: Duration,
}

impl Pace {
    /// Azure's wait if it names one. A `Retry-After` of 0 must not make a busy loop.
    pub(super) fn wait(self, retry_after: Option<Duration>) -> Duration {
        retry_after.filter(|wait| !wait.is_zero()).unwrap_or(self.poll)
    }

    /// How long a lost call is given to show itself. At the default interval this is ARM's own 60 s.
    pub(super) fn evidence(self) -> Duration {
        self.poll.saturating_mul(6)
    }

    /// How long Azure's allowances want the set left alone after a step.
    ///
    /// A set's bucket gains ten pages of listing a minute. Long listings are spaced to take just under that, which
    /// keeps them regular and the bucket full, where running it down would bring a minute's blindness.
    pub(super) fn rest(self, view: &View) -> Duration {
        let listing =
            if view.pages > 1 { self.poll.saturating_mul(view.pages) / 8 * 5 } else { Duration::ZERO };
        listing.max(self.poll.saturating_mul(view.pressure))
    }

    pub(super) fn backoff(self, setbacks: u32) -> Duration {
        self.poll.saturating_mul(1 << setbacks.min(4))
    }
}

/// What a phase has decided.
pub(super) enum Then {
    Enter(Phase),
    /// Enter the phase, which holds the intent, and make the call.
    Begin(Phase, Write),
    /// Make a call whose intent the present phase holds.
    Call(Write),
    Wait {
        what: String,
        until: Timestamp,
    },
    /// The phase has brought itself to a stand, which its hold was waiting for.
    Settled,
    AwaitApproval,
    Stop(Stop),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "stop", content = "reason", rename_all = "snake_case")]
pub(crate) enum Stop {
    Succeeded,
    /// The request cannot succeed as it is.
    Failed(String),
    /// Something is in the way.
    Halted(String),
    /// The change has harmed instances, which is what `on_failure` is about.
    Harmful(String),
    Cancelled(String),
}

impl Stop {
    /// Names what was being done, Azure's code, and what to do about it.
    pub(super) fn over(doing: &str, error: &ArmError) -> Self {
        let said = format!("{doing} failed with {}", error.to_string().trim_end_matches('.'));
        if error.blames_request() {
            Self::Failed(format!("{said}. Correct the request and send it again."))
        } else if error.blames_guest() {
            Self::Harmful(said)
        } else {
            Self::Halted(format!("{said}. {}, then `resume`.", error.cure().unwrap_or("Mend the cause")))
        }
    }

    /// Once instances have been touched, there is always something to go on from.
    pub(super) fn into_halt(self) -> Self {
        match self {
            Self::Failed(reason) => Self::Halted(reason),
            other => other,
        }
    }
}

/// All that a phase may read and change, apart from itself.
pub(super) struct Cx<'a> {
    pub id: &'a ScaleSetId,
    pub ticket: &'a Ticket,
    pub rollout: &'a Rollout,
    pub hold: Option<&'a Hold>,
    /// Whether the run is restoring an earlier model.
    pub is_undoing: bool,
    pub report: &'a mut Report,
    pub effort: &'a mut Effort,
    pub set: &'a mut Known,
    pub journal: Journal<'a>,
    pub pace: Pace,
    pub now: Timestamp,
}

impl Cx<'_> {
    /// Adds a row to the history.
    pub fn tell(&mut self, event: Event, detail: String) {
        let row = self.row(event, Some(detail));
        self.journal.tell(&row);
    }

    /// Moves the run to `state`, for the history and the listener alike.
    pub fn move_to(&mut self, state: RunState, event: Event) {
        self.report.state = state;
        let (row, run) =
            (self.row(event, self.report.reason.clone()), RunStatus::new(self.ticket, self.report.clone()));
        self.journal.announce(&row, self.id, run, &self.set.outputs);
    }

    fn row(&self, event: Event, detail: Option<String>) -> HistoryRow {
        let changes = if matches!(event, Event::Planned | Event::Ended) {
            self.report.changes.clone()
        } else {
            Vec::new()
        };
        HistoryRow {
            detail,
            changes,
            ..HistoryRow::new(self.id, self.ticket, event, self.report.state, self.now)
        }
    }

    pub fn wait(&self, what: impl Into<String>) -> Then {
        Then::Wait { what: what.into(), until: after(self.now, self.pace.poll) }
    }

    /// `None` while the window is open.
    pub fn wait_for_window(&self) -> Option<Then> {
        let until = Window::next_opening(&self.rollout.window, self.now)?;
        Some(Then::Wait { what: "the maintenance window to open".to_owned(), until })
    }

    pub fn has_passed(&self, since: Timestamp, limit: Duration) -> bool {
        self.now >= after(since, limit)
    }

    /// Leaves Azure alone for a while after `error`, or says why the run must stop.
    pub fn back_off(&mut self, doing: &str, error: &ArmError) -> Result<(), Stop> {
        if !error.is_throttling() {
            let since = *self.effort.troubled_since.get_or_insert(self.now);
            self.effort.setbacks += 1;
            // A version can go on being unusable for some minutes after its gallery calls it replicated.
            let is_settling =
                error.code == "GalleryImageNotFound" && matches!(self.ticket.job, Job::Follow { .. });
            let is_hopeless = match if is_settling { ErrorClass::Retry } else { error.class } {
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
        let waiting_for = if error.is_throttling() {
            format!("Azure's throttling to end ({})", error.code)
        } else {
            format!("another try at {doing}, after {error}")
        };
        self.set.quiet = Some(Quiet { until, waiting_for });
        Ok(())
    }

    pub fn recover(&mut self) {
        (self.effort.setbacks, self.effort.troubled_since) = (0, None);
    }
}
