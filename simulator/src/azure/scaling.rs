//! Deleting instances by id, and autoscale settings.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::error::ArmError;
use super::fault::Effect;
use super::id::{Scope, SetId};
use super::route::Incoming;
use super::set::ScaleSet;
use super::world::{Event, World};
use super::{Azure, ServeResult, Served, found};

/// Autoscale runs every 30 to 60 s.
const AUTOSCALE_INTERVAL: Duration = Duration::from_secs(45);

impl ScaleSet {
    /// `POST delete`. Protection does not shield an instance from it.
    pub(super) fn delete_instances(&mut self, incoming: &Incoming, world: &mut World) -> ServeResult {
        self.check_not_deleting()?;
        let body = incoming.body()?;
        let ids = body["instanceIds"].as_array().ok_or_else(|| ArmError::required("instanceIds"))?;
        let slots: BTreeSet<_> = match &ids[..] {
            [all] if all == "*" => self.active().map(|instance| instance.slot).collect(),
            ids => ids
                .iter()
                .map(|id| self.active_slot(id.as_str().unwrap_or_default()))
                .collect::<Result<_, _>>()?,
        };
        let operation = world.start_operation(incoming.kind);
        if incoming.effect() == Effect::Whole {
            for slot in &slots {
                self.delete_instance(*slot, Some(operation), world);
            }
            if !self.is_flexible() || world.settings.unconfirmed.flexible_delete_lowers_capacity {
                self.model.set_capacity(self.model.capacity().saturating_sub(slots.len()));
            }
            self.move_etag(world);
        }
        Ok(self.accepted(operation, slots.len()))
    }

    /// Has autoscale look at the set, if its capacity is above the setting's maximum.
    pub(super) fn schedule_autoscale(&self, world: &mut World) {
        if self.autoscale_maximum.is_some_and(|maximum| self.model.capacity() > maximum) {
            world.schedule(world.settings.scaled(AUTOSCALE_INTERVAL), Event::AutoscaleRuns(self.key.clone()));
        }
    }

    pub(super) fn run_autoscale(&mut self, world: &mut World) {
        if let Some(maximum) =
            self.autoscale_maximum.filter(|it| self.model.capacity() > *it && !self.is_deleting())
        {
            self.scale_to(maximum, world);
        }
    }

    /// Sets the capacity as autoscale does, with no operation that a client could see.
    pub(super) fn scale_to(&mut self, capacity: usize, world: &mut World) {
        self.model.set_capacity(capacity);
        self.move_etag(world);
        self.reach_capacity(None, world);
    }

    fn autoscale_setting(&self) -> Option<Value> {
        let SetId { subscription, group, name } = &self.id;
        let capacity =
            json!({ "minimum": "0", "maximum": self.autoscale_maximum?.to_string(), "default": "0" });
        Some(json!({
            "id": format!("/subscriptions/{subscription}/resourceGroups/{group}/providers/microsoft.insights/autoscalesettings/{name}"),
            "name": name,
            "type": "Microsoft.Insights/autoscaleSettings",
            "location": self.model.location(),
            "tags": {},
            "properties": {
                "profiles": [{ "name": "default", "capacity": capacity, "rules": [] }],
                "enabled": true,
                "name": name,
                "targetResourceUri": self.id.to_string(),
            },
        }))
    }
}

impl Azure {
    pub(super) fn list_autoscale_settings(&self, scope: &Scope) -> Served {
        let sets = self.sets.values().filter(|set| scope.contains(&set.id));
        found(&json!({ "value": sets.filter_map(ScaleSet::autoscale_setting).collect::<Vec<_>>() }))
    }
}
