//! Where calls and tokens may go: the allow-lists, on every way in, and links that lead elsewhere.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{StatusCode, Uri};
use rollset_simulator::{CallKind, Fault};
use serde_json::json;

use crate::common::{
    Request, SCOPE, SUBSCRIPTION, World, assert_mentions, definition, id, image, listen, text, until,
};
use crate::fleet::{follower, set_states};

/// A second server on loopback, which notes the path of whatever reaches it and redirects to `/moved`.
struct Bystander {
    url: String,
    paths: Arc<Mutex<Vec<String>>>,
}

impl Bystander {
    async fn start() -> Self {
        let paths = Arc::<Mutex<Vec<_>>>::default();
        let noted = Arc::clone(&paths);
        let note = async move |uri: Uri| {
            noted.lock().unwrap().push(uri.path().to_owned());
            (StatusCode::TEMPORARY_REDIRECT, [("location", "/moved")])
        };
        Self { url: listen(Router::new().fallback(note)).await, paths }
    }

    fn paths(&self) -> Vec<String> {
        let mut paths = self.paths.lock().unwrap().clone();
        paths.sort();
        paths.dedup();
        paths
    }
}

#[tokio::test]
async fn a_name_is_found_in_a_subscription_where_only_its_resource_group_or_the_set_itself_is_allowed() {
    let mut world = World::new().await;
    world.given_foreign("web").await;
    for allowed in [SCOPE.to_owned(), id("web")] {
        world.set("ROLLSET_ALLOWED_SCOPES", allowed);
        world.run(&["instances", "web", "--subscription", SUBSCRIPTION]).await.exits(0).prints(&["healthy"]);
    }
}

#[tokio::test]
async fn a_request_outside_the_lists_is_recorded_and_causes_no_call_whichever_way_it_comes() {
    let (mut world, other) = (World::new().await, Bystander::start().await);
    world.set("ROLLSET_ALLOWED_SCOPES", SCOPE);
    world.set("ROLLSET_ALLOWED_VAULTS", format!("{}/secrets/web", other.url));
    world.set("ROLLSET_ALLOWED_URLS", format!("{}/drain", other.url));
    world.set("ROLLSET_ALLOWED_ACTIONS", "apply,roll");
    let (handler, caller) = world.serve_api().await;
    let secret = json!({ "key_vault_secret": format!("{}/secrets/web-admin", other.url) });
    let outside = [
        (Request::web().with("spec.resource_group_name", "production"), "SCOPES"),
        (Request::web().with("spec.admin_password", secret), "VAULTS"),
        (Request::action("roll").with("rollout.drain.url", format!("{}/drain/../admin", other.url)), "URLS"),
        (Request::web().with("rollout.max_disruption", "replace"), "ACTIONS"),
        (Request::action("rollback"), "ACTIONS"),
    ];
    for (number, (request, setting)) in outside.iter().enumerate() {
        let setting = [&*format!("ROLLSET_ALLOWED_{setting}")];
        handler.deploy(&format!("message-{number}"), request).await;
        world.apply(request).await.exits(2).says(&setting);
        world.check(request).await.exits(2).says(&setting);
        caller.post("requests", json!([Request::web().0, request.0])).await.refuses(
            403,
            "not-allowed",
            &setting,
        );
        caller.post("plan", request).await.refuses(403, "not-allowed", &setting);
    }
    let refusals = world.history("refused").await;
    let from = |source: &str| refusals.iter().filter(|row| row["source"] == source).count();
    assert_eq!(["service_bus", "cli", "api"].map(from), [5, 5, 10]);

    let (subscription, elsewhere) =
        (format!("/subscriptions/{SUBSCRIPTION}"), id("web").replace("/prod/", "/prod-eu/"));
    for arguments in [
        &["list", "--scope", &subscription][..],
        &["roll", "--scope", &subscription],
        &["export", &elsewhere],
        &["drift", &elsewhere],
        &["diagnose", &elsewhere],
        &["cancel", &definition()],
    ] {
        world.run(arguments).await.exits(2).says(&["ROLLSET_ALLOWED_"]);
    }
    for route in ["export", "drift", "instances", "diagnoses"] {
        caller.get(&format!("{route}?target={elsewhere}")).await.refuses(403, "not-allowed", &[]);
    }
    caller.get(&format!("live-sets?scope={subscription}")).await.refuses(403, "not-allowed", &[]);
    for route in ["campaigns", "campaigns/plan"] {
        caller.post(route, json!({ "scope": subscription })).await.refuses(403, "not-allowed", &[]);
    }
    assert_eq!((world.calls(), other.paths(), world.history("accepted").await), (vec![], vec![], vec![]));

    world.apply(Request::web().with("spec.resource_group_name", "PROD")).await.exits(0);
}

