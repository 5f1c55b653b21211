//! `serve`, as the Functions host sees it.

use base64::prelude::{BASE64_STANDARD, Engine};
use rollset_simulator::{CallKind, Moment};
use rustix::process::Signal;
use serde_json::json;

use crate::common::{Request, Store, World, assert_mentions, client, id, invocation, patiently, text, until};

#[tokio::test]
async fn a_request_is_read_however_the_host_encodes_it() {
    let quote = |text: &str| json!(text).to_string();
    let request = |name: &str| Request::web().named(name).with("spec.instances", 1);
    let plain = |name: &str| request(name).to_string();
    let yaml = |name: &str| {
        format!(
            "# a comment\ntype: {0}\nsubscription_id: {1}\nspec: {2}\n",
            request(name).0["type"],
            request(name).0["subscription_id"],
            request(name).0["spec"]
        )
    };
    let encodings = [
        ("object", request("object").0),
        ("plain", json!(plain("plain"))),
        ("quoted", json!(quote(&plain("quoted")))),
        ("twice", json!(quote(&quote(&plain("twice"))))),
        ("binary", json!(BASE64_STANDARD.encode(plain("binary")))),
        ("marked", json!(BASE64_STANDARD.encode(format!("\u{feff}{}", plain("marked"))))),
        ("batch", json!(json!([plain("batch")]).to_string())),
        ("list", json!(BASE64_STANDARD.encode(json!([request("list").0]).to_string()))),
        ("yaml", json!(BASE64_STANDARD.encode(yaml("yaml")))),
    ];
    let world = World::new().await;
    let handler = world.serve().await;
    for (name, data) in &encodings {
        handler
            .invoke(
                "deploy",
                json!({ "Data": { "message": data }, "Metadata": { "MessageId": quote(name) } }),
            )
            .await;
    }
    for (name, _) in &encodings {
        world.run(&["wait", name]).await.exits(0);
        assert_eq!(world.truth(name).instances.len(), 1);
    }
}

#[tokio::test]
async fn a_message_that_can_never_succeed_is_recorded_without_its_values_and_acknowledged() {
    const VALUE: &str = "Zq7-private";
    let messages = [
        ("type", Request::web().with("spec.instances", VALUE).to_string()),
        ("choice", Request::web().with("spec.os_disk.caching", VALUE).to_string()),
        ("env", Request::web().with("spec.admin_password", json!({ "env": "USER" })).to_string()),
        ("file", Request::web().with("spec.admin_password", json!({ "file": VALUE })).to_string()),
        ("syntax", format!("{{ \"spec\": [\"{VALUE}\" }}")),
        ("prose", format!("the password is {VALUE}")),
        ("empty", String::new()),
    ];
    let world = World::on(Store::Hosted).await;
    let host = world.host(1).await;
    for (message_id, body) in &messages {
        world.send(message_id, body);
    }
    world.drain().await;

    let refusals = world.history("refused").await;
    assert_eq!(refusals.len(), messages.len());
    let detail = |id: &str| text(&refusals.iter().find(|row| row["request_id"] == id).unwrap()["detail"]);
    for (message_id, body) in &messages {
        assert_mentions(detail(message_id), &[&format!("{} bytes", body.len())]);
    }
    assert_mentions(detail("type"), &["spec.instances"]);
    assert_mentions(detail("env"), &["spec.admin_password"]);
    for kept in [String::from_utf8_lossy(&world.azure.cosmos_traffic()).into_owned(), host.output()] {
        assert!(!kept.contains(VALUE) && !kept.contains("First-Passw0rd"));
    }
    assert_eq!(host.invocations().iter().filter(|it| it.function == "deploy").count(), messages.len());
    assert_eq!(world.calls(), []);
}

#[tokio::test]
async fn a_request_id_is_good_for_one_content() {
    let world = World::new().await;
    let handler = world.serve().await;
    let request = Request::web().with("request_id", "release-7");
    handler.deploy("first", &request).await;
    world.wait("release-7").await.exits(0);
    world.forget_calls();

    handler.deploy("same", &request).await;
    handler.deploy("other", request.clone().image("2.0.0")).await;
    world.apply(&request).await.exits(0).says(&["already here"]);
    world.apply(request.image("3.0.0")).await.exits(2).says(&["request_id"]);

    assert_eq!(world.history("accepted").await.len(), 1);
    assert_eq!(world.history("refused").await.len(), 2);
    // Of the two processes that stepped the run, the slower may still have been reading.
    assert_eq!(world.writes(), []);
}

#[tokio::test]
async fn only_the_hosts_invocations_are_taken() {
    let world = World::new().await;
    let handler = world.serve().await;
    assert_eq!(handler.post("deploy", "not an invocation").await.0, 400);
    assert_eq!(handler.post("unheard-of", "{}").await.0, 404);
    let body = invocation("page", Request::web().to_string().as_bytes());
    let from_a_page = client().post(format!("{}/deploy", handler.url)).header("origin", "http://localhost");
    assert_eq!(from_a_page.json(&body).send().await.unwrap().status(), 403);
    handler.invoke("step", invocation("stray", b"not a wake-up")).await;

    assert_eq!(world.run(&["history", "--json"]).await.exits(0).json(), json!([]));
    assert_eq!(world.calls(), []);
}

