//! A worker process, which can die or freeze whenever it reaches outside itself.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rollset_adapters::{Arm, PrometheusClient, Tokens};
use rollset_compute::{AllowList, Config, Keyring, Rollset};
use rollset_engine::{Timing, WorkerId};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, sleep_until};

use super::chaos::{Trouble, WorkerFault};
use super::store::FaultyStore;
use super::{Shared, WorldState, host};

pub const ENDPOINT: &str = "https://management.azure.com";
const POLL: Duration = Duration::from_secs(10);

/// The product, put together as the handler does it.
#[derive(Clone)]
pub struct Worker {
    pub rollset: Arc<Rollset>,
    pub arm: Arc<Arm>,
    pub process: Process,
}

/// A worker's side of every port. It is the HTTP client, the credential, the queue, the vault and the webhooks.
#[derive(Clone)]
pub struct Process {
    pub shared: Arc<Shared>,
    pub name: WorkerId,
    life: Arc<Mutex<Life>>,
}

#[derive(Default)]
struct Life {
    is_over: bool,
    frozen_until: Option<Instant>,
    tasks: Vec<AbortHandle>,
}

impl Worker {
    pub fn start(shared: &Arc<Shared>, name: &str) -> Self {
        let process =
            Process { shared: shared.clone(), name: WorkerId(name.to_owned()), life: Arc::default() };
        let port = Arc::new(process.clone());
        let arm = Arc::new(Arm::over(port.clone(), ENDPOINT.parse().unwrap(), Tokens::new(port.clone())));
        let rollset = Rollset::new(Config {
            azure: arm.clone(),
            vault: port.clone(),
            prometheus: Arc::new(PrometheusClient::over(port.clone(), Tokens::new(port.clone()))),
            webhooks: port.clone(),
            store: Arc::new(FaultyStore(process.clone())),
            queue: port,
            clock: Arc::new(shared.clock.clone()),
            keyring: Keyring::parse(&BASE64_STANDARD.encode([7; 32]).into()).unwrap(),
            is_keyring_shared: true,
            allowed: AllowList::default(),
            poll_interval: POLL,
            sets_in_flight: shared.sets_in_flight,
            dashboard_url: None,
            timing: Timing::default(),
        });
        Self { rollset: Arc::new(rollset), arm, process }
    }
}

impl Process {
    pub fn state(&self) -> MutexGuard<'_, WorldState> {
        self.shared.state()
    }

    pub fn note(&self, event: &str) {
        self.shared.trace.note(format!("{} {event}", self.name.0));
    }

    /// The test's own reads are made outside any invocation, and meet no faults.
    pub fn strikes(&self, trouble: Trouble) -> bool {
        self.strikes_more_often(trouble, 1)
    }

    pub fn strikes_more_often(&self, trouble: Trouble, times: u32) -> bool {
        let strikes = host::is_invocation() && self.state().chaos.strikes_more_often(trouble, times);
        if strikes {
            self.note(&format!("meets {trouble:?}"));
        }
        strikes
    }

    /// Runs work that ends with the process.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let tasks = &mut self.life.lock().unwrap().tasks;
        tasks.retain(|task| !task.is_finished());
        tasks.push(self.shared.clock.runtime.spawn(work).abort_handle());
    }

    /// Passes time on the way to or from a service, and returns how long the process stood frozen.
    pub async fn travel(&self, longest_millis: u64, risk: u32) -> Duration {
        if !host::is_invocation() {
            return Duration::ZERO;
        }
        if self.strikes_more_often(Trouble::Crash, risk) {
            self.kill();
        } else if self.strikes_more_often(Trouble::Freeze, risk) {
            let pause = self.state().chaos.millis(1000..300_000);
            self.freeze(pause);
        }
        let latency = self.state().chaos.millis(1..longest_millis);
        sleep(latency).await;
        let start = Instant::now();
        loop {
            let (is_over, thaw) = {
                let life = self.life.lock().unwrap();
                (life.is_over, life.frozen_until.filter(|thaw| *thaw > Instant::now()))
            };
            match thaw {
                _ if is_over => std::future::pending().await,
                Some(thaw) => sleep_until(thaw).await,
                None => return start.elapsed(),
            }
        }
    }

    /// Follows a step that has left its mark. Says whether its reply is to be lost.
    pub async fn stepped(&self, step: String, risk: u32) -> bool {
        if !host::is_invocation() {
            return false;
        }
        self.note(&step);
        let fault = self.state().chaos.step(step);
        match fault {
            Some(WorkerFault::Crash) => self.kill(),
            Some(WorkerFault::Freeze) => self.freeze(Duration::from_mins(10)),
            Some(WorkerFault::Repeat) => host::repeat_this_message(&self.shared),
            None => {}
        }
        self.travel(10, risk).await;
        fault == Some(WorkerFault::Repeat)
    }

    pub fn freeze(&self, pause: Duration) {
        self.note(&format!("freezes for {pause:?}"));
        self.state().referee.interrupted();
        self.life.lock().unwrap().frozen_until = Some(self.shared.clock.instant() + pause);
    }

    /// Ends the process, and starts another in its place.
    pub fn kill(&self) {
        let mut life = self.life.lock().unwrap();
        if !std::mem::replace(&mut life.is_over, true) {
            life.tasks.drain(..).for_each(|task| task.abort());
            drop(life);
            self.note("dies");
            self.state().referee.interrupted();
            host::replace(&self.shared, &self.name);
        }
    }
}

impl std::fmt::Debug for Process {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.name.fmt(f)
    }
}
