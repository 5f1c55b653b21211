//! One behaviour of a group a test.

use rollset_compute::RunState;
use rollset_simulator::{CallKind, Change, Defect, Fault, Intervention, Power, ResourceKind};
use serde_json::json;

use super::{BAD_IMAGE, Group, LARGER, fast, id_of};
use crate::world::{TestTarget, Trouble, World};

fn made(group: &Group) -> World {
    let world = World::new(fast());
    world.make(group);
    world
}

#[test]
fn independent_resources_are_made_side_by_side_through_retryable_errors() {
    let (world, code) = (World::new(fast()), || "RetryableError".to_owned());
    world.arm_fault(CallKind::Put(ResourceKind::Nic), 3, Fault::Refuse { status: 429, code: code() });
    world.arm_fault(
        CallKind::Put(ResourceKind::PublicIp),
        2,
        Fault::FailOperation { code: code(), applied: false },
    );
    let group = Group::of(4).with("nb_public_ip", 4);
    world.make(&group);
    assert!(world.resources().peak_operations >= 4 && !world.has_work(&group.apply()));
    assert_eq!((world.fired()["refuse"], world.fired()["fail_operation"]), (3, 2));
}

#[test]
fn a_replacement_keeps_the_nic_the_disks_and_what_others_added() {
    let group = Group::of(2);
    let world = made(&group);
    world.attach_foreign_disk("web-vmLinux-0", "theirs");
    let id = id_of(ResourceKind::Vm, "web-vmLinux-0");
    world.intervene(Intervention::TagResource { id, name: "cost".into(), value: "centre".into() });
    let before = world.resources();
    world.make(&group.with_image(1));
    let after = world.resources();
    assert_eq!(after.vms[0].data_disks.len(), 2);
    for (old, new) in before.vms.iter().zip(&after.vms) {
        assert!(old.vm_id != new.vm_id && old.nics == new.nics && old.data_disks == new.data_disks);
    }
    assert_eq!(after.resource("web-vmLinux-0").unwrap().body["tags"]["cost"], "centre");
}

#[test]
fn disks_that_are_kept_outlive_the_group_and_come_back_with_it() {
    let group = Group::of(2)
        .with("delete_os_disk_on_termination", false)
        .with("delete_data_disks_on_termination", false);
    let world = made(&group);
    let first = world.resources().vms;
    world.succeed(&group.delete());
    assert!(world.resources().resources.iter().map(|left| left.kind).eq([ResourceKind::Disk; 4]));
    world.make(&group);
    assert!(world.resources().vms.iter().map(|vm| &vm.data_disks).eq(first.iter().map(|vm| &vm.data_disks)));
}

#[test]
fn an_image_that_never_runs_costs_only_the_canary_and_is_rolled_back() {
    let group = Group::of(4).with_rule("max_unavailable", 3).with_rule("on_failure", "rollback");
    let world = made(&group);
    world.break_image(BAD_IMAGE, Defect::Unhealthy);
    assert_eq!(world.run(&group.with_image(BAD_IMAGE).apply()).state, RunState::RolledBack);
    let writes = world.resources().writes.into_iter();
    assert_eq!(
        writes.filter(|write| write.kind == ResourceKind::Vm && write.change == Change::Delete).count(),
        2
    );
}

#[test]
fn a_stopped_vm_is_skipped_and_a_new_image_needs_consent() {
    let group = Group::of(2);
    let world = made(&group);
    let id = id_of(ResourceKind::Vm, "web-vmLinux-1");
    world.intervene(Intervention::SetVmPower { id, power: Power::Deallocated });
    assert_eq!(world.succeed(&group.with("vm_size", LARGER).apply()).instances.skipped, 1);
    assert_eq!(
        world.run(&group.with_image(1).with_rule("max_disruption", "reimage").apply()).state,
        RunState::Failed
    );
    assert_eq!((world.done_to_vms(Change::Restart), world.done_to_vms(Change::Delete)), ([1, 0], [0, 0]));
}

#[test]
fn a_vm_that_failed_to_provision_is_replaced_though_every_write_to_it_fails() {
    let (world, group) = (World::new(fast()), Group::of(1));
    world.break_image(BAD_IMAGE, Defect::FailsProvisioning);
    assert_eq!(world.run(&group.with_image(BAD_IMAGE).apply()).state, RunState::Halted);
    world.attach_foreign_disk("web-vmLinux-0", "theirs");
    world.make(&group.with("tags", json!({ "release": "mended" })));
    assert_eq!((world.done_to_vms(Change::Update), world.resources().vms[0].data_disks.len()), ([2, 0], 2));
}

#[test]
fn a_refusal_that_quotes_the_secrets_is_scrubbed_and_what_was_made_can_be_deleted() {
    let (world, group) = (World::new(fast()), Group::of(2));
    world.state().chaos.fault_rates.insert(Trouble::QuoteSecrets, 1000);
    let reason = world.run(&group.apply()).reason.unwrap();
    assert!(reason.contains("Invalid values") && world.resources().resource("web-datadisk-1-0").is_some());
    world.succeed(&group.delete());
    assert_eq!(world.resources().resources, []);
}

#[test]
fn a_vm_comes_back_without_a_disk_that_its_owner_deleted_meanwhile() {
    let group = Group::of(1);
    let world = made(&group);
    world.attach_foreign_disk("web-vmLinux-0", "theirs");
    let asked = world.send(&group.with_image(1).apply());
    world.until("the VM to go", || world.resources().vms.is_empty());
    world.intervene(Intervention::DeleteResource { id: id_of(ResourceKind::Disk, "theirs") });
    assert_eq!(world.finish(&asked).state, RunState::Succeeded);
    assert_eq!(world.resources().vms[0].data_disks.len(), 1);
}

#[test]
fn rolling_back_a_growth_keeps_the_new_data_disks() {
    let group = Group::of(1);
    let world = made(&group);
    world.make(&group.with("nb_instances", 2));
    assert_eq!(world.run(&json!({ "action": "rollback", "target": group.id() })).state, RunState::RolledBack);
    let left = world.resources();
    assert!(left.vms.len() == 1 && left.resource("web-datadisk-1-0").is_some());
}

#[test]
#[ignore = "takes minutes without optimisation"]
fn the_largest_group_is_made_rolled_and_deleted() {
    let group = Group::of(200).with_rule("max_unavailable", 40);
    let world = World::new(fast());
    world.state().referee.checkpoint_sizes = Some(Vec::new());
    for (request, machines) in [(group.apply(), 200), (group.with_image(1).apply(), 200), (group.delete(), 0)]
    {
        world.succeed(&request);
        assert_eq!(world.resources().vms.len(), machines);
    }
    let largest = world.state().referee.checkpoint_sizes.take().unwrap().into_iter().max().unwrap();
    println!("the largest checkpoint had {largest} bytes");
    assert!(largest < 256 << 10);
}