#[tokio::test]
async fn sigterm_lets_the_step_in_hand_end_and_a_successor_finishes_the_run() {
    let world = World::new().await;
    world.given(Request::web()).await;
    let mut handler = world.serve().await;
    let trap = world.azure.trap(CallKind::Reimage, 0, Moment::AfterEffect);
    handler.deploy("roll", Request::web().image("2.0.0")).await;
    handler.process.reach(&trap).await;
    handler.process.signal(Signal::TERM);
    handler.process.hear("stopping").await;
    trap.release();
    let ended = handler.process.end().await.exits(0);
    assert_eq!(ended.stdout, "");
    assert!(!ended.stderr.contains("stopping with work in hand"), "{ended}");

    let _successor = world.serve().await;
    until("the run to end", async || world.status("web").await["run"]["state"] == "succeeded").await;
    world.assert_rolled_once_to("2.0.0");
}

#[tokio::test]
async fn an_embedded_server_runs_what_is_submitted_and_logs_run_and_target() {
    let world = World::new().await;
    let handler = world.serve().await;
    let submitted = world.feed("submit", Request::web()).run().await.exits(0).json();
    // `status` makes no steps, so only the server can get the run to its end.
    until("the run to end", async || world.status("web").await["run"]["state"] == "succeeded").await;
    assert_eq!(world.versions(), ["1.0.0"; 3]);

    let log = handler.process.stop(Signal::TERM).await.exits(0).stderr.to_lowercase();
    let about_the_run: Vec<_> =
        log.lines().filter(|line| line.contains(text(&submitted["run_id"]))).collect();
    assert!(!about_the_run.is_empty(), "{log}");
    for line in about_the_run {
        assert_mentions(line, &[&id("web").to_lowercase()]);
    }
}

#[tokio::test]
async fn submit_hands_a_request_to_the_handlers_through_service_bus() {
    let world = World::on(Store::Hosted).await;
    let sent = || world.azure.with_broker(|broker, _| broker.pending("deployments"));
    world.feed("submit", Request::web()).args(&["--dry-run"]).run().await.exits(0);
    assert_eq!(sent(), 0);
    let submitted = world.feed("submit", Request::web()).run().await.exits(0).json();
    assert_eq!((sent(), world.calls().len()), (1, 0));

    let host = world.host(1).await;
    let status = world.wait(text(&submitted["request_id"])).await.exits(0).json();
    assert_eq!(status["run"]["id"], submitted["run_id"]);
    assert_eq!(world.versions(), ["1.0.0"; 3]);
    assert_eq!(world.history("accepted").await[0]["source"], "service_bus");
    assert!(patiently("the handler to stop", host.terminate_handler(0)).await.unwrap().success());
}

#[tokio::test]
async fn a_submit_that_fails_halfway_names_what_failed_and_what_was_sent() {
    let world = World::on(Store::Hosted).await;
    let large =
        Request::web().named("large").script("setup", json!({ "settings": { "a": "a".repeat(300_000) } }));
    let submit = world.feed("submit", json!([Request::web().with("request_id", "first").0, large.0]));
    submit.run().await.exits(1).says(&[
        "web is submitted, as request first",
        "cannot submit prod/large",
        "256 KB",
    ]);
    assert_eq!(world.azure.with_broker(|broker, _| broker.pending("deployments")), 1);
}

#[tokio::test]
async fn a_command_that_seals_for_the_function_app_with_a_key_of_its_own_is_refused() {
    let world = World::on(Store::Hosted).await;
    let apply = world.feed("apply", Request::web()).args(&["--no-wait"]).without("ROLLSET_SEALING_KEY");
    apply.run().await.exits(2).says(&["admin_password", "ROLLSET_SEALING_KEY", "--server"]);
}

#[tokio::test]
async fn submit_sends_no_secret_that_it_cannot_seal() {
    let world = World::on(Store::Hosted).await;
    let submit = |request: Request| world.feed("submit", request).without("ROLLSET_SEALING_KEY").run();
    let hooked = |url| Request::action("roll").with("rollout.drain.url", url);
    submit(Request::web()).await.exits(2).says(&[
        "admin_password",
        "ROLLSET_SEALING_KEY",
        "key_vault_secret",
    ]);
    for url in ["https://hooks.test/?code=key", "https://hooks.test/key"] {
        submit(hooked(url)).await.exits(2).says(&["rollout.drain.url"]);
    }
    assert_eq!(world.azure.with_broker(|broker, _| broker.pending("deployments")), 0);

    let in_vault = json!({ "key_vault_secret": world.azure.set_secret("admin", "Vault-Passw0rd") });
    submit(Request::web().with("spec.admin_password", in_vault)).await.exits(0);
    submit(hooked("https://hooks.test")).await.exits(0);
}

#[tokio::test]
async fn a_message_that_was_sealed_with_another_key_is_refused_on_the_record() {
    let world = World::on(Store::Hosted).await;
    let _host = world.host(1).await;
    let other_key = crate::common::KEY.replace('A', "B");
    world.feed("submit", Request::web()).env("ROLLSET_SEALING_KEY", other_key).run().await.exits(0);
    world.drain().await;
    assert_mentions(
        text(&world.history("refused").await[0]["detail"]),
        &["`submit` sealed it", "send it again"],
    );
}

#[tokio::test]
async fn a_server_on_cosmos_db_will_not_start_without_a_shared_key() {
    let world = World::on(Store::Hosted).await;
    let serve = world.command(&["serve", "--port", "0"]).without("ROLLSET_SEALING_KEY");
    serve.run().await.exits(2).says(&["ROLLSET_SEALING_KEY"]);
}
