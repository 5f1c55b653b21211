//! The Functions host: it hands messages and timers to workers, which treat them as the handler's routes do.

use std::cell::RefCell;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use rollset_compute::{
    Admission, Error, RequestMeta, Rollset, Sender, Sent, Source, images_in_events, target_of_any,
};
use rollset_engine::{EngineError, Target, Timing, Trigger, WakeUp, WorkerId, after};
use rollset_simulator::Delivery;
use rollset_spec::{AnyRequest, Origin};
use tokio::time::sleep;

use super::Shared;
use super::chaos::Trouble;
use super::process::Worker;
use crate::referee::Invocation;

pub const REQUESTS: &str = "deployments";
pub const DEAD_LETTERS: &str = "deployments/$deadletterqueue";

pub const SWEEP: Duration = Duration::from_mins(1);

/// How soon the embedded driver checks a claim again, in case its holder has died.
const CLAIM_CHECK: Duration = Duration::from_secs(4);

#[derive(Clone)]
enum Cause {
    Message(&'static str, Box<Delivery>),
    Sweep,
    Event(serde_json::Value),
    DriftCheck,
    ClaimCheck,
}

struct Task {
    cause: Cause,
    invocation: Invocation,
    settles: bool,
}

tokio::task_local! {
    static TASK: RefCell<Task>;
}

pub fn is_invocation() -> bool {
    TASK.try_with(|_| ()).is_ok()
}

pub fn is_sweep() -> bool {
    TASK.with(|task| matches!(task.borrow().cause, Cause::Sweep))
}

pub fn with_invocation<T>(read: impl FnOnce(&mut Invocation) -> T) -> Option<T> {
    TASK.try_with(|task| read(&mut task.borrow_mut().invocation)).ok()
}

/// Gives this invocation's trigger to another worker now, and leaves its message to come again.
pub fn repeat_this_message(shared: &Arc<Shared>) {
    let cause = TASK.with(|task| {
        task.borrow_mut().settles = false;
        task.borrow().cause.clone()
    });
    invoke(shared, cause, Duration::ZERO, false);
}

pub fn start_worker(shared: &Arc<Shared>) {
    let mut state = shared.state();
    state.workers_started += 1;
    let worker = Worker::start(shared, &format!("{}{}", state.worker_prefix, state.workers_started));
    state.workers.push(worker);
}

pub fn replace(shared: &Arc<Shared>, dead: &WorkerId) {
    shared.state().workers.retain(|worker| worker.process.name != *dead);
    start_worker(shared);
    if shared.state().knows_the_dead {
        invoke(shared, Cause::ClaimCheck, CLAIM_CHECK, false);
    }
}

/// An event whose invocation fails does not come again, which is worse than Event Grid would be.
pub fn announce(shared: &Arc<Shared>, event: &serde_json::Value) {
    deliver(shared, &Cause::Event(event.clone()));
}

pub fn tick(shared: &Arc<Shared>) {
    invoke(shared, Cause::DriftCheck, Duration::ZERO, false);
}

pub async fn run_sweeps(shared: Arc<Shared>) {
    loop {
        sleep(SWEEP).await;
        invoke(&shared, Cause::Sweep, Duration::ZERO, false);
    }
}

pub async fn run_queues(shared: Arc<Shared>) {
    loop {
        for queue in [REQUESTS, "steps"] {
            while let Some(delivery) = { shared.state().broker.receive(shared.now(), queue) } {
                deliver(&shared, &Cause::Message(queue, Box::new(delivery)));
            }
        }
        let next = shared.state().broker.next_event_at();
        let wait =
            next.map_or(Duration::from_hours(24), |next| next.duration_since(shared.now()).unsigned_abs());
        // The time-out is the broker's next event, which is as good a reason to look as a new message.
        tokio::time::timeout(wait, shared.posted.notified()).await.ok();
    }
}

fn deliver(shared: &Arc<Shared>, cause: &Cause) {
    let copies = 1 + usize::from(shared.state().chaos.strikes(Trouble::DuplicateMessage));
    for copy in 0..copies {
        let (delay, settles) = {
            let chaos = &mut shared.state().chaos;
            let delay =
                if chaos.strikes(Trouble::DelayMessage) { chaos.millis(1..100_000) } else { Duration::ZERO };
            (delay, copy == 0 && !chaos.strikes(Trouble::LoseSettlement))
        };
        invoke(shared, cause.clone(), delay, settles);
    }
}

fn invoke(shared: &Arc<Shared>, cause: Cause, delay: Duration, settles: bool) {
    let (worker, invocation) = {
        let state = &mut *shared.state();
        let worker = state.workers[state.chaos.random.usize(..state.workers.len())].clone();
        (worker, state.referee.invocation(shared.now()))
    };
    let task = RefCell::new(Task { cause: cause.clone(), invocation, settles });
    let process = worker.process.clone();
    process.spawn(TASK.scope(task, async move {
        let Worker { rollset, process, .. } = worker;
        sleep(delay).await;
        let Ok(outcome) = AssertUnwindSafe(handle(&rollset, &process.shared, &cause)).catch_unwind().await
        else {
            return process.state().referee.breach(1, "a worker panicked".to_owned());
        };
        if let Err(error) = &outcome {
            tracing::error!("the invocation failed: {error}");
        }
        let Cause::Message(queue, delivery) = cause else { return };
        let (now, mut state) = (process.shared.now(), process.state());
        if outcome.is_ok() && queue == REQUESTS {
            state.referee.acknowledged(delivery.message.id.as_ref().unwrap());
        }
        // A lock that has run out means that the message is with somebody else.
        match outcome {
            _ if !TASK.with(|task| task.borrow().settles) => None,
            Ok(()) => state.broker.complete(now, delivery.lock).ok(),
            Err(_) => state.broker.abandon(now, delivery.lock).ok(),
        };
        process.shared.posted.notify_one();
    }));
}

async fn handle(rollset: &Rollset, shared: &Shared, cause: &Cause) -> Result<(), Error> {
    match cause {
        Cause::Message(REQUESTS, delivery) => Box::pin(accept(rollset, delivery)).await?,
        Cause::Event(event) => {
            for image in images_in_events(event).unwrap() {
                rollset.image_published(&image).await?;
            }
        }
        Cause::DriftCheck => rollset.start_drift_scan().await?,
        Cause::Message(_, delivery) => {
            let wake_up: WakeUp = serde_json::from_slice(&delivery.message.body).unwrap();
            let trigger =
                if delivery.delivery_count > 1 { Trigger::Redelivery } else { Trigger::WakeUp(&wake_up.id) };
            step(rollset, &wake_up.target, trigger).await?;
        }
        Cause::Sweep => {
            rollset.sweep().await?;
            while let Some(letter) = { shared.state().broker.receive(shared.now(), DEAD_LETTERS) } {
                Box::pin(accept(rollset, &letter)).await?;
                let mut state = shared.state();
                state.referee.acknowledged(letter.message.id.as_ref().unwrap());
                state.broker.complete(shared.now(), letter.lock).ok();
            }
        }
        Cause::ClaimCheck => {
            for target in rollset.due(after(shared.now(), Timing::default().claim)).await? {
                step(rollset, &target, Trigger::Poll).await?;
            }
        }
    }
    Ok(())
}

async fn accept(rollset: &Rollset, delivery: &Delivery) -> Result<(), Error> {
    let Delivery { message, enqueued_at, sequence_number, delivery_count, .. } = delivery;
    let at = jiff::Timestamp::from_second(enqueued_at.as_second()).unwrap();
    let meta = RequestMeta {
        sender: Sender { source: Source::ServiceBus, actor: None, actor_verified: false },
        default_id: message.id.clone().unwrap(),
        sent: Some(Sent { at, sequence: Some(*sequence_number) }),
    };
    let requests = match rollset_spec::read_all(&message.body, Origin::Message) {
        Ok(requests) => requests,
        Err(problems) => {
            return rollset.reject_unreadable(&meta, message.body.len(), &problems.without_values()).await;
        }
    };
    for request in requests {
        let target = target_of_any(&request.target_id());
        let admission = match request {
            AnyRequest::Set(request) => rollset.accept(request, &meta).await?,
            AnyRequest::Campaign(request) => rollset.accept_campaign(&request, &meta).await?,
            AnyRequest::CampaignControl(request) => rollset.control_campaign(&request, &meta, false).await?,
        };
        if *delivery_count > 1 && matches!(admission, Admission::Known(_)) {
            step(rollset, &target, Trigger::Redelivery).await?;
        }
    }
    Ok(())
}

async fn step(rollset: &Rollset, target: &Target, trigger: Trigger<'_>) -> Result<(), EngineError> {
    with_invocation(|invocation| invocation.stepping = Some(target.clone()));
    let outcome = rollset.step(target, trigger).await;
    with_invocation(|invocation| invocation.stepping = None);
    match outcome {
        Err(error @ EngineError::Newer { .. }) => tracing::error!("{error}"),
        other => drop(other?),
    }
    Ok(())
}
