//! PUT, PATCH and DELETE of a scale set.

use serde_json::Value;

use super::call::CallKind;
use super::error::{ArmError, Checked};
use super::fault::{Effect, allocation_failed};
use super::id::SetId;
use super::instance::{Instance, Work};
use super::model::{self, Model};
use super::operation::OperationId;
use super::route::Incoming;
use super::set::{Phase, ScaleSet};
use super::world::{Event, World};
use super::{Azure, ServeResult, Served, render};
use crate::http::Response;
use crate::json;

impl Azure {
    pub(super) fn put(&mut self, incoming: &Incoming, id: &SetId) -> ServeResult {
        let body = incoming.body()?;
        if let Some(set) = self.sets.get_mut(&id.key()) {
            return set.update(incoming, body, &mut self.world);
        }
        check_etag(incoming, None)?;
        let world = &mut self.world;
        let model = Model::accept(body, None, world)?;
        world.check_image(model.profile(), model.location())?;
        let operation = world.start_operation(incoming.kind);
        let mut set = ScaleSet::new(id.clone(), model, operation, world);
        // A create that fails still leaves the set behind.
        if incoming.effect() == Effect::Whole {
            set.reach_capacity(Some(operation), world);
            set.update_peak(world.now);
        }
        let served = set.written(201, operation, world);
        self.sets.insert(set.key.clone(), set);
        Ok(served)
    }

    pub(super) fn delete(&mut self, incoming: &Incoming, id: &SetId) -> ServeResult {
        let Some(set) = self.sets.get_mut(&id.key()) else { return Ok(Response::empty(204).into()) };
        if set.is_upgrading() {
            return Err(ArmError::not_allowed(
                "Operation 'delete' is not allowed while a Rolling Upgrade is in progress. Cancel it first.",
            ));
        }
        let world = &mut self.world;
        if set.is_deleting() {
            return Ok(set.accepted(set.last_write.0, 0));
        }
        let operation = world.start_operation(incoming.kind);
        let slots: Vec<_> = set.instances.keys().copied().collect();
        if incoming.effect() == Effect::Whole {
            set.last_write = (operation, Phase::Deleting);
            for slot in &slots {
                set.delete_instance(*slot, None, world);
            }
            world.operations.hold(operation);
            let slowest = world.duration(|timing| timing.delete.mul_f64(1.0 + timing.spread.clamp(0.0, 1.0)));
            world.schedule(slowest, Event::SetDeleted(set.key.clone()));
        }
        Ok(set.accepted(operation, slots.len()))
    }
}

impl ScaleSet {
    pub(super) fn patch(&mut self, incoming: &Incoming, world: &mut World) -> ServeResult {
        let patch = incoming.body()?;
        model::check_patch(&patch)?;
        let mut body = self.model.json().clone();
        if world.settings.unconfirmed.partial_storage_patch_harms {
            model::mishandle_partial_storage(&mut body, &patch)?;
        }
        model::merge(&mut body, &patch);
        self.update(incoming, body, world)
    }

    fn update(&mut self, incoming: &Incoming, body: Value, world: &mut World) -> ServeResult {
        check_etag(incoming, Some(&self.etag()))?;
        // As sent, not as merged: a set whose version has been deleted can still be changed in other ways.
        world.check_image(json::at(&incoming.body()?, model::PROFILE), self.model.location())?;
        let operation = self.write(body, incoming.kind, incoming.effect(), world)?;
        Ok(self.written(200, operation, world))
    }

    /// Writes the model, then scales and upgrades as it demands.
    pub(super) fn write(
        &mut self,
        body: Value,
        by: CallKind,
        effect: Effect,
        world: &mut World,
    ) -> Result<OperationId, ArmError> {
        self.check_not_deleting()?;
        let model = Model::accept(body, Some(&self.model), world)?;
        let operation = world.start_operation(by);
        self.last_write = (operation, Phase::Updating);
        if effect != Effect::None {
            self.replace_model(model, world);
        }
        if effect == Effect::PartOfScaleOut {
            let before: Vec<_> = self.instances.keys().copied().collect();
            self.scale_out(
                self.model.capacity().saturating_sub(self.active().count()).min(2),
                Some(operation),
                world,
            );
            let is_new = |it: &&Instance| !it.surplus && !before.contains(&it.slot);
            if let Some(slot) = self.instances.values().rfind(is_new).map(|instance| instance.slot) {
                self.enqueue(slot, Work::Fail(allocation_failed()), Some(operation), world);
            }
        } else if effect == Effect::Whole {
            self.reach_capacity(Some(operation), world);
            self.schedule_autoscale(world);
            self.follow_upgrade_policy(operation, world);
            self.update_peak(world.now);
            self.instances.keys().for_each(|slot| self.schedule_repair(*slot, world));
            if world.settings.unconfirmed.failed_instance_fails_write {
                world.operations.hold(operation);
                world.operations.release(operation, world.now, self.standing_failure());
            }
        }
        Ok(operation)
    }

    /// The error of an instance that has failed, and that nothing is working on.
    fn standing_failure(&self) -> Option<ArmError> {
        let mut idle = self.active().filter(|instance| instance.jobs.is_empty());
        idle.find_map(|instance| Some(instance.failure.as_ref()?.error.clone().on(&instance.id)))
    }

    pub(super) fn check_not_deleting(&self) -> Checked {
        if self.is_deleting() {
            return Err(ArmError::not_allowed("The Virtual Machine Scale Set is marked for deletion."));
        }
        Ok(())
    }

    fn written(&self, status: u16, operation: OperationId, world: &mut World) -> Served {
        let response =
            Response::of(status, &render::set(self, false, world)).with_header("etag", self.etag());
        let busy = self.instances.values().filter(|instance| !instance.jobs.is_empty()).count();
        Served { response, ..self.accepted(operation, busy) }
    }

    /// The 202 that starts `operation` on that many instances.
    pub(super) fn accepted(&self, operation: OperationId, instances: usize) -> Served {
        Served { instances, ..Served::accepted(operation, self.model.location()) }
    }
}

/// Checks the call's preconditions against the etag of the resource, if that exists.
pub(super) fn check_etag(incoming: &Incoming, etag: Option<&str>) -> Checked {
    let matches = |header| {
        let wanted = incoming.request.header(header)?;
        Some(etag.is_some_and(|etag| wanted == "*" || wanted == etag))
    };
    if matches("if-match") == Some(false) || matches("if-none-match") == Some(true) {
        let message = "The condition given by the If-Match or If-None-Match header is not met.";
        return Err(ArmError::new(412, "PreconditionFailed", message));
    }
    Ok(())
}
