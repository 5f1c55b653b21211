//! Whose a set is: create, adopt, export, release and delete.

use rollset_simulator::{CallKind, Moment};
use serde_json::json;

use crate::common::{Request, World, assert_mentions, id, text};

fn owner(world: &World) -> Option<String> {
    world.truth("web").model["tags"]["rollset-owner"].as_str().map(str::to_owned)
}

#[tokio::test]
async fn writes_are_conditional_and_a_new_set_is_tagged() {
    let world = World::new().await;
    world.apply(Request::web()).await.exits(0);
    world.apply(Request::web().with("spec.tags.team", "blue")).await.exits(0);
    let [create, update] = world.writes().try_into().unwrap();
    assert_eq!((create.if_none_match.as_deref(), create.if_match), (Some("*"), None));
    assert!(update.if_match.is_some_and(|etag| etag != "*"));
    assert_eq!(owner(&world).unwrap(), create.body.unwrap()["tags"]["rollset-owner"]);
}

#[tokio::test]
async fn a_set_that_is_not_ours_is_refused_with_a_pointer_to_adopt() {
    let world = World::new().await;
    world.given_foreign("web").await;
    world.check(Request::web()).await.exits(1).prints(&["adopt"]);
    world.apply(Request::web()).await.exits(1).prints(&["adopt"]);
    world.run(&["delete", &id("web"), "--yes"]).await.exits(1).prints(&["adopt"]);
    assert_eq!(world.writes(), []);
}

#[tokio::test]
async fn another_stores_set_is_not_ours() {
    let mut world = World::new().await;
    world.given(Request::web()).await;
    world.set("ROLLSET_STATE_DIR", "another");
    world.apply(Request::web().image("2.0.0")).await.exits(1).prints(&["another rollset store", "adopt"]);
    assert_eq!(world.writes(), []);
}

#[tokio::test]
async fn a_namesake_that_appears_just_before_the_create_is_not_overwritten() {
    let world = World::new().await;
    let trap = world.azure.trap(CallKind::PutSet, 0, Moment::BeforeEffect);
    let mut apply = world.feed("apply", Request::web().image("2.0.0")).spawn();
    apply.reach(&trap).await;
    world.given_foreign("web").await;
    let theirs = world.truth("web").model;
    trap.release();
    apply.end().await.exits(1).prints(&["adopt"]);
    assert_eq!(world.truth("web").model, theirs);
}

#[tokio::test]
async fn an_exported_set_is_adopted_without_touching_an_instance() {
    let mut world = World::new().await;
    world.given_foreign("web").await;
    let yaml = world.run(&["export", &id("web")]).await.exits(0).stdout;
    let exported = Request(world.run(&["export", &id("web"), "--json"]).await.exits(0).json());
    assert_eq!(world.writes(), []);

    // Azure never returns the password, so the export asks for it.
    world.set(text(&exported.0["spec"]["admin_password"]["env"]), "First-Passw0rd");
    let render = async |request: String| world.feed("render", request).run().await.exits(0).json();
    assert_eq!(render(yaml).await, render(exported.to_string()).await);
    let request = exported.with("adopt", true).with("rollout.max_unavailable", 2);
    let plan = world.feed("plan", &request).run().await.exits(0).json();
    assert_eq!((&plan["changes"], &plan["adopts"]), (&json!([]), &json!(true)));
    assert_mentions(&plan["notes"].to_string(), &["admin_password", "assumed"]);

    world.apply(&request).await.exits(0);
    assert_eq!(world.write_kinds(), [CallKind::PutSet]);
    assert!(owner(&world).is_some());
    assert_eq!(world.truth("web").model["tags"]["made-by"], "somebody else");
    assert_eq!(world.each(|instance| instance.latest_model), [true; 3]);

    world.apply(request.without("adopt").image("2.0.0")).await.exits(0);
    world.assert_rolled_once_to("2.0.0");
}

#[tokio::test]
async fn a_released_set_loses_our_tag_and_nothing_else() {
    let world = World::new().await;
    let request = Request::web().with("spec.tags.team", "blue");
    world.given(&request).await;
    let mut before = world.truth("web");
    world.run(&["release", "web"]).await.exits(0);

    before.model["tags"] = json!({ "team": "blue" });
    let after = world.truth("web");
    assert_eq!((after.model, after.instances), (before.model, before.instances));
    world.forget_calls();
    world.run(&["release", "web"]).await.exits(0);
    world.apply(request).await.exits(1).prints(&["adopt"]);
    assert_eq!(world.writes(), []);
}

#[tokio::test]
async fn a_delete_needs_consent_in_a_flag_or_by_name() {
    let world = World::new().await;
    world.given(Request::web()).await;
    world.command(&["delete", "web"]).stdin("web\n").run().await.exits(2).says(&["--yes"]);
    world.apply(Request::action("delete")).await.exits(2).says(&["confirm"]);
    world.apply(Request::action("delete").with("confirm", "api")).await.exits(2).says(&["confirm"]);
    assert_eq!(world.calls(), []);

    let status = world.apply(Request::action("delete").with("confirm", "web")).await.exits(0).json();
    assert_eq!((world.sets(), &status["outputs"]["id"]), (vec![], &json!(null)));
}

#[tokio::test]
async fn a_delete_cancels_azures_own_upgrade_first_and_can_be_repeated() {
    let world = World::new().await;
    world.given(Request::web().rolled_by_azure()).await;
    world.start_endless_upgrade();
    world.run(&["delete", "web", "--yes"]).await.exits(0);
    assert_eq!(world.sets(), []);
    // In particular there is no scaling to zero, which Azure refuses for some sets.
    assert_eq!(world.write_kinds(), [CallKind::CancelRollingUpgrade, CallKind::DeleteSet]);
    let last = world.calls().pop().unwrap();
    assert_eq!((last.kind, last.status), (CallKind::GetSet, Some(404)));

    world.run(&["delete", "web", "--yes"]).await.exits(0);
    assert_eq!(world.writes().len(), 2);
}
