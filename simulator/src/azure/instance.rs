//! One virtual machine: its model, its disk, its guest, and the work queued on it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::error::ArmError;
use super::image::{Defect, Image};
use super::model::{HealthStates, VmModel};
use super::operation::OperationId;
use super::world::World;
use crate::{json, time};

/// An instance's place in its set. In a Uniform set it is also the instance id.
pub(crate) type Slot = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct JobId(pub u64);

#[derive(Debug)]
pub(crate) enum Work {
    /// Provisions a new instance.
    Create,
    /// Applies a model.
    Update(Arc<VmModel>),
    /// Replaces the OS disk.
    Reimage(Box<Reimage>),
    /// Leaves the instance as it was, and failed.
    Fail(ArmError),
    /// Azure's own upgrade, which applies the model and replaces the OS disk in one go.
    Replace(Arc<VmModel>, Image),
    /// Removes the instance.
    Delete,
}

#[derive(Debug, Default)]
pub(crate) struct Reimage {
    pub exact_version: Option<String>,
    pub wipe_data: bool,
    /// Whether an ephemeral OS disk is to take the model's image.
    pub updates_ephemeral: bool,
    /// The password and custom data to provision with, in place of the model's.
    pub os_profile: Option<Value>,
}

/// How a VM came to be in a set's list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// The set made it.
    Profile,
    /// Somebody made it, and attached it to a Flexible set.
    Attached,
    /// It waits in a Flexible set's standby pool.
    StandbyPool,
}

#[derive(Debug)]
pub(crate) struct Job {
    pub id: JobId,
    pub work: Work,
    pub operation: Option<OperationId>,
    /// Whether it takes the instance out of service.
    pub disruptive: bool,
}

/// Whether an instance runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Power {
    /// The VM is running.
    Running,
    /// The VM is off and keeps its hardware.
    Stopped,
    /// The VM is off and has given up its hardware.
    Deallocated,
}

/// What an instance is protected from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protection {
    /// Nothing.
    None,
    /// Scale-in alone.
    ScaleIn,
    /// Scale-in, and upgrades and reimages started on the set.
    ScaleSetActions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Healthy,
    Unhealthy,
    Initializing,
    Unknown,
}

/// The OS disk, and what provisioning wrote to it.
#[derive(Debug)]
pub(crate) struct Disk {
    pub name: String,
    pub image: Image,
    pub written_at: Timestamp,
    /// The model whose custom data, password and keys the guest has.
    pub provisioned_from: Arc<VmModel>,
}

/// Why an instance's provisioning state is `Failed`.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub error: ArmError,
    /// The extension at fault, if it was one.
    pub extension: Option<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub updates: u32,
    pub reimages: u32,
    pub data_disk_wipes: u32,
}

#[derive(Debug)]
pub(crate) struct Instance {
    pub slot: Slot,
    pub id: String,
    pub name: String,
    pub vm_id: String,
    pub zone: Option<String>,
    /// The number from which its private addresses follow.
    pub address: u32,
    /// The message that its application gives the health extension.
    pub custom_metrics: Option<String>,
    pub created_at: Timestamp,
    pub model: Arc<VmModel>,
    /// When the model that it was created from was written.
    pub first_model_at: Timestamp,
    pub origin: Origin,
    pub disk: Disk,
    pub power: Power,
    pub protection: Protection,
    /// One of the extra instances of overprovisioning, which is deleted as soon as it is ready.
    pub surplus: bool,
    /// What was wrong with the image or custom data when the disk was written.
    pub defect: Option<Defect>,
    pub application_broken: bool,
    /// For how long after each warm-up the application serves, if not for ever.
    pub lifespan: Option<Duration>,
    pub failure: Option<Failure>,
    /// The first is in progress.
    pub jobs: VecDeque<Job>,
    pub settled_at: Timestamp,
    pub warm_at: Timestamp,
    /// The last health reading before it went down, its time, and how long it is shown.
    pub lingering: Option<(Health, Timestamp, Timestamp)>,
    pub etag: u32,
    pub counts: Counts,
}

impl Instance {
    pub fn new(slot: Slot, id: String, name: String, model: &Arc<VmModel>, world: &mut World) -> Self {
        Self {
            disk: Disk {
                name: disk_name(&name, world),
                image: world.current_image(model),
                written_at: world.now,
                provisioned_from: Arc::clone(model),
            },
            slot,
            id,
            name,
            vm_id: world.random.uuid(),
            zone: None,
            address: world.guests.issue_address(),
            custom_metrics: None,
            created_at: world.now,
            model: Arc::clone(model),
            first_model_at: model.created_at,
            origin: Origin::Profile,
            power: Power::Running,
            protection: Protection::None,
            surplus: false,
            defect: None,
            application_broken: false,
            lifespan: None,
            failure: None,
            jobs: VecDeque::new(),
            settled_at: world.now,
            warm_at: world.now,
            lingering: None,
            etag: 1,
            counts: Counts::default(),
        }
    }

