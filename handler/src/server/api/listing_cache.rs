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

/// How many poll intervals an old listing is kept for, to be served when the rate limit is reached.
const KEPT_FOR: u32 = 30;

/// One set's listing. The slot is locked while the set is listed, so that concurrent callers share one call.
type Slot<T> = Arc<tokio::sync::Mutex<Option<(Instant, Arc<T>)>>>;

pub struct ListingCache<T = Listing> {
    poll: Duration,
    slots: Mutex<HashMap<String, Slot<T>>>,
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
        let slot = self.slot(id);
        let mut slot = slot.lock().await;
        let is_fresh = slot.as_ref().is_some_and(|(at, _)| at.elapsed() < self.poll);
        if !is_fresh && self.try_count_listing() {
            let listing = Arc::new(list.await?);
            *slot = Some((Instant::now(), listing));
        }
        let busy = || {
            Problem::new(Kind::Busy, "the instances of too many sets are being watched; ask again shortly")
        };
        slot.as_ref().map(|(_, listing)| Arc::clone(listing)).ok_or_else(busy)
    }

    fn slot(&self, id: &ScaleSetId) -> Slot<T> {
        let mut slots = lock(&self.slots);
        let is_of_use = |kept: &Option<(Instant, _)>| {
            kept.as_ref().is_some_and(|(at, _)| at.elapsed() < self.poll * KEPT_FOR)
        };
        slots.retain(|_, slot| {
            Arc::strong_count(slot) > 1 || slot.try_lock().is_ok_and(|kept| is_of_use(&kept))
        });
        Arc::clone(slots.entry(id.key()).or_default())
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
        assert_eq!([ask("a", 8).await, ask("e", 9).await], [Ok(8), Ok(9)]);
    }
}
