//! A surge's writes. Each is recorded before it is sent, and what it did is read from the set, whatever its reply was.

use std::time::Duration;

use rollset_spec::{CountOrPercent, Live, Orchestration, update_capacity};

use super::{autoscale_limit, capacity_of};
use crate::deployment::scale_set::wait::{MAX_WRITES, wait_until_idle};
use crate::deployment::surge::{Arrivals, Pending, Purpose, Surge, extra_instances};
use crate::deployment::{Context, InstanceListing, Observations, PhaseResult, Read, Transition};
use crate::ports::{ArmError, Batch, Instance, Write, name_instances};
use crate::run::{Event, LONGEST_OPERATION, OperationState, PortError, Stop, Waiting};

const ADDING: &str = "adding the extra instances";
pub(super) const DELETING: &str = "deleting the extra instances";

/// How often a write that takes capacity away is made before a person is needed.
const MAX_TRIES: u8 = 5;

/// How long the spare instances of overprovisioning are given to go.
const LONGEST_OVERPROVISIONING: Duration = Duration::from_mins(10);

/// A transition, or `None` if the surge has nothing more to do and the run may go on.
pub(super) type Step = Result<Option<Transition>, Read>;

fn set_capacity(live: &Live, capacity: usize) -> Write {
    Write::Update(update_capacity(capacity as u64), live.etag().map(str::to_owned))
}

pub(super) fn halt(reason: String) -> Transition {
    Transition::Stop(Stop::Halted(reason))
}

impl Purpose {
    fn doing(&self) -> &'static str {
        if let Self::Add(_) = self { ADDING } else { DELETING }
    }
}

fn intend(cx: &mut Context<'_>, purpose: Purpose, write: Write) -> Transition {
    let surge = cx.set.surge.get_or_insert_default();
    if !matches!(purpose, Purpose::Add(_)) {
        if surge.tries >= MAX_TRIES {
            return halt(format!(
                "{MAX_TRIES} tries at {DELETING} have had no effect. See the set's activity log, then `resume`."
            ));
        }
        surge.tries += 1;
    }
    let operation = OperationState::Intended;
    surge.pending = Some(Pending { purpose, sent_at: cx.now, operation, overprovisioned_since: None });
    surge.short_since = None;
    Transition::Call(write)
}

/// Raises the capacity until the set has `wanted` extra instances, or as many as its autoscale setting allows.
pub(crate) fn add(cx: &mut Context<'_>, observed: &Observations, live: &Live, wanted: usize) -> PhaseResult {
    let (listing, capacity) = (observed.listing(live.orchestration())?, capacity_of(live));
    let ceiling = observed.autoscale_maximum(capacity)?;
    if let Some(wait) = wait_until_idle(cx, live) {
        return Ok(wait);
    } else if cx.progress.writes >= MAX_WRITES {
        return Ok(halt(format!(
            "{MAX_WRITES} writes have not given the set its extra instances. See its activity log, then `resume`."
        )));
    }
    let held =
        cx.set.surge.as_ref().map(|surge| surge.spare(&listing.instances, capacity)).unwrap_or_default();
    let lacking = wanted.saturating_sub(held.len());
    let count = ceiling.map_or(lacking, |maximum| lacking.min(maximum - capacity));
    if count < lacking {
        cx.record.warn(autoscale_limit(held.len() + count));
    }
    if count == 0 {
        cx.progress.has_surged = true;
        return Ok(Transition::Checkpoint(Waiting::Azure));
    }
    cx.set.surge = Some(Surge::new(listing, capacity, &held));
    cx.add_history(Event::Surge, format!("adding {}", extra_instances(count)));
    Ok(intend(
        cx,
        Purpose::Add(Arrivals::expect(count, listing, cx.now)),
        set_capacity(live, capacity + count),
    ))
}

/// Records the reply to a surge's write, if that is the call which was last intended.
///
/// `None` if it is not, and otherwise whether the run may go on.
pub(crate) fn record(
    cx: &mut Context<'_>,
    reply: &Result<OperationState, &PortError>,
) -> Option<Result<(), Stop>> {
    let surge = cx.set.surge.as_mut()?;
    let pending = surge.pending.as_mut().filter(|it| it.operation == OperationState::Intended)?;
    let is_adding = matches!(pending.purpose, Purpose::Add(_));
    match reply {
        Ok(operation) => {
            pending.operation = operation.clone();
            // A worker may have been frozen for minutes before it sent the write.
            if let Purpose::Add(arrivals) = &mut pending.purpose {
                arrivals.until = cx.now;
            }
            cx.progress.writes += u32::from(is_adding);
            Some(Ok(()))
        }
        Err(refusal) => {
            surge.tries = surge.tries.saturating_sub(1);
            // Capacity that no instance fills is still to be taken back.
            pending.operation = OperationState::Ended { error: None };
            surge.pending.take_if(|it| {
                !matches!(it.purpose, Purpose::Trim { .. } | Purpose::Delete { cause: Some(_), .. })
            });
            forget_if_empty(cx);
            Some(if is_adding {
                back_off_from_adding(cx, refusal)
            } else {
                cx.back_off(DELETING, refusal).map_err(Stop::into_halt)
            })
        }
    }
}

