//! A group's inputs, and the resources that they stand for.

use rollset_spec::{Origin, read};
use serde_json::{Value, json};

use crate::support::{self, SUBSCRIPTION, merge};
use crate::{KEY, assert_refused, id, image, subnet, with};

fn group(changes: &Value) -> Value {
    let mut spec = json!({
        "resource_group_name": "prod",
        "location": "West Europe",
        "vnet_subnet_id": subnet("main"),
        "vm_os_id": image("1.0.0"),
    });
    merge(&mut spec, changes);
    json!({ "type": "virtual_machine_group", "subscription_id": SUBSCRIPTION, "spec": spec })
}

fn windows(changes: &Value) -> Value {
    let base = json!({ "vm_os_id": null, "vm_os_simple": "WindowsServer", "admin_password": "Marker-Pw-1!" });
    with(group(&base), &json!({ "spec": changes }))
}

/// Each create body, by its resource's name.
fn bodies(request: &Value) -> Value {
    let by_id = support::read(request).render().unwrap();
    by_id
        .as_object()
        .unwrap()
        .iter()
        .map(|(id, body)| (id.rsplit('/').next().unwrap(), body.clone()))
        .collect()
}

fn keys(request: &Value) -> Vec<Value> {
    let profile = &bodies(request)["myvm-vmLinux-0"]["properties"]["osProfile"];
    let keys = profile["linuxConfiguration"]["ssh"]["publicKeys"].as_array().cloned().unwrap_or_default();
    keys.iter().map(|key| key["keyData"].clone()).collect()
}

#[test]
fn the_defaults_are_the_modules_but_for_the_public_ip() {
    let bodies = bodies(&group(&json!({})));
    let names: Vec<_> = bodies.as_object().unwrap().keys().collect();
    assert_eq!(names.len(), 5, "{names:?}");
    let (vm, address) = (&bodies["myvm-vmLinux-0"], &bodies["myvm-pip-0"]);
    assert_eq!((&vm["location"], &vm["tags"]), (&json!("westeurope"), &json!({ "source": "terraform" })));
    assert_eq!(vm["properties"]["hardwareProfile"]["vmSize"], "Standard_D2s_v3");
    assert_eq!(vm["properties"]["osProfile"]["computerName"], "myvm-0");
    assert_eq!(vm["properties"]["storageProfile"]["osDisk"]["name"], "osdisk-myvm-0");
    assert_eq!(
        (&address["sku"]["name"], &address["properties"]["publicIPAllocationMethod"]),
        (&json!("Standard"), &json!("Static"))
    );
    assert_eq!(bodies["myvm-avset"]["properties"]["platformUpdateDomainCount"], 2);
    assert_eq!(bodies["myvm-nic-0"]["properties"]["ipConfigurations"][0]["name"], "myvm-ip-0");
    assert!(bodies["myvm-nsg"]["properties"]["securityRules"].is_null());
}

#[test]
fn no_two_nics_share_an_address_and_labels_may_have_gaps() {
    let bodies =
        bodies(&group(&json!({ "nb_instances": 4, "nb_public_ip": 2, "public_ip_dns": [null, "second"] })));
    let has_address = |number| {
        !bodies[format!("myvm-nic-{number}")]["properties"]["ipConfigurations"][0]["properties"]["publicIPAddress"].is_null()
    };
    assert_eq!([0, 1, 2, 3].map(has_address), [true, true, false, false]);
    let label =
        |number| bodies[format!("myvm-pip-{number}")]["properties"]["dnsSettings"]["domainNameLabel"].clone();
    assert_eq!([0, 1].map(label), [Value::Null, json!("second")]);
}

#[test]
fn key_files_are_read_beside_the_author_and_never_by_a_server() {
    assert_eq!(keys(&group(&json!({}))), ["ssh-rsa USUAL me@here"]);
    let several = group(&json!({ "ssh_key": "", "extra_ssh_keys": ["other.pub"], "ssh_key_values": [KEY] }));
    assert_eq!(keys(&several), [KEY, "ssh-rsa OTHER"]);
    assert_refused(
        &group(&json!({ "ssh_key": "gone.pub" })),
        "spec.ssh_key: the file `gone.pub` cannot be read",
    );
    assert_refused(&group(&json!({ "ssh_key": "password.txt" })), "spec.ssh_key: must be an SSH public key");

    let refusal =
        |request: &Value| read(request.to_string().as_bytes(), Origin::Message).unwrap_err().to_string();
    assert!(refusal(&several).contains("spec.extra_ssh_keys: names a file, which a server does not read"));
    assert!(refusal(&group(&json!({}))).contains("spec.ssh_key_values: is required"));
}

#[test]
fn a_message_means_what_the_file_did() {
    let everything = json!({
        "zone": 2, "tags": {}, "custom_data": "#cloud-config", "extra_ssh_keys": ["other.pub"],
        "nb_public_ip": 3, "public_ip_dns": ["one", null, "three"], "remote_port": "8000-8080",
        "source_address_prefixes": ["0.0.0.0/0"],
        "extra_disks": [{ "name": "z", "size": 4 }, { "name": "a", "size": 8 }],
        "identity_ids": [id("ManagedIdentity/userAssignedIdentities/web")],
    });
    for request in
        [group(&json!({})), group(&everything), windows(&json!({ "license_type": "Windows_Server" }))]
    {
        let request = support::read(&request);
        let message = request.to_message();
        let again = read(secrecy::ExposeSecret::expose_secret(&message).as_bytes(), Origin::Message).unwrap();
        assert_eq!(again, [request]);
    }
}

