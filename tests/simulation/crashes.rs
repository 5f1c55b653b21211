//! Each workflow, with a crash, a repeat and a freeze at each of its steps in turn.

use rollset_compute::RunState;
use rollset_simulator::{Defect, Intervention};
use serde_json::{Value, json};

use crate::set::{self, Kind, Set};
use crate::world::{NotifyEndpoint, Setup, WorkerFault, World};

/// One workflow: what comes before it, which meets no faults, and the workflow itself with its own checks.
pub struct Workflow<S = Set> {
    pub prepare: fn(&World, &S),
    pub run: fn(&World, &S),
}

/// Runs the workflow once for each combination of a step and a worker fault.
pub fn survives_every_step<S>(setup: &Setup, set: &S, Workflow { prepare, run }: &Workflow<S>) {
    let play = |fault_at_index: Option<(WorkerFault, usize)>| {
        // Every step has a neighbour that leaves the same state behind, so each state meets both kinds of store.
        let world = World::new(Setup {
            knows_the_dead: fault_at_index.is_some_and(|(_, at)| at % 2 == 1),
            ..setup.clone()
        });
        prepare(&world, set);
        world.state().chaos.steps.clear();
        world.state().chaos.fault_at_index = fault_at_index;
        run(&world, set);
        world.audit();
        assert_eq!(world.state().chaos.fault_at_index, None, "the step was reached");
        std::mem::take(&mut world.state().chaos.steps)
    };
    let places = distinct(&play(None));
    assert!(places.len() >= 4, "{places:?}");
    for (at, step) in places {
        // A freeze matters only to a worker that holds a claim.
        let freeze = (step.contains("claim") || step.starts_with("sends")).then_some(WorkerFault::Freeze);
        for fault in [WorkerFault::Crash, WorkerFault::Repeat].into_iter().chain(freeze) {
            println!("{fault:?} at step {at}, which {step}");
            play(Some((fault, at)));
        }
    }
}

/// Leaves out each poll that found nothing new, since it leaves behind what the one before it did.
fn distinct(steps: &[String]) -> Vec<(usize, String)> {
    let mut last_commit = None;
    let mut is_idle = false;
    let is_news = |(_, step): &(usize, String)| {
        if step.starts_with("commits") {
            is_idle = last_commit.replace(step.clone()).as_ref() == Some(step) && !step.contains("claim");
        }
        !is_idle || !(step.starts_with("commits") || step == "schedules")
    };
    steps.iter().cloned().enumerate().filter(is_news).collect()
}

fn counts(world: &World, set: &Set) -> Vec<(u32, u32)> {
    world.truth(set).instances.iter().map(|instance| (instance.updates, instance.reimages)).collect()
}

const CREATE: Workflow = Workflow {
    prepare: |_, _| {},
    run: |world, set| {
        world.succeed(&set.apply());
        assert_eq!(counts(world, set), [(0, 0); 2]);
    },
};

const IMAGE: Workflow = Workflow {
    prepare: World::create,
    run: |world, set| {
        world.succeed(&set.with_image(1).apply());
        assert_eq!(counts(world, set), [(1, 1); 2]);
    },
};

const CUSTOM_DATA: Workflow = Workflow {
    prepare: World::create,
    run: |world, set| {
        world.succeed(&set.with_data(1).apply());
        assert_eq!(counts(world, set), [(1, 1); 2]);
    },
};

const UPDATE_ONLY: Workflow = Workflow {
    prepare: World::create,
    run: |world, set| {
        world.succeed(&Set { size: "Standard_D4s_v5", ..set.clone() }.apply());
        assert_eq!(counts(world, set), [(1, 0); 2]);
    },
};

const REPLACE: Workflow = Workflow {
    prepare: World::create,
    run: |world, set| {
        let first = world.truth(set).unique_id;
        let moved = Set { arguments: json!({ "location": "northeurope" }), ..set.clone() };
        world.succeed(&moved.with_rollout(json!({ "max_disruption": "replace" })).apply());
        assert_ne!(world.truth(set).unique_id, first);
        assert_eq!(counts(world, set), [(0, 0); 2]);
    },
};

const ADOPT: Workflow = Workflow {
    prepare: World::create_foreign,
    run: |world, set| {
        world.succeed(&set.adopt());
        assert!(world.truth(set).model["tags"][rollset_spec::OWNER_TAG].is_string());
        assert_eq!(counts(world, set), [(0, 0); 2]);
    },
};

const RELEASE: Workflow = Workflow {
    prepare: World::create,
    run: |world, set| {
        world.succeed(&set.ask("release"));
        assert_eq!(counts(world, set), [(0, 0); 2]);
    },
};

const DELETE: Workflow = Workflow {
    prepare: World::create,
    run: |world, set| {
        assert_eq!(world.run(&set.ask("delete")).state, RunState::Succeeded);
        assert_eq!(world.find_truth(set), None);
    },
};

const ROLL: Workflow = Workflow {
    prepare: World::create_foreign,
    run: |world, set| {
        world.succeed(&set.roll(Some(1)));
        assert_eq!(counts(world, set), [(1, 1); 2]);
    },
};

fn with_a_bad_image(set: &Set, on_failure: &str) -> Value {
    set.with_image(1).with_rollout(json!({ "on_failure": on_failure })).apply()
}

fn create_and_break_the_next_image(world: &World, set: &Set) {
    world.create(set);
    world.intervene(Intervention::BreakImage { image: set::image(1), defect: Defect::FailsProvisioning });
}

