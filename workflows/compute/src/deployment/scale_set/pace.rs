//! When a roll looks at a set whose listing takes several pages, and at which instances.
//!
//! A large set can be listed only now and then. In between, the instances in flight are read one by one, each when its
//! work is likely to have ended.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::after;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::roll::Roll;
use crate::deployment::Context;
use crate::deployment::listing_pace::ListingPace;
use crate::ports::{Instance, InstanceAction, InstanceId, VmId};
use crate::rollout::{InstancePhase, Lookahead};
use crate::run::PollPolicy;

/// More than ARM would let one step read. So many instances wait for the next listing.
const MAX_SINGLE_READS: usize = 400;

/// What a step is to read.
pub(super) enum Look {
    Nothing,
    Instances(Vec<InstanceId>),
    Listing,
}

/// When the instances in flight are likely to finish, by the quickest that this roll has seen. This is a stored format.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Forecast {
    /// The seconds that an update took, if it made a new disk. Those of other updates vary too much to go by.
    update: Option<u64>,
    reimage: Option<u64>,
    /// The seconds from a new disk until the instance was seen healthy.
    recovery: Option<u64>,
    /// The most seconds after a new disk at which an instance was seen not to be healthy yet.
    too_soon: Option<u64>,
    /// For a long listing: each instance in progress, and when it is next worth reading.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    due: BTreeMap<VmId, (InstanceId, i64)>,
    /// Whether the roll has yet to list the set, or has since read only some instances, so that no stage can end.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    lacks_listing: bool,
}

fn seconds(from: Option<Timestamp>, to: Option<Timestamp>) -> Option<u64> {
    u64::try_from(to?.duration_since(from?).as_secs()).ok()
}

fn keep_least(least: &mut Option<u64>, sample: Option<u64>) {
    *least = least.iter().copied().chain(sample).min();
}

impl Forecast {
    pub fn new() -> Self {
        Self { lacks_listing: true, ..Self::default() }
    }

    /// Takes in a call that has given the instance a new disk.
    pub fn note_disk(&mut self, action: InstanceAction, sent_at: Timestamp, instance: &Instance) {
        let least = if action == InstanceAction::Update { &mut self.update } else { &mut self.reimage };
        keep_least(least, seconds(Some(sent_at), instance.markers.provisioned_at));
    }

    /// Takes in the health of an instance that is recovering on a new disk.
    pub fn note_health(&mut self, instance: &Instance, is_healthy: bool, now: Timestamp) {
        let elapsed = seconds(instance.markers.provisioned_at, Some(now));
        if is_healthy {
            keep_least(&mut self.recovery, elapsed);
        } else {
            self.too_soon = self.too_soon.max(elapsed);
        }
    }

    /// Halfway between the two bounds, so that each look narrows them.
    fn recovery(&self) -> Option<Duration> {
        let longest = self.recovery?;
        Some(Duration::from_secs(longest + self.too_soon.unwrap_or(0).min(longest) + 1) / 2)
    }

    pub fn id_of(&self, vm: &VmId) -> Option<&InstanceId> {
        self.due.get(vm).map(|(id, _)| id)
    }
}

impl Roll {
    /// The soonest that an instance in progress is likely to need anything, if the roll can tell.
    fn likely_end(&self, instance: &Instance, now: Timestamp) -> Option<Timestamp> {
        let disk_at = match (self.progress.phase(&instance.vm_id)?, self.call_of(&instance.vm_id)) {
            (_, Some(call)) => {
                let work = if call.action == InstanceAction::Update {
                    self.forecast.update
                } else {
                    self.forecast.reimage
                };
                let ends_at = after(call.sent_at, Duration::from_secs(work?));
                if instance.is_busy() { ends_at.max(now) } else { ends_at }
            }
            (InstancePhase::Recovering { after: InstanceAction::Reimage, .. }, _) => {
                instance.markers.provisioned_at?
            }
            _ => return None,
        };
        Some(after(disk_at, self.forecast.recovery().unwrap_or_default()))
    }

