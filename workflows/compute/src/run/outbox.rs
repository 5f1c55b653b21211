//! Telling a listener of every change of state, at least once and in order.
//!
//! The history is the outbox: a row that changes a run's state carries the status to send, and the checkpoint
//! needs only a cursor. So a listener that is down for a week costs no space and loses nothing.

use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::{Item, after};
use serde::{Deserialize, Serialize};

use super::history::is_row;
use crate::deployment::observations::{Observations, Read};

/// The rows that one step goes through before it gets on with the run.
const ROWS_A_STEP: u64 = 20;

/// Each try can cost a step a few seconds, so a dead listener is soon tried only now and then.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outbox {
    /// The last row that has been dealt with.
    through: u64,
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
    /// A listener hears of what follows `row`, and not of the years before it.
    pub fn after(row: u64) -> Self {
        Self { through: row, ..Self::default() }
    }

    /// Delivers what is due, once a view. Of the `rows`, those in `items` are not yet committed.
    pub fn flush(
        &mut self,
        rows: u64,
        items: &[Item],
        observed: &mut Observations,
        now: Timestamp,
    ) -> Result<(), Read> {
        if let Some(Delivered { through, was_refused }) = observed.delivered.take() {
            self.through = through;
            self.failures = if was_refused { self.failures + 1 } else { 0 };
            let pause = FIRST_PAUSE.saturating_mul(1 << self.failures.saturating_sub(1).min(10));
            self.retry_at = was_refused.then(|| after(now, pause.min(LONGEST_PAUSE)));
        }
        let is_due = self.due(rows, now).is_some_and(|due| due <= now);
        if !std::mem::replace(&mut observed.flushed, true) && is_due {
            let uncommitted = items.iter().filter(|item| is_row(item)).count() as u64;
            return Err(Read::Notify {
                rows: self.next_rows(rows),
                stored: rows.saturating_sub(uncommitted),
            });
        }
        Ok(())
    }

    /// When there is next something to deliver.
    pub fn due(&self, rows: u64, now: Timestamp) -> Option<Timestamp> {
        (self.through < rows).then(|| self.retry_at.unwrap_or(now))
    }

    fn next_rows(&self, rows: u64) -> RangeInclusive<u64> {
        self.through + 1..=rows.min(self.through + ROWS_A_STEP)
    }
}
