//! Gallery versions, their replication, and what a scale set can make of them.

use rollset_simulator::{CallKind, Intervention, InterventionError, Replica, Response};
use serde_json::{Value, json};

use crate::support::{Rig, custom_data_patch, profile, refusal, uniform, with_health};

pub const IMAGE: &str =
    "/subscriptions/s1/resourceGroups/Images/providers/Microsoft.Compute/galleries/main/images/web";
const HERE: &str = "westeurope";

pub fn publication(version: &str, exclude_from_latest: bool, regions: &[Replica]) -> Intervention {
    Intervention::PublishVersion {
        image: IMAGE.into(),
        version: version.into(),
        exclude_from_latest,
        regions: regions.to_vec(),
    }
}

fn deletion(version: &str) -> Intervention {
    Intervention::DeleteVersion { image: IMAGE.to_uppercase(), version: version.into() }
}

fn set_on(version: &str) -> Value {
    let mut body = uniform(1);
    profile(&mut body)["storageProfile"]["imageReference"] =
        json!({ "id": format!("{IMAGE}/versions/{version}") });
    body
}

fn pin(rig: &mut Rig, version: &str) -> Response {
    let storage = profile(&mut set_on(version))["storageProfile"].take();
    rig.patch(&json!({ "properties": { "virtualMachineProfile": { "storageProfile": storage } } }))
}

fn get(rig: &mut Rig, suffix: &str) -> Response {
    rig.send(&rig.request("GET", &format!("{IMAGE}/versions{suffix}")))
}

fn properties(rig: &mut Rig, version: &str) -> Value {
    get(rig, &format!("/{version}?$expand=ReplicationStatus")).json()["properties"].take()
}

/// The aggregated state, then each region's.
fn states(rig: &mut Rig, version: &str) -> Vec<Value> {
    let status = &properties(rig, version)["replicationStatus"];
    let regions = status["summary"].as_array().unwrap().iter().map(|entry| entry["state"].clone());
    std::iter::once(status["aggregatedState"].clone()).chain(regions).collect()
}

fn latest(rig: &mut Rig) -> String {
    rig.run("reimage", &["0"]);
    rig.versions().remove(0)
}

#[test]
fn versions_are_listed_in_pages_with_display_names_and_without_their_status() {
    let mut rig = Rig::new(|settings| settings.page_size = 2);
    let held = Replica { exclude_from_latest: Some(true), ..Replica::after("East US 2", 60.0) };
    rig.intervene(publication("1.1.0", false, &[Replica::ready(HERE), held]));
    rig.intervene(publication("1.2.0", true, &[Replica::ready(HERE)]));

    let first = get(&mut rig, "?$expand=ReplicationStatus").json();
    let listed = &first["value"][1]["properties"];
    let [west, east] = [0, 1].map(|index| &listed["publishingProfile"]["targetRegions"][index]);
    assert_eq!((&west["name"], west.get("excludeFromLatest")), (&json!("West Europe"), None));
    assert_eq!((&east["name"], &east["excludeFromLatest"]), (&json!("East US 2"), &json!(true)));
    assert_eq!(listed.get("replicationStatus"), None);
    assert_eq!(get(&mut rig, "/1.1.0").json(), first["value"][1]);
    assert_eq!(rig.azure.calls().last().unwrap().kind, CallKind::GetImageVersion);

    let second = rig.follow(first["nextLink"].as_str().unwrap()).json();
    assert_eq!(second["value"][0]["name"], "1.2.0");
    assert_eq!(second["value"][0]["properties"]["publishingProfile"]["excludeFromLatest"], true);
    assert_eq!(second.get("nextLink"), None);
}

#[test]
fn a_version_is_refused_until_a_while_after_its_region_shows_completed() {
    let mut rig = Rig::with(&set_on("1.0.0"), |_| {});
    rig.azure.settings_mut().speed = 10.0;
    let slow = Replica { usable_after: 30.0, ..Replica::after(HERE, 100.0) };
    rig.intervene(publication("1.1.0", false, &[Replica::ready("eastus"), slow]));
    let before = rig.get("");

    rig.wait(50);
    assert_eq!(states(&mut rig, "1.1.0"), ["InProgress", "Completed", "Replicating"]);
    assert_eq!(properties(&mut rig, "1.1.0")["replicationStatus"]["summary"][1]["progress"], 50);
    assert_eq!(refusal(&rig.put(&set_on("1.1.0"))), (404, "GalleryImageNotFound".into()));
    rig.wait(50);
    assert_eq!(states(&mut rig, "1.1.0"), ["Completed"; 3]);
    assert_eq!(refusal(&pin(&mut rig, "1.1.0")), (404, "GalleryImageNotFound".into()));
    assert_eq!(rig.get(""), before);
    rig.wait(30);
    assert_eq!(pin(&mut rig, "1.1.0").status, 200);
}

#[test]
fn no_set_is_created_from_a_version_that_failed_in_its_region_or_was_never_sent_there() {
    let mut rig = Rig::new(|_| {});
    let failing = Replica { fails: true, ..Replica::ready(HERE) };
    rig.intervene(publication("1.1.0", false, &[Replica::ready("eastus"), failing]));
    rig.intervene(publication("1.2.0", false, &[Replica::ready("eastus")]));
    assert_eq!(states(&mut rig, "1.1.0"), ["Failed", "Completed", "Failed"]);
    for version in ["1.1.0", "1.2.0"] {
        assert_eq!(refusal(&rig.put(&set_on(version))), (404, "GalleryImageNotFound".into()));
    }
    assert!(rig.azure.truths(rig.now).is_empty());
}

