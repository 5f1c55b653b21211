//! What differs between a scale set and what rollset last applied to it.

use jiff::Timestamp;
use rollset_spec::{Image, Live, OWNER_TAG, Plan, PlanKind, ScaleSetId, printable};

use super::roll::skip_reason;
use crate::deployment::{AutomationSettings, Need, Observations, Read, TargetRecord, resolve_latest};
use crate::ports::InstanceAction;
use crate::run::{Drift, DriftedField, Repair};

/// What has drifted, and the repair that would undo it, if one would.
pub(crate) fn detect_set_drift(
    id: &ScaleSetId,
    set: &TargetRecord,
    automation: &AutomationSettings,
    observed: &Observations,
    now: Timestamp,
) -> Result<(Drift, Option<Repair>), Read> {
    let mut drift = Drift::none(id, now);
    let Some(live) = observed.set()?.filter(|live| live.unique_id() == set.outputs.unique_id.as_deref())
    else {
        return Ok((Drift { drifted: true, deleted: true, ..drift }, None));
    };
    let applied = set.applied.as_ref().map(|run| observed.stored_model(run)).transpose()?;
    let plan = match (applied, &automation.image) {
        (Some(model), _) => Some(rollset_spec::plan(std::slice::from_ref(model), model, Some(live))),
        (None, image) => image.as_ref().map(|image| rollset_spec::plan_image(live, image)),
    };
    drift.fields.extend(plan.iter().flat_map(|plan| &plan.changes).map(DriftedField::from));
    let has_lost_owner_tag = applied.is_some() && live.owner() != Some(observed.owner()?);
    if has_lost_owner_tag {
        let (wanted, found) = (Some(observed.owner()?.to_owned()), live.owner().map(printable));
        drift.fields.push(DriftedField { field: format!("tags.{OWNER_TAG}"), wanted, found });
    }

    let instances = observed.instances(live.orchestration())?;
    let version = match &automation.image {
        Some(image) if !image.is_pinned() => {
            resolve_latest(observed, live, image, instances, &mut Vec::new())?
        }
        _ => None,
    };
    // An extension that Azure Policy adds makes every instance stale, and is no more drift than an added tag is.
    let has_foreign_extension =
        applied.is_some_and(|model| extensions(live) > extensions(&Live::new(model.render())));
    let (rules, mut has_work) = (set.policy(), false);
    for instance in instances {
        let mut need = set.ledger.need(instance).filter(|need| *need != Need::HealthCheck);
        let is_unexplained = instance.is_stale() && !set.ledger.explains(instance) && !has_foreign_extension;
        if need.is_some() || is_unexplained {
            drift.stale.push(instance.id.clone());
        }
        // Only another image is repaired. Unexplained staleness may be somebody's custom data, and a new `latest`
        // is nobody's mistake.
        let runs = if instance.has_other_image_than(automation.image.as_ref()) {
            need.get_or_insert(Need::Action(InstanceAction::Update));
            instance.image.as_ref().map(Image::to_string)
        } else if instance.has_other_version_than(version.as_deref()) {
            instance.exact_version.as_ref().map(|version| format!("version {version}"))
        } else {
            None
        };
        if let Some(runs) = runs {
            drift.other_images.entry(printable(&runs)).or_default().push(instance.id.clone());
        }
        has_work |= need.is_some_and(|need| skip_reason(instance, need, &set.ledger, &rules).is_none());
    }
    drift.drifted = !(drift.fields.is_empty() && drift.stale.is_empty() && drift.other_images.is_empty());
    let repair = match plan {
        _ if has_lost_owner_tag => None,
        Some(Plan { kind: PlanKind::Update, refusals, .. }) if refusals.is_empty() => {
            Some(if applied.is_some() { Repair::Model } else { Repair::Image })
        }
        Some(Plan { kind: PlanKind::Unchanged, .. }) if has_work => Some(Repair::Image),
        _ => None,
    };
    Ok((drift, repair))
}

fn extensions(set: &Live) -> usize {
    let profile = &set.body()["properties"]["virtualMachineProfile"];
    profile["extensionProfile"]["extensions"].as_array().map_or(0, Vec::len)
}
