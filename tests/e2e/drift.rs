//! The scheduled check, and `rollset drift`.

use rollset_simulator::{CallKind, Fault, Intervention, Noise, Settings};
use serde_json::{Value, json};

use crate::common::{
    Handler, Request, Store, World, assert_mentions, definition, id, image, items, text, until,
};

fn repaired() -> Request {
    Request::web().with("drift", "repair")
}

impl World {
    /// Has the timer fire, and waits for the end of the set's `nth` repair.
    async fn repair(&self, handler: &Handler, nth: usize) {
        self.settle().await;
        handler.tick().await;
        until("the repair", async || self.timed("web", "ended").await.len() == nth).await;
    }
}

#[tokio::test]
async fn what_policy_and_autoscale_do_is_not_drift_and_survives_ten_checks_and_a_deploy() {
    let world = World::start(Store::Sqlite, Settings { noise: Noise::ALL, ..World::settings() }).await;
    world.given(repaired()).await;
    world.intervene(Intervention::AddTag { set: id("web"), name: "cost".to_owned(), value: "42".to_owned() });
    world.intervene(Intervention::AddExtension { set: id("web"), name: "scanner".to_owned() });
    world.intervene(Intervention::Autoscale { set: id("web"), capacity: 4 });
    world.settle().await;
    let handler = world.serve().await;
    for _ in 0..10 {
        let drift = world.scheduled_check(&handler, "web").await;
        assert_eq!((&drift["drifted"], &drift["error"]), (&json!(false), &Value::Null), "{drift:#}");
    }
    assert_eq!(world.writes(), []);

    world.apply(repaired().image("2.0.0")).await.exits(0);
    let truth = world.truth("web");
    assert_eq!((truth.instances.len(), &truth.model["tags"]["cost"]), (4, &json!("42")));
    assert_mentions(&truth.model.to_string(), &["scanner"]);
    world.run(&["drift", "--check"]).await.exits(0).prints(&["prod/web: no drift"]);
}

#[tokio::test]
async fn real_drift_is_reported_with_both_values_and_left_alone() {
    let world = World::on(Store::Hosted).await;
    let host = world.host(1).await;
    world.given(Request::web()).await;
    world.resize("web");
    host.fire_timer("drift_check").await.unwrap();
    until("the finding", async || world.status("web").await["drift"]["drifted"] == true).await;

    let found = world.run(&["drift", "web", "--check", "--json"]).await.exits(3).json();
    assert_eq!(
        found["fields"],
        json!([{ "field": "sku", "wanted": "Standard_D2s_v5", "found": "Standard_D8s_v5" }])
    );
    assert_eq!(items(&found["stale"]).len(), 3);
    world
        .run(&["drift", "web"])
        .await
        .exits(0)
        .prints(&["sku: wanted Standard_D2s_v5, found Standard_D8s_v5"]);
    assert_eq!(world.timed("web", "drifted").await.len(), 1);
    assert_eq!(world.writes(), []);
}

#[tokio::test]
async fn a_repair_is_an_ordinary_run_and_stops_when_the_drift_keeps_coming_back() {
    let world = World::new().await;
    world.given(repaired()).await;
    let handler = world.serve().await;
    for nth in 1..=3 {
        world.resize("web");
        world.repair(&handler, nth).await;
        assert_eq!(world.truth("web").model["sku"]["name"], "Standard_D2s_v5");
    }
    assert_eq!(world.reimages(), [0; 3]);

    world.resize("web");
    world.settle().await;
    assert_mentions(text(&world.scheduled_check(&handler, "web").await["notes"][0]), &["keeps coming back"]);
    assert_eq!(world.writes(), []);

    world.given(repaired()).await;
    world.resize("web");
    world.repair(&handler, 4).await;
}

