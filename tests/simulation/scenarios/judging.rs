//! Promise 8: a run succeeds only on evidence that the instances which it changed or created serve.

use rollset_compute::RunState;
use rollset_simulator::{Action, CallKind, Defect, Fault, Intervention, Power};
use serde_json::json;

use super::{
    assert_mentions, assert_stopped, in_any_set, in_both_kinds, minutes, with, with_azure, with_foreign,
};
use crate::set::{self, Health, Kind, Set};
use crate::support::checks::check;
use crate::world::World;

#[test]
fn instances_that_die_during_the_last_reimages_fail_the_run() {
    in_any_set(10, |world, set| {
        let asked = world.send(&set.roll(Some(1)));
        world.until("nine", || world.find(&asked).is_some_and(|run| run.instances.updated == 9));
        for instance in world.ids_where(set, |instance| instance.serving && instance.reimages == 1) {
            world.make_unhealthy(set, &instance);
        }
        let run = world.finish(&asked);
        assert_stopped(&run, RunState::Halted, &["was healthy, and now reports unhealthy"]);
        assert_eq!(run.instances.failed, 9);
    });
}

#[test]
fn an_image_that_dies_after_it_first_serves_is_rolled_back() {
    in_any_set(10, |world, set| {
        world.break_image_later(1, 15.0, 1);
        let run = world.run(&set.with_rollout(json!({ "on_failure": "rollback" })).roll(Some(1)));
        assert_stopped(&run, RunState::RolledBack, &["was healthy"]);
        assert_eq!((world.serving(set), world.on_image(set, 0)), (10, 10));
        assert!(world.touched(set).len() <= 3, "{:?}", world.touched(set));
    });
}

#[test]
fn nothing_starts_while_an_instance_is_in_doubt_and_a_short_lapse_is_no_failure() {
    in_both_kinds(4, |set| {
        let world = with(set);
        let rollout = json!({ "canary_soak": "1m", "max_unavailable": 3 });
        let asked = world.send(&set.with_rollout(rollout).roll(Some(1)));
        world.until("the canary", || world.find(&asked).is_some_and(|run| run.instances.updated == 1));
        let canary = world.touched(set).remove(0);
        world.wait(std::time::Duration::from_secs(45));
        world.make_unhealthy(set, &canary);
        world.wait(std::time::Duration::from_secs(25));
        assert_eq!(world.touched(set).len(), 1);
        world.intervene(Intervention::MakeHealthy { set: set.id(), instance: canary });
        assert_eq!(world.finish(&asked).state, RunState::Succeeded);
    });
}

/// Removes each instance that has the bad image a minute after Azure has finished with it.
fn remove_bad_instances(world: &World, set: &Set, remove: fn(String, String) -> Intervention) {
    for _ in 0..40 {
        let bad = world.ids_where(set, |instance| instance.image.ends_with("1.1.0") && !instance.busy);
        world.wait(minutes(1));
        for instance in bad {
            world.try_to_intervene(remove(set.id(), instance));
        }
    }
}

#[test]
fn a_bad_canary_that_is_deleted_or_repaired_has_failed() {
    let removals: [fn(String, String) -> Intervention; 2] = [
        |set, instance| Intervention::DeleteInstance { set, instance },
        |set, instance| Intervention::ReplaceInstance { set, instance },
    ];
    for remove in removals {
        in_both_kinds(5, |set| {
            let world = with(set);
            world.break_image(1, Defect::Unhealthy);
            let asked = world.send(&set.with_rollout(json!({ "on_failure": "rollback" })).roll(Some(1)));
            remove_bad_instances(&world, set, remove);
            assert_stopped(&world.finish(&asked), RunState::RolledBack, &["deleted"]);
            assert_eq!(world.on_image(set, 0), world.serving(set));
            assert!(world.serving(set) >= 4 && world.on_image(set, 1) == 0);
        });
    }
}

#[test]
fn a_run_halts_after_two_canaries_that_left_before_they_served() {
    in_both_kinds(5, |set| {
        let world = with(set);
        let asked = world.send(&set.roll(Some(1)));
        for canary in 1..=2 {
            world.until_sent(set, Action::Reimage, canary);
            let instance = world.touched(set).pop().unwrap();
            world.intervene(Intervention::DeleteInstance { set: set.id(), instance });
        }
        assert_stopped(&world.finish(&asked), RunState::Halted, &["two canaries"]);
        assert_eq!(world.on_image(set, 0), 3);
    });
}

