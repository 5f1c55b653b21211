//! `command` checks, which run a script in the guest.

use serde_json::{Value, json};

use super::{assert_stopped_at_the_canary, roll, with_web};
use crate::common::{World, image};

fn verify() -> Value {
    let command = json!({ "script": "verify\r\n", "secrets": { "TOKEN": "s3cret-token" } });
    json!({ "name": "verify", "when": "after_instance", "command": command })
}

#[track_caller]
fn assert_none_is_left(world: &World) {
    let guests = world.azure.check_truth().guests;
    assert!(guests.iter().all(|guest| guest.commands.is_empty()), "{guests:#?}");
}

#[tokio::test]
async fn a_script_runs_on_each_new_disk_with_its_secrets_as_protected_parameters() {
    let world = with_web().await;
    roll(&world, verify()).await.exits(0);
    world.assert_rolled_once_to("2.0.0");
    let scripts = world.azure.check_truth().executions;
    assert_eq!(scripts.len(), 3);
    for ran in scripts {
        assert_eq!((&*ran.script, ran.image, ran.parameters), ("verify\n", image("2.0.0"), Vec::new()));
        assert_eq!(ran.protected_parameters, [("TOKEN".to_owned(), "s3cret-token".to_owned())]);
    }
    assert_none_is_left(&world);
}

#[tokio::test]
async fn a_script_that_fails_stops_the_release_and_is_deleted_before_the_command_returns() {
    let world = with_web().await;
    world.declare(json!({ "kind": "script", "exit_code": 127, "error": "verify: not found\n" }));
    roll(&world, verify()).await.exits(1).prints(&["exit code 127: verify: not found"]);
    assert_stopped_at_the_canary(&world);
    assert_eq!(world.azure.check_truth().executions.len(), 1);
    assert_none_is_left(&world);
}
