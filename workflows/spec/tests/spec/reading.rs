//! Input as people write it, and input that is wrong.

use std::time::Duration;

use rollset_spec::{Action, Origin, RolloutMode, Secret};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::support::{SUBSCRIPTION, model, read, try_read};
use crate::{assert_refused, extension, id, interface, problems, request, subnet, with};

pub fn yaml() -> String {
    format!(
        "type: azurerm_windows_virtual_machine_scale_set
subscription_id: {SUBSCRIPTION}
spec:
  name: web
  resource_group_name: prod
  location: westeurope
  sku: Standard_D2s_v5
  instances: 3
  zones: ['1', '2']
  overprovision: false
  admin_username: azureuser
  admin_password: Marker-Pw-1!
  source_image_reference: {{ publisher: P, offer: O, sku: S, version: '1.10' }}
  os_disk: {{ caching: ReadWrite, storage_account_type: Premium_LRS }}
  network_interface:
    - name: nic
      ip_configuration: [{{ name: ip, subnet_id: {} }}]
  tags: {{ city: Zürich }}
",
        subnet("main")
    )
}

#[test]
fn other_ways_to_write_it_read_like_the_clean_file() {
    let clean = yaml();
    for (usual, other) in [
        ("\n", "\r\n"),
        ("westeurope", "West Europe"),
        ("instances: 3", "instances: '3'"),
        ("instances: 3", "instances: 3.0"),
        ("false", "'False'"),
        ("['1', '2']", "[2, 1, 2]"),
        ("'1.10'", "1.10"),
        ("ReadWrite", "readwrite"),
        ("ReadWrite", "\"ReadWrite\\r\\n\""),
        ("false", "'false '"),
        ("sku: Standard_D2s_v5", "sku: >\n    Standard_D2s_v5"),
        ("subscription_id: ", "subscription_id: |\n  "),
        ("subnets/web", "subnets/web\u{a0}"),
        ("scale_set", "scale_set\u{a0}"),
        (
            "{ caching: ReadWrite, storage_account_type: Premium_LRS }",
            "[{ caching: ReadWrite, storage_account_type: Premium_LRS, disk_size_gb: 0 }]",
        ),
        ("{ caching: ReadWrite,", "{ <<: { caching: ReadWrite, storage_account_type: Standard_LRS },"),
        ("    - name: nic", "      name: nic"),
        ("  sku: Standard", "  plan: []\n  timezone: ''\n  identity:\n  unique_id: x\n  sku: Standard"),
        ("type: azurerm", "---\nversion: 1\naction: Apply\nrollout:\ntype: azurerm"),
    ] {
        assert_eq!(read(&clean.replace(usual, other)), read(&clean), "{other}");
    }
}

#[test]
fn a_version_in_settings_that_would_lose_its_zero_is_a_warning() {
    let extension =
        "  extension: { name: a, publisher: P, type: T, type_handler_version: 1.10, settings: SETTINGS }";
    let warnings = |settings| read(&(yaml() + &extension.replace("SETTINGS", settings))).warnings;
    assert!(warnings("{ agent: 1.10 }")[0].starts_with("spec.extension[0].settings: has a number"));
    assert_eq!(warnings("{ agent: '1.10', port: 80 }"), [""; 0]);
}

#[test]
fn pulumis_plurals_read_under_its_type_names() {
    let after = |key: &str| json!([extension("a", &json!({ key: ["b"] })), extension("b", &json!({}))]);
    let terraform =
        request("orchestrated", &json!({ "extension": after("extensions_to_provision_after_vm_creation") }));
    let mut pulumi =
        request("orchestrated", &json!({ "extensions": after("extensionsToProvisionAfterVmCreations") }));
    pulumi["type"] = "azure:compute:OrchestratedVirtualMachineScaleSet".into();
    assert_eq!(read(&pulumi), read(&terraform));
}