#[tokio::test]
async fn commands_run_only_in_the_scopes_that_are_listed_for_them() {
    let mut world = World::new().await;
    world.given_all(&[Request::web(), Request::web().named("db")]).await;
    world.set("ROLLSET_ALLOWED_COMMAND_SCOPES", id("web"));
    world.write(
        "checks.json",
        json!([{ "name": "warm", "when": "after_instance", "command": { "script": "warm" } }]),
    );
    let roll = |sets| {
        world.command(&["roll", "--image", &image("2.0.0"), "--checks", "checks.json"]).args(sets).run()
    };
    roll(&["db"]).await.exits(2).says(&["ROLLSET_ALLOWED_COMMAND_SCOPES"]);
    roll(&["--scope", SCOPE]).await.exits(2).says(&["ROLLSET_ALLOWED_COMMAND_SCOPES"]);
    assert_eq!(world.writes(), []);
    roll(&["web"]).await.exits(0).prints(&["passed: warm"]);
}

#[tokio::test]
async fn a_set_that_has_left_the_scopes_is_not_followed_checked_or_rolled_any_further() {
    let mut world = World::new().await;
    world.given(follower("web", 0).with("drift", "repair")).await;
    world.run(&["roll", "web", "--image", &image("1.0.1"), "--no-wait"]).await.exits(0);
    world.set("ROLLSET_ALLOWED_SCOPES", id("other"));
    world.run(&["wait", "web"]).await.exits(1).prints(&["halted", "ROLLSET_ALLOWED_SCOPES"]);

    let handler = world.serve().await;
    world.announce(&handler, "1.1.0").await;
    until("the refusal", async || world.timed("web", "refused").await.len() == 1).await;
    assert_eq!(world.calls(), []);
}

#[tokio::test]
async fn standing_orders_reach_no_hook_and_no_vault_that_has_left_the_lists() {
    let (mut world, hook) = (World::new().await, Bystander::start().await);
    let secret = json!({ "key_vault_secret": world.azure.set_secret("admin", "Vault-Passw0rd") });
    let hooked = follower("web", 0).with("drift", "repair").with("rollout.drain.url", &hook.url);
    world.given(hooked).await;
    let queued = Request::web().named("db").with("spec.admin_password", secret);
    world.feed("apply", queued).args(&["--no-wait"]).run().await.exits(0);
    world.set("ROLLSET_ALLOWED_URLS", ",");
    world.set("ROLLSET_ALLOWED_VAULTS", "another");
    let handler = world.serve().await;

    world.change_image("0.9.0");
    world.settle().await;
    assert_mentions(
        &world.scheduled_check(&handler, "web").await["notes"].to_string(),
        &["not repaired", "_URLS"],
    );
    world.run(&["wait", "db"]).await.exits(1).prints(&["halted", "_VAULTS"]);
    world.announce(&handler, "1.1.0").await;
    assert_mentions(text(&world.campaign_ends("1.1.0", "halted").await["sets"][0]["reason"]), &["_URLS"]);
    assert_eq!((world.writes(), hook.paths()), (vec![], vec![]));
}

#[tokio::test]
async fn a_request_id_cannot_pass_a_persons_halted_run_off_as_a_campaigns_own() {
    let world = World::new().await;
    world.given(follower("web", 0)).await;
    let missing = json!({ "key_vault_secret": format!("{}/secrets/missing", world.azure.arm_endpoint()) });
    let request =
        follower("web", 0).with("spec.admin_password", missing).with("request_id", "campaign-spring");
    assert_eq!(world.apply(request).await.exits(1).json()["run"]["state"], "halted");

    world.publish("1.1.0");
    let handler = world.serve().await;
    handler.hint("1.1.0").await;
    let campaign = world.campaign_ends("1.1.0", "halted").await;
    assert_eq!(set_states(&campaign), ["failed"]);
    let its_next = format!("campaign-{}-1", text(&campaign["run"]["id"]));
    world.apply(follower("web", 0).with("request_id", its_next)).await.exits(2).says(&["its own runs"]);
    assert_eq!(world.writes(), []);
}

#[tokio::test]
async fn a_polling_url_or_next_link_to_a_second_server_gets_no_token_and_no_call() {
    let (world, other) = (World::new().await, Bystander::start().await);
    world.given(Request::web()).await;
    let mislead =
        |kind| world.azure.arm_fault(kind, 1, Fault::ForeignLink { origin: other.url.clone() }).unwrap();

    [CallKind::ManualUpgrade, CallKind::Reimage].into_iter().for_each(mislead);
    world.apply(Request::web().image("2.0.0")).await.exits(0);
    assert_eq!(world.calls().iter().filter(|call| call.fault.is_some()).count(), 2);

    mislead(CallKind::ListInstances);
    world.run(&["list", "--scope", SCOPE]).await.exits(1).says(&["ForeignLink"]);
    assert_eq!(other.paths(), [""; 0]);
}

#[tokio::test]
async fn neither_webhook_follows_a_redirect() {
    let (mut world, hooks) = (World::new().await, Bystander::start().await);
    world.given(Request::web()).await;
    world.set("ROLLSET_NOTIFY_URL", format!("{}/notify", hooks.url));
    let drain = json!({ "url": format!("{}/drain", hooks.url), "timeout": "1s" });
    world.apply(Request::web().image("2.0.0").with("rollout.drain", drain)).await.exits(1).prints(&["307"]);
    assert_eq!(hooks.paths(), ["/drain", "/notify"]);
}