#[test]
fn an_instance_that_is_scaled_in_while_it_warms_up_is_no_failure() {
    let set = Set::new(crate::set::Kind::Uniform, 3);
    let world = super::with_azure(&set, |azure| azure.timing.warm_up = minutes(2));
    let asked = world.send(&set.roll(Some(1)));
    world.until("the last reimage", || world.reimages(&set) == [1, 1, 1]);
    world.wait(minutes(1));
    world.autoscale(&set, 2);
    let run = world.finish(&asked);
    assert_eq!((run.state, run.instances.gone, run.instances.failed), (RunState::Succeeded, 1, 0));
}

#[test]
fn a_canary_that_is_deleted_is_replaced_and_soaks_again() {
    for rollout in [json!({ "canary_soak": "20m" }), json!({ "require_approval": true })] {
        in_both_kinds(4, |set| {
            let world = with(set);
            let asked = world.send(&set.with_rollout(rollout.clone()).roll(Some(1)));
            world.until("the canary", || world.find(&asked).is_some_and(|run| run.instances.updated == 1));
            world.wait(minutes(15));
            let instance = world.touched(set).remove(0);
            world.intervene(Intervention::DeleteInstance { set: set.id(), instance });
            world.wait(minutes(15));
            let run = world.status(&asked);
            assert_eq!((world.on_image(set, 1), run.instances.updated, run.instances.pending), (1, 1, 2));
        });
    }
}

#[test]
fn approval_is_no_longer_asked_for_a_canary_that_has_died() {
    in_both_kinds(3, |set| {
        let world = with(set);
        let run = world.run(&set.with_rollout(json!({ "require_approval": true })).roll(Some(1)));
        assert_eq!(run.state, RunState::AwaitingApproval);
        world.make_unhealthy(set, &world.touched(set)[0]);
        world.wait(minutes(5));
        assert_stopped(&world.current(set).unwrap(), RunState::Halted, &["was healthy"]);
    });
}

#[test]
fn max_failed_never_passes_a_run_none_of_whose_instances_serves() {
    in_any_set(1, |world, set| {
        world.break_image(1, Defect::Unhealthy);
        let run = world.run(&set.with_rollout(json!({ "max_failed": 1 })).roll(Some(1)));
        assert_stopped(&run, RunState::Halted, &["unhealthy"]);
    });
}

#[test]
fn a_set_that_is_created_on_a_bad_image_halts_however_often_it_is_applied() {
    for upgrade_mode in ["Manual", "Automatic"] {
        in_both_kinds(3, |set| {
            let (world, set) = (World::default(), Set { upgrade_mode, ..set.clone() });
            world.break_image(0, Defect::Unhealthy);
            for _ in 0..2 {
                assert_stopped(&world.run(&set.apply()), RunState::Halted, &["health"]);
            }
            world.succeed(&set.with_image(1).apply());
            assert_eq!(world.serving(&set), 3);
        });
    }
}

#[test]
fn with_a_change_capacity_is_raised_only_after_the_canary() {
    in_both_kinds(3, |set| {
        let world = with(set);
        let larger = Set { instances: 12, ..set.with_rollout(json!({ "on_failure": "rollback" })) };
        world.break_image(1, Defect::Unhealthy);
        assert_eq!(world.run(&larger.with_image(1).apply()).state, RunState::RolledBack);
        assert_eq!((world.ids(set).len(), world.serving(set), world.truth(set).peak_down), (3, 3, 1));

        world.succeed(&larger.with_image(2).apply());
        assert_eq!((world.on_image(set, 2), world.serving(set)), (12, 12));
    });
}

#[test]
fn growth_that_a_cancelled_run_held_back_is_made_by_the_next() {
    in_both_kinds(2, |set| {
        let world = with(set);
        let larger = Set { instances: 4, ..set.with_image(1) };
        world.run(&larger.with_rollout(json!({ "require_approval": true })).apply());
        world.control(set, "cancel");
        assert_eq!(world.ids(set).len(), 2);
        world.succeed(&larger.apply());
        assert_eq!((world.on_image(set, 1), world.serving(set)), (4, 4));
    });
}

#[test]
fn an_empty_set_that_grows_with_a_change_gets_one_new_instance_as_its_canary() {
    in_both_kinds(0, |set| {
        let world = with(set);
        world.break_image(1, Defect::Unhealthy);
        let larger = Set { instances: 5, ..set.clone() };
        assert_stopped(&world.run(&larger.with_image(1).apply()), RunState::Halted, &["unhealthy"]);
        assert_eq!(world.ids(set).len(), 1);
        world.succeed(&larger.with_image(2).apply());
        assert_eq!((world.on_image(set, 2), world.serving(set)), (5, 5));
    });
}

