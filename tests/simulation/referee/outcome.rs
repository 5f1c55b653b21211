//! Promises 2, 8 and 9: each claim of success.

use rollset_engine::Target;
use rollset_simulator::{InstanceTruth, SetTruth, Unconfirmed};
use serde_json::Value;

use super::build::resolve;
use super::checks::{self, Changed};
use super::instances::Record;
use super::runs::{Direction, Turn};
use super::verdicts::{Check, Waiver};
use super::{Build, Invocation, Listing, Referee, is_manual, is_owned, reports_health};

pub const SUCCESS: Check = Check(2, "success");
const APPLIED: Check = Check(2, "instance");
pub const SERVING: Check = Check(8, "serving");
pub const EVIDENCE: Check = Check(8, "evidence");
pub const DESTINATION: Check = Check(9, "destination");

/// The claim's entry for an instance that it names as failed or skipped.
pub fn exception<'a>(claim: &'a Value, instance: &str) -> Option<&'a Value> {
    let names =
        |exception: &&Value| exception["instances"].as_array().unwrap().iter().any(|id| id == instance);
    let exception = claim["instances"]["exceptions"].as_array().unwrap().iter().find(names)?;
    (exception["reason"] != "").then_some(exception)
}

fn opts_out(listing: &Listing, vm: &str) -> bool {
    listing.entry(vm).is_some_and(|entry| entry.to_string().to_lowercase().contains("skipupgrade"))
}

impl Referee {
    pub(super) fn ended(&mut self, invocation: &Invocation, claim: &Value, now: Option<&SetTruth>) {
        let (target, turn) = (invocation.stepping.as_ref().unwrap(), &invocation.turn);
        let blame =
            |fault: Option<String>| fault.map(|fault| format!("{} succeeded, and {fault}", turn.request_id));
        if claim["reason"].as_str().is_some_and(|reason| reason.contains("model is back on")) {
            return now.into_iter().for_each(|set| self.judge_destination(target, turn, claim, set));
        } else if !matches!(claim["state"].as_str(), Some("succeeded" | "rolled_back")) {
            return;
        }
        let history = self.history(target);
        invocation.listing.set().into_iter().for_each(|set| history.confirm_write(set));
        let waiver = history.waiver();
        let is_left_alone = || {
            claim["warnings"].as_array().unwrap().iter().any(|it| it.to_string().contains("left as it is"))
        };
        let fault = match (turn.request["action"].as_str(), invocation.listing.set()) {
            (Some("delete"), _) => now.map(|_| "the set exists".to_owned()),
            (Some("release"), _) => now.is_some_and(is_owned).then(|| "the set is owned".to_owned()),
            _ if is_left_alone() => None,
            (_, None) => Some("took no final listing".to_owned()),
            _ if invocation.listing.fresh.is_some() => Some("ended on an old listing".to_owned()),
            (_, Some(set)) => {
                let (model, wanted) = (self.goal(target, set), self.wanted(target, turn, set));
                if let Some(wanted) = &wanted {
                    self.judge_instances(invocation, claim, wanted, set);
                }
                self.judge_health(invocation, claim, set);
                if turn.direction == Direction::RollingBack {
                    self.judge_destination(target, turn, claim, set);
                }
                let Unconfirmed { upgrade_swaps_disk, reimage_renames_disk, .. } = self.unconfirmed;
                let history = self.history(target);
                let is_done = |it: &&InstanceTruth| {
                    let has_passed = history.turns.progress.started.contains(&it.vm_id) && !it.busy;
                    let may_reimage = turn.rules.all(|rules| rules["reimage"] != "never");
                    upgrade_swaps_disk
                        && reimage_renames_disk
                        && has_passed
                        && may_reimage
                        && exception(claim, &it.instance_id).is_none()
                };
                for instance in set.instances.iter().filter(is_done) {
                    history.vms.entry(instance.vm_id.clone()).or_default().accept_disk();
                }
                // Nothing says whether an update alone has put the image on the disk.
                let is_only_updated =
                    |it: &InstanceTruth| history.vms.get(&it.vm_id).is_some_and(Record::owes_reimage);
                let is_in_doubt = history.has_unconfirmed_write || set.instances.iter().all(is_only_updated);
                history.models.succeeded(&model, set, is_in_doubt);
                wanted
                    .filter(|wanted| *wanted != model)
                    .map(|wanted| format!("the model is {model:?} and not {wanted:?}"))
            }
        };
        self.judge(SUCCESS, blame(fault), waiver);
    }

