//! Reads a document against the declarations, gathering every problem on the way.

mod draft;
mod group;
mod reference;
mod rules;
pub mod spec;
mod value;

use std::collections::HashSet;

use draft::Argument;
pub use draft::{Draft, Parsed};

use crate::document::{Member, NO_BREAK_SPACE, Node, Shape};
use crate::field::block::{Block, Content, Entry};
use crate::field::{Blanks, Dialect, Field, ResourceType};
use crate::problem::{Place, Problems};
use crate::text::closest;

/// The most list items in one request. An item takes a few bytes to write and some thousands to hold.
pub const MAX_ITEMS: usize = 5000;

/// Where a request came from, which decides what it may refer to.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// A file on the author's machine, where `{ env: NAME }` and `{ file: PATH }` are resolved.
    File(&'a dyn Sources),
    /// A message. It may not refer to the server's environment or files.
    Message,
}

/// What `{ env: NAME }` and `{ file: PATH }` refer to.
pub trait Sources {
    /// The variable's value, if it is set.
    fn env(&self, name: &str) -> Option<String>;
    /// The file's content, or why it cannot be read. `named_in` is the number of the input's file that names it.
    fn file(&self, path: &str, named_in: usize) -> Result<Vec<u8>, String>;
}

pub struct Reader<'a> {
    /// `None` leaves references unresolved, which is enough to validate a request but not to run it.
    origin: Option<Origin<'a>>,
    /// Bytes that references have brought in so far.
    referenced: usize,
    /// The items of lists met so far in this request.
    pub items: usize,
    pub problems: Problems,
    pub warnings: Vec<String>,
}

/// The resource type and dialect whose argument names are being read.
#[derive(Clone, Copy)]
pub struct Naming {
    pub kind: ResourceType,
    pub dialect: Dialect,
}

impl Naming {
    /// The naming of keys that are the same for every resource type.
    pub const KEYS: Self = Self { kind: ResourceType::Linux, dialect: Dialect::Terraform };
}

/// A scope that is being read.
struct Scope {
    naming: Naming,
    draft: Draft,
    /// The blocks that were there, whose defaults and requirements therefore apply.
    opened: Vec<(&'static Block, Place)>,
}

impl<'a> Reader<'a> {
    pub fn new(origin: Option<Origin<'a>>) -> Self {
        Self { origin, referenced: 0, items: 0, problems: Problems::default(), warnings: Vec::new() }
    }

    /// Reads `node` as a `block`. `None` if it is not a mapping at all.
    pub fn scope(
        &mut self,
        block: &'static Block,
        node: &Node,
        place: Place,
        naming: Naming,
    ) -> Option<Draft> {
        let mut scope = Scope { naming, draft: Draft::new(place.clone()), opened: Vec::new() };
        self.block(&mut scope, block, node, place)?;
        // Defaults are filled in last, because a field may be given under an alias in a later block.
        for (block, place) in std::mem::take(&mut scope.opened) {
            self.complete(&mut scope, block, &place);
        }
        Some(scope.draft)
    }

    fn block(&mut self, scope: &mut Scope, block: &'static Block, node: &Node, place: Place) -> Option<()> {
        let members: &[Member] = match node.items() {
            [Node { shape: Shape::Map(members), .. }] => members,
            // Terraform writes an empty block as `[null]`.
            [Node { shape: Shape::Null, .. }] => &[],
            [_, _, ..] => {
                self.problems.add(&place, "takes one block, not a list of several; keep one");
                return None;
            }
            _ => {
                let example = block.entries.first().map_or("key", |entry| entry.name);
                self.problems.add(&place, format!("must be a mapping, with keys such as `{example}`"));
                return None;
            }
        };
        if let Some((field, value)) = block.presence {
            self.record(scope, field, Parsed::Value(value.into()), place.clone());
        }
        for member in members {
            match block.find(&member.key, scope.naming.dialect) {
                Some(entry) if entry.field().is_some_and(|field| is_refused_blank(field, &member.value)) => {
                    let rule = "is blank, and leaving it out would ask for something else; give it a value, or remove it";
                    self.problems.add(&place.child(&member.key).at(member.position), rule);
                }
                Some(entry) if entry.is_output() || member.value.is_blank() => {}
                Some(entry) => {
                    self.entry(scope, entry, &member.value, place.child(&member.key).at(member.position));
                }
                None => self.unknown_key(block, member, &place),
            }
        }
        for entry in block.entries.iter().filter(|entry| entry.is_required && entry.field().is_none()) {
            let names =
                |member: &Member| block.find(&member.key, scope.naming.dialect).map(|found| found.name);
            if !members.iter().any(|member| names(member) == Some(entry.name) && !member.value.is_blank()) {
                self.problems.add(&place.child(entry.name), "is required; add this block");
            }
        }
        scope.opened.push((block, place));
        Some(())
    }

