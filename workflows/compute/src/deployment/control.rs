//! `pause`, `resume`, `approve`, `cancel` and `rollback` for one set. Controls never wait in the queue.

use jiff::Timestamp;
use rollset_engine::{Item, StateUpdate};
use rollset_spec::{Control, RollbackOptions};

use super::record::TargetRecord;
use super::state::{DeploymentState, Phase, Run};
use super::submission::{Intent, Submission};
use crate::checks::lacks_check;
use crate::run::{
    ActionKind, Admission, CheckState, CheckStatus, ControlEffect, ControlledRun, Event, HistoryRow, Hold,
    Job, RunEvent, RunId, RunKind, RunRecord, RunRequest, RunState, RunStatus, Sent, StageState, StageStatus,
    items,
};

/// Carries out a control, or says why it does not apply. `named` is the run that the control names, if any.
pub(crate) fn control(
    state: &mut DeploymentState,
    submission: &Submission,
    control: Control,
    named: Option<&RunId>,
    options: &RollbackOptions,
    now: Timestamp,
) -> StateUpdate<Admission> {
    let mut items = Vec::new();
    let overrides = if let Intent::Override(names, _) = &submission.request.job { &names[..] } else { &[] };
    // To its sender, a request that only waits for a worker is already the active run.
    state.start_next_run(&mut items, now);
    let controlled = match state.queue.iter().position(|queued| Some(&queued.run_id) == named) {
        Some(position) if control == Control::Cancel => Ok(dequeue(state, position, &mut items, now)),
        Some(_) => Err("that run has not started, so it can only be cancelled".to_owned()),
        None if control == Control::Rollback => roll_back(state, submission, named, options),
        None => addressed_run(state, submission, named).and_then(|run| {
            if control == Control::Approve && is_for_earlier_stage(run, submission) {
                return Err("it was sent before this stage asked for approval; send it again".to_owned());
            }
            if submission.campaign_seq.is_some_and(|seq| seq < run.campaign_seq) {
                return Err("a later control of its campaign has overtaken it".to_owned());
            }
            let passed = overridden(run, overrides, submission.request.note.as_deref(), now)?;
            apply(run, control, now)?;
            for status in passed {
                match run.record.checks.iter_mut().find(|other| other.name == status.name) {
                    Some(known) => *known = CheckStatus { comparison: known.comparison.take(), ..status },
                    None => run.record.checks.push(status),
                }
            }
            run.last_control_sent = Some(submission.request.sent);
            run.campaign_seq = submission.campaign_seq.unwrap_or(run.campaign_seq);
            Ok(run.status())
        }),
    };
    let run = match controlled {
        Ok(run) => run,
        Err(reason) => return StateUpdate::Unchanged(Admission::Declined(reason)),
    };
    let id = run.id.clone();
    let row = submission.row(Event::Accepted, now);
    let detail = (!overrides.is_empty())
        .then(|| format!("overrides {} for the rest of the run", overrides.join(", ")));
    let row = HistoryRow { run_id: Some(id.clone()), state: Some(run.state), detail, ..row };
    items.push(submission.stored(Some(id.clone())));
    state.report_state(&mut items, &submission.id, &row, run);
    StateUpdate::Commit(items, Admission::Accepted(id))
}

/// The new status of each check that a `resume` overrides, or a refusal if the run has no such check.
fn overridden(
    run: &Run,
    names: &[String],
    note: Option<&str>,
    now: Timestamp,
) -> Result<Vec<CheckStatus>, String> {
    let checks = run.halting.as_ref().map_or(&run.rollout, |halting| &halting.rollout).all_checks();
    let status = |name: &String| {
        let Some(check) = checks.iter().find(|check| check.name == *name) else {
            let known: Vec<_> = checks.iter().map(|check| check.name.clone()).collect();
            return Err(format!("run {} {}", run.request.run_id, lacks_check(name, &known)));
        };
        let detail = note.map(|note| rollset_spec::printable(&rollset_spec::one_line(note)));
        Ok(CheckStatus {
            state: CheckState::Overridden,
            detail,
            checked_at: Some(now),
            ..CheckStatus::pending(check)
        })
    };
    names.iter().map(status).collect()
}

