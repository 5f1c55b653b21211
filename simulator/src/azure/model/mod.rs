//! A scale set's model: the JSON document that callers write, checked and completed as Compute does.

mod defaults;
mod patch;
mod validate;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};

pub(crate) use self::defaults::{
    add_to_guest, assign_identity, default_storage, image_size_gb, is_windows, normalise,
};
pub(crate) use self::patch::{check_patch, merge, mishandle_partial_storage};
pub(crate) use self::validate::{
    check_envelope, complete_image, complete_login, is_custom_data, require, target,
};
use super::error::ArmError;
use super::image::Image;
use super::world::World;
use crate::json;

pub(crate) const MAX_CAPACITY: usize = 1000;
pub(crate) const PROFILE: &str = "/properties/virtualMachineProfile";
pub(crate) const EXTENSIONS: &str = "/properties/virtualMachineProfile/extensionProfile/extensions";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Orchestration {
    Uniform,
    Flexible,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UpgradeMode {
    Manual,
    Automatic,
    Rolling,
}

/// A valid model with its defaults and its secrets, and none of the fields that Azure computes.
#[derive(Clone, Debug)]
pub(crate) struct Model(Value);

impl Model {
    /// The model that results from writing `body` over `previous`.
    pub fn accept(mut body: Value, previous: Option<&Self>, world: &mut World) -> Result<Self, ArmError> {
        json::drop_nulls(&mut body);
        defaults::normalise(&mut body);
        validate::shape(&body)?;
        if let Some(previous) = previous {
            defaults::inherit(&mut body, &previous.0);
        }
        validate::complete(&body)?;
        defaults::add(&mut body);
        defaults::assign_identity(&mut body, previous.map(Self::json), &mut world.random);
        defaults::apply_policy(&mut body, world.settings.noise);
        let model = Self(body);
        if let Some(previous) = previous {
            validate::change(previous, &model)?;
        }
        validate::consistent(&model)?;
        if world.settings.unconfirmed.plan_must_match_image {
            validate::purchase_plan(&model)?;
        }
        Ok(model)
    }

    pub fn json(&self) -> &Value {
        &self.0
    }

    pub fn profile(&self) -> &Value {
        json::at(&self.0, PROFILE)
    }

    pub fn location(&self) -> &str {
        json::text(&self.0, "/location")
    }

    pub fn zones(&self) -> impl Iterator<Item = &str> {
        json::items(&self.0, "/zones").iter().filter_map(Value::as_str)
    }

    pub fn capacity(&self) -> usize {
        json::at(&self.0, "/sku/capacity").as_u64().and_then(|n| n.try_into().ok()).unwrap_or(0)
    }

    pub fn set_capacity(&mut self, capacity: usize) {
        *json::slot(&mut self.0, "/sku/capacity") = json!(capacity);
    }

    pub fn differs_beyond_capacity(&self, other: &Self) -> bool {
        let mut resized = other.clone();
        resized.set_capacity(self.capacity());
        json::fingerprint(self.json()) != json::fingerprint(resized.json())
    }

    pub fn is_on(&self, pointer: &str) -> bool {
        json::at(&self.0, pointer) == true
    }

    pub fn orchestration(&self) -> Orchestration {
        orchestration(&self.0)
    }

    pub fn upgrade_mode(&self) -> UpgradeMode {
        match json::text(&self.0, "/properties/upgradePolicy/mode") {
            "Automatic" => UpgradeMode::Automatic,
            "Rolling" => UpgradeMode::Rolling,
            _ => UpgradeMode::Manual,
        }
    }

    pub fn upgrades_os(&self) -> bool {
        self.is_on("/properties/upgradePolicy/automaticOSUpgradePolicy/enableAutomaticOSUpgrade")
    }

    /// The part of the model that instances copy. A bare Flexible set has none.
    pub fn vm_model(&self, created_at: Timestamp) -> Option<VmModel> {
        let profile = self.profile();
        if !profile.is_object() {
            return None;
        }
        let size = json::text(&self.0, "/sku/name").to_owned();
        let print = |pointers: &[&str]| {
            let parts = pointers.iter().map(|pointer| json::fingerprint(json::at(profile, pointer)));
            parts.chain([size.to_lowercase()]).collect()
        };
        Some(VmModel {
            fingerprint: print(&[""]),
            boot_fingerprint: print(&[
                "/storageProfile/imageReference",
                "/storageProfile/osDisk",
                "/osProfile/linuxConfiguration/ssh",
                "/networkProfile/networkInterfaceConfigurations",
                "/securityProfile",
            ]),
            image: Image::of(profile),
            region: self.location().to_owned(),
            health: HealthStates::of(profile),
            profile: profile.clone(),
            size,
            created_at,
            revision: 0,
        })
    }
}

fn orchestration(body: &Value) -> Orchestration {
    match json::text(body, "/properties/orchestrationMode") {
        "Flexible" => Orchestration::Flexible,
        _ => Orchestration::Uniform,
    }
}

/// One revision of the VM profile and size.
#[derive(Clone, Debug)]
pub(crate) struct VmModel {
    pub profile: Value,
    pub size: String,
    pub image: Image,
    /// The set's region, which decides what `latest` means.
    pub region: String,
    pub health: Option<HealthStates>,
    pub created_at: Timestamp,
    /// Counts the changes to the profile and size. The time can move without one.
    pub revision: u64,
    fingerprint: String,
    /// Covers what cannot change while the VM runs.
    boot_fingerprint: String,
}

impl VmModel {
    pub fn at_revision(self, revision: u64) -> Self {
        Self { revision, ..self }
    }

    /// The model of a VM that has nothing to do with the set: another system, with no extensions.
    pub fn of_attached_vm(&self) -> Self {
        let mut profile = self.profile.clone();
        json::remove(&mut profile, "/extensionProfile");
        *json::slot(&mut profile, "/storageProfile/imageReference") = json!({
            "publisher": "MicrosoftSQLServer", "offer": "sql2022-ws2022", "sku": "standard", "version": "latest",
        });
        let image = Image::of(&profile);
        Self { profile, image, health: None, revision: u64::MAX, fingerprint: String::new(), ..self.clone() }
    }

    /// The model with the password and custom data of a reimage's `osProfile`, and no others.
    pub fn with_secrets(&self, os_profile: &Value) -> Self {
        let mut model = self.clone();
        for secret in ["adminPassword", "customData"] {
            json::slot(&mut model.profile, "/osProfile")[secret] = os_profile[secret].clone();
        }
        model
    }

    pub fn has_ephemeral_disk(&self) -> bool {
        json::at(&self.profile, "/storageProfile/osDisk/diffDiskSettings").is_object()
    }

    pub fn same_as(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }

    pub fn needs_restart_from(&self, other: &Self) -> bool {
        self.boot_fingerprint != other.boot_fingerprint
    }

    pub fn health_extension(&self) -> Option<&Value> {
        health_extension(&self.profile)
    }

    pub fn extensions(&self) -> &[Value] {
        json::items(&self.profile, "/extensionProfile/extensions")
    }
}

pub(crate) fn custom_data(profile: &Value) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(json::text(profile, "/osProfile/customData")).ok()?;
    (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

pub(crate) fn password(profile: &Value) -> Option<String> {
    json::at(profile, "/osProfile/adminPassword").as_str().map(str::to_owned)
}

pub(crate) fn ssh_keys(profile: &Value) -> Vec<String> {
    let keys = json::items(profile, "/osProfile/linuxConfiguration/ssh/publicKeys");
    keys.iter().map(|key| json::text(key, "/keyData").to_owned()).collect()
}

/// What reports the health: the Application Health extension, with few states or many, or a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HealthStates {
    Binary,
    Rich,
    Probe,
}

impl HealthStates {
    fn of(profile: &Value) -> Option<Self> {
        Self::of_extension(profile).or(Self::of_probe(profile))
    }

    fn of_probe(profile: &Value) -> Option<Self> {
        (!json::text(profile, "/networkProfile/healthProbe/id").is_empty()).then_some(Self::Probe)
    }

    fn of_extension(profile: &Value) -> Option<Self> {
        let extension = health_extension(profile)?;
        let binary = json::text(extension, "/properties/typeHandlerVersion").starts_with('1');
        Some(if binary { Self::Binary } else { Self::Rich })
    }
}

fn health_extension(profile: &Value) -> Option<&Value> {
    json::items(profile, "/extensionProfile/extensions").iter().find(|extension| {
        json::text(extension, "/properties/publisher").eq_ignore_ascii_case("Microsoft.ManagedServices")
            && json::text(extension, "/properties/type").to_lowercase().starts_with("applicationhealth")
    })
}
