//! Who asked for what, and what came of it.

use jiff::Timestamp;
use rollset_engine::Item;
use rollset_spec::{Change, ScaleSetId, TargetId};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tracing::field::display;

use crate::ticket::Ticket;
use crate::{ActionKind, Outputs, RunId, RunState, RunStatus, Status, records};

/// The way by which a request came.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// The command line.
    Cli,
    /// The HTTP API.
    Api,
    /// A message on the `deployments` queue.
    ServiceBus,
    /// An event about an image.
    EventGrid,
    /// The scheduled check.
    Timer,
}

/// Where a request came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Sender {
    /// The way by which it came.
    pub source: Source,
    /// Who sent it, if that is known.
    pub actor: Option<String>,
    /// Whether anything but the sender's own word says so.
    pub actor_verified: bool,
}

/// What a row of history tells of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// A request was stored.
    Accepted,
    /// A request was turned away, and made no run.
    Refused,
    /// A run's turn came.
    Started,
    /// A run worked out its changes.
    Planned,
    /// A reimage was sent again, because nothing showed that the first had taken effect.
    ReimageRepeated,
    /// A run began to wait for approval.
    Held,
    /// A run began to undo its own change.
    RollingBack,
    /// The scheduled check found something new, or could not look.
    Drifted,
    /// A run stopped.
    Ended,
}

/// One row of `history`. Each row says whose request it belongs to, so that it can be read alone.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct HistoryRow {
    /// When it happened.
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
    /// What it asked for.
    pub action: Option<ActionKind>,
    /// Its note.
    pub note: Option<String>,
    /// What happened.
    pub event: Event,
    /// The run's state from then on.
    pub state: Option<RunState>,
    /// The particulars.
    pub detail: Option<String>,
    /// What the run changes in the model.
    pub changes: Vec<Change>,
}

impl HistoryRow {
    /// A row that belongs to no request.
    pub(crate) fn bare(target: Option<TargetId>, event: Event, sender: Sender, time: Timestamp) -> Self {
        let request_id = String::new();
        Self {
            time,
            target,
            run_id: None,
            request_id,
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
        ticket: &Ticket,
        event: Event,
        state: RunState,
        time: Timestamp,
    ) -> Self {
        Self {
            run_id: Some(ticket.run_id.clone()),
            request_id: ticket.request_id.clone(),
            action: Some(ticket.job.kind()),
            note: ticket.note.clone(),
            state: Some(state),
            ..Self::bare(Some(id.into()), event, ticket.sender.clone(), time)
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
        self.detail.as_ref().map_or(headline.clone(), |detail| format!("{headline}: {detail}"))
    }
}

/// The items that the next commit will store.
pub(crate) struct Journal<'a> {
    pub rows: &'a mut u64,
    pub items: &'a mut Vec<Item>,
}

impl Journal<'_> {
    pub fn tell(&mut self, row: &HistoryRow) {
        *self.rows += 1;
        self.items.push(records::history(records::row_id(*self.rows), row));
    }

    /// Tells of a change of state, with the status that a listener is to be sent.
    pub fn announce(&mut self, row: &HistoryRow, id: &ScaleSetId, run: RunStatus, outputs: &Outputs) {
        self.tell(row);
        if let Some(item) = self.items.last_mut() {
            item.body[records::NOTICE] = json!(Status {
                target: id.clone(),
                run,
                queued: Vec::new(),
                outputs: outputs.clone(),
                drift: None
            });
        }
    }
}

/// Whether a store may drop an item when it has grown old. Only history may go, and with a listener only the
/// rows that hold nothing for it, since there is no telling how long it will be down.
pub fn may_expire(item: &Item, has_notify_url: bool) -> bool {
    is_row(item) && (!has_notify_url || item.body[records::NOTICE].is_null())
}

pub(crate) fn is_row(item: &Item) -> bool {
    item.id.starts_with(records::HISTORY)
}

/// Logs the rows among items that have been committed. Alerts go by the fields `event` and `state`.
pub(crate) fn log(items: &[Item]) {
    for item in items.iter().filter(|item| is_row(item)) {
        let Ok(row) = records::read::<HistoryRow>(&records::common(), item.body.clone()) else { continue };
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
