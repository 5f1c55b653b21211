//! Whether two ARM bodies ask for the same scale set.
//!
//! Each is reduced to its facts, a path and a value each. The provider spells out much that means "not set",
//! and those are no facts.

use std::collections::BTreeSet;

use serde_json::Value;

/// Everything inside these is the user's own, so an empty value there means something.
const VERBATIM: [&str; 4] = ["tags", "settings", "protectedSettings", "userAssignedIdentities"];

/// Here `false` and 0 are not what Azure assumes.
const ALWAYS_MEANT: [&str; 7] = [
    "lun",
    "capacity",
    "overprovision",
    "singlePlacementGroup",
    "provisionVMAgent",
    "enableAutomaticUpdates",
    "allowExtensionOperations",
];

/// Defaults that the provider writes out, by the end of their paths.
const DEFAULTS: [(&str, &str); 8] = [
    (".identity.type", "None"),
    (".extensionsTimeBudget", "PT1H30M"),
    (".virtualMachineProfile.priority", "Regular"),
    (".privateIPAddressVersion", "IPv4"),
    (".publicIPAddressVersion", "IPv4"),
    (".sku.tier", "Standard"),
    (".patchMode", "ImageDefault"),
    (".assessmentMode", "ImageDefault"),
];

/// Enums whose spelling the legacy resource passes through.
const ANY_CASE: [&str; 2] = ["passName", "protocol"];

const SECRETS: [&str; 5] = ["adminPassword", "customData", "userData", "protectedSettings", "content"];

/// How to compare secrets.
#[derive(Clone, Copy, PartialEq)]
pub enum Secrets {
    Exactly,
    /// For `render`, which masks them.
    ByPresence,
}

#[track_caller]
pub fn assert_same(case: &str, ours: &Value, theirs: &Value, secrets: Secrets) {
    let [ours, theirs] = [ours, theirs].map(|body| facts("body", body, secrets));
    let (extra, missing): (Vec<_>, Vec<_>) =
        (ours.difference(&theirs).collect(), theirs.difference(&ours).collect());
    assert!(
        extra.is_empty() && missing.is_empty(),
        "{case}: only ours: {extra:#?}\nonly the provider's: {missing:#?}"
    );
}

fn facts(path: &str, value: &Value, secrets: Secrets) -> BTreeSet<String> {
    let key = path.rsplit('.').next().unwrap();
    let fact = |value: &str| BTreeSet::from([format!("{path} = {value}")]);
    match value {
        Value::Null => BTreeSet::new(),
        // Only the legacy resource repeats the name that is in the URL.
        Value::String(text) if text.is_empty() || path == "body.name" => BTreeSet::new(),
        Value::Object(members) if members.is_empty() => BTreeSet::new(),
        _ if SECRETS.contains(&key) && secrets == Secrets::ByPresence => fact("a secret"),
        _ if VERBATIM.contains(&key) => {
            let mut sorted = value.clone();
            sorted.sort_all_objects();
            fact(&sorted.to_string())
        }
        Value::Object(members) => members
            .iter()
            .flat_map(|(key, member)| facts(&format!("{path}.{key}"), member, secrets))
            .collect(),
        Value::Array(items) => {
            let mut items: Vec<_> = items.iter().map(|item| facts("", item, secrets)).collect();
            // Name servers are tried in order. The provider's order of anything else is its own.
            if key != "dnsServers" {
                items.sort();
            }
            let placed = items.iter().enumerate();
            placed
                .flat_map(|(place, item)| item.iter().map(move |fact| format!("{path}[{place}]{fact}")))
                .collect()
        }
        Value::String(text)
            if DEFAULTS.iter().any(|(end, default)| path.ends_with(end) && text == default) =>
        {
            BTreeSet::new()
        }
        Value::String(text) if ANY_CASE.contains(&key) => fact(&text.to_lowercase()),
        _ if (value == false || value == 0) && !ALWAYS_MEANT.contains(&key) => BTreeSet::new(),
        Value::Number(number) => fact(&number.as_f64().unwrap().to_string()),
        _ => fact(&value.to_string()),
    }
}

#[test]
fn the_comparison_tells_apart_what_differs() {
    use serde_json::json;
    let same = |a: Value, b: Value| facts("", &a, Secrets::ByPresence) == facts("", &b, Secrets::ByPresence);
    assert!(same(
        json!({ "zones": ["1", "2"], "a": { "b": [], "c": false } }),
        json!({ "zones": ["2", "1"] })
    ));
    for meant in [
        json!({ "overprovision": false }),
        json!({ "dataDisks": [{ "lun": 0 }] }),
        json!({ "caching": "None" }),
        json!({ "tags": { "empty": "" } }),
        json!({ "userAssignedIdentities": { "/id": {} } }),
        json!({ "customData": "eA==" }),
    ] {
        assert!(!same(meant.clone(), json!({})), "{meant}");
    }
    assert!(!same(json!({ "list": [{ "a": 1, "b": 2 }] }), json!({ "list": [{ "a": 1 }, { "b": 2 }] })));
}
