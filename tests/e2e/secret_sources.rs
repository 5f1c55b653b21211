//! Where secrets come from, and when a change in one is worth a reimage.

use rollset_simulator::{CallKind, Moment};
use serde_json::json;

use crate::common::{KEY, Request, World, assert_mentions, id, image, listen, text};

const NEW_KEY: &str = "ICEiIyQlJicoKSorLC0uLzAxMjM0NTY3ODk6Ozw9Pj8=";

fn passwords(world: &World) -> Vec<String> {
    world.each(|instance| instance.password.unwrap())
}

fn from_vault(url: &str) -> Request {
    Request::web().with("spec.admin_password", json!({ "key_vault_secret": url }))
}

#[tokio::test]
async fn a_lost_key_is_reported_and_an_apply_with_every_secret_mends_it_with_no_reimage() {
    let world = World::new().await;
    let request = Request::web().custom_data("first");
    world.given_all(&[request.clone(), Request::group()]).await;
    std::fs::remove_file(world.state_dir().join("sealing.key")).unwrap();

    world.run(&["status"]).await.exits(0).says(&["sealing.key is missing", "rollset doctor"]);
    world.run(&["doctor"]).await.exits(1).prints(&[
        "FAILED  sealing key",
        "2 of the sets",
        &id("web"),
        "`apply`",
    ]);

    let changed = request.custom_data("second");
    for request in [&changed, &Request::group()] {
        world.apply(request).await.exits(0).prints(&["admin_password", "cannot be compared"]);
        world.check(request).await.exits(0);
    }
    world.run(&["doctor"]).await.exits(0);
    assert_eq!((world.write_kinds(), world.reimages()), (vec![CallKind::PutSet], vec![0; 3]));

    world.run(&["roll", "web", "--reimage", "always", "--yes"]).await.exits(0);
    assert_eq!(world.each(|instance| instance.custom_data.unwrap()), ["second"; 3]);
}

#[tokio::test]
async fn a_drain_hook_whose_key_is_lost_works_again_once_it_is_configured() {
    let world = World::new().await;
    world.given_foreign("web").await;
    let hook = listen(axum::Router::new().route("/key", axum::routing::post(""))).await + "/key";
    world.run(&["roll", &id("web"), "--image", &image("2.0.0"), "--drain-url", &hook]).await.exits(0);
    std::fs::remove_file(world.state_dir().join("sealing.key")).unwrap();

    world.run(&["doctor"]).await.exits(1).prints(&[&id("web"), "`configure`"]);
    world.run(&["rollback", "web"]).await.exits(1).prints(&["asking a check", "`configure`"]);
    world.run(&["configure", "web", "--drain-url", &hook]).await.exits(0);
    world.run(&["doctor"]).await.exits(0);
    world.run(&["resume", "web"]).await.exits(0);
    assert_eq!(world.versions(), ["1.0.0"; 3]);
}

#[tokio::test]
async fn the_export_of_an_applied_set_keeps_its_secrets() {
    let mut world = World::new().await;
    let settings = json!({ "commandToExecute": "true" });
    let request = Request::web().with("spec.admin_password", "Supplied-Passw0rd").custom_data("supplied");
    world.given(request.script("setup", json!({ "protected_settings": settings }))).await;
    let exported = world.run(&["export", "web"]).await.exits(0).stdout;
    world.supply_secrets(&exported);
    world.check(exported).await.exits(0);
}

#[tokio::test]
async fn a_run_whose_secrets_need_a_missing_key_halts_until_it_has_it() {
    let mut world = World::new().await;
    world.set("ROLLSET_SEALING_KEY", KEY);
    world.feed("apply", Request::web()).args(&["--no-wait"]).run().await.exits(0);

    world.set("ROLLSET_SEALING_KEY", NEW_KEY);
    let run = world.run(&["wait", "web", "--json"]).await.exits(1).json()["run"].take();
    assert_eq!((text(&run["state"]), world.writes()), ("halted", vec![]));
    assert_mentions(text(&run["reason"]), &["ROLLSET_SEALING_KEY"]);

    world.set("ROLLSET_SEALING_KEY", format!("{NEW_KEY},{KEY}"));
    world.run(&["resume", "web"]).await.exits(0);
}

#[tokio::test]
async fn a_key_is_rotated_and_retired_with_no_reimage() {
    let mut world = World::new().await;
    let request = Request::web().custom_data("same");
    world.set("ROLLSET_SEALING_KEY", KEY);
    world.given(&request).await;
    for keys in [format!("{NEW_KEY},{KEY}"), NEW_KEY.to_owned()] {
        world.set("ROLLSET_SEALING_KEY", keys);
        world.check(&request).await.exits(0);
        world.apply(&request).await.exits(0);
    }
    assert_eq!(world.writes(), []);

    world.apply(request.custom_data("new")).await.exits(0);
    world.assert_rolled_once();
}

