//! Which version a checkpoint is given. It follows from the `rollout` keys that the checkpoint's rules set.
//!
//! A build drops the keys that it does not know when it reads a `Rollout`, and would then roll without them.

use rollset_spec::Rollout;
use serde_json::{Value, json};

/// The `rollout` keys that each format added, from format 1 on. A released format's list never changes.
const KEYS_BY_FORMAT: &[&str] = &[
    "mode max_unavailable canary canary_soak require_approval health_timeout \
    max_failed on_failure reimage max_disruption protected drain.url drain.timeout drain.on_timeout \
    window.days window.start window.end window.time_zone",
    "health allow_data_loss drain.sealed_url stages.instances stages.bake stages.approval preset min_serving max_surge instances \
    checks.name checks.when checks.min checks.max checks.compare.worse checks.compare.margin checks.timeout \
    checks.on_timeout checks.on_failure checks.interval checks.warm_up \
    checks.webhook.url checks.webhook.sealed_url checks.webhook.headers checks.webhook.secret \
    checks.http.url checks.http.sealed_url checks.http.headers checks.http.status checks.http.contains \
    checks.command.script checks.command.secrets checks.alerts.rules \
    checks.metric.name checks.metric.resource checks.metric.aggregation checks.metric.filter \
    checks.prometheus.url checks.prometheus.headers checks.prometheus.query checks.prometheus.instance_label",
];

/// Every checkpoint may hold known-good models and a policy, which a build of format 1 would drop.
const OLDEST_WRITTEN: u32 = 2;

#[expect(clippy::cast_possible_truncation, reason = "there are only a few formats")]
pub(crate) const NEWEST_FORMAT: u32 = KEYS_BY_FORMAT.len() as u32;

/// The oldest format that has every key which these rules set to something other than its default.
pub(crate) fn format_for<'a>(rules: impl Iterator<Item = &'a Rollout>) -> u32 {
    let defaults = json!(Rollout::default());
    rules.map(|rules| format_of("", &json!(rules), &defaults, KEYS_BY_FORMAT)).fold(OLDEST_WRITTEN, u32::max)
}

/// Whether format 1 had this key of `rollout`, or keys within it.
pub(crate) fn is_key_of_format_1(key: &str) -> bool {
    KEYS_BY_FORMAT[0].split(' ').any(|known| known.split('.').next() == Some(key))
}

/// A key that no list has counts as newer than every format, so that forgetting to list it is safe.
fn format_of(key: &str, value: &Value, default: &Value, formats: &[&str]) -> u32 {
    let lacking = formats.iter().take_while(|keys| !keys.split(' ').any(|known| known == key));
    let own = lacking.fold(1, |format, _| format + 1);
    let newest = match value {
        _ if value == default => None,
        // A key that is listed covers what it holds, such as headers under names of the user's own.
        _ if own as usize <= formats.len() => Some(own),
        Value::Array(items) => items.iter().map(|item| format_of(key, item, &Value::Null, formats)).max(),
        Value::Object(members) => {
            let path = |name| if key.is_empty() { String::clone(name) } else { format!("{key}.{name}") };
            members.iter().map(|(name, value)| format_of(&path(name), value, &default[name], formats)).max()
        }
        _ => Some(own),
    };
    newest.unwrap_or(1)
}

/// For `skip_serializing_if`. Cosmos DB charges each commit by its size.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_new_key_that_is_set_raises_the_version() {
        let (formats, defaults) =
            (["canary drain.url", "max_surge drain.secret"], json!({ "canary": 1, "max_surge": 0 }));
        for (rules, format) in [
            (json!({ "canary": 2, "max_surge": 0, "drain": { "url": "a" } }), 1),
            (json!({ "canary": 1, "max_surge": 1 }), 2),
            (json!({ "drain": { "url": "a", "secret": "b" } }), 2),
            (json!({ "stages": [{ "bake": "1m" }] }), 3),
        ] {
            assert_eq!(format_of("", &rules, &defaults, &formats), format, "{rules}");
        }
    }

    #[test]
    fn every_rollout_key_is_in_a_format() {
        let window = json!({ "days": ["monday"], "start": "01:00", "end": "02:00" });
        let rules = json!({ "drain": { "url": "https://hooks.test", "sealed_url": "a" }, "window": [window], "stages": [{ "instances": "1" }], "preset": "careful", "instances": ["1"] });
        let mut rules: Rollout = serde_json::from_value(rules).unwrap();
        let (url, secrets) = ("https://hooks.test", json!({ "A": { "sealed": "a" } }));
        for (kind, keys) in [
            (
                "webhook",
                json!({ "url": url, "sealed_url": "a", "headers": secrets, "secret": { "sealed": "a" } }),
            ),
            (
                "http",
                json!({ "url": url, "sealed_url": "a", "headers": secrets, "status": 200, "contains": "a" }),
            ),
            ("command", json!({ "script": "a", "secrets": secrets })),
            ("alerts", json!({ "rules": ["a"] })),
            ("metric", json!({ "name": "a", "resource": "a", "filter": "a" })),
            ("prometheus", json!({ "url": url, "headers": secrets, "query": "a", "instance_label": "a" })),
        ] {
            let check = json!({
                "name": "a", "when": "always", kind: keys, "min": 0, "max": 1, "compare": { "worse": "lower" },
                "on_failure": "halt", "interval": "1s", "warm_up": "1s",
            });
            rules.checks.push(serde_json::from_value(check).unwrap());
        }
        assert_eq!(format_of("", &json!(rules), &Value::Null, KEYS_BY_FORMAT), NEWEST_FORMAT);
    }
}
