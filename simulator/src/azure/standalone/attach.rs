//! The disks in a VM's model: made with it, attached to it, or there already.
//!
//! The model keeps no size or type for a managed disk. Those are the disk's own, and a read looks them up.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::accept::{Draft, same};
use super::vm::{DATA_DISKS, OS_DISK, SIZE};
use super::{Resource, ResourceKind, Standalone, disk};
use crate::azure::error::{ArmError, Checked};
use crate::azure::model;
use crate::azure::world::World;
use crate::json::{self, at, fill, items, text};

pub(super) const ID: &str = "/managedDisk/id";
pub(super) const TYPE: &str = "/managedDisk/storageAccountType";
pub(super) const GB: &str = "/diskSizeGB";

impl Standalone {
    pub(super) fn attach_disks(&self, draft: &mut Draft<'_>, world: &mut World) -> Checked {
        let mut os = at(&draft.model, OS_DISK).clone();
        let before = Some(draft.before(OS_DISK)).filter(|before| before.is_object());
        self.resolve_disk(draft, &mut os, before, world)?;
        *json::slot(&mut draft.model, OS_DISK) = os;

        let mut data = items(&draft.model, DATA_DISKS).to_vec();
        let mut luns = BTreeSet::new();
        for entry in &mut data {
            model::require(entry, &["/lun", "/createOption"])?;
            if !entry["lun"].as_u64().is_some_and(|lun| lun < 64 && luns.insert(lun)) {
                return Err(ArmError::invalid("dataDisk.lun", "Each data disk needs its own LUN, below 64."));
            }
            let before = items(draft.before(DATA_DISKS), "").iter().find(|old| old["lun"] == entry["lun"]);
            self.resolve_disk(draft, entry, before, world)?;
            fill(entry, "/caching", "None");
            fill(entry, "/toBeDetached", false);
        }
        *json::slot(&mut draft.model, DATA_DISKS) = data.into();
        Ok(())
    }

    /// Settles which disk an entry means, and makes it name that disk.
    fn resolve_disk(
        &self,
        draft: &mut Draft<'_>,
        entry: &mut Value,
        before: Option<&Value>,
        world: &mut World,
    ) -> Checked {
        let role = if entry["lun"].is_null() { "osDisk" } else { "dataDisk" };
        for option in ["FromImage", "Empty", "Attach"] {
            if text(entry, "/createOption").eq_ignore_ascii_case(option) {
                entry["createOption"] = option.into();
            }
        }
        if let Some(before) = before {
            for pointer in ["/name", "/createOption", ID] {
                fill(entry, pointer, at(before, pointer).clone());
                if !text(entry, pointer).eq_ignore_ascii_case(text(before, pointer)) {
                    return Err(ArmError::immutable(&format!("{role}.{}", model::target(pointer))));
                }
            }
            for pointer in ["/deleteOption", "/caching", "/osType"] {
                fill(entry, pointer, at(before, pointer).clone());
            }
        }
        fill(entry, "/deleteOption", "Detach");
        if entry["vhd"].is_object() {
            return Ok(());
        }
        let sku = if before.is_some() || entry["createOption"] == "Attach" {
            let disk = self.existing_disk(draft, entry, before.is_some())?;
            entry["name"] = disk.id.name.as_str().into();
            text(&disk.model, disk::SKU).to_owned()
        } else {
            self.create_disk(draft, entry, world)?
        };
        let size = text(&draft.model, SIZE);
        if sku.starts_with("Premium") && !model::default_storage(size).starts_with("Premium") {
            return Err(ArmError::not_allowed(format!("The VM size {size} does not support {sku} disks.")));
        }
        json::remove(entry, GB);
        json::remove(entry, TYPE);
        Ok(())
    }

    fn existing_disk(&self, draft: &Draft<'_>, entry: &Value, attached: bool) -> Result<&Resource, ArmError> {
        model::require(entry, &[ID])?;
        let id = text(entry, ID);
        let disk = self.find_in_region(draft, ResourceKind::Disk, id);
        let disk = disk.ok_or_else(|| ArmError::new(404, "NotFound", format!("Disk {id} is not found.")))?;
        let differs = |own, disks| !at(entry, own).is_null() && at(entry, own) != at(&disk.model, disks);
        if differs(GB, disk::SIZE) {
            let message = format!("A managed disk cannot be resized through its VM. Resize {id}.");
            return Err(ArmError::new(409, "ResizeDiskError", message));
        }
        if differs(TYPE, disk::SKU) {
            let message = format!("A managed disk's type cannot be changed through its VM. Change {id}.");
            return Err(ArmError::not_allowed(message));
        }
        if attached {
            return Ok(disk);
        }
        if entry["name"].as_str().is_some_and(|name| !name.eq_ignore_ascii_case(&disk.id.name)) {
            return Err(ArmError::invalid("disk.name", format!("The name does not match the id {id}.")));
        }
        if let Some(other) = self.other_user(disk, draft.id) {
            return Err(ArmError::not_allowed(format!("Disk {id} is already attached to {}.", other.id)));
        }
        if disk.state() != "Succeeded" {
            return Err(ArmError::not_allowed(format!("Disk {id} is in {} state.", disk.state())));
        }
        let is_zone_redundant = text(&disk.model, disk::SKU).ends_with("ZRS");
        if !is_zone_redundant && !same(&disk.model["zones"], &draft.model["zones"]) {
            return Err(ArmError::bad_request(format!("Disk {id} is not in the same zone as the VM.")));
        }
        Ok(disk)
    }

    /// Adds a new disk to the draft, with the VM's tags and zone. Returns its type.
    fn create_disk(
        &self,
        draft: &mut Draft<'_>,
        entry: &mut Value,
        world: &mut World,
    ) -> Result<String, ArmError> {
        let stem =
            entry["lun"].as_u64().map_or_else(|| "OsDisk_1".to_owned(), |lun| format!("disk{}", lun + 2));
        fill(entry, "/name", format!("{}_{stem}_{}", draft.id.name, world.random.hex(32)));
        let id = draft.id.sibling(ResourceKind::Disk, text(entry, "/name"));
        if self.get(&id).is_some() || draft.new_disks.iter().any(|(other, _)| other.key() == id.key()) {
            let message = format!("Disk {} already exists. Only CreateOption.Attach is supported.", id.name);
            return Err(ArmError::new(409, "ConflictingUserInput", message).on(id.to_string()));
        }
        let mut made = json!({
            "location": draft.location(),
            "tags": draft.model["tags"],
            "zones": draft.model["zones"],
            "sku": { "name": at(entry, TYPE) },
            "properties": {
                "osType": entry["osType"],
                "diskSizeGB": at(entry, GB),
                "creationData": { "createOption": entry["createOption"] },
            },
        });
        json::drop_nulls(&mut made);
        fill(&mut made, disk::SKU, model::default_storage(text(&draft.model, SIZE)));
        if entry["createOption"] == "FromImage" {
            let least = model::image_size_gb(entry["osType"] == "Windows");
            fill(&mut made, disk::SIZE, least);
            if at(&made, disk::SIZE).as_u64() < Some(least) {
                return Err(ArmError::not_allowed(format!("The image needs a disk of at least {least} GB.")));
            }
            let image = self.image_for(&draft.model, world).to_string();
            fill(&mut made, "/properties/creationData/imageReference/id", image);
        }
        disk::complete(&mut made)?;
        *json::slot(entry, ID) = id.to_string().into();
        let sku = text(&made, disk::SKU).to_owned();
        draft.new_disks.push((id, made));
        Ok(sku)
    }
}
