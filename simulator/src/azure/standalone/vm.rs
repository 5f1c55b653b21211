//! A standalone VM: what Compute accepts as its model, and the guest that runs on it.

use serde_json::{Value, json};

use super::accept::{Draft, refusal};
use super::{Resource, ResourceKind, Standalone, Then, attach};
use crate::azure::error::{ArmError, Checked};
use crate::azure::image::{Defect, Image, Source};
use crate::azure::instance::{Failure, Power};
use crate::azure::model;
use crate::azure::world::World;
use crate::json::{self, at, fill, items, text};

pub(super) const SIZE: &str = "/properties/hardwareProfile/vmSize";
pub(super) const NICS: &str = "/properties/networkProfile/networkInterfaces";
pub(super) const OS_DISK: &str = "/properties/storageProfile/osDisk";
pub(super) const DATA_DISKS: &str = "/properties/storageProfile/dataDisks";
pub(super) const AVAILABILITY_SET: &str = "/properties/availabilitySet/id";
pub(super) const IMAGE: &str = "/properties/storageProfile/imageReference";
pub(super) const COMPUTER_NAME: &str = "/properties/osProfile/computerName";
const OS: &str = "/properties/osProfile";

/// Fixed when the VM is made. A write may leave them out.
const FIXED: &[&str] = &[
    "/zones",
    "/properties/availabilitySet",
    IMAGE,
    COMPUTER_NAME,
    "/properties/osProfile/adminUsername",
    "/properties/osProfile/adminPassword",
    "/properties/osProfile/customData",
    "/properties/osProfile/linuxConfiguration/ssh",
    "/properties/osProfile/linuxConfiguration/disablePasswordAuthentication",
    "/properties/osProfile/windowsConfiguration/enableAutomaticUpdates",
    "/properties/storageProfile/osDisk/osType",
];

/// What else a write keeps by leaving it out.
const KEPT: &[&str] = &[
    "/identity",
    SIZE,
    NICS,
    OS,
    OS_DISK,
    DATA_DISKS,
    "/properties/licenseType",
    "/properties/diagnosticsProfile",
];

#[derive(Debug)]
pub(super) struct Guest {
    /// With `latest` resolved.
    pub image: Image,
    /// The size at which it last booted; none if it never has.
    pub size: Option<String>,
    pub power: Power,
    pub defect: Option<Defect>,
    pub restarts: u32,
    /// Whether it has been decided, at its first boot, if its application will stop by itself.
    pub has_lifespan_drawn: bool,
}

impl Guest {
    pub fn new(image: Image) -> Self {
        Self {
            image,
            size: None,
            power: Power::Running,
            defect: None,
            restarts: 0,
            has_lifespan_drawn: false,
        }
    }

    pub fn boot(&mut self, size: String, vm: &Value, world: &World) {
        match self.size.replace(size) {
            Some(_) => self.restarts += 1,
            None => self.defect = world.images.defect(&self.image, &vm["properties"], super::guest::zone(vm)),
        }
    }

    /// A VM starts at the size that its model has by then.
    pub fn set_power(&mut self, power: Power, vm: &Value, world: &World) {
        self.power = power;
        let size = text(vm, SIZE);
        if power == Power::Running && self.size.as_deref() != Some(size) {
            self.boot(size.to_owned(), vm, world);
        }
    }

    /// What fails every operation on the VM, for as long as it has this OS disk.
    pub fn failure(&self, vm: &str) -> Option<ArmError> {
        match self.defect? {
            Defect::Unhealthy => None,
            Defect::FailsExtension => Some(Failure::of_extension("CustomScript").error),
            Defect::FailsProvisioning => Some(Failure::of_guest(vm).error),
        }
    }
}

impl Resource {
    pub(super) fn power(&self) -> Option<Power> {
        self.guest.as_ref().map(|guest| guest.power)
    }

