//! Plans, and the writes that carry them out.

use rollset_spec::{Disruption, Live, Plan, PlanKind, Update, plan, release};
use serde_json::{Value, json};

use crate::support::{OWNER, change, created, model, revealed, updated};
use crate::{extension, id, image, interface, marketplace, request, subnet, with};

const EXTENSIONS: &str = "/properties/virtualMachineProfile/extensionProfile/extensions";

fn profile(inner: &Value) -> Value {
    json!({ "properties": { "virtualMachineProfile": inner } })
}

/// Creates a Windows set from `before`, lets others alter it, and applies `after`.
#[track_caller]
fn apply_over(before: &Value, altered: &Value, after: &Value) -> (Plan, Update) {
    let (before, after) = (model(&request("windows", before)), model(&request("windows", after)));
    let live = Live::new(with(created(&before).body().clone(), altered));
    let (plan, write) = change(&[before], &after, &live);
    if plan.kind == PlanKind::Update {
        let (again, _) = change(std::slice::from_ref(&after), &after, &updated(&live, &write));
        assert_eq!(again.changes, [], "after {plan}");
    }
    (plan, write)
}

#[track_caller]
fn apply(before: &Value, after: &Value) -> (Plan, Update) {
    apply_over(before, &json!({}), after)
}

#[track_caller]
fn patch((_, write): (Plan, Update)) -> Value {
    let Update::Patch(body) = write else { panic!("not a PATCH") };
    body
}

#[track_caller]
fn put((_, write): (Plan, Update)) -> Value {
    let Update::Put(body) = write else { panic!("not a PUT") };
    body
}

#[test]
fn disruption_follows_azure() {
    let disk =
        json!({ "lun": 0, "caching": "None", "storage_account_type": "Premium_LRS", "disk_size_gb": 8 });
    let pool = json!({
        "load_balancer_backend_address_pool_ids": [id("Network/loadBalancers/lb/backendAddressPools/a")],
    });
    let before = json!({ "zones": [1], "single_placement_group": false });
    for (after, disruption) in [
        (json!({ "tags": { "a": "b" } }), Disruption::None),
        (json!({ "instances": 5 }), Disruption::None),
        (json!({ "upgrade_mode": "Automatic" }), Disruption::None),
        (json!({ "zones": [1, 2] }), Disruption::None),
        (json!({ "sku": "Standard_D4s_v5" }), Disruption::Update),
        (json!({ "extension": extension("a", &json!({})) }), Disruption::Update),
        (json!({ "data_disk": disk }), Disruption::Update),
        (json!({ "network_interface": interface("nic", &pool) }), Disruption::Update),
        (json!({ "user_data": "aGk=" }), Disruption::Update),
        (json!({ "source_image_id": image("1.1.0") }), Disruption::Reimage),
        (json!({ "custom_data": "aGk=" }), Disruption::Reimage),
        (json!({ "admin_password": "Another-Pw-2!" }), Disruption::Reimage),
        (
            json!({ "source_image_id": "", "source_image_reference": marketplace("latest") }),
            Disruption::Replace,
        ),
        (json!({ "zones": [2] }), Disruption::Replace),
        (json!({ "single_placement_group": true }), Disruption::Replace),
        (json!({ "location": "eastus" }), Disruption::Replace),
        (json!({ "os_disk": { "storage_account_type": "Standard_LRS" } }), Disruption::Replace),
    ] {
        let after = with(before.clone(), &after);
        let (plan, _) = apply(&before, &after);
        assert_eq!(
            (plan.disruption(), plan.kind == PlanKind::Replace),
            (disruption, disruption == Disruption::Replace),
            "{plan}"
        );
        assert_ne!(plan.changes, []);
        let [old, new] = [&before, &after].map(|spec| model(&request("windows", spec)).disk_fingerprint());
        assert!(
            disruption == Disruption::Replace || (old != new) == (disruption == Disruption::Reimage),
            "{plan}"
        );
    }
}

#[test]
fn a_new_ssh_key_reimages() {
    let before = model(&request("linux", &json!({})));
    let after = model(&request(
        "linux",
        &json!({ "admin_ssh_key": { "username": "azureuser", "public_key": "ssh-rsa BBBB" } }),
    ));
    let (plan, _) = change(std::slice::from_ref(&before), &after, &created(&before));
    assert_eq!((plan.disruption(), plan.reimages_for_image_only()), (Disruption::Reimage, false));
    assert_ne!(before.disk_fingerprint(), after.disk_fingerprint());
}

