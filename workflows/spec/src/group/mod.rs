//! A group of plain VMs: the resources that its inputs stand for, and how each differs from what Azure has.
//!
//! A [`Blueprint`] holds one [`Resource`] for each. Every resource is a [`Model`](crate::Model) with a catalog
//! of its own, so it is compared by the same three-way merge as a scale set. What Azure has is the [`Estate`].

mod blueprint;
mod estate;
mod fields;
pub mod formats;
mod heirloom;
pub mod images;
mod names;
mod outputs;
mod resource;
mod security;
mod summary;

pub use blueprint::Blueprint;
pub use estate::Estate;
pub use heirloom::{Heirloom, keep_attachments};
pub use names::{Part, PartKind};
pub use resource::{Diff, Resource};
pub use summary::Summary;
