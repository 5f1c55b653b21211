//! The audit history: who asked for what, and what came of it.

use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::{HISTORY, Item, Target};
use rollset_spec::{Change, ScaleSetId, TargetId};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::items;
use super::job::ActionKind;
use super::request::{RunId, RunRequest, Sender};
use super::state::RunState;
use super::status::{Outputs, RunStatus, Status};
use crate::secrets::short_hash;

/// What a row of history records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// A request was stored.
    Accepted,
    /// A request was refused, and made no run; or a receiver did not take a notification.
    Refused,
    /// A run left the queue.
    Started,
    /// A run worked out its changes.
    Planned,
    /// A reimage was sent again, because nothing showed that the first had taken effect.
    ReimageRepeated,
    /// A stage's instances were compared with the others, and no harm was seen.
    Compared,
    /// A run began to add a surge's extra instances, or to delete them.
    Surge,
    /// A wave of a campaign began to bake, passed, or was approved set by set.
    Wave,
    /// A run began to wait for approval.
    Held,
    /// A run began to roll its own change back.
    RollingBack,
    /// A run that is halting began to take back its write of the model.
    RestoringModel,
    /// The scheduled drift check found something new, or failed.
    Drifted,
    /// A run stopped.
    Ended,
}

/// One row of `history`. Each row repeats whose request it belongs to, so that it can be read alone.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HistoryRow {
    /// When the event happened.
    pub time: Timestamp,
    /// The scale set or campaign. A message that could not be read has none.
    pub target: Option<TargetId>,
    /// The run. A refused request has none.
    pub run_id: Option<RunId>,
    /// The request's id, or the message's.
    pub request_id: String,
    /// Where the request came from.
    #[serde(flatten)]
    #[schema(inline)]
    pub sender: Sender,
    /// The request's action.
    pub action: Option<ActionKind>,
    /// The request's note.
    pub note: Option<String>,
    /// What happened.
    pub event: Event,
    /// The run's state after the event.
    pub state: Option<RunState>,
    /// The reason for the event, or its particulars.
    pub detail: Option<String>,
    /// What the run changes in the model.
    pub changes: Vec<Change>,
}

impl HistoryRow {
    /// A row that belongs to no run.
    pub(crate) fn bare(target: Option<TargetId>, event: Event, sender: Sender, time: Timestamp) -> Self {
        Self {
            time,
            target,
            run_id: None,
            request_id: String::new(),
            sender,
            action: None,
            note: None,
            event,
            state: None,
            detail: None,
            changes: Vec::new(),
        }
    }

    pub(crate) fn new(
        id: impl Into<TargetId>,
        request: &RunRequest,
        event: Event,
        state: RunState,
        time: Timestamp,
    ) -> Self {
        Self {
            run_id: Some(request.run_id.clone()),
            request_id: request.request_id.clone(),
            action: Some(request.job.kind()),
            note: request.note.clone(),
            state: Some(state),
            ..Self::bare(Some(id.into()), event, request.sender.clone(), time)
        }
    }

    /// What happened, in a line.
    pub fn summary(&self) -> String {
        let headline = match (self.event, self.state, self.action) {
            (Event::Ended | Event::Held, Some(state), _) => state.to_string(),
            (Event::Accepted, _, Some(action)) => format!("accepted {action} {:?}", self.request_id),
            (Event::Refused, ..) if !self.request_id.is_empty() => format!("refused {:?}", self.request_id),
            (event, ..) => event.to_string().replace('_', " "),
        };
        if let Some(detail) = &self.detail { format!("{headline}: {detail}") } else { headline }
    }

    /// The row as an item that belongs to no checkpoint. Rows with the same `content` and request are one item.
    pub(crate) fn refusal(&self, content: &str) -> (Target, Item) {
        let id = format!("{HISTORY}refused-{}", short_hash(&format!("{}\n{content}", self.request_id)));
        (self.target.as_ref().map_or_else(items::common, items::target_of_any), items::item(id, self))
    }
}

/// Adds rows of history to the items that the next commit will store.
pub(crate) struct HistoryWriter<'a> {
    /// The checkpoint's count of rows, which numbers them.
    pub rows: &'a mut u64,
    pub items: &'a mut Vec<Item>,
}

impl HistoryWriter<'_> {
    pub fn append(&mut self, row: &HistoryRow) {
        *self.rows += 1;
        self.items.push(items::item(items::row_id(*self.rows), row));
    }

    /// Appends a change of state, with the status that the outbox is to deliver.
    pub fn append_change(&mut self, row: &HistoryRow, id: &ScaleSetId, run: RunStatus, outputs: &Outputs) {
        self.append_notified(row, &Status::of_run(id, run, outputs));
    }

    /// Appends a row with the status to notify of, which has a `target` and a `run`.
    pub fn append_notified(&mut self, row: &HistoryRow, status: &impl Serialize) {
        self.append(row);
        if let Some(item) = self.items.last_mut() {
            item.body[items::NOTIFICATION] = json!(status);
        }
    }
}

/// How long a target's own receiver may fail before what it is owed is dropped.
pub(crate) const LONGEST_FAILURE: Duration = Duration::from_hours(7 * 24);

/// After how long a store may drop an item, if ever. Only history may go, and a row with a notification only once
/// nobody can be owed it. `ROLLSET_NOTIFY_URL` may be down for any length of time.
pub fn lifetime(item: &Item, retention: Duration, has_notify_url: bool) -> Option<Duration> {
    if item.body[items::NOTIFICATION].is_null() {
        item.is_history().then_some(retention)
    } else {
        (item.is_history() && !has_notify_url).then(|| retention.max(LONGEST_FAILURE * 2))
    }
}

/// Logs and counts the rows among items that have been committed. Alerts match the fields `event` and `state`.
pub(crate) fn log_committed(committed: &[Item]) {
    use tracing::field::display;
    for item in committed.iter().filter(|item| item.is_history()) {
        let Ok(row) = items::read::<HistoryRow>(&items::common(), item.body.clone()) else { continue };
        let (event, state, action) = (display(row.event), row.state.map(display), row.action.map(display));
        if row.event == Event::Ended && matches!(row.state, Some(RunState::Halted | RunState::Failed)) {
            tracing::warn!(event, state, "{}", row.summary());
        } else {
            tracing::info!(event, state, "{}", row.summary());
        }
        let kind = if matches!(row.target, Some(TargetId::Campaign(_))) { "campaign" } else { "set" };
        tracing::trace!(target: "metrics", metric = "rollset.run.events", event, state, action, kind);
    }
}
