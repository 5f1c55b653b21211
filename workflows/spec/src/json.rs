//! Dotted paths into ARM's JSON.
//!
//! A path may start with `vm`, short for `properties.virtualMachineProfile`, where most of a scale set lives.

use serde_json::{Map, Value};

fn segments(path: &str) -> impl Iterator<Item = &str> {
    let in_profile = path == "vm" || path.starts_with("vm.");
    let prefix: &[&str] = if in_profile { &["properties", "virtualMachineProfile"] } else { &[] };
    prefix.iter().copied().chain(path.split('.').skip(usize::from(in_profile)))
}

pub fn object() -> Value {
    Value::Object(Map::new())
}

/// The value at `path`. A `null` counts as absent, as it does in ARM.
pub fn get<'a>(root: &'a Value, path: &str) -> Option<&'a Value> {
    segments(path).try_fold(root, |value, key| value.get(key)).filter(|value| !value.is_null())
}

pub fn text<'a>(root: &'a Value, path: &str) -> Option<&'a str> {
    get(root, path)?.as_str().filter(|text| !text.is_empty())
}

pub fn items<'a>(root: &'a Value, path: &str) -> &'a [Value] {
    get(root, path).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// The members of an object. Any other value has none.
pub fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The key of an object that has exactly one member.
pub fn only_key(value: &Value) -> Option<&str> {
    value.as_object().filter(|members| members.len() == 1)?.keys().next().map(String::as_str)
}

/// The items of an array, or else the value itself as the only item.
pub fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

pub fn get_mut<'a>(root: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    segments(path).try_fold(root, |value, key| value.get_mut(key))
}

pub fn items_mut<'a>(root: &'a mut Value, path: &str) -> &'a mut [Value] {
    get_mut(root, path).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

/// Sets the value at `path`, making the objects that lead to it.
pub fn set(root: &mut Value, path: &str, value: Value) {
    let place = segments(path).fold(root, |parent, key| {
        if !parent.is_object() {
            *parent = object();
        }
        &mut parent[key]
    });
    *place = value;
}

/// Copies the value at each of `paths`, where `from` has one.
pub fn copy<'a>(from: &Value, to: &mut Value, paths: impl IntoIterator<Item = &'a str>) {
    for path in paths {
        if let Some(value) = get(from, path) {
            set(to, path, value.clone());
        }
    }
}

/// Removes the value at `path`, along with any object that held nothing else.
pub fn remove(root: &mut Value, path: &str) -> Option<Value> {
    fn descend(parent: &mut Value, keys: &[&str]) -> Option<Value> {
        let (key, rest) = keys.split_first()?;
        let parent = parent.as_object_mut()?;
        if rest.is_empty() {
            return parent.remove(*key);
        }
        let child = parent.get_mut(*key)?;
        let taken = descend(child, rest)?;
        if is_blank(child) {
            parent.remove(*key);
        }
        Some(taken)
    }
    descend(root, &segments(path).collect::<Vec<_>>())
}

/// Removes the value at each of `paths`.
pub fn remove_all(root: &mut Value, paths: &[&str]) {
    for path in paths {
        remove(root, path);
    }
}

/// Whether this is one of the ways in which Terraform and ARM write "not set".
pub fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// A scalar as text, and anything else as JSON.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Normalises JSON, so that equal values serialise alike: keys are sorted, and `1.0` becomes `1`.
pub fn canonical(mut value: Value) -> Value {
    fn whole_numbers(value: &mut Value) {
        match value {
            Value::Number(number) if number.is_f64() => {
                if let Some(whole) = number.as_f64().and_then(|n| n.to_string().parse::<i64>().ok()) {
                    *value = whole.into();
                }
            }
            Value::Array(items) => items.iter_mut().for_each(whole_numbers),
            Value::Object(members) => members.values_mut().for_each(whole_numbers),
            _ => {}
        }
    }
    whole_numbers(&mut value);
    value.sort_all_objects();
    value
}

/// How deeply `value` nests objects and arrays.
pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Whether `path` is `parent` or lies below it.
pub fn is_within(path: &str, parent: &str) -> bool {
    path.strip_prefix(parent).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
