//! What the engine asks of a workflow.

use std::future::Future;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Clock, Item, Target};

/// What a workflow wants to happen next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Next<Read, Call> {
    /// Make these reads side by side, and then decide again. Reads need no claim, and no commit comes before them.
    Observe(Vec<Read>),
    /// Make a call that must not be repeated blindly. The state, which must record this intent, is committed first.
    Act(Call),
    /// Nothing can be done before this time.
    Wait(Timestamp),
    /// Nothing can be done until the state is updated from outside.
    Idle,
}

/// A read that had no answer by the step's deadline, and was dropped. Any effect of it may or may not have happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no answer came before the step's deadline")]
pub struct TimedOut;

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

/// A state machine that the engine drives to its end. `examples/certificate.rs` is a small one.
///
/// # Guarantees
/// - A call is made only after the state that intends it is committed, and at most once for that commit.
/// - [`decide`](Self::decide) is never committed while an earlier call may still be sent. So an intent that
///   it finds in the state has lost its outcome: the call may or may not have been made.
/// - Items are stored if and only if the state that they came with is.
/// - The reads of a step share one deadline, [`Timing::reads`](crate::Timing::reads). A step that reaches it still
///   decides and commits, so slow reads cannot keep a run from recording anything.
///
/// # Assumptions
/// - `decide`, `absorb` and `record` are pure. Their work is thrown away whenever another write comes first.
/// - [`observe`](Self::observe) only reads, or else makes **idempotent effects**, such as inserting an item under a
///   fixed id, or submitting a request that carries its own id. These have none of a call's guarantees. One may be
///   made any number of times, by several workers at once, by a worker that has been overtaken, and for a state that
///   is never committed. An effect that depends on a change of state must wait until that change is committed.
pub trait Workflow: Send + Sync {
    /// The newest format of [`State`](Self::State) that this build reads. A newer checkpoint is left untouched.
    const VERSION: u32 = 1;

    /// Everything that must survive a crash.
    type State: Serialize + DeserializeOwned + Default + Send + Sync;
    /// What has been observed during this step. It is never stored.
    type View: Default + Send;
    /// A question for the world, or an idempotent effect.
    type Read: Send + Sync;
    /// The answer to a read. A failure is an answer too.
    type Observation: Send;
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

    /// Makes one read. The future is dropped if it has not finished by the deadline.
    fn observe(&self, read: &Self::Read) -> impl Future<Output = Self::Observation> + Send;

    /// Puts an answer in the view. The answers of one [`Next::Observe`] come in the order of its reads.
    fn absorb(&self, view: &mut Self::View, read: Self::Read, answer: Result<Self::Observation, TimedOut>);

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
    fn span(&self, target: &Target, _state: &Self::State) -> tracing::Span {
        tracing::error_span!("step", %target)
    }

    /// Is given items once they are durable, so that the log never reports what was thrown away.
    fn committed(&self, _items: &[Item]) {}
}
