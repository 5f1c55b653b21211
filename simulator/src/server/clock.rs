//! Azure's clock behind the ports: the real one, until it is told to skip.

use std::sync::Mutex;
use std::time::Duration;

use jiff::Timestamp;

use crate::{Reply, lock, time};

/// The simulated time, once the clock has started to skip waits.
#[derive(Debug, Default)]
pub(super) struct Clock(Mutex<Option<Timestamp>>);

impl Clock {
    pub fn now(&self) -> Timestamp {
        lock(&self.0).unwrap_or_else(Timestamp::now)
    }

    pub fn start_skipping(&self) {
        lock(&self.0).get_or_insert_with(Timestamp::now);
    }

    pub fn skip_wait(&self, reply: &mut Reply) {
        let (Some(now), Reply::Response(response)) = (&mut *lock(&self.0), reply) else { return };
        for (_, wait) in response.headers.iter_mut().filter(|(name, _)| name == "retry-after") {
            let seconds = std::mem::replace(wait, "0".to_owned()).parse().unwrap_or(0);
            *now = time::after(*now, Duration::from_secs(seconds));
        }
    }
}
