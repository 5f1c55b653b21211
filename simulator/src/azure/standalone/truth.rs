//! What is really so of standalone resources, and what has happened to them.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::accept::Writer;
use super::{Resource, ResourceId, ResourceKind, Standalone, Then, attach, vm};
use crate::azure::instance::Power;
use crate::azure::model;
use crate::azure::world::World;
use crate::json::{at, items, text};

/// The ground truth of everything outside scale sets.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StandaloneTruth {
    /// Every resource, those being deleted included, in the order of their ids.
    pub resources: Vec<ResourceTruth>,
    /// What runs on the VMs among them.
    pub vms: Vec<VmTruth>,
    /// Every disk that there has ever been, oldest first.
    pub disks: Vec<DiskLife>,
    /// Every write that took effect, oldest first. Disks that come and go with a VM are only in `disks`.
    pub writes: Vec<ResourceWrite>,
    /// The most operations in flight at once, since the start or [`Azure::reset_peak`](crate::Azure::reset_peak).
    pub peak_operations: usize,
}

/// The ground truth of one resource.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ResourceTruth {
    /// Its ARM id, spelt as at its creation.
    pub id: String,
    /// The resource's type.
    pub kind: ResourceKind,
    /// The end of its id.
    pub name: String,
    /// Differs between a resource and a later one of the same name.
    pub unique_id: String,
    /// As a GET shows it, but with its secrets and without noise.
    pub body: Value,
    /// `Creating`, `Updating`, `Deleting`, `Succeeded` or `Failed`.
    pub provisioning_state: &'static str,
}

/// The ground truth of a standalone VM.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct VmTruth {
    /// Its ARM id.
    pub id: String,
    /// The end of its id.
    pub name: String,
    /// Never reused.
    pub vm_id: String,
    /// The address of its primary IP configuration.
    pub private_address: Option<String>,
    /// Its guest's host name, unless it was made from an existing disk.
    pub computer_name: Option<String>,
    /// The image on its disk, with `latest` resolved: `publisher:offer:sku:version`, or an id.
    pub image: String,
    /// The size at which it last booted, whatever its model says; none if it never has.
    pub size: Option<String>,
    /// The custom data that it was provisioned with, decoded.
    pub custom_data: Option<String>,
    /// The password that its guest accepts.
    pub password: Option<String>,
    /// The keys that its guest accepts.
    pub ssh_keys: Vec<String>,
    /// The unique ids of its NICs.
    pub nics: Vec<String>,
    /// The LUN and the unique id of each data disk.
    pub data_disks: Vec<(u64, String)>,
    /// Whether it is in service: booted from a sound image, running, and not being resized or deleted.
    pub serving: bool,
    /// Whether it is serving, and yet serves errors or serves slowly.
    pub degraded: bool,
    /// Whether it is stopped or deallocated.
    pub stopped: bool,
    /// Finished resizes.
    pub restarts: u32,
}

/// One disk from its creation on. A disk that is made again under its old name is another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DiskLife {
    /// The end of its id.
    pub name: String,
    /// As in [`ResourceTruth::unique_id`].
    pub unique_id: String,
    /// Whether it holds an operating system.
    pub is_os: bool,
    /// When the disk was created.
    pub created: Timestamp,
    /// When the disk was deleted, by itself or with its VM.
    pub deleted: Option<Timestamp>,
}

/// A write that took effect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ResourceWrite {
    /// When Azure accepted it.
    pub time: Timestamp,
    /// The resource's ARM id.
    pub id: String,
    /// The resource's kind.
    pub kind: ResourceKind,
    /// The end of its id.
    pub name: String,
    /// What the write did to the resource.
    pub change: Change,
    /// Whether it was an [`Intervention`](crate::Intervention).
    pub by_outsider: bool,
    /// For the restart, stop or deletion of a VM, the names of the VMs that were serving just before.
    pub serving_before: Vec<String>,
}

/// What a write does to a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// Makes it.
    Create,
    /// Writes it and takes nothing down.
    Update,
    /// Boots a VM: at a new size, or after a create that never got that far.
    Restart,
    /// Stops or deallocates a VM.
    Stop,
    /// Starts a VM.
    Start,
    /// Deletes it.
    Delete,
}

