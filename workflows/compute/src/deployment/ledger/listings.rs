//! What a listing of the instances means for the ledger: those that are new, changed by others, or gone.

use super::{Entry, EntryState, Ledger, Need};
use crate::deployment::fingerprint::ConfigFingerprint;
use crate::ports::{Instance, InstanceAction};

impl Ledger {
    /// Updates the ledger from a listing, and adds an entry for each instance that has appeared since the write.
    pub fn admit(&mut self, instances: &[Instance]) {
        self.add_new_instances(instances);
        self.settle_reimages(instances);
        self.reconcile(instances);
    }

    /// Judges each inherited reimage once, when Azure is no longer working on its instance.
    fn settle_reimages(&mut self, instances: &[Instance]) {
        if self.is_unsettled {
            return;
        }
        for instance in instances.iter().filter(|instance| !instance.is_busy()) {
            let evidence = self.open_reimages.remove(&instance.vm_id);
            if evidence.is_some_and(|evidence| evidence.shows_reimage(instance)) && !instance.has_failed() {
                // The goal has the same disk as it had, and may have another model.
                self.update_entry(&instance.vm_id, |entry, goal| {
                    entry.state = EntryState::Unverified(InstanceAction::Reimage);
                    entry.has.disk = goal.disk.clone();
                });
            }
        }
    }

    fn add_new_instances(&mut self, instances: &[Instance]) {
        let Some(unlisted) = &self.unlisted else { return };
        let goal_image = self.goal.disk.image.as_ref();
        for instance in instances {
            let is_older = instance.created_at.is_some_and(|created| created < unlisted.created_before);
            if unlisted.keeps_its_disk && is_older && self.before_growth.is_none() {
                let has =
                    ConfigFingerprint::of_disk(goal_image.cloned(), unlisted.has.disk.os_profile.clone());
                self.entries.entry(instance.vm_id.clone()).or_insert(Entry::new(has, EntryState::Behind));
            }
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
                    Entry::new(has, EntryState::Behind)
                } else {
                    Entry::new(self.goal.clone(), EntryState::Current)
                }
            });
        }
    }

    /// Resets the entry of each instance that somebody else has given another image.
    fn reconcile(&mut self, instances: &[Instance]) {
        for instance in instances {
            let Some(entry) = self.entries.get_mut(&instance.vm_id) else { continue };
            entry.is_unexplained &= instance.latest_model != Some(true);
            if instance.has_other_image_than(entry.has.disk.image.as_ref()) {
                entry.has = ConfigFingerprint::default();
                // An unverified entry stays so, because its health reading may predate our last call.
                if !entry.is_unverified() {
                    entry.state = EntryState::Behind;
                }
            }
        }
    }

    /// Records which version of `latest` each instance was made from, as far as Azure says.
    pub fn record_versions(&mut self, instances: &[Instance]) {
        for instance in instances.iter().filter(|it| {
            it.exact_version.is_some() && it.image.as_ref().is_some_and(|image| !image.is_pinned())
        }) {
            self.update_entry(&instance.vm_id, |entry, _| {
                if entry.has.disk.image == instance.image {
                    entry.has.disk.version.clone_from(&instance.exact_version);
                }
            });
        }
    }

    /// A write is about to add instances to these, and the new ones must be seen healthy.
    pub fn expect_growth(&mut self, instances: &[Instance]) {
        self.before_growth.get_or_insert_with(|| instances.iter().map(|it| it.vm_id.clone()).collect());
    }

    /// Makes each instance that has been added since [`expect_growth`](Self::expect_growth) need a health check.
    pub fn admit_growth(&mut self, instances: &[Instance]) {
        let Some(known) = &mut self.before_growth else { return };
        let added: Vec<_> =
            instances.iter().filter(|instance| known.insert(instance.vm_id.clone())).collect();
        for instance in added {
            self.expect_health(instance);
            self.added.insert(instance.vm_id.clone());
        }
    }

    /// Makes a new instance need a health check, unless it needs more.
    pub fn expect_health(&mut self, instance: &Instance) {
        let has_goal = !instance.is_stale() && !instance.has_other_image_than(self.goal.disk.image.as_ref());
        if has_goal && self.need(instance).is_none() && !self.is_unexplained(&instance.vm_id) {
            let entry = Entry::new(self.goal.clone(), EntryState::Unverified(InstanceAction::Update));
            self.entries.insert(instance.vm_id.clone(), entry);
        }
    }

    /// Whether the run has added the instance, and has neither brought it to the goal nor judged its health.
    pub fn is_added_and_unjudged(&self, instance: &Instance) -> bool {
        self.added.contains(&instance.vm_id)
            && (matches!(self.need(instance), Some(Need::Action(_))) || self.doubt(instance).is_some())
    }

    pub fn expects_growth(&self) -> bool {
        self.before_growth.is_some()
    }

    pub fn end_growth(&mut self) {
        self.before_growth = None;
        self.added.clear();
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
            let is_stale = (is_ours && instance.is_stale()) || self.is_unexplained(&instance.vm_id);
            if self.need(instance).is_none() && !is_stale {
                self.forget(&instance.vm_id);
            }
        }
        self.unlisted = None;
    }
}
