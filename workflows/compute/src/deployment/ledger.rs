//! What each instance owes.
//!
//! Azure cannot say whether an instance has been reimaged since the model changed, so the ledger remembers
//! what each disk was *made from*. A debt is the difference between that and the goal. It therefore outlives
//! any run, and vanishes by itself when the model returns to what an instance still has.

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum EntryState {
    /// Entered for a write that Azure may yet refuse.
    Provisional,
    /// The set's model has changed under it.
    Behind,
    /// It has been through this step, and has not been seen healthy since.
    #[serde(rename = "unproven")]
    Unverified(InstanceAction),
    /// It has the set's model, as far as our own changes go.
    #[serde(rename = "level")]
    Current,
}

/// What an instance that was born too late for the listing, but before the write, was made from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Unlisted {
    has: ConfigFingerprint,
    born_before: Timestamp,
    /// When the write was sent, unless Azure has said when it landed. One born since may have either model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    in_doubt_from: Option<Timestamp>,
}

/// The next thing that an instance needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Action(InstanceAction),
    /// Only to be seen healthy.
    HealthCheck,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// What the model gave when a roll last began.
    goal: ConfigFingerprint,
    #[serde(with = "crate::rollout::compact_map")]
    #[serde(rename = "accounts")]
    entries: BTreeMap<VmId, Entry>,
    unlisted: Option<Unlisted>,
    /// A write may have landed that the goal does not reflect yet.
    is_unsettled: bool,
    /// A roll has been made while nothing said which secrets the model held, so a setup may be misnamed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "guesses_setups")]
    has_guessed_os_profiles: bool,
}

impl Ledger {
    pub fn goal(&self) -> &ConfigFingerprint {
        &self.goal
    }

    pub fn set_goal(&mut self, goal: ConfigFingerprint) {
        // A write that left no instance behind, such as of a tag, still changes the model's fingerprint.
        for Entry { has, state } in self.entries.values_mut().filter(|_| !self.is_unsettled) {
            if matches!(state, EntryState::Unverified(_))
                && has.model.is_some()
                && has.model == self.goal.model
            {
                has.model.clone_from(&goal.model);
            }
        }
        (self.goal, self.is_unsettled) = (goal, false);
    }

    pub fn is_unsettled(&self) -> bool {
        self.is_unsettled
    }

    /// Follows a set that has changed hands. Its model's setup is what it was, and now goes by another name.
    pub fn rename_os_profile(&mut self, current: &Disk) {
        let Some(new) = &current.os_profile else { return };
        let before_write = self.unlisted.as_ref().filter(|_| self.is_unsettled).map(|unlisted| &unlisted.has);
        let old = if *new == OsProfile::Foreign {
            before_write.unwrap_or(&self.goal).disk.os_profile.clone()
        } else {
            Some(OsProfile::Foreign)
        };
        let entries = self.entries.values_mut().map(|entry| &mut entry.has);
        let all =
            entries.chain(self.unlisted.as_mut().map(|unlisted| &mut unlisted.has)).chain([&mut self.goal]);
        for has in all.filter(|has| old.is_some() && has.disk.os_profile == old) {
            has.disk.os_profile = Some(new.clone());
        }
    }

    pub fn mark_os_profiles_guessed(&mut self) {
        self.has_guessed_os_profiles = true;
    }

    /// Ahead of a write that says which secrets are wanted, where a guess could pass an instance over.
    pub fn forget_guesses(&mut self) {
        if std::mem::take(&mut self.has_guessed_os_profiles) {
            for Entry { has, .. } in self.entries.values_mut() {
                (has.disk.os_profile, has.model) = (None, None);
            }
            self.goal.model = None;
        }
    }

    /// Notes what instances have, ahead of a write. One that is known already keeps its account.
    pub fn enter(&mut self, instances: &[Instance], has: impl Fn(&Instance) -> ConfigFingerprint) {
        for instance in instances {
            let entry = || Entry { has: has(instance), state: EntryState::Provisional };
            self.entries.entry(instance.vm_id.clone()).or_insert_with(entry);
        }
    }

