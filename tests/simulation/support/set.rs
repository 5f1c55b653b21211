//! The scale set that the tests ask for, and the requests about it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

pub const SUBSCRIPTION: &str = "00000000-0000-0000-0000-000000000001";
pub const PROVIDERS: &str =
    "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/prod/providers";

/// Every secret holds this, so that one search finds a leak of any.
pub const MARKER: &str = "Xq7hushQz";

/// The gallery image, with no version.
pub fn image_definition() -> String {
    format!("{PROVIDERS}/Microsoft.Compute/galleries/g/images/web")
}

pub fn image(version: u32) -> String {
    format!("{}/versions/1.{version}.0", image_definition())
}

/// A version of the gallery's image of this name.
pub fn image_of(name: &str, version: u32) -> String {
    image(version).replace("/images/web/", &format!("/images/{name}/"))
}

/// An entry of `notify`, whose URL is a secret.
pub fn receiver(name: &str) -> Value {
    json!({ "url": format!("https://hooks.test/notify/{MARKER}/{name}") })
}

/// A wave of the sets whose tag `env` is its name.
pub fn wave(name: &str, keys: &Value) -> Value {
    merged(
        json!({ "name": name, "scopes": [format!("/subscriptions/{SUBSCRIPTION}")], "tags": { "env": name } }),
        keys,
    )
}

pub fn custom_data(revision: u32) -> String {
    format!("join --token={MARKER}-data-{revision}\n")
}

pub fn password(revision: u32) -> String {
    format!("Pw!{MARKER}-{revision}")
}

pub fn command(revision: u32) -> String {
    format!("start --key={MARKER}-script-{revision}")
}

pub fn pool(name: &str) -> String {
    format!("{PROVIDERS}/Microsoft.Network/loadBalancers/lb/backendAddressPools/{name}")
}

pub fn ephemeral_disk() -> Value {
    json!({ "caching": "ReadOnly", "storage_account_type": "Standard_LRS", "diff_disk_settings": { "option": "Local" } })
}

pub fn data_disk(lun: impl Into<Value>) -> Value {
    json!({ "lun": lun.into(), "caching": "None", "disk_size_gb": 32, "storage_account_type": "Premium_LRS" })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Uniform,
    Flexible,
}

impl Kind {
    pub const BOTH: [Self; 2] = [Self::Uniform, Self::Flexible];
}

/// What reports health: the Application Health extension with few states or many, a Uniform set's probe, or
/// what probes the set's pool, which the world must have been given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    None,
    Binary,
    Rich,
    Probe,
    LoadBalancer,
    Gateway,
}

/// Numbers stand for revisions of the image and of each secret.
#[derive(Clone, Debug)]
pub struct Set {
    pub name: String,
    pub kind: Kind,
    pub instances: usize,
    /// `None` is `latest`.
    pub image: Option<u32>,
    pub data: u32,
    pub password: u32,
    pub password_in_vault: bool,
    /// A script extension's protected settings.
    pub script: Option<u32>,
    pub size: &'static str,
    pub health: Health,
    pub zones: Vec<u8>,
    pub upgrade_mode: &'static str,
    /// Further arguments, which replace those above.
    pub arguments: Value,
    pub rollout: Value,
}

impl Set {
    pub fn new(kind: Kind, instances: usize) -> Self {
        Self {
            name: "web".to_owned(),
            kind,
            instances,
            image: Some(0),
            data: 0,
            password: 0,
            password_in_vault: false,
            script: None,
            size: "Standard_D2s_v5",
            health: Health::Binary,
            zones: Vec::new(),
            upgrade_mode: "Manual",
            arguments: json!({}),
            rollout: json!({}),
        }
    }

    /// A Uniform set that has the tag `env`, and the first version of an image.
    pub fn of_env(name: &str, env: &str, image: &str, instances: usize) -> Self {
        let arguments = json!({ "tags": { "env": env }, "source_image_id": image_of(image, 0) });
        Self { name: name.to_owned(), arguments, ..Self::new(Kind::Uniform, instances) }
    }

    pub fn with_image(&self, version: u32) -> Self {
        Self { image: Some(version), ..self.clone() }
    }

    pub fn with_data(&self, data: u32) -> Self {
        Self { data, ..self.clone() }
    }

    pub fn with_arguments(&self, arguments: &Value) -> Self {
        Self { arguments: merged(self.arguments.clone(), arguments), ..self.clone() }
    }

    pub fn with_rollout(&self, rollout: Value) -> Self {
        Self { rollout, ..self.clone() }
    }

    pub fn id(&self) -> String {
        format!("{PROVIDERS}/Microsoft.Compute/virtualMachineScaleSets/{}", self.name)
    }

