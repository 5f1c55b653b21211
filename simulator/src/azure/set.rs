//! A scale set: its model, and the creation and deletion of its instances.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::error::ArmError;
use super::id::{SetId, SetKey};
use super::instance::{Instance, JobId, Origin, Protection, Slot, Work};
use super::model::{Model, Orchestration, VmModel};
use super::operation::OperationId;
use super::truth::Disruption;
use super::upgrade::Upgrade;
use super::world::{Event, World};
use crate::{json, time};

#[derive(Debug)]
pub(crate) struct ScaleSet {
    pub id: SetId,
    pub key: SetKey,
    pub unique_id: String,
    pub created_at: Timestamp,
    pub model: Model,
    pub vm_model: Option<Arc<VmModel>>,
    pub etag: u32,
    pub instances: BTreeMap<Slot, Instance>,
    /// The operation that gives the set its provisioning state, and the state while that runs.
    pub last_write: (OperationId, Phase),
    /// Azure's own latest rolling upgrade.
    pub upgrade: Option<Upgrade>,
    /// The maximum of its autoscale setting, if it has one.
    pub autoscale_maximum: Option<usize>,
    pub peak_down: usize,
    pub disruptions: Vec<Disruption>,
    next_slot: Slot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Creating,
    Updating,
    Deleting,
}

impl ScaleSet {
    /// A set with no instances yet.
    pub fn new(id: SetId, model: Model, operation: OperationId, world: &mut World) -> Self {
        Self {
            key: id.key(),
            id,
            unique_id: world.random.uuid(),
            created_at: world.now,
            vm_model: model.vm_model(world.now).map(Arc::new),
            model,
            etag: 1,
            instances: BTreeMap::new(),
            last_write: (operation, Phase::Creating),
            upgrade: None,
            autoscale_maximum: None,
            peak_down: 0,
            disruptions: Vec::new(),
            next_slot: 0,
        }
    }

    pub fn is_flexible(&self) -> bool {
        self.model.orchestration() == Orchestration::Flexible
    }

    pub fn is_deleting(&self) -> bool {
        self.last_write.1 == Phase::Deleting
    }

    pub fn etag(&self) -> String {
        format!("\"{}\"", self.etag)
    }

