//! rollset against ideal rollers, and what it costs the store. All of it is virtual time or a count.

use std::time::Duration;

use crate::figure::{Figure, count};
use crate::seeds;
use crate::set::Kind;
use crate::support::bench::{BenchConfig, ManyRolls};

/// Whether an update makes the new disk, which is unconfirmed, and what that means for an instance.
const RESTARTS: [(bool, &str); 2] = [(false, "update and reimage"), (true, "update alone")];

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
    let figure = |(shape, (makes_disk, restarts)): ((usize, usize), _)| {
        let [ours, bound] = totals(shape, |config| {
            let config = config.where_update_makes_disk(makes_disk);
            [config.roll().took, config.bound()]
        });
        let measure = format!("roll time over the bound, {}, {restarts}", name(shape));
        Figure::new(measure, ours.div_duration_f64(bound), "times").at_most(if shape.0 == 100 {
            1.05
        } else {
            1.2
        })
    };
    SHAPES.into_iter().flat_map(|shape| RESTARTS.map(|restarts| (shape, restarts))).map(figure).collect()
}

pub fn of_many_sets() -> Vec<Figure> {
    // Each limit is 1.25 times what the same took with no limiter.
    let figures = |(instances, limit)| {
        let ManyRolls { took, refused, .. } = BenchConfig::new(instances, 0).roll_many(200);
        let measure = format!("200 separate requests for sets of {instances}: answers of 429");
        [
            Figure::new(measure, count(refused), "calls").at_most(0.0),
            Figure::new("until the last has ended", took.as_secs_f64(), "s").at_most(limit),
        ]
    };
    [(1, 885.0), (3, 1465.0)].into_iter().flat_map(figures).collect()
}

pub fn with_surge() -> Vec<Figure> {
    let figures = |(kind, instances): (Kind, usize)| {
        let config = BenchConfig { max_unavailable: instances.div_ceil(5), ..BenchConfig::new(instances, 0) };
        let each = seeds::each(0..5, |seed| {
            let mut config = config.clone().where_update_makes_disk(seed % 2 == 1);
            config.azure.seed = seed;
            config.surge(kind)
        });
        let (slowest, fewest) = (each.iter().map(|it| it.0).max(), each.iter().map(|it| it.1).min());
        let measure = format!("fewest serving of {instances}, {kind:?}, with a surge of 20%");
        [
            Figure::new(measure, count(fewest.unwrap()), "instances").at_least(count(instances)),
            Figure::new("the slowest roll", slowest.unwrap().as_secs_f64() / 60.0, "min"),
        ]
    };
    let shapes = [Kind::Uniform, Kind::Flexible].into_iter().flat_map(|kind| [(kind, 2), (kind, 100)]);
    shapes.flat_map(figures).collect()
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
            Figure::new("ARM calls an instance", count(result.calls.len()) / count(shape.0), "calls"),
            Figure::new("largest document", largest, "KB").at_most(256.0),
        ]);
        if shape == SHAPES[0] {
            limit = limit.min(units.floor());
        }
    }
    figures
}
