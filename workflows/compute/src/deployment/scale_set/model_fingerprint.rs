//! Detects that somebody else has changed the model during a roll, which would otherwise spread their change.
//!
//! The etag cannot show that, because autoscaling may change it too.

use rollset_spec::{Live, printable};
use serde_json::{Value, json};

use crate::run::Stop;
use crate::secrets::short_hash;

/// Halts for somebody else's change to `what`. A fingerprint cannot say what differs, so this names the likeliest parts.
pub(super) fn halt_for_change(what: &str, live: &Live) -> Stop {
    let image = live.image().map(|image| format!("the image {image}"));
    let size = live.body()["sku"]["name"].as_str().map(|size| format!("the size {size}"));
    let parts: Vec<_> = image.into_iter().chain(size).collect();
    let has =
        if parts.is_empty() { String::new() } else { format!(", and it now has {}", parts.join(" and ")) };
    Stop::Halted(printable(&format!(
        "somebody else changed {what}{has}. The set's activity log in Azure says who. Look there, then `resume`."
    )))
}

/// A fingerprint of all that Azure shows of what an update would give an instance.
pub(crate) fn visible(live: &Live) -> String {
    without(live, "timeCreated")
}

/// A fingerprint that also covers the profile's time, on a set that rollset does not own. Nothing else moves with
/// somebody's custom data, but an edit of a tag can move it too. Checkpoints of format 1 hold only this one, and
/// were made with no user data in sight.
pub(crate) fn with_profile_time(live: &Live) -> String {
    without(live, "userData")
}

fn without(live: &Live, member: &str) -> String {
    let body = live.body();
    let mut profile = body["properties"]["virtualMachineProfile"].clone();
    if let Some(profile) = profile.as_object_mut() {
        profile.remove(member);
        // Azure Policy may add extensions after each of rollset's own writes, and those must not stop the roll.
        if live.owner().is_some() {
            profile.remove("extensionProfile");
            profile.remove("timeCreated");
        }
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
