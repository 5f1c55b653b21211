//! An instance of a Uniform set, and the ordinary VM that is an instance of a Flexible one.

use serde_json::{Value, json};

use super::{add_noise, exact_version, instance_view, upper_case_id, withhold_secrets};
use crate::azure::id::upper_case_group;
use crate::azure::instance::{Instance, Origin, Protection};
use crate::azure::set::ScaleSet;
use crate::azure::world::World;
use crate::json::{self, fill};
use crate::time;

const INSTANCE_TYPE: &str = "Microsoft.Compute/virtualMachineScaleSets/virtualMachines";

fn instance_path(set: &ScaleSet, instance: &Instance) -> String {
    upper_case_group(&format!("{}/virtualMachines/{}", set.id, instance.id))
}

/// What the list of a Flexible set says of a VM: next to nothing.
pub(crate) fn member(set: &ScaleSet, instance: &Instance) -> Value {
    json!({
        "name": instance.name,
        "id": instance_path(set, instance),
        "type": INSTANCE_TYPE,
        "location": set.model.location(),
        "instanceId": instance.id,
        "zones": [instance.zone],
    })
}

/// An instance under `$select=instanceView`, which leaves out even its `vmId`.
pub(crate) fn instance_status(set: &ScaleSet, instance: &Instance, with_view: bool, world: &World) -> Value {
    let mut body = json!({
        "id": instance_path(set, instance),
        "instanceId": instance.id,
        "properties": {
            "latestModelApplied": set.is_latest(&instance.model, world),
            "provisioningState": instance.provisioning_state(),
            "hardwareProfile": {},
        },
    });
    fill(&mut body, "/properties/instanceView", with_view.then(|| instance_view(set, instance, world)));
    body
}

pub(crate) fn instance(set: &ScaleSet, instance: &Instance, with_view: bool, world: &mut World) -> Value {
    let id = instance_path(set, instance);
    let nics = json::at(&instance.model.profile, "/networkProfile/networkInterfaceConfigurations");
    let mut body =
        machine(set, instance, &id, with_view, world, |nic| format!("{id}/networkInterfaces/{nic}"));
    body["type"] = INSTANCE_TYPE.into();
    body["instanceId"] = instance.id.as_str().into();
    body["sku"] = json!({ "name": instance.model.size, "tier": "Standard" });
    let properties = &mut body["properties"];
    if !set.is_flexible() {
        properties["latestModelApplied"] = set.is_latest(&instance.model, world).into();
        properties["resilientVMDeletionStatus"] = "Disabled".into();
        properties["modelDefinitionApplied"] = "VirtualMachineScaleSet".into();
        properties["networkProfileConfiguration"]["networkInterfaceConfigurations"] = nics.clone();
    }
    if instance.protection != Protection::None {
        properties["protectionPolicy"] = json!({
            "protectFromScaleIn": true,
            "protectFromScaleSetActions": instance.protection == Protection::ScaleSetActions,
        });
    }
    add_noise(&mut body, world);
    body
}

/// A Flexible set's VM. It has no `latestModelApplied`; only a tag says when its profile was written.
pub(crate) fn vm(set: &ScaleSet, instance: &Instance, with_view: bool, world: &mut World) -> Value {
    let kind = "Microsoft.Compute/virtualMachines";
    let id = set.id.sibling(kind, &instance.name);
    let nic_id = |nic: &str| set.flexible_nic_id(instance, nic);
    let mut body = machine(set, instance, &id, with_view, world, nic_id);
    body["type"] = kind.into();
    let renewed = world.settings.unconfirmed.upgrade_renews_profile_tag;
    let model_at = if renewed { instance.model.created_at } else { instance.first_model_at };
    body["tags"]["VirtualMachineProfileTimeCreated"] =
        model_at.strftime("%-m/%-d/%Y %-I:%M:%S %p +00:00").to_string().into();
    if instance.origin == Origin::Attached {
        body["tags"] = json!({});
    }
    body["properties"]["virtualMachineScaleSet"] = json!({ "id": set.id.to_string() });
    add_noise(&mut body, world);
    body
}

