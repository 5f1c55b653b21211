//! A set's policy, as `status` and `configure` show it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

/// What holds for a set whoever asks, in the keys of a request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Policy {
    /// The `rollout` keys that are stored. Of a hook's URL, only the origin is shown.
    #[schema(value_type = BTreeMap<String, Value>)]
    pub rollout: serde_json::Map<String, Value>,
    /// What the scheduled check does about drift: `report`, `repair` or `off`.
    pub drift: String,
    /// The set's `wave` and `wave_soak`, if it follows its image.
    pub follow_image: Option<BTreeMap<String, Value>>,
    /// Who is told of the set's runs. Of each URL, only the origin is shown.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<BTreeMap<String, Value>>)]
    pub notify: Vec<Value>,
}

/// Keys as one line, such as `canary: 2, require_approval: true`. Checks are only named.
pub fn describe_keys<'a>(keys: impl IntoIterator<Item = (&'a String, &'a Value)>) -> String {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let describe = |(key, value): (&String, &Value)| match value.as_array().filter(|_| key == "checks") {
        Some(checks) => {
            format!("{key}: [{}]", checks.iter().map(|it| plain(&it["name"])).collect::<Vec<_>>().join(", "))
        }
        None => format!("{key}: {}", plain(value)),
    };
    keys.into_iter().map(describe).collect::<Vec<_>>().join(", ")
}
