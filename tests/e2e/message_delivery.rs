//! What Service Bus does to messages: copies, losses and reordering.

use std::collections::BTreeSet;

use rollset_simulator::{CallKind, Moment, Sent};
use serde_json::{Value, json};

use crate::common::{
    Handler, Request, Store, World, assert_mentions, id, invocation, items, patiently, text, until,
};

#[tokio::test]
async fn fifty_copies_over_two_handlers_make_one_run() {
    let world = World::on(Store::Hosted).await;
    world.azure.with_broker(|broker, _| broker.set_duplicate_detection(false));
    let host = world.host(2).await;
    for (message_id, request) in [("create", Request::web()), ("roll", Request::web().image("2.0.0"))] {
        world.settle().await;
        (0..50).for_each(|_| world.send(message_id, &request));
        world.drain().await;
        world.wait(message_id).await.exits(0);
        assert_eq!(world.write_kinds().iter().filter(|kind| **kind == CallKind::PutSet).count(), 1);
    }
    world.assert_rolled_once_to("2.0.0");
    assert_eq!(world.history("accepted").await.len(), 2);
    assert_eq!(world.history("refused").await, [] as [Value; 0]);

    let deliveries: Vec<_> = host.invocations().into_iter().filter(|it| it.function == "deploy").collect();
    assert_eq!(deliveries.iter().filter(|delivery| !delivery.failed()).count(), 100);
    assert_eq!(deliveries.iter().map(|delivery| delivery.pid).collect::<BTreeSet<_>>().len(), 2);
}

#[tokio::test]
async fn the_sweep_finishes_a_run_whose_every_wake_up_is_lost() {
    let mut world = World::on(Store::Cosmos).await;
    world.given(Request::web()).await;
    world.set("ROLLSET_SERVICEBUS_ENDPOINT", world.azure.arm_endpoint().to_owned());
    let handler = world.serve().await;
    let sent = || -> Vec<Sent> { world.azure.with_broker(|broker, _| broker.sent().to_vec()) };

    // No host is receiving, so a wake-up arrives only if the test delivers it: and that is the sweep's alone.
    handler.deploy("roll", Request::web().image("2.0.0").with("rollout.canary", 0)).await;
    let mut swept = 0;
    until("the run to end", async || {
        let before = sent().len();
        handler.invoke("sweep", "{}").await;
        let wake_ups = sent().split_off(before);
        for Sent { message, .. } in &wake_ups {
            handler.invoke("step", invocation(message.id.as_ref().unwrap(), &message.body)).await;
        }
        swept += wake_ups.len();
        !wake_ups.is_empty() && world.status("web").await["run"]["state"] == "succeeded"
    })
    .await;

    world.assert_rolled_once_to("2.0.0");
    assert!(swept > 1 && sent().len() >= 2 * swept, "each of {swept} sweeps stood in for a lost wake-up");
    let ids: BTreeSet<_> = sent().into_iter().map(|sent| sent.message.id).collect();
    assert_eq!(ids.len(), sent().len(), "duplicate detection would drop a reused id");
}

/// Delivers a request for `version` that joined the queue at `second` past some minute.
async fn deliver(handler: &Handler, version: &str, second: u32) {
    let mut body = invocation(version, Request::web().image(version).to_string().as_bytes());
    body["Metadata"]["EnqueuedTimeUtc"] = format!("2026-01-01T08:00:{second:02}").into();
    body["Metadata"]["SequenceNumber"] = second.to_string().into();
    handler.invoke("deploy", body).await;
}

/// The image version in each write of the model.
fn versions_written(world: &World) -> Vec<String> {
    let path = "/properties/virtualMachineProfile/storageProfile/imageReference/id";
    let version = |body: Value| Some(text(body.pointer(path)?).rsplit_once('/')?.1.to_owned());
    world.writes().into_iter().filter_map(|call| version(call.body?)).collect()
}

#[tokio::test]
async fn a_message_overtaken_by_a_later_one_is_superseded() {
    let world = World::new().await;
    let handler = world.serve().await;
    deliver(&handler, "2.0.0", 20).await;
    world.wait("2.0.0").await.exits(0);
    deliver(&handler, "1.0.0", 10).await;

    assert_eq!(world.wait("1.0.0").await.exits(1).json()["run"]["state"], "superseded");
    assert_eq!(versions_written(&world), ["2.0.0"]);
    assert_eq!(world.versions(), ["2.0.0"; 3]);
}

#[tokio::test]
async fn requests_wait_their_turn_in_the_order_of_their_sending() {
    let world = World::new().await;
    let handler = world.serve().await;
    let trap = world.azure.trap(CallKind::PutSet, 0, Moment::AfterEffect);
    deliver(&handler, "1.0.0", 10).await;
    patiently("the create", trap.sprung()).await;
    deliver(&handler, "3.0.0", 30).await;
    deliver(&handler, "2.0.0", 20).await;

    let status = world.status("web").await;
    let queued: Vec<_> =
        items(&status["queued"]).iter().map(|run| (text(&run["request_id"]), text(&run["state"]))).collect();
    assert_eq!(queued, [("2.0.0", "queued"), ("3.0.0", "queued")]);
    trap.release();

    world.wait("3.0.0").await.exits(0);
    assert_eq!(versions_written(&world), ["1.0.0", "2.0.0", "3.0.0"]);
    assert_eq!(world.versions(), ["3.0.0"; 3]);
    assert_eq!(world.reimages(), [2; 3]);
}

#[tokio::test]
async fn a_dead_letter_that_cannot_be_taken_in_holds_up_none_behind_it() {
    let world = World::on(Store::Hosted).await;
    let newer =
        json!({ "id": "checkpoint", "target": id("newer").to_lowercase(), "body": r#"{"version":99}"# });
    world.call_cosmos(reqwest::Method::POST, "", "newer", Some(newer)).await;
    for name in ["newer", "web"] {
        world.send(name, Request::web().named(name));
    }
    world.azure.with_broker(|broker, now| {
        while let Some(delivery) = broker.receive(now, "deployments") {
            broker.abandon(now, delivery.lock).unwrap();
        }
        assert_eq!(broker.dead_letters(now, "deployments").len(), 2);
    });

    let (status, reply) = world.serve().await.post("sweep", "{}").await;
    assert_eq!(status, 500);
    assert_mentions(&reply, &["use a newer rollset"]);
    assert_eq!(world.status("web").await["run"]["request_id"], "web");
}

#[tokio::test]
async fn each_request_of_a_message_for_one_set_has_an_id_of_its_own() {
    let world = World::new().await;
    let requests = [Request::web(), Request::web().named("api"), Request::web().named("WEB").image("2.0.0")];
    world.serve().await.deploy("job", json!(requests.map(|request| request.0))).await;
    let accepted = world.history("accepted").await;
    assert_eq!(accepted.iter().map(|row| &row["request_id"]).collect::<Vec<_>>(), ["job", "job", "job#2"]);
}
