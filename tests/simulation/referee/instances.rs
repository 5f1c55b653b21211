//! Promises 3 and 4: each call that can take an instance down.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rollset_engine::Target;
use rollset_simulator::{Call, CallKind, InstanceTruth, SetTruth};

use super::runs::{Direction, Turn};
use super::verdicts::{Check, Waiver};
use super::{
    Build, CONSENT, Dispatch, Invocation, Listing, Referee, SetHistory, is_flexible, is_manual, is_owned,
    is_probed, reports_health,
};

const BUDGET: Check = Check(3, "budget");
const LISTING_AGE: Check = Check(3, "listing age");
const QUORUM: Check = Check(3, "quorum");
const RUNNING: Check = Check(3, "running");
const WIPE: Check = Check(4, "wipe");
pub const DRAIN: Check = Check(10, "drain");

/// What rollset has done to one VM, and what it can know of it.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact, and all can hold at once")]
pub struct Record {
    /// When a call last found it in service and set to work on it.
    taken_at: Option<Timestamp>,
    /// A request has demanded its reimage, or a roll of a stale instance has, and none has followed.
    owes_reimage: bool,
    /// A call has been sent for it while it lacked the goal's disk, and no reimage or success has followed.
    may_lack_secrets: bool,
    /// Why nobody can say what its disk holds, until it is next reimaged.
    unknown_disk: Option<Waiver>,
    /// Why nobody can say which model it has, until it is next updated.
    pub unknown_model: Option<Waiver>,
    /// The request and the goal of the last call.
    purpose: String,
    /// The purposes for which it has been sent a reimage, and those for which one took effect.
    sent_by: BTreeSet<String>,
    reimaged_by: BTreeSet<String>,
    /// How many updates it has been sent since its last purpose began.
    updates: u32,
    /// A late call has reached it, which rollset knows nothing of.
    pub was_hit_late: bool,
    /// Its disk is from a late call that carried secrets of its own.
    pub has_late_secrets: bool,
}

impl Record {
    pub fn owes_reimage(&self) -> bool {
        self.owes_reimage || self.may_lack_secrets
    }

    /// A run has succeeded with the instance on a disk that its update visibly made.
    pub fn accept_disk(&mut self) {
        self.may_lack_secrets = false;
    }

    pub fn waiver(&self) -> Option<Waiver> {
        Waiver::LateCall.when(self.was_hit_late).or(self.unknown_disk).or(self.unknown_model)
    }
}

/// Azure working on an instance counts, since an update can end in failure.
fn is_out(instance: &InstanceTruth) -> bool {
    !instance.stopped && (!instance.serving || instance.busy)
}

/// Azure may go on showing a bad reading of an instance that has recovered.
pub fn looked_down(listing: &Listing, vm: &str) -> bool {
    listing.at_some_point(vm, is_out) || listing.shows_unhealthy(vm)
}

impl SetHistory {
    pub(super) fn must_drain(&self, turn: &Turn) -> bool {
        turn.rules.all(|rules| rules["drain"].is_object() && rules["drain"]["on_timeout"] != "proceed")
            && !self.has_unseen_past
            && !self.turns.overridden.contains("drain")
    }

    fn extras_in(&self, listing: &Listing) -> usize {
        let running =
            self.surge.iter().flat_map(|surge| listing.pages.iter().map(|page| surge.running(page)));
        running.max().unwrap_or(0)
    }
}

