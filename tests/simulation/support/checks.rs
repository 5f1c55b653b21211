//! The checks that the tests ask for. Each fails for an instance that serves errors, and is named after its kind.

use serde_json::{Value, json};

use super::set::{MARKER, PROVIDERS, merged};

pub const KINDS: [&str; 6] = ["webhook", "http", "command", "alerts", "metric", "prometheus"];
pub const TIMES: [&str; 6] =
    ["before_run", "before_instance", "after_instance", "after_stage", "after_run", "always"];

/// The simulator's stand-in for Prometheus.
pub const PROMETHEUS: &str = "https://management.azure.com/prometheus";

pub fn alert_rule() -> String {
    format!("{PROVIDERS}/Microsoft.Insights/metricAlerts/web-5xx")
}

pub fn check(kind: &str, when: &str) -> Value {
    let own = match kind {
        "webhook" => json!({ "webhook": {
            "url": format!("https://hooks.test/check/{MARKER}-path"),
            "secret": format!("{MARKER}-signing"),
            "headers": { "Authorization": format!("Bearer {MARKER}-header") },
        } }),
        "http" => {
            json!({ "http": { "url": format!("http://{{private_ip}}:8080/http?key={MARKER}"), "contains": "ready" } })
        }
        "command" => {
            json!({ "command": { "script": "check command", "secrets": { "TOKEN": format!("{MARKER}-token") } } })
        }
        "alerts" => json!({ "alerts": { "rules": [alert_rule()] } }),
        "metric" => json!({ "metric": { "name": "Percentage CPU" }, "max": 80 }),
        "prometheus" => {
            let query = "sum by (instance) (rate(http_requests_total{code=~\"5..\"}[1m]))";
            json!({ "prometheus": { "url": PROMETHEUS, "query": query, "instance_label": "instance" }, "max": 0.01 })
        }
        other => panic!("there is no check of the kind {other}"),
    };
    merged(own, &json!({ "name": kind, "when": when }))
}

/// A comparison of each instance's latency.
pub fn latency() -> Value {
    let query = "avg by (instance) (http_request_duration_seconds)";
    let prometheus = json!({ "url": PROMETHEUS, "query": query });
    json!({ "name": "latency", "when": "after_stage", "prometheus": prometheus, "compare": { "worse": "higher" } })
}

/// One to three checks of different kinds, at any times.
pub fn any(random: &mut fastrand::Rng) -> Value {
    let count = random.usize(1..=3);
    let mut checks = Vec::new();
    for kind in random.choose_multiple(KINDS, count) {
        let mut check = check(kind, random.choice(TIMES).unwrap());
        check["timeout"] = json!(if kind == "metric" { "5m" } else { "2m" });
        match random.u8(..10) {
            0 => check["on_timeout"] = json!("skip"),
            1 => check["on_timeout"] = json!("proceed"),
            2 => check["on_failure"] = json!("rollback"),
            3 => check["warm_up"] = json!(if kind == "alerts" { "150s" } else { "40s" }),
            4 => check["interval"] = json!("20s"),
            _ => {}
        }
        checks.push(check);
    }
    checks.into()
}
