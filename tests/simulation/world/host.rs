//! The Functions host: it hands messages and timers to workers, which treat them as the handler's routes do.

use std::cell::RefCell;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use rollset_compute::{
    Admission, Error, RequestMeta, Rollset, Sender, Sent, Source, images_in_events, target_of, target_of_any,
};
use rollset_engine::{EngineError, Target, Timing, Trigger, WakeUp, WorkerId, after};
use rollset_simulator::Delivery;
use rollset_spec::{AnyRequest, Origin};
use tokio::time::sleep;

use super::Shared;
use super::chaos::Trouble;
use super::process::Worker;
use crate::referee::Visit;

pub const REQUESTS: &str = "deployments";
pub const DEAD_LETTERS: &str = "deployments/$deadletterqueue";

pub const SWEEP: Duration = Duration::from_mins(1);

/// How soon the embedded driver looks in on a claim, in case its holder has died.
const LOOK_IN: Duration = Duration::from_secs(4);

#[derive(Clone)]
enum Cause {
    Message(&'static str, Box<Delivery>),
    Sweep,
    Event(serde_json::Value),
    DriftCheck,
    LookIn,
}

struct Invocation {
    trigger: Cause,
    visit: Visit,
    settles: bool,
}

tokio::task_local! {
    static INVOCATION: RefCell<Invocation>;
}

pub fn is_invocation() -> bool {
    INVOCATION.try_with(|_| ()).is_ok()
}

pub fn is_sweep() -> bool {
    INVOCATION.with(|invocation| matches!(invocation.borrow().trigger, Cause::Sweep))
}

pub fn with_visit<T>(read: impl FnOnce(&mut Visit) -> T) -> Option<T> {
    INVOCATION.try_with(|invocation| read(&mut invocation.borrow_mut().visit)).ok()
}

/// Gives this invocation's trigger to another worker now, and leaves its message to come again.
pub fn repeat_this_message(shared: &Arc<Shared>) {
    let trigger = INVOCATION.with(|invocation| {
        invocation.borrow_mut().settles = false;
        invocation.borrow().trigger.clone()
    });
    invoke(shared, trigger, Duration::ZERO, false);
}

pub fn start_worker(shared: &Arc<Shared>) {
    let mut stage = shared.stage();
    stage.workers_started += 1;
    let worker = Worker::start(shared, &format!("{}{}", stage.worker_prefix, stage.workers_started));
    stage.workers.push(worker);
}

pub fn replace(shared: &Arc<Shared>, dead: &WorkerId) {
    shared.stage().workers.retain(|worker| worker.process.name != *dead);
    start_worker(shared);
    if shared.stage().knows_the_dead {
        invoke(shared, Cause::LookIn, LOOK_IN, false);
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
            while let Some(delivery) = { shared.stage().broker.receive(shared.now(), queue) } {
                deliver(&shared, &Cause::Message(queue, Box::new(delivery)));
            }
        }
        let next = shared.stage().broker.next_event_at();
        let wait =
            next.map_or(Duration::from_hours(24), |next| next.duration_since(shared.now()).unsigned_abs());
        // The time-out is the broker's next event, which is as good a reason to look as a new message.
        tokio::time::timeout(wait, shared.posted.notified()).await.ok();
    }
}

fn deliver(shared: &Arc<Shared>, trigger: &Cause) {
    let copies = 1 + usize::from(shared.stage().chaos.strikes(Trouble::DuplicateMessage));
    for copy in 0..copies {
        let (delay, settles) = {
            let chaos = &mut shared.stage().chaos;
            let delay =
                if chaos.strikes(Trouble::DelayMessage) { chaos.millis(1..100_000) } else { Duration::ZERO };
            (delay, copy == 0 && !chaos.strikes(Trouble::LoseSettlement))
        };
        invoke(shared, trigger.clone(), delay, settles);
    }
}

