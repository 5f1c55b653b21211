//! Other tools' files, in the shapes that they come in.

use rollset_spec::{Converted, convert, export};
use serde_json::{Value, json};

use crate::support::{SUBSCRIPTION, created, model};
use crate::{KEY, extension, id, image, interface, request, subnet, with};

const WINDOWS: &str = "azurerm_windows_virtual_machine_scale_set";

#[track_caller]
fn converted(source: &impl ToString) -> Vec<Converted> {
    convert(source.to_string().as_bytes(), None).unwrap_or_else(|problems| panic!("{problems}"))
}

fn values(changes: &Value) -> Value {
    request("windows", changes)["spec"].take()
}

#[track_caller]
fn assert_warns(converted: &Converted, start: &str) {
    assert!(converted.warnings.iter().any(|warning| warning.starts_with(start)), "{:#?}", converted.warnings);
}

#[test]
fn a_state_gives_every_instance_in_every_module_with_variables_of_its_own() {
    let set = |group: &str| {
        json!({
            "mode": "managed",
            "type": WINDOWS,
            "values": values(&json!({ "resource_group_name": group })),
        })
    };
    let inner = json!({
        "resources": [
            set("b"),
            set("c"),
            with(set("d"), &json!({ "mode": "data" })),
            { "type": "azurerm_lb" },
        ],
    });
    let root = json!({ "resources": [set("a")], "child_modules": [{ "child_modules": [inner] }] });
    let all = converted(&json!({ "format_version": "1.0", "values": { "root_module": root } }));
    let passwords: Vec<_> = all.iter().map(|set| &set.request["spec"]["admin_password"]["env"]).collect();
    assert_eq!(passwords, ["WEB_ADMIN_PASSWORD", "WEB_ADMIN_PASSWORD_2", "WEB_ADMIN_PASSWORD_3"]);
    assert_eq!(all[0].request["subscription_id"], SUBSCRIPTION);
}

#[test]
fn a_fraction_becomes_text_only_where_text_is_wanted() {
    let changes = json!({ "tags": { "large": 1e300 }, "priority": "Spot", "max_bid_price": 0.25 });
    let resources = json!([{ "type": WINDOWS, "instances": [{ "attributes": values(&changes) }] }]);
    let set = converted(&json!({ "version": 4, "resources": resources })).remove(0);
    let spec = &set.request["spec"];
    assert_eq!((&spec["tags"]["large"], &spec["max_bid_price"]), (&json!("1e+300"), &json!(0.25)));
}

#[test]
fn a_size_of_zero_is_unset_however_it_is_written() {
    for zero in [json!(0), json!(0.0)] {
        let attributes = values(&json!({ "os_disk": { "disk_size_gb": zero } }));
        let resources = json!([{ "type": WINDOWS, "instances": [{ "attributes": attributes }] }]);
        let set = converted(&json!({ "version": 4, "resources": resources })).remove(0);
        assert!(!set.request.to_string().contains("disk_size_gb"), "{}", set.request);
    }
}

#[test]
fn a_state_file_adopts_and_hides_what_is_marked_sensitive() {
    let attributes = values(&json!({
        "id": id("Compute/virtualMachineScaleSets/web"),
        "tags": { "key": "Marker" },
        "from_the_future": 1,
    }));
    let marked = json!([[
        { "type": "get_attr", "value": "tags" },
        { "type": "index", "value": { "value": "key", "type": "string" } },
    ]]);
    let instances = json!([
        { "attributes": attributes, "sensitive_attributes": marked },
        { "attributes": attributes, "deposed": "1" },
    ]);
    let state =
        json!({ "version": 4, "resources": [{ "type": WINDOWS, "instances": instances }] }).to_string();
    let [set] = &converted(&state)[..] else { panic!() };
    assert_eq!(set.request["adopt"], true);
    assert!(!format!("{set:?}").contains("Marker"));
    assert_warns(set, "from_the_future: rollset has no such argument");

    let elsewhere = SUBSCRIPTION.replace('1', "2");
    let moved = convert(state.as_bytes(), Some(&elsewhere)).unwrap().remove(0).request;
    assert_eq!((&moved["subscription_id"], moved.get("adopt")), (&json!(elsewhere), None));
}

