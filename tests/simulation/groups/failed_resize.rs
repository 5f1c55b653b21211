//! A resize that fails leaves Azure showing the new size, while the VM runs at the old one.

use rollset_compute::RunState;
use rollset_simulator::{CallKind, Change, Fault, ResourceKind};
use rollset_spec::Disruption;
use serde_json::json;

use super::{Group, LARGER, fast};
use crate::scenarios::assert_stopped;
use crate::world::{TestTarget, World};

const WRITE: CallKind = CallKind::Put(ResourceKind::Vm);

/// A group whose second VM has failed to take the larger size, and the request for that size.
fn after_failed_resize() -> (World, Group) {
    let (world, group) = (World::new(fast()), Group::of(2));
    world.make(&group);
    let larger = group.with("vm_size", LARGER);
    let asked = world.send(&larger.apply());
    world.until_a_vm_gets(Change::Restart);
    world.arm_fault(WRITE, 1, Fault::AllocationFailed);
    assert_stopped(&world.finish(&asked), RunState::Halted, &["AllocationFailed"]);
    assert_eq!(world.done_to_vms(Change::Restart), [1, 0]);
    (world, larger)
}

#[test]
fn trying_again_is_planned_as_a_restart_and_waits_for_approval() {
    let (world, larger) = after_failed_resize();
    let gated = larger.with_rule("canary", 0).with_rule("require_approval", true);
    // Any write makes Azure try the resize again, even one of tags.
    let gated = gated.with("tags", json!({ "release": "1" }));
    assert_eq!(world.plan(&gated.apply()).plan.disruption(), Disruption::Update);
    assert_eq!(world.run(&gated.apply()).state, RunState::AwaitingApproval);
    assert_eq!(world.done_to_vms(Change::Restart), [1, 0]);

    assert_eq!(world.control(&gated, "approve").state, RunState::Succeeded);
    assert_eq!(world.done_to_vms(Change::Restart), [1, 1]);
    assert!(!world.has_work(&gated.apply()));
}

#[test]
fn trying_again_needs_consent_to_disrupt() {
    let (world, larger) = after_failed_resize();
    let run = world.run(&larger.with_rule("max_disruption", "none").apply());
    assert_stopped(&run, RunState::Failed, &["may restart a VM", "max_disruption"]);
    assert_eq!(world.done_to_vms(Change::Restart), [1, 0]);
}

#[test]
fn a_try_that_only_hides_the_failure_is_made_again() {
    let (world, larger) = after_failed_resize();
    world.arm_fault(WRITE, 1, Fault::Preempt { applied: false });
    world.make(&larger);
    assert_eq!((world.fired()["preempt"], world.done_to_vms(Change::Restart)), (1, [1, 1]));
    assert!(!world.has_work(&larger.apply()));
}

#[test]
fn a_try_whose_reply_is_lost_restarts_the_vm_once() {
    let (world, larger) = after_failed_resize();
    world.arm_fault(WRITE, 1, Fault::LoseReply);
    world.make(&larger);
    assert_eq!(world.done_to_vms(Change::Restart), [1, 1]);
    assert!(!world.has_work(&larger.apply()));
}

#[test]
fn a_release_warns_that_it_may_restart_the_vm() {
    let (world, larger) = after_failed_resize();
    let preview = world.preview(&json!({ "action": "release", "target": larger.id() }));
    assert!(format!("{preview:?}").contains("may restart web-vmLinux-1"), "{preview:?}");
}
