//! PUT, PATCH and DELETE, and the ends of the operations that they start.

use std::time::Duration;

use serde_json::Value;

use super::accept::{Accepted, Writer, references, refusal, same};
use super::truth::Change;
use super::vm::{self, Guest};
use super::{Pending, Resource, ResourceId, ResourceKind, Standalone, Then};
use crate::azure::call::CallKind;
use crate::azure::error::ArmError;
use crate::azure::fault::Effect;
use crate::azure::instance::Power;
use crate::azure::model;
use crate::azure::operation::{OperationId, Style};
use crate::azure::route::Incoming;
use crate::azure::set::Phase;
use crate::azure::world::{Event, World};
use crate::azure::write::check_etag;
use crate::azure::{ServeResult, Served};
use crate::http::Response;
use crate::settings::Timing;
use crate::{json, time};

/// How a provider carries out a write.
#[derive(Clone, Copy)]
enum Pace {
    /// Before it replies.
    AtOnce,
    /// Before it replies, and yet it names an operation.
    AlreadyDone,
    Takes(fn(&Timing) -> Duration),
}

const BRIEFLY: Pace = Pace::Takes(|timing| timing.model_write);

impl Standalone {
    pub fn put(
        &mut self,
        incoming: &Incoming,
        id: &ResourceId,
        body: Value,
        world: &mut World,
    ) -> ServeResult {
        let previous = self.get(id);
        if honours_preconditions(incoming, id.kind, world) {
            check_etag(incoming, previous.and_then(Resource::etag).as_deref())?;
        }
        previous.map_or(Ok(()), Resource::check_free)?;
        let needs_creating = previous.is_none_or(|resource| resource.failure.is_some());
        let status = match (id.kind, previous) {
            (ResourceKind::Disk, _) => 202,
            (ResourceKind::StorageAccount, _) if needs_creating => 202,
            (ResourceKind::AvailabilitySet, _) | (_, Some(_)) => 200,
            (_, None) => 201,
        };
        let started = self.write(incoming, id, body, world)?;
        let mut body = self.show(&id.key(), world).unwrap_or_default();
        // Recorded: only reads list an availability set's VMs.
        json::remove(&mut body, "/properties/virtualMachines");
        let response = match (id.kind, body["etag"].as_str()) {
            (ResourceKind::StorageAccount, _) if status == 202 => Response::empty(status),
            (ResourceKind::Vm, Some(etag)) => Response::of(status, &body).with_header("etag", etag),
            _ => Response::of(status, &body),
        };
        Ok(Served { started, ..response.into() })
    }

    pub fn patch(&mut self, incoming: &Incoming, id: &ResourceId, world: &mut World) -> ServeResult {
        let mut body = self.get(id).ok_or_else(|| id.not_found())?.model.clone();
        let patch = incoming.body()?;
        if id.kind.is_network() && patch.as_object().is_some_and(|all| all.keys().any(|key| key != "tags")) {
            let message = "PATCH can change only the tags of this resource.";
            return Err(refusal("OnlyTagsSupportedForPatch", message));
        }
        model::merge(&mut body, &patch);
        self.put(incoming, id, body, world)
    }

    /// Writes the model. Returns the operation that this starts, if any, and its region.
    pub(super) fn write(
        &mut self,
        incoming: &Incoming,
        id: &ResourceId,
        body: Value,
        world: &mut World,
    ) -> Result<Option<(OperationId, String)>, ArmError> {
        let accepted = self.accept(id, body, Writer::Client, world)?;
        let location = json::text(&accepted.model, "/location").to_owned();
        let previous = self.get(id);
        let phase = if previous.is_some() { Phase::Updating } else { Phase::Creating };
        let then = match id.kind {
            ResourceKind::Vm if incoming.effect() == Effect::Whole => vm::boot_for(previous, &accepted.model),
            _ => Then::Nothing,
        };
        let is_faulty = incoming.effect() != Effect::Whole || incoming.operation_error().is_some();
        let pace = match pace(incoming.kind, id.kind, previous, &accepted.model, &then, world) {
            Pace::AlreadyDone if is_faulty => BRIEFLY,
            pace => pace,
        };
        // A create that fails still leaves the resource behind.
        if phase == Phase::Creating || incoming.effect() != Effect::None || matches!(pace, Pace::AtOnce) {
            self.log(id, Change::of(phase == Phase::Updating, &then), Writer::Client, world.now);
            self.commit(id, accepted, world);
        }
        let operation = match pace {
            Pace::AtOnce => None,
            Pace::AlreadyDone => {
                let operation = world.open_operation(incoming.kind, style(id));
                world.operations.release(operation, world.now, None);
                self.all.entry(id.key()).and_modify(|resource| resource.failure = None);
                Some(operation)
            }
            Pace::Takes(duration) => Some(self.start(incoming, id, phase, then, duration, world)),
        };
        self.lease_public_addresses();
        Ok(operation.map(|operation| (operation, location)))
    }

