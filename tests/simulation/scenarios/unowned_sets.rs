//! `roll` on sets that another tool owns.

use rollset_compute::RunState;
use rollset_simulator::{Action, CallKind, Defect, Intervention};
use serde_json::{Value, json};

use super::{assert_mentions, assert_stopped, in_both_kinds, with_foreign};
use crate::set::{self, Kind, Set, merged};
use crate::world::World;

fn publish(world: &World, version: u32) {
    world.intervene(Intervention::PublishImage {
        image: set::image_definition(),
        version: format!("1.{version}.0"),
    });
}

#[test]
fn roll_changes_the_image_and_nothing_else() {
    in_both_kinds(2, |set| {
        let set = &Set { script: Some(0), ..set.clone() };
        let world = with_foreign(set);
        let mut expected = world.truth(set).model;
        expected["properties"]["virtualMachineProfile"]["storageProfile"]["imageReference"]["id"] =
            json!(set::image(1));
        world.succeed(&set.roll(Some(1)));
        assert_eq!((world.truth(set).model, world.on_image(set, 1)), (expected, 2));
    });
}

#[test]
fn roll_with_no_image_delivers_what_the_owner_wrote_and_writes_no_model() {
    in_both_kinds(2, |set| {
        let world = with_foreign(set);
        let profile = json!({ "osProfile": { "customData": "bmV3" } });
        let mut patch = json!({ "properties": { "virtualMachineProfile": profile } });
        // A Flexible set's VMs must show something that they lack.
        if set.kind == Kind::Flexible {
            patch["sku"] = json!({ "name": "Standard_D4s_v5" });
        }
        world.intervene(Intervention::ChangeModel { set: set.id(), patch });
        world.succeed(&set.roll(None));
        assert_eq!(world.ids_where(set, |instance| instance.custom_data.as_deref() == Some("new")).len(), 2);
        world.succeed(&set.roll(None));
        assert_eq!((world.reimages(set), world.calls(CallKind::PatchSet)), (vec![1, 1], 0));
    });
}

#[test]
fn under_latest_a_roll_goes_by_real_versions_and_keeps_to_the_one_it_began_with() {
    in_both_kinds(2, |set| {
        let set = &Set { image: None, ..set.clone() };
        let world = with_foreign(set);
        publish(&world, 1);
        world.intervene(Intervention::Autoscale { set: set.id(), capacity: 3 });
        world.until("the newcomer", || world.ids_where(set, |instance| instance.serving).len() == 3);
        let asked = world.send(&set.roll(None));
        world.until_sent(set, Action::Reimage, 1);
        publish(&world, 2);
        assert_eq!(world.finish(&asked).state, RunState::Succeeded);
        assert_eq!((world.on_image(set, 1), world.reimages(set)), (3, vec![1, 1, 0]));
    });
}

#[test]
fn under_latest_a_roll_never_takes_a_newer_instance_back() {
    in_both_kinds(2, |set| {
        let set = &Set { image: None, ..set.with_rollout(json!({ "max_unavailable": 2 })) };
        let world = with_foreign(set);
        publish(&world, 1);
        let asked = world.send(&set.roll(None));
        world.until_sent(set, Action::Reimage, 1);
        publish(&world, 2);
        world.intervene(Intervention::Autoscale { set: set.id(), capacity: 3 });
        assert_eq!(world.finish(&asked).state, RunState::Succeeded);
        assert_eq!((world.on_image(set, 1), world.on_image(set, 2)), (2, 1));
    });
}

#[test]
fn a_roll_halts_when_somebody_changes_the_model_under_it() {
    in_both_kinds(3, |set| {
        let world = with_foreign(set);
        let asked = world.send(&set.roll(Some(1)));
        world.until_sent(set, Action::Reimage, 1);
        world.intervene(Intervention::ChangeModel {
            set: set.id(),
            patch: json!({ "sku": { "name": "Standard_D4s_v5" } }),
        });
        assert_stopped(
            &world.finish(&asked),
            RunState::Halted,
            &["somebody else changed the model", "D4s_v5"],
        );
        assert_eq!(world.touched(set).len(), 1);
    });
}

#[test]
fn a_bad_roll_of_a_foreign_set_can_be_rolled_back() {
    in_both_kinds(3, |set| {
        let world = with_foreign(set);
        let model = || world.truth(set).model.to_string().to_lowercase();
        let before = model();
        world.break_image(1, Defect::Unhealthy);
        let run = world.run(&set.with_rollout(json!({ "health_timeout": "1m" })).roll(Some(1)));
        assert_eq!(
            [run.state, world.control(set, "rollback").state],
            [RunState::Halted, RunState::RolledBack]
        );
        assert_eq!((model(), world.on_image(set, 0), world.touched(set).len()), (before, 3, 1));
    });
}

#[test]
fn a_foreign_set_is_neither_overwritten_nor_deleted() {
    let set = Set::new(Kind::Uniform, 1);
    let world = with_foreign(&set);
    let before = world.truth(&set);
    for request in [set.with_image(1).apply(), set.ask("delete")] {
        assert_stopped(&world.run(&request), RunState::Failed, &["not made by rollset", "adopt"]);
    }
    assert_eq!(world.truth(&set), before);
}

fn only(set: &Set, instance: &str, more: &Value) -> Value {
    set.with_rollout(merged(json!({ "instances": [instance] }), more)).roll(Some(1))
}

#[test]
fn what_only_a_named_instance_has_is_neither_known_good_nor_spread_by_a_repair() {
    let (world, set) = (World::default(), Set::new(Kind::Uniform, 3));
    world.create_foreign(&set);
    world.succeed(&merged(set.ask("configure"), &json!({ "drift": "repair" })));
    world.succeed(&only(&set, "1", &json!({})));
    world.tick();
    world.settle();
    assert_eq!(world.on_image(&set, 1), 1);

    world.break_image(1, Defect::Unhealthy);
    let rest = world.run(&set.with_rollout(json!({ "on_failure": "rollback" })).roll(None));
    assert_eq!((rest.state, world.on_image(&set, 0)), (RunState::RolledBack, 3));
}

#[test]
fn naming_an_instance_does_not_get_a_change_past_its_approval() {
    let (world, set) = (World::default(), Set::new(Kind::Uniform, 3));
    world.create_foreign(&set);
    for instance in ["1", "2"] {
        let run = world.run(&only(&set, instance, &json!({ "require_approval": true })));
        assert_eq!((run.state, world.on_image(&set, 1)), (RunState::AwaitingApproval, 1));
        world.control(&set, "cancel");
    }
}

#[test]
fn a_plan_says_why_it_reimages_instances_that_have_the_image_and_a_resumed_roll_says_what_it_rolled() {
    let set = &Set::new(Kind::Uniform, 4);
    let world = with_foreign(set);
    world.break_image(1, Defect::Unhealthy);
    world.write_image(set, 1);
    assert_eq!(world.run(&set.roll(None)).state, RunState::Halted);
    world.write_image(set, 0);
    assert_mentions(&world.plan(&set.roll(None)).plan.notes, "3 of the instances already have the image");
    world.control(set, "resume");
    let run = world.control(set, "resume");
    assert_eq!(run.state, RunState::Succeeded);
    assert!(run.images.asked.unwrap().ends_with("1.0.0"));
}
