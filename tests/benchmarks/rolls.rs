//! rollset against ideal rollers, and what it costs the store. All of it is virtual time or a count.

use std::time::Duration;

use crate::figure::{Figure, count};
use crate::seeds;
use crate::support::bench::BenchConfig;

/// The sizes of set and of page. How many instances Azure puts on a page of a list is unconfirmed.
const SHAPES: [(usize, usize); 3] = [(100, 50), (1000, 1000), (1000, 50)];

fn config((instances, page_size): (usize, usize), seed: u64) -> BenchConfig {
    let mut config = BenchConfig::new(instances, seed);
    config.azure.page_size = page_size;
    config
}

fn name((instances, page_size): (usize, usize)) -> String {
    format!("{instances} instances, {page_size} a page")
}

/// Adds up two times over as many seeds as make 1,000 instances.
fn totals(shape: (usize, usize), times: impl Fn(BenchConfig) -> [Duration; 2] + Sync) -> [Duration; 2] {
    let each = seeds::each(0..(1000 / shape.0) as u64, |seed| times(config(shape, seed)));
    [0, 1].map(|which| each.iter().map(|times| times[which]).sum())
}

pub fn against_the_bound() -> Vec<Figure> {
    let figure = |shape| {
        let [ours, bound] = totals(shape, |config| [config.roll().took, config.bound()]);
        let measure = format!("roll time over the bound, {}", name(shape));
        Figure::new(measure, ours.div_duration_f64(bound), "times").at_most(1.15)
    };
    SHAPES.map(figure).into()
}

pub fn against_lock_step() -> Vec<Figure> {
    let faster = |canary, words| {
        let [ours, theirs] = totals(SHAPES[0], |config| {
            let config = BenchConfig { canary, ..config };
            [config.roll().took, config.in_lock_step()]
        });
        Figure::new(format!("speed over lock-step batches, {words}"), theirs.div_duration_f64(ours), "times")
    };
    vec![faster(0, "neither with a canary").at_least(1.2), faster(1, "both with one canary").at_least(1.2)]
}

pub fn in_the_store() -> Vec<Figure> {
    let mut figures = Vec::new();
    let mut limit = 50.0_f64;
    for shape in SHAPES {
        let result = config(shape, 0).roll();
        let charge = result.request_units();
        let [units, in_full] = [charge.by_emulator, charge.total()].map(|units| units / count(shape.0));
        let largest = count(result.store_trace.sizes().max().unwrap()) / 1024.0;
        figures.extend([
            Figure::new(format!("request units an instance, {}", name(shape)), units, "RU").at_most(limit),
            Figure::new("the same, with batches charged by size", in_full, "RU"),
            Figure::new("largest document", largest, "KB").at_most(256.0),
        ]);
        if shape == SHAPES[0] {
            limit = limit.min(units.floor());
        }
    }
    figures
}
