//! What updates, reimages and outside actors do to instances.

use std::time::Duration;

use rollset_simulator::{Action, Defect, Intervention, ProtectedInstances};
use serde_json::{Value, json};

use crate::support::{Rig, custom_data_patch, image_patch, profile, refusal, uniform, with_health};

fn following_latest(capacity: usize) -> Value {
    let mut body = uniform(capacity);
    profile(&mut body)["storageProfile"]["imageReference"]["version"] = "latest".into();
    body
}

fn health(rig: &mut Rig) -> Value {
    rig.get("/virtualMachines/0/instanceView")["vmHealth"]["status"].clone()
}

#[test]
fn only_the_profile_and_the_size_make_instances_stale() {
    let mut rig = Rig::of(&uniform(1));
    rig.patch(&json!({ "tags": { "a": "b" }, "sku": { "capacity": 2 } }));
    assert_eq!(rig.each(|instance| instance.latest_model), [true, true]);
    rig.patch(&json!({ "sku": { "name": "Standard_D4s_v5", "capacity": 3 } }));
    assert_eq!(rig.each(|instance| instance.latest_model), [false, false, true]);
    rig.run("manualupgrade", &["0"]);
    assert_eq!(rig.each(|instance| instance.size == "Standard_D4s_v5"), [true, false, true]);
    rig.external_change(json!({ "kind": "add_extension", "name": "Scanner" }));
    assert_eq!(rig.each(|instance| instance.latest_model), [false; 3]);
}

#[test]
fn custom_data_needs_the_update_and_then_the_reimage() {
    let mut rig = Rig::of(&uniform(2));
    rig.patch(&custom_data_patch());
    rig.run("manualupgrade", &["0"]);
    assert_eq!(rig.get("/virtualMachines/0")["properties"]["latestModelApplied"], true);
    assert_eq!(rig.each(|instance| instance.custom_data.unwrap()), ["one", "one"]);
    assert_eq!(rig.truth().peak_down, 0);
    rig.run("reimage", &["0", "1"]);
    assert_eq!(rig.each(|instance| instance.custom_data.unwrap()), ["two", "one"]);
}

#[test]
fn whether_an_update_swaps_the_disk_is_a_setting() {
    for (swaps, after_update) in [(true, "2.0.0"), (false, "1.0.0")] {
        let mut rig = Rig::with(&uniform(1), |settings| settings.unconfirmed.upgrade_swaps_disk = swaps);
        rig.patch(&image_patch("2.0.0"));
        rig.run("manualupgrade", &["0"]);
        assert_eq!(rig.versions(), [after_update]);
        rig.run("reimage", &["0"]);
        assert_eq!(
            rig.each(|instance| (instance.image, instance.reimages)),
            [("Contoso:web:lts:2.0.0".into(), 1)]
        );
    }
}

#[test]
fn a_reimage_moves_the_disks_time_and_its_name_if_the_setting_says_so() {
    for renames in [true, false] {
        let mut rig = Rig::with(&uniform(1), |settings| settings.unconfirmed.reimage_renames_disk = renames);
        let before = rig.get("/virtualMachines/0/instanceView")["disks"][0].clone();
        rig.run("reimage", &["0"]);
        let after = rig.get("/virtualMachines/0/instanceView")["disks"][0].clone();
        assert_eq!(before["name"] != after["name"], renames);
        assert!(before["statuses"][0]["time"].as_str() < after["statuses"][0]["time"].as_str());
    }
}

#[test]
fn a_new_latest_makes_nothing_stale_but_reaches_newcomers_and_perhaps_reimages() {
    for (resolves, reimaged) in [(true, "1.1.0"), (false, "1.0.0")] {
        let mut rig = Rig::with(&following_latest(2), |settings| {
            settings.unconfirmed.reimage_resolves_latest = resolves;
        });
        rig.publish("1.1.0");
        rig.external_change(json!({ "kind": "autoscale", "capacity": 3 }));
        rig.run("reimage", &["0"]);
        assert_eq!(rig.versions(), [reimaged, "1.0.0", "1.1.0"]);
        assert_eq!(rig.each(|instance| instance.latest_model), [true; 3]);
    }
}

#[test]
fn a_gallery_definition_means_its_latest_version() {
    let definition =
        "/subscriptions/s1/resourceGroups/images/providers/Microsoft.Compute/galleries/g/images/web";
    let mut body = uniform(1);
    profile(&mut body)["storageProfile"]["imageReference"] = json!({ "id": definition });
    let mut rig = Rig::new(|_| {});
    rig.intervene(Intervention::PublishImage { image: definition.to_uppercase(), version: "3.2.1".into() });
    rig.put(&body);
    assert_eq!(rig.each(|instance| instance.image), [format!("{definition}/versions/3.2.1")]);
    assert_eq!(
        rig.get("/virtualMachines/0")["properties"]["storageProfile"]["imageReference"],
        json!({ "id": definition.replacen("/images/", "/IMAGES/", 1), "exactVersion": "3.2.1" }),
    );
}

