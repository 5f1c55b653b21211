//! Real OpenTofu with the real azurerm provider, on the same simulated Azure as rollset; and a real Prometheus.
//!
//! `ROLLSET_INTEROP_PREFIX` names a conda environment with `opentofu` and `terraform-provider-azurerm`, and
//! `prometheus` must be on `PATH`. The suite refuses to run with a route to anywhere; `.ci/run` shows how to give it
//! a network of its own.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a helper that panics fails its test, as it should")]

#[path = "../common/mod.rs"]
mod common;

mod metric_checks;
mod prometheus;
mod tofu;

use rollset_simulator::{CallKind, Moment};
use rustix::process::Signal;
use serde_json::json;

use crate::common::id;
use crate::tofu::Tofu;

#[tokio::test]
async fn the_provider_creates_rolls_and_destroys_a_simulated_set() {
    let tofu = Tofu::with_a_set().await;
    tofu.assert_no_changes("1.0.0").await;

    tofu.command(&["apply", "-auto-approve"], "2.0.0").run().await.exits(0);
    assert_eq!(tofu.world.versions(), ["2.0.0"; 3]);
    assert_eq!(tofu.world.reimages(), [1; 3]);
    tofu.assert_no_changes("2.0.0").await;

    tofu.command(&["destroy", "-auto-approve"], "2.0.0").run().await.exits(0);
    assert_eq!(tofu.world.sets(), []);
}

#[tokio::test]
async fn a_set_that_the_provider_made_is_adopted_with_an_empty_plan() {
    let mut tofu = Tofu::with_a_set().await;
    let state = tofu.command(&["show", "-json"], "1.0.0").run().await.exits(0).stdout;
    let world = &mut tofu.world;
    let converted = world.command(&["convert", "-"]).stdin(state).run().await.exits(0).stdout;
    let exported = world.run(&["export", &id("web")]).await.exits(0).stdout;
    for request in [&converted, &exported] {
        world.supply_secrets(request);
        let plan = world.feed("plan", request).run().await.exits(0).json();
        assert_eq!((&plan["kind"], &plan["changes"]), (&json!("unchanged"), &json!([])), "{request}");
        assert_eq!(plan["adopts"], true);
    }

    let mut before = world.truth("web");
    world.apply(&converted).await.exits(0);
    let after = world.truth("web");
    before.model["tags"]["rollset-owner"] = after.model["tags"]["rollset-owner"].as_str().unwrap().into();
    assert_eq!((after.model, after.instances), (before.model, before.instances));
    world.check(&converted).await.exits(0);

    world.apply(converted.replace("versions/1.0.0", "versions/2.0.0")).await.exits(0);
    world.assert_rolled_once_to("2.0.0");
    world.run(&["release", "web"]).await.exits(0);
    tofu.assert_no_changes("2.0.0").await;
}

#[tokio::test]
async fn roll_finishes_a_roll_that_the_provider_was_killed_in() {
    let tofu = Tofu::with_a_set().await;
    let world = &tofu.world;
    let trap = world.azure.trap(CallKind::ManualUpgrade, 1, Moment::BeforeEffect);
    let mut apply = tofu.command(&["apply", "-auto-approve"], "2.0.0").spawn();
    apply.reach(&trap).await;
    apply.stop(Signal::KILL).await;
    drop(trap);

    // The model is as configured, so the provider will never come back for the other two.
    tofu.assert_no_changes("2.0.0").await;
    assert_eq!(world.versions(), ["2.0.0", "1.0.0", "1.0.0"]);

    world.settle().await;
    world.run(&["roll", &id("web"), "--yes"]).await.exits(0);
    world.assert_rolled_once_to("2.0.0");
    assert!(!world.write_kinds().contains(&CallKind::PutSet), "the model is left alone");
    tofu.assert_no_changes("2.0.0").await;
}
