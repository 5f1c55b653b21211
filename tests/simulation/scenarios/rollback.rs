//! Putting the earlier model back.

use rollset_compute::RunState;
use rollset_simulator::{Action, CallKind, Defect, Fault, Intervention};
use serde_json::json;

use super::{assert_mentions, assert_stopped, in_both_kinds, minutes, with};
use crate::referee::Build;
use crate::set::{self, Kind, Set};

#[test]
fn rollback_touches_only_the_instances_that_changed() {
    in_both_kinds(4, |set| {
        let world = with(set);
        world.break_image(1, Defect::Unhealthy);
        let run = world.run(&set.with_image(1).with_rollout(json!({ "health_timeout": "1m" })).apply());
        assert_eq!(
            [run.state, world.control(set, "rollback").state],
            [RunState::Halted, RunState::RolledBack]
        );
        assert_eq!((world.model_image(set), world.on_image(set, 0)), (set::image(0), 4));
        assert_eq!(
            (world.touched(set).len(), world.ids_where(set, |instance| instance.serving).len()),
            (1, 4)
        );
    });
}

#[test]
fn on_failure_can_roll_back_by_itself() {
    for defect in [Defect::Unhealthy, Defect::FailsExtension, Defect::FailsProvisioning] {
        in_both_kinds(3, |set| {
            let world = with(set);
            world.break_image(1, defect);
            let rollout = json!({ "health_timeout": "1m", "on_failure": "rollback" });
            let run = world.run(&set.with_image(1).with_rollout(rollout).apply());
            let [canary] = &world.touched(set)[..] else { panic!("more than the canary was touched") };
            assert_stopped(&run, RunState::RolledBack, &[canary]);
            assert_eq!(
                (world.on_image(set, 0), world.ids_where(set, |instance| instance.serving).len()),
                (3, 3)
            );
        });
    }
}

#[test]
fn cancelling_a_run_that_is_going_back_does_not_say_that_the_model_keeps_the_change() {
    let set = &Set::new(Kind::Uniform, 3);
    let world = with(set);
    let asked = world.send(&set.with_image(1).with_rollout(json!({ "on_failure": "rollback" })).apply());
    world.until("two instances", || world.find(&asked).is_some_and(|run| run.instances.updated == 2));
    world.break_image(1, Defect::Unhealthy);
    world.until("the old model", || world.model_image(set) == crate::set::image(0));
    assert_stopped(&world.control(set, "cancel"), RunState::Cancelled, &["in the middle of going back"]);
    assert_eq!((world.control(set, "rollback").state, world.on_image(set, 0)), (RunState::RolledBack, 3));
}

#[test]
fn rollback_of_a_successful_run_restores_custom_data_and_secrets() {
    for password_in_vault in [false, true] {
        in_both_kinds(1, |set| {
            let set = &Set { script: Some(0), password_in_vault, ..set.clone() };
            let world = with(set);
            let runs = || Build::of_instance(&world.truth(set).instances[0]);
            let before = runs();
            world.succeed(&Set { data: 1, password: 1, script: Some(1), ..set.clone() }.apply());
            assert_ne!(runs(), before);
            world.restart();
            assert_eq!(world.control(set, "rollback").state, RunState::RolledBack);
            assert_eq!(runs(), before);
            assert!(!world.has_work(&set.apply()));
        });
    }
}

#[test]
fn rollback_preempts_the_run_and_ignores_its_window_soak_and_approval() {
    in_both_kinds(4, |set| {
        let world = with(set);
        let window = json!([{ "start": "08:00", "end": "08:10" }]);
        let rollout =
            json!({ "canary": 2, "canary_soak": "10h", "require_approval": true, "window": window });
        let asked = world.send(&set.with_image(1).with_rollout(rollout).apply());
        world.wait(minutes(8));
        let started = world.now();
        assert_eq!(world.control(set, "rollback").state, RunState::RolledBack);
        assert_stopped(&world.status(&asked), RunState::Cancelled, &["rollback"]);
        assert!(world.since(started) < minutes(10));
        assert_eq!((world.on_image(set, 0), world.touched(set).len(), world.truth(set).peak_down), (4, 2, 1));
    });
}