fn invoke(shared: &Arc<Shared>, trigger: Cause, delay: Duration, settles: bool) {
    let (worker, visit) = {
        let stage = &mut *shared.stage();
        let worker = stage.workers[stage.chaos.random.usize(..stage.workers.len())].clone();
        (worker, stage.referee.visit())
    };
    let invocation = RefCell::new(Invocation { trigger: trigger.clone(), visit, settles });
    let process = worker.process.clone();
    process.spawn(INVOCATION.scope(invocation, async move {
        let Worker { rollset, process, .. } = worker;
        sleep(delay).await;
        let Ok(outcome) = AssertUnwindSafe(handle(&rollset, &process.shared, &trigger)).catch_unwind().await
        else {
            return process.stage().referee.breach(1, "a worker panicked".to_owned());
        };
        if let Err(error) = &outcome {
            tracing::error!("the invocation failed: {error}");
        }
        let Cause::Message(queue, delivery) = trigger else { return };
        let (now, mut stage) = (process.shared.now(), process.stage());
        if outcome.is_ok() && queue == REQUESTS {
            stage.referee.acknowledged(delivery.message.id.as_ref().unwrap());
        }
        // A lock that has run out means that the message is with somebody else.
        match outcome {
            _ if !INVOCATION.with(|invocation| invocation.borrow().settles) => None,
            Ok(()) => stage.broker.complete(now, delivery.lock).ok(),
            Err(_) => stage.broker.abandon(now, delivery.lock).ok(),
        };
        process.shared.posted.notify_one();
    }));
}

async fn handle(rollset: &Rollset, shared: &Shared, trigger: &Cause) -> Result<(), Error> {
    match trigger {
        Cause::Message(REQUESTS, delivery) => take_in(rollset, delivery).await?,
        Cause::Event(event) => {
            for image in images_in_events(event).unwrap() {
                rollset.image_published(&image).await?;
            }
        }
        Cause::DriftCheck => rollset.start_drift_scan().await?,
        Cause::Message(_, delivery) => {
            let wake_up: WakeUp = serde_json::from_slice(&delivery.message.body).unwrap();
            let prompt =
                if delivery.delivery_count > 1 { Trigger::Redelivery } else { Trigger::WakeUp(&wake_up.id) };
            step(rollset, &wake_up.target, prompt).await?;
        }
        Cause::Sweep => {
            rollset.sweep().await?;
            while let Some(letter) = { shared.stage().broker.receive(shared.now(), DEAD_LETTERS) } {
                take_in(rollset, &letter).await?;
                let mut stage = shared.stage();
                stage.referee.acknowledged(letter.message.id.as_ref().unwrap());
                stage.broker.complete(shared.now(), letter.lock).ok();
            }
        }
        Cause::LookIn => {
            for target in rollset.due(after(shared.now(), Timing::default().claim)).await? {
                step(rollset, &target, Trigger::Poll).await?;
            }
        }
    }
    Ok(())
}

async fn take_in(rollset: &Rollset, delivery: &Delivery) -> Result<(), Error> {
    let Delivery { message, enqueued_at, sequence_number, delivery_count, .. } = delivery;
    let at = jiff::Timestamp::from_second(enqueued_at.as_second()).unwrap();
    let arrival = RequestMeta {
        sender: Sender { source: Source::ServiceBus, actor: None, actor_verified: false },
        default_id: message.id.clone().unwrap(),
        sent: Some(Sent { at, sequence: Some(*sequence_number) }),
    };
    let asks = match rollset_spec::read_all(&message.body, Origin::Message) {
        Ok(asks) => asks,
        Err(problems) => {
            return rollset.reject_unreadable(&arrival, message.body.len(), &problems.without_values()).await;
        }
    };
    for ask in asks {
        let (target, admission) = match ask {
            AnyRequest::Set(request) => {
                (target_of(&request.target), rollset.accept(request, &arrival).await?)
            }
            AnyRequest::Campaign(request) => {
                let target = target_of_any(&(&request.target).into());
                (target, rollset.control_campaign(&request, &arrival, false).await?)
            }
        };
        if *delivery_count > 1 && matches!(admission, Admission::Known(_)) {
            step(rollset, &target, Trigger::Redelivery).await?;
        }
    }
    Ok(())
}

async fn step(rollset: &Rollset, target: &Target, prompt: Trigger<'_>) -> Result<(), EngineError> {
    with_visit(|visit| visit.stepping = Some(target.clone()));
    let outcome = rollset.step(target, prompt).await;
    with_visit(|visit| visit.stepping = None);
    match outcome {
        Err(error @ EngineError::Newer { .. }) => tracing::error!("{error}"),
        other => drop(other?),
    }
    Ok(())
}
