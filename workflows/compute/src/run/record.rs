//! The stored record of a run: its state, and what `status` says about it.

use jiff::Timestamp;
use rollset_spec::{Change, Control};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::check_status::CheckStatus;
use super::job::ActionKind;
use super::request::RunRequest;
use super::stage_status::StageStatus;
use super::state::{RunEvent, RunState};
use super::status::{InstanceCounts, Retreat, RunImages, RunStatus};
use super::waiting::Waiting;

/// Only [`RunRecord::apply`] changes the state, so every change is one that the table in `state` allows.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RunRecord {
    state: RunState,
    pub reason: Option<String>,
    pub waiting_for: Option<String>,
    pub waiting_until: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub images: RunImages,
    #[serde(rename = "tally")]
    pub counts: InstanceCounts,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageStatus>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckStatus>,
}

impl RunRecord {
    pub fn started(now: Timestamp) -> Self {
        let mut record = Self { started_at: Some(now), ..Self::default() };
        record.apply(RunEvent::Start);
        record
    }

    /// The record of a run that leaves the queue without starting.
    pub fn never_started(end: RunState, reason: String, now: Timestamp) -> Self {
        let mut record = Self::default();
        record.end(end, Some(reason), now);
        record
    }

    pub fn state(&self) -> RunState {
        self.state
    }

    /// Controls are checked against the table beforehand, so an event that does not apply is a bug in rollset.
    pub fn apply(&mut self, event: RunEvent) {
        let next = self.state.after(event);
        debug_assert!(next.is_some(), "a run that is {} cannot take {event:?}", self.state);
        self.state = next.unwrap_or(self.state);
    }

    /// With no time, the run waits for a person.
    pub fn wait(&mut self, waiting: &Waiting, until: Option<Timestamp>) {
        self.waiting_for = Some(waiting.to_string());
        self.waiting_until = until;
    }

    /// What the run was waiting for at its last step, for a step that has learnt nothing new.
    pub fn last_wait(&self) -> Waiting {
        self.waiting_for.clone().map_or(Waiting::Azure, Waiting::Stored)
    }

    pub fn end(&mut self, end: RunState, reason: Option<String>, now: Timestamp) {
        self.apply(RunEvent::End(end));
        self.reason = reason;
        self.ended_at = Some(now);
        self.waiting_for = None;
        self.waiting_until = None;
    }

    /// Obeys a control, and clears the reasons that the run had for standing still.
    pub fn reopen(&mut self, control: Control) {
        self.apply(RunEvent::Control(control));
        self.reason = None;
        self.ended_at = None;
        self.waiting_for = None;
    }

    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub fn status(&self, request: &RunRequest) -> RunStatus {
        RunStatus {
            id: request.run_id.clone(),
            request_id: request.request_id.clone(),
            action: request.job.kind(),
            note: request.note.clone(),
            state: self.state,
            direction: (self.state == RunState::RolledBack || request.job.kind() == ActionKind::Rollback)
                .then_some(Retreat::RollingBack),
            images: self.images.clone(),
            time_left: None,
            reason: self.reason.clone(),
            waiting_for: self.waiting_for.clone(),
            waiting_until: self.waiting_until,
            started_at: self.started_at,
            ended_at: self.ended_at,
            instances: self.counts.clone(),
            stages: self.stages.clone(),
            checks: self.checks.clone(),
            changes: self.changes.clone(),
            warnings: self.warnings.clone(),
        }
    }
}
