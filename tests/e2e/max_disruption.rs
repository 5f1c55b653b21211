//! Each change costs the instances what it must, and no more than was allowed.

use rollset_simulator::CallKind::{DeleteSet, PutSet};
use serde_json::json;

use crate::common::{Request, World, assert_mentions, subnet, text};

#[tokio::test]
async fn each_change_takes_the_lightest_action_that_delivers_it() {
    let world = World::new().await;
    world.given(Request::web()).await;
    let apply = async |request: &Request, disruption: &str, updates: u32, reimages: u32| {
        assert_eq!(world.check(request).await.exits(3).json()["disruption"], disruption);
        world.apply(request).await.exits(0);
        assert_eq!(world.each(|it| (it.updates, it.reimages)), [(updates, reimages); 3], "{request}");
    };

    let request = Request::web().with("spec.tags.team", "blue");
    apply(&request, "none", 0, 0).await;
    assert_eq!(
        (world.write_kinds(), text(&world.truth("web").model["tags"]["team"])),
        (vec![PutSet], "blue")
    );

    let request = request.with("spec.sku", "Standard_D4s_v5");
    apply(&request, "update", 1, 0).await;
    assert_eq!(world.each(|instance| instance.size), ["Standard_D4s_v5"; 3]);

    let request = request.script("setup", json!({ "settings": { "commandToExecute": "true" } }));
    apply(&request, "update", 2, 0).await;
    assert_eq!(world.each(|instance| instance.extensions.len()), [2; 3]);

    apply(&request.custom_data("new"), "reimage", 3, 1).await;
    assert_eq!(world.each(|instance| instance.custom_data.unwrap()), ["new"; 3]);
    world.assert_rolled_once();
}

#[tokio::test]
async fn a_change_above_max_disruption_is_refused_by_field_with_no_write() {
    let world = World::new().await;
    world.given(Request::web()).await;
    for (request, ceiling, field) in [
        (Request::web().with("spec.sku", "Standard_D4s_v5"), "none", "sku"),
        (Request::web().custom_data("new"), "update", "custom_data"),
        (Request::web().with("spec.admin_username", "operator"), "reimage", "admin_username"),
    ] {
        let request = request.with("rollout.max_disruption", ceiling);
        world.command(&["plan", "-"]).stdin(&request).run().await.exits(1).prints(&[field, "max_disruption"]);
        let run = world.apply(&request).await.exits(1).json()["run"].take();
        assert_eq!(run["state"], "failed");
        assert_mentions(text(&run["reason"]), &[field, "max_disruption"]);
    }
    assert_eq!(world.writes(), []);
}

#[tokio::test]
async fn in_one_file_a_model_only_set_is_left_stale_and_its_neighbour_rolls() {
    let world = World::new().await;
    let firewall = Request::web().named("firewall");
    world.given(json!([firewall.0, Request::web().0])).await;
    let firewall = firewall.custom_data("new");
    let both =
        json!([firewall.clone().with("rollout.mode", "model_only").0, Request::web().custom_data("new").0]);
    let statuses = world.apply(both).await.exits(0).json();

    world.assert_rolled_once();
    assert_eq!(world.truth("firewall").disruptions, []);
    assert!(world.truth("firewall").instances.iter().all(|instance| !instance.latest_model));
    assert_eq!([0, 1].map(|set| &statuses[set]["run"]["instances"]["skipped"]), [3, 0]);

    // The model is as wanted by now, so only the remembered debt can make this roll.
    world.apply(firewall).await.exits(0);
    for instance in world.truth("firewall").instances {
        assert_eq!((instance.custom_data.as_deref(), instance.reimages), (Some("new"), 1));
    }
}

#[tokio::test]
async fn a_new_password_or_upgrade_mode_is_made_in_place() {
    let world = World::new().await;
    world.given(Request::web()).await;
    let unique_id = world.truth("web").unique_id;

    let request = Request::web().with("spec.admin_password", "Second-Passw0rd");
    world.apply(&request).await.exits(0);
    assert_eq!(world.each(|instance| instance.password.unwrap()), ["Second-Passw0rd"; 3]);
    world.assert_rolled_once();

    world.forget_calls();
    world.apply(request.rolled_by_azure()).await.exits(0);
    assert_eq!(world.write_kinds(), [PutSet]);
    assert_eq!(world.truth("web").model["properties"]["upgradePolicy"]["mode"], "Rolling");
    assert_eq!((world.truth("web").unique_id, world.reimages()), (unique_id, vec![1; 3]));
}

#[tokio::test]
async fn a_move_to_another_network_is_refused_with_every_other_refusal_and_no_write() {
    let world = World::new().await;
    world.given(Request::web()).await;
    let request = Request::web()
        .with("spec.network_interface.0.ip_configuration.0.subnet_id", subnet("elsewhere"))
        .custom_data("new")
        .with("rollout.max_disruption", "update");
    let reasons = ["subnet_id", "another virtual network", "custom_data"];
    assert_mentions(&world.check(&request).await.exits(1).json()["refusals"].to_string(), &reasons);
    assert_mentions(text(&world.apply(&request).await.exits(1).json()["run"]["reason"]), &reasons);
    assert_eq!(world.writes(), []);
}

#[tokio::test]
async fn with_consent_a_set_is_replaced() {
    let world = World::new().await;
    world.given(Request::web()).await;
    let before = world.truth("web").unique_id;
    let request =
        Request::web().with("spec.admin_username", "operator").with("rollout.max_disruption", "replace");
    let plan = world.command(&["plan", "-"]).stdin(&request).run().await;
    plan.exits(0).prints(&["admin_username", "forces replacement", "3 to delete"]);
    let status = world.apply(&request).await.exits(0).json();

    let after = world.truth("web");
    assert_eq!(world.write_kinds(), [DeleteSet, PutSet]);
    assert_ne!(after.unique_id, before);
    assert_eq!((after.instances.len(), text(&status["outputs"]["unique_id"])), (3, &*after.unique_id));
    world.check(&request).await.exits(0);
}

#[tokio::test]
async fn a_replacement_that_could_not_be_created_deletes_nothing() {
    let world = World::new().await;
    world.given(Request::web()).await;
    let request =
        Request::web().with("spec.admin_username", "operator").with("rollout.max_disruption", "replace");
    world.apply(request.clone().without("spec.source_image_id")).await.exits(2);
    let missing = format!("{}/secrets/missing", world.azure.arm_endpoint());
    let request = request.with("spec.admin_password", json!({ "key_vault_secret": missing }));
    world.apply(request).await.exits(1).prints(&["/secrets/missing"]);
    assert_eq!(world.writes(), []);
}
