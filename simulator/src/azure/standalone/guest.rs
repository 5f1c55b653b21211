//! Standalone VMs, as load balancers, metrics and scripts see them.

use jiff::Timestamp;
use serde_json::Value;

use super::vm::{COMPUTER_NAME, NICS};
use super::{Resource, ResourceKind, Standalone, Then, network};
use crate::azure::checks::{Activity, Identity, Machine, State};
use crate::azure::image::Defect;
use crate::azure::instance::Power;
use crate::azure::world::{Event, World};
use crate::json::{at, items, text};

pub(super) fn zone(vm: &Value) -> Option<&str> {
    items(vm, "/zones").first()?.as_str()
}

/// The item that is marked primary, or else the first.
fn primary(all: &[Value]) -> Option<&Value> {
    all.iter().find(|item| at(item, "/properties/primary") == true).or(all.first())
}

impl Resource {
    fn guest_state(&self) -> Option<State> {
        let guest = self.guest.as_ref()?;
        let activity = match guest.defect {
            _ if guest.power != Power::Running => Activity::Off,
            _ if self.pending.iter().any(|pending| pending.then != Then::Nothing) => Activity::Disrupted,
            _ if !self.has_booted() => Activity::Off,
            Some(Defect::FailsProvisioning) => Activity::Hung,
            _ => Activity::Running,
        };
        let serves = self.is_serving().then_some(Timestamp::MIN..Timestamp::MAX);
        Some(State {
            activity,
            image: guest.image.clone(),
            disk: self.created_at,
            defect: guest.defect,
            serves,
        })
    }
}

impl Standalone {
    pub(super) fn private_address(&self, vm: &Resource) -> Option<&str> {
        let nic = self.find(ResourceKind::Nic, text(primary(items(&vm.model, NICS))?, "/id"))?;
        at(primary(items(&nic.model, network::CONFIGURATIONS))?, network::PRIVATE_ADDRESS).as_str()
    }

    /// To be called after anything that can change a VM's power or health.
    pub fn record_guests(&mut self, world: &mut World) {
        for (key, vm) in &mut self.all {
            let has_booted = vm.has_booted();
            if let Some(guest) = vm.guest.as_mut().filter(|guest| has_booted && !guest.has_lifespan_drawn) {
                guest.has_lifespan_drawn = true;
                if let Some(lifespan) = world.images.next_lifespan(&guest.image, zone(&vm.model)) {
                    world.schedule(
                        lifespan,
                        Event::GuestDies { key: key.clone(), vm_id: vm.unique_id.clone() },
                    );
                }
            }
        }
        for (vm, state) in self.all.values().filter_map(|vm| Some((vm, vm.guest_state()?))) {
            world.guests.record(&vm.unique_id, world.now, state, || Identity {
                id: vm.id.to_string(),
                name: vm.id.name.clone(),
                computer_name: text(&vm.model, COMPUTER_NAME).to_owned(),
                address: String::new(),
                zone: zone(&vm.model).map(str::to_owned),
                set: None,
            });
            world.guests.readdress(&vm.unique_id, self.private_address(vm).unwrap_or_default());
        }
    }

    /// Stops a VM's application, unless the VM has since been replaced.
    pub fn end_lifespan(&mut self, key: &str, vm_id: &str) {
        if let Some(guest) =
            self.all.get_mut(key).filter(|vm| vm.unique_id == vm_id).and_then(|vm| vm.guest.as_mut())
        {
            guest.defect.get_or_insert(Defect::Unhealthy);
        }
    }

    pub fn machine(&self, id: &str) -> Option<Machine> {
        let vm = self.find(ResourceKind::Vm, id)?;
        let machine = Machine::new(vm.id.to_string(), &vm.unique_id, vm.location(), &vm.model["properties"]);
        Some(Machine { is_losing_disk: vm.deletion().is_some(), ..machine })
    }

    /// Each NIC that a VM uses, with that VM's `vmId`.
    pub fn attached_nics(&self) -> impl Iterator<Item = (&str, Value)> {
        self.of_kind(ResourceKind::Vm).flat_map(move |vm| {
            let nics = items(&vm.model, NICS)
                .iter()
                .filter_map(|nic| self.find(ResourceKind::Nic, text(nic, "/id")));
            nics.map(move |nic| (vm.unique_id.as_str(), self.describe(nic)))
        })
    }
}
