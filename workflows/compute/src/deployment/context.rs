//! What every phase of a run works with, and the ways in which a phase can wait, back off or stop.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::{Item, after};
use rollset_spec::{Plan, Rollout, ScaleSetId, Window};

use super::goal::Terms;
use super::known_good::KnownModel;
use super::last_change::{LastChange, ModelWriter};
use super::observations::Read;
use super::record::{Backoff, RunProgress, TargetRecord};
use crate::ports::{ArmError, ErrorClass, Write};
use crate::run::{
    Event, FailureStreak, HistoryRow, HistoryWriter, Hold, Job, LONGEST_OPERATION, LONGEST_OUTAGE,
    PollPolicy, PortError, RunId, RunRecord, RunRequest, Stop, Waiting, retry_at,
};

/// What a phase has decided. `Exit` is how that phase can end; `lifecycle` maps each exit to the next phase.
pub(crate) enum Transition<Exit = Infallible> {
    Exit(Exit),
    /// Make a call, whose intent the phase now holds.
    Call(Write),
    Wait(Waiting, Timestamp),
    /// Commit the state as it is, and then go on at once.
    Checkpoint(Waiting),
    /// Nothing is in flight any more, so the run's pause or cancellation can take effect.
    Settled,
    AwaitApproval,
    Stop(Stop),
}

/// A phase's decision, or the read that the phase needs before it can decide.
pub(crate) type PhaseResult<Exit = Infallible> = Result<Transition<Exit>, Read>;

impl<Exit> Transition<Exit> {
    pub fn map<To>(self, next: impl FnOnce(Exit) -> To) -> Transition<To> {
        match self {
            Self::Exit(exit) => Transition::Exit(next(exit)),
            Self::Call(write) => Transition::Call(write),
            Self::Wait(waiting, until) => Transition::Wait(waiting, until),
            Self::Checkpoint(waiting) => Transition::Checkpoint(waiting),
            Self::Settled => Transition::Settled,
            Self::AwaitApproval => Transition::AwaitApproval,
            Self::Stop(stop) => Transition::Stop(stop),
        }
    }
}

impl Transition {
    /// The same decision, as one of a phase that has exits.
    pub fn widen<Exit>(self) -> Transition<Exit> {
        self.map(|never| match never {})
    }
}

/// The parts of the checkpoint that a phase may read and change, apart from the phase itself.
pub(crate) struct Context<'a> {
    pub id: &'a ScaleSetId,
    pub request: &'a RunRequest,
    pub rollout: &'a Rollout,
    pub hold: Option<&'a Hold>,
    /// Whether the run is restoring an earlier model.
    pub is_undoing: bool,
    /// Whether it is doing so only to halt, and so is to touch no instance.
    pub is_halting: bool,
    pub record: &'a mut RunRecord,
    pub progress: &'a mut RunProgress,
    pub set: &'a mut TargetRecord,
    pub history: HistoryWriter<'a>,
    pub poll: PollPolicy,
    pub now: Timestamp,
    /// When the load balancers were asked for the health that this step's listings have, if they have theirs.
    pub health_asked_at: Option<Timestamp>,
}

