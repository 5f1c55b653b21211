//! How a run ends, or begins to roll itself back.

use jiff::Timestamp;
use rollset_engine::Item;
use rollset_spec::OnFailure;

use super::automation::AutomationSettings;
use super::context::Context;
use super::record::RunProgress;
use super::state::{DeploymentState, Phase};
use crate::run::{Event, InstanceCounts, PollPolicy, RunState, Stop};

const ONLY_THE_IMAGE: &str = "only the image is restored, since the run that is undone adopted the set; to undo \
    anything else that it changed, apply a spec with the earlier values";

pub(crate) fn finish(
    state: &mut DeploymentState,
    stop: Stop,
    items: &mut Vec<Item>,
    poll: PollPolicy,
    now: Timestamp,
) {
    let Some(run) = &mut state.run else { return };
    if let Some(AutomationSettings { following: Some(following), .. }) = &mut state.set.automation {
        match stop {
            Stop::Unhealthy(_) if run.restore.is_none() => following.mark_version_bad(),
            Stop::Succeeded if run.record.counts.updated > 0 => following.mark_version_good(),
            _ => {}
        }
    }
    if let Stop::Unhealthy(cause) = &stop
        && run.rollout.on_failure == OnFailure::Rollback
        && run.hold.is_none()
        && run.restore.is_none()
        // An older run's change may have been in service for weeks, and is not undone without a request.
        && let Some(undo) = state.set.undo.as_ref().filter(|undo| undo.by == run.request.run_id)
    {
        run.phase = Phase::Planning;
        run.progress = RunProgress::default();
        run.restore = Some(undo.to.clone());
        run.rollout = undo.rules();
        run.record.counts = InstanceCounts::default();
        run.record.reason = Some(format!("{cause}, so the change is rolled back."));
        if let Some((mut cx, _)) = state.context(items, poll, now) {
            cx.add_history(Event::RollingBack, cause.clone());
        }
    } else if let Some((mut cx, phase)) = state.context(items, poll, now) {
        end(&mut cx, phase, stop);
        if let Some(run) = &mut state.run {
            run.hold = None;
        }
    }
}

fn end(cx: &mut Context<'_>, phase: &mut Phase, mut stop: Stop) {
    // Whoever cancels a run does not want to resume it, whatever else has gone wrong with it meanwhile.
    if matches!(stop, Stop::Halted(_) | Stop::Unhealthy(_)) && cx.is_cancelled() && phase.is_idle() {
        stop = cx.cancellation();
    }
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
        Stop::Unhealthy(cause) => {
            let can_roll_back = !cx.is_undoing && cx.set.undo.is_some();
            let remedy = if can_roll_back { "Use `rollback`, send" } else { "Send" };
            let reason = format!("{cause}. {remedy} a corrected request, or `resume` to try again.");
            (RunState::Halted, Some(reason))
        }
        Stop::Cancelled(reason) => (RunState::Cancelled, Some(reason)),
    };
    if state != RunState::Halted {
        *phase = Phase::Over;
    }
    cx.record.end(state, reason, cx.now);
    cx.report_state(Event::Ended);
}