/// Tries again later, or halts. A rollback that has a budget of its own does without the extra instances.
fn back_off_from_adding(cx: &mut Context<'_>, error: &PortError) -> Result<(), Stop> {
    let Err(stop) = cx.back_off(ADDING, error) else { return Ok(()) };
    if cx.is_undoing && cx.rollout.max_unavailable != CountOrPercent::NONE {
        cx.record.warn(format!("the rollback went on without a surge, after {error}"));
        cx.progress.has_surged = true;
        return Ok(());
    }
    let way = if cx.is_undoing { "run `rollback" } else { "ask again with `--max-surge 0" };
    let reason = stop.into_halt().into_reason().unwrap_or_default();
    Err(Stop::Halted(format!("{reason} To do without a surge, {way} --max-unavailable 1`.")))
}

pub(super) fn forget_if_empty(cx: &mut Context<'_>) {
    cx.set.surge.take_if(|surge| surge.extras.is_empty() && surge.pending.is_none());
    cx.record.counts.extra = cx.set.extra_instances();
}

/// Sees the surge's last write to its end, and takes in what it has done.
pub(crate) fn settle(cx: &mut Context<'_>, observed: &mut Observations) -> Step {
    let Some(pending) = cx.set.surge.as_mut().and_then(|surge| surge.pending.as_mut()) else {
        return Ok(None);
    };
    if pending.operation == OperationState::Intended {
        pending.operation = OperationState::Lost { since: pending.sent_at };
    }
    let was_due = pending.operation.next_poll().is_some_and(|at| at <= cx.now);
    observed.poll([&mut pending.operation], cx.poll, cx.now)?;
    if let (Purpose::Add(arrivals), Some(_), true) =
        (&mut pending.purpose, pending.operation.next_poll(), was_due)
    {
        arrivals.until = cx.now;
    }
    let Pending { purpose, sent_at, operation, .. } = pending.clone();
    let doing = purpose.doing();
    match operation {
        OperationState::Polling { at, .. } if !cx.has_passed(sent_at, LONGEST_OPERATION) => {
            return Ok(Some(Transition::Wait(Waiting::Write { doing }, at)));
        }
        OperationState::Lost { since } if !cx.has_passed(since, cx.poll.grace_period()) => {
            return Ok(Some(cx.wait(Waiting::LostWrite { doing })));
        }
        _ => {}
    }
    let Some(live) = observed.set()? else {
        cx.set.surge = None;
        return Ok(None);
    };
    let listing = observed.listing(live.orchestration())?;
    if let Some(wait) = wait_until_idle(cx, live).or_else(|| wait_for_count(cx, live, listing)) {
        return Ok(Some(wait));
    }

    cx.note_health(listing);
    let error = if let OperationState::Ended { error } = &operation { error.clone() } else { None };
    let has_succeeded = operation.has_ended() && error.is_none();
    let (unfilled, cause) = match purpose {
        Purpose::Add(arrivals) => {
            let arrived = arrivals.find(&listing.instances, sent_at);
            let found = take_in_arrivals(cx, live, listing, arrived, arrivals.count, has_succeeded);
            let failed: Vec<_> = found.iter().copied().filter(|instance| instance.has_failed()).collect();
            // The error of a guest is that instance's, and the rollout judges it.
            let cause = error.filter(|it| !it.is_of_guest() && found.len() - failed.len() < arrivals.count);
            // An autoscaler may have taken them away again at once, and has the last word.
            cx.progress.has_surged = cause.is_none() && (!found.is_empty() || operation.has_ended());
            match cause.clone().and_then(|cause| delete(cx, &failed, Some(cause))) {
                Some(transition) => return Ok(Some(transition)),
                None => (arrivals.count - found.len(), cause),
            }
        }
        Purpose::Delete { mut instances, cause } => {
            let is_listed = |vm: &_| listing.instances.iter().any(|instance| instance.vm_id == *vm);
            instances.retain(|vm| !is_listed(vm));
            // Where the outcome is in doubt, an instance that one listing lacks may yet be there.
            let surge = cx.set.surge.get_or_insert_default();
            if has_succeeded || surge.filled(listing) == capacity_of(live) {
                surge.extras.retain(|vm| !instances.contains(vm));
            }
            for vm in &instances {
                cx.set.ledger.forget(vm);
            }
            let unfilled = match live.orchestration() {
                // The write that made these may have made fewer than it asked for, too.
                _ if cause.is_some() => capacity_of(live),
                // Whether a deletion lowers the capacity of a Flexible set is unconfirmed.
                Orchestration::Flexible => instances.len(),
                Orchestration::Uniform => 0,
            };
            (unfilled, cause)
        }
        Purpose::Trim { floor, cause } => (capacity_of(live).saturating_sub(floor), cause),
    };
    Ok(Some(trim(cx, live, listing, unfilled, cause)))
}

