//! What the workflows need of Azure, in the operator's words. Azure's wire types stay in the adapters.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use rollset_engine::Permit;
use rollset_spec::{Image, Inventory, Live, Orchestration, ResourceKey, ScaleSetId, Scope, Update};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::arm_error::ArmError;
use super::guests::Guests;
use super::instance::{Instance, InstanceId, Protection, name_instances};
use super::load_balancers::LoadBalancers;
use super::monitor::Monitor;

/// Azure Resource Manager. No method waits or repeats a write: both are the workflow's decisions.
#[async_trait]
pub trait Azure: Guests + LoadBalancers + Monitor {
    /// Reads a scale set, if it exists.
    async fn scale_set(&self, id: &ScaleSetId) -> Result<Option<Live>, ArmError>;

    /// Lists the scale sets of a subscription or resource group.
    async fn scale_sets(&self, scope: &Scope) -> Result<Vec<Live>, ArmError>;

    /// Lists every instance once, through every page. One that is being deleted is as good as gone.
    async fn instances(&self, id: &ScaleSetId, kind: Orchestration) -> Result<Vec<Instance>, ArmError>;

    /// Reads one instance of a Uniform set, as a listing would show it.
    async fn instance(&self, id: &ScaleSetId, instance: &InstanceId) -> Result<Option<Instance>, ArmError>;

    /// What one VM of a Flexible set is protected from, which no listing of them says.
    async fn protection(&self, id: &ScaleSetId, instance: &InstanceId) -> Result<Protection, ArmError>;

    /// Lists what a group of plain VMs could have, but for storage accounts, which Azure lets few calls list. Any of
    /// `expected` that no listing shows is asked for by name.
    async fn group(&self, id: &ScaleSetId, expected: &[ResourceKey]) -> Result<GroupSnapshot, ArmError>;

    /// Reads one resource in a group's resource group, if it exists.
    async fn resource(&self, id: &ScaleSetId, key: &ResourceKey) -> Result<Option<Live>, ArmError>;

    /// Reads the latest upgrade that Azure itself ran on the set, if there has been one.
    async fn upgrade(&self, id: &ScaleSetId) -> Result<Option<Upgrade>, ArmError>;

    /// Lists the versions of `image` that are meant for `location`, and not excluded from `latest` there.
    async fn versions(
        &self,
        id: &ScaleSetId,
        image: &Image,
        location: &str,
    ) -> Result<Vec<ImageVersion>, ArmError>;

    /// When one version of a gallery's image was published, if it exists and its gallery says.
    async fn published_at(
        &self,
        id: &ScaleSetId,
        image: &Image,
        location: &str,
    ) -> Result<Option<Timestamp>, ArmError>;

    /// The ids of the subscriptions in which the identity has any role.
    async fn subscriptions(&self) -> Result<Vec<String>, ArmError>;

    /// Whether one version of an image has reached `location`.
    async fn replication(
        &self,
        id: &ScaleSetId,
        image: &Image,
        location: &str,
    ) -> Result<Replication, ArmError>;

    /// Asks after an operation. An error says nothing about the operation itself.
    async fn poll(&self, operation: &Operation) -> Result<OperationStatus, ArmError>;

    /// Starts a change, unless the permit has run out by the moment of sending.
    async fn send(
        &self,
        id: &ScaleSetId,
        write: &Write,
        permit: Permit<'_>,
    ) -> Result<OperationStatus, ArmError>;

    /// What the replies about the set have shown of Azure's rate limits, since this was last asked.
    fn take_usage(&self, id: &ScaleSetId) -> RateLimitUsage;
}

/// How much of Azure's rate limits a set has been seen to use.
#[derive(Clone, Copy, Debug, Default)]
pub struct RateLimitUsage {
    /// For how many poll intervals Azure's counters ask that the set be left alone.
    pub pressure: u32,
    /// How many pages the listing of a Uniform set's instances took, or 0 if there has been none.
    pub pages: u32,
    /// How many more pages of it Azure would give now.
    pub pages_left: Option<u32>,
}

/// A change to a scale set. Bodies hold secrets, so this has no `Debug`.
pub enum Write {
    /// Create the set, provided that it does not exist.
    Create(Value),
    /// Change the set's model, provided that the set still has this etag.
    Update(Update, Option<String>),
    /// Delete the set.
    Delete,
    /// Stop the upgrade that Azure is running.
    CancelUpgrade,
    /// Have Azure bring every instance to the newest version of its image.
    StartOsUpgrade,
    /// Give some instances the set's model.
    UpdateInstances(Batch),
    /// Delete some instances, with their disks.
    DeleteInstances(Batch),
    /// Replace some instances' OS disks. `reimageall`, which wipes data disks too, cannot be expressed.
    Reimage {
        /// The instances to reimage.
        batch: Batch,
        /// The version that `latest` is to mean.
        version: Option<String>,
        /// Whether the disks are ephemeral, which keep their image unless Azure is told otherwise:
        /// <https://github.com/Azure/azure-cli/issues/28670>
        is_ephemeral: bool,
    },
    /// Replace the OS disk of one VM of a Flexible set, through the API of ordinary VMs.
    ReimageVm {
        /// The VM's name.
        name: InstanceId,
        /// The version that `latest` is to mean.
        version: Option<String>,
        /// The password and custom data, which the specification says that this call needs.
        os_profile: Option<Value>,
    },
    /// A change to one of a group's resources.
    Resource(ResourceKey, Box<ResourceWrite>),
}