    /// What the instances should run, if the request is one whose terms are known here.
    fn wanted(&self, target: &Target, turn: &Turn, set: &SetTruth) -> Option<Build> {
        let (model, latest) = (self.goal(target, set), &self.versions[self.sets[target].version_at_start]);
        match (turn.request["action"].as_str(), turn.request.get("image")) {
            _ if turn.direction == Direction::RollingBack => Some(model),
            (Some(_), Some(image)) => Some(model.with_image(&resolve(image, latest))),
            (Some(_), None) => Some(model),
            // A follower's spec stands for the version that the set was last rolled to.
            (None, _) if turn.request["follow_image"].is_object() => {
                Some(Build::of_request(&turn.request, latest)?.with_image(&model.disk.image))
            }
            (None, _) => Build::of_request(&turn.request, latest),
        }
    }

    fn judge_destination(&mut self, target: &Target, turn: &Turn, claim: &Value, set: &SetTruth) {
        // A campaign takes its own image out, whatever has been changed since.
        if turn.request["to"].is_string() || turn.request_id.ends_with("-withdraw") {
            self.history(target).models.forget_order();
        }
        let (model, history) = (self.goal(target, set), &self.sets[target]);
        if history.has_unseen_past || turn.request["to"].is_string() {
            return;
        }
        let only_image = history.has_foreign_past
            || turn.request["by_campaign"] == true
            || claim["warnings"].to_string().contains("only the image");
        let fault = history.models.fault_in_destination(&model, only_image);
        let says_latest = Build::of_model(set, "a") != Build::of_model(set, "b");
        let is_hidden = (says_latest && history.hides_versions) || history.models.is_expected_in_doubt();
        let slow_probe = Waiver::SlowProbe.when(history.models.only_seemed_to_work(&model));
        self.judge(
            DESTINATION,
            fault.map(|fault| format!("{} went back, and {fault}", turn.request_id)),
            history.waiver().or(Waiver::UnknownDisk.when(is_hidden)).or(slow_probe),
        );
    }

    /// Whether all that the instance has amiss is the secrets that a late reimage carried, which Azure never shows.
    pub fn hides_late_secrets(&self, instance: &InstanceTruth, wanted: &Build) -> bool {
        let mut records = self.sets.values().filter_map(|history| history.vms.get(&instance.vm_id));
        records.any(|record| record.has_late_secrets)
            && Build::of_instance(instance).differs_only_in_secrets(wanted)
    }

    fn judge_instances(&mut self, invocation: &Invocation, claim: &Value, wanted: &Build, set: &SetTruth) {
        let (listing, turn) = (&invocation.listing, &invocation.turn);
        let history = &self.sets[invocation.stepping.as_ref().unwrap()];
        let may_skip = !is_manual(set)
            || turn.rules.any(|rules| {
                rules["mode"] == "model_only"
                    || rules["reimage"] == "never"
                    || rules["max_disruption"] == "update"
            });
        // Only `roll` has a version of `latest` in mind, and an instance born since may have a newer one.
        let knows_version = turn.request["action"] == "roll" && self.unconfirmed.gallery_exact_version;
        let versions = &self.versions[if knows_version { history.version_at_start } else { 0 }..];
        let is_unpinned = Build::of_model(set, "a") != Build::of_model(set, "b");
        let lacks_it = |instance: &InstanceTruth| {
            let has = Build::of_instance(instance);
            has != *wanted
                && !(is_unpinned && versions.iter().any(|version| has == Build::of_model(set, version)))
        };
        let verdict = |instance: &InstanceTruth| {
            let (vm, id) = (&instance.vm_id, &instance.instance_id);
            let is_untouchable = listing.at_some_point(vm, |instance| instance.stopped || instance.protected);
            let fault = match exception(claim, id) {
                _ if !listing.throughout(vm, lacks_it) => None,
                Some(named)
                    if named["reason"].as_str().unwrap().contains("SkipUpgrade") && opts_out(listing, vm) =>
                {
                    None
                }
                Some(named) if turn.rules.any(|rules| checks::may_skip(rules, &named["reason"])) => None,
                Some(_)
                    if turn.request["rollout"]["instances"]
                        .as_array()
                        .is_some_and(|only| !only.contains(&id.as_str().into())) =>
                {
                    None
                }
                Some(named) if is_untouchable || may_skip || named["verdict"] == "failed" => None,
                Some(named) => Some(format!("{id} is skipped for no good reason: {}", named["reason"])),
                None => Some(format!("{id} has {:?} and not {wanted:?}", Build::of_instance(instance))),
            };
            // That rollset may have sent a call is no reason to think that it has.
            let unknown = history.vms.get(vm).and_then(|record| record.unknown_model);
            let unknown = unknown.filter(|why| *why != Waiver::Interruption);
            let is_hidden = self.hides_late_secrets(instance, wanted);
            (
                fault.map(|fault| format!("{} succeeded, and {fault}", turn.request_id)),
                history.waiver().or(unknown).or(Waiver::LateCall.when(is_hidden)),
            )
        };
        for (fault, waiver) in set.instances.iter().map(verdict).collect::<Vec<_>>() {
            self.judge(APPLIED, fault, waiver);
        }
    }

