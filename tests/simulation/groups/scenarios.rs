//! One behaviour of a group a test.

use std::time::Duration;

use rollset_compute::{Event, RunState};
use rollset_simulator::{CallKind, Change, Defect, Fault, Intervention, Power, ResourceKind};
use serde_json::{Value, json};

use super::{BAD_IMAGE, Group, LARGER, fast, id_of};
use crate::scenarios::assert_stopped;
use crate::set;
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
    // The one write keeps their disk. The tags wait for the new VM.
    assert_eq!((world.done_to_vms(Change::Update), world.resources().vms[0].data_disks.len()), ([1, 0], 2));
    assert_eq!(world.resources().resource("web-vmLinux-0").unwrap().body["tags"]["release"], "mended");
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
fn a_rollback_keeps_every_vm_and_data_disk() {
    let group = Group::of(1);
    let world = made(&group);
    world.make(&group.with_image(1).with("nb_instances", 2).with("nb_data_disk", 2));
    assert_eq!(world.control(&group, "rollback").state, RunState::RolledBack);
    let vms = world.resources().vms;
    assert!(vms.len() == 2 && vms.iter().all(|vm| vm.data_disks.len() == 2 && vm.image == set::image(0)));
}

#[test]
fn two_bad_versions_in_a_row_are_both_passed_over() {
    let group = Group::of(2);
    let world = made(&group);
    for version in [2, 3] {
        world.break_image(version, Defect::Unhealthy);
        assert_eq!(world.run(&group.with_image(version).apply()).state, RunState::Halted);
    }
    assert_eq!(world.control(&group, "rollback").state, RunState::RolledBack);
    assert!(world.resources().vms.iter().all(|vm| vm.serving && vm.image == set::image(0)));
}

#[test]
fn under_latest_a_rollback_rebuilds_the_canary_on_the_version_that_worked() {
    let group = Group::of(3).with("vm_os_id", set::image_definition());
    let world = made(&group);
    world.intervene(Intervention::PublishImage {
        image: set::image_definition(),
        version: "1.1.0".to_owned(),
    });
    let rollout = json!({ "reimage": "always", "max_disruption": "replace", "require_approval": true });
    let run = world.run(&json!({ "action": "roll", "target": group.id(), "rollout": rollout }));
    assert_eq!(
        (run.state, world.control(&group, "rollback").state),
        (RunState::AwaitingApproval, RunState::RolledBack)
    );
    assert!(world.resources().vms.iter().all(|vm| vm.serving && vm.image == set::image(0)));
    assert_eq!(world.done_to_vms(Change::Delete), [2, 0]);
}

#[test]
fn a_vm_that_dies_after_it_was_healthy_fails_the_run() {
    let group = Group::of(4);
    let world = made(&group);
    let asked = world.send(&group.with_image(1).apply());
    world.until("two VMs", || world.find(&asked).is_some_and(|run| run.instances.updated == 2));
    world.intervene(Intervention::BreakVm { id: id_of(ResourceKind::Vm, "web-vmLinux-0") });
    assert_stopped(&world.finish(&asked), RunState::Halted, &["web-vmLinux-0", "was healthy"]);
}

#[test]
fn a_group_with_no_health_signal_holds_after_its_canary() {
    let group = Group::of(3).with_rule("health", "auto");
    let world = made(&group);
    let run = world.run(&group.with_image(1).apply());
    assert_eq!((run.state, world.done_to_vms(Change::Delete)), (RunState::AwaitingApproval, [1, 0]));
    assert_eq!(world.control(&group, "approve").state, RunState::Succeeded);
}

#[test]
fn with_a_change_a_group_grows_only_after_its_canary() {
    let group = Group::of(2);
    let world = made(&group);
    world.break_image(BAD_IMAGE, Defect::Unhealthy);
    let larger = group.with("nb_instances", 6);
    assert_eq!(world.run(&larger.with_image(BAD_IMAGE).apply()).state, RunState::Halted);
    assert_eq!(world.resources().vms.len(), 2);
    world.make(&larger.with_image(1));
    assert_eq!(world.resources().vms.iter().filter(|vm| vm.serving).count(), 6);
}

