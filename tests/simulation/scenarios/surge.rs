//! Surge: extra instances that serve while the set's own are rolled. The referee sees to it that none is left over.

use rollset_compute::RunState;
use rollset_simulator::{CallKind, Defect, Fault, Intervention, Power, Protection, ThrottleShape};
use serde_json::{Value, json};

use super::{assert_mentions, assert_stopped, in_both_kinds, minutes, with, with_azure};
use crate::set::{self, Kind, Set, merged};
use crate::support::checks::{alert_rule, check};
use crate::world::{Setup, World};

fn surging(set: &Set, max_surge: impl Into<Value>, more: &Value) -> Set {
    set.with_rollout(merged(json!({ "max_surge": max_surge.into(), "max_unavailable": 0 }), more))
}

fn roll(set: &Set, max_surge: impl Into<Value>) -> Value {
    surging(set, max_surge, &json!({})).roll(Some(1))
}

fn vms(world: &World, set: &Set) -> Vec<String> {
    world.truth(set).instances.into_iter().map(|instance| instance.vm_id).collect()
}

fn capacity(world: &World, set: &Set) -> Value {
    world.truth(set).model["sku"]["capacity"].clone()
}

fn until_extras_serve(world: &World, set: &Set, count: usize) {
    world.until("the extra instances", || world.serving(set) == set.instances + count);
}

#[test]
fn a_set_keeps_its_instances_and_never_has_fewer_serving() {
    in_both_kinds(5, |set| {
        let world = with(set);
        let (own, plan) = (vms(&world, set), world.plan(&roll(set, "30%")).instances);
        assert_eq!((plan.extra, plan.reimage, plan.fewest_serving), (2, 5, 5));
        let (run, fewest, most) = world.watch(set, &world.send(&roll(set, "30%")));
        assert_eq!((run.state, fewest, most), (RunState::Succeeded, 5, 7));
        assert_eq!((run.instances.total, run.instances.updated, run.instances.gone), (5, 5, 0));
        assert_eq!((vms(&world, set), capacity(&world, set), world.on_image(set, 1)), (own, json!(5), 5));
        assert!(run.warnings.is_empty(), "{:?}", run.warnings);
    });
}

#[test]
fn a_plans_order_and_a_runs_time_left_count_the_extra_instances() {
    let set = &Set::new(Kind::Uniform, 20);
    let world = with(set);
    let request = surging(set, 10, &json!({ "stages": [{ "instances": "100%" }] })).roll(Some(1));
    let (plan, asked) = (world.plan(&request), world.send(&request));
    assert!(plan.order.unwrap().starts_with("the extra instances first, then stage by stage, up to 10"));
    world.until_sent(set, rollset_simulator::Action::ManualUpgrade, 1);
    assert!(world.status(&asked).time_left.unwrap() <= plan.likely_time.unwrap());
    assert_eq!(world.finish(&asked).state, RunState::Succeeded);
}

#[test]
fn a_set_that_another_tool_owns_ends_with_the_capacity_that_it_had_whether_or_not_deleting_lowers_it() {
    for lowers in [true, false] {
        let (set, mut setup) = (Set::new(Kind::Flexible, 2), Setup::default());
        setup.azure.unconfirmed.flexible_delete_lowers_capacity = lowers;
        let world = World::new(setup);
        world.create_foreign(&set);
        let own = vms(&world, &set);
        world.succeed(&roll(&set, 1));
        assert_eq!((vms(&world, &set), capacity(&world, &set)), (own, json!(2)));
    }
}

#[test]
fn the_extra_instances_are_the_canary_and_a_rollback_only_deletes_them() {
    in_both_kinds(3, |set| {
        let world = with(set);
        world.break_image(1, Defect::Unhealthy);
        let (own, run) = (vms(&world, set), world.run(&roll(set, 2)));
        assert_stopped(&run, RunState::Halted, &["model is back on", "still has 2 extra instances"]);
        assert_eq!((run.instances.extra, world.serving(set)), (2, 3));
        assert_eq!(world.control(set, "rollback").state, RunState::RolledBack);
        assert_eq!((vms(&world, set), world.touched(set).len()), (own, 0));
    });
}

