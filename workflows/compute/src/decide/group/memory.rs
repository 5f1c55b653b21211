//! What Azure cannot say of a group. It outlives any run, so that the next goes on from where the last stopped.

use std::collections::BTreeMap;

use rollset_spec::{CarriedOver, ResourceKey};
use serde::{Deserialize, Serialize};

use crate::RunId;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Memory {
    /// The storage account. Only the VMs name an adopted one, and they are deleted before it.
    pub(super) storage: Option<ResourceKey>,
    /// From the first write for a VM of this number, until all that was to go with it has gone.
    pub(super) machines: BTreeMap<u32, Machine>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Machine {
    /// A run whose model has the password and custom data that the VM was made with.
    pub made_from: Option<RunId>,
    /// It has been made or changed, and not seen healthy since.
    pub is_unproven: bool,
    /// It was deallocated for a change, and not by a person, so it is to be started again.
    pub is_parked: bool,
    pub vacancy: Option<Vacancy>,
}

/// Noted before a VM is deleted or created, and kept until one stands there again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Vacancy {
    /// The OS disk, if it is to be deleted whenever it is found without its VM.
    pub os_disk: Option<ResourceKey>,
    /// Present if the VM is being replaced.
    pub heirloom: Option<CarriedOver>,
}

impl Memory {
    pub(crate) fn models(&self) -> impl Iterator<Item = &RunId> {
        self.machines.values().filter_map(|machine| machine.made_from.as_ref())
    }

    pub(super) fn machine(&mut self, number: u32) -> &mut Machine {
        self.machines.entry(number).or_default()
    }
}