    pub fn delete(&mut self, incoming: &Incoming, id: &ResourceId, world: &mut World) -> ServeResult {
        let Some(resource) = self.get(id) else { return Ok(Response::empty(204).into()) };
        let location = resource.location().to_owned();
        let accepted = |operation| Served::accepted(operation, &location);
        if let Some(operation) = resource.deletion() {
            return Ok(accepted(operation));
        }
        resource.check_free()?;
        self.check_unused(resource)?;
        resource.check_not_reserved(None, world.now)?;
        if matches!(id.kind, ResourceKind::AvailabilitySet | ResourceKind::StorageAccount) {
            self.log(id, Change::Delete, Writer::Client, world.now);
            self.remove(&id.key(), world);
            return Ok(Response::empty(200).into());
        }
        let then = if incoming.effect() == Effect::Whole { Then::Delete } else { Then::Nothing };
        if then == Then::Delete {
            self.log(id, Change::Delete, Writer::Client, world.now);
        }
        self.all.entry(id.key()).and_modify(|resource| resource.preempt(world));
        let duration =
            |timing: &Timing| if id.kind == ResourceKind::Vm { timing.delete } else { timing.model_write };
        Ok(accepted(self.start(incoming, id, Phase::Deleting, then, duration, world)))
    }

    /// Stops, deallocates or starts a VM.
    pub fn change_power(
        &mut self,
        incoming: &Incoming,
        id: &ResourceId,
        power: Power,
        world: &mut World,
    ) -> ServeResult {
        let vm = self.get(id).ok_or_else(|| id.not_found())?;
        vm.check_free()?;
        let location = vm.location().to_owned();
        let changes = incoming.effect() == Effect::Whole && !(power == Power::Running && vm.is_serving());
        let then = if changes { Then::SetPower(power) } else { Then::Nothing };
        if changes {
            self.log(id, Change::of(true, &then), Writer::Client, world.now);
        }
        let operation = self.start(incoming, id, Phase::Updating, then, |timing| timing.update, world);
        Ok(Served::accepted(operation, &location))
    }

    /// Queues an operation on a resource.
    fn start(
        &mut self,
        incoming: &Incoming,
        id: &ResourceId,
        phase: Phase,
        then: Then,
        duration: impl Fn(&Timing) -> Duration,
        world: &mut World,
    ) -> OperationId {
        let operation = world.open_operation(incoming.kind, style(id));
        let duration = world.random.around(world.duration(duration), world.settings.timing.spread);
        let failure = if phase == Phase::Creating && incoming.effect() != Effect::Whole {
            Some(incoming.operation_error().unwrap_or_else(ArmError::preempted))
        } else {
            incoming.operation_error().filter(|error| !error.is_preemption())
        };
        if let Some(resource) = self.all.get_mut(&id.key()) {
            let starts_at = resource.pending.last().map_or(world.now, |last| last.ends_at);
            let ends_at = time::after(starts_at, duration);
            resource.pending.push(Pending { operation, phase, ends_at, then, failure });
            let event = Event::ResourceSettles { key: id.key(), operation };
            world.schedule(time::between(world.now, ends_at), event);
        }
        self.peak_operations = self.peak_operations.max(self.operations_in_flight());
        operation
    }

    /// Ends an operation, unless a deletion has preempted it.
    pub fn settle(&mut self, key: &str, operation: OperationId, world: &mut World) {
        let Some(resource) = self.all.get_mut(key) else { return };
        let Some(index) = resource.pending.iter().position(|one| one.operation == operation) else { return };
        let Pending { then, failure, .. } = resource.pending.remove(index);
        if then == Then::Delete {
            world.operations.release(operation, world.now, None);
            return self.remove(key, world);
        }
        resource.finish(then, failure, world);
        world.operations.release(operation, world.now, resource.failure.clone());
        self.lease_public_addresses();
    }

    /// Stores a model, with the disks that it makes.
    pub(super) fn commit(&mut self, id: &ResourceId, accepted: Accepted, world: &mut World) {
        let Accepted { model, new_disks } = accepted;
        for (disk, model) in new_disks {
            self.commit(&disk, Accepted { model, new_disks: Vec::new() }, world);
        }
        if !self.all.contains_key(&id.key()) {
            let guest = (id.kind == ResourceKind::Vm).then(|| Guest::new(self.image_for(&model, world)));
            let resource = Resource::new(id, guest, world);
            self.record_creation(&resource, &model);
            self.all.insert(id.key(), resource);
        }
        let Some(resource) = self.all.get_mut(&id.key()) else { return };
        let uses = references(id.kind, &model);
        let before = std::mem::replace(&mut resource.uses, uses.clone());
        resource.model = model;
        resource.revision += 1;
        for key in before.iter().filter(|key| !uses.contains(key)) {
            self.relink(key, None, world);
        }
        for key in uses.iter().filter(|key| !before.contains(key)) {
            self.relink(key, Some(id), world);
        }
    }

