//! Resources outside any scale set: plain VMs, and the network, disks and storage around them.
//!
//! A resource is its model and a queue of unfinished operations. A write changes the model at once, as in
//! Azure, and the VM's guest follows when the operation ends. Back references are never stored: they are
//! found from each resource's list of what it uses.

mod accept;
mod attach;
mod disk;
mod guest;
mod id;
mod network;
mod outsider;
mod render;
mod security;
mod storage;
mod truth;
mod vm;
mod write;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use self::accept::Draft;
pub use self::id::ResourceKind;
pub(super) use self::id::{ResourceId, Verb, route};
pub use self::truth::{Change, DiskLife, ResourceTruth, ResourceWrite, StandaloneTruth, VmTruth};
use self::vm::Guest;
use super::error::ArmError;
use super::id::Scope;
use super::instance::Power;
use super::operation::OperationId;
use super::page::page;
use super::route::{Incoming, VmRoute};
use super::set::Phase;
use super::world::World;
use super::{ServeResult, Served, found};
use crate::http::Response;
use crate::json;

#[derive(Debug, Default)]
pub(super) struct Standalone {
    /// By [`ResourceId::key`].
    all: BTreeMap<String, Resource>,
    disks: Vec<DiskLife>,
    writes: Vec<ResourceWrite>,
    peak_operations: usize,
    public_addresses_issued: u32,
}

#[derive(Debug)]
pub(super) struct Resource {
    id: ResourceId,
    /// Its `vmId`, `resourceGuid` or `uniqueId`.
    unique_id: String,
    /// With defaults and secrets, and without what is worked out at each read.
    model: Value,
    /// The keys of the resources that the model refers to.
    uses: Vec<String>,
    revision: u64,
    created_at: Timestamp,
    settled_at: Timestamp,
    /// Oldest first, which is the order in which they end.
    pending: Vec<Pending>,
    /// Why the last operation failed.
    failure: Option<ArmError>,
    /// What runs on a VM.
    guest: Option<Guest>,
    /// The key of the VM for which a NIC is held, and until when.
    reserved: Option<(String, Timestamp)>,
}

/// An operation that has not ended.
#[derive(Debug)]
struct Pending {
    operation: OperationId,
    phase: Phase,
    ends_at: Timestamp,
    then: Then,
    /// What leaves the resource `Failed`.
    failure: Option<ArmError>,
}

/// What happens when an operation ends.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Then {
    Nothing,
    /// The VM starts at this size, and is down until then.
    Boot(String),
    /// The VM is stopped, deallocated or started, and is down until then.
    SetPower(Power),
    Delete,
}

impl Resource {
    fn location(&self) -> &str {
        json::text(&self.model, "/location")
    }

    fn state(&self) -> &'static str {
        let shows_creating = !self.id.kind.is_network() && self.id.kind != ResourceKind::Disk;
        match self.pending.first().map(|pending| pending.phase) {
            Some(Phase::Deleting) => "Deleting",
            Some(Phase::Creating) if shows_creating => "Creating",
            Some(_) => "Updating",
            None if self.failure.is_some() => "Failed",
            None => "Succeeded",
        }
    }

    fn deletion(&self) -> Option<OperationId> {
        self.pending.iter().find(|pending| pending.phase == Phase::Deleting).map(|pending| pending.operation)
    }

    /// Disks, availability sets and storage accounts have none.
    fn etag(&self) -> Option<String> {
        let Self { unique_id, revision, .. } = self;
        match self.id.kind {
            ResourceKind::Vm => Some(format!("\"{revision}\"")),
            kind if kind.is_network() => Some(format!("W/\"{}{revision:012x}\"", &unique_id[..24])),
            _ => None,
        }
    }
}

impl Standalone {
    pub fn get(&self, id: &ResourceId) -> Option<&Resource> {
        self.all.get(&id.key())
    }

    /// The resource with this id, in any case, if it is of that kind.
    fn find(&self, kind: ResourceKind, id: &str) -> Option<&Resource> {
        self.all.get(&id.to_lowercase()).filter(|resource| resource.id.kind == kind)
    }

    /// As `find`, within the region of `draft`: a resource cannot refer to one in another region.
    fn find_in_region(&self, draft: &Draft<'_>, kind: ResourceKind, id: &str) -> Option<&Resource> {
        self.find(kind, id).filter(|resource| resource.location() == draft.location())
    }

    fn of_kind(&self, kind: ResourceKind) -> impl Iterator<Item = &Resource> {
        self.all.values().filter(move |resource| resource.id.kind == kind)
    }

    /// The resources that refer to this one.
    fn users(&self, id: &ResourceId) -> impl Iterator<Item = &Resource> + use<'_> {
        let key = id.key();
        self.all.values().filter(move |resource| resource.uses.contains(&key))
    }

    fn other_user(&self, used: &Resource, besides: &ResourceId) -> Option<&Resource> {
        self.users(&used.id).find(|other| other.id.key() != besides.key())
    }

    /// The resources of a kind in `scope`, each with its key, in the order of the keys.
    pub fn within(&self, scope: &Scope, kind: ResourceKind) -> impl Iterator<Item = (String, &Resource)> {
        let inside = self.of_kind(kind).filter(|found| scope.holds(&found.id.subscription, &found.id.group));
        inside.map(|resource| (resource.id.key(), resource))
    }

    pub fn list(&self, incoming: &Incoming, scope: &Scope, kind: ResourceKind, world: &mut World) -> Served {
        page(incoming, self.within(scope, kind), world, |resource, world| self.render(resource, world))
    }

    pub fn read(&self, id: &ResourceId, world: &mut World) -> ServeResult {
        Ok(found(&self.show(&id.key(), world).ok_or_else(|| id.not_found())?))
    }

    pub fn show(&self, key: &str, world: &mut World) -> Option<Value> {
        self.all.get(key).map(|resource| self.render(resource, world))
    }

    pub fn serve_vm(
        &self,
        incoming: &Incoming,
        vm: &Resource,
        route: &VmRoute,
        world: &mut World,
    ) -> ServeResult {
        let body = match route {
            VmRoute::Get if !incoming.expands("instanceView") => return Ok(found(&self.render(vm, world))),
            // Recorded: with an instance view, the etag is in the body alone.
            VmRoute::Get => {
                let mut body = self.render(vm, world);
                body["properties"]["instanceView"] = render::instance_view(vm, world);
                body
            }
            VmRoute::View => render::instance_view(vm, world),
            VmRoute::Reimage => {
                return Err(ArmError::not_allowed("The simulator does not reimage standalone VMs."));
            }
        };
        Ok(Response::of(200, &body).into())
    }
}

/// Every resource group exists, and all are in one region.
pub(super) fn resource_group(scope: &Scope, world: &World) -> Served {
    let name = scope.group.as_deref().unwrap_or_default();
    found(&json!({
        "id": format!("/subscriptions/{}/resourceGroups/{name}", scope.subscription),
        "name": name,
        "type": "Microsoft.Resources/resourceGroups",
        "location": world.settings.standalone.group_location,
        "properties": { "provisioningState": "Succeeded" },
    }))
}
