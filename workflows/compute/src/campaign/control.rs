//! A control for a whole campaign. It reaches each set in flight at the campaign's next step.

use jiff::Timestamp;
use rollset_spec::{CampaignControl, Control};

use super::state::{Campaign, CampaignMember, Direction, Errand, MemberReason, MemberState};
use crate::run::{ActionKind, ControlEffect, ControlledRun, RunId, RunKind, RunState, Sent};

impl Campaign {
    /// `sent` is given for a message, which may have been held up in the broker.
    pub(super) fn control(
        &mut self,
        request: &CampaignControl,
        sent: Option<Sent>,
        now: Timestamp,
    ) -> Result<ControlEffect, String> {
        let (control, named) = (request.control, request.run_id.as_deref().map(RunId::named));
        let state = self.record.state();
        let run = ControlledRun {
            kind: RunKind::Campaign,
            request: &self.request,
            state,
            previous_ended_at: None,
            last_control_sent: self.last_control_sent,
        };
        run.check_order(named.as_ref(), sent)?;
        let has_taken_over = self.members.iter().any(|it| it.rolled_by.is_some() && it.acked_seq == 0);
        let direction = match (run.check_state(control)?, control, self.direction) {
            (_, Control::Resume, Direction::Cancelling) if state == RunState::Running => {
                return Err(format!(
                    "campaign {} is being cancelled; let it end, and start it again",
                    self.request.run_id
                ));
            }
            (ControlEffect::AlreadyDone, ..) if !request.overrides.is_empty() => self.direction,
            (ControlEffect::AlreadyDone, ..) => return Ok(ControlEffect::AlreadyDone),
            (_, Control::Cancel, Direction::Cancelling) if state == RunState::Running => {
                return Ok(ControlEffect::AlreadyDone);
            }
            (_, Control::Rollback, Direction::RollingBack)
                if state == RunState::Running || (state == RunState::RolledBack && !has_taken_over) =>
            {
                return Ok(ControlEffect::AlreadyDone);
            }
            (_, Control::Pause, Direction::Forward) => Direction::Paused,
            (_, Control::Approve, Direction::Forward) => Direction::Forward,
            (_, Control::Pause | Control::Approve, _) => return Err(run.nothing_to(control)),
            (_, Control::Rollback, _) | (_, Control::Resume, Direction::RollingBack) => {
                Direction::RollingBack
            }
            (_, Control::Resume, _) => Direction::Forward,
            (_, Control::Cancel, _) => Direction::Cancelling,
        };
        match control {
            Control::Approve => self.approve_gate(request.wave.as_deref(), sent, now)?,
            Control::Resume if direction == Direction::Forward => {
                self.reopen_gate(&request.overrides, request.note.as_deref(), now)?;
            }
            _ => {}
        }
        self.last_control_sent = sent.or(self.last_control_sent);
        self.turn(direction, control, now);
        Ok(ControlEffect::Changes)
    }

    /// The controls that would have an effect now. The campaign must have no batches.
    pub(super) fn controls(&self) -> Vec<ActionKind> {
        let (state, is_going_forward) = (self.record.state(), self.direction == Direction::Forward);
        let is_held = |member: &CampaignMember| member.reason == Some(MemberReason::AwaitingApproval);
        let is_stopped = matches!(state, RunState::Paused | RunState::Halted);
        let is_undoing = self.direction == Direction::RollingBack && state != RunState::Halted;
        let effects = [
            (
                Control::Approve,
                is_going_forward
                    && self.is_active()
                    && (state == RunState::AwaitingApproval || self.in_flight().any(is_held)),
            ),
            (Control::Pause, is_going_forward && self.is_active()),
            (Control::Resume, is_stopped),
            (
                Control::Cancel,
                state == RunState::Halted || (self.is_active() && self.direction != Direction::Cancelling),
            ),
            (Control::Rollback, !is_undoing && self.members.iter().any(|member| member.runs > 0)),
        ];
        effects.into_iter().filter(|(_, has_effect)| *has_effect).map(|(control, _)| control.into()).collect()
    }

    /// Carries out a control that applies.
    pub(super) fn turn(&mut self, direction: Direction, control: Control, now: Timestamp) {
        self.direction = direction;
        self.last_control = Some(control);
        self.control_seq += 1;
        for member in &mut self.members {
            match (self.direction, member.state) {
                (Direction::Forward, MemberState::Failed) if control == Control::Resume => {
                    member.set_state(MemberState::Pending, None);
                }
                // Its halted run is cancelled too, or the extra instances would outlive the campaign.
                (Direction::Cancelling, MemberState::Failed) if member.has_extras => {
                    member.set_state(MemberState::Running, None);
                }
                (Direction::RollingBack, MemberState::Running) => {
                    member.set_state(MemberState::RollingBack, None);
                }
                (Direction::RollingBack, MemberState::RolledBack) => member.acked_seq = self.control_seq,
                _ => {}
            }
        }
        self.check_replication_at = None;
        // Nothing has been watched while the campaign stood still.
        if control == Control::Resume {
            self.checks_since = self.checks_since.max(Some(now));
            self.resume_seq = self.control_seq;
            // A set that was in doubt may have halted meanwhile, and this tries it again.
            let in_doubt = self.in_flight().filter(|it| it.errand == Some(Errand::Verify));
            for wave in in_doubt.map(|it| it.settings.wave).collect::<Vec<_>>() {
                self.close_gates(wave);
            }
        }
        self.record.reopen(control);
        // A time that has passed makes even a paused campaign count as moving, until the pause has reached its sets.
        self.record.waiting_until = self.record.started_at;
    }
}
