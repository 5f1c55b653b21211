//! The flat attributes of old Terraform states, in which `zones.#` is a length and `zones.0` an item.

use serde_json::{Map, Value};

use crate::json;

/// Deeper than any argument of a scale set.
const MAX_SEGMENTS: usize = 16;

pub fn expand(flat: &Value) -> Value {
    let mut tree = Map::new();
    for (path, value) in json::members(flat) {
        // A tag's name may have dots of its own.
        let segments = path.splitn(if path.starts_with("tags.") { 2 } else { MAX_SEGMENTS }, '.');
        insert(&mut tree, &segments.collect::<Vec<_>>(), value);
    }
    let mut tags = tree.remove("tags").unwrap_or_default();
    if let Some(tags) = tags.as_object_mut() {
        tags.retain(|key, _| key != "%" && key != "#");
    }
    let mut tree: Map<_, _> = tree.into_iter().map(|(key, value)| (key, with_lists(value))).collect();
    tree.insert("tags".to_owned(), tags);
    tree.into()
}

fn insert(tree: &mut Map<String, Value>, path: &[&str], value: &Value) {
    match path {
        [] => {}
        [key] => drop(tree.insert((*key).to_owned(), value.clone())),
        [key, rest @ ..] => {
            if let Value::Object(inner) = tree.entry(*key).or_insert_with(|| Map::new().into()) {
                insert(inner, rest, value);
            }
        }
    }
}

/// A list's items are numbered by position, and a set's by hash.
fn with_lists(value: Value) -> Value {
    let Value::Object(mut members) = value else { return value };
    members.remove("%");
    let is_list = members.remove("#").is_some();
    let mut members: Vec<_> = members.into_iter().map(|(key, value)| (key, with_lists(value))).collect();
    if !is_list {
        return members.into_iter().collect();
    }
    members.sort_by_key(|(index, _)| index.parse::<u64>().ok());
    members.into_iter().map(|(_, item)| item).collect()
}
