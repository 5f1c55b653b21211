//! Guards the figures of `docs/performance.md` that are counts or virtual time, and so are the same on any machine.

use rollset_simulator::CallKind;

use crate::support::bench::BenchConfig;

#[test]
fn a_hundred_instances_roll_close_to_the_bound_with_few_calls_and_request_units() {
    let config = BenchConfig::new(100, 0);
    let result = config.roll();
    let ratio = result.took.div_duration_f64(config.bound());
    assert!((1.0..=1.15).contains(&ratio) && result.took < config.in_lock_step(), "{ratio}");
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
