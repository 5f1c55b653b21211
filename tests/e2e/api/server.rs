//! Commands with `--server`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::{Json, Router};
use rustix::process::Signal;
use serde_json::json;
use tokio::net::TcpListener;

use super::{Caller, TOKEN, entra};
use crate::common::{Command, Request, SCOPE, World, definition, id, image, items, listen, patiently, text};

impl World {
    /// A command that has no store, no key and no way to Azure.
    pub(super) fn remote(&self, url: &str, arguments: &[&str]) -> Command {
        let command = Command::new(env!("CARGO_BIN_EXE_rollset"), arguments, self.folder());
        command.env("ROLLSET_SERVER", url).env("ROLLSET_TOKEN", TOKEN).env("USER", "sam")
    }
}

#[tokio::test]
async fn every_command_that_only_looks_prints_the_same_and_ends_the_same() {
    let mut world = World::new().await;
    world.set("ROLLSET_ALLOWED_ACTIONS", "apply,roll,pause,rollback,release");
    world.given(Request::web()).await;
    world.run(&["roll", "--scope", SCOPE, "--image", &image("2.0.0")]).await.exits(0);
    world.resize("web");
    world.settle().await;
    world.write("web.json", Request::web().image("3.0.0"));
    world.write("bad.json", Request::web().with("spec.instances", "many"));
    let (handler, _) = world.serve_api().await;

    let (campaign, newer, missing) = (definition(), image("3.0.0"), id("missing"));
    let commands: [(&[&str], i32); 21] = [
        (&["status"], 0),
        (&["status", "web", "--json"], 0),
        (&["status", &campaign], 0),
        (&["status", &missing, "--json"], 2),
        (&["status", "missing"], 2),
        (&["wait", "prod/web"], 0),
        (&["history", "--json"], 0),
        (&["drift", "--check"], 3),
        (&["drift", &missing], 2),
        (&["list", "--scope", SCOPE, "--json"], 0),
        (&["export", "web"], 0),
        (&["export", &missing], 1),
        (&["plan", "web.json", "--check", "--json"], 3),
        (&["plan", "bad.json", "--json"], 2),
        (
            &["roll", "--scope", SCOPE, "--image", &newer, "--max-unavailable", "50%", "--dry-run", "--json"],
            0,
        ),
        (&["rollback", &campaign, "--dry-run"], 0),
        (&["release", "web", "--dry-run"], 0),
        (&["pause", "web", "--json"], 1),
        (&["pause", &campaign], 1),
        (&["cancel", &campaign], 2),
        (&["delete", "web", "--yes"], 2),
    ];
    for (arguments, code) in commands {
        let here = world.run(arguments).await.exits(code);
        let there = world.remote(&handler.url, arguments).run().await.exits(code);
        assert_eq!((there.stdout, there.stderr), (here.stdout, here.stderr), "{arguments:?}");
    }
}

#[tokio::test]
async fn a_command_resolves_its_own_references_and_drives_runs_and_campaigns_to_their_end() {
    let world = World::new().await;
    let (handler, _) = world.serve_api().await;
    let remote = |arguments: &[&str]| world.remote(&handler.url, arguments);
    world.write("data", "#cloud-config");
    let request = Request::web().with("spec.admin_password", json!({ "env": "PASSWORD" }));
    world.write("web.json", request.with("spec.custom_data", json!({ "file": "data" })));
    remote(&["apply", "web.json"])
        .env("PASSWORD", "Only-Here-Passw0rd")
        .run()
        .await
        .exits(0)
        .prints(&["succeeded"]);
    world.settle().await;

    remote(&["roll", "web", "--image", &image("2.0.0"), "--require-approval"]).run().await.exits(4);
    remote(&["approve", "web"]).run().await.exits(0);
    world.assert_rolled_once_to("2.0.0");
    remote(&["roll", "--scope", SCOPE, "--image", &image("3.0.0")]).run().await.exits(0);
    remote(&["rollback", &definition()]).run().await.exits(0);
    assert_eq!(world.versions(), ["2.0.0"; 3]);

    let delete = Request::action("delete").with("confirm", "web");
    let sent = remote(&["submit", "-", "--json"]).stdin(delete).run().await.exits(0).json();
    remote(&["wait", "web", "--request-id", text(&sent["request_id"])]).run().await.exits(0);
    assert!(world.sets().is_empty());
    let first = &world.history("accepted").await[0];
    assert_eq!(
        ["source", "actor", "actor_verified"].map(|key| &first[key]),
        [&json!("api"), &json!("sam"), &json!(false)]
    );
    assert!(!world.folder().join(".local").exists(), "a command with a server makes no store");

    remote(&["status"]).env("ROLLSET_TOKEN", "wrong").run().await.exits(1).says(&["ROLLSET_TOKEN"]);
    remote(&["status"]).without("ROLLSET_TOKEN").run().await.exits(2).says(&["ROLLSET_SERVER_AUDIENCE"]);
    remote(&["status", "--server", "rollset"]).run().await.exits(2).says(&["--server", "https://HOST"]);
}

