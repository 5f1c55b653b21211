//! Flexible orchestration.

use rollset_simulator::FlexibleReimage;
use serde_json::{Value, json};

use crate::support::{GROUP, Rig, SET, flexible, image_patch, profile, uniform};

fn vms(rig: &mut Rig) -> Vec<Value> {
    let query = format!("$filter='virtualMachineScaleSet/id' eq '{SET}'&$expand=instanceView");
    let list = rig.request("GET", &format!("{GROUP}/providers/Microsoft.Compute/virtualMachines?{query}"));
    rig.send(&list).json()["value"].as_array().unwrap().clone()
}

#[test]
fn a_bare_set_has_no_sku_and_no_instances() {
    let properties = json!({ "orchestrationMode": "Flexible", "platformFaultDomainCount": 2 });
    let mut rig = Rig::of(&json!({ "location": "westeurope", "properties": properties }));
    assert_eq!(rig.get("").get("sku"), None);
    assert_eq!(rig.get("/virtualMachines"), json!({ "value": [] }));
}

#[test]
fn the_sets_own_list_gives_names_and_the_detail_is_on_ordinary_vms() {
    let mut rig = Rig::of(&flexible(2));
    rig.send(&rig.request("PUT", &format!("{SET}-other")).with_json(&flexible(1)));
    let member = rig.get("/virtualMachines")["value"][0].clone();
    assert_eq!((member.get("properties"), &member["zones"]), (None, &json!([null])));
    let vms = vms(&mut rig);
    assert_eq!((vms.len(), &vms[0]["name"]), (2, &member["instanceId"]));
    assert_eq!(vms[0]["properties"].get("latestModelApplied"), None);
    let single = rig.request("GET", &format!("{}?$expand=instanceView", vms[0]["id"].as_str().unwrap()));
    assert_eq!(rig.send(&single).json(), vms[0]);
}

#[test]
fn the_instances_of_a_uniform_set_are_not_ordinary_vms() {
    assert_eq!(vms(&mut Rig::of(&uniform(2))), [Value::Null; 0]);
}

#[test]
fn calls_for_uniform_sets_are_refused() {
    let mut rig = Rig::of(&flexible(1));
    let calls =
        [("GET", "/instanceView"), ("GET", "/virtualMachines?$expand=instanceView"), ("POST", "/reimageall")];
    for (method, suffix) in calls {
        assert_eq!(rig.call(method, suffix).status, 400, "{suffix}");
    }
    assert_eq!(rig.post("manualupgrade", &["0"]).status, 400);
}

#[test]
fn a_tag_says_which_model_a_vm_has() {
    let mut rig = Rig::of(&flexible(2));
    let written = profile(&mut rig.patch(&image_patch("2.0.0")).json())["timeCreated"].clone();
    let name = rig.truth().instances.remove(0).instance_id;
    rig.run("manualupgrade", &[&name]);
    let tags: Vec<_> =
        vms(&mut rig).iter().map(|vm| vm["tags"]["VirtualMachineProfileTimeCreated"].clone()).collect();
    let minutes_and_seconds = &written.as_str().unwrap()[14..19];
    assert_eq!(
        tags,
        [format!("3/1/2026 8:{minutes_and_seconds} AM +00:00"), "3/1/2026 8:00:00 AM +00:00".into()]
    );
    assert_eq!(rig.versions(), ["2.0.0", "1.0.0"]);
}

#[test]
fn whether_the_set_can_reimage_its_vms_is_a_setting() {
    for (answer, status, reimages) in [(FlexibleReimage::SetOrVm, 202, 2), (FlexibleReimage::VmOnly, 400, 1)]
    {
        let mut rig = Rig::with(&flexible(1), |settings| settings.unconfirmed.flexible_reimage = answer);
        let vm = vms(&mut rig).remove(0);
        assert_eq!(rig.post("reimage", &[vm["name"].as_str().unwrap()]).status, status);
        let accepted = rig.send(&rig.request("POST", &format!("{}/reimage", vm["id"].as_str().unwrap())));
        assert_eq!(rig.outcome(&accepted)["status"], "Succeeded");
        assert_eq!(rig.each(|instance| instance.reimages), [reimages]);
    }
}
