//! An image roll of 100 instances by rollset, and by real OpenTofu with the real azurerm provider.
//!
//! A clock that merely ran fast would stretch the provider's waits, which are whole seconds of real time. So the
//! simulator skips each wait that it asks for: the provider is told to come back at once, and Azure's clock
//! jumps by what it would have been told. The provider makes one call at a time, so it meets the Azure that it
//! would have met by waiting. The clock does not move otherwise, so its own work and its calls cost it nothing.

use std::time::Duration;

use rollset_simulator::{Quartiles, Settings};

use crate::figure::{Figure, count};
use crate::support::bench::BenchConfig;
use crate::tofu::Tofu;

const INSTANCES: usize = 100;

pub fn measure() -> Vec<Figure> {
    let recorded = BenchConfig::new(INSTANCES, 0);
    // What the provider does when Azure names no wait.
    let mut prompt = recorded.clone();
    prompt.azure.variation.as_mut().unwrap().polling = Quartiles([10; 5]);

    let mut figures = Vec::new();
    let cases = [
        (recorded.clone(), "recorded waits", Some(1.05)),
        (recorded.where_update_makes_disk(true), "an update makes the disk", Some(0.7)),
        (prompt, "10 s waits", None),
    ];
    for (config, case, target) in cases {
        let (took, calls) = crate::block_on(roll_by_provider(config.azure.clone()));
        let (ours, one_by_one) = (config.roll(), BenchConfig { max_unavailable: 1, ..config }.roll());
        let figure = |measure, value, unit| Figure::new(format!("{case}: {measure}"), value, unit);
        let [faster, slower, share] = [
            figure("speed over the provider's", took.div_duration_f64(ours.took), "times"),
            figure(
                "time over the provider's, one at a time",
                one_by_one.took.div_duration_f64(took),
                "times",
            ),
            figure("ARM calls over the provider's", count(ours.calls.len()) / count(calls), "times"),
        ];
        figures.extend([
            figure("the provider's roll", took.as_secs_f64() / 60.0, "min"),
            figure("rollset's", ours.took.as_secs_f64() / 60.0, "min"),
            figure("rollset's, one at a time", one_by_one.took.as_secs_f64() / 60.0, "min"),
            figure("the provider's ARM calls an instance", count(calls) / count(INSTANCES), "calls"),
            figure("rollset's", count(ours.calls.len()) / count(INSTANCES), "calls"),
        ]);
        figures.extend(match target {
            Some(limit) => [faster.at_least(10.0), slower.at_most(limit), share.at_most(0.5)],
            None => [faster, slower, share],
        });
    }
    figures
}

/// The time from its first call to its last, and their number.
async fn roll_by_provider(settings: Settings) -> (Duration, usize) {
    let tofu = Tofu::start(settings, &format!("instances = {INSTANCES}\noverprovision = false\n")).await;
    let world = &tofu.world;
    world.azure.skip_waits();
    tofu.command(&["apply", "-auto-approve"], "1.0.0").run().await.exits(0);
    world.forget_calls();
    tofu.command(&["apply", "-auto-approve"], "2.0.0").run().await.exits(0);
    assert_eq!(
        (world.versions(), world.reimages()),
        (vec!["2.0.0".to_owned(); INSTANCES], vec![1; INSTANCES])
    );
    let calls = world.calls();
    (calls.last().unwrap().time.duration_since(calls[0].time).unsigned_abs(), calls.len())
}
