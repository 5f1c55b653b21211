//! `compare`: new instances against old ones.

use rollset_compute::{CheckState, Event, RunState};
use serde_json::{Value, json};

use super::{assert_mentions, assert_stopped, in_both_kinds, minutes, with};
use crate::set::{self, Health, Kind, Set, merged};
use crate::support::checks::latency;
use crate::world::World;

fn cpu() -> Value {
    json!({ "name": "cpu", "when": "after_stage", "metric": { "name": "Percentage CPU" }, "compare": { "worse": "higher" } })
}

fn careful(set: &Set, check: &Value) -> Value {
    set.with_rollout(json!({ "preset": "careful", "on_failure": "rollback", "checks": [check] }))
        .roll(Some(1))
}

fn slowed(set: &Set, by: f64) -> World {
    let world = with(set);
    world.declare(json!({ "kind": "degrade", "image": set::image(1), "slower_by": by }));
    world
}

#[test]
fn a_slower_release_halts_with_its_evidence_and_rolls_back_only_if_the_check_says_so() {
    in_both_kinds(12, |set| {
        for check in [cpu(), latency()] {
            let world = slowed(set, 0.5);
            let run = world.run(&careful(set, &check));
            assert_stopped(&run, RunState::Halted, &["on 1 new instance", "11 old ones", "model is back on"]);
            let found = run.checks[0].comparison.as_ref().unwrap();
            assert!(found.is_worse && found.low > 0.1 && (0.35..0.7).contains(&found.change), "{found:?}");
            assert!(
                found.chart.new.iter().zip(&found.chart.old).all(|(new, old)| new > old && old.is_some())
            );
            assert_eq!(world.on_image(set, 1), 1);
        }
        let check = merged(latency(), &json!({ "on_failure": "rollback" }));
        assert_eq!(slowed(set, 0.5).run(&careful(set, &check)).state, RunState::RolledBack);
    });
}

#[test]
fn a_good_release_passes_each_stage_and_says_what_could_have_been_missed() {
    let set = Set::new(Kind::Uniform, 12);
    let (world, request) = (slowed(&set, 0.0), careful(&set, &cpu()));
    let (likely, began) = (world.plan(&request).likely_time.unwrap(), world.now());
    let run = world.succeed(&request);
    let found = run.checks[0].comparison.as_ref().unwrap();
    assert_eq!(
        (run.checks[0].state, found.stage, found.new_count, found.old_count),
        (CheckState::Passed, 2, 3, 9)
    );
    assert!(
        found.low < 0.0 && 0.0 < found.high && found.could_miss >= 0.1 && run.warnings.is_empty(),
        "{run:?}"
    );
    assert_eq!(world.history().iter().filter(|row| row.event == Event::Compared).count(), 2);
    assert!(
        world.since(began).abs_diff(likely) < minutes(10),
        "{likely:?}, and it took {:?}",
        world.since(began)
    );
}

#[test]
fn a_stage_with_no_bake_is_given_the_time_that_a_comparison_needs() {
    let set = Set::new(Kind::Uniform, 8);
    let (world, request) =
        (slowed(&set, 1.0), set.with_rollout(json!({ "checks": [latency()] })).roll(Some(1)));
    assert!(world.plan(&request).likely_time > Some(minutes(30)));
    assert_stopped(&world.run(&request), RunState::Halted, &["the check latency failed"]);
}

#[test]
fn a_new_instance_with_no_values_never_passes() {
    let set = Set::new(Kind::Uniform, 8);
    let world = slowed(&set, 0.0);
    world.declare(json!({ "kind": "silence_metrics", "image": set::image(1) }));
    assert_stopped(&world.run(&careful(&set, &latency())), RunState::Halted, &["no data", "says nothing"]);
}

#[test]
fn a_small_set_says_that_nothing_was_compared() {
    let set = Set::new(Kind::Uniform, 4);
    let run = slowed(&set, 0.5).succeed(&careful(&set, &latency()));
    assert_eq!(run.checks[0].state, CheckState::Inconclusive);
    assert_mentions(&run.warnings, "the check latency compared nothing");
}

#[test]
fn a_comparison_stands_in_for_a_health_signal_and_its_stage_bakes_once() {
    let set = Set { health: Health::None, ..Set::new(Kind::Uniform, 8) };
    let rollout = json!({ "canary_soak": "30m", "max_unavailable": 1, "checks": [latency()] });
    let (world, request) = (with(&set), set.with_rollout(rollout).roll(Some(1)));
    let began = world.now();
    world.succeed(&request);
    assert!(world.since(began) < minutes(60), "{:?}", world.since(began));
}

#[test]
fn the_plan_says_when_a_set_is_too_small_to_compare() {
    let set = Set::new(Kind::Uniform, 5);
    assert_mentions(&with(&set).plan(&careful(&set, &latency())).plan.notes, "latency will compare nothing");
}
