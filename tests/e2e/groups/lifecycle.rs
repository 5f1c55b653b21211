//! Creating, growing, shrinking and deleting.

use rollset_simulator::{CallKind, Change, Fault, Moment, ResourceKind, Settings};
use serde_json::json;

use super::{VMS, arm_id, changes, each, given, names};
use crate::common::{Request, Store, World, items, text, until};

const OUTPUTS: [&str; 12] = [
    "availability_set_id",
    "network_interface_ids",
    "network_interface_private_ip",
    "network_security_group_id",
    "network_security_group_name",
    "public_ip_address",
    "public_ip_dns_name",
    "public_ip_id",
    "vm_identity",
    "vm_ids",
    "vm_names",
    "vm_zones",
];

#[tokio::test]
async fn the_linux_example_makes_the_modules_resources_and_prints_its_outputs() {
    let mut world = World::new().await;
    let example = include_str!("../../../examples/group-linux.yaml");
    world.supply_secrets(example);
    world.write("group.yaml", example);
    let words = ["The group will be created", "vm_size", "vm[0-2]", "db-vmLinux-*"];
    world.run(&["plan", "group.yaml"]).await.exits(0).prints(&words);
    assert_eq!(world.writes().len(), 0);
    world.run(&["apply", "group.yaml"]).await.exits(0).prints(&OUTPUTS);

    let (truth, mut found) = (world.azure.standalone(), names(&world));
    let storage = found.remove(0);
    assert!(storage.starts_with("bootdiag") && storage.len() == 20, "{storage}");
    let mut wanted = vec!["db-avset".to_owned(), "db-nsg".to_owned(), "db-pip-0".to_owned()];
    for pattern in ["db-vmLinux-#", "db-nic-#", "osdisk-db-#", "db-datadisk-#-0", "db-extradisk-#-logs"] {
        wanted.extend(["0", "1", "2"].map(|number| pattern.replace('#', number)));
    }
    wanted.sort();
    assert_eq!(found, wanted);
    let rule = &truth.resource("db-nsg").unwrap().body["properties"]["securityRules"][0];
    assert_eq!(
        (text(&rule["name"]), &rule["properties"]["priority"]),
        ("allow_remote_22_in_all", &json!(101))
    );
    assert_eq!(each(&truth, |vm| (vm.serving, vm.ssh_keys.len(), vm.data_disks.len())), [(true, 1, 2); 3]);

    let outputs = world.run(&["status", "db", "--json"]).await.exits(0).json()["outputs"].take();
    let address = &truth.resource("db-pip-0").unwrap().body["properties"];
    assert_eq!(outputs["public_ip_address"], json!([text(&address["ipAddress"])]));
    assert_eq!(outputs["public_ip_dns_name"], json!(["prod-db-admin.westeurope.cloudapp.azure.com"]));
    assert_eq!(outputs["vm_names"], json!({ "linux": VMS, "windows": [] }));
    assert_eq!(outputs["availability_set_id"], arm_id("Compute/availabilitySets", "db-avset"));
    assert_eq!(
        items(&outputs["network_interface_private_ip"]).iter().filter(|it| !text(it).is_empty()).count(),
        3
    );
    let identity = &outputs["vm_identity"][arm_id("Compute/virtualMachines", VMS[0])][0];
    assert_eq!((text(&identity["type"]), text(&identity["principal_id"]).len()), ("SystemAssigned", 36));
}

#[tokio::test]
async fn independent_resources_are_made_side_by_side() {
    // So slow that nothing ends.
    let world = World::start(Store::Sqlite, Settings::quick().at_speed(0.000_01)).await;
    let _apply = world.feed("apply", Request::group()).spawn();
    // The security group, two addresses and three disks. The availability set is made at once.
    until("six operations at once", async || world.azure.standalone().peak_operations == 6).await;
}

#[tokio::test]
async fn the_windows_example_is_in_a_zone_of_the_resource_groups_region() {
    let mut world = World::new().await;
    let example = include_str!("../../../examples/group-windows.yaml");
    world.supply_secrets(example);
    let outputs = world.apply(example).await.exits(0).json()["outputs"].take();
    let wanted = [
        "app-nic-0",
        "app-nic-1",
        "app-nsg",
        "app-osdisk-0",
        "app-osdisk-1",
        "app-vmWindows-0",
        "app-vmWindows-1",
    ];
    assert_eq!(names(&world), wanted);
    assert!(OUTPUTS.iter().all(|name| !outputs[name].is_null()), "{outputs}");
    assert_eq!((&outputs["availability_set_id"], &outputs["public_ip_id"]), (&json!(""), &json!([])));
    assert_eq!(outputs["vm_zones"][arm_id("Compute/virtualMachines", "app-vmWindows-1")], json!(["1"]));
    let truth = world.azure.standalone();
    assert_eq!(truth.resource("app-vmWindows-0").unwrap().body["location"], "westeurope");
    assert_eq!(truth.vm("app-vmWindows-0").unwrap().password.as_deref(), Some("Supplied-Passw0rd"));
}

#[tokio::test]
async fn shrinking_and_growing_touch_only_the_last_vm_and_give_it_its_data_back() {
    let (world, before) = given(&Request::group()).await;
    let smaller = Request::group().with("spec.nb_instances", 2);
    assert_eq!(world.check(&smaller).await.exits(3).json()["instances"]["delete"], 1);
    world.apply(&smaller).await.exits(0);
    let deleted = ["db-vmLinux-2", "db-nic-2"].map(|name| (Change::Delete, name.to_owned()));
    assert_eq!(changes(&world, &before), deleted);

    let shrunk = world.azure.standalone();
    world.apply(Request::group()).await.exits(0);
    let created = ["db-nic-2", "db-vmLinux-2"].map(|name| (Change::Create, name.to_owned()));
    assert_eq!(changes(&world, &shrunk), created);
    let after = world.azure.standalone();
    assert_eq!(each(&after, |vm| vm.data_disks.clone()), each(&before, |vm| vm.data_disks.clone()));
    // The OS disk that was kept is still there, so the new VM's has the next name.
    assert!(
        after.disks.iter().all(|disk| disk.deleted.is_none()) && after.resource("osdisk-db-2_2").is_some()
    );
    world.check(Request::group()).await.exits(0);
}

