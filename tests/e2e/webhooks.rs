//! The drain webhook and the notification webhook.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::common::{
    Request, SCOPE, Store, World, assert_mentions, closed_port, id, image, items, listen, text, until,
};

#[derive(Clone)]
struct Post {
    time: Timestamp,
    body: Value,
    answer: u16,
    has_credential: bool,
}

struct Hook {
    url: String,
    posts: Arc<Mutex<Vec<Post>>>,
}

impl Hook {
    /// `answer` is given the posts so far, and the body of this one.
    async fn start(answer: fn(&[Post], &Value) -> u16) -> Self {
        let posts = Arc::<Mutex<Vec<Post>>>::default();
        let kept = Arc::clone(&posts);
        let receive = async move |headers: HeaderMap, Json(body): Json<Value>| {
            let mut posts = kept.lock().unwrap();
            let answer = answer(&posts, &body);
            posts.push(Post {
                time: Timestamp::now(),
                body,
                answer,
                has_credential: headers.contains_key("authorization"),
            });
            StatusCode::from_u16(answer).unwrap()
        };
        let url = listen(Router::new().route("/hook", axum::routing::post(receive))).await + "/hook";
        Self { url, posts }
    }

    fn posts(&self) -> Vec<Post> {
        let posts = self.posts.lock().unwrap().clone();
        assert!(!posts.iter().any(|post| post.has_credential), "a token went to a hook");
        posts
    }
}

#[tokio::test]
async fn no_instance_is_touched_before_the_drain_hook_has_let_it_go() {
    let world = World::new().await;
    world.given(Request::web()).await;
    let hook = Hook::start(|posts, body| {
        [503, 202, 200][posts.iter().filter(|post| post.body == *body).count().min(2)]
    })
    .await;
    world.apply(Request::web().image("2.0.0").with("rollout.drain.url", &hook.url)).await.exits(0);
    world.assert_rolled_once_to("2.0.0");

    let posts = hook.posts();
    assert!(posts.iter().all(|post| post.body["target"] == id("web")));
    for call in world.truth("web").disruptions {
        for instance in call.instances {
            let let_go =
                |post: &Post| post.body["instance"]["id"] == instance.instance_id && post.answer == 200;
            assert!(posts.iter().any(|post| let_go(post) && post.time <= call.time), "{instance:?}");
        }
    }
}

#[tokio::test]
async fn a_drain_that_runs_out_of_time_goes_as_its_policy_says() {
    let hook = Hook::start(|_, _| 202).await;
    // A run that skips every instance has left the change in the model untried.
    let cases = [("halt", "halted", 0, 0), ("skip", "halted", 3, 0), ("proceed", "succeeded", 0, 1)];
    futures::future::join_all(cases.map(async |(policy, state, skipped, reimages)| {
        let world = World::new().await;
        world.given(Request::web()).await;
        let drain = json!({ "url": hook.url, "timeout": "100ms", "on_timeout": policy });
        let run = world.apply(Request::web().image("2.0.0").with("rollout.drain", drain)).await.json()["run"]
            .take();
        assert_eq!((text(&run["state"]), &run["instances"]["skipped"]), (state, &json!(skipped)), "{policy}");
        assert_mentions(&run.to_string(), &["not drained"]);
        assert_eq!(world.each(|it| (it.updates, it.reimages)), [(reimages, reimages); 3], "{policy}");
    }))
    .await;
}

/// The states that the notification webhook has accepted, in order, without repeats.
fn states_heard(hook: &Hook) -> Vec<String> {
    let taken = hook.posts().into_iter().filter(|post| post.answer == 200);
    let mut states: Vec<_> = taken.map(|post| text(&post.body["run"]["state"]).to_owned()).collect();
    states.dedup();
    states
}

#[tokio::test]
async fn the_listener_gets_the_status_at_each_change_of_state() {
    let mut world = World::new().await;
    world.given(Request::web()).await;
    let hook = Hook::start(|_, _| 200).await;
    world.set("ROLLSET_NOTIFY_URL", &hook.url);
    world.apply(Request::web().image("2.0.0").with("rollout.require_approval", true)).await.exits(4);
    assert_eq!(states_heard(&hook), ["queued", "running", "awaiting_approval"]);
    let mut status = world.run(&["approve", "web", "--json"]).await.exits(0).json();
    status
        .as_object_mut()
        .unwrap()
        .retain(|key, _| !["health", "policy", "controls"].contains(&key.as_str()));
    world.assert_rolled_once_to("2.0.0");

    assert_eq!(states_heard(&hook), ["queued", "running", "awaiting_approval", "running", "succeeded"]);
    assert_eq!(hook.posts().pop().unwrap().body, status);
    let runs: BTreeSet<_> = hook.posts().iter().map(|post| post.body["run"]["id"].to_string()).collect();
    assert_eq!(runs.len(), 1);
}

