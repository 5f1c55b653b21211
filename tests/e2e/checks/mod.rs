//! Checks and load balancer health. `crashes` and `secret_leaks` have tests of checks too.

mod commands;
mod groups;
mod http;
mod load_balancers;
mod monitor;
mod webhooks;

use serde_json::Value;

use crate::common::{Ended, Request, SCOPE, World, image, items};

/// With overprovisioning, chance would decide which ids the instances have.
fn web() -> Request {
    Request::web().with("spec.overprovision", false)
}

async fn with_web() -> World {
    let world = World::new().await;
    world.given(web()).await;
    world
}

/// Applies image 2.0.0 to the set `web` under one check.
async fn roll(world: &World, check: Value) -> Ended {
    world.apply(web().image("2.0.0").with("rollout.checks", [check])).await
}

fn arm_id(kind_and_name: &str) -> String {
    format!("{SCOPE}/providers/Microsoft.{kind_and_name}")
}

/// The state of each check of the last run on `name`.
async fn check_states(world: &World, name: &str) -> Vec<Value> {
    let status = world.run(&["status", name, "--json"]).await.json();
    items(&status["run"]["checks"]).iter().map(|check| check["state"].clone()).collect()
}

/// Only the canary of `web` has image 2.0.0, and scale-out would not make another.
#[track_caller]
fn assert_stopped_at_the_canary(world: &World) {
    assert_eq!(world.versions(), ["2.0.0", "1.0.0", "1.0.0"]);
    let profile = &world.truth("web").model["properties"]["virtualMachineProfile"];
    assert_eq!(profile["storageProfile"]["imageReference"]["id"], image("1.0.0"));
}
