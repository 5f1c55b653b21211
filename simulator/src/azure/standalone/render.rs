//! Standalone resources as their providers show them.

use serde_json::{Value, json};

use super::vm::{self, AVAILABILITY_SET, DATA_DISKS, IMAGE, OS_DISK};
use super::{Resource, ResourceKind, Standalone, Then, attach, disk, network, security};
use crate::azure::image::Defect;
use crate::azure::instance::Power;
use crate::azure::render::{self, add_noise, withhold_secrets};
use crate::azure::world::World;
use crate::json::{self, at, fill, items, items_mut, text};
use crate::time;

impl Standalone {
    pub fn render(&self, resource: &Resource, world: &mut World) -> Value {
        let mut body = self.describe(resource);
        if let Some(guest) = &resource.guest {
            fill(&mut body, &format!("{IMAGE}/exactVersion"), render::exact_version(&guest.image, world));
            withhold_secrets(&mut body["properties"]);
            // Azure does not look up the disks of a deallocated VM.
            if guest.power == Power::Deallocated {
                each_disk(&mut body, |entry| {
                    if entry["managedDisk"].is_object() {
                        json::remove(entry, attach::GB);
                        json::remove(entry, attach::TYPE);
                    }
                });
            }
        }
        add_noise(&mut body, world);
        body
    }

    /// The model, secrets included, with all that Azure works out.
    pub(super) fn describe(&self, resource: &Resource) -> Value {
        let (id, mut body) = (&resource.id, resource.model.clone());
        body["id"] = id.to_string().into();
        body["name"] = id.name.as_str().into();
        body["type"] = id.kind.arm_type().into();
        fill(&mut body, "/etag", resource.etag());
        if id.kind != ResourceKind::AvailabilitySet {
            body["properties"]["provisioningState"] = resource.state().into();
        }
        let (unique_id, created) = (resource.unique_id.as_str(), time::ticks(resource.created_at));
        if id.kind.is_network() {
            body["properties"]["resourceGuid"] = unique_id.into();
        }
        let link = |user: &Resource| json!({ "id": user.id.to_string() });
        match id.kind {
            ResourceKind::Vm => {
                body["properties"]["vmId"] = unique_id.into();
                body["properties"]["timeCreated"] = created.into();
                if let Some(Value::String(set)) = body.pointer_mut(AVAILABILITY_SET) {
                    *set = upper_case_name(set);
                }
                each_disk(&mut body, |entry| {
                    if let Some(found) = self.find(ResourceKind::Disk, text(entry, attach::ID)) {
                        fill(entry, attach::GB, at(&found.model, disk::SIZE).clone());
                        fill(entry, attach::TYPE, at(&found.model, disk::SKU).clone());
                    }
                });
            }
            ResourceKind::AvailabilitySet => {
                let vms = self.users(id).map(|vm| json!({ "id": upper_case_name(&vm.id.to_string()) }));
                body["properties"]["virtualMachines"] = vms.collect();
            }
            ResourceKind::Disk => {
                fill(&mut body, "/managedBy", self.users(id).next().map(|vm| vm.id.to_string()));
                let bytes = at(&body, disk::SIZE).as_u64().map(|gb| gb << 30);
                let properties = &mut body["properties"];
                properties["diskSizeBytes"] = bytes.into();
                properties["diskState"] = self.disk_state(resource).into();
                properties["uniqueId"] = unique_id.into();
                properties["timeCreated"] = created.into();
            }
            ResourceKind::Nic => {
                describe_children(&mut body, resource, "ipConfigurations");
                if let Some(vm) = self.users(id).next() {
                    let serial = unique_id.to_uppercase();
                    let mac = format!("00-0D-3A-{}-{}-{}", &serial[..2], &serial[2..4], &serial[4..6]);
                    body["properties"]["virtualMachine"] = link(vm);
                    body["properties"]["primary"] = (vm.uses.first() == Some(&id.key())).into();
                    body["properties"]["macAddress"] = mac.into();
                }
            }
            ResourceKind::PublicIp => {
                let user = self.users(id).find_map(|nic| {
                    let mut all = items(&nic.model, network::CONFIGURATIONS).iter();
                    let own =
                        all.find(|one| text(one, network::PUBLIC_IP).eq_ignore_ascii_case(&id.key()))?;
                    Some(format!("{}/ipConfigurations/{}", nic.id, text(own, "/name")))
                });
                fill(&mut body, "/properties/ipConfiguration/id", user);
            }
            ResourceKind::SecurityGroup => {
                body["properties"]["defaultSecurityRules"] = security::default_rules();
                describe_children(&mut body, resource, "securityRules");
                describe_children(&mut body, resource, "defaultSecurityRules");
                let nics: Vec<_> = self.users(id).map(link).collect();
                fill(&mut body, "/properties/networkInterfaces", Some(nics).filter(|nics| !nics.is_empty()));
            }
            ResourceKind::StorageAccount => {}
        }
        body
    }
}

fn each_disk(vm: &mut Value, mut change: impl FnMut(&mut Value)) {
    change(json::slot(vm, OS_DISK));
    items_mut(vm, DATA_DISKS).iter_mut().for_each(change);
}

/// Recorded: an availability set and its VMs spell each other's names in upper case.
fn upper_case_name(id: &str) -> String {
    id.rsplit_once('/')
        .map_or_else(|| id.to_owned(), |(path, name)| format!("{path}/{}", name.to_uppercase()))
}

fn describe_children(body: &mut Value, parent: &Resource, list: &str) {
    for child in items_mut(body, &format!("/properties/{list}")) {
        child["id"] = format!("{}/{list}/{}", parent.id, text(child, "/name")).into();
        child["type"] = format!("{}/{list}", parent.id.kind.arm_type()).into();
        child["etag"] = parent.etag().into();
        child["properties"]["provisioningState"] = parent.state().into();
    }
}

pub(super) fn instance_view(vm: &Resource, world: &World) -> Value {
    let settled = vm.pending.is_empty().then_some(vm.settled_at);
    let mut statuses = vec![render::provisioning_status(vm.state(), vm.failure.as_ref(), settled)];
    statuses.extend(power(vm).map(render::power_status));
    let disks: Value =
        vm::disks(&vm.model).map(|entry| render::disk(&entry["name"], vm.created_at)).collect();
    let mut view = json!({ "hyperVGeneration": "V2", "disks": disks, "statuses": statuses });
    if vm.has_booted() && vm.power() == Some(Power::Running) {
        view["vmAgent"] = render::agent(vm.is_serving(), world.now);
        fill(&mut view, "/computerName", at(&vm.model, vm::COMPUTER_NAME).clone());
    }
    view
}

/// None for a VM that was never given a host. One that is being resized goes on saying that it runs.
fn power(vm: &Resource) -> Option<&'static str> {
    let guest = vm.guest.as_ref()?;
    let is_going_to = |to| vm.pending.first().is_some_and(|pending| pending.then == Then::SetPower(to));
    let will_boot = vm.pending.iter().any(|pending| matches!(pending.then, Then::Boot(_)));
    Some(match guest.power {
        _ if is_going_to(Power::Deallocated) => "deallocating",
        _ if is_going_to(Power::Stopped) => "stopping",
        _ if is_going_to(Power::Running) => "starting",
        Power::Stopped => "stopped",
        Power::Deallocated => "deallocated",
        Power::Running if guest.defect == Some(Defect::Unhealthy) => "starting",
        Power::Running if vm.has_booted() => "running",
        Power::Running if will_boot => "starting",
        Power::Running => return None,
    })
}
