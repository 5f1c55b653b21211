//! What each instance owes.
//!
//! Azure cannot say whether an instance has been reimaged since the model changed, so the ledger remembers
//! what each disk was *made from*. A debt is the difference between that and the goal. It therefore outlives
//! any run, and vanishes by itself when the model returns to what an instance still has.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::holding::{Disk, Holding, THEIRS};
use crate::{Instance, InstanceAction, VmId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Account {
    has: Holding,
    standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Standing {
    /// Entered for a write that Azure may yet refuse.
    Provisional,
    /// The set's model has changed under it.
    Behind,
    /// It has been through this step, and has not been seen healthy since.
    Unproven(InstanceAction),
    /// It has the set's model, as far as our own changes go.
    Level,
}

/// What an instance that was born too late for the listing, but before the write, was made from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Unlisted {
    has: Holding,
    born_before: Timestamp,
    /// When the write was sent, unless Azure has said when it landed. One born since may have either model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    in_doubt_from: Option<Timestamp>,
}

/// The next thing that an instance needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    InstanceAction(InstanceAction),
    /// Only to be seen healthy.
    Proof,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// What the model gave when a roll last began.
    goal: Holding,
    #[serde(with = "crate::grouped")]
    accounts: BTreeMap<VmId, Account>,
    unlisted: Option<Unlisted>,
    /// A write may have landed that the goal does not reflect yet.
    is_unsettled: bool,
    /// A roll has been made while nothing said which secrets the model held, so a setup may be misnamed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    guesses_setups: bool,
}

impl Ledger {
    pub fn goal(&self) -> &Holding {
        &self.goal
    }

