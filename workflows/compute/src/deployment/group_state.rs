//! What Azure cannot say of a group. It outlives any run, so that the next goes on from where the last stopped.

use std::collections::BTreeMap;

use rollset_spec::{CarriedOver, ResourceKey};
use serde::{Deserialize, Serialize};

use crate::run::RunId;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct GroupState {
    /// The storage account. Only the VMs name an adopted one, and they are deleted before it.
    pub(crate) storage: Option<ResourceKey>,
    /// From the first write for a VM of this number, until all that was to go with it has gone.
    pub(crate) machines: BTreeMap<u32, Machine>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Machine {
    /// A run whose model has the password and custom data that the VM was made with.
    pub made_from: Option<RunId>,
    /// It has been made or changed, and not seen healthy since.
    #[serde(rename = "is_unproven")]
    pub is_unverified: bool,
    /// It was deallocated for a change, and not by a person, so it is to be started again.
    #[serde(rename = "is_parked")]
    pub is_deallocated_by_us: bool,
    #[serde(rename = "vacancy")]
    pub pending_replacement: Option<PendingReplacement>,
}

/// Noted before a VM is deleted or created, and kept until one stands there again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct PendingReplacement {
    /// The OS disk, if it is to be deleted whenever it is found without its VM.
    pub os_disk: Option<ResourceKey>,
    /// Present if the VM is being replaced.
    #[serde(rename = "heirloom")]
    pub carried_over: Option<CarriedOver>,
}

impl GroupState {
    pub(crate) fn models(&self) -> impl Iterator<Item = &RunId> {
        self.machines.values().filter_map(|machine| machine.made_from.as_ref())
    }

    pub(crate) fn machine(&mut self, number: u32) -> &mut Machine {
        self.machines.entry(number).or_default()
    }
}

impl Machine {
    pub fn is_being_replaced(&self) -> bool {
        self.pending_replacement.as_ref().is_some_and(|pending| pending.carried_over.is_some())
    }
}
