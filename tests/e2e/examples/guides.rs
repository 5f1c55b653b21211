//! The guides to a checked roll do what they say. They wait through bakes, so each has a test of its own.

use std::path::Path;

use super::ROOT;
use super::page::Page;
use super::reader::Reader;
use crate::common::World;

pub const PAGES: [&str; 2] = [WEB_TIER, VAULT];
const WEB_TIER: &str = "docs/web-tier.md";
const VAULT: &str = "docs/vault.md";

async fn follow(page: &str) -> World {
    Reader::new().await.follow(&Page::read(&Path::new(ROOT).join(page)).commands()).await
}

/// How many guests have ever run this version of any image.
fn ever_ran(world: &World, version: &str) -> usize {
    let guests = world.azure.check_truth().guests;
    guests.iter().filter(|guest| guest.images.iter().any(|image| image.ends_with(version))).count()
}

#[tokio::test]
async fn the_web_tier_takes_the_good_release_and_one_instance_alone_runs_the_slow_one() {
    let world = follow(WEB_TIER).await;
    assert_eq!(world.versions(), ["1.5.0"; 12]);
    assert_eq!(ever_ran(&world, "1.6.0"), 1);
    assert_eq!(world.history("compared").await.len(), 2, "each stage of the good release is compared");
    assert!(world.each(|instance| instance.extensions.is_empty()).iter().all(|has_none| *has_none));
}

#[tokio::test]
async fn the_vault_cluster_rolls_one_server_at_a_time_between_its_two_scripts() {
    let world = follow(VAULT).await;
    let set = world.truth("vault");
    assert!(
        set.instances.iter().all(|it| it.image.ends_with("1.1.0") && it.serving && it.data_disk_wipes == 0)
    );
    assert!(set.disruptions.iter().all(|call| call.down_after <= 1), "{:#?}", set.disruptions);
    assert_eq!(ever_ran(&world, "1.2.0"), 1);

    let scripts = world.azure.check_truth().executions;
    assert!(
        scripts.iter().all(|it| it.protected_parameters[0].0 == "VAULT_TOKEN" && it.parameters.is_empty())
    );
    // The first five are those of the instances' creation.
    for turn in scripts[5..15].chunks(2) {
        let [before, after] = turn else { unreachable!() };
        assert_eq!(before.vm_id, after.vm_id);
        assert!(before.script.contains("step-down") && before.image.ends_with("1.0.0"), "{before:?}");
        assert!(after.script.contains("autopilot") && after.image.ends_with("1.1.0"), "{after:?}");
    }
}
