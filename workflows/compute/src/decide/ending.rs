//! How a run stops, or turns round to undo itself.

use jiff::Timestamp;
use rollset_engine::Item;
use rollset_spec::OnFailure;

use super::{Cx, Pace, Phase, Stop};
use crate::state::{DeploymentState, Effort, Hold};
use crate::{Event, InstanceCounts, RunState};

const ONLY_THE_IMAGE: &str = "only the image is restored, since the run that is undone adopted the set; to undo \
    anything else that it changed, apply a spec with the earlier values";

pub(super) fn cancelled(cx: &Cx<'_>) -> Stop {
    let has_written = cx.set.undo.as_ref().is_some_and(|undo| undo.by == cx.ticket.run_id);
    Stop::Cancelled(match cx.hold {
        Some(Hold::Cancel(Some(rollback))) => format!("pre-empted by the rollback in run {rollback}"),
        _ if has_written => "cancelled. The model keeps the change, so scale-out will use it; `rollback` restores the old one.".to_owned(),
        _ => "cancelled. The model is left as it is, and scale-out will use it.".to_owned(),
    })
}

impl DeploymentState {
    pub(super) fn stop(&mut self, stop: Stop, items: &mut Vec<Item>, pace: Pace, now: Timestamp) {
        let Some(run) = &mut self.run else { return };
        match stop {
            Stop::Harmful(_) if run.restore.is_none() => self.set.judge_version(false),
            Stop::Succeeded if run.report.tally.updated > 0 => self.set.judge_version(true),
            _ => {}
        }
        // An older run's change may have been in service for weeks, and is not undone without being asked.
        let own_undo =
            self.set.undo.as_ref().filter(|undo| undo.by == run.ticket.run_id && run.restore.is_none());
        let undoes = run.rollout.on_failure == OnFailure::Rollback && run.hold.is_none();
        if let (Stop::Harmful(cause), Some(undo), true) = (&stop, own_undo, undoes) {
            (run.phase, run.effort, run.report.tally) =
                (Phase::Planning, Effort::default(), InstanceCounts::default());
            (run.restore, run.rollout) = (Some(undo.to.clone()), undo.rules());
            run.report.reason = Some(format!("{cause}, so the change is rolled back."));
            if let Some((mut cx, _)) = self.active(items, pace, now) {
                cx.tell(Event::RollingBack, cause.clone());
            }
            return;
        }

        let Some((mut cx, phase)) = self.active(items, pace, now) else { return };
        // Whoever cancels a run does not want it back, whatever else has gone wrong with it meanwhile.
        let stop = match stop {
            Stop::Halted(_) | Stop::Harmful(_)
                if matches!(cx.hold, Some(Hold::Cancel(_))) && super::is_still(phase) =>
            {
                cancelled(&cx)
            }
            other => other,
        };
        let (state, reason) = match stop {
            Stop::Succeeded if cx.is_undoing => {
                if cx.set.undo.as_ref().is_some_and(|undo| undo.is_partial) {
                    cx.report.warn(ONLY_THE_IMAGE.to_owned());
                }
                (RunState::RolledBack, cx.report.reason.take())
            }
            Stop::Succeeded => (RunState::Succeeded, None),
            Stop::Failed(reason) => (RunState::Failed, Some(reason)),
            Stop::Halted(reason) => (RunState::Halted, Some(reason)),
            Stop::Harmful(cause) if cx.is_undoing || cx.set.undo.is_none() => (
                RunState::Halted,
                Some(format!("{cause}. Send a corrected request, or `resume` to try again.")),
            ),
            Stop::Harmful(cause) => (
                RunState::Halted,
                Some(format!("{cause}. Use `rollback`, send a corrected request, or `resume` to try again.")),
            ),
            Stop::Cancelled(reason) => (RunState::Cancelled, Some(reason)),
        };
        if state != RunState::Halted {
            *phase = Phase::Over;
        }
        (cx.report.waiting_for, cx.report.waiting_until) = (None, None);
        (cx.report.reason, cx.report.ended_at) = (reason, Some(now));
        cx.move_to(state, Event::Ended);
        if let Some(run) = &mut self.run {
            run.hold = None;
        }
    }
}
