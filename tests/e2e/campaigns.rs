//! Starting a campaign by hand, and its controls: pause, resume, cancel and rollback.

use rollset_simulator::{Defect, Intervention};
use serde_json::json;

use crate::common::{Request, SCOPE, World, assert_mentions, definition, image, items, text};
use crate::fleet::{follower, set_states};

fn tagged(name: &str, tier: &str) -> Request {
    Request::web().named(name).with("spec.instances", 2).with("spec.tags", json!({ "tier": tier }))
}

#[tokio::test]
async fn a_scope_and_a_tag_choose_the_sets_and_a_dry_run_touches_none() {
    let mut world = World::new().await;
    world.given_all(&[tagged("a", "web"), tagged("b", "web"), tagged("c", "data")]).await;
    world.set("ROLLSET_CAMPAIGN_SETS", 1);
    let roll = ["roll", "--scope", SCOPE, "--tag", "Tier=web", "--image", &image("2.0.0"), "--json"];

    let plan = world.command(&roll).args(&["--dry-run"]).run().await.exits(0).json();
    let reimages: Vec<_> = items(&plan["plans"]).iter().map(|plan| &plan["instances"]["reimage"]).collect();
    assert_eq!(reimages, [2, 2]);
    assert_eq!(world.writes(), []);

    let status = world.run(&roll).await.exits(0).json();
    assert_eq!(
        (set_states(&status), &status["run"]["instances"]["updated"]),
        (vec!["succeeded"; 2], &json!(4))
    );
    assert_eq!(["a", "b", "c"].map(|name| world.versions_of(name)[0].clone()), ["2.0.0", "2.0.0", "1.0.0"]);
    let (a, b) = (world.truth("a"), world.truth("b"));
    assert!(a.disruptions.last().unwrap().time < b.disruptions[0].time, "only one set is in flight at once");
    world.run(&["roll", "--scope", SCOPE, "--tag", "tier=none"]).await.exits(2).says(&["no scale set"]);
}

#[tokio::test]
async fn with_no_tag_a_set_of_another_image_is_left_out_and_with_no_image_the_stale_are_rolled() {
    let world = World::new().await;
    world
        .given(tagged("db", "data").with("spec.source_image_id", image("1.0.0").replace("/web/", "/db/")))
        .await;
    world.given_foreign("web").await;
    let status =
        world.run(&["roll", "--scope", SCOPE, "--image", &image("2.0.0"), "--json"]).await.exits(0).json();
    assert_eq!(set_states(&status), ["skipped", "succeeded"]);

    world.change_image("3.0.0");
    world.run(&["roll", "--scope", SCOPE]).await.exits(0);
    assert_eq!(world.versions(), ["3.0.0"; 3]);
    assert_eq!(world.truth("db").disruptions, []);
    world.run(&["status", SCOPE]).await.exits(0).prints(&["campaign: roll succeeded", "prod/db"]);
}

#[tokio::test]
async fn a_pause_holds_every_set_and_a_resume_finishes_them() {
    let (world, handler) = World::with_two_waves(|first| first).await;
    let trap = world.announce_and_hold(&handler, "1.1.0").await;
    world.run(&["pause", &definition()]).await.exits(0);
    trap.release();

    world.run(&["wait", "first"]).await.exits(4).prints(&["paused"]);
    assert_eq!(world.versions_of("first"), ["1.1.0", "1.0.0"]);
    world.run(&["resume", &definition()]).await.exits(0);
    assert_eq!([world.versions_of("first"), world.versions_of("second")], [["1.1.0"; 2]; 2]);
    world.run(&["pause", &definition()]).await.exits(1).says(&["nothing to pause"]);
}

#[tokio::test]
async fn a_soak_holds_the_next_wave_and_a_cancel_ends_it_until_a_person_asks() {
    let (world, handler) = World::with_two_waves(|first| first.with("follow_image.wave_soak", "2h")).await;
    world.announce(&handler, "1.1.0").await;
    let soaking = world.campaign("1.1.0", |status| set_states(status) == ["succeeded", "pending"]).await;
    assert_mentions(text(&soaking["run"]["waiting_for"]), &["soak before wave 1"]);

    world.run(&["cancel", &definition(), "--dry-run"]).await.exits(0).prints(&["would cancel"]);
    world
        .run(&["cancel", &definition(), "--run-id", "0123"])
        .await
        .exits(1)
        .says(&["it is for campaign 0123"]);
    world.run(&["cancel", &definition()]).await.exits(0).prints(&["cancelled"]);
    world.hint_in_vain(&handler, "1.1.0").await;

    // The first wave has nothing to roll this time, and so nothing to soak.
    world.run(&["roll", "--scope", SCOPE, "--image", &image("1.1.0")]).await.exits(0);
    assert_eq!(world.versions_of("second"), ["1.1.0"; 2]);
}

#[tokio::test]
async fn one_approval_reaches_every_canary_and_one_rollback_every_set() {
    let world = World::new().await;
    world.given_all(&[tagged("a", "web"), tagged("b", "web")]).await;
    let roll = ["roll", "--scope", SCOPE, "--image", &image("2.0.0"), "--require-approval"];
    world.run(&roll).await.exits(4).prints(&["awaiting_approval"]);
    world.run(&["approve", &definition()]).await.exits(0);
    assert_eq!([world.versions_of("a"), world.versions_of("b")], [["2.0.0"; 2]; 2]);

    // What has been done to a set since is not the campaign's to undo.
    world.run(&["roll", "b", "--image", &image("3.0.0")]).await.exits(0);
    let status = world.run(&["rollback", &definition(), "--json"]).await.exits(0).json();
    assert_eq!(set_states(&status), ["rolled_back", "skipped"]);
    assert_eq!([world.versions_of("a"), world.versions_of("b")], [["1.0.0"; 2], ["3.0.0"; 2]]);
}

#[tokio::test]
async fn a_halted_run_of_a_persons_is_not_swept_aside() {
    let world = World::new().await;
    world.given(follower("web", 0)).await;
    world.intervene(Intervention::BreakCustomData {
        containing: "broken".to_owned(),
        defect: Defect::FailsProvisioning,
    });
    world.apply(follower("web", 0).custom_data("broken")).await.exits(1).prints(&["halted"]);
    world.forget_calls();

    let handler = world.serve().await;
    world.announce(&handler, "1.1.0").await;
    assert_mentions(text(&world.campaign_ends("1.1.0", "halted").await["run"]["reason"]), &["is halted"]);
    assert_eq!(world.writes(), []);
    assert_eq!(world.status("web").await["run"]["state"], "halted");
}