#[test]
fn whether_a_reverted_model_counts_as_latest_is_a_setting() {
    for counts in [true, false] {
        let mut rig = Rig::with(&uniform(1), |settings| settings.unconfirmed.latest_after_revert = counts);
        rig.patch(&image_patch("2.0.0"));
        rig.patch(&image_patch("1.0.0"));
        assert_eq!(rig.each(|instance| instance.latest_model), [counts]);
    }
}

#[test]
fn instances_of_one_call_finish_apart_and_the_operation_ends_with_the_last() {
    let mut rig = Rig::of(&uniform(3));
    let accepted = rig.post("reimage", &["0", "1", "2"]);
    let mut progress = Vec::new();
    while rig.azure.next_event_at().is_some() {
        rig.step();
        let done: u32 = rig.each(|instance| instance.reimages).iter().sum();
        progress.push((done, rig.poll(&accepted).json()["status"] == "Succeeded"));
    }
    assert_eq!(progress, [(0, false), (1, false), (2, false), (3, true)]);
}

#[test]
fn a_reimage_without_ids_takes_all_and_reimageall_wipes_data_disks() {
    let mut rig = Rig::of(&uniform(3));
    assert_eq!(rig.call("POST", "/manualupgrade").status, 400);
    rig.call("POST", "/reimage");
    rig.run("reimageall", &["1"]);
    assert_eq!(rig.each(|instance| (instance.reimages, instance.data_disk_wipes)), [(1, 0), (2, 1), (1, 0)]);
    let truth = rig.truth();
    assert_eq!((truth.peak_down, truth.disruptions[0].named_none), (3, true));
}

#[test]
fn a_disruption_is_recorded_with_the_set_around_it() {
    let mut rig = Rig::of(&uniform(5));
    rig.external_change(json!({ "kind": "set_power", "instance": "4", "power": "deallocated" }));
    rig.external_change(json!({ "kind": "make_unhealthy", "instance": "0" }));
    rig.run("reimage", &["0", "1"]);
    let record = rig.truth().disruptions.remove(0);
    assert_eq!(
        (record.action, record.down_before, record.down_after, record.total),
        (Action::Reimage, 1, 2, 4)
    );
    assert_eq!(record.instances.iter().map(|named| named.serving).collect::<Vec<_>>(), [false, true]);
    assert_eq!(rig.each(|instance| instance.serving), [true, true, true, true, false]);
}

#[test]
fn what_a_call_does_with_a_protected_instance_is_a_setting() {
    let cases = [
        (ProtectedInstances::Skip, 202, [0, 1]),
        (ProtectedInstances::Refuse, 409, [0, 0]),
        (ProtectedInstances::Proceed, 202, [1, 1]),
    ];
    for (answer, status, reimages) in cases {
        let mut rig = Rig::with(&uniform(2), |settings| settings.unconfirmed.protected = answer);
        rig.external_change(json!({ "kind": "protect", "instance": "0", "from": "scale_set_actions" }));
        assert_eq!(
            rig.get("/virtualMachines/0")["properties"]["protectionPolicy"]["protectFromScaleSetActions"],
            true
        );
        assert_eq!(rig.post("reimage", &["0", "1"]).status, status);
        rig.settle();
        assert_eq!(rig.each(|instance| instance.reimages), reimages);
    }
}

#[test]
fn overprovisioning_shows_extra_instances_and_leaves_gaps() {
    let mut body = uniform(10);
    body["properties"]["overprovision"] = true.into();
    body["zones"] = json!(["1", "2"]);
    let mut rig = Rig::new(|_| {});
    rig.put(&body);
    assert_eq!(rig.get("/virtualMachines")["value"].as_array().unwrap().len(), 12);
    rig.settle();
    assert_eq!(rig.get("/virtualMachines")["value"].as_array().unwrap().len(), 10);
    assert!(rig.each(|instance| instance.instance_id).iter().any(|id| id.len() == 2));
    assert_eq!(rig.each(|instance| instance.zone.unwrap()).iter().filter(|zone| *zone == "1").count(), 5);
}

#[test]
fn a_deleted_instance_preempts_its_operation_and_its_id_is_reused() {
    let mut rig = Rig::of(&uniform(3));
    let old = rig.truth().instances.remove(1);
    let accepted = rig.post("reimage", &["0", "1"]);
    rig.external_change(json!({ "kind": "delete_instance", "instance": "1" }));
    assert_eq!(refusal(&rig.post("reimage", &["1"])), (400, "InvalidParameter".into()));
    assert_eq!(rig.outcome(&accepted)["status"], "Canceled");
    rig.external_change(json!({ "kind": "autoscale", "capacity": 3 }));
    assert_ne!(rig.truth().instance("1").unwrap().vm_id, old.vm_id);
    assert_eq!(rig.each(|instance| instance.reimages), [1, 0, 0]);
}

