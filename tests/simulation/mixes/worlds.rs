//! The Azure, the workers and the set that a seed begins with.

use std::time::Duration;

use fastrand::Rng;
use rollset_simulator::{FlexibleReimage, Noise, ProtectedInstances, RateLimits, Settings, Unconfirmed};
use serde_json::json;

use crate::set::{self, Health, Kind, Set};
use crate::world::Setup;

pub fn pick<T: Copy>(random: &mut Rng, options: &[T]) -> T {
    options[random.usize(..options.len())]
}

pub fn any_azure(seed: u64, random: &mut Rng) -> Settings {
    let unconfirmed = Unconfirmed {
        upgrade_swaps_disk: random.bool(),
        reimage_renames_disk: random.bool(),
        reimage_resolves_latest: random.bool(),
        reimage_starts_stopped: random.bool(),
        latest_after_revert: random.bool(),
        gallery_exact_version: random.bool(),
        activity_moves_etag: random.bool(),
        upgrade_renews_profile_tag: random.bool(),
        failed_instance_fails_write: random.bool(),
        edit_renews_uniform_profile_time: random.bool(),
        probe_is_silent_after_boot: random.bool(),
        ephemeral_disk_keeps_image: random.bool(),
        partial_storage_patch_harms: random.bool(),
        vm_reimage_needs_os_profile: random.bool(),
        plan_must_match_image: random.bool(),
        health_lingers: random.bool().then_some(Duration::from_secs(20)),
        protected: pick(
            random,
            &[ProtectedInstances::Skip, ProtectedInstances::Refuse, ProtectedInstances::Proceed],
        ),
        flexible_reimage: pick(
            random,
            &[FlexibleReimage::SetOrVm, FlexibleReimage::SetOrVm, FlexibleReimage::VmOnly],
        ),
        succeeded_while_replicating: seed.is_multiple_of(2),
        flexible_delete_lowers_capacity: !seed.is_multiple_of(3),
    };
    Settings {
        seed,
        unconfirmed,
        noise: if random.u8(..3) == 0 { Noise::ALL } else { Noise::default() },
        page_size: pick(random, &[1, 2, 50, 50, 50]),
        empty_pages: random.u8(..8) == 0,
        reuse_instance_ids: random.bool(),
        rate_limits: pick(random, &[RateLimits::Reported, RateLimits::Enforced]),
        ..Settings::recorded()
    }
}

pub fn any_setup(azure: Settings, random: &mut Rng) -> Setup {
    Setup { azure, workers: random.usize(1..=4), knows_the_dead: random.u8(..3) == 0, ..Setup::default() }
}

pub fn any_set(random: &mut Rng) -> Set {
    let upgrade_mode =
        pick(random, &["Manual", "Manual", "Manual", "Manual", "Manual", "Manual", "Rolling", "Automatic"]);
    let kind = pick(random, &Kind::BOTH);
    let third = if kind == Kind::Uniform { Health::Probe } else { Health::Rich };
    let sources = [Health::Binary, Health::Rich, third, Health::None];
    let health = pick(random, if upgrade_mode == "Rolling" { &sources[..3] } else { &sources });
    let mut arguments = json!({});
    if random.u8(..5) == 0 {
        arguments["os_disk"] = set::ephemeral_disk();
    }
    if random.u8(..4) == 0 {
        arguments["data_disk"] = json!([set::data_disk(0)]);
    }
    if kind == Kind::Uniform && random.u8(..4) == 0 {
        arguments["scale_in"] = json!({ "rule": "OldestVM" });
    }
    if health != Health::None && random.u8(..6) == 0 {
        arguments["automatic_instance_repair"] = json!({ "enabled": true });
    }
    Set {
        upgrade_mode,
        health,
        arguments,
        zones: if random.u8(..3) == 0 { vec![1, 2] } else { Vec::new() },
        script: (random.u8(..3) == 0).then_some(0),
        password_in_vault: random.u8(..4) == 0,
        image: (random.u8(..10) > 0).then_some(0),
        ..Set::new(kind, pick(random, &[0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 5]))
    }
}

/// Only rollset's own rollout takes checks.
pub fn for_checks(mut set: Set, random: &mut Rng) -> Set {
    set.upgrade_mode = "Manual";
    if random.u8(..3) == 0 {
        set.health = pick(random, &[Health::LoadBalancer, Health::Gateway]);
        set.arguments.as_object_mut().unwrap().remove("automatic_instance_repair");
    }
    if random.bool() {
        set.arguments["boot_diagnostics"] = json!({});
    }
    set
}
