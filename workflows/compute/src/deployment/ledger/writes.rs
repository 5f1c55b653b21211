//! What a write of the model means for the ledger, from before it is sent until it is known to have landed or not.

use std::ops::Range;

use jiff::Timestamp;

use super::{Entry, EntryState, Ledger, Unlisted};
use crate::deployment::fingerprint::{ConfigFingerprint, Disk};
use crate::ports::{Instance, InstanceAction};

impl Ledger {
    /// Records what each instance has before a write. An instance that already has an entry keeps it.
    pub fn enter(&mut self, instances: &[Instance], has: impl Fn(&Instance) -> ConfigFingerprint) {
        for instance in instances {
            let entry = || Entry::new(has(instance), EntryState::Provisional);
            self.entries.entry(instance.vm_id.clone()).or_insert_with(entry);
        }
    }

    /// Records that the write may have landed at some time in `lands`, so that every instance is behind the model.
    pub fn confirm(&mut self, unlisted: ConfigFingerprint, lands: Range<Timestamp>) {
        for entry in self.entries.values_mut().filter(|entry| !entry.is_unverified()) {
            entry.state = EntryState::Behind;
        }
        self.is_unsettled = true;
        self.unlisted = Some(Unlisted {
            has: unlisted,
            created_before: lands.end,
            in_doubt_from: Some(lands.start),
            keeps_its_disk: false,
        });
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
        // While an earlier write is in doubt, they are all that says what an instance created under it has.
        for entry in
            self.entries.values_mut().filter(|it| self.is_unsettled && it.state == EntryState::Provisional)
        {
            entry.state = EntryState::Behind;
        }
        self.entries.retain(|_, entry| entry.state != EntryState::Provisional);
    }

    /// Records the disks that Azure's own upgrade has already replaced, since they lack the coming write.
    pub fn mark_earlier_upgrades(&mut self, instances: &[Instance]) {
        for instance in instances.iter().filter(|instance| instance.image.is_some()) {
            let is_of_goal = !self.is_unsettled && instance.image == self.goal.disk.image;
            let may_be_losing_its_disk = instance.is_busy() && !is_of_goal;
            self.update_entry(&instance.vm_id, |entry, goal| {
                if entry.has.disk.image != instance.image || may_be_losing_its_disk {
                    let unknown = Disk { image: instance.image.clone(), ..Disk::default() };
                    entry.has.disk = if is_of_goal { goal.disk.clone() } else { unknown };
                    // It now lacks nothing, and would be forgotten before anybody had seen it serve.
                    if is_of_goal && instance.is_down() {
                        entry.state = EntryState::Unverified(InstanceAction::Update);
                    }
                }
            });
        }
    }

    /// Forgets each instance's model. Azure may now upgrade any instance, so only `latestModelApplied` can tell.
    pub fn leave_to_azure(&mut self, goal: &Disk) {
        if let Some(unlisted) = &mut self.unlisted {
            unlisted.keeps_its_disk = self.goal.disk.image == goal.image;
        }
        self.entries.values_mut().for_each(|entry| entry.has.model = None);
    }

    pub fn has_guessed_os_profiles(&self) -> bool {
        self.has_guessed_os_profiles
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
}
