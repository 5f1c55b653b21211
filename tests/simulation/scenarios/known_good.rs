//! Promise 9: where a rollback goes, and how it gets there.

use rollset_compute::RunState;
use rollset_simulator::{Action, CallKind, Defect, Intervention};
use serde_json::{Value, json};

use super::{assert_mentions, assert_stopped, in_any_set, in_both_kinds, minutes, with, with_foreign};
use crate::set::{self, Kind, Set, merged};
use crate::support::checks::check;
use crate::world::World;

fn rollback(set: &Set, keys: &Value) -> Value {
    merged(set.ask("rollback"), keys)
}

/// The rollback ends with the model and every instance on this version, and all serving.
#[track_caller]
fn assert_goes_back_to(world: &World, set: &Set, version: u32) {
    assert_stopped(&world.control(set, "rollback"), RunState::RolledBack, &[&format!("1.{version}.0")]);
    let all = world.ids(set).len();
    assert_eq!(
        (world.model_image(set), world.on_image(set, version), world.serving(set)),
        (set::image(version), all, all)
    );
}

#[test]
fn after_another_tools_writes_a_rollback_goes_to_what_the_instances_had() {
    in_both_kinds(4, |set| {
        let world = with_foreign(set);
        world.succeed(&set.roll(Some(2)));
        world.break_image(5, Defect::Unhealthy);
        for version in 3..=5 {
            world.write_image(set, version);
            world.run(&set.roll(None));
        }
        let (plan, calls) = (world.plan(&set.ask("rollback")), world.truth(set).disruptions.len());
        assert!(json!(plan)["destination"].as_str().unwrap().contains("1.4.0"));
        assert_mentions(&plan.plan.notes, "will see a difference");
        assert_eq!((plan.instances.reimage, plan.instances.update), (1, 0));
        assert_goes_back_to(&world, set, 4);
        assert!(world.truth(set).disruptions[calls..].iter().all(|call| call.instances.len() == 1));
    });
}

#[test]
fn two_bad_versions_in_a_row_are_both_passed_over() {
    in_any_set(3, |world, set| {
        for version in [2, 3] {
            world.break_image(version, Defect::Unhealthy);
            assert_eq!(world.run(&set.roll(Some(version))).state, RunState::Halted);
        }
        assert_goes_back_to(world, set, 0);
        assert_goes_back_to(world, set, 0);
    });
}

#[test]
fn a_tag_edit_neither_hides_nor_replaces_a_known_good_model() {
    in_both_kinds(2, |set| {
        let tagged = |version| Set { arguments: json!({ "tags": { "a": "b" } }), ..set.with_image(version) };
        let world = with(set);
        world.break_image(2, Defect::Unhealthy);
        world.run(&set.with_image(2).apply());
        world.run(&tagged(2).apply());
        assert_goes_back_to(&world, set, 0);

        world.succeed(&set.with_image(1).apply());
        world.succeed(&tagged(1).apply());
        assert_goes_back_to(&world, set, 0);
    });
}

#[test]
fn a_version_that_nobody_approved_is_never_the_destination() {
    in_any_set(3, |world, set| {
        world.run(&set.with_rollout(json!({ "require_approval": true, "canary": 2 })).roll(Some(2)));
        assert_eq!(world.control(set, "cancel").state, RunState::Cancelled);
        world.break_image(3, Defect::Unhealthy);
        let run = world.run(&set.with_rollout(json!({ "on_failure": "rollback" })).roll(Some(3)));
        assert_eq!((run.state, world.on_image(set, 0)), (RunState::RolledBack, 3));
    });
}

#[test]
fn a_model_that_a_later_run_found_dead_is_passed_over() {
    in_any_set(2, |world, set| {
        world.break_image_later(1, 1800.0, 1);
        world.succeed(&set.roll(Some(1)));
        world.wait(minutes(60));
        world.break_image(2, Defect::Unhealthy);
        assert_eq!(world.run(&set.roll(Some(2))).state, RunState::Halted);
        assert_goes_back_to(world, set, 0);
    });
}

