//! `rollout.checks`, and the `resume` that overrides one.

use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::support::read;
use crate::{assert_refused, id, problems, with};

fn roll(checks: &Value) -> Value {
    json!({ "action": "roll", "target": id("Compute/virtualMachineScaleSets/web"), "rollout": { "checks": checks } })
}

fn check(keys: &Value) -> Value {
    with(json!({ "name": "a", "when": "after_stage" }), keys)
}

#[test]
fn one_fault_in_a_check_is_one_problem_that_names_its_key() {
    let (hook, cpu) = (json!({ "url": "https://hooks.test" }), json!({ "name": "Percentage CPU" }));
    let (worse, gateway) = (json!({ "worse": "higher" }), id("Network/applicationGateways/front"));
    for (keys, start) in [
        (json!({}), ": must have exactly one of"),
        (json!({ "webhook": hook, "http": hook }), ": must have exactly one of"),
        (json!({ "webhook": hook, "name": "a b" }), ".name: must be a check's name"),
        (json!({ "webhook": hook, "when": "later" }), ".when: must be"),
        (json!({ "webhook": hook, "max": 1 }), ".max: `max` is for `metric` and `prometheus`"),
        (json!({ "webhook": hook, "timeout": "0s" }), ".timeout: must be more than 0s"),
        (json!({ "webhook": with(hook.clone(), &json!({ "secret": "whsec_!" })) }), ".webhook.secret: "),
        (json!({ "http": { "url": "http://{ip}/ready" } }), ".http.url: may hold only"),
        (json!({ "alerts": { "rules": [gateway] } }), ".alerts.rules[0]: must be the id of a rule"),
        (json!({ "metric": cpu }), ": has nothing to judge the value by"),
        (json!({ "metric": cpu, "min": 2, "max": 1 }), ".min: is more than `max`"),
        (json!({ "metric": cpu, "compare": worse, "when": "after_run" }), ".when: must be `after_stage`"),
        (
            json!({ "metric": { "name": "m", "resource": gateway }, "compare": worse }),
            ".metric.resource: has no value for each instance",
        ),
        (
            json!({ "prometheus": { "url": "https://p.test/api/v1/query", "query": "up" }, "min": 1 }),
            ".prometheus.url: must end before",
        ),
    ] {
        assert_refused(&roll(&json!([check(&keys)])), &format!("rollout.checks[0]{start}"));
    }
}

#[test]
fn checks_are_few_small_and_named_differently() {
    let script = |name: usize, length| {
        check(&json!({ "name": format!("c{name}"), "command": { "script": "x".repeat(length) } }))
    };
    let many = |count| roll(&(0..count).map(|name| script(name, 1)).collect());
    read(&many(20));
    assert_refused(&many(21), "rollout.checks[20]: a rollout has at most 20 checks");
    assert_refused(&roll(&json!([script(0, 40_000)])), "rollout.checks: take more than 32 KiB");
    assert_refused(&roll(&json!([script(0, 1), script(0, 2)])), "rollout.checks[1]");
}

#[test]
fn every_kind_reads_back_from_a_message_and_shows_no_secret() {
    let headers = json!({ "Authorization": "Marker-header" });
    let kinds = [
        json!({ "webhook": { "url": "https://h.test/Marker-path", "secret": "Marker-key", "headers": headers } }),
        json!({ "http": { "url": "http://{private_ip}:80/?key=Marker-query", "status": 204, "contains": "ok" } }),
        json!({ "command": { "script": "true", "secrets": { "TOKEN": "Marker-token" } }, "on_timeout": "skip" }),
        json!({ "alerts": { "rules": [id("Insights/metricAlerts/5xx")] }, "on_failure": "rollback" }),
        json!({ "metric": { "name": "m", "aggregation": "total" }, "min": -1.5, "interval": "90s" }),
        json!({ "prometheus": { "url": "https://p.test", "query": "up" }, "compare": { "worse": "lower" } }),
    ];
    let named = |(keys, name): (&Value, char)| with(check(keys), &json!({ "name": name }));
    let request = read(&roll(&kinds.iter().zip('a'..).map(named).collect()));
    let message = request.to_message();
    assert_eq!(message.expose_secret().matches("Marker-").count(), 5);
    assert_eq!(read(message.expose_secret()).to_message().expose_secret(), message.expose_secret());
    assert!(!format!("{request:?} {:?}", request.render()).contains("Marker-"));
}

#[test]
fn an_override_needs_a_reason() {
    let resume =
        json!({ "action": "resume", "target": id("Compute/virtualMachineScaleSets/web"), "override": "a" });
    read(&with(resume.clone(), &json!({ "note": "the query is wrong" })));
    for note in [json!(null), json!(""), json!(" ")] {
        let problems = problems(&with(resume.clone(), &json!({ "note": note })));
        assert!(problems.iter().any(|it| it.starts_with("override: goes on the record")), "{problems:?}");
    }
}
