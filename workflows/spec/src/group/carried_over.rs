//! The settings and attachments that are carried over from a deleted VM to its replacement.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::resource::{assign_luns, writable};
use super::{Inventory, ResourceKey, ResourceKind, fields};
use crate::field::{Field, Tracking};
use crate::plan::merge;
use crate::{Live, Model, ScaleSetId, Update, json};

/// What a VM's replacement inherits: its tags, identities, NICs, data disks, and security and placement settings,
/// whoever set them. A stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CarriedOver(Value);

impl CarriedOver {
    /// Reads the settings from a VM that is about to be deleted.
    pub fn of(vm: &Live) -> Self {
        let vm = writable(ResourceKind::Vm, vm);
        let mut kept = json::object();
        json::copy(&vm, &mut kept, inherited().map(|field| field.path).chain(UNMANAGED));
        for disk in json::items_mut(&mut kept, fields::DATA_DISKS.path) {
            let mut attached = json!({ "createOption": "Attach" });
            let paths = ["caching", "lun", "managedDisk.id", "name", "vhd", "writeAcceleratorEnabled"];
            json::copy(disk, &mut attached, paths);
            *disk = attached;
        }
        Self(kept)
    }

    /// Drops the disks and NICs that have since been deleted, because no VM could be created with them. The
    /// inventory covers only the group's resource group, so attachments from elsewhere are kept.
    #[must_use]
    pub fn without_deleted(&self, inventory: &Inventory, group: &ScaleSetId) -> Self {
        let mut kept = self.0.clone();
        for (list, path, kind) in [
            (&fields::DATA_DISKS, "managedDisk.id", ResourceKind::Disk),
            (&fields::NICS, "id", ResourceKind::Nic),
        ] {
            let is_gone = |id: &str| {
                let key = ResourceKey::new(kind, id.rsplit('/').next().unwrap_or(id));
                key.id_in(group).eq_ignore_ascii_case(id) && inventory.get(&key).is_none()
            };
            if let Some(Value::Array(items)) = json::get_mut(&mut kept, list.path) {
                items.retain(|item| !json::text(item, path).is_some_and(is_gone));
            }
        }
        Self(kept)
    }

    /// Adds the settings to the replacement's create `body`, except those that the inputs have dropped.
    pub(super) fn apply_to<D, W>(&self, previous: &[Model<D>], wanted: &Model<W>, body: &mut Value) {
        let mut merged = merge::merge(inherited(), previous, wanted, &self.0, &|_, _| false).body;
        assign_luns(&mut merged);
        json::copy(&self.0, body, UNMANAGED);
        for field in inherited() {
            match json::get(&merged, field.path).filter(|value| !field.is_unset_value(value)) {
                Some(value) => json::set(body, field.path, value.clone()),
                None => drop(json::remove(body, field.path)),
            }
        }
    }
}

/// VM settings that a group has no input for, so they can only have been set outside rollset.
const UNMANAGED: [&str; 11] = [
    "properties.additionalCapabilities",
    "properties.applicationProfile",
    "properties.billingProfile",
    "properties.capacityReservation",
    "properties.evictionPolicy",
    "properties.host",
    "properties.hostGroup",
    "properties.priority",
    "properties.proximityPlacementGroup",
    "properties.securityProfile",
    "properties.storageProfile.osDisk.managedDisk.diskEncryptionSet",
];

/// The VM fields that can be set both by an input and outside rollset.
fn inherited() -> impl Iterator<Item = &'static Field> {
    let all = fields::of(ResourceKind::Vm).iter();
    all.filter(|field| field.tracking == Tracking::Shared || field.path == fields::LICENSE.path)
}

/// The write that changes a VM's `deleteOption`s to `Detach`, so that its disks and NICs survive it.
pub fn keep_attachments(vm: &Live) -> Option<Update> {
    let mut body = writable(ResourceKind::Vm, vm);
    let mut changed = false;
    let mut detach = |holder: &mut Value, path: &str| {
        if json::text(holder, path).is_some_and(|option| option.eq_ignore_ascii_case("Delete")) {
            json::set(holder, path, "Detach".into());
            changed = true;
        }
    };
    for (list, path) in [(&fields::DATA_DISKS, "deleteOption"), (&fields::NICS, "properties.deleteOption")] {
        for item in json::items_mut(&mut body, list.path) {
            detach(item, path);
        }
    }
    detach(&mut body, &format!("{}.deleteOption", fields::OS_DISK));
    changed.then_some(Update::Put(body))
}
