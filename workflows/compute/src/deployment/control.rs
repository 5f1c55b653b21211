//! An operator's word to a run. Controls never wait in line.

use jiff::Timestamp;
use rollset_engine::StateUpdate;
use rollset_spec::Control;

use super::lifecycle::Phase;
use super::queue::{Admission, Submission};
use super::state::{DeploymentState, Hold, Run, RunProgress, RunRecord};
use crate::run::{Event, HistoryRow, HistoryWriter, Job, RunId, RunRequest, RunState, RunStatus, items};

/// Carries out a control, or says why it does not apply. `named` is the run that it is bound to, if any.
pub(crate) fn steer(
    state: &mut DeploymentState,
    submission: &Submission,
    control: Control,
    named: Option<&RunId>,
    now: Timestamp,
) -> StateUpdate<Admission> {
    let mut items = Vec::new();
    // A request that is only waiting for a worker is, to its sender, the active one.
    state.start_next_run(&mut items, now);
    let request = &submission.request;
    let last_control_sent = match state.queue.iter().position(|waiting| Some(&waiting.run_id) == named) {
        Some(place) if control == Control::Cancel => Ok(withdraw(state, place, &mut items, now)),
        Some(_) => Err("that run has not started, so it can only be cancelled".to_owned()),
        None if control == Control::Rollback => roll_back(state, submission, named),
        None => bound_run(state, submission, named).and_then(|run| {
            apply(run, request, control, now)?;
            Ok(RunStatus::new(&run.request, run.record.clone()))
        }),
    };
    let run = match last_control_sent {
        Ok(run) => run,
        Err(reason) => return StateUpdate::Unchanged(Admission::Declined(reason)),
    };
    let row = HistoryRow { run_id: Some(run.id.clone()), ..submission.row(Event::Accepted, run.state, now) };
    items.push(items::receipt(
        &request.run_id,
        &items::StoredRequest { controls: Some(run.id.clone()), ..submission.receipt.clone() },
    ));
    let id = run.id.clone();
    HistoryWriter { rows: &mut state.history_rows, items: &mut items }.announce(
        &row,
        &submission.id,
        run,
        &state.set.outputs,
    );
    StateUpdate::Commit(items, Admission::Accepted(id))
}

/// The run that a control means. One that was held up in the broker must not land on that run's successor.
fn bound_run<'a>(
    state: &'a mut DeploymentState,
    submission: &Submission,
    named: Option<&RunId>,
) -> Result<&'a mut Run, String> {
    let run = state.run.as_mut().ok_or("this scale set has had no run")?;
    let (current, sent) = (&run.request.run_id, submission.request.sent);
    let is_late = sent.precedes(&run.request.sent)
        || run.previous_ended_at.is_some_and(|since| sent.at.as_second() < since.as_second());
    match named {
        Some(named) if named != current => {
            Err(format!("it is for run {named}, and the current run is {current}"))
        }
        None if is_late && !submission.is_direct => {
            Err(format!("it was sent before run {current} began; name a run_id to steer that"))
        }
        _ if !submission.is_direct && run.last_control_sent.is_some_and(|last| sent.precedes(&last)) => {
            Err("a control that was sent later has already been carried out".to_owned())
        }
        _ => Ok(run),
    }
}

