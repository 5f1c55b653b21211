//! Each workflow of a group, with a worker fault at every step in one run, and at each step in turn.
//!
//! The referee checks at the end of each run that the group is as asked and has no orphan. The checks here add that
//! nothing was done twice.

use std::collections::BTreeSet;

use rollset_compute::RunState;
use rollset_simulator::{Change, Defect};

use super::{BAD_IMAGE, Group, LARGER, fast};
use crate::crashes::{Workflow, survives_every_step};
use crate::world::{FaultEveryStep, Setup, WorkerFault, World};

fn survives_faults_at_all_steps(group: &Group, Workflow { prepare, run }: &Workflow<Group>) {
    for (fault, strikes_calls) in
        [WorkerFault::Crash, WorkerFault::Repeat].into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        println!("{fault:?}, at the calls: {strikes_calls}");
        let world = World::new(Setup { knows_the_dead: strikes_calls, ..fast() });
        prepare(&world, group);
        world.state().chaos.every_step =
            Some(FaultEveryStep { fault, strikes_calls, struck: BTreeSet::new() });
        run(&world, group);
        world.audit();
        let struck = world.state().chaos.every_step.take().unwrap().struck;
        assert!(struck.len() >= 2, "{struck:?}");
    }
}

const CREATE: Workflow<Group> = Workflow {
    prepare: |_, _| {},
    run: |world, group| {
        world.make(&group.with("boot_diagnostics", true));
        assert_eq!((world.done_to_vms(Change::Create), world.resources().disks.len()), ([1, 0], 2));
    },
};

const GROW: Workflow<Group> = Workflow {
    prepare: World::make,
    run: |world, group| {
        world.make(&group.with("nb_instances", 2));
        assert_eq!(world.resources().writes.iter().filter(|write| write.name == "web-vmLinux-0").count(), 1);
    },
};

const SHRINK: Workflow<Group> = Workflow {
    prepare: World::make,
    run: |world, group| {
        world.make(&group.with("nb_instances", 1));
        assert_eq!(world.done_to_vms(Change::Delete), [0, 1]);
    },
};

const PUBLIC_IPS_UP_AND_DOWN: Workflow<Group> = Workflow {
    prepare: World::make,
    run: |world, group| {
        world.make(&group.with("nb_public_ip", 0));
        world.make(group);
        assert!(world.resources().vms[0].serving && world.done_to_vms(Change::Update) == [0, 0]);
    },
};

const RESIZE: Workflow<Group> = Workflow {
    prepare: World::make,
    run: |world, group| {
        world.make(&group.with("vm_size", LARGER));
        assert_eq!((world.done_to_vms(Change::Restart), world.done_to_vms(Change::Delete)), ([1, 1], [0, 0]));
    },
};

const LARGER_DISKS: Workflow<Group> = Workflow {
    prepare: World::make,
    run: |world, group| {
        world.make(&group.with("data_disk_size_gb", 64));
        assert_eq!((world.done_to_vms(Change::Stop), world.done_to_vms(Change::Start)), ([1, 0], [1, 0]));
    },
};

const NEW_IMAGE: Workflow<Group> = Workflow {
    prepare: World::make,
    run: |world, group| {
        world.make(&group.with_image(1));
        assert_eq!(world.done_to_vms(Change::Delete), [1, 1]);
    },
};

const BAD_IMAGE_AND_ROLLBACK: Workflow<Group> = Workflow {
    prepare: World::make,
    run: |world, group| {
        world.break_image(BAD_IMAGE, Defect::FailsProvisioning);
        assert_eq!(world.run(&group.with_image(BAD_IMAGE).apply()).state, RunState::Halted);
        assert_eq!(world.control(group, "rollback").state, RunState::RolledBack);
        assert_eq!(world.done_to_vms(Change::Delete), [2, 0]);
    },
};

/// A VM that has been deleted is made again before the run stops.
const PAUSE_AND_CANCEL: Workflow<Group> = Workflow {
    prepare: World::make,
    run: |world, group| {
        world.send(&group.with_image(1).apply());
        world.until_a_vm_gets(Change::Delete);
        for (control, state) in [("pause", RunState::Paused), ("cancel", RunState::Cancelled)] {
            assert_eq!(world.control(group, control).state, state);
            assert_eq!(world.resources().vms.iter().filter(|vm| vm.serving).count(), 2);
        }
    },
};

const DELETE: Workflow<Group> = Workflow {
    prepare: |world, group| world.make(&group.with("boot_diagnostics", true)),
    run: |world, group| {
        world.succeed(&group.delete());
        assert_eq!(world.resources().resources, []);
    },
};

macro_rules! workflows {
    ($($name:ident: $workflow:expr, $machines:literal;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn at_every_step() {
                survives_faults_at_all_steps(&Group::of($machines), &$workflow);
            }

            #[test]
            #[ignore = "it takes minutes without optimisation"]
            fn at_each_step_alone() {
                survives_every_step(&fast(), &Group::of($machines), &$workflow);
            }
        }
    )*};
}

workflows! {
    create: CREATE, 1;
    grow: GROW, 1;
    shrink: SHRINK, 2;
    public_ips_up_and_down: PUBLIC_IPS_UP_AND_DOWN, 1;
    resize: RESIZE, 2;
    larger_disks: LARGER_DISKS, 1;
    new_image: NEW_IMAGE, 2;
    bad_image_and_rollback: BAD_IMAGE_AND_ROLLBACK, 2;
    pause_and_cancel: PAUSE_AND_CANCEL, 2;
    delete: DELETE, 1;
}
