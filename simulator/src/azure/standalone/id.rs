//! The kinds of standalone resource, their ids, and the paths that name them.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::azure::call::CallKind;
use crate::azure::error::ArmError;
use crate::azure::id::Scope;
use crate::azure::instance::Power;
use crate::azure::route::Route;

/// A kind of resource that stands outside any scale set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResourceKind {
    /// `Microsoft.Compute/virtualMachines`
    Vm,
    /// `Microsoft.Compute/availabilitySets`
    AvailabilitySet,
    /// `Microsoft.Compute/disks`
    Disk,
    /// `Microsoft.Network/networkInterfaces`
    Nic,
    /// `Microsoft.Network/publicIPAddresses`
    PublicIp,
    /// `Microsoft.Network/networkSecurityGroups`. Calls on its `securityRules` count as calls on it.
    SecurityGroup,
    /// `Microsoft.Storage/storageAccounts`
    StorageAccount,
}

impl ResourceKind {
    /// Every kind.
    pub const ALL: [Self; 7] = [
        Self::Vm,
        Self::AvailabilitySet,
        Self::Disk,
        Self::Nic,
        Self::PublicIp,
        Self::SecurityGroup,
        Self::StorageAccount,
    ];

    /// Its `type` in ARM.
    pub fn arm_type(self) -> &'static str {
        match self {
            Self::Vm => "Microsoft.Compute/virtualMachines",
            Self::AvailabilitySet => "Microsoft.Compute/availabilitySets",
            Self::Disk => "Microsoft.Compute/disks",
            Self::Nic => "Microsoft.Network/networkInterfaces",
            Self::PublicIp => "Microsoft.Network/publicIPAddresses",
            Self::SecurityGroup => "Microsoft.Network/networkSecurityGroups",
            Self::StorageAccount => "Microsoft.Storage/storageAccounts",
        }
    }

    /// The call that reads one. A path cannot tell a standalone VM from a Flexible set's.
    pub fn get(self) -> CallKind {
        if self == Self::Vm { CallKind::GetVm } else { CallKind::Get(self) }
    }

    /// The call that lists them.
    pub fn list(self) -> CallKind {
        if self == Self::Vm { CallKind::ListVms } else { CallKind::List(self) }
    }

    pub(crate) fn is_network(self) -> bool {
        matches!(self, Self::Nic | Self::PublicIp | Self::SecurityGroup)
    }

    fn named(provider: &str, name: &str) -> Option<Self> {
        let spelt = format!("{provider}/{name}");
        Self::ALL.into_iter().find(|kind| kind.arm_type().eq_ignore_ascii_case(&spelt))
    }
}

/// A standalone resource's id, spelt as the caller spelt it.
#[derive(Clone, Debug, Display)]
#[display("/subscriptions/{subscription}/resourceGroups/{group}/providers/{}/{name}", kind.arm_type())]
pub(crate) struct ResourceId {
    pub subscription: String,
    pub group: String,
    pub kind: ResourceKind,
    pub name: String,
}

impl ResourceId {
    pub fn parse(id: &str) -> Option<Self> {
        let ["", _, subscription, _, group, _, provider, kind, name] = id.split('/').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let kind = ResourceKind::named(provider, kind)?;
        let parsed = Self { subscription: subscription.into(), group: group.into(), kind, name: name.into() };
        parsed.to_string().eq_ignore_ascii_case(id).then_some(parsed)
    }

    pub fn within(scope: &Scope, kind: ResourceKind, name: &str) -> Option<Self> {
        let Scope { subscription, group } = scope.clone();
        Some(Self { subscription, group: group?, kind, name: name.into() })
    }

    /// The form in which ids are compared.
    pub fn key(&self) -> String {
        self.to_string().to_lowercase()
    }

    pub fn sibling(&self, kind: ResourceKind, name: &str) -> Self {
        Self { kind, name: name.to_owned(), ..self.clone() }
    }

    pub fn not_found(&self) -> ArmError {
        ArmError::no_resource(self.kind.arm_type(), &self.group, &self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "UPPERCASE")]
pub(crate) enum Verb {
    Get,
    Put,
    Patch,
    Delete,
}

impl Verb {
    pub fn on(self, kind: ResourceKind) -> CallKind {
        match self {
            Self::Get => kind.get(),
            Self::Put => CallKind::Put(kind),
            Self::Patch => CallKind::Patch(kind),
            Self::Delete => CallKind::Delete(kind),
        }
    }
}

/// The route of a path, given whole as it was spelt, and in lower case from the end of its scope. Reads of VMs
/// are left to the caller, since they may be about a Flexible set's.
pub(crate) fn route(method: &str, scope: Scope, spelt: &[&str], rest: &[&str]) -> Option<Route> {
    if let ("POST", ["providers", "microsoft.compute", "virtualmachines", _, action]) = (method, rest) {
        let power = match *action {
            "start" => Power::Running,
            "poweroff" => Power::Stopped,
            "deallocate" => Power::Deallocated,
            _ => return None,
        };
        let vm = ResourceId::within(&scope, ResourceKind::Vm, spelt[spelt.len() - 2])?;
        return Some(Route::Power(vm, power));
    }
    let verb = method.parse().ok()?;
    let (kind, path) = match (verb, rest) {
        (Verb::Get, []) if scope.group.is_some() => return Some(Route::Group(scope)),
        (_, ["providers", provider, kind, path @ ..]) => (ResourceKind::named(provider, kind)?, path),
        _ => return None,
    };
    let names = &spelt[spelt.len() - path.len()..];
    let id = || ResourceId::within(&scope, kind, names.first()?);
    match (verb, kind, path) {
        (Verb::Get, ResourceKind::Vm, _) => None,
        (Verb::Get, _, []) => Some(Route::ListResources(scope, kind)),
        (_, _, [_]) => Some(Route::Resource(id()?, verb)),
        (Verb::Get | Verb::Put | Verb::Delete, ResourceKind::SecurityGroup, [_, "securityrules", _]) => {
            Some(Route::Rule(id()?, names[2].to_owned(), verb))
        }
        _ => None,
    }
}
