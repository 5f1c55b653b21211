//! `roll`, on sets that rollset does not own, and what a bad image does to any roll.

use rollset_simulator::{CallKind, Defect, Intervention};
use serde_json::json;

use crate::common::{Request, World, assert_mentions, id, image, text};

#[tokio::test]
async fn roll_changes_the_image_of_anybodys_set_and_nothing_else() {
    let world = World::new().await;
    world.given_foreign("web").await;
    let mut expected = world.truth("web").model;
    let roll = || world.command(&["roll", &id("web"), "--image", &image("2.0.0"), "--max-unavailable", "2"]);
    roll().args(&["--dry-run"]).run().await.exits(0).prints(&["1.0.0", "2.0.0", "3 to reimage"]);
    assert_eq!(world.writes(), []);

    roll().run().await.exits(0).prints(&["3 of 3 updated"]);
    world.assert_rolled_once_to("2.0.0");
    expected["properties"]["virtualMachineProfile"]["storageProfile"]["imageReference"]["id"] =
        image("2.0.0").into();
    assert_eq!(world.truth("web").model, expected);

    world.forget_calls();
    roll().run().await.exits(0);
    assert_eq!(world.writes(), []);
}

#[tokio::test]
async fn an_update_that_makes_the_new_disk_is_the_only_restart() {
    let world = World::new().await;
    world.azure.with_azure(|azure, _| azure.settings_mut().unconfirmed.upgrade_swaps_disk = true);
    world.given_foreign("web").await;
    world.run(&["roll", &id("web"), "--image", &image("2.0.0")]).await.exits(0).prints(&["3 of 3 updated"]);
    assert_eq!((world.versions(), world.reimages()), (vec!["2.0.0".to_owned(); 3], vec![0; 3]));
}

#[tokio::test]
async fn a_roll_by_message_with_no_image_cures_the_stale_instances() {
    let world = World::new().await;
    world.given_foreign("web").await;
    world.change_image("2.0.0");
    let handler = world.serve().await;
    handler.deploy("roll", Request::action("roll")).await;
    world.wait("roll").await.exits(0);
    world.assert_rolled_once_to("2.0.0");
    assert!(!world.write_kinds().contains(&CallKind::PutSet));
}

#[tokio::test]
async fn bad_rollout_flags_are_all_named_before_any_call() {
    let world = World::new().await;
    let flags = ["--max-unavailable", "101%", "--on-failure", "panic", "--drain-url", "hook"];
    let roll = world.command(&["roll", &id("web")]).args(&flags).run().await;
    roll.exits(2).says(&["--max-unavailable", "--on-failure", "--drain-url"]);
    assert_eq!(world.calls(), []);
}

/// A request for an image that boots and never serves.
fn bad_image(world: &World) -> Request {
    world.intervene(Intervention::BreakImage { image: image("6.6.6"), defect: Defect::Unhealthy });
    Request::web().image("6.6.6").with("rollout.health_timeout", "1s")
}

#[tokio::test]
async fn a_bad_image_halts_at_the_canary_and_one_command_undoes_it() {
    let world = World::new().await;
    world.given(Request::web()).await;
    let run = world.apply(bad_image(&world)).await.exits(1).json()["run"].take();
    assert_eq!((&run["state"], &run["instances"]["failed"]), (&json!("halted"), &json!(1)));
    assert_mentions(text(&run["reason"]), &["instance 0", "rollback"]);
    assert_eq!(world.versions(), ["6.6.6", "1.0.0", "1.0.0"]);

    assert_eq!(
        world.run(&["rollback", "web", "--json"]).await.exits(0).json()["run"]["state"],
        "rolled_back"
    );
    assert_eq!((world.versions(), world.truth("web").peak_down), (vec!["1.0.0".to_owned(); 3], 1));
    assert_eq!(world.each(|it| (it.serving, it.reimages)), [(true, 2), (true, 0), (true, 0)]);
    world.check(Request::web()).await.exits(0);
}

#[tokio::test]
async fn a_run_that_rolls_itself_back_still_exits_with_1() {
    let world = World::new().await;
    world.given(Request::web()).await;
    let status = world.apply(bad_image(&world).with("rollout.on_failure", "rollback")).await.exits(1).json();
    assert_eq!(status["run"]["state"], "rolled_back");
    assert_eq!(world.versions(), ["1.0.0"; 3]);
    assert_eq!(world.each(|it| (it.serving, it.reimages)), [(true, 2), (true, 0), (true, 0)]);
}

#[tokio::test]
async fn a_rollback_goes_where_it_is_told() {
    let world = World::new().await;
    for version in ["1.0.0", "2.0.0", "3.0.0"] {
        world.given(Request::web().image(version)).await;
    }
    world.run(&["rollback", "web", "--dry-run"]).await.exits(0).prints(&["Going back to", "2.0.0"]);
    world.run(&["rollback", "web", "--to", "0123456789abcdef"]).await.exits(1).says(&["0123456789abcdef"]);
    assert_eq!(world.writes(), []);
    world.run(&["rollback", "web", "--to", "1.0.0", "--max-unavailable", "100%"]).await.exits(0);
    assert_eq!((world.versions(), world.truth("web").peak_down), (vec!["1.0.0".to_owned(); 3], 3));
}

#[tokio::test]
async fn resuming_a_rollback_to_its_end_is_a_success() {
    let world = World::new().await;
    world.given(Request::web()).await;
    world.given(Request::web().image("2.0.0").with("rollout.health_timeout", "1s")).await;
    world.intervene(Intervention::BreakImage { image: image("1.0.0"), defect: Defect::Unhealthy });
    world.run(&["rollback", "web"]).await.exits(1);

    world.intervene(Intervention::MendAll);
    for instance in world.each(|it| it.instance_id) {
        world.intervene(Intervention::MakeHealthy { set: id("web"), instance });
    }
    assert_eq!(world.run(&["resume", "web", "--json"]).await.exits(0).json()["run"]["state"], "rolled_back");
    assert_eq!(world.versions(), ["1.0.0"; 3]);
}