#[test]
fn a_plan_reads_as_old_to_new() {
    let old = json!({
        "source_image_id": null,
        "source_image_reference": marketplace("1.0"),
        "tags": { "old": "x" },
        "extension": extension("gone", &json!({})),
    });
    let new = json!({
        "source_image_id": null,
        "source_image_reference": marketplace("1.1"),
        "tags": { "new": "a\u{1b}b" },
        "sku": "Standard_D4s_v5",
        "admin_password": "Another-Pw-2!",
    });
    assert_eq!(
        apply(&old, &new).0.to_string(),
        r"The scale set's model will change:
  ~ sku                    = Standard_D2s_v5 -> Standard_D4s_v5  # update
  ~ admin_password         = (secret) -> (secret)  # reimage
  ~ source_image_reference = Canonical:ubuntu:server:1.0 -> Canonical:ubuntu:server:1.1  # reimage
  - extension[gone]        = (block)  # update
  + tags.new               = a\u{1b}b
  - tags.old               = x"
    );
}

#[test]
fn a_creation_lists_what_is_set_and_disrupts_nothing() {
    let plan = plan(&[], &model(&request("legacy", &json!({ "sku": { "capacity": null } }))), None);
    assert_eq!((plan.kind, plan.disruption()), (PlanKind::Create, Disruption::None));
    let text = plan.to_string();
    assert!(text.contains("+ os_profile.admin_password") && !text.contains("Marker"), "{text}");
    assert!(text.contains("+ network_profile[nic].ip_configuration[ip].subnet_id"), "{text}");
    assert_eq!(plan.notes, ["sku.capacity: left out, so the set starts with no instances"]);
}

#[test]
fn an_image_change_patches_the_storage_profile_and_leaves_the_autoscalers_count() {
    let applied = apply_over(
        &json!({}),
        &json!({ "sku": { "capacity": 45 } }),
        &json!({ "source_image_id": image("1.1.0") }),
    );
    assert!(applied.0.reimages_for_image_only());
    let os_disk = json!({ "caching": "ReadWrite", "diskSizeGB": 30, "managedDisk": { "storageAccountType": "Premium_LRS" } });
    let storage = profile(
        &json!({ "storageProfile": { "imageReference": { "id": image("1.1.0") }, "osDisk": os_disk } }),
    );
    assert_eq!(
        patch(applied),
        crate::with(storage, &json!({ "properties": { "upgradePolicy": { "mode": "Manual" } } }))
    );
}

#[test]
fn instances_are_sent_only_when_edited() {
    let scaled = json!({ "sku": { "capacity": 45 } });
    assert_eq!(
        patch(apply_over(&json!({}), &scaled, &json!({ "instances": 4 }))),
        json!({ "sku": { "capacity": 4 } })
    );
    assert_eq!(
        patch(apply_over(&json!({}), &scaled, &json!({ "sku": "Big" }))),
        json!({ "sku": { "name": "Big" } })
    );
    assert_eq!(apply_over(&json!({}), &scaled, &json!({ "instances": null })).0.kind, PlanKind::Unchanged);
}

#[test]
fn after_a_lost_reply_what_azure_withholds_must_equal_both_models() {
    let [old, new] = [json!({}), json!({ "custom_data": "aGk=", "instances": 5 })]
        .map(|spec| model(&request("windows", &spec)));
    for (wanted, live) in [(&old, &new), (&new, &new), (&new, &old), (&old, &old)] {
        let (plan, _) = change(&[old.clone(), new.clone()], wanted, &created(live));
        assert_eq!(
            plan.changes.iter().map(|change| &change.field).collect::<Vec<_>>(),
            ["instances", "custom_data"]
        );
    }
}

#[test]
fn a_password_needs_a_put_that_keeps_everything_else() {
    let secrets = json!({
        "custom_data": "aGk=",
        "user_data": "aG8=",
        "extension": extension("a", &json!({ "protected_settings": { "t": 1 } })),
    });
    let body = put(apply(&secrets, &with(secrets.clone(), &json!({ "admin_password": "Another-Pw-2!" }))));
    let vm = &body["properties"]["virtualMachineProfile"];
    assert_eq!(
        [&vm["osProfile"]["adminPassword"], &vm["osProfile"]["customData"], &vm["userData"]],
        ["Another-Pw-2!", "aGk=", "aG8="]
    );
    assert_eq!(body.pointer(EXTENSIONS).unwrap()[0]["properties"]["protectedSettings"], json!({ "t": 1 }));
    assert_eq!(vm["storageProfile"]["diskControllerType"], "SCSI");
    assert_eq!(body["tags"], json!({ "policy": "added", "rollset-owner": OWNER }));
    assert!(
        ["/sku/capacity", "/id", "/etag", "/properties/uniqueId"]
            .iter()
            .all(|path| body.pointer(path).is_none())
    );
}

