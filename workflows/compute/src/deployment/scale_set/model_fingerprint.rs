//! Detects that somebody else has changed the model during a roll, which would otherwise spread their change.
//!
//! The etag cannot show that, because autoscaling may change it too.

use rollset_spec::Live;
use serde_json::{Value, json};

use crate::secrets::short_hash;

/// A fingerprint of what an update would give an instance.
pub(crate) fn fingerprint(live: &Live) -> String {
    let body = live.body();
    let mut profile = body["properties"]["virtualMachineProfile"].clone();
    // Azure Policy may add extensions after each of rollset's own writes, and those must not stop the roll.
    if live.owner().is_some()
        && let Some(profile) = profile.as_object_mut()
    {
        profile.remove("extensionProfile");
        profile.remove("timeCreated");
    }
    short_hash(&canonical(&json!({
        "size": body["sku"]["name"],
        "mode": body["properties"]["upgradePolicy"]["mode"],
        "profile": profile,
    })))
}

/// The value as text, ignoring the order of lists and the case of ids, which vary from one reply to the next:
/// <https://github.com/Azure/azure-rest-api-specs/issues/10016>
fn canonical(value: &Value) -> String {
    let mut members: Vec<_> = match value {
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| format!("{}:{}", key.to_lowercase(), canonical(field))).collect()
        }
        other => return other.to_string().to_lowercase(),
    };
    members.sort();
    format!("[{}]", members.join(","))
}