impl Referee {
    /// Takes in a listing that a commit has followed.
    pub(super) fn listed(&mut self, invocation: &Invocation, target: &Target) {
        let (listing, turn) = (&invocation.listing, &invocation.turn);
        let last = &self.sets[target].listing;
        let is_same = (listing.began, listing.single_reads) == (last.began, last.single_reads);
        // A worker that thaws goes on from the checkpoint of whoever has listed the set meanwhile.
        let is_superseded = listing.began < last.began;
        let Some(set) = listing.set().filter(|_| !is_same && !is_superseded) else { return };
        let (goal, is_roll) = (self.goal(target, set), turn.request["action"] == "roll");
        let sees_health = reports_health(set) && !turn.rules.any(|rules| rules["health"] == "running");
        let hides_versions =
            !self.unconfirmed.gallery_exact_version && Build::of_model(set, "a") != Build::of_model(set, "b");
        let history = self.history(target);
        history.hides_versions |= hides_versions;
        history.listing = listing.clone();
        history.surge.iter_mut().for_each(|surge| surge.look(set));
        history.has_foreign_past |= !is_owned(set);
        history.turns.progress.adopts |= !is_owned(set) && turn.request["adopt"] == true;
        let (waiver, progress, mut serving) = (history.waiver(), &mut history.turns.progress, Vec::new());
        for instance in set.instances.iter().filter(|it| listing.is_fresh(&it.vm_id)) {
            let (vm, has) = (&instance.vm_id, Build::of_instance(instance));
            // Somebody else's change hides which model a newcomer was born on. So does a lost reply, where no flag tells.
            let no_flag_tells = is_flexible(set)
                || !turn.request["action"].is_null()
                || progress.was_interrupted
                || (progress.inherits_doubt && !progress.has_written);
            let is_unknown = (history.has_unconfirmed_write && no_flag_tells)
                || (history.has_unseen_past && instance.updates > instance.reimages);
            let unknown_disk = waiver.or(Waiver::UnknownDisk.when(is_unknown));
            let record =
                history.vms.entry(vm.clone()).or_insert_with(|| Record { unknown_disk, ..Record::default() });
            // Nothing says why Azure calls an instance stale, so `roll` is right to presume new custom data.
            if is_roll && !progress.has_written && !progress.attempted.contains(vm) {
                let wants_all = turn.request["rollout"]["reimage"] == "always";
                record.owes_reimage |= wants_all || !instance.latest_model;
            }

            if has.disk.image != goal.disk.image {
                progress.lacking.insert(vm.clone());
            } else if progress.lacking.contains(vm) && progress.has_written {
                progress.moved.insert(vm.clone());
            } else {
                progress.lacking.remove(vm);
            }
            if looked_down(listing, vm) {
                progress.see_down(vm);
            }
            if instance.stopped || instance.protected {
                progress.started.remove(vm);
            }
            let is_up = |it: &InstanceTruth| it.serving || (!sees_health && !it.busy && !it.stopped);
            if !listing.at_some_point(vm, is_up) {
                if !listing.probe_reports.is_empty() && !listing.fails_every_probe(vm) {
                    history.models.passed_wrongly(&has);
                }
                continue;
            }
            // Under `latest`, an `apply` asks for no version in particular.
            if has.with_image(&goal.disk.image) == goal && (has == goal || progress.changed.contains(vm)) {
                progress.proven_at.get_or_insert(listing.began);
                if progress.started.contains(vm) && !instance.busy && listing.entry(vm).is_some() {
                    *progress.served.entry(vm.clone()).or_default() += 1;
                }
            }
            if !serving.contains(&has) {
                serving.push(has);
            }
        }
        if listing.fresh.is_some() {
            return history.models.seen_serving(serving, true);
        }
        let has_begun = progress.has_written || !progress.attempted.is_empty();
        let is_up = |it: &InstanceTruth| !looked_down(listing, &it.vm_id) && !it.stopped;
        history.turns.found_none_serving |= !set.instances.iter().any(is_up);
        history.models.seen_serving(serving, has_begun);
        for dead in set
            .instances
            .iter()
            .filter(|it| !has_begun && listing.shows_dead(&it.vm_id))
            .map(Build::of_instance)
        {
            let mut witnesses =
                set.instances.iter().filter(|it| it.serving && Build::of_instance(it) == dead);
            if witnesses.all(|it| history.vms[&it.vm_id].unknown_model.is_some()) {
                history.models.doubt(&dead);
            }
        }
        // Where Azure moves the instances, no call names one, so the sick are those that the write finds.
        let is_sick = |it: &&InstanceTruth| {
            !has_begun
                && !is_manual(set)
                && listing.shows_dead(&it.vm_id)
                && history.models.has_worked(&Build::of_instance(it))
        };
        progress.sick.extend(set.instances.iter().filter(is_sick).map(|it| it.vm_id.clone()));
    }