    /// Whether it is a member of the set that is there to stay.
    pub fn is_active(&self) -> bool {
        self.origin == Origin::Profile
            && !self.surplus
            && !self.jobs.iter().any(|job| matches!(job.work, Work::Delete))
    }

    pub fn is_stopped(&self) -> bool {
        self.power != Power::Running
    }

    pub fn is_disrupted(&self) -> bool {
        self.jobs.iter().any(|job| job.disruptive)
    }

    pub fn is_serving(&self, now: Timestamp) -> bool {
        !self.is_stopped()
            && !self.is_disrupted()
            && !self.application_broken
            && self.failure.is_none()
            && self.warm_at <= now
            && self.dies_at().is_none_or(|death| now < death)
    }

    /// When its application stops serving by itself, if it does.
    pub fn dies_at(&self) -> Option<Timestamp> {
        Some(time::after(self.warm_at.max(self.disk.written_at), self.lifespan?))
    }

    /// Whether it should be serving and is not.
    pub fn is_down(&self, now: Timestamp) -> bool {
        self.is_active() && !self.is_stopped() && !self.is_serving(now)
    }

    /// The model that it will have once its queued work is done.
    pub fn planned_model(&self) -> &Arc<VmModel> {
        let queued = self.jobs.iter().rev().find_map(|job| match &job.work {
            Work::Update(model) | Work::Replace(model, _) => Some(model),
            Work::Create | Work::Reimage(_) | Work::Fail(_) | Work::Delete => None,
        });
        queued.unwrap_or(&self.model)
    }

