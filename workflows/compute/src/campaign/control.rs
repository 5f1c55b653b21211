//! An operator's word to a whole campaign. Each set in flight hears it at the campaign's next step.

use rollset_spec::Control;

use super::state::{Campaign, Direction, MemberState};
use crate::run::{RunId, RunState, Sent};

impl Campaign {
    /// `sent` is given for a message, which may have been held up in the broker.
    pub(crate) fn steer(
        &mut self,
        control: Control,
        named: Option<&RunId>,
        sent: Option<Sent>,
    ) -> Result<(), String> {
        use RunState::{AwaitingApproval, Cancelled, Halted, Paused, RolledBack, Running};
        let (id, state) = (&self.request.run_id, self.record.state);
        if let Some(named) = named.filter(|named| *named != id) {
            return Err(format!("it is for campaign {named}, and the current one is {id}"));
        } else if sent.is_some_and(|sent| {
            (named.is_none() && sent.precedes(&self.request.sent))
                || self.last_control_sent.is_some_and(|last| sent.precedes(&last))
        }) {
            return Err(format!("it was sent before campaign {id} began, or before its last control"));
        }
        self.direction = match (control, state, self.direction) {
            // It is as was asked for, and saying so twice is no mistake.
            (Control::Pause, Paused, _)
            | (Control::Resume, Running, _)
            | (Control::Cancel, Cancelled | Running, Direction::Cancelling)
            | (Control::Rollback, RolledBack | Running, Direction::RollingBack) => return Ok(()),
            (Control::Pause, Running | AwaitingApproval, Direction::Forward) => Direction::Paused,
            (Control::Rollback, ..) | (Control::Resume, Halted, Direction::RollingBack) => {
                Direction::RollingBack
            }
            (Control::Resume, Paused | Halted, _)
            | (Control::Approve, Running | AwaitingApproval, Direction::Forward) => Direction::Forward,
            (Control::Cancel, Running | Paused | AwaitingApproval | Halted, _) => Direction::Cancelling,
            _ => return Err(format!("campaign {id} is {state}, so there is nothing to {control}")),
        };
        (self.last_control, self.control_seq, self.last_control_sent) =
            (Some(control), self.control_seq + 1, sent.or(self.last_control_sent));
        for member in &mut self.members {
            match (self.direction, member.state) {
                (Direction::Forward, MemberState::Failed) if control == Control::Resume => {
                    member.set(MemberState::Pending, None);
                }
                (Direction::RollingBack, MemberState::Running) => member.set(MemberState::RollingBack, None),
                (Direction::RollingBack, MemberState::RolledBack) => member.acked_seq = self.control_seq,
                _ => {}
            }
        }
        self.check_replication_at = None;
        let record = &mut self.record;
        record.state = if self.direction == Direction::Paused { Paused } else { Running };
        // Until the sets have heard of a pause, there is work to do.
        record.waiting_until = record.started_at;
        (record.reason, record.waiting_for, record.ended_at) = (None, None, None);
        Ok(())
    }
}
