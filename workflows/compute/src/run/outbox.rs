//! A cursor into a target's history, for notifications.
//!
//! The history is the outbox: a row that changes a run's state carries the status to send, and a checkpoint
//! holds only a cursor. So a receiver that is down for a week costs no space and loses nothing.

use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::after;
use serde::{Deserialize, Serialize};

use super::retry::exponential_backoff;

/// A receiver that is down is soon tried only now and then.
const FIRST_DELAY: Duration = Duration::from_secs(5);
const LONGEST_DELAY: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outbox {
    /// The last row of history that has been passed on, or had nothing to pass on.
    pub through: u64,
    failures: u32,
    retry_at: Option<Timestamp>,
}

/// How far a delivery got.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Delivered {
    pub through: u64,
    pub was_refused: bool,
}

impl Outbox {
    /// A new receiver is sent what follows `row`, and not the years of history before it.
    pub fn after(row: u64) -> Self {
        Self { through: row, ..Self::default() }
    }

    pub fn record(&mut self, Delivered { through, was_refused }: Delivered, now: Timestamp) {
        let through = through.max(self.through);
        *self = if was_refused {
            let failures = self.failures + 1;
            let delay = exponential_backoff(FIRST_DELAY, LONGEST_DELAY, failures);
            Self { through, failures, retry_at: Some(after(now, delay)) }
        } else {
            Self::after(through)
        };
    }

    /// When there is next something to deliver, given how many rows the history has.
    pub fn due(&self, rows: u64, now: Timestamp) -> Option<Timestamp> {
        if self.through < rows { Some(self.retry_at.unwrap_or(now)) } else { None }
    }
}