/// A message may have been held up in the broker, and its sender cannot have seen what has happened since.
fn is_for_earlier_stage(run: &Run, submission: &Submission) -> bool {
    let is_earlier = |(_, at)| submission.request.sent.precedes(&Sent { at, sequence: None });
    !submission.is_direct && run.progress.later_hold.is_some_and(is_earlier)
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

impl DeploymentState {
    fn can_roll_back(&self) -> bool {
        let Some(run) = &self.run else { return false };
        let is_done = run.restore.is_some()
            && run.halting.is_none()
            && (run.is_active() || run.record.state() == RunState::RolledBack);
        !is_done
            && !matches!(run.hold, Some(Hold::Cancel(Some(_))))
            && (is_writing_change(run) || self.set.destination(None).is_ok())
    }

    /// The controls that would have an effect now, if they named the current run.
    pub(super) fn controls(&self) -> Vec<ActionKind> {
        let Some(run) = &self.run else { return Vec::new() };
        let is_cancelled = matches!(run.hold, Some(Hold::Cancel(_)));
        let has_effect = |control: &Control| match control {
            Control::Rollback => self.can_roll_back() && has_change_to_undo(run, &self.set),
            _ => !is_cancelled && effect_of(run, *control) == Ok(ControlEffect::Changes),
        };
        let all = [Control::Approve, Control::Pause, Control::Resume, Control::Cancel, Control::Rollback];
        all.into_iter().filter(has_effect).map(ActionKind::from).collect()
    }

    /// The same for controls that name a run which `status` does not lead with.
    pub(super) fn controls_of_other(&self, other: &RunStatus) -> Vec<ActionKind> {
        let is_last_change = self.set.last_change.as_ref().is_some_and(|change| change.by == other.id);
        match other.state {
            RunState::Queued => vec![ActionKind::Cancel],
            _ if is_last_change && self.active_run().is_none() && self.can_roll_back() => {
                vec![ActionKind::Rollback]
            }
            _ => Vec::new(),
        }
    }
}

fn effect_of(run: &Run, control: Control) -> Result<ControlEffect, String> {
    let is_yet_to_ask = |stage: &StageStatus| {
        stage.approval && !matches!(stage.state, StageState::Passed | StageState::AwaitingApproval)
    };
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
        (Control::Approve, RunState::Running)
            if run.progress.approved && !run.record.stages.iter().any(is_yet_to_ask) =>
        {
            return Ok(ControlEffect::AlreadyDone);
        }
        (Control::Approve, RunState::Running) => return Err(controlled(run).nothing_to(control)),
        _ => {}
    }
    controlled(run).check_state(control)
}

fn apply(run: &mut Run, control: Control, now: Timestamp) -> Result<(), String> {
    if effect_of(run, control)? == ControlEffect::AlreadyDone {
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
            if control == Control::Approve {
                run.progress.approve();
            }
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
        run.record.checks.iter_mut().filter(|_| retries_failed).for_each(CheckStatus::reopen);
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
    // The run that was giving way to this rollback is now just being cancelled.
    if let Some(Run { hold: Some(Hold::Cancel(successor)), .. }) = &mut state.run {
        successor.take_if(|it| *it == status.id);
    }
    items.push(items::archive(&status));
    status
}

/// A write in flight may or may not have landed, and a rollback will follow it either way.
fn is_writing_change(run: &Run) -> bool {
    matches!(&run.phase, Phase::Writing(writing) if writing.can_be_undone())
}

/// Whether a rollback may name the run. One that has changed nothing must not stand for an earlier run's change.
fn has_change_to_undo(run: &Run, set: &TargetRecord) -> bool {
    let is_last_change = set.last_change.as_ref().is_some_and(|change| change.by == run.request.run_id);
    is_last_change || is_writing_change(run) || run.restore.is_some()
}

/// Puts a rollback at the head of the queue, and cancels the active run to make way for it.
fn roll_back(
    state: &mut DeploymentState,
    submission: &Submission,
    named: Option<&RunId>,
    options: &RollbackOptions,
) -> Result<RunStatus, String> {
    let is_asked = |job: &Job| {
        *options == RollbackOptions::default()
            || matches!(job, Job::Rollback { options: its, .. } if its == options)
    };
    match state.queue.front().filter(|earlier| matches!(earlier.job, Job::Rollback { .. })) {
        Some(earlier) if is_asked(&earlier.job) => return Ok(RunRecord::default().status(earlier)),
        Some(earlier) => {
            return Err(format!(
                "the rollback in run {} is about to start; send this again when it has",
                earlier.run_id
            ));
        }
        None => {}
    }
    if state.run.is_none() {
        let reason = "this scale set has had no run, so there is nothing to undo; use `roll --image VERSION`";
        return Err(reason.to_owned());
    }
    let (last_change, destination) =
        (state.set.last_change.clone(), state.set.destination(options.to.as_ref()));
    let is_last_change = |run: &RunId| last_change.as_ref().is_some_and(|change| change.by == *run);
    // The named run may be long over, provided that no other has changed the instances since.
    let run = addressed_run(state, submission, named.filter(|named| !is_last_change(named)))?;
    let RunRequest { run_id, job, .. } = &run.request;
    if run.is_active()
        && run.restore.is_some()
        && run.halting.is_none()
        && run.hold.is_none()
        && is_asked(job)
    {
        return Ok(run.status());
    }
    let is_writing = is_writing_change(run) && options.to.is_none();
    let is_own =
        run.restore.is_some() || last_change.as_ref().is_some_and(|change| change.belongs_to(run_id, job));
    match named {
        Some(named) if run.is_active() && named != run_id && !is_own => {
            return Err(format!(
                "run {run_id} is {}; let it end, or `cancel` it, before you roll back run {named}",
                run.record.state()
            ));
        }
        Some(named) if !is_writing && !is_last_change(named) && run.restore.is_none() => {
            return Err(format!(
                "run {named} is not the last that changed the instances; `cancel` stops a run"
            ));
        }
        _ if is_writing => {}
        _ => drop(destination?),
    }
    let job = Job::Rollback { of: is_writing.then(|| run_id.clone()), options: options.clone() };
    if run.is_active() {
        reopen(run, Control::Rollback, Some(Hold::Cancel(Some(submission.request.run_id.clone()))));
    }
    // The rollback jumps the queue, and must not supersede the requests that it passes.
    let request = RunRequest { sent: run.request.sent, ..submission.request.clone().with_job(job) };
    let status = RunRecord::default().status(&request);
    state.set.passed_by_rollback = state.queue.iter().map(|waiting| waiting.run_id.clone()).collect();
    state.queue.push_front(request);
    Ok(status)
}
