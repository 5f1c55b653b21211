//! The hook that empties an instance before it is taken down. The referee checks that none goes unasked.

use rollset_compute::{RunState, RunStatus};
use rollset_simulator::Action;
use serde_json::json;

use super::{assert_stopped, in_both_kinds, minutes, with};
use crate::set::Set;
use crate::world::World;

fn draining(set: &Set, on_timeout: &str) -> Set {
    let drain = json!({ "url": "https://hooks.test/drain", "timeout": "3m", "on_timeout": on_timeout });
    set.with_image(1).with_rollout(json!({ "drain": drain, "canary": 0 }))
}

/// Rolls a set in which the instance that goes first never empties.
fn roll_past_a_stuck_instance(set: &Set, on_timeout: &str) -> (World, RunStatus, String) {
    let world = with(set);
    let stuck = world.ids(set).into_iter().min().unwrap();
    world.state().hooks.stuck.insert(stuck.clone());
    let run = world.run(&draining(set, on_timeout).apply());
    (world, run, stuck)
}

#[test]
fn no_instance_is_touched_until_the_hook_has_emptied_it() {
    in_both_kinds(2, |set| {
        let world = with(set);
        let ids = world.ids(set);
        world.state().hooks.stuck.extend(ids);
        let asked = world.send(&draining(set, "halt").apply());
        world.wait(minutes(2));
        assert!(world.touched(set).is_empty());
        assert!(world.status(&asked).waiting_for.unwrap().contains("drain"));
        assert_eq!(world.state().hooks.first_asked.len(), 1, "a drained instance is out of service too");
        world.state().hooks.stuck.clear();
        assert_eq!((world.finish(&asked).state, world.on_image(set, 1)), (RunState::Succeeded, 2));
    });
}

#[test]
fn a_drain_that_times_out_can_halt_the_run_until_it_is_resumed() {
    in_both_kinds(2, |set| {
        let (world, run, stuck) = roll_past_a_stuck_instance(set, "halt");
        assert_stopped(&run, RunState::Halted, &[&stuck, "not drained within 3m"]);
        assert!(world.touched(set).is_empty());
        world.state().hooks.stuck.clear();
        assert_eq!(world.control(set, "resume").state, RunState::Succeeded);
    });
}

#[test]
fn a_drain_that_times_out_can_skip_the_instance() {
    in_both_kinds(2, |set| {
        let (world, run, stuck) = roll_past_a_stuck_instance(set, "skip");
        assert_eq!((run.state, run.instances.updated), (RunState::Succeeded, 1));
        assert!(run.instances.exceptions[0].to_string().contains(&format!("{stuck} skipped: not drained")));
        assert!(!world.touched(set).contains(&stuck));
    });
}

#[test]
fn a_drain_that_times_out_can_proceed_but_not_before() {
    in_both_kinds(2, |set| {
        let (world, run, stuck) = roll_past_a_stuck_instance(set, "proceed");
        assert_eq!((run.state, world.on_image(set, 1)), (RunState::Succeeded, 2));
        assert!(run.warnings.iter().any(|warning| warning.contains("not drained")));
        let (first, asked_at) =
            (world.truth(set).disruptions.remove(0), world.state().hooks.first_asked[&stuck]);
        assert_eq!(first.action, Action::ManualUpgrade);
        assert!(first.time.duration_since(asked_at).as_secs() >= 179);
    });
}
