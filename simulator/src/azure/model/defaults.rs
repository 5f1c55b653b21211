//! Why a GET never echoes the PUT: what Compute drops, keeps and adds.

use serde_json::{Value, json};

use super::validate::IMMUTABLE;
use super::{EXTENSIONS, Orchestration, PROFILE, orchestration};
use crate::identity::TENANT;
use crate::json::{self, at, fill, items_mut, text};
use crate::random::Random;
use crate::settings::Noise;

/// Ignored in a request, so that a client can write back what it read.
const COMPUTED: &[&str] = &[
    "/id",
    "/name",
    "/type",
    "/etag",
    "/properties/provisioningState",
    "/properties/uniqueId",
    "/properties/timeCreated",
    "/properties/virtualMachineProfile/timeCreated",
    "/properties/virtualMachineProfile/storageProfile/imageReference/exactVersion",
];

/// What a write keeps by leaving it out, besides whatever is immutable.
const KEPT: &[&str] = &[
    "/sku/name",
    "/sku/capacity",
    "/zones",
    "/properties/overprovision",
    "/properties/singlePlacementGroup",
    "/properties/upgradePolicy",
    "/properties/virtualMachineProfile",
    "/properties/virtualMachineProfile/osProfile/adminPassword",
    "/properties/virtualMachineProfile/osProfile/customData",
    "/properties/virtualMachineProfile/userData",
    "/properties/virtualMachineProfile/storageProfile/imageReference",
    "/properties/virtualMachineProfile/storageProfile/osDisk/diskSizeGB",
];

/// Enums that the simulator acts on. Compute reads them in any case: the Azure CLI sends `manual`.
const ENUMS: &[(&str, &[&str])] = &[
    ("/properties/orchestrationMode", &["Uniform", "Flexible"]),
    ("/properties/upgradePolicy/mode", &["Manual", "Automatic", "Rolling"]),
    ("/properties/virtualMachineProfile/priority", &["Regular", "Low", "Spot"]),
    ("/identity/type", &["None", "SystemAssigned", "UserAssigned", "SystemAssigned, UserAssigned"]),
];

/// Drops what Compute ignores or never echoes, and normalises spelling.
pub(crate) fn normalise(body: &mut Value) {
    for (pointer, names) in ENUMS {
        if let Some(name) = names.iter().find(|name| name.eq_ignore_ascii_case(text(body, pointer))) {
            *json::slot(body, pointer) = (*name).into();
        }
    }
    for pointer in COMPUTED {
        json::remove(body, pointer);
    }
    for pointer in ["/properties/additionalCapabilities", "/zones"] {
        if json::fingerprint(at(body, pointer)).is_empty() {
            json::remove(body, pointer);
        }
    }
    for extension in items_mut(body, EXTENSIONS) {
        for pointer in ["/id", "/type", "/properties/provisioningState"] {
            json::remove(extension, pointer);
        }
    }
    if let Some(Value::String(location)) = body.get_mut("location") {
        *location = location.to_lowercase().replace(' ', "");
    }
}

pub(super) fn inherit(body: &mut Value, previous: &Value) {
    // The Azure CLI scales a set with a PUT of `location` and `sku` alone.
    if body["properties"].is_null() {
        for pointer in ["/properties", "/tags", "/identity", "/plan"] {
            fill(body, pointer, at(previous, pointer).clone());
        }
    }
    for pointer in KEPT.iter().chain(IMMUTABLE) {
        fill(body, pointer, at(previous, pointer).clone());
    }
    for extension in items_mut(body, EXTENSIONS) {
        if let Some(earlier) = json::named(json::items(previous, EXTENSIONS), text(extension, "/name"))
            && at(extension, "/properties/protectedSettingsFromKeyVault").is_null()
        {
            let pointer = "/properties/protectedSettings";
            fill(extension, pointer, at(earlier, pointer).clone());
        }
    }
}

