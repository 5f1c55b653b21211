//! Requests, as a user would write them.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Value, json};

pub const SUBSCRIPTION: &str = "00000000-0000-0000-0000-000000000001";
pub const SCOPE: &str = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/prod";

/// The ARM id of the set with this name.
pub fn id(name: &str) -> String {
    format!("{SCOPE}/providers/Microsoft.Compute/virtualMachineScaleSets/{name}")
}

/// The gallery definition of every [`image`], by which its campaigns go.
pub fn definition() -> String {
    format!("{SCOPE}/providers/Microsoft.Compute/galleries/images/images/web")
}

pub fn image(version: &str) -> String {
    format!("{}/versions/{version}", definition())
}

pub fn subnet(network: &str) -> String {
    format!("{SCOPE}/providers/Microsoft.Network/virtualNetworks/{network}/subnets/web")
}

/// A request, which displays as JSON.
#[derive(Clone)]
#[must_use]
pub struct Request(pub Value);

impl Request {
    /// The set `web`: three Linux instances on image 1.0.0 that report their health, two of which may be down.
    pub fn web() -> Self {
        Self(json!({
            "type": "azurerm_linux_virtual_machine_scale_set",
            "subscription_id": SUBSCRIPTION,
            "spec": {
                "name": "web",
                "resource_group_name": "prod",
                "location": "westeurope",
                "sku": "Standard_D2s_v5",
                "instances": 3,
                "admin_username": "azureuser",
                "admin_password": "First-Passw0rd",
                "disable_password_authentication": false,
                "source_image_id": image("1.0.0"),
                "os_disk": { "caching": "ReadWrite", "storage_account_type": "Premium_LRS" },
                "network_interface": [{
                    "name": "nic",
                    "primary": true,
                    "ip_configuration": [{ "name": "ip", "primary": true, "subnet_id": subnet("net") }],
                }],
                "extension": [{
                    "name": "health",
                    "publisher": "Microsoft.ManagedServices",
                    "type": "ApplicationHealthLinux",
                    "type_handler_version": "1.0",
                    "settings": { "protocol": "http", "port": 80, "requestPath": "/health" },
                }],
            },
            "rollout": { "max_unavailable": 2 },
        }))
    }

    /// The group `db`: three Linux VMs with a data disk each, the first two with public addresses.
    pub fn group() -> Self {
        Self(json!({
            "type": "virtual_machine_group",
            "subscription_id": SUBSCRIPTION,
            "spec": {
                "vm_hostname": "db",
                "resource_group_name": "prod",
                "nb_instances": 3,
                "nb_public_ip": 2,
                "nb_data_disk": 1,
                "vm_os_id": image("1.0.0"),
                "enable_ssh_key": false,
                "admin_password": "First-Passw0rd",
                "vnet_subnet_id": subnet("net"),
            },
            "rollout": { "max_unavailable": 1, "health": "running" },
        }))
    }

    /// An action on the set `web`.
    pub fn action(action: &str) -> Self {
        Self(json!({ "action": action, "target": id("web") }))
    }

    /// Sets the member at a dotted `path`, in which a number is a place in a list.
    pub fn with(mut self, path: &str, value: impl Serialize) -> Self {
        let member = path.split('.').fold(&mut self.0, |node, key| match key.parse::<usize>() {
            Ok(index) => &mut node[index],
            Err(_) => &mut node[key],
        });
        *member = json!(value);
        self
    }

    pub fn without(mut self, path: &str) -> Self {
        let pointer = format!("/{}", path.replace('.', "/"));
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        self.0.pointer_mut(parent).unwrap().as_object_mut().unwrap().remove(key).unwrap();
        self
    }

    pub fn named(self, name: &str) -> Self {
        self.with("spec.name", name)
    }

    pub fn image(self, version: &str) -> Self {
        self.with("spec.source_image_id", image(version))
    }

    pub fn custom_data(self, text: &str) -> Self {
        self.with("spec.custom_data", BASE64_STANDARD.encode(text))
    }

    /// Adds a script extension, with its own `keys`.
    pub fn script(mut self, name: &str, keys: Value) -> Self {
        let mut extension = json!({
            "name": name,
            "publisher": "Microsoft.Azure.Extensions",
            "type": "CustomScript",
            "type_handler_version": "2.1",
        });
        let Value::Object(keys) = keys else { panic!("{keys} is not an object") };
        extension.as_object_mut().unwrap().extend(keys);
        self.0["spec"]["extension"].as_array_mut().unwrap().push(extension);
        self
    }

    /// Leaves the instances to Azure's own rolling upgrade.
    pub fn rolled_by_azure(self) -> Self {
        let policy = json!({
            "max_batch_instance_percent": 50,
            "max_unhealthy_instance_percent": 100,
            "max_unhealthy_upgraded_instance_percent": 100,
            "pause_time_between_batches": "PT0S",
        });
        self.without("rollout")
            .with("spec.upgrade_mode", "Rolling")
            .with("spec.rolling_upgrade_policy", policy)
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}
