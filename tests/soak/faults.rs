//! `kill -9` and SIGSTOP, at random.

use std::cell::RefCell;
use std::ops::Range;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use rollset_simulator::Host;
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{Instant, sleep, sleep_until};

use crate::fleet::HANDLERS;

pub struct FaultPlan {
    pub seed: u64,
    pub length: Duration,
    /// From one strike to the next.
    pub gap_ms: Range<u64>,
    pub freeze_ms: Range<u64>,
}

pub struct Fault {
    pub at: Timestamp,
    /// When a frozen handler was let go. A killed one is replaced by the host.
    pub thawed: Option<Timestamp>,
}

impl FaultPlan {
    /// Two strikes in three are kills. It returns once the last frozen handler has been let go.
    pub async fn inject(&self, host: &Host) -> Vec<Fault> {
        let mut rng = fastrand::Rng::with_seed(self.seed);
        let unharmed = RefCell::new((0..HANDLERS).collect::<Vec<_>>());
        let (start, mut offset) = (Instant::now(), Duration::ZERO);
        let strikes = FuturesUnordered::new();
        while offset < self.length {
            offset += Duration::from_millis(rng.u64(self.gap_ms.clone()));
            let freeze = (rng.u8(..3) == 0).then(|| Duration::from_millis(rng.u64(self.freeze_ms.clone())));
            let (draw, unharmed) = (rng.usize(..), &unharmed);
            strikes.push(async move {
                sleep_until(start + offset).await;
                // One strike to a handler at a time, so that no signal can reach a process id that is reused.
                let place = draw.checked_rem(unharmed.borrow().len())?;
                let handler = unharmed.borrow_mut().remove(place);
                let strike = strike(host, handler, freeze).await;
                unharmed.borrow_mut().push(handler);
                Some(strike)
            });
        }
        strikes.filter_map(std::future::ready).collect().await
    }
}

async fn strike(host: &Host, handler: usize, freeze: Option<Duration>) -> Fault {
    let Some(freeze) = freeze else {
        host.kill_handler(handler).await.unwrap();
        return Fault { at: Timestamp::now(), thawed: None };
    };
    let pid = host.handler_pid(handler).await.unwrap();
    let pid = Pid::from_raw(pid.try_into().unwrap()).unwrap();
    kill_process(pid, Signal::STOP).unwrap();
    let at = Timestamp::now();
    sleep(freeze).await;
    let thawed = Some(Timestamp::now());
    kill_process(pid, Signal::CONT).unwrap();
    Fault { at, thawed }
}