pub(super) fn add(body: &mut Value) {
    let mode = orchestration(body);
    fill(body, "/properties/singlePlacementGroup", mode == Orchestration::Uniform);
    if mode == Orchestration::Uniform {
        let fault_domains = if body["zones"].is_null() { 5 } else { 1 };
        fill(body, "/properties/orchestrationMode", "Uniform");
        fill(body, "/properties/overprovision", true);
        fill(body, "/properties/doNotRunExtensionsOnOverprovisionedVMs", false);
        fill(body, "/properties/platformFaultDomainCount", fault_domains);
    } else {
        fill(body, "/properties/constrainedMaximumCapacity", false);
    }
    if at(body, "/properties/automaticRepairsPolicy").is_object() {
        fill(body, "/properties/automaticRepairsPolicy/repairAction", "Replace");
    }
    if at(body, PROFILE).is_null() {
        return;
    }
    fill(body, "/sku/tier", "Standard");
    fill(body, "/sku/capacity", 0);
    add_to_upgrade_policy(json::slot(body, "/properties/upgradePolicy"));
    let storage = default_storage(text(body, "/sku/name"));
    let profile = json::slot(body, PROFILE);
    add_to_os(profile, mode, storage);
    for nic in items_mut(profile, "/networkProfile/networkInterfaceConfigurations") {
        add_to_nic(json::slot(nic, "/properties"), mode);
    }
    for extension in items_mut(profile, "/extensionProfile/extensions") {
        fill(extension, "/properties/autoUpgradeMinorVersion", false);
    }
}

fn add_to_upgrade_policy(policy: &mut Value) {
    fill(policy, "/mode", "Manual");
    if policy["mode"] == "Rolling" || policy["rollingUpgradePolicy"].is_object() {
        fill(policy, "/rollingUpgradePolicy/maxBatchInstancePercent", 20);
        fill(policy, "/rollingUpgradePolicy/maxUnhealthyInstancePercent", 20);
        fill(policy, "/rollingUpgradePolicy/maxUnhealthyUpgradedInstancePercent", 20);
        fill(policy, "/rollingUpgradePolicy/pauseTimeBetweenBatches", "PT0S");
    }
}

pub(crate) fn is_windows(profile: &Value) -> bool {
    // Azure knows the image's system. The simulator has only its name and the hints around it.
    let stated = text(profile, "/storageProfile/osDisk/osType");
    if !stated.is_empty() {
        return stated.eq_ignore_ascii_case("Windows");
    }
    at(profile, "/osProfile/windowsConfiguration").is_object()
        || text(profile, "/storageProfile/imageReference/publisher").to_lowercase().contains("windows")
}

/// Sizes that can use premium storage, such as `Standard_DS1_v2` and `Standard_D2s_v5`, default to it.
pub(crate) fn default_storage(size: &str) -> &'static str {
    let premium = size.split('_').nth(1).is_some_and(|family| family.contains(['s', 'S']));
    if premium { "Premium_LRS" } else { "Standard_LRS" }
}

pub(crate) fn image_size_gb(windows: bool) -> u64 {
    if windows { 127 } else { 30 }
}

fn add_to_os(profile: &mut Value, mode: Orchestration, storage: &str) {
    let windows = is_windows(profile);
    let disk = json::slot(profile, "/storageProfile/osDisk");
    fill(disk, "/osType", if windows { "Windows" } else { "Linux" });
    fill(disk, "/createOption", "FromImage");
    fill(disk, "/caching", "None");
    if json::items(disk, "/vhdContainers").is_empty() && disk["image"].is_null() {
        fill(disk, "/managedDisk/storageAccountType", storage);
        fill(disk, "/diskSizeGB", image_size_gb(windows));
    }
    if mode == Orchestration::Flexible {
        fill(disk, "/deleteOption", "Delete");
    }
    for disk in items_mut(profile, "/storageProfile/dataDisks") {
        fill(disk, "/caching", "None");
        fill(disk, "/managedDisk/storageAccountType", storage);
    }

    // A specialised image has no OS profile.
    if let Some(os) = profile.get_mut("osProfile") {
        add_to_guest(os, windows, mode == Orchestration::Flexible);
    }
}

