//! Three real handlers roll a fleet again and again, while they are killed and frozen at random.
//!
//! ```sh
//! cargo test --release --test soak -- --ignored --nocapture
//! ```
//!
//! `ROLLSET_SOAK_SECONDS` shortens or lengthens it, and `ROLLSET_SOAK_SEED` chooses other strikes.

#![cfg(unix)]
#![allow(clippy::unwrap_used, reason = "a helper that panics fails its test, as it should")]

#[path = "../common/mod.rs"]
mod common;

mod faults;
mod fleet;
mod report;

use std::time::Duration;

use rollset_simulator::{Outcome, Settings};

use crate::common::until;
use crate::faults::FaultPlan;
use crate::fleet::{Fleet, INSTANCES, Pace};
use crate::report::{Harm, Report};

/// Azure's recorded durations and rollset's default deadlines, all ten times as fast.
fn tenfold() -> Pace {
    let secs = Duration::from_secs;
    Pace { azure: Settings::recorded().at_speed(10.0), poll: secs(1), claim: secs(9), sweep: secs(6) }
}

fn quick() -> Pace {
    let (poll, secs) = (Duration::from_millis(100), Duration::from_secs);
    Pace { azure: Settings::quick().at_speed(8.0), poll, claim: secs(3), sweep: secs(1) }
}

async fn soak(sets: usize, pace: Pace, plan: FaultPlan) -> Report {
    let mut fleet = Fleet::create(sets, pace).await;
    let host = fleet.host();
    let strikes = tokio::select! {
        strikes = plan.inject(&host) => strikes,
        never = fleet.keep_rolling() => match never {},
    };
    let cut = host.invocations().iter().filter(|it| it.outcome == Outcome::Disconnected).count();
    let endings = fleet.endings(Duration::from_mins(2)).await;
    let report = Report::of(&fleet, &endings, &strikes, cut);
    println!("{report}");
    if report.harm != Harm::default() {
        let log = concat!(env!("CARGO_TARGET_TMPDIR"), "/soak.log");
        std::fs::write(log, host.output()).unwrap();
        panic!("{:#?}\nThe handlers' output is in {log}", report.harm);
    }
    report
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes over ten minutes, and needs a release build"]
async fn two_hundred_sets_come_to_no_harm_in_ten_minutes_of_strikes() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let plan = FaultPlan {
        seed: number("ROLLSET_SOAK_SEED").unwrap_or(1),
        length: Duration::from_secs(number("ROLLSET_SOAK_SECONDS").unwrap_or(600)),
        gap_ms: 2000..4000,
        freeze_ms: 1000..15_000,
    };
    let report = soak(200, tenfold(), plan).await;
    assert!(report.quietest_writes > 0, "for a while there was no work to strike at");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_few_sets_come_to_no_harm_in_a_few_strikes() {
    let plan = FaultPlan { seed: 1, length: Duration::from_secs(3), gap_ms: 200..600, freeze_ms: 100..600 };
    assert!(soak(3, quick(), plan).await.runs >= 3);
}

/// Each set is asked for the same change as in the soak, in a way that does one kind of harm.
#[tokio::test(flavor = "multi_thread")]
async fn each_kind_of_harm_is_counted() {
    let mut fleet = Fleet::create(5, quick()).await;
    fleet.ask(0, |request| request.with("request_id", "some other run"));
    fleet.ask(1, |request| request.with("rollout.max_disruption", "none"));
    fleet.ask(2, |request| request.with("rollout.mode", "model_only"));
    fleet.ask(3, |request| request.with("rollout.max_unavailable", "100%").with("rollout.canary", 0));
    fleet.world.send("one more", fleet::request(4, 7));
    fleet.world.drain().await;
    fleet.ask(4, |request| request);
    let ended = async || fleet.world.history("ended").await.len() == 5 + 6;
    until("every run to end", ended).await;

    let harm = Report::of(&fleet, &fleet.endings(Duration::ZERO).await, &[], 0).harm;
    assert_eq!(harm, Harm { lost: 1, unsuccessful: 1, missed: INSTANCES, repeated: INSTANCES, breaches: 1 });
}
