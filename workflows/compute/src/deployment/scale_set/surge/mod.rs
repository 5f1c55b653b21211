//! Surge: extra instances that serve while the set's own are rolled in place, and are then deleted by id.
//!
//! | File | Is about |
//! | --- | --- |
//! | this | telling the extra instances in a listing |
//! | `plan` | how many a run would add, and what it refuses |
//! | `removal` | which of them may be deleted, and when |
//! | `writes` | raising the capacity, deleting the extra instances, and seeing each of those writes to its end |

mod plan;
mod removal;
mod writes;

use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::Live;

pub(crate) use self::removal::remove;
pub(crate) use self::writes::{add, record, settle};
use crate::deployment::InstanceListing;
use crate::deployment::surge::{Arrivals, Surge, extra_instances};
use crate::ports::{Instance, Outsider};

/// Allows for a write that lands late, and for a clock that differs from Azure's.
const SKEW: Duration = Duration::from_mins(3);

fn may_be_since(instance: &Instance, time: Timestamp) -> bool {
    instance.created_at.is_none_or(|created| after(created, SKEW) >= time)
}

impl Arrivals {
    fn expect(count: usize, before: &InstanceListing, now: Timestamp) -> Self {
        let recent = before.instances.iter().filter(|instance| may_be_since(instance, now));
        let standby = before.outsiders.iter().filter(|vm| vm.outsider == Some(Outsider::Standby));
        Self {
            count,
            until: now,
            recent: recent.map(|instance| instance.vm_id.clone()).collect(),
            standby: standby.map(|vm| vm.vm_id.clone()).collect(),
        }
    }

    /// The instances that first appeared during the write, the likeliest first.
    fn find<'a>(&self, instances: &'a [Instance], sent_at: Timestamp) -> Vec<&'a Instance> {
        let is_new = |it: &&Instance| {
            let is_in_time = may_be_since(it, sent_at) && it.created_at <= Some(after(self.until, SKEW));
            self.standby.contains(&it.vm_id) || (is_in_time && !self.recent.contains(&it.vm_id))
        };
        let mut found: Vec<_> = instances.iter().filter(is_new).collect();
        found.sort_by_key(|it| it.created_at.map(|created| (created < sent_at, created)));
        found
    }
}

fn capacity_of(live: &Live) -> usize {
    live.capacity().and_then(|capacity| capacity.try_into().ok()).unwrap_or(0)
}

impl Surge {
    /// A surge that keeps the `held` extra instances of an earlier one.
    fn new(listing: &InstanceListing, capacity: usize, held: &[&Instance]) -> Self {
        let attached = listing.outsiders.iter().filter(|vm| vm.outsider == Some(Outsider::Attached)).count();
        Self {
            base: capacity - held.len(),
            attached: attached.min(capacity.saturating_sub(listing.instances.len())),
            extras: held.iter().map(|instance| instance.vm_id.clone()).collect(),
            ..Self::default()
        }
    }

    /// How much of the set's capacity is filled.
    fn filled(&self, listing: &InstanceListing) -> usize {
        listing.instances.len() + self.attached
    }

    /// Since when the listings have fallen short of the capacity, if this one does. It may only have missed an instance.
    fn note_shortfall(
        &mut self,
        listing: &InstanceListing,
        capacity: usize,
        now: Timestamp,
    ) -> Option<Timestamp> {
        self.short_since = (self.filled(listing) < capacity).then(|| self.short_since.unwrap_or(now));
        self.short_since
    }

    /// The extra instances, as far as one whole listing alone shows.
    pub fn spare_in<'a>(&self, instances: &'a [Instance]) -> Vec<&'a Instance> {
        self.spare(instances, instances.len() + self.attached)
    }
}

fn autoscale_limit(room: usize) -> String {
    format!("the maximum of the set's autoscale setting leaves room for {}", extra_instances(room))
}
