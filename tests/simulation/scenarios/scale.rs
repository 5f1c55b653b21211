//! Many instances, many sets and many polls.

use std::time::Duration;

use rollset_compute::RunState;
use rollset_simulator::{CallKind, Fault, Moment, RateLimits, Replica, RetryAfter};
use serde_json::json;

use super::{minutes, with_azure};
use crate::set::{self, Health, Kind, Set};
use crate::world::{Access, Setup, StoreTrace, World};

fn large(instances: usize) -> Set {
    let arguments = json!({ "single_placement_group": false });
    Set {
        health: Health::None,
        arguments,
        ..Set::new(Kind::Uniform, instances).with_rollout(json!({ "health": "running" }))
    }
}

#[test]
fn a_hundred_instances_of_five_minutes_each_roll_in_five_rounds() {
    let set = large(100).with_rollout(json!({ "canary": 0, "max_unavailable": "20%", "health": "running" }));
    let world = with_azure(&set, |azure| {
        (azure.timing.update, azure.timing.reimage, azure.timing.spread) = (minutes(1), minutes(4), 0.0);
        azure.page_size = 100;
    });
    let started = world.now();
    assert_eq!(world.succeed(&set.with_image(1).apply()).instances.updated, 100);
    assert!((minutes(25)..minutes(28)).contains(&world.since(started)), "{:?}", world.since(started));
    assert_eq!(world.truth(&set).peak_down, 20);
}

#[test]
fn no_instance_starts_while_the_listings_of_a_large_set_fail_halfway() {
    let set = large(60).with_rollout(json!({ "max_unavailable": 3, "health": "running" }));
    let world = with_azure(&set, |azure| azure.page_size = 10);
    let asked = world.send(&set.with_image(1).apply());
    world.until("the first round", || world.touched(&set).len() > 1);
    for _ in 0..40 {
        world.arm_fault(CallKind::ListInstances, 4, Fault::NoEffect);
        world.arm_fault(
            CallKind::ListInstances,
            1,
            Fault::ServerError { status: 503, moment: Moment::BeforeEffect },
        );
    }
    world.wait(minutes(3));
    let touched = world.touched(&set).len();
    world.wait(minutes(10));
    assert_eq!(world.touched(&set).len(), touched);
    world.state().azure.clear_faults();
    assert_eq!(world.finish(&asked).state, RunState::Succeeded);
}

#[test]
fn a_large_set_that_bakes_its_extra_instances_leaves_room_for_others_to_list_it() {
    let set = large(25).with_rollout(json!({ "max_surge": 1, "canary_soak": "20m", "health": "running" }));
    let world = with_azure(&set, |azure| (azure.page_size, azure.rate_limits) = (5, RateLimits::Enforced));
    world.send(&set.roll(Some(1)));
    world.wait(minutes(15));
    let listed = world.calls(CallKind::ListInstances);
    while world.calls(CallKind::ListInstances) < listed + 18 {
        world.plan(&set.roll(Some(2)));
    }
    assert!(world.state().azure.calls().iter().all(|call| call.status != Some(429)));
}

/// One follower of the image, behind as many others in the index as a campaign can take.
fn last_of_many_followers() -> (World, Set) {
    let (world, set) = (World::new(Setup::default()), large(1));
    world.succeed(&set::merged(set.apply(), &json!({ "follow_image": {} })));
    world.pad_index(&set, 2000);
    (world, set)
}

#[test]
fn sets_that_no_longer_follow_an_image_crowd_out_none_that_does() {
    let (world, set) = last_of_many_followers();
    world.state().store_trace = Some(StoreTrace::default());
    world.publish(1, vec![Replica::ready("westeurope")], 1);
    world.wait(minutes(20));
    assert_eq!((world.campaign().unwrap().run.state, world.on_image(&set, 1)), (RunState::Succeeded, 1));

    let StoreTrace(accesses) = world.state().store_trace.take().unwrap();
    let steps = accesses.split(|(_, access)| matches!(access, Access::Commit(_)));
    let loads = steps.map(|step| step.iter().filter(|(_, access)| matches!(access, Access::Load(_))).count());
    assert!(loads.max().unwrap() < 250);
}

#[test]
fn a_set_that_stops_following_is_forgotten_after_a_day_and_can_follow_again() {
    let (world, set) = (World::new(Setup::default()), large(1));
    let following = set::merged(set.apply(), &json!({ "follow_image": {} }));
    let entries_after = |version| {
        world.publish(version, vec![Replica::ready("westeurope")], 1);
        world.wait(minutes(20));
        world.snapshot(&set).common_items.keys().filter(|id| id.starts_with("follower-")).count()
    };
    world.succeed(&following);
    world.succeed(&set.apply());
    assert_eq!(entries_after(1), 1);
    world.wait(Duration::from_hours(48));
    assert_eq!(entries_after(2), 0);

    world.succeed(&following);
    assert_eq!((entries_after(3), world.on_image(&set, 3)), (1, 1));
}

#[test]
fn more_followers_than_a_campaign_takes_are_refused_and_not_rolled_in_part() {
    let (world, set) = last_of_many_followers();
    world.copy_automation(&set, 2000);
    world.publish(1, vec![Replica::ready("westeurope")], 1);
    world.wait(minutes(5));
    assert!(world.campaign().is_none());
    assert!(
        world.campaign_history().contains("more sets follow this image than the 2000 that a campaign takes")
    );
}

/// Polls one write to a set of 1,000 instances, each of which has a debt in the checkpoint.
fn polling_costs_the_same_throughout(polls: usize) {
    let mut set = large(1000);
    set.arguments["timeouts"] = json!({ "update": "5h" });
    let world = with_azure(&set, |azure| azure.page_size = 1000);
    {
        let mut state = world.state();
        let timing = &mut state.azure.settings_mut().timing;
        let second = Duration::from_secs(1);
        (timing.model_write, timing.retry_after) =
            (minutes(290), Some(RetryAfter { first: second, polling: second }));
    }
    let asked = world.send(&set.with_image(1).apply());
    world.until("the write", || world.calls(CallKind::PatchSet) == 1);
    let cost_of_ten_polls = || {
        world.wait(Duration::from_secs(5));
        world.state().referee.checkpoint_sizes = Some(Vec::new());
        let polled = world.calls(CallKind::Poll);
        world.until("ten polls", || world.calls(CallKind::Poll) >= polled + 10);
        let sizes = world.state().referee.checkpoint_sizes.take().unwrap();
        (sizes.len(), sizes.into_iter().max().unwrap())
    };
    let (commits, size) = cost_of_ten_polls();
    for (control, state) in [("pause", RunState::Paused), ("resume", RunState::Running)] {
        world.send(&set.ask(control));
        for _ in 0..polls / 100 {
            world.wait(minutes(1));
        }
        assert_eq!(world.status(&asked).state, state);
    }
    let (last_commits, last_size) = cost_of_ten_polls();
    assert!(world.calls(CallKind::Poll) >= polls);
    println!("{} polls; the checkpoint went from {size} to {last_size} bytes", world.calls(CallKind::Poll));
    // The controls have left a time behind, and the ids of writes have gained digits.
    assert!(size < 64 << 10 && last_size < size + 200 && last_commits <= commits + 1);
}

#[test]
fn the_checkpoint_of_a_thousand_instances_does_not_grow_with_polls() {
    polling_costs_the_same_throughout(200);
}

#[test]
#[ignore = "takes minutes without optimisation; the test above is the same with fewer polls"]
fn the_checkpoint_of_a_thousand_instances_does_not_grow_in_ten_thousand_polls() {
    polling_costs_the_same_throughout(10_000);
}
