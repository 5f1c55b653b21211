//! Stages, their bakes and approvals, and `preset: careful`.

use std::collections::BTreeSet;

use rollset_compute::{Event, RunState, RunStatus, StageState};
use rollset_simulator::{Action, Intervention, Protection};
use serde_json::{Value, json};

use super::{assert_stopped, in_both_kinds, minutes, with};
use crate::set::{Kind, Set, merged};
use crate::world::World;

fn staged(set: &Set, stages: &Value) -> Value {
    set.with_image(1).with_rollout(json!({ "max_unavailable": "100%", "stages": stages })).apply()
}

fn states(run: &RunStatus) -> String {
    run.stages
        .iter()
        .map(|stage| format!("{} {}", stage.instances, stage.state))
        .collect::<Vec<_>>()
        .join(", ")
}

fn until_baking(world: &World, set: &Set, stage: usize) {
    let is_baking = |run: RunStatus| run.stages.get(stage).is_some_and(|it| it.state == StageState::Baking);
    world.until("a bake", || world.current(set).is_some_and(is_baking));
}

fn configure(set: &Set, rollout: &Value) -> Value {
    merged(set.ask("configure"), &json!({ "rollout": rollout }))
}

#[test]
fn each_stage_bakes_for_its_own_time_and_the_last_before_the_run_ends() {
    in_both_kinds(8, |set| {
        let world = with(set);
        let bakes = [(json!(1), 5, 1), (json!("50%"), 20, 4), (json!("100%"), 10, 8)];
        let stages =
            bakes.iter().map(|(size, bake, _)| json!({ "instances": size, "bake": format!("{bake}m") }));
        let asked = world.send(&staged(set, &stages.collect()));
        for (_, bake, count) in bakes {
            world.until("a stage", || {
                world.ids_where(set, |it| it.reimages == 1 && it.serving).len() == count
            });
            let healthy_at = world.now();
            world.until("what follows", || {
                world.touched(set).len() > count || !world.status(&asked).is_moving()
            });
            assert!((minutes(bake)..minutes(bake + 1)).contains(&world.since(healthy_at)), "{count}");
        }
        let run = world.finish(&asked);
        assert_eq!((run.state, &*states(&run)), (RunState::Succeeded, "1 passed, 4 passed, 8 passed"));
    });
}

#[test]
fn each_approval_lets_one_stage_through() {
    in_both_kinds(6, |set| {
        let world = with(set);
        let stages =
            [json!(1), json!(3), json!("100%")].map(|size| json!({ "instances": size, "approval": true }));
        let mut run = world.run(&staged(set, &json!(stages)));
        for (touched, shown) in [
            (1, "1 awaiting_approval, 3 pending, 6 pending"),
            (3, "1 passed, 3 awaiting_approval, 6 pending"),
            (6, "1 passed, 3 passed, 6 awaiting_approval"),
        ] {
            assert_eq!((run.state, &*states(&run)), (RunState::AwaitingApproval, shown));
            assert_eq!(world.touched(set).len(), touched);
            run = world.control(set, "approve");
        }
        assert_eq!(run.state, RunState::Succeeded);
    });
}

#[test]
fn an_approval_that_comes_early_is_declined_and_is_not_saved_up() {
    let set = &Set::new(Kind::Uniform, 4);
    let world = with(set);
    let stages =
        json!([{ "instances": 1, "approval": true }, { "instances": 2, "bake": "5m", "approval": true }]);
    world.run(&staged(set, &stages));
    world.send(&set.ask("approve"));
    until_baking(&world, set, 1);
    assert_eq!(world.control(set, "approve").state, RunState::AwaitingApproval);
    assert_eq!(world.history().iter().filter(|row| row.event == Event::Refused).count(), 1);
    assert_eq!(world.touched(set).len(), 2);
}

#[test]
fn stages_that_are_larger_than_the_set_still_leave_something_to_approve() {
    let set = &Set::new(Kind::Uniform, 3);
    let world = with(set);
    let request = staged(set, &json!([{ "instances": 5 }, { "instances": 10, "approval": true }]));
    let planned: Vec<_> = world.plan(&request).stages.iter().map(ToString::to_string).collect();
    assert_eq!(planned, ["2 instances in all", "2 instances in all, then approval", "3 instances in all"]);
    assert_eq!((world.run(&request).state, world.touched(set).len()), (RunState::AwaitingApproval, 2));
}