#[test]
fn a_rollback_keeps_the_capacity() {
    in_both_kinds(3, |set| {
        let world = with(set);
        world.succeed(&Set { instances: 4, ..set.with_image(1) }.apply());
        world.autoscale(set, 20);
        let impact = world.plan(&set.ask("rollback")).instances;
        assert_eq!((impact.reimage, impact.delete), (20, 0));
        assert_goes_back_to(&world, set, 0);
        assert_eq!(world.ids(set).len(), 20);
    });
}

#[test]
fn an_instance_that_stays_down_holds_up_no_other_that_is_down() {
    in_any_set(10, |world, set| {
        world.break_image_later(1, 3600.0, 1);
        world.succeed(&set.roll(Some(1)));
        world.wait(minutes(120));
        let (sick, calls) = (world.ids(set).into_iter().min().unwrap(), world.truth(set).disruptions.len());
        let run = world.finish_with_sick(set, &sick, &set.ask("rollback"));
        assert_stopped(&run, RunState::Halted, &[&format!("instance {sick} ")]);
        assert_eq!((world.serving(set), world.truth(set).disruptions[calls].instances.len()), (9, 10));
    });
}

#[test]
fn a_rollback_waits_for_bad_instances_that_are_still_being_created() {
    in_both_kinds(4, |set| {
        let world = with_foreign(set);
        world.state().azure.settings_mut().timing.create = minutes(5);
        world.break_image(1, Defect::Unhealthy);
        world.write_image(set, 1);
        world.run(&set.with_rollout(json!({ "health_timeout": "1m" })).roll(None));
        world.intervene(Intervention::Autoscale { set: set.id(), capacity: 12 });
        assert_goes_back_to(&world, set, 0);
    });
}

#[test]
fn on_failure_rolls_back_another_tools_image() {
    in_both_kinds(3, |set| {
        let world = with_foreign(set);
        world.break_image(1, Defect::Unhealthy);
        world.write_image(set, 1);
        let run = world.run(&set.with_rollout(json!({ "on_failure": "rollback" })).roll(None));
        assert_eq!((run.state, world.serving(set)), (RunState::RolledBack, 3));
        assert_eq!((world.model_image(set), world.touched(set).len()), (set::image(0), 1));
    });
}

#[test]
fn a_plan_says_when_on_failure_would_have_nowhere_to_go() {
    let set = Set::new(Kind::Uniform, 2).with_rollout(json!({ "on_failure": "rollback" }));
    let world = with_foreign(&set);
    assert!(world.plan(&set.roll(Some(1))).plan.notes.is_empty());
    world.write_profile(&set, &json!({ "osProfile": { "customData": "bmV3" } }));
    assert_mentions(&world.plan(&set.roll(None)).plan.notes, "nowhere to go");
}

#[test]
fn under_latest_a_rollback_pins_the_version_that_worked_and_touches_only_what_differs() {
    for create in [with, with_foreign] {
        in_both_kinds(4, |set| {
            let set = &Set { image: None, ..set.clone() };
            let world = create(set);
            world.break_image(1, Defect::Unhealthy);
            world.intervene(Intervention::PublishImage {
                image: set::image_definition(),
                version: "1.1.0".to_owned(),
            });
            assert_eq!(world.run(&set.roll(None)).state, RunState::Halted);
            assert_goes_back_to(&world, set, 0);
            assert_eq!(world.touched(set).len(), 1);
        });
    }
}

#[test]
fn under_latest_a_rollback_does_not_reimage_an_instance_that_was_only_updated() {
    let set = &Set { image: None, ..Set::new(Kind::Uniform, 3) };
    let world = with(set);
    let slow = merged(check("webhook", "after_instance"), &json!({ "warm_up": "3m" }));
    let with_disk = set.with_arguments(&json!({ "data_disk": [set::data_disk(0)] }));
    world.send(&with_disk.with_rollout(json!({ "checks": [slow] })).apply());
    world.until_sent(set, Action::ManualUpgrade, 1);
    world.wait(minutes(1));
    assert_eq!(world.control(set, "rollback").state, RunState::RolledBack);
    assert_eq!(world.calls(CallKind::Reimage), 0);
}

