//! Sets with automatic instance repairs.

use rollset_compute::RunState;
use rollset_simulator::{CallKind, Defect, Fault, Intervention};
use serde_json::{Value, json};

use super::{assert_mentions, assert_stopped, in_both_kinds, minutes, with};
use crate::set::{self, Kind, Set};
use crate::world::World;

fn repaired(set: &Set, policy: &Value) -> Set {
    set.with_arguments(&json!({ "automatic_instance_repair": policy }))
}

#[test]
fn a_bad_canary_is_judged_and_the_model_put_back_before_a_repair_takes_it() {
    in_both_kinds(3, |set| {
        let set =
            &repaired(set, &json!({ "enabled": true })).with_rollout(json!({ "health_timeout": "30m" }));
        let world = with(set);
        world.break_image(1, Defect::Unhealthy);
        assert_mentions(&world.plan(&set.roll(Some(1))).plan.notes, "automatic repairs");
        assert_stopped(&world.run(&set.roll(Some(1))), RunState::Halted, &["reports unhealthy 8m after"]);

        world.wait(minutes(10));
        assert_eq!((world.serving(set), world.on_image(set, 0)), (3, 3));
    });
}

#[test]
fn repairs_that_keep_making_a_bad_instance_do_not_keep_the_run_waiting() {
    in_both_kinds(3, |set| {
        let set =
            &repaired(set, &json!({ "enabled": true })).with_rollout(json!({ "health_timeout": "30m" }));
        let world = with(set);
        world.break_image(1, Defect::Unhealthy);
        let asked = world.send(&set.roll(Some(1)));
        world.until("the canary", || !world.touched(set).is_empty());
        let instance = world.touched(set).remove(0);
        world.intervene(Intervention::ReplaceInstance { set: set.id(), instance });
        assert_stopped(&world.finish(&asked), RunState::Halted, &["stayed down", "model is back on"]);
    });
}

#[test]
fn the_repair_action_changes_with_repairs_off_and_stays_if_it_is_left_out() {
    let set = &Set::new(Kind::Uniform, 1);
    let with_action = |action: Value| repaired(set, &json!({ "enabled": true, "action": action }));
    let world = with(&with_action(json!("Restart")));
    let policy = || world.truth(set).model["properties"]["automaticRepairsPolicy"].clone();

    assert_eq!(world.succeed(&with_action(json!("Reimage")).apply()).warnings, [""; 0]);
    world.succeed(&with_action(Value::Null).apply());
    assert_eq!(policy(), json!({ "enabled": true, "repairAction": "Reimage" }));
    assert_eq!(world.calls(CallKind::PatchSet), 2);
}

#[test]
fn a_run_that_stops_between_those_two_writes_says_that_repairs_are_off() {
    let set = &repaired(&Set::new(Kind::Uniform, 1), &json!({ "enabled": true }));
    let world = with(set);
    let changed =
        set::merged(set.arguments["automatic_instance_repair"].clone(), &json!({ "action": "Restart" }));
    let asked = world.send(&repaired(set, &changed).apply());
    world.until("the first write", || world.calls(CallKind::PatchSet) == 1);
    world.arm_fault(CallKind::PatchSet, 1, Fault::QuotaExceeded);
    assert_mentions(&world.finish(&asked).warnings, "automatic repairs are off");

    let run = world.control(set, "resume");
    assert_eq!((run.state, run.warnings), (RunState::Succeeded, Vec::new()));
}

#[test]
fn repairs_are_on_again_before_the_rest_of_a_change_can_be_refused() {
    let set = &repaired(&Set::new(Kind::Uniform, 1), &json!({ "enabled": true }));
    let world = with(set);
    let changed = repaired(set, &json!({ "enabled": true, "action": "Restart" })).with_image(1);
    let asked = world.send(&changed.apply());
    world.until("the second write", || world.calls(CallKind::PatchSet) == 2);
    world.arm_fault(CallKind::PatchSet, 1, Fault::QuotaExceeded);
    let run = world.finish(&asked);
    assert_eq!(run.state, RunState::Halted);
    assert!(!run.warnings.concat().contains("repairs are off"), "{:?}", run.warnings);
    assert_eq!(world.truth(set).model["properties"]["automaticRepairsPolicy"]["enabled"], true);
}

#[test]
fn a_replacement_that_azure_is_still_making_has_not_begun_to_use_its_health_timeout() {
    in_both_kinds(2, |set| {
        let (world, set) = (World::default(), &set.with_rollout(json!({ "health_timeout": "1m" })));
        world.break_image(0, Defect::Unhealthy);
        assert_eq!(world.run(&set.apply()).state, RunState::Halted);
        world.intervene(Intervention::MendAll);
        for instance in world.ids(set) {
            world.intervene(Intervention::ReplaceInstance { set: set.id(), instance });
        }
        world.succeed(&set.apply());
        assert_eq!(world.serving(set), 2);
    });
}
