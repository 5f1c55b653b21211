//! Keeps a process's calls within ARM's own limits, which all of a subscription's runs share.
//!
//! Each reply says how many calls are left, whoever has used the rest. So processes need no coordination: each keeps
//! only a small share of what is left in flight, and all slow down together as it nears the reserve.
//!
//! <https://learn.microsoft.com/azure/azure-resource-manager/management/request-limits-and-throttling>

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use azure_core::http::{Method, Request};
use rollset_compute::{ArmError, ErrorClass};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::Result;
use super::transport::Reply;

/// The share of a bucket that is left for other processes' calls in flight, and for the identity's other users.
const RESERVE: f64 = 0.25;

/// The share of what is above the reserve that one process may have in flight.
const SHARE: f64 = 0.125;

/// How many calls may be in flight until a reply shows what others have used since the last.
const WHILE_UNSURE: f64 = 4.0;

/// After this long a call has been charged, and a reply's figure is out of date.
const ROUND_TRIP: Duration = Duration::from_secs(1);

/// A call that would queue for longer is not made, and its run comes back to it in a later step.
const LONGEST_WAIT: Duration = Duration::from_secs(15);

/// One kind of bucket, as Azure publishes it.
struct Limit {
    header: &'static str,
    size: f64,
    refill_per_second: f64,
}

impl Limit {
    fn of(method: Method) -> Self {
        let (header, size, refill_per_second) = match method {
            Method::Get | Method::Head => ("x-ms-ratelimit-remaining-subscription-reads", 250.0, 25.0),
            Method::Delete => ("x-ms-ratelimit-remaining-subscription-deletes", 200.0, 10.0),
            _ => ("x-ms-ratelimit-remaining-subscription-writes", 200.0, 10.0),
        };
        Self { header, size, refill_per_second }
    }
}

/// What this process knows of one bucket.
struct Level {
    limit: Limit,
    left: f64,
    /// When `left` was so, if any reply has said.
    as_of: Option<Instant>,
    /// When each call was sent that `left` does not reflect yet.
    in_flight: VecDeque<Instant>,
}

impl Level {
    fn estimate(&self, now: Instant) -> f64 {
        let elapsed = self.as_of.map_or(0.0, |then| (now - then).as_secs_f64());
        self.limit.size.min(self.left + elapsed * self.limit.refill_per_second)
    }

    /// Counts a call as sent, or says how long it must wait unless a reply comes first.
    fn take(&mut self, now: Instant) -> Result<(), Duration> {
        // A call that hangs must hold up no other.
        while self.in_flight.pop_front_if(|sent| now - *sent >= ROUND_TRIP).is_some() {
            self.left -= 1.0;
        }
        let in_flight = f64::from(u32::try_from(self.in_flight.len()).unwrap_or(u32::MAX));
        let spare = self.estimate(now) - self.limit.size * RESERVE - in_flight;
        let is_sure = self.as_of.is_some_and(|then| now - then < ROUND_TRIP);
        let window = if is_sure { spare * SHARE } else { WHILE_UNSURE.min(spare * SHARE) };
        if spare < 1.0 {
            Err(Duration::from_secs_f64((2.0 - spare) / self.limit.refill_per_second))
        } else if let Some(oldest) = self.in_flight.front().filter(|_| in_flight >= window) {
            Err(*oldest + ROUND_TRIP - now)
        } else {
            self.in_flight.push_back(now);
            Ok(())
        }
    }

    fn settle(&mut self, reported: Option<f64>, now: Instant) {
        let charge = if self.in_flight.pop_front().is_some() { 1.0 } else { 0.0 };
        (self.left, self.as_of) = (reported.unwrap_or(self.estimate(now) - charge), Some(now));
    }
}

pub(super) struct Bucket {
    level: Mutex<Level>,
    /// Calls take their turns in order.
    queue: tokio::sync::Mutex<()>,
    replied: Notify,
}

impl Bucket {
    fn new(limit: Limit) -> Self {
        let level = Level { left: limit.size, limit, as_of: None, in_flight: VecDeque::new() };
        Self { level: Mutex::new(level), queue: tokio::sync::Mutex::default(), replied: Notify::new() }
    }

    async fn take(&self) {
        let _turn = self.queue.lock().await;
        loop {
            let Err(wait) = crate::lock(&self.level).take(Instant::now()) else { return };
            let _ = timeout(wait, self.replied.notified()).await;
        }
    }

    /// Takes in the end of a call that [`RateLimiter::admit`] has let through.
    pub fn settle(&self, reply: Option<&Reply>) {
        let mut level = crate::lock(&self.level);
        let reported = reply.and_then(|reply| reply.header(level.limit.header)?.parse::<u32>().ok());
        level.settle(reported.map(f64::from), Instant::now());
        self.replied.notify_one();
    }
}

/// The buckets, by subscription and header.
#[derive(Default)]
pub(super) struct RateLimiter(Mutex<HashMap<(String, &'static str), Arc<Bucket>>>);

impl RateLimiter {
    /// Waits until the request may be sent, and returns the bucket that it draws on.
    pub async fn admit(&self, request: &Request) -> Result<Arc<Bucket>> {
        let limit = Limit::of(request.method());
        let subscription = request.url().path().split('/').nth(2).unwrap_or_default().to_ascii_lowercase();
        let key = (subscription, limit.header);
        let bucket =
            Arc::clone(crate::lock(&self.0).entry(key).or_insert_with(|| Arc::new(Bucket::new(limit))));
        if timeout(LONGEST_WAIT, bucket.take()).await.is_ok() {
            return Ok(bucket);
        }
        let message = "the subscription's runs are using all the calls that Azure allows";
        Err(ArmError { status: Some(429), ..ArmError::new(ErrorClass::Retry, "CallBudgetInUse", message) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reads(left: f64, now: Instant) -> Level {
        Level { limit: Limit::of(Method::Get), left, as_of: Some(now), in_flight: VecDeque::new() }
    }

    fn burst(level: &mut Level, now: Instant) -> usize {
        (0..1000).take_while(|_| level.take(now).is_ok()).count()
    }

    #[test]
    fn a_process_takes_a_share_of_what_is_above_the_reserve() {
        let now = Instant::now();
        assert_eq!(
            [250.0, 100.0, 64.0, 62.0, 0.0].map(|left| burst(&mut reads(left, now), now)),
            [21, 5, 1, 0, 0]
        );
    }

    #[test]
    fn calls_that_hang_hold_up_the_others_for_only_a_second() {
        let now = Instant::now();
        let mut level = reads(250.0, now);
        burst(&mut level, now);
        assert_eq!(level.take(now), Err(ROUND_TRIP));
        assert_eq!(burst(&mut level, now + ROUND_TRIP), 4);
    }
}