    /// A request with a `target`, such as `pause`.
    pub fn ask(&self, action: &str) -> Value {
        let mut request = json!({ "action": action, "target": self.id() });
        if action == "delete" {
            request["confirm"] = json!(self.name);
        }
        request
    }

    pub fn adopt(&self) -> Value {
        merged(self.apply(), &json!({ "adopt": true }))
    }

    /// A `roll`, to this image if one is given.
    pub fn roll(&self, version: Option<u32>) -> Value {
        let request = merged(self.ask("roll"), &json!({ "rollout": self.rollout }));
        merged(request, &version.map_or(json!({}), |version| json!({ "image": image(version) })))
    }

    pub fn apply(&self) -> Value {
        let password = if self.password_in_vault {
            json!({ "key_vault_secret": format!("https://prod.vault.azure.net/secrets/{}", self.password) })
        } else {
            json!(password(self.password))
        };
        let login = json!({
            "admin_username": "azureuser",
            "admin_password": password,
            "disable_password_authentication": false,
        });
        let data = BASE64_STANDARD.encode(custom_data(self.data));
        let (kind, own) = match self.kind {
            Kind::Uniform => (
                "linux",
                merged(login, &json!({ "sku": self.size, "custom_data": data, "overprovision": false })),
            ),
            Kind::Flexible => (
                "orchestrated",
                json!({
                    "sku_name": self.size,
                    "platform_fault_domain_count": 1,
                    "os_profile": { "custom_data": data, "linux_configuration": login },
                }),
            ),
        };
        let subnet = format!("{PROVIDERS}/Microsoft.Network/virtualNetworks/net/subnets/web");
        let mut spec = json!({
            "name": self.name,
            "resource_group_name": "prod",
            "location": "westeurope",
            "instances": self.instances,
            "zones": self.zones,
            "upgrade_mode": self.upgrade_mode,
            "source_image_id": self.image.map_or_else(image_definition, image),
            "os_disk": { "caching": "ReadWrite", "storage_account_type": "Premium_LRS" },
            "network_interface": [{
                "name": "nic",
                "primary": true,
                "ip_configuration": [{ "name": "ip", "primary": true, "subnet_id": subnet }],
            }],
            "extension": self.extensions(),
        });
        if self.health == Health::Probe {
            spec["health_probe_id"] =
                json!(format!("{PROVIDERS}/Microsoft.Network/loadBalancers/lb/probes/http"));
        }
        let pool = match self.health {
            Health::LoadBalancer => Some(("load_balancer_backend_address_pool_ids", "loadBalancers")),
            Health::Gateway => Some(("application_gateway_backend_address_pool_ids", "applicationGateways")),
            _ => None,
        };
        if let Some((argument, kind)) = pool {
            spec["network_interface"][0]["ip_configuration"][0][argument] =
                json!([format!("{PROVIDERS}/Microsoft.Network/{kind}/front/backendAddressPools/web")]);
        }
        if self.upgrade_mode == "Rolling" {
            spec["rolling_upgrade_policy"] = json!({
                "max_batch_instance_percent": 34,
                "max_unhealthy_instance_percent": 50,
                "max_unhealthy_upgraded_instance_percent": 20,
                "pause_time_between_batches": "PT0S",
            });
        }
        json!({
            "type": format!("azurerm_{kind}_virtual_machine_scale_set"),
            "subscription_id": SUBSCRIPTION,
            "spec": merged(merged(spec, &own), &self.arguments),
            "rollout": self.rollout,
        })
    }

    fn extensions(&self) -> Vec<Value> {
        let health = matches!(self.health, Health::Binary | Health::Rich).then(|| {
            json!({
                "name": "health",
                "publisher": "Microsoft.ManagedServices",
                "type": "ApplicationHealthLinux",
                "type_handler_version": if self.health == Health::Rich { "2.0" } else { "1.0" },
            })
        });
        let script = self.script.map(|revision| {
            json!({
                "name": "script",
                "publisher": "Microsoft.Azure.Extensions",
                "type": "CustomScript",
                "type_handler_version": "2.1",
                "protected_settings": { "commandToExecute": command(revision) },
            })
        });
        health.into_iter().chain(script).collect()
    }
}

/// `base`, with the members of `more` added or replaced.
pub fn merged(mut base: Value, more: &Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// Stages for a set of a few instances.
pub fn any_stages(random: &mut fastrand::Rng) -> Value {
    let sizes = [json!([1, 2]), json!([1, "50%", "100%"]), json!([1, 2, 4]), json!(["40%"]), json!(["100%"])];
    let sizes = random.choice(sizes).unwrap();
    let stage = |size| {
        let bake = random.choice(["0s", "1m", "3m"]);
        json!({ "instances": size, "bake": bake, "approval": random.u8(..4) == 0 })
    };
    sizes.as_array().unwrap().iter().map(stage).collect()
}
