//! A scale set, or one of a group's resources, as Azure reports it.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::catalog::{extensions, network, scale_set, spot, storage, upgrades};
use crate::{Image, OWNER_TAG, json};

const DEFAULT_REPAIR_GRACE_PERIOD: Duration = Duration::from_mins(10);

/// A resource as a GET returned it. Most of the methods apply only to a scale set.
#[derive(Clone, Debug)]
pub struct Live(Value);

/// Who moves instances onto a new model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum UpgradeMode {
    /// Instances are updated only on request, so rollset paces the roll.
    Manual,
    /// Azure updates instances in no set order, and possibly all at once.
    Automatic,
    /// Azure updates instances in batches.
    Rolling,
}

/// What kind of resource the instances are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Orchestration {
    /// Children of the scale set.
    Uniform,
    /// Ordinary virtual machines.
    Flexible,
}

/// What says that an instance is serving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, ToSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum HealthSource {
    /// The Application Health extension.
    Extension,
    /// The load balancer probe that the set names.
    Probe,
    /// The load balancers and gateways whose pools hold the instances. A set's body alone cannot show that they probe.
    LoadBalancer,
    /// No health source: all that is known of an instance is whether it runs.
    None,
}

impl HealthSource {
    pub(crate) fn of(body: &Value) -> Self {
        let installed = json::items(body, extensions::LIST.path);
        let mut types = installed.iter().filter_map(|extension| json::text(extension, extensions::TYPE.path));
        if types.any(extensions::reports_health) {
            Self::Extension
        } else if network::HEALTH_PROBE.get(body).is_some() {
            Self::Probe
        } else {
            Self::None
        }
    }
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

    /// The body as Azure returned it.
    pub fn body(&self) -> &Value {
        &self.0
    }

    /// The resource's region, such as `westeurope`.
    pub fn location(&self) -> &str {
        self.body()["location"].as_str().unwrap_or_default()
    }

    /// The resource's etag, for `If-Match`.
    pub fn etag(&self) -> Option<&str> {
        json::text(&self.0, "etag")
    }

    /// The store that manages this set, by its [`OWNER_TAG`].
    pub fn owner(&self) -> Option<&str> {
        let tags = self.0.get("tags")?.as_object()?;
        tags.iter().find(|(key, _)| key.eq_ignore_ascii_case(OWNER_TAG))?.1.as_str()
    }

    /// The provisioning state, such as `Updating` or `Succeeded`.
    pub fn provisioning_state(&self) -> Option<&str> {
        json::text(&self.0, "properties.provisioningState")
    }

    /// The provisioning state, if an operation on the resource is still running.
    pub fn busy_with(&self) -> Option<&str> {
        let ends = ["Succeeded", "Failed", "Canceled"];
        self.provisioning_state().filter(|state| !ends.iter().any(|end| state.eq_ignore_ascii_case(end)))
    }

    /// Whether the last operation on the resource failed.
    pub fn has_failed(&self) -> bool {
        self.provisioning_state().is_some_and(|state| state.eq_ignore_ascii_case("Failed"))
    }

    /// Whether a VM is deallocated. A VM that is still `deallocating` is not.
    pub fn is_deallocated(&self) -> bool {
        self.has_status("PowerState/deallocated")
    }

    /// Whether a VM runs in spite of a failure. After a failed resize it shows the new size and has the old one, and
    /// any write may restart it: <https://learn.microsoft.com/en-us/azure/virtual-machines/sizes/resize-vm>
    pub fn is_running_after_failure(&self) -> bool {
        self.has_failed() && self.has_status("PowerState/running")
    }

    fn has_status(&self, wanted: &str) -> bool {
        let statuses = json::items(self.body(), "properties.instanceView.statuses").iter();
        let mut codes = statuses.filter_map(|status| json::text(status, "code"));
        codes.any(|code| code.eq_ignore_ascii_case(wanted))
    }

    /// Who moves instances onto a new model.
    pub fn upgrade_mode(&self) -> UpgradeMode {
        UpgradeMode::of(&self.0)
    }

    /// What kind of resource the instances are.
    pub fn orchestration(&self) -> Orchestration {
        let is_flexible = scale_set::ORCHESTRATION.is(&self.0, "Flexible");
        if is_flexible { Orchestration::Flexible } else { Orchestration::Uniform }
    }

