//! An entry in a list of instances, whether a Uniform set's or a Flexible set's ordinary VM.

use std::sync::Arc;

use jiff::Timestamp;
use rollset_compute::{
    ChangeMarkers, Guest, Health, HealthReading, Instance, InstanceId, Outsider, Power, Protection,
    Provisioning, VmId,
};
use rollset_spec::{Image, VmSettings};
use serde_json::Value;

use super::{Result, failure, items, time};

/// `None` for an instance that is being deleted.
pub(super) fn read(entry: &Value) -> Result<Option<Instance>> {
    let id = entry["instanceId"].as_str().or(entry["name"].as_str());
    // The id goes back to Azure in calls, where `*` would mean every instance.
    let is_name = |id: &&str| !id.is_empty() && id.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
    let id = id.filter(is_name).ok_or_else(|| failure::malformed("an instance has no usable id"))?;
    let properties = &entry["properties"];
    let view = &properties["instanceView"];
    let provisioning_status = status(view, "provisioningstate/");

    // The model and the instance view can briefly disagree, and then the state that is still busy wins.
    let modelled = properties["provisioningState"].as_str().map(str::to_ascii_lowercase);
    let viewed =
        provisioning_status.as_ref().map(|(code, _)| code.split('/').next().unwrap_or_default().to_owned());
    let states: Vec<_> = modelled.iter().chain(&viewed).map(String::as_str).collect();
    let provisioning = if states.contains(&"deleting") {
        return Ok(None);
    } else if states.iter().any(|state| !["succeeded", "failed", "canceled"].contains(state)) {
        Provisioning::Busy
    } else if states.contains(&"failed") {
        Provisioning::Failed(reason(view, provisioning_status.as_ref().map(|(_, status)| *status)))
    } else {
        Provisioning::Succeeded
    };

    let storage = &properties["storageProfile"];
    let is_in_flexible_set = properties["virtualMachineScaleSet"].is_object();
    Ok(Some(Instance {
        vm_id: VmId::new(properties["vmId"].as_str().unwrap_or(id)),
        id: InstanceId(id.to_owned()),
        zone: text(&entry["zones"][0]),
        latest_model: properties["latestModelApplied"].as_bool(),
        image: Image::from_arm(&storage["imageReference"]),
        exact_version: text(&storage["imageReference"]["exactVersion"]),
        provisioning,
        power: match status(view, "powerstate/").as_ref().map(|(code, _)| code.as_str()) {
            Some("running") => Power::Running,
            Some("stopped" | "stopping") => Power::Stopped,
            Some("deallocated" | "deallocating") => Power::Deallocated,
            _ => Power::Unsettled,
        },
        health: reading(&view["vmHealth"]["status"]),
        protection: protection(entry),
        profile_at: profile_stamp(entry).or_else(|| time(&properties["timeCreated"])),
        settings: is_in_flexible_set.then(|| Box::new(VmSettings::of_vm(entry))),
        outsider: outsider(entry).filter(|_| is_in_flexible_set),
        has_ephemeral_disk: storage["osDisk"]["diffDiskSettings"].is_object(),
        created_at: time(&properties["timeCreated"]),
        markers: ChangeMarkers {
            disk: text(&storage["osDisk"]["name"]).or_else(|| text(&view["disks"][0]["name"])),
            provisioned_at: provisioning_status.and_then(|(_, status)| time(&status["time"])),
        },
        guest: Arc::new(guest(entry)),
    }))
}

fn guest(entry: &Value) -> Guest {
    let properties = &entry["properties"];
    let mut nics: Vec<_> = items(&properties["networkProfile"]["networkInterfaces"]).iter().collect();
    nics.sort_by_key(|nic| nic["properties"]["primary"] != true);
    let metrics = custom_metrics(&properties["instanceView"]).unwrap_or_default();
    let asked = |key| member(&metrics, "rollingUpgrade").and_then(|upgrade| member(upgrade, key)).map(plain);
    Guest {
        resource_id: text(&entry["id"]).unwrap_or_default(),
        name: text(&entry["name"]).unwrap_or_default(),
        computer_name: text(&properties["osProfile"]["computerName"])
            .or_else(|| text(&properties["instanceView"]["computerName"])),
        location: text(&entry["location"]).unwrap_or_default(),
        nics: nics.into_iter().filter_map(|nic| text(&nic["id"])).collect(),
        upgrade_phase: asked("PhaseOrderingNumber").and_then(|phase| phase.parse().ok()),
        skips_upgrade: asked("SkipUpgrade").is_some_and(|skip| skip.eq_ignore_ascii_case("true")),
    }
}

