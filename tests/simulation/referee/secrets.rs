//! Promise 7: searching all that rollset stores or says for the marker that every secret holds.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::set::MARKER;

/// The marker, and its base64 from each of the three offsets at which it can lie in a longer text.
static FORMS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let whole_groups = |skip: usize| &MARKER[skip..][..(MARKER.len() - skip) / 3 * 3];
    (0..3).map(|skip| BASE64_STANDARD.encode(whole_groups(skip))).chain([MARKER.to_owned()]).collect()
});

pub fn is_in_text(text: &str) -> bool {
    // Searching for one character is the one search that is fast in a build with no optimisation.
    let starts_at = |form: &String, at: usize| text.as_bytes()[at..].starts_with(form.as_bytes());
    FORMS
        .iter()
        .any(|form| text.match_indices(char::from(form.as_bytes()[0])).any(|(at, _)| starts_at(form, at)))
}

pub fn is_in(value: &Value) -> bool {
    match value {
        Value::String(text) => is_in_text(text),
        Value::Array(items) => items.iter().any(is_in),
        Value::Object(fields) => fields.values().any(is_in),
        Value::Null | Value::Bool(_) | Value::Number(_) => false,
    }
}

#[test]
fn the_search_finds_a_secret_plain_and_in_base64_at_any_offset() {
    for padding in ["", "a", "ab", "abc"] {
        let secret = format!("{padding}{}", crate::set::password(1));
        assert!(is_in(&serde_json::json!({ "a": [secret] })));
        assert!(is_in_text(&format!("said: {}", BASE64_STANDARD.encode(secret))));
    }
    assert!(!is_in_text("Pw!(secret)"));
}