#[test]
fn the_provisioning_state_during_replication_is_a_setting() {
    for (early, new, edited) in [(true, "Succeeded", "Succeeded"), (false, "Creating", "Updating")] {
        let mut rig = Rig::new(|settings| settings.unconfirmed.succeeded_while_replicating = early);
        for during in [new, edited] {
            rig.intervene(publication("1.1.0", false, &[Replica::after(HERE, 10.0)]));
            assert_eq!(properties(&mut rig, "1.1.0")["provisioningState"], during);
            rig.wait(10);
            assert_eq!(properties(&mut rig, "1.1.0")["provisioningState"], "Succeeded");
        }
    }
}

#[test]
fn an_edit_restarts_only_the_replicas_that_failed_or_are_to_take_time() {
    let mut rig = Rig::new(|_| {});
    let failing = |region| Replica { fails: true, ..Replica::ready(region) };
    rig.intervene(publication(
        "1.1.0",
        false,
        &[Replica::ready(HERE), failing("eastus"), Replica::ready("uksouth")],
    ));
    assert_eq!(states(&mut rig, "1.1.0"), ["Failed", "Completed", "Failed", "Completed"]);
    let again = [failing(HERE), Replica::ready("eastus"), Replica::after("uksouth", 5.0)];
    for (excluded, regions) in [(false, &again[..]), (true, &[])] {
        rig.intervene(publication("1.1.0", excluded, regions));
        assert_eq!(states(&mut rig, "1.1.0"), ["InProgress", "Completed", "Completed", "Replicating"]);
        assert_eq!(properties(&mut rig, "1.1.0")["publishingProfile"]["excludeFromLatest"], excluded);
    }
}

#[test]
fn latest_is_the_highest_version_that_the_sets_region_can_use_and_does_not_exclude() {
    let mut rig = Rig::of(&set_on("latest"));
    let flagged = |flag| [Replica { exclude_from_latest: Some(flag), ..Replica::ready(HERE) }];
    rig.intervene(publication("1.10.0", false, &[Replica::ready(HERE)]));
    rig.intervene(publication("1.9.0", false, &[Replica::ready(HERE)]));
    rig.intervene(publication("2.0.0", true, &[Replica::ready(HERE)]));
    rig.intervene(publication("3.0.0", false, &flagged(true)));
    rig.intervene(publication("4.0.0", false, &[Replica::ready("eastus")]));
    assert_eq!(latest(&mut rig), "1.10.0");
    rig.intervene(publication("2.0.0", true, &flagged(false)));
    assert_eq!(latest(&mut rig), "2.0.0");
    rig.intervene(deletion("2.0.0"));
    rig.intervene(Intervention::MendAll);
    assert_eq!(latest(&mut rig), "1.10.0");
    rig.intervene(Intervention::PublishImage { image: IMAGE.into(), version: "1.5.0".into() });
    assert_eq!(latest(&mut rig), "1.5.0");
}

#[test]
fn automatic_os_upgrade_waits_for_the_sets_region() {
    let mut body = with_health(set_on("latest"), "1.0");
    body["properties"]["upgradePolicy"] =
        json!({ "mode": "Manual", "automaticOSUpgradePolicy": { "enableAutomaticOSUpgrade": true } });
    let mut rig = Rig::of(&body);
    rig.intervene(publication("1.1.0", false, &[Replica::ready("eastus"), Replica::after(HERE, 600.0)]));
    rig.wait(599);
    assert_eq!(rig.versions(), ["1.0.0"]);
    rig.settle();
    assert_eq!(rig.versions(), ["1.1.0"]);
}

#[test]
fn a_version_exists_everywhere_until_it_is_deleted() {
    let mut rig = Rig::of(&set_on("7.0.0"));
    let summary = properties(&mut rig, "7.0.0")["replicationStatus"]["summary"].take();
    assert!(
        summary
            .as_array()
            .unwrap()
            .contains(&json!({ "region": HERE, "state": "Completed", "progress": 100 }))
    );

    rig.intervene(deletion("7.0.0"));
    rig.intervene(deletion("1.0.0"));
    for name in ["/7.0.0", "/newest"] {
        assert_eq!(refusal(&get(&mut rig, name)), (404, "ResourceNotFound".into()));
    }
    assert_eq!(get(&mut rig, "").json(), json!({ "value": [] }));
    for version in ["7.0.0", "latest"] {
        assert_eq!(refusal(&pin(&mut rig, version)), (404, "GalleryImageNotFound".into()));
    }
    assert_eq!(rig.each(|instance| instance.serving), [true]);
    assert_eq!(rig.patch(&custom_data_patch()).status, 200);
}

#[test]
fn a_publication_needs_only_names_and_is_refused_whole_if_it_makes_no_sense() {
    let short = json!({ "kind": "publish_version", "image": IMAGE, "version": "1.1.0", "regions": [{ "region": HERE }] });
    assert_eq!(
        serde_json::from_value::<Intervention>(short).unwrap(),
        publication("1.1.0", false, &[Replica::ready(HERE)])
    );
    let mut rig = Rig::new(|_| {});
    for nonsense in [
        publication("1.1", false, &[]),
        publication("1.1.0", false, &[Replica::after(HERE, -1.0)]),
        publication("1.1.0", false, &[Replica::ready(HERE), Replica::ready("West Europe")]),
        Intervention::DeleteVersion { image: "contoso:web:lts".into(), version: "1.0.0".into() },
    ] {
        assert!(matches!(rig.azure.intervene(rig.now, nonsense), Err(InterventionError::Refused(_))));
    }
    assert_eq!(get(&mut rig, "").json()["value"].as_array().unwrap().len(), 1);
    assert!(rig.azure.take_events().is_empty());
}
