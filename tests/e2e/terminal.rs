//! What a person at a terminal is asked and shown.

use crate::common::{Request, World, image};

#[tokio::test]
async fn roll_rollback_and_replacement_show_their_plan_and_take_no_for_an_answer() {
    let world = World::new().await;
    world.given(Request::web()).await;
    world.given(Request::web().image("2.0.0")).await;
    let replacement = Request::web().with("spec.admin_username", "operator");
    world.write("web.json", replacement.with("rollout.max_disruption", "replace"));
    for (arguments, plan) in [
        (["roll", "web", "--image", &image("3.0.0")].as_slice(), "3 to reimage"),
        (&["rollback", "web"], "3 to reimage"),
        (&["apply", "web.json"], "3 to delete"),
    ] {
        world.command(arguments).run_on_terminal("").await.exits(1).says(&[plan, "[y/N]"]);
    }
    assert_eq!(world.writes(), []);
}

#[tokio::test]
async fn a_roll_that_is_agreed_to_shows_live_progress() {
    let world = World::new().await;
    world.given(Request::web()).await;
    let roll = world.command(&["roll", "web", "--image", &image("2.0.0"), "--json"]);
    let ended = roll.run_on_terminal("y").await.exits(0).says(&["of 3 updated", "\u{1b}["]);
    assert_eq!(ended.json()["run"]["state"], "succeeded");
    world.assert_rolled_once_to("2.0.0");
}

#[tokio::test]
async fn a_delete_goes_on_only_for_the_sets_name() {
    let world = World::new().await;
    world.given(Request::web()).await;
    world.command(&["delete", "web"]).run_on_terminal("yes").await.exits(1);
    assert_eq!(world.writes(), []);
    world.command(&["delete", "web"]).run_on_terminal("web").await.exits(0);
    assert_eq!(world.sets(), []);
}
