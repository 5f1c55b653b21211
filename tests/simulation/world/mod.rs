//! Workers, their store, their queues and Azure, on one thread and tokio's paused clock.
//!
//! Time passes only inside the methods that wait, and each of those fails the test if a promise has been broken.

mod chaos;
mod fleet;
mod hooks;
mod host;
mod operator;
mod process;
mod releases;
mod services;
mod snapshot;
mod store;
mod store_trace;
mod trace;
mod transport;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::{Clock, MemoryStore, Target, after};
use rollset_simulator::{Azure, Broker, Message, Settings};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Notify;
use tokio::time::Instant;
use tracing::subscriber::DefaultGuard;

pub use self::chaos::{Chaos, FaultEveryStep, Trouble, WorkerFault};
use self::hooks::Hooks;
pub use self::hooks::NotifyEndpoint;
pub use self::host::SWEEP;
pub use self::operator::Asked;
use self::process::Worker;
pub use self::snapshot::{Snapshot, TestTarget};
pub use self::store_trace::{Access, Charge, StoreTrace};
use self::trace::Trace;
use crate::referee::Referee;

/// Longer than any run here takes, even one that has to sit out every time limit.
const PATIENCE: Duration = Duration::from_hours(24);

/// How much of the trace a failure shows, unless one seed was asked for.
const TRACE_TAIL: usize = 60;

#[derive(Clone, Debug)]
pub struct Setup {
    /// Its seed is the whole world's.
    pub azure: Settings,
    pub workers: usize,
    /// Whether the store can tell that a worker has died, as SQLite's can and Cosmos DB's cannot.
    pub knows_the_dead: bool,
    /// Worker ids are never reused, so a world that takes over a store needs another.
    pub worker_prefix: &'static str,
    pub start: Timestamp,
    /// `ROLLSET_CAMPAIGN_SETS`, which is also the size of a batch.
    pub sets_in_flight: Option<NonZeroUsize>,
}

impl Default for Setup {
    fn default() -> Self {
        let start = "2026-03-02T08:00:00Z".parse().unwrap();
        Self {
            azure: Settings::recorded(),
            workers: 3,
            knows_the_dead: false,
            worker_prefix: "w",
            start,
            sets_in_flight: None,
        }
    }
}

#[derive(Clone)]
pub struct VirtualClock {
    runtime: Handle,
    origin: Instant,
    start: Timestamp,
}

impl VirtualClock {
    fn instant(&self) -> Instant {
        let _context = self.runtime.enter();
        Instant::now()
    }

    fn elapsed_millis(&self) -> u64 {
        (self.instant() - self.origin).as_millis().try_into().unwrap()
    }
}

impl Clock for VirtualClock {
    fn now(&self) -> Timestamp {
        after(self.start, self.instant() - self.origin)
    }
}

pub struct Shared {
    clock: VirtualClock,
    trace: Trace,
    store: MemoryStore,
    posted: Notify,
    sets_in_flight: Option<NonZeroUsize>,
    state: Mutex<WorldState>,
}

/// The world's mutable state. Its lock is never held across an `await`.
pub struct WorldState {
    pub azure: Azure,
    pub broker: Broker,
    pub chaos: Chaos,
    pub hooks: Hooks,
    pub referee: Referee,
    pub store_down_until: Timestamp,
    /// Records the use of the store, if a test has asked for that.
    pub store_trace: Option<StoreTrace>,
    /// The JSON that the workers have read from the store and written to it, if a benchmark has asked for that.
    pub store_bytes: Option<usize>,
    due: BTreeMap<Target, Option<Timestamp>>,
    knows_the_dead: bool,
    workers: Vec<Worker>,
    workers_started: usize,
    worker_prefix: &'static str,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, WorldState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn now(&self) -> Timestamp {
        self.clock.now()
    }

    fn post(&self, queue: &str, message: Message) {
        self.state().broker.send(self.now(), queue, message).unwrap();
        self.posted.notify_one();
    }
}

pub struct World {
    runtime: Runtime,
    shared: Arc<Shared>,
    /// The operator's own command line, which only reads.
    console: Worker,
    _log: DefaultGuard,
}

