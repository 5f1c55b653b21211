//! The policy of `docs/web-tier.md`, read from its example so that what is measured is what is shown.

use serde_json::{Value, json};

/// The example's `rollout`, with its checks pointed at this Prometheus.
pub fn web_tier_rollout(prometheus: &str) -> Value {
    let mut example: Value = serde_saphyr::from_str(include_str!("../../examples/web-tier.yaml")).unwrap();
    for check in example["rollout"]["checks"].as_array_mut().unwrap() {
        if let Some(url) = check.pointer_mut("/prometheus/url") {
            *url = json!(prometheus);
        }
    }
    example["rollout"].take()
}