#[test]
fn what_others_added_is_no_difference_and_survives_a_write() {
    let theirs = json!({ "name": "Monitor", "properties": { "type": "Agent" } });
    let identity = id("ManagedIdentity/userAssignedIdentities/policy");
    let added = with(
        profile(&json!({ "extensionProfile": { "extensions": [theirs] }, "licenseType": "Windows_Server" })),
        &json!({
            "identity": {
                "type": "SystemAssigned, UserAssigned",
                "userAssignedIdentities": { &identity: { "clientId": "c" } },
            },
        }),
    );
    let ours = json!({ "identity": { "type": "SystemAssigned" } });
    assert_eq!(apply_over(&ours, &added, &ours).0.kind, PlanKind::Unchanged);

    let body = patch(apply_over(
        &ours,
        &added,
        &json!({ "extension": extension("a", &json!({})), "tags": { "a": "b" } }),
    ));
    assert_eq!(body.pointer(EXTENSIONS).unwrap()[0], theirs);
    assert_eq!(body["tags"], json!({ "a": "b", "policy": "added", "rollset-owner": OWNER }));
    assert_eq!(
        body["identity"],
        json!({ "type": "UserAssigned", "userAssignedIdentities": { identity: {} } })
    );
}

#[test]
fn drift_in_what_we_set_is_reported_with_both_values() {
    let spec = json!({ "encryption_at_host_enabled": false, "tags": { "Team": "web" } });
    let drifted = with(
        profile(&json!({ "securityProfile": { "encryptionAtHost": true } })),
        &json!({ "tags": { "TEAM": "data" } }),
    );
    let changes: Vec<_> =
        apply_over(&spec, &drifted, &spec).0.changes.iter().map(ToString::to_string).collect();
    assert_eq!(
        changes,
        ["~ encryption_at_host_enabled = true -> false  # update", "~ tags.TEAM = data -> web"]
    );
}

#[test]
fn removing_an_argument_resets_it() {
    let none = json!({});
    assert_eq!(
        patch(apply(&json!({ "license_type": "Windows_Server" }), &none)),
        profile(&json!({ "licenseType": "None" }))
    );
    assert_eq!(
        patch(apply(&json!({ "custom_data": "aGk=" }), &none)),
        profile(&json!({ "osProfile": { "customData": "" } }))
    );
    assert_eq!(patch(apply(&json!({ "user_data": "aGk=" }), &none)), profile(&json!({ "userData": "" })));

    let probed = put(apply(&json!({ "health_probe_id": id("Network/loadBalancers/lb/probes/http") }), &none));
    assert!(!probed.to_string().contains("healthProbe"));
    let public = json!({
        "public_ip_address": {
            "name": "pip",
            "idle_timeout_in_minutes": 10,
            "ip_tag": { "type": "A", "tag": "B" },
        },
    });
    let private = patch(apply(&json!({ "network_interface": interface("nic", &public) }), &none));
    assert!(!private.to_string().contains("publicIP"), "{private}");
    assert_eq!(apply(&json!({ "os_disk": { "disk_size_gb": 200 } }), &none).0.kind, PlanKind::Unchanged);
}

#[test]
fn all_that_azure_would_refuse_is_named_before_any_write() {
    let moved = interface("renamed", &json!({ "subnet_id": subnet("other") }));
    let after = json!({ "network_interface": moved, "os_disk": { "disk_size_gb": 20 } });
    let fields: Vec<_> = apply(&json!({}), &after)
        .0
        .refusals
        .iter()
        .map(|r| r.split_once(": ").unwrap().0.to_owned())
        .collect();
    assert_eq!(fields, ["os_disk.disk_size_gb", "network_interface[renamed].ip_configuration[ip].subnet_id"]);
    assert_eq!(apply(&json!({}), &with(after, &json!({ "location": "eastus" }))).0.refusals, [""; 0]);
}

#[test]
fn adoption_writes_only_the_owner_tag_and_release_removes_only_that() {
    let made =
        model(&request("windows", &json!({ "instances": 9, "extension": extension("theirs", &json!({})) })));
    let live = Live::new(with(revealed(&made).create_body("x"), &json!({ "tags": { "team": "web" } })));
    let (plan, write) = change(&[], &model(&request("windows", &json!({ "custom_data": "aGk=" }))), &live);
    assert_eq!(plan.kind, PlanKind::Unchanged);
    assert_eq!(
        plan.notes,
        [
            "instances: stays at 9, until the spec's value is edited",
            "Azure never returns these, so they are assumed to be current: admin_password, custom_data",
        ]
    );
    assert_eq!(write, Update::Patch(json!({ "tags": { "team": "web", "rollset-owner": OWNER } })));
    let adopted = updated(&live, &write);
    assert_eq!(adopted.owner(), Some(OWNER));
    assert_eq!(release(&adopted), Update::Patch(json!({ "tags": { "team": "web", "policy": "added" } })));
}

#[test]
fn a_roll_to_an_image_reimages_for_the_image_only() {
    let live = created(&model(&request("linux", &json!({}))));
    assert!(rollset_spec::plan_image(&live, &image("2.0.0").parse().unwrap()).reimages_for_image_only());
}
