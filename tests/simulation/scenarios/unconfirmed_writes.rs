//! Several faults at once, which leave it unclear what the model or an instance holds. The referee is the judge.

use std::time::Duration;

use rollset_compute::RunState;
use rollset_simulator::{Action, CallKind, Defect, Fault, Intervention, Power, Request};
use serde_json::json;

use super::{assert_stopped, in_both_kinds, minutes, with, with_azure};
use crate::set::{self, Kind, Set};
use crate::world::World;

fn fail_write(world: &World, wanted: &Set, applied: bool) {
    let fault = Fault::FailOperation { code: "DiskProcessingError".to_owned(), applied };
    world.arm_fault(CallKind::PatchSet, 1, fault);
    assert_eq!(world.run(&wanted.apply()).state, RunState::Halted);
}

#[test]
fn roll_delivers_what_a_failed_write_has_landed_and_wipes_nothing_for_one_that_has_not() {
    for applied in [true, false] {
        in_both_kinds(2, |set| {
            let world = with(set);
            fail_write(&world, &set.with_data(1), applied);
            world.succeed(&set.roll(None));
            assert_eq!(world.reimages(set), [u32::from(applied); 2]);
        });
    }
}

#[test]
fn a_canary_that_got_the_secrets_of_a_failed_write_is_not_taken_to_have_the_confirmed_ones() {
    in_both_kinds(2, |set| {
        let world = with(set);
        fail_write(&world, &set.with_data(1), true);
        world.break_image(1, Defect::Unhealthy);
        assert_eq!(world.run(&set.roll(Some(1))).state, RunState::Halted);
        world.intervene(Intervention::MendAll);
        let instance = world.touched(set).remove(0);
        world.intervene(Intervention::MakeHealthy { set: set.id(), instance });
        world.succeed(&set.with_image(1).apply());
        assert_eq!(world.ids_where(set, |it| it.custom_data == Some(set::custom_data(0))).len(), 2);
    });
}

#[test]
fn roll_only_updates_for_a_failed_write_of_a_size() {
    in_both_kinds(2, |set| {
        let world = with(set);
        fail_write(&world, &Set { size: "Standard_D4s_v5", ..set.clone() }, true);
        assert_eq!(world.succeed(&set.roll(None)).instances.updated, 2);
        assert_eq!(world.reimages(set), [0; 2]);
    });
}

#[test]
fn roll_names_the_instances_that_azures_upgrade_has_left_without_the_secrets_of_a_failed_write() {
    in_both_kinds(2, |set| {
        let set = Set { upgrade_mode: "Automatic", ..set.clone() };
        let world = with(&set);
        fail_write(&world, &set.with_data(1), true);
        assert_eq!(world.succeed(&set.roll(None)).instances.skipped, 2);
    });
}

#[test]
fn a_rollback_spares_an_instance_that_was_born_under_a_write_that_never_landed() {
    let set = Set::new(Kind::Uniform, 2);
    let world = with(&set);
    fail_write(&world, &set.with_data(1), false);
    world.intervene(Intervention::Autoscale { set: set.id(), capacity: 4 });
    world.wait(minutes(10));
    assert_eq!(world.control(&set, "rollback").state, RunState::RolledBack);
    assert_eq!(world.reimages(&set), [0; 4]);
}

#[test]
fn the_instances_that_a_write_itself_adds_have_its_model() {
    in_both_kinds(1, |set| {
        let world = with(set);
        world.succeed(&Set { instances: 3, ..set.with_data(1) }.apply());
        assert_eq!(world.reimages(set), [1, 0, 0]);
        assert_eq!(world.control(set, "rollback").instances.pending, 0);
    });
}

#[test]
fn an_instance_whose_update_met_somebody_elses_image_is_not_reimaged_to_it() {
    in_both_kinds(1, |set| {
        let world = with(set);
        world.arm_fault(CallKind::ManualUpgrade, 1, Fault::LandLate { delay: 30 });
        let asked = world.send(&set.with_image(1).apply());
        world.until("the update to be sent", || world.calls(CallKind::ManualUpgrade) == 1);
        let profile = json!({ "storageProfile": { "imageReference": { "id": set::image(7) } } });
        let patch = json!({ "properties": { "virtualMachineProfile": profile } });
        world.intervene(Intervention::ChangeModel { set: set.id(), patch });
        assert_stopped(&world.finish(&asked), RunState::Halted, &["somebody else changed the model"]);
        assert_eq!(world.reimages(set), [0]);
        assert_eq!(world.control(set, "resume").state, RunState::Succeeded);
        assert_eq!((world.reimages(set), world.on_image(set, 1)), (vec![1], 1));
    });
}

