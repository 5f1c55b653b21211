//! What an instance runs, what a model would give it, and what a request asks for, in the same terms.

use base64::prelude::{BASE64_STANDARD, Engine};
use rollset_simulator::{InstanceTruth, SetTruth};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Build {
    pub disk: Disk,
    pub size: String,
    script: Option<String>,
}

/// What only a new OS disk delivers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disk {
    pub image: String,
    custom_data: Option<String>,
    password: Option<String>,
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn decoded(value: &Value) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(value.as_str()?).ok()?).ok()
}

fn script<'a>(extensions: impl IntoIterator<Item = &'a Value>, settings: &str) -> Option<String> {
    let script = extensions.into_iter().find(|extension| extension["name"] == "script")?;
    text(&script.pointer(settings)?["commandToExecute"])
}

const ARM_SETTINGS: &str = "/properties/protectedSettings";

impl Build {
    pub fn of_instance(instance: &InstanceTruth) -> Self {
        let InstanceTruth { image, custom_data, password, size, extensions, .. } = instance;
        Self {
            disk: Disk {
                image: image.to_lowercase(),
                custom_data: custom_data.clone(),
                password: password.clone(),
            },
            size: size.clone(),
            script: script(extensions, ARM_SETTINGS),
        }
    }

    /// `latest` stands for the newest published version.
    pub fn of_model(set: &SetTruth, latest: &str) -> Self {
        let profile = &set.model["properties"]["virtualMachineProfile"];
        Self {
            disk: Disk {
                image: resolve(&profile["storageProfile"]["imageReference"]["id"], latest),
                custom_data: decoded(&profile["osProfile"]["customData"]),
                password: text(&profile["osProfile"]["adminPassword"]),
            },
            size: text(&set.model["sku"]["name"]).unwrap_or_default(),
            script: script(
                profile["extensionProfile"]["extensions"].as_array().into_iter().flatten(),
                ARM_SETTINGS,
            ),
        }
    }

    /// `None` unless the request is one that [`Set`](crate::set::Set) made.
    pub fn of_request(request: &Value, latest: &str) -> Option<Self> {
        let spec = Some(&request["spec"]).filter(|spec| spec["resource_group_name"] == "prod")?;
        let os = spec.get("os_profile").unwrap_or(spec);
        let password = &os.get("linux_configuration").unwrap_or(os)["admin_password"];
        let from_vault = || password["key_vault_secret"].as_str()?.rsplit('/').next()?.parse().ok();
        Some(Self {
            disk: Disk {
                image: resolve(&spec["source_image_id"], latest),
                custom_data: decoded(&os["custom_data"]),
                password: text(password).or_else(|| from_vault().map(crate::set::password)),
            },
            size: text(spec.get("sku_name").unwrap_or(&spec["sku"]))?,
            script: script(spec["extension"].as_array()?, "/protected_settings"),
        })
    }

    pub fn differs_only_in_secrets(&self, other: &Self) -> bool {
        self.disk.image == other.disk.image && Self { disk: other.disk.clone(), ..self.clone() } == *other
    }

    pub fn with_image(&self, image: &str) -> Self {
        Self { disk: Disk { image: image.to_owned(), ..self.disk.clone() }, ..self.clone() }
    }
}

pub fn resolve(image: &Value, latest: &str) -> String {
    let image = image.as_str().unwrap_or_default().to_lowercase();
    if image.contains("/versions/") { image } else { format!("{image}/versions/{latest}") }
}
