//! How a run stops, or turns round to undo itself.

use jiff::Timestamp;
use rollset_engine::Item;
use rollset_spec::OnFailure;

use super::context::{Context, PollPolicy, Stop};
use super::lifecycle::{Phase, is_still};
use super::state::{DeploymentState, Hold, RunProgress};
use crate::run::{Event, InstanceCounts, RunState};

const ONLY_THE_IMAGE: &str = "only the image is restored, since the run that is undone adopted the set; to undo \
    anything else that it changed, apply a spec with the earlier values";

pub(crate) fn cancelled(cx: &Context<'_>) -> Stop {
    let has_written = cx.set.undo.as_ref().is_some_and(|undo| undo.by == cx.request.run_id);
    Stop::Cancelled(match cx.hold {
        Some(Hold::Cancel(Some(rollback))) => format!("pre-empted by the rollback in run {rollback}"),
        _ if has_written => "cancelled. The model keeps the change, so scale-out will use it; `rollback` restores the old one.".to_owned(),
        _ => "cancelled. The model is left as it is, and scale-out will use it.".to_owned(),
    })
}

impl DeploymentState {
    pub(crate) fn stop(&mut self, stop: Stop, items: &mut Vec<Item>, pace: PollPolicy, now: Timestamp) {
        let Some(run) = &mut self.run else { return };
        match stop {
            Stop::Unhealthy(_) if run.restore.is_none() => self.set.mark_version(false),
            Stop::Succeeded if run.record.counts.updated > 0 => self.set.mark_version(true),
            _ => {}
        }
        // An older run's change may have been in service for weeks, and is not undone without being asked.
        let own_undo =
            self.set.undo.as_ref().filter(|undo| undo.by == run.request.run_id && run.restore.is_none());
        let undoes = run.rollout.on_failure == OnFailure::Rollback && run.hold.is_none();
        if let (Stop::Unhealthy(cause), Some(undo), true) = (&stop, own_undo, undoes) {
            (run.phase, run.progress, run.record.counts) =
                (Phase::Planning, RunProgress::default(), InstanceCounts::default());
            (run.restore, run.rollout) = (Some(undo.to.clone()), undo.rules());
            run.record.reason = Some(format!("{cause}, so the change is rolled back."));
            if let Some((mut cx, _)) = self.active(items, pace, now) {
                cx.tell(Event::RollingBack, cause.clone());
            }
            return;
        }

        let Some((mut cx, phase)) = self.active(items, pace, now) else { return };
        // Whoever cancels a run does not want it back, whatever else has gone wrong with it meanwhile.
        let stop = match stop {
            Stop::Halted(_) | Stop::Unhealthy(_)
                if matches!(cx.hold, Some(Hold::Cancel(_))) && is_still(phase) =>
            {
                cancelled(&cx)
            }
            other => other,
        };
        let (state, reason) = match stop {
            Stop::Succeeded if cx.is_undoing => {
                if cx.set.undo.as_ref().is_some_and(|undo| undo.is_partial) {
                    cx.record.warn(ONLY_THE_IMAGE.to_owned());
                }
                (RunState::RolledBack, cx.record.reason.take())
            }
            Stop::Succeeded => (RunState::Succeeded, None),
            Stop::Failed(reason) => (RunState::Failed, Some(reason)),
            Stop::Halted(reason) => (RunState::Halted, Some(reason)),
            Stop::Unhealthy(cause) if cx.is_undoing || cx.set.undo.is_none() => (
                RunState::Halted,
                Some(format!("{cause}. Send a corrected request, or `resume` to try again.")),
            ),
            Stop::Unhealthy(cause) => (
                RunState::Halted,
                Some(format!("{cause}. Use `rollback`, send a corrected request, or `resume` to try again.")),
            ),
            Stop::Cancelled(reason) => (RunState::Cancelled, Some(reason)),
        };
        if state != RunState::Halted {
            *phase = Phase::Over;
        }
        (cx.record.waiting_for, cx.record.waiting_until) = (None, None);
        (cx.record.reason, cx.record.ended_at) = (reason, Some(now));
        cx.move_to(state, Event::Ended);
        if let Some(run) = &mut self.run {
            run.hold = None;
        }
    }
}
