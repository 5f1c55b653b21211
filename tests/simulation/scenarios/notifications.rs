//! The webhook that is notified of each change of a run's state.

use rollset_compute::RunState;
use serde_json::json;

use super::{minutes, with};
use crate::set::{Kind, Set};
use crate::world::{Asked, NotifyEndpoint, Trouble, World};

/// The notifications that the webhook has received about a run, without repeats.
fn heard(world: &World, asked: &Asked) -> Vec<String> {
    let notifications = world.state().hooks.notifications.clone();
    let about_it = notifications
        .iter()
        .map(|notification| &notification["run"])
        .filter(|run| run["id"] == asked.run().as_str());
    let mut states: Vec<_> = about_it.map(|run| run["state"].as_str().unwrap().to_owned()).collect();
    states.dedup();
    states
}

#[test]
fn the_listener_hears_of_every_change_of_state_in_order() {
    let set = Set::new(Kind::Uniform, 2);
    let world = with(&set);
    world.state().hooks.endpoint = NotifyEndpoint::Up;
    let asked = world.send(&set.with_image(1).with_rollout(json!({ "require_approval": true })).apply());
    world.settle();
    world.control(&set, "approve");
    assert_eq!(heard(&world, &asked), ["queued", "running", "awaiting_approval", "running", "succeeded"]);
}

#[test]
fn no_crash_or_refusal_loses_a_notice() {
    let set = Set::new(Kind::Uniform, 1);
    let world = with(&set);
    world.state().hooks.endpoint = NotifyEndpoint::Up;
    world.state().chaos.fault_rates = [(Trouble::Crash, 30), (Trouble::HookError, 700)].into();
    let asked = world.send(&set.with_image(1).apply());
    assert_eq!(world.finish(&asked).state, RunState::Succeeded);
    assert!(world.fired()["Crash"] > 0 && world.fired()["HookError"] > 0);
    let heard = heard(&world, &asked);
    assert!(
        ["queued", "running", "succeeded"].iter().all(|state| heard.contains(&(*state).to_owned())),
        "{heard:?}"
    );
}

#[test]
fn a_dead_listener_never_stalls_a_run_and_hears_all_when_it_is_back() {
    let set = Set::new(Kind::Uniform, 2);
    let world = with(&set);
    world.state().hooks.endpoint = NotifyEndpoint::Down;
    let asked = world.send(&set.with_image(1).apply());
    world.wait(minutes(8));
    assert_eq!(world.status(&asked).state, RunState::Succeeded);
    world.state().hooks.endpoint = NotifyEndpoint::Up;
    world.settle();
    assert_eq!(heard(&world, &asked), ["queued", "running", "succeeded"]);
}
