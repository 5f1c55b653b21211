//! Alert rules and their alerts.

use rollset_simulator::{RateLimits, Response};
use serde_json::{Value, json};

use crate::fleet::column;
use crate::support::{GROUP, Rig, SET};

fn rule(name: &str) -> String {
    format!("{GROUP}/providers/Microsoft.Insights/{name}")
}

fn list(rig: &mut Rig, query: &str) -> Response {
    rig.at("GET", &format!("/subscriptions/s1/providers/Microsoft.AlertsManagement/alerts?{query}"))
}

fn conditions(rig: &mut Rig, query: &str) -> Vec<Value> {
    column(&list(rig, query).json()["value"], "/properties/essentials/monitorCondition")
}

#[test]
fn a_stateful_alert_resolves_and_a_stateless_one_stays_fired() {
    let mut rig = Rig::new(|_| {});
    let rules = [
        ("metricAlerts/a", false, "Resolved"),
        ("scheduledQueryRules/b", true, "Fired"),
        ("activityLogAlerts/c", false, "Fired"),
    ];
    for (name, stateless, condition) in rules {
        let id = rule(name);
        assert_eq!(rig.at("GET", &id).status, 404);
        rig.declare(json!({ "kind": "alert_rule", "id": id, "stateless": stateless }));
        assert_eq!(rig.at("GET", &id).json()["properties"]["enabled"], true);
        for kind in ["fire_alert", "resolve_alert"] {
            rig.declare(json!({ "kind": kind, "id": id }));
        }
        assert_eq!(conditions(&mut rig, &format!("alertRule={}", id.to_lowercase())), [condition]);
    }
    assert_eq!(conditions(&mut rig, "monitorCondition=Fired").len(), 2);
}

#[test]
fn the_list_has_pages_of_25_and_covers_a_day_by_default() {
    let (mut rig, id) = (Rig::new(|settings| settings.token_lifetime *= 2), rule("activityLogAlerts/a"));
    rig.declare(json!({ "kind": "alert_rule", "id": id }));
    for _ in 0..30 {
        rig.declare(json!({ "kind": "fire_alert", "id": id }));
    }
    let first = list(&mut rig, "").json();
    let second = rig.follow(first["nextLink"].as_str().unwrap()).json();
    assert_eq!([first, second].map(|page| column(&page["value"], "").len()), [25, 5]);
    rig.wait(25 * 3600);
    assert_eq!(["", "timeRange=7d&pageCount=250"].map(|query| conditions(&mut rig, query).len()), [0, 30]);
}

#[test]
fn a_rule_that_watches_a_set_fires_two_minutes_late_and_resolves_three_minutes_late() {
    let mut rig = Rig::fleet(2, |_| {});
    rig.declare(json!({ "kind": "alert_rule", "id": rule("metricAlerts/on"), "watches": SET }));
    rig.declare(
        json!({ "kind": "alert_rule", "id": rule("metricAlerts/off"), "watches": SET, "enabled": false }),
    );
    rig.external_change(
        json!({ "kind": "degrade", "instance": "1", "error_rate": 0.1, "after_seconds": 30 }),
    );
    rig.wait(149);
    assert!(conditions(&mut rig, "").is_empty());
    rig.wait(1);
    assert_eq!(conditions(&mut rig, ""), ["Fired"]);
    rig.post("reimage", &["1"]);
    rig.wait(179);
    assert_eq!(conditions(&mut rig, ""), ["Fired"]);
    rig.wait(1);
    assert_eq!(conditions(&mut rig, ""), ["Resolved"]);
}

#[test]
fn a_subscription_may_list_alerts_100_times_a_minute() {
    let mut rig = Rig::new(|settings| settings.rate_limits = RateLimits::Enforced);
    assert_eq!((0..101).filter(|_| list(&mut rig, "").status == 200).count(), 100);
    rig.wait(60);
    assert_eq!(list(&mut rig, "").status, 200);
}
