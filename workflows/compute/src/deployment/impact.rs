//! What a plan does to the instances, counted. The JSON form is a contract with users.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// How many instances a plan touches, and how.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct InstanceImpact {
    /// All instances that the set has.
    pub total: usize,
    /// Instances that would be updated and not reimaged.
    pub update: usize,
    /// Instances that would be reimaged.
    pub reimage: usize,
    /// VMs of a group that would be deleted and created again.
    #[serde(default)]
    pub replace: usize,
    /// Instances that would be deleted with the set, or as it shrinks.
    pub delete: usize,
    /// Instances that would be left without the change.
    pub skip: usize,
    /// Extra instances that a surge would add, and then delete with their disks.
    #[serde(default)]
    pub extra: usize,
    /// The fewest instances that would be in service at any moment, if each came back healthy.
    #[serde(default)]
    pub fewest_serving: usize,
}

impl InstanceImpact {
    /// How many instances would be updated, reimaged or replaced.
    pub(crate) fn touched(self) -> usize {
        self.update + self.reimage + self.replace
    }
}