#[tokio::test]
async fn a_job_signs_in_to_a_hosted_rollset_with_its_own_identity() {
    let (world, host) = World::in_azure(entra(&["Operator"])).await;
    let job = |arguments: &[&str]| {
        let identity = ["IDENTITY_ENDPOINT", "IDENTITY_HEADER"].into_iter();
        identity.fold(world.remote(host.url(), arguments), |job, name| job.env(name, &world.env[name]))
    };
    let signed_in = |arguments: &[&str]| job(arguments).env("ROLLSET_SERVER_AUDIENCE", "api://rollset");
    signed_in(&["apply", "-"]).stdin(Request::web()).run().await.exits(0);
    assert_eq!(world.versions(), ["1.0.0"; 3]);
    let first = &world.history("accepted").await[0];
    assert_eq!((&first["actor_verified"], text(&first["actor"]).len()), (&json!(true), 36), "its object id");

    signed_in(&["approve", "web"]).run().await.exits(1).says(&["needs the role Approver"]);
    job(&["status"]).run().await.exits(1).says(&["401", "ROLLSET_SERVER_AUDIENCE"]);
}

#[tokio::test]
async fn doctor_has_the_server_examine_its_own_identity() {
    let (world, host) = World::in_azure(entra(&[])).await;
    let token = host.sign_in("sam@example.test", &["Reader"]);
    let doctor = |more| world.remote(host.url(), &["doctor"]).args(more).env("ROLLSET_TOKEN", &token).run();
    doctor(&[]).await.exits(0).prints(&[
        "sam@example.test as Reader",
        "prod: may roll sets",
        "may send to steps at",
    ]);
    doctor(&["--scope", SCOPE]).await.exits(2).says(&["only the scopes that it allows"]);

    world.azure.report_actions(&["*/read"]);
    doctor(&[]).await.exits(1).prints(&["FAILED  roles", "manualUpgrade/action"]);
    assert_eq!(Caller::new(host.url(), &token).await.get("doctor").await.is(200)["healthy"], false);
    let stranger = world.remote(host.url(), &["doctor"]).env("ROLLSET_TOKEN", host.sign_in("nobody", &[]));
    stranger.run().await.exits(1).prints(&["FAILED  server", "needs the role Reader", "infra/grant.sh"]);
}

#[tokio::test]
async fn a_call_that_meets_a_passing_fault_is_repeated_under_the_same_key() {
    let (note, mut keys) = tokio::sync::mpsc::unbounded_channel();
    let is_warm = Arc::new(AtomicBool::new(false));
    let answer = async move |headers: HeaderMap| {
        note.send(headers["idempotency-key"].clone()).unwrap();
        let receipt = json!({ "target": id("web"), "request_id": "1", "run_id": "2", "outcome": "accepted" });
        is_warm
            .swap(true, Ordering::SeqCst)
            .then(|| Json(json!({ "items": [receipt] })))
            .ok_or(StatusCode::BAD_GATEWAY)
    };
    let url = listen(Router::new().route("/api/v1/requests", post(answer))).await;

    let world = World::new().await;
    world
        .remote(&url, &["submit", "-"])
        .stdin(Request::web())
        .run()
        .await
        .exits(0)
        .says(&["trying again", "502"]);
    assert_eq!(keys.try_recv().unwrap(), keys.try_recv().unwrap());
}

#[tokio::test]
async fn a_group_of_plain_vms_goes_through_a_server_as_a_scale_set_does() {
    let world = World::new().await;
    let (handler, caller) = world.serve_api().await;
    let apply = world.remote(&handler.url, &["apply", "-", "--json"]).stdin(Request::group());
    let status = apply.run().await.exits(0).json();
    let target = text(&status["target"]);
    assert_eq!(world.run(&["status", target, "--json"]).await.json(), status);
    assert_eq!(caller.get(&format!("status?target={target}")).await.is(200), status);
    assert_eq!(caller.get("fleet").await.is(200)["items"][0]["target"], target);
    assert_eq!(items(&caller.get(&format!("instances?target={target}")).await.is(200)["items"]).len(), 3);
    assert_eq!(caller.post("plan", Request::group()).await.is(200)["items"][0]["kind"], "unchanged");
}

#[tokio::test]
async fn a_second_ctrl_c_ends_a_command_whose_server_has_gone_silent() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (world, url) = (World::new().await, format!("http://{}", silent.local_addr().unwrap()));
    let wait = world.remote(&url, &["wait", &id("web"), "--request-id", "roll"]).spawn();
    let _following = patiently("a look", silent.accept()).await;
    wait.signal(Signal::INT);
    let _last_look = patiently("the last look", silent.accept()).await;
    wait.stop(Signal::INT).await.exits(1).says(&["interrupted", &format!("rollset wait '{}'", id("web"))]);
}
