//! How often a Uniform set may be listed, where Azure allows it ten pages a minute.
//!
//! <https://github.com/MicrosoftDocs/azure-compute-docs/blob/554276c659/articles/virtual-machines/compute-throttling-limits.md>

use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::after;
use serde::{Deserialize, Serialize};

use crate::ports::RateLimitUsage;
use crate::run::PollPolicy;

const PAGES_A_MINUTE: u32 = 10;

/// From this many pages on, listings are too far apart to follow the instances in flight.
const LONG_LISTING: u32 = 3;

/// What Azure's allowance leaves for listing a set. This is a stored format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct ListingPace {
    pages: u32,
    listed_at: Timestamp,
    /// When Azure has room for another listing.
    pub ready_at: Timestamp,
    /// When the next keeps to the allowance on average, and so leaves the set's bucket to its other users.
    pub steady_at: Timestamp,
}

impl ListingPace {
    /// The pace after a listing. One that takes a single page needs none.
    ///
    /// A listing that came too late for its step has used the allowance, and has made nothing any fresher.
    pub fn after(
        last: Option<Self>,
        usage: RateLimitUsage,
        has_arrived: bool,
        poll: PollPolicy,
        now: Timestamp,
    ) -> Option<Self> {
        let RateLimitUsage { pages, pages_left, .. } = usage;
        let minute = poll.grace_period();
        let refills = pages.saturating_sub(pages_left.unwrap_or(0)).div_ceil(PAGES_A_MINUTE);
        // Short listings that were left out of late may be made up for, while instances are likely to finish.
        let saved = if pages < LONG_LISTING { minute * 3 / 2 } else { Duration::ZERO };
        let from = now.checked_sub(saved).ok().max(last.map(|last| last.steady_at.min(now))).unwrap_or(now);
        let steady_at = after(from, poll.listing_interval(pages));
        let listed_at =
            if has_arrived { now } else { last.map_or(Timestamp::UNIX_EPOCH, |last| last.listed_at) };
        (pages > 1).then(|| Self { pages, listed_at, ready_at: after(now, minute * refills), steady_at })
    }

    pub fn is_long(self) -> bool {
        self.pages >= LONG_LISTING
    }

    /// When to list next. `soonest` is when the first instance in progress is likely to finish, if that can be told.
    pub fn next_short_listing(
        self,
        soonest: Option<Timestamp>,
        poll: PollPolicy,
        now: Timestamp,
    ) -> Timestamp {
        let wanted = soonest.map_or(after(now, poll.listing_interval(self.pages)), |end| {
            end.clamp(after(now, poll.interval / 3), after(now, poll.interval * 4))
        });
        wanted.max(self.steady_at).max(self.ready_at)
    }

    /// How old the listing may grow while instances are in flight. No instance starts on an older one.
    pub fn oldest(self, poll: PollPolicy) -> Timestamp {
        after(self.listed_at, poll.listing_interval(self.pages) * 5 / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_that_never_arrived_uses_the_allowance_and_leaves_the_last_one_as_old_as_it_was() {
        let (usage, poll) = (
            RateLimitUsage { pages: 3, ..RateLimitUsage::default() },
            PollPolicy { interval: Duration::from_secs(10) },
        );
        let start: Timestamp = "2026-03-02T08:00:00Z".parse().unwrap();
        let (first, later) =
            (ListingPace::after(None, usage, true, poll, start), after(start, Duration::from_mins(4)));
        for last in [first, None] {
            let pace = ListingPace::after(last, usage, false, poll, later).unwrap();
            assert!(pace.oldest(poll) < later && pace.ready_at > later, "{pace:?}");
        }
    }
}
