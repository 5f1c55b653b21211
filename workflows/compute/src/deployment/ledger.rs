//! Records which instances still need an update or a reimage.
//!
//! Azure cannot say whether an instance has been reimaged since the model changed, so the ledger remembers what each
//! disk was *made from*. An instance owes the difference between that and the goal. The difference outlives any run,
//! and vanishes by itself when the model returns to what the instance still has.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::fingerprint::{ConfigFingerprint, Disk, OsProfile};
use crate::ports::{Instance, InstanceAction, VmId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Entry {
    has: ConfigFingerprint,
    #[serde(rename = "standing")]
    state: EntryState,
}

impl Entry {
    fn is_unverified(&self) -> bool {
        matches!(self.state, EntryState::Unverified(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum EntryState {
    /// The entry was made for a write that Azure may yet refuse.
    Provisional,
    /// The set's model has changed since the entry was made.
    Behind,
    /// The instance has had this action, and has not been seen healthy since.
    #[serde(rename = "unproven")]
    Unverified(InstanceAction),
    /// The instance has every change that rollset has made to the model.
    #[serde(rename = "level")]
    Current,
}

/// What an instance has if it was created after the listing and before the write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Unlisted {
    has: ConfigFingerprint,
    #[serde(rename = "born_before")]
    created_before: Timestamp,
    /// When the write was sent, unless Azure has said when it landed. An instance created since may have either model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    in_doubt_from: Option<Timestamp>,
}

/// The next thing that an instance needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Action(InstanceAction),
    /// The instance has the change, and has yet to be seen healthy.
    HealthCheck,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// The fingerprint of the model when a roll last began.
    goal: ConfigFingerprint,
    #[serde(with = "crate::rollout::compact_map", rename = "accounts")]
    entries: BTreeMap<VmId, Entry>,
    unlisted: Option<Unlisted>,
    /// Whether a write may have landed that the goal does not reflect yet.
    is_unsettled: bool,
    /// Whether a roll ran while the model's secrets were uncertain, so that an entry's OS profile may be wrong.
    #[serde(default, skip_serializing_if = "std::ops::Not::not", rename = "guesses_setups")]
    has_guessed_os_profiles: bool,
}

impl Ledger {
    pub fn goal(&self) -> &ConfigFingerprint {
        &self.goal
    }

    pub fn set_goal(&mut self, goal: ConfigFingerprint) {
        // A write that makes no instance stale, such as a tag's, still changes the model's fingerprint.
        if !self.is_unsettled && self.goal.model.is_some() {
            for entry in self.entries.values_mut() {
                if entry.is_unverified() && entry.has.model == self.goal.model {
                    entry.has.model.clone_from(&goal.model);
                }
            }
        }
        self.goal = goal;
        self.is_unsettled = false;
    }

    pub fn is_unsettled(&self) -> bool {
        self.is_unsettled
    }

    /// Renames the OS profile after the set is adopted or released, which changes its fingerprint and not its content.
    pub fn rename_os_profile(&mut self, current: &Disk) {
        let Some(new) = &current.os_profile else { return };
        let old = match &self.unlisted {
            _ if *new != OsProfile::Foreign => Some(OsProfile::Foreign),
            Some(before_write) if self.is_unsettled => before_write.has.disk.os_profile.clone(),
            _ => self.goal.disk.os_profile.clone(),
        };
        let entries = self.entries.values_mut().map(|entry| &mut entry.has);
        let unlisted = self.unlisted.as_mut().map(|unlisted| &mut unlisted.has);
        let all = entries.chain(unlisted).chain([&mut self.goal]);
        for has in all.filter(|has| old.is_some() && has.disk.os_profile == old) {
            has.disk.os_profile = Some(new.clone());
        }
    }

    pub fn mark_os_profiles_guessed(&mut self) {
        self.has_guessed_os_profiles = true;
    }

    /// Forgets guessed OS profiles before a write of known secrets, since a wrong guess would skip an instance.
    pub fn forget_guesses(&mut self) {
        if std::mem::take(&mut self.has_guessed_os_profiles) {
            for Entry { has, .. } in self.entries.values_mut() {
                has.disk.os_profile = None;
                has.model = None;
            }
            self.goal.model = None;
        }
    }

    /// Records what each instance has before a write. An instance that already has an entry keeps it.
    pub fn enter(&mut self, instances: &[Instance], has: impl Fn(&Instance) -> ConfigFingerprint) {
        for instance in instances {
            let entry = || Entry { has: has(instance), state: EntryState::Provisional };
            self.entries.entry(instance.vm_id.clone()).or_insert_with(entry);
        }
    }

    /// Records that the write may have landed at some time in `lands`, so that every instance is behind the model.
    pub fn confirm(&mut self, unlisted: ConfigFingerprint, lands: Range<Timestamp>) {
        for entry in self.entries.values_mut().filter(|entry| !entry.is_unverified()) {
            entry.state = EntryState::Behind;
        }
        self.is_unsettled = true;
        self.unlisted =
            Some(Unlisted { has: unlisted, created_before: lands.end, in_doubt_from: Some(lands.start) });
    }

    /// Takes Azure's time of the model's last change. If our write made that change, only older instances lack it.
    pub fn set_write_time(&mut self, changed_at: Timestamp) {
        if let Some(Unlisted { created_before, in_doubt_from, .. }) = &mut self.unlisted
            && in_doubt_from.take_if(|sent_at| (*sent_at..*created_before).contains(&changed_at)).is_some()
        {
            *created_before = changed_at;
        }
    }

    /// The goal, if some instance proves that an unconfirmed write has not landed. Such an instance has the earlier
    /// model, Azure has not worked on it since the write, and Azure still calls it current.
    pub fn proven_model(&self, instances: &[Instance]) -> Option<ConfigFingerprint> {
        let lands_by = self.unlisted.as_ref()?.created_before;
        let is_evidence = |instance: &Instance| {
            let has = self.entries.get(&instance.vm_id).map(|entry| &entry.has.model);
            instance.latest_model == Some(true)
                && instance.markers.provisioned_at.is_some_and(|at| at < lands_by)
                && has.is_some_and(|has| has.is_some() && *has == self.goal.model)
        };
        if self.is_unsettled && instances.iter().any(is_evidence) { Some(self.goal.clone()) } else { None }
    }

    /// Drops the entries that were made for a write which certainly did not land.
    pub fn withdraw(&mut self) {
        self.entries.retain(|_, entry| entry.state != EntryState::Provisional);
    }

    /// Records the disks that Azure's own upgrade has already replaced, since they lack the coming write.
    pub fn mark_earlier_upgrades(&mut self, instances: &[Instance]) {
        for instance in instances.iter().filter(|instance| instance.image.is_some()) {
            let is_of_goal = !self.is_unsettled && instance.image == self.goal.disk.image;
            self.update_entry(&instance.vm_id, |entry, goal| {
                if entry.has.disk.image != instance.image {
                    let unknown = Disk { image: instance.image.clone(), ..Disk::default() };
                    entry.has.disk = if is_of_goal { goal.disk.clone() } else { unknown };
                }
            });
        }
    }

    /// Forgets each instance's model. Azure may now upgrade any instance, so only `latestModelApplied` can tell.
    pub fn leave_to_azure(&mut self) {
        self.entries.values_mut().for_each(|entry| entry.has.model = None);
    }

    /// Resets the entry of each instance that somebody else has given another image.
    fn reconcile(&mut self, instances: &[Instance]) {
        for instance in instances {
            let Some(entry) = self.entries.get_mut(&instance.vm_id) else { continue };
            if instance.has_other_image_than(entry.has.disk.image.as_ref()) {
                entry.has = ConfigFingerprint::default();
                // An unverified entry stays so, because its health reading may predate our last call.
                if !entry.is_unverified() {
                    entry.state = EntryState::Behind;
                }
            }
        }
    }

    /// Updates the ledger from a listing, and adds an entry for each instance that has appeared since the write.
    pub fn admit(&mut self, instances: &[Instance]) {
        self.add_new_instances(instances);
        self.reconcile(instances);
    }

    fn add_new_instances(&mut self, instances: &[Instance]) {
        let Some(unlisted) = &self.unlisted else { return };
        let goal_image = self.goal.disk.image.as_ref();
        for instance in instances {
            let is_old = match instance.latest_model {
                Some(latest) => !latest,
                None if unlisted.has.disk.image.as_ref() != goal_image && instance.image.is_some() => {
                    instance.image.as_ref() != goal_image
                }
                None => instance.created_at.is_none_or(|created| created < unlisted.created_before),
            };
            self.entries.entry(instance.vm_id.clone()).or_insert_with(|| {
                if is_old {
                    let mut has = unlisted.has.clone();
                    // An instance created after our write is stale because of somebody else's. One created during our
                    // write may have either model. Its entry is left uncertain, so that a rollback does not skip it.
                    let in_doubt_from = match (unlisted.in_doubt_from, instance.latest_model) {
                        (Some(sent_at), None) => sent_at,
                        _ => unlisted.created_before,
                    };
                    if instance.created_at.is_some_and(|created| created >= in_doubt_from) {
                        let image = has.disk.image.clone().filter(|has| Some(has) == instance.image.as_ref());
                        has.mark_uncertain(&self.goal);
                        has.disk.image = has.disk.image.or(image);
                    }
                    Entry { has, state: EntryState::Behind }
                } else {
                    Entry { has: self.goal.clone(), state: EntryState::Current }
                }
            });
        }
    }

    /// Stops adding new instances, and forgets the instances that need nothing.
    ///
    /// On a set that rollset owns, the entries of instances that Azure wrongly calls stale are kept to explain them.
    pub fn close(&mut self, instances: &[Instance], is_ours: bool) {
        if self.is_unsettled {
            return;
        }
        self.admit(instances);
        for instance in instances {
            if self.need(instance).is_none() && !(is_ours && instance.is_stale()) {
                self.forget(&instance.vm_id);
            }
        }
        self.unlisted = None;
    }

    /// The instances that have an entry and are not in the listing.
    pub fn absent_from(&self, instances: &[Instance]) -> BTreeSet<VmId> {
        let listed: BTreeSet<_> = instances.iter().map(|instance| &instance.vm_id).collect();
        self.entries.keys().filter(|vm| !listed.contains(vm)).cloned().collect()
    }

    pub fn forget(&mut self, vm: &VmId) {
        self.entries.remove(vm);
    }

    /// Whether the instance lacks the model, and no entry says why.
    pub fn cannot_explain(&self, instance: &Instance) -> bool {
        !self.knows(instance)
            && (instance.is_stale() || instance.has_other_image_than(self.goal.disk.image.as_ref()))
    }

    /// Whether the instance has an entry, which explains its being stale.
    pub fn knows(&self, instance: &Instance) -> bool {
        self.entries.contains_key(&instance.vm_id)
    }

    pub fn need(&self, instance: &Instance) -> Option<Need> {
        let Entry { has, state } = self.entries.get(&instance.vm_id)?;
        let owes_reimage = self.owes_reimage(&instance.vm_id);
        // An update gives an instance whatever the model is at that moment, which may be somebody else's change.
        let has_other_image = instance.has_other_image_than(self.goal.disk.image.as_ref());
        // Azure may go on calling an instance stale after the model has come back to the one that it has.
        let has_model = has.model.is_some() && has.model == self.goal.model && !has_other_image;
        let lacks_model = match (state, instance.latest_model) {
            (EntryState::Provisional | EntryState::Behind, latest) => latest != Some(true) && !has_model,
            (EntryState::Unverified(_), latest) => {
                latest.map_or(!has_model, |latest| !latest) || (instance.has_failed() && !owes_reimage)
            }
            // A reimage builds from the instance's own model, so that must be current first.
            (EntryState::Current, latest) => latest == Some(false) && owes_reimage,
        };
        if lacks_model {
            Some(Need::Action(InstanceAction::Update))
        } else if owes_reimage {
            Some(Need::Action(InstanceAction::Reimage))
        } else if let EntryState::Unverified(_) = state {
            Some(Need::HealthCheck)
        } else {
            None
        }
    }

    /// The instance's last action, if it has not been seen healthy since.
    pub fn unverified_after(&self, vm: &VmId) -> Option<InstanceAction> {
        match self.entries.get(vm)?.state {
            EntryState::Unverified(action) => Some(action),
            EntryState::Provisional | EntryState::Behind | EntryState::Current => None,
        }
    }

    pub fn owes_reimage(&self, vm: &VmId) -> bool {
        self.entries.get(vm).is_some_and(|entry| entry.has.disk.falls_short_of(&self.goal.disk))
    }

    /// Makes the instance need a reimage, whatever its disk was made from.
    pub fn require_reimage(&mut self, vm: &VmId) {
        self.update_entry(vm, |entry, _| entry.has.disk.os_profile = None);
    }

    /// Makes the instance need an update for as long as Azure calls it stale.
    pub fn require_update(&mut self, vm: &VmId) {
        self.update_entry(vm, |entry, _| entry.has.model = None);
    }

    /// Makes the instance need another health check.
    pub fn mark_unverified(&mut self, vm: &VmId) {
        self.update_entry(vm, |entry, _| entry.state = EntryState::Unverified(InstanceAction::Update));
    }

    /// Records that a call may have reached the instance, which may now have either the old or the new values.
    pub fn mark_touched(&mut self, vm: &VmId) {
        self.update_entry(vm, |entry, goal| entry.has.mark_uncertain(goal));
    }

    /// Records that `action` has taken effect on the instance.
    pub fn mark_done(&mut self, vm: &VmId, action: InstanceAction) {
        self.update_entry(vm, |entry, goal| {
            entry.state = EntryState::Unverified(action);
            entry.has.model.clone_from(&goal.model);
            if action == InstanceAction::Reimage {
                entry.has.disk = goal.disk.clone();
            }
        });
    }

    /// Counts the image as delivered by the update alone, for a run that may not reimage.
    pub fn mark_image_delivered(&mut self, vm: &VmId) {
        self.update_entry(vm, |entry, goal| entry.has.disk.image.clone_from(&goal.disk.image));
    }

    pub fn mark_healthy(&mut self, vm: &VmId) {
        self.update_entry(vm, |entry, _| entry.state = EntryState::Current);
    }

    /// Records that Azure's own upgrade has given the instance the model, and a new disk if the image changed.
    pub fn mark_upgraded(&mut self, vm: &VmId) {
        self.update_entry(vm, |entry, goal| {
            entry.state = EntryState::Current;
            entry.has.model = None;
            if entry.has.disk.has_other_image_than(&goal.disk) {
                entry.has.disk = goal.disk.clone();
            }
        });
    }

    fn update_entry(&mut self, vm: &VmId, change: impl FnOnce(&mut Entry, &ConfigFingerprint)) {
        if let Some(entry) = self.entries.get_mut(vm) {
            change(entry, &self.goal);
        }
    }
}
