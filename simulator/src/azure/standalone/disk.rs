//! Managed disks, written as resources of their own.

use serde_json::Value;

use super::accept::Draft;
use super::{Resource, Standalone};
use crate::azure::error::{ArmError, Checked};
use crate::azure::instance::Power;
use crate::azure::model;
use crate::azure::world::World;
use crate::json::{self, at, fill, text};

pub(super) const SIZE: &str = "/properties/diskSizeGB";
pub(super) const SKU: &str = "/sku/name";
pub(super) const OS_TYPE: &str = "/properties/osType";
const SKUS: &str =
    "Standard_LRS StandardSSD_LRS StandardSSD_ZRS Premium_LRS Premium_ZRS PremiumV2_LRS UltraSSD_LRS";
const MAX_GB: u64 = 32_767;
/// A disk in use cannot grow from this size or less to more.
const ONLINE_BOUNDARY_GB: u64 = 4096;

impl Standalone {
    pub(super) fn accept_disk(&self, draft: &mut Draft<'_>, world: &World) -> Checked {
        draft.inherit(&["/sku", "/zones", SIZE, OS_TYPE]);
        complete(&mut draft.model)?;
        draft.keep_fixed(&["/zones", "/properties/creationData/createOption"])?;
        draft.inherit(&["/properties/creationData/imageReference"]);
        let Some(disk) = draft.previous else { return Ok(()) };
        let (before, after) = (draft.before(SIZE).as_u64(), at(&draft.model, SIZE).as_u64());
        if after < before {
            return Err(ArmError::bad_request("A disk can only be resized to a larger size."));
        }
        let Some(vm) = self.users(&disk.id).find(|vm| vm.power() != Some(Power::Deallocated)) else {
            return Ok(());
        };
        let grows_online = world.settings.standalone.data_disks_grow_online
            && at(&disk.model, OS_TYPE).is_null()
            && (before > Some(ONLINE_BOUNDARY_GB) || after <= Some(ONLINE_BOUNDARY_GB));
        if draft.changes(SKU) || (after > before && !grows_online) {
            let message =
                format!("Disk {} can change in this way only while {} is deallocated.", disk.id.name, vm.id);
            return Err(ArmError::not_allowed(message));
        }
        Ok(())
    }

    pub(super) fn disk_state(&self, disk: &Resource) -> &'static str {
        match self.users(&disk.id).next().and_then(Resource::power) {
            None => "Unattached",
            Some(Power::Deallocated) => "Reserved",
            Some(Power::Running | Power::Stopped) => "Attached",
        }
    }
}

/// Checks a disk's model, and adds its defaults.
pub(super) fn complete(disk: &mut Value) -> Checked {
    model::require(disk, &["/properties/creationData/createOption", SIZE])?;
    if !at(disk, SIZE).as_u64().is_some_and(|size| (1..=MAX_GB).contains(&size)) {
        return Err(ArmError::invalid("diskSizeGB", format!("The size must be from 1 to {MAX_GB} GB.")));
    }
    fill(disk, SKU, "Standard_LRS");
    let sku = text(disk, SKU);
    if !SKUS.split(' ').any(|known| known == sku) {
        return Err(ArmError::invalid("sku.name", format!("'{sku}' is not a type of disk.")));
    }
    *json::slot(disk, "/sku/tier") = if sku.starts_with("Standard") { "Standard" } else { "Premium" }.into();
    fill(disk, "/properties/encryption/type", "EncryptionAtRestWithPlatformKey");
    fill(disk, "/properties/networkAccessPolicy", "AllowAll");
    fill(disk, "/properties/publicNetworkAccess", "Enabled");
    Ok(())
}
