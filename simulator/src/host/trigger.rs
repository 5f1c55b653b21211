//! Queue and timer triggers.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::app::{Function, QueueTrigger, TimerTrigger};
use super::{Context, Outcome, envelope};
use crate::{Delivery, LockToken, time};

/// Feeds one handler from one queue, up to `maxConcurrentCalls` messages at a time.
pub(super) async fn pump(
    context: Arc<Context>,
    handler: usize,
    function: Arc<Function>,
    queue: QueueTrigger,
) {
    let mut running = JoinSet::new();
    loop {
        while running.try_join_next().is_some() {}
        if running.len() >= context.config.max_concurrent_calls {
            running.join_next().await;
        }
        let Ok(process) = context.handlers[handler].ready().await else { break };
        // Made before looking, so that a message sent in between is not missed.
        let changed = context.services.broker_changed.notified();
        let (delivery, idle) = context.services.with_broker_quietly(|broker, now| {
            (broker.receive(now, &queue.name), broker.next_event_at().map(|next| time::between(now, next)))
        });
        let Some(delivery) = delivery else {
            timeout(idle.unwrap_or(Duration::MAX), changed).await.ok();
            continue;
        };
        let envelope = envelope::message(&function, &queue, &delivery);
        let (context, function) = (Arc::clone(&context), Arc::clone(&function));
        running.spawn(async move {
            let (outcome, _) = tokio::select! {
                invoked = context.invoke(process, &function, &envelope) => invoked,
                never = keep_locked(&context, delivery.lock) => match never {},
            };
            settle(&context, &delivery, &outcome);
        });
        // Lets the other handlers' pumps have their share of a burst.
        tokio::task::yield_now().await;
    }
    running.join_all().await;
}

fn settle(context: &Context, delivery: &Delivery, outcome: &Outcome) {
    let settled = context.services.with_broker(|broker, now| match outcome {
        Outcome::Succeeded if context.config.auto_complete => broker.complete(now, delivery.lock),
        // A custom handler has no way to complete a message itself, so the lock runs out.
        Outcome::Succeeded => Ok(()),
        _ => broker.abandon(now, delivery.lock),
    });
    if let Err(error) = settled {
        tracing::debug!(%error, id = delivery.message.id, "the message will be delivered again");
    }
}

/// Renews the lock until `maxAutoLockRenewalDuration` has passed.
async fn keep_locked(context: &Context, lock: LockToken) -> std::convert::Infallible {
    let started = Instant::now();
    loop {
        sleep(context.services.with_broker_quietly(|broker, _| broker.lock_duration()) / 2).await;
        let renewable = started.elapsed() < context.config.max_lock_renewal;
        if !renewable || context.services.with_broker_quietly(|broker, now| broker.renew(now, lock)).is_err()
        {
            return std::future::pending().await;
        }
    }
}

/// Runs a timer function on one handler at a time. A tick never overlaps the one before.
pub(super) async fn tick(context: Arc<Context>, function: Arc<Function>, timer: TimerTrigger) {
    let (settings, TimerTrigger { schedule, run_on_startup }) = (&context.settings, timer);
    let period = settings.timer_periods.get(&function.name).copied().or(settings.timer_period);
    let mut last = None;
    loop {
        let now = Timestamp::now();
        let due = match period {
            _ if run_on_startup && last.is_none() => now,
            Some(period) => time::after(now, period),
            None => match schedule.find_next_occurrence(&now.to_zoned_datetime(TimeZone::UTC), false) {
                Ok(next) => next.timestamp(),
                Err(_) => return,
            },
        };
        sleep(time::between(now, due)).await;
        let Ok(process) = context.any_ready().await else { return };
        context.invoke(process, &function, &envelope::tick(&function, last, due)).await;
        last = Some(due);
    }
}
