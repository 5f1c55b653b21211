//! What reports and recordings say that Azure does, and its documents do not.

use rollset_compute::RunState;
use rollset_simulator::{Action, CallKind, Defect, Fault, Intervention};
use serde_json::json;

use super::{
    assert_mentions, assert_stopped, in_any_set, in_both_kinds, minutes, where_azure, with, with_azure,
};
use crate::set::{self, Health, Kind, Set};

#[test]
fn a_write_that_ends_with_an_old_failure_has_landed_and_the_run_goes_on() {
    in_both_kinds(3, |set| {
        for cure in ["rollback", "resume", "apply", "release"] {
            println!("{cure}");
            let world = with_azure(set, |azure| azure.unconfirmed.failed_instance_fails_write = true);
            world.break_image(1, Defect::FailsExtension);
            let run = world.run(&set.with_image(1).apply());
            assert_stopped(&run, RunState::Halted, &["VMExtensionProvisioningError", "model is back on"]);

            world.intervene(Intervention::MendAll);
            let (run, expected) = match cure {
                "rollback" => (world.control(set, cure), (RunState::RolledBack, 3)),
                "release" => (world.control(set, cure), (RunState::Succeeded, 2)),
                "resume" => (world.control(set, cure), (RunState::Succeeded, 3)),
                _ => (world.run(&set.with_image(2).apply()), (RunState::Succeeded, 3)),
            };
            world.wait(minutes(1));
            assert_eq!((run.state, world.serving(set)), expected, "{:?}", run.reason);
        }
    });
}

#[test]
fn a_write_that_ends_with_a_guests_error_and_did_not_land_is_made_again() {
    let set = &Set::new(Kind::Uniform, 2);
    for changed in [set.with_image(1), set.with_data(1)] {
        let world = with(set);
        let code = "VMExtensionProvisioningError".to_owned();
        world.arm_fault(CallKind::PatchSet, 1, Fault::FailOperation { code, applied: false });
        world.succeed(&changed.apply());
        assert_eq!((world.calls(CallKind::PatchSet), world.reimages(set)), (2, vec![1, 1]));
    }
}

#[test]
fn an_instance_that_its_probe_has_not_reported_on_is_not_healthy() {
    let set = &Set { health: Health::Probe, ..Set::new(Kind::Uniform, 10) };
    let world = with_azure(set, |azure| azure.unconfirmed.probe_is_silent_after_boot = true);
    world.break_image(1, Defect::Unhealthy);
    assert_stopped(&world.run(&set.roll(Some(1))), RunState::Halted, &["reports unhealthy"]);
    assert_eq!(world.touched(set).len(), 1);

    assert_eq!(world.succeed(&set.roll(Some(2))).instances.updated, 10);
    assert!(world.truth(set).peak_down <= 2);
}

#[test]
fn a_new_set_with_a_probe_succeeds_only_once_the_probe_has_reported() {
    let set = &Set { health: Health::Probe, ..Set::new(Kind::Uniform, 2) };
    let world = where_azure(|azure| azure.probe_is_silent_after_boot = true);
    world.state().azure.settings_mut().timing.warm_up = minutes(4);
    world.break_image(0, Defect::Unhealthy);
    assert_stopped(&world.run(&set.apply()), RunState::Halted, &["reports unhealthy"]);
}

#[test]
fn an_ephemeral_disk_gets_the_new_image() {
    in_both_kinds(2, |set| {
        let set = &set.with_arguments(&json!({ "os_disk": set::ephemeral_disk() }));
        let world = with(set);
        world.succeed(&set.roll(Some(1)));
        assert_eq!(world.on_image(set, 1), 2);

        let set = &Set { image: None, ..set.clone() };
        let world = with(set);
        world.intervene(Intervention::PublishImage {
            image: set::image_definition(),
            version: "1.1.0".into(),
        });
        world.succeed(&set.roll(None));
        assert_eq!(world.on_image(set, 1), 2);
    });
}

