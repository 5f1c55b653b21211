//! Which instances go, how many at once, and when.

use rollset_compute::{IssueKind, RunState};
use rollset_simulator::{Action, CallKind, Defect, Intervention, Power, Protection};
use serde_json::json;

use super::{assert_stopped, in_both_kinds, minutes, with};
use crate::set::{Kind, Set};
use crate::world::{Setup, World};

#[test]
fn instances_that_are_already_down_count_against_the_budget() {
    in_both_kinds(6, |set| {
        let world = with(set);
        let rollout = json!({ "max_unavailable": 2, "canary": 0, "max_failed": 1 });
        let asked = world.send(&set.with_image(1).with_rollout(rollout).apply());
        world.until("two to be done", || world.find(&asked).is_some_and(|run| run.instances.updated >= 2));
        let broken = world.touched(set)[0].clone();
        world.intervene(Intervention::MakeUnhealthy { set: set.id(), instance: broken });
        world.wait(std::time::Duration::from_secs(1));
        let calls_before = world.truth(set).disruptions.len();
        assert_eq!(world.finish(&asked).state, RunState::Succeeded);
        let later = &world.truth(set).disruptions[calls_before..];
        let updates: Vec<_> = later.iter().filter(|call| call.action == Action::ManualUpgrade).collect();
        assert!(!updates.is_empty() && updates.iter().all(|call| call.down_after <= 2), "{updates:?}");
    });
}

#[test]
fn a_roll_with_no_free_slot_halts_and_names_what_is_down() {
    let set = Set::new(Kind::Uniform, 3);
    let world = with(&set);
    let (id, instance) = (|| set.id(), || "2".to_owned());
    world.intervene(Intervention::MakeUnhealthy { set: id(), instance: instance() });
    world.intervene(Intervention::Protect {
        set: id(),
        instance: instance(),
        from: Protection::ScaleSetActions,
    });
    let run = world.run(&set.with_image(1).with_rollout(json!({ "health_timeout": "1m" })).apply());
    assert_stopped(&run, RunState::Halted, &["max_unavailable", "instance 2"]);
    assert!(world.touched(&set).is_empty());
}

#[test]
fn sets_of_one_two_and_three_go_one_instance_at_a_time() {
    for size in 1..=3 {
        in_both_kinds(size, |set| {
            let world = with(set);
            assert_eq!(world.succeed(&set.with_image(1).apply()).instances.updated, size);
            assert_eq!((world.truth(set).peak_down, world.on_image(set, 1)), (1, size));
        });
    }
}

#[test]
fn unhealthy_instances_go_first() {
    in_both_kinds(3, |set| {
        let world = with(set);
        let last = world.ids(set).into_iter().max().unwrap();
        world.intervene(Intervention::MakeUnhealthy { set: set.id(), instance: last.clone() });
        world.succeed(&set.with_image(1).apply());
        assert_eq!((&world.touched(set)[0], world.truth(set).peak_down), (&last, 1));
    });
}

#[test]
fn one_zone_is_finished_before_the_next_is_started() {
    in_both_kinds(6, |set| {
        let set = &Set { zones: vec![1, 2, 3], ..set.clone() };
        let world = with(set);
        let asked = world
            .send(&set.with_image(1).with_rollout(json!({ "max_unavailable": "100%", "canary": 0 })).apply());
        world.until("the roll", || {
            let instances = world.truth(set).instances;
            let mut zones =
                instances.iter().filter(|instance| !instance.serving).map(|instance| &instance.zone);
            let first = zones.next();
            assert!(zones.all(|zone| Some(zone) == first), "two zones are down together");
            instances.iter().all(|instance| instance.reimages == 1 && instance.serving)
        });
        assert_eq!((world.finish(&asked).state, world.truth(set).peak_down), (RunState::Succeeded, 2));
    });
}

#[test]
fn the_rest_wait_until_the_canary_has_soaked() {
    in_both_kinds(2, |set| {
        let world = with(set);
        let asked = world.send(&set.with_image(1).with_rollout(json!({ "canary_soak": "5m" })).apply());
        world.until("the canary", || {
            world.ids_where(set, |each| each.reimages == 1 && each.serving).len() == 1
        });
        let healthy_at = world.now();
        world.until_sent(set, Action::ManualUpgrade, 2);
        assert!((minutes(5)..minutes(6)).contains(&world.since(healthy_at)));
        assert_eq!(world.finish(&asked).state, RunState::Succeeded);
    });
}

#[test]
fn a_canary_that_fails_during_the_soak_stops_the_roll() {
    in_both_kinds(3, |set| {
        let world = with(set);
        let rollout = json!({ "canary_soak": "5m", "health_timeout": "1m", "max_unavailable": 2 });
        let asked = world.send(&set.with_image(1).with_rollout(rollout).apply());
        world.until("the canary", || world.find(&asked).is_some_and(|run| run.instances.updated == 1));
        world.wait(minutes(1));
        let canary = world.touched(set).remove(0);
        world.intervene(Intervention::MakeUnhealthy { set: set.id(), instance: canary.clone() });
        assert_stopped(&world.finish(&asked), RunState::Halted, &[&canary]);
        assert_eq!(world.touched(set), [canary]);
    });
}

#[test]
fn failures_are_tolerated_up_to_max_failed() {
    in_both_kinds(5, |set| {
        let world = with(set);
        world.break_image(1, Defect::FailsProvisioning);
        let run = world
            .run(&set.with_image(1).with_rollout(json!({ "max_failed": 2, "max_unavailable": 4 })).apply());
        assert_stopped(&run, RunState::Halted, &["OSProvisioningTimedOut"]);
        assert_eq!((run.instances.failed, world.touched(set).len()), (3, 3));
    });
}

