//! What `Workflow` promises about reads and versions. The simulation covers calls, claims and crashes.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::{
    Clock, Engine, EngineError, Item, LocalQueue, MemoryStore, Next, Permit, StateUpdate, Target, TimedOut,
    Timing, Trigger, Workflow, after,
};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// A build that reads formats up to `NEWEST`. Each read takes as many seconds as it names.
struct Build<const NEWEST: u32>;

#[derive(Clone, Default, Serialize, Deserialize)]
struct State {
    /// Each batch is asked for once the one before has been answered.
    batches: Vec<Vec<u64>>,
    answered: Vec<bool>,
    uses_format_two: bool,
}

impl<const NEWEST: u32> Workflow for Build<NEWEST> {
    const VERSION: u32 = NEWEST;

    type State = State;
    type View = Vec<bool>;
    type Read = u64;
    type Observation = ();
    type Call = Infallible;
    type Outcome = Infallible;

    fn version(state: &State) -> u32 {
        1 + u32::from(state.uses_format_two)
    }

    fn decide(
        &self,
        state: &mut State,
        view: &mut Vec<bool>,
        _: &mut Vec<Item>,
        _: Timestamp,
    ) -> Next<u64, Infallible> {
        if !view.is_empty() {
            state.answered.append(view);
            state.batches.remove(0);
        }
        state.batches.first().cloned().map_or(Next::Idle, Next::Observe)
    }

    async fn observe(&self, seconds: &u64) {
        tokio::time::sleep(Duration::from_secs(*seconds)).await;
    }

    fn absorb(&self, view: &mut Vec<bool>, _: u64, answer: Result<(), TimedOut>) {
        view.push(answer.is_ok());
    }

    async fn act(&self, call: Infallible, _: Permit<'_>) -> Infallible {
        call
    }

    fn record(
        &self,
        _: &mut State,
        _: &mut Vec<bool>,
        _: &mut Vec<Item>,
        outcome: &Infallible,
        _: Timestamp,
    ) {
        match *outcome {}
    }
}

struct VirtualClock(Instant);

impl Clock for VirtualClock {
    fn now(&self) -> Timestamp {
        after(Timestamp::UNIX_EPOCH, self.0.elapsed())
    }
}

fn engine<const NEWEST: u32>(store: MemoryStore) -> Engine<Build<NEWEST>> {
    let clock = Arc::new(VirtualClock(Instant::now()));
    Engine::new(Build, Arc::new(store), Arc::new(LocalQueue::default()), clock, Timing::default())
}

async fn put<const NEWEST: u32>(engine: &Engine<Build<NEWEST>>, new: State) -> Result<(), EngineError> {
    let put = |state: &mut State, _, _| {
        *state = new.clone();
        StateUpdate::Commit(Vec::new(), ())
    };
    engine.update(&Target::new("run"), None, put).await
}

/// Makes one step, and returns the virtual seconds that it took and the answers that it committed.
async fn step(engine: &Engine<Build<1>>) -> (u64, Vec<bool>) {
    let (target, start) = (Target::new("run"), Instant::now());
    engine.step(&target, Trigger::Poll).await.unwrap();
    (start.elapsed().as_secs(), engine.state(&target).await.unwrap().unwrap().answered)
}

#[tokio::test(start_paused = true)]
async fn the_reads_of_a_batch_run_side_by_side() {
    let engine = engine(MemoryStore::new("a"));
    put(&engine, State { batches: vec![vec![60; 5]], ..State::default() }).await.unwrap();
    assert_eq!(step(&engine).await, (60, vec![true; 5]));
}

#[tokio::test(start_paused = true)]
async fn a_step_commits_at_its_deadline_and_the_next_goes_on() {
    let engine = engine(MemoryStore::new("a"));
    put(&engine, State { batches: vec![vec![70], vec![3600, 10], vec![5]], ..State::default() })
        .await
        .unwrap();
    assert_eq!(step(&engine).await, (100, vec![true, false, true]));
    assert_eq!(step(&engine).await, (5, vec![true, false, true, true]));
}

#[tokio::test(start_paused = true)]
async fn an_older_build_leaves_a_run_alone_only_while_it_uses_a_newer_format() {
    let store = MemoryStore::new("store");
    let (older, newer) = (engine::<1>(store.join("older")), engine::<2>(store.join("newer")));
    for uses_format_two in [false, true, false] {
        put(&newer, State { uses_format_two, ..State::default() }).await.unwrap();
        match older.step(&Target::new("run"), Trigger::Poll).await {
            Ok(_) => assert!(!uses_format_two),
            Err(error) => assert!(uses_format_two && matches!(error, EngineError::Newer { found: 2, .. })),
        }
    }
}
