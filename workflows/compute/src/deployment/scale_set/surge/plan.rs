//! What a surge means for a plan.

use std::collections::BTreeSet;

use rollset_spec::{CountOrPercent, PlanKind};

use super::autoscale_limit;
use crate::deployment::quorum::surge_size;
use crate::deployment::scale_set::account::Fate;
use crate::deployment::scale_set::plan::SetPlan;
use crate::deployment::surge::extra_instances;
use crate::deployment::{Observations, Read, Terms};
use crate::ports::VmId;

impl SetPlan<'_> {
    /// The extra instances that an earlier run has left, and that the set can still spare.
    pub fn held_extras(&self, terms: Terms<'_>) -> BTreeSet<VmId> {
        let spare = terms.set.surge.iter().flat_map(|surge| surge.spare_in(self.instances));
        spare.map(|instance| instance.vm_id.clone()).collect()
    }

    /// How many extra instances the run would have, where `fates` says what becomes of each instance.
    pub fn extra_instances(&self, fates: &[Fate], terms: Terms<'_>) -> usize {
        let held = self.held_extras(terms);
        let own =
            self.instances.iter().zip(fates).filter(|(it, _)| !held.contains(&it.vm_id) && !it.is_stopped());
        let to_roll = own.clone().filter(|(it, fate)| {
            matches!(fate, Fate::Touched(_)) && it.judged_by(terms.rollout.health).is_serving()
        });
        if self.is_manual() { surge_size(terms.rollout, own.count(), to_roll.count()) } else { 0 }
    }

    /// How many more instances the set's autoscale setting allows, if it has one and the run may surge.
    pub fn autoscale_room(&self, terms: Terms<'_>, observed: &Observations) -> Result<Option<usize>, Read> {
        let may_surge = terms.rollout.max_surge != CountOrPercent::NONE && !terms.is_planned;
        let Some(capacity) = self.live.filter(|_| may_surge).map(super::capacity_of) else { return Ok(None) };
        Ok(observed
            .autoscale_maximum(capacity)?
            .map(|maximum| maximum - capacity + terms.set.extra_instances()))
    }

    /// Whether the set has extra instances that would be lost track of: Azure chooses which go as a set shrinks, and no
    /// roll follows where it moves the instances.
    pub fn must_delete_extras_first(&self, terms: Terms<'_>) -> bool {
        let shrinks = self.kept().is_some_and(|kept| kept.deleted_instances() > 0);
        terms.set.surge.is_some() && (shrinks || !self.is_manual())
    }

    /// Refuses a surge that autoscale would undo.
    pub fn check_surge(&mut self, terms: Terms<'_>, autoscale_room: Option<usize>) {
        if self.live.is_none() || self.plan.kind == PlanKind::Replace {
            return;
        }
        if terms.set.surge.is_some() {
            let when = if self.must_delete_extras_first(terms) { "first" } else { "at the end" };
            let held = extra_instances(terms.set.extra_instances());
            self.plan.notes.push(format!("an earlier run's surge has left {held}, to be deleted {when}"));
        }
        let Some(room) =
            autoscale_room.filter(|room| *room < self.extra_instances(&self.fates(terms), terms))
        else {
            return;
        };
        let limit = autoscale_limit(room);
        if room == 0 && terms.rollout.max_unavailable == CountOrPercent::NONE && !terms.is_undoing {
            self.plan
                .refusals
                .push(format!("rollout.max_surge: {limit}; raise that, or rollout.max_unavailable"));
        } else {
            self.plan.notes.push(limit);
        }
    }
}