    pub fn aim_at(&mut self, goal: Holding) {
        // A write that left no instance behind, such as of a tag, still changes the model's fingerprint.
        for Account { has, standing } in self.accounts.values_mut().filter(|_| !self.is_unsettled) {
            if matches!(standing, Standing::Unproven(_))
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
    pub fn rename_setup(&mut self, current: &Disk) {
        let Some(new) = &current.setup else { return };
        let before_write = self.unlisted.as_ref().filter(|_| self.is_unsettled).map(|unlisted| &unlisted.has);
        let old = if new == THEIRS {
            before_write.unwrap_or(&self.goal).disk.setup.clone()
        } else {
            Some(THEIRS.to_owned())
        };
        let accounts = self.accounts.values_mut().map(|account| &mut account.has);
        let all =
            accounts.chain(self.unlisted.as_mut().map(|unlisted| &mut unlisted.has)).chain([&mut self.goal]);
        for has in all.filter(|has| old.is_some() && has.disk.setup == old) {
            has.disk.setup = Some(new.clone());
        }
    }

    pub fn guess_setups(&mut self) {
        self.guesses_setups = true;
    }

    /// Ahead of a write that says which secrets are wanted, where a guess could pass an instance over.
    pub fn forget_guesses(&mut self) {
        if std::mem::take(&mut self.guesses_setups) {
            for Account { has, .. } in self.accounts.values_mut() {
                (has.disk.setup, has.model) = (None, None);
            }
            self.goal.model = None;
        }
    }

    /// Notes what instances have, ahead of a write. One that is known already keeps its account.
    pub fn enter(&mut self, instances: &[Instance], has: impl Fn(&Instance) -> Holding) {
        for instance in instances {
            let account = || Account { has: has(instance), standing: Standing::Provisional };
            self.accounts.entry(instance.vm_id.clone()).or_insert_with(account);
        }
    }

    /// The write may have landed, so every instance is behind it.
    pub fn confirm(&mut self, unlisted: Holding, lands: Range<Timestamp>) {
        for account in
            self.accounts.values_mut().filter(|account| !matches!(account.standing, Standing::Unproven(_)))
        {
            account.standing = Standing::Behind;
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
    pub fn proven_model(&self, instances: &[Instance]) -> Option<Holding> {
        let lands_by = self.unlisted.as_ref().filter(|_| self.is_unsettled)?.born_before;
        let is_witness = |instance: &Instance| {
            let has = self.accounts.get(&instance.vm_id).map(|account| &account.has.model);
            instance.latest_model == Some(true)
                && instance.markers.provisioned_at.is_some_and(|at| at < lands_by)
                && has.is_some_and(|has| has.is_some() && *has == self.goal.model)
        };
        instances.iter().any(is_witness).then(|| self.goal.clone())
    }

    /// The write certainly did not land.
    pub fn withdraw(&mut self) {
        self.accounts.retain(|_, account| account.standing != Standing::Provisional);
    }

    /// Notes the disks that Azure's own upgrade has replaced so far, which the coming write has no part in.
    pub fn credit_earlier_upgrades(&mut self, instances: &[Instance]) {
        for instance in instances.iter().filter(|instance| instance.image.is_some()) {
            let is_of_goal = !self.is_unsettled && instance.image == self.goal.disk.image;
            self.amend(&instance.vm_id, |account, goal| {
                if account.has.disk.image != instance.image {
                    let unknown = Disk { image: instance.image.clone(), ..Disk::default() };
                    account.has.disk = if is_of_goal { goal.disk.clone() } else { unknown };
                }
            });
        }
    }

    /// Azure may move any instance from now on, so only its own flag can say which model one has.
    pub fn leave_to_azure(&mut self) {
        self.accounts.values_mut().for_each(|account| account.has.model = None);
    }

    /// Forgets what an account says of an instance that has been given another image behind its back.
    fn reconcile(&mut self, instances: &[Instance]) {
        for instance in instances {
            let Some(account) = self.accounts.get_mut(&instance.vm_id) else { continue };
            if instance.has_other_image_than(account.has.disk.image.as_ref()) {
                account.has = Holding::default();
                // A reading from before our last call must go on being doubted.
                if !matches!(account.standing, Standing::Unproven(_)) {
                    account.standing = Standing::Behind;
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
            self.accounts.entry(instance.vm_id.clone()).or_insert_with(|| {
                if is_old {
                    let mut has = unlisted.has.clone();
                    // Born after our write, it is stale for somebody else's. Born during it, it may have it, and
                    // only a flag could say. Either way a rollback must not pass it over.
                    let in_doubt_from = unlisted.in_doubt_from.filter(|_| instance.latest_model.is_none());
                    let is_in_doubt = |born| born >= in_doubt_from.unwrap_or(unlisted.born_before);
                    if instance.created_at.is_some_and(is_in_doubt) {
                        let image = has.disk.image.clone().filter(|has| Some(has) == instance.image.as_ref());
                        has.blur_towards(&self.goal);
                        has.disk.image = has.disk.image.or(image);
                    }
                    Account { has, standing: Standing::Behind }
                } else {
                    Account { has: self.goal.clone(), standing: Standing::Level }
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
        self.accounts.keys().filter(|vm| !listed.contains(vm)).cloned().collect()
    }

    pub fn forget(&mut self, vm: &VmId) {
        self.accounts.remove(vm);
    }

    /// Whether the instance lacks the model, and no account says why.
    pub fn cannot_explain(&self, instance: &Instance) -> bool {
        !self.knows(instance)
            && (instance.is_stale() || instance.has_other_image_than(self.goal.disk.image.as_ref()))
    }

    /// Whether the instance has an account, which explains its being stale.
    pub fn knows(&self, instance: &Instance) -> bool {
        self.accounts.contains_key(&instance.vm_id)
    }

    pub fn need(&self, instance: &Instance) -> Option<Need> {
        let Account { has, standing } = self.accounts.get(&instance.vm_id)?;
        let owes_reimage = self.owes_reimage(&instance.vm_id);
        // Our update gives it whatever the model is just then, which may be somebody else's.
        let has_strayed = instance.has_other_image_than(self.goal.disk.image.as_ref());
        // Azure may go on calling an instance stale after the model has come back to the one that it has.
        let has_model = has.model.is_some() && has.model == self.goal.model && !has_strayed;
        let lacks_model = match (standing, instance.latest_model) {
            (Standing::Provisional | Standing::Behind, latest) => latest != Some(true) && !has_model,
            (Standing::Unproven(_), latest) => {
                latest.map_or(!has_model, |latest| !latest) || (instance.has_failed() && !owes_reimage)
            }
            // A reimage builds from the instance's own model, so that must be current first.
            (Standing::Level, latest) => latest == Some(false) && owes_reimage,
        };
        if lacks_model {
            Some(Need::InstanceAction(InstanceAction::Update))
        } else if owes_reimage {
            Some(Need::InstanceAction(InstanceAction::Reimage))
        } else {
            matches!(standing, Standing::Unproven(_)).then_some(Need::Proof)
        }
    }

    /// The step since which it has not been seen healthy.
    pub fn unproven_since(&self, vm: &VmId) -> Option<InstanceAction> {
        match self.accounts.get(vm)?.standing {
            Standing::Unproven(step) => Some(step),
            Standing::Provisional | Standing::Behind | Standing::Level => None,
        }
    }

    pub fn owes_reimage(&self, vm: &VmId) -> bool {
        self.accounts.get(vm).is_some_and(|account| account.has.disk.falls_short_of(&self.goal.disk))
    }

    /// Makes it owe a reimage, whatever it has.
    pub fn demand_reimage(&mut self, vm: &VmId) {
        self.amend(vm, |account, _| account.has.disk.setup = None);
    }

    /// Makes it owe an update for as long as Azure calls it stale.
    pub fn demand_update(&mut self, vm: &VmId) {
        self.amend(vm, |account, _| account.has.model = None);
    }

    /// It has to be seen healthy again.
    pub fn suspect(&mut self, vm: &VmId) {
        self.amend(vm, |account, _| account.standing = Standing::Unproven(InstanceAction::Update));
    }

    /// A call may have reached it, so it may hold either the old or the new of whatever differs.
    pub fn disturb(&mut self, vm: &VmId) {
        self.amend(vm, |account, goal| account.has.blur_towards(goal));
    }

    /// It has been through `step`.
    pub fn credit(&mut self, vm: &VmId, step: InstanceAction) {
        self.amend(vm, |account, goal| {
            account.standing = Standing::Unproven(step);
            account.has.model.clone_from(&goal.model);
            if step == InstanceAction::Reimage {
                account.has.disk = goal.disk.clone();
            }
        });
    }

    /// Takes the update for having delivered the image, where no reimage is to follow.
    pub fn credit_image(&mut self, vm: &VmId) {
        self.amend(vm, |account, goal| account.has.disk.image.clone_from(&goal.disk.image));
    }

    /// It has been seen healthy.
    pub fn prove(&mut self, vm: &VmId) {
        self.amend(vm, |account, _| account.standing = Standing::Level);
    }

    /// Azure's own upgrade has brought it to the model, and has made it a new disk if the image changed.
    pub fn credit_upgrade(&mut self, vm: &VmId) {
        self.amend(vm, |account, goal| {
            account.standing = Standing::Level;
            account.has.model = None;
            if account.has.disk.has_other_image_than(&goal.disk) {
                account.has.disk = goal.disk.clone();
            }
        });
    }

    fn amend(&mut self, vm: &VmId, change: impl FnOnce(&mut Account, &Holding)) {
        if let Some(account) = self.accounts.get_mut(vm) {
            change(account, &self.goal);
        }
    }
}
