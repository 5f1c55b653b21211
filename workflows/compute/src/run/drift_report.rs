//! The report of one drift check, as `status` and `rollset drift` show it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rollset_spec::{Change, ScaleSetId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ports::{InstanceId, name_instances};

/// What differs between a scale set and what rollset last applied to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Drift {
    /// The set's ARM id.
    pub target: ScaleSetId,
    /// When the set was checked.
    pub checked_at: Timestamp,
    /// Whether anything differs.
    pub drifted: bool,
    /// Whether the set has been deleted. A repair never creates it again.
    pub deleted: bool,
    /// What differs in the set's model.
    pub fields: Vec<DriftedField>,
    /// The instances that lack the set's model, or need a reimage.
    pub stale: Vec<InstanceId>,
    /// The instances that run another image or version, grouped by that image or version.
    pub other_images: BTreeMap<String, Vec<InstanceId>>,
    /// Why the set was not checked.
    pub skipped: Option<String>,
    /// Why the check failed.
    pub error: Option<String>,
    /// Why the drift was not repaired, and what was seen that is not drift.
    pub notes: Vec<String>,
}

/// One argument that has drifted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct DriftedField {
    /// The argument's name.
    pub field: String,
    /// The value that was last applied.
    pub wanted: Option<String>,
    /// The value that Azure has.
    pub found: Option<String>,
}

impl From<&Change> for DriftedField {
    fn from(change: &Change) -> Self {
        Self { field: change.field.clone(), wanted: change.new.clone(), found: change.old.clone() }
    }
}

impl Drift {
    pub(crate) fn none(target: &ScaleSetId, now: Timestamp) -> Self {
        Self {
            target: target.clone(),
            checked_at: now,
            drifted: false,
            deleted: false,
            fields: Vec::new(),
            stale: Vec::new(),
            other_images: BTreeMap::new(),
            skipped: None,
            error: None,
            notes: Vec::new(),
        }
    }

    /// A line for each finding.
    pub fn lines(&self) -> Vec<String> {
        let value = |value: &Option<String>| value.clone().unwrap_or_else(|| "nothing".to_owned());
        let mut lines = Vec::new();
        lines.extend(self.skipped.iter().map(|why| format!("not checked: {why}")));
        lines.extend(self.error.iter().map(|why| format!("could not be checked: {why}")));
        if self.deleted {
            lines.push(format!("the {} has been deleted", self.target.noun()));
        }
        for DriftedField { field, wanted, found } in &self.fields {
            lines.push(format!("{field}: wanted {}, found {}", value(wanted), value(found)));
        }
        if !self.stale.is_empty() {
            lines.push(format!("stale: {}", name_instances(&self.stale)));
        }
        for (image, instances) in &self.other_images {
            lines.push(format!("on {image}: {}", name_instances(instances)));
        }
        lines.extend(self.notes.iter().cloned());
        lines
    }
}
