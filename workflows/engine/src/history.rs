//! Rows of history: the items that every store can list by time, a page at a time.

use jiff::Timestamp;

use crate::{Item, Target};

/// How the id of a row of history starts. A row's body has its time, in UTC as RFC 3339 writes it, at `record.time`,
/// and may name a run at `record.run_id`.
pub const HISTORY: &str = "history-";

/// Which rows come first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// The oldest.
    #[default]
    Oldest,
    /// The newest.
    Newest,
}

/// One page of history. `T` names a target, and `R` a run.
#[derive(Clone, Debug)]
pub struct HistoryQuery<T = Target, R = String> {
    /// Only this target's rows.
    pub target: Option<T>,
    /// Only this run's rows.
    pub run: Option<R>,
    /// Only rows of this time or later.
    pub since: Option<Timestamp>,
    /// Which rows come first.
    pub order: Order,
    /// The cursor of the last row of the page before.
    pub after: Option<String>,
    /// The most rows to return.
    pub limit: usize,
}

/// A row of history, as a store has found it.
#[derive(Clone, Debug, PartialEq)]
pub struct HistoryItem {
    /// Whose row it is.
    pub target: Target,
    /// The id of its item.
    pub id: String,
    /// The item's body, as JSON text that may be damaged. A page of parsed bodies would take ten times the memory.
    pub body: Vec<u8>,
    /// Its place in the order. Only the store that issued it can read it.
    pub cursor: String,
}

impl HistoryItem {
    /// The row of a store that has parsed it already.
    pub fn new(target: Target, Item { id, body }: Item, cursor: String) -> Self {
        Self { target, id, body: body.to_string().into_bytes(), cursor }
    }
}

impl<T, R> HistoryQuery<T, R> {
    /// The oldest rows of all targets.
    pub fn first(limit: usize) -> Self {
        Self { target: None, run: None, since: None, order: Order::Oldest, after: None, limit }
    }

    /// What the [`Item::time_key`] of every row is at least.
    pub fn since_key(&self) -> String {
        self.since.map_or_else(String::new, |since| time_key(&since.to_string()).to_owned())
    }
}

impl Item {
    /// Whether the item is a row of history.
    pub fn is_history(&self) -> bool {
        self.id.starts_with(HISTORY)
    }

    /// A row's time, as text that sorts as times do. A damaged row has none, and comes first.
    pub fn time_key(&self) -> &str {
        time_key(self.body["record"]["time"].as_str().unwrap_or_default())
    }

    /// The run that a row names.
    pub fn run(&self) -> Option<&str> {
        self.body["record"]["run_id"].as_str()
    }
}

/// With its `Z`, a whole second would sort after its own fractions.
fn time_key(time: &str) -> &str {
    time.trim_end_matches('Z')
}
