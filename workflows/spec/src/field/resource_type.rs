//! The resource types: Terraform's four for a scale set, and the group of plain VMs.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResourceType {
    Windows,
    Linux,
    Orchestrated,
    Legacy,
    Group,
}

/// Whose names a spec uses. Pulumi's are Terraform's in camel case, with lists in the plural.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Terraform,
    Pulumi,
}

impl ResourceType {
    /// The scale set types.
    pub const ALL: [Self; 4] = [Self::Windows, Self::Linux, Self::Orchestrated, Self::Legacy];
    /// Every type that a request can name.
    pub const NAMED: [Self; 5] = [Self::Windows, Self::Linux, Self::Orchestrated, Self::Legacy, Self::Group];

    pub const fn terraform_name(self) -> &'static str {
        match self {
            Self::Windows => "azurerm_windows_virtual_machine_scale_set",
            Self::Linux => "azurerm_linux_virtual_machine_scale_set",
            Self::Orchestrated => "azurerm_orchestrated_virtual_machine_scale_set",
            Self::Legacy => "azurerm_virtual_machine_scale_set",
            Self::Group => "virtual_machine_group",
        }
    }

    /// Pulumi's token as its YAML programs write it, and as its state does.
    pub const fn pulumi_names(self) -> &'static [&'static str] {
        match self {
            Self::Windows => &[
                "azure:compute:WindowsVirtualMachineScaleSet",
                "azure:compute/windowsVirtualMachineScaleSet:WindowsVirtualMachineScaleSet",
            ],
            Self::Linux => &[
                "azure:compute:LinuxVirtualMachineScaleSet",
                "azure:compute/linuxVirtualMachineScaleSet:LinuxVirtualMachineScaleSet",
            ],
            Self::Orchestrated => &[
                "azure:compute:OrchestratedVirtualMachineScaleSet",
                "azure:compute/orchestratedVirtualMachineScaleSet:OrchestratedVirtualMachineScaleSet",
            ],
            Self::Legacy => &["azure:compute:ScaleSet", "azure:compute/scaleSet:ScaleSet"],
            Self::Group => &[],
        }
    }

    /// The legacy type accepts Pulumi's argument names under either of its type names.
    pub fn dialect_when_named_in(self, dialect: Dialect) -> Dialect {
        if self == Self::Legacy { Dialect::Pulumi } else { dialect }
    }

    pub fn named(name: &str) -> Option<(Self, Dialect)> {
        Self::NAMED.into_iter().find_map(|kind| {
            if name.eq_ignore_ascii_case(kind.terraform_name()) {
                Some((kind, Dialect::Terraform))
            } else {
                let known = kind.pulumi_names().iter().any(|token| name.eq_ignore_ascii_case(token));
                known.then_some((kind, Dialect::Pulumi))
            }
        })
    }
}

/// A set of resource types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Types(u8);

pub const NONE: Types = Types(0);
pub const WINDOWS: Types = Types::only(ResourceType::Windows);
pub const LINUX: Types = Types::only(ResourceType::Linux);
pub const FLEXIBLE: Types = Types::only(ResourceType::Orchestrated);
pub const LEGACY: Types = Types::only(ResourceType::Legacy);
pub const GROUP: Types = Types::only(ResourceType::Group);
/// The two types that succeeded the legacy one.
pub const UNIFORM: Types = WINDOWS.and(LINUX);
pub const MODERN: Types = UNIFORM.and(FLEXIBLE);
/// Every type of scale set.
pub const ALL: Types = MODERN.and(LEGACY);

impl Types {
    const fn only(kind: ResourceType) -> Self {
        Self(1 << kind as u8)
    }

    pub const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn has(self, kind: ResourceType) -> bool {
        self.0 & Self::only(kind).0 != 0
    }
}
