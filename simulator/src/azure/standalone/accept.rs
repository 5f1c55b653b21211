//! From a request's body to a model: the checks that all kinds share, and what may be deleted.

use serde_json::{Value, json};

use super::{Resource, ResourceId, ResourceKind, Standalone, network, security, vm};
use crate::azure::error::{ArmError, Checked};
use crate::azure::model;
use crate::azure::world::World;
use crate::json::{self, at, fill, items, text};

/// Ignored in a request, so that a client can write back what it read.
const COMPUTED: &str = "/id /name /type /etag /resources /managedBy /properties/provisioningState \
    /properties/resourceGuid /properties/vmId /properties/uniqueId /properties/timeCreated \
    /properties/instanceView /properties/virtualMachine /properties/virtualMachines /properties/macAddress \
    /properties/primary /properties/ipAddress /properties/ipConfiguration /properties/networkInterfaces \
    /properties/defaultSecurityRules /properties/diskState /properties/diskSizeBytes";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Writer {
    Client,
    /// May also make what Azure has retired, to stand for what was made before.
    Outsider,
}

/// A write that is being checked and completed. Nothing has changed yet.
pub(super) struct Draft<'a> {
    pub id: &'a ResourceId,
    pub model: Value,
    pub previous: Option<&'a Resource>,
    /// The disks that a VM's write makes.
    pub new_disks: Vec<(ResourceId, Value)>,
}

/// A write that Azure will carry out.
pub(super) struct Accepted {
    pub model: Value,
    pub new_disks: Vec<(ResourceId, Value)>,
}

impl<'a> Draft<'a> {
    /// What the model had at `pointer` before this write, or null.
    pub fn before(&self, pointer: &str) -> &'a Value {
        self.previous.map_or(&Value::Null, |previous| at(&previous.model, pointer))
    }

    pub fn location(&self) -> &str {
        text(&self.model, "/location")
    }

    /// Keeps these members if the write leaves them out.
    pub fn inherit(&mut self, pointers: &[&str]) {
        for pointer in pointers {
            let before = self.before(pointer).clone();
            fill(&mut self.model, pointer, before);
        }
    }

    /// Whether this write changes the member of a resource that exists.
    pub fn changes(&self, pointer: &str) -> bool {
        self.previous.is_some() && !same(self.before(pointer), at(&self.model, pointer))
    }

    pub fn keep_fixed(&self, pointers: &[&str]) -> Checked {
        match pointers.iter().find(|pointer| self.changes(pointer)) {
            Some(pointer) => Err(ArmError::immutable(&model::target(pointer))),
            None => Ok(()),
        }
    }
}

pub(super) fn same(one: &Value, other: &Value) -> bool {
    json::fingerprint(one) == json::fingerprint(other)
}

pub(super) fn refusal(code: &str, message: impl Into<String>) -> ArmError {
    ArmError::new(400, code, message)
}

/// The network provider's answer while something that it needs is locked. It is not throttling.
pub(super) fn retryable(code: &str, message: &str) -> ArmError {
    ArmError::new(429, "RetryableError", "A retryable error occurred.")
        .with_details(vec![json!({ "code": code, "message": message })])
}

/// The keys of the resources that a model refers to. A VM's boot diagnostics hold nothing in place.
pub(super) fn references(kind: ResourceKind, model: &Value) -> Vec<String> {
    let each = |list, pointer| items(model, list).iter().map(move |item| text(item, pointer));
    let ids: Vec<_> = match kind {
        ResourceKind::Vm => each(vm::NICS, "/id")
            .chain(vm::disks(model).map(|disk| text(disk, "/managedDisk/id")))
            .chain([text(model, vm::AVAILABILITY_SET)])
            .collect(),
        ResourceKind::Nic => each(network::CONFIGURATIONS, network::PUBLIC_IP)
            .chain([text(model, network::SECURITY_GROUP)])
            .collect(),
        _ => Vec::new(),
    };
    ids.into_iter().filter(|id| !id.is_empty()).map(str::to_lowercase).collect()
}