#[test]
fn leaving_out_nb_instances_changes_nothing() {
    let world = made(&Group::of(3));
    let mut silent = Group::of(3).with_rule("max_disruption", "none");
    silent.spec.as_object_mut().unwrap().remove("nb_instances");
    assert!(!world.has_work(&silent.apply()));
    world.make(&silent);
    assert_eq!(world.resources().vms.len(), 3);
}

#[test]
fn vms_leave_a_group_only_with_consent_approval_and_their_hook() {
    let group = Group::of(3);
    let world = made(&group);
    let smaller = group.with("nb_instances", 1);
    let run = world.run(&smaller.with_rule("max_disruption", "update").apply());
    assert_stopped(&run, RunState::Failed, &["deletes 2 VMs", "max_disruption"]);

    let drain = json!({ "url": "https://hooks.test/drain" });
    let run = world.run(&smaller.with_rule("require_approval", true).with_rule("drain", drain).apply());
    world.wait(Duration::from_mins(30));
    assert_eq!((run.state, world.resources().vms.len()), (RunState::AwaitingApproval, 3));
    assert_eq!(
        (world.control(&group, "approve").state, world.resources().vms.len()),
        (RunState::Succeeded, 1)
    );
    assert_eq!(world.state().hooks.first_asked.len(), 2);
}

#[test]
fn a_group_is_changed_in_stages_and_only_shrinking_it_bakes_nothing() {
    let group = Group::of(4);
    let world = made(&group);
    let stages = json!([{ "instances": 1 }, { "instances": "50%", "bake": "1h", "approval": true }]);
    let changed = group.with_rule("canary", Value::Null).with_rule("stages", stages).with_image(1);
    let run = world.run(&changed.apply());
    assert_eq!((run.state, run.instances.updated), (RunState::AwaitingApproval, 2));
    assert_eq!(world.control(&group, "approve").state, RunState::Succeeded);

    world.run(&changed.with("nb_instances", 3).apply());
    let held = world.history().into_iter().rfind(|row| row.event == Event::Held).unwrap();
    let run = world.control(&group, "approve");
    assert!(held.time.duration_since(run.started_at.unwrap()).as_mins() < 5);
    assert_eq!((run.state, world.resources().vms.len()), (RunState::Succeeded, 3));
}

#[test]
fn a_vm_is_not_made_again_while_a_lost_delete_may_yet_land() {
    let group = Group::of(1);
    let world = made(&group);
    world.arm_fault(CallKind::Delete(ResourceKind::Vm), 1, Fault::LoseRequest);
    let asked = world.send(&group.with_image(1).apply());
    world.until("the delete", || world.calls(CallKind::Delete(ResourceKind::Vm)) == 1);
    let lost_at = world.now();
    world.intervene(Intervention::DeleteResource { id: world.resources().vms[0].id.clone() });
    world.until("the new VM", || world.calls(CallKind::Put(ResourceKind::Vm)) == 2);
    assert!(world.since(lost_at) >= Duration::from_secs(59), "{:?}", world.since(lost_at));
    assert_eq!(world.finish(&asked).state, RunState::Succeeded);
}

#[test]
fn a_fix_reaches_a_vm_that_was_failing_before_a_bad_image_left_it_unable_to_start() {
    let group = Group::of(2);
    let world = made(&group);
    let fault = Fault::FailOperation { code: "DiskProcessingError".to_owned(), applied: true };
    world.arm_fault(CallKind::Patch(ResourceKind::Vm), 1, fault);
    let group = group.with("tags", json!({ "release": "2" }));
    world.succeed(&group.apply());
    world.break_image(BAD_IMAGE, Defect::Unhealthy);
    let run = world.run(&group.with_image(BAD_IMAGE).apply());
    assert_stopped(&run, RunState::Halted, &["was down before the run", "not running"]);
    world.succeed(&group.with_image(1).apply());
}

