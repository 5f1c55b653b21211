//! The guides do what they say, by the simulator's ground truth.

use std::path::Path;

use super::ROOT;
use super::page::Page;
use super::reader::Reader;
use crate::common::World;

pub const PAGES: [&str; 4] = [WEB_TIER, VAULT, PATCHING, TERRAFORM];
const PATCHING: &str = "docs/patching.md";
const TERRAFORM: &str = "docs/terraform.md";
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

#[tokio::test]
async fn monthly_patching_reaches_every_set_and_production_is_rolled_once() {
    let world = follow(PATCHING).await;
    let sets: Vec<_> =
        world.sets().into_iter().filter(|set| set.id.to_lowercase().contains("/apps-")).collect();
    assert_eq!(sets.len(), 6);
    for set in sets {
        let version = if set.id.ends_with("/web") { "1.5.0" } else { "3.2.0" };
        assert!(set.instances.iter().all(|it| it.image.ends_with(version) && it.serving), "{set:#?}");
        let is_dev = set.id.to_lowercase().contains("/apps-dev/");
        assert_eq!(set.instances.iter().all(|it| it.reimages == 1), !is_dev, "{set:#?}");
    }
}

#[tokio::test]
async fn what_terraform_writes_is_rolled_and_rolled_back_one_instance_at_a_time() {
    let world = follow(TERRAFORM).await;
    let set = world.truth("shop");
    assert_eq!(ever_ran(&world, "1.4.0"), 3);
    assert!(set.instances.iter().all(|it| it.image.ends_with("1.5.0") && it.reimages == 3), "{set:#?}");
    assert!(set.disruptions.iter().all(|call| call.down_after <= 1), "{:#?}", set.disruptions);
}