impl Change {
    pub(super) fn of(exists: bool, then: &Then) -> Self {
        match then {
            _ if !exists => Self::Create,
            Then::Nothing => Self::Update,
            Then::Boot(_) => Self::Restart,
            Then::SetPower(Power::Running) => Self::Start,
            Then::SetPower(_) => Self::Stop,
            Then::Delete => Self::Delete,
        }
    }
}

impl StandaloneTruth {
    /// The resource with this name, or this ARM id, in any case.
    pub fn resource(&self, name: &str) -> Option<&ResourceTruth> {
        let is_it = |text: &str| text.eq_ignore_ascii_case(name);
        self.resources.iter().find(|resource| is_it(&resource.name) || is_it(&resource.id))
    }

    /// The VM with this name, or this ARM id, in any case.
    pub fn vm(&self, name: &str) -> Option<&VmTruth> {
        let id = &self.resource(name)?.id;
        self.vms.iter().find(|vm| vm.id == *id)
    }
}

impl Standalone {
    pub fn truth(&self, world: &World) -> StandaloneTruth {
        let resource = |resource: &Resource| ResourceTruth {
            id: resource.id.to_string(),
            kind: resource.id.kind,
            name: resource.id.name.clone(),
            unique_id: resource.unique_id.clone(),
            body: self.describe(resource),
            provisioning_state: resource.state(),
        };
        StandaloneTruth {
            resources: self.all.values().map(resource).collect(),
            vms: self.all.values().filter_map(|vm| self.vm_truth(vm, world)).collect(),
            disks: self.disks.clone(),
            writes: self.writes.clone(),
            peak_operations: self.peak_operations,
        }
    }

    fn vm_truth(&self, vm: &Resource, world: &World) -> Option<VmTruth> {
        let (guest, profile) = (vm.guest.as_ref()?, &vm.model["properties"]);
        let unique_id = |id: &str| Some(self.all.get(&id.to_lowercase())?.unique_id.clone());
        let data_disk = |disk: &Value| disk["lun"].as_u64().zip(unique_id(text(disk, attach::ID)));
        Some(VmTruth {
            id: vm.id.to_string(),
            name: vm.id.name.clone(),
            vm_id: vm.unique_id.clone(),
            private_address: self.private_address(vm).map(str::to_owned),
            computer_name: at(&vm.model, vm::COMPUTER_NAME).as_str().map(str::to_owned),
            image: guest.image.to_string(),
            size: guest.size.clone(),
            custom_data: model::custom_data(profile),
            password: model::password(profile),
            ssh_keys: model::ssh_keys(profile),
            nics: items(&vm.model, vm::NICS).iter().filter_map(|nic| unique_id(text(nic, "/id"))).collect(),
            data_disks: items(&vm.model, vm::DATA_DISKS).iter().filter_map(data_disk).collect(),
            serving: vm.is_serving(),
            degraded: world.guests.is_degraded(&vm.unique_id, world.now),
            stopped: guest.power != Power::Running,
            restarts: guest.restarts,
        })
    }

    pub(super) fn operations_in_flight(&self) -> usize {
        self.all.values().map(|resource| resource.pending.len()).sum()
    }

    pub fn reset_peak(&mut self) {
        self.peak_operations = self.operations_in_flight();
    }

    /// Records a write that is about to take effect.
    pub(super) fn log(&mut self, id: &ResourceId, change: Change, writer: Writer, time: Timestamp) {
        let disrupts =
            id.kind == ResourceKind::Vm && matches!(change, Change::Restart | Change::Stop | Change::Delete);
        let serving = self.all.values().filter(|vm| disrupts && vm.is_serving());
        self.writes.push(ResourceWrite {
            time,
            id: id.to_string(),
            kind: id.kind,
            name: id.name.clone(),
            change,
            by_outsider: writer == Writer::Outsider,
            serving_before: serving.map(|vm| vm.id.name.clone()).collect(),
        });
    }

    pub(super) fn record_creation(&mut self, resource: &Resource, model: &Value) {
        if resource.id.kind == ResourceKind::Disk {
            self.disks.push(DiskLife {
                name: resource.id.name.clone(),
                unique_id: resource.unique_id.clone(),
                is_os: !text(model, super::disk::OS_TYPE).is_empty(),
                created: resource.created_at,
                deleted: None,
            });
        }
    }

    pub(super) fn record_deletion(&mut self, resource: &Resource, now: Timestamp) {
        if let Some(life) = self.disks.iter_mut().find(|life| life.unique_id == resource.unique_id) {
            life.deleted = Some(now);
        }
    }
}