#[test]
fn a_corrected_request_uses_the_extra_instances_that_the_halted_run_left() {
    let set = &Set::new(Kind::Uniform, 3);
    let world = with(set);
    world.break_image(1, Defect::Unhealthy);
    world.run(&roll(set, 1));
    let grown = Set { instances: 4, ..surging(set, 1, &json!({})).with_image(2) };
    let (run, fewest, most) = world.watch(set, &world.send(&grown.apply()));
    assert_eq!((run.state, fewest, most, world.on_image(set, 2)), (RunState::Succeeded, 3, 4, 4));
}

#[test]
fn a_request_that_is_refused_while_extra_instances_are_left_halts_and_cancel_deletes_them() {
    let set = &Set::new(Kind::Uniform, 3);
    let world = with(set);
    world.break_image(1, Defect::Unhealthy);
    world.run(&roll(set, 1));
    let refused = world.run(&set.with_rollout(json!({ "max_disruption": "none" })).roll(Some(2)));
    assert_stopped(&refused, RunState::Halted, &["max_disruption is none", "still has 1 extra instance"]);
    assert_eq!((world.control(set, "cancel").state, world.ids(set).len()), (RunState::Cancelled, 3));
}

#[test]
fn the_extra_instances_that_a_halted_run_left_go_before_the_set_shrinks_or_is_released() {
    let set = &Set::new(Kind::Uniform, 3);
    for (request, left) in [(Set { instances: 2, ..set.clone() }.apply(), 2), (set.ask("release"), 3)] {
        let world = with(set);
        world.break_image(1, Defect::Unhealthy);
        world.run(&roll(set, 1));
        world.succeed(&request);
        assert_eq!((world.ids(set).len(), world.serving(set)), (left, left));
    }
}

#[test]
fn a_cancelled_run_deletes_its_extra_instances_once_the_one_in_flight_is_back() {
    in_both_kinds(3, |set| {
        let world = with(set);
        let asked = world.send(&roll(set, 1));
        world.until("the first instance", || !world.touched(set).is_empty());
        world.send(&set.ask("cancel"));
        let (run, fewest, _) = world.watch(set, &asked);
        assert_eq!((run.state, fewest, world.ids(set).len()), (RunState::Cancelled, 3, 3));
    });
}

#[test]
fn harm_in_the_middle_is_rolled_back_with_no_fewer_serving_than_it_left() {
    let set = &Set::new(Kind::Uniform, 4);
    let world = with(set);
    let asked = world.send(&surging(set, 1, &json!({ "on_failure": "rollback" })).roll(Some(1)));
    world.until("two instances", || world.on_image(set, 1) == 3 && world.serving(set) == 5);
    world.break_image(1, Defect::Unhealthy);
    let (run, fewest, most) = world.watch(set, &asked);
    assert_eq!((run.state, fewest, most, world.on_image(set, 0)), (RunState::RolledBack, 4, 5, 4));
}

#[test]
fn no_quota_or_no_capacity_halts_with_the_set_as_it_was() {
    for (fault, words) in
        [(Fault::QuotaExceeded, "Raise the quota"), (Fault::AllocationFailed, "Wait for capacity")]
    {
        let set = &Set::new(Kind::Uniform, 2);
        let world = with(set);
        let asked = world.send(&roll(set, 2));
        world.until("the model", || world.model_image(set) == set::image(1));
        world.arm_fault(CallKind::PatchSet, 1, fault);
        let run = world.finish(&asked);
        assert_stopped(&run, RunState::Halted, &["adding the extra instances", words]);
        assert_eq!((capacity(&world, set), world.serving(set), run.instances.extra), (json!(2), 2, 0));
        assert_eq!(world.control(set, "resume").state, RunState::Succeeded);
    }
}

#[test]
fn what_azure_could_not_allocate_is_taken_back_and_the_change_is_not_blamed() {
    for is_throttled in [false, true] {
        in_both_kinds(3, |set| {
            let world = with(set);
            let asked = world.send(&surging(set, 3, &json!({ "on_failure": "rollback" })).roll(Some(1)));
            world.until("the model", || world.model_image(set) == set::image(1));
            world.arm_fault(CallKind::PatchSet, 1, Fault::AllocationFailedInPart);
            if is_throttled {
                world.arm_fault(
                    CallKind::DeleteInstances,
                    1,
                    Fault::Throttle { shape: ThrottleShape::Arm, retry_after: 5 },
                );
            }
            assert_stopped(&world.finish(&asked), RunState::Halted, &["Wait for capacity", "from a surge"]);
            assert_eq!(capacity(&world, set), world.ids(set).len());
            assert_eq!((world.serving(set), world.touched(set).len()), (4, 0));
            assert_eq!(world.control(set, "resume").state, RunState::Succeeded);
            assert_eq!((capacity(&world, set), world.ids(set).len()), (json!(3), 3));
        });
    }
}