#[tokio::test]
async fn a_command_that_drives_a_campaign_leaves_no_notice_unsent() {
    let mut world = World::new().await;
    world.given(Request::web()).await;
    let hook = Hook::start(|_, _| 200).await;
    world.set("ROLLSET_NOTIFY_URL", &hook.url);
    world.run(&["roll", "--scope", SCOPE, "--image", &image("2.0.0")]).await.exits(0);
    assert_eq!(states_heard(&hook), ["queued", "running", "succeeded"]);
}

#[tokio::test]
async fn a_listener_that_refuses_at_first_still_hears_every_change() {
    let mut world = World::new().await;
    let hook = Hook::start(|posts, _| if posts.is_empty() { 503 } else { 200 }).await;
    world.set("ROLLSET_NOTIFY_URL", &hook.url);
    let handler = world.serve().await;
    handler.deploy("create", Request::web()).await;
    until("the last notice", async || states_heard(&hook).iter().any(|state| state == "succeeded")).await;
    assert_eq!(states_heard(&hook), ["queued", "running", "succeeded"]);
    assert_eq!(world.versions(), ["1.0.0"; 3]);
}

#[tokio::test]
async fn a_dead_listener_does_not_stall_a_run() {
    // One port is held and refuses connections. The other takes them and never answers.
    let closed = closed_port();
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    futures::future::join_all([closed.local_addr(), silent.local_addr()].map(async |address| {
        let mut world = World::new().await;
        world.given(Request::web()).await;
        world.set("ROLLSET_NOTIFY_URL", format!("http://{}/hook", address.unwrap()));
        world.apply(Request::web().image("2.0.0")).await.exits(0);
        world.assert_rolled_once_to("2.0.0");
    }))
    .await;
}

impl World {
    /// Deletes every document that has a time to live, as Cosmos DB will and its emulator does not. Returns the
    /// ids of those, and of the rest.
    async fn let_history_expire(&self) -> (Vec<String>, Vec<String>) {
        let send = async |method, path: &str| self.call_cosmos(method, path, "web", None).await;
        let feed: Value = send(reqwest::Method::GET, "").await.json().await.unwrap();
        let (mut expired, mut kept) = (Vec::new(), Vec::new());
        for document in items(&feed["Documents"]) {
            let id = text(&document["id"]).to_owned();
            if let Some(ttl) = document.get("ttl") {
                assert_eq!(ttl, 30 * 86_400);
                send(reqwest::Method::DELETE, &format!("/{id}")).await;
                expired.push(id);
            } else {
                kept.push(id);
            }
        }
        (expired, kept)
    }
}

#[tokio::test]
async fn history_expires_and_takes_nothing_that_a_listener_or_a_rollback_needs() {
    let is_row = |id: &String| id.starts_with("item.history-");
    let mut world = World::on(Store::Cosmos).await;
    world.set("ROLLSET_HISTORY_RETENTION", "30d");
    let deaf = Hook::start(|_, _| 503).await;
    world.feed("apply", Request::web()).env("ROLLSET_NOTIFY_URL", &deaf.url).run().await.exits(0);
    let (expired, kept) = world.let_history_expire().await;
    assert!(!expired.is_empty() && expired.iter().all(is_row), "{expired:?}");
    assert_eq!(kept.iter().filter(|id| is_row(id)).count(), 3, "one for each change of state");

    // With no notification webhook every row expires, and leaves a gap in the outbox.
    world.given(Request::web().image("2.0.0")).await;
    let (expired, still_kept) = world.let_history_expire().await;
    assert!(expired.iter().all(is_row), "{expired:?}");
    assert_eq!(still_kept.iter().filter(|id| is_row(id)).count(), 3);

    let hook = Hook::start(|_, _| 200).await;
    world.set("ROLLSET_NOTIFY_URL", &hook.url);
    let _handler = world.serve().await;
    world.run(&["rollback", "web", "--yes"]).await.exits(0);
    assert_eq!(world.versions(), ["1.0.0"; 3]);
    until("the notices on both sides of the gap", async || hook.posts().len() >= 6).await;
    assert_eq!(hook.posts()[2].body["run"]["state"], "succeeded");
    assert_eq!(hook.posts()[3].body["run"]["action"], "rollback");
}
