//! Messages, claims and wake-ups.

use rollset_compute::{Event, RunState};
use rollset_engine::after;
use rollset_simulator::{Action, CallKind};
use serde_json::json;

use super::{assert_stopped, minutes, with, with_azure};
use crate::set::{self, Kind, Set, merged};
use crate::world::{SWEEP, Trouble, WorkerFault, World};

fn rows(world: &World, event: Event) -> usize {
    world.history().iter().filter(|row| row.event == event).count()
}

#[test]
fn fifty_copies_of_a_request_make_one_run() {
    let (world, set) = (World::default(), Set::new(Kind::Uniform, 1));
    let request = merged(set.apply(), &json!({ "request_id": "release-1" }));
    let copies: Vec<_> = (0..50).map(|_| world.send(&request)).collect();
    assert_eq!(world.finish(&copies[0]).state, RunState::Succeeded);
    assert_eq!((rows(&world, Event::Accepted), world.calls(CallKind::PutSet)), (1, 1));
}

#[test]
fn requests_for_one_set_run_one_after_another_in_the_order_sent() {
    let set = Set::new(Kind::Uniform, 1);
    let world = with(&set);
    let send = |version| {
        world.wait(std::time::Duration::from_secs(2));
        world.send(&set.with_image(version).apply())
    };
    let runs = [1, 2, 3].map(send).map(|asked| world.finish(&asked));
    assert!(runs.iter().all(|run| run.state == RunState::Succeeded));
    assert!(runs.windows(2).all(|pair| pair[0].ended_at <= pair[1].started_at));
    assert_eq!(world.on_image(&set, 3), 1);
}

#[test]
fn a_request_that_is_overtaken_in_the_broker_does_not_undo_its_successor() {
    let set = Set::new(Kind::Uniform, 1);
    let world = with(&set);
    world.state().chaos.fault_rates = [(Trouble::Crash, 1000)].into();
    let earlier = world.send(&set.with_image(1).apply());
    world.wait(std::time::Duration::from_secs(2));
    world.state().chaos.fault_rates.clear();
    let later = world.send(&set.with_image(2).apply());
    assert_stopped(&world.finish(&earlier), RunState::Superseded, &[later.run().as_str()]);
    assert_eq!(world.on_image(&set, 2), 1);
}

#[test]
fn a_worker_that_has_lost_its_claim_can_neither_send_nor_commit() {
    for step in ["commits with a claim: running, rolling", "sends Reimage"] {
        let set = Set::new(Kind::Uniform, 1);
        let world = with(&set);
        world.state().chaos.fault_at_step = Some((WorkerFault::Freeze, step));
        world.succeed(&set.with_image(1).apply());
        let (history, trace) = (world.history().len(), world.trace());
        world.wait(minutes(20));
        assert!(trace.iter().any(|line| line.contains("freezes")));
        let woken = &world.trace()[trace.len()..];
        assert!(!woken.iter().any(|line| line.contains(" commits") || line.contains(" sends")), "{woken:#?}");
        assert!(woken.iter().any(|line| line.contains("may have landed late")), "{woken:#?}");
        assert_eq!((world.history().len(), world.reimages(&set)), (history, vec![1]));
    }
}

#[test]
fn a_roll_of_three_hours_settles_its_message_at_once() {
    let set = Set::new(Kind::Uniform, 2);
    let world = with_azure(&set, |azure| azure.timing.spread = 0.0);
    let window = json!([{ "start": "08:00", "end": "08:05" }, { "start": "11:10", "end": "12:00" }]);
    let (sent_at, asked) =
        (world.now(), world.send(&set.with_image(1).with_rollout(json!({ "window": window })).apply()));
    world.wait(std::time::Duration::from_secs(1));
    assert_eq!(world.state().broker.pending("deployments"), 0);
    assert_eq!(world.finish(&asked).state, RunState::Succeeded);
    assert!(world.since(sent_at) > minutes(180) && world.reimages(&set) == [1, 1]);
}

#[test]
fn a_crash_between_storing_and_settling_makes_no_second_run() {
    let (world, set) = (World::default(), Set::new(Kind::Uniform, 1));
    world.state().chaos.fault_at_step = Some((WorkerFault::Crash, "commits"));
    let asked = world.send(&set.apply());
    world.wait(std::time::Duration::from_secs(30));
    assert_eq!((world.state().broker.pending("deployments"), rows(&world, Event::Accepted)), (1, 1));
    assert_eq!((world.finish(&asked).state, rows(&world, Event::Accepted)), (RunState::Succeeded, 1));
}

#[test]
fn a_malformed_message_is_recorded_with_a_reason_and_acknowledged() {
    let world = World::default();
    let id = world.send_text(&json!({ "action": set::password(0) }).to_string());
    world.settle();
    let [row] = &world.history()[..] else { panic!("not one row") };
    assert_eq!((row.event, &row.request_id), (Event::Refused, &id));
    assert!(row.detail.as_ref().unwrap().contains("action"));
    assert!(world.state().broker.dead_letters(world.now(), "deployments").is_empty());
}

#[test]
fn a_request_is_not_acknowledged_while_the_store_is_down() {
    let (world, set) = (World::default(), Set::new(Kind::Uniform, 1));
    world.state().store_down_until = after(world.now(), minutes(1));
    let asked = world.send(&set.apply());
    world.wait(std::time::Duration::from_secs(55));
    assert_eq!(world.state().broker.pending("deployments"), 1);
    assert_eq!(world.finish(&asked).state, RunState::Succeeded);
}

#[test]
fn the_sweep_resumes_a_run_whose_every_wake_up_is_lost_and_status_says_what_it_waits_for() {
    let set = Set::new(Kind::Uniform, 1);
    let world = with(&set);
    world.state().chaos.drops_wake_ups = true;
    let asked = world.send(&set.with_image(1).apply());
    world.until_sent(&set, Action::ManualUpgrade, 1);
    // A wake-up counts as lost once it is half a minute late.
    let longest = SWEEP + std::time::Duration::from_secs(35);
    loop {
        world.wait(std::time::Duration::from_secs(7));
        let run = world.status(&asked);
        if run.state == RunState::Succeeded {
            break;
        }
        assert!(
            run.waiting_for.is_some() && world.now() < after(run.waiting_until.unwrap(), longest),
            "{run:?}"
        );
    }
    assert!(world.fired()["DropMessage"] > 3);
}

#[test]
fn duplicated_wake_ups_do_not_multiply() {
    let sent = |fault_rates: &[(Trouble, u32)]| {
        let set = Set::new(Kind::Uniform, 1);
        let world = with(&set);
        world.state().chaos.fault_rates = fault_rates.iter().copied().collect();
        world.succeed(&set.with_image(1).apply());
        world.state().broker.sent().len()
    };
    assert!(sent(&[(Trouble::DuplicateMessage, 1000)]) <= sent(&[]) * 3 / 2);
}