#[test]
fn an_early_stage_takes_from_every_zone_in_turn() {
    in_both_kinds(12, |set| {
        let set = &Set { zones: vec![1, 2, 3], ..set.clone() };
        let world = with(set);
        world.run(&staged(set, &json!([{ "instances": 1 }, { "instances": 6, "approval": true }])));
        let instances = world.truth(set).instances;
        let zones: BTreeSet<_> = instances.iter().map(|it| &it.zone).collect();
        let changed = |zone: &Option<String>| {
            instances.iter().filter(|it| it.zone == *zone && it.reimages == 1).count()
        };
        assert_eq!(zones.into_iter().map(changed).collect::<Vec<_>>(), [2, 2, 2]);
    });
}

#[test]
fn careful_keeps_an_image_that_dies_late_to_one_instance() {
    in_both_kinds(12, |set| {
        let world = with(set);
        world.break_image_later(1, 3000.0, 1);
        let run = world.run(&set.with_image(1).with_rollout(json!({ "preset": "careful" })).apply());
        assert_stopped(&run, RunState::Halted, &["The model is back"]);
        assert_eq!((&*states(&run), world.touched(set).len()), ("1 stopped, 3 pending, 12 pending", 1));
    });
}

#[test]
fn harm_in_a_later_bake_is_rolled_back_with_no_stages() {
    in_both_kinds(6, |set| {
        let world = with(set);
        let stages = json!([{ "instances": 1 }, { "instances": 3, "bake": "1h", "approval": true }]);
        let rollout = json!({ "stages": stages, "on_failure": "rollback", "max_unavailable": 3 });
        let asked = world.send(&set.with_image(1).with_rollout(rollout).apply());
        until_baking(&world, set, 1);
        let broken_at = world.now();
        world.make_unhealthy(set, &world.touched(set)[2]);
        let run = world.finish(&asked);
        assert_eq!((run.state, &*states(&run)), (RunState::RolledBack, "1 passed, 3 stopped, 6 pending"));
        assert_eq!((world.on_image(set, 0), world.touched(set).len()), (6, 3));
        assert!(run.ended_at.unwrap().duration_since(broken_at).as_mins() < 15);
    });
}

#[test]
fn a_second_run_of_the_same_change_stays_within_the_stage() {
    in_both_kinds(8, |set| {
        let world = with(set);
        let request = staged(set, &json!([{ "instances": 1 }, { "instances": "50%", "approval": true }]));
        world.run(&request);
        world.control(set, "cancel");
        assert_eq!((world.run(&request).state, world.touched(set).len()), (RunState::AwaitingApproval, 4));
    });
}

#[test]
fn a_middle_stage_does_not_bake_again_for_an_instance_that_leaves() {
    let set = &Set::new(Kind::Uniform, 6);
    let world = with(set);
    world.send(&staged(set, &json!([{ "instances": 1 }, { "instances": 3, "bake": "20m" }])));
    until_baking(&world, set, 1);
    let began = world.now();
    world.wait(minutes(10));
    world.intervene(Intervention::DeleteInstance { set: set.id(), instance: world.touched(set)[1].clone() });
    world.until_sent(set, Action::ManualUpgrade, 3);
    assert!((minutes(19)..minutes(21)).contains(&world.since(began)), "{:?}", world.since(began));
}

#[test]
fn growth_waits_for_every_stage() {
    let held = |size| json!({ "instances": size, "approval": true });
    for stages in [json!([{ "instances": 1 }, held(json!(2))]), json!([held(json!("100%"))])] {
        in_both_kinds(3, |set| {
            let world = with(set);
            let larger = Set { instances: 5, ..set.clone() };
            let run = world.run(&staged(&larger, &stages));
            assert_eq!((run.state, world.ids(set).len()), (RunState::AwaitingApproval, 3));
            assert_eq!(
                (world.control(set, "approve").state, world.on_image(set, 1)),
                (RunState::Succeeded, 5)
            );
        });
    }
}

#[test]
fn creating_a_set_or_changing_nothing_has_no_stages() {
    let set = &Set::new(Kind::Uniform, 3).with_rollout(json!({ "preset": "careful" }));
    let world = World::default();
    for _ in 0..2 {
        assert!(world.plan(&set.apply()).stages.is_empty());
        let run = world.succeed(&set.apply());
        assert!(
            run.stages.is_empty()
                && run.ended_at.unwrap().duration_since(run.started_at.unwrap()).as_mins() < 10
        );
    }
}