#[test]
fn a_run_with_a_tolerated_failure_succeeds_and_names_it() {
    in_both_kinds(3, |set| {
        let world = with(set);
        world.break_image(1, Defect::Unhealthy);
        let rollout = json!({ "max_failed": 1, "max_unavailable": 2, "health_timeout": "1m" });
        let asked = world.send(&set.with_image(1).with_rollout(rollout).apply());
        world.until("the canary", || world.reimages(set).contains(&1));
        world.intervene(Intervention::MendAll);
        let run = world.finish(&asked);
        assert_eq!((run.state, run.instances.updated), (RunState::Succeeded, 2));
        let [exception] = &run.instances.exceptions[..] else { panic!("{run:?}") };
        assert_eq!(
            (exception.verdict, &exception.instances[0].0),
            (IssueKind::Failed, &world.touched(set)[0])
        );
    });
}

fn with_a_protected_instance() -> (World, Set) {
    let set = Set::new(Kind::Uniform, 2);
    let world = with(&set);
    world.intervene(Intervention::Protect {
        set: set.id(),
        instance: "0".into(),
        from: Protection::ScaleSetActions,
    });
    (world, set)
}

#[test]
fn a_protected_instance_is_skipped_by_name() {
    let (world, set) = with_a_protected_instance();
    let run = world.succeed(&set.with_image(1).apply());
    assert_eq!(
        run.instances.exceptions[0].to_string(),
        "instance 0 skipped: protected from scale set actions"
    );
    assert_eq!(world.touched(&set), ["1"]);
}

#[test]
fn a_protected_instance_can_be_waited_for() {
    let (world, set) = with_a_protected_instance();
    let asked = world.send(&set.with_image(1).with_rollout(json!({ "protected": "wait" })).apply());
    world.wait(minutes(30));
    assert!(world.status(&asked).waiting_for.unwrap().contains("protection"));
    assert_eq!(world.touched(&set), ["1"]);
    world.intervene(Intervention::Protect { set: set.id(), instance: "0".into(), from: Protection::None });
    assert_eq!((world.finish(&asked).state, world.on_image(&set, 1)), (RunState::Succeeded, 2));
}

#[test]
fn a_stopped_instance_takes_no_slot_and_keeps_its_debt() {
    in_both_kinds(2, |set| {
        let world = with(set);
        let power =
            |power| Intervention::SetPower { set: set.id(), instance: world.ids(set).remove(0), power };
        world.intervene(power(Power::Deallocated));
        assert_eq!(world.succeed(&set.with_data(1).apply()).instances.skipped, 1);
        assert!(world.truth(set).instances[0].stopped);
        assert_eq!(world.reimages(set), [0, 1]);

        world.intervene(power(Power::Running));
        assert_eq!(world.succeed(&set.with_data(1).apply()).instances.skipped, 0);
        assert_eq!(world.reimages(set), [1, 1]);
    });
}

#[test]
fn an_instance_that_is_stopped_between_its_update_and_its_reimage_is_not_started() {
    in_both_kinds(1, |set| {
        let world = with(set);
        let asked = world.send(&set.with_data(1).apply());
        world.until_sent(set, Action::ManualUpgrade, 1);
        world.intervene(Intervention::SetPower {
            set: set.id(),
            instance: world.ids(set).remove(0),
            power: Power::Stopped,
        });
        assert_eq!(world.finish(&asked).instances.skipped, 1);
        assert!(world.truth(set).instances[0].stopped);
    });
}

/// When the model is written, for a request sent at `start` with a window on Sunday from 04:00 in Berlin.
fn opening_after(start: &str) -> String {
    let (world, set) =
        (World::new(Setup { start: start.parse().unwrap(), ..Setup::default() }), Set::new(Kind::Uniform, 1));
    world.create(&set);
    let window = json!([{ "days": ["sun"], "start": "04:00", "end": "06:00", "time_zone": "Europe/Berlin" }]);
    let asked = world.send(&set.with_image(1).with_rollout(json!({ "window": window })).apply());
    world.wait(minutes(1));
    let promised = world.status(&asked).waiting_until.unwrap();
    assert_eq!(world.finish(&asked).state, RunState::Succeeded);
    let written =
        world.state().azure.calls().iter().find(|call| call.kind == CallKind::PatchSet).unwrap().time;
    assert_eq!(written.as_second() / 60, promised.as_second() / 60);
    promised.to_string()
}

#[test]
fn a_window_keeps_to_local_time_through_daylight_saving() {
    assert_eq!(opening_after("2026-03-21T23:00:00Z"), "2026-03-22T03:00:00Z");
    // The clocks change while these two wait: forward, then back.
    assert_eq!(opening_after("2026-03-28T23:00:00Z"), "2026-03-29T02:00:00Z");
    assert_eq!(opening_after("2026-10-24T23:00:00Z"), "2026-10-25T03:00:00Z");
}

#[test]
fn a_closing_window_lets_the_instance_in_flight_finish_and_starts_no_other() {
    let set = Set::new(Kind::Uniform, 2);
    let world = with(&set);
    let window = json!([{ "start": "08:10", "end": "08:11" }, { "start": "09:00", "end": "10:00" }]);
    let asked = world.send(&set.with_image(1).with_rollout(json!({ "window": window })).apply());
    world.wait(minutes(40));
    assert_eq!(world.reimages(&set), [1, 0]);
    assert_eq!(world.status(&asked).waiting_until.unwrap().to_string(), "2026-03-02T09:00:00Z");
    assert_eq!((world.finish(&asked).state, world.reimages(&set)), (RunState::Succeeded, vec![1, 1]));
}