#[test]
fn an_old_reading_does_not_free_the_slot_of_an_instance_that_was_stopped_during_its_reimage() {
    in_both_kinds(2, |set| {
        let world = with_azure(set, |azure| azure.unconfirmed.health_lingers = Some(Duration::from_secs(20)));
        // The reading that lingers is then newer than the last one that rollset saw.
        world.arm_fault(CallKind::Reimage, 1, Fault::LandLate { delay: 2 });
        let asked = world.send(&set.with_data(1).apply());
        world.until_sent(set, Action::Reimage, 1);
        let instance = world.touched(set).remove(0);
        world.intervene(Intervention::SetPower { set: set.id(), instance, power: Power::Stopped });
        assert_eq!((world.finish(&asked).state, world.truth(set).peak_down), (RunState::Succeeded, 1));
    });
}

#[test]
fn an_instance_whose_good_reading_is_old_is_not_taken_for_one_that_is_down_anyway() {
    in_both_kinds(2, |set| {
        let world = with_azure(set, |azure| {
            (azure.unconfirmed.health_lingers, azure.timing.warm_up) = (Some(minutes(1)), Duration::ZERO);
        });
        let wanted = Set { size: "Standard_D4s_v5", ..set.with_data(1) };
        let asked = world.send(&wanted.with_rollout(json!({ "canary": 0 })).apply());
        world.until_sent(set, Action::ManualUpgrade, 1);
        let instance = world.ids_where(set, |instance| !instance.busy).remove(0);
        world.intervene(Intervention::MakeUnhealthy { set: set.id(), instance });
        assert_eq!((world.finish(&asked).state, world.reimages(set)), (RunState::Succeeded, vec![1, 1]));
    });
}

#[test]
fn a_late_update_is_not_taken_for_the_sign_of_a_lost_reimage() {
    in_both_kinds(1, |set| {
        let world = with(set);
        // The first update is held up, as by a frozen worker, until just after the reimage has been lost.
        world.arm_fault(CallKind::ManualUpgrade, 1, Fault::LoseRequest);
        world.arm_fault(CallKind::Reimage, 1, Fault::LoseRequest);
        let asked = world.send(&set.with_data(1).apply());
        world.until("the reimage", || world.calls(CallKind::Reimage) == 1);
        let url = format!("https://management.azure.com{}/manualupgrade?api-version=2025-04-01", set.id());
        world.call_azure(Request::new("POST", url).with_json(&json!({ "instanceIds": world.ids(set) })));
        assert_eq!((world.finish(&asked).state, world.reimages(set)), (RunState::Succeeded, vec![1]));
    });
}

#[test]
fn a_rollback_spares_an_instance_after_a_failed_write_of_secrets_and_a_roll() {
    let set = Set::new(Kind::Uniform, 3);
    let world = with(&set);
    fail_write(&world, &set.with_data(1), false);
    world.succeed(&set.roll(None));
    world.send(&set.with_data(2).apply());
    world.until_sent(&set, Action::Reimage, 1);
    assert_eq!(
        (world.control(&set, "rollback").state, world.reimages(&set)),
        (RunState::RolledBack, vec![2, 0, 0])
    );
}

#[test]
fn a_roll_touches_nothing_for_an_adoption_that_never_landed() {
    in_both_kinds(2, |set| {
        let world = super::with_foreign(set);
        let fault = Fault::FailOperation { code: "DiskProcessingError".to_owned(), applied: false };
        world.arm_fault(CallKind::PatchSet, 1, fault);
        assert_eq!(world.run(&set.with_image(1).adopt()).state, RunState::Halted);
        world.succeed(&set.roll(None));
        assert!(world.touched(set).is_empty());
    });
}

#[test]
fn a_roll_after_a_creation_that_halted_does_not_make_later_secrets_pass_for_delivered() {
    let (world, set) = (World::default(), Set::new(Kind::Uniform, 2));
    let asked = world.send(&set.apply());
    world.until("the creation", || world.calls(CallKind::PutSet) > 0);
    let image = json!({ "storageProfile": { "imageReference": { "id": set::image(7) } } });
    let patch = json!({ "properties": { "virtualMachineProfile": image } });
    world.intervene(Intervention::ChangeModel { set: set.id(), patch });
    assert_stopped(&world.finish(&asked), RunState::Halted, &["somebody else changed the image", "1.7.0"]);

    let model_only = set.with_rollout(json!({ "mode": "model_only" }));
    world.succeed(&model_only.roll(Some(1)));
    world.succeed(&model_only.with_data(1).apply());
    world.succeed(&set.with_data(1).apply());
    assert_eq!(world.ids_where(&set, |it| it.custom_data == Some(set::custom_data(1))).len(), 2);
}
