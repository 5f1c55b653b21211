//! Deleting instances by id, and autoscale settings.

use serde_json::json;

use crate::support::{Rig, flexible, refusal, uniform};

fn size(rig: &mut Rig) -> (usize, u64) {
    let truth = rig.truth();
    (truth.instances.len(), truth.model["sku"]["capacity"].as_u64().unwrap())
}

#[test]
fn deleting_by_id_takes_those_instances_and_lowers_the_capacity() {
    let mut rig = Rig::of(&uniform(3));
    assert_eq!(rig.run("delete", &["1"])["status"], "Succeeded");
    assert_eq!((rig.each(|it| it.instance_id), size(&mut rig)), (vec!["0".into(), "2".into()], (2, 2)));
    assert_eq!(refusal(&rig.post("delete", &["0", "1"])), (400, "InvalidParameter".into()));
    rig.run("delete", &["*"]);
    assert_eq!(size(&mut rig), (0, 0));
}

#[test]
fn whether_it_lowers_the_capacity_of_a_flexible_set_is_a_setting() {
    for (lowers, capacity) in [(true, 1), (false, 2)] {
        let mut rig = Rig::with(&flexible(2), |it| it.unconfirmed.flexible_delete_lowers_capacity = lowers);
        let name = rig.each(|it| it.instance_id).remove(0);
        rig.run("delete", &[&name]);
        assert_eq!(size(&mut rig), (1, capacity));
    }
}

#[test]
fn autoscale_takes_back_what_is_above_its_maximum() {
    let mut rig = Rig::of(&uniform(2));
    rig.external_change(json!({ "kind": "autoscale_setting", "maximum": 3 }));
    rig.patch(&json!({ "sku": { "capacity": 5 } }));
    assert_eq!(size(&mut rig).1, 5);
    rig.settle();
    assert_eq!(size(&mut rig), (3, 3));
}
