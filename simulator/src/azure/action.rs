//! `manualupgrade`, `reimage` and `reimageall`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::ServeResult;
use super::call::Action;
use super::error::ArmError;
use super::fault::{Effect, Fault};
use super::instance::{Origin, Reimage, Slot, Work};
use super::route::Incoming;
use super::set::ScaleSet;
use super::truth::{Disruption, Named};
use super::world::World;
use crate::settings::{FlexibleReimage, ProtectedInstances};

/// The instances that a call is about, and how it chose them.
enum Selection {
    /// No ids, or `*`.
    All,
    /// Listed in a call on the set.
    Listed(BTreeSet<Slot>),
    /// The call is on the instance itself, where protection does not apply.
    Direct(Slot),
}

impl ScaleSet {
    pub(super) fn act(
        &mut self,
        incoming: &Incoming,
        action: Action,
        instance: Option<&str>,
        world: &mut World,
    ) -> ServeResult {
        self.check_not_deleting()?;
        let body = incoming.body()?;
        let vm_only = world.settings.unconfirmed.flexible_reimage == FlexibleReimage::VmOnly;
        if self.is_flexible() && action == Action::ReimageAll {
            return Err(ArmError::uniform_only("reimageall"));
        }
        if self.is_flexible() && action == Action::Reimage && vm_only && instance.is_none() {
            return Err(ArmError::uniform_only("reimage"));
        }
        let is_call_on_vm = self.is_flexible() && instance.is_some();
        if is_call_on_vm
            && world.settings.unconfirmed.vm_reimage_needs_os_profile
            && body["osProfile"].is_null()
            && self.vm_model.as_ref().is_some_and(|model| !model.has_ephemeral_disk())
        {
            return Err(ArmError::required("osProfile"));
        }
        let selection = match instance {
            Some(id) => Selection::Direct(self.active_slot(id)?),
            None => self.select(action, &body["instanceIds"])?,
        };
        let (slots, when_protected) = match &selection {
            Selection::All => (self.active().map(|one| one.slot).collect(), ProtectedInstances::Skip),
            Selection::Listed(slots) => (slots.clone(), world.settings.unconfirmed.protected),
            Selection::Direct(slot) => (BTreeSet::from([*slot]), ProtectedInstances::Proceed),
        };
        let named: Vec<_> = slots.iter().map(|slot| Named::of(&self.instances[slot], world.now)).collect();
        if when_protected == ProtectedInstances::Refuse
            && let Some(protected) = named.iter().find(|instance| instance.protected)
        {
            let id = &protected.instance_id;
            let message = format!("Instance {id} is protected from scale set actions.");
            return Err(ArmError::not_allowed(message).on(id));
        }

        let down_before = self.down(world.now);
        let operation = world.start_operation(incoming.kind);
        for (slot, instance) in slots.iter().zip(&named) {
            let skipped = instance.protected && when_protected == ProtectedInstances::Skip;
            let work = match action {
                _ if skipped || incoming.effect() != Effect::Whole => None,
                _ if let Some(Fault::FailInstances { code }) = &incoming.fault => {
                    Some(Work::Fail(ArmError::new(500, code, "An internal error occurred.")))
                }
                Action::ManualUpgrade => self.vm_model.clone().map(Work::Update),
                Action::Reimage | Action::ReimageAll => Some(Work::Reimage(Box::new(Reimage {
                    exact_version: body["exactVersion"].as_str().map(str::to_owned),
                    wipe_data: action == Action::ReimageAll,
                    updates_ephemeral: is_call_on_vm || body["forceUpdateOSDiskForEphemeral"] == true,
                    os_profile: body.get("osProfile").cloned(),
                }))),
            };
            if let Some(work) = work {
                self.enqueue(*slot, work, Some(operation), world);
            }
        }
        if action == Action::ManualUpgrade {
            self.move_etag(world);
        }
        self.update_peak(world.now);
        self.disruptions.push(Disruption {
            time: world.now,
            action,
            named_none: matches!(selection, Selection::All),
            instances: named,
            down_before,
            down_after: self.down(world.now),
            total: self.active().filter(|instance| !instance.is_stopped()).count(),
        });
        Ok(self.accepted(operation, slots.len()))
    }

    fn select(&self, action: Action, ids: &Value) -> Result<Selection, ArmError> {
        let malformed = || ArmError::invalid("instanceIds", "instanceIds must be an array of strings.");
        let ids = match ids {
            Value::Null => &[][..],
            Value::Array(ids) => ids,
            _ => return Err(malformed()),
        };
        match ids {
            [] if action == Action::ManualUpgrade => Err(ArmError::required("instanceIds")),
            // What an empty list does is not documented, so it gets the reading that hurts most.
            [] => Ok(Selection::All),
            [id] if id == "*" => Ok(Selection::All),
            ids => {
                let slots = ids.iter().map(|id| self.active_slot(id.as_str().ok_or_else(malformed)?));
                Ok(Selection::Listed(slots.collect::<Result<_, _>>()?))
            }
        }
    }

    pub(super) fn active_slot(&self, id: &str) -> Result<Slot, ArmError> {
        let message =
            format!("The provided instanceId {id} is not an active Virtual Machine Scale Set VM instanceId.");
        let outsider = self.find(id).filter(|vm| vm.origin != Origin::Profile).map(|vm| vm.slot);
        self.find_active(id).or(outsider).ok_or_else(|| ArmError::invalid("instanceIds", message))
    }
}
