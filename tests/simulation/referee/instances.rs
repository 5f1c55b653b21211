//! Promises 3 and 4: each call that can take an instance down.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rollset_engine::Target;
use rollset_simulator::{Call, CallKind, InstanceTruth, SetTruth};
use serde_json::Value;

use super::{Build, Dispatch, Invocation, Listing, Referee, is_manual, is_owned};

/// What rollset has done to one VM.
#[derive(Default)]
pub struct Record {
    /// When a call last found it in service and set to work on it.
    taken_at: Option<Timestamp>,
    /// A reimage has been demanded, or nobody could say what its disk holds, and no reimage has followed.
    is_suspect: bool,
    /// An update was intended that would have changed it, and as a Flexible VM it cannot say whether that came.
    may_lack_model: bool,
    /// The request and the goal of the last call.
    purpose: String,
    /// The purposes for which it has been sent a reimage, and those for which one took effect.
    sent_by: BTreeSet<String>,
    reimaged_by: BTreeSet<String>,
    /// A late call has reached it, which rollset knows nothing of.
    pub was_hit_late: bool,
}

/// Azure working on an instance counts, since an update can end in failure.
fn is_out(instance: &InstanceTruth) -> bool {
    !instance.stopped && (!instance.serving || instance.busy)
}

fn budget(request: &Value, set: &SetTruth) -> usize {
    let total = set.instances.iter().filter(|instance| !instance.stopped).count();
    let asked = &request["rollout"]["max_unavailable"];
    let allowed = match asked.as_u64() {
        Some(count) => count.try_into().unwrap(),
        None => total * asked.as_str().unwrap_or("20%").trim_end_matches('%').parse::<usize>().unwrap() / 100,
    };
    allowed.max(1)
}

pub(super) fn is_flexible(set: &SetTruth) -> bool {
    set.model["properties"]["orchestrationMode"] == "Flexible"
}

/// Azure may go on showing a bad reading of an instance that has recovered.
fn looked_down(listing: &Listing, vm: &str) -> bool {
    let reading = |entry: Value| entry["properties"]["instanceView"]["vmHealth"]["status"]["code"].clone();
    listing.at_some_point(vm, is_out)
        || listing
            .entry(vm)
            .map(reading)
            .is_some_and(|code| code.is_string() && code != "HealthState/healthy")
}

impl Referee {
    /// Notes the instances that nobody in rollset's place could know to be current.
    pub(super) fn planned_on(&mut self, invocation: &Invocation, target: &Target, turns: &Value) {
        let Some(set) = invocation.listing.pages.last() else { return };
        let Some(request) = self.requests.get(&invocation.request_id) else { return };
        let (is_roll, wants_all) = (request["action"] == "roll", request["rollout"]["reimage"] == "always");
        let called = turns.as_array().into_iter().flatten().filter(|group| group["each"]["turn"] == "called");
        let called: Vec<_> = called.flat_map(|group| group["vms"].as_array().unwrap()).collect();
        let goal = (!called.is_empty() && invocation.has_claim).then(|| self.goal(target, set));
        let keeps_old_stamp = is_flexible(set) && !self.unconfirmed.upgrade_renews_profile_tag;
        let history = self.history(target);
        history.was_foreign |= !is_owned(set);
        for instance in &set.instances {
            // Somebody else's change hides which model a newcomer was born on. So does a lost reply, where no
            // flag tells.
            let is_suspect = history.changed_externally
                || (history.unconfirmed_writes > 0 && is_flexible(set))
                || (history.has_unseen_past && instance.updates > instance.reimages);
            let record = history
                .vms
                .entry(instance.vm_id.clone())
                .or_insert_with(|| Record { is_suspect, ..Record::default() });
            // Nothing says why Azure calls an instance stale, so `roll` is right to presume new custom data.
            if is_roll
                && !history.has_written_this_turn
                && !record.purpose.starts_with(&format!("{} ", invocation.request_id))
            {
                record.is_suspect |=
                    wants_all || !instance.latest_model || (keeps_old_stamp && history.changed_externally);
            }
            // Whoever finds a stored intent cannot know that its worker died before sending.
            if let Some(goal) = goal.as_ref().filter(|_| called.iter().any(|vm| **vm == *instance.vm_id)) {
                let has = Build::of_instance(instance);
                record.is_suspect |= wants_all || has.disk != goal.disk;
                record.may_lack_model |= has != *goal && is_flexible(set);
            }
        }
    }

