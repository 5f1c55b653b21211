//! What would change, and what it would disrupt.

pub mod expected;
pub mod image;
pub mod merge;
mod refusals;
mod shared;
pub mod update;

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::catalog::{self, scale_set, storage};
use crate::field::ResourceType;
use crate::{Live, Model, ScaleSetId, Slot};

/// What a change costs the instances, from least to most.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display, ToSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Disruption {
    /// No instance is touched.
    None,
    /// Each instance is updated to the model, and may restart.
    Update,
    /// Each instance gets a new OS disk.
    Reimage,
    /// The set is deleted and created again. In a group, each VM is replaced in turn.
    Replace,
}

impl Disruption {
    pub(crate) fn greatest(changes: &[Change]) -> Self {
        changes.iter().map(|change| change.disruption).max().unwrap_or(Self::None)
    }
}

/// What happens to the set as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PlanKind {
    /// The set does not exist yet.
    Create,
    /// The set is changed in place.
    Update,
    /// The set is deleted and created again.
    Replace,
    /// The set already matches the request.
    Unchanged,
}

impl PlanKind {
    /// The kind of plan that makes `changes` to an existing resource.
    pub(crate) fn of(changes: &[Change]) -> Self {
        match Disruption::greatest(changes) {
            _ if changes.is_empty() => Self::Unchanged,
            Disruption::Replace => Self::Replace,
            _ => Self::Update,
        }
    }
}

/// The difference between a set and what is wanted of it. It holds no secret, and its text is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = ModelPlan)]
pub struct Plan {
    /// What happens to the set as a whole.
    pub kind: PlanKind,
    /// The changed fields, in the order of the argument reference.
    pub changes: Vec<Change>,
    /// Warnings to show with the plan.
    pub notes: Vec<String>,
    /// Changes that Azure would refuse, each with its field and cure.
    pub refusals: Vec<String>,
}

/// One field's change.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Change {
    /// The argument's name in the wanted resource type, such as `extension[setup].settings`.
    pub field: String,
    /// The live value. A secret shows as `(secret)`, and a long value is cut.
    pub old: Option<String>,
    /// The desired value, shown in the same way.
    pub new: Option<String>,
    /// What this change costs the instances.
    pub disruption: Disruption,
}

/// Compares `wanted` with `live`. The last applied models tell rollset's settings from those of others.
///
/// `previous` holds the models that rollset may have written last. That is usually one. It is two after a lost
/// reply, and a write-only field is then unchanged only if it equals both. It is none on adoption, and write-only
/// fields are then assumed to be current. With no `live` set, the plan is to create one.
pub fn plan<D: PartialEq>(previous: &[Model<D>], wanted: &Model<D>, live: Option<&Live>) -> Plan {
    let Some(live) = live else { return creation(wanted) };
    let differs = |slot: &Slot, _: &str| {
        previous.iter().any(|model| model.secrets.get(slot) != wanted.secrets.get(slot))
    };
    let merge::Merged { body, changes, mut notes, mut refusals, .. } =
        merge::merge(catalog::compared_fields(), previous, wanted, live.body(), &differs);
    refusals.extend(refusals::of_update(wanted.resource_type, live.body(), &body));

    let kind = PlanKind::of(&changes);
    if kind == PlanKind::Update {
        refusals.extend(refusals::of_removal(previous.iter().map(|model| &model.body), live.body(), &body));
    }
    if kind == PlanKind::Replace {
        // The refusals and notes were about an in-place update, which no longer happens.
        refusals = refusals::of_model(wanted.resource_type, &wanted.body);
        let loss = "every instance is deleted with its disks, and what others added to the set is lost";
        notes = vec![loss.to_owned()];
        notes.extend(starts_empty(wanted));
    }
    Plan { kind, changes, notes, refusals }
}

fn creation<D>(wanted: &Model<D>) -> Plan {
    let whole = Model { body: wanted.creation(), ..wanted.map_secrets(|_, _| ()) };
    let changes = merge::describe(catalog::compared_fields(), &whole);
    let refusals = refusals::of_model(wanted.resource_type, &wanted.body);
    Plan { kind: PlanKind::Create, changes, notes: starts_empty(wanted).into_iter().collect(), refusals }
}

fn starts_empty<D>(wanted: &Model<D>) -> Option<String> {
    let name = scale_set::INSTANCES.name(wanted.resource_type, false);
    wanted.starts_empty().then(|| format!("{name}: left out, so the set starts with no instances"))
}

impl Plan {
    fn new(kind: PlanKind, changes: Vec<Change>) -> Self {
        Self { kind, changes, notes: Vec::new(), refusals: Vec::new() }
    }

    /// The greatest disruption among the changes. Creating a set disrupts nothing.
    pub fn disruption(&self) -> Disruption {
        Disruption::greatest(&self.changes)
    }

    /// Whether the image is the only reason to reimage. An instance reports its image, but not its custom data.
    pub fn reimages_for_image_only(&self) -> bool {
        let names_in = |kind| [storage::IMAGE.name(kind, false), storage::marketplace_block(kind)];
        let names = ResourceType::ALL.map(names_in);
        let is_image = |field: &str| field == image::FIELD || names.as_flattened().contains(&field);
        let mut reasons =
            self.changes.iter().filter(|change| change.disruption == Disruption::Reimage).peekable();
        reasons.peek().is_some() && reasons.all(|change| is_image(&change.field))
    }

    /// Formats the plan as `Display` does, but calls `target` a scale set or a group as fits.
    pub fn of(&self, target: &ScaleSetId) -> impl fmt::Display {
        fmt::from_fn(|f| self.write(f, Some(target)))
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, target: Option<&ScaleSetId>) -> fmt::Result {
        let noun = target.map_or("scale set", ScaleSetId::noun);
        let is_group = target.is_some_and(ScaleSetId::is_group);
        match self.kind {
            PlanKind::Unchanged => write!(f, "The {noun}'s model is already as asked."),
            PlanKind::Create => write!(f, "The {noun} will be created:"),
            PlanKind::Replace if is_group => {
                write!(f, "VMs must be replaced: each deleted, then created again.")
            }
            PlanKind::Replace => write!(f, "The scale set must be replaced: deleted, then created again."),
            PlanKind::Update => {
                write!(f, "The {noun}'s {} will change:", if is_group { "resources" } else { "model" })
            }
        }?;
        // One long name should not push every value to the right.
        let lengths = self.changes.iter().map(|change| change.field.chars().count());
        let width = lengths.filter(|&length| length <= 44).max().unwrap_or(0);
        for change in &self.changes {
            write!(f, "\n  {change:width$}")?;
        }
        for note in &self.notes {
            write!(f, "\nNote: {note}")?;
        }
        for refusal in &self.refusals {
            write!(f, "\nRefused: {refusal}")?;
        }
        Ok(())
    }
}

/// A width, as in `{:30}`, pads the field's name.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = &self.field;
        let width = f.width().unwrap_or(0);
        match (&self.old, &self.new) {
            (Some(old), Some(new)) => write!(f, "~ {field:width$} = {old} -> {new}")?,
            (None, Some(new)) => write!(f, "+ {field:width$} = {new}")?,
            (Some(old), None) => write!(f, "- {field:width$} = {old}")?,
            (None, None) => write!(f, "- {field:width$}")?,
        }
        match self.disruption {
            Disruption::None => Ok(()),
            Disruption::Update => f.write_str("  # update"),
            Disruption::Reimage => f.write_str("  # reimage"),
            Disruption::Replace => f.write_str("  # forces replacement"),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, None)
    }
}