#[test]
fn an_instance_that_keeps_the_old_version_of_a_pinned_image_has_failed() {
    let set = &Set::new(Kind::Uniform, 3);
    let world = with_azure(set, |azure| azure.unconfirmed.upgrade_swaps_disk = false);
    world.arm_fault(CallKind::Reimage, 1, Fault::NoEffect);
    assert_stopped(
        &world.run(&set.roll(Some(1))),
        RunState::Halted,
        &["has the image 1.0.0 after its reimage"],
    );
}

#[test]
fn an_internal_error_of_azures_is_tried_again_and_never_blames_the_change() {
    in_both_kinds(2, |set| {
        for code in ["NetworkingInternalOperationError", "InternalDiskManagementError"] {
            let fault = || Fault::FailInstances { code: code.to_owned() };
            let (world, set) = (with(set), &set.with_rollout(json!({ "on_failure": "rollback" })));
            world.arm_fault(CallKind::ManualUpgrade, 1, fault());
            world.arm_fault(CallKind::Reimage, 2, fault());
            world.succeed(&set.roll(Some(1)));

            world.arm_fault(CallKind::Reimage, 5, fault());
            assert_stopped(&world.run(&set.roll(Some(2))), RunState::Halted, &[code, "not the change's"]);
            assert_eq!(world.model_image(set), set::image(2));
            assert_eq!(world.control(set, "resume").state, RunState::Succeeded);
        }
    });
}

#[test]
fn a_version_that_has_been_deleted_is_refused_by_the_plan() {
    in_any_set(1, |world, set| {
        world.intervene(Intervention::DeleteVersion {
            image: set::image_definition(),
            version: "1.1.0".into(),
        });
        for request in [set.roll(Some(1)), set.with_image(1).adopt()] {
            assert_mentions(&world.plan(&request).plan.refusals, "1.1.0 cannot be used in westeurope");
            assert_stopped(&world.run(&request), RunState::Failed, &["deleted", "another version"]);
        }
        assert_eq!(world.calls(CallKind::PatchSet), 0);
    });
}

#[test]
fn a_set_on_a_deleted_version_is_neither_wiped_nor_replaced_and_can_still_be_tagged() {
    let set = &Set::new(Kind::Uniform, 1);
    let world = with(set);
    world.intervene(Intervention::DeleteVersion { image: set::image_definition(), version: "1.0.0".into() });
    let renamed = set.with_arguments(&json!({ "admin_username": "operator" }));
    for changed in [set.with_data(1), renamed.with_rollout(json!({ "max_disruption": "replace" }))] {
        assert_stopped(&world.run(&changed.apply()), RunState::Failed, &["1.0.0 cannot be used"]);
    }
    world.succeed(&set.with_arguments(&json!({ "tags": { "team": "web" } })).apply());
}

#[test]
fn user_data_is_read_compared_and_written() {
    let with_user_data = |data| Set::new(Kind::Uniform, 1).with_arguments(&json!({ "user_data": data }));
    let (old, new) = (&with_user_data("b2xk"), &with_user_data("bmV3"));
    let world = super::with_foreign(old);
    let user_data = || world.truth(old).model["properties"]["virtualMachineProfile"]["userData"].clone();
    assert_eq!(
        rollset_spec::export(&world.live(&old.id().parse().unwrap())).request["spec"]["user_data"],
        "b2xk"
    );

    world.succeed(&new.adopt());
    assert_eq!(user_data(), "bmV3");
    world.write_profile(old, &json!({ "userData": "b3RoZXI=" }));
    assert_eq!(world.plan(&new.apply()).plan.changes[0].field, "user_data");
    world.succeed(&new.apply());
    assert_eq!(user_data(), "bmV3");
}

#[test]
fn trusted_launch_is_turned_on_in_place() {
    let set = &Set::new(Kind::Uniform, 2);
    let world = with(set);
    world.succeed(&set.with_arguments(&json!({ "secure_boot_enabled": true, "vtpm_enabled": true })).apply());
    let security = &world.truth(set).model["properties"]["virtualMachineProfile"]["securityProfile"];
    assert_eq!(security["securityType"], "TrustedLaunch");
    assert_eq!((world.reimages(set), world.touched(set).len()), (vec![0, 0], 2));
}