#[test]
fn a_listing_that_misses_an_instance_neither_halts_the_run_nor_leaves_an_extra_one() {
    let set = &Set::new(Kind::Uniform, 3);
    for (place, period) in (0..4).flat_map(|place| [3, 4, 5].map(|period| (place, period))) {
        let world = with(set);
        world.state().hooks.stuck.insert("3".to_owned());
        let drain = json!({ "url": "https://hooks.test/drain", "timeout": "3m", "on_timeout": "proceed" });
        let asked = world.send(&surging(set, 1, &json!({ "drain": drain })).roll(Some(1)));
        until_extras_serve(&world, set, 1);
        for _ in 0..100 {
            world.arm_fault(CallKind::ListInstances, 1, Fault::OmitItem { place });
            world.arm_fault(CallKind::ListInstances, period - 1, Fault::NoEffect);
        }
        let run = world.finish(&asked);
        assert_eq!((run.state, world.ids(set).len()), (RunState::Succeeded, 3), "{place} {period}: {run:?}");
    }
}

#[test]
fn extra_instances_that_were_about_to_leave_stay_for_the_rollback() {
    let set = &Set::new(Kind::Uniform, 3);
    let world = with(set);
    world.state().hooks.stuck.insert("3".to_owned());
    let rules =
        json!({ "drain": { "url": "https://hooks.test/drain" }, "on_failure": "rollback", "min_serving": 3 });
    let asked = world.send(&surging(set, 1, &rules).roll(Some(1)));
    world.until("the last drain", || world.state().hooks.first_asked.contains_key("3"));
    world.make_unhealthy(set, "0");
    world.until("the rollback", || world.model_image(set) == set::image(0));
    world.state().hooks.stuck.clear();
    assert_eq!(
        (world.finish(&asked).state, world.calls(CallKind::DeleteInstances)),
        (RunState::RolledBack, 1)
    );
}

#[test]
fn a_check_that_keeps_an_extra_instance_from_a_rollback_does_not_keep_one_that_is_down() {
    let set = &Set::new(Kind::Uniform, 3);
    let world = with(set);
    world.declare(json!({ "kind": "alert_rule", "id": alert_rule() }));
    let rules = json!({ "checks": [check("alerts", "before_instance")], "canary_soak": "10m" });
    let asked = world.send(&surging(set, 2, &rules).roll(Some(1)));
    until_extras_serve(&world, set, 2);
    world.wait(minutes(2));
    world.make_unhealthy(set, "4");
    world.declare(json!({ "kind": "fire_alert", "id": alert_rule() }));
    assert_eq!(world.finish(&asked).state, RunState::Halted);
    assert_stopped(&world.control(set, "rollback"), RunState::Halted, &["still has 1 extra instance"]);
    assert_eq!((world.ids(set).len(), world.serving(set)), (4, 4));
}

#[test]
fn a_release_drains_the_extra_instances_that_it_deletes() {
    let set = &Set::new(Kind::Uniform, 2);
    let world = with(set);
    world.state().hooks.stuck.insert("0".to_owned());
    let drain = json!({ "url": "https://hooks.test/drain", "timeout": "1m", "on_timeout": "halt" });
    assert_eq!(world.run(&surging(set, 1, &json!({ "drain": drain })).roll(Some(1))).instances.extra, 1);
    world.succeed(&set.ask("release"));
    assert!(world.state().hooks.first_asked.contains_key("2"));
}

#[test]
fn the_spare_instances_of_overprovisioning_are_not_taken_for_extra_ones() {
    let set = Set::new(Kind::Uniform, 3).with_arguments(&json!({ "overprovision": true }));
    for seed in 0..5 {
        let world = with_azure(&set, |azure| azure.seed = seed);
        let own = vms(&world, &set);
        assert!(world.succeed(&roll(&set, 2)).warnings.is_empty());
        assert_eq!(vms(&world, &set), own);
    }
}

