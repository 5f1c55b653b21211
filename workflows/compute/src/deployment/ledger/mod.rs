//! Records which instances still need an update or a reimage.
//!
//! Azure cannot say whether an instance has been reimaged since the model changed, so the ledger remembers what each
//! disk was *made from*. An instance owes the difference between that and the goal. The difference outlives any run,
//! and vanishes by itself when the model returns to what the instance still has.

mod listings;
mod writes;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rollset_spec::Image;
use serde::{Deserialize, Serialize};

use super::fingerprint::{ConfigFingerprint, Disk, OsProfile};
use super::known_good::Sighting;
use crate::ports::{Instance, InstanceAction, VmId};
use crate::rollout::{Evidence, SkipReason};
use crate::run::is_default;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Entry {
    has: ConfigFingerprint,
    #[serde(rename = "standing")]
    state: EntryState,
    /// The instance was stale when it was entered, for a reason that nobody knows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_unexplained: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    presumed: Presumed,
}

/// What the present run takes an instance to need, without evidence. It is no debt, and ends with the run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Presumed {
    pub update: bool,
    pub reimage: bool,
}

impl Entry {
    fn new(has: ConfigFingerprint, state: EntryState) -> Self {
        Self { has, state, is_unexplained: false, presumed: Presumed::default() }
    }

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
    /// Azure moves the instances and the image stays, so it will call such an instance current and leave it its disk.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    keeps_its_disk: bool,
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
    /// While a run is adding instances: those that the set had already.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    before_growth: Option<BTreeSet<VmId>>,
    /// Those that it has added.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    added: BTreeSet<VmId>,
    /// The VMs of a Flexible set that are older than its profile, and show nothing that they lack. The edit may have
    /// been of a tag or of the custom data, so they are neither touched nor called current.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    older_than_profile: BTreeSet<VmId>,
    /// Whether the present run is one that would roll such VMs if it knew more, and so names them.
    #[serde(default, skip_serializing_if = "is_default")]
    names_older: bool,
    /// What each adoption that is yet to be confirmed has taken the instances to have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    adoptions: Vec<ConfigFingerprint>,
    /// The reimages to the goal that Azure accepted from an earlier run, and that no listing has seen end.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    open_reimages: BTreeMap<VmId, Evidence>,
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
        if self.goal.disk != goal.disk {
            self.open_reimages.clear();
        }
        self.goal = goal;
        self.is_unsettled = false;
        self.adoptions.clear();
    }

    pub fn is_unsettled(&self) -> bool {
        self.is_unsettled
    }

    /// Renames what the instances have after an adoption or a release, which changes fingerprints and not content.
    pub fn rename(&mut self, current: &ConfigFingerprint, is_ours: bool) {
        if current.disk.os_profile == Some(OsProfile::Foreign) {
            // These never landed, and have entered the instances under their own specs' fingerprints.
            for adopted in std::mem::take(&mut self.adoptions) {
                for Entry { has, .. } in self.entries.values_mut() {
                    if has.model.is_some()
                        && has.model == adopted.model
                        && adopted.disk.image == current.disk.image
                    {
                        has.model.clone_from(&current.model);
                    }
                    if has.disk.os_profile == adopted.disk.os_profile {
                        has.disk.os_profile = Some(OsProfile::Foreign);
                    }
                }
            }
        } else if !is_ours && current.disk.os_profile.is_some() && !self.adoptions.contains(current) {
            self.adoptions.push(current.clone());
        }
        self.rename_os_profile(&current.disk);
    }

    fn rename_os_profile(&mut self, current: &Disk) {
        // If the model's is not known, nor is what "theirs" stood for, and a later model's must not take its place.
        let new = &current.os_profile;
        let old = match &self.unlisted {
            _ if *new != Some(OsProfile::Foreign) => Some(OsProfile::Foreign),
            Some(before_write) if self.is_unsettled => before_write.has.disk.os_profile.clone(),
            _ => self.goal.disk.os_profile.clone(),
        };
        let entries = self.entries.values_mut().map(|entry| &mut entry.has);
        let unlisted = self.unlisted.as_mut().map(|unlisted| &mut unlisted.has);
        let all = entries.chain(unlisted).chain(new.is_some().then_some(&mut self.goal));
        for has in all.filter(|has| old.is_some() && has.disk.os_profile == old) {
            has.disk.os_profile.clone_from(new);
        }
    }

    /// Tells the ledger that a model whose `latest` is now pinned is the one that was hashed as `unpinned`.
    pub fn rename_model(&mut self, unpinned: &str) {
        for Entry { has, .. } in self.entries.values_mut() {
            // An instance that is to be reimaged must first be given the pinned image.
            if has.model.as_deref() == Some(unpinned) && !has.disk.falls_short_of(&self.goal.disk) {
                has.model.clone_from(&self.goal.model);
            }
        }
    }

    /// The instances that have an entry and are not in the listing.
    pub fn absent_from(&self, instances: &[Instance]) -> BTreeSet<VmId> {
        let listed: BTreeSet<_> = instances.iter().map(|instance| &instance.vm_id).collect();
        self.entries.keys().filter(|vm| !listed.contains(vm)).cloned().collect()
    }

    pub fn forget(&mut self, vm: &VmId) {
        self.entries.remove(vm);
        self.open_reimages.remove(vm);
    }

    /// Takes over the reimages in flight of a run that is giving way to the next.
    pub fn inherit_reimages(&mut self, open: impl Iterator<Item = (VmId, Evidence)>) {
        self.open_reimages.extend(open);
    }

    /// Why an instance that needs nothing is not known to have the model, if it is not.
    pub fn doubt(&self, instance: &Instance) -> Option<SkipReason> {
        let lacks_model = instance.is_stale() || instance.has_other_image_than(self.goal.disk.image.as_ref());
        if self.need(instance).is_some() {
            None
        } else if lacks_model && !self.explains(instance) {
            Some(SkipReason::Unexplained)
        } else {
            (self.names_older && self.is_older_than_profile(&instance.vm_id))
                .then_some(SkipReason::OlderThanProfile)
        }
    }

    /// The same, for a run to name. On another tool's set a rollback owes only the image, and Azure may well go on
    /// calling an instance stale that the withdrawn image never reached.
    pub fn doubt_to_name(&self, instance: &Instance, is_undoing: bool) -> Option<SkipReason> {
        let owes_only_image = is_undoing && self.goal.disk.os_profile == Some(OsProfile::Foreign);
        self.doubt(instance)
            .filter(|_| !owes_only_image || instance.has_other_image_than(self.goal.disk.image.as_ref()))
    }

    pub fn is_older_than_profile(&self, vm: &VmId) -> bool {
        self.older_than_profile.contains(vm)
    }

    /// Records which VMs are older than the profile, for the present run to name.
    pub fn set_older_than_profile(&mut self, vms: BTreeSet<VmId>) {
        self.names_older = !vms.is_empty();
        self.older_than_profile = vms;
    }

    /// Whether the instance's entry says why it is stale.
    pub fn explains(&self, instance: &Instance) -> bool {
        self.knows(instance) && !self.is_unexplained(&instance.vm_id)
    }

    pub fn is_unexplained(&self, vm: &VmId) -> bool {
        self.entries.get(vm).is_some_and(|entry| entry.is_unexplained)
    }

    /// Records that nobody knows why an instance that has just been entered is stale.
    pub fn mark_unexplained(&mut self, vm: &VmId) {
        self.update_entry(vm, |entry, _| entry.is_unexplained |= entry.state == EntryState::Provisional);
    }

    pub fn presume(&mut self, vm: &VmId, presumed: Presumed) {
        self.update_entry(vm, |entry, _| entry.presumed = presumed);
    }

    pub fn drop_presumptions(&mut self) {
        self.names_older = false;
        self.entries.values_mut().for_each(|entry| entry.presumed = Presumed::default());
    }

    pub fn sighting<'a>(&'a self, instance: &'a Instance) -> Sighting<'a> {
        let entry = self.entries.get(&instance.vm_id);
        let fingerprint = entry.map_or(&self.goal, |entry| &entry.has).model.as_deref();
        Sighting { instance, fingerprint, is_unverified: entry.is_some_and(Entry::is_unverified) }
    }

    /// Whether the instance's disk is known to have been made from `disk`.
    pub fn has_disk(&self, instance: &Instance, disk: &Disk) -> bool {
        let has = self.entries.get(&instance.vm_id).map_or(&self.goal, |entry| &entry.has);
        let has = Disk { version: instance.exact_version.clone(), ..has.disk.clone() };
        !has.has_other_image_than(disk)
            && (has.os_profile == disk.os_profile || disk.os_profile == Some(OsProfile::Foreign))
    }

    pub fn knows(&self, instance: &Instance) -> bool {
        self.entries.contains_key(&instance.vm_id)
    }

    pub fn need(&self, instance: &Instance) -> Option<Need> {
        let Entry { has, state, presumed, .. } = self.entries.get(&instance.vm_id)?;
        let owes_reimage = self.owes_reimage(&instance.vm_id);
        // An update gives an instance whatever the model is at that moment, which may be somebody else's change.
        let has_other_image = instance.has_other_image_than(self.goal.disk.image.as_ref());
        // Azure may go on calling an instance stale after the model has come back to the one that it has.
        let has_model =
            has.model.is_some() && has.model == self.goal.model && !has_other_image && !presumed.update;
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

    /// Whether a call to give the instance another image may have reached it, and nothing has said how that went.
    pub fn is_disk_in_doubt(&self, vm: &VmId) -> bool {
        self.entries.get(vm).is_some_and(|entry| entry.has.model.is_none() && entry.has.disk.image.is_none())
    }

    pub fn owes_reimage(&self, vm: &VmId) -> bool {
        self.entries
            .get(vm)
            .is_some_and(|entry| entry.presumed.reimage || entry.has.disk.falls_short_of(&self.goal.disk))
    }

    /// Whether a disk that was made from the instance's own model just now would leave it owing nothing.
    ///
    /// Nothing says that an update's disk gets new custom data, or that an ephemeral one gets the new image.
    pub fn is_met_by_new_disk(&self, instance: &Instance) -> bool {
        let Disk { image, version, .. } = &self.goal.disk;
        let version = version.as_deref().or(image.as_ref().and_then(Image::version));
        let is_version_sure = image.as_ref().is_some_and(Image::is_pinned)
            || (version.is_some() && instance.exact_version.is_some());
        instance.image == *image
            && is_version_sure
            && !instance.has_other_version_than(version)
            && !instance.has_ephemeral_disk
            && self.owes_only_image(&instance.vm_id)
    }

    /// Whether the instance's disk is known to have the goal's custom data, password and keys.
    pub fn owes_only_image(&self, vm: &VmId) -> bool {
        self.entries.get(vm).is_some_and(|entry| {
            !entry.presumed.reimage && entry.has.disk.os_profile == self.goal.disk.os_profile
        })
    }

    /// Whether the instance's disk is of another image than the goal's, as far as is known.
    pub fn awaits_new_disk(&self, vm: &VmId) -> bool {
        self.entries.get(vm).is_some_and(|entry| entry.has.disk.gets_new_image_from(&self.goal.disk))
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
        self.older_than_profile.remove(vm);
        self.update_entry(vm, |entry, goal| {
            let is_updated = entry.is_unverified() && entry.has.model == goal.model && !entry.presumed.update;
            entry.has.mark_uncertain(goal);
            if is_updated {
                entry.has.model.clone_from(&goal.model);
            }
            // An update ends the only sign that the instance may lack custom data, so from here on that is owed.
            if std::mem::take(&mut entry.presumed).reimage {
                entry.has.disk.os_profile = None;
            }
            entry.is_unexplained = false;
        });
    }

    /// Records that `action` has taken effect on the instance.
    pub fn mark_done(&mut self, vm: &VmId, action: InstanceAction) {
        self.update_entry(vm, |entry, goal| {
            entry.state = EntryState::Unverified(action);
            entry.has.model.clone_from(&goal.model);
            if action == InstanceAction::Reimage || !entry.has.disk.falls_short_of(&goal.disk) {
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
        self.older_than_profile.remove(vm);
        self.update_entry(vm, |entry, goal| {
            entry.state = EntryState::Current;
            entry.is_unexplained = false;
            entry.has.model = None;
            if entry.has.disk.gets_new_image_from(&goal.disk) {
                entry.has.disk = goal.disk.clone();
            } else if goal.disk.version.is_some() {
                entry.has.disk.version.clone_from(&goal.disk.version);
            }
        });
    }

    fn update_entry(&mut self, vm: &VmId, change: impl FnOnce(&mut Entry, &ConfigFingerprint)) {
        if let Some(entry) = self.entries.get_mut(vm) {
            change(entry, &self.goal);
        }
    }
}
