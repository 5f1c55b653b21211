//! Small operations on JSON documents.

use serde_json::{Map, Value};

/// The value at a JSON pointer, or null.
pub(crate) fn at<'a>(value: &'a Value, pointer: &str) -> &'a Value {
    // Cheaper than `Value::pointer`, which allocates for escapes that these pointers never have.
    pointer.split('/').skip(1).fold(value, |value, key| &value[key])
}

/// The string at a JSON pointer, or an empty one.
pub(crate) fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    at(value, pointer).as_str().unwrap_or_default()
}

/// The array at a JSON pointer, or an empty one.
pub(crate) fn items<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    at(value, pointer).as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn items_mut<'a>(value: &'a mut Value, pointer: &str) -> &'a mut [Value] {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

/// The first of `items` whose `name` is this one, in any case.
pub(crate) fn named<'a>(items: &'a [Value], name: &str) -> Option<&'a Value> {
    items.iter().find(|item| text(item, "/name").eq_ignore_ascii_case(name))
}

/// The place at a JSON pointer, making an object of everything on the way to it.
pub(crate) fn slot<'a>(value: &'a mut Value, pointer: &str) -> &'a mut Value {
    pointer.split('/').skip(1).fold(value, |value, key| {
        if !value.is_object() {
            *value = Value::Object(Map::new());
        }
        &mut value[key]
    })
}

/// Puts `default` at the pointer unless something is there, or `default` is null.
pub(crate) fn fill(value: &mut Value, pointer: &str, default: impl Into<Value>) {
    let default = default.into();
    if at(value, pointer).is_null() && !default.is_null() {
        *slot(value, pointer) = default;
    }
}

pub(crate) fn remove(value: &mut Value, pointer: &str) {
    if let Some((parent, key)) = pointer.rsplit_once('/')
        && let Some(Value::Object(members)) = value.pointer_mut(parent)
    {
        members.remove(key);
    }
}

/// Whether a member's value belongs to an extension, so that Azure passes it on untouched.
pub(crate) fn is_opaque(key: &str) -> bool {
    matches!(key, "settings" | "protectedSettings")
}

/// Removes null members, which Azure reads as absent and never sends.
pub(crate) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => members.retain(|key, member| {
            if !is_opaque(key) {
                drop_nulls(member);
            }
            !member.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Text that is equal for documents that mean the same: it ignores the order of lists, the case of
/// ids, and empty members.
pub(crate) fn fingerprint(value: &Value) -> String {
    let mut parts: Vec<String> = match value {
        Value::Null => return String::new(),
        Value::Array(items) => items.iter().map(fingerprint).collect(),
        Value::Object(members) => members
            .iter()
            .filter_map(|(key, member)| {
                let print = match key.as_str() {
                    "id" => fingerprint(member).to_lowercase(),
                    key if is_opaque(key) || key == "dnsServers" => exact(member),
                    _ => fingerprint(member),
                };
                (!print.is_empty()).then(|| format!("{key}:{print}"))
            })
            .collect(),
        scalar => return scalar.to_string(),
    };
    parts.sort_unstable();
    if parts.is_empty() { String::new() } else { format!("({})", parts.join(",")) }
}

fn exact(value: &Value) -> String {
    let mut value = value.clone();
    value.sort_all_objects();
    let text = value.to_string();
    if text == "[]" || text == "{}" { String::new() } else { text }
}