#[test]
#[ignore = "takes minutes without optimisation"]
fn the_largest_group_is_made_rolled_and_deleted() {
    let group = Group::of(200).with_rule("max_unavailable", "20%").with("zone", "1");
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

#[test]
fn storage_accounts_are_never_listed_and_the_groups_own_is_read_only_while_it_matters() {
    let (group, storage) = (Group::of(2), ResourceKind::StorageAccount);
    let world = made(&group);
    assert!(world.calls(CallKind::Get(storage)) <= 1);

    let accounts = || world.resources().resources.iter().filter(|it| it.kind == storage).count();
    world.make(&group.with("boot_diagnostics", true));
    assert_eq!(accounts(), 1);
    world.make(&group);
    assert_eq!((accounts(), world.calls(CallKind::List(storage))), (0, 0));
}

#[test]
fn a_certificate_that_somebody_else_installs_stays_through_an_update_and_a_replacement() {
    let vault = |name: &str| format!("{}/Microsoft.KeyVault/vaults/{name}", set::PROVIDERS);
    let own = |name| json!([{ "source_vault_id": vault("ours"), "certificate_url": format!("https://ours.vault.azure.net/secrets/{name}/1") }]);
    let group = Group::of(1).with("os_profile_secrets", own("first"));
    let world = made(&group);
    let secrets = || {
        world.resources().resource("web-vmLinux-0").unwrap().body["properties"]["osProfile"]["secrets"]
            .clone()
    };
    let theirs = json!({ "sourceVault": { "id": vault("theirs") }, "vaultCertificates": [{ "certificateUrl": "https://c" }] });
    let patch = json!({ "properties": { "osProfile": { "secrets": [secrets()[0], theirs] } } });
    world.intervene(Intervention::ChangeResource { id: id_of(ResourceKind::Vm, "web-vmLinux-0"), patch });

    let group = group.with("os_profile_secrets", own("second"));
    for changed in [group.clone(), group.with_image(1)] {
        world.make(&changed);
        assert!(secrets()[0].to_string().contains("second") && secrets()[1] == theirs, "{}", secrets());
    }
}

#[test]
fn a_vm_whose_call_had_no_effect_asks_the_quorum_again() {
    let group = Group::of(2);
    let world = made(&group);
    let [first, second] = ["web-vmLinux-0", "web-vmLinux-1"].map(|name| id_of(ResourceKind::Vm, name));
    world.arm_fault(CallKind::Delete(ResourceKind::Vm), 1, Fault::Preempt { applied: false });
    let asked = world.send(&group.with_image(1).with_rule("min_serving", 1).apply());
    world.until("the first call", || world.fired().contains_key("preempt"));
    world.intervene(Intervention::SetVmPower { id: second, power: Power::Stopped });
    let run = world.finish(&asked);
    assert_stopped(&run, RunState::Halted, &["min_serving is 1"]);
    assert!(world.resources().vm(&first).unwrap().serving);
    let notes = world.plan(&group.with_image(1).with_rule("min_serving", 1).apply()).plan.notes;
    assert!(notes.concat().contains("min_serving is 1, and 1 of 2 serve"), "{notes:?}");
}

#[test]
fn work_that_turns_up_with_no_canary_and_no_health_signal_halts_the_run() {
    let group = Group::of(2);
    let world = made(&group);
    let blind = group.with_rule("health", "auto").with_rule("canary", 0).with("nb_instances", 3);
    let asked = world.send(&blind.apply());
    world.until("the new VM", || world.resources().vms.len() == 3);
    let patch = json!({ "properties": { "hardwareProfile": { "vmSize": LARGER } } });
    world.intervene(Intervention::ChangeResource { id: id_of(ResourceKind::Vm, "web-vmLinux-0"), patch });
    assert_stopped(&world.finish(&asked), RunState::Halted, &["no canary", "--health running"]);
    assert_eq!(world.done_to_vms(Change::Restart), [0, 0]);
}