impl Standalone {
    pub(super) fn accept(
        &self,
        id: &ResourceId,
        body: Value,
        writer: Writer,
        world: &mut World,
    ) -> Result<Accepted, ArmError> {
        let mut draft = Draft { id, model: body, previous: self.get(id), new_disks: Vec::new() };
        normalise(&mut draft)?;
        if world.settings.noise.policy_tags {
            fill(&mut draft.model, "/tags/azsecpack", "nonprod");
        }
        match id.kind {
            ResourceKind::Vm => self.accept_vm(&mut draft, world)?,
            ResourceKind::AvailabilitySet => accept_availability_set(&mut draft)?,
            ResourceKind::Disk => self.accept_disk(&mut draft, world)?,
            ResourceKind::Nic => self.accept_nic(&mut draft)?,
            ResourceKind::PublicIp => {
                let retired = world.settings.standalone.basic_public_ips_retired && writer == Writer::Client;
                self.accept_public_ip(&mut draft, retired)?;
            }
            ResourceKind::SecurityGroup => security::accept(&mut draft)?,
            ResourceKind::StorageAccount => self.accept_account(&mut draft, world)?,
        }
        Ok(Accepted { model: draft.model, new_disks: draft.new_disks })
    }

    pub(super) fn check_unused(&self, resource: &Resource) -> Checked {
        let Some(user) = self.users(&resource.id).next() else { return Ok(()) };
        let message = format!("{} cannot be deleted, because {} uses it.", resource.id, user.id);
        Err(match resource.id.kind {
            ResourceKind::Nic => refusal("NicInUse", message),
            ResourceKind::PublicIp => refusal("PublicIPAddressCannotBeDeleted", message),
            ResourceKind::SecurityGroup => refusal("InUseNetworkSecurityGroupCannotBeDeleted", message),
            _ => ArmError::not_allowed(message),
        })
    }
}

impl Resource {
    /// Compute queues a write behind a running one. The other providers turn it away.
    pub(super) fn check_free(&self) -> Checked {
        let message = || format!("Another operation on {} is in progress.", self.id);
        match self.id.kind {
            _ if self.pending.is_empty() => Ok(()),
            kind if kind.is_network() => Err(retryable("RetryableErrorDueToAnotherOperation", &message())),
            ResourceKind::StorageAccount => {
                Err(ArmError::new(409, "StorageAccountOperationInProgress", message()))
            }
            _ if self.deletion().is_some() => {
                Err(ArmError::not_allowed(format!("{} is marked for deletion.", self.id)))
            }
            _ => Ok(()),
        }
    }

    /// Refuses to let `user` refer to this resource unless it is `Succeeded`.
    pub(super) fn check_provisioned(&self, user: &ResourceId) -> Checked {
        let state = self.state();
        if state == "Succeeded" {
            return Ok(());
        }
        let message = format!("Resource {} used by resource {user} is in {state} state.", self.id);
        Err(retryable("ReferencedResourceNotProvisioned", &message))
    }
}

fn normalise(draft: &mut Draft<'_>) -> Checked {
    const TOP: &str = "location tags sku kind plan identity zones extendedLocation properties";
    let body = &mut draft.model;
    json::drop_nulls(body);
    COMPUTED.split_whitespace().for_each(|pointer| json::remove(body, pointer));
    model::check_envelope(body, TOP)?;
    model::normalise(body);
    fill(body, "/properties", json!({}));
    if draft.location().is_empty() {
        return Err(refusal("LocationRequired", "The location property is required."));
    }
    if draft.changes("/location") {
        let message = format!("{} already exists in location {}.", draft.id, draft.before("/location"));
        return Err(ArmError::new(409, "InvalidResourceLocation", message));
    }
    Ok(())
}

fn accept_availability_set(draft: &mut Draft<'_>) -> Checked {
    const FAULT: &str = "/properties/platformFaultDomainCount";
    const UPDATE: &str = "/properties/platformUpdateDomainCount";
    draft.inherit(&["/sku", FAULT, UPDATE]);
    fill(&mut draft.model, "/sku/name", "Classic");
    for (pointer, default, most) in [(FAULT, 2, 3), (UPDATE, 5, 20)] {
        fill(&mut draft.model, pointer, default);
        if !at(&draft.model, pointer).as_u64().is_some_and(|count| (1..=most).contains(&count)) {
            let message = format!("The count must fall in the range 1 to {most}.");
            return Err(ArmError::invalid(&model::target(pointer), message));
        }
    }
    draft.keep_fixed(&[FAULT, UPDATE])
}