#[test]
fn a_rollback_that_names_a_run_is_refused_while_another_is_active() {
    for rollout in [json!({}), json!({ "window": [{ "start": "20:00", "end": "21:00" }] })] {
        let set = Set::new(Kind::Uniform, 4);
        let world = with(&set);
        let first = world.run(&set.with_rollout(json!({ "require_approval": true })).roll(Some(1)));
        world.control(&set, "cancel");
        let second = world.send(&set.with_rollout(rollout).roll(Some(2)));
        world.wait(std::time::Duration::from_secs(5));
        let refusal = world.refusal(&rollback(&set, &json!({ "run_id": first.id })));
        assert!(refusal.contains(second.run().as_str()), "{refusal}");
        assert_eq!((world.finish(&second).state, world.on_image(&set, 2)), (RunState::Succeeded, 4));
    }
}

#[test]
fn a_rollback_refuses_a_model_that_rollset_never_saw_rolled_and_offers_to() {
    in_any_set(2, |world, set| {
        world.succeed(&set.roll(Some(1)));
        world.write_image(set, 7);
        assert_stopped(&world.control(set, "rollback"), RunState::Failed, &["1.7.0", "--to"]);
        assert_eq!(world.on_image(set, 1), 2);
    });
}

#[test]
fn to_names_a_version_an_image_or_a_run() {
    in_any_set(4, |world, set| {
        let runs = [1, 2, 3, 4].map(|version| world.succeed(&set.roll(Some(version))).id);
        for (to, version) in [(json!("1.3.0"), 3), (json!(set::image(2)), 2), (json!(runs[0]), 1)] {
            world.state().azure.reset_peak(world.now());
            let run = world.run(&rollback(set, &json!({ "to": to, "rollout": { "max_unavailable": 4 } })));
            assert_eq!((run.state, world.on_image(set, version)), (RunState::RolledBack, 4));
            assert_eq!(world.truth(set).peak_down, 4);
        }
        assert_goes_back_to(world, set, 1);
        assert!(world.refusal(&rollback(set, &json!({ "to": "0123456789abcdef" }))).contains("no model"));
    });
}

#[test]
fn a_rollback_does_not_spread_custom_data_that_came_with_a_return_to_the_image_that_worked() {
    let set = &Set::new(Kind::Uniform, 0);
    let world = with(set);
    // These come up once the model has moved on, so that only their image is known to work.
    world.intervene(Intervention::Autoscale { set: set.id(), capacity: 3 });
    world.send(&set.with_rollout(json!({ "mode": "model_only" })).roll(Some(1)));
    world.wait(minutes(10));
    world.break_image(2, Defect::Unhealthy);
    assert_eq!(world.run(&set.roll(Some(2))).state, RunState::Halted);
    let held = set.with_data(1).with_rollout(json!({ "require_approval": true }));
    assert_eq!(world.run(&held.apply()).state, RunState::AwaitingApproval);

    assert!(world.refusal(&set.ask("rollback")).contains("no earlier model of this set is known to work"));
    assert_eq!(world.ids_where(set, |it| it.custom_data == Some(set::custom_data(0))).len(), 2);
}

#[test]
fn a_named_destination_that_fails_leaves_the_model_that_serves_known_good() {
    in_any_set(4, |world, set| {
        world.succeed(&set.roll(Some(1)));
        for version in [2, 3] {
            world.break_image(version, Defect::Unhealthy);
        }
        assert_eq!(world.run(&set.roll(Some(2))).state, RunState::Halted);
        assert_eq!(world.run(&rollback(set, &json!({ "to": "1.3.0" }))).state, RunState::Halted);
        assert_goes_back_to(world, set, 1);
    });
}