fn assert_only_the_canary_went_back(world: &World, set: &Set) {
    let instances = world.truth(set).instances;
    assert!(instances.iter().all(|instance| instance.serving && instance.image == set::image(0)));
    // Azure's own upgrade updates every instance that it calls stale, even for a model that it has.
    let is_spared = |counts: &&(u32, u32)| counts.1 == 0 && (counts.0 == 0 || set.upgrade_mode != "Manual");
    assert_eq!(counts(world, set).iter().filter(is_spared).count(), 1);
}

const ROLLBACK: Workflow = Workflow {
    prepare: |world, set| {
        create_and_break_the_next_image(world, set);
        assert_eq!(world.run(&with_a_bad_image(set, "halt")).state, RunState::Halted);
    },
    run: |world, set| {
        assert_eq!(world.run(&set.ask("rollback")).state, RunState::RolledBack);
        assert_only_the_canary_went_back(world, set);
    },
};

const ROLLBACK_ON_FAILURE: Workflow = Workflow {
    prepare: create_and_break_the_next_image,
    run: |world, set| {
        assert_eq!(world.run(&with_a_bad_image(set, "rollback")).state, RunState::RolledBack);
        assert_only_the_canary_went_back(world, set);
    },
};

/// Notifications are on, so that the steps that send them fail too.
const APPROVAL: Workflow = Workflow {
    prepare: |world, set| {
        world.create(set);
        world.state().hooks.endpoint = NotifyEndpoint::Up;
    },
    run: |world, set| {
        let larger = Set { size: "Standard_D4s_v5", ..set.with_rollout(json!({ "require_approval": true })) };
        assert_eq!(world.run(&larger.apply()).state, RunState::AwaitingApproval);
        assert_eq!(counts(world, set).iter().filter(|counts| **counts == (0, 0)).count(), 1);
        assert_eq!(
            (world.control(set, "approve").state, counts(world, set)),
            (RunState::Succeeded, vec![(1, 0); 2])
        );
        let notifications = world.state().hooks.notifications.clone();
        for state in ["queued", "running", "awaiting_approval", "succeeded"] {
            assert!(
                notifications.iter().any(|notification| notification["run"]["state"] == state),
                "no notice of {state}"
            );
        }
    },
};

const STAGES: Workflow = Workflow {
    prepare: World::create,
    run: |world, set| {
        let stages = [json!(1), json!("100%")]
            .map(|size| json!({ "instances": size, "bake": "20s", "approval": true }));
        let larger = Set { size: "Standard_D4s_v5", ..set.with_rollout(json!({ "stages": stages })) };
        let mut run = world.run(&larger.apply());
        for updated in [1, 2] {
            assert_eq!(run.state, RunState::AwaitingApproval);
            assert_eq!(counts(world, set).iter().filter(|counts| **counts == (1, 0)).count(), updated);
            run = world.control(set, "approve");
        }
        assert_eq!(run.state, RunState::Succeeded);
    },
};

const DRAIN: Workflow = Workflow {
    prepare: World::create,
    run: |world, set| {
        let drain = json!({ "url": "https://hooks.test/drain", "timeout": "30m", "on_timeout": "halt" });
        world
            .succeed(&Set { size: "Standard_D4s_v5", ..set.with_rollout(json!({ "drain": drain })) }.apply());
        assert_eq!(counts(world, set), [(1, 0); 2]);
    },
};

fn surging(set: &Set, on_failure: &str) -> Value {
    set.with_rollout(json!({ "max_surge": 1, "max_unavailable": 0, "on_failure": on_failure })).roll(Some(1))
}

const SURGE: Workflow = Workflow {
    prepare: World::create_foreign,
    run: |world, set| {
        world.succeed(&surging(set, "halt"));
        assert_eq!(counts(world, set), [(1, 1); 2]);
    },
};

const SURGE_OF_A_BAD_IMAGE: Workflow = Workflow {
    prepare: create_and_break_the_next_image,
    run: |world, set| {
        assert_eq!(world.run(&surging(set, "rollback")).state, RunState::RolledBack);
        assert_eq!((counts(world, set).len(), world.serving(set)), (2, 2));
        assert!(counts(world, set).iter().all(|(_, reimages)| *reimages == 0));
    },
};

macro_rules! workflows {
    ($($name:ident: $workflow:expr, $mode:literal;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn uniform() {
                survives_every_step(&Setup::default(), &Set { upgrade_mode: $mode, ..Set::new(Kind::Uniform, 2) }, &$workflow);
            }

            #[test]
            fn flexible() {
                survives_every_step(&Setup::default(), &Set { upgrade_mode: $mode, ..Set::new(Kind::Flexible, 2) }, &$workflow);
            }
        }
    )*};
}

workflows! {
    create: CREATE, "Manual";
    image_roll: IMAGE, "Manual";
    custom_data_roll: CUSTOM_DATA, "Manual";
    update_only: UPDATE_ONLY, "Manual";
    replace: REPLACE, "Manual";
    adopt: ADOPT, "Manual";
    release: RELEASE, "Manual";
    delete: DELETE, "Manual";
    roll: ROLL, "Manual";
    rollback: ROLLBACK, "Manual";
    rollback_on_failure: ROLLBACK_ON_FAILURE, "Manual";
    approval: APPROVAL, "Manual";
    stages: STAGES, "Manual";
    drain: DRAIN, "Manual";
    surge: SURGE, "Manual";
    surge_of_a_bad_image: SURGE_OF_A_BAD_IMAGE, "Manual";
    roll_in_rolling_mode: ROLL, "Rolling";
    rollback_in_rolling_mode: ROLLBACK, "Rolling";
    create_in_rolling_mode: CREATE, "Rolling";
    image_in_rolling_mode: IMAGE, "Rolling";
    update_in_rolling_mode: UPDATE_ONLY, "Rolling";
    delete_in_rolling_mode: DELETE, "Rolling";
}
