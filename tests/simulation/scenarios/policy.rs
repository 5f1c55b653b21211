//! Promise 10: a set's policy holds, whoever asks.

use rollset_compute::{CampaignStatus, RunState};
use rollset_simulator::{CallKind, Defect, Replica};
use serde_json::{Value, json};

use super::{assert_mentions, in_both_kinds, minutes, with, with_foreign};
use crate::set::{self, Kind, Set, merged};
use crate::world::World;

/// The world starts on a Monday at 08:00.
fn strict() -> Value {
    json!({
        "max_unavailable": 1,
        "require_approval": true,
        "drain": { "url": "https://hooks.test/drain?key=k3y" },
        "window": [{ "days": ["mon"], "start": "12:00", "end": "20:00" }],
    })
}

fn configure(set: &Set, keys: &Value) -> Value {
    merged(set.ask("configure"), keys)
}

fn policy(world: &World, set: &Set) -> Value {
    world.status_json(set)["policy"].take()
}

/// The run that has just been asked for keeps to every key of [`strict`].
#[track_caller]
fn assert_is_strict(world: &World, set: &Set) {
    let writes = world.calls(CallKind::PatchSet);
    world.wait(minutes(60));
    assert_eq!(world.calls(CallKind::PatchSet), writes, "the window is shut");
    world.wait(minutes(240));
    assert_eq!(
        (world.current(set).unwrap().state, world.touched(set).len()),
        (RunState::AwaitingApproval, 1)
    );
    assert_eq!(world.control(set, "approve").state, RunState::Succeeded);
    assert_eq!((world.truth(set).peak_down, world.state().hooks.first_asked.len()), (1, 10));
}

