//! Surge: extra instances that serve while the set's own are rolled in place, and are then deleted by id.
//!
//! The record belongs to the set and not to a run, so that a halted run's extra instances pass to whichever comes next.
//! Only a halted run, or one that gives way to its rollback, stops while the record is there.
//!
//! | File | Is about |
//! | --- | --- |
//! | this | which instances are the extra ones, and how many of them may be deleted |
//! | `plan` | how many a run would add, and what it refuses |
//! | `writes` | raising the capacity, deleting the extra instances, and seeing each of those writes to its end |

mod plan;
mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::Live;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

pub(crate) use self::writes::{add, record, remove, settle};
use crate::deployment::InstanceListing;
use crate::ports::{ArmError, Instance, Outsider, VmId};
use crate::run::{OperationState, PollPolicy, is_default};

/// Allows for a write that lands late, and for a clock that differs from Azure's.
const SKEW: Duration = Duration::from_mins(3);

/// The capacity of a set that is rollset's doing. This is a stored format.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Surge {
    /// The set's own capacity, below which no deletion takes it.
    base: usize,
    /// How much of that is taken by VMs that are attached to a Flexible set, and are not its instances.
    #[serde(default, skip_serializing_if = "is_default")]
    attached: usize,
    /// The instances that rollset's writes have added, and that are not known to be gone.
    extras: BTreeSet<VmId>,
    /// Since when each of those has been missing from the listings.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    missing: BTreeMap<VmId, Timestamp>,
    /// The write that has yet to be accounted for. Nothing else is done to the set meanwhile.
    pending: Option<Pending>,
    /// When the extra instances' checks were first asked, once they are to be deleted.
    leaving_since: Option<Timestamp>,
    /// How many writes have been made to take capacity away.
    #[serde(default, skip_serializing_if = "is_default")]
    tries: u8,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Pending {
    purpose: Purpose,
    sent_at: Timestamp,
    operation: OperationState,
    /// Since when the listing has had another number of instances than the capacity.
    mismatch_since: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "purpose", rename_all = "snake_case")]
enum Purpose {
    Add(Arrivals),
    Delete {
        instances: BTreeSet<VmId>,
    },
    /// Take back capacity that no instance fills, down to `floor` at the least. `cause` is why it is unfilled.
    Trim {
        floor: usize,
        cause: Option<ArmError>,
    },
}

/// How to tell the instances that a write of the capacity adds. Azure does not name them.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Arrivals {
    count: usize,
    /// The write was last known to be at work at this time.
    until: Timestamp,
    /// The instances from before the write that their time of creation does not rule out.
    recent: BTreeSet<VmId>,
    /// The VMs of the standby pool, which a scale-out takes before it creates any.
    standby: BTreeSet<VmId>,
}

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

    /// Whether a write has yet to be accounted for.
    pub fn is_busy(&self) -> bool {
        self.pending.is_some()
    }

    /// Whether the extra instances have begun to leave.
    pub fn is_leaving(&self) -> bool {
        self.leaving_since.is_some()
    }

    pub fn count(&self) -> usize {
        self.extras.len()
    }

    pub fn is_extra(&self, vm: &VmId) -> bool {
        self.extras.contains(vm)
    }

    /// The part of `capacity` that is not rollset's doing.
    pub fn own_capacity(&self, capacity: u64) -> u64 {
        capacity.saturating_sub(self.extras.len() as u64).max(capacity.min(self.base as u64))
    }

    /// The extra instances that a set of `size` can do without, the least useful first.
    ///
    /// A scale-in may have taken the set's own instances and left ours. So whatever others take away counts against
    /// the extra instances first, and those that are left over stay.
    pub fn spare<'a>(&self, instances: &'a [Instance], size: usize) -> Vec<&'a Instance> {
        let mut extras: Vec<_> = instances.iter().filter(|it| self.extras.contains(&it.vm_id)).collect();
        extras.sort_by_key(|it| (it.protected, it.is_serving(), it.id.rank()));
        extras.truncate(size.saturating_sub(self.base));
        extras
    }

    /// The extra instances, as far as this listing alone shows.
    pub fn spare_in<'a>(&self, listing: &'a InstanceListing) -> Vec<&'a Instance> {
        self.spare(&listing.instances, self.filled(listing))
    }

    /// Forgets the extra instances that are gone, and says how many. A paged listing can miss one, so it takes two.
    pub fn forget_gone(&mut self, instances: &[Instance], poll: PollPolicy, now: Timestamp) -> usize {
        let listed: BTreeSet<_> = instances.iter().map(|instance| &instance.vm_id).collect();
        self.missing.retain(|vm, _| !listed.contains(vm));
        let is_gone = |vm: &VmId| {
            !listed.contains(vm)
                && now >= after(*self.missing.entry(vm.clone()).or_insert(now), poll.interval / 2)
        };
        let gone = self.extras.extract_if(.., is_gone).count();
        self.missing.retain(|vm, _| self.extras.contains(vm));
        gone
    }

    /// The run has stopped, and whichever goes on starts the deletion afresh. Returns what a halt says of the surge.
    pub fn stop(&mut self) -> String {
        (self.leaving_since, self.tries) = (None, 0);
        let held = match (&self.pending, self.extras.len()) {
            (Some(Pending { purpose: Purpose::Add(arrivals), .. }), count) => {
                format!("may have up to {}", extra_instances(count + arrivals.count))
            }
            (_, 0) => "still has extra capacity".to_owned(),
            (_, count) => format!("still has {}", extra_instances(count)),
        };
        format!("The set {held} from a surge, which the next run uses and deletes, and `cancel` deletes now.")
    }
}

fn autoscale_limit(room: usize) -> String {
    format!("the maximum of the set's autoscale setting leaves room for {}", extra_instances(room))
}

fn extra_instances(count: usize) -> String {
    format!("{count} extra instance{}", if count == 1 { "" } else { "s" })
}
