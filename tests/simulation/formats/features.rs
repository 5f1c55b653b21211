//! Fixtures of what format 1 could not hold: stages, checks, a surge, diagnoses, receivers and campaigns from a file.

use std::time::Duration;

use rollset_compute::{CheckState, Event, RunState};
use rollset_simulator::Defect;
use serde_json::{Value, json};

use super::FORMATS;
use super::phases::{Stop, ends, is_rolled, stop};
use crate::set::{self, Set, merged};
use crate::support::checks::check;
use crate::world::World;

fn roll(world: &World, set: &Set, rollout: Value) {
    world.create(set);
    world.send(&set.with_rollout(rollout).roll(Some(1)));
}

fn held_campaign(set: &Set) -> Value {
    let wave = json!({ "name": "dev", "targets": [set.id()], "approval": true });
    json!({ "action": "campaign", "name": "patch", "images": [set::image(1)], "waves": [wave], "request_id": "job-7" })
}

const STOPS: [Stop; 5] = [
    stop(
        "baking",
        r#""stages":["#,
        |world, set| {
            let checks = [check("webhook", "after_stage"), check("http", "after_instance")];
            roll(world, set, json!({ "stages": [{ "instances": 1, "bake": "1h" }], "checks": checks }));
            world.wait(Duration::from_mins(20));
        },
        |world, set| {
            is_rolled(world, set);
            let states: Vec<_> = world.current(set).unwrap().checks.iter().map(|it| it.state).collect();
            assert_eq!(states, [CheckState::Passed; 2]);
        },
    ),
    stop(
        "surging",
        r#""extra":1"#,
        |world, set| {
            roll(world, set, json!({ "max_surge": 1, "max_unavailable": 0, "require_approval": true }));
            world.settle();
        },
        |world, set| {
            let truth = world.truth(set);
            world.state().referee.take_over_surge(&truth);
            world.control(set, "approve");
            is_rolled(world, set);
        },
    ),
    stop(
        "diagnosed",
        r#""diagnosis-"#,
        |world, set| {
            world.break_image(1, Defect::Unhealthy);
            roll(world, set, json!({ "health_timeout": "1m" }));
            world.settle();
        },
        |world, set| {
            world.control(set, "rollback");
            ends(world, set, RunState::RolledBack, [0, 0]);
            assert_eq!(world.diagnose(set, None).len(), 1);
        },
    ),
    stop(
        "campaign-from-a-file",
        r#""notify:"#,
        |world, set| {
            world.create(set);
            world.state().hooks.receiver_status = Some(503);
            let wave = json!({ "name": "dev", "targets": [set.id()], "bake": "1h" });
            let file =
                json!({ "action": "campaign", "name": "patch", "images": [set::image(1)], "waves": [wave] });
            let receiver = json!({ "url": "https://hooks.test/notify/team" });
            world.send_text(&merged(file, &json!({ "notify": [receiver] })).to_string());
            world.wait(Duration::from_mins(30));
        },
        |world, set| {
            is_rolled(world, set);
            assert_eq!(world.named("patch").unwrap().run.state, RunState::Succeeded);
            let told: Vec<_> =
                world.state().hooks.messages.iter().map(|it| it.body["type"].clone()).collect();
            assert_eq!(told, ["run.running", "run.succeeded"]);
        },
    ),
    stop(
        "campaign-with-receipts",
        r#""content":{"#,
        |world, set| {
            world.create(set);
            world.send_text(&held_campaign(set).to_string());
            world.settle();
        },
        |world, set| {
            // A copy of each stored request is known by its digest.
            world.send(&merged(set.apply(), &json!({ "request_id": "m1" })));
            world.send_text(&held_campaign(set).to_string());
            world.settle();
            assert!(world.history().iter().all(|row| row.event != Event::Refused));
            for (request_id, state) in [("job-7", RunState::AwaitingApproval), ("job-8", RunState::Succeeded)]
            {
                let approve =
                    json!({ "action": "approve", "target": "campaign/patch", "request_id": request_id });
                world.send_text(&approve.to_string());
                world.settle();
                assert_eq!(world.named("patch").unwrap().run.state, state);
            }
            is_rolled(world, set);
        },
    ),
];

#[test]
fn a_run_with_any_later_feature_finishes() {
    for format in FORMATS.into_iter().skip(1) {
        for stop in &STOPS {
            stop.assert_finishes(format);
        }
    }
}
