//! How a run ends, or begins to take back a change that has done harm.

use jiff::Timestamp;
use rollset_engine::Item;
use rollset_spec::{Control, OnFailure};

use super::automation::AutomationSettings;
use super::context::Context;
use super::last_change::ModelWriter;
use super::record::{RunProgress, TargetRecord};
use super::rollback::rules_to_undo;
use super::state::{DeploymentState, Halting, Phase, Run};
use super::surge::Surge;
use crate::run::{
    CheckState, CheckStatus, Event, Hold, InstanceCounts, Job, PollPolicy, RunEvent, RunState, StageStatus,
    Stop,
};

const ONLY_THE_IMAGE: &str = "only the image is restored, since rollset knows no more of the model that worked; to \
    undo anything else that the run changed, apply a spec with the earlier values";

const STILL_IN_THE_MODEL: &str =
    "The model still has the change, so scale-out and repairs make bad instances.";

pub(crate) fn finish(
    state: &mut DeploymentState,
    mut stop: Stop,
    items: &mut Vec<Item>,
    poll: PollPolicy,
    now: Timestamp,
) {
    let (Some(run), set) = (&mut state.run, &mut state.set) else { return };
    run.record.stages.iter_mut().for_each(StageStatus::stop);
    run.record.checks.iter_mut().for_each(CheckStatus::stop);
    set.surge.iter_mut().for_each(Surge::stop);
    if let (Some(culprit), Stop::Unhealthy(cause)) = (run.progress.culprit.take(), &mut stop) {
        *cause = format!("{} ({culprit})", cause.trim_end_matches('.'));
    }
    let on_failure = set.checks.stop().unwrap_or(run.rollout.on_failure);
    if let Some(halting) = run.halting.take() {
        stop = halt_after_restoring(run, set, *halting, stop);
    }
    if let Some(AutomationSettings { following: Some(following), .. }) = &mut set.automation {
        match stop {
            Stop::Unhealthy(_) if run.restore.is_none() => following.mark_version_bad(),
            Stop::Succeeded if run.record.counts.updated > 0 => following.mark_version_good(),
            _ => {}
        }
    }
    let taking_back =
        if let Stop::Unhealthy(cause) = &stop { take_back(run, set, cause, on_failure) } else { None };
    let Some((mut cx, phase)) = state.context(items, poll, now) else { return };
    if let (Some(event), Stop::Unhealthy(cause)) = (taking_back, &stop) {
        return cx.add_history(event, cause.clone());
    }
    end(&mut cx, phase, stop);
    if let Some(run) = &mut state.run {
        run.hold = None;
    }
}

/// Turns a run that has done harm round: to roll back if its rules say so, or else to put only the model back.
fn take_back(run: &mut Run, set: &mut TargetRecord, cause: &str, on_failure: OnFailure) -> Option<Event> {
    if run.restore.is_some() || matches!(run.hold, Some(Hold::Cancel(_))) {
        return None;
    }
    // An older run's change may have been in service for weeks, and is not undone without a request.
    let Some(change) =
        set.last_change.clone().filter(|change| change.belongs_to(&run.request.run_id, &run.request.job))
    else {
        // A roll that changed no image has spread something that rollset cannot name, and no older change is to blame.
        if matches!(run.request.job, Job::Roll { .. }) {
            set.last_change
                .take_if(|change| change.model.as_ref().is_none_or(|model| !set.known_good.is_trial(model)));
        }
        return None;
    };
    set.watched = None;
    if let Some(model) = &change.model {
        set.known_good.reject(model);
    }
    let destination = set.destination(None).ok()?;
    let rolls_back = on_failure == OnFailure::Rollback && run.hold.is_none();
    let passed = match &run.phase {
        _ if rolls_back => None,
        Phase::Rolling(roll) if change.write == ModelWriter::Rollset => Some(roll.progress.passed()),
        _ => return None,
    };

    let progress = RunProgress { attempt: run.progress.attempt, ..RunProgress::default() };
    let progress = std::mem::replace(&mut run.progress, progress);
    let rollout = std::mem::replace(&mut run.rollout, rules_to_undo(&change.rollout));
    run.phase = Phase::Planning;
    run.restore = Some(destination);
    run.record.apply(if run.hold.take().is_some() {
        RunEvent::Control(Control::Resume)
    } else {
        RunEvent::Continue
    });
    set.ledger.drop_presumptions();
    Some(if let Some(passed) = passed {
        let progress = RunProgress { passed, attempt: progress.attempt + 1, lacks_model: true, ..progress };
        run.halting = Some(Box::new(Halting { cause: cause.to_owned(), rollout, progress }));
        Event::RestoringModel
    } else {
        run.record.counts = InstanceCounts::default();
        run.record.reason = Some(format!("{cause}, so the change is rolled back."));
        Event::RollingBack
    })
}

