//! The receivers that are told of each change of a run's state.

use rollset_compute::{Event, RunState};
use serde_json::{Value, json};

use super::{minutes, with};
use crate::set::{Kind, Set, merged, receiver};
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

fn notifying(request: Value, receivers: &[Value]) -> Value {
    merged(request, &json!({ "notify": receivers }))
}

#[test]
fn each_receiver_is_told_of_the_states_that_it_wants_until_it_is_removed() {
    let set = Set::new(Kind::Uniform, 2);
    let world = with(&set);
    let pager = merged(receiver("pager"), &json!({ "on": ["awaiting_approval"] }));
    world.succeed(&notifying(set.ask("configure"), &[pager]));
    let held = set.with_image(1).with_rollout(json!({ "require_approval": true }));
    world.run(&notifying(held.apply(), &[receiver("team")]));
    world.control(&set, "approve");
    assert_eq!(world.told("team"), ["queued", "running", "awaiting_approval", "running", "succeeded"]);
    assert_eq!(world.told("pager"), ["awaiting_approval"]);

    assert!(
        world.plan(&held.apply()).plan.notes[0]
            .contains("leaves out the receiver json at https://hooks.test")
    );
    world.succeed(&held.apply());
    let told = world.told("team").len();
    world.run(&set.roll(Some(2)));
    assert_eq!(
        (world.told("team").len(), world.told("pager").len()),
        (told, 2),
        "no apply drops what configure stored"
    );
}

#[test]
fn an_apply_that_fails_before_it_stores_anything_still_tells_its_receiver() {
    let set = Set::new(Kind::Uniform, 1);
    let world = World::default();
    world.create_foreign(&set);
    assert_eq!(world.run(&notifying(set.apply(), &[receiver("team")])).state, RunState::Failed);
    assert_eq!(world.told("team"), ["queued", "running", "failed"]);
}

#[test]
fn a_slow_receiver_holds_up_no_run_and_gets_no_message_twice() {
    let set = Set::new(Kind::Uniform, 1);
    let times = [None, Some(14)].map(|seconds| {
        let world = with(&set);
        world.state().hooks.latency = std::time::Duration::from_secs(seconds.unwrap_or(0));
        let run = world.succeed(&notifying(set.with_image(1).apply(), &[receiver("team")]));
        assert_eq!(world.state().hooks.messages.len(), 3);
        run.ended_at.unwrap().duration_since(run.started_at.unwrap()).as_secs()
    });
    assert!(times[1] <= times[0] + 5, "{times:?}");
}

#[test]
fn a_message_is_dropped_only_when_it_can_never_arrive_and_the_history_says_so() {
    for (format, status, is_kept) in
        [("json", 404, true), ("slack", 429, true), ("slack", 404, false), ("json", 410, false)]
    {
        let set = Set::new(Kind::Uniform, 1);
        let world = with(&set);
        world.state().hooks.receiver_status = Some(status);
        world.send(&notifying(
            set.with_image(1).apply(),
            &[merged(receiver("team"), &json!({ "format": format }))],
        ));
        world.wait(minutes(60));
        world.state().hooks.receiver_status = None;
        world.settle();
        let losses = world.history().iter().filter(|row| row.event == Event::Refused).count();
        assert_eq!(
            (world.state().hooks.messages.len(), losses),
            if is_kept { (3, 0) } else { (0, 3) },
            "{format} {status}"
        );
    }
}

#[test]
fn a_receiver_that_is_down_for_a_week_is_given_up() {
    let set = Set::new(Kind::Uniform, 1);
    let world = with(&set);
    world.state().hooks.receiver_status = Some(503);
    world.send(&notifying(set.with_image(1).apply(), &[receiver("team")]));
    world.wait(minutes(7 * 24 * 60 + 20));
    let loss = world.history().pop().unwrap().detail.unwrap();
    assert_eq!(loss, "a notification for json at https://hooks.test is dropped: the answer was 503");
    world.settle();
}