impl Default for World {
    fn default() -> Self {
        Self::new(Setup::default())
    }
}

impl World {
    pub fn new(setup: Setup) -> Self {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let origin = runtime.block_on(async { Instant::now() });
        let clock = VirtualClock { runtime: runtime.handle().clone(), origin, start: setup.start };
        let state = WorldState {
            chaos: Chaos::new(setup.azure.seed),
            referee: Referee::new(setup.azure.unconfirmed.clone()),
            azure: Azure::new(setup.azure),
            broker: Broker::default(),
            hooks: Hooks::default(),
            store_down_until: Timestamp::MIN,
            store_trace: None,
            store_bytes: None,
            due: BTreeMap::new(),
            knows_the_dead: setup.knows_the_dead,
            workers: Vec::new(),
            workers_started: 0,
            worker_prefix: setup.worker_prefix,
        };
        let shared = Arc::new(Shared {
            trace: Trace::new(clock.clone()),
            clock,
            store: MemoryStore::new("store"),
            posted: Notify::new(),
            sets_in_flight: setup.sets_in_flight,
            state: Mutex::new(state),
        });
        (0..setup.workers).for_each(|_| host::start_worker(&shared));
        runtime.spawn(host::run_queues(shared.clone()));
        runtime.spawn(host::run_sweeps(shared.clone()));
        Self { runtime, console: Worker::start(&shared, "console"), _log: shared.trace.listen(), shared }
    }

    pub fn state(&self) -> MutexGuard<'_, WorldState> {
        self.shared.state()
    }

    pub fn now(&self) -> Timestamp {
        self.shared.now()
    }

    pub fn since(&self, then: Timestamp) -> Duration {
        self.now().duration_since(then).unsigned_abs()
    }

    pub fn trace(&self) -> Vec<String> {
        self.shared.trace.lines()
    }

    #[track_caller]
    pub fn wait(&self, time: Duration) {
        self.runtime.block_on(async { tokio::time::sleep(time).await });
        let breaches = {
            let referee = &mut self.state().referee;
            self.shared.trace.take_log().iter().for_each(|line| referee.published("the log", line));
            referee.verdicts.breaches.join("\n")
        };
        assert!(breaches.is_empty(), "{breaches}");
    }

    /// Waits, looking every second.
    #[track_caller]
    pub fn until(&self, what: &str, is_so: impl Fn() -> bool) {
        self.look_every(Duration::from_secs(1), what, is_so);
    }

    #[track_caller]
    fn look_every(&self, period: Duration, what: &str, is_so: impl Fn() -> bool) {
        let deadline = after(self.now(), PATIENCE);
        while !is_so() {
            assert!(self.now() < deadline, "promise 1: waited {PATIENCE:?} for {what}");
            self.wait(period);
        }
    }

    /// Waits until every request has been taken in and no run wants another step.
    #[track_caller]
    pub fn settle(&self) {
        self.look_every(Duration::from_secs(10), "every run to stop", || {
            let state = self.state();
            let waiting = [host::REQUESTS, host::DEAD_LETTERS].map(|queue| state.broker.pending(queue));
            waiting == [0, 0] && state.due.values().all(Option::is_none)
        });
    }

    /// Kills every worker, wherever each has got to.
    pub fn restart(&self) {
        let workers = self.state().workers.clone();
        for worker in workers {
            worker.process.kill();
        }
    }

    /// How often each kind of fault has struck.
    pub fn fired(&self) -> BTreeMap<String, u32> {
        let state = self.state();
        let faults =
            state.azure.fault_report().fired.iter().map(|(name, count)| ((*name).to_owned(), *count));
        state.chaos.fired.clone().into_iter().chain(faults).collect()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let trace = self.trace();
            let shown = if *crate::seeds::IS_ONE { usize::MAX } else { TRACE_TAIL };
            eprintln!("{}\n", trace[trace.len().saturating_sub(shown)..].join("\n"));
        }
        self.shared.trace.save();
        // Each worker holds the world that holds it.
        self.state().workers.clear();
    }
}
