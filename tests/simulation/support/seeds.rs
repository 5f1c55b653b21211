//! Running many cases, and saying how to run a failed one again.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// More failures than this are one fault told over and over.
const MAX_FAILURES: usize = 20;

/// Whether one seed has been asked for, which is then told in full.
pub static IS_ONE: LazyLock<bool> = LazyLock::new(|| setting("ROLLSET_SIM_SEED").is_some());

thread_local! {
    /// The test and seed that a thread of [`each`] is running.
    static CASE: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// The name of the running test, and the seed if it has several.
pub fn case() -> String {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("unnamed").replace("::", "-");
    CASE.with_borrow(|case| case.clone().unwrap_or(test))
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// `ROLLSET_SIM_SEED` alone, or else `ROLLSET_SIM_SEEDS` or `usual` seeds from `ROLLSET_SIM_FIRST_SEED`.
pub fn chosen(usual: u64) -> Range<u64> {
    let first = setting("ROLLSET_SIM_FIRST_SEED").unwrap_or(0);
    match setting("ROLLSET_SIM_SEED") {
        Some(seed) => seed..seed + 1,
        None => first..first + setting("ROLLSET_SIM_SEEDS").unwrap_or(usual),
    }
}

/// Runs every seed, and adds up and prints what each has counted.
pub fn total(seeds: Range<u64>, run: impl Fn(u64) -> BTreeMap<String, u32> + Sync) -> BTreeMap<String, u64> {
    let mut total = BTreeMap::new();
    for (what, count) in each(seeds.clone(), run).into_iter().flatten() {
        *total.entry(what).or_default() += u64::from(count);
    }
    println!("seeds {seeds:?}: {total:#?}");
    total
}

/// Runs every seed, on every core. Each world stays on one thread, so this costs no determinism.
pub fn each<T: Send>(seeds: Range<u64>, run: impl Fn(u64) -> T + Sync) -> Vec<T> {
    let seeds: Vec<_> = seeds.collect();
    let (next, failures) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let test = case();
    let work = || {
        let mut results = Vec::new();
        while let Some(&seed) = seeds.get(next.fetch_add(1, Ordering::Relaxed))
            && failures.load(Ordering::Relaxed) < MAX_FAILURES
        {
            CASE.set(Some(format!("{test}.{seed}")));
            let result = catch_unwind(AssertUnwindSafe(|| run(seed)));
            if result.is_err() {
                failures.fetch_add(1, Ordering::Relaxed);
                eprintln!("that was seed {seed}");
            }
            results.push(
                result.map_err(|panic| (seed, panic.downcast_ref::<String>().cloned().unwrap_or_default())),
            );
        }
        results
    };
    let results: Vec<_> = std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let mut failed: Vec<_> = results.iter().filter_map(|result| result.as_ref().err()).collect();
    failed.sort();
    let told =
        failed.iter().map(|(seed, why)| format!("seed {seed}: {}", why.lines().next().unwrap_or_default()));
    let told = told.collect::<Vec<_>>().join("\n");
    assert!(
        failed.is_empty(),
        "of {} tried, these failed; run one with ROLLSET_SIM_SEED:\n{told}",
        results.len()
    );
    results.into_iter().flatten().collect()
}
