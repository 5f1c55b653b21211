//! Changes that take each VM out of service in its turn.

use rollset_simulator::{CallKind, Change, Defect, Intervention, Moment, Power, ResourceKind};
use serde_json::json;

use super::{VMS, arm_id, assert_one_at_a_time, changes, each, given, names, with_image};
use crate::common::{Request, definition, image};

#[tokio::test]
async fn a_new_size_rolls_through_the_vms_in_place() {
    let (world, before) = given(&Request::group()).await;
    let request = Request::group().with("spec.vm_size", "Standard_D4s_v5");
    let line = "~ vm[0-2].vm_size = Standard_D2s_v3 -> Standard_D4s_v5  # update";
    world.command(&["plan", "-"]).stdin(&request).run().await.exits(0).prints(&[line, "3 to update"]);
    assert_eq!(world.apply(&request).await.exits(0).json()["run"]["instances"]["updated"], 3);
    assert_eq!(changes(&world, &before), VMS.map(|vm| (Change::Restart, vm.to_owned())));
    assert_one_at_a_time(&world, &before);
    assert_eq!(each(&world.azure.standalone(), |vm| vm.size.clone().unwrap()), ["Standard_D4s_v5"; 3]);
}

#[tokio::test]
async fn a_new_image_needs_consent_and_keeps_nics_addresses_data_disks_and_others_tags() {
    let (world, before) = given(&Request::group()).await;
    let vm = arm_id("Compute/virtualMachines", VMS[1]);
    world.intervene(Intervention::TagResource { id: vm.clone(), name: "cost".into(), value: "42".into() });
    // As the portal would leave it: deleting the VM would take its data with it.
    let mut disks = before.resource(&vm).unwrap().body["properties"]["storageProfile"]["dataDisks"].clone();
    disks[0]["deleteOption"] = "Delete".into();
    let patch = json!({ "properties": { "storageProfile": { "dataDisks": disks }, "securityProfile": { "encryptionAtHost": true }, "licenseType": "RHEL_BYOS" } });
    world.intervene(Intervention::ChangeResource { id: vm.clone(), patch });
    let outputs = world.run(&["status", "db", "--json"]).await.json()["outputs"].take();

    let refused = world.apply(with_image("2.0.0").without("rollout.max_disruption")).await;
    refused.exits(1).prints(&["vm[0-2].image", "max_disruption: replace"]);
    assert_eq!(world.writes().len(), 0);
    assert_eq!(world.apply(with_image("2.0.0")).await.exits(0).json()["outputs"], outputs);

    let after = world.azure.standalone();
    assert!(each(&after, |vm| vm.serving && vm.image.ends_with("2.0.0")).iter().all(|it| *it));
    let attached = |truth| each(truth, |vm| (vm.nics.clone(), vm.data_disks.clone(), vm.password.clone()));
    assert_eq!(attached(&after), attached(&before));
    assert_eq!(after.resource(&vm).unwrap().body["tags"]["cost"], "42");
    let properties = &after.resource(&vm).unwrap().body["properties"];
    assert_eq!(
        (&properties["securityProfile"]["encryptionAtHost"], &properties["licenseType"]),
        (&json!(true), &json!("RHEL_BYOS"))
    );
    assert_eq!(after.resources.len(), before.resources.len());
    assert_one_at_a_time(&world, &before);
    world.check(with_image("2.0.0")).await.exits(0);
}

#[tokio::test]
async fn a_kill_between_deleting_a_vm_and_making_it_again_loses_nothing() {
    let (world, before) = given(&Request::group()).await;
    let (all, request) = (names(&world), with_image("1.0.0").with("spec.admin_password", "Second-Passw0rd"));
    let trap = world.azure.trap(CallKind::Delete(ResourceKind::Disk), 1, Moment::BeforeEffect);
    world.feed("apply", &request).killed_in(&trap).await;
    drop(trap);
    let ended = world.apply(&request).await.exits(0);
    assert!(!(ended.stdout + &ended.stderr).contains("Passw0rd"));

    let after = world.azure.standalone();
    assert_eq!(each(&after, |vm| vm.password.clone().unwrap()), ["Second-Passw0rd"; 3]);
    assert_eq!(each(&after, |vm| vm.data_disks.clone()), each(&before, |vm| vm.data_disks.clone()));
    assert_eq!(names(&world), all);
    assert_one_at_a_time(&world, &before);
}

