//! Promise 6: each write to a scale set itself.

use std::collections::BTreeSet;

use rollset_engine::Target;
use rollset_simulator::{Call, CallKind, SetTruth};
use serde_json::Value;

use super::{Build, Dispatch, Invocation, Referee, is_owned};

const PROFILE: &str = "/properties/virtualMachineProfile";

fn foreign_extensions(set: &SetTruth) -> BTreeSet<&str> {
    let extensions =
        set.model.pointer(PROFILE).and_then(|profile| profile["extensionProfile"]["extensions"].as_array());
    let foreign =
        extensions.into_iter().flatten().filter(|each| each["properties"]["publisher"] == "Contoso.Security");
    foreign.filter_map(|extension| extension["name"].as_str()).collect()
}

fn without_image(set: &SetTruth) -> Value {
    let mut model = set.model.clone();
    model.pointer_mut(&format!("{PROFILE}/storageProfile/imageReference")).map(Value::take);
    model
}

impl Referee {
    /// Follows a write from its intent to its reply. One that never lands leaves nothing to roll back.
    pub(super) fn writing(&mut self, invocation: &Invocation, target: &Target, has_reply: bool) {
        let model = invocation.listing.pages.last().map(|set| Build::of_model(set, self.latest()));
        let history = self.history(target);
        if invocation.has_claim {
            history.unconfirmed_writes += 1;
            history.earlier_models.extend(model);
        } else if has_reply {
            history.unconfirmed_writes -= 1;
        }
    }

    pub(super) fn wrote_set(
        &mut self,
        dispatch: &Dispatch,
        call: &Call,
        before: Option<&SetTruth>,
        after: Option<&SetTruth>,
    ) {
        let id = &dispatch.invocation.request_id;
        let (request, latest) = (self.request(id), self.latest().to_owned());
        let action = request["action"].as_str().unwrap_or("apply");
        let capacity = request["spec"].get("instances");
        let is_cancelled = self
            .requests
            .values()
            .any(|asked| matches!(asked["action"].as_str(), Some("cancel" | "rollback")));
        let history = self.history(&dispatch.target);
        history.has_written_this_turn = true;
        let may_scale = action != "roll"
            && (request["adopt"] == true
                || history
                    .capacities
                    .iter()
                    .any(|earlier| Some(earlier) != capacity.or(history.capacities.first())));
        history.capacities.extend(capacity.cloned());
        let (Some(before), Some(after)) = (before, after) else { return };
        history.earlier_models.push(Build::of_model(before, &latest));

        let tags = |set: &SetTruth, name: &String| set.model["tags"].get(name).is_some();
        let lost_tag = history.foreign_tags.iter().find(|name| tags(before, name) && !tags(after, name));
        let may_take = is_owned(before) || request["adopt"] == true;
        let may_delete = action == "delete" || request["rollout"]["max_disruption"] == "replace";
        let wrong = if call.kind == CallKind::CancelRollingUpgrade && is_cancelled {
            None
        } else if matches!(call.kind, CallKind::DeleteSet | CallKind::CancelRollingUpgrade) {
            (!(may_take && may_delete)).then(|| "had no consent".to_owned())
        } else if !may_scale && before.model["sku"]["capacity"] != after.model["sku"]["capacity"] {
            Some("changed the capacity".to_owned())
        } else if let Some(name) = lost_tag {
            Some(format!("removed the tag {name}"))
        } else if !foreign_extensions(before).is_subset(&foreign_extensions(after)) {
            Some("removed somebody else's extension".to_owned())
        } else if (!may_take || action == "roll") && without_image(before) != without_image(after) {
            Some("changed more than the image".to_owned())
        } else {
            (!may_take && !["roll", "rollback", "repair"].contains(&action))
                .then(|| "wrote a foreign set".to_owned())
        };
        self.count("consent");
        if let Some(wrong) = wrong {
            self.breach(6, format!("the {:?} for {id} ({action}) {wrong}", call.kind));
        }
    }
}
