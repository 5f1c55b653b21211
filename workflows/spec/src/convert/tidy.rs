//! From the arguments that a tool recorded to those that a person would write.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};

use super::{GAP, HIDDEN, SourceSet, UNKNOWN, holds};
use crate::catalog::{self, os};
use crate::document::REFERENCES;
use crate::field::block::{Block, Content, Entry};
use crate::field::{Dialect, Field, Kind, ResourceType, Role, format};
use crate::json;
use crate::text::truncated;

/// The names of the environment variables handed out so far, since no two values may share one.
#[derive(Default)]
pub struct Variables {
    taken: HashSet<String>,
    repeats: HashMap<String, usize>,
}

impl Variables {
    fn fresh(&mut self, words: &str) -> String {
        let words = words.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let mut stem = words.collect::<Vec<_>>().join("_").to_uppercase();
        if stem.starts_with(|c: char| c.is_ascii_digit()) {
            stem.insert(0, '_');
        }
        let repeats = self.repeats.entry(stem.clone()).or_insert(1);
        let mut name = stem.clone();
        while !self.taken.insert(name.clone()) {
            *repeats += 1;
            name = format!("{stem}_{repeats}");
        }
        name
    }
}

/// The arguments of `set` under Terraform's names, without blanks, defaults or outputs. Each secret or unknown
/// value becomes `{ env: NAME }`.
pub fn spec(set: &mut SourceSet, variables: &mut Variables) -> Value {
    let SourceSet { kind, arguments, warnings, .. } = set;
    let name = json::text(arguments, "name").filter(|name| !is_marker(name)).map(|name| truncated(name, 64));
    let mut tidy = Tidy { kind: *kind, set_name: name.unwrap_or_default(), variables, warnings };
    tidy.block(catalog::arguments(*kind), arguments, "").into()
}

/// The warning for a key that is dropped.
fn no_such_argument(key: &str) -> String {
    format!("{}: rollset has no such argument; left out", truncated(key, 64))
}

fn is_marker(text: &str) -> bool {
    text == UNKNOWN || text == HIDDEN
}

struct Tidy<'a> {
    kind: ResourceType,
    set_name: String,
    variables: &'a mut Variables,
    warnings: &'a mut Vec<String>,
}

