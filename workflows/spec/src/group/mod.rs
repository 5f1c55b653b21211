//! A group of plain VMs: the resources that its inputs stand for, and how each differs from what Azure has.
//!
//! [`DesiredResources`] holds the [`Resource`]s. Each is a [`Model`](crate::Model) with its own list of fields, so
//! it is compared by the same three-way merge as a scale set. The [`Inventory`] is what Azure has.

mod carried_over;
mod desired;
mod fields;
pub mod formats;
pub mod images;
mod inventory;
mod names;
mod outputs;
mod resource;
mod security;
mod summary;

pub use carried_over::{CarriedOver, keep_attachments};
pub use desired::DesiredResources;
pub use inventory::Inventory;
pub use names::{ResourceKey, ResourceKind};
pub use resource::{Diff, Resource};
pub use summary::PlanSummary;