    pub fn provisioning_state(&self) -> &'static str {
        match self.jobs.front().map(|job| &job.work) {
            Some(Work::Create) => "Creating",
            Some(Work::Delete) => "Deleting",
            Some(_) => "Updating",
            None if self.failure.is_some() => "Failed",
            None => "Succeeded",
        }
    }

    /// What the Application Health extension or the probe reports, and when it said so.
    pub fn health(&self, now: Timestamp) -> Option<(Health, Timestamp)> {
        if self.is_stopped() {
            return None;
        }
        let states = self.model.health?;
        if let Some((health, read_at, until)) = self.lingering
            && (self.is_disrupted() || now < until)
        {
            return Some((health, read_at));
        }
        let health = match states {
            _ if self.is_serving(now) => Health::Healthy,
            HealthStates::Rich if self.is_disrupted() || self.failure.is_some() => Health::Unknown,
            HealthStates::Rich if now < self.warm_at => Health::Initializing,
            HealthStates::Rich | HealthStates::Binary | HealthStates::Probe => Health::Unhealthy,
        };
        Some((health, now))
    }

    /// Queues `work` behind whatever the instance is already doing.
    pub fn push(&mut self, work: Work, operation: Option<OperationId>, world: &mut World) {
        let disruptive = match &work {
            Work::Update(model) => model.needs_restart_from(self.planned_model()),
            _ => true,
        };
        let lingers = world.settings.unconfirmed.health_lingers.is_some();
        if disruptive && lingers && !matches!(work, Work::Create) {
            let reading = self.health(world.now);
            self.lingering = reading.map(|(health, read_at)| (health, read_at, Timestamp::MAX));
        }
        if let Some(operation) = operation {
            world.operations.hold(operation);
        }
        self.jobs.push_back(Job { id: JobId(world.serial()), work, operation, disruptive });
    }

    /// Whether an update to `model` makes a new OS disk by itself.
    pub fn gets_new_disk_from(&self, model: &VmModel, world: &World) -> bool {
        let unconfirmed = &world.settings.unconfirmed;
        let keeps_image = unconfirmed.ephemeral_disk_keeps_image && self.model.has_ephemeral_disk();
        unconfirmed.upgrade_swaps_disk && !keeps_image && !model.image.same_as(&self.model.image)
    }

    /// Makes a finished job's change, and says how it failed if it did.
    pub fn finish(&mut self, job: &Job, world: &mut World) -> Option<ArmError> {
        let unconfirmed = world.settings.unconfirmed.clone();
        let keeps_image = unconfirmed.ephemeral_disk_keeps_image && self.model.has_ephemeral_disk();
        match &job.work {
            Work::Delete => return None,
            Work::Fail(_) => {}
            Work::Create => self.boot_new_disk(world),
            Work::Update(model) => {
                let swaps_disk = self.gets_new_disk_from(model, world);
                self.model = Arc::clone(model);
                self.counts.updates += 1;
                if swaps_disk {
                    // Nothing says that the swap delivers new custom data, so no client may rely on it.
                    self.write_disk(world.current_image(model), world);
                }
            }
            Work::Reimage(reimage) => {
                let Reimage { exact_version, wipe_data, updates_ephemeral, os_profile } = &**reimage;
                let mut image = self.model.image.clone();
                if keeps_image && !updates_ephemeral {
                    image = self.disk.image.clone();
                } else if exact_version.is_some() {
                    image.version.clone_from(exact_version);
                } else if image.follows_latest()
                    && !unconfirmed.reimage_resolves_latest
                    && image.is_of(&self.disk.image.family)
                {
                    image = self.disk.image.clone();
                }
                self.counts.data_disk_wipes += u32::from(*wipe_data);
                let image = world.images.resolve(&image, &self.model.region, world.now);
                self.reimage(image, os_profile.as_ref(), world);
                if unconfirmed.reimage_starts_stopped {
                    self.power = Power::Running;
                }
            }
            Work::Replace(model, image) => {
                self.counts.updates += u32::from(!Arc::ptr_eq(model, &self.model));
                self.model = Arc::clone(model);
                self.reimage(image.clone(), None, world);
            }
        }
        self.run_extensions(world);
        if let Work::Fail(error) = &job.work {
            self.failure = Some(Failure { error: error.clone(), extension: None });
        }
        self.settled_at = world.now;
        self.etag += 1;
        // Without a health source no client could see the warm-up, so none is charged to it.
        if self.model.health.is_some() && job.disruptive {
            self.warm_at = time::after(world.now, world.duration(|timing| timing.warm_up));
        }
        if job.disruptive
            && let Some((_, _, until)) = &mut self.lingering
        {
            let lingers = world.settings.scaled(unconfirmed.health_lingers.unwrap_or_default());
            *until = time::after(world.now, lingers);
        }
        self.failure.as_ref().map(|failure| failure.error.clone().on(&self.id))
    }

    fn reimage(&mut self, image: Image, os_profile: Option<&Value>, world: &mut World) {
        self.counts.reimages += 1;
        self.disk.provisioned_from =
            os_profile.map_or_else(|| Arc::clone(&self.model), |os| Arc::new(self.model.with_secrets(os)));
        self.write_disk(image, world);
    }

    fn write_disk(&mut self, image: Image, world: &mut World) {
        if world.settings.unconfirmed.reimage_renames_disk {
            self.disk.name = disk_name(&self.name, world);
        }
        self.disk.image = image;
        self.boot_new_disk(world);
    }

    fn boot_new_disk(&mut self, world: &mut World) {
        self.lifespan = world.images.next_lifespan(&self.disk.image, self.zone.as_deref());
        self.disk.written_at = world.now;
        self.defect =
            world.images.defect(&self.disk.image, &self.disk.provisioned_from.profile, self.zone.as_deref());
        self.application_broken = self.defect == Some(Defect::Unhealthy);
    }

    fn run_extensions(&mut self, world: &World) {
        let extensions = self.model.extensions();
        let broken = extensions.iter().find(|extension| world.images.breaks(extension));
        self.failure = match (self.defect, broken) {
            (Some(Defect::FailsProvisioning), _) => Some(Failure::of_guest(&self.name)),
            (_, Some(extension)) => Some(Failure::of_extension(json::text(extension, "/name"))),
            (Some(Defect::FailsExtension), None) => {
                // With no extension in the model, the blame goes to one that policy might have added.
                let name = extensions.first().map_or("CustomScript", |first| json::text(first, "/name"));
                Some(Failure::of_extension(name))
            }
            (Some(Defect::Unhealthy) | None, None) => None,
        };
    }
}

impl Failure {
    pub fn of_guest(vm: &str) -> Self {
        let message = format!("OS Provisioning for VM '{vm}' did not finish in the allotted time.");
        Self { error: ArmError::new(409, "OSProvisioningTimedOut", message), extension: None }
    }

    pub fn of_extension(name: &str) -> Self {
        let message = format!(
            "VM has reported a failure when processing extension '{name}'. Error message: \
             '{EXTENSION_FAILURE}'."
        );
        let error = ArmError::new(409, "VMExtensionProvisioningError", message);
        Self { error, extension: Some(name.to_owned()) }
    }
}

/// The message of a failed extension.
pub(crate) const EXTENSION_FAILURE: &str = "Enable failed: the command ended with exit status 1";

fn disk_name(vm: &str, world: &mut World) -> String {
    format!("{vm}_OsDisk_1_{}", world.random.hex(32))
}
