//! What is really so, whatever the API shows. Tests judge a client by this.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::call::Action;
use super::instance::{Instance, Origin, Protection};
use super::set::ScaleSet;
use super::world::World;
use super::{checks, model, render};
use crate::json;

/// The ground truth of one scale set.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SetTruth {
    /// Its ARM id, spelt as at its creation.
    pub id: String,
    /// Differs between a set and a later one of the same name.
    pub unique_id: String,
    /// Its model as an ARM body, with defaults and secrets.
    pub model: Value,
    /// `Creating`, `Updating`, `Deleting`, `Succeeded` or `Failed`.
    pub provisioning_state: String,
    /// Its instances, less those being deleted and the extras of overprovisioning.
    pub instances: Vec<InstanceTruth>,
    /// The names of the VMs that were attached to it, or are in its standby pool.
    pub outsiders: Vec<String>,
    /// The most instances that were down at once, since creation or
    /// [`Azure::reset_peak`](crate::Azure::reset_peak). Down means neither serving nor stopped, so an
    /// instance that is being created counts.
    pub peak_down: usize,
    /// Every accepted `manualupgrade`, `reimage` and `reimageall`, oldest first.
    pub disruptions: Vec<Disruption>,
}

/// The ground truth of one instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[expect(clippy::struct_excessive_bools, reason = "a flat record is what assertions read best")]
pub struct InstanceTruth {
    /// A number in a Uniform set, where it can be reused; the VM's name in a Flexible one.
    pub instance_id: String,
    /// Never reused.
    pub vm_id: String,
    /// Its availability zone.
    pub zone: Option<String>,
    /// The address of its primary IP configuration, which it keeps for life.
    pub private_address: String,
    /// Its guest's host name.
    pub computer_name: String,
    /// The image on its disk, with `latest` resolved: `publisher:offer:sku:version`, or an id.
    pub image: String,
    /// That image's version, if it has versions.
    pub exact_version: Option<String>,
    /// The custom data that its guest was provisioned with, decoded.
    pub custom_data: Option<String>,
    /// The password that its guest accepts.
    pub password: Option<String>,
    /// The keys that its guest accepts.
    pub ssh_keys: Vec<String>,
    /// The extensions in its own model, with their protected settings.
    pub extensions: Vec<Value>,
    /// Its VM size.
    pub size: String,
    /// The name of its OS disk.
    pub disk_name: String,
    /// The LUNs of its data disks.
    pub data_disks: Vec<u64>,
    /// Whether its application is up, whether or not anything reports that.
    pub serving: bool,
    /// Whether it is serving, and yet serves errors or serves slowly.
    pub degraded: bool,
    /// Whether Azure is working on it.
    pub busy: bool,
    /// Whether it is stopped or deallocated.
    pub stopped: bool,
    /// Whether it is protected from scale set actions.
    pub protected: bool,
    /// Whether it is protected from those, or from scale-in alone.
    pub protected_from_scale_in: bool,
    /// Whether its model is the set's.
    pub latest_model: bool,
    /// Finished model updates.
    pub updates: u32,
    /// Finished reimages. An update that swaps the disk is not one.
    pub reimages: u32,
    /// Finished `reimageall`s.
    pub data_disk_wipes: u32,
}

/// A call that could take instances out of service, and the set around it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Disruption {
    /// When the call took effect.
    pub time: Timestamp,
    /// The action that the call asked for.
    pub action: Action,
    /// Whether it gave no ids, or `*`, and so meant every instance.
    pub named_none: bool,
    /// The instances that it meant, as they were just before.
    pub instances: Vec<Named>,
    /// Instances neither serving nor stopped, just before.
    pub down_before: usize,
    /// The same just after. An update that needs no restart takes nothing down.
    pub down_after: usize,
    /// Instances that were not stopped.
    pub total: usize,
}

/// An instance just before a call that named it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Named {
    /// The instance's id in its scale set.
    pub instance_id: String,
    /// The instance's `vmId`, which is never reused.
    pub vm_id: String,
    /// Whether it was serving.
    pub serving: bool,
    /// Whether it was stopped or deallocated.
    pub stopped: bool,
    /// Whether it was protected from scale set actions.
    pub protected: bool,
}

impl Named {
    pub(super) fn of(instance: &Instance, now: Timestamp) -> Self {
        Self {
            instance_id: instance.id.clone(),
            vm_id: instance.vm_id.clone(),
            serving: instance.is_serving(now),
            stopped: instance.is_stopped(),
            protected: instance.protection == Protection::ScaleSetActions,
        }
    }
}

impl SetTruth {
    pub(super) fn of(set: &ScaleSet, world: &World) -> Self {
        Self {
            id: set.id.to_string(),
            unique_id: set.unique_id.clone(),
            model: set.model.json().clone(),
            provisioning_state: set.provisioning_state(world).to_owned(),
            instances: set.active().map(|instance| InstanceTruth::of(set, instance, world)).collect(),
            outsiders: (set.instances.values().filter(|vm| vm.origin != Origin::Profile))
                .map(|vm| vm.name.clone())
                .collect(),
            peak_down: set.peak_down,
            disruptions: set.disruptions.clone(),
        }
    }

    /// The instance with that id.
    pub fn instance(&self, instance_id: &str) -> Option<&InstanceTruth> {
        self.instances.iter().find(|instance| instance.instance_id == instance_id)
    }
}

impl InstanceTruth {
    pub(super) fn of(set: &ScaleSet, instance: &Instance, world: &World) -> Self {
        let Named { instance_id, vm_id, serving, stopped, protected } = Named::of(instance, world.now);
        let guest = &instance.disk.provisioned_from;
        Self {
            instance_id,
            vm_id,
            zone: instance.zone.clone(),
            private_address: checks::address(instance.address, 0),
            computer_name: render::computer_name(instance),
            image: instance.disk.image.to_string(),
            exact_version: instance.disk.image.version.clone(),
            custom_data: model::custom_data(&guest.profile),
            password: model::password(&guest.profile),
            ssh_keys: model::ssh_keys(&guest.profile),
            extensions: instance.model.extensions().to_vec(),
            size: instance.model.size.clone(),
            disk_name: instance.disk.name.clone(),
            data_disks: json::items(&instance.model.profile, "/storageProfile/dataDisks")
                .iter()
                .filter_map(|disk| disk["lun"].as_u64())
                .collect(),
            serving,
            degraded: world.guests.is_degraded(&instance.vm_id, world.now),
            busy: !instance.jobs.is_empty(),
            stopped,
            protected,
            protected_from_scale_in: instance.protection != Protection::None,
            latest_model: set.is_latest(&instance.model, world),
            updates: instance.counts.updates,
            reimages: instance.counts.reimages,
            data_disk_wipes: instance.counts.data_disk_wipes,
        }
    }
}