/// What a Uniform set's instance and a Flexible set's VM have in common.
fn machine(
    set: &ScaleSet,
    instance: &Instance,
    id: &str,
    with_view: bool,
    world: &World,
    nic_id: impl Fn(&str) -> String,
) -> Value {
    let mut profile = instance.model.profile.clone();
    withhold_secrets(&mut profile);
    let nics = json::items(&profile, "/networkProfile/networkInterfaceConfigurations");
    let nics: Vec<_> = nics.iter().map(|nic| json!({ "id": nic_id(json::text(nic, "/name")) })).collect();
    let mut body = json!({
        "name": instance.name,
        "id": id,
        "location": set.model.location(),
        "tags": set.model.json().get("tags").unwrap_or(&json!({})),
        "etag": format!("\"{}\"", instance.etag),
        "properties": {
            "provisioningState": instance.provisioning_state(),
            "vmId": instance.vm_id,
            "hardwareProfile": { "vmSize": instance.model.size },
            "networkProfile": { "networkInterfaces": nics },
            "timeCreated": time::ticks(instance.created_at),
        },
    });
    fill(&mut body, "/zones", instance.zone.as_ref().map(|zone| json!([zone])));

    let properties = &mut body["properties"];
    for section in ["storageProfile", "osProfile", "securityProfile", "diagnosticsProfile", "licenseType"] {
        if let Some(value) = profile.get_mut(section) {
            properties[section] = value.take();
        }
    }
    describe_disks(&mut properties["storageProfile"], set, instance, world);
    if let Some(os) = properties.get_mut("osProfile") {
        json::remove(os, "/computerNamePrefix");
        fill(os, "/computerName", computer_name(instance));
    }
    fill(properties, "/instanceView", with_view.then(|| instance_view(set, instance, world)));

    let extensions = json::items_mut(&mut profile, "/extensionProfile/extensions");
    for extension in extensions.iter_mut() {
        let name = json::text(extension, "/name").to_owned();
        let failed =
            instance.failure.as_ref().is_some_and(|failure| failure.extension.as_ref() == Some(&name));
        fill(extension, "/id", format!("{id}/extensions/{name}"));
        fill(extension, "/type", "Microsoft.Compute/virtualMachines/extensions");
        fill(extension, "/location", set.model.location());
        fill(extension, "/properties/provisioningState", if failed { "Failed" } else { "Succeeded" });
    }
    if !extensions.is_empty() {
        body["resources"] = extensions.iter_mut().map(Value::take).collect();
    }
    body
}

/// The reference is the model's and `exactVersion` is the disk's, so the two can disagree.
fn describe_disks(storage: &mut Value, set: &ScaleSet, instance: &Instance, world: &World) {
    let disk = &instance.disk;
    fill(storage, "/imageReference/exactVersion", exact_version(&disk.image, world));
    upper_case_id(storage, "/imageReference/id");
    *json::slot(storage, "/osDisk/name") = disk.name.as_str().into();
    if json::at(storage, "/osDisk/managedDisk").is_object() {
        fill(storage, "/osDisk/managedDisk/id", set.id.sibling("Microsoft.Compute/disks", &disk.name));
    }
    fill(storage, "/dataDisks", json!([]));
}

pub(crate) fn computer_name(instance: &Instance) -> String {
    let prefix = json::text(&instance.model.profile, "/osProfile/computerNamePrefix");
    match instance.id.parse::<u32>() {
        Ok(number) => {
            let digit = |place| char::from_digit(number / 36_u32.pow(place) % 36, 36).unwrap_or('0');
            prefix.chars().chain((0..6).rev().map(|place| digit(place).to_ascii_uppercase())).collect()
        }
        Err(_) => format!("{prefix}{}", instance.vm_id[..6].to_uppercase()),
    }
}
