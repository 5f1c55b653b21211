//! `pause`, `resume`, `approve`, `cancel` and `rollback` for one set. Controls never wait in the queue.

use jiff::Timestamp;
use rollset_engine::{Item, StateUpdate};
use rollset_spec::Control;

use super::state::{DeploymentState, Phase, Run};
use super::submission::Submission;
use crate::run::{
    Admission, ControlEffect, ControlledRun, Event, HistoryRow, Hold, Job, RunEvent, RunId, RunKind,
    RunRecord, RunRequest, RunState, RunStatus, items,
};

/// Carries out a control, or says why it does not apply. `named` is the run that the control names, if any.
pub(crate) fn control(
    state: &mut DeploymentState,
    submission: &Submission,
    control: Control,
    named: Option<&RunId>,
    now: Timestamp,
) -> StateUpdate<Admission> {
    let mut items = Vec::new();
    // To its sender, a request that only waits for a worker is already the active run.
    state.start_next_run(&mut items, now);
    let controlled = match state.queue.iter().position(|queued| Some(&queued.run_id) == named) {
        Some(position) if control == Control::Cancel => Ok(dequeue(state, position, &mut items, now)),
        Some(_) => Err("that run has not started, so it can only be cancelled".to_owned()),
        None if control == Control::Rollback => roll_back(state, submission, named),
        None => addressed_run(state, submission, named).and_then(|run| {
            apply(run, control, now)?;
            run.last_control_sent = Some(submission.request.sent);
            Ok(run.status())
        }),
    };
    let run = match controlled {
        Ok(run) => run,
        Err(reason) => return StateUpdate::Unchanged(Admission::Declined(reason)),
    };
    let id = run.id.clone();
    let row = submission.row(Event::Accepted, now);
    let row = HistoryRow { run_id: Some(id.clone()), state: Some(run.state), ..row };
    items.push(submission.stored(Some(id.clone())));
    state.report_state(&mut items, &submission.id, &row, run);
    StateUpdate::Commit(items, Admission::Accepted(id))
}

fn controlled(run: &Run) -> ControlledRun<'_> {
    ControlledRun {
        kind: RunKind::Deployment,
        request: &run.request,
        state: run.record.state(),
        previous_ended_at: run.previous_ended_at,
        last_control_sent: run.last_control_sent,
    }
}

/// The current run, if the control is meant for it.
fn addressed_run<'a>(
    state: &'a mut DeploymentState,
    submission: &Submission,
    named: Option<&RunId>,
) -> Result<&'a mut Run, String> {
    let run = state.run.as_mut().ok_or("this scale set has had no run")?;
    let sent = if submission.is_direct { None } else { Some(submission.request.sent) };
    controlled(run).check_order(named, sent)?;
    Ok(run)
}

fn apply(run: &mut Run, control: Control, now: Timestamp) -> Result<(), String> {
    // What the table of transitions allows, and this run cannot do.
    match (control, run.record.state()) {
        _ if matches!(run.hold, Some(Hold::Cancel(_))) && control != Control::Cancel => {
            return Err("the run is being cancelled".to_owned());
        }
        (Control::Pause, RunState::Running) if run.progress.moved_by_azure => {
            let reason = "Azure moves this set's instances and cannot pause; `cancel` stops its upgrade";
            return Err(reason.to_owned());
        }
        (Control::Resume, RunState::AwaitingApproval) => {
            return Err("the run awaits approval; use `approve`".to_owned());
        }
        (Control::Approve, RunState::Running) if run.progress.approved => return Ok(()),
        (Control::Approve, RunState::Running) => return Err(controlled(run).nothing_to(control)),
        _ => {}
    }
    if controlled(run).check_state(control)? == ControlEffect::AlreadyDone {
        return Ok(());
    }
    match control {
        Control::Pause => {
            run.hold = Some(Hold::Pause);
            run.record.apply(RunEvent::Control(control));
            // The run counts as moving until a step has seen that nothing is in flight.
            run.record.waiting_until = Some(now);
        }
        Control::Cancel => reopen(run, control, Some(Hold::Cancel(None))),
        _ => {
            run.progress.approved |= control == Control::Approve;
            reopen(run, control, None);
        }
    }
    Ok(())
}

/// Sets a run going again: to carry on, or under `hold` to finish what is in flight.
fn reopen(run: &mut Run, control: Control, hold: Option<Hold>) {
    if run.record.state() == RunState::Halted {
        run.progress.reset_tries();
        let retries_failed = hold.is_none();
        match &mut run.phase {
            Phase::Rolling(roll) if roll.can_resume() => roll.resume(retries_failed),
            Phase::Converging(group) => group.resume(retries_failed),
            phase => *phase = Phase::Planning,
        }
    }
    run.hold = hold;
    run.record.reopen(control);
}

fn dequeue(state: &mut DeploymentState, position: usize, items: &mut Vec<Item>, now: Timestamp) -> RunStatus {
    let record = RunRecord::never_started(RunState::Cancelled, "cancelled before it started".to_owned(), now);
    let status = record.status(&state.queue[position]);
    state.queue.remove(position);
    items.push(items::archive(&status));
    status
}

/// Puts a rollback at the head of the queue, and cancels the active run to make way for it.
fn roll_back(
    state: &mut DeploymentState,
    submission: &Submission,
    named: Option<&RunId>,
) -> Result<RunStatus, String> {
    if let Some(earlier @ RunRequest { job: Job::Rollback, .. }) = state.queue.front() {
        return Ok(RunRecord::default().status(earlier));
    }
    let last_change = state.set.undo.as_ref().map(|undo| undo.by.clone());
    // The named run may be long over, provided that no other has changed the model since.
    let run = addressed_run(state, submission, named.filter(|named| Some(*named) != last_change.as_ref()))?;
    // A write in flight may or may not have landed, and the rollback will follow it either way.
    let is_writing = matches!(&run.phase, Phase::Writing(writing) if writing.can_be_undone());
    let has_changed_model = is_writing || last_change.as_ref() == Some(named.unwrap_or(&run.request.run_id));
    if !has_changed_model && let Some(named) = named {
        return Err(format!("run {named} is not the last that changed the model; `cancel` stops a run"));
    } else if !has_changed_model && last_change.is_none() {
        return Err("no run has changed this set's model since it was created or adopted".to_owned());
    }
    if run.is_active() {
        if run.restore.is_some() && run.hold.is_none() {
            return Ok(run.status());
        }
        reopen(run, Control::Rollback, Some(Hold::Cancel(Some(submission.request.run_id.clone()))));
    }
    // The rollback jumps the queue, and must not supersede the requests that it passes.
    let request = RunRequest { sent: run.request.sent, ..submission.request.clone().with_job(Job::Rollback) };
    let status = RunRecord::default().status(&request);
    state.queue.push_front(request);
    Ok(status)
}