/// Leaves the run facing forward again, so that `resume` writes its change anew.
fn halt_after_restoring(run: &mut Run, set: &mut TargetRecord, halting: Halting, outcome: Stop) -> Stop {
    let Halting { cause, rollout, progress } = halting;
    let or_override = override_advice(&run.record.checks);
    let destination = std::mem::replace(&mut run.progress, progress).destination.unwrap_or_default();
    run.rollout = rollout;
    run.restore = None;
    run.phase = Phase::Planning;
    match outcome {
        Stop::Succeeded => {
            if let Some(change) = &mut set.last_change {
                change.write = ModelWriter::Reverted;
                if change.is_partial {
                    run.record.warn(ONLY_THE_IMAGE.to_owned());
                }
            }
            Stop::Halted(format!(
                "{cause}. The model is back on {destination}, so scale-out makes good instances. \
                 Use `rollback` to restore the instances too, send a corrected request, or `resume` to try again.{or_override}"
            ))
        }
        Stop::Failed(why) | Stop::Halted(why) | Stop::Unhealthy(why) => Stop::Halted(format!(
            "{cause}. {STILL_IN_THE_MODEL} Use `rollback`, or send a corrected request. Putting the model back did not work: {why}"
        )),
        cancelled @ Stop::Cancelled(_) => cancelled,
    }
}

fn end(cx: &mut Context<'_>, phase: &mut Phase, mut stop: Stop) {
    // Whoever cancels a run does not want to resume it, whatever else has gone wrong with it meanwhile.
    let is_clear = !cx.must_end_surge();
    if matches!(stop, Stop::Halted(_) | Stop::Unhealthy(_))
        && cx.is_cancelled()
        && phase.is_idle()
        && is_clear
    {
        stop = cx.cancellation();
    }
    let (mut state, mut reason) = match (stop, cx.record.reason.take()) {
        (Stop::Succeeded, cause) if cx.is_undoing => {
            let is_partial = cx.set.last_change.as_ref().is_some_and(|change| change.is_partial);
            if is_partial && cx.request.job.named_destination().is_none() {
                cx.record.warn(ONLY_THE_IMAGE.to_owned());
            }
            let arrival =
                cx.progress.destination.as_ref().map(|destination| format!("Back on {destination}."));
            (
                RunState::RolledBack,
                cause.into_iter().chain(arrival).reduce(|cause, arrival| format!("{cause} {arrival}")),
            )
        }
        (Stop::Succeeded, _) => (RunState::Succeeded, None),
        (Stop::Failed(why), Some(cause)) if cx.is_undoing => {
            (RunState::Halted, Some(format!("{cause} That failed: {why}")))
        }
        (Stop::Failed(reason), _) => (RunState::Failed, Some(reason)),
        (Stop::Halted(reason), _) => (RunState::Halted, Some(reason)),
        (Stop::Unhealthy(cause), _) => (RunState::Halted, Some(advice_after_harm(cx, &cause))),
        (Stop::Cancelled(reason), _) => (RunState::Cancelled, Some(reason)),
    };
    cx.record.counts.extra = cx.set.extra_instances();
    // No extra instance outlives a run that has ended, so a run that leaves any has only halted.
    if let Some(held) = cx.set.surge.as_ref().map(Surge::describe).filter(|_| !is_clear) {
        let cause = reason.map(|reason| format!("{}. ", reason.trim_end_matches('.'))).unwrap_or_default();
        (state, reason) = (RunState::Halted, Some(cause + &held));
    }
    if state != RunState::Halted {
        let passed = phase.rollout().into_iter().flat_map(|rollout| rollout.passed());
        cx.set
            .on_trial
            .extend(passed.filter(|_| !matches!(state, RunState::Succeeded | RunState::RolledBack)));
        *phase = Phase::Over;
        // A run with nothing to change asks no check, and lists none.
        if cx.record.checks.iter().all(|check| check.checked_at.is_none()) {
            cx.record.checks.clear();
        }
        cx.set.ledger.drop_presumptions();
    }
    cx.record.end(state, reason, cx.now);
    cx.report_state(Event::Ended);
}

fn advice_after_harm(cx: &Context<'_>, cause: &str) -> String {
    let is_in_model = !cx.is_undoing && !cx.id.is_group() && cx.own_change().is_some();
    let model = if is_in_model { format!(" {STILL_IN_THE_MODEL}") } else { String::new() };
    let remedy =
        if !cx.is_undoing && cx.set.destination(None).is_ok() { "Use `rollback`, send" } else { "Send" };
    format!(
        "{cause}.{model} {remedy} a corrected request, or `resume` to try again.{}",
        override_advice(&cx.record.checks)
    )
}

fn override_advice(checks: &[CheckStatus]) -> String {
    let failed = checks.iter().find(|check| check.state == CheckState::Failed);
    failed
        .map(|it| format!(" If the check is wrong, `resume --override {} --note WHY`.", it.name))
        .unwrap_or_default()
}