#[test]
fn a_policys_stages_hold_for_a_roll_and_not_for_an_emergency() {
    let set = &Set::new(Kind::Uniform, 4);
    let world = with(set);
    world.run(&configure(
        set,
        &json!({ "stages": [{ "instances": 1 }, { "instances": 2, "bake": "1h", "approval": true }] }),
    ));
    assert_eq!(
        (world.run(&set.roll(Some(1))).state, world.on_image(set, 1)),
        (RunState::AwaitingApproval, 2)
    );
    world.control(set, "cancel");

    // Its own canary replaces the stages, and the approval stays.
    let run = world.run(&merged(set.roll(Some(2)), &json!({ "rollout": { "canary": 1 } })));
    assert_eq!((run.state, world.on_image(set, 2)), (RunState::AwaitingApproval, 1));
    let started = world.history().into_iter().rfind(|row| row.event == Event::Started).unwrap();
    assert_eq!(started.detail.unwrap(), "overrides the policy with canary: 1");
    world.control(set, "cancel");

    let run = world.succeed(&merged(set.roll(Some(3)), &json!({ "emergency": "CVE-1" })));
    assert!(run.ended_at.unwrap().duration_since(run.started_at.unwrap()).as_mins() < 30);
}

#[test]
fn configured_stages_replace_an_applied_canary_and_outlast_its_refusal_of_approval() {
    let set = &Set::new(Kind::Uniform, 4).with_rollout(json!({ "canary": 3, "require_approval": false }));
    let world = with(set);
    world.run(&configure(set, &json!({ "stages": [{ "instances": 2, "approval": true }] })));
    let policy = json!({ "stages": [{ "instances": "2", "bake": "0s", "approval": true }] });
    assert_eq!(world.status_json(set)["policy"]["rollout"], policy);
    let notes = world.plan(&set.apply()).plan.notes;
    assert_eq!(notes, ["the request's `canary` replaces the stages of the policy, and their bakes"]);
}

#[test]
fn instances_from_scale_out_fill_a_stage_and_are_watched_through_its_bake() {
    in_both_kinds(6, |set| {
        let world = with(set);
        let asked = world.send(&staged(
            set,
            &json!([{ "instances": 1, "bake": "10m" }, { "instances": 3, "bake": "10m" }]),
        ));
        until_baking(&world, set, 0);
        let old = world.ids(set);
        world.autoscale(set, 8);
        until_baking(&world, set, 1);
        assert_eq!((world.on_image(set, 1), world.touched(set).len()), (3, 1));
        world.make_unhealthy(set, &world.ids_where(set, |it| !old.contains(&it.instance_id))[0]);
        assert_eq!((world.finish(&asked).state, world.touched(set).len()), (RunState::Halted, 1));
    });
}

#[test]
fn a_stage_waits_for_protected_instances_and_does_not_pass_without_them() {
    let set = &Set::new(Kind::Uniform, 6);
    let world = with(set);
    let protect = |from| {
        for instance in world.ids(set).into_iter().skip(1) {
            world.intervene(Intervention::Protect { set: set.id(), instance, from });
        }
    };
    protect(Protection::ScaleSetActions);
    let mut request =
        staged(set, &json!([{ "instances": 1 }, { "instances": 2, "bake": "20m" }, { "instances": 4 }]));
    request["rollout"]["protected"] = json!("wait");
    let asked = world.send(&request);
    world.wait(minutes(60));
    assert_eq!(states(&world.status(&asked)), "1 passed, 2 rolling, 4 pending, 6 pending");
    protect(Protection::None);
    world.wait(minutes(15));
    assert_eq!(world.touched(set).len(), 2);
    assert_eq!(world.finish(&asked).state, RunState::Succeeded);
}

#[test]
fn neither_a_larger_stage_nor_a_second_run_gets_round_an_approval() {
    let set = &Set::new(Kind::Uniform, 10);
    let world = with(set);
    let held = json!({ "instances": 3, "approval": true });
    world.run(&configure(set, &json!({ "stages": [held] })));
    let roll = merged(set.roll(Some(1)), &json!({ "rollout": { "stages": [{ "instances": "90%" }, held] } }));
    assert_eq!((world.run(&roll).state, world.touched(set).len()), (RunState::AwaitingApproval, 3));
    world.control(set, "cancel");
    assert_eq!(
        (world.run(&set.roll(Some(1))).state, world.touched(set).len()),
        (RunState::AwaitingApproval, 3)
    );
}
