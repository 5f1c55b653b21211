//! Scale sets as real Azure returned them.

use rollset_spec::{Live, PlanKind, Update, export};
use serde_json::Value;

use crate::support::{change, model};

pub fn scale_sets() -> Vec<Live> {
    let mut sets = Vec::new();
    for file in crate::files_in("recordings").iter().filter(|file| file.extension().unwrap() == "jsonl") {
        for line in std::fs::read_to_string(file).unwrap().lines() {
            let reply = &line.parse::<Value>().unwrap()["response_body"];
            let listed = reply["value"].as_array().map_or(std::slice::from_ref(reply), Vec::as_slice);
            let found =
                listed.iter().filter(|body| body["type"] == "Microsoft.Compute/virtualMachineScaleSets");
            sets.extend(found.cloned().map(Live::new));
        }
    }
    assert!(sets.len() > 100, "only {} scale sets", sets.len());
    sets
}

#[test]
fn every_recorded_set_exports_and_then_plans_as_unchanged() {
    for live in scale_sets() {
        let wanted = model(&export(&live).to_yaml());
        let (adoption, write) = change(&[], &wanted, &live);
        assert_eq!(adoption.kind, PlanKind::Unchanged, "{adoption}\n{}", live.body());
        assert!(matches!(write, Update::Patch(patch) if patch.as_object().unwrap().keys().eq(["tags"])));
        let (again, _) = change(std::slice::from_ref(&wanted), &wanted, &live);
        assert_eq!(again.kind, PlanKind::Unchanged, "{again}");
    }
}
