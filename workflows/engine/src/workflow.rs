//! What the engine asks of a workflow.

use std::future::Future;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Clock, Item, Target};

/// What a workflow wants to happen next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Next<Read, Call> {
    /// Look at the world, then decide again. Reading needs no claim and leaves nothing behind.
    Observe(Read),
    /// Change the world. The state, which must record this intent, is committed first.
    Act(Call),
    /// Nothing can be done before this time.
    Wait(Timestamp),
    /// Nothing can be done until the state is amended.
    Idle,
}

/// The right to make one call, for a limited time.
#[derive(Clone, Copy)]
pub struct Permit<'a> {
    clock: &'a dyn Clock,
    send_by: Timestamp,
}

impl<'a> Permit<'a> {
    /// A permit that holds until `send_by`.
    pub fn new(clock: &'a dyn Clock, send_by: Timestamp) -> Self {
        Self { clock, send_by }
    }

    /// Whether a call sent now lands before another worker may take over. Ask last, after anything slow.
    pub fn holds(&self) -> bool {
        self.clock.now() <= self.send_by
    }
}

/// A state machine that the engine drives to its end.
///
/// # Guarantees
/// - A call is made only after the state that intends it is committed, and at most once for that commit.
/// - [`decide`](Self::decide) is never committed while an earlier call may still be sent. So an intent that
///   it finds in the state has lost its outcome: the call may or may not have been made.
/// - Items are stored if and only if the state that they came with is.
///
/// # Assumptions
/// `decide` and `record` are pure. Their work is thrown away whenever another write comes first.
pub trait Workflow: Send + Sync {
    /// The newest format of [`State`](Self::State) that this build reads. A newer checkpoint is left untouched.
    const VERSION: u32 = 1;

    /// Everything that must survive a crash.
    type State: Serialize + DeserializeOwned + Default + Send + Sync;
    /// What has been observed during this step. It is never stored.
    type View: Default + Send;
    /// Something to observe.
    type Read: Send;
    /// A change to make.
    type Call: Send;
    /// What came of a call.
    type Outcome: Send + Sync;

    /// The oldest format that holds all of `state`, which is the version that its checkpoint is given.
    ///
    /// During a deployment or after a downgrade, older builds share the store. They go on with every run that uses
    /// nothing new, and leave alone a run that holds something which they would drop.
    fn version(_state: &Self::State) -> u32 {
        Self::VERSION
    }

    /// Advances the state as far as the view allows, and adds the items to store with it.
    fn decide(
        &self,
        state: &mut Self::State,
        view: &mut Self::View,
        items: &mut Vec<Item>,
        now: Timestamp,
    ) -> Next<Self::Read, Self::Call>;

    /// Reads from the world into the view. A failure is an observation too.
    fn observe(&self, read: Self::Read, view: &mut Self::View) -> impl Future<Output = ()> + Send;

    /// Makes a call, provided that the permit still holds.
    fn act(&self, call: Self::Call, permit: Permit<'_>) -> impl Future<Output = Self::Outcome> + Send;

    /// Replaces the intent in the state with its outcome.
    fn record(
        &self,
        state: &mut Self::State,
        view: &mut Self::View,
        items: &mut Vec<Item>,
        outcome: &Self::Outcome,
        now: Timestamp,
    );

    /// The span under which to log work on this state.
    fn span(&self, target: &Target, state: &Self::State) -> tracing::Span;

    /// Hears of items once they are durable, so that the log never tells of what was thrown away.
    fn committed(&self, _items: &[Item]) {}
}
