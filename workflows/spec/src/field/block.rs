//! The tree of arguments that a resource type takes, built from the field declarations.

use serde_json::Value;

use super::{Dialect, Field, Kind, Literal, ResourceType, Spelling, Tracking, Via};

/// A mapping in a request: a whole spec, a single block in it, or the item of a list.
#[derive(Debug, Default)]
pub struct Block {
    pub entries: Vec<Entry>,
    /// The value that a field takes because this block is there.
    pub presence: Option<(&'static Field, Literal)>,
    /// Fields that this type has no argument for, yet gives a value.
    pub implied: Vec<&'static Field>,
}

#[derive(Debug)]
pub struct Entry {
    pub name: &'static str,
    /// Pulumi's names for the argument: in camel case, and for a block or list also in the plural.
    pub pulumi_names: Vec<String>,
    pub is_required: bool,
    pub is_alias: bool,
    pub content: Content,
}

#[derive(Debug)]
pub enum Content {
    Value(&'static Field, Via),
    Block(Block),
    List(&'static Field, Block),
}

impl Block {
    pub fn new(fields: impl IntoIterator<Item = &'static Field>, kind: ResourceType) -> Self {
        let mut block = Self::default();
        for field in fields {
            for spelling in field.spellings(kind) {
                block.insert(spelling.name, field, spelling, kind);
            }
            if !field.is_named_in(kind) && field.default_in(kind).is_some() {
                block.implied.push(field);
            }
        }
        block
    }

    /// A block whose keys are the same for every resource type.
    pub fn of_keys(fields: impl IntoIterator<Item = &'static Field>) -> Self {
        Self::new(fields, ResourceType::Linux)
    }

    fn insert(&mut self, path: &'static str, field: &'static Field, spelling: &Spelling, kind: ResourceType) {
        let (name, rest) = path.split_once('.').map_or((path, None), |(name, rest)| (name, Some(rest)));
        let is_alias = spelling.is_alias;
        if rest.is_none() && !matches!(spelling.via, Via::Presence(_)) {
            let content = match field.kind {
                Kind::List(fields) => Content::List(field, Self::new(fields, kind)),
                _ => Content::Value(field, spelling.via),
            };
            self.entries.push(Entry::new(name, field.required.has(kind), is_alias, content));
            return;
        }
        let index = self.entries.iter().position(|entry| entry.name == name).unwrap_or_else(|| {
            self.entries.push(Entry::new(name, false, is_alias, Content::Block(Self::default())));
            self.entries.len() - 1
        });
        let entry = &mut self.entries[index];
        entry.is_required |= field.block_required.has(kind);
        entry.is_alias &= is_alias;
        match (&mut entry.content, rest, spelling.via) {
            (Content::Block(inner), Some(rest), _) => inner.insert(rest, field, spelling, kind),
            (Content::Block(inner), None, Via::Presence(value)) => inner.presence = Some((field, value)),
            _ => unreachable!("`{name}` is declared both as a block and as a value"),
        }
    }

    /// The entries that a person writes: all but aliases and outputs.
    pub fn usual_entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| !entry.is_alias && !entry.is_output())
    }

    /// `entry` and any other names that its field has in this block.
    pub fn names_for(&self, entry: &Entry) -> impl Iterator<Item = &Entry> {
        let path = entry.field().map(|field| field.path);
        let is_same = move |other: &&Entry| {
            other.name == entry.name || (path.is_some() && other.field().map(|field| field.path) == path)
        };
        self.entries.iter().filter(is_same)
    }

    /// The entry that `key` names. Pulumi's dialect covers its Python SDK too, which is plural but not camel.
    pub fn find(&self, key: &str, dialect: Dialect) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.name == key).or_else(|| {
            // Camel case drops underscores, so `a__b` would otherwise match `a_b`.
            if dialect != Dialect::Pulumi || key.contains("__") {
                return None;
            }
            let key = camel_case(key);
            self.entries.iter().find(|entry| entry.pulumi_names.contains(&key))
        })
    }
}

impl Entry {
    fn new(name: &'static str, is_required: bool, is_alias: bool, content: Content) -> Self {
        let camel = camel_case(name);
        let plural = match content {
            Content::Value(field, _) if !matches!(field.kind, Kind::Set(_) | Kind::Sequence(_)) => None,
            _ if camel.ends_with("ss") => Some(format!("{camel}es")),
            _ => (!camel.ends_with('s')).then(|| format!("{camel}s")),
        };
        let pulumi_names = [camel].into_iter().chain(plural).collect();
        Self { name, pulumi_names, is_required, is_alias, content }
    }

    pub fn field(&self) -> Option<&'static Field> {
        match self.content {
            Content::Value(field, _) | Content::List(field, _) => Some(field),
            Content::Block(_) => None,
        }
    }

    /// The value that the argument has when it is left out, if there is one.
    pub fn default_in(&self, kind: ResourceType) -> Option<Value> {
        let Content::Value(field, via) = self.content else { return None };
        let assumed = if field.tracking == Tracking::Computed { None } else { field.unset_value() };
        if self.is_required { None } else { via.to_argument(field.default_in(kind).or(assumed)?) }
    }

    pub fn is_output(&self) -> bool {
        self.field().is_some_and(|field| matches!(field.kind, Kind::Output))
    }
}

fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let mut camel = words.next().unwrap_or_default().to_owned();
    for word in words {
        let mut letters = word.chars();
        camel.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        camel.extend(letters);
    }
    camel
}
