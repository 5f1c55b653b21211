//! An operator's word to a whole campaign. Each set in flight hears it at the campaign's next step.

use rollset_spec::Control;

use super::state::{Campaign, Course, MemberState};
use crate::{RunId, RunState, Sent};

impl Campaign {
    /// `sent` is given for a message, which may have been held up in the broker.
    pub(super) fn steer(
        &mut self,
        control: Control,
        named: Option<&RunId>,
        sent: Option<Sent>,
    ) -> Result<(), String> {
        use RunState::{AwaitingApproval, Cancelled, Halted, Paused, RolledBack, Running};
        let (id, state) = (&self.ticket.run_id, self.report.state);
        if let Some(named) = named.filter(|named| *named != id) {
            return Err(format!("it is for campaign {named}, and the current one is {id}"));
        } else if sent.is_some_and(|sent| {
            (named.is_none() && sent.precedes(&self.ticket.sent))
                || self.steered.is_some_and(|last| sent.precedes(&last))
        }) {
            return Err(format!("it was sent before campaign {id} began, or before its last control"));
        }
        self.course = match (control, state, self.course) {
            // It is as was asked for, and saying so twice is no mistake.
            (Control::Pause, Paused, _)
            | (Control::Resume, Running, _)
            | (Control::Cancel, Cancelled | Running, Course::Cancelling)
            | (Control::Rollback, RolledBack | Running, Course::RollingBack) => return Ok(()),
            (Control::Pause, Running | AwaitingApproval, Course::Forward) => Course::Paused,
            (Control::Rollback, ..) | (Control::Resume, Halted, Course::RollingBack) => Course::RollingBack,
            (Control::Resume, Paused | Halted, _)
            | (Control::Approve, Running | AwaitingApproval, Course::Forward) => Course::Forward,
            (Control::Cancel, Running | Paused | AwaitingApproval | Halted, _) => Course::Cancelling,
            _ => return Err(format!("campaign {id} is {state}, so there is nothing to {control}")),
        };
        (self.word, self.words, self.steered) = (Some(control), self.words + 1, sent.or(self.steered));
        for member in &mut self.members {
            match (self.course, member.standing) {
                (Course::Forward, MemberState::Failed) if control == Control::Resume => {
                    member.set(MemberState::Pending, None);
                }
                (Course::RollingBack, MemberState::Running) => member.set(MemberState::RollingBack, None),
                (Course::RollingBack, MemberState::RolledBack) => member.heard = self.words,
                _ => {}
            }
        }
        self.ask_at = None;
        let report = &mut self.report;
        report.state = if self.course == Course::Paused { Paused } else { Running };
        // Until the sets have heard of a pause, there is work to do.
        report.waiting_until = report.started_at;
        (report.reason, report.waiting_for, report.ended_at) = (None, None, None);
        Ok(())
    }
}
