//! Changing a set's image and nothing else, which needs no spec and so works on anybody's set.

use serde_json::Value;

use super::update::Update;
use super::{Change, Disruption, Plan, PlanKind};
use crate::catalog::storage;
use crate::{Image, Live, json, printable};

/// The image's name in an image-only plan, which is its key in a `roll` request.
pub const FIELD: &str = "image";

/// The plan that gives `live` this image.
pub fn plan_image(live: &Live, image: &Image) -> Plan {
    let old = live.image();
    let mut plan =
        Plan { kind: PlanKind::Unchanged, changes: Vec::new(), notes: Vec::new(), refusals: Vec::new() };
    if old.as_ref() == Some(image) {
        return plan;
    }
    let shown = |image: &Image| printable(&image.to_string());
    plan.kind = PlanKind::Update;
    plan.changes.push(Change {
        field: FIELD.to_owned(),
        old: old.as_ref().map(shown),
        new: Some(shown(image)),
        disruption: Disruption::Reimage,
    });
    if old.is_some_and(|old| old.is_marketplace() != image.is_marketplace()) {
        plan.refusals.push(
            "image: Azure cannot move a set between a marketplace image and any other; that takes a new set"
                .to_owned(),
        );
    }
    if live.automatic_os_upgrade() && image.is_pinned() {
        plan.refusals.push(
            "image: with automatic OS upgrade, Azure takes only `latest`; turn that off to pin a version"
                .to_owned(),
        );
    }
    plan
}

/// The write that gives `live` this image. It adds no owner tag.
pub fn update_image(live: &Live, image: &Image) -> Update {
    let mut reference = image.to_arm();
    // A PATCH merges objects, so the old reference's other keys must be set to `null`.
    for key in
        live.image().map(|old| old.to_arm()).iter().filter_map(Value::as_object).flat_map(|old| old.keys())
    {
        reference[key] = reference[key].take();
    }
    let mut patch = json::object();
    json::set(&mut patch, storage::IMAGE.path, reference);
    Update::Patch(patch)
}
