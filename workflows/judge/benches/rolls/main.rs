//! The benchmark of `docs/compare.md`: false alarms and detection over whole rolls.
//!
//! `cargo bench -p rollset-judge` prints the published tables. When changing the test, add `-- tuning`, which uses
//! other data and seeds, so that the published figures are not fitted.

mod kayenta;
mod noise;
mod roll;

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use fastrand::Rng;

use crate::noise::{Minutes, Offsets, Part, count};
use crate::roll::{Metric, Outcome, Scenario};

const SIZES: [usize; 4] = [10, 20, 50, 100];
const GOOD_ROLLS: usize = 10_000;
const BAD_ROLLS: usize = 2_000;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), String> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    // `cargo test --all-targets` starts this program too, without the flag.
    if !arguments.iter().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let part =
        if arguments.iter().any(|argument| argument == "tuning") { Part::Tuning } else { Part::Reporting };
    let reference = env::var_os("ROLLSET_REFERENCE_DIR").ok_or(
        "set ROLLSET_REFERENCE_DIR to the folder that holds noise/, which docs/compare.md describes",
    )?;
    let folder = PathBuf::from(reference).join("noise");
    let bench =
        Bench { part, files: Offsets::read_all(&folder, part)?, minutes: Minutes::read_all(&folder, part)? };

    println!("{part:?} part. Figures are percentages of rolls.");
    bench.false_alarms("False alarms", Metric::Latency, &SIZES);
    bench.detection();
    bench.false_alarms("False alarms with mirrored offsets", Metric::Mirrored, &SIZES[..2]);
    Ok(())
}

struct Bench {
    part: Part,
    files: Vec<Offsets>,
    minutes: Vec<Minutes>,
}

impl Bench {
    fn false_alarms(&self, title: &str, metric: Metric, sizes: &[usize]) {
        println!("\n{title}, in {GOOD_ROLLS} good rolls a row\n");
        println!("| Offsets | Spread | Set size | rollset (95% interval) | Kayenta's rule | With a margin |");
        println!("| --- | --- | --- | --- | --- | --- |");
        for offsets in &self.files {
            for &size in sizes {
                let scenario = Scenario { offsets, minutes: &self.minutes, metric, size, regression: 0.0 };
                let outcomes = self.rolls(scenario, GOOD_ROLLS);
                let [ours, plain, margin] = halted(&outcomes);
                let [low, high] = wilson(ours / 100.0, count(GOOD_ROLLS)).map(|end| end * 100.0);
                println!(
                    "| {} | {:.1} | {size} | {ours:.2} ({low:.2} to {high:.2}) | {plain:.1} | {margin:.2} |",
                    offsets.name,
                    offsets.spread() * 100.0
                );
            }
        }
    }

    fn detection(&self) {
        println!(
            "\nCaught, in {BAD_ROLLS} rolls a cell: rollset (median minutes) / Kayenta's rule / with a margin\n"
        );
        println!("| Offsets | Set size | +20% | +50% | +100% |");
        println!("| --- | --- | --- | --- | --- |");
        for offsets in &self.files {
            for size in SIZES {
                let cells = [0.2, 0.5, 1.0].map(|regression| {
                    let (minutes, metric) = (&self.minutes, Metric::Latency);
                    let outcomes =
                        self.rolls(Scenario { offsets, minutes, metric, size, regression }, BAD_ROLLS);
                    let [ours, plain, margin] = halted(&outcomes);
                    let mut times: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.rollset).collect();
                    times.sort_unstable();
                    let median = times.get(times.len() / 2).map_or("none".to_owned(), usize::to_string);
                    format!("{ours:.1} ({median}) / {plain:.1} / {margin:.1}")
                });
                println!("| {} | {size} | {} |", offsets.name, cells.join(" | "));
            }
        }
    }

    fn rolls(&self, scenario: Scenario, rolls: usize) -> Vec<Outcome> {
        let mut rng = Rng::with_seed(match self.part {
            Part::Tuning => 1,
            Part::Reporting => 2,
        });
        (0..rolls).map(|_| scenario.roll(&mut rng)).collect()
    }
}

/// The percentage of rolls halted by rollset, by Kayenta's rule, and by that rule with a margin.
fn halted(outcomes: &[Outcome]) -> [f64; 3] {
    let rules: [fn(&&Outcome) -> bool; 3] =
        [|roll| roll.rollset.is_some(), |roll| roll.kayenta, |roll| roll.kayenta_with_margin];
    rules.map(|rule| 100.0 * count(outcomes.iter().filter(rule).count()) / count(outcomes.len()))
}

/// Wilson's 95% interval for a proportion.
fn wilson(share: f64, trials: f64) -> [f64; 2] {
    let weight = 1.96_f64.powi(2) / trials;
    let half = (weight * share * (1.0 - share) + weight * weight / 4.0).sqrt();
    [-half, half].map(|half| ((share + weight / 2.0 + half) / (1.0 + weight)).max(0.0))
}
