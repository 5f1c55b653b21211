//! Putting a request in line.

use jiff::Timestamp;
use rollset_engine::StateUpdate;
use rollset_spec::{Control, ScaleSetId};

use super::control::steer;
use super::state::{DeploymentState, Hold, RunRecord, TargetRecord};
use crate::run::{
    ActionKind, AllowList, Event, Forbidden, HistoryRow, HistoryWriter, Job, RunId, RunRequest, RunState,
    RunStatus, Sender, Sent, StoredRequest, items,
};

/// Waiting requests live in the checkpoint, which is rewritten at every step.
const MAX_WAITING: usize = 100;

/// How a request arrived.
#[derive(Clone, Debug)]
pub struct RequestMeta {
    /// Where it came from.
    pub sender: Sender,
    /// Its id if it names none: the message's, or a fresh one.
    pub default_id: String,
    /// When it was sent. `None` if it came directly, so that nothing can have overtaken it.
    pub sent: Option<Sent>,
}

/// What became of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admission {
    /// It is stored, and this is its run.
    Accepted(RunId),
    /// It was here already, as this run.
    Known(RunId),
    /// It made no run, for this reason, which the history has too.
    Refused(String),
    /// It is a control that does not apply to the run as it stands. The history has the reason too.
    Declined(String),
}

pub(crate) struct Submission {
    pub id: ScaleSetId,
    pub request: RunRequest,
    pub receipt: StoredRequest,
    /// If it is a control: which, and the run that it names.
    pub control: Option<(Control, Option<RunId>)>,
    /// It came directly, so it goes last whatever the clocks say.
    pub is_direct: bool,
    /// It has no id of its own, so sending it twice means "carry on".
    pub may_join: bool,
}

impl Submission {
    /// A request that rollset makes of itself. It goes last, and makes no person's request look overtaken.
    pub fn own(id: &ScaleSetId, request_id: String, sender: Sender, job: Job) -> Self {
        let request =
            RunRequest::own(RunId::of(id, &request_id), request_id, sender, job, Timestamp::UNIX_EPOCH);
        let receipt = StoredRequest { content: request.content.clone(), model: None, controls: None };
        Self { id: id.clone(), request, receipt, control: None, is_direct: true, may_join: false }
    }

    pub fn noting(mut self, note: Option<String>) -> Self {
        self.request.note = note;
        self
    }

    pub fn steering(self, control: Control, run: RunId) -> Self {
        Self { control: Some((control, Some(run))), ..self }
    }

    pub fn action(&self) -> ActionKind {
        self.control.as_ref().map_or(self.request.job.kind(), |(control, _)| (*control).into())
    }

    /// Holds it to the lists. For rollset's own requests, this is the only place that does.
    pub fn authorize(&self, allowed: &AllowList, set: &TargetRecord) -> Result<(), Forbidden> {
        match &self.control {
            Some((control, _)) => allowed.set(&self.id).and_then(|()| allowed.action(control.name())),
            None => allowed.job(&self.id, &self.request.job, set),
        }
    }

    pub fn row(&self, event: Event, state: RunState, now: Timestamp) -> HistoryRow {
        HistoryRow {
            action: Some(self.action()),
            ..HistoryRow::new(&self.id, &self.request, event, state, now)
        }
    }
}

/// Whether a request id has the form of those that campaigns and repairs give their runs, and would take one's place.
fn is_reserved(request_id: &str) -> bool {
    let mut parts = request_id.split('-');
    matches!(parts.next(), Some("campaign" | "repair"))
        && parts
            .next()
            .is_some_and(|hash| hash.len() == 16 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
        && parts.next().is_some_and(|number| number.parse::<u64>().is_ok())
}

pub(crate) fn admit(
    state: &mut DeploymentState,
    submission: &Submission,
    now: Timestamp,
) -> StateUpdate<Admission> {
    let Submission { id, receipt, control, .. } = submission;
    if !submission.request.is_own() && is_reserved(&submission.request.request_id) {
        let reason = "its request_id has the form that rollset keeps for its own runs; choose another";
        return StateUpdate::Unchanged(Admission::Refused(reason.to_owned()));
    } else if let Some((control, named)) = control {
        return steer(state, submission, *control, named.as_ref(), now);
    }
    let mut request = submission.request.clone();
    let run_id = request.run_id.clone();

    // Only the last in line will do: joining an earlier one would let a later request undo this one.
    let running = state
        .run
        .as_ref()
        .filter(|run| run.is_active() && !matches!(run.hold, Some(Hold::Cancel(_))))
        .map(|run| &run.request);
    if let Some(last) =
        state.queue.back().or(running).filter(|last| submission.may_join && last.content == request.content)
    {
        return StateUpdate::Unchanged(Admission::Known(last.run_id.clone()));
    }
    if state.queue.len() >= MAX_WAITING {
        let reason = format!(
            "{MAX_WAITING} requests already wait for this scale set; send it again when they have run"
        );
        return StateUpdate::Unchanged(Admission::Refused(reason));
    }
    let started = state.run.as_ref().map(|run| &run.request);
    if submission.is_direct {
        request.sent.at =
            state.queue.back().or(started).map_or(request.sent.at, |last| last.sent.at.max(request.sent.at));
    }

    let mut items = vec![items::receipt(&run_id, receipt)];
    let mut history = HistoryWriter { rows: &mut state.history_rows, items: &mut items };
    let row = HistoryRow::new(id, &request, Event::Accepted, RunState::Queued, now);
    history.announce(&row, id, RunStatus::new(&request, RunRecord::default()), &state.set.outputs);
    if let Some(later) = started.filter(|started| request.sent.precedes(&started.sent)) {
        let reason = Some(format!("run {} was requested later and has already started", later.run_id));
        let row = HistoryRow::new(id, &request, Event::Ended, RunState::Superseded, now);
        let row = HistoryRow { detail: reason.clone(), ..row };
        let record =
            RunRecord { state: RunState::Superseded, reason, ended_at: Some(now), ..RunRecord::default() };
        let status = RunStatus::new(&request, record);
        history.items.push(items::archive(&status));
        history.announce(&row, id, status, &state.set.outputs);
    } else {
        let place = state.queue.iter().position(|other| request.sent.precedes(&other.sent));
        state.queue.insert(place.unwrap_or(state.queue.len()), request);
    }
    state.id.get_or_insert_with(|| id.clone());
    StateUpdate::Commit(items, Admission::Accepted(run_id))
}