#[tokio::test]
async fn a_new_key_erases_no_disk_of_the_instances_that_a_rollback_left_alone() {
    for keys in [format!("{NEW_KEY},{KEY}"), NEW_KEY.to_owned()] {
        let mut world = World::new().await;
        let request = Request::web().custom_data("same").with("rollout.require_approval", true);
        world.set("ROLLSET_SEALING_KEY", KEY);
        world.given(&request).await;
        world.apply(request.clone().image("2.0.0")).await.exits(4);
        world.run(&["rollback", "web"]).await.exits(0);
        let reimages = world.reimages();

        world.set("ROLLSET_SEALING_KEY", keys);
        world.apply(&request).await.exits(0);
        assert_eq!(world.reimages(), reimages);
    }
}

#[tokio::test]
async fn a_rollback_after_a_rotation_touches_only_the_instances_that_had_changed() {
    let mut world = World::new().await;
    let request = Request::web().custom_data("first").with("rollout.require_approval", true);
    world.set("ROLLSET_SEALING_KEY", KEY);
    world.given(&request).await;
    world.apply(request.custom_data("second")).await.exits(4);

    world.set("ROLLSET_SEALING_KEY", format!("{NEW_KEY},{KEY}"));
    world.run(&["rollback", "web"]).await.exits(0);
    assert_eq!(world.reimages().iter().sum::<u32>(), 2);
    assert_eq!(world.each(|instance| instance.custom_data.unwrap()), ["first"; 3]);
}

#[tokio::test]
async fn a_new_version_in_key_vault_rolls_only_if_its_value_is_new() {
    let world = World::new().await;
    let request = from_vault(&world.azure.set_secret("admin", "Vault-Passw0rd-1"));
    world.given(&request).await;
    assert_eq!(passwords(&world), ["Vault-Passw0rd-1"; 3]);

    world.azure.set_secret("admin", "Vault-Passw0rd-1");
    world.apply(&request).await.exits(0);
    world.apply(Request::web().with("spec.admin_password", "Vault-Passw0rd-1")).await.exits(0);
    assert_eq!(world.writes(), []);

    world.azure.set_secret("admin", "Vault-Passw0rd-2");
    assert_eq!(world.check(&request).await.exits(3).json()["changes"][0]["field"], "admin_password");
    world.apply(&request).await.exits(0);
    assert_eq!(passwords(&world), ["Vault-Passw0rd-2"; 3]);
    world.assert_rolled_once();
}

#[tokio::test]
async fn a_run_keeps_the_version_that_it_planned_with() {
    let world = World::new().await;
    let request = from_vault(&world.azure.set_secret("admin", "Vault-Passw0rd-1"));
    world.given(&request).await;
    world.azure.set_secret("admin", "Vault-Passw0rd-2");
    // The write fails with the secret already read, so the process that picks the run up reads it again.
    let trap = world.azure.trap(CallKind::PutSet, 0, Moment::BeforeEffect);
    world.feed("apply", &request).killed_in(&trap).await;
    drop(trap);
    world.azure.set_secret("admin", "Vault-Passw0rd-3");

    world.run(&["wait", "web"]).await.exits(0);
    assert_eq!(passwords(&world), ["Vault-Passw0rd-2"; 3]);
    world.assert_rolled_once();
}

#[tokio::test]
async fn a_file_takes_secrets_from_the_environment_and_from_beside_itself() {
    let world = World::new().await;
    let request = Request::web()
        .with("spec.admin_password", json!({ "env": "WEB_PASSWORD" }))
        .with("spec.custom_data", json!({ "file": "init.yaml" }));
    world.write("sets/web.json", request);
    world.write("sets/init.yaml", "#cloud-config\n");
    world.run(&["apply", "sets/web.json"]).await.exits(2).says(&["WEB_PASSWORD"]);
    world.command(&["apply", "sets/web.json"]).env("WEB_PASSWORD", "Env-Passw0rd").run().await.exits(0);
    assert_eq!(passwords(&world), ["Env-Passw0rd"; 3]);
    assert_eq!(world.each(|instance| instance.custom_data.unwrap()), ["#cloud-config\n"; 3]);
}

#[tokio::test]
async fn a_file_that_is_referred_to_is_never_standard_input_and_never_cut_short() {
    let world = World::new().await;
    world.write("web.json", Request::web().with("spec.admin_password", json!({ "file": "-" })));
    world.write("-", "File-Passw0rd\n");
    world.run(&["validate", "web.json"]).await.exits(0);
    world.write("-", format!("File-Passw0rd{}and more", "\n".repeat(4 << 20)));
    world
        .run(&["validate", "web.json"])
        .await
        .exits(2)
        .says(&["spec.admin_password", "more than 4194304 bytes"]);
}