#[test]
fn a_short_name_for_an_image_that_is_gone_is_refused_with_an_alternative() {
    let named = |name: &str| group(&json!({ "vm_os_id": null, "vm_os_simple": name }));
    for (name, alternative) in [
        ("CentOS", "almalinux"),
        ("CoreOS", "flatcar"),
        ("Debian", "debian-12"),
        ("SLES", "sles-15"),
        ("openSUSE-Leap", "sles-15"),
    ] {
        let problems = crate::problems(&named(name));
        assert!(
            matches!(&problems[..], [only] if only.starts_with("spec.vm_os_simple") && only.contains(alternative)),
            "{problems:?}"
        );
    }
    assert!(support::read(&named("UbuntuServer")).warnings[0].contains("ubuntu-24_04-lts"));
    let overridden = with(
        named("Debian"),
        &json!({ "spec": { "vm_os_publisher": "Debian", "vm_os_offer": "debian-12", "vm_os_sku": 12 } }),
    );
    let reference = json!({ "publisher": "Debian", "offer": "debian-12", "sku": "12", "version": "latest" });
    assert_eq!(
        bodies(&overridden)["myvm-vmLinux-0"]["properties"]["storageProfile"]["imageReference"],
        reference
    );
}

#[test]
fn warnings_name_inputs_that_do_nothing() {
    let warnings = |request: Value| support::read(&request).warnings;
    assert_eq!(
        warnings(group(&json!({ "remote_port": 22, "source_address_prefixes": ["10.0.0.0/8"] }))).len(),
        0
    );
    assert_eq!(
        warnings(group(&json!({ "vm_hostname": "", "nb_instances": "" }))),
        ["vm_hostname: is blank, which means myvm; give it a value"]
    );
    assert_eq!(
        warnings(windows(&json!({ "custom_data": "x" }))),
        ["custom_data: is ignored on Windows, as it is by the module"]
    );
}

#[test]
fn each_mistake_is_one_problem_that_names_its_input() {
    let identity = id("ManagedIdentity/userAssignedIdentities/web");
    for (changes, start) in [
        (json!({ "vm_os_id": null }), "vm_os_publisher: is required unless"),
        (json!({ "vm_hostname": "a_b" }), "vm_hostname: must be at most 50"),
        (json!({ "nb_instance": 2 }), "nb_instance: is not a known key; did you mean `nb_instances`?"),
        (json!({ "nb_instances": 201 }), "nb_instances: must be a whole number from 0 to 200"),
        (json!({ "nb_instances": 200, "nb_data_disk": 6 }), "nb_data_disk: with `extra_disks` comes to more"),
        (json!({ "enable_ssh_key": false }), "admin_password: is required unless"),
        (json!({ "admin_username": "Root" }), "admin_username: is a name that Azure reserves"),
        (json!({ "admin_password": "alllower1" }), "admin_password: must be 6 to 72 characters"),
        (
            json!({ "source_address_prefixes": ["10.0.0.0/8", "2001:db8::/32"] }),
            "source_address_prefixes: mixes",
        ),
        (
            json!({ "source_address_prefixes": ["10.1.2.3", "9.0.0.0/8", "10.0.0.0/8"] }),
            "source_address_prefixes: has a range within",
        ),
        (json!({ "remote_port": 22 }), "remote_port: needs `source_address_prefixes`"),
        (json!({ "remote_port": "ssh" }), "remote_port: must be a port"),
        (json!({ "remote_port": 22, "source_address_prefixes": [] }), "source_address_prefixes: is empty"),
        (
            json!({ "source_address_prefixes": ["Internet"] }),
            "source_address_prefixes[0]: must be an IP address",
        ),
        (json!({ "nb_public_ip": 2, "public_ip_dns": ["same"] }), "public_ip_dns: would give two"),
        (
            json!({ "public_ip_sku": "Standard", "allocation_method": "Dynamic" }),
            "allocation_method: must be `Static`",
        ),
        (json!({ "identity_type": "UserAssigned" }), "identity_ids: is required"),
        (
            json!({ "identity_type": "SystemAssigned", "identity_ids": [identity] }),
            "identity_ids: needs `identity_type` to include",
        ),
        (
            json!({ "extra_disks": [{ "name": "a", "size": 1 }, { "name": "A", "size": 1 }] }),
            "extra_disks[1].name: repeats",
        ),
    ] {
        assert_refused(&group(&changes), &format!("spec.{start}"));
    }
    assert_refused(
        &windows(&json!({ "vm_hostname": "fourteen-chars" })),
        "spec.vm_hostname: must leave room",
    );
    let certificate =
        json!({ "source_vault_id": id("KeyVault/vaults/v"), "certificate_url": "https://v/secrets/c/1" });
    assert_refused(
        &windows(&json!({ "os_profile_secrets": [certificate] })),
        "spec.os_profile_secrets[0].certificate_store: is required on Windows",
    );
    assert_refused(
        &with(group(&json!({})), &json!({ "follow_image": {} })),
        "follow_image: is for scale sets",
    );
    assert_refused(
        &with(group(&json!({})), &json!({ "rollout": { "max_surge": 1 } })),
        "rollout.max_surge: a group cannot surge, since",
    );
}
