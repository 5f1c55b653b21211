//! Campaigns: harm in a finished wave, rolling back, and what their status says of each set.

use rollset_compute::{ActionKind, Event, RunState};
use rollset_simulator::{Defect, Intervention, Replica};
use serde_json::{Value, json};

use super::{assert_stopped, minutes};
use crate::set::{self, Kind, Set, merged};
use crate::world::World;

fn follow(set: &Set, wave: usize) -> Value {
    merged(set.apply(), &json!({ "follow_image": { "wave": wave, "wave_soak": "20m" } }))
}

/// Sets that follow the image, one a wave.
fn waves<const N: usize>(instances: usize, rollout: &Value) -> (World, [Set; N]) {
    let set = Set::new(Kind::Uniform, instances).with_rollout(rollout.clone());
    let (world, sets) =
        (World::default(), std::array::from_fn(|wave| Set { name: format!("web{wave}"), ..set.clone() }));
    for (wave, set) in sets.iter().enumerate() {
        world.succeed(&follow(set, wave));
    }
    world.wait(minutes(3));
    (world, sets)
}

fn publish(world: &World, version: u32) {
    world.publish(version, vec![Replica::ready("westeurope")], 1);
}

fn control(world: &World, keys: &Value) -> RunState {
    world.send_text(&merged(json!({ "target": set::image_definition() }), keys).to_string());
    world.settle();
    world.campaign().unwrap().run.state
}

fn roll_back(world: &World) -> RunState {
    control(world, &json!({ "action": "rollback" }))
}

fn states(world: &World) -> Vec<String> {
    world.campaign().unwrap().sets.iter().map(|set| set.state.to_string()).collect()
}

#[test]
fn a_wave_that_dies_during_its_soak_halts_the_campaign() {
    for (on_failure, on_old_image) in [("halt", 0), ("rollback", 2)] {
        let (world, [first, second]) = waves(2, &json!({ "on_failure": on_failure }));
        world.break_image_later(1, 600.0, 1);
        publish(&world, 1);
        world.settle();
        assert_stopped(&world.campaign().unwrap().run, RunState::Halted, &["wave 0", "was healthy"]);
        assert!(world.touched(&second).is_empty());
        assert_eq!((world.model_image(&first), world.on_image(&first, 0)), (set::image(0), on_old_image));
    }
}

#[test]
fn harm_in_a_finished_wave_stops_the_wave_in_flight() {
    let (world, [first, second]) = waves(5, &json!({}));
    publish(&world, 1);
    world.until("the second wave", || !world.touched(&second).is_empty());
    world.make_unhealthy(&first, "0");
    world.settle();
    assert_stopped(&world.campaign().unwrap().run, RunState::Halted, &["wave 0"]);
    assert!(world.touched(&second).len() <= 2);

    world.intervene(Intervention::MakeHealthy { set: first.id(), instance: "0".to_owned() });
    assert_eq!(control(&world, &json!({ "action": "resume" })), RunState::Succeeded);
    assert_eq!((world.model_image(&first), world.on_image(&second, 1)), (set::image(1), 5));
}

#[test]
fn a_set_that_is_rolled_back_by_itself_during_the_soak_halts_the_campaign() {
    let (world, [first, second]) = waves(1, &json!({}));
    publish(&world, 1);
    world.wait(minutes(10));
    world.control(&first, "rollback");
    assert_stopped(&world.campaign().unwrap().run, RunState::Halted, &["wave 0", "rolled back"]);
    assert!(world.touched(&second).is_empty());
}

#[test]
fn a_wave_none_of_whose_instances_serves_does_not_pass_under_max_failed() {
    let (world, [_, second]) = waves(1, &json!({ "max_failed": 1 }));
    world.break_image(1, Defect::Unhealthy);
    publish(&world, 1);
    world.settle();
    assert_eq!((world.campaign().unwrap().run.state, world.touched(&second).len()), (RunState::Halted, 0));
}