    /// The write may have landed, so every instance is behind it.
    pub fn confirm(&mut self, unlisted: ConfigFingerprint, lands: Range<Timestamp>) {
        for entry in
            self.entries.values_mut().filter(|entry| !matches!(entry.state, EntryState::Unverified(_)))
        {
            entry.state = EntryState::Behind;
        }
        self.is_unsettled = true;
        self.unlisted =
            Some(Unlisted { has: unlisted, born_before: lands.end, in_doubt_from: Some(lands.start) });
    }

    /// Azure says when the model last changed. If that was by our write, it parts the old instances from the new.
    pub fn date_write(&mut self, changed_at: Timestamp) {
        if let Some(Unlisted { born_before, in_doubt_from, .. }) = &mut self.unlisted
            && in_doubt_from.take_if(|sent_at| (*sent_at..*born_before).contains(&changed_at)).is_some()
        {
            *born_before = changed_at;
        }
    }

    /// What the model gives, if an instance shows that a write which is in doubt has not landed: it has the model
    /// from before, Azure has not touched it since, and Azure still calls it current.
    pub fn proven_model(&self, instances: &[Instance]) -> Option<ConfigFingerprint> {
        let lands_by = self.unlisted.as_ref().filter(|_| self.is_unsettled)?.born_before;
        let is_evidence = |instance: &Instance| {
            let has = self.entries.get(&instance.vm_id).map(|entry| &entry.has.model);
            instance.latest_model == Some(true)
                && instance.markers.provisioned_at.is_some_and(|at| at < lands_by)
                && has.is_some_and(|has| has.is_some() && *has == self.goal.model)
        };
        instances.iter().any(is_evidence).then(|| self.goal.clone())
    }

    /// The write certainly did not land.
    pub fn withdraw(&mut self) {
        self.entries.retain(|_, entry| entry.state != EntryState::Provisional);
    }

    /// Notes the disks that Azure's own upgrade has replaced so far, which the coming write has no part in.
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

    /// Azure may move any instance from now on, so only its own flag can say which model one has.
    pub fn leave_to_azure(&mut self) {
        self.entries.values_mut().for_each(|entry| entry.has.model = None);
    }

    /// Forgets what an account says of an instance that has been given another image behind its back.
    fn reconcile(&mut self, instances: &[Instance]) {
        for instance in instances {
            let Some(entry) = self.entries.get_mut(&instance.vm_id) else { continue };
            if instance.has_other_image_than(entry.has.disk.image.as_ref()) {
                entry.has = ConfigFingerprint::default();
                // A reading from before our last call must go on being doubted.
                if !matches!(entry.state, EntryState::Unverified(_)) {
                    entry.state = EntryState::Behind;
                }
            }
        }
    }

    /// Takes in a listing, and opens an account for each instance that has appeared since the write.
    pub fn admit(&mut self, instances: &[Instance]) {
        self.open_for_newcomers(instances);
        self.reconcile(instances);
    }

