//! `min_serving`.

use rollset_compute::RunState;
use rollset_simulator::{Defect, Intervention, Power};
use serde_json::json;

use super::{assert_mentions, assert_stopped, in_both_kinds, minutes, with};
use crate::set::{Kind, Set, merged};
use crate::world::World;

fn quorum(set: &Set, min_serving: usize) -> Set {
    set.with_rollout(json!({ "min_serving": min_serving, "max_unavailable": "100%", "canary": 0 }))
}

fn set_power(world: &World, set: &Set, place: usize, power: Power) {
    world.intervene(Intervention::SetPower { set: set.id(), instance: world.ids(set)[place].clone(), power });
}

#[test]
fn the_quorum_limits_a_larger_budget() {
    in_both_kinds(5, |set| {
        let (world, request) = (with(set), quorum(set, 3).with_image(1).apply());
        assert_eq!(world.plan(&request).instances.fewest_serving, 3);
        world.succeed(&request);
        assert_eq!((world.truth(set).peak_down, world.on_image(set, 1)), (2, 5));
    });
}

#[test]
fn a_stopped_instance_does_not_serve_so_the_run_waits_and_then_halts() {
    in_both_kinds(3, |set| {
        let world = with(set);
        let request = quorum(set, 2).with_image(1).apply();
        assert!(!world.plan(&request).plan.notes.concat().contains("min_serving"));
        set_power(&world, set, 2, Power::Deallocated);
        assert_mentions(&world.plan(&request).plan.notes, "min_serving is 2, and 2 of 3 serve");
        let asked = world.send(&request);
        world.wait(minutes(5));
        assert!(world.status(&asked).waiting_for.unwrap().contains("min_serving"));
        assert_stopped(&world.finish(&asked), RunState::Halted, &["min_serving is 2, and 2 of 3 serve"]);
        assert!(world.touched(set).is_empty());

        set_power(&world, set, 2, Power::Running);
        assert_eq!((world.control(set, "resume").state, world.on_image(set, 1)), (RunState::Succeeded, 3));
    });
}

#[test]
fn a_fix_reaches_a_set_that_has_lost_its_quorum() {
    in_both_kinds(3, |set| {
        let world = with(set);
        world.break_image(1, Defect::Unhealthy);
        assert_eq!(world.run(&quorum(set, 0).with_image(1).apply()).state, RunState::Halted);
        assert_eq!(world.serving(set), 0);
        world.succeed(&quorum(set, 3).with_image(2).apply());
    });
}

#[test]
fn a_rollback_keeps_the_quorum() {
    in_both_kinds(4, |set| {
        let world = with(set);
        world.succeed(&quorum(set, 3).with_image(1).apply());
        assert_eq!(
            (world.control(set, "rollback").state, world.truth(set).peak_down),
            (RunState::RolledBack, 1)
        );
    });
}

#[test]
fn a_change_that_could_not_keep_the_quorum_is_refused_before_it_is_written() {
    let set = &Set::new(Kind::Uniform, 3);
    let world = with(set);
    let renamed = set.with_arguments(&json!({ "computer_name_prefix": "other" }));
    for (changed, left) in [
        (quorum(set, 3).with_image(1), 2),
        (Set { instances: 1, ..quorum(set, 2) }, 1),
        (renamed.with_rollout(json!({ "min_serving": 1, "max_disruption": "replace" })), 0),
    ] {
        let words = ["rollout.min_serving", &format!("at most {left} serving")];
        assert_stopped(&world.run(&changed.apply()), RunState::Failed, &words);
    }
    assert_eq!((world.serving(set), world.model_image(set)), (3, crate::set::image(0)));
}

#[test]
fn a_rollback_that_the_quorum_blocks_can_be_given_a_lower_one() {
    let set = &Set::new(Kind::Uniform, 3);
    let world = with(set);
    world.succeed(&quorum(set, 2).with_image(1).apply());
    world.autoscale(set, 2);
    assert_stopped(&world.control(set, "rollback"), RunState::Halted, &["--min-serving"]);
    let run = world.run(&merged(set.ask("rollback"), &json!({ "rollout": { "min_serving": 1 } })));
    assert_eq!((run.state, world.on_image(set, 0)), (RunState::RolledBack, 2));
}

#[test]
fn a_plan_points_out_a_budget_that_lacks_its_percent_sign() {
    let set = Set::new(Kind::Uniform, 5);
    let world = with(&set);
    let notes =
        |budget| world.plan(&set.with_rollout(json!({ "max_unavailable": budget })).roll(Some(1))).plan.notes;
    assert_mentions(&notes(json!(20)), "more than all 5; for a share, write 20%");
    assert!(
        [json!(5), json!("20%")].into_iter().all(|budget| !notes(budget).concat().contains("for a share"))
    );
}