#[test]
fn rollback_reaches_an_instance_that_was_born_on_the_bad_model() {
    in_both_kinds(2, |set| {
        let world = with(set);
        world.send(&set.with_data(1).with_rollout(json!({ "require_approval": true })).apply());
        world.until_sent(set, Action::Reimage, 1);
        world.intervene(Intervention::Autoscale { set: set.id(), capacity: 3 });
        world.wait(minutes(5));
        assert_eq!(world.control(set, "rollback").state, RunState::RolledBack);
        assert_eq!(
            world.ids_where(set, |instance| instance.custom_data == Some(set::custom_data(0))).len(),
            3
        );
    });
}

#[test]
fn a_second_rollback_does_not_bring_the_bad_model_back() {
    let set = Set::new(Kind::Uniform, 1);
    let world = with(&set);
    world.succeed(&set.with_image(1).apply());
    world.control(&set, "rollback");
    world.control(&set, "rollback");
    assert_eq!((world.model_image(&set), world.reimages(&set)), (set::image(0), vec![2]));
}

#[test]
fn a_rollback_of_an_adoption_says_that_it_restores_only_the_image() {
    let (world, set) = (crate::world::World::default(), Set::new(Kind::Uniform, 2));
    world.create_foreign(&set);
    world.succeed(&Set { size: "Standard_D4s_v5", ..set.with_image(1) }.adopt());
    let run = world.control(&set, "rollback");
    assert_eq!((run.state, world.on_image(&set, 0)), (RunState::RolledBack, 2));
    assert!(run.warnings.iter().any(|warning| warning.contains("only the image")), "{:?}", run.warnings);
}

#[test]
fn a_rollback_reaches_an_instance_that_was_born_with_the_change_and_made_stale_by_somebody_else() {
    in_both_kinds(1, |set| {
        let world = with(set);
        let created = world.current(set).unwrap().id;
        world.send(&set.with_data(1).apply());
        world.until("the write", || world.calls(CallKind::PatchSet) == 1);
        world.intervene(Intervention::Autoscale { set: set.id(), capacity: 2 });
        let profile = json!({ "storageProfile": { "imageReference": { "id": set::image(7) } } });
        let patch = json!({ "properties": { "virtualMachineProfile": profile } });
        world.intervene(match set.kind {
            Kind::Uniform => Intervention::AddExtension { set: set.id(), name: "theirs".to_owned() },
            Kind::Flexible => Intervention::ChangeModel { set: set.id(), patch },
        });
        world.wait(std::time::Duration::from_secs(15));
        let to = (set.kind == Kind::Flexible).then_some(created);
        assert_eq!(
            world.run(&set::merged(set.ask("rollback"), &json!({ "to": to }))).state,
            RunState::RolledBack
        );
        assert_eq!(
            world.ids_where(set, |instance| instance.custom_data == Some(set::custom_data(0))).len(),
            2
        );
    });
}

#[test]
fn a_request_that_waited_for_the_same_change_does_not_undo_the_rollback_and_one_for_another_goes_on() {
    in_both_kinds(3, |set| {
        let world = with(set);
        world.run(&set.with_rollout(json!({ "require_approval": true })).roll(Some(1)));
        let same = [set.roll(Some(1)), set.with_image(1).apply()].map(|request| world.send(&request));
        let other = world.send(&set.roll(Some(2)));
        world.wait(minutes(1));
        assert_mentions(&world.plan(&set.ask("rollback")).plan.notes, &other.run().to_string());
        let rollback = world.finish(&world.send(&set.ask("rollback")));
        assert_mentions(&rollback.warnings, &other.run().to_string());
        for asked in &same {
            assert_stopped(&world.status(asked), RunState::Cancelled, &["a rollback took this change out"]);
        }
        assert_eq!((world.status(&other).state, world.on_image(set, 2)), (RunState::Succeeded, 3));
        world.succeed(&set.roll(Some(1)));
    });
}

#[test]
fn a_halted_rollback_can_be_rolled_back_by_its_own_id() {
    let set = &Set::new(Kind::Uniform, 2);
    let world = with(set);
    world.succeed(&set.roll(Some(1)));
    world.arm_fault(
        CallKind::ManualUpgrade,
        1,
        Fault::Refuse { status: 403, code: "AuthorizationFailed".to_owned() },
    );
    let halted = world.control(set, "rollback");
    assert_eq!(halted.state, RunState::Halted);
    world.send(&set::merged(set.ask("rollback"), &json!({ "run_id": halted.id })));
    world.settle();
    assert_eq!((world.current(set).unwrap().state, world.on_image(set, 0)), (RunState::RolledBack, 2));
}
