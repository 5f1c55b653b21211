//! The checks of the web tier guide against a real Prometheus, with seconds in place of their minutes.

use serde_json::{Value, json};

use crate::common::{Ended, Request, World, image, items, text, web_tier_rollout};
use crate::prometheus::{IS_SILENT, IS_SLOWER, Prometheus, SERVES_ERRORS, WINDOW};

const GOOD: &str = "1.1.0";

/// One canary, and a few more than the five that a comparison needs.
const INSTANCES: usize = 8;

fn web() -> Request {
    Request::web()
        .with("spec.instances", INSTANCES)
        .with("spec.overprovision", false)
        .with("rollout.max_unavailable", INSTANCES - 1)
}

/// A set that Prometheus scrapes, and the guide's check of this name.
async fn scraped(name: &str) -> (World, Prometheus, Value) {
    let world = World::new().await;
    world.given(web()).await;
    let prometheus = Prometheus::scraping(&world).await;
    let rollout = web_tier_rollout(&prometheus.url);
    let mut check = items(&rollout["checks"]).iter().find(|check| check["name"] == name).unwrap().clone();
    let query = &mut check["prometheus"]["query"];
    *query = json!(text(query).replace("[2m]", &format!("[{WINDOW}]")));
    // A simulated reimage is shorter than the window, which would otherwise still hold the old release's samples.
    (check["interval"], check["warm_up"]) = (json!("1s"), json!(WINDOW));
    (world, prometheus, check)
}

async fn roll(world: &World, version: &str, check: &Value) -> Ended {
    world.apply(web().image(version).with("rollout.checks", [check])).await
}

fn ever_ran(world: &World, version: &str) -> usize {
    world.azure.check_truth().ever_ran(&image(version))
}

#[tokio::test]
async fn a_limit_passes_a_release_with_no_errors_and_fails_one_that_serves_them() {
    let (world, _prometheus, errors) = scraped("errors").await;
    roll(&world, GOOD, &errors).await.exits(0);
    assert_eq!(world.versions(), [GOOD; INSTANCES]);

    let failed = roll(&world, SERVES_ERRORS, &errors).await.exits(1);
    failed.prints(&["the check errors failed: the value of instance 0 is 0.", "max is 0.01"]);
    assert_eq!(ever_ran(&world, SERVES_ERRORS), 1);
}

#[tokio::test]
async fn a_bad_query_and_a_release_with_no_data_halt_with_no_verdict() {
    let (world, _prometheus, mut errors) = scraped("errors").await;
    errors["timeout"] = json!("3s");
    let mut mistyped = errors.clone();
    mistyped["prometheus"]["query"] = json!("rate(http_requests_total[1m]");
    roll(&world, GOOD, &mistyped).await.exits(1).prints(&["no verdict", "400: ", "parse error"]);
    assert_eq!(world.writes().len(), 0);

    let silent = roll(&world, IS_SILENT, &errors).await.exits(1);
    silent.prints(&["no data for instance 0", "says nothing about the change"]);
    assert_eq!(ever_ran(&world, IS_SILENT), 1);
}

#[tokio::test]
async fn a_comparison_passes_a_good_release_and_catches_one_that_is_half_as_slow_again() {
    let (world, _prometheus, latency) = scraped("latency").await;
    for (version, code, change, instances) in [(GOOD, 0, -0.1..0.1, INSTANCES), (IS_SLOWER, 1, 0.4..0.6, 1)] {
        let status = roll(&world, version, &latency).await.exits(code).json();
        let found = &status["run"]["checks"][0]["comparison"];
        assert_eq!((&found["new_count"], &found["old_count"]), (&json!(1), &json!(INSTANCES - 1)));
        assert!(change.contains(&found["change"].as_f64().unwrap()), "{found:#}");
        assert_eq!(ever_ran(&world, version), instances);
    }
}