#[tokio::test]
async fn a_repair_keeps_the_image_that_a_roll_brought_even_on_a_foreign_set() {
    let world = World::new().await;
    world.given_foreign("web").await;
    world.run(&["roll", &id("web"), "--image", &image("2.0.0"), "--drift", "repair"]).await.exits(0);
    world.change_image("1.0.0");
    world.intervene(Intervention::Autoscale { set: id("web"), capacity: 4 });
    world.settle().await;
    let found = world.run(&["drift", "web", "--json"]).await.exits(0).json();
    assert_eq!(
        found["other_images"].as_object().unwrap().values().map(|ids| items(ids).len()).collect::<Vec<_>>(),
        [1]
    );

    let handler = world.serve().await;
    world.repair(&handler, 1).await;
    assert_eq!(world.versions(), ["2.0.0"; 4]);
    assert_eq!(world.reimages(), [1; 4], "only the newcomer had the wrong image");
    assert_eq!(world.truth("web").model["tags"], json!({ "made-by": "somebody else" }));
}

#[tokio::test]
async fn a_deleted_set_is_reported_and_never_brought_back() {
    let world = World::new().await;
    world.given(repaired()).await;
    world.delete_foreign("web");
    until("the set to go", async || world.sets().is_empty()).await;
    world.forget_calls();
    let handler = world.serve().await;
    assert_eq!(world.scheduled_check(&handler, "web").await["deleted"], true);
    assert_eq!(world.writes(), []);
}

#[tokio::test]
async fn an_unfinished_or_cancelled_run_is_not_finished_by_a_repair() {
    let world = World::new().await;
    world.given(repaired()).await;
    world.apply(repaired().image("2.0.0").with("rollout.require_approval", true)).await.exits(4);
    world.forget_calls();
    let handler = world.serve().await;
    assert_mentions(text(&world.scheduled_check(&handler, "web").await["skipped"]), &["awaiting_approval"]);

    world.run(&["cancel", "web"]).await.exits(0);
    let drift = world.scheduled_check(&handler, "web").await;
    assert_eq!(items(&drift["stale"]).len(), 2, "{drift:#}");
    assert_mentions(text(&drift["notes"][0]), &["not repaired"]);
    assert_eq!(world.writes(), []);
}

#[tokio::test]
async fn instances_behind_latest_are_found_by_their_real_version() {
    let world = World::new().await;
    world.given(repaired().with("spec.source_image_id", definition())).await;
    world.publish("1.1.0");
    world.intervene(Intervention::Autoscale { set: id("web"), capacity: 4 });
    world.settle().await;
    let handler = world.serve().await;
    let drift = world.scheduled_check(&handler, "web").await;
    assert_eq!(items(&drift["other_images"]["version 1.0.0"]).len(), 3, "{drift:#}");
    assert_eq!(world.writes(), []);
}

#[tokio::test]
async fn a_round_reaches_every_watched_set_past_one_that_fails_and_none_that_opted_out() {
    let world = World::new().await;
    let empty = |name: &str| Request::web().named(name).with("spec.instances", 0);
    // More than a page of them.
    let mut requests: Vec<_> = (0..25).map(|number| empty(&format!("set{number}"))).collect();
    requests.push(empty("private").with("drift", "off"));
    world.given_all(&requests).await;
    let refuse = Fault::Refuse { status: 403, code: "AuthorizationFailed".to_owned() };
    world.azure.arm_fault(CallKind::GetSet, 1, refuse).unwrap();

    let handler = world.serve().await;
    handler.tick().await;
    let mut findings = Vec::new();
    until("every check", async || {
        let statuses = world.run(&["status", "--json"]).await.json();
        findings = items(&statuses)
            .iter()
            .map(|status| status["drift"].clone())
            .filter(|drift| !drift.is_null())
            .collect();
        findings.len() == 25
    })
    .await;
    let errors: Vec<_> = findings.iter().filter_map(|drift| drift["error"].as_str()).collect();
    assert!(matches!(errors[..], [error] if error.contains("AuthorizationFailed")), "{errors:?}");
    assert!(world.calls().iter().all(|call| !call.path.contains("private")));
}