#[test]
fn a_surge_keeps_within_the_autoscale_maximum_and_is_refused_if_that_leaves_no_room() {
    let set = &Set::new(Kind::Uniform, 4);
    let world = with(set);
    world.intervene(Intervention::AutoscaleSetting { set: set.id(), maximum: 4 });
    assert_stopped(&world.run(&roll(set, 2)), RunState::Failed, &["leaves room for 0 extra instances"]);
    world.intervene(Intervention::AutoscaleSetting { set: set.id(), maximum: 5 });
    let (run, fewest, most) = world.watch(set, &world.send(&roll(set, 2)));
    assert_eq!((run.state, fewest, most), (RunState::Succeeded, 4, 5));
}

#[test]
fn what_autoscale_adds_meanwhile_stays() {
    let set = &Set::new(Kind::Uniform, 3);
    let world = with(set);
    let asked = world.send(&roll(set, 1));
    world.until("the extra instance", || world.ids(set).len() == 4);
    world.intervene(Intervention::Autoscale { set: set.id(), capacity: 6 });
    assert_eq!(world.finish(&asked).state, RunState::Succeeded);
    assert_eq!(world.ids(set), ["0", "1", "2", "4", "5"]);
}

#[test]
fn a_run_whose_extra_instances_are_scaled_in_or_evicted_halts_and_does_not_surge_again_by_itself() {
    let set = &Set::new(Kind::Uniform, 3);
    for loss in [
        Intervention::Autoscale { set: set.id(), capacity: 3 },
        Intervention::SetPower { set: set.id(), instance: "3".to_owned(), power: Power::Deallocated },
    ] {
        let world = with(set);
        let asked = world.send(&surging(set, 1, &json!({ "canary_soak": "5m" })).roll(Some(1)));
        until_extras_serve(&world, set, 1);
        world.wait(minutes(1));
        world.intervene(loss);
        assert_stopped(&world.finish(&asked), RunState::Halted, &["no extra instance running"]);
        assert_eq!((world.touched(set).len(), world.serving(set)), (0, 3));
        world.control(set, "cancel");
        assert_eq!(world.ids(set), ["0", "1", "2"]);
    }
}

#[test]
fn an_extra_instance_stays_if_a_scale_in_has_taken_one_of_the_sets_own_or_somebody_has_protected_it() {
    let set = &Set::new(Kind::Uniform, 3);
    let protect =
        Intervention::Protect { set: set.id(), instance: "3".to_owned(), from: Protection::ScaleSetActions };
    let scale_in = Intervention::DeleteInstance { set: set.id(), instance: "2".to_owned() };
    for (act, words) in [(protect, "has protected"), (scale_in, "was scaled in")] {
        let world = with(set);
        let asked = world.send(&surging(set, 1, &json!({ "max_unavailable": 1 })).roll(Some(1)));
        until_extras_serve(&world, set, 1);
        world.intervene(act);
        assert_mentions(&world.finish(&asked).warnings, words);
        assert!(world.ids(set).contains(&"3".to_owned()));
    }
}

#[test]
fn an_extra_instance_that_stays_is_watched_while_the_others_are_deleted() {
    let set = &Set::new(Kind::Uniform, 3);
    let world = with(set);
    let asked = world.send(&surging(set, 2, &json!({ "max_unavailable": 1 })).roll(Some(1)));
    until_extras_serve(&world, set, 2);
    world.intervene(Intervention::DeleteInstance { set: set.id(), instance: "2".to_owned() });
    world.until("the deletion", || world.calls(CallKind::DeleteInstances) > 0);
    world.make_unhealthy(set, "4");
    assert_stopped(&world.finish(&asked), RunState::Halted, &["instance 4 failed"]);
}

#[test]
fn an_extra_instance_is_drained_before_it_is_deleted() {
    let set = &Set::new(Kind::Uniform, 2);
    let world = with(set);
    world.state().hooks.stuck.insert("2".to_owned());
    let checks = json!({ "checks": [check("webhook", "before_instance")] });
    let run = world.run(&surging(set, 1, &checks).roll(Some(1)));
    assert_stopped(&run, RunState::Halted, &["for instance 2", "still has 1 extra instance"]);
    world.state().hooks.stuck.clear();
    assert_eq!((world.control(set, "resume").state, world.ids(set).len()), (RunState::Succeeded, 2));
}

