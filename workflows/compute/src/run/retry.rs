//! How often runs poll, how long they back off after an error, and when they give up.
//!
//! A run never sleeps: each delay becomes a time in its checkpoint, which is why no retry crate fits here.

use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::after;

use crate::ports::{ErrorClass, RateLimitUsage};

/// How long Azure may be unreachable before a run halts, where the request sets no limit.
pub(crate) const LONGEST_OUTAGE: Duration = Duration::from_hours(1);

/// How often Azure may answer "not in this state" and be asked again, before a person is needed.
const MAX_CONFLICTS: u32 = 10;

/// How many of the 30 pages in a set's bucket are left to others.
const LISTING_RESERVE: u32 = 8;

/// Every delay that Azure does not name is a multiple of the poll interval.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PollPolicy {
    pub interval: Duration,
}

impl PollPolicy {
    /// The interval for what changes over minutes: replication, and approvals that a person gives.
    pub fn slow_interval(self) -> Duration {
        self.interval.saturating_mul(3)
    }

    /// The interval at which changed instances are watched while a run waits for a person or for its window.
    pub fn watch_interval(self) -> Duration {
        self.interval.saturating_mul(6)
    }

    /// How long a call whose reply was lost is given to show an effect. By default this is the 60 s after which
    /// ARM gives up on a call:
    /// <https://github.com/Azure/azure-resource-manager-rpc/blob/master/v1.0/common-api-details.md>
    pub fn grace_period(self) -> Duration {
        self.interval.saturating_mul(6)
    }

    /// The time between listings of this many pages. A set's bucket gains ten pages a minute, and this uses just under that:
    /// <https://github.com/MicrosoftDocs/azure-compute-docs/blob/554276c659/articles/virtual-machines/compute-throttling-limits.md>
    pub fn listing_interval(self, pages: u32) -> Duration {
        self.interval.saturating_mul(pages) / 8 * 5
    }

    /// How long a set should be left alone after a step that has seen this usage, if its next step is to list it again.
    pub fn rate_limit_delay(
        self,
        RateLimitUsage { pressure, pages, pages_left }: RateLimitUsage,
    ) -> Duration {
        let steady = if pages > 1 { self.listing_interval(pages) } else { Duration::ZERO };
        // Others are listing the set too, and running its bucket down would blind them all.
        let refill = if pages_left.is_some_and(|left| left < LISTING_RESERVE) {
            self.grace_period()
        } else {
            Duration::ZERO
        };
        steady.max(refill).max(self.interval.saturating_mul(pressure))
    }

    /// The delay after this many failures in a row.
    pub fn backoff(self, failures: u32) -> Duration {
        exponential_backoff(self.interval, self.interval.saturating_mul(16), failures)
    }
}

/// `first` after one failure, and twice as long after each further failure, up to `longest`.
pub(crate) fn exponential_backoff(first: Duration, longest: Duration, failures: u32) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1))).min(longest)
}

/// When to call again: after Azure's `Retry-After`, or else after `otherwise`. A zero must not make a busy loop.
pub(crate) fn retry_at(now: Timestamp, retry_after: Option<Duration>, otherwise: Duration) -> Timestamp {
    after(now, retry_after.filter(|wait| !wait.is_zero()).unwrap_or(otherwise))
}

/// A series of failures of one piece of work. Throttling is no failure, and is never counted.
pub(crate) struct FailureStreak {
    pub count: u32,
    pub since: Timestamp,
}

impl FailureStreak {
    /// Whether to give up, now that the work has met an error of this class.
    pub fn is_hopeless(&self, class: ErrorClass, longest_outage: Duration, now: Timestamp) -> bool {
        match class {
            ErrorClass::Permanent => true,
            ErrorClass::Conflict => self.count >= MAX_CONFLICTS,
            ErrorClass::Retry | ErrorClass::OutcomeUnknown => now >= after(self.since, longest_outage),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backoff_doubles_up_to_sixteen_intervals() {
        let poll = PollPolicy { interval: Duration::from_secs(10) };
        let seconds = [0, 1, 2, 5, 6, u32::MAX].map(|failures| poll.backoff(failures).as_secs());
        assert_eq!(seconds, [10, 10, 20, 160, 160, 160]);
    }
}
