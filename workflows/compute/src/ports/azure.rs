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
use super::instance::{Instance, InstanceId, name_instances};

/// Azure Resource Manager. No method waits or repeats a write: both are the workflow's decisions.
#[async_trait]
pub trait Azure: Send + Sync {
    /// Reads a scale set, if it exists.
    async fn scale_set(&self, id: &ScaleSetId) -> Result<Option<Live>, ArmError>;

    /// Lists the scale sets of a subscription or resource group.
    async fn scale_sets(&self, scope: &Scope) -> Result<Vec<Live>, ArmError>;

    /// Lists every instance once, through every page. One that is being deleted is as good as gone.
    async fn instances(&self, id: &ScaleSetId, kind: Orchestration) -> Result<Vec<Instance>, ArmError>;

    /// Whether one VM of a Flexible set is protected from scale set actions, which no listing of them says.
    async fn is_protected(&self, id: &ScaleSetId, instance: &InstanceId) -> Result<bool, ArmError>;

    /// Reads all that a group of plain VMs could have. Any of `expected` that no listing shows is asked for by name.
    async fn group(&self, id: &ScaleSetId, expected: &[ResourceKey]) -> Result<GroupSnapshot, ArmError>;

    /// Reads the latest upgrade that Azure itself ran on the set, if there has been one.
    async fn upgrade(&self, id: &ScaleSetId) -> Result<Option<Upgrade>, ArmError>;

    /// Lists the versions of `image` that are meant for `location`, and not excluded from `latest` there.
    async fn versions(
        &self,
        id: &ScaleSetId,
        image: &Image,
        location: &str,
    ) -> Result<Vec<ImageVersion>, ArmError>;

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

    /// For how many poll intervals to leave the set alone, going by the counters in the replies since this
    /// was last asked.
    fn take_pressure(&self, id: &ScaleSetId) -> u32;

    /// How many pages the set's latest listing has cost its own allowance, if this has not been asked since.
    fn take_pages(&self, _id: &ScaleSetId) -> u32 {
        0
    }
}

/// A change to a scale set. Bodies hold secrets, so this has no `Debug`.
pub enum Write {
    /// Create it, provided that it does not exist.
    Create(Value),
    /// Change its model, provided that it still has this etag.
    Update(Update, Option<String>),
    /// Delete it.
    Delete,
    /// Stop the upgrade that Azure is running.
    CancelUpgrade,
    /// Have Azure bring every instance to the newest version of its image.
    StartOsUpgrade,
    /// Give some instances the set's model.
    UpdateInstances(Batch),
    /// Replace some instances' OS disks. `reimageall`, which wipes data disks too, cannot be expressed.
    Reimage {
        /// Which.
        batch: Batch,
        /// The version that `latest` is to mean.
        version: Option<String>,
    },
    /// The same for one VM of a Flexible set, asked as an ordinary VM.
    ReimageVm {
        /// Its name.
        name: InstanceId,
        /// The version that `latest` is to mean.
        version: Option<String>,
    },
    /// A change to one of a group's resources.
    Resource(ResourceKey, Box<ResourceWrite>),
}

/// A change to one resource of a group.
pub enum ResourceWrite {
    /// Create it, provided that it does not exist.
    Create(Value),
    /// Change it, provided that it still has this etag.
    Update(Update, Option<String>),
    /// Delete it.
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

/// One look at a group of plain VMs.
#[derive(Clone, Debug, Default)]
pub struct GroupSnapshot {
    /// Its resources, among the others of its resource group.
    pub inventory: Inventory,
    /// Its VMs, apart from any that is being deleted.
    pub machines: BTreeMap<ResourceKey, Instance>,
    /// What was expected and not listed, whether or not it was then found.
    pub unlisted: BTreeSet<ResourceKey>,
}

/// What can be done to an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum InstanceAction {
    /// Give it the set's model.
    Update,
    /// Replace its OS disk with one made from its own model.
    Reimage,
}

/// The instances of one call. It is never empty, because to Azure a reimage of none is a reimage of all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch(Vec<InstanceId>);

impl Batch {
    /// `None` if there are no instances.
    pub fn new(instances: Vec<InstanceId>) -> Option<Self> {
        (!instances.is_empty()).then_some(Self(instances))
    }

    /// At least one instance.
    pub fn instances(&self) -> &[InstanceId] {
        &self.0
    }
}

/// Where to ask after a long-running operation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// An `Azure-AsyncOperation` URL, whose body gives the status.
    Status(String),
    /// A `Location` URL, whose HTTP status is the status.
    Location(String),
}

/// Where a change stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OperationStatus {
    /// Azure is working on it.
    Running {
        /// Where to ask next. With nowhere, the resource's own state must tell.
        operation: Option<Operation>,
        /// How long Azure wants to be left alone.
        retry_after: Option<Duration>,
    },
    /// It is done.
    Succeeded,
    /// It failed or was displaced, perhaps after taking effect.
    Failed(ArmError),
}

/// An upgrade that Azure runs itself, on a set in `Rolling` mode or with automatic OS upgrade.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upgrade {
    /// Where it stands.
    pub state: UpgradeState,
    /// When it began, by Azure's clock. This is all that tells one upgrade from the next.
    pub started_at: Option<Timestamp>,
}

/// Where an [`Upgrade`] stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UpgradeState {
    /// Rolling forward or back.
    Running,
    /// It reached every instance that it meant to.
    Completed,
    /// It faulted or was cancelled.
    Stopped(ArmError),
}

/// One version of an image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageVersion {
    /// Such as `1.4.0`.
    pub name: String,
    /// Whether its creation has ended. Even then, it may not have reached every region.
    pub is_built: bool,
}

/// How far a version is on its way to one region.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Replication {
    /// It is there.
    Complete,
    /// It is there, and excluded from `latest`: it is for those who ask for it by name.
    Excluded,
    /// It is coming.
    InProgress,
    /// It will not come, or has been withdrawn, for this reason.
    Failed(String),
}
