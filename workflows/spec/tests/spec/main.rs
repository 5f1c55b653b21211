//! The crate through its public interface.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod campaigns;
mod checks;
mod converting;
mod documents;
mod files;
mod groups;
mod live_sets;
mod planning;
mod properties;
mod reading;
mod rules;
#[path = "../support/mod.rs"]
mod support;
mod types;

use serde_json::{Value, json};
use support::{SUBSCRIPTION, merge};

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5";

/// The id of something in the group `Shared`.
fn id(rest: &str) -> String {
    format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/Shared/providers/Microsoft.{rest}")
}

fn subnet(network: &str) -> String {
    id(&format!("Network/virtualNetworks/{network}/subnets/web"))
}

fn image(version: &str) -> String {
    id(&format!("Compute/galleries/main/images/web/versions/{version}"))
}

fn marketplace(version: &str) -> Value {
    json!({ "publisher": "Canonical", "offer": "ubuntu", "sku": "server", "version": version })
}

fn interface(name: &str, address: &Value) -> Value {
    let mut base = json!({ "name": "ip", "primary": true, "subnet_id": subnet("main") });
    merge(&mut base, address);
    json!({ "name": name, "primary": true, "ip_configuration": [base] })
}

fn extension(name: &str, more: &Value) -> Value {
    let mut base =
        json!({ "name": name, "publisher": "P", "type": "CustomScript", "type_handler_version": "2.1" });
    merge(&mut base, more);
    base
}

/// A small valid request of a type, such as `windows`, with `changes` merged into its spec.
fn request(kind: &str, changes: &Value) -> Value {
    let interfaces = json!([interface("nic", &json!({}))]);
    let keys = json!([{ "username": "azureuser", "public_key": KEY }]);
    let mut spec = json!({ "name": "web", "resource_group_name": "prod", "location": "westeurope" });
    let modern = json!({
        "instances": 3,
        "source_image_id": image("1.0.0"),
        "os_disk": { "caching": "ReadWrite", "storage_account_type": "Premium_LRS" },
        "network_interface": interfaces,
    });
    let own = match kind {
        "windows" => {
            json!({
                "sku": "Standard_D2s_v5",
                "admin_username": "azureuser",
                "admin_password": "Marker-Pw-1!",
            })
        }
        "linux" => json!({ "sku": "Standard_D2s_v5", "admin_username": "azureuser", "admin_ssh_key": keys }),
        "orchestrated" => json!({
            "sku_name": "Standard_D2s_v5",
            "platform_fault_domain_count": 1,
            "os_profile": { "linux_configuration": { "admin_username": "azureuser", "admin_ssh_key": keys } },
        }),
        _ => json!({
            "upgrade_policy_mode": "Manual",
            "sku": { "name": "Standard_D2s_v5", "capacity": 3 },
            "os_profile": {
                "computer_name_prefix": "web",
                "admin_username": "azureuser",
                "admin_password": "Marker-Pw-1!",
            },
            "storage_profile_image_reference": { "id": image("1.0.0") },
            "storage_profile_os_disk": {
                "create_option": "FromImage",
                "caching": "ReadWrite",
                "managed_disk_type": "Premium_LRS",
            },
            "network_profile": interfaces,
        }),
    };
    for part in [&own].into_iter().chain((kind != "legacy").then_some(&modern)).chain([changes]) {
        merge(&mut spec, part);
    }
    let kind = format!("azurerm_{kind}_virtual_machine_scale_set").replace("legacy_", "");
    json!({ "type": kind, "subscription_id": SUBSCRIPTION, "spec": spec })
}

/// `request` with `keys` merged into it.
fn with(mut request: Value, keys: &Value) -> Value {
    merge(&mut request, keys);
    request
}

/// The problems with a request, without their positions.
#[track_caller]
fn problems(request: &impl ToString) -> Vec<String> {
    let problems = support::try_read(&request.to_string()).expect_err("it should be refused");
    problems.iter().map(|problem| format!("{}: {}", problem.field, problem.message)).collect()
}

#[track_caller]
fn assert_refused(request: &impl ToString, start: &str) {
    let problems = problems(request);
    assert!(
        matches!(&problems[..], [only] if only.starts_with(start)),
        "wanted {start}, found {problems:#?}"
    );
}