#[test]
fn a_plan_tells_what_waits_for_another_resource_from_what_azure_chooses() {
    let resource = json!({
        "address": format!(r#"module.app["a.]\"b"].{WINDOWS}.web[0]"#),
        "type": WINDOWS,
        "change": {
            "after": values(&json!({
                "instances": null,
                "network_interface": [interface("nic", &json!({ "subnet_id": null }))],
            })),
            "after_unknown": {
                "instances": true, "computer_name_prefix": true, "extension": true, "tags": true,
                "network_interface": [{ "ip_configuration": [{ "subnet_id": true }] }],
            },
        },
    });
    let configured = json!({
        "address": format!("{WINDOWS}.web"),
        "type": WINDOWS,
        "expressions": { "instances": { "references": ["var.n"] } },
    });
    let plan = json!({
        "resource_changes": [
            resource,
            { "type": WINDOWS, "change": { "actions": ["delete"], "after": null } },
        ],
        "configuration": {
            "root_module": { "module_calls": { "app": { "module": { "resources": [configured] } } } },
        },
    });
    let [set] = &converted(&plan)[..] else { panic!() };
    let unknown: Vec<_> =
        set.warnings.iter().filter_map(|w| Some(w.split_once(": unknown in the source")?.0)).collect();
    assert_eq!(unknown, ["instances", "network_interface[nic].ip_configuration[ip].subnet_id", "tags"]);
    assert_eq!(set.request["spec"]["instances"], json!({ "env": "WEB_INSTANCES" }));
    assert_warns(set, "subscription_id: not in the source");
}

#[test]
fn a_flat_state_from_before_terraform_0_12_converts() {
    let attributes = json!({
        "name": "web", "resource_group_name": "prod", "location": "westeurope",
        "upgrade_policy_mode": "manual",
        "overprovision": "true", "tags.%": "1", "tags.cost.centre": "42", "zones.#": "0",
        "sku.#": "1", "sku.0.name": "Standard_D2s_v5", "sku.0.capacity": "3",
        "os_profile.#": "1", "os_profile.0.computer_name_prefix": "web",
        "os_profile.0.admin_username": "azureuser",
        "os_profile.0.admin_password": "Marker", "os_profile.0.custom_data": "f".repeat(40),
        "storage_profile_image_reference.#": "1", "storage_profile_image_reference.1188.id": image("1.0.0"),
        "storage_profile_os_disk.#": "1", "storage_profile_os_disk.2905.create_option": "FromImage",
        "storage_profile_os_disk.2905.caching": "ReadWrite",
        "storage_profile_os_disk.2905.managed_disk_type": "Premium_LRS",
        "network_profile.#": "1", "network_profile.77.name": "nic", "network_profile.77.primary": "true",
        "network_profile.77.ip_configuration.#": "1", "network_profile.77.ip_configuration.0.name": "ip",
        "network_profile.77.ip_configuration.0.primary": "true",
        "network_profile.77.ip_configuration.0.subnet_id": subnet("main"),
    });
    let kind = "azurerm_virtual_machine_scale_set";
    let twin = model(&request(
        "legacy",
        &json!({ "tags": { "cost.centre": "42" }, "os_profile": { "custom_data": "x" } }),
    ));
    for state in [
        json!({
            "version": 3,
            "modules": [{
                "resources": { "set.web": { "type": kind, "primary": { "attributes": attributes } } },
            }],
        }),
        json!({
            "version": 4,
            "resources": [{
                "type": kind,
                "instances": [{ "schema_version": 0, "attributes_flat": attributes }],
            }],
        }),
    ] {
        let set = converted(&state).remove(0);
        assert_eq!(model(&set.to_yaml()).render(), twin.render());
        assert_warns(&set, "os_profile.custom_data: the source holds only a hash");
    }
}

#[test]
fn a_pulumi_stack_converts_with_its_secrets_sealed_or_shown() {
    let secret = |key: &str, text: &str| {
        json!({
            "4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270",
            key: text,
        })
    };
    let extensions = json!([{
        "name": "a",
        "publisher": "P",
        "type": "CustomScript",
        "typeHandlerVersion": "2.1",
        "protectedSettings": "{\"t\":\"Marker\"}",
    }]);
    let stack = |extensions: Value| {
        let inputs = json!({
            "__defaults": ["name"], "name": "web", "resourceGroupName": "prod", "location": "westeurope",
            "sku": "Standard_D2s_v5", "instances": 3, "adminUsername": "azureuser", "adminPassword": secret(
                "ciphertext",
                "v1:Marker",
            ),
            "sourceImageId": image("1.0.0"), "osDisk": {
                "caching": "ReadWrite",
                "storageAccountType": "Premium_LRS",
            },
            "networkInterfaces": [{
                "name": "nic",
                "primary": true,
                "ipConfigurations": [{
                    "name": "ip",
                    "primary": true,
                    "subnetId": subnet("main"),
                    "publicIpAddresses": [],
                }],
            }],
            "extensions": extensions,
        });
        let kind = "azure:compute/windowsVirtualMachineScaleSet:WindowsVirtualMachineScaleSet";
        let resources = json!([
            { "type": "pulumi:pulumi:Stack" },
            { "type": kind, "id": id("Compute/virtualMachineScaleSets/web"), "inputs": inputs },
        ]);
        converted(&json!({ "version": 3, "deployment": { "resources": resources } })).remove(0)
    };
    let shown = stack(secret("plaintext", &extensions.to_string()));
    let twin = request(
        "windows",
        &json!({ "extension": extension("a", &json!({ "protected_settings": { "t": 1 } })) }),
    );
    assert_eq!(model(&shown.to_yaml()).render(), model(&twin).render());
    assert!(!format!("{shown:?}").contains("Marker") && !format!("{shown:?}").contains("no such argument"));

    let sealed = stack(secret("ciphertext", "v1:Marker"));
    assert_warns(&sealed, "extension: unknown in the source");
    assert!(crate::support::try_read(&sealed.to_yaml()).is_err(), "it must not apply without its extensions");
}

#[test]
fn azure_native_inputs_convert_as_the_arm_body_that_they_are() {
    let keys = json!({ "publicKeys": [{ "path": "/home/azureuser/.ssh/authorized_keys", "keyData": KEY }] });
    let inputs = json!({
        "vmScaleSetName": "web", "resourceGroupName": "prod", "location": "westeurope", "overprovision": true,
        "constrainedMaximumCapacity": true,
        "sku": { "name": "Standard_D2s_v5", "capacity": 3 }, "upgradePolicy": { "mode": "Manual" },
        "virtualMachineProfile": {
            "osProfile": {
                "adminUsername": "azureuser",
                "customData": "TWFya2Vy",
                "linuxConfiguration": { "disablePasswordAuthentication": true, "ssh": keys },
            },
            "storageProfile": {
                "imageReference": { "id": image("1.0.0") },
                "osDisk": { "caching": "ReadWrite", "managedDisk": { "storageAccountType": "Premium_LRS" } },
            },
            "networkProfile": {
                "networkInterfaceConfigurations": [{
                    "name": "nic",
                    "primary": true,
                    "ipConfigurations": [{
                        "name": "ip",
                        "primary": true,
                        "subnet": { "id": subnet("main") },
                    }],
                }],
            },
        },
    });
    let resources = json!([{ "type": "azure-native:compute:VirtualMachineScaleSet", "inputs": inputs }]);
    let set = converted(&json!({ "deployment": { "resources": resources } })).remove(0);
    assert_warns(&set, "constrainedMaximumCapacity: rollset has no such argument");
    assert_eq!(
        model(&set.to_yaml()).render(),
        model(&request("linux", &json!({ "custom_data": "aGk=" }))).render()
    );
}

#[test]
fn a_pulumi_program_is_evaluated_as_far_as_its_text_decides() {
    let set = converted(
        &"
name: shop
runtime: yaml
config:
  count: { default: 2 }
variables:
  stage: prod
  labels: { stage: '${stage}', price: '$${5}' }
resources:
  group:
    type: azure:core:ResourceGroup
    properties: { name: 'shop-${stage}', location: West Europe }
  web:
    type: azure:compute:LinuxVirtualMachineScaleSet
    properties:
      resourceGroupName: ${group.name}
      location: ${group.location}
      instances: ${count}
      tags: ${labels}
      customData: { fn::toBase64: { fn::readFile: cloud-init.yaml } }
      sourceImageReference: { version: 1.10 }
      extensions:
        - { name: a, settings: { fn::toJSON: { port: 80 } } }
        - { name: b, settings: { fn::toJSON: { url: 'https://${store.host}/x' } } }
",
    )
    .remove(0);
    assert_eq!(
        set.request["spec"],
        json!({
            "name": { "env": "NAME" },
            "resource_group_name": "shop-prod",
            "location": "West Europe",
            "instances": { "env": "INSTANCES" },
            "tags": { "stage": "prod", "price": "${5}" },
            "custom_data": { "file": "cloud-init.yaml" },
            "source_image_reference": { "version": "1.10" },
            "extension": [
                { "name": "a", "settings": { "port": 80 } },
                { "name": "b", "settings": { "env": "EXTENSION_B_SETTINGS" } },
            ],
        })
    );
    assert_warns(&set, "spec.sku: is required");
}

#[test]
fn variables_that_multiply_or_loop_are_unknown() {
    let variables: Value = (1..12)
        .map(|n| (format!("v{n}"), format!("${{v{}}}", n - 1).repeat(30)))
        .chain([("v0".into(), "x".repeat(500)), ("me".into(), "${me}".into())])
        .collect();
    let set =
        json!({ "type": "azure:compute:ScaleSet", "properties": { "location": "${me}", "name": "${v11}" } });
    let set = converted(&json!({ "variables": variables, "resources": { "set": set } })).remove(0);
    assert_warns(&set, "location: unknown");
    assert_warns(&set, "name: unknown");
}

#[test]
fn what_cannot_be_converted_says_what_can() {
    for (source, cure) in [
        ("# web\nresource \"azurerm_lb\" \"x\" {\n}", "terraform show -json tfplan"),
        (r#"{"resource": {}}"#, "terraform show -json tfplan"),
        ("PK\x03\x04", "terraform show -json PLAN"),
        (r#"{"format_version": "1.0"}"#, "holds no virtual machine scale set"),
        ("{\n\"a\": Marker}", "2:6: document: is not valid JSON"),
        ("hello", "pulumi stack export"),
    ] {
        let refusal = convert(source.as_bytes(), None).unwrap_err().to_string();
        assert!(refusal.contains(cure), "{refusal}");
    }
}

#[test]
fn an_export_is_short_and_in_the_order_of_the_reference() {
    let tags = json!({ "a": "1.10", "b": "null", "c": "two\nlines ", "d": "\u{1b}: #", "e": "1e3" });
    let live = created(&model(&request("windows", &json!({ "tags": tags }))));
    let yaml = export(&live).to_yaml();
    let keys: Vec<_> = yaml
        .lines()
        .filter(|line| !line.starts_with("   ") && !line.starts_with("  -"))
        .map(|line| line.trim().split(':').next().unwrap())
        .collect();
    assert_eq!(
        keys.join(" "),
        "type subscription_id adopt spec name resource_group_name location sku \
         instances computer_name_prefix admin_username admin_password source_image_id os_disk \
         network_interface platform_fault_domain_count tags"
    );
    assert_eq!(model(&yaml).render()["tags"], with(tags, &json!({ "policy": "added" })));
    assert!(yaml.contains("admin_password: {env: WEB_ADMIN_PASSWORD}"), "{yaml}");
}

#[test]
fn a_huge_text_is_not_copied_for_each_resource() {
    let subscription_in_plan = |module: &str, subscription: &str| {
        let resource = json!({ "type": WINDOWS, "address": "set", "provider_config_key": "own" });
        let plan = json!({
            "resource_changes": [{ "type": WINDOWS, "address": format!("module.{module}.set"), "change": { "after": {} } }],
            "configuration": {
                "provider_config": { "own": { "expressions": { "subscription_id": { "constant_value": subscription } } } },
                "root_module": { "module_calls": { module: { "module": { "resources": [resource] } } } },
            },
        });
        converted(&plan)[0].request["subscription_id"].clone()
    };
    let (huge, unknown) = ("x".repeat(100_000), json!({ "env": "ARM_SUBSCRIPTION_ID" }));
    assert_eq!(subscription_in_plan("web", SUBSCRIPTION), SUBSCRIPTION);
    assert_eq!(subscription_in_plan("web", &huge), unknown);
    assert_eq!(subscription_in_plan(&huge, SUBSCRIPTION), unknown);
}

#[test]
fn a_map_or_list_that_is_sensitive_as_a_whole_is_hidden() {
    let values = values(&json!({ "tags": { "key": "Marker" }, "zones": ["Marker"] }));
    let set =
        json!({ "type": WINDOWS, "values": values, "sensitive_values": { "tags": true, "zones": true } });
    let all =
        converted(&json!({ "format_version": "1.0", "values": { "root_module": { "resources": [set] } } }));
    let spec = &all[0].request["spec"];
    assert_eq!(spec["tags"], json!({ "key": { "env": "WEB_TAGS_KEY" } }));
    assert_eq!(spec["zones"], json!([{ "env": "WEB_ZONES" }]));
}

#[test]
fn what_is_unknown_stays_so_once_it_is_encoded() {
    let data = json!({ "fn::toBase64": { "fn::toJSON": { "host": "${store.host}" } } });
    let set =
        json!({ "type": "azure:compute:LinuxVirtualMachineScaleSet", "properties": { "userData": data } });
    let all = converted(&json!({ "resources": { "web": set } }));
    assert_eq!(all[0].request["spec"]["user_data"], json!({ "env": "USER_DATA" }));
}

#[test]
fn a_state_of_millions_of_values_is_refused_unless_they_are_of_other_resources() {
    let state = |kind: &str| {
        let set = json!({ "type": WINDOWS, "instances": [{ "attributes": values(&json!({})) }] });
        let bulky = json!({ "type": kind, "provider": "azurerm", "instances": vec![0; 1000] }).to_string();
        format!(r#"{{"version":4,"resources":[{set},{}]}}"#, vec![bulky; 3000].join(","))
    };
    assert!(convert(state(WINDOWS).as_bytes(), None).unwrap_err().to_string().contains("split it up"));
    assert_eq!(converted(&state("azurerm_lb")).len(), 1);
}