#[test]
fn a_quorum_of_the_whole_set_can_be_rolled_and_approval_comes_before_any_of_its_own() {
    let set = &Set::new(Kind::Uniform, 3);
    let world = with(set);
    let run =
        world.run(&surging(set, 1, &json!({ "min_serving": 3, "require_approval": true })).roll(Some(1)));
    assert_eq!(
        (run.state, run.instances.extra, world.touched(set).len()),
        (RunState::AwaitingApproval, 1, 0)
    );
    assert_eq!(world.control(set, "approve").state, RunState::Succeeded);
}

#[test]
fn extra_instances_that_somebody_has_made_stale_fill_the_stages_before_the_sets_own() {
    let set = &Set::new(Kind::Uniform, 5);
    let world = with(set);
    let stages = json!({ "stages": [{ "instances": 1 }, { "instances": 2, "approval": true }] });
    let asked = world.send(&surging(&set.with_image(1), 2, &stages).apply());
    world.until("the extra instances", || world.ids(set).len() == 7);
    world.intervene(Intervention::AddExtension { set: set.id(), name: "agent".to_owned() });
    assert_eq!((world.finish(&asked).state, world.on_image(set, 1)), (RunState::AwaitingApproval, 2));
    assert_eq!(world.control(set, "approve").state, RunState::Succeeded);
}

#[test]
fn no_budget_and_no_surge_is_refused() {
    let set = &Set::new(Kind::Uniform, 2);
    assert_stopped(&with(set).run(&roll(set, 0)), RunState::Failed, &["max_unavailable: 0 leaves no room"]);
}

#[test]
fn a_quorum_that_only_the_extra_instances_could_make_is_refused() {
    let set = &Set::new(Kind::Uniform, 3);
    let request = surging(set, 2, &json!({ "min_serving": 4 })).roll(Some(1));
    assert_stopped(&with(set).run(&request), RunState::Failed, &["min_serving"]);
}

#[test]
fn a_cancellation_that_would_leave_the_set_short_must_be_asked_for_twice() {
    let set = &Set::new(Kind::Uniform, 3);
    let world = with(set);
    let halted = world.finish_with_sick(set, "0", &surging(set, 1, &json!({})).roll(Some(1)));
    assert_eq!((halted.state, world.serving(set)), (RunState::Halted, 3));
    assert_stopped(&world.control(set, "cancel"), RunState::Halted, &["would leave 2 of 3 serving"]);
    assert_eq!((world.control(set, "cancel").state, world.ids(set).len()), (RunState::Cancelled, 3));
}

#[test]
fn a_rollback_that_is_given_a_budget_does_without_the_quota_for_a_surge() {
    let set = &Set::new(Kind::Uniform, 2);
    let world = with(set);
    world.succeed(&roll(set, 1));
    world.arm_fault(CallKind::PatchSet, 1, Fault::ExpireOperation);
    world.arm_fault(CallKind::PatchSet, 5, Fault::QuotaExceeded);
    assert_stopped(&world.run(&set.ask("rollback")), RunState::Halted, &["`rollback --max-unavailable 1`"]);
    let run = world.run(&merged(set.ask("rollback"), &json!({ "rollout": { "max_unavailable": 1 } })));
    assert_eq!((run.state, world.on_image(set, 0)), (RunState::RolledBack, 2));
    assert_mentions(&run.warnings, "without a surge");
}

#[test]
fn failures_that_are_tolerated_and_use_up_the_budget_take_an_unproven_change_out_of_the_model() {
    let set = &Set::new(Kind::Uniform, 4);
    for rules in
        [json!({ "max_surge": 1, "max_unavailable": 0, "max_failed": 1 }), json!({ "max_failed": 1 })]
    {
        let world = with(set);
        world.break_image(1, Defect::Unhealthy);
        assert_stopped(
            &world.run(&set.with_rollout(rules).roll(Some(1))),
            RunState::Halted,
            &["model is back on"],
        );
    }
}

