//! What every phase works with, and the ways in which one may wait, back off or stop.

use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{Rollout, ScaleSetId, Window};
use serde::{Deserialize, Serialize};

use super::lifecycle::Phase;
use super::observations::Observations;
use super::state::{Backoff, Hold, RunProgress, RunRecord, TargetRecord};
use crate::ports::{ArmError, ErrorClass, Write};
use crate::run::{Event, HistoryRow, HistoryWriter, Job, RunRequest, RunState, RunStatus};

/// How often in a row Azure may say "not in this state" before a person is asked.
pub(crate) const MAX_CONFLICTS: u32 = 10;

/// How long Azure may be out of reach before a run halts, where the request sets no limit.
pub(crate) const LONGEST_OUTAGE: Duration = Duration::from_hours(1);

/// The rhythm of a run. Every wait that Azure does not name is a multiple of the poll interval.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PollPolicy {
    pub poll: Duration,
}

impl PollPolicy {
    /// Azure's wait if it names one. A `Retry-After` of 0 must not make a busy loop.
    pub(crate) fn wait(self, retry_after: Option<Duration>) -> Duration {
        retry_after.filter(|wait| !wait.is_zero()).unwrap_or(self.poll)
    }

    /// How long a lost call is given to show itself. At the default interval this is ARM's own 60 s.
    pub(crate) fn evidence(self) -> Duration {
        self.poll.saturating_mul(6)
    }

    /// How long Azure's allowances want the set left alone after a step.
    ///
    /// A set's bucket gains ten pages of listing a minute. Long listings are spaced to take just under that, which
    /// keeps them regular and the bucket full, where running it down would bring a minute's blindness.
    pub(crate) fn rest(self, observed: &Observations) -> Duration {
        let listing = if observed.pages > 1 {
            self.poll.saturating_mul(observed.pages) / 8 * 5
        } else {
            Duration::ZERO
        };
        listing.max(self.poll.saturating_mul(observed.pressure))
    }

    pub(crate) fn backoff(self, failures: u32) -> Duration {
        self.poll.saturating_mul(1 << failures.min(4))
    }
}

/// What a phase has decided.
pub(crate) enum Transition {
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
    #[serde(rename = "harmful")]
    Unhealthy(String),
    Cancelled(String),
}

impl Stop {
    /// Names what was being done, Azure's code, and what to do about it.
    pub(crate) fn from_error(doing: &str, error: &ArmError) -> Self {
        let said = format!("{doing} failed with {}", error.to_string().trim_end_matches('.'));
        if error.blames_request() {
            Self::Failed(format!("{said}. Correct the request and send it again."))
        } else if error.blames_guest() {
            Self::Unhealthy(said)
        } else {
            Self::Halted(format!("{said}. {}, then `resume`.", error.cure().unwrap_or("Mend the cause")))
        }
    }

    /// Once instances have been touched, there is always something to go on from.
    pub(crate) fn into_halt(self) -> Self {
        match self {
            Self::Failed(reason) => Self::Halted(reason),
            other => other,
        }
    }
}

/// All that a phase may read and change, apart from itself.
pub(crate) struct Context<'a> {
    pub id: &'a ScaleSetId,
    pub request: &'a RunRequest,
    pub rollout: &'a Rollout,
    pub hold: Option<&'a Hold>,
    /// Whether the run is restoring an earlier model.
    pub is_undoing: bool,
    pub record: &'a mut RunRecord,
    pub progress: &'a mut RunProgress,
    pub set: &'a mut TargetRecord,
    pub history: HistoryWriter<'a>,
    pub pace: PollPolicy,
    pub now: Timestamp,
}

impl Context<'_> {
    /// Adds a row to the history.
    pub fn tell(&mut self, event: Event, detail: String) {
        let row = self.row(event, Some(detail));
        self.history.tell(&row);
    }

    /// Moves the run to `state`, for the history and the listener alike.
    pub fn move_to(&mut self, state: RunState, event: Event) {
        self.record.state = state;
        let (row, run) =
            (self.row(event, self.record.reason.clone()), RunStatus::new(self.request, self.record.clone()));
        self.history.announce(&row, self.id, run, &self.set.outputs);
    }

    fn row(&self, event: Event, detail: Option<String>) -> HistoryRow {
        let changes = if matches!(event, Event::Planned | Event::Ended) {
            self.record.changes.clone()
        } else {
            Vec::new()
        };
        HistoryRow {
            detail,
            changes,
            ..HistoryRow::new(self.id, self.request, event, self.record.state, self.now)
        }
    }

    pub fn wait(&self, what: impl Into<String>) -> Transition {
        Transition::Wait { what: what.into(), until: after(self.now, self.pace.poll) }
    }

    /// `None` while the window is open.
    pub fn wait_for_window(&self) -> Option<Transition> {
        let until = Window::next_opening(&self.rollout.window, self.now)?;
        Some(Transition::Wait { what: "the maintenance window to open".to_owned(), until })
    }

    pub fn has_passed(&self, since: Timestamp, limit: Duration) -> bool {
        self.now >= after(since, limit)
    }

    /// Leaves Azure alone for a while after `error`, or says why the run must stop.
    pub fn back_off(&mut self, doing: &str, error: &ArmError) -> Result<(), Stop> {
        if !error.is_throttling() {
            let since = *self.progress.failing_since.get_or_insert(self.now);
            self.progress.failures += 1;
            // A version can go on being unusable for some minutes after its gallery calls it replicated.
            let is_settling =
                error.code == "GalleryImageNotFound" && matches!(self.request.job, Job::Follow { .. });
            let is_hopeless = match if is_settling { ErrorClass::Retry } else { error.class } {
                ErrorClass::Permanent => true,
                ErrorClass::Conflict => self.progress.failures > MAX_CONFLICTS,
                ErrorClass::Retry | ErrorClass::OutcomeUnknown => {
                    self.has_passed(since, self.request.job.timeouts().read.unwrap_or(LONGEST_OUTAGE))
                }
            };
            if is_hopeless {
                return Err(Stop::from_error(doing, error));
            }
        }
        let wait = error.retry_after.filter(|wait| !wait.is_zero());
        let until =
            after(self.now, wait.unwrap_or(self.pace.backoff(self.progress.failures.saturating_sub(1))));
        let waiting_for = if error.is_throttling() {
            format!("Azure's throttling to end ({})", error.code)
        } else {
            format!("another try at {doing}, after {error}")
        };
        self.set.backoff = Some(Backoff { until, waiting_for });
        Ok(())
    }

    pub fn recover(&mut self) {
        (self.progress.failures, self.progress.failing_since) = (0, None);
    }
}