#[test]
fn plain_growth_waits_for_health_and_for_no_window_soak_or_approval() {
    in_both_kinds(2, |set| {
        let world = with(set);
        let window = json!([{ "start": "20:00", "end": "21:00" }]);
        let rollout = json!({ "window": window, "canary_soak": "5h", "require_approval": true });
        let started = world.now();
        world.succeed(&Set { instances: 4, ..set.with_rollout(rollout) }.apply());
        assert!(world.serving(set) == 4 && world.since(started) < minutes(10));
    });
}

#[test]
fn with_no_health_signal_a_run_holds_after_its_canary() {
    for instances in [1, 10] {
        in_both_kinds(instances, |set| {
            let set = &Set { health: Health::None, ..set.clone() };
            let world = with_foreign(set);
            world.break_image(1, Defect::Unhealthy);
            assert_mentions(&world.plan(&set.roll(Some(1))).plan.notes, "holds after the canary");
            let run = world.run(&set.roll(Some(1)));
            assert_eq!((run.state, world.serving(set)), (RunState::AwaitingApproval, instances - 1));
            assert_mentions(&run.warnings, "health: running");
            assert_eq!(
                (world.control(set, "rollback").state, world.serving(set)),
                (RunState::RolledBack, instances)
            );
        });
    }
}

#[test]
fn only_health_running_waives_that_hold() {
    in_both_kinds(3, |set| {
        let set = &Set { health: Health::None, ..set.clone() };
        let world = with(set);
        let run = world.run(&set.with_rollout(json!({ "canary": 0 })).roll(Some(1)));
        assert_stopped(&run, RunState::Failed, &["health: running"]);
        let run = world.run(&set.with_rollout(json!({ "health": "extension" })).roll(Some(1)));
        assert_stopped(&run, RunState::Failed, &["rollout.health", "Application Health"]);
        assert!(world.touched(set).is_empty());
        world.succeed(&set.with_rollout(json!({ "health": "running" })).roll(Some(1)));

        world.run(&set.roll(Some(2)));
        assert_eq!((world.control(set, "approve").state, world.on_image(set, 2)), (RunState::Succeeded, 3));
    });
}

#[test]
fn an_instance_that_was_sick_before_is_not_the_canary_and_not_the_changes_fault() {
    in_any_set(20, |world, set| {
        let sick = world.ids(set).into_iter().min().unwrap();
        world.make_unhealthy(set, &sick);
        for version in [1, 2] {
            let calls = world.truth(set).disruptions.len();
            let run = world.finish_with_sick(set, &sick, &set.roll(Some(version)));
            assert_eq!((run.state, run.instances.updated), (RunState::Succeeded, 19), "{:?}", run.reason);
            assert!(run.instances.exceptions[0].to_string().contains("before the run"));
            assert_ne!(world.truth(set).disruptions[calls].instances[0].instance_id, sick);
            assert_eq!(world.on_image(set, version), 20);
        }
    });
}

#[test]
fn with_no_room_for_a_healthy_canary_a_sick_one_that_stays_so_halts_the_run_without_blame() {
    in_any_set(3, |world, set| {
        let sick = world.ids(set).remove(1);
        world.make_unhealthy(set, &sick);
        let request = set.with_rollout(json!({ "on_failure": "rollback" })).roll(Some(1));
        let run = world.finish_with_sick(set, &sick, &request);
        assert_stopped(&run, RunState::Halted, &["before the run", "--max-unavailable 2"]);
        assert_eq!((world.touched(set), world.serving(set)), (vec![sick.clone()], 2));

        let request = set.with_rollout(json!({ "max_unavailable": 2 })).roll(Some(1));
        assert_eq!(world.finish_with_sick(set, &sick, &request).state, RunState::Succeeded);
    });
}

#[test]
fn a_roll_with_nothing_to_do_halts_on_a_set_that_is_down() {
    in_both_kinds(1, |set| {
        let world = with_foreign(set);
        world.make_unhealthy(set, &world.ids(set)[0]);
        assert_stopped(&world.run(&set.roll(Some(0))), RunState::Halted, &["nothing to roll", "0 of 1"]);
    });
}

