//! The vocabulary in which fields are declared.
//!
//! A [`Field`] is one place in the ARM body, with the name that each resource type gives it. Reading, mapping
//! in both directions, the diff, the JSON Schema and the argument reference all walk these declarations.

pub mod block;
mod declare;
pub mod format;
pub mod resource_type;
mod value;

pub use format::Format;
pub use resource_type::{Dialect, ResourceType, Types};
use serde_json::Value;
pub use value::choose;

use crate::Disruption;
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
    Text(Format),
    Choice(&'static [&'static str]),
    /// Texts whose order means nothing.
    Set(Format),
    /// Texts whose order matters.
    Sequence(Format),
    Tags,
    /// A JSON object, written out or as text.
    Json,
    Secret(SecretKind),
    /// Repeated blocks, told apart by those of their fields that are marked [`Field::key`].
    List(&'static [Field]),
    /// Something that Terraform's state reports and nobody sets. It is accepted and ignored.
    Output,
    /// A part of the request that has declarations of its own.
    Section,
}

/// How ARM lays out a value, where that is not as the argument does.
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

/// How the value under one name relates to the field's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via {
    Same,
    Negation,
    /// The name is a block's, whose mere presence gives the field this value.
    Presence(Literal),
    /// A user name, which stands for that user's `authorized_keys`.
    HomeOfUser,
    /// A [synonym](Field::synonym) is sent as written.
    Verbatim,
    /// Plain text is encoded, where other names insist on base64.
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
    /// From another version of the provider: read, but never written.
    pub is_alias: bool,
}

/// What a particular change means, where that is not what the field's changes usually do.
#[derive(Debug)]
pub enum Verdict {
    Usual,
    Replace,
    Note(&'static str),
    Refuse(&'static str),
}

/// How a field takes part in the diff.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracking {
    /// Ours once the spec sets it, and reset when the spec stops.
    Owned,
    /// Azure chooses a value if the spec does not, so leaving it out changes nothing.
    Computed,
    /// A collection that others add to. Only the members that we set are ours.
    Shared,
    /// A plain GET leaves it out, so the last applied value stands in for the live one.
    Withheld,
    /// Others change it by design, so only a change to the spec counts.
    OnEdit,
    /// Compared as a part of another field.
    ResourceKey,
}

/// What a field is to the object that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Member,
    /// Tells a list's items apart.
    Key,
    /// The object cannot exist without it.
    Anchor,
}

/// One place in the ARM body.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// From the body's root, or from the list item that holds it.
    pub path: &'static str,
    pub kind: Kind,
    pub doc: &'static str,
    pub wire: Wire,
    pub role: Role,
    pub tracking: Tracking,
    pub disruption: Disruption,
    pub judge: Option<fn(old: &Value, new: &Value) -> Verdict>,
    /// Where it must be given, if its block is.
    pub required: Types,
    /// Where its block must be given.
    pub block_required: Types,
    /// Where a list keeps the order in which it was written.
    pub ordered: Types,
    /// An old value and the one that succeeded it.
    pub synonym: Option<(&'static str, &'static str)>,
    /// Whether the PATCH schema has it.
    pub patchable: bool,
    /// What Azure means by leaving it out.
    unset: Option<Literal>,
    always_sent: bool,
    defaults: [Option<(Types, Literal)>; 2],
    spellings: [Option<Spelling>; 5],
}

impl Field {
    pub fn spellings(&self, kind: ResourceType) -> impl Iterator<Item = &Spelling> {
        self.spellings.iter().flatten().filter(move |spelling| spelling.types.has(kind))
    }

    /// The first name declared. Slots are stored under it, so a secret's must never change.
    pub fn common_name(&self) -> &'static str {
        self.spellings[0].map_or(self.path, |spelling| spelling.name)
    }

    /// What `kind` calls it. The orchestrated type has a block for each operating system, so that counts too.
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

    /// Whether it takes part in a diff by itself.
    pub fn is_compared(&self) -> bool {
        self.tracking != Tracking::ResourceKey
    }

    pub fn is_always_sent(&self) -> bool {
        self.always_sent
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
