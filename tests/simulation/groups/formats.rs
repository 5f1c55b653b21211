//! A group stopped in each phase by an earlier build must open whole and finish.

use std::time::Duration;

use rollset_compute::RunState;
use rollset_simulator::{Change, Defect};
use serde_json::json;

use super::{BAD_IMAGE, Group};
use crate::formats::{FORMATS, assert_all_opens_whole, crash_after, fixture};
use crate::world::World;

/// `holds` is a piece of the stored state, which shows that the fixture is of the moment that it is named for.
struct Stop {
    name: &'static str,
    holds: &'static str,
    reach: fn(&World, &Group),
    control: Option<&'static str>,
    ends: RunState,
}

const fn stop(name: &'static str, holds: &'static str, reach: fn(&World, &Group)) -> Stop {
    Stop { name, holds, reach, control: None, ends: RunState::Succeeded }
}

fn crash_in_change(world: &World, group: &Group, step: &'static str, changed: &Group) {
    world.make(group);
    crash_after(world, step, &changed.apply());
}

const STOPS: [Stop; 9] = [
    stop("planning", r#""phase":"planning""#, |world, group| {
        world.make(group);
        world.send(
            &group.with_image(1).with_rule("window", json!([{ "start": "08:30", "end": "10:00" }])).apply(),
        );
        world.wait(Duration::from_secs(30));
    }),
    stop("creating", r#""verb":"create""#, |world, group| {
        crash_after(world, "sends Put(Vm)", &group.apply());
    }),
    stop("replacing", r#""heirloom":{"#, |world, group| {
        crash_in_change(world, group, "sends Delete(Disk)", &group.with_image(1));
    }),
    stop("deallocated", r#""is_parked":true"#, |world, group| {
        crash_in_change(world, group, "sends Patch(Disk)", &group.with("data_disk_size_gb", 64));
    }),
    stop("shrinking", r#""verb":"delete""#, |world, group| {
        crash_in_change(world, group, "sends Delete(Vm)", &group.with("nb_instances", 1));
    }),
    stop("deleting", "NicReservedForAnotherVm", |world, group| {
        world.make(group);
        world.send(&group.delete());
        world.until_a_vm_gets(Change::Delete);
        world.wait(Duration::from_mins(2));
    }),
    Stop {
        control: Some("approve"),
        ..stop("awaiting-approval", r#""state":"awaiting_approval""#, |world, group| {
            world.make(group);
            world.run(&group.with_image(1).with_rule("require_approval", true).apply());
        })
    },
    Stop {
        control: Some("resume"),
        ..stop("paused", r#""state":"paused""#, |world, group| {
            world.make(group);
            world.send(&group.with_image(1).apply());
            world.until_a_vm_gets(Change::Delete);
            world.control(group, "pause");
        })
    },
    Stop {
        control: Some("rollback"),
        ends: RunState::RolledBack,
        ..stop("halted", r#""state":"halted""#, |world, group| {
            world.make(group);
            world.break_image(BAD_IMAGE, Defect::FailsProvisioning);
            world.run(&group.with_image(BAD_IMAGE).apply());
        })
    },
];

#[test]
fn a_group_stopped_in_any_phase_finishes() {
    for (format, stop) in FORMATS.into_iter().flat_map(|format| STOPS.map(|it| (format, it))) {
        let Stop { name, holds, reach, control, ends } = stop;
        println!("{format} {name}");
        let group = Group::of(2);
        let fixture = fixture(format, &format!("group-{name}"), &group, reach);
        assert!(fixture.checkpoint.to_string().contains(holds), "{name} does not hold {holds}");
        assert_all_opens_whole(&fixture);
        let world = World::restore(&fixture, &group);
        world.settle();
        let run =
            control.map_or_else(|| world.current(&group).unwrap(), |control| world.control(&group, control));
        // Format 1 had no `health` key, and these VMs report none, so a change now waits for its canary to be approved.
        let is_held = run.state == RunState::AwaitingApproval && control != Some("approve");
        let run = if is_held { world.control(&group, "approve") } else { run };
        assert_eq!(run.state, ends, "{run:?}");
        assert_eq!(
            world.state().referee.verdicts.times("success"),
            1,
            "the referee has compared the group with its spec"
        );
    }
}
