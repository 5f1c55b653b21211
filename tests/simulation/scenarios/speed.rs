//! Guards the figures of `docs/performance.md` that are counts or virtual time, and so are the same on any machine.

use rollset_simulator::CallKind;

use crate::set::Kind;
use crate::support::bench::{BenchConfig, ManyRolls};

#[test]
fn a_hundred_instances_roll_close_to_the_bound_with_few_calls_and_request_units() {
    let config = BenchConfig::new(100, 0);
    let result = config.roll();
    let ratio = result.took.div_duration_f64(config.bound());
    assert!((1.0..=1.1).contains(&ratio) && result.took < config.in_lock_step(), "{ratio}");
    assert!(result.calls.len() <= 400, "{} calls", result.calls.len());
    assert!(result.calls.iter().all(|call| call.status != Some(429)));
    let units = result.request_units();
    println!("{ratio:.3} times the bound, in {} calls and {units:?}", result.calls.len());
    assert!(units.by_emulator <= 5000.0 && units.total() <= 5500.0);
    assert!(result.store_trace.sizes().all(|size| size < 128 << 10));
}

/// The bucket holds 30 pages and gains 10 a minute. A listing that is refused halfway starts again.
#[test]
fn a_set_whose_listing_takes_most_of_its_allowance_is_rolled_all_the_same() {
    let mut config = BenchConfig::new(20, 0);
    config.azure.page_size = 1;
    let calls = config.roll().calls;
    let refused =
        calls.iter().filter(|call| call.kind == CallKind::ListInstances && call.status == Some(429));
    assert!(refused.count() <= 1);
}

/// At five instances a page, 100 are listed as seldom as 1,000 are at 50.
#[test]
fn a_set_with_a_long_listing_rolls_close_to_the_bound_too() {
    for makes_disk in [false, true] {
        let mut config = BenchConfig::new(100, 0).where_update_makes_disk(makes_disk);
        config.azure.page_size = 5;
        let result = config.roll();
        let ratio = result.took.div_duration_f64(config.bound());
        assert!((1.0..=1.25).contains(&ratio), "{ratio}");
        assert!(result.calls.iter().all(|call| call.status != Some(429)));
    }
}

#[test]
fn two_hundred_separate_requests_draw_no_429_and_leave_a_reserve_in_computes_buckets() {
    let ManyRolls { took, refused, faults } = BenchConfig::new(1, 0).roll_many(200);
    assert!(refused == 0 && faults.early_calls == 0 && took.as_secs() < 400, "{refused} in {took:?}");
    // Of the published 1,080 listings, and 2,400 reads of a set.
    assert!(faults.lowest_levels["HighCostGetVMScaleSetSubscriptionMaximum"] >= 200, "{faults:?}");
    assert!(faults.lowest_levels["GetVMScaleSetSubscriptionMaximum"] >= 600, "{faults:?}");
}

#[test]
fn with_a_surge_no_fewer_serve_than_at_the_start() {
    let config = BenchConfig::new(10, 0);
    assert_eq!([Kind::Uniform, Kind::Flexible].map(|kind| config.surge(kind).1), [10, 10]);
}
