//! The loop of a process that drives runs itself: it steps every target as it falls due.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use jiff::Timestamp;
use tokio::task::{Id, JoinError, JoinSet};
use tokio::time::Instant;

use crate::{Clock, EngineError, LocalQueue, Target, Timing, after};

/// How often to look for due targets. Only an index is read.
const TICK: Duration = Duration::from_millis(100);

/// How often to poll the targets that are not yet due, in case their claim's holder has died.
const SWEEP: Duration = Duration::from_secs(4);

/// A step spends its time waiting for the world and the disk, so this is about connections and memory, not cores. It
/// is also how many steps can share one sync of the embedded store.
const MAX_STEPS: usize = 128;

/// A target whose step fails stays due, and must not fill the log.
const BACKOFF_AFTER_ERROR: Duration = Duration::from_secs(10);

/// When a target is next due, or why its step failed.
type Stepped = Result<Option<Timestamp>, EngineError>;

/// Stands in for a broker and its host. Its memory grows only by the name of each target that is due.
#[derive(Clone, Copy)]
pub struct Driver<'a> {
    /// The queue of the engine that it drives.
    pub local_queue: &'a LocalQueue,
    /// That engine's clock.
    pub clock: &'a dyn Clock,
    /// That engine's deadlines.
    pub timing: Timing,
}

impl Driver<'_> {
    /// Runs until `shutdown` resolves, and then until the running steps have ended.
    ///
    /// `due` is [`Engine::due`](crate::Engine::due), and `step` is [`Engine::step`](crate::Engine::step) of
    /// whichever engine the target belongs to.
    pub async fn run<D, S>(
        self,
        due: impl Fn(Timestamp) -> D,
        step: impl Fn(Target) -> S,
        shutdown: impl Future<Output = ()>,
    ) where
        D: Future<Output = Result<Vec<Target>, EngineError>>,
        S: Future<Output = Stepped> + Send + 'static,
    {
        let mut shutdown = std::pin::pin!(shutdown);
        let mut ready = ReadyQueue::default();
        let (mut list_at, mut sweep_at) = (Instant::now(), Instant::now());
        loop {
            // A backlog is listed once, and not again after each of its steps.
            if ready.waiting.is_empty() && list_at <= Instant::now() {
                let mut horizon = self.clock.now();
                if sweep_at <= Instant::now() {
                    (horizon, sweep_at) = (after(horizon, self.timing.claim), Instant::now() + SWEEP);
                }
                match due(horizon).await {
                    Ok(targets) => ready.join(targets),
                    Err(error) => tracing::error!("cannot look for due runs: {error}"),
                }
                list_at = Instant::now() + TICK;
            }
            ready.start(&step);
            tokio::select! {
                biased;
                () = &mut shutdown => break,
                Some(ended) = ready.steps.join_next_with_id() => {
                    ready.end(ended);
                    while let Some(ended) = ready.steps.try_join_next_with_id() {
                        ready.end(ended);
                    }
                    // A step may have scheduled its own wake-up while it was still running.
                    list_at = Instant::now();
                }
                () = self.local_queue.notified() => list_at = Instant::now(),
                () = tokio::time::sleep_until(list_at), if ready.waiting.is_empty() => {}
            }
        }
        while let Some(ended) = ready.steps.join_next_with_id().await {
            ready.end(ended);
        }
    }
}

/// The targets that are due, in the order in which they are stepped.
#[derive(Default)]
struct ReadyQueue {
    waiting: VecDeque<Target>,
    stepping: HashMap<Id, Target>,
    steps: JoinSet<Stepped>,
    /// Targets whose step failed, in the order in which their backoff ends.
    backing_off: VecDeque<(Instant, Target)>,
    /// Every target that is waiting, stepping or backing off.
    tracked: HashSet<Target>,
}

impl ReadyQueue {
    fn join(&mut self, due: Vec<Target>) {
        while let Some((_, target)) = self.backing_off.pop_front_if(|(until, _)| *until <= Instant::now()) {
            self.tracked.remove(&target);
        }
        self.waiting.extend(due.into_iter().filter(|target| self.tracked.insert(target.clone())));
    }

    fn start<S: Future<Output = Stepped> + Send + 'static>(&mut self, step: impl Fn(Target) -> S) {
        while self.steps.len() < MAX_STEPS
            && let Some(target) = self.waiting.pop_front()
        {
            self.stepping.insert(self.steps.spawn(step(target.clone())).id(), target);
        }
    }

    fn end(&mut self, ended: Result<(Id, Stepped), JoinError>) {
        let (id, failure) = match ended {
            Ok((id, stepped)) => (id, stepped.err().map(|error| error.to_string())),
            Err(panic) => (panic.id(), Some(panic.to_string())),
        };
        let Some(target) = self.stepping.remove(&id) else { return };
        if let Some(failure) = failure {
            tracing::error!(%target, "a step failed: {failure}");
            self.backing_off.push_back((Instant::now() + BACKOFF_AFTER_ERROR, target));
        } else {
            self.tracked.remove(&target);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::sync::{Arc, Mutex};

    use super::*;
    use crate::SystemClock;

    /// Targets that are due until they have had a step, which takes a second.
    #[derive(Default)]
    struct Backlog {
        due: Mutex<BTreeSet<Target>>,
        listed: AtomicUsize,
        stepped: AtomicUsize,
    }

    async fn drive(names: impl IntoIterator<Item = String>, time: Duration) -> Arc<Backlog> {
        let due = Mutex::new(names.into_iter().map(Target::new).collect());
        let backlog = Arc::new(Backlog { due, ..Backlog::default() });
        let due = |_| {
            let due: Vec<_> = backlog.due.lock().unwrap().iter().cloned().collect();
            backlog.listed.fetch_add(due.len(), Relaxed);
            std::future::ready(Ok(due))
        };
        let step = |target: Target| {
            let backlog = Arc::clone(&backlog);
            async move {
                tokio::time::sleep(Duration::from_secs(1)).await;
                backlog.stepped.fetch_add(1, Relaxed);
                match target.as_str() {
                    "fails" => return Err(EngineError::Contended(target)),
                    "panics" => panic!("on purpose"),
                    _ => backlog.due.lock().unwrap().remove(&target),
                };
                Ok(None)
            }
        };
        let driver =
            Driver { local_queue: &LocalQueue::default(), clock: &SystemClock, timing: Timing::default() };
        driver.run(due, step, tokio::time::sleep(time)).await;
        backlog
    }

    fn numbered(count: usize) -> impl Iterator<Item = String> {
        (0..count).map(|number| number.to_string())
    }

    #[tokio::test(start_paused = true)]
    async fn a_backlog_is_listed_about_once_and_each_target_stepped_once() {
        let backlog = drive(numbered(6400), Duration::from_secs(101)).await;
        assert_eq!((backlog.stepped.load(Relaxed), backlog.due.lock().unwrap().len()), (6400, 0));
        assert!(backlog.listed.load(Relaxed) < 2 * 6400);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stop_finishes_the_steps_in_hand_and_starts_no_more() {
        assert_eq!(drive(numbered(1000), Duration::from_millis(500)).await.stepped.load(Relaxed), MAX_STEPS);
    }

    #[tokio::test(start_paused = true)]
    async fn a_target_whose_step_fails_rests_and_is_tried_again() {
        for name in ["fails", "panics"] {
            assert_eq!(
                drive([name.to_owned()], Duration::from_secs(30)).await.stepped.load(Relaxed),
                3,
                "{name}"
            );
        }
    }
}
