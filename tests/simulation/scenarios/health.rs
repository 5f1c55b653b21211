//! The health gate.

use std::time::Duration;

use rollset_compute::RunState;
use rollset_simulator::{Defect, Intervention};
use serde_json::json;

use super::{assert_stopped, in_both_kinds, minutes, with, with_azure};
use crate::set::{Health, Set};

#[test]
fn an_image_that_boots_and_does_not_serve_stops_at_the_canary() {
    for health in [Health::Binary, Health::Rich] {
        in_both_kinds(5, |set| {
            let set =
                &Set { health, ..set.with_rollout(json!({ "health_timeout": "2m", "max_unavailable": 3 })) };
            let world = with(set);
            world.break_image(1, Defect::Unhealthy);
            let run = world.run(&set.with_image(1).apply());
            let [canary] = &world.touched(set)[..] else { panic!("more than the canary was touched") };
            assert_stopped(&run, RunState::Halted, &[canary, "unhealthy", "rollback"]);
            assert_eq!((run.instances.failed, run.instances.pending), (1, 4));
        });
    }
}

#[test]
fn an_instance_that_is_still_initializing_holds_its_slot() {
    in_both_kinds(2, |set| {
        let set = &Set { health: Health::Rich, ..set.clone() };
        let world = with_azure(set, |azure| azure.timing.warm_up = minutes(3));
        world.succeed(&set.with_image(1).apply());
        assert_eq!(world.truth(set).peak_down, 1);
        assert_eq!(world.ids_where(set, |instance| instance.serving).len(), 2);
    });
}

#[test]
fn a_reading_from_before_the_reimage_never_counts() {
    for linger in [Duration::from_secs(45), minutes(60)] {
        in_both_kinds(3, |set| {
            let world = with_azure(set, |azure| azure.unconfirmed.health_lingers = Some(linger));
            world.break_image(1, Defect::Unhealthy);
            let rollout = json!({ "health_timeout": "2m", "max_unavailable": 3 });
            let run = world.run(&set.with_image(1).with_rollout(rollout).apply());
            assert_eq!(
                (run.state, run.instances.updated, world.touched(set).len()),
                (RunState::Halted, 0, 1)
            );
        });
    }
}

#[test]
fn a_reading_from_before_the_reimage_does_not_count_for_the_next_run_either() {
    in_both_kinds(3, |set| {
        let world = with_azure(set, |azure| azure.unconfirmed.health_lingers = Some(minutes(60)));
        world.break_image(1, Defect::Unhealthy);
        let request = set.with_image(1).with_rollout(json!({ "health_timeout": "1m" })).apply();
        assert_eq!([world.run(&request).state, world.run(&request).state], [RunState::Halted; 2]);
        assert_eq!(world.touched(set).len(), 1);
    });
}

#[test]
fn a_failed_extension_is_reported_with_its_name_instance_and_message() {
    in_both_kinds(3, |set| {
        let world = with(set);
        world.intervene(Intervention::BreakExtension { containing: "CustomScript".to_owned() });
        let run = world.run(&Set { script: Some(1), ..set.clone() }.apply());
        let [instance] = &world.touched(set)[..] else { panic!("more than the canary was touched") };
        let words = [
            &format!("instance {instance}"),
            "extension script",
            "exit status 1",
            "VMExtensionProvisioningError",
        ];
        assert_stopped(&run, RunState::Halted, &words);
    });
}

#[test]
fn under_health_running_an_instance_that_fails_to_provision_still_stops_the_run() {
    in_both_kinds(2, |set| {
        let set = &Set { health: Health::None, ..set.with_rollout(json!({ "health": "running" })) };
        let world = with(set);
        assert!(world.succeed(&set.with_image(1).apply()).warnings.is_empty());
        world.break_image(2, Defect::FailsProvisioning);
        assert_stopped(&world.run(&set.with_image(2).apply()), RunState::Halted, &["OSProvisioningTimedOut"]);
        assert!(world.on_image(set, 2) <= 1);
    });
}

#[test]
fn a_wholly_broken_set_can_be_fixed_with_the_gate_still_on() {
    in_both_kinds(3, |set| {
        let set = &set.with_rollout(json!({ "health_timeout": "1m" }));
        let world = with(set);
        for instance in world.ids(set) {
            world.intervene(Intervention::MakeUnhealthy { set: set.id(), instance });
        }
        world.break_image(1, Defect::Unhealthy);
        assert_stopped(&world.run(&set.with_image(1).apply()), RunState::Halted, &["unhealthy"]);
        assert_eq!(world.touched(set).len(), 1);
        world.succeed(&set.with_image(2).apply());
        assert_eq!(world.ids_where(set, |instance| instance.serving).len(), 3);
    });
}