    fn judge_health(&mut self, invocation: &Invocation, claim: &Value, set: &SetTruth) {
        let (listing, turn) = (&invocation.listing, &invocation.turn);
        let history = &self.sets[invocation.stepping.as_ref().unwrap()];
        let (progress, id) = (&history.turns.progress, &turn.request_id);
        let trusts_running = turn.rules.any(|rules| rules["health"] == "running");
        // Where Azure moves the instances, the run has changed those that it found without its model.
        let is_changed = |it: &&InstanceTruth| {
            progress.changed.contains(&it.vm_id) || (!is_manual(set) && progress.moved.contains(&it.vm_id))
        };
        let is_running =
            |it: &&InstanceTruth| listing.throughout(&it.vm_id, |it| !it.stopped && !it.protected);
        let changed: Vec<_> = set.instances.iter().filter(is_changed).filter(is_running).collect();
        let is_dead = |vm: &str| listing.shows_dead(vm) && (!trusts_running || listing.shows_failed(vm));

        let is_hidden = |vm: &str| history.is_probe_refused && listing.is_dead_by_probe_alone(vm);

        let (mut verdicts, mut tolerated) = (Vec::new(), turn.rules.most("max_failed", 0));
        for InstanceTruth { vm_id, instance_id, .. } in &changed {
            let fault = match exception(claim, instance_id) {
                _ if !is_dead(vm_id) || progress.sick.contains(vm_id) => None,
                Some(_) if tolerated > 0 => {
                    tolerated -= 1;
                    None
                }
                _ => Some(format!("{id} succeeded, and {instance_id} does not serve")),
            };
            let waiver = Waiver::LateCall.when(history.vms.get(vm_id).is_some_and(|it| it.was_hit_late));
            let hidden = Waiver::UnknownDisk.when(progress.maybe_sick.contains(vm_id));
            let refused = Waiver::RefusedProbe.when(is_hidden(vm_id));
            verdicts.push((SERVING, fault, waiver.or(history.waiver()).or(hidden).or(refused)));
        }
        let any_serves = set.instances.iter().any(|it| !is_dead(&it.vm_id) && !it.stopped);
        let has_moved_any = changed.iter().any(|it| progress.attempted.contains(&it.vm_id));
        let is_blind = has_moved_any
            && !reports_health(set)
            && !trusts_running
            && progress.approvals == 0
            && !turn.rules.any(checks::judges_change);
        let passed = changed.iter().filter(|it| exception(claim, &it.instance_id).is_none());
        let passed: Vec<_> =
            passed.map(|it| Changed { vm: it.vm_id.clone(), is_degraded: it.degraded }).collect();
        let fault = if !changed.is_empty() && !any_serves {
            Some(format!("{id} succeeded, and nothing serves"))
        } else {
            (is_blind && turn.direction == Direction::Forward)
                .then(|| format!("{id} succeeded with no health signal"))
        };
        let refused = Waiver::RefusedProbe.when(!any_serves && changed.iter().all(|it| is_hidden(&it.vm_id)));
        verdicts.push((EVIDENCE, fault, history.waiver().or(refused)));
        for (check, fault, waiver) in verdicts {
            self.judge(check, fault, waiver);
        }
        self.judge_checks_at_end(invocation.stepping.as_ref().unwrap(), turn, &passed);
    }
}