    pub(super) fn has_booted(&self) -> bool {
        self.guest.as_ref().is_some_and(|guest| guest.size.is_some())
    }

    pub(super) fn is_serving(&self) -> bool {
        let is_sound = |guest: &Guest| guest.power == Power::Running && guest.defect.is_none();
        self.has_booted()
            && self.guest.as_ref().is_some_and(is_sound)
            && self.pending.iter().all(|pending| pending.then == Then::Nothing)
    }
}

/// A write boots the VM unless it already has, or is about to have, the model's size.
pub(super) fn boot_for(vm: Option<&Resource>, model: &Value) -> Then {
    let heading_for = vm.and_then(|vm| {
        let queued = vm.pending.iter().rev().find_map(|pending| match &pending.then {
            Then::Boot(size) => Some(size),
            Then::Nothing | Then::SetPower(_) | Then::Delete => None,
        });
        queued.or(vm.guest.as_ref()?.size.as_ref())
    });
    let size = text(model, SIZE);
    let has_size = heading_for.is_some_and(|other| other.eq_ignore_ascii_case(size));
    if has_size { Then::Nothing } else { Then::Boot(size.to_owned()) }
}

/// The entries for the OS disk and the data disks.
pub(super) fn disks(vm: &Value) -> impl Iterator<Item = &Value> {
    std::iter::once(at(vm, OS_DISK)).chain(items(vm, DATA_DISKS))
}

/// The keys of the disks and NICs that go when the VM does.
pub(super) fn deleted_with(vm: &Value) -> Vec<String> {
    let disks = disks(vm).map(|disk| (text(disk, "/deleteOption"), text(disk, attach::ID)));
    let nics = items(vm, NICS).iter().map(|nic| (text(nic, "/properties/deleteOption"), text(nic, "/id")));
    let deleted = disks.chain(nics).filter(|(option, _)| option.eq_ignore_ascii_case("Delete"));
    deleted.map(|(_, id)| id.to_lowercase()).collect()
}

impl Standalone {
    pub(super) fn accept_vm(&self, draft: &mut Draft<'_>, world: &mut World) -> Checked {
        json::remove(&mut draft.model, &format!("{IMAGE}/exactVersion"));
        draft.inherit(KEPT);
        draft.inherit(FIXED);
        draft.keep_fixed(FIXED)?;
        model::require(&draft.model, &[SIZE])?;
        if draft.previous.is_none() {
            check_new(draft, world)?;
        }
        let windows = model::is_windows(&draft.model["properties"]);
        let os_disk = json::slot(&mut draft.model, OS_DISK);
        fill(os_disk, "/osType", if windows { "Windows" } else { "Linux" });
        if draft.previous.is_none() {
            fill(os_disk, "/createOption", "FromImage");
            fill(os_disk, "/caching", "ReadWrite");
        }
        if let Some(os) = draft.model.pointer_mut(OS) {
            model::add_to_guest(os, windows, true);
        }
        check_identity(&draft.model)?;
        model::assign_identity(&mut draft.model, draft.previous.map(|vm| &vm.model), &mut world.random);
        self.check_nics(draft, world)?;
        self.check_availability_set(draft)?;
        self.check_diagnostics(draft)?;
        self.attach_disks(draft, world)
    }

    /// The image that a new VM runs: its model's, or that of the OS disk which it attaches.
    pub(super) fn image_for(&self, vm: &Value, world: &World) -> Image {
        let os_disk = at(vm, OS_DISK);
        if os_disk["createOption"] == "Attach"
            && let Some(disk) = self.find(ResourceKind::Disk, text(os_disk, attach::ID))
        {
            let family = text(&disk.model, "/properties/creationData/imageReference/id").to_owned();
            return Image { source: Source::Single, family, version: None };
        }
        world.images.resolve(&Image::of(&vm["properties"]), text(vm, "/location"), world.now)
    }