impl Tidy<'_> {
    fn block(&mut self, block: &Block, recorded: &Value, prefix: &str) -> Map<String, Value> {
        let mut members = Vec::new();
        for (key, value) in json::members(recorded) {
            match block.find(key, Dialect::Pulumi) {
                Some(entry) => members.push((entry, value)),
                // Keys that start with `__` are Pulumi's own bookkeeping.
                None if key.starts_with("__") || json::is_blank(value) => {}
                None => self.warnings.push(format!("{prefix}{}", no_such_argument(key))),
            }
        }
        members.sort_by_key(|(entry, _)| (entry.is_alias, entry.name));
        let mut tidied = Map::new();
        let mut written = HashSet::new();
        for (entry, value) in members {
            // Provider versions that had two names for an argument stored its value under both.
            let repeats = entry.field().is_some_and(|field| written.contains(field.path));
            if !repeats && let Some(value) = self.entry(entry, value, &format!("{prefix}{}", entry.name)) {
                written.extend(entry.field().map(|field| field.path));
                tidied.insert(entry.name.to_owned(), value);
            }
        }
        tidied
    }

    fn entry(&mut self, entry: &Entry, value: &Value, path: &str) -> Option<Value> {
        let items = json::one_or_many(value);
        if entry.is_output() || (json::is_blank(value) && !value.is_object()) {
            return None;
        }
        match &entry.content {
            Content::Value(field, _) => self.value(entry, field, value, path),
            _ if items.iter().any(|item| item.as_str().is_some_and(is_marker)) => Some(self.gap(path)),
            Content::List(list, block) => {
                let tidy = |(index, item): (usize, &Value)| {
                    let key = list.key_fields().next().map_or("name", |key| key.name(self.kind, false));
                    let label =
                        item.get(key).map(json::plain).filter(|label| label.len() <= 40 && !is_marker(label));
                    let prefix = format!("{path}[{}].", label.unwrap_or_else(|| index.to_string()));
                    Value::from(self.block(block, item, &prefix))
                };
                Some(items.iter().enumerate().map(tidy).collect())
            }
            Content::Block(block) => {
                if items.len() > 1 {
                    self.warnings.push(format!("{path}: Azure takes one, so only the first is kept"));
                }
                let tidied = self.block(block, items.first()?, &format!("{path}."));
                // The legacy type's defaults differ from Azure's, so even an empty block sets values.
                let mut fields = block.entries.iter().filter_map(Entry::field);
                let has_defaults = fields.any(|field| field.default_in(self.kind).is_some());
                let counts = block.presence.is_some() || (self.kind == ResourceType::Legacy && has_defaults);
                (counts || !tidied.is_empty()).then(|| tidied.into())
            }
        }
    }

    fn value(&mut self, entry: &Entry, field: &Field, value: &Value, path: &str) -> Option<Value> {
        let tidied = match (field.kind, value) {
            (_, Value::Object(members)) if members.is_empty() => return None,
            (Kind::Secret(_), Value::String(text)) if field.path == os::CUSTOM_DATA.path && is_sha1(text) => {
                self.variable(path, "the source holds only a hash of it")
            }
            (Kind::Secret(_), _) if json::only_key(value) == Some("file") => value.clone(),
            (Kind::Secret(_), _) if value != UNKNOWN => self.variable(path, "a secret"),
            (Kind::Tags, Value::Object(tags)) => tags
                .iter()
                .filter(|(key, value)| !key.eq_ignore_ascii_case(crate::OWNER_TAG) && !value.is_null())
                .map(|(key, value)| (key, self.scalar(value, &format!("{path}.{}", truncated(key, 64)))))
                .collect(),
            (Kind::Tags, _) => self.gap(path),
            (Kind::Set(_) | Kind::Sequence(_), _) => {
                json::one_or_many(value).iter().map(|item| self.scalar(item, path)).collect()
            }
            (Kind::Json, _) if holds(value, UNKNOWN) => self.scalar(&UNKNOWN.into(), path),
            (Kind::Json, _) if holds(value, HIDDEN) => self.scalar(&HIDDEN.into(), path),
            (Kind::Json, Value::String(text)) => settings(text),
            _ => field.typed(self.scalar(value, path)),
        };
        let is_default = entry.default_in(self.kind).is_some_and(|default| field.same(&default, &tidied));
        let is_unset = matches!(field.kind, Kind::Size(..)) && tidied == 0.0;
        let is_needed = entry.is_required || field.role == Role::Key || !(is_default || is_unset);
        (is_needed && !json::is_blank(&tidied)).then_some(tidied)
    }

    fn scalar(&mut self, value: &Value, path: &str) -> Value {
        match value.as_str() {
            Some(UNKNOWN) => self.variable(path, "unknown in the source"),
            Some(HIDDEN) => self.variable(path, "a secret"),
            // JSON and YAML spell floats differently, so keep the text. A numeric field parses it again.
            _ if value.is_f64() => value.to_string().into(),
            _ => value.clone(),
        }
    }

    fn variable(&mut self, path: &str, reason: &str) -> Value {
        let name = self.variables.fresh(&format!("{} {path}", self.set_name));
        self.warnings.push(format!("{path}: {reason}; set {name} to its value"));
        json!({ "env": name })
    }

    /// The placeholder for an unknown block. It fails validation, so the request cannot be applied by mistake.
    fn gap(&mut self, path: &str) -> Value {
        let cure = "write it in, or convert a state with secrets shown";
        self.warnings.push(format!("{path}: unknown in the source; {cure}"));
        GAP.into()
    }
}

/// Settings as a mapping, unless that would look like a reference.
fn settings(text: &str) -> Value {
    match format::json_object(text.as_bytes()) {
        Ok(object) if !json::only_key(&object).is_some_and(|key| REFERENCES.contains(&key)) => object,
        _ => text.into(),
    }
}

fn is_sha1(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
