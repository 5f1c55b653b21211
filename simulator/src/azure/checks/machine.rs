//! One view of a Uniform instance, a Flexible set's VM and a standalone VM, and how each is found.

use serde_json::Value;

use super::not_found;
use crate::azure::Azure;
use crate::azure::error::ArmError;
use crate::azure::id::SetKey;
use crate::azure::instance::{Instance, Work};
use crate::azure::intervention::InterventionError;
use crate::azure::model;
use crate::azure::set::ScaleSet;
use crate::json;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    /// An instance of a Uniform set.
    Instance,
    /// An ordinary VM, in a Flexible set or in none.
    Vm,
}

#[derive(Debug)]
pub(crate) struct Machine {
    pub id: String,
    pub vm_id: String,
    pub location: String,
    pub placement: Placement,
    pub is_windows: bool,
    pub has_boot_diagnostics: bool,
    /// Whether Azure is replacing or deleting its OS disk.
    pub is_losing_disk: bool,
}

impl Machine {
    /// An ordinary VM that keeps its disk, with the VM profile `profile`.
    pub fn new(id: String, vm_id: &str, location: &str, profile: &Value) -> Self {
        Self {
            id,
            vm_id: vm_id.to_owned(),
            location: location.to_owned(),
            placement: Placement::Vm,
            is_windows: model::is_windows(profile),
            has_boot_diagnostics: json::at(profile, "/diagnosticsProfile/bootDiagnostics/enabled") == true,
            is_losing_disk: false,
        }
    }
}

impl ScaleSet {
    /// The id at which an instance has its detail.
    pub(super) fn machine_id(&self, instance: &Instance) -> String {
        if self.is_flexible() {
            self.id.sibling("Microsoft.Compute/virtualMachines", &instance.name)
        } else {
            format!("{}/virtualMachines/{}", self.id, instance.id)
        }
    }

    fn machine(&self, instance: &Instance) -> Machine {
        let work = instance.jobs.front().map(|job| &job.work);
        Machine {
            placement: if self.is_flexible() { Placement::Vm } else { Placement::Instance },
            is_losing_disk: matches!(work, Some(Work::Reimage(_) | Work::Replace(..) | Work::Delete)),
            ..Machine::new(
                self.machine_id(instance),
                &instance.vm_id,
                self.model.location(),
                &instance.model.profile,
            )
        }
    }
}

impl Azure {
    pub(super) fn uniform_set(&self, id: &str, operation: &str) -> Result<&ScaleSet, ArmError> {
        let set = self.sets.get(&SetKey::new(id)).ok_or_else(|| not_found(id))?;
        if set.is_flexible() { Err(ArmError::uniform_only(operation)) } else { Ok(set) }
    }

    /// The Uniform instance or the VM with this ARM id.
    pub(super) fn machine(&self, id: &str) -> Result<Machine, ArmError> {
        let key = id.to_lowercase();
        let (parent, name) = key.rsplit_once("/virtualmachines/").ok_or_else(|| not_found(id))?;
        if parent.contains("/virtualmachinescalesets/") {
            let set = self.uniform_set(parent, "VirtualMachineScaleSets.virtualMachines")?;
            return Ok(set.machine(set.instance(name)?));
        }
        let flexible = self.sets.values().filter(|set| set.is_flexible());
        let mut namesakes = flexible.filter_map(|set| Some(set.machine(set.find(name)?)));
        let found =
            self.standalone.machine(&key).or_else(|| namesakes.find(|vm| vm.id.eq_ignore_ascii_case(id)));
        found.ok_or_else(|| not_found(id))
    }

    /// The `vmId` of what an intervention names: an instance id in `set`, or else an ARM id or a name.
    pub(super) fn named_guest(&self, set: Option<&str>, instance: &str) -> Result<String, InterventionError> {
        let missing = || InterventionError::NoSuchInstance(instance.to_owned());
        if let Some(id) = set {
            let set =
                self.sets.get(&SetKey::new(id)).ok_or_else(|| InterventionError::NoSuchSet(id.to_owned()))?;
            return Ok(set.find(instance).filter(|found| !found.surplus).ok_or_else(missing)?.vm_id.clone());
        }
        let mut named = self.world.guests.all().filter(|guest| {
            let names = [&guest.identity.id, &guest.identity.name];
            guest.deleted_at.is_none() && names.iter().any(|name| name.eq_ignore_ascii_case(instance))
        });
        match (named.next(), named.next()) {
            (Some(only), None) => Ok(only.vm_id.clone()),
            (Some(_), Some(_)) => {
                Err(InterventionError::Refused(format!("several VMs are named {instance}")))
            }
            (None, _) => Err(missing()),
        }
    }
}