    fn check_nics(&self, draft: &Draft<'_>, world: &World) -> Checked {
        let entries = items(&draft.model, NICS);
        if entries.is_empty() {
            return Err(ArmError::required("networkProfile.networkInterfaces"));
        }
        for id in entries.iter().map(|entry| text(entry, "/id")) {
            if draft.previous.is_some_and(|vm| vm.uses.contains(&id.to_lowercase())) {
                continue;
            }
            let nic = self.find_in_region(draft, ResourceKind::Nic, id).ok_or_else(|| missing(id))?;
            if let Some(other) = self.other_user(nic, draft.id) {
                return Err(refusal("NicInUse", format!("{id} is used by {}.", other.id)));
            }
            nic.check_not_reserved(Some(draft.id), world.now)?;
            nic.check_provisioned(draft.id)?;
            if draft.previous.is_some_and(|vm| vm.power() != Some(Power::Deallocated)) {
                let message = "The network interfaces of a VM can change only while it is deallocated.";
                let code = "AddingOrDeletingNetworkInterfacesOnARunningVirtualMachineNotSupported";
                return Err(refusal(code, message));
            }
        }
        Ok(())
    }

    fn check_availability_set(&self, draft: &Draft<'_>) -> Checked {
        let Some(id) = at(&draft.model, AVAILABILITY_SET).as_str() else { return Ok(()) };
        if !items(&draft.model, "/zones").is_empty() {
            return Err(ArmError::bad_request("A VM cannot have both an availability set and a zone."));
        }
        let set = self.find_in_region(draft, ResourceKind::AvailabilitySet, id);
        let aligned = text(&set.ok_or_else(|| missing(id))?.model, "/sku/name") == "Aligned";
        if aligned == at(&draft.model, OS_DISK)["vhd"].is_object() {
            return Err(ArmError::not_allowed(
                "VMs with managed disks, and only those, belong in an availability set whose SKU is Aligned.",
            ));
        }
        Ok(())
    }
}

fn missing(id: &str) -> ArmError {
    ArmError::new(404, "NotFound", format!("Resource {id} not found.")).with_details(Vec::new())
}

fn check_identity(vm: &Value) -> Checked {
    let listed = at(vm, "/identity/userAssignedIdentities").as_object().is_some_and(|ids| !ids.is_empty());
    if text(vm, "/identity/type").contains("UserAssigned") && !listed {
        return Err(refusal("MissingIdentityIds", "The identity ids must not be empty for 'UserAssigned'."));
    }
    Ok(())
}

fn check_new(draft: &Draft<'_>, world: &World) -> Checked {
    let (profile, os) = (&draft.model["properties"], at(&draft.model, OS));
    if text(at(&draft.model, OS_DISK), "/createOption").eq_ignore_ascii_case("Attach") {
        let message = "Parameter 'osProfile' is not allowed with an OS disk that is attached.";
        return if os.is_null() { Ok(()) } else { Err(ArmError::invalid("osProfile", message)) };
    }
    model::complete_image(profile)?;
    world.check_image(profile, draft.location())?;
    model::require(&draft.model, &[OS])?;
    model::require(os, &["/computerName", "/adminUsername"])?;
    model::complete_login(os)?;
    if os.get("customData").is_some_and(|data| !model::is_custom_data(data)) {
        return Err(ArmError::invalid("customData", "Custom data must be Base64 of at most 65535 bytes."));
    }
    let longest = if model::is_windows(profile) { 15 } else { 64 };
    if text(os, "/computerName").len() > longest {
        let message = format!("The name may have at most {longest} characters.");
        return Err(ArmError::invalid("computerName", message));
    }
    let path = json!(format!("/home/{}/.ssh/authorized_keys", text(os, "/adminUsername")));
    if items(os, "/linuxConfiguration/ssh/publicKeys").iter().any(|key| key["path"] != path) {
        let message = format!("The path must be {path}.");
        return Err(ArmError::invalid("linuxConfiguration.ssh.publicKeys.path", message));
    }
    Ok(())
}
