//! Pause, resume, approve and cancel.

use rollset_compute::{Event, RunState};
use rollset_simulator::{Action, Defect, Intervention};
use serde_json::json;

use super::{assert_mentions, assert_stopped, in_both_kinds, minutes, with};
use crate::set::{self, Kind, Set, merged};
use crate::world::{Asked, World};

fn refusal(world: &World, asked: &Asked) -> String {
    let refused = world.history().into_iter().find(|row| row.request_id == asked.request_id).unwrap();
    assert_eq!(refused.event, Event::Refused);
    refused.detail.unwrap()
}

#[test]
fn pause_sees_the_instance_in_flight_to_its_end_and_resume_goes_on() {
    in_both_kinds(3, |set| {
        let world = with(set);
        world.send(&set.with_image(1).with_rollout(json!({ "canary": 0 })).apply());
        world.until_sent(set, Action::ManualUpgrade, 1);
        let paused = world.control(set, "pause");
        assert_eq!((paused.state, paused.instances.updated), (RunState::Paused, 1));
        world.restart();
        world.wait(minutes(30));
        assert_eq!(world.touched(set).len(), 1);
        assert_eq!(
            (world.control(set, "resume").state, world.reimages(set)),
            (RunState::Succeeded, vec![1; 3])
        );
    });
}

#[test]
fn cancel_starts_nothing_new_and_leaves_the_model_and_the_debts() {
    in_both_kinds(3, |set| {
        let world = with(set);
        world.send(&set.with_data(1).apply());
        world.until_sent(set, Action::Reimage, 1);
        assert_stopped(&world.control(set, "cancel"), RunState::Cancelled, &["scale-out will use it"]);
        assert!(world.ids_where(set, |instance| instance.busy).is_empty());
        assert_eq!(world.touched(set).len(), 1);
        assert!(world.succeed(&set.with_data(1).apply()).changes.is_empty());
        assert_eq!(world.reimages(set), [1; 3]);
    });
}

#[test]
fn resume_goes_on_from_the_instance_that_failed() {
    in_both_kinds(3, |set| {
        let world = with(set);
        let asked = world.send(&set.with_image(1).with_rollout(json!({ "health_timeout": "1m" })).apply());
        world.until_sent(set, Action::Reimage, 2);
        world.break_image(1, Defect::Unhealthy);
        let failed = world.touched(set).remove(1);
        assert_stopped(&world.finish(&asked), RunState::Halted, &[&failed]);

        world.intervene(Intervention::MendAll);
        world.intervene(Intervention::MakeHealthy { set: set.id(), instance: failed });
        let resumed = world.control(set, "resume");
        assert_eq!(
            (resumed.id, resumed.state, world.reimages(set)),
            (asked.run(), RunState::Succeeded, vec![1; 3])
        );
    });
}

#[test]
fn the_rest_wait_for_approval_which_cannot_be_given_early() {
    in_both_kinds(2, |set| {
        let world = with(set);
        let asked = world.send(&set.with_image(1).with_rollout(json!({ "require_approval": true })).apply());
        world.until_sent(set, Action::ManualUpgrade, 1);
        let early = world.send(&set.ask("approve"));
        assert_eq!(world.finish(&asked).state, RunState::AwaitingApproval);
        assert!(refusal(&world, &early).contains("nothing to approve"));
        world.wait(minutes(60));
        assert_eq!(world.touched(set).len(), 1);
        assert_eq!((world.control(set, "approve").state, world.on_image(set, 1)), (RunState::Succeeded, 2));
    });
}

#[test]
fn approval_does_not_pass_a_canary_that_has_failed_meanwhile() {
    let set = Set::new(Kind::Uniform, 3);
    let world = with(&set);
    let rollout = json!({ "require_approval": true, "health_timeout": "1m", "max_unavailable": 2 });
    assert_eq!(world.run(&set.with_image(1).with_rollout(rollout).apply()).state, RunState::AwaitingApproval);
    world.intervene(Intervention::MakeUnhealthy { set: set.id(), instance: "0".to_owned() });
    assert_stopped(&world.control(&set, "approve"), RunState::Halted, &["instance 0"]);
    assert_eq!(world.touched(&set), ["0"]);
}

#[test]
fn a_control_for_one_run_does_not_touch_another() {
    let set = Set::new(Kind::Uniform, 1);
    let world = with(&set);
    let earlier = world.succeed(&set.with_image(1).apply());
    let later = world.send(&set.with_image(2).apply());
    world.until_sent(&set, Action::ManualUpgrade, 2);
    let stray = world.send(&merged(set.ask("cancel"), &json!({ "run_id": earlier.id })));
    assert_eq!(world.finish(&later).state, RunState::Succeeded);
    assert!(refusal(&world, &stray).contains(earlier.id.as_str()));
}

#[test]
fn a_waiting_request_can_be_cancelled_by_its_run_id() {
    let set = Set::new(Kind::Uniform, 1);
    let world = with(&set);
    let first = world.send(&set.with_image(1).apply());
    world.until_sent(&set, Action::ManualUpgrade, 1);
    let second = world.send(&set.with_image(2).apply());
    world.wait(minutes(1));
    world.send(&merged(set.ask("cancel"), &json!({ "run_id": second.run() })));
    assert_eq!(
        [world.finish(&first).state, world.status(&second).state],
        [RunState::Succeeded, RunState::Cancelled]
    );
    assert_eq!(world.model_image(&set), set::image(1));
}

#[test]
fn a_plan_says_that_its_request_would_wait_for_the_active_run() {
    let set = &Set::new(Kind::Uniform, 2);
    let world = with(set);
    assert!(!world.plan(&set.roll(Some(2))).plan.notes.concat().contains("waits"));
    let held = world.run(&set.with_rollout(json!({ "require_approval": true })).roll(Some(1)));
    assert_mentions(&world.plan(&set.roll(Some(2))).plan.notes, &format!("waits for run {}", held.id));
}