    pub fn provisioning_state(&self, world: &World) -> &'static str {
        let operation = world.operations.get(self.last_write.0);
        match (self.last_write.1, operation.ended_at, &operation.error) {
            (Phase::Deleting, ..) => "Deleting",
            (Phase::Creating, None, _) => "Creating",
            (Phase::Updating, None, _) => "Updating",
            (_, Some(_), Some(error)) if !error.is_preemption() => "Failed",
            (_, Some(_), _) => "Succeeded",
        }
    }

    pub fn active(&self) -> impl Iterator<Item = &Instance> {
        self.instances.values().filter(|instance| instance.is_active())
    }

    pub fn find(&self, instance_id: &str) -> Option<&Instance> {
        self.instances.values().find(|instance| instance.id.eq_ignore_ascii_case(instance_id))
    }

    pub fn find_active(&self, instance_id: &str) -> Option<Slot> {
        self.find(instance_id).filter(|instance| instance.is_active()).map(|instance| instance.slot)
    }

    pub fn is_latest(&self, model: &Arc<VmModel>, world: &World) -> bool {
        self.vm_model.as_ref().is_some_and(|latest| {
            latest.revision == model.revision
                || world.settings.unconfirmed.latest_after_revert && latest.same_as(model)
        })
    }

    /// How many instances should be serving and are not.
    pub fn down(&self, now: Timestamp) -> usize {
        self.instances.values().filter(|instance| instance.is_down(now)).count()
    }

    /// To be called after anything that can take an instance down.
    pub fn update_peak(&mut self, now: Timestamp) {
        self.peak_down = self.peak_down.max(self.down(now));
    }

    pub fn move_etag(&mut self, world: &World) {
        self.etag += u32::from(world.settings.unconfirmed.activity_moves_etag && !self.is_flexible());
    }

    /// Replaces the model. Instances turn stale only if their part of it has changed.
    pub fn replace_model(&mut self, model: Model, world: &World) {
        let now = world.now;
        // Recordings show a Flexible profile's time move on an edit of a tag, and stay on one of the capacity.
        let renews_time = (self.is_flexible() || world.settings.unconfirmed.edit_renews_uniform_profile_time)
            && model.differs_beyond_capacity(&self.model);
        self.etag += u32::from(json::fingerprint(model.json()) != json::fingerprint(self.model.json()));
        // Flexible VMs name their model by the second in which it was written. Azure is too slow for two
        // to share one, and a fast simulator must not make them ambiguous.
        let written_at = match &self.vm_model {
            Some(old) if self.is_flexible() => now.max(time::after(old.created_at, Duration::from_secs(1))),
            _ => now,
        };
        let renewed = match (model.vm_model(written_at), &self.vm_model) {
            (Some(new), Some(old)) if old.same_as(&new) => renews_time.then(|| new.at_revision(old.revision)),
            (Some(new), Some(old)) => Some(new.at_revision(old.revision + 1)),
            (new, _) => new,
        };
        self.vm_model = renewed.map(Arc::new).or(self.vm_model.take());
        self.model = model;
    }

    /// Creates or deletes instances until there are as many as the model says.
    pub fn reach_capacity(&mut self, operation: Option<OperationId>, world: &mut World) {
        let (wanted, present) = (self.model.capacity(), self.active().count());
        if wanted > present {
            self.scale_out(wanted - present, operation, world);
        }
        let unprotected = self.active().filter(|instance| instance.protection == Protection::None);
        let mut unprotected: Vec<_> = unprotected.map(|instance| instance.slot).collect();
        // The default scale-in policy takes the highest ids.
        if json::text(self.model.json(), "/properties/scaleInPolicy/rules/0") != "OldestVM" {
            unprotected.reverse();
        }
        for slot in unprotected.into_iter().take(present.saturating_sub(wanted)) {
            self.delete_instance(slot, operation, world);
        }
    }

    pub fn scale_out(&mut self, count: usize, operation: Option<OperationId>, world: &mut World) {
        let Some(model) = self.vm_model.clone() else { return };
        // Recordings show one extra for one instance, and two for two.
        let extra =
            if self.model.is_on("/properties/overprovision") { count.min(2).max(count / 5) } else { 0 };
        let mut surplus: Vec<_> = (0..count + extra).map(|n| n >= count).collect();
        world.random.shuffle(&mut surplus);
        for surplus in surplus {
            let slot = self.free_slot(world);
            let suffix = if self.is_flexible() { world.random.hex(8) } else { slot.to_string() };
            let name = format!("{}_{suffix}", self.id.name);
            let instance_id = if self.is_flexible() { name.clone() } else { suffix };
            let mut instance = Instance::new(slot, instance_id, name, &model, world);
            instance.zone = self.emptiest_zone();
            instance.surplus = surplus;
            self.instances.insert(slot, instance);
            self.enqueue(slot, Work::Create, operation, world);
            if surplus {
                // No operation waits for this, so a list just after a create can still show it.
                self.enqueue(slot, Work::Delete, None, world);
            }
        }
    }

    /// Adds a running VM that is in the set's list, and is none of its instances.
    pub fn add_outsider(&mut self, name: String, origin: Origin, model: VmModel, world: &mut World) {
        let slot = self.free_slot(world);
        let mut vm = Instance::new(slot, name.clone(), name, &Arc::new(model), world);
        vm.origin = origin;
        self.instances.insert(slot, vm);
        self.record(slot, world);
    }

    fn free_slot(&mut self, world: &World) -> Slot {
        let reuse = world.settings.reuse_instance_ids && !self.is_flexible();
        if reuse && let Some(freed) = (0..self.next_slot).find(|slot| !self.instances.contains_key(slot)) {
            return freed;
        }
        self.next_slot += 1;
        self.next_slot - 1
    }

    fn emptiest_zone(&self) -> Option<String> {
        let population =
            |zone| self.active().filter(|instance| instance.zone.as_deref() == Some(zone)).count();
        self.model.zones().min_by_key(|zone| population(*zone)).map(str::to_owned)
    }

    /// Deletes an instance at once, preempting the operations that were waiting for it.
    pub fn delete_instance(&mut self, slot: Slot, operation: Option<OperationId>, world: &mut World) {
        let Some(instance) = self.instances.get_mut(&slot) else { return };
        for waiting in instance.jobs.drain(..).filter_map(|job| job.operation) {
            world.operations.release(waiting, world.now, Some(ArmError::preempted()));
        }
        self.enqueue(slot, Work::Delete, operation, world);
    }

    pub fn enqueue(&mut self, slot: Slot, work: Work, operation: Option<OperationId>, world: &mut World) {
        let Some(instance) = self.instances.get_mut(&slot) else { return };
        instance.push(work, operation, world);
        if instance.jobs.len() == 1 {
            self.start_job(slot, world);
        }
        self.record(slot, world);
    }

    fn start_job(&self, slot: Slot, world: &mut World) {
        let Some(instance) = self.instances.get(&slot) else { return };
        let Some(job) = instance.jobs.front() else { return };
        let makes_disk = match &job.work {
            Work::Update(model) => instance.gets_new_disk_from(model, world),
            work => matches!(work, Work::Reimage(_) | Work::Replace(..)),
        };
        let typical = world.duration(|timing| match job.work {
            _ if makes_disk => timing.reimage,
            Work::Create => timing.create,
            Work::Delete => timing.delete,
            _ => timing.update,
        });
        let varied = world.settings.variation.map(|variation| variation.work(world.settings.seed, slot));
        let duration = match (&job.work, varied) {
            (_, Some([_, reimage])) if makes_disk => world.settings.scaled(reimage),
            (Work::Update(_), Some([update, _])) => world.settings.scaled(update),
            _ => world.random.around(typical, world.settings.timing.spread),
        };
        world.schedule(duration, Event::JobEnds { set: self.key.clone(), slot, job: job.id });
    }

    pub fn end_job(&mut self, slot: Slot, id: JobId, world: &mut World) {
        let Some(instance) = self.instances.get_mut(&slot) else { return };
        // A job that was preempted leaves its event behind.
        let Some(job) = instance.jobs.pop_front_if(|job| job.id == id) else { return };
        let failure = instance.finish(&job, world);
        let error = if instance.surplus { None } else { failure };
        let went_down = !job.disruptive && error.is_some();
        if let Some(operation) = job.operation {
            world.operations.release(operation, world.now, error);
        }
        if matches!(job.work, Work::Delete) {
            world.guests.record_deletion(&instance.vm_id, world.now);
            self.instances.remove(&slot);
        }
        self.record(slot, world);
        self.start_job(slot, world);
        self.schedule_repair(slot, world);
        if went_down {
            self.update_peak(world.now);
        }
    }
}
