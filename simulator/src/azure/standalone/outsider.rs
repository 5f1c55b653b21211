//! What other people do to standalone resources. It takes no time, and waits for no operation.

use serde_json::Value;

use super::accept::Writer;
use super::truth::Change;
use super::{Resource, ResourceId, ResourceKind, Standalone, Then, vm};
use crate::azure::image::Defect;
use crate::azure::instance::Power;
use crate::azure::intervention::{InterventionError, Outcome};
use crate::azure::world::World;

impl Standalone {
    fn existing_resource(&self, id: &str) -> Result<&Resource, InterventionError> {
        let found = self.all.get(&id.to_lowercase()).filter(|resource| resource.deletion().is_none());
        found.ok_or_else(|| InterventionError::NoSuchResource(id.to_owned()))
    }

    pub fn put_as_outsider(&mut self, id: &str, body: Value, world: &mut World) -> Outcome {
        let id = ResourceId::parse(id).ok_or_else(|| InterventionError::NoSuchResource(id.to_owned()))?;
        let accepted = self.accept(&id, body, Writer::Outsider, world)?;
        let previous = self.get(&id);
        let then =
            if id.kind == ResourceKind::Vm { vm::boot_for(previous, &accepted.model) } else { Then::Nothing };
        self.log(&id, Change::of(previous.is_some(), &then), Writer::Outsider, world.now);
        self.commit(&id, accepted, world);
        self.all.entry(id.key()).and_modify(|resource| resource.finish(then, None, world));
        self.lease_public_addresses();
        Ok(())
    }

    pub fn change_as_outsider(&mut self, id: &str, world: &mut World, edit: impl Fn(&mut Value)) -> Outcome {
        let mut body = self.existing_resource(id)?.model.clone();
        edit(&mut body);
        self.put_as_outsider(id, body, world)
    }

    pub fn break_guest(&mut self, id: &str) -> Outcome {
        let guest = self.all.get_mut(&id.to_lowercase()).and_then(|vm| vm.guest.as_mut());
        guest.ok_or_else(|| InterventionError::NoSuchResource(id.to_owned()))?.defect =
            Some(Defect::Unhealthy);
        Ok(())
    }

    pub fn delete_as_outsider(&mut self, id: &str, world: &mut World) -> Outcome {
        let resource = self.existing_resource(id)?;
        self.check_unused(resource)?;
        let id = resource.id.clone();
        self.log(&id, Change::Delete, Writer::Outsider, world.now);
        self.remove(&id.key(), world);
        Ok(())
    }

    pub fn set_power(&mut self, id: &str, power: Power, world: &World) -> Outcome {
        let vm = self.find(ResourceKind::Vm, id);
        let vm = vm.ok_or_else(|| InterventionError::NoSuchResource(id.to_owned()))?;
        let (id, then) = (vm.id.clone(), Then::SetPower(power));
        self.log(&id, Change::of(true, &then), Writer::Outsider, world.now);
        self.all.entry(id.key()).and_modify(|vm| vm.finish(then, None, world));
        self.lease_public_addresses();
        Ok(())
    }
}
