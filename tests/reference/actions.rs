//! The bodies of actions, against Azure's OpenAPI documents. The spec crate checks the bodies of models.

use std::collections::BTreeSet;

use rollset_simulator::{Call, FlexibleReimage, Intervention};
use serde_json::{Value, json};

use crate::common::{Request, World, id, items, text};
use crate::{load, reference};

/// The documents for scale sets and for VMs, which refer to each other.
struct Documents([Value; 2]);

impl Documents {
    fn load() -> Self {
        let folder =
            reference("openapi/compute/resource-manager/Microsoft.Compute/ComputeRP/stable/2024-03-01");
        Self(["virtualMachineScaleSet.json", "virtualMachine.json"].map(|name| load(&folder.join(name))))
    }

    /// A property of a schema, or of one that it refers to or inherits from.
    fn property<'a>(&'a self, schema: &'a Value, name: &str) -> Option<&'a Value> {
        if let Some(target) = schema["$ref"].as_str() {
            let pointer = target.split_once('#')?.1;
            return self.property(self.0.iter().find_map(|document| document.pointer(pointer))?, name);
        }
        let inherited = || schema["allOf"].as_array()?.iter().find_map(|part| self.property(part, name));
        schema["properties"].get(name).or_else(inherited)
    }

    /// Checks a call, and returns its operation's name with the keys of its body.
    fn check(&self, call: &Call) -> String {
        let fits = |template: &str| {
            let (template, path): (Vec<_>, Vec<_>) =
                (template.split('/').collect(), call.path.split('/').collect());
            template.len() == path.len()
                && template.iter().zip(path).all(|(a, b)| a.starts_with('{') || *a == b)
        };
        let mut paths = self.0.iter().flat_map(|document| document["paths"].as_object().unwrap());
        let operation = &paths.find(|(template, _)| fits(template)).expect(&call.path).1["post"];
        let parameter = items(&operation["parameters"]).iter().find(|parameter| parameter["in"] == "body");
        assert!(call.body.is_some() || parameter.is_none_or(|parameter| parameter["required"] != true));

        let mut words = BTreeSet::new();
        for (key, value) in call.body.iter().flat_map(|body| body.as_object().unwrap()) {
            let schema = self.property(&parameter.unwrap()["schema"], key).expect(key);
            let suits = match (schema["type"].as_str().unwrap_or("object"), value) {
                ("string", Value::String(_)) | ("boolean", Value::Bool(_)) => true,
                ("object", Value::Object(members)) => {
                    members.keys().all(|key| self.property(schema, key).is_some())
                }
                ("array", Value::Array(list)) => {
                    schema["items"]["type"] == "string" && list.iter().all(Value::is_string)
                }
                _ => false,
            };
            assert!(suits, "{key}: {value} does not suit {schema}");
            words.insert(key.as_str());
        }
        format!("{}({})", text(&operation["operationId"]), Vec::from_iter(words).join(", "))
    }
}

/// The set `web`, on the `latest` of a marketplace image.
fn on_latest() -> Request {
    let image = json!({ "publisher": "Contoso", "offer": "web", "sku": "lts", "version": "latest" });
    Request::web().without("spec.source_image_id").with("spec.source_image_reference", image)
}

/// Publishes a newer `latest`, and rolls the set to it.
async fn roll_to_latest(world: &World) {
    world.intervene(Intervention::PublishImage { image: "Contoso:web:lts".into(), version: "2.0.0".into() });
    world.run(&["roll", &id("web")]).await.exits(0);
    assert_eq!(world.versions(), ["2.0.0"; 3]);
}

fn ephemeral() -> Request {
    let disk = json!({ "caching": "ReadOnly", "storage_account_type": "Standard_LRS", "diff_disk_settings": { "option": "Local" } });
    on_latest().with("spec.os_disk", disk)
}

async fn uniform(request: Request) -> World {
    let world = World::new().await;
    world.given(request).await;
    roll_to_latest(&world).await;
    world
}

async fn flexible_reimaged_vm_by_vm() -> World {
    let world = World::new().await;
    world
        .azure
        .with_azure(|azure, _| azure.settings_mut().unconfirmed.flexible_reimage = FlexibleReimage::VmOnly);
    let guest = json!({
        "admin_username": "azureuser", "admin_password": "First-Passw0rd", "disable_password_authentication": false,
    });
    let moved = ["sku", "admin_username", "admin_password", "disable_password_authentication"];
    let request = (moved.iter().fold(on_latest(), |request, key| request.without(&format!("spec.{key}"))))
        .with("type", "azurerm_orchestrated_virtual_machine_scale_set")
        .with("spec.sku_name", "Standard_D2s_v5")
        .with("spec.platform_fault_domain_count", 1)
        .with("spec.os_profile.linux_configuration", guest);
    world.given(request).await;
    roll_to_latest(&world).await;
    world
}

async fn upgraded_by_azure() -> World {
    let world = World::new().await;
    let policy = json!({ "enable_automatic_os_upgrade": true, "disable_automatic_rollback": false });
    let request = on_latest().rolled_by_azure();
    world.given(&request).await;
    // Published before automatic upgrades are on, so Azure does not start one by itself.
    world.intervene(Intervention::PublishImage { image: "Contoso:web:lts".into(), version: "2.0.0".into() });
    world.apply(request.with("spec.automatic_os_upgrade_policy", policy)).await.exits(0);
    world.run(&["roll", &id("web")]).await.exits(0);
    assert_eq!(world.versions(), ["2.0.0"; 3]);
    world
}

async fn rolled_and_then_deleted_mid_upgrade() -> World {
    let world = World::new().await;
    world.given(Request::web()).await;
    world.apply(Request::web().image("2.0.0").with("rollout.max_surge", 1)).await.exits(0);
    world.apply(Request::web().image("2.0.0").rolled_by_azure()).await.exits(0);
    world.start_endless_upgrade();
    world.run(&["delete", "web", "--yes"]).await.exits(0);
    world
}

#[tokio::test]
async fn every_action_is_a_documented_operation_with_a_valid_body() {
    let worlds = tokio::join!(
        uniform(on_latest()),
        uniform(ephemeral()),
        flexible_reimaged_vm_by_vm(),
        upgraded_by_azure(),
        rolled_and_then_deleted_mid_upgrade()
    );
    let calls = <[World; 5]>::from(worlds).map(|world| world.writes()).concat();
    let documents = Documents::load();
    let seen: BTreeSet<_> =
        calls.iter().filter(|call| call.method == "POST").map(|call| documents.check(call)).collect();
    assert_eq!(
        Vec::from_iter(seen),
        [
            "VirtualMachineScaleSetRollingUpgrades_Cancel()",
            "VirtualMachineScaleSetRollingUpgrades_StartOSUpgrade()",
            "VirtualMachineScaleSets_DeleteInstances(instanceIds)",
            "VirtualMachineScaleSets_Reimage(exactVersion, forceUpdateOSDiskForEphemeral, instanceIds)",
            "VirtualMachineScaleSets_Reimage(exactVersion, instanceIds)",
            "VirtualMachineScaleSets_Reimage(instanceIds)",
            "VirtualMachineScaleSets_UpdateInstances(instanceIds)",
            "VirtualMachines_Reimage(exactVersion, osProfile)",
        ]
    );
}