#[test]
fn old_and_new_names_mean_the_same() {
    let unattend = json!({ "setting": "AutoLogon", "content": "<AutoLogon/>" });
    let nic =
        |key: &str| json!({ "network_interface": with(interface("nic", &json!({})), &json!({ key: true })) });
    let rollback = |key: &str, value: bool| {
        json!({
            "upgrade_mode": "Automatic",
            "automatic_os_upgrade_policy": { "automatic_os_upgrade_enabled": false, key: value },
        })
    };
    for (old, new) in [
        (
            json!({ "priority": "Low", "eviction_policy": "Delete" }),
            json!({ "priority": "Spot", "eviction_policy": "Delete" }),
        ),
        (
            json!({ "additional_unattend_config": unattend }),
            json!({ "additional_unattend_content": unattend }),
        ),
        (json!({ "enable_automatic_updates": false }), json!({ "automatic_updates_enabled": false })),
        (json!({ "scale_in_policy": "OldestVM" }), json!({ "scale_in": { "rule": "OldestVM" } })),
        (
            json!({ "terminate_notification": { "enabled": true } }),
            json!({ "termination_notification": { "enabled": true } }),
        ),
        (nic("enable_ip_forwarding"), nic("ip_forwarding_enabled")),
        (rollback("disable_automatic_rollback", true), rollback("automatic_rollback_enabled", false)),
    ] {
        assert_eq!(read(&request("windows", &old)), read(&request("windows", &new)));
        assert_ne!(read(&request("windows", &old)), read(&request("windows", &json!({}))));
    }
    let both = json!({ "enable_automatic_updates": false, "automatic_updates_enabled": true });
    assert!(problems(&request("windows", &both))[0].contains("conflicts with"));

    let spec =
        json!({ "terraform_should_roll_instances_when_required": false, "timeouts": { "create": "1h30m" } });
    let Action::Apply(apply) = read(&request("windows", &spec)).action else { panic!() };
    assert_eq!(
        (apply.rollout.mode, apply.timeouts.create),
        (RolloutMode::ModelOnly, Some(Duration::from_mins(90)))
    );
}

#[test]
fn a_legacy_spec_and_its_modern_twin_give_the_same_body() {
    let legacy = model(&request(
        "legacy",
        &json!({
            "os_profile": { "custom_data": "echo hello" },
            "os_profile_windows_config": { "provision_vm_agent": true, "enable_automatic_upgrades": true },
            "storage_profile_os_disk": { "os_type": "Windows" },
        }),
    ));
    let modern = model(&request("windows", &json!({ "custom_data": "ZWNobyBoZWxsbw==" })));
    // The legacy type has no argument for this, and Azure assumes it.
    let assumed = json!({
        "properties": { "virtualMachineProfile": { "osProfile": { "allowExtensionOperations": true } } },
    });
    assert_eq!(with(legacy.render(), &assumed), modern.render());
    assert_eq!((legacy.secrets(), legacy.disk_fingerprint()), (modern.secrets(), modern.disk_fingerprint()));
    let live = crate::support::created(&legacy);
    assert_eq!(rollset_spec::plan(&[legacy], &modern, Some(&live)).changes, []);
}

