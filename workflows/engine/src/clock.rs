//! Time, as something handed in.

use std::time::Duration;

use jiff::Timestamp;

/// Tells the time. Short pauses use tokio's timer, so a clock for tests follows tokio's paused time.
pub trait Clock: Send + Sync {
    /// The present.
    fn now(&self) -> Timestamp;
}

/// The machine's clock.
#[derive(Clone, Copy, Debug)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }
}

/// `time + wait`, where a wait from outside may be absurd and must not overflow.
pub fn after(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}