/// What the application says through its health extension, which is JSON in a string:
/// <https://learn.microsoft.com/azure/virtual-machine-scale-sets/virtual-machine-scale-sets-rolling-upgrade-custom-metrics>
fn custom_metrics(view: &Value) -> Option<Value> {
    let mut statuses =
        items(&view["extensions"]).iter().flat_map(|extension| items(&extension["substatuses"]));
    let is_metrics = |code: &str| code.eq_ignore_ascii_case("ComponentStatus/CustomMetrics/succeeded");
    serde_json::from_str(
        statuses.find(|it| it["code"].as_str().is_some_and(is_metrics))?["message"].as_str()?,
    )
    .ok()
}

/// Microsoft's samples vary the case of these keys, and give their values as text too.
fn member<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    object.as_object()?.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value)
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub(super) fn protection(entry: &Value) -> Protection {
    let policy = &entry["properties"]["protectionPolicy"];
    if policy["protectFromScaleSetActions"] == true {
        Protection::ScaleSetActions
    } else if policy["protectFromScaleIn"] == true {
        Protection::ScaleIn
    } else {
        Protection::None
    }
}

fn outsider(vm: &Value) -> Option<Outsider> {
    if vm["properties"]["instanceView"]["isVMInStandbyPool"] == true {
        Some(Outsider::Standby)
    } else {
        profile_tag(vm).is_none().then_some(Outsider::Attached)
    }
}

/// Azure tags each VM that a Flexible set makes with the time of its profile, as in `8/26/2024 9:42:41 AM +00:00`.
fn profile_tag(vm: &Value) -> Option<&str> {
    let mut tags = vm["tags"].as_object()?.iter();
    tags.find(|(name, _)| name.eq_ignore_ascii_case("VirtualMachineProfileTimeCreated"))?.1.as_str()
}

fn profile_stamp(entry: &Value) -> Option<Timestamp> {
    let stamp = profile_tag(entry)?;
    Timestamp::strptime("%m/%d/%Y %I:%M:%S %p %:z", stamp).ok()
}

/// The status whose code starts with `kind`, and the rest of that code in lower case.
fn status<'a>(view: &'a Value, kind: &str) -> Option<(String, &'a Value)> {
    view["statuses"].as_array()?.iter().find_map(|status| {
        let code = status["code"].as_str()?.to_ascii_lowercase();
        Some((code.strip_prefix(kind)?.to_owned(), status))
    })
}

fn reading(status: &Value) -> Option<HealthReading> {
    let health = match status["code"].as_str()?.to_ascii_lowercase().rsplit('/').next()? {
        "healthy" => Health::Healthy,
        "unhealthy" => Health::Unhealthy,
        "initializing" => Health::Initializing,
        _ => Health::Unknown,
    };
    Some(HealthReading { health, at: time(&status["time"]), may_be_serving: false })
}

/// Why provisioning failed: Azure's code, then the failed extension's message, or else the VM's.
fn reason(view: &Value, provisioning: Option<&Value>) -> String {
    let message =
        |status: &Value| status["message"].as_str().or(status["displayStatus"].as_str()).map(str::to_owned);
    let extension = items(&view["extensions"]).iter().find_map(|extension| {
        let (_, status) = status(extension, "provisioningstate/failed")?;
        let said = message(status).unwrap_or_default();
        Some(format!("the extension {} said: {said}", extension["name"].as_str()?))
    });
    let code = provisioning.and_then(|status| status["code"].as_str()?.splitn(3, '/').nth(2));
    let words = extension.or_else(|| message(provisioning?));
    let words = words.as_deref().unwrap_or("Azure gave no reason");
    format!("{}: {words}", code.unwrap_or("ProvisioningFailed"))
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}
