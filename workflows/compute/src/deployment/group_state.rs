//! The facts about a group that Azure does not keep. They outlive a run, so that the next run can finish its work.

use std::collections::BTreeMap;

use rollset_spec::{CarriedOver, ResourceKey};
use serde::{Deserialize, Serialize};

use crate::run::RunId;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct GroupState {
    /// The storage account. Only the VMs refer to an adopted account, and they are deleted before it is.
    pub storage: Option<ResourceKey>,
    /// A record for each VM, by number, from the VM's first write until it and its resources have been deleted.
    pub machines: BTreeMap<u32, VmRecord>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct VmRecord {
    /// A run whose model has the password and custom data that the VM was made with.
    pub made_from: Option<RunId>,
    /// Whether the VM has been created or changed, and not seen healthy since.
    #[serde(rename = "is_unproven")]
    pub is_unverified: bool,
    /// Whether rollset deallocated the VM for a change, and so must start it again.
    #[serde(rename = "is_parked")]
    pub is_deallocated_by_us: bool,
    /// Whether a failed update has been tried again, and not seen to succeed. A try that is preempted hides the
    /// failure without mending it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_retrying_update: bool,
    #[serde(rename = "vacancy")]
    pub pending_replacement: Option<PendingReplacement>,
}

/// Stored before a VM is deleted or created, and kept until a VM of that number exists again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct PendingReplacement {
    /// The OS disk, if it is to be deleted whenever it is found without its VM.
    pub os_disk: Option<ResourceKey>,
    /// The settings that the new VM inherits, if the VM is being replaced.
    #[serde(rename = "heirloom")]
    pub carried_over: Option<CarriedOver>,
}

impl GroupState {
    pub fn models(&self) -> impl Iterator<Item = &RunId> {
        self.machines.values().filter_map(|machine| machine.made_from.as_ref())
    }

    pub fn machine(&mut self, number: u32) -> &mut VmRecord {
        self.machines.entry(number).or_default()
    }
}

impl VmRecord {
    pub fn is_being_replaced(&self) -> bool {
        self.pending_replacement.as_ref().is_some_and(|pending| pending.carried_over.is_some())
    }
}
