//! What scripts rely on: exit codes, JSON, and which stream gets what.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use rollset_simulator::{CallKind, Fault};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::common::{
    Request, SCOPE, Store, World, assert_mentions, client, id, image, items, listen, text, until,
};

#[track_caller]
fn assert_has(object: &Value, keys: &[&str]) {
    for key in keys {
        assert!(object.get(key).is_some(), "no {key} in {object:#}");
    }
}

#[tokio::test]
async fn apply_prints_its_result_on_stdout_and_plain_progress_on_stderr() {
    let world = World::new().await;
    world.given(Request::web()).await;
    world.write("web.json", Request::web().image("2.0.0"));
    let ended = world.run(&["apply", "web.json"]).await.exits(0);
    let ended = ended.prints(&["succeeded", "3 of 3 updated"]).says(&["web: ", "waiting for"]);
    assert!(!ended.stdout.contains("waiting for"), "{ended}");
    assert!(!ended.stderr.contains(['\u{1b}', '\r']), "{ended}");
    world.assert_rolled_once_to("2.0.0");
}

#[tokio::test]
async fn a_run_is_driven_to_its_end_though_nobody_reads_either_stream() {
    let world = World::new().await;
    world.write("web.json", Request::web());
    let (_, unread) = std::io::pipe().unwrap();
    let apply = world.command(&["apply", "web.json"]).run_with(|command| {
        command.stdout(unread.try_clone().unwrap()).stderr(unread);
    });
    apply.await.exits(0);
    assert_eq!(world.versions(), ["1.0.0"; 3]);
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn output_that_a_full_disk_has_lost_is_a_failure() {
    let world = World::new().await;
    let schema = world.command(&["schema"]).run_with(|command| {
        command.stdout(std::fs::File::options().write(true).open("/dev/full").unwrap());
    });
    schema.await.exits(1).says(&["cannot write to standard output"]);
}

#[tokio::test]
async fn history_shows_what_an_update_adds_and_not_all_that_a_creation_does() {
    let world = World::new().await;
    world.given(Request::web()).await;
    world.given(Request::web().with("spec.tags.team", "blue")).await;
    let history = world.run(&["history"]).await.exits(0).prints(&["team", "- -> ", "blue"]);
    assert_eq!(history.stdout.matches(" -> ").count(), 1, "{history}");
}

#[tokio::test]
async fn status_and_history_have_their_documented_shapes() {
    let world = World::new().await;
    world.given(Request::web()).await;
    let request = Request::web().image("2.0.0").with("request_id", "release-2").with("note", "OPS-12");
    let applied = world.apply(request).await.exits(0).json();
    world.assert_rolled_once_to("2.0.0");

    let status = world.status("web").await;
    assert_eq!((&status, text(&status["target"])), (&applied, id("web").as_str()));
    assert_has(&status["run"], &["id", "state", "reason", "waiting_for", "waiting_until"]);
    let counts = ["total", "updated", "failed", "skipped"].map(|key| &status["run"]["instances"][key]);
    assert_eq!(counts, [3, 3, 0, 0]);
    assert_eq!(world.run(&["status", "--json"]).await.exits(0).json(), json!([status]));
    world.run(&["status"]).await.exits(0).prints(&["prod/web", "succeeded"]);

    let history = world.run(&["history", "web", "--json"]).await.exits(0).json();
    let rows: Vec<_> = items(&history).iter().filter(|row| row["run_id"] == status["run"]["id"]).collect();
    assert_eq!(
        rows.iter().map(|row| &row["event"]).collect::<Vec<_>>(),
        ["accepted", "started", "planned", "ended"]
    );
    for row in &rows {
        text(&row["time"]).parse::<jiff::Timestamp>().unwrap();
        let facts = ["target", "request_id", "source", "actor", "action", "note"].map(|key| text(&row[key]));
        assert_eq!(facts, [&id("web"), "release-2", "cli", "alex", "apply", "OPS-12"]);
        assert_eq!(row["actor_verified"], false);
    }
    assert_mentions(&rows[2]["changes"].to_string(), &["source_image_id", "1.0.0", "2.0.0"]);
    world.run(&["history"]).await.exits(0).prints(&["OPS-12", "alex", "1.0.0", "2.0.0", "succeeded"]);
}

#[tokio::test]
async fn status_shows_what_azure_assigned() {
    let world = World::new().await;
    world.given(Request::web().with("spec.identity", json!({ "type": "SystemAssigned" }))).await;
    let (outputs, truth) = (world.status("web").await["outputs"].take(), world.truth("web"));
    assert_eq!((text(&outputs["id"]), text(&outputs["unique_id"])), (&*truth.id, &*truth.unique_id));
    assert_eq!(text(&outputs["principal_id"]), truth.model["identity"]["principalId"]);
}

#[tokio::test]
async fn a_name_serves_as_an_id_where_it_is_unambiguous() {
    let world = World::new().await;
    let staging = Request::web().with("spec.resource_group_name", "staging");
    world.given(json!([Request::web().0, staging.0, Request::web().named("api").0])).await;
    for (name, target) in [("api", id("api")), ("API", id("api")), ("prod/web", id("web"))] {
        assert_eq!(world.run(&["status", name, "--json"]).await.exits(0).json()["target"], target);
    }
    world.run(&["delete", "web", "--yes"]).await.exits(2).says(&["prod/web", "staging/web"]);
    world.run(&["status", "nowhere"]).await.exits(2).says(&["nowhere"]);
    world.run(&["wait", &id("nowhere")]).await.exits(2).says(&["nowhere"]);
    assert_eq!(world.calls(), []);
}

#[tokio::test]
async fn an_invalid_file_gives_all_its_errors_before_any_call() {
    let world = World::new().await;
    let bad = Request::web().named("bad").with("spec.instances", "many").with("spec.os_disk.cachng", "None");
    let file = format!("{}\n---\n{}", Request::web(), bad.with("rollout.max_unavailable", "101%"));
    world.write("sets.yaml", &file);
    let faults = [
        ("spec.instances", "\"many\""),
        ("spec.os_disk.cachng", "\"cachng\""),
        ("rollout.max_unavailable", "\"101%\""),
    ];
    for command in ["validate", "render", "plan", "apply", "submit"] {
        let ended = world.run(&[command, "sets.yaml"]).await.exits(2);
        assert_eq!(ended.stdout, "");
        for (field, written) in faults {
            let line = file.lines().position(|line| line.contains(written)).unwrap() + 1;
            let said = ended.stderr.lines().find(|said| said.contains(field));
            assert_mentions(said.unwrap_or(&ended.stderr), &[field, &format!("sets.yaml:{line}:")]);
        }
        ended.says(&["`caching`"]);
    }
    let report = world.run(&["apply", "sets.yaml", "--json"]).await.exits(2).json();
    assert_eq!(items(&report["problems"]).len(), faults.len(), "{report:#}");
    assert_eq!(world.calls(), []);
    assert_eq!(world.run(&["status", "--json"]).await.exits(0).json(), json!([]));
}

#[tokio::test]
async fn bad_arguments_and_settings_exit_with_2_and_are_named() {
    let world = World::new().await;
    world.run(&["apply", "missing.yaml"]).await.exits(2).says(&["missing.yaml"]);
    world.run(&["apply", "-", "--timeout", "soon"]).await.exits(2).says(&["--timeout"]);
    world.run(&["list", "--scope", "/prod"]).await.exits(2).says(&["--scope"]);
    world.run(&["status", "/subscriptions/1"]).await.exits(2).says(&["ID"]);
    world.run(&["aply"]).await.exits(2).says(&["apply"]);
    for (name, value) in [("ROLLSET_POLL_INTERVAL", "10"), ("IDENTITY_HEADER", "")] {
        world.feed("apply", Request::web()).env(name, value).run().await.exits(2).says(&[name]);
    }
    let in_latin_1 =
        world.feed("apply", Request::web()).env("ROLLSET_ALLOWED_SCOPES", OsStr::from_bytes(b"\xe9"));
    in_latin_1.run().await.exits(2).says(&["ROLLSET_ALLOWED_SCOPES", "UTF-8"]);
    world.command(&["status"]).env("ROLLSET_LOG", "rollset=loud").run().await.exits(0).says(&["ROLLSET_LOG"]);
    assert_eq!(world.calls(), []);
}

#[tokio::test]
async fn a_run_that_azure_refuses_exits_with_1_and_names_the_code() {
    let world = World::new().await;
    let refusal = Fault::Refuse { status: 403, code: "AuthorizationFailed".to_owned() };
    world.azure.arm_fault(CallKind::PutSet, 1, refusal).unwrap();
    let run = world.apply(Request::web()).await.exits(1).json()["run"].take();
    assert_eq!(run["state"], "halted");
    assert_mentions(text(&run["reason"]), &["AuthorizationFailed"]);
    assert_eq!((world.write_kinds(), world.sets()), (vec![CallKind::PutSet], vec![]));
    world.run(&["wait", "web"]).await.exits(1).prints(&["AuthorizationFailed"]);

    world.apply(Request::web()).await.exits(0);
    assert_eq!(world.versions(), ["1.0.0"; 3]);
}

#[tokio::test]
async fn a_dry_run_writes_and_stores_nothing() {
    let world = World::new().await;
    world.given(Request::web()).await;
    let history = world.run(&["history", "--json"]).await.json();
    let plan =
        world.feed("apply", Request::web().image("2.0.0")).args(&["--dry-run"]).run().await.exits(0).json();
    assert_eq!((&plan["disruption"], &plan["instances"]["reimage"]), (&json!("reimage"), &json!(3)));
    for action in ["delete", "release"] {
        world.run(&[action, "web", "--dry-run"]).await.exits(0).prints(&[action]);
    }
    assert_eq!(world.writes(), []);
    assert_eq!(world.run(&["history", "--json"]).await.json(), history);
}

#[tokio::test]
async fn ci_may_read_with_a_default_store_and_may_not_write() {
    let world = World::new().await;
    let in_ci = |command| world.feed(command, Request::web()).env("CI", "true");
    let ways = ["--server", "ROLLSET_COSMOS_ENDPOINT", "ROLLSET_STATE_DIR"];
    in_ci("apply").without("ROLLSET_STATE_DIR").run().await.exits(2).says(&ways);
    in_ci("plan").without("ROLLSET_STATE_DIR").run().await.exits(0);
    assert_eq!(world.writes(), []);
    in_ci("apply").run().await.exits(0);
}

#[tokio::test]
async fn list_shows_every_live_set_and_changes_none() {
    let world = World::new().await;
    world.given_foreign("legacy").await;
    world.given(json!([Request::web().0, Request::web().named("batch").without("spec.extension").0])).await;
    world.given(Request::web().image("2.0.0").with("rollout.mode", "model_only")).await;

    let listed = world.run(&["list", "--scope", SCOPE, "--json"]).await.exits(0).json();
    let row = |row: &Value| json!([row["name"], row["image"], row["instances"], row["stale"]]);
    let (old, new) = (image("1.0.0"), image("2.0.0"));
    let expected = [json!(["batch", old, 3, 0]), json!(["legacy", old, 3, 0]), json!(["web", new, 3, 3])];
    assert_eq!(items(&listed).iter().map(row).collect::<Vec<_>>(), expected);
    assert_ne!(listed[0]["health_source"], listed[2]["health_source"]);
    let subscription = SCOPE.strip_suffix("/resourceGroups/prod").unwrap();
    world.run(&["list", "--scope", subscription]).await.exits(0).prints(&["STALE", "/legacy"]);
    assert_eq!(world.writes(), []);
}

#[tokio::test]
async fn simulate_prints_the_variables_that_reach_it() {
    let world = World::new().await;
    let simulate = world.command(&["simulate", "--speed", "8", "--json"]).spawn();
    until("the variables", async || simulate.stdout().ends_with("}\n")).await;
    let variables: serde_json::Map<_, _> = serde_json::from_str(&simulate.stdout()).unwrap();
    let apply = world.feed("apply", Request::web());
    variables.iter().fold(apply, |apply, (name, value)| apply.env(name, text(value))).run().await.exits(0);

    let url = format!("{}/simulator/truth", text(&variables["ROLLSET_ARM_ENDPOINT"]));
    let truth: Value = client().get(url).send().await.unwrap().json().await.unwrap();
    assert_eq!(items(&truth[0]["instances"]).len(), 3);
    simulate.stop(Signal::INT).await.exits(0);
}

/// A webhook on loopback that passes whoever sends the header `x-key: Key-0f-the-hook`, and fails anybody else.
pub async fn keyed_webhook() -> String {
    let answer = async |headers: HeaderMap| match headers.get("x-key") {
        Some(key) if key == "Key-0f-the-hook" => (StatusCode::OK, ""),
        _ => (StatusCode::UNPROCESSABLE_ENTITY, "wrong \u{1b}[2Jkey\n  reason       forged"),
    };
    listen(Router::new().fallback(answer)).await
}

/// The check `smoke-test`, as a list in YAML.
pub fn smoke_test(url: &str, key: &str) -> String {
    format!(
        "- name: smoke-test\n  when: after_instance\n  webhook:\n    url: {url}\n    headers: {{ x-key: {key} }}\n"
    )
}

#[tokio::test]
async fn checks_come_from_a_file_are_planned_and_shown_and_can_be_overridden_with_a_reason() {
    let (world, url) = (World::new().await, keyed_webhook().await);
    world.given(Request::web()).await;
    world.write("ci/checks.yaml", smoke_test(&url, "{ file: key }"));
    world.write("ci/key", "Key-0f-the-hook");
    let roll =
        |version| world.command(&["roll", "web", "--image", &image(version), "--checks", "ci/checks.yaml"]);
    let line = format!("Check smoke-test (after_instance): a webhook at {url} must agree.");
    let plan = roll("2.0.0").args(&["--dry-run"]).run().await.exits(0).prints(&[&line, "Likely time: about"]);
    assert!(!plan.stdout.contains("checks:") && !plan.stdout.contains("Key-0f"), "{plan}");
    roll("2.0.0").run().await.exits(0).prints(&["check        passed: smoke-test (webhook, after_instance)"]);

    world.write("ci/key", "Another-key");
    let halted = roll("3.0.0").run().await.exits(1).prints(&["check        failed: smoke-test", "wrong"]);
    assert!(
        !halted.to_string().contains('\u{1b}') && !halted.stdout.contains("\n  reason       forged"),
        "{halted}"
    );
    let resume = |name| world.command(&["resume", "web", "--override", name]);
    resume("smoke-test").run().await.exits(2).says(&["--override:", "--note WHY"]);
    resume("smok").args(&["--note", "INC-7"]).run().await.exits(1).says(&["its checks are smoke-test"]);
    assert_eq!(world.versions(), ["3.0.0", "2.0.0", "2.0.0"]);
    resume("smoke-test")
        .args(&["--note", "INC-7"])
        .run()
        .await
        .exits(0)
        .prints(&["overridden: smoke-test", "INC-7"]);
    assert_eq!(world.versions(), ["3.0.0"; 3]);
}

#[tokio::test]
async fn a_policy_takes_checks_from_either_file_and_drops_one_by_name() {
    let (mut world, url) = (World::new().await, keyed_webhook().await);
    world.given(Request::web()).await;
    world.set("HOOK_KEY", "Key-0f-the-hook");
    let check = json!({ "name": "first", "when": "before_run", "webhook": { "url": url, "headers": { "x-key": { "env": "HOOK_KEY" } } } });
    world.write("policy.json", json!({ "rollout": { "checks": [check] } }));
    world.run(&["configure", "web", "--file", "policy.json"]).await.exits(0);
    let mapping = format!("checks:\n{}", smoke_test(&url, "{ env: HOOK_KEY }"));
    let both = world.command(&["configure", "web", "--checks", "-"]).stdin(mapping).run().await.exits(0);
    both.prints(&["check        first (before_run)", "check        smoke-test (after_instance)"]);
    let roll = world.run(&["roll", "web", "--image", &image("2.0.0")]).await.exits(0);
    roll.prints(&["passed: first", "passed: smoke-test"]);

    let policy =
        world.run(&["configure", "web", "--unset", "checks.smoke-test", "--json"]).await.exits(0).json();
    let names: Vec<_> =
        items(&policy["rollout"]["checks"]).iter().map(|check| text(&check["name"])).collect();
    assert_eq!(names, ["first"]);
    assert!(!policy.to_string().contains("Key-0f"));
    let policy =
        world.run(&["configure", "web", "--health", "load_balancer", "--json"]).await.exits(0).json();
    assert_eq!(policy["rollout"]["health"], "load_balancer");
}

#[tokio::test]
async fn a_fault_in_a_file_of_checks_is_named_by_its_line() {
    let (world, url) = (World::new().await, keyed_webhook().await);
    let good = smoke_test(&url, "key");
    for (content, words) in [
        (good.replace("after_instance", "later"), ["checks.yaml:2:3: checks[0].when", "after_instance"]),
        (format!("checks:\n{}", smoke_test(&url, "{ env: NOT_SET }")), ["checks.yaml:6:", "not set"]),
        (format!("checks:\n{good}canary: 2\n"), ["checks.yaml:7:1", "the one key `checks`"]),
        ("[]".to_owned(), ["checks.yaml:1:1", "--unset checks.NAME"]),
        (String::new(), ["checks.yaml:1:1", "a list of checks"]),
    ] {
        world.write("checks.yaml", content);
        world.run(&["roll", &id("web"), "--checks", "checks.yaml"]).await.exits(2).says(&words);
    }
    world.run(&["configure", &id("web"), "--checks", "absent"]).await.exits(2).says(&["cannot read absent"]);
    assert_eq!(world.calls(), []);
}

#[tokio::test]
async fn a_checks_secret_is_not_sealed_with_a_key_that_the_workers_lack() {
    let (world, url) = (World::on(Store::Hosted).await, keyed_webhook().await);
    world.write("checks.yaml", smoke_test(&url, "Key-0f-the-hook"));
    world.given_foreign("web").await;
    for command in [&["roll", &id("web")][..], &["roll", "--scope", SCOPE], &["configure", &id("web")]] {
        let command =
            world.command(command).args(&["--checks", "checks.yaml"]).without("ROLLSET_SEALING_KEY");
        command.run().await.exits(2).says(&["rollout.checks[smoke-test]", "ROLLSET_SEALING_KEY"]);
    }
    assert_eq!(world.history("accepted").await, [] as [Value; 0]);
}
