//! The names of a group's resources. rollset stores no list of them, and finds them by these names.

use std::cmp::Ordering;
use std::str::FromStr;

use derive_more::Display;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::ScaleSetId;
use crate::problem::ParseError;

/// The kinds of ARM resource in a group. As a `&str`, a kind is its name in a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum ResourceKind {
    /// The availability set.
    AvailabilitySet,
    /// The network security group, with its rules.
    SecurityGroup,
    /// The storage account for boot diagnostics.
    #[strum(serialize = "storage_account")]
    Storage,
    /// A public IP address.
    PublicIp,
    /// A network interface.
    Nic,
    /// A managed disk.
    Disk,
    /// A virtual machine.
    Vm,
}

impl ResourceKind {
    /// Every kind, each after the kinds that it can refer to.
    pub const ALL: [Self; 7] = [
        Self::AvailabilitySet,
        Self::SecurityGroup,
        Self::Storage,
        Self::PublicIp,
        Self::Nic,
        Self::Disk,
        Self::Vm,
    ];

    /// ARM's provider and resource type.
    pub fn arm_type(self) -> [&'static str; 2] {
        match self {
            Self::AvailabilitySet => ["Microsoft.Compute", "availabilitySets"],
            Self::SecurityGroup => ["Microsoft.Network", "networkSecurityGroups"],
            Self::Storage => ["Microsoft.Storage", "storageAccounts"],
            Self::PublicIp => ["Microsoft.Network", "publicIPAddresses"],
            Self::Nic => ["Microsoft.Network", "networkInterfaces"],
            Self::Disk => ["Microsoft.Compute", "disks"],
            Self::Vm => ["Microsoft.Compute", "virtualMachines"],
        }
    }
}

/// One resource in a group's resource group. Comparisons ignore case, as Azure does.
#[derive(Clone, Debug, SerializeDisplay, DeserializeFromStr, Display)]
#[display("{}/{name}", kind.arm_type()[1])]
pub struct ResourceKey {
    /// The resource's type.
    pub kind: ResourceKind,
    /// The resource's name in its resource group.
    pub name: String,
}

impl ResourceKey {
    /// The key with this kind and name.
    pub fn new(kind: ResourceKind, name: impl Into<String>) -> Self {
        Self { kind, name: name.into() }
    }

    /// The VM, NIC or public IP that has this number in the group.
    fn numbered(group: &ScaleSetId, kind: ResourceKind, word: &str, number: u32) -> Self {
        Self::new(kind, format!("{}-{word}-{number}", group.name()))
    }

    pub(super) fn vm(group: &ScaleSetId, is_windows: bool, number: u32) -> Self {
        Self::numbered(group, ResourceKind::Vm, if is_windows { "vmWindows" } else { "vmLinux" }, number)
    }

    /// The group's NIC of this number.
    pub fn nic(group: &ScaleSetId, number: u32) -> Self {
        Self::numbered(group, ResourceKind::Nic, "nic", number)
    }

    pub(super) fn public_ip(group: &ScaleSetId, number: u32) -> Self {
        Self::numbered(group, ResourceKind::PublicIp, "pip", number)
    }

    pub(super) fn availability_set(group: &ScaleSetId) -> Self {
        Self::new(ResourceKind::AvailabilitySet, format!("{}-avset", group.name()))
    }

    pub(super) fn security_group(group: &ScaleSetId) -> Self {
        Self::new(ResourceKind::SecurityGroup, format!("{}-nsg", group.name()))
    }

    /// The number in the resource's name, if it is one of the group's VMs, NICs or public IPs.
    pub fn number_in(&self, group: &ScaleSetId) -> Option<u32> {
        let number = self.name.rsplit_once('-')?.1.parse().ok()?;
        let [linux, windows] = [false, true].map(|is_windows| Self::vm(group, is_windows, number));
        let numbered = [linux, windows, Self::nic(group, number), Self::public_ip(group, number)];
        numbered.contains(self).then_some(number)
    }

    pub(super) fn is_disk_of(&self, group: &ScaleSetId) -> bool {
        let name = self.name.to_ascii_lowercase();
        let host = group.name().to_ascii_lowercase();
        let is_number = |text: &str| text.parse::<u32>().is_ok();
        let after = |stem: String| name.strip_prefix(&stem);
        let of_system = after(format!("osdisk-{host}-")).or_else(|| after(format!("{host}-osdisk-")));
        let of_data = after(format!("{host}-datadisk-")).or_else(|| after(format!("{host}-extradisk-")));
        self.kind == ResourceKind::Disk
            && (of_system.is_some_and(|rest| rest.split('_').all(is_number))
                || of_data.and_then(|rest| rest.split_once('-')).is_some_and(|(number, _)| is_number(number)))
    }

    /// The resource's ARM id.
    pub fn id_in(&self, group: &ScaleSetId) -> String {
        let subscription = group.subscription();
        let resource_group = group.resource_group();
        let kind = self.kind.arm_type().join("/");
        let name = &self.name;
        format!("/subscriptions/{subscription}/resourceGroups/{resource_group}/providers/{kind}/{name}")
    }
}

/// Shorter names first, so that 9 comes before 10.
impl Ord for ResourceKey {
    fn cmp(&self, other: &Self) -> Ordering {
        let [ours, theirs] = [self, other].map(|key| key.name.bytes().map(|byte| byte.to_ascii_lowercase()));
        (self.kind, self.name.len()).cmp(&(other.kind, other.name.len())).then_with(|| ours.cmp(theirs))
    }
}

impl PartialOrd for ResourceKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ResourceKey {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ResourceKey {}

/// Reads the displayed and stored form, such as `virtualMachines/web-vmLinux-0`.
impl FromStr for ResourceKey {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        const SHAPE: ParseError = ParseError("not a resource of a group");
        let (word, name) = text.split_once('/').ok_or(SHAPE)?;
        let kind = ResourceKind::ALL.into_iter().find(|kind| kind.arm_type()[1] == word);
        Ok(Self::new(kind.ok_or(SHAPE)?, name))
    }
}