#[test]
fn each_defect_shows_in_its_own_way_and_a_good_image_cures_it() {
    let cases = [
        (Defect::Unhealthy, Value::Null, "Succeeded"),
        (Defect::FailsExtension, json!("VMExtensionProvisioningError"), "Failed"),
        (Defect::FailsProvisioning, json!("OSProvisioningTimedOut"), "Failed"),
    ];
    for (defect, code, state) in cases {
        let mut rig = Rig::of(&with_health(uniform(1), "1.0"));
        rig.intervene(Intervention::BreakImage { image: "contoso:web:lts:2.0.0".into(), defect });
        rig.patch(&image_patch("2.0.0"));
        assert_eq!(rig.run("manualupgrade", &["0"])["error"]["code"], code);
        assert_eq!(rig.get("/virtualMachines/0")["properties"]["provisioningState"], state);
        assert_eq!(health(&mut rig)["code"], "HealthState/unhealthy");
        rig.patch(&image_patch("3.0.0"));
        rig.run("manualupgrade", &["0"]);
        assert_eq!(rig.each(|instance| instance.serving), [true]);
    }
}

#[test]
fn a_late_defect_strikes_some_disks_after_they_have_served() {
    let mut rig = Rig::of(&with_health(uniform(4), "1.0"));
    rig.intervene(Intervention::BreakImageLater { image: "contoso:web:lts".into(), after: 600.0, every: 2 });
    rig.run("reimage", &["0", "1", "2", "3"]);
    let serving = |rig: &mut Rig| rig.each(|it| it.serving).into_iter().filter(|serves| *serves).count();
    assert_eq!(serving(&mut rig), 4);
    rig.wait(601);
    assert_eq!(serving(&mut rig), 2);
}

#[test]
fn a_repair_replaces_an_instance_from_the_model() {
    let mut rig = Rig::of(&uniform(2));
    rig.patch(&image_patch("2.0.0"));
    rig.external_change(json!({ "kind": "replace_instance", "instance": "0" }));
    rig.settle();
    let images = rig.each(|it| (it.instance_id.clone(), it.image.ends_with("2.0.0")));
    assert_eq!(images, [("1".to_owned(), false), ("2".to_owned(), true)]);
}

#[test]
fn bad_custom_data_bites_at_the_reimage() {
    let mut rig = Rig::of(&uniform(1));
    rig.intervene(Intervention::BreakCustomData { containing: "two".into(), defect: Defect::Unhealthy });
    rig.patch(&custom_data_patch());
    for (action, serving) in [("manualupgrade", true), ("reimage", false)] {
        rig.run(action, &["0"]);
        assert_eq!(rig.each(|instance| instance.serving), [serving]);
    }
}

#[test]
fn a_failed_extension_is_named_in_the_operation_and_the_instance_view() {
    let mut rig = Rig::of(&uniform(2));
    rig.intervene(Intervention::BreakExtension { containing: "Scanner".into() });
    rig.external_change(json!({ "kind": "add_extension", "name": "Scanner" }));
    let accepted = rig.post("manualupgrade", &["1"]);
    let error = rig.outcome(&accepted)["error"].clone();
    assert!(error["target"] == "1" && error["message"].as_str().unwrap().contains("'Scanner'"));
    assert_eq!(rig.follow(accepted.header("location").unwrap()).json()["error"], error);
    assert_eq!(rig.get("/virtualMachines/1/instanceView")["extensions"][0]["statuses"][0]["level"], "Error");
    assert_eq!(rig.truth().peak_down, 1);
}

#[test]
fn health_needs_the_extension_and_follows_a_warm_up() {
    assert_eq!(health(&mut Rig::of(&uniform(1))), Value::Null);
    for (version, during, warming) in [("1.0", "unhealthy", "unhealthy"), ("2.0", "unknown", "initializing")]
    {
        let mut rig = Rig::of(&with_health(uniform(1), version));
        rig.post("reimage", &["0"]);
        assert_eq!(health(&mut rig)["code"], format!("HealthState/{during}"));
        rig.step();
        rig.step();
        assert_eq!(rig.get("/virtualMachines/0")["properties"]["provisioningState"], "Succeeded");
        assert_eq!(health(&mut rig)["code"], format!("HealthState/{warming}"));
        rig.settle();
        assert_eq!(health(&mut rig)["code"], "HealthState/healthy");
    }
}

#[test]
fn a_lingering_reading_keeps_its_old_time() {
    let lingers = Some(Duration::from_mins(2));
    let mut rig =
        Rig::with(&with_health(uniform(1), "1.0"), |settings| settings.unconfirmed.health_lingers = lingers);
    rig.intervene(Intervention::BreakImage { image: "contoso:web:lts".into(), defect: Defect::Unhealthy });
    let before = health(&mut rig);
    rig.run("reimage", &["0"]);
    assert_eq!(health(&mut rig), before);
    rig.wait(61);
    assert_eq!(health(&mut rig)["code"], "HealthState/unhealthy");
}