#[test]
fn a_campaign_rolls_back_its_sets_whatever_has_been_applied_to_them_since() {
    let (world, sets) = waves::<3>(2, &json!({}));
    publish(&world, 1);
    world.settle();
    world.succeed(&follow(&Set { arguments: json!({ "tags": { "a": "b" } }), ..sets[0].clone() }, 0));
    world.succeed(&follow(&Set { instances: 3, ..sets[1].clone() }, 1));
    world.succeed(&follow(&Set { size: "Standard_D4s_v5", ..sets[2].clone() }, 2));
    assert_eq!(roll_back(&world), RunState::RolledBack);
    assert_eq!(sets.each_ref().map(|set| world.on_image(set, 0)), [2, 3, 2]);
    assert_eq!(world.truth(&sets[0]).model["tags"]["a"], "b");
    assert_eq!(world.truth(&sets[2]).model["sku"]["name"], "Standard_D4s_v5");
}

#[test]
fn a_campaign_rolls_back_its_last_wave_first() {
    let (world, _) = waves::<2>(1, &json!({}));
    publish(&world, 1);
    world.settle();
    assert_eq!(roll_back(&world), RunState::RolledBack);
    let rows = world.history().into_iter().filter(|row| row.action == Some(ActionKind::Rollback));
    let steps = rows.filter(|row| matches!(row.event, Event::Started | Event::Ended));
    let steps: Vec<_> = steps
        .map(|row| format!("{} {}", row.target.unwrap().short_name().to_lowercase(), row.event))
        .collect();
    assert_eq!(steps, ["prod/web1 started", "prod/web1 ended", "prod/web0 started", "prod/web0 ended"]);
}

/// Two campaigns by hand for one version, each over a set of its own.
fn two_campaigns() -> (World, [Set; 2], [Value; 2]) {
    let set = |name: &str| Set {
        name: name.to_owned(),
        arguments: json!({ "tags": { "env": name } }),
        ..Set::new(Kind::Uniform, 1)
    };
    let (world, sets) = (World::default(), [set("dev"), set("prd")]);
    let runs = sets.each_ref().map(|set| {
        world.create_foreign(set);
        json!(
            world
                .run_campaign(&json!({ "image": set::image(1), "tags": [format!("env={}", set.name)] }))
                .run
                .id
        )
    });
    (world, sets, runs)
}

#[test]
fn rolling_back_an_image_reaches_every_campaign_for_that_version() {
    let (world, sets, _) = two_campaigns();
    assert_eq!(roll_back(&world), RunState::RolledBack);
    assert_eq!(sets.each_ref().map(|set| world.on_image(set, 0)), [1, 1]);
}

#[test]
fn an_earlier_campaign_can_be_rolled_back_by_its_run_id() {
    let (world, sets, runs) = two_campaigns();
    assert_eq!(control(&world, &json!({ "action": "rollback", "run_id": runs[0] })), RunState::RolledBack);
    assert_eq!(sets.each_ref().map(|set| world.on_image(set, 0)), [1, 0]);
    assert_eq!(control(&world, &json!({ "action": "rollback", "run_id": runs[1] })), RunState::RolledBack);
    assert_eq!(world.on_image(&sets[1], 0), 1);
}

#[test]
fn a_stopped_campaign_shows_its_sets_as_they_are_now() {
    let (world, [first, _]) = waves(2, &json!({ "require_approval": true }));
    publish(&world, 1);
    world.wait(minutes(15));
    assert_eq!(states(&world), ["awaiting_approval", "pending"]);
    control(&world, &json!({ "action": "pause" }));
    assert_eq!(states(&world), ["paused", "pending"]);
    world.control(&first, "rollback");
    assert_eq!(states(&world), ["rolled_back", "pending"]);
}

#[test]
fn the_waves_behind_a_halt_are_blocked_and_after_a_rollback_skipped() {
    let (world, [first, _]) = waves(2, &json!({}));
    world.break_image(1, Defect::Unhealthy);
    publish(&world, 1);
    world.settle();
    assert_eq!(states(&world), ["failed", "blocked"]);
    world.control(&first, "rollback");
    assert_eq!(states(&world), ["rolled_back", "blocked"]);
    roll_back(&world);
    assert_eq!(states(&world), ["rolled_back", "skipped"]);
}

#[test]
fn cancelling_a_campaign_deletes_the_extra_instances_of_its_halted_sets() {
    let (world, [set]) = waves(2, &json!({ "max_surge": 1, "on_failure": "halt" }));
    world.break_image(1, Defect::Unhealthy);
    publish(&world, 1);
    world.settle();
    assert_eq!(world.ids(&set).len(), 3);
    assert_eq!(
        (control(&world, &json!({ "action": "cancel" })), world.ids(&set).len()),
        (RunState::Cancelled, 2)
    );
}