    /// A worker has died, frozen or lost the store. Whoever goes on cannot know whether it sent the call that it meant to.
    pub fn interrupted(&mut self) {
        for (target, history) in &mut self.sets {
            history.turns.progress.was_interrupted = true;
            if !super::is_group(target)
                && history.turns.progress.attempted.is_empty()
                && history.turns.is_open
            {
                history.may_have_written();
            }
            let Some(set) = history.listing.set().filter(|_| history.turns.is_open) else { continue };
            let goal = Build::of_model(set, &self.versions[history.version_at_start]);
            for instance in &set.instances {
                let (has, record) =
                    (Build::of_instance(instance), history.vms.entry(instance.vm_id.clone()).or_default());
                let wants_all = history.turns.current.request["rollout"]["reimage"] == "always";
                record.unknown_disk =
                    record.unknown_disk.or(Waiver::Interruption.when(wants_all || has.disk != goal.disk));
                record.unknown_model = record.unknown_model.or(Waiver::Interruption
                    .when(has != goal || (history.turns.progress.adopts && is_flexible(set))));
            }
        }
    }

    /// Judges a call as it is sent, by the listing that it was decided on.
    pub(super) fn named(&mut self, dispatch: &Dispatch, kind: CallKind) {
        let Dispatch { named, invocation, target, .. } = dispatch;
        let (listing, turn) = (&invocation.listing, &invocation.turn);
        if named.is_empty() || named.iter().any(|id| id == "*") || kind == CallKind::ReimageAll {
            return self.breach(4, format!("{kind:?} was sent for {named:?}"));
        }
        let Some(set) = listing.set() else {
            return self.breach(3, format!("{kind:?} was sent with no listing"));
        };
        if let Some(name) = named.iter().find(|name| set.outsiders.contains(name)) {
            return self.breach(6, format!("{kind:?} names {name}, which is none of the set's instances"));
        }
        let moves_none = !is_manual(set)
            || turn.direction == Direction::RestoringModel
            || (turn.direction == Direction::Forward && turn.request["rollout"]["mode"] == "model_only");
        self.judge(
            CONSENT,
            moves_none.then(|| format!("{kind:?} was sent where rollset is to move no instance")),
            None,
        );
        let goal = self.goal(target, set);
        let history = self.history(target);
        history.confirm_write(set);
        if turn.direction == Direction::Forward {
            history.models.tried(&goal, history.turns.progress.changes_data_disks);
        }
        for instance in named.iter().filter_map(|id| set.instance(id)) {
            let (vm, id) = (&instance.vm_id, &instance.instance_id);
            let fault = |is_so: bool, what: &str| is_so.then(|| format!("{kind:?} names {id}, which {what}"));
            if listing.fresh.is_some() {
                let is_old = invocation.committed_at.duration_since(listing.began) > listing.longest_life();
                self.judge(
                    LISTING_AGE,
                    fault(is_old || !listing.is_fresh(vm), "was chosen on an old listing"),
                    None,
                );
            }
            self.judge(RUNNING, fault(listing.throughout(vm, |it| it.stopped), "is stopped"), None);
            self.judge(CONSENT, fault(listing.throughout(vm, |it| it.protected), "is protected"), None);
            let history = self.history(target);
            if history.turns.progress.attempted.insert(vm.clone()) {
                if looked_down(listing, vm) && history.models.has_worked(&Build::of_instance(instance)) {
                    history.turns.progress.sick.insert(vm.clone());
                } else if looked_down(listing, vm) && history.hides_versions {
                    history.turns.progress.maybe_sick.insert(vm.clone());
                }
                // Creation has no stages, and nor has a second try at an instance that it failed to provision.
                let is_retry = history.turns.progress.created.contains(vm) && listing.shows_failed(vm);
                let total = history.vms.len().max(set.instances.len());
                let extras = history.extras_in(listing);
                let was_down =
                    history.turns.progress.start(vm, looked_down(listing, vm), &turn.rules, total, extras);
                if !history.has_unseen_past && !is_retry {
                    self.judge_checks_before(dispatch, vm, was_down, None);
                    self.judge_start(dispatch, set, instance, was_down);
                }
            }
            let history = self.history(target);
            // No check holds back an instance that is down.
            let is_undrained = history.must_drain(turn)
                && !history.drained.contains(vm)
                && !history.turns.progress.chosen_down.contains(vm);
            self.judge(DRAIN, fault(is_undrained, "has not been drained"), None);
            self.judge_need(dispatch, kind, instance, &goal);
        }
    }

