//! A scale set, or one of a group's resources, as Azure reports it.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::catalog::{extensions, network, scale_set, upgrades};
use crate::{Image, OWNER_TAG, json};

/// A resource as a GET returned it. Most of what can be asked of it concerns a scale set.
#[derive(Clone, Debug)]
pub struct Live(Value);

/// Who moves instances onto a new model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UpgradeMode {
    /// Nobody, until asked: the mode in which rollset paces the roll.
    Manual,
    /// Azure, in no set order and possibly all at once.
    Automatic,
    /// Azure, in batches.
    Rolling,
}

/// What kind of resource the instances are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Orchestration {
    /// Children of the scale set.
    Uniform,
    /// Ordinary virtual machines.
    Flexible,
}

/// What says that an instance is serving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum HealthSource {
    /// The Application Health extension.
    Extension,
    /// A load balancer probe.
    Probe,
    /// Nothing: the most that can be known is that it runs.
    None,
}

impl UpgradeMode {
    pub(crate) fn of(body: &Value) -> Self {
        match upgrades::MODE.get(body).as_ref().and_then(Value::as_str) {
            Some("Automatic") => Self::Automatic,
            Some("Rolling") => Self::Rolling,
            _ => Self::Manual,
        }
    }
}

impl Live {
    /// Wraps the body of a GET.
    pub fn new(body: Value) -> Self {
        Self(body)
    }

    /// The body as it came.
    pub fn body(&self) -> &Value {
        &self.0
    }

    /// Its region, as in `westeurope`.
    pub fn location(&self) -> &str {
        self.body()["location"].as_str().unwrap_or_default()
    }

    /// For `If-Match`.
    pub fn etag(&self) -> Option<&str> {
        json::text(&self.0, "etag")
    }

    /// The store that manages this set, by its [`OWNER_TAG`].
    pub fn owner(&self) -> Option<&str> {
        let tags = self.0.get("tags")?.as_object()?;
        tags.iter().find(|(key, _)| key.eq_ignore_ascii_case(OWNER_TAG))?.1.as_str()
    }

    /// Such as `Updating` or `Succeeded`.
    pub fn provisioning_state(&self) -> Option<&str> {
        json::text(&self.0, "properties.provisioningState")
    }

    /// What Azure is doing to it, such as `Updating`, if anything.
    pub fn busy_with(&self) -> Option<&str> {
        let is_over = |state: &str| {
            ["Succeeded", "Failed", "Canceled"].iter().any(|end| state.eq_ignore_ascii_case(end))
        };
        self.provisioning_state().filter(|state| !is_over(state))
    }

    /// Whether the last operation on it failed.
    pub fn has_failed(&self) -> bool {
        self.provisioning_state().is_some_and(|state| state.eq_ignore_ascii_case("Failed"))
    }

    /// Whether a VM has given up its host. One that is still `deallocating` has not.
    pub fn is_deallocated(&self) -> bool {
        let statuses = json::items(self.body(), "properties.instanceView.statuses").iter();
        statuses
            .filter_map(|status| json::text(status, "code"))
            .any(|code| code.eq_ignore_ascii_case("PowerState/deallocated"))
    }

    /// Who moves instances onto a new model.
    pub fn upgrade_mode(&self) -> UpgradeMode {
        UpgradeMode::of(&self.0)
    }

    /// What kind of resource the instances are.
    pub fn orchestration(&self) -> Orchestration {
        match scale_set::ORCHESTRATION.get(&self.0) {
            Some(mode) if mode == "Flexible" => Orchestration::Flexible,
            _ => Orchestration::Uniform,
        }
    }

    /// The image in the model. A bare Flexible set has none.
    pub fn image(&self) -> Option<Image> {
        Image::in_body(&self.0)
    }

    /// How many instances it should have.
    pub fn capacity(&self) -> Option<u64> {
        scale_set::INSTANCES.get(&self.0)?.as_u64()
    }

    /// Tells this set from an earlier one of the same name.
    pub fn unique_id(&self) -> Option<&str> {
        json::text(&self.0, "properties.uniqueId")
    }

    /// Its system-assigned identity.
    pub fn principal_id(&self) -> Option<&str> {
        json::text(&self.0, "identity.principalId")
    }

    /// What says that an instance is serving.
    pub fn health_source(&self) -> HealthSource {
        let mut types = json::items(&self.0, extensions::LIST.path)
            .iter()
            .filter_map(|e| json::text(e, extensions::TYPE.path));
        if types.any(extensions::reports_health) {
            HealthSource::Extension
        } else if network::HEALTH_PROBE.get(&self.0).is_some() {
            HealthSource::Probe
        } else {
            HealthSource::None
        }
    }

    /// Whether Azure itself rolls out new versions of the image.
    pub fn automatic_os_upgrade(&self) -> bool {
        upgrades::AUTOMATIC_OS_UPGRADE.get(&self.0) == Some(Value::Bool(true))
    }
}

impl fmt::Display for UpgradeMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Manual => "Manual",
            Self::Automatic => "Automatic",
            Self::Rolling => "Rolling",
        })
    }
}

impl fmt::Display for Orchestration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Uniform => "Uniform",
            Self::Flexible => "Flexible",
        })
    }
}

impl fmt::Display for HealthSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Extension => "extension",
            Self::Probe => "probe",
            Self::None => "none",
        })
    }
}