    /// The image in the model. A bare Flexible set has none.
    pub fn image(&self) -> Option<Image> {
        Image::in_body(&self.0)
    }

    /// The number of instances that the scale set should have.
    pub fn capacity(&self) -> Option<u64> {
        scale_set::INSTANCES.get(&self.0)?.as_u64()
    }

    /// The same set with another capacity.
    #[must_use]
    pub fn with_capacity(mut self, capacity: u64) -> Self {
        scale_set::INSTANCES.set(&mut self.0, &capacity.into());
        self
    }

    /// The LUNs of the data disks in the model.
    pub fn data_disks(&self) -> Vec<u64> {
        storage::luns(&self.0)
    }

    /// Whether Azure may evict the instances.
    pub fn is_spot(&self) -> bool {
        spot::PRIORITY.is(&self.0, "Spot") || spot::PRIORITY.is(&self.0, "Low")
    }

    /// The service that makes and replaces the set's instances, if one does.
    ///
    /// - <https://learn.microsoft.com/en-us/azure/aks/use-tags>
    /// - <https://learn.microsoft.com/en-us/azure/devops/pipelines/agents/scale-set-agents>
    /// - <https://learn.microsoft.com/en-us/azure/service-fabric/service-fabric-cluster-nodetypes>
    pub fn managed_by(&self) -> Option<&'static str> {
        let tags: Vec<_> = json::members(&self.0["tags"]).map(|(name, _)| name.to_lowercase()).collect();
        let installed = json::items(&self.0, extensions::LIST.path).iter();
        let mut publishers = installed.filter_map(|extension| json::text(extension, "properties.publisher"));
        if tags.iter().any(|name| name.starts_with("aks-managed-")) {
            Some("AKS")
        } else if tags.iter().any(|name| name == "__azuredevopselasticpool") {
            Some("Azure DevOps")
        } else if publishers.any(|publisher| publisher.eq_ignore_ascii_case("Microsoft.Azure.ServiceFabric"))
        {
            Some("Service Fabric")
        } else {
            None
        }
    }

    /// Tells this set from an earlier one of the same name.
    pub fn unique_id(&self) -> Option<&str> {
        json::text(&self.0, "properties.uniqueId")
    }

    /// The principal of the system-assigned identity.
    pub fn principal_id(&self) -> Option<&str> {
        json::text(&self.0, "identity.principalId")
    }

    /// What says that an instance is serving.
    pub fn health_source(&self) -> HealthSource {
        HealthSource::of(&self.0)
    }

    /// The ids of the load balancer and gateway pools that a set's instances join, or that a NIC has joined.
    pub fn backend_pools(&self) -> Vec<&str> {
        let of_set = json::items(&self.0, network::INTERFACES.path);
        let configurations =
            of_set.iter().chain([&self.0]).flat_map(|nic| json::items(nic, network::IP_CONFIGURATIONS.path));
        let lists = [
            "properties.loadBalancerBackendAddressPools",
            "properties.applicationGatewayBackendAddressPools",
        ];
        let pools =
            configurations.flat_map(|it| lists.into_iter().flat_map(move |list| json::items(it, list)));
        pools.filter_map(|pool| json::text(pool, "id")).collect()
    }

    /// How long automatic repairs leave an unhealthy instance alone. `None` if they are off.
    pub fn repair_grace_period(&self) -> Option<Duration> {
        let stated =
            json::text(&self.0, upgrades::REPAIR_GRACE_PERIOD.path).and_then(|text| text.parse().ok());
        let period = stated.map_or(DEFAULT_REPAIR_GRACE_PERIOD, SignedDuration::unsigned_abs);
        upgrades::REPAIR.is(&self.0, true).then_some(period)
    }

    /// When the VM profile was last written. An edit of a tag can move this too.
    pub fn profile_time(&self) -> Option<Timestamp> {
        json::text(&self.0, "vm.timeCreated")?.parse().ok()
    }

    /// Whether Azure itself rolls out new versions of the image.
    pub fn automatic_os_upgrade(&self) -> bool {
        upgrades::AUTOMATIC_OS_UPGRADE.is(&self.0, true)
    }
}
