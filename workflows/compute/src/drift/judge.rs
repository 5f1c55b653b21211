//! What differs between a set and what rollset last made of it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rollset_spec::{Change, Live, OWNER_TAG, Plan, PlanKind, ScaleSetId};
use serde::{Deserialize, Serialize};

use crate::decide::{excuse, newest};
use crate::instance::name_some;
use crate::ledger::Need;
use crate::orders::Orders;
use crate::state::Known;
use crate::ticket::Repair;
use crate::view::{Read, View};
use crate::{Instance, InstanceId};

/// The findings of one check of one scale set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Drift {
    /// The scale set.
    pub target: ScaleSetId,
    /// When it was checked.
    pub checked_at: Timestamp,
    /// Whether anything differs.
    pub drifted: bool,
    /// Whether the set is gone. Nothing brings it back unasked.
    pub deleted: bool,
    /// What differs in its model.
    pub fields: Vec<Field>,
    /// The instances that lack its model, or owe a reimage.
    pub stale: Vec<InstanceId>,
    /// The instances that run another image or version, by which.
    pub other_images: BTreeMap<String, Vec<InstanceId>>,
    /// Why it was not checked.
    pub skipped: Option<String>,
    /// Why it could not be checked.
    pub error: Option<String>,
    /// What was or was not done about it, and what was seen that is not drift.
    pub notes: Vec<String>,
}

/// One field that has drifted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = DriftedField)]
pub struct Field {
    /// The argument's name.
    pub field: String,
    /// What was last applied.
    pub wanted: Option<String>,
    /// What Azure has.
    pub found: Option<String>,
}

impl From<&Change> for Field {
    fn from(change: &Change) -> Self {
        Self { field: change.field.clone(), wanted: change.new.clone(), found: change.old.clone() }
    }
}

impl Drift {
    pub(crate) fn none(target: &ScaleSetId, now: Timestamp) -> Self {
        Self {
            target: target.clone(),
            checked_at: now,
            drifted: false,
            deleted: false,
            fields: Vec::new(),
            stale: Vec::new(),
            other_images: BTreeMap::new(),
            skipped: None,
            error: None,
            notes: Vec::new(),
        }
    }

    /// Everything that it found, a line each.
    pub fn lines(&self) -> Vec<String> {
        let value = |value: &Option<String>| value.clone().unwrap_or_else(|| "nothing".to_owned());
        let mut lines = Vec::new();
        lines.extend(self.skipped.iter().map(|why| format!("not checked: {why}")));
        lines.extend(self.error.iter().map(|why| format!("could not be checked: {why}")));
        lines.extend(self.deleted.then(|| format!("the {} has been deleted", self.target.noun())));
        lines.extend(self.fields.iter().map(|Field { field, wanted, found }| {
            format!("{field}: wanted {}, found {}", value(wanted), value(found))
        }));
        lines.extend((!self.stale.is_empty()).then(|| format!("stale: {}", name_some(&self.stale))));
        lines.extend(
            self.other_images
                .iter()
                .map(|(image, instances)| format!("on {image}: {}", name_some(instances))),
        );
        lines.extend(self.notes.iter().cloned());
        lines
    }
}

/// The findings, and the run that would put them right, if one would.
pub(crate) fn judge(
    id: &ScaleSetId,
    set: &Known,
    orders: &Orders,
    view: &View,
    now: Timestamp,
) -> Result<(Drift, Option<Repair>), Read> {
    let mut drift = Drift::none(id, now);
    let Some(live) = view.set()?.filter(|live| live.unique_id() == set.outputs.unique_id.as_deref()) else {
        return Ok((Drift { drifted: true, deleted: true, ..drift }, None));
    };
    let applied = set.applied.as_ref().map(|run| view.stored(run)).transpose()?;
    let plan = match (applied, &orders.image) {
        (Some(model), _) => Some(rollset_spec::plan(std::slice::from_ref(model), model, Some(live))),
        (None, image) => image.as_ref().map(|image| rollset_spec::plan_image(live, image)),
    };
    let changes = plan.iter().flat_map(|plan| &plan.changes);
    drift.fields.extend(changes.map(Field::from));
    let is_disowned = applied.is_some() && live.owner() != Some(view.owner()?);
    if is_disowned {
        let (wanted, found) = (Some(view.owner()?.to_owned()), live.owner().map(rollset_spec::printable));
        drift.fields.push(Field { field: format!("tags.{OWNER_TAG}"), wanted, found });
    }

    let instances = view.instances(live.orchestration())?;
    let unpinned = orders.image.as_ref().filter(|image| !image.is_pinned());
    let version =
        unpinned.map(|image| newest(view, live, image, instances, &mut Vec::new())).transpose()?.flatten();
    // An extension that policy adds makes every instance stale, and is no more drift than a tag is.
    let has_foreign_extension =
        applied.is_some_and(|model| extensions(live) > extensions(&Live::new(model.render())));
    let rules = orders.rules();
    let mut has_work = false;
    for instance in instances {
        let need = set.ledger.need(instance).filter(|need| *need != Need::Proof);
        let is_unexplained = instance.is_stale() && !set.ledger.knows(instance) && !has_foreign_extension;
        drift.stale.extend((need.is_some() || is_unexplained).then(|| instance.id.clone()));
        let has_other_image = instance.has_other_image_than(orders.image.as_ref());
        if has_other_image || instance.has_other_version_than(version.as_deref()) {
            drift
                .other_images
                .entry(image_of(instance, has_other_image))
                .or_default()
                .push(instance.id.clone());
        }
        // Staleness with no known cause may be somebody's custom data, and a new `latest` is nobody's mistake.
        let need = need.or(has_other_image.then_some(Need::InstanceAction(crate::InstanceAction::Update)));
        has_work |= need.is_some_and(|need| excuse(instance, need, &set.ledger, &rules).is_none());
    }
    drift.drifted = !(drift.fields.is_empty() && drift.stale.is_empty() && drift.other_images.is_empty());
    let repair = match plan {
        _ if is_disowned => None,
        Some(Plan { kind: PlanKind::Update, refusals, .. }) if refusals.is_empty() => {
            Some(if applied.is_some() { Repair::Model } else { Repair::Image })
        }
        Some(Plan { kind: PlanKind::Unchanged, .. }) if has_work => Some(Repair::Image),
        _ => None,
    };
    Ok((drift, repair))
}

fn extensions(set: &Live) -> usize {
    set.body()["properties"]["virtualMachineProfile"]["extensionProfile"]["extensions"]
        .as_array()
        .map_or(0, Vec::len)
}

fn image_of(instance: &Instance, by_name: bool) -> String {
    let version = instance.exact_version.as_ref().map(|version| format!("version {version}"));
    rollset_spec::printable(
        &instance.image.as_ref().filter(|_| by_name).map(ToString::to_string).or(version).unwrap_or_default(),
    )
}
