//! The types with which fields are declared.
//!
//! A [`Field`] is one place in the ARM body, with the name that each resource type gives it. Reading, mapping
//! in both directions, the diff, the JSON Schema and the argument reference all walk these declarations.

pub mod block;
mod declare;
pub mod format;
pub mod resource_type;
mod ssh_key;
mod value;

pub use format::Format;
pub use resource_type::{Dialect, ResourceType, Types};
use serde_json::Value;
pub use value::choose;

use crate::Disruption;
use crate::problem::ParseError;
use crate::secret::SecretKind;

/// What an argument holds.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Bool,
    /// A whole number in this range, ends included.
    Int(i64, i64),
    /// As `Int`, where 0 is how Terraform's state says "not set".
    Size(i64, i64),
    /// US dollars an hour, or -1.
    Price,
    /// Any finite number.
    Decimal,
    Text(Format),
    Choice(&'static [&'static str]),
    /// Strings whose order does not matter.
    Set(Format),
    /// Strings whose order matters.
    Sequence(Format),
    Tags,
    /// A JSON object, written out or as text.
    Json,
    Secret(SecretKind),
    /// A check's secrets, under names that this function accepts.
    Secrets(fn(&str) -> Result<(), ParseError>),
    /// Repeated blocks, told apart by those of their fields that are marked [`Field::key`].
    List(&'static [Field]),
    /// A computed attribute in Terraform's state, such as `id`. It is accepted and ignored.
    Output,
    /// A part of the request that has declarations of its own.
    Section,
}

/// How ARM lays out a value, where that differs from the argument's layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    Plain,
    /// `[a]` is `[{ key: a }]`.
    Wrapped(&'static str),
    /// `[a]` is `{ a: {} }`.
    Keys,
    /// `a` is `[a]`.
    Singleton,
    /// `A_B` is `{ name: A, tier: B }`.
    NameAndTier,
    /// An [`Image`](crate::Image), as its `imageReference`.
    Image,
}

/// How an argument's value is converted to its field's value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via {
    Same,
    Negation,
    /// The argument counts from 1, and the field from 0.
    CountFromOne,
    /// The name is a block's, whose mere presence gives the field this value.
    Presence(Literal),
    /// A user name, which stands for that user's `authorized_keys`.
    HomeOfUser,
    /// A [synonym](Field::synonym) is sent as written.
    Verbatim,
    /// Plain text is accepted and encoded. The field's other names take only base64.
    PlainOrBase64,
}

/// A constant value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Literal {
    Flag(bool),
    Number(i64),
    Word(&'static str),
}

impl From<Literal> for Value {
    fn from(literal: Literal) -> Self {
        match literal {
            Literal::Flag(flag) => flag.into(),
            Literal::Number(number) => number.into(),
            Literal::Word(word) => word.into(),
        }
    }
}

/// A name for a field. Dots pass through single blocks, as in `os_disk.caching`.
#[derive(Clone, Copy, Debug)]
pub struct Spelling {
    pub types: Types,
    pub name: &'static str,
    pub via: Via,
    /// Whether the name is from another version of the provider. An alias is read, but never written.
    pub is_alias: bool,
}

/// The effect of one particular change, which can differ from its field's usual disruption.
#[derive(Debug)]
pub enum Effect {
    Usual,
    Replace,
    Note(&'static str),
    Refuse(&'static str),
}

/// How a field takes part in the diff.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracking {
    /// rollset manages the field once the spec sets it, and resets it when the spec drops it.
    Owned,
    /// Azure chooses a value if the spec does not, so leaving it out changes nothing.
    Computed,
    /// A collection that others add to, such as tags. rollset manages only the members that it set.
    Shared,
    /// Others, such as autoscale, are expected to change the field, so only an edit to the spec counts.
    OnEdit,
    /// The field is compared as a part of another field.
    Nested,
}

/// A field's role in the object that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Member,
    /// The field identifies an item in a list.
    Key,
    /// The object cannot exist without the field, so removing the field removes the object.
    Anchor,
}

/// Which of `null`, `""` and `[]` pass for leaving a key out. An unset variable must not widen a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blanks {
    All,
    Null,
    None,
}

/// One place in the ARM body.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// The dotted path from the body's root, or from the list item that holds the field.
    pub path: &'static str,
    pub kind: Kind,
    pub doc: &'static str,
    pub wire: Wire,
    pub role: Role,
    pub blanks: Blanks,
    pub tracking: Tracking,
    pub disruption: Disruption,
    pub classify: Option<fn(old: &Value, new: &Value) -> Effect>,
    /// The types that require the field whenever its block is given.
    pub required: Types,
    /// The types that require the field's block.
    pub block_required: Types,
    /// The types in which this list keeps its written order.
    pub ordered: Types,
    /// An old value and the one that succeeded it.
    pub synonym: Option<(&'static str, &'static str)>,
    /// Whether Azure's PATCH schema has the field.
    pub patchable: bool,
    pub always_sent: bool,
    /// The value that Azure assumes when the field is absent.
    unset: Option<Literal>,
    defaults: [Option<(Types, Literal)>; 2],
    spellings: [Option<Spelling>; 5],
}

impl Field {
    pub fn spellings(&self, kind: ResourceType) -> impl Iterator<Item = &Spelling> {
        self.spellings.iter().flatten().filter(move |spelling| spelling.types.has(kind))
    }

    /// Whether `kind` has an argument for the field.
    pub fn is_named_in(&self, kind: ResourceType) -> bool {
        self.spellings(kind).next().is_some()
    }

    /// The first name declared. A secret is stored under this name, so a secret's must never change.
    pub fn common_name(&self) -> &'static str {
        self.spellings[0].map_or(self.path, |spelling| spelling.name)
    }

    /// The argument's name in `kind`. The orchestrated type has one name for each operating system.
    pub fn name(&self, kind: ResourceType, windows: bool) -> &'static str {
        let other_system = if windows { ".linux_configuration" } else { ".windows_configuration" };
        let mut names = self.spellings(kind).map(|spelling| spelling.name);
        names.find(|name| !name.contains(other_system)).unwrap_or_else(|| self.common_name())
    }

    pub fn default_in(&self, kind: ResourceType) -> Option<Value> {
        self.defaults.iter().flatten().find(|(types, _)| types.has(kind)).map(|&(_, value)| value.into())
    }

    pub fn unset_value(&self) -> Option<Value> {
        self.unset.map(Value::from)
    }

    /// Whether a plan compares this field on its own.
    pub fn is_compared(&self) -> bool {
        self.tracking != Tracking::Nested
    }

    pub fn item_fields(&self) -> &'static [Field] {
        match self.kind {
            Kind::List(fields) => fields,
            _ => &[],
        }
    }

    pub fn key_fields(&self) -> impl Iterator<Item = &'static Field> {
        self.item_fields().iter().filter(|field| field.role == Role::Key)
    }
}
