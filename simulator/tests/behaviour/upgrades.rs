//! The modes in which Azure moves instances itself.

use rollset_simulator::{Defect, Intervention};
use serde_json::{Value, json};

use crate::support::{Rig, custom_data_patch, image_patch, profile, refusal, uniform, with_health};

fn in_mode(mode: &str, capacity: usize) -> Value {
    let mut body = with_health(uniform(capacity), "1.0");
    body["properties"]["upgradePolicy"] = json!({ "mode": mode });
    body
}

fn following_os(automatic: bool) -> Value {
    let mut body = in_mode("Manual", 3);
    body["properties"]["upgradePolicy"]["automaticOSUpgradePolicy"] =
        json!({ "enableAutomaticOSUpgrade": automatic });
    profile(&mut body)["storageProfile"]["imageReference"]["version"] = "latest".into();
    body
}

fn latest(rig: &mut Rig) -> Value {
    rig.get("/rollingUpgrades/latest")["properties"].clone()
}

fn break_version_two(rig: &mut Rig) {
    rig.intervene(Intervention::BreakImage {
        image: "contoso:web:lts:2.0.0".into(),
        defect: Defect::Unhealthy,
    });
}

#[test]
fn automatic_mode_takes_every_instance_down_together() {
    let mut rig = Rig::of(&in_mode("Automatic", 4));
    let written = rig.patch(&image_patch("2.0.0"));
    assert_eq!(rig.outcome(&written)["status"], "Succeeded");
    assert_eq!((rig.versions(), rig.truth().peak_down), (vec!["2.0.0".into(); 4], 4));
}

#[test]
fn rolling_mode_goes_in_batches_and_the_write_waits_for_it() {
    let mut rig = Rig::of(&in_mode("Rolling", 10));
    assert_eq!(rig.call("GET", "/rollingUpgrades/latest").status, 404);
    let written = rig.patch(&image_patch("2.0.0"));
    rig.wait(30);
    assert_eq!(latest(&mut rig)["progress"]["inProgressInstanceCount"], 2);
    assert_eq!(rig.poll(&written).json()["status"], "InProgress");
    assert_eq!(rig.outcome(&written)["status"], "Succeeded");
    assert_eq!(latest(&mut rig)["runningStatus"]["code"], "Completed");
    assert_eq!((rig.versions(), rig.truth().peak_down), (vec!["2.0.0".into(); 10], 2));
}

#[test]
fn rolling_mode_does_not_deliver_custom_data() {
    let mut rig = Rig::of(&in_mode("Rolling", 1));
    rig.patch(&custom_data_patch());
    rig.settle();
    assert_eq!(
        rig.each(|instance| (instance.latest_model, instance.custom_data.unwrap())),
        [(true, "one".into())]
    );
}

#[test]
fn rolling_mode_needs_a_health_source() {
    let mut body = uniform(1);
    body["properties"]["upgradePolicy"] = json!({ "mode": "Rolling" });
    assert_eq!(Rig::new(|_| {}).put(&body).status, 400);
}

#[test]
fn an_unhealthy_batch_faults_the_upgrade_and_a_good_model_recovers() {
    let mut rig = Rig::of(&in_mode("Rolling", 5));
    break_version_two(&mut rig);
    let written = rig.patch(&image_patch("2.0.0"));
    assert_eq!(
        rig.outcome(&written)["error"]["code"],
        "MaxUnhealthyUpgradedInstancePercentExceededInRollingUpgrade"
    );
    assert_eq!(latest(&mut rig)["runningStatus"]["code"], "Faulted");
    assert_eq!(rig.each(|instance| instance.serving), [false, true, true, true, true]);
    rig.patch(&image_patch("3.0.0"));
    rig.settle();
    assert_eq!(rig.versions(), ["3.0.0"; 5]);
}

#[test]
fn a_set_that_is_already_unhealthy_is_not_upgraded() {
    let mut rig = Rig::of(&in_mode("Rolling", 2));
    rig.external_change(json!({ "kind": "make_unhealthy", "instance": "0" }));
    let written = rig.patch(&image_patch("2.0.0"));
    assert_eq!(
        rig.outcome(&written)["error"]["code"],
        "MaxUnhealthyInstancePercentExceededBeforeRollingUpgrade"
    );
    assert_eq!(rig.versions(), ["1.0.0"; 2]);
}

