//! Promise 2: each claim of success.

use rollset_engine::Target;
use rollset_simulator::{InstanceTruth, SetTruth};
use serde_json::Value;

use super::build::resolve;
use super::instances::is_flexible;
use super::{Build, Invocation, Referee, is_manual, is_owned};

pub(super) fn reason_for_skipping<'a>(tally: &'a Value, instance: &str) -> Option<&'a str> {
    let names =
        |exception: &&Value| exception["instances"].as_array().unwrap().iter().any(|id| id == instance);
    let exception = tally["exceptions"].as_array().unwrap().iter().find(names)?;
    exception["reason"].as_str().filter(|reason| !reason.is_empty())
}

impl Referee {
    pub(super) fn succeeded(
        &mut self,
        invocation: &Invocation,
        is_undone: bool,
        tally: &Value,
        now: Option<&SetTruth>,
    ) {
        let (id, request) = (&invocation.request_id, self.request(&invocation.request_id));
        let target = invocation.stepping.as_ref().unwrap();
        let is_fenced = !self.history(target).has_had_late_write;
        let wrong = match (request["action"].as_str(), invocation.listing.pages.last()) {
            (Some("delete"), _) => (now.is_some() && is_fenced).then(|| "the set exists".to_owned()),
            (Some("release"), _) => {
                (now.is_some_and(is_owned) && is_fenced).then(|| "the set is owned".to_owned())
            }
            // A late write may have changed the model again, and set Azure moving the instances.
            _ if !is_fenced => None,
            (_, None) => Some("took no final listing".to_owned()),
            (_, Some(set)) => match self.wanted(target, &request, is_undone, set) {
                Ok(wanted) => {
                    wanted.and_then(|wanted| self.unapplied(invocation, &request, is_undone, &wanted, tally))
                }
                Err(wrong) => Some(wrong),
            },
        };
        self.count("success");
        if let Some(wrong) = wrong {
            self.breach(2, format!("{id} succeeded, and {wrong}"));
        }
    }

    /// What the instances should run, if the request is one whose terms are known here.
    fn wanted(
        &self,
        target: &Target,
        request: &Value,
        is_undone: bool,
        set: &SetTruth,
    ) -> Result<Option<Build>, String> {
        let history = &self.sets[target];
        let (model, latest) = (self.goal(target, set), &self.versions[history.version_at_start]);
        let wanted = match (request["action"].as_str(), request.get("image")) {
            // A rollback of a write that never landed has nothing to restore.
            _ if is_undone && (history.earlier_models.is_empty() || history.has_unseen_past) => {
                Some(model.clone())
            }
            _ if is_undone => {
                let mut earlier = history.earlier_models.iter();
                // Of an adoption, only the image can be undone.
                let restored = |earlier: &Build| {
                    *earlier == model || (history.was_foreign && earlier.disk.image == model.disk.image)
                };
                if earlier.any(restored) {
                    Some(model.clone())
                } else {
                    history.earlier_models.last().cloned()
                }
            }
            (Some(_), Some(image)) => Some(model.with_image(&resolve(image, latest))),
            (Some(_), None) => Some(model.clone()),
            (None, _) => Build::of_request(request, latest),
        };
        match wanted {
            Some(wanted) if wanted != model && !history.changed_externally => {
                Err(format!("the model is {model:?} and not {wanted:?}"))
            }
            Some(_) if is_undone => Ok(Some(model)),
            wanted => Ok(wanted),
        }
    }

    fn unapplied(
        &self,
        invocation: &Invocation,
        request: &Value,
        is_undone: bool,
        wanted: &Build,
        tally: &Value,
    ) -> Option<String> {
        let (listing, rollout) = (&invocation.listing, &request["rollout"]);
        let (set, history) = (listing.pages.last()?, &self.sets[invocation.stepping.as_ref()?]);
        let may_skip_any = !is_manual(set)
            || history.changed_externally
            || request["action"] == "rollback"
            || rollout["mode"] == "model_only"
            || rollout["max_failed"].is_number()
            || rollout["drain"]["on_timeout"] == "skip";
        // Only `roll` has a version of `latest` in mind, and an instance born since may have a newer one.
        let knows_version = request["action"] == "roll" && self.unconfirmed.gallery_exact_version;
        let versions = &self.versions[if knows_version { history.version_at_start } else { 0 }..];
        let is_unpinned = Build::of_model(set, "a") != Build::of_model(set, "b");
        let lacks_it = |instance: &InstanceTruth| {
            let mut has = Build::of_instance(instance);
            // A Flexible VM does not say that it lacks what somebody else wrote, and a rollback does not deliver that.
            if history.was_resized && (is_flexible(set) || is_undone) {
                has.size.clone_from(&wanted.size);
            }
            // For somebody else's image Azure may replace a disk, and then again, between two listings.
            if history.changed_externally && !is_manual(set) {
                has.disk = wanted.with_image(&has.disk.image).disk;
            }
            has != *wanted
                && !(is_unpinned && versions.iter().any(|version| has == Build::of_model(set, version)))
        };
        let mut lacking =
            set.instances.iter().filter(|instance| listing.throughout(&instance.vm_id, lacks_it));
        lacking.find_map(|instance| {
            let (vm, id) = (&instance.vm_id, &instance.instance_id);
            let is_untouchable = listing.at_some_point(vm, |instance| instance.stopped || instance.protected);
            match reason_for_skipping(tally, id) {
                Some(_) if is_untouchable || may_skip_any => None,
                Some(reason) => Some(format!("{id} is skipped for no good reason: {reason}")),
                None => Some(format!("{id} has {:?} and not {wanted:?}", Build::of_instance(instance))),
            }
        })
    }
}
