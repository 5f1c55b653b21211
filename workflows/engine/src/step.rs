//! One step: from a wake-up to the point where the run would have to wait.

use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use tracing::Instrument;

use crate::checkpoint::{Checkpoint, Claim};
use crate::engine::{MAX_RACES, Race};
use crate::{Engine, EngineError, Next, Permit, Target, TimedOut, Workflow, after};

/// After this long a step hands over to a fresh one. A function that times out restarts the whole handler.
const STEP_BUDGET: Duration = Duration::from_secs(20);

/// Why a step is being asked for.
#[derive(Clone, Copy, Debug)]
pub enum Trigger<'a> {
    /// The wake-up with this id has arrived.
    WakeUp(&'a str),
    /// A message has come again, so the worker that had it may have died before it sent the next wake-up.
    Redelivery,
    /// A process that drives runs itself is polling.
    Poll,
}

/// A call that has been made, and whose outcome is not yet durable.
struct Unrecorded<O> {
    claim: Claim,
    outcome: O,
}

/// How far one revision of the checkpoint got.
enum Attempt {
    Ended(Option<Timestamp>),
    Overtaken,
}

impl<W: Workflow> Engine<W> {
    /// Advances a target if it is due, and returns when it next will be.
    ///
    /// Any number of workers may step one target at once. Only the winner of a commit schedules a wake-up,
    /// and a trigger that finds nothing due schedules none, so duplicates die out.
    pub async fn step(
        &self,
        target: &Target,
        trigger: Trigger<'_>,
    ) -> Result<Option<Timestamp>, EngineError> {
        let stop_by = after(self.clock.now(), STEP_BUDGET);
        let mut unrecorded: Option<Unrecorded<W::Outcome>> = None;
        for _ in 0..MAX_RACES {
            let checkpoint = self.load(target).await?;
            // An outcome whose claim has been taken over is dropped: a late worker cannot commit.
            if unrecorded.take_if(|call| checkpoint.claim.as_ref() != Some(&call.claim)).is_some() {
                tracing::warn!(%target, "another worker has taken over during a call, which may have landed late");
            }
            if unrecorded.is_none() && !self.is_due(&checkpoint, trigger) {
                if matches!(trigger, Trigger::Redelivery) {
                    self.schedule_wake_up(target, &checkpoint).await;
                }
                return Ok(checkpoint.wake.map(|wake| wake.at));
            }
            if let Attempt::Ended(next) = self.advance(target, checkpoint, &mut unrecorded, stop_by).await? {
                return Ok(next);
            }
        }
        Err(EngineError::Contended(target.clone()))
    }

    fn is_due(&self, checkpoint: &Checkpoint<W::State>, trigger: Trigger<'_>) -> bool {
        let Some(wake) = &checkpoint.wake else { return false };
        wake.at <= self.clock.now()
            || match &checkpoint.claim {
                Some(claim) => self.store.is_gone(&claim.worker),
                // The broker's clock may be ahead of ours, and this is the only wake-up that will come.
                None => matches!(trigger, Trigger::WakeUp(id) if id == wake.id),
            }
    }

    /// Decides, observes and acts until the workflow has to wait or another write comes first.
    async fn advance(
        &self,
        target: &Target,
        mut checkpoint: Checkpoint<W::State>,
        unrecorded: &mut Option<Unrecorded<W::Outcome>>,
        stop_by: Timestamp,
    ) -> Result<Attempt, EngineError> {
        let workflow = &self.workflow;
        let mut view = W::View::default();
        let read_by = after(self.clock.now(), self.timing.reads);
        let stale_at = after(read_by, self.timing.reads / 5);
        let mut items = Vec::new();
        loop {
            let now = self.clock.now();
            if now > stale_at {
                return Ok(Attempt::Overtaken);
            }
            checkpoint.claim = None;
            if let Some(call) = unrecorded {
                workflow.record(&mut checkpoint.state, &mut view, &mut items, &call.outcome, now);
            }
            // Only a step that has made a call hands over, so that a run whose reads are slow still gets to make one.
            let next = if unrecorded.is_some() && now > stop_by {
                Next::Wait(now)
            } else {
                match workflow.decide(&mut checkpoint.state, &mut view, &mut items, now) {
                    Next::Observe(_) if now >= read_by => Next::Wait(now),
                    next => next,
                }
            };
            let span = workflow.span(target, &checkpoint.state);

            checkpoint.wake = match &next {
                Next::Observe(_) => Some(self.wake_at(now)),
                Next::Act(_) => Some(self.wake_at(after(now, self.timing.claim))),
                Next::Wait(time) => Some(self.wake_at(*time)),
                Next::Idle => None,
            };
            if matches!(next, Next::Act(_)) {
                checkpoint.claim = Some(Claim { id: self.fresh_id(), worker: self.store.worker().clone() });
            }
            // A read can be repeated, so it needs no commit, unless an outcome would be at risk while it ran.
            if !matches!(next, Next::Observe(_)) || unrecorded.is_some() {
                let race = self.save(target, &mut checkpoint, &mut items).instrument(span.clone()).await?;
                if race == Race::Lost && !self.claim_landed(target, &mut checkpoint).await? {
                    return Ok(Attempt::Overtaken);
                }
                *unrecorded = None;
            }

            match (next, checkpoint.claim.clone()) {
                (Next::Observe(reads), _) => self.observe(reads, &mut view, read_by).instrument(span).await,
                (Next::Act(call), Some(claim)) => {
                    // A crash from here to the next commit leaves an intent that its finder must resolve.
                    let permit = Permit::new(&*self.clock, after(now, self.timing.claim / 4));
                    let outcome = workflow.act(call, permit).instrument(span).await;
                    *unrecorded = Some(Unrecorded { claim, outcome });
                }
                _ => {
                    self.schedule_wake_up(target, &checkpoint).instrument(span).await;
                    return Ok(Attempt::Ended(checkpoint.wake.map(|wake| wake.at)));
                }
            }
        }
    }

    async fn observe(&self, reads: Vec<W::Read>, view: &mut W::View, read_by: Timestamp) {
        let time_left = read_by.duration_since(self.clock.now()).try_into().unwrap_or_default();
        let answers = reads.iter().map(|read| tokio::time::timeout(time_left, self.workflow.observe(read)));
        let answers = join_all(answers.collect::<Vec<_>>()).await;
        for (read, answer) in reads.into_iter().zip(answers) {
            self.workflow.absorb(view, read, answer.map_err(|_| TimedOut));
        }
    }

    /// A commit that seems lost may have landed and been updated since. If it held a claim, we still do.
    async fn claim_landed(
        &self,
        target: &Target,
        checkpoint: &mut Checkpoint<W::State>,
    ) -> Result<bool, EngineError> {
        if checkpoint.claim.is_none() {
            return Ok(false);
        }
        let current = self.load(target).await?;
        let landed = current.claim == checkpoint.claim;
        if landed {
            *checkpoint = current;
        }
        Ok(landed)
    }
}