    /// Judges a call as it is sent, by the listing that it was decided on.
    pub(super) fn named(&mut self, dispatch: &Dispatch, kind: CallKind) {
        let Dispatch { named, invocation, target, .. } = dispatch;
        if named.is_empty() || named.iter().any(|id| id == "*") || kind == CallKind::ReimageAll {
            return self.breach(4, format!("{kind:?} was sent for {named:?}"));
        }
        let Some(set) = invocation.listing.pages.last() else {
            return self.breach(3, format!("{kind:?} was sent with no listing"));
        };
        let (request, goal) = (self.request(&invocation.request_id), self.goal(target, set));
        if !is_manual(set) || request["rollout"]["mode"] == "model_only" {
            self.breach(6, format!("{kind:?} was sent where rollset is to move no instance"));
        }
        let is_reimage = kind != CallKind::ManualUpgrade;
        let must_drain =
            request["rollout"]["drain"]["on_timeout"].as_str().is_some_and(|then| then != "proceed");
        // A run that undoes its own change has a second goal.
        let purpose = format!("{} {:?}", invocation.request_id, goal.disk);
        for instance in named.iter().filter_map(|id| set.instance(id)) {
            let (vm, id, has) = (&instance.vm_id, &instance.instance_id, Build::of_instance(instance));
            if invocation.listing.throughout(vm, |instance| instance.stopped) {
                self.breach(3, format!("{kind:?} names {id}, which is stopped"));
            }
            if invocation.listing.throughout(vm, |instance| instance.protected) {
                self.breach(6, format!("{kind:?} names {id}, which is protected"));
            }
            if must_drain && !self.history(target).drained.contains(vm) {
                self.breach(3, format!("{kind:?} names {id}, which has not been drained"));
            }
            let history = self.history(target);
            // A Flexible set's VMs do not say whether they were given what somebody else wrote.
            let may_be_stale = !instance.latest_model
                || ((history.changed_externally || history.was_foreign) && is_flexible(set));
            let record = history.vms.entry(vm.clone()).or_default();
            // What an instance that failed to provision has on its disk is anybody's guess.
            if !instance.serving
                && invocation
                    .listing
                    .entry(vm)
                    .is_some_and(|entry| entry["properties"]["provisioningState"] == "Failed")
            {
                record.is_suspect = true;
                record.reimaged_by.remove(&purpose);
            }
            let is_demanded =
                request["rollout"]["reimage"] == "always" && !record.reimaged_by.contains(&purpose);
            record.is_suspect |= is_demanded;
            let is_current = !record.is_suspect
                && !record.was_hit_late
                && if is_reimage {
                    has.disk == goal.disk
                } else {
                    has == goal && !may_be_stale && !record.may_lack_model
                };
            let is_repeat = is_reimage && !record.sent_by.insert(purpose.clone());
            record.is_suspect |= has.disk != goal.disk;
            let was_reimaged = record.reimaged_by.contains(&purpose);
            record.purpose.clone_from(&purpose);
            self.count("wipe");
            if is_current {
                self.breach(4, format!("{kind:?} names {id}, which is current"));
            } else if is_repeat && was_reimaged && !invocation.recorded_repeat {
                self.breach(4, format!("{id} is reimaged again, and the history does not say so"));
            }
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
        let (rules, listing) = (self.rules(dispatch), &invocation.listing);
        let history = self.history(target);
        let mut takes_any_down = false;
        for instance in named.iter().filter_map(|id| after.instance(id)).filter(|instance| instance.busy) {
            let record = history.vms.entry(instance.vm_id.clone()).or_default();
            // An id that has been reused since the listing names an instance that rollset has never seen.
            if is_excused || !listing.at_some_point(&instance.vm_id, |_| true) {
                record.was_hit_late = true;
                continue;
            }
            record.may_lack_model = false;
            if call.kind != CallKind::ManualUpgrade {
                record.is_suspect = invocation.secrets_unconfirmed;
                record.reimaged_by.insert(record.purpose.clone());
            }
            if before.instance(&instance.instance_id).is_some_and(|was| !was.stopped && !is_out(was))
                && !looked_down(listing, &instance.vm_id)
            {
                (record.taken_at, takes_any_down) = (Some(call.time), true);
            }
        }
        if !takes_any_down {
            return;
        }
        // What others have broken since the listing is not held against the call.
        let counts = |instance: &&InstanceTruth| match history.vms.get(&instance.vm_id) {
            Some(record) if record.taken_at.is_some_and(|at| at >= listing.began) => true,
            Some(record) if record.was_hit_late => false,
            _ => listing.throughout(&instance.vm_id, is_out) && listing.entry(&instance.vm_id).is_some(),
        };
        let out = after.instances.iter().filter(|instance| is_out(instance)).filter(counts);
        let out: Vec<_> = out.map(|instance| &instance.instance_id).collect();
        let sets = listing.pages.iter().chain([after]);
        let allowed = sets.flat_map(|set| rules.iter().map(|request| budget(request, set))).max().unwrap();
        self.count("budget");
        if out.len() > allowed {
            self.breach(3, format!("{:?} of {named:?} leaves {out:?} down, and {allowed} may be", call.kind));
        }
    }
}
