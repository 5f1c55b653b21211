//! The five-step workflow on the engine, the embedded store and the driver that `rollset serve` uses.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use rollset_adapters::SqliteStore;
use rollset_engine::{
    Driver, Engine, Item, LocalQueue, Next, Permit, StateUpdate, SystemClock, Target, TimedOut, Timing,
    Trigger, Workflow,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::STEPS;

pub struct Own {
    engine: Arc<Engine<FiveSteps>>,
    _driver: JoinSet<()>,
}

impl Own {
    pub fn start(folder: &Path) -> Self {
        let (store, local_queue) =
            (Arc::new(SqliteStore::open(folder).unwrap()), Arc::new(LocalQueue::default()));
        let timing = Timing::default();
        let engine = Arc::new(Engine::new(
            FiveSteps::default(),
            store,
            local_queue.clone(),
            Arc::new(SystemClock),
            timing,
        ));
        let (shared, mut task) = (Arc::clone(&engine), JoinSet::new());
        task.spawn(async move {
            let step = |target| {
                let engine = Arc::clone(&shared);
                async move { engine.step(&target, Trigger::Poll).await }
            };
            let driver = Driver { local_queue: &local_queue, clock: &SystemClock, timing };
            driver.run(|time| shared.due(time), step, std::future::pending()).await;
        });
        Self { engine, _driver: task }
    }

    /// Stores the request with a receipt, as a real one is, and waits until its result is stored.
    pub async fn run(&self, id: &str) -> u32 {
        let (finish, finished) = oneshot::channel();
        self.engine.workflow().clients.lock().unwrap().insert(id.to_owned(), finish);
        let accept = |state: &mut Progress, receipt: Option<_>, _| {
            assert_eq!(receipt, None);
            id.clone_into(&mut state.id);
            StateUpdate::Commit(vec![Item { id: "request".to_owned(), body: json!({ "id": id }) }], ())
        };
        self.engine.update(&Target::new(id), Some("request"), accept).await.unwrap();
        finished.await.unwrap()
    }
}

#[derive(Default)]
struct FiveSteps {
    clients: Mutex<HashMap<String, oneshot::Sender<u32>>>,
}

#[derive(Default, Serialize, Deserialize)]
struct Progress {
    id: String,
    results: Vec<u32>,
}

impl Workflow for FiveSteps {
    type State = Progress;
    type View = ();
    type Read = ();
    type Observation = ();
    type Call = u32;
    type Outcome = u32;

    fn decide(
        &self,
        state: &mut Progress,
        (): &mut (),
        items: &mut Vec<Item>,
        _: Timestamp,
    ) -> Next<(), u32> {
        let count = state.results.last().copied().unwrap_or(0);
        if count < STEPS {
            return Next::Act(count);
        }
        items.push(Item { id: "result".to_owned(), body: json!([state.id, count]) });
        Next::Idle
    }

    async fn observe(&self, (): &()) {}

    fn absorb(&self, (): &mut (), (): (), _: Result<(), TimedOut>) {}

    async fn act(&self, count: u32, _: Permit<'_>) -> u32 {
        count + 1
    }

    fn record(&self, state: &mut Progress, (): &mut (), _: &mut Vec<Item>, count: &u32, _: Timestamp) {
        state.results.push(*count);
    }

    fn span(&self, _: &Target, _: &Progress) -> tracing::Span {
        tracing::Span::none()
    }

    fn committed(&self, items: &[Item]) {
        for result in items.iter().filter(|item| item.id == "result") {
            let (id, count) = <(String, u32)>::deserialize(&result.body).unwrap();
            self.clients.lock().unwrap().remove(&id).unwrap().send(count).unwrap();
        }
    }
}
