//! Listing and finding scale sets, their instances and VMs.

use super::error::ArmError;
use super::id::{Scope, SetKey};
use super::instance::Instance;
use super::page::page;
use super::route::Incoming;
use super::set::ScaleSet;
use super::standalone::{Resource, ResourceKind};
use super::world::World;
use super::{Azure, ServeResult, Served, render};

enum Vm<'a> {
    Standalone(&'a Resource),
    Member(&'a ScaleSet, &'a Instance),
}

impl Azure {
    pub(super) fn list_subscriptions(&mut self, incoming: &Incoming) -> Served {
        let ids: std::collections::BTreeSet<_> =
            self.sets.values().map(|set| set.id.subscription.to_lowercase()).collect();
        page(
            incoming,
            ids.into_iter().map(|id| (id.clone(), id)),
            &mut self.world,
            |id, _| serde_json::json!({ "id": format!("/subscriptions/{id}"), "subscriptionId": id, "state": "Enabled" }),
        )
    }

    pub(super) fn list_sets(&mut self, incoming: &Incoming, scope: &Scope) -> Served {
        let sets = self.sets.values().filter(|set| scope.contains(&set.id));
        let sets = sets.map(|set| (set.key.as_str().to_owned(), set));
        page(incoming, sets, &mut self.world, |set, world| {
            let mut body = render::set(set, false, world);
            if scope.group.is_none() {
                render::upper_case_id(&mut body, "/id");
            }
            body
        })
    }

    /// Standalone VMs, and those of Flexible sets. Those of Uniform sets are not ordinary VMs.
    pub(super) fn list_vms(&mut self, incoming: &Incoming, scope: &Scope) -> ServeResult {
        let only = incoming.query("$filter").map(|filter| filtered_set(&filter)).transpose()?;
        let with_view = incoming.expands("instanceView");
        if with_view && only.is_none() {
            let message = "$expand=instanceView needs a $filter on 'virtualMachineScaleSet/id'.";
            return Err(ArmError::bad_request(message));
        }
        let sets = self.sets.values().filter(|set| {
            set.is_flexible() && scope.contains(&set.id) && only.as_ref().is_none_or(|only| *only == set.key)
        });
        let mut vms = Vec::new();
        if only.is_none() {
            let standalone = self.standalone.within(scope, ResourceKind::Vm);
            vms.extend(standalone.map(|(key, vm)| (key, Vm::Standalone(vm))));
        }
        for set in sets {
            let key = |slot| format!("{} {slot:08}", set.key.as_str());
            vms.extend(set.instances.iter().map(|(slot, vm)| (key(slot), Vm::Member(set, vm))));
        }
        vms.sort_by(|(one, _), (other, _)| one.cmp(other));
        Ok(page(incoming, vms.into_iter(), &mut self.world, |vm, world| match vm {
            Vm::Standalone(vm) => self.standalone.render(vm, world),
            Vm::Member(set, vm) => render::vm(set, vm, with_view, world),
        }))
    }
}

/// The set in `'virtualMachineScaleSet/id' eq '<id>'`.
fn filtered_set(filter: &str) -> Result<SetKey, ArmError> {
    let id = filter.strip_prefix("'virtualMachineScaleSet/id' eq '").and_then(|rest| rest.strip_suffix('\''));
    id.map(SetKey::new).ok_or_else(unsupported_filter)
}

fn unsupported_filter() -> ArmError {
    ArmError::invalid("$filter", "The filter is not supported.")
}

impl ScaleSet {
    pub(super) fn list_instances(&self, incoming: &Incoming, world: &mut World) -> ServeResult {
        let latest = match incoming.query("$filter").as_deref() {
            None | Some("") => None,
            Some("properties/latestModelApplied eq true") => Some(true),
            Some("properties/latestModelApplied eq false") => Some(false),
            Some(_) => return Err(unsupported_filter()),
        };
        let with_view = incoming.expands("instanceView");
        if self.is_flexible() && (with_view || latest.is_some()) {
            return Err(ArmError::uniform_only("VirtualMachineScaleSets.virtualMachines.GET"));
        }
        let mut instances: Vec<_> = self.instances.values().collect();
        if let Some(latest) = latest {
            instances.retain(|instance| self.is_latest(&instance.model, world) == latest);
        }
        let instances = instances.into_iter().map(|instance| (format!("{:08}", instance.slot), instance));
        let views_only = incoming.query("$select").is_some_and(|select| select.starts_with("instanceView"));
        Ok(page(incoming, instances, world, |instance, world| {
            if self.is_flexible() {
                render::member(self, instance)
            } else if views_only {
                render::instance_status(self, instance, with_view, world)
            } else {
                render::instance(self, instance, with_view, world)
            }
        }))
    }

    pub(super) fn instance(&self, id: &str) -> Result<&Instance, ArmError> {
        if !self.is_flexible() && id.parse::<u64>().is_err() {
            let message = "Virtual Machine Scale Set VM instanceId must be a number.";
            return Err(ArmError::invalid("instanceId", message));
        }
        self.find(id).ok_or_else(ArmError::no_entity)
    }
}