    /// Takes a resource away, and with a VM whatever has the `deleteOption` for it.
    pub(super) fn remove(&mut self, key: &str, world: &mut World) {
        let Some(mut resource) = self.all.remove(key) else { return };
        resource.preempt(world);
        self.record_deletion(&resource, world.now);
        world.guests.record_deletion(&resource.unique_id, world.now);
        let holder = world.settings.standalone.nic_reserved_after_delete.then_some(&resource.id);
        for used in &resource.uses {
            self.relink(used, holder, world);
        }
        if resource.id.kind == ResourceKind::Vm {
            for dependent in vm::deleted_with(&resource.model) {
                self.remove(&dependent, world);
            }
        }
        self.lease_public_addresses();
    }

    /// Notes that a resource has gained or lost a user. A back reference is part of what its etag covers.
    fn relink(&mut self, key: &str, holder: Option<&ResourceId>, world: &World) {
        let Some(resource) = self.all.get_mut(key) else { return };
        resource.revision += 1;
        if resource.id.kind == ResourceKind::Nic
            && let Some(vm) = holder
        {
            // 180 s, where a create takes the recorded 160.
            let until = time::after(world.now, world.duration(|timing| timing.create * 9 / 8));
            resource.reserved = Some((vm.key(), until));
        }
    }
}

impl Resource {
    fn new(id: &ResourceId, guest: Option<Guest>, world: &mut World) -> Self {
        Self {
            id: id.clone(),
            unique_id: world.random.uuid(),
            model: Value::Null,
            uses: Vec::new(),
            revision: 0,
            created_at: world.now,
            settled_at: world.now,
            pending: Vec::new(),
            failure: None,
            guest,
            reserved: None,
        }
    }

    fn preempt(&mut self, world: &mut World) {
        for pending in self.pending.drain(..) {
            world.operations.release(pending.operation, world.now, Some(ArmError::preempted()));
        }
    }

    pub(super) fn finish(&mut self, then: Then, failure: Option<ArmError>, world: &World) {
        match (then, &mut self.guest) {
            (Then::Boot(size), Some(guest)) => guest.boot(size, &self.model, world),
            (Then::SetPower(power), Some(guest)) => guest.set_power(power, &self.model, world),
            _ => {}
        }
        self.failure = failure.or_else(|| self.guest.as_ref()?.failure(&self.id.name));
        self.settled_at = world.now;
        // Recorded: the network provider's etag moves again when the operation ends.
        self.revision += u64::from(self.id.kind.is_network());
    }
}

fn style(id: &ResourceId) -> Style {
    match id.kind {
        ResourceKind::Vm | ResourceKind::AvailabilitySet => Style::Compute,
        ResourceKind::Disk => Style::Disk,
        ResourceKind::Nic | ResourceKind::PublicIp | ResourceKind::SecurityGroup => Style::Network,
        ResourceKind::StorageAccount => Style::Storage { account: id.key() },
    }
}

fn pace(
    by: CallKind,
    kind: ResourceKind,
    previous: Option<&Resource>,
    model: &Value,
    then: &Then,
    world: &World,
) -> Pace {
    let only_tags = previous.is_some_and(|previous| {
        previous.failure.is_none() && same(&previous.model["properties"], &model["properties"])
    });
    match (kind, previous) {
        (ResourceKind::Vm, Some(_)) if *then == Then::Nothing => BRIEFLY,
        (ResourceKind::Vm, Some(vm)) if vm.has_booted() => Pace::Takes(|timing| timing.reimage),
        (ResourceKind::Vm, _) => Pace::Takes(|timing| timing.create),
        (ResourceKind::AvailabilitySet, _) => Pace::AtOnce,
        (ResourceKind::StorageAccount, Some(account)) if account.failure.is_none() => Pace::AtOnce,
        (ResourceKind::StorageAccount | ResourceKind::Disk, _) => BRIEFLY,
        _ if by == CallKind::Patch(kind) => Pace::AtOnce,
        (ResourceKind::Nic, None) if world.settings.standalone.new_nic_has_operation => Pace::AlreadyDone,
        (ResourceKind::Nic, None) => Pace::AtOnce,
        _ if only_tags => Pace::AlreadyDone,
        _ => BRIEFLY,
    }
}

/// Kinds without an etag ignore both `If-Match` and `If-None-Match`.
fn honours_preconditions(incoming: &Incoming, kind: ResourceKind, world: &World) -> bool {
    let network_honours = incoming.request.header("if-match").is_some()
        || world.settings.standalone.network_honours_if_none_match;
    kind == ResourceKind::Vm || kind.is_network() && network_honours
}
