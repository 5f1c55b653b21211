//! The embedded queue and timer: steps every target as it falls due.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::{Doorbell, Prompt, Target, after};
use tokio::sync::{Semaphore, watch};
use tokio::task::{Id, JoinSet};
use tokio::time::Instant;

use crate::app::App;

/// How often to look for due targets. Only an index is read.
const TICK: Duration = Duration::from_millis(100);

/// How often to look in on targets that are not yet due, in case their claim's holder has died.
const SWEEP: Duration = Duration::from_secs(4);

/// As in `drift_check`'s function.json.
const DRIFT_INTERVAL: Duration = Duration::from_hours(1);

/// A step spends its time waiting for Azure, so this is about connections and memory, not cores.
const MAX_STEPS: usize = 64;

/// A target whose step fails stays due, and must not fill the log.
const REST_AFTER_ERROR: Duration = Duration::from_secs(10);

/// Runs until `stop` is set, and then until the steps in hand have ended.
pub async fn drive(app: Arc<App>, doorbell: Arc<Doorbell>, mut stop: watch::Receiver<bool>) {
    let every = app.settings.drift_interval.unwrap_or(DRIFT_INTERVAL);
    if let Err(error) = app.rollset.schedule_drift_rounds(Some(every)).await {
        tracing::error!("drift checks are not scheduled: {error}");
    }
    let slots = Arc::new(Semaphore::new(MAX_STEPS));
    let mut steps = JoinSet::new();
    let mut stepping: HashMap<Target, Id> = HashMap::new();
    let mut sweep_at = Instant::now();
    loop {
        let ended: Vec<_> = std::iter::from_fn(|| steps.try_join_next_with_id())
            .map(|end| end.map_or_else(|panic| panic.id(), |(id, ())| id))
            .collect();
        stepping.retain(|_, id| !ended.contains(id));

        let mut horizon = Timestamp::now();
        if sweep_at <= Instant::now() {
            (horizon, sweep_at) = (after(horizon, app.settings.timing.claim), Instant::now() + SWEEP);
        }
        match app.rollset.due(horizon).await {
            Ok(due) => {
                for target in due {
                    stepping.entry(target).or_insert_with_key(|target| {
                        steps
                            .spawn(step(Arc::clone(&app), target.clone(), Arc::clone(&slots), stop.clone()))
                            .id()
                    });
                }
            }
            Err(error) => tracing::error!("cannot look for due runs: {error}"),
        }
        tokio::select! {
            () = doorbell.rung() => {}
            () = tokio::time::sleep(TICK) => {}
            _ = stop.wait_for(|stop| *stop) => break,
        }
    }
    slots.close();
    while steps.join_next().await.is_some() {}
}

async fn step(app: Arc<App>, target: Target, slots: Arc<Semaphore>, mut stop: watch::Receiver<bool>) {
    let Ok(slot) = slots.acquire().await else { return };
    if let Err(error) = app.rollset.step(&target, Prompt::Poll).await {
        drop(slot);
        tracing::error!(%target, "a step failed: {error}");
        let _ = tokio::time::timeout(REST_AFTER_ERROR, stop.wait_for(|stop| *stop)).await;
    }
}

/// Resolves on Ctrl-C or SIGTERM. It listens from the moment that it is called, not from its first poll.
pub fn shutdown() -> impl Future<Output = ()> {
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        signal(SignalKind::interrupt())
            .and_then(|interrupt| Ok((interrupt, signal(SignalKind::terminate())?)))
    };
    #[cfg(windows)]
    let signals = {
        use tokio::signal::windows::{ctrl_c, ctrl_shutdown};
        ctrl_c().and_then(|interrupt| Ok((interrupt, ctrl_shutdown()?)))
    };
    async move {
        // With no handler, a signal ends the process, which is safe.
        let Ok((mut interrupt, mut terminate)) = signals else { return std::future::pending().await };
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
