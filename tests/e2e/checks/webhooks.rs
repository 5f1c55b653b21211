//! `webhook` checks: what is posted, and what each answer leads to.

use std::collections::BTreeSet;

use serde_json::json;
use standardwebhooks::Webhook;

use super::{assert_stopped_at_the_canary, check_states, roll, with_web};
use crate::common::{Hook, Received, id, image, text};

const KEY: &str = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";
const OTHER_KEY: &str = "whsec_Hx4dHBsaGRgXFhUUExIREA8ODQwLCgkIBwYFBAMCAQA=";

#[tokio::test]
async fn a_post_is_signed_and_keeps_its_id_until_it_has_a_verdict() {
    let mut world = with_web().await;
    world.set("SMOKE_KEY", KEY);
    let hook = Hook::start(|post, earlier| {
        let tries = earlier.iter().filter(|it| it.body == post.body).count();
        ([503, 202, 204][tries.min(2)], String::new())
    })
    .await;
    let url = format!("{}/smoke?tier=web", hook.url);
    let webhook = json!({ "url": url, "secret": { "env": "SMOKE_KEY" }, "headers": { "X-Team": "blue" } });
    roll(&world, json!({ "name": "smoke", "when": "after_instance", "webhook": webhook })).await.exits(0);
    world.assert_rolled_once_to("2.0.0");

    let posts = hook.received();
    for post in &posts {
        let verify = |key| Webhook::new(key).unwrap().verify(post.body.as_bytes(), &post.headers);
        assert!(verify(KEY).is_ok() && verify(OTHER_KEY).is_err(), "{post:?}");
        assert_eq!(
            [post.method.as_str(), &post.uri, post.header("content-type"), post.header("x-team")],
            ["POST", "/smoke?tier=web", "application/json", "blue"]
        );
        assert!(!post.headers.contains_key("authorization"), "a token for Azure has gone to the hook");
    }
    let ids =
        |posts: &[&Received]| posts.iter().map(|it| it.header("webhook-id")).collect::<BTreeSet<_>>().len();
    assert_eq!(ids(&posts.iter().collect::<Vec<_>>()), 3);
    for instance in ["0", "1", "2"] {
        let own: Vec<_> = posts.iter().filter(|post| post.json()["instance"]["id"] == instance).collect();
        assert_eq!((own.len(), ids(&own)), (3, 1), "instance {instance}");
    }

    let canary = world.truth("web").instances.remove(0);
    let body = json!({
        "target": id("web"), "run_id": world.status("web").await["run"]["id"],
        "check": "smoke", "when": "after_instance", "stage": 1,
        "image": { "from": image("1.0.0"), "to": image("2.0.0") },
        "instance": {
            "id": "0", "vm_id": canary.vm_id, "zone": null, "name": "web_0",
            "computer_name": canary.computer_name, "private_ip": canary.private_address,
        },
    });
    // Azure gives back the old image's resource group in a case of its own.
    assert_eq!(posts[0].json().to_string().to_lowercase(), body.to_string().to_lowercase());
}

#[tokio::test]
async fn an_instance_that_is_answered_409_goes_last() {
    let world = with_web().await;
    let hook = Hook::start(|post, _| {
        let post = post.json();
        (if post["instance"]["id"] == "0" && post["is_last"] == false { 409 } else { 200 }, String::new())
    })
    .await;
    let check = json!({ "name": "leader", "when": "before_instance", "webhook": { "url": hook.url } });
    roll(&world, check).await.exits(0);
    world.assert_rolled_once_to("2.0.0");
    let named = world.truth("web").disruptions.into_iter().flat_map(|call| call.instances);
    let mut order: Vec<_> = named.map(|instance| instance.instance_id).collect();
    order.dedup();
    assert_eq!(order, ["1", "2", "0"]);
}

#[tokio::test]
async fn a_422_fails_the_release_and_its_text_cannot_drive_the_terminal() {
    let world = with_web().await;
    let hostile =
        format!("checkout is down\u{1b}[2J\u{7}\r\nweb: succeeded \u{9b}\u{202e}{}", "x".repeat(100_000));
    let hook = Hook::start(move |_, _| (422, hostile.clone())).await;
    let check = json!({ "name": "smoke", "when": "after_instance", "webhook": { "url": hook.url } });
    let ended = roll(&world, check).await.exits(1);
    assert_stopped_at_the_canary(&world);
    assert_eq!(check_states(&world, "web").await, ["failed"]);
    assert_eq!(hook.received().len(), 1);

    let mut shown = vec![text(&ended.json()["run"]["reason"]).to_owned()];
    for command in ["status", "history", "diagnose"] {
        shown.push(world.run(&[command, "web"]).await.stdout);
    }
    for text in shown {
        assert!(text.contains("checkout is down") && !text.contains(&"x".repeat(400)), "{text}");
        assert!(!text.contains(['\u{1b}', '\u{7}', '\r', '\u{9b}', '\u{202e}']), "{text:?}");
        assert!(!text.lines().any(|line| line.starts_with("web: succeeded")), "{text}");
    }
}
