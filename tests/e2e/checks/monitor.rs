//! Checks that read Azure Monitor.

use serde_json::json;

use super::{arm_id, assert_stopped_at_the_canary, check_states, roll, with_web};
use crate::common::{id, image};

#[tokio::test]
async fn an_alert_that_is_firing_changes_nothing_until_it_is_overridden_on_the_record() {
    let (world, rule) = (with_web().await, arm_id("Insights/metricAlerts/web-5xx"));
    world.declare(json!({ "kind": "alert_rule", "id": rule }));
    world.declare(json!({ "kind": "fire_alert", "id": rule }));
    let check = json!({ "name": "pager", "when": "always", "alerts": { "rules": [rule] } });
    roll(&world, check).await.exits(1).prints(&["web-5xx has been firing", "resume --override pager"]);
    world.run(&["resume", "web"]).await.exits(1);
    assert_eq!(world.writes().len(), 0);

    world.run(&["resume", "web", "--override", "pager", "--note", "2.0.0 is the fix"]).await.exits(0);
    world.assert_rolled_once_to("2.0.0");
    assert_eq!(check_states(&world, "web").await, ["overridden"]);
    world.run(&["history", "web"]).await.exits(0).prints(&["overrides pager", "2.0.0 is the fix"]);

    // The override was for one run.
    world.run(&["roll", "web", "--image", &image("3.0.0"), "--yes"]).await.exits(1);
    assert_eq!(world.versions(), ["2.0.0"; 3]);
}

#[tokio::test]
async fn an_alert_that_the_canary_fires_stops_the_release() {
    let (world, rule) = (with_web().await, arm_id("Insights/metricAlerts/web-5xx"));
    world.declare(json!({ "kind": "alert_rule", "id": rule, "watches": id("web") }));
    world.declare(json!({ "kind": "degrade", "image": image("2.0.0"), "error_rate": 0.5 }));
    let check = json!({ "name": "pager", "when": "always", "alerts": { "rules": [rule] } });
    roll(&world, check).await.exits(1).prints(&["the check pager failed: the alert web-5xx"]);
    assert_stopped_at_the_canary(&world);
}

/// A metric gains a value each real minute, so these are asked before the run, of values that fill the past.
#[tokio::test]
async fn a_metric_of_a_named_resource_passes_only_within_its_limits() {
    let queue = arm_id("ServiceBus/namespaces/orders");
    for (value, state, words) in [
        (Some(40), "passed", "the value is 40"),
        (Some(4000), "failed", "the value is 4000, and max is 100"),
        (None, "timed_out", "no data"),
    ] {
        let world = with_web().await;
        world.declare(
            json!({ "kind": "metric", "resource": queue, "name": "ActiveMessages", "value": value }),
        );
        let metric = json!({ "name": "ActiveMessages", "resource": queue, "aggregation": "maximum" });
        let check = json!({ "name": "backlog", "when": "before_run", "metric": metric, "max": 100, "timeout": "300ms" });
        roll(&world, check).await.exits(i32::from(state != "passed")).prints(&[words]);
        assert_eq!(check_states(&world, "web").await, [state]);
        assert_eq!(world.versions(), [if state == "passed" { "2.0.0" } else { "1.0.0" }; 3]);
    }
}