#[test]
fn a_plan_leaves_the_extra_instances_of_a_halted_run_out_of_its_counts() {
    let set = &Set::new(Kind::Uniform, 4);
    let world = with(set);
    world.break_image(1, Defect::Unhealthy);
    world.run(&roll(set, 2));
    let grown = world.plan(&Set { instances: 5, ..set.clone() }.apply());
    assert_eq!((grown.plan.changes[0].old.as_deref(), grown.instances.reimage), (Some("4"), 0));
    assert_mentions(&grown.plan.notes, "has left 2 extra instances");
    let corrected = world.plan(&surging(set, 2, &json!({})).roll(Some(2))).instances;
    assert_eq!((corrected.total, corrected.reimage, corrected.extra, corrected.fewest_serving), (4, 4, 0, 4));
}

#[test]
fn an_extra_instance_that_is_protected_from_scale_in_is_not_deleted() {
    in_both_kinds(2, |set| {
        let world = with(set);
        let (own, asked) = (world.ids(set), world.send(&roll(set, 1)));
        until_extras_serve(&world, set, 1);
        let instance = world.ids(set).into_iter().find(|id| !own.contains(id)).unwrap();
        world.intervene(Intervention::Protect { set: set.id(), instance, from: Protection::ScaleIn });
        assert_mentions(&world.finish(&asked).warnings, "has protected");
        assert_eq!(world.ids(set).len(), 3);
    });
}

#[test]
fn a_policy_with_no_budget_and_no_surge_is_not_stored() {
    let set = &Set::new(Kind::Uniform, 2);
    let request = merged(set.ask("configure"), &json!({ "rollout": { "max_unavailable": 0 } }));
    assert!(with(set).refusal(&request).contains("max_unavailable: 0 leaves no room"));
}

#[test]
fn a_cancel_does_not_wait_for_extra_instances_that_never_serve() {
    in_both_kinds(3, |set| {
        let world = with(set);
        world.break_image(1, Defect::Unhealthy);
        let (own, asked) = (
            vms(&world, set),
            world.send(&surging(set, 2, &json!({ "health_timeout": "1h" })).roll(Some(1))),
        );
        world.wait(minutes(8));
        world.send(&set.ask("cancel"));
        world.wait(minutes(10));
        assert_eq!((world.status(&asked).state, vms(&world, set)), (RunState::Cancelled, own));
    });
}

#[test]
fn either_extra_instance_can_go_though_one_of_the_sets_own_is_deleted_before_they_are_seen() {
    for repaired in 0..2 {
        let set = &Set::new(Kind::Uniform, 4);
        let world = with(set);
        let (own, asked) = (world.ids(set), world.send(&roll(set, 2)));
        world.until("the extra instances", || world.ids(set).len() == 6);
        let instance = world.ids_where(set, |it| !own.contains(&it.instance_id)).remove(repaired);
        world.arm_fault(CallKind::Poll, 1, Fault::Throttle { shape: ThrottleShape::Arm, retry_after: 600 });
        world.wait(minutes(5));
        world.intervene(Intervention::DeleteInstance { set: set.id(), instance: own[0].clone() });
        world.until_sent(set, rollset_simulator::Action::ManualUpgrade, 1);
        world.intervene(Intervention::ReplaceInstance { set: set.id(), instance });
        assert_eq!((world.finish(&asked).state, capacity(&world, set)), (RunState::Succeeded, json!(4)));
    }
}

#[test]
fn extra_instances_that_a_scale_in_has_made_the_sets_own_count_in_a_plan_and_in_its_health() {
    let set = &Set::new(Kind::Uniform, 4);
    let world = with(set);
    let own = world.ids(set);
    world.run(&surging(set, 2, &json!({ "require_approval": true })).roll(Some(1)));
    for instance in own.into_iter().take(2) {
        world.intervene(Intervention::DeleteInstance { set: set.id(), instance });
    }
    world.wait(std::time::Duration::from_secs(55));
    let plan = world.plan(&set.ask("rollback")).instances;
    assert_eq!((plan.total, plan.reimage), (4, 2));
    assert_eq!(world.control(set, "cancel").state, RunState::Cancelled);
    assert_eq!(world.status_json(set)["health"]["serving"], 4);
}
