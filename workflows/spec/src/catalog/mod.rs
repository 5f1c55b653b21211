//! Every field of a scale set, each declared once.
//!
//! Names follow azurerm 4.74, with those of earlier and later versions as aliases. Disruption follows what
//! Azure can do in place, which is often more than Terraform will. A field has a constant of its own only
//! where code refers to it.

pub mod extensions;
pub mod meta;
pub mod network;
pub mod os;
pub mod scale_set;
pub mod spot;
pub mod storage;
pub mod upgrades;

use std::sync::LazyLock;

use crate::field::block::Block;
use crate::field::{Field, ResourceType, Tracking};

/// What every declaration is written with.
mod prelude {
    pub(super) use serde_json::Value;

    pub(super) use crate::field::Format::*;
    pub(super) use crate::field::Kind::*;
    pub(super) use crate::field::Literal::*;
    pub(super) use crate::field::Tracking::*;
    pub(super) use crate::field::resource_type::{ALL, FLEXIBLE, LEGACY, LINUX, MODERN, UNIFORM, WINDOWS};
    pub(super) use crate::field::{Field, Verdict, Via, Wire};
    pub(super) use crate::secret::SecretKind;
}

/// In the order in which requests, plans and the reference show them.
static SECTIONS: [&[Field]; 8] = [
    scale_set::FIELDS,
    os::FIELDS,
    storage::FIELDS,
    network::FIELDS,
    extensions::FIELDS,
    upgrades::FIELDS,
    spot::FIELDS,
    scale_set::PLACEMENT_AND_POLICY,
];

/// The fields of the ARM body.
pub fn arm_fields() -> impl Iterator<Item = &'static Field> {
    SECTIONS.into_iter().flatten()
}

/// Those that are not a part of another.
pub fn compared_fields() -> impl Iterator<Item = &'static Field> {
    arm_fields().filter(|field| field.tracking != Tracking::Part)
}

/// The arguments of `spec` for one type.
pub fn arguments(kind: ResourceType) -> &'static Block {
    static BLOCKS: LazyLock<[Block; 4]> = LazyLock::new(|| {
        ResourceType::ALL
            .map(|kind| Block::new(meta::NAMES.iter().chain(arm_fields()).chain(meta::REST), kind))
    });
    &BLOCKS[kind as usize]
}
