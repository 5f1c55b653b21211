//! Leaving a run, and picking it up again.

use rollset_simulator::{CallKind, Moment};
use rustix::process::Signal;

use crate::common::{Request, Store, World, id, patiently, text, until};

#[tokio::test]
async fn no_wait_stores_the_request_and_wait_carries_it_out() {
    let world = World::new().await;
    let stored = world.feed("apply", Request::web()).args(&["--no-wait"]).run().await;
    let stored = stored.exits(0).says(&["rollset wait"]).json();
    assert_eq!(stored["run"]["state"], "queued");
    assert_eq!(world.calls(), []);

    let finished = world.run(&["wait", "web", "--json"]).await.exits(0).json();
    assert_eq!(finished["run"]["id"], stored["run"]["id"]);
    assert_eq!(world.versions(), ["1.0.0"; 3]);
}

#[tokio::test]
async fn a_time_out_exits_with_4_and_says_what_the_run_waits_for() {
    let world = World::new().await;
    world.given(Request::web()).await;
    let handler = world.serve().await;
    // The server is held between the canary's update and its reimage, with a claim that keeps followers off.
    let trap = world.azure.trap(CallKind::Reimage, 0, Moment::BeforeEffect);
    let request = Request::web().image("2.0.0");
    handler.deploy("roll", &request).await;
    patiently("the canary's update", trap.sprung()).await;

    for command in [world.feed("apply", &request), world.command(&["wait", "web", "--json"])] {
        let status =
            command.args(&["--timeout", "300ms"]).run().await.exits(4).says(&["rollset wait"]).json();
        assert_eq!((text(&status["run"]["state"]), text(&status["run"]["request_id"])), ("running", "roll"));
        assert_ne!(text(&status["run"]["waiting_for"]), "");
        text(&status["run"]["waiting_until"]).parse::<jiff::Timestamp>().unwrap();
    }
    trap.release();
    world.wait("roll").await.exits(0);
    world.assert_rolled_once_to("2.0.0");
}

#[tokio::test]
async fn ctrl_c_leaves_the_run_resumable_and_says_how() {
    let world = World::new().await;
    world.given(Request::web()).await;
    let trap = world.azure.trap(CallKind::Reimage, 0, Moment::AfterEffect);
    let mut apply = world.feed("apply", Request::web().image("2.0.0")).spawn();
    apply.reach(&trap).await;
    let left = apply.stop(Signal::INT).await.exits(4).says(&[&format!("rollset wait '{}'", id("web"))]);
    assert_eq!(left.json()["run"]["state"], "running");
    drop(trap);

    world.run(&["wait", &id("web")]).await.exits(0);
    world.assert_rolled_once_to("2.0.0");
}

#[tokio::test]
async fn two_applies_at_once_share_one_run() {
    for store in [Store::Sqlite, Store::Cosmos] {
        let world = World::on(store).await;
        world.given(Request::web()).await;
        // The run cannot end until both have asked for it.
        let trap = world.azure.trap(CallKind::Reimage, 0, Moment::AfterEffect);
        let [first, second] = [(); 2].map(|()| world.feed("apply", Request::web().image("2.0.0")).spawn());
        let said = || first.stderr() + &second.stderr();
        until("one to join the other", async || said().contains("already here")).await;
        trap.release();

        let (first, second) = (first.end().await.exits(0).json(), second.end().await.exits(0).json());
        assert_eq!(first["run"]["id"], second["run"]["id"]);
        world.assert_rolled_once_to("2.0.0");
    }
}

#[tokio::test]
async fn processes_that_find_no_store_agree_on_one_key_and_one_owner() {
    let world = World::new().await;
    let requests = ["a", "b", "c", "d"].map(|name| Request::web().named(name));
    for apply in requests.each_ref().map(|request| world.feed("apply", request).spawn()) {
        apply.end().await.exits(0);
    }
    let owners: Vec<_> =
        world.sets().iter().map(|set| text(&set.model["tags"]["rollset-owner"]).to_owned()).collect();
    assert_eq!(owners, [owners[0].as_str(); 4]);
    world.check(serde_json::json!(requests.map(|request| request.0))).await.exits(0);
}