    /// When the next full listing is due, for a set with a long one.
    fn next_listing(&self, pace: ListingPace, poll: PollPolicy) -> Timestamp {
        let wanted = match self.progress.lookahead() {
            _ if self.progress.is_idle() && self.forecast.lacks_listing => pace.ready_at,
            // The allowance is saved for the listing that ends the stage.
            Lookahead::Finished if !self.progress.is_idle() => pace.oldest(poll),
            _ => pace.steady_at,
        };
        wanted.max(pace.ready_at)
    }

    pub(super) fn choose_look(&mut self, cx: &Context<'_>) -> Look {
        let Some(pace) = cx.set.listing_pace.filter(|pace| pace.is_long() || cx.now < pace.ready_at) else {
            // Listings have Azure's tightest rate limit, so a step that was woken early goes without one.
            let has_news = self.calls.is_empty() || self.calls.iter().any(|call| call.operation.has_ended());
            return if has_news || cx.now >= self.progress.next_poll_at {
                Look::Listing
            } else {
                Look::Nothing
            };
        };
        let listing_at = if pace.is_long() { self.next_listing(pace, cx.poll) } else { pace.ready_at };
        let in_progress = self.progress.phases().filter(|(_, phase)| phase.is_in_progress());
        let due: Option<Vec<_>> =
            in_progress.map(|(vm, phase)| Some((vm, phase, self.forecast.due.get(vm)?))).collect();
        let due = due.filter(|due| !due.is_empty() && pace.is_long() && cx.now < pace.oldest(cx.poll));
        let Some(due) = due.filter(|_| cx.now < listing_at) else {
            self.progress.next_poll_at = listing_at;
            return if cx.now >= listing_at { Look::Listing } else { Look::Nothing };
        };
        let is_worth_reading =
            |(vm, phase, (_, at)): &(&VmId, &InstancePhase, &(InstanceId, i64))| match phase {
                InstancePhase::Called { .. }
                    if self.call_of(vm).is_some_and(|call| call.operation.has_ended()) =>
                {
                    true
                }
                InstancePhase::Called { .. } | InstancePhase::Recovering { .. } => *at <= cx.now.as_second(),
                _ => true,
            };
        let ids: Vec<_> = due.into_iter().filter(is_worth_reading).map(|(.., (id, _))| id.clone()).collect();
        if ids.len() > MAX_SINGLE_READS {
            self.progress.next_poll_at = listing_at;
            return Look::Nothing;
        }
        Look::Instances(ids)
    }

    /// Plans the next look, now that these instances have been seen or called on.
    pub(super) fn plan_look(&mut self, cx: &Context<'_>, seen: &[Instance], is_partial: bool) {
        let (poll, now) = (cx.poll, cx.now);
        self.forecast.lacks_listing = is_partial;
        let Some(pace) = cx.set.listing_pace else { return self.forecast.due.clear() };
        let is_in_progress = |vm: &VmId| self.progress.phase(vm).is_some_and(InstancePhase::is_in_progress);
        let ends =
            seen.iter().filter(|it| is_in_progress(&it.vm_id)).map(|it| (it, self.likely_end(it, now)));
        let ends: Vec<_> = ends.collect();
        let has_checks = !cx.rollout.all_checks().is_empty();
        self.progress.next_poll_at = if pace.is_long() {
            self.forecast
                .due
                .retain(|vm, _| self.progress.phase(vm).is_some_and(InstancePhase::is_in_progress));
            let soon = after(now, poll.interval / 2);
            let due = ends.iter().map(|(it, end)| {
                (it.vm_id.clone(), (it.id.clone(), end.unwrap_or(now).max(soon).as_second()))
            });
            self.forecast.due.extend(due);
            let listing_at = self.next_listing(pace, poll).max(now);
            if self.progress.is_idle() { listing_at } else { listing_at.min(after(now, poll.interval)) }
        } else {
            self.forecast.due.clear();
            // `None` is the least, so one instance whose end cannot be told sets the usual pace.
            let soonest = ends.iter().map(|(_, end)| *end).min().flatten();
            pace.next_short_listing(soonest.filter(|_| !has_checks && cx.set.backends.is_none()), poll, now)
        };
    }
}
