//! What the routes answer.

use rollset_simulator::{CallKind, Moment};
use serde_json::{Value, json};

use super::Caller;
use crate::common::{Request, SCOPE, World, client, definition, id, image, items, patiently, text, until};
use crate::fleet::follower;

impl Caller {
    /// Every item, one to a page.
    async fn all(&self, route: &str) -> Vec<Value> {
        let (mut all, mut after) = (Vec::new(), String::new());
        loop {
            let page = self.get(&format!("{route}&limit=1{after}")).await.is(200);
            assert_eq!(items(&page["items"]).len(), 1, "{route}");
            all.push(page["items"][0].clone());
            let Some(next) = page["next"].as_str() else { return all };
            after = format!("&after={next}");
        }
    }

    async fn sees(&self, target: &str, state: &str) {
        let status = format!("status?target={target}");
        until(state, async || self.get(&status).await.is(200)["run"]["state"] == state).await;
    }

    /// One member of each instance of the set `web`.
    async fn each(&self, member: &str) -> Vec<Value> {
        let mut reply = Value::Null;
        until("a listing", async || {
            reply = self.get(&format!("instances?target={}", id("web"))).await.body;
            reply["status"] != 429
        })
        .await;
        items(&reply["items"]).iter().map(|instance| instance[member].clone()).collect()
    }
}

#[tokio::test]
async fn every_list_has_pages_and_the_fleet_costs_azure_nothing() {
    let world = World::new().await;
    world.given_all(&[follower("a", 0), follower("b", 1)]).await;
    let (handler, caller) = world.serve_api().await;
    let campaign =
        json!({ "scope": SCOPE, "image": image("2.0.0"), "rollout": { "canary": 0 }, "request_id": "both" });
    assert_eq!(items(&caller.post("campaigns/plan", &campaign).await.is(200)["sets"]).len(), 2);
    assert_eq!(caller.post("campaigns", &campaign).await.is(202)["outcome"], "accepted");
    assert_eq!(caller.post("campaigns", &campaign).await.is(202)["outcome"], "known");
    caller.sees(&definition(), "succeeded").await;
    world.resize("b");
    world.settle().await;
    world.scheduled_check(&handler, "b").await;
    drop(handler);

    let (_handler, caller) = world.serve_api().await;
    let reads_of_sets = || world.calls().iter().filter(|call| call.kind == CallKind::GetSet).count();
    world.run(&["wait", "a"]).await.exits(0);
    let before = reads_of_sets();
    let fleet = caller.all("fleet?").await;
    assert_eq!(reads_of_sets(), before);
    let line = ["name", "state", "image", "drifted", "wave"].map(|key| fleet[1][key].clone());
    assert_eq!(line, [json!("b"), json!("succeeded"), json!(image("2.0.0")), json!(true), json!(1)]);
    assert_eq!(fleet[1]["campaign"], json!({ "target": definition(), "wave": 1, "state": "succeeded" }));

    for (route, count) in
        [("sets?", 2), ("campaigns?", 1), ("drift?", 2), (&format!("live-sets?scope={SCOPE}"), 2)]
    {
        assert_eq!(caller.all(route).await.len(), count, "{route}");
    }
    let mut history = items(&world.run(&["history", "--json"]).await.json()).to_vec();
    assert_eq!(caller.all("history?").await, history);
    history.retain(|row| row["run_id"] == fleet[0]["run_id"]);
    history.reverse();
    assert_eq!(
        caller.all(&format!("history?order=newest&run_id={}", text(&fleet[0]["run_id"]))).await,
        history
    );
    assert_eq!(
        caller.get(&format!("export?target={}", id("a"))).await.is(200)["request"]["spec"]["name"],
        "a"
    );

    let asks = json!([follower("a", 0).0, { "action": "release", "target": id("a") }, { "action": "rollback", "target": definition() }]);
    assert_eq!(items(&caller.post("plan", asks).await.is(200)["items"]).len(), 3);
}