/// A change to one resource of a group.
pub enum ResourceWrite {
    /// Create the resource, provided that it does not exist.
    Create(Value),
    /// Change the resource, provided that it still has this etag.
    Update(Update, Option<String>),
    /// Delete the resource.
    Delete,
    /// Stop a VM, and give up its host.
    Deallocate,
    /// Start a VM.
    Start,
}

impl Write {
    /// What the write does, for the log.
    pub(crate) fn doing(&self) -> String {
        match self {
            Self::Create(_) => "creating the scale set".to_owned(),
            Self::Update(..) => "writing the model".to_owned(),
            Self::Delete => "deleting the scale set".to_owned(),
            Self::CancelUpgrade => "cancelling Azure's upgrade".to_owned(),
            Self::StartOsUpgrade => "starting Azure's OS upgrade".to_owned(),
            Self::UpdateInstances(batch) => format!("updating {}", name_instances(batch.instances())),
            Self::DeleteInstances(batch) => format!("deleting {}", name_instances(batch.instances())),
            Self::Reimage { batch, .. } => format!("reimaging {}", name_instances(batch.instances())),
            Self::ReimageVm { name, .. } => format!("reimaging instance {name}"),
            Self::Resource(key, write) => match **write {
                ResourceWrite::Create(_) => format!("creating {key}"),
                ResourceWrite::Update(..) => format!("updating {key}"),
                ResourceWrite::Delete => format!("deleting {key}"),
                ResourceWrite::Deallocate => format!("deallocating {key}"),
                ResourceWrite::Start => format!("starting {key}"),
            },
        }
    }
}

/// A group of plain VMs, as one listing shows it.
#[derive(Clone, Debug, Default)]
pub struct GroupSnapshot {
    /// The group's resources, among the others of its resource group.
    pub inventory: Inventory,
    /// The group's VMs, apart from any that is being deleted.
    pub machines: BTreeMap<ResourceKey, Instance>,
    /// The resources that were asked for by name, whether or not that found them.
    pub unlisted: BTreeSet<ResourceKey>,
}

/// What can be done to an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum InstanceAction {
    /// Give the instance the set's model.
    Update,
    /// Replace the instance's OS disk with one made from the instance's own model.
    Reimage,
}

/// The instances of one call. A batch is never empty, because a reimage that names no instances reimages them all:
/// <https://learn.microsoft.com/rest/api/compute/virtualmachinescalesets/reimage>
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch(Vec<InstanceId>);

impl Batch {
    /// `None` if there are no instances.
    pub fn new(instances: Vec<InstanceId>) -> Option<Self> {
        if instances.is_empty() { None } else { Some(Self(instances)) }
    }

    /// At least one instance.
    pub fn instances(&self) -> &[InstanceId] {
        &self.0
    }
}

/// The polling URL of a long-running operation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// An `Azure-AsyncOperation` URL, whose body gives the status.
    Status(String),
    /// A `Location` URL, whose HTTP status is the status.
    Location(String),
}

/// The status of a write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OperationStatus {
    /// The operation is still running.
    Running {
        /// The URL to poll next. With none, only the resource's own state shows the outcome.
        operation: Option<Operation>,
        /// The reply's `Retry-After`.
        retry_after: Option<Duration>,
    },
    /// The operation has succeeded.
    Succeeded,
    /// The operation failed, or a later one preempted it. It may have taken effect all the same:
    /// <https://github.com/Azure/azure-rest-api-specs/issues/22434>
    Failed(ArmError),
}

/// An upgrade that Azure runs itself, on a set in `Rolling` mode or with automatic OS upgrade.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upgrade {
    /// The upgrade's state.
    pub state: UpgradeState,
    /// When the upgrade began, by Azure's clock. Nothing else tells one upgrade from the next.
    pub started_at: Option<Timestamp>,
}

/// The state of an [`Upgrade`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UpgradeState {
    /// The upgrade is rolling forward or back.
    Running,
    /// The upgrade reached every instance that it was meant to.
    Completed,
    /// The upgrade faulted or was cancelled.
    Stopped(ArmError),
}

/// One version of an image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageVersion {
    /// The version's number, such as `1.4.0`.
    pub name: String,
    /// Whether the version's creation has ended. Even then, the version may not have reached every region:
    /// <https://github.com/Azure/AgentBaker/pull/8373>
    pub is_built: bool,
}

/// The replication of an image version to one region.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Replication {
    /// The version is in the region.
    Complete,
    /// The version is in the region and excluded from `latest`, so it is used only where a request names it.
    Excluded,
    /// The version is still being replicated.
    InProgress,
    /// The version will not reach the region, or has been withdrawn, for this reason.
    Failed(String),
}
