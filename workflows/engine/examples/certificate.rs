//! A workflow that has nothing to do with Azure: order a TLS certificate, and wait for it to be served.
//!
//! An order costs money, so it is a call, and must not be repeated. The first worker dies just after placing it.
//! The second finds the intent in the checkpoint, looks the order up, and finishes the run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::{
    Engine, EngineError, Item, LocalQueue, MemoryStore, Next, Permit, StateUpdate, SystemClock, Target,
    TimedOut, Timing, Trigger, Workflow, after,
};
use serde::{Deserialize, Serialize};

const SERVERS: [&str; 2] = ["eu", "us"];

/// The outside world, which outlives any worker.
#[derive(Default)]
struct World {
    orders: AtomicU32,
    probes: AtomicU32,
}

struct Renewal(Arc<World>);

/// The checkpoint.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
enum State {
    #[default]
    Requested,
    /// The intent. Found in a checkpoint, it means that the order may or may not have been placed.
    Ordering,
    Ordered,
    Served,
}

enum Read {
    OrderExists,
    IsServedBy(&'static str),
}

impl Workflow for Renewal {
    type State = State;
    /// The answers that this step has had, which is never more than one batch.
    type View = Vec<bool>;
    type Read = Read;
    type Observation = bool;
    type Call = ();
    type Outcome = bool;

    fn decide(
        &self,
        state: &mut State,
        view: &mut Vec<bool>,
        _: &mut Vec<Item>,
        now: Timestamp,
    ) -> Next<Read, ()> {
        let check_servers = Next::Observe(SERVERS.map(Read::IsServedBy).into());
        let next;
        (*state, next) = match (&*state, std::mem::take(view).as_slice()) {
            (State::Requested, _) | (State::Ordering, [false]) => (State::Ordering, Next::Act(())),
            (State::Ordering, []) => (State::Ordering, Next::Observe(vec![Read::OrderExists])),
            (State::Ordering, _) | (State::Ordered, []) => (State::Ordered, check_servers),
            (State::Ordered, answers) if answers != [true; SERVERS.len()] => {
                (State::Ordered, Next::Wait(after(now, Duration::from_millis(50))))
            }
            (State::Ordered | State::Served, _) => (State::Served, Next::Idle),
        };
        next
    }

    async fn observe(&self, read: &Read) -> bool {
        match read {
            Read::OrderExists => self.0.orders.load(Relaxed) > 0,
            Read::IsServedBy(server) => {
                let is_served = self.0.probes.fetch_add(1, Relaxed) >= 3;
                println!("does {server} serve the new certificate? {is_served}");
                is_served
            }
        }
    }

    fn absorb(&self, view: &mut Vec<bool>, _: Read, answer: Result<bool, TimedOut>) {
        // With no answer, `decide` asks again. Taking silence for "no order" would buy a second certificate.
        view.extend(answer);
    }

    async fn act(&self, (): (), permit: Permit<'_>) -> bool {
        let may_send = permit.holds();
        if may_send {
            println!("ordering the certificate");
            self.0.orders.fetch_add(1, Relaxed);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        may_send
    }

    fn record(&self, state: &mut State, _: &mut Vec<bool>, _: &mut Vec<Item>, was_sent: &bool, _: Timestamp) {
        *state = if *was_sent { State::Ordered } else { State::Requested };
    }
}

#[tokio::main]
async fn main() -> Result<(), EngineError> {
    let (world, store, target) =
        (Arc::new(World::default()), MemoryStore::new("setup"), Target::new("example.com"));
    let worker = |name| {
        let (store, queue) = (Arc::new(store.join(name)), Arc::new(LocalQueue::default()));
        Engine::new(Renewal(Arc::clone(&world)), store, queue, Arc::new(SystemClock), Timing::default())
    };

    let first = worker("first");
    first.update(&target, None, |_, _, _| StateUpdate::Commit(Vec::new(), ())).await?;
    let _ = tokio::time::timeout(Duration::from_millis(100), first.step(&target, Trigger::Poll)).await;
    drop(first);
    println!("the first worker died before the reply came");

    let second = worker("second");
    while second.step(&target, Trigger::Poll).await?.is_some() {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let (state, orders) = (second.state(&target).await?, world.orders.load(Relaxed));
    println!("the run is {state:?}, after {orders} order");
    assert_eq!((state, orders), (Some(State::Served), 1));
    Ok(())
}

#[test]
fn the_example_runs() -> Result<(), EngineError> {
    main()
}
