//! Time arithmetic that cannot overflow, and Azure's ways of writing a time.

use std::time::Duration;

use jiff::Timestamp;

pub(crate) fn after(time: Timestamp, duration: Duration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}

pub(crate) fn before(time: Timestamp, duration: Duration) -> Timestamp {
    time.checked_sub(duration).unwrap_or(Timestamp::MIN)
}

/// The time from `start` to `end`, or zero if `end` is earlier.
pub(crate) fn between(start: Timestamp, end: Timestamp) -> Duration {
    end.duration_since(start).try_into().unwrap_or_default()
}

pub(crate) fn seconds_rounded_up(duration: Duration) -> u64 {
    duration.as_secs().saturating_add(u64::from(duration.subsec_nanos() > 0))
}

/// `2026-03-01T08:00:00`: .NET's `DateTime`, which is UTC here and does not say so.
pub(crate) fn zoneless(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%S").to_string()
}

/// `2026-03-01T08:00:00Z`
pub(crate) fn zulu(time: Timestamp) -> String {
    zoneless(time) + "Z"
}

/// `2026-03-01T08:00:00+00:00`
pub(crate) fn whole_seconds(time: Timestamp) -> String {
    zoneless(time) + "+00:00"
}

/// `2026-03-01T08:00:00.1234567+00:00`: Compute counts in .NET's ticks of 100 ns.
pub(crate) fn ticks(time: Timestamp) -> String {
    format!("{}.{:07}+00:00", zoneless(time), time.subsec_nanosecond() / 100)
}

/// `Sun, 01 Mar 2026 08:00:00 GMT`
pub(crate) fn http_date(time: Timestamp) -> String {
    time.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string()
}