    fn open_for_newcomers(&mut self, instances: &[Instance]) {
        let Some(unlisted) = &self.unlisted else { return };
        let goal_image = self.goal.disk.image.as_ref();
        for instance in instances {
            let is_old = match instance.latest_model {
                Some(latest) => !latest,
                None if unlisted.has.disk.image.as_ref() != goal_image && instance.image.is_some() => {
                    instance.image.as_ref() != goal_image
                }
                None => instance.created_at.is_none_or(|born| born < unlisted.born_before),
            };
            self.entries.entry(instance.vm_id.clone()).or_insert_with(|| {
                if is_old {
                    let mut has = unlisted.has.clone();
                    // Born after our write, it is stale for somebody else's. Born during it, it may have it, and
                    // only a flag could say. Either way a rollback must not pass it over.
                    let in_doubt_from = unlisted.in_doubt_from.filter(|_| instance.latest_model.is_none());
                    let is_in_doubt = |born| born >= in_doubt_from.unwrap_or(unlisted.born_before);
                    if instance.created_at.is_some_and(is_in_doubt) {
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

    /// Ends the search for newcomers, and forgets the instances that owe nothing.
    ///
    /// Where nobody else writes the model, it is worth remembering those that Azure wrongly calls stale.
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

    /// The instances that have an account and are not in the listing.
    pub fn absent_from(&self, instances: &[Instance]) -> BTreeSet<VmId> {
        let listed: BTreeSet<_> = instances.iter().map(|instance| &instance.vm_id).collect();
        self.entries.keys().filter(|vm| !listed.contains(vm)).cloned().collect()
    }

    pub fn forget(&mut self, vm: &VmId) {
        self.entries.remove(vm);
    }

    /// Whether the instance lacks the model, and no account says why.
    pub fn cannot_explain(&self, instance: &Instance) -> bool {
        !self.knows(instance)
            && (instance.is_stale() || instance.has_other_image_than(self.goal.disk.image.as_ref()))
    }

    /// Whether the instance has an account, which explains its being stale.
    pub fn knows(&self, instance: &Instance) -> bool {
        self.entries.contains_key(&instance.vm_id)
    }

    pub fn need(&self, instance: &Instance) -> Option<Need> {
        let Entry { has, state } = self.entries.get(&instance.vm_id)?;
        let owes_reimage = self.owes_reimage(&instance.vm_id);
        // Our update gives it whatever the model is just then, which may be somebody else's.
        let has_strayed = instance.has_other_image_than(self.goal.disk.image.as_ref());
        // Azure may go on calling an instance stale after the model has come back to the one that it has.
        let has_model = has.model.is_some() && has.model == self.goal.model && !has_strayed;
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
        } else {
            matches!(state, EntryState::Unverified(_)).then_some(Need::HealthCheck)
        }
    }

    /// The step since which it has not been seen healthy.
    pub fn unverified_after(&self, vm: &VmId) -> Option<InstanceAction> {
        match self.entries.get(vm)?.state {
            EntryState::Unverified(step) => Some(step),
            EntryState::Provisional | EntryState::Behind | EntryState::Current => None,
        }
    }

    pub fn owes_reimage(&self, vm: &VmId) -> bool {
        self.entries.get(vm).is_some_and(|entry| entry.has.disk.falls_short_of(&self.goal.disk))
    }

    /// Makes it owe a reimage, whatever it has.
    pub fn require_reimage(&mut self, vm: &VmId) {
        self.update_entry(vm, |entry, _| entry.has.disk.os_profile = None);
    }

    /// Makes it owe an update for as long as Azure calls it stale.
    pub fn require_update(&mut self, vm: &VmId) {
        self.update_entry(vm, |entry, _| entry.has.model = None);
    }

    /// It has to be seen healthy again.
    pub fn mark_unverified(&mut self, vm: &VmId) {
        self.update_entry(vm, |entry, _| entry.state = EntryState::Unverified(InstanceAction::Update));
    }

    /// A call may have reached it, so it may hold either the old or the new of whatever differs.
    pub fn mark_touched(&mut self, vm: &VmId) {
        self.update_entry(vm, |entry, goal| entry.has.mark_uncertain(goal));
    }

    /// It has been through `step`.
    pub fn mark_done(&mut self, vm: &VmId, step: InstanceAction) {
        self.update_entry(vm, |entry, goal| {
            entry.state = EntryState::Unverified(step);
            entry.has.model.clone_from(&goal.model);
            if step == InstanceAction::Reimage {
                entry.has.disk = goal.disk.clone();
            }
        });
    }

    /// Takes the update for having delivered the image, where no reimage is to follow.
    pub fn mark_image_delivered(&mut self, vm: &VmId) {
        self.update_entry(vm, |entry, goal| entry.has.disk.image.clone_from(&goal.disk.image));
    }

    /// It has been seen healthy.
    pub fn mark_healthy(&mut self, vm: &VmId) {
        self.update_entry(vm, |entry, _| entry.state = EntryState::Current);
    }

    /// Azure's own upgrade has brought it to the model, and has made it a new disk if the image changed.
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
