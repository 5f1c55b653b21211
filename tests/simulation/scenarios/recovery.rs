//! Runs that are interrupted, and sets that change under them.

use rollset_compute::{Event, RunState};
use rollset_simulator::{Action, CallKind, Fault, Intervention};
use serde_json::json;

use super::{assert_stopped, in_both_kinds, minutes, with};
use crate::set::{self, Set};
use crate::world::{WorkerFault, World};

#[test]
fn a_create_whose_worker_died_is_recognised_and_carried_on() {
    in_both_kinds(2, |set| {
        let world = World::default();
        world.state().chaos.fault_at_step = Some((WorkerFault::Crash, "sends PutSet"));
        world.succeed(&set.apply());
        assert_eq!(world.state().chaos.fault_at_step, None);
        assert_eq!((world.calls(CallKind::PutSet), world.ids(set).len()), (1, 2));
    });
}

#[test]
fn a_namesake_that_appears_during_a_create_is_refused() {
    in_both_kinds(1, |set| {
        let world = World::default();
        world.arm_fault(CallKind::PutSet, 1, Fault::LoseRequest);
        let asked = world.send(&set.apply());
        world.until("the lost create", || world.calls(CallKind::PutSet) == 1);
        world.create_foreign(&set.with_image(5));
        assert_stopped(&world.finish(&asked), RunState::Failed, &["not made by rollset"]);
        assert_eq!(world.model_image(set), set::image(5));
    });
}

#[test]
fn after_seven_of_twenty_a_crash_leaves_thirteen_to_roll() {
    in_both_kinds(20, |set| {
        let world = with(set);
        let asked = world
            .send(&set.with_image(1).with_rollout(json!({ "canary": 7, "max_unavailable": 13 })).apply());
        world.until("seven", || world.reimages(set).iter().sum::<u32>() == 7);
        world.restart();
        assert_eq!((world.finish(&asked).instances.updated, world.reimages(set)), (20, vec![1; 20]));
    });
}

#[test]
fn a_crash_between_update_and_reimage_does_not_forget_the_reimage() {
    in_both_kinds(1, |set| {
        let world = with(set);
        world.state().chaos.fault_at_step = Some((WorkerFault::Crash, "sends ManualUpgrade"));
        let asked = world.send(&set.with_data(1).apply());
        let instance = || world.truth(set).instances.remove(0);
        world.until("Azure to call it current", || instance().updates == 1);
        assert!(instance().latest_model && instance().custom_data == Some(set::custom_data(0)));
        assert_eq!(world.finish(&asked).state, RunState::Succeeded);
        assert_eq!(instance().custom_data, Some(set::custom_data(1)));
    });
}

#[test]
fn a_reimage_is_repeated_only_if_nothing_shows_it_and_the_history_says_so() {
    for (fault, repeats) in
        [(Fault::LoseReply, 0), (Fault::LandLate { delay: 55 }, 0), (Fault::LoseRequest, 1)]
    {
        in_both_kinds(1, |set| {
            let world = with(set);
            world.arm_fault(CallKind::Reimage, 1, fault.clone());
            world.succeed(&set.with_data(1).apply());
            let recorded = world.history().iter().filter(|row| row.event == Event::ReimageRepeated).count();
            assert_eq!((world.reimages(set), recorded), (vec![1], repeats), "{fault:?}");
        });
    }
}

#[test]
fn an_instance_that_vanishes_from_its_batch_is_counted_as_gone() {
    for call in [CallKind::ManualUpgrade, CallKind::Reimage] {
        in_both_kinds(3, |set| {
            let world = with(set);
            world.arm_fault(call, 1, Fault::InactiveInstance);
            let run = world.succeed(
                &set.with_image(1).with_rollout(json!({ "canary": 0, "max_unavailable": 3 })).apply(),
            );
            assert_eq!((run.instances.gone, run.instances.updated, world.reimages(set)), (1, 2, vec![1, 1]));
        });
    }
}

#[test]
fn an_instance_born_on_the_new_model_is_left_alone_even_under_a_reused_id() {
    in_both_kinds(2, |set| {
        let world = with(set);
        let asked = world.send(&set.with_data(1).apply());
        world.until_sent(set, Action::ManualUpgrade, 1);
        let waiting = world.ids(set).into_iter().find(|id| !world.touched(set).contains(id)).unwrap();
        world.intervene(Intervention::DeleteInstance { set: set.id(), instance: waiting });
        world.wait(minutes(1));
        world.intervene(Intervention::Autoscale { set: set.id(), capacity: 2 });
        assert_eq!(world.finish(&asked).state, RunState::Succeeded);
        assert_eq!((world.touched(set).len(), world.reimages(set)), (1, vec![1, 0]));
    });
}

#[test]
fn a_refused_write_is_not_remembered_as_applied() {
    in_both_kinds(1, |set: &Set| {
        let world = with(set);
        world.arm_fault(
            CallKind::PatchSet,
            1,
            Fault::Refuse { status: 409, code: "OperationNotAllowed".to_owned() },
        );
        let request = set.with_data(1).apply();
        assert_stopped(&world.run(&request), RunState::Halted, &["OperationNotAllowed"]);
        assert!(world.has_work(&request));
        assert_eq!(world.succeed(&request).instances.updated, 1);
    });
}
