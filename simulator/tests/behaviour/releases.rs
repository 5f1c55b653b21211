//! The ways in which a release can be bad, and what instances say of themselves.

use serde_json::json;

use crate::fleet::{BALANCER, NEW, OLD, one_of_each};
use crate::support::{Rig, uniform, with_health};

#[test]
fn a_degraded_release_passes_its_probe_and_shows_after_its_delay() {
    let mut rig = Rig::fleet(3, |_| {});
    rig.declare(json!({ "kind": "degrade", "image": NEW, "error_rate": 0.2, "after_seconds": 600 }));
    rig.release(&["0"]);
    assert_eq!(rig.each(|instance| instance.degraded), [false; 3]);
    rig.wait(600);
    assert_eq!(
        rig.each(|instance| (instance.serving, instance.degraded)),
        [(true, true), (true, false), (true, false)]
    );
    rig.external_change(json!({ "kind": "delete_instance", "instance": "0" }));
    rig.settle();
    assert_eq!([NEW, OLD].map(|image| rig.checks().ever_ran(image)), [1, 3]);
}

#[test]
fn one_guest_is_degraded_until_it_is_mended_or_gets_a_new_disk() {
    for (mut rig, id) in one_of_each() {
        rig.declare(json!({ "kind": "degrade", "instance": id, "slower_by": 1 }));
        assert!(rig.checks().guest(&id).unwrap().degraded);
        rig.declare(json!({ "kind": "mend_all" }));
        assert!(!rig.checks().guest(&id).unwrap().degraded);
    }
    let mut rig = Rig::fleet(2, |_| {});
    rig.external_change(json!({ "kind": "degrade", "instance": "1", "slower_by": 1 }));
    assert_eq!(rig.each(|instance| instance.degraded), [false, true]);
    rig.run("reimage", &["1"]);
    assert_eq!(rig.each(|instance| instance.degraded), [false, false]);
}

#[test]
fn each_defect_can_be_limited_to_a_zone() {
    let mut body = uniform(4);
    body["zones"] = json!(["1", "2", "3", "4"]);
    let mut rig = Rig::of(&body);
    rig.declare(
        json!({ "kind": "break_image_in_zone", "image": NEW, "zone": "1", "defect": "fails_provisioning" }),
    );
    rig.declare(
        json!({ "kind": "break_image_later_in_zone", "image": NEW, "zone": "2", "after": 900, "every": 1 }),
    );
    rig.declare(json!({ "kind": "degrade", "image": NEW, "zone": "3", "error_rate": 1 }));
    rig.release(&["0", "1", "2", "3"]);
    assert_eq!(rig.each(|instance| instance.serving), [false, true, true, true]);
    rig.wait(900);
    assert_eq!(rig.each(|instance| instance.serving), [false, false, true, true]);
    assert_eq!(rig.each(|instance| instance.degraded), [false, false, true, false]);
}

#[test]
fn a_standalone_vm_can_die_after_it_has_served() {
    let mut rig = Rig::new(|_| {});
    rig.declare(json!({ "kind": "break_image_later", "image": OLD, "after": 60, "every": 1 }));
    rig.add_vm();
    assert!(rig.azure.standalone(rig.now).vms[0].serving);
    rig.wait(60);
    assert!(!rig.azure.standalone(rig.now).vms[0].serving);
}

#[test]
fn custom_metrics_are_json_in_a_substatus_of_the_health_extension() {
    let mut rig = Rig::of(&with_health(uniform(2), "2.0"));
    let message = json!({ "rollingUpgrade": { "SkipUpgrade": true } });
    rig.external_change(json!({ "kind": "custom_metrics", "instance": "0", "message": message }));
    let [own, other] = ["0", "1"].map(|id| {
        rig.get(&format!("/virtualMachines/{id}/instanceView"))["extensions"][0]["substatuses"].take()
    });
    assert_eq!(own[0]["code"], "ComponentStatus/CustomMetrics/succeeded");
    assert_eq!(own[0]["message"], message.to_string());
    assert!(other.is_null());
}

#[test]
fn interventions_that_make_no_sense_are_refused() {
    let mut rig = Rig::fleet(1, |_| {});
    for intervention in [
        json!({ "kind": "degrade", "error_rate": 2 }),
        json!({ "kind": "degrade", "instance": "nobody" }),
        json!({ "kind": "script", "seconds": -1 }),
        json!({ "kind": "load_balancer", "id": "lb" }),
        json!({ "kind": "alert_rule", "id": BALANCER }),
        json!({ "kind": "fire_alert", "id": BALANCER }),
        json!({ "kind": "custom_metrics", "instance": "web_0", "message": "{}" }),
    ] {
        let outcome = rig.azure.intervene(rig.now, serde_json::from_value(intervention.clone()).unwrap());
        assert!(outcome.is_err(), "{intervention}");
    }
}

#[test]
fn asking_for_health_leaves_the_rest_of_a_seeded_run_as_it_was() {
    let [quiet, watched] = [false, true].map(|watches| {
        let mut rig = Rig::fleet(2, |_| {});
        if watches {
            rig.declare(
                json!({ "kind": "load_balancer", "id": BALANCER, "rules": [{ "name": "r", "pool": "web" }] }),
            );
            assert_eq!(rig.at("POST", &format!("{BALANCER}/loadBalancingRules/r/health")).status, 202);
        }
        (rig.run("reimage", &["0"]), rig.truth())
    });
    assert_eq!(quiet, watched);
}