/// Completes an OS profile. Only ordinary VMs have patch settings.
pub(crate) fn add_to_guest(os: &mut Value, windows: bool, ordinary: bool) {
    fill(os, "/secrets", json!([]));
    fill(os, "/allowExtensionOperations", true);
    fill(os, "/requireGuestProvisionSignal", true);
    let system = json::slot(os, if windows { "/windowsConfiguration" } else { "/linuxConfiguration" });
    fill(system, "/provisionVMAgent", true);
    fill(system, if windows { "/enableAutomaticUpdates" } else { "/disablePasswordAuthentication" }, windows);
    if ordinary {
        fill(system, "/patchSettings/patchMode", if windows { "AutomaticByOS" } else { "ImageDefault" });
        fill(system, "/patchSettings/assessmentMode", "ImageDefault");
    }
}

fn add_to_nic(nic: &mut Value, mode: Orchestration) {
    fill(nic, "/disableTcpStateTracking", false);
    fill(nic, "/enableIPForwarding", false);
    fill(nic, "/dnsSettings/dnsServers", json!([]));
    match mode {
        Orchestration::Uniform => fill(nic, "/enableAcceleratedNetworking", false),
        Orchestration::Flexible => {
            fill(nic, "/auxiliaryMode", "None");
            fill(nic, "/auxiliarySku", "None");
            fill(nic, "/deleteOption", "Delete");
        }
    }
    for ip in items_mut(nic, "/ipConfigurations") {
        fill(ip, "/properties/privateIPAddressVersion", "IPv4");
        if mode == Orchestration::Flexible {
            fill(ip, "/properties/applicationSecurityGroups", json!([]));
            fill(ip, "/properties/loadBalancerBackendAddressPools", json!([]));
            fill(ip, "/properties/applicationGatewayBackendAddressPools", json!([]));
        }
    }
}

/// Gives each identity its ids. They last as long as the identity does.
pub(crate) fn assign_identity(body: &mut Value, previous: Option<&Value>, random: &mut Random) {
    let kind = text(body, "/identity/type").to_owned();
    if kind.is_empty() || kind == "None" {
        return json::remove(body, "/identity");
    }
    let earlier = previous.map_or(&Value::Null, |previous| &previous["identity"]);
    let mut keep = |id: &Value| id.as_str().map_or_else(|| random.uuid(), str::to_owned);
    let mut identity = json!({ "type": kind });
    if kind.contains("SystemAssigned") {
        identity["principalId"] = keep(&earlier["principalId"]).into();
        identity["tenantId"] = TENANT.into();
    }
    if kind.contains("UserAssigned") {
        let assigned = at(body, "/identity/userAssignedIdentities").as_object();
        for id in assigned.into_iter().flat_map(|ids| ids.keys()) {
            let earlier = &earlier["userAssignedIdentities"][id];
            identity["userAssignedIdentities"][id] = json!({
                "principalId": keep(&earlier["principalId"]),
                "clientId": keep(&earlier["clientId"]),
            });
        }
    }
    body["identity"] = identity;
}

/// Adds what Azure Policy adds in the subscriptions where traffic was recorded.
pub(super) fn apply_policy(body: &mut Value, noise: Noise) {
    if noise.policy_tags {
        fill(body, "/tags/azsecpack", "nonprod");
    }
    if !noise.policy_extensions || at(body, PROFILE).is_null() {
        return;
    }
    let kind =
        format!("AzureMonitor{}Agent", if is_windows(at(body, PROFILE)) { "Windows" } else { "Linux" });
    let name = format!("Microsoft.Azure.Monitor.{kind}");
    let mut extensions = json::items(body, EXTENSIONS).to_vec();
    if json::named(&extensions, &name).is_none() {
        extensions.push(json!({
            "name": name,
            "properties": {
                "autoUpgradeMinorVersion": true,
                "enableAutomaticUpgrade": true,
                "publisher": "Microsoft.Azure.Monitor",
                "type": kind,
                "typeHandlerVersion": "1.0",
                "settings": { "GCS_AUTO_CONFIG": true },
            },
        }));
        *json::slot(body, EXTENSIONS) = extensions.into();
    }
}