fn apply(run: &mut Run, request: &RunRequest, control: Control, now: Timestamp) -> Result<(), String> {
    use RunState::{AwaitingApproval, Cancelled, Halted, Paused, Running};
    let state = run.record.state;
    match (control, state) {
        _ if matches!(run.hold, Some(Hold::Cancel(_))) && control != Control::Cancel => {
            return Err("the run is being cancelled".to_owned());
        }
        (Control::Pause, Running) if run.progress.moved_by_azure => {
            return Err(
                "Azure moves this set's instances and cannot pause; `cancel` stops its upgrade".to_owned()
            );
        }
        (Control::Pause, Running | AwaitingApproval) => {
            (run.hold, run.record.state) = (Some(Hold::Pause), Paused);
            run.record.waiting_until = Some(now);
        }
        (Control::Resume, Paused | Halted) => run.reopen(None),
        (Control::Approve, AwaitingApproval) => {
            run.progress.approved = true;
            run.reopen(None);
        }
        (Control::Cancel, Running | Paused | AwaitingApproval | Halted) => {
            run.reopen(Some(Hold::Cancel(None)));
        }
        // It is as was asked for, and saying so twice is no mistake.
        (Control::Pause, Paused) | (Control::Resume, Running) | (Control::Cancel, Cancelled) => {}
        (Control::Approve, Running) if run.progress.approved => {}
        (Control::Resume, AwaitingApproval) => {
            return Err("the run awaits approval; use `approve`".to_owned());
        }
        _ => return Err(format!("run {} is {state}, so there is nothing to {control}", run.request.run_id)),
    }
    run.last_control_sent = Some(request.sent);
    Ok(())
}

/// Takes a request out of the line.
fn withdraw(
    state: &mut DeploymentState,
    place: usize,
    items: &mut Vec<rollset_engine::Item>,
    now: Timestamp,
) -> RunStatus {
    let reason = Some("cancelled before it started".to_owned());
    let record =
        RunRecord { state: RunState::Cancelled, reason, ended_at: Some(now), ..RunRecord::default() };
    let status = RunStatus::new(&state.queue[place], record);
    state.queue.remove(place);
    items.push(items::archive(&status));
    status
}

/// Puts a rollback at the head of the line, and tells the active run to make way.
fn roll_back(
    state: &mut DeploymentState,
    submission: &Submission,
    named: Option<&RunId>,
) -> Result<RunStatus, String> {
    let last_change = state.set.undo.as_ref().map(|undo| undo.by.clone());
    let mut request = RunRequest { job: Job::Rollback, ..submission.request.clone() };
    let under_way = state.queue.front().filter(|next| matches!(next.job, Job::Rollback));
    if let Some(earlier) = under_way {
        return Ok(RunStatus::new(earlier, RunRecord::default()));
    }
    // A run that is named may be long over, provided that nothing has changed the model since.
    let run = bound_run(state, submission, named.filter(|named| Some(*named) != last_change.as_ref()))?;
    // Whether a write in flight has landed is not known yet, and the rollback will follow it either way.
    let changed_it = last_change.as_ref() == Some(named.unwrap_or(&run.request.run_id)) || run.is_writing();
    if !changed_it && (named.is_some() || last_change.is_none()) {
        return Err(match named {
            Some(named) => {
                format!("run {named} is not the last that changed the model; `cancel` stops a run")
            }
            None => "no run has changed this set's model since it was created or adopted".to_owned(),
        });
    }
    if run.restore.is_some() && run.is_active() && run.hold.is_none() {
        return Ok(RunStatus::new(&run.request, run.record.clone()));
    }
    if run.is_active() {
        run.reopen(Some(Hold::Cancel(Some(request.run_id.clone()))));
    }
    // It jumps the line, and must not make those that it passes look stale.
    request.sent = run.request.sent;
    let status = RunStatus::new(&request, RunRecord::default());
    state.queue.push_front(request);
    Ok(status)
}

impl Run {
    /// Sets a run going again, so that it goes on or, under `hold`, winds up.
    fn reopen(&mut self, hold: Option<Hold>) {
        if self.record.state == RunState::Halted {
            self.progress = RunProgress {
                writes: 0,
                failures: 0,
                failing_since: None,
                blocked_by_operation_since: None,
                last_error: None,
                ..self.progress.clone()
            };
            match &mut self.phase {
                Phase::Rolling(roll) if roll.can_go_on() => roll.try_again(hold.is_none()),
                Phase::Converging(group) => group.try_again(hold.is_none()),
                phase => *phase = Phase::Planning,
            }
        }
        self.hold = hold;
        self.record = RunRecord {
            state: RunState::Running,
            reason: None,
            waiting_for: None,
            ended_at: None,
            ..self.record.clone()
        };
    }

    fn is_writing(&self) -> bool {
        matches!(&self.phase, Phase::Writing(writing) if writing.can_be_undone())
    }
}