#[test]
fn a_roll_of_a_set_with_no_running_instance_says_that_nothing_was_tried() {
    in_both_kinds(1, |set| {
        let world = with(set);
        let instance = world.ids(set).remove(0);
        world.intervene(Intervention::SetPower { set: set.id(), instance, power: Power::Deallocated });
        assert_mentions(&world.succeed(&set.roll(Some(1))).warnings, "nothing was tried");
        world.succeed(&set.roll(Some(2)));
        world.control(set, "rollback");
        assert_eq!(world.model_image(set), crate::set::image(0));
    });
}

#[test]
fn a_plan_states_the_fewest_instances_that_will_serve() {
    in_both_kinds(3, |set| {
        let fewest = |world: &World, set: &Set| {
            json!(world.plan(&set.roll(Some(1))))["instances"]["fewest_serving"].take()
        };
        let world = with(set);
        assert_eq!(fewest(&world, set), 2);
        let instance = world.ids(set).remove(0);
        world.intervene(Intervention::SetPower { set: set.id(), instance, power: Power::Deallocated });
        assert_eq!(fewest(&world, set), 1);

        let set = &Set { upgrade_mode: "Automatic", ..set.clone() };
        let world = with(set);
        assert_eq!(fewest(&world, set), 0);
        assert_mentions(&world.plan(&set.roll(Some(1))).plan.notes, "all go down together");
    });
}

#[test]
fn a_creation_that_left_the_set_empty_is_not_a_success_until_the_instances_serve() {
    in_both_kinds(3, |set| {
        let world = World::default();
        world.arm_fault(CallKind::PutSet, 1, Fault::Preempt { applied: false });
        world.succeed(&set.apply());
        assert_eq!(world.serving(set), 3);
    });
}

#[test]
fn a_reading_from_before_azures_own_upgrade_never_counts() {
    in_both_kinds(2, |set| {
        let set = &Set { upgrade_mode: "Automatic", ..set.clone() };
        let world = with_azure(set, |azure| azure.unconfirmed.health_lingers = Some(minutes(60)));
        world.break_image(1, Defect::Unhealthy);
        assert_eq!(world.run(&set.roll(Some(1))).state, RunState::Halted);
    });
}

#[test]
fn a_created_instance_is_judged_though_somebody_has_changed_the_model_since() {
    let set = &Set::new(Kind::Uniform, 2).with_image(1);
    for (is_bad, end) in [(true, RunState::Halted), (false, RunState::Succeeded)] {
        let world = World::default();
        if is_bad {
            world.break_image(1, Defect::Unhealthy);
        }
        world.arm_fault(CallKind::PutSet, 1, Fault::LoseReply);
        let asked = world.send(&set.apply());
        world.until("the set", || {
            world
                .find_truth(set)
                .is_some_and(|it| it.instances.len() == 2 && it.instances.iter().all(|vm| !vm.busy))
        });
        world.intervene(Intervention::AddExtension { set: set.id(), name: "agent".to_owned() });
        assert_eq!(world.finish(&asked).state, end);
    }
}

/// Azure may leave out the alerts that a role does not cover, where one would expect a refusal.
#[test]
fn an_empty_list_of_alerts_is_no_answer_unless_the_role_covers_what_the_rule_watches() {
    let set = Set::new(Kind::Uniform, 2);
    let world = with(&set);
    world.watch_with_alert(&set.id());
    world.state().azure.report_actions(&["Microsoft.Compute/*", "Microsoft.Insights/*/read"]);
    let run =
        world.run(&set.with_rollout(json!({ "checks": [check("alerts", "before_run")] })).roll(Some(1)));
    assert_stopped(&run, RunState::Halted, &["lacks Microsoft.AlertsManagement/alerts/read", &set.id()]);
    assert_eq!(world.model_image(&set), set::image(0));

    world.state().azure.report_actions(&["*/read"]);
    assert_eq!(world.control(&set, "resume").state, RunState::Succeeded);
}

#[test]
fn overriding_the_only_check_that_judges_the_canary_leaves_that_to_a_person() {
    let set = Set { health: Health::None, ..Set::new(Kind::Uniform, 4) };
    let world = with(&set);
    world.break_image(1, Defect::Unhealthy);
    let ids = world.ids(&set);
    world.state().hooks.silent.extend(ids);
    let request = set.with_rollout(json!({ "checks": [check("webhook", "after_instance")] })).roll(Some(1));
    assert_eq!(world.run(&request).state, RunState::Halted);
    world.send(&set::merged(set.ask("resume"), &json!({ "override": "webhook", "note": "it is down" })));
    world.settle();
    assert_eq!((world.current(&set).unwrap().state, world.serving(&set)), (RunState::AwaitingApproval, 3));
}