    fn judge_need(&mut self, dispatch: &Dispatch, kind: CallKind, instance: &InstanceTruth, goal: &Build) {
        let Invocation { listing, turn, recorded_repeat, .. } = &dispatch.invocation;
        let (vm, id, has) = (&instance.vm_id, &instance.instance_id, Build::of_instance(instance));
        let renames_disks = self.unconfirmed.reimage_renames_disk;
        let history = self.history(&dispatch.target);
        let is_reimage = kind != CallKind::ManualUpgrade;
        // A Flexible set's VMs do not say whether they were given what somebody else wrote.
        let hides_model = listing.set().is_some_and(is_flexible) && !is_reimage;
        let adoption = Waiver::ForeignChange.when(history.turns.progress.adopts);
        let open_waiver = history.waiver().or(adoption).filter(|_| hides_model);
        let open_waiver = open_waiver.or(Waiver::UnknownDisk.when(history.hides_versions));
        let record = history.vms.entry(vm.clone()).or_default();
        // A run that undoes its own change has a second goal.
        let purpose = format!("{} {:?}", turn.request_id, goal.disk);
        // What an instance that failed to provision has on its disk is anybody's guess, and a new one is its cure.
        if !instance.serving && listing.shows_failed(vm) {
            record.owes_reimage = true;
            record.reimaged_by.remove(&purpose);
        }
        let was_reimaged = record.reimaged_by.contains(&purpose);
        record.owes_reimage |= turn.request["rollout"]["reimage"] == "always" && !was_reimaged;
        let is_current = !record.owes_reimage()
            && if is_reimage { has.disk == goal.disk } else { has == *goal && instance.latest_model };
        let is_repeat = is_reimage && !record.sent_by.insert(purpose.clone());
        let waiver = if is_reimage {
            Waiver::LateCall.when(record.was_hit_late).or(record.unknown_disk)
        } else {
            record.waiver()
        };
        record.updates = if record.purpose == purpose { record.updates } else { 0 } + u32::from(!is_reimage);
        // While a lost update may yet land, only a new disk's name can show that a lost reimage has taken effect.
        let may_be_stray = !renames_disks
            && *recorded_repeat
            && (record.updates > 1 || history.turns.progress.was_interrupted);
        let waiver = waiver.or(Waiver::UnknownDisk.when(is_repeat && may_be_stray));
        // An update may replace the disk, and nothing says with which secrets, so a reimage may follow it.
        record.may_lack_secrets |= has.disk != goal.disk;
        record.purpose = purpose;
        if is_current {
            self.judge(WIPE, Some(format!("{kind:?} names {id}, which is current")), waiver.or(open_waiver));
        } else {
            let is_silent = is_repeat && was_reimaged && !recorded_repeat;
            self.judge(
                WIPE,
                is_silent.then(|| format!("{id} is reimaged again, and the history does not say so")),
                waiver,
            );
        }
    }