#[test]
fn a_roll_keeps_to_the_policy_that_apply_stored() {
    in_both_kinds(10, |set| {
        let world = with(&set.with_rollout(strict()));
        let rules = json!(world.plan(&set.roll(Some(1))))["rules"].to_string();
        assert!(rules.contains(r#""require_approval":true"#) && !rules.contains("k3y"), "{rules}");
        world.send(&set.roll(Some(1)));
        assert_is_strict(&world, set);
    });
}

#[test]
fn a_campaign_keeps_to_each_sets_policy() {
    let set = Set::new(Kind::Uniform, 10);
    let world = with(&set.with_rollout(strict()));
    world.start_campaign(&json!({ "image": set::image(1) }));
    assert_is_strict(&world, &set);
}

#[test]
fn following_keeps_to_the_policy_that_configure_stored() {
    let set = Set::new(Kind::Uniform, 10);
    let world = with_foreign(&set);
    world.succeed(&configure(&set, &json!({ "rollout": strict(), "follow_image": {} })));
    assert!(world.state().azure.calls().iter().skip(1).all(|call| !call.kind.is_write()));
    world.publish(1, vec![Replica::ready("westeurope")], 1);
    assert_is_strict(&world, &set);
}

#[test]
fn a_requests_keys_override_the_policy_for_that_run_alone_and_on_the_record() {
    let set = Set::new(Kind::Uniform, 3);
    let world = with(&set.with_rollout(json!({ "require_approval": true })));
    world.succeed(&set.with_rollout(json!({ "require_approval": false })).roll(Some(1)));
    let details: Vec<_> = world.history().into_iter().filter_map(|row| row.detail).collect();
    assert_mentions(&details, "require_approval: false");
    for rollout in [json!({}), json!({ "canary": 2 }), json!({ "canary": 99 })] {
        assert_eq!(world.run(&set.with_rollout(rollout).roll(Some(2))).state, RunState::AwaitingApproval);
        world.control(&set, "rollback");
    }
}

#[test]
fn apply_drops_what_an_earlier_apply_gave_and_never_what_configure_stored() {
    let set = Set::new(Kind::Uniform, 1);
    let world =
        with(&set.with_rollout(json!({ "canary_soak": "1m", "max_failed": 1, "max_disruption": "update" })));
    world.succeed(&configure(&set, &json!({ "rollout": { "max_failed": 2 }, "drift": "repair" })));
    assert_eq!(policy(&world, &set)["rollout"], json!({ "canary_soak": "1m", "max_failed": 2 }));

    assert_mentions(&world.plan(&set.apply()).plan.notes, "canary_soak");
    world.succeed(&set.apply());
    let stored = policy(&world, &set);
    assert_eq!((&stored["rollout"], &stored["drift"]), (&json!({ "max_failed": 2 }), &json!("repair")));

    world.succeed(&configure(&set, &json!({ "unset": ["max_failed"] })));
    assert_eq!(policy(&world, &set)["rollout"], json!({}));
}

#[test]
fn configure_leaves_a_halted_run_as_it_is() {
    let set = Set::new(Kind::Uniform, 2);
    let world = with(&set);
    world.break_image(1, Defect::Unhealthy);
    let halted = world.run(&set.roll(Some(1)));
    world.succeed(&configure(&set, &json!({ "rollout": { "canary_soak": "1m" } })));
    assert_eq!(world.current(&set).map(|run| (run.id, run.state)), Some((halted.id, RunState::Halted)));
}

#[test]
fn a_policy_that_azures_upgrade_cannot_honour_refuses_the_change() {
    let set = Set { upgrade_mode: "Rolling", ..Set::new(Kind::Uniform, 2) };
    let world = with(&Set { upgrade_mode: "Manual", ..set.clone() });
    world.succeed(&configure(&set, &json!({ "rollout": { "require_approval": true } })));
    super::assert_stopped(&world.run(&set.with_image(1).apply()), RunState::Failed, &["require_approval"]);
}

#[test]
fn an_emergency_passes_over_the_window_the_soak_and_the_approval_and_nothing_else() {
    let set = Set::new(Kind::Uniform, 10);
    let world = with(&set.with_rollout(merged(strict(), &json!({ "canary_soak": "5h" }))));
    let (started, emergency) = (world.now(), json!({ "emergency": "CVE-2026-1" }));
    assert_mentions(&world.succeed(&merged(set.roll(Some(1)), &emergency)).warnings, "CVE-2026-1");
    assert!(world.since(started) < minutes(60));
    assert_eq!((world.truth(&set).peak_down, world.state().hooks.first_asked.len()), (1, 10));

    world.break_image(2, Defect::Unhealthy);
    let CampaignStatus { run, .. } =
        world.run_campaign(&merged(emergency, &json!({ "image": set::image(2) })));
    assert_eq!((run.state, world.on_image(&set, 2)), (RunState::Halted, 1));
}

#[test]
fn an_apply_that_was_waiting_does_not_replace_what_was_configured_meanwhile() {
    let set = Set::new(Kind::Uniform, 2);
    let world = with(&set);
    let rollout = json!({ "max_unavailable": 2, "canary": 2, "window": strict()["window"] });
    let asked = world.send(&set.with_image(1).with_rollout(rollout).apply());
    world.wait(minutes(1));
    world.send(&configure(&set, &json!({ "rollout": { "max_unavailable": 1 } })));
    assert_eq!(world.finish(&asked).state, RunState::Succeeded);
    let stored = policy(&world, &set)["rollout"].take();
    assert_eq!((&stored["max_unavailable"], &stored["canary"]), (&json!("1"), &json!(2)));
}

#[test]
fn the_approval_of_an_apply_that_was_waiting_outlasts_stages_that_were_configured_meanwhile() {
    let set = Set::new(Kind::Uniform, 2);
    let world = with(&set);
    let first = world.send(&set.roll(Some(1)));
    world.send(&set.with_image(1).with_rollout(json!({ "require_approval": true })).apply());
    world.wait(minutes(1));
    assert_eq!(world.status(&first).state, RunState::Running);
    let stages = json!([{ "instances": "100%", "approval": true }]);
    world.send(&configure(&set, &json!({ "rollout": { "stages": stages } })));
    world.settle();
    assert_eq!(policy(&world, &set)["rollout"]["require_approval"], true);
}
