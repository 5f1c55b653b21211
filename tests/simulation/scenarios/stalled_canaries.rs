//! A canary that serves between its update and its reimage, while instances that are down hold every place in the budget.

use rollset_compute::{RunState, RunStatus};
use rollset_simulator::{CallKind, Defect, Fault, Intervention, ThrottleShape};
use serde_json::json;

use super::{assert_stopped, minutes, with, with_azure};
use crate::set::{Kind, Set};
use crate::world::World;

/// Asks for the change, and does `meanwhile` during the canary's update. The next listing comes long after that.
fn roll_slowly(world: &World, change: &Set, meanwhile: impl FnOnce()) -> (RunStatus, usize) {
    let updates = world.calls(CallKind::ManualUpgrade);
    let asked = world.send(&change.apply());
    world.until("the canary's update", || world.calls(CallKind::ManualUpgrade) > updates);
    meanwhile();
    let throttle = Fault::Throttle { shape: ThrottleShape::Arm, retry_after: 240 };
    world.arm_fault(CallKind::ListInstances, 1, throttle);
    world.settle();
    (world.status(&asked), world.touched(change).len())
}

/// Three instances are down, and the canary recovers by itself. They are sick only if another shows that their model works.
fn recover_by_chance(world: &World, change: &Set) -> (RunStatus, usize) {
    for instance in ["0", "1", "2"] {
        world.make_unhealthy(change, instance);
    }
    world.wait(minutes(1));
    roll_slowly(world, change, || {
        world.intervene(Intervention::MakeHealthy { set: change.id(), instance: "0".to_owned() });
    })
}

#[test]
fn a_sick_canary_does_not_wait_for_ever_for_a_place() {
    let set = Set::new(Kind::Uniform, 4);
    let (run, touched) = recover_by_chance(&with(&set), &set.with_image(1).with_data(1));
    assert_eq!((run.state, touched), (RunState::Succeeded, 4));
}

#[test]
fn no_bake_is_passed_over_to_find_a_sick_canary_a_place() {
    let set = Set::new(Kind::Uniform, 4);
    let change = set.with_image(1).with_rollout(json!({ "canary_soak": "5m" }));
    let (run, touched) = recover_by_chance(&with(&set), &change);
    assert_eq!((run.state, touched), (RunState::Halted, 1));
}

#[test]
fn a_good_image_reaches_a_set_that_is_wholly_down() {
    let set = Set::new(Kind::Uniform, 3);
    let world = with_azure(&set, |azure| {
        (azure.unconfirmed.upgrade_swaps_disk, azure.unconfirmed.reimage_renames_disk) = (true, false);
    });
    world.break_image(0, Defect::Unhealthy);
    for instance in ["0", "1", "2"] {
        world.make_unhealthy(&set, instance);
    }
    world.wait(minutes(1));
    let (run, _) = roll_slowly(&world, &set.with_image(1), || {});
    assert_eq!((run.state, world.serving(&set)), (RunState::Succeeded, 3));
}

#[test]
fn a_good_image_reaches_a_set_whose_canary_has_recovered_on_its_old_disk() {
    let set = Set::new(Kind::Uniform, 3);
    let (run, touched) = recover_by_chance(&with(&set), &set.with_image(1));
    assert_eq!((run.state, touched), (RunState::Succeeded, 3));
}

#[test]
fn a_bad_image_gets_one_disk_though_its_canary_is_overtaken() {
    let set = Set::new(Kind::Uniform, 3);
    let world = with(&set);
    world.break_image(1, Defect::Unhealthy);
    let (run, _) = recover_by_chance(&world, &set.with_image(1));
    assert_eq!((run.state, world.on_image(&set, 1), world.serving(&set)), (RunState::Halted, 1, 1));
}

#[test]
fn none_overtakes_a_canary_that_serves_with_a_part_of_the_change() {
    let set = Set::new(Kind::Uniform, 3);
    let with_data = set.with_image(1).with_data(1);
    let resized = Set { size: "Standard_D4s_v5", ..set.with_image(1) };
    for (change, swaps_disk) in [(with_data, true), (resized, false)] {
        let world = with_azure(&set, |azure| azure.unconfirmed.upgrade_swaps_disk = swaps_disk);
        let (run, touched) = recover_by_chance(&world, &change);
        assert_stopped(&run, RunState::Halted, &["--max-unavailable 3"]);
        assert_eq!(touched, 1);
    }
}
