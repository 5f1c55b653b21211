//! What has been read so far: a value for each field, and where it came from.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::document::Node;
use crate::field::{Field, ResourceType};
use crate::problem::Place;
use crate::{Secret, Slot, json};

/// The fields of one scope: a spec, or the item of a list. Rules are written against this, so each is written
/// once for all types and still points at the words that the author used.
#[derive(Debug)]
pub struct Draft {
    pub place: Place,
    fields: BTreeMap<&'static str, Argument>,
}

#[derive(Debug)]
pub struct Argument {
    pub field: &'static Field,
    pub parsed: Parsed,
    /// `None` for a default, or a value that follows from others.
    pub place: Option<Place>,
}

#[derive(Debug)]
pub enum Parsed {
    Value(Value),
    Secret(Secret),
    List(Vec<Draft>),
    Section(Node),
    /// The argument was written but is invalid. It counts as present, so that it is reported only once.
    Unknown,
}

impl Draft {
    pub fn new(place: Place) -> Self {
        Self { place, fields: BTreeMap::new() }
    }

    pub fn insert(&mut self, given: Argument) {
        self.fields.insert(given.field.path, given);
    }

    pub fn imply(&mut self, field: &'static Field, value: impl Into<Value>) {
        self.insert(Argument { field, parsed: Parsed::Value(value.into()), place: None });
    }

    /// Everything at or below `path`.
    pub fn within(&self, path: &str) -> impl Iterator<Item = &Argument> {
        self.fields.values().filter(move |given| json::is_within(given.field.path, path))
    }

    pub fn remove(&mut self, path: &str) {
        self.fields.retain(|own, _| !json::is_within(own, path));
    }

    pub fn parsed(&self, field: &Field) -> Option<&Parsed> {
        self.fields.get(field.path).map(|given| &given.parsed)
    }

    pub fn has(&self, field: &Field) -> bool {
        self.parsed(field).is_some()
    }

    pub fn is_unknown(&self, field: &Field) -> bool {
        matches!(self.parsed(field), Some(Parsed::Unknown))
    }

    /// Where the author wrote `field`, if they did.
    pub fn written_at(&self, field: &Field) -> Option<&Place> {
        self.fields.get(field.path)?.place.as_ref()
    }

    pub fn value(&self, field: &Field) -> Option<&Value> {
        match self.parsed(field)? {
            Parsed::Value(value) => Some(value),
            _ => None,
        }
    }

    pub fn text(&self, field: &Field) -> Option<&str> {
        self.value(field)?.as_str()
    }

    /// The texts in a list, or a single text as the only one.
    pub fn texts(&self, field: &Field) -> Vec<String> {
        self.value(field).into_iter().flat_map(json::one_or_many).map(json::plain).collect()
    }

    pub fn is(&self, field: &Field, value: impl Into<Value>) -> bool {
        self.value(field).is_some_and(|own| field.same(own, &value.into()))
    }

    /// Whether `field` is known to be absent, or to have another value.
    pub fn is_not(&self, field: &Field, value: impl Into<Value>) -> bool {
        !self.is_unknown(field) && !self.is(field, value)
    }

    /// Whether `field` is present, with a value other than the one that Azure assumes.
    pub fn sets(&self, field: &Field) -> bool {
        self.has(field) && !self.value(field).is_some_and(|value| field.is_unset_value(value))
    }

    pub fn items(&self, list: &Field) -> &[Self] {
        match self.parsed(list) {
            Some(Parsed::List(items)) => items,
            _ => &[],
        }
    }

    /// A section's content, and where it was written.
    pub fn section(&self, field: &Field) -> Option<(&Node, &Place)> {
        match self.parsed(field)? {
            Parsed::Section(node) => Some((node, self.written_at(field)?)),
            _ => None,
        }
    }

    /// This item's key in `list`, if every part of the key is known.
    pub fn key_in(&self, list: &Field) -> Option<String> {
        let mut keys = json::object();
        for key in list.key_fields() {
            match self.parsed(key) {
                Some(Parsed::Value(value)) => key.set(&mut keys, value),
                None => {}
                Some(_) => return None,
            }
        }
        Some(list.key_of(&keys)).filter(|key| !key.is_empty())
    }

    /// The JSON that the fields' paths describe, and the secrets that were kept out of it.
    pub fn to_body(&self, kind: ResourceType) -> (Value, BTreeMap<Slot, Secret>) {
        let mut secrets = BTreeMap::new();
        (self.item_to_body(kind, None, &mut secrets), secrets)
    }

    fn item_to_body(
        &self,
        kind: ResourceType,
        item: Option<(&Field, &str)>,
        secrets: &mut BTreeMap<Slot, Secret>,
    ) -> Value {
        let mut scope = json::object();
        for Argument { field, parsed, .. } in self.fields.values() {
            match parsed {
                Parsed::Value(value) => field.set(&mut scope, value),
                Parsed::Secret(secret) => drop(secrets.insert(Slot::new(item, field), secret.clone())),
                Parsed::List(items) => {
                    let to_body = |item: &Self| {
                        let key = item.key_in(field).unwrap_or_default();
                        item.item_to_body(kind, Some((field, &key)), secrets)
                    };
                    let mut items: Vec<Value> = items.iter().map(to_body).collect();
                    if !field.ordered.has(kind) {
                        items.sort_by_cached_key(|item| field.rank_of(item));
                    }
                    json::set(&mut scope, field.path, items.into());
                }
                Parsed::Section(_) | Parsed::Unknown => {}
            }
        }
        scope
    }
}
