//! A rate-limited cache of instance listings, so that open pages cannot use up the Azure quota that rolls
//! need.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rollset_compute::Listing;
use rollset_spec::ScaleSetId;
use tokio::time::Instant;

use crate::wire::{Kind, Problem};

/// The rate limit. It costs Azure as much as three more sets in flight would.
const LISTINGS_PER_POLL: usize = 3;

/// For how many poll intervals after it was last asked for a set counts as watched.
const WATCHED_FOR: u32 = 3;

/// For how many its listing is kept, to be served when the rate limit is reached.
const KEPT_FOR: u32 = 30;

/// One set's listing. The slot is locked while the set is listed, so that concurrent callers share one call.
type Slot<T> = Arc<tokio::sync::Mutex<Option<(Instant, Arc<T>)>>>;

pub struct ListingCache<T = Listing> {
    poll: Duration,
    /// Each with the time when it was last asked for.
    slots: Mutex<HashMap<String, (Instant, Slot<T>)>>,
    recent: Mutex<Vec<Instant>>,
}

impl<T> ListingCache<T> {
    pub fn new(poll: Duration) -> Self {
        Self { poll, slots: Mutex::default(), recent: Mutex::default() }
    }

    /// `list` is awaited only if the cached listing is old and the rate limit allows a new one.
    pub async fn of(
        &self,
        id: &ScaleSetId,
        list: impl Future<Output = Result<T, rollset_compute::Error>>,
    ) -> Result<Arc<T>, Problem> {
        let (slot, watched) = self.slot(id);
        let mut slot = slot.lock().await;
        // The sets take turns, or those that ask first in each interval would shut the others out for ever.
        let turn = self.poll * u32::try_from(watched.div_ceil(LISTINGS_PER_POLL)).unwrap_or(KEPT_FOR);
        let is_fresh = slot.as_ref().is_some_and(|(at, _)| at.elapsed() < turn);
        if !is_fresh && self.try_count_listing() {
            let listing = Arc::new(list.await?);
            *slot = Some((Instant::now(), listing));
        }
        let busy = || {
            Problem::new(Kind::Busy, "the instances of too many sets are being watched; ask again shortly")
        };
        slot.as_ref().map(|(_, listing)| Arc::clone(listing)).ok_or_else(busy)
    }

    /// The set's slot, and how many sets are being watched.
    fn slot(&self, id: &ScaleSetId) -> (Slot<T>, usize) {
        let (mut slots, now) = (lock(&self.slots), Instant::now());
        slots.retain(|_, (asked_at, slot)| {
            Arc::strong_count(slot) > 1 || now < *asked_at + self.poll * KEPT_FOR
        });
        let (asked_at, slot) = slots.entry(id.key()).or_insert_with(|| (now, Slot::default()));
        *asked_at = now;
        let slot = Arc::clone(slot);
        (slot, slots.values().filter(|(asked_at, _)| now < *asked_at + self.poll * WATCHED_FOR).count())
    }

    /// Counts a listing before it is made, because Azure's quota counts failed calls too.
    fn try_count_listing(&self) -> bool {
        let mut recent = lock(&self.recent);
        recent.retain(|at| at.elapsed() < self.poll);
        let has_room = recent.len() < LISTINGS_PER_POLL;
        if has_room {
            recent.push(Instant::now());
        }
        has_room
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn callers_share_listings_and_get_older_ones_past_the_rate_limit() {
        let poll = Duration::from_secs(10);
        let listings = ListingCache::new(poll);
        let ask = async |name: &str, offered: u32| {
            let id = ScaleSetId::new(&uuid::Uuid::nil().to_string(), "prod", name).unwrap();
            listings.of(&id, async { Ok(offered) }).await.map(|it| *it).map_err(|problem| problem.kind)
        };
        assert_eq!([ask("a", 1).await, ask("A", 2).await], [Ok(1), Ok(1)]);

        tokio::time::advance(poll).await;
        assert_eq!([ask("b", 3).await, ask("c", 4).await, ask("d", 5).await], [Ok(3), Ok(4), Ok(5)]);
        assert_eq!([ask("a", 6).await, ask("e", 7).await], [Ok(1), Err(Kind::Busy)]);

        tokio::time::advance(poll).await;
        let in_order =
            async |offered| [ask("b", offered).await, ask("c", offered).await, ask("d", offered).await];
        assert_eq!(in_order(8).await, [Ok(3), Ok(4), Ok(5)], "five sets take two intervals");
        assert_eq!([ask("a", 8).await, ask("e", 9).await], [Ok(8), Ok(9)]);
    }
}