#[tokio::test]
async fn a_bad_image_stops_at_the_canary_and_rollback_replaces_only_that() {
    futures::future::join_all([Defect::FailsProvisioning, Defect::Unhealthy].map(async |defect| {
        let (world, before) = given(&Request::group()).await;
        world.intervene(Intervention::BreakImage { image: image("2.0.0"), defect });
        let request = with_image("2.0.0").with("rollout.health_timeout", "2s");
        world.apply(request).await.exits(1).prints(&["halted", "instance db-vmLinux-0 failed", "`rollback`"]);
        world.run(&["rollback", "db"]).await.exits(0).prints(&["rolled back to web 1.0.0"]);

        let after = world.azure.standalone();
        assert!(each(&after, |vm| vm.serving && vm.image.ends_with("1.0.0")).iter().all(|it| *it));
        let touched = changes(&world, &before);
        assert!(touched.iter().all(|(_, name)| name.ends_with("-0")), "{touched:?}");
        world.check(Request::group()).await.exits(0);
    }))
    .await;
}

#[tokio::test]
async fn an_image_that_does_not_exist_costs_no_vm() {
    let (world, _) = given(&Request::group()).await;
    world.intervene(Intervention::DeleteVersion { image: definition(), version: "2.0.0".into() });
    world.apply(with_image("2.0.0")).await.exits(1).prints(&["no VM can be made from it"]);
    assert_eq!(world.writes().len(), 0);
}

#[tokio::test]
async fn roll_holds_for_approval_and_can_be_cancelled_and_finished_later() {
    let (world, _) = given(&Request::group()).await;
    let versions = || each(&world.azure.standalone(), |vm| vm.image.ends_with("2.0.0"));
    let flags = ["--max-disruption", "replace", "--require-approval"];
    let roll = world.command(&["roll", "db", "--image", &image("2.0.0")]).args(&flags);
    roll.run().await.exits(4).prints(&["awaiting_approval"]);
    assert_eq!(versions(), [true, false, false]);
    world.run(&["pause", "db"]).await.exits(0);
    world.run(&["resume", "db"]).await.exits(4);
    world.run(&["cancel", "db"]).await.exits(0);
    world.run(&["drift", "db", "--check"]).await.exits(3).prints(&["vm[1-2].image"]);

    // The VM that has the change is this run's canary too.
    world.command(&["roll", "db"]).args(&flags).run().await.exits(4);
    assert_eq!(versions(), [true, false, false]);
    world.run(&["approve", "db"]).await.exits(0);
    assert_eq!(versions(), [true; 3]);
}

#[tokio::test]
async fn a_disk_grows_while_its_vm_is_deallocated_and_a_vm_that_a_person_stopped_stays_so() {
    let (world, before) = given(&Request::group()).await;
    let request = Request::group().with("spec.storage_os_disk_size_gb", 256);
    world.intervene(Intervention::SetVmPower {
        id: arm_id("Compute/virtualMachines", VMS[2]),
        power: Power::Deallocated,
    });
    let run = world.apply(&request).await.exits(0).json()["run"].take();
    assert_eq!(run["instances"]["exceptions"][0]["instances"], json!([VMS[2]]));

    let turn = |number: usize| {
        let (vm, disk) = (VMS[number].to_owned(), format!("osdisk-db-{number}"));
        [(Change::Stop, vm.clone()), (Change::Update, disk), (Change::Start, vm)]
    };
    assert_eq!(changes(&world, &before), [turn(0), turn(1)].concat());
    assert_eq!(each(&world.azure.standalone(), |vm| vm.serving), [true, true, false]);
}

#[tokio::test]
async fn disks_come_and_go_and_those_that_stay_keep_their_luns() {
    let extra = Request::group().with("spec.extra_disks", json!([{ "name": "logs", "size": 8 }]));
    let (world, before) = given(&extra).await;
    world.apply(extra.clone().with("spec.nb_data_disk", 2)).await.exits(0);
    let (had, has) = (
        &before.vm(VMS[0]).unwrap().data_disks,
        world.azure.standalone().vm(VMS[0]).unwrap().data_disks.clone(),
    );
    assert_eq!((&has[..2], has[2].0), (&had[..], 2));

    world.apply(Request::group()).await.exits(0);
    let after = world.azure.standalone();
    assert_eq!(after.vm(VMS[0]).unwrap().data_disks, had[..1]);
    assert!(after.disks.iter().all(|disk| disk.deleted.is_none()));
}

#[tokio::test]
async fn what_cannot_change_is_refused_before_anything_is_written() {
    let (world, _) = given(&Request::group()).await;
    for (input, value, cure) in [
        ("zone", json!(1), "another vm_hostname"),
        ("location", json!("eastus"), "another vm_hostname"),
        ("is_windows_image", json!(true), "the other system"),
        ("as_platform_update_domain_count", json!(5), "while the availability set has VMs"),
        ("vnet_subnet_id", json!(crate::common::subnet("other")), "another virtual network"),
    ] {
        let request = with_image("1.0.0").with(&format!("spec.{input}"), value);
        world.apply(request).await.exits(1).prints(&["failed", input, cure]);
    }
    assert_eq!(world.writes().len(), 0);
}