impl Context<'_> {
    pub fn add_history(&mut self, event: Event, detail: String) {
        let row = self.row(event, Some(detail));
        self.history.append(&row);
    }

    /// Puts the run's new state in the history, and so in the outbox.
    pub fn report_state(&mut self, event: Event) {
        let row = self.row(event, self.record.reason.clone());
        self.history.append_change(&row, self.id, self.record.status(self.request), &self.set.outputs);
    }

    fn row(&self, event: Event, detail: Option<String>) -> HistoryRow {
        let mut row = HistoryRow::new(self.id, self.request, event, self.record.state(), self.now);
        if matches!(event, Event::Planned | Event::Ended) {
            row.changes.clone_from(&self.record.changes);
        }
        HistoryRow { detail, ..row }
    }

    /// Reports the run's first plan, and stores the model that it pinned. Later plans show only what is left to do.
    pub fn report_plan(&mut self, plan: &Plan, pinned: Option<Item>, summary: String) {
        let is_first = !std::mem::replace(&mut self.progress.is_planned, true);
        if is_first || self.progress.lacks_model {
            self.progress.lacks_model = pinned.is_none();
            self.history.items.extend(pinned);
        }
        if !is_first || self.is_halting {
            return;
        }
        self.record.changes.clone_from(&plan.changes);
        for note in &plan.notes {
            self.record.warn(note.clone());
        }
        self.add_history(Event::Planned, summary);
    }

    /// Ends a run that was waiting when a rollback took out the very model that it would bring.
    pub fn stop_if_rolled_back(&self, model: &KnownModel) -> Option<Stop> {
        let known_good = &self.set.known_good;
        let would_undo_rollback = self.set.passed_by_rollback.contains(&self.request.run_id)
            && !self.progress.is_planned
            && known_good.is_trial(model)
            && known_good.is_rejected(model);
        let reason =
            "it was waiting when a rollback took this change out. To roll it all the same, send it again.";
        would_undo_rollback.then(|| Stop::Cancelled(reason.to_owned()))
    }

    /// The id under which the run stores a model that it derives from another.
    pub fn model_id(&self) -> RunId {
        self.request.run_id.model(self.is_undoing, self.progress.attempt)
    }

    pub fn terms(&self) -> Terms<'_> {
        let Self { id, rollout, is_undoing, .. } = *self;
        Terms {
            id,
            job: &self.request.job,
            rollout,
            set: self.set,
            is_undoing,
            is_planned: self.progress.is_planned,
        }
    }

    /// The set's last change, if it is this run's.
    pub fn own_change(&self) -> Option<&LastChange> {
        self.set
            .last_change
            .as_ref()
            .filter(|change| change.belongs_to(&self.request.run_id, &self.request.job))
    }

    pub fn is_cancelled(&self) -> bool {
        matches!(self.hold, Some(Hold::Cancel(_)))
    }

    /// Whether the set has extra capacity that the run may not leave. Only its own rollback takes that over from it.
    pub fn must_end_surge(&self) -> bool {
        self.set.surge.is_some() && !matches!(self.hold, Some(Hold::Cancel(Some(_))))
    }

    pub fn cancellation(&self) -> Stop {
        let write = self.own_change().map(|change| change.write);
        Stop::Cancelled(match self.hold {
            Some(Hold::Cancel(Some(rollback))) => format!("pre-empted by the rollback in run {rollback}"),
            _ if self.is_undoing => {
                "cancelled in the middle of going back, so some instances may still have the change; `rollback` goes on from here.".to_owned()
            }
            _ if write == Some(ModelWriter::Reverted) => {
                "cancelled. The model no longer has the change; `rollback` takes it from the instances too.".to_owned()
            }
            _ if write.is_some() => {
                "cancelled. The model keeps the change, so scale-out will use it; `rollback` restores the old one."
                    .to_owned()
            }
            _ => "cancelled. The model is left as it is, and scale-out will use it.".to_owned(),
        })
    }

    /// Waits for one poll interval.
    pub fn wait<Exit>(&self, waiting: Waiting) -> Transition<Exit> {
        Transition::Wait(waiting, after(self.now, self.poll.interval))
    }

    /// `None` while the maintenance window is open.
    pub fn wait_for_window<Exit>(&self) -> Option<Transition<Exit>> {
        let opens_at = Window::next_opening(&self.rollout.window, self.now)?;
        Some(Transition::Wait(Waiting::MaintenanceWindow, opens_at))
    }

    pub fn has_passed(&self, since: Timestamp, limit: Duration) -> bool {
        self.now >= after(since, limit)
    }

    /// Notes that somebody else's operation blocks the run. Returns when that began, once it has lasted too long.
    pub fn blocked_too_long(&mut self) -> Option<Timestamp> {
        let since = *self.progress.blocked_by_operation_since.get_or_insert(self.now);
        if self.has_passed(since, LONGEST_OPERATION) { Some(since) } else { None }
    }

    /// Leaves Azure alone for a while after `error`, or says why the run must stop.
    pub fn back_off(&mut self, doing: &str, error: &PortError) -> Result<(), Stop> {
        if let Some(throttled) = error.azure().filter(|error| error.is_throttling()) {
            self.wait_out_throttling(throttled);
            return Ok(());
        }
        let since = *self.progress.failing_since.get_or_insert(self.now);
        let earlier = FailureStreak { count: self.progress.failures, since };
        self.progress.failures += 1;
        // A version can be unusable for some minutes after its gallery calls it replicated:
        // https://github.com/Azure/AgentBaker/pull/9228
        let is_replicating = matches!(self.request.job, Job::Follow { .. })
            && error.azure().is_some_and(|error| error.code == "GalleryImageNotFound");
        let class = if is_replicating { ErrorClass::Retry } else { error.class() };
        if earlier.is_hopeless(class, self.request.job.timeouts().read.unwrap_or(LONGEST_OUTAGE), self.now) {
            return Err(Stop::from_error(doing, error));
        }
        let waiting = Waiting::Retry { doing: doing.to_owned(), error: error.to_string() };
        self.pause_calls(error.retry_after(), &waiting);
        Ok(())
    }

    pub fn wait_out_throttling(&mut self, error: &ArmError) {
        self.pause_calls(error.retry_after, &Waiting::Throttling { code: error.code.clone() });
    }

    fn pause_calls(&mut self, retry_after: Option<Duration>, waiting: &Waiting) {
        let until = retry_at(self.now, retry_after, self.poll.backoff(self.progress.failures));
        self.set.backoff = Some(Backoff::new(until, waiting));
    }

    pub fn reset_failures(&mut self) {
        self.progress.failures = 0;
        self.progress.failing_since = None;
    }
}