    fn entry(&mut self, scope: &mut Scope, entry: &'static Entry, node: &Node, place: Place) {
        match &entry.content {
            Content::Block(block) => drop(self.block(scope, block, node, place)),
            Content::List(field, block) => {
                let items = self.list(field, block, node, &place, scope.naming);
                self.record(scope, field, items.map_or(Parsed::Unknown, Parsed::List), place);
            }
            Content::Value(field, via) => match self.value(field, *via, node, &place) {
                Some(parsed) => self.record(scope, field, parsed, place),
                // A required count may be 0, which leaves the choice to Azure.
                None if entry.is_required && node.text() == Some("0") => {
                    self.record(scope, field, Parsed::Unknown, place);
                }
                None => {}
            },
        }
    }

    fn list(
        &mut self,
        list: &Field,
        block: &'static Block,
        node: &Node,
        place: &Place,
        naming: Naming,
    ) -> Option<Vec<Draft>> {
        let mut keys = HashSet::new();
        let mut items = Vec::new();
        for (index, node) in self.items_of(node, place)?.iter().enumerate() {
            let Some(item) = self.scope(block, node, place.index(index).at(node.position), naming) else {
                continue;
            };
            if item.key_in(list).is_some_and(|key| !keys.insert(key)) {
                // An item that is nothing but its key, such as an SSH key under another comment, is a mere repeat.
                if list.key_fields().count() == list.item_fields().len() {
                    continue;
                }
                let key = list.key_fields().next().map_or("key", |key| key.name(naming.kind, false));
                self.problems
                    .add(&item.place, format!("has the same `{key}` as an earlier one; make them differ"));
            }
            items.push(item);
        }
        Some(items)
    }

    /// `None` once the request has had more than [`MAX_ITEMS`].
    fn items_of<'n>(&mut self, list: &'n Node, place: &Place) -> Option<&'n [Node]> {
        let was_within = self.items <= MAX_ITEMS;
        self.items += list.items().len();
        if self.items <= MAX_ITEMS {
            return Some(list.items());
        }
        if was_within {
            self.problems.add(place, format!("takes the request's lists past {MAX_ITEMS} items; list fewer"));
        }
        None
    }

    fn record(&mut self, scope: &mut Scope, field: &'static Field, parsed: Parsed, place: Place) {
        match (scope.draft.parsed(field), &parsed, scope.draft.written_at(field)) {
            // Provider versions that had two names for an argument stored its value under both.
            (Some(Parsed::Value(earlier)), Parsed::Value(later), _) if earlier == later => {}
            (_, _, Some(earlier)) => {
                self.problems
                    .add(&place, format!("conflicts with `{}`; keep one of the two", earlier.field()));
            }
            _ => scope.draft.insert(Argument { field, parsed, place: Some(place) }),
        }
    }

    /// Fills in defaults, and reports what is required and missing.
    fn complete(&mut self, scope: &mut Scope, block: &'static Block, place: &Place) {
        let kind = scope.naming.kind;
        let named = block.entries.iter().filter_map(|entry| Some((entry.field()?, Some(entry))));
        for (field, entry) in named.chain(block.implied.iter().map(|&field| (field, None))) {
            // If the block also has the field's usual name, that entry supplies the default or the error.
            let defers = |entry: &Entry| entry.is_alias && block.names_for(entry).any(|name| !name.is_alias);
            if scope.draft.has(field) || entry.is_some_and(defers) {
                continue;
            }
            if let Some(entry) = entry.filter(|entry| entry.is_required) {
                self.problems.add(&place.child(entry.name), "is required; give it a value");
                scope.draft.insert(Argument { field, parsed: Parsed::Unknown, place: None });
            } else if let Some(default) = field.default_in(kind) {
                scope.draft.imply(field, default);
            }
        }
    }

    fn unknown_key(&mut self, block: &Block, member: &Member, place: &Place) {
        let place = place.at(member.position);
        if member.key.contains('\u{a0}') {
            return self.problems.add(&place, format!("has a key here with {NO_BREAK_SPACE}"));
        }
        let known = || block.usual_entries().map(|entry| entry.name);
        // Suggestions are slow to find, so skip them for a problem that will only be counted.
        let suggestion = if self.problems.is_full() { None } else { closest(&member.key, known()) };
        let cure = match suggestion {
            Some(name) => format!("did you mean `{name}`?"),
            None if known().count() <= 12 => {
                format!("the keys here are {}", known().collect::<Vec<_>>().join(", "))
            }
            None => "remove it, or see docs/arguments.md for those of this type".to_owned(),
        };
        // A missing space or a stray comma turns a part of a password into a key, which then has no value.
        let is_word = member.key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        let is_anothers =
            |kind| crate::catalog::arguments(kind).find(&member.key, Dialect::Terraform).is_some();
        let is_argument = suggestion.is_some() || ResourceType::NAMED.into_iter().any(is_anothers);
        if is_word && (is_argument || !matches!(member.value.shape, Shape::Null)) {
            self.problems.add_for_key(&place, &member.key, format!("is not a known key; {cure}"));
        } else {
            let advice = "put a space after each `:`, and quotes round a value with a comma in it";
            self.problems.add(&place, format!("has an unknown key here ({advice}); {cure}"));
        }
    }
}

fn is_refused_blank(field: &Field, node: &Node) -> bool {
    match field.blanks {
        Blanks::All => false,
        Blanks::Null => node.is_blank() && !matches!(node.shape, Shape::Null),
        Blanks::None => node.is_blank(),
    }
}
