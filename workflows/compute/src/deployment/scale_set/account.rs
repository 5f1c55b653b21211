//! What a run notes before it writes: which models work, and what each instance has.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rollset_spec::{Image, Reimage, RolloutMode, VmSettings};

use super::plan::{RollScope, SetPlan, WriteMode};
use crate::deployment::known_good::KnownGood;
use crate::deployment::{ConfigFingerprint, Ledger, Need, Presumed, Terms};
use crate::ports::{Instance, InstanceAction, VmId};

/// What a run would do to one instance.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Untouched,
    Skipped,
    Touched(InstanceAction),
}

impl SetPlan<'_> {
    /// What is known to work, now that the instances have been seen.
    pub fn known_good(&self, terms: Terms<'_>) -> KnownGood {
        let set = terms.set;
        let unique_ids = set.outputs.unique_id.as_deref().zip(self.live.and_then(|live| live.unique_id()));
        let is_another_set = unique_ids.is_some_and(|(known, found)| known != found);
        let (mut known, mut ledger) =
            (if is_another_set { KnownGood::default() } else { set.known_good.clone() }, set.ledger.clone());
        if !ledger.is_unsettled() {
            ledger.admit(self.instances);
        }
        let instances: Vec<_> = self.instances.iter().map(|it| it.judged_by(terms.rollout.health)).collect();
        known.observe(
            self.applied.as_ref(),
            &instances.iter().map(|it| ledger.sighting(it)).collect::<Vec<_>>(),
        );
        known
    }

    /// For a rollback that pins `latest`: the hash of its model as the instances that were made from it have it.
    pub fn unpinned_goal(&self, is_undoing: bool) -> Option<String> {
        let family = self.goal.disk.image.as_ref().filter(|image| is_undoing && image.is_pinned())?.family();
        let (_, unpinned) =
            self.with_image.iter().find(|(image, _)| !image.is_pinned() && image.family() == family)?;
        unpinned.model.clone()
    }

    /// Enters in the ledger what each instance has before the write.
    pub fn enter(&self, ledger: &mut Ledger, terms: Terms<'_>) {
        if let WriteMode::Spec { .. } = self.mode {
            ledger.forget_guesses();
        } else if let WriteMode::Image { unconfirmed_cost: Some(InstanceAction::Reimage), .. } = self.mode {
            ledger.mark_os_profiles_guessed();
        }
        let instances = self.instances;
        let proven =
            if self.current.disk.os_profile.is_none() { ledger.proven_model(instances) } else { None };
        let current = proven.as_ref().unwrap_or(&self.current);
        let (older, profile) = (self.older_than_profile(ledger), self.live.map(VmSettings::of_profile));
        // A newer profile counts against a VM only with more to go on: what it lacks, or a write of ours that is in doubt.
        let may_have_written = matches!(self.mode, WriteMode::Image { unconfirmed_cost: Some(_), .. });
        let lacks_profile = |instance: &Instance| {
            let settings = instance.settings.as_deref().zip(profile.as_ref());
            older.contains(&instance.vm_id)
                && (may_have_written || settings.is_some_and(|(has, wanted)| has.falls_short_of(wanted)))
        };
        let is_stale = |instance: &Instance| {
            lacks_profile(instance)
                || instance.is_stale()
                || instance.has_other_image_than(current.disk.image.as_ref())
                || instance.has_other_version_than(current.disk.image.as_ref().and_then(Image::version))
        };
        ledger.enter(instances, |instance| {
            let by_image = self.with_image.iter().find(|(image, _)| instance.image.as_ref() == Some(image));
            let mut has = match (&self.mode, by_image) {
                _ if !is_stale(instance) => current.clone(),
                (WriteMode::Image { .. }, Some((_, has))) => has.clone(),
                _ => ConfigFingerprint::of_disk(instance.image.clone(), self.stale_os_profile.clone()),
            };
            let wanted = self.goal.disk.version.as_ref();
            has.disk.version = wanted.map(|wanted| instance.exact_version.as_ref().unwrap_or(wanted).clone());
            has
        });
        ledger.record_versions(instances);

        let WriteMode::Image { scope, unconfirmed_cost, .. } = self.mode else { return };
        let (rolls_stale, reimage) = (scope == RollScope::Stale, terms.rollout.reimage);
        for instance in instances {
            let vm = &instance.vm_id;
            if is_stale(instance) {
                ledger.mark_unexplained(vm);
            }
            // Where Azure moves the instances, it soon calls each one current, whatever its disk holds.
            let cost = unconfirmed_cost.filter(|_| rolls_stale && (is_stale(instance) || !self.is_manual()));
            if cost == Some(InstanceAction::Reimage) {
                ledger.require_reimage(vm);
            }
            if cost.is_some() && !self.moves_instances() {
                ledger.require_update(vm);
            }
            // Nothing says why an instance is stale, and it may be for custom data. So it gets a reimage if it can.
            let is_unexplained = ledger.is_unexplained(vm) && !terms.is_undoing;
            // A VM that may lack nothing is touched only by a request that says how.
            let update = is_unexplained
                || (rolls_stale && instance.is_stale() && !self.moves_instances())
                || (older.contains(vm) && reimage != Reimage::WhenNeeded);
            let may_lack_data = is_unexplained && self.is_manual() && reimage != Reimage::Never;
            ledger.presume(
                vm,
                Presumed { update, reimage: rolls_stale && (may_lack_data || reimage == Reimage::Always) },
            );
        }
        if rolls_stale {
            ledger.set_older_than_profile(older);
        }
    }

    /// For a `roll` of a Flexible set: the VMs that were made before its profile was last written.
    fn older_than_profile(&self, ledger: &Ledger) -> BTreeSet<VmId> {
        let rolls_stale = matches!(self.mode, WriteMode::Image { scope: RollScope::Stale, .. });
        let is_older = |vm: &&Instance| self.predates_profile(vm) || ledger.is_older_than_profile(&vm.vm_id);
        self.instances.iter().filter(|_| rolls_stale).filter(is_older).map(|vm| vm.vm_id.clone()).collect()
    }

    /// Whether a Flexible set's profile has been written since the VM was made, and no run has taken that in.
    pub fn predates_profile(&self, vm: &Instance) -> bool {
        vm.profile_at.zip(self.profile_at).is_some_and(|(vm, set)| vm.as_second() < set.as_second())
    }

    /// What the run would do to each instance, in their order.
    pub fn fates(&self, terms: Terms<'_>) -> Vec<Fate> {
        let (mut ledger, rules) = (terms.set.ledger.clone(), terms.rollout);
        ledger.close(self.instances, terms.set.applied.is_some());
        ledger.drop_presumptions();
        ledger.rename(&self.current, terms.set.applied.is_some());
        if self.concerns_instances() {
            self.enter(&mut ledger, terms);
            ledger.confirm(self.current.clone(), Timestamp::MAX..Timestamp::MAX);
        }
        ledger.set_goal(self.goal.clone());
        if let Some(unpinned) = self.unpinned_goal(terms.is_undoing) {
            ledger.rename_model(&unpinned);
        }
        let fate = |instance: &Instance| {
            // The instance as Azure would show it after the write.
            let latest_model = instance.latest_model.map(|latest| latest && !self.moves_instances());
            let instance = Instance { latest_model, ..instance.clone() };
            let reimages = match rules.reimage {
                Reimage::Always => true,
                Reimage::WhenNeeded => ledger.owes_reimage(&instance.vm_id),
                Reimage::Never => false,
            };
            match ledger.need(&instance) {
                None if ledger.doubt_to_name(&instance, terms.is_undoing).is_some() => Fate::Skipped,
                None | Some(Need::HealthCheck) => Fate::Untouched,
                Some(need) if super::roll::skip_reason(&instance, need, &ledger, rules).is_some() => {
                    Fate::Skipped
                }
                Some(_) => {
                    Fate::Touched(if reimages { InstanceAction::Reimage } else { InstanceAction::Update })
                }
            }
        };
        self.instances.iter().map(fate).collect()
    }

    /// The capacity that is to wait until a canary has passed, if the set is to grow on a model that is still untried.
    pub fn held_growth(&self, terms: Terms<'_>) -> Option<u64> {
        let (ledger, rules) = (&terms.set.ledger, terms.rollout);
        let is_behind = |instance: &Instance| {
            let need = ledger.need(instance);
            rules.mode == RolloutMode::Rolling
                && need.is_some()
                && !instance.is_stopped()
                && !instance.is_protected()
        };
        let is_untried =
            self.moves_instances() || ledger.is_unsettled() || self.instances.iter().any(is_behind);
        let is_held = is_untried && self.is_manual() && rules.holds_growth();
        // A write of the spec's count would count a surge's extra instances, which are yet to be deleted.
        self.kept()?.growth().filter(|_| is_held || terms.set.surge.is_some())
    }
}