    /// Judges a call by what it did.
    pub(super) fn moved_instances(
        &mut self,
        dispatch: &Dispatch,
        call: &Call,
        before: &SetTruth,
        after: &SetTruth,
        is_excused: bool,
    ) {
        let Dispatch { named, invocation, target, .. } = dispatch;
        let (listing, turn) = (&invocation.listing, &invocation.turn);
        let history = self.history(target);
        let (open_waiver, mut takes_any_down) = (history.waiver(), false);
        for instance in named.iter().filter_map(|id| after.instance(id)).filter(|instance| instance.busy) {
            let vm = &instance.vm_id;
            let record = history.vms.entry(vm.clone()).or_default();
            if call.kind != CallKind::ManualUpgrade {
                record.has_late_secrets = is_excused && call.kind == CallKind::ReimageVm;
            }
            // An id that has been reused since the listing names an instance that rollset has never seen.
            if is_excused || !listing.at_some_point(vm, |_| true) {
                record.was_hit_late = true;
                continue;
            }
            history.turns.progress.started.insert(vm.clone());
            history.turns.progress.changed.insert(vm.clone());
            history.turns.progress.served.remove(vm);
            history.turns.progress.called_at.insert(vm.clone(), invocation.committed_at);
            if call.kind == CallKind::ManualUpgrade {
                record.unknown_model = open_waiver;
                record.unknown_disk = record.unknown_disk.or(open_waiver);
            } else {
                (record.owes_reimage, record.may_lack_secrets) = (false, false);
                record.unknown_disk =
                    record.unknown_model.or(Waiver::UnknownDisk.when(history.has_unconfirmed_write));
                record.reimaged_by.insert(record.purpose.clone());
            }
            if before.instance(&instance.instance_id).is_some_and(|was| !was.stopped && !is_out(was))
                && !looked_down(listing, vm)
            {
                (record.taken_at, takes_any_down) = (Some(call.time), true);
            }
        }
        if !takes_any_down {
            return;
        }
        // What others have broken since the listing is not held against the call, nor what Azure does not report.
        let is_visible = |vm: &str| {
            let sees_health = !turn.rules.any(|rules| rules["health"] == "running");
            listing.throughout(vm, |it| it.busy)
                || listing.shows_failed(vm)
                || (sees_health
                    && if is_probed(after) { listing.fails_every_probe(vm) } else { reports_health(after) })
        };
        let counts = |instance: &&InstanceTruth| match history.vms.get(&instance.vm_id) {
            Some(record) if record.taken_at.is_some_and(|at| at >= listing.began) => true,
            Some(record) if record.was_hit_late => false,
            _ => {
                let vm = &instance.vm_id;
                listing.throughout(vm, is_out) && listing.entry(vm).is_some() && is_visible(vm)
            }
        };
        let out = after.instances.iter().filter(|instance| is_out(instance)).filter(counts);
        let out: Vec<_> = out.map(|instance| &instance.instance_id).collect();
        let running = |set: &SetTruth| set.instances.iter().filter(|instance| !instance.stopped).count();
        let sets = listing.pages.iter().map(|page| &**page).chain([after]);
        let running = sets.map(running).max().unwrap();
        let extras = history.extras_in(listing).min(running);
        let (allowed, quorum) = (turn.rules.budget(running - extras) + extras, turn.rules.quorum());
        let is_below_quorum = running.saturating_sub(out.len()) < quorum;
        let fault = format!("{:?} of {named:?} leaves {out:?} down, and {allowed} may be", call.kind);
        let below = format!("{:?} of {named:?} leaves {out:?} down, and {quorum} must serve", call.kind);
        self.judge(BUDGET, (out.len() > allowed).then_some(fault), None);
        if quorum > 0 {
            self.judge(QUORUM, is_below_quorum.then_some(below), None);
        }
    }
}
