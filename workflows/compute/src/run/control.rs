//! The checks that every control must pass, whether it is for a deployment or for a campaign.
//!
//! A refusal is a sentence for the sender, and for the history.

use jiff::Timestamp;
use rollset_spec::Control;

use super::request::{RunId, RunRequest, Sent};
use super::state::{RunEvent, RunState};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RunKind {
    Deployment,
    Campaign,
}

/// The run that a control would land on.
pub(crate) struct ControlledRun<'a> {
    pub kind: RunKind,
    pub request: &'a RunRequest,
    pub state: RunState,
    pub previous_ended_at: Option<Timestamp>,
    pub last_control_sent: Option<Sent>,
}

/// What a control that applies would do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ControlEffect {
    Changes,
    /// The run is already as the control asks. Asking twice is no mistake.
    AlreadyDone,
}

impl ControlledRun<'_> {
    /// Refuses a control that is meant for another run, or that a later control has overtaken.
    ///
    /// `sent` is given for a message, which may have been held up in the broker.
    pub fn check_order(&self, named: Option<&RunId>, sent: Option<Sent>) -> Result<(), String> {
        let id = &self.request.run_id;
        if let Some(named) = named
            && named != id
        {
            return Err(match self.kind {
                RunKind::Deployment => format!("it is for run {named}, and the current run is {id}"),
                RunKind::Campaign => format!("it is for campaign {named}, and the current one is {id}"),
            });
        }
        let Some(sent) = sent else { return Ok(()) };
        let predates_run = sent.precedes(&self.request.sent)
            || self.previous_ended_at.is_some_and(|ended| sent.at.as_second() < ended.as_second());
        let is_for_earlier_run = named.is_none() && predates_run;
        let is_overtaken = self.last_control_sent.is_some_and(|last| sent.precedes(&last));
        Err(match self.kind {
            _ if !is_for_earlier_run && !is_overtaken => return Ok(()),
            RunKind::Campaign => {
                format!("it was sent before campaign {id} began, or before its last control")
            }
            _ if is_for_earlier_run => {
                format!("it was sent before run {id} began; name a run_id to steer that")
            }
            RunKind::Deployment => "a control that was sent later has already been carried out".to_owned(),
        })
    }

    /// Looks the control up in the table of transitions.
    pub fn check_state(&self, control: Control) -> Result<ControlEffect, String> {
        let next = self.state.after(RunEvent::Control(control)).ok_or_else(|| self.nothing_to(control))?;
        let is_repeat = matches!(control, Control::Pause | Control::Resume) && next == self.state;
        let is_done = is_repeat || next == RunState::Cancelled;
        Ok(if is_done { ControlEffect::AlreadyDone } else { ControlEffect::Changes })
    }

    pub fn nothing_to(&self, control: Control) -> String {
        let noun = if self.kind == RunKind::Campaign { "campaign" } else { "run" };
        let cure = if (self.state, control) == (RunState::Paused, Control::Approve) {
            "; `resume` it first"
        } else {
            ""
        };
        format!("{noun} {} is {}, so there is nothing to {control}{cure}", self.request.run_id, self.state)
    }
}