#[test]
fn a_delete_waits_for_a_cancel_and_any_write_restarts_the_upgrade() {
    let mut rig = Rig::of(&in_mode("Rolling", 5));
    assert_eq!(rig.call("POST", "/rollingUpgrades/cancel").status, 409);
    rig.patch(&image_patch("2.0.0"));
    rig.wait(30);
    assert_eq!(refusal(&rig.call("DELETE", "")), (409, "OperationNotAllowed".into()));
    assert_eq!(rig.call("POST", "/rollingUpgrades/cancel").status, 202);
    rig.settle();
    assert_eq!(latest(&mut rig)["runningStatus"]["code"], "Cancelled");
    assert_eq!(rig.each(|instance| instance.latest_model), [true, false, false, false, false]);
    rig.patch(&json!({}));
    rig.settle();
    assert_eq!(rig.each(|instance| instance.reimages), [1; 5]);
    assert_eq!(rig.call("DELETE", "").status, 202);
}

#[test]
fn a_write_preempts_the_upgrade_that_is_running() {
    let mut rig = Rig::of(&in_mode("Rolling", 5));
    let first = rig.patch(&image_patch("2.0.0"));
    rig.wait(30);
    let second = rig.patch(&image_patch("3.0.0"));
    assert_eq!(rig.outcome(&first)["status"], "Canceled");
    assert_eq!(rig.outcome(&second)["status"], "Succeeded");
    assert_eq!(rig.versions(), ["3.0.0"; 5]);
}

#[test]
fn automatic_os_upgrade_follows_a_new_version_and_restores_a_disk_that_it_breaks() {
    let mut rig = Rig::of(&following_os(true));
    break_version_two(&mut rig);
    for version in ["1.1.0", "2.0.0"] {
        rig.publish(version);
        rig.settle();
        assert_eq!(rig.versions(), ["1.1.0"; 3]);
    }
    assert_eq!(latest(&mut rig)["runningStatus"]["code"], "Faulted");
    assert_eq!(rig.patch(&image_patch("1.1.0")).status, 400);
}

#[test]
fn an_os_upgrade_can_be_asked_for() {
    let mut rig = Rig::of(&following_os(false));
    rig.publish("1.1.0");
    let accepted = rig.call("POST", "/osRollingUpgrade");
    assert_eq!(rig.outcome(&accepted)["status"], "Succeeded");
    assert_eq!(rig.versions(), ["1.1.0"; 3]);
}

#[test]
fn a_batch_stays_within_one_zone_unless_the_policy_says_otherwise() {
    for (spans_zones, in_first_batch) in [(false, 2), (true, 3)] {
        let mut body = in_mode("Rolling", 6);
        body["zones"] = json!(["1", "2", "3"]);
        body["properties"]["upgradePolicy"]["rollingUpgradePolicy"] =
            json!({ "maxBatchInstancePercent": 50, "enableCrossZoneUpgrade": spans_zones });
        let mut rig = Rig::of(&body);
        rig.patch(&image_patch("2.0.0"));
        rig.wait(30);
        let mut zones: Vec<_> = rig.each(|it| it.zone.filter(|_| it.busy)).into_iter().flatten().collect();
        assert_eq!(zones.len(), in_first_batch);
        zones.dedup();
        assert_eq!(zones.len() > 1, spans_zones);
    }
}

#[test]
fn an_instance_that_dies_after_its_batch_counts_against_the_upgraded_ones() {
    let mut rig = Rig::of(&in_mode("Rolling", 10));
    rig.intervene(Intervention::BreakImageLater {
        image: "contoso:web:lts:2.0.0".into(),
        after: 80.0,
        every: 1,
    });
    let written = rig.patch(&image_patch("2.0.0"));
    let error = rig.outcome(&written)["error"]["code"].take();
    assert_eq!(error, "MaxUnhealthyUpgradedInstancePercentExceededInRollingUpgrade");
    assert_eq!(rig.versions().iter().filter(|version| *version == "2.0.0").count(), 4);
}
