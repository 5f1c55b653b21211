//! Checks and diagnoses through a server.

use rollset_simulator::{Degrade, Intervention};
use serde_json::json;

use super::{Caller, entra};
use crate::command_line::{keyed_webhook, smoke_test};
use crate::common::{Request, SCOPE, World, assert_mentions, id, image, text, until};

#[tokio::test]
async fn in_azure_no_check_runs_a_command_or_reaches_outside_the_lists_by_default() {
    let (world, host) = World::in_azure(entra(&[])).await;
    let operator = Caller::new(host.url(), &host.sign_in("olu@example.test", &["Operator"])).await;
    let (url, foreign) = (world.azure.arm_endpoint(), format!("{SCOPE}2/providers/Microsoft.Insights"));
    for (mut check, setting) in [
        (json!({ "command": { "script": "true" } }), "COMMAND_SCOPES"),
        (json!({ "webhook": { "url": url } }), "URLS"),
        (json!({ "http": { "url": url } }), "URLS"),
        (json!({ "prometheus": { "url": url, "query": "up" }, "min": 1 }), "URLS"),
        (json!({ "alerts": { "rules": [format!("{foreign}/metricAlerts/5xx")] } }), "SCOPES"),
        (
            json!({ "metric": { "name": "requests", "resource": format!("{foreign}/components/app") }, "min": 1 }),
            "SCOPES",
        ),
    ] {
        (check["name"], check["when"]) = (json!("mine"), json!("after_instance"));
        let setting = [&*format!("ROLLSET_ALLOWED_{setting}")];
        for request in [Request::web(), Request::action("roll"), Request::action("configure")] {
            let request = request.with("rollout.checks", [&check]);
            operator.post("requests", request).await.refuses(403, "not-allowed", &setting);
        }
        let campaign = json!({ "scope": SCOPE, "rollout": { "checks": [check] } });
        operator.post("campaigns", campaign).await.refuses(403, "not-allowed", &setting);
    }
    assert_eq!(world.calls(), []);
}

#[tokio::test]
async fn checks_and_their_secrets_reach_a_servers_campaign() {
    let (world, url) = (World::new().await, keyed_webhook().await);
    world.given(Request::web()).await;
    world.write("checks.yaml", smoke_test(&url, "{ env: HOOK_KEY }"));
    let (handler, _) = world.serve_api().await;
    let roll = ["roll", "--scope", SCOPE, "--image", &image("2.0.0"), "--checks", "checks.yaml"];
    world.remote(&handler.url, &roll).env("HOOK_KEY", "Key-0f-the-hook").run().await.exits(0);
    world.remote(&handler.url, &["status", "web"]).run().await.prints(&["passed: smoke-test"]);
    world.assert_rolled_once_to("2.0.0");
}

#[tokio::test]
async fn a_comparison_is_planned_and_shown_with_its_evidence_and_a_resume_overrides_it() {
    let world = World::new().await;
    world.given(Request::web().with("spec.instances", 8).with("rollout.max_unavailable", 8)).await;
    for (version, error_rate) in [("1.0.0", 0.01), ("2.0.0", 0.3)] {
        let degrade = Degrade { image: Some(image(version)), error_rate, ..Degrade::default() };
        world.intervene(Intervention::Degrade(degrade));
    }
    let (handler, caller) = world.serve_api().await;
    let query = json!({ "url": format!("{}/prometheus", world.azure.arm_endpoint()), "query": "sum by (instance) (http_requests_total)" });
    let check = json!({ "name": "errors", "when": "after_stage", "prometheus": query, "compare": { "worse": "higher" }, "interval": "1s", "warm_up": "1s" });
    let roll = Request::action("roll").with("image", image("2.0.0")).with("rollout.checks", [check]);
    let roll = roll.with("rollout.stages", json!([{ "instances": 2, "bake": "5s" }]));

    let plan = caller.post("plan", &roll).await.is(200)["items"][0].take();
    let pending =
        json!({ "name": "errors", "when": "after_stage", "kind": "prometheus", "state": "pending" });
    assert_eq!((&plan["checks"], plan["likely_time"].is_string()), (&json!([pending]), true));
    caller.post("requests", &roll).await.is(202);
    let run = async || caller.get(&format!("status?target={}", id("web"))).await.is(200)["run"].take();
    until("the verdict", async || run().await["state"] == "halted").await;
    assert_eq!(run().await["checks"][0]["comparison"]["is_worse"], true);
    let status = world.remote(&handler.url, &["status", "web"]).run().await;
    let status =
        status.prints(&["failed: errors", "stage 1, worse. ", "on 2 new", "on 6 old ones, a change of +"]);
    let (_, of_check) = status.stdout.split_once("failed: errors (").unwrap();
    assert_eq!(of_check.matches("on 6 old").count(), 1, "{of_check}");

    let mut resume = json!({ "target": id("web"), "override": ["errors"] });
    caller.post("controls/resume", &resume).await.refuses(400, "bad-input", &["override", "note"]);
    resume["note"] = json!("expected");
    caller.post("controls/pause", &resume).await.refuses(400, "bad-input", &["no keys but"]);
    caller.post("controls/resume", &resume).await.is(202);
    until("the run's end", async || run().await["state"] == "succeeded").await;
    assert_eq!(run().await["checks"][0]["state"], "overridden");
    assert_eq!(world.versions(), ["2.0.0"; 8]);
}

#[tokio::test]
async fn a_diagnosis_is_the_same_through_a_server() {
    let world = World::with_failed_canary("disk full\n").await;
    let (handler, caller) = world.serve_api().await;
    let route = format!("diagnoses?target={}", id("web"));
    let found = caller.get(&route).await.is(200);
    assert_mentions(text(&found["items"][0]["serial_log"]), &["disk full"]);
    caller.get(&format!("{route}&instance=99")).await.refuses(404, "unknown", &["no instance"]);

    for (arguments, code) in
        [(&["diagnose", "web"][..], 0), (&["diagnose", "web", "--json"], 0), (&["diagnose", "web", "99"], 2)]
    {
        let here = world.run(arguments).await.exits(code);
        let there = world.remote(&handler.url, arguments).run().await.exits(code);
        assert_eq!((there.stdout, there.stderr), (here.stdout, here.stderr), "{arguments:?}");
    }
}