#[tokio::test]
async fn each_instance_is_shown_where_it_stands_through_a_roll_and_its_controls() {
    let world = World::new().await;
    world.given(Request::web()).await;
    let (_handler, caller) = world.serve_api().await;
    assert_eq!(caller.each("stage").await, ["done"; 3]);
    let steer = async |control: &str| {
        caller.post(&format!("controls/{control}"), json!({ "target": id("web") })).await
    };

    let trap = world.azure.trap(CallKind::Reimage, 0, Moment::BeforeEffect);
    caller
        .post("requests", Request::web().image("2.0.0").with("rollout.require_approval", true))
        .await
        .is(202);
    patiently("the canary's reimage", trap.sprung()).await;
    assert_eq!(caller.each("stage").await, ["reimaging", "pending", "pending"]);
    trap.release();
    caller.sees(&id("web"), "awaiting_approval").await;
    assert_eq!(caller.each("stage").await, ["done", "pending", "pending"]);
    until("a fresh listing", async || caller.each("version").await == ["2.0.0", "1.0.0", "1.0.0"]).await;

    steer("resume").await.refuses(409, "declined", &["use `approve`"]);
    for (control, state) in [("pause", "paused"), ("resume", "awaiting_approval"), ("approve", "succeeded")] {
        steer(control).await.is(202);
        caller.sees(&id("web"), state).await;
    }
    until("a fresh listing", async || caller.each("stage").await == ["done"; 3]).await;
    steer("rollback").await.is(202);
    caller.sees(&id("web"), "rolled_back").await;
    assert_eq!(world.versions(), ["1.0.0"; 3]);
}

#[tokio::test]
async fn bad_input_is_named_and_a_bad_request_is_recorded_without_its_values() {
    const VALUE: &str = "Zq7-private";
    let world = World::new().await;
    let (handler, caller) = world.serve_api().await;
    world.write("secret", VALUE);
    for reference in [json!({ "env": "USER" }), json!({ "file": "secret" })] {
        let request =
            Request::web().with("spec.admin_password", reference).with("spec.os_disk.caching", VALUE);
        let problem =
            caller.post("requests", request).await.refuses(400, "bad-input", &["spec.admin_password"]);
        assert_eq!(items(&problem["problems"]).len(), 2);
    }
    caller.post("requests", " ".repeat((4 << 20) + 1)).await.refuses(413, "too-large", &["4194304"]);
    caller.post("plan", json!(vec![Request::action("pause").0; 101])).await.refuses(
        413,
        "too-large",
        &["100"],
    );
    caller.post("controls/pause", json!({ "action": "delete" })).await.refuses(400, "bad-input", &["target"]);
    caller.post("campaigns", json!({ "scope": SCOPE, "tags": [VALUE] })).await.refuses(
        400,
        "bad-input",
        &["NAME=VALUE"],
    );
    let recorded = world.history("refused").await;
    assert_eq!(recorded.len(), 6);
    assert!(!json!(recorded).to_string().contains(VALUE) && !handler.process.stderr().contains(VALUE));

    for (route, field) in [
        ("fleet?limit=1001", "limit"),
        ("fleet?after=*", "after"),
        ("fleet?limit=1&limit=2", "twice"),
        ("history?taget=web", "taget"),
        ("history?run_id=a/b", "run_id"),
        ("history?order=up", "order: give `oldest` or `newest`"),
        ("status", "target: is required"),
        ("me?target=web", "takes none"),
        ("export?target=web", "target"),
    ] {
        caller.get(route).await.refuses(400, "bad-input", &[field]);
    }
    for route in ["status", "instances", "drift"] {
        caller.get(&format!("{route}?target={}", id("web"))).await.refuses(404, "unknown", &[&id("web")]);
    }
    for (method, route, allow) in
        [("GET", "plan", "POST"), ("HEAD", "doctor", "GET"), ("PUT", "campaigns", "GET, POST")]
    {
        let request = || client().request(method.parse().unwrap(), format!("{}/api/v1/{route}", handler.url));
        assert_eq!(request().send().await.unwrap().status(), 401, "a stranger learns of no route");
        let wrong = request().bearer_auth(super::TOKEN).send().await.unwrap();
        assert_eq!((wrong.status().as_u16(), wrong.headers()["allow"].to_str().unwrap()), (405, allow));
    }
    assert_eq!(world.calls(), []);
}

#[tokio::test]
async fn a_call_with_a_key_counts_once_and_a_refusal_says_what_was_stored_before_it() {
    let world = World::new().await;
    let (_handler, caller) = world.serve_api().await;
    let submit =
        async |body: Value| caller.send("POST", "requests", &[("idempotency-key", "job-7")], body).await;
    let first = submit(Request::web().0).await.is(202)["items"][0].take();
    caller.sees(&id("web"), "succeeded").await;
    let again = submit(Request::web().0).await.is(202)["items"][0].take();
    assert_eq!(
        (&again["run_id"], text(&again["request_id"]), text(&again["outcome"])),
        (&first["run_id"], "job-7", "known")
    );

    let mixed = json!([Request::web().named("other").0, Request::web().image("2.0.0").0]);
    let problem = submit(mixed).await.refuses(400, "bad-input", &["request_id"]);
    assert_eq!(problem["stored"][0]["target"], id("other"));
}
