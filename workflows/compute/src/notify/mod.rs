//! Notifications of each change of a run's state: at least once, and in order for a target.
//!
//! Each set or campaign has a notifier, with a checkpoint and steps of its own, so that no receiver can hold up a run.
//! The run only hands over how far its history goes. A message is sent under a claim, which keeps a second worker from
//! overtaking it.

mod message;
mod send;
pub(crate) mod state;

use std::convert::Infallible;
use std::sync::Arc;

use futures::future::join_all;
use jiff::Timestamp;
use rollset_engine::{Engine, Item, Next, Permit, StateUpdate, TimedOut, Workflow};
use rollset_spec::TargetId;

pub(crate) use self::state::Handover;
use self::state::{Delivery, NotifierState};
use crate::run::{Config, Delivered, NEWEST_FORMAT, notifier_of, target_of_any};

pub(crate) struct Notifier {
    pub config: Arc<Config>,
}

impl Handover {
    /// An idempotent effect. A store that fails is no reason for the run to stop, so the answer is only how far it got.
    pub async fn make(&self, notifier: &Engine<Notifier>) -> Delivered {
        let take = |state: &mut NotifierState, _, _| {
            if state.take(self) { StateUpdate::Commit(Vec::new(), ()) } else { StateUpdate::Unchanged(()) }
        };
        match notifier.update(&notifier_of(&target_of_any(&self.source)), None, take).await {
            Ok(()) => Delivered { through: self.through, was_refused: false },
            Err(error) => {
                tracing::warn!("notifications could not be queued, and will be tried again: {error}");
                Self::FAILED
            }
        }
    }
}

impl Workflow for Notifier {
    const VERSION: u32 = NEWEST_FORMAT;

    type State = NotifierState;
    type View = ();
    type Read = Infallible;
    type Observation = Infallible;
    type Call = (TargetId, Vec<Delivery>);
    type Outcome = Vec<(Delivery, Delivered)>;

    fn decide(
        &self,
        state: &mut NotifierState,
        (): &mut (),
        _: &mut Vec<Item>,
        now: Timestamp,
    ) -> Next<Infallible, Self::Call> {
        // Only a process that has the setting can deliver to it.
        let can_send = |it: &&Delivery| it.receiver.is_some() || self.config.webhooks.has_notify_url();
        let waiting = state.deliveries.iter().filter(can_send).filter_map(|it| Some((it.due(now)?, it)));
        let due: Vec<_> = waiting.clone().filter(|(at, _)| *at <= now).map(|(_, it)| it.clone()).collect();
        match &state.source {
            Some(source) if !due.is_empty() => Next::Act((source.clone(), due)),
            _ => waiting.map(|(at, _)| at).min().map_or(Next::Idle, Next::Wait),
        }
    }

    async fn observe(&self, read: &Infallible) -> Infallible {
        *read
    }

    fn absorb(&self, (): &mut (), read: Infallible, _: Result<Infallible, TimedOut>) {
        match read {}
    }

    async fn act(&self, (source, due): Self::Call, permit: Permit<'_>) -> Self::Outcome {
        let attempts = due.iter().map(|delivery| self.send_next(&source, delivery, permit));
        let attempts = join_all(attempts.collect::<Vec<_>>()).await;
        due.into_iter().zip(attempts).collect()
    }

    fn record(
        &self,
        state: &mut NotifierState,
        (): &mut (),
        _: &mut Vec<Item>,
        outcome: &Self::Outcome,
        now: Timestamp,
    ) {
        for (sent, attempt) in outcome {
            state.record(sent.receiver.as_ref(), *attempt, now);
        }
    }
}