#[test]
fn the_order_of_blocks_and_keys_is_not_stored() {
    let back = with(interface("back", &json!({})), &json!({ "primary": false }));
    let stored = |reverse: bool, settings: &str| {
        let order = |mut items: Vec<Value>| {
            items.rotate_left(reverse.into());
            items
        };
        let extensions = vec![
            extension("a", &json!({ "settings": settings, "protected_settings": settings })),
            extension("b", &json!({})),
        ];
        let spec = json!({
            "extension": order(extensions),
            "network_profile": order(vec![back.clone(), interface("front", &json!({}))]),
        });
        serde_json::to_string(&model(&request("legacy", &spec))).unwrap()
    };
    assert_eq!(stored(false, r#"{"x":1,"y":2}"#), stored(true, r#"{ "y": 2.0, "x": 1 }"#));
}

#[test]
fn all_problems_come_at_once_each_with_its_place_and_cure() {
    let text = yaml()
        .replace("instances: 3", "instnaces: 3")
        .replace("ReadWrite", "Fast")
        .replace("  location: westeurope\n", "");
    assert_eq!(
        try_read(&text).unwrap_err().to_string(),
        "3:1: spec.location: is required; give it a value\n\
         7:3: spec.instnaces: is not a known key; did you mean `instances`?\n\
         13:14: spec.os_disk.caching: must be `None`, `ReadOnly` or `ReadWrite`"
    );
}

#[test]
fn wrong_values_are_refused_by_name() {
    let disk = json!({ "caching": "None", "storage_account_type": "Premium_LRS" });
    for (changes, start) in [
        (json!({ "instances": -1 }), "instances: must be a whole number from 0 to 1000"),
        (json!({ "instances": 1.5 }), "instances: must be a whole number"),
        (json!({ "name": "a/../b" }), "name: a scale set's name"),
        (json!({ "sku": ["a"] }), "sku: must be a single value"),
        (json!({ "zones": [1, "west"] }), "zones[1]: must be a zone's number"),
        (json!({ "os_disk": [disk, disk] }), "os_disk: takes one block"),
        (json!({ "custom_data": "#cloud-config" }), "custom_data: must be base64"),
        (json!({ "custom_data": "AAAA".repeat(30_000) }), "custom_data: is over Azure's limit"),
        (
            json!({ "health_probe_id": id("Network/loadBalancers/lb") }),
            "health_probe_id: must be a whole ARM id",
        ),
        (
            json!({ "extensions_time_budget": "PT3H" }),
            "extensions_time_budget: must be an ISO 8601 duration from PT15M to PT2H",
        ),
        (json!({ "timeouts": { "create": 30 } }), "timeouts.create: must be a duration with a unit"),
        (
            json!({ "adminUsername": "x" }),
            "adminUsername: is not a known key; did you mean `admin_username`?",
        ),
        (
            json!({ "admin_password": { "key_vault_secret": "http://v.example/secrets/p" } }),
            "admin_password: must have the form",
        ),
        (
            json!({ "admin_password": { "env": "MISSING" } }),
            "admin_password: the environment variable `MISSING` is not set",
        ),
        (
            json!({ "sku": { "key_vault_secret": "https://v.vault.azure.net/secrets/p" } }),
            "sku: is not a secret argument",
        ),
        (json!({ "tags": { "a": "1", "A": "2" } }), "tags."),
    ] {
        let problems = problems(&request("linux", &changes));
        assert!(problems.iter().any(|problem| problem.starts_with(&format!("spec.{start}"))), "{problems:?}");
    }
}

#[test]
fn each_action_takes_its_own_keys() {
    let target = id("Compute/virtualMachineScaleSets/web");
    let delete = json!({
        "action": "delete",
        "target": target,
        "confirm": "WEB",
        "request_id": "r-1",
        "note": "OPS-1",
    });
    let release = json!({ "action": "release", "target": target });
    for (text, action) in [(&delete, Action::Delete {}), (&release, Action::Release {})] {
        let request = read(text);
        assert_eq!((&request.action, request.target.name()), (&action, "web"));
        assert_eq!(read(request.to_message().expose_secret()), request);
    }
    let apply = request("linux", &json!({}));
    for (base, keys, start) in [
        (&delete, json!({ "confirm": null }), "confirm: is required to delete"),
        (&delete, json!({ "confirm": "other" }), "confirm: must be the set's name"),
        (&release, json!({ "adopt": true }), "adopt: goes with `action` `apply`"),
        (&release, json!({ "target": "web" }), "target: a scale set's id has the form"),
        (&release, json!({ "action": "destroy" }), "action: must be"),
        (&release, json!({ "version": 2 }), "version: must be 1"),
        (&release, json!({ "request_id": "r".repeat(129) }), "request_id: must be one line of at most 128"),
        (&release, json!({ "note": "n".repeat(1001) }), "note: must be at most 1000"),
        (&apply, json!({ "type": "azurerm_linux_vm_scale_set" }), "type: must be"),
        (&apply, json!({ "subscription_id": null }), "subscription_id: is required"),
        (
            &apply,
            json!({ "rollout": { "max_unavailable": "101%" } }),
            "rollout.max_unavailable: must be a count",
        ),
        (
            &apply,
            json!({ "rollout": { "canery": 1 } }),
            "rollout.canery: is not a known key; did you mean `canary`?",
        ),
    ] {
        assert_refused(&with(base.clone(), &keys), start);
    }
}

#[test]
fn references_are_resolved_in_files_and_refused_in_messages() {
    let vault = "https://v.vault.azure.net/secrets/settings";
    let text = request(
        "windows",
        &json!({
            "admin_password": { "file": "password.txt" },
            "custom_data": { "file": "cloud-init.yaml" },
            "extension": [extension(
                "Setup",
                &json!({ "protected_settings": { "key_vault_secret": vault } }),
            )],
        }),
    );
    let secrets: Vec<_> =
        model(&text).secrets().iter().map(|(slot, value)| format!("{slot}={value}")).collect();
    assert_eq!(
        secrets,
        [
            "admin_password=From-A-File-1!",
            "custom_data=I2Nsb3VkLWNvbmZpZwo=",
            &format!("extension[setup].protected_settings={vault}")
        ]
    );

    let refusal = rollset_spec::read(text.to_string().as_bytes(), Origin::Message).unwrap_err();
    assert_eq!(
        refusal.iter().filter(|problem| problem.message.contains("cannot use `file` in a message")).count(),
        2
    );
    let mut request = read(&text);
    request.request_id = Some("chosen-later".to_owned());
    assert_eq!(
        rollset_spec::read(request.to_message().expose_secret().as_bytes(), Origin::Message).unwrap(),
        [request]
    );
}

#[test]
fn no_secret_is_shown_wherever_it_is_written() {
    let request = read(&yaml());
    let Action::Apply(apply) = &request.action else { panic!() };
    assert!(matches!(apply.model.secrets().values().next(), Some(Secret::Inline(_))));
    assert!(!format!("{request:?} {}", apply.model.render()).contains("Marker"));

    for wrong in [
        "admin_password:Marker-Pw",
        "admin_password: !Marker-Pw",
        "admin_password: *Marker-Pw",
        "admin_password: @Marker",
        "admin_password: \"Marker\\q\"",
        "admin_password: { env: a,Marker }",
        "admin_password: [Marker]",
        "identity: { type: x,Marker }",
        "custom_data: Marker!",
        "priority: Marker",
        "extension: { protected_settings: '{\"a\": Marker}' }",
    ] {
        let problems = try_read(&yaml().replace("admin_password: Marker-Pw-1!", wrong)).unwrap_err();
        assert!(!format!("{problems} {problems:?}").contains("Marker"), "{problems}");
    }
}

#[test]
fn what_is_stored_of_a_refusal_holds_nothing_from_the_input() {
    for wrong in ["Marker: 1", "tags: { Marker: [] }", "Marker: 1\n  Marker: 2", "timezone: { file: Marker }"]
    {
        let problems = try_read(&yaml().replace("tags: { city: Zürich }", wrong)).unwrap_err();
        assert!(
            problems.to_string().contains("Marker") && !problems.without_values().contains("Marker"),
            "{problems}"
        );
    }
    let shown = problems(&request("linux", &json!({ "tags": { "\u{1b}[2J": [] } }))).concat();
    assert!(shown.contains(r"\u{1b}[2J") && !shown.contains('\u{1b}'), "{shown}");
}

#[test]
fn another_types_argument_is_named_even_when_it_is_null() {
    let mut request = request("linux", &json!({}));
    request["spec"]["timezone"] = Value::Null;
    assert_refused(&request, "spec.timezone: is not a known key");
}

#[test]
fn a_key_with_no_name_is_still_pointed_at() {
    assert_refused(&with(request("linux", &json!({})), &json!({ "": 1 })), "\"\": is not a known key");
    assert_refused(&request("linux", &json!({ "tags": { "": "x" } })), "spec.tags.\"\": must have a name");
}

#[test]
fn every_duration_is_written_the_same_way_and_a_capital_m_is_not_taken_for_months() {
    for key in ["rollout/canary_soak", "rollout/health_timeout", "follow_image/wave_soak"] {
        let (block, key) = key.split_once('/').unwrap();
        let timed = |time: &str| with(request("linux", &json!({})), &json!({ block: { key: time } }));
        assert_eq!(read(&timed("PT5M")), read(&timed("5m")));
        assert_refused(&timed("5M"), &format!("{block}.{key}: has the unit `M`"));
    }
}

#[test]
fn one_fault_in_a_hook_or_a_window_is_one_problem() {
    for (rollout, start) in [
        (json!({ "drain": { "url": "ftp://x", "timeout": "1m" } }), "rollout.drain.url: must be"),
        (
            json!({ "drain": { "url": format!("https://x/{}", "é".repeat(500)) } }),
            "rollout.drain.url: must be",
        ),
        (json!({ "window": [{ "start": "10pm", "end": "04:00" }] }), "rollout.window[0].start: must be"),
        (json!({ "window": [{ "start": "22:00" }] }), "rollout.window[0].end: is required"),
    ] {
        assert_refused(&with(request("linux", &json!({})), &json!({ "rollout": rollout })), start);
    }
}

#[test]
fn a_reference_within_settings_is_a_warning_unless_they_are_text() {
    let warnings = |settings: Value| {
        let extension = extension("a", &json!({ "protected_settings": settings }));
        read(&request("linux", &json!({ "extension": extension }))).warnings
    };
    let settings = json!({ "tokens": [{ "key_vault_secret": "https://v.vault.azure.net/secrets/t" }] });
    assert_eq!(warnings(settings.to_string().into()), [""; 0]);
    let start = "spec.extension[0].protected_settings: has `{ key_vault_secret: … }` within it";
    assert!(matches!(&warnings(settings)[..], [only] if only.starts_with(start)));
}

#[test]
fn an_empty_value_is_refused_where_leaving_the_key_out_would_widen_the_request() {
    let target = crate::id("Compute/virtualMachineScaleSets/web");
    for (action, keys, key) in [
        ("roll", json!({ "image": "" }), "image"),
        ("roll", json!({ "rollout": { "instances": [] } }), "rollout.instances"),
        ("approve", json!({ "run_id": "" }), "run_id"),
        ("rollback", json!({ "to": "" }), "to"),
    ] {
        let request = crate::with(json!({ "action": action, "target": target }), &keys);
        crate::assert_refused(&request, &format!("{key}: is blank"));
    }
}