#[test]
fn a_tag_that_renews_the_profiles_time_does_not_halt_a_roll() {
    in_both_kinds(3, |set| {
        let world = where_azure(|azure| azure.edit_renews_uniform_profile_time = true);
        world.create_foreign(set);
        let asked = world.send(&set.roll(Some(1)));
        world.until_sent(set, Action::Reimage, 2);
        world.add_tag(set);
        assert_eq!((world.finish(&asked).state, world.reimages(set)), (RunState::Succeeded, vec![1; 3]));
    });
}

#[test]
fn new_custom_data_in_the_middle_of_a_roll_halts_it_where_the_instances_show_that() {
    let set = &Set::new(Kind::Uniform, 4);
    let world = super::with_foreign(set);
    let asked = world.send(&set.roll(Some(1)));
    world.until_sent(set, Action::Reimage, 2);
    world.write_profile(set, &json!({ "osProfile": { "customData": "bmV3" } }));
    assert_stopped(&world.finish(&asked), RunState::Halted, &["somebody else changed the model"]);
    assert_eq!(world.touched(set).len(), 2);
}

#[test]
fn a_respelt_key_beside_another_change_wipes_nothing() {
    let keyed = |key: &str, size| Set {
        size,
        ..Set::new(Kind::Uniform, 2)
            .with_arguments(&json!({ "admin_ssh_key": [{ "username": "azureuser", "public_key": key }] }))
    };
    let set = &keyed("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAA me@desk", "Standard_D2s_v5");
    let world = with(set);
    world
        .succeed(&keyed("ssh-ed25519 AAAAC3NzaC1l\r\nZDI1NTE5AAAA me@laptop\r\n", "Standard_D4s_v5").apply());
    assert_eq!(world.reimages(set), [0, 0]);
}

#[test]
fn an_image_that_the_purchase_plan_is_not_for_is_refused_before_azure_refuses_it() {
    let reference = json!({ "publisher": "vendor", "offer": "firewall", "sku": "basic", "version": "1.0.0" });
    let plan = json!({ "publisher": "vendor", "product": "firewall", "name": "basic" });
    let arguments = json!({ "source_image_id": null, "source_image_reference": reference, "plan": plan });
    let set = &Set::new(Kind::Uniform, 0).with_arguments(&arguments);
    let world = where_azure(|azure| azure.plan_must_match_image = true);
    world.create_foreign(set);
    let roll = set::merged(set.roll(None), &json!({ "image": "vendor:firewall:pro:1.0.0" }));
    assert_stopped(&world.run(&roll), RunState::Failed, &["purchase plan"]);

    let storage = json!({ "storageProfile": { "imageReference": { "sku": "pro" } } });
    let patch = json!({ "properties": { "virtualMachineProfile": storage } });
    assert!(!world.try_to_intervene(Intervention::ChangeModel { set: set.id(), patch }));
}

#[test]
fn an_update_that_shows_a_new_disk_is_not_followed_by_a_reimage_unless_more_is_owed() {
    in_both_kinds(2, |set| {
        let always = set.with_rollout(json!({ "reimage": "always" }));
        for (is_renamed, request, reimages) in [
            (true, set.with_image(1).apply(), 0),
            (true, set.roll(Some(1)), 0),
            (false, set.roll(Some(1)), 1),
            (true, set.with_image(1).with_data(1).apply(), 1),
            (true, always.roll(Some(1)), 1),
        ] {
            let world = with_azure(set, |azure| {
                (azure.unconfirmed.upgrade_swaps_disk, azure.unconfirmed.reimage_renames_disk) =
                    (true, is_renamed);
            });
            assert_eq!(world.succeed(&request).instances.updated, 2);
            assert_eq!(
                (world.on_image(set, 1), world.ids_where(set, |it| it.reimages == reimages).len()),
                (2, 2)
            );
            assert!(!world.has_work(&set.roll(Some(1))));
        }
    });
}