#[tokio::test]
async fn a_public_ip_is_detached_before_it_is_deleted() {
    let (world, before) = given(&Request::group()).await;
    world.apply(Request::group().with("spec.nb_public_ip", 1)).await.exits(0);
    let wanted = [(Change::Update, "db-nic-1".to_owned()), (Change::Delete, "db-pip-1".to_owned())];
    assert_eq!(changes(&world, &before), wanted);
    assert_eq!(world.writes().len(), 2, "Azure refused none");
}

#[tokio::test]
async fn two_addresses_can_swap_their_labels() {
    let (world, _) = given(&Request::group().with("spec.public_ip_dns", ["one", "two"])).await;
    let outputs = world
        .apply(Request::group().with("spec.public_ip_dns", ["two", "one"]))
        .await
        .exits(0)
        .json()["outputs"]
        .take();
    assert!(text(&outputs["public_ip_dns_name"][0]).starts_with("two."), "{outputs}");
}

#[tokio::test]
async fn a_rollback_deletes_no_data_disk_and_what_is_left_is_named() {
    let deleting = Request::group()
        .with("spec.delete_data_disks_on_termination", true)
        .with("spec.delete_os_disk_on_termination", true);
    let deleting = deleting.with("spec.nb_instances", 2);
    let (world, _) = given(&deleting).await;
    world.apply(Request::group().with("spec.vm_size", "Standard_D4s_v5")).await.exits(0);
    world.run(&["rollback", "db"]).await.exits(0);
    let vms = world.azure.standalone().vms.into_iter().map(|vm| (vm.size.unwrap(), vm.data_disks.len()));
    assert_eq!(vms.collect::<Vec<_>>(), vec![("Standard_D2s_v3".to_owned(), 1); 3]);
    let fewer = Request::group().with("spec.nb_instances", 2);
    world.apply(fewer).await.exits(0).prints(&["kept and unused", "db-datadisk-2-0"]);
    world.apply(deleting).await.exits(0);
    let words =
        ["- vm[0-1]", "- disk[0-1] = db-datadisk-*-0", "takes its data back: osdisk-db-2, db-datadisk-2-0"];
    world.run(&["delete", "db", "--dry-run"]).await.exits(0).prints(&words);
    world.run(&["release", "db"]).await.exits(0);
    assert!(
        world.azure.standalone().resource("db-datadisk-2-0").unwrap().body["tags"]["rollset-owner"].is_null()
    );
}

#[tokio::test]
async fn delete_keeps_the_disks_that_the_inputs_say_to_keep() {
    let cases = [(false, false, 6), (true, false, 3), (false, true, 3), (true, true, 0)];
    futures::future::join_all(cases.map(async |(os, data, left)| {
        let request = Request::group()
            .with("spec.boot_diagnostics", true)
            .with("spec.delete_os_disk_on_termination", os)
            .with("spec.delete_data_disks_on_termination", data);
        let (world, _) = given(&request).await;
        world.run(&["delete", "db", "--yes"]).await.exits(0);
        let kept = names(&world);
        let is_kept =
            |name: &String| (name.starts_with("osdisk") && !os) || (name.contains("datadisk") && !data);
        assert!(kept.len() == left && kept.iter().all(is_kept), "{os} {data}: {kept:?}");
    }))
    .await;
}

#[tokio::test]
async fn retryable_errors_and_a_kill_leave_no_orphan() {
    let world = World::new().await;
    let code = || "RetryableError".to_owned();
    let faults = [
        (ResourceKind::Nic, Fault::Refuse { status: 429, code: code() }),
        (ResourceKind::PublicIp, Fault::FailOperation { code: code(), applied: false }),
    ];
    for (kind, fault) in faults {
        world.azure.arm_fault(CallKind::Put(kind), 2, fault).unwrap();
    }
    let request = Request::group()
        .with("spec.delete_os_disk_on_termination", true)
        .with("spec.delete_data_disks_on_termination", true);
    let trap = world.azure.trap(CallKind::Put(ResourceKind::Vm), 1, Moment::AfterEffect);
    world.feed("apply", &request).killed_in(&trap).await;
    drop(trap);

    world.apply(&request).await.exits(0);
    let truth = world.azure.standalone();
    assert_eq!(each(&truth, |vm| vm.serving), [true; 3]);
    assert_eq!(truth.disks.len(), 6, "no disk was made twice");
    world.run(&["delete", "db", "--yes"]).await.exits(0);
    assert_eq!(names(&world), [""; 0]);
}

#[tokio::test]
async fn the_next_run_goes_on_from_a_failure() {
    let world = World::new().await;
    world.azure.arm_fault(CallKind::Put(ResourceKind::Vm), 1, Fault::QuotaExceeded).unwrap();
    world.apply(Request::group()).await.exits(1).prints(&["halted", "create db-vmLinux-", "Raise the quota"]);
    let halted = world.azure.standalone();
    world.run(&["resume", "db"]).await.exits(0);
    assert!(changes(&world, &halted).iter().all(|(change, _)| *change == Change::Create));
    world.check(Request::group()).await.exits(0);
}
