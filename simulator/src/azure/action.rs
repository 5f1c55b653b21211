//! `manualupgrade`, `reimage` and `reimageall`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::ServeResult;
use super::call::Action;
use super::error::ArmError;
use super::fault::Effect;
use super::instance::{Slot, Work};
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
        self.check_mode_allows(action, instance.is_some(), world)?;
        let selection = match instance {
            Some(id) => Selection::Direct(self.active_slot(id)?),
            None => self.select(action, &body["instanceIds"])?,
        };
        let (slots, when_protected) = match &selection {
            Selection::All => (self.active().map(|(slot, _)| slot).collect(), ProtectedInstances::Skip),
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
                Action::ManualUpgrade => self.vm_model.clone().map(Work::Update),
                Action::Reimage | Action::ReimageAll => Some(Work::Reimage {
                    exact_version: body["exactVersion"].as_str().map(str::to_owned),
                    wipe_data: action == Action::ReimageAll,
                }),
            };
            if let Some(work) = work {
                self.enqueue(*slot, work, Some(operation), world);
            }
        }
        if action == Action::ManualUpgrade {
            self.note_activity(world);
        }
        self.note_peak(world.now);
        self.disruptions.push(Disruption {
            time: world.now,
            action,
            named_none: matches!(selection, Selection::All),
            instances: named,
            down_before,
            down_after: self.down(world.now),
            total: self.active().filter(|(_, instance)| !instance.is_stopped()).count(),
        });
        Ok(self.accepted(operation, slots.len()))
    }

    fn check_mode_allows(&self, action: Action, direct: bool, world: &World) -> Result<(), ArmError> {
        let vm_only = world.settings.unconfirmed.flexible_reimage == FlexibleReimage::VmOnly;
        match action {
            Action::ReimageAll if self.is_flexible() => Err(ArmError::uniform_only("reimageall")),
            Action::Reimage if self.is_flexible() && vm_only && !direct => {
                Err(ArmError::uniform_only("reimage"))
            }
            _ => Ok(()),
        }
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
            ids => ids
                .iter()
                .map(|id| self.active_slot(id.as_str().ok_or_else(malformed)?))
                .collect::<Result<_, _>>()
                .map(Selection::Listed),
        }
    }

    fn active_slot(&self, id: &str) -> Result<Slot, ArmError> {
        self.find_active(id).ok_or_else(|| {
            let message = format!(
                "The provided instanceId {id} is not an active Virtual Machine Scale Set VM instanceId."
            );
            ArmError::invalid("instanceIds", message)
        })
    }
}
