//! The record of a surge: which of a set's instances are extra ones, and how many of them may be deleted.
//!
//! It belongs to the set and not to a run, so that a halted run's extra instances pass to whichever comes next. Only a
//! halted run, or one that gives way to its rollback, stops while the record is there.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::Live;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::ports::{ArmError, Instance, VmId};
use crate::run::{OperationState, PollPolicy, is_default};

/// The capacity of a set that is rollset's doing. This is a stored format.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Surge {
    /// The set's own capacity, below which no deletion takes it.
    pub(super) base: usize,
    /// How much of that is taken by VMs that are attached to a Flexible set, and are not its instances.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) attached: usize,
    /// The instances that rollset's writes have added, and that are not known to be gone.
    pub(super) extras: BTreeSet<VmId>,
    /// Since when each of those has been missing from the listings.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) missing: BTreeMap<VmId, Timestamp>,
    /// Since when the listings have had fewer instances than the capacity.
    pub(super) short_since: Option<Timestamp>,
    /// The write that has yet to be accounted for. Nothing else is done to the set meanwhile.
    pub(super) pending: Option<Pending>,
    /// When the extra instances' checks were first asked, once they are to be deleted.
    pub(super) leaving_since: Option<Timestamp>,
    /// How many writes have been made to take capacity away.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) tries: u8,
    /// Whether a cancellation has been turned down, because the set needed the extra instances.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) has_declined_cancel: bool,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Pending {
    pub(super) purpose: Purpose,
    pub(super) sent_at: Timestamp,
    pub(super) operation: OperationState,
    /// Since when the listing has had more instances than the capacity.
    pub(super) overprovisioned_since: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "purpose", rename_all = "snake_case")]
pub(super) enum Purpose {
    Add(Arrivals),
    Delete {
        instances: BTreeSet<VmId>,
        /// Why Azure could not make them, if that is why they are deleted.
        cause: Option<ArmError>,
    },
    /// Take back capacity that no instance fills, down to `floor` at the least. `cause` is why it is unfilled.
    Trim {
        floor: usize,
        cause: Option<ArmError>,
    },
}

/// How to tell the instances that a write of the capacity adds. Azure does not name them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Arrivals {
    pub(super) count: usize,
    /// The write was last known to be at work at this time.
    pub(super) until: Timestamp,
    /// The instances from before the write that their time of creation does not rule out.
    pub(super) recent: BTreeSet<VmId>,
    /// The VMs of the standby pool, which a scale-out takes before it creates any.
    pub(super) standby: BTreeSet<VmId>,
}

impl Surge {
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

    /// Whether the pending write deletes this instance. Other extra instances may be there to stay.
    pub fn is_deleting(&self, vm: &VmId) -> bool {
        matches!(&self.pending, Some(Pending { purpose: Purpose::Delete { instances, .. }, .. }) if instances.contains(vm))
    }

    /// The part of `capacity` that is not rollset's doing.
    pub fn own_capacity(&self, capacity: u64) -> u64 {
        capacity.saturating_sub(self.extras.len() as u64).max(capacity.min(self.base as u64))
    }

    /// The set as it will be without the extra instances.
    pub fn without_extras(&self, live: &Live) -> Live {
        live.clone().with_capacity(self.own_capacity(live.capacity().unwrap_or(0)))
    }

    /// The extra instances that a set of `size` can do without, the least useful first.
    ///
    /// A scale-in may have taken the set's own instances and left ours. So whatever others take away counts against
    /// the extra instances first, and those that are left over stay.
    pub fn spare<'a>(&self, instances: &'a [Instance], size: usize) -> Vec<&'a Instance> {
        let mut extras: Vec<_> = instances.iter().filter(|it| self.extras.contains(&it.vm_id)).collect();
        extras.sort_by_key(|it| (it.protection, it.is_serving(), it.id.rank()));
        extras.truncate(size.saturating_sub(self.base));
        extras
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

    /// The run has stopped or turned round, and whichever goes on starts the deletion afresh.
    pub fn stop(&mut self) {
        (self.leaving_since, self.short_since, self.tries) = (None, None, 0);
    }

    /// What a halt says of the surge.
    pub fn describe(&self) -> String {
        let held = match (&self.pending, self.extras.len()) {
            (Some(Pending { purpose: Purpose::Add(arrivals), .. }), count) => {
                format!("may have up to {}", extra_instances(count + arrivals.count))
            }
            (_, 0) => "still has extra capacity".to_owned(),
            (_, count) => format!("still has {}", extra_instances(count)),
        };
        format!("The set {held} from a surge, until a run succeeds, rolls back or is cancelled.")
    }
}

pub(super) fn extra_instances(count: usize) -> String {
    format!("{count} extra instance{}", if count == 1 { "" } else { "s" })
}