/// Waits while the listing does not match the capacity: for overprovisioning to end, or for a second listing.
fn wait_for_count(cx: &mut Context<'_>, live: &Live, listing: &InstanceListing) -> Option<Transition> {
    let (surge, capacity) = (cx.set.surge.as_mut()?, capacity_of(live));
    if let Some(since) = surge.note_shortfall(listing, capacity, cx.now) {
        return (!cx.has_passed(since, cx.poll.interval / 2)).then(|| cx.wait(Waiting::SecondListing));
    }
    let is_overprovisioned =
        |it: &&mut Pending| listing.instances.len() > capacity && matches!(it.purpose, Purpose::Add(_));
    let since =
        *surge.pending.as_mut().filter(is_overprovisioned)?.overprovisioned_since.get_or_insert(cx.now);
    (!cx.has_passed(since, LONGEST_OVERPROVISIONING)).then(|| cx.wait(Waiting::Write { doing: ADDING }))
}

/// Makes extra instances of no more of `arrived` than were asked for. Unless the write is known to have
/// succeeded they may be a repair's, and count only as far as the capacity has risen.
fn take_in_arrivals<'a>(
    cx: &mut Context<'_>,
    live: &Live,
    listing: &InstanceListing,
    mut arrived: Vec<&'a Instance>,
    asked: usize,
    has_succeeded: bool,
) -> Vec<&'a Instance> {
    arrived.truncate(asked);
    cx.set.ledger.admit(&listing.instances);
    for instance in &arrived {
        cx.set.ledger.expect_health(instance);
    }
    let surge = cx.set.surge.get_or_insert_default();
    let held = surge.spare(&listing.instances, usize::MAX).len();
    if !has_succeeded {
        arrived.truncate(capacity_of(live).saturating_sub(surge.base + held));
    }
    surge.extras.extend(arrived.iter().map(|instance| instance.vm_id.clone()));
    if arrived.len() < asked
        && surge.filled(listing).min(capacity_of(live)) > surge.base + held + arrived.len()
    {
        let warning = "the set has gained instances that were not made at the time of the surge's write. They stay, so see \
            whether its capacity is what you want";
        cx.record.warn(warning.to_owned());
    }
    arrived
}

/// Takes back up to `unfilled` of the capacity that no instance fills, or else the next write of the model would fill it
/// with instances that nobody deletes. Only then does the run back off from `cause`, or halt for it.
fn trim(
    cx: &mut Context<'_>,
    live: &Live,
    listing: &InstanceListing,
    unfilled: usize,
    cause: Option<ArmError>,
) -> Transition {
    let (surge, capacity) = (cx.set.surge.get_or_insert_default(), capacity_of(live));
    let floor = capacity.saturating_sub(unfilled).max(surge.filled(listing)).max(surge.base);
    if floor < capacity {
        return intend(cx, Purpose::Trim { floor, cause }, set_capacity(live, floor));
    }
    surge.pending = None;
    forget_if_empty(cx);
    match cause.map(|error| back_off_from_adding(cx, &error.into())) {
        Some(Err(stop)) => Transition::Stop(stop),
        _ => Transition::Checkpoint(Waiting::Azure),
    }
}

/// Deletes these extra instances, if there are any.
pub(super) fn delete(
    cx: &mut Context<'_>,
    extras: &[&Instance],
    cause: Option<ArmError>,
) -> Option<Transition> {
    let batch = Batch::new(extras.iter().map(|instance| instance.id.clone()).collect())?;
    let detail = format!("deleting the extra {}", name_instances(batch.instances()));
    let instances = extras.iter().map(|instance| instance.vm_id.clone()).collect();
    let transition = intend(cx, Purpose::Delete { instances, cause }, Write::DeleteInstances(batch));
    if matches!(transition, Transition::Call(_)) {
        cx.add_history(Event::Surge, detail);
    }
    Some(transition)
}
