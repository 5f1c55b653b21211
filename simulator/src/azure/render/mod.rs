//! Resources as Compute's replies show them.

mod machine;
mod view;

use serde_json::Value;

pub(super) use self::machine::{computer_name, instance, instance_status, member, vm};
pub(super) use self::view::{agent, disk, instance_view, power_status, provisioning_status, set_view};
use super::id::upper_case_group;
use super::image::{Image, Source};
use super::model::PROFILE;
use super::set::ScaleSet;
use super::world::World;
use crate::{json, time};

pub(super) fn set(set: &ScaleSet, with_user_data: bool, world: &mut World) -> Value {
    let mut body = set.model.json().clone();
    body["id"] = set.id.to_string().into();
    body["name"] = set.id.name.as_str().into();
    body["type"] = "Microsoft.Compute/virtualMachineScaleSets".into();
    body["etag"] = set.etag().into();
    body["properties"]["provisioningState"] = set.provisioning_state(world).into();
    body["properties"]["uniqueId"] = set.unique_id.as_str().into();
    body["properties"]["timeCreated"] = time::ticks(set.created_at).into();
    if let Some(model) = &set.vm_model {
        let profile = json::slot(&mut body, PROFILE);
        withhold_secrets(profile);
        profile["timeCreated"] = time::ticks(model.created_at).into();
        if !with_user_data {
            json::remove(profile, "/userData");
        }
    }
    upper_case_id(&mut body, "/properties/proximityPlacementGroup/id");
    add_noise(&mut body, world);
    body
}

/// The version of the image on a disk, where Azure tells it.
pub(super) fn exact_version(image: &Image, world: &World) -> Option<String> {
    let is_shown = image.source == Source::Marketplace || world.settings.unconfirmed.gallery_exact_version;
    if is_shown { image.version.clone() } else { None }
}

pub(super) fn withhold_secrets(profile: &mut Value) {
    json::remove(profile, "/osProfile/adminPassword");
    json::remove(profile, "/osProfile/customData");
    for setting in json::items_mut(profile, "/osProfile/windowsConfiguration/additionalUnattendContent") {
        json::remove(setting, "/content");
    }
    for extension in json::items_mut(profile, "/extensionProfile/extensions") {
        json::remove(extension, "/properties/protectedSettings");
    }
}

pub(super) fn upper_case_id(body: &mut Value, pointer: &str) {
    if let Some(Value::String(id)) = body.pointer_mut(pointer) {
        *id = upper_case_group(id);
    }
}

pub(super) fn add_noise(value: &mut Value, world: &mut World) {
    let noise = world.settings.noise;
    if !noise.change_case && !noise.reorder_lists {
        return;
    }
    match value {
        Value::Array(items) => {
            if noise.reorder_lists {
                world.random.shuffle(items);
            }
            for item in items {
                add_noise(item, world);
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                match (key.as_str(), member) {
                    ("id", Value::String(id)) if noise.change_case => *id = upper_case_group(id),
                    ("userAssignedIdentities", Value::Object(ids)) if noise.change_case => {
                        let spelt = std::mem::take(ids).into_iter();
                        *ids = spelt.map(|(id, identity)| (upper_case_group(&id), identity)).collect();
                    }
                    // Order matters in these, and tags may have any name.
                    ("dnsServers" | "tags", _) => {}
                    (key, _) if json::is_opaque(key) => {}
                    (_, member) => add_noise(member, world),
                }
            }
        }
        _ => {}
    }
}
