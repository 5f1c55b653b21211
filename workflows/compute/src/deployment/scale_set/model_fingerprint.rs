//! Notices when somebody else changes the model under a roll, which would then roll out *their* change.
//!
//! The etag will not do, because autoscaling may move it.

use rollset_spec::Live;
use serde_json::{Value, json};

use crate::secrets::short_hash;

/// A fingerprint of what an update would give an instance.
pub(crate) fn fingerprint(live: &Live) -> String {
    let body = live.body();
    let mut profile = body["properties"]["virtualMachineProfile"].clone();
    // On a set that rollset writes, Azure Policy answers each write by adding its own extensions.
    if let Some(profile) = profile.as_object_mut().filter(|_| live.owner().is_some()) {
        profile.remove("extensionProfile");
        profile.remove("timeCreated");
    }
    short_hash(&canonical(&json!({
        "size": body["sku"]["name"],
        "mode": body["properties"]["upgradePolicy"]["mode"],
        "profile": profile,
    })))
}

/// Azure changes the case of ids and the order of lists from one reply to the next.
fn canonical(value: &Value) -> String {
    let mut parts: Vec<_> = match value {
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| format!("{}:{}", key.to_lowercase(), canonical(field))).collect()
        }
        other => return other.to_string().to_lowercase(),
    };
    parts.sort();
    format!("[{}]", parts.join(","))
}
