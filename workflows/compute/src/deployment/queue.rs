//! Putting a request in a set's queue.

use jiff::Timestamp;
use rollset_engine::StateUpdate;
use rollset_spec::{Control, RollbackOptions};

use super::state::DeploymentState;
use super::submission::{Intent, Submission};
use super::{configure, control};
use crate::ports::abridge;
use crate::run::{Admission, Author, Event, HistoryRow, Hold, Job, RunRecord, RunRequest, RunState, items};

/// Waiting requests are in the checkpoint, which is rewritten at every step.
const MAX_QUEUED: usize = 100;

pub(crate) fn admit(
    state: &mut DeploymentState,
    submission: &Submission,
    now: Timestamp,
) -> StateUpdate<Admission> {
    let request = &submission.request;
    if request.author != Author::Rollset && is_reserved(&request.request_id) {
        let reason = "its request_id has the form that rollset keeps for its own runs; choose another";
        return StateUpdate::Unchanged(Admission::Refused(reason.to_owned()));
    }
    match &request.job {
        Intent::Run(job) => enqueue(state, submission, request.clone().with_job(Job::clone(job)), now),
        Intent::Control(control, named, options) => {
            control::control(state, submission, *control, named.as_ref(), options, now)
        }
        Intent::Override(_, named) => control::control(
            state,
            submission,
            Control::Resume,
            named.as_ref(),
            &RollbackOptions::default(),
            now,
        ),
        Intent::Configure(keys, enrolment) => {
            configure::configure(state, submission, keys, enrolment.as_deref(), now)
        }
    }
}

/// Whether a request id has the form that campaigns and repairs use, so that it could take the place of their run.
fn is_reserved(request_id: &str) -> bool {
    let mut parts = request_id.split('-');
    let is_hash = |part: &str| part.len() == 16 && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    matches!(parts.next(), Some("campaign" | "repair"))
        && parts.next().is_some_and(is_hash)
        && parts.next().is_some_and(|number| number.parse::<u64>().is_ok())
}

/// A digest depends on the sealing key, which a new CI runner may have made for itself. A roll is whole without one.
fn is_same_request(earlier: &RunRequest, request: &RunRequest) -> bool {
    let is_same_roll = matches!(request.job, Job::Roll { .. }) && earlier.job == request.job;
    earlier.author == request.author || (is_same_roll && earlier.author != Author::Rollset)
}

fn enqueue(
    state: &mut DeploymentState,
    submission: &Submission,
    mut request: RunRequest,
    now: Timestamp,
) -> StateUpdate<Admission> {
    let (id, run_id) = (&submission.id, request.run_id.clone());
    // Only the last run in the queue can be joined: after an earlier one, a later request would undo this one.
    let running = state.active_run().filter(|run| !matches!(run.hold, Some(Hold::Cancel(_))));
    if submission.may_join
        && let Some(last) = state.queue.back().or(running.map(|run| &run.request))
        && is_same_request(last, &request)
    {
        return StateUpdate::Unchanged(Admission::Known(last.run_id.clone()));
    }
    if state.queue.len() >= MAX_QUEUED {
        let reason = format!(
            "{MAX_QUEUED} requests already wait for this scale set; send it again when they have run"
        );
        return StateUpdate::Unchanged(Admission::Refused(reason));
    }
    let started = state.run.as_ref().map(|run| &run.request).filter(|started| started.job != Job::Configure);
    if submission.is_direct
        && let Some(last) = state.queue.back().or(started)
    {
        request.sent.at = request.sent.at.max(last.sent.at);
    }
    let later =
        started.filter(|started| request.sent.precedes(&started.sent)).map(|later| later.run_id.clone());

    let mut items = vec![submission.stored(None)];
    let row = HistoryRow::new(id, &request, Event::Accepted, RunState::Queued, now);
    state.report_state(&mut items, id, &row, RunRecord::default().status(&request));
    if let Some(later) = later {
        let reason = format!("run {later} was requested later and has already started");
        let status = RunRecord::never_started(RunState::Superseded, reason, now).status(&request);
        let row = HistoryRow::new(id, &request, Event::Ended, status.state, now);
        items.push(items::archive(&status));
        state.report_state(&mut items, id, &HistoryRow { detail: status.reason.clone(), ..row }, status);
    } else {
        let position = state.queue.iter().position(|other| request.sent.precedes(&other.sent));
        state.queue.insert(position.unwrap_or(state.queue.len()), request);
    }
    state.id.get_or_insert_with(|| id.clone());
    StateUpdate::Commit(items, Admission::Accepted(run_id))
}

impl DeploymentState {
    /// What a rollback says of the requests that it goes ahead of.
    pub(crate) fn note_on_passed_requests(&self) -> Option<String> {
        let passed = self.queue.iter().filter(|request| !matches!(request.job, Job::Rollback { .. }));
        let names: Vec<_> = passed.map(|it| format!("{} {}", it.job.kind(), it.run_id)).collect();
        (!names.is_empty()).then(|| {
            format!(
                "requests wait behind the rollback, and then go on unless they would bring the change back: {}. \
                 `cancel --run-id RUN` withdraws one",
                abridge(&names)
            )
        })
    }

    /// What the plan of a new request says of the active run.
    pub(crate) fn note_on_active_run(&self) -> Option<String> {
        let run = self.active_run()?;
        Some(format!(
            "this waits for run {}, which is {}; `cancel` ends that",
            run.request.run_id,
            run.record.state()
        ))
    }
}
