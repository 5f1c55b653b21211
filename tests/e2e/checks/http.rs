//! `http` checks, and redirects. A simulated instance has no reachable address, so its address goes in the query.

use axum::Router;
use axum::response::Redirect;
use serde_json::json;

use super::{assert_stopped_at_the_canary, check_states, roll, with_web};
use crate::common::{Hook, listen};

#[tokio::test]
async fn each_instance_is_asked_by_its_address_until_it_is_ready() {
    let world = with_web().await;
    let hook = Hook::start(|get, earlier| {
        let tries = earlier.iter().filter(|it| it.uri == get.uri).count();
        let (status, body) = [(503, "ready"), (200, "starting"), (200, "it is ready")][tries.min(2)];
        (status, body.to_owned())
    })
    .await;
    let url = format!("{}/ready?ip={{private_ip}}&host={{computer_name}}", hook.url);
    let http = json!({ "url": url, "contains": "ready" });
    roll(&world, json!({ "name": "ready", "when": "after_instance", "http": http })).await.exits(0);
    world.assert_rolled_once_to("2.0.0");

    let gets = hook.received();
    let own = world.each(|it| format!("/ready?ip={}&host={}", it.private_address, it.computer_name));
    let tries = |uri: &String| gets.iter().filter(|get| get.method == "GET" && get.uri == *uri).count();
    assert_eq!(own.iter().map(tries).collect::<Vec<_>>(), [3; 3], "{gets:#?}");
}

#[tokio::test]
async fn an_instance_that_never_answers_as_it_should_has_failed() {
    let world = with_web().await;
    let hook = Hook::passing().await;
    let http = json!({ "url": format!("{}/?ip={{private_ip}}", hook.url), "status": 204 });
    let check = json!({ "name": "ready", "when": "after_instance", "http": http, "timeout": "300ms" });
    roll(&world, check).await.exits(1).prints(&["200, where 204 passes"]);
    assert_stopped_at_the_canary(&world);
    assert_eq!(check_states(&world, "web").await, ["failed"]);
}

#[tokio::test]
async fn no_kind_of_check_follows_a_redirect() {
    let elsewhere = Hook::passing().await;
    let redirect = Redirect::temporary(&elsewhere.url);
    let url = listen(Router::new().fallback(move || std::future::ready(redirect.clone()))).await;
    for mut check in [
        json!({ "webhook": { "url": url } }),
        json!({ "http": { "url": url } }),
        json!({ "prometheus": { "url": url, "query": "up" }, "min": 1 }),
    ] {
        let world = with_web().await;
        (check["name"], check["when"], check["timeout"]) =
            (json!("moved"), json!("before_run"), json!("300ms"));
        roll(&world, check).await.exits(1).prints(&["307"]);
        assert_eq!((elsewhere.received().len(), world.writes().len()), (0, 0));
    }
}
