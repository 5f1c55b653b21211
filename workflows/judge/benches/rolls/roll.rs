//! One `careful` roll of a semi-synthetic scale set, judged by each rule.

use std::time::Duration;

use fastrand::Rng;
use rollset_judge::{SETTLING, Series, Test, Verdict, WARM_UP, Worse, looks};

use crate::kayenta;
use crate::noise::{Minutes, Offsets, count};

const BAKE: Duration = Duration::from_mins(70);
const MARGIN: f64 = 0.10;

/// What a VM's speed does to the metric, in which higher is worse.
#[derive(Clone, Copy)]
pub enum Metric {
    /// A slow VM looks worse.
    Latency,
    /// A fast VM looks worse, which turns each file's lumps and tails the other way.
    Mirrored,
}

#[derive(Clone, Copy)]
pub struct Scenario<'a> {
    pub offsets: &'a Offsets,
    pub minutes: &'a [Minutes],
    pub metric: Metric,
    pub size: usize,
    /// How much the release adds to the metric: 0.5 is 50%.
    pub regression: f64,
}

/// Which rules halted a roll.
#[derive(Default)]
pub struct Outcome {
    /// The minutes of baking before rollset's verdict.
    pub rollset: Option<usize>,
    pub kayenta: bool,
    pub kayenta_with_margin: bool,
}

struct Instance<'a> {
    offset: f64,
    noise: &'a [f64],
    /// The minute at which it gets the release, if that is in a judged stage.
    upgraded: Option<usize>,
}

impl Scenario<'_> {
    pub fn roll(&self, rng: &mut Rng) -> Outcome {
        let stages = if self.size < 12 { vec![1] } else { vec![1, (self.size / 10).max(3)] };
        let (bake, length) = (minutes(BAKE), minutes(BAKE) * stages.len());
        let source = &self.minutes[rng.usize(..self.minutes.len())];
        let load = stretch(&source.load, length, rng);
        let mut speeds = stretch(&self.offsets.speeds, self.size, rng).to_vec();
        rng.shuffle(&mut speeds);
        let instance = |(index, speed): (usize, f64)| Instance {
            offset: match self.metric {
                Metric::Latency => speed.recip(),
                Metric::Mirrored => speed,
            },
            noise: stretch(&source.noise, length, rng),
            upgraded: stages.iter().position(|&new| index < new).map(|stage| stage * bake),
        };
        let instances: Vec<_> = speeds.into_iter().enumerate().map(instance).collect();

        let judged = BAKE.saturating_sub(WARM_UP + SETTLING);
        let mut outcome = Outcome::default();
        for (stage, &new_count) in stages.iter().enumerate() {
            let start = stage * bake + minutes(WARM_UP);
            let window = |length| -> Vec<_> {
                instances.iter().map(|instance| self.series(instance, load, start, length)).collect()
            };
            outcome.rollset = outcome.rollset.or_else(|| {
                let alarm = looks(judged, stages.len()).into_iter().find(|look| {
                    let window = window(minutes(look.after));
                    let (new, old) = window.split_at(new_count);
                    let test = Test { worse: Worse::Higher, margin: MARGIN, false_alarm: look.false_alarm };
                    match test.judge(new, old) {
                        Verdict::Harm(_) => true,
                        Verdict::NoHarmSeen(_) => false,
                        other => panic!("every instance reports, and the verdict is {other:?}"),
                    }
                });
                alarm.map(|look| start + minutes(look.after + SETTLING))
            });
            // Kayenta's guide asks for 50 points, so its rule gets one look, at the end of the stage.
            if !outcome.kayenta_with_margin {
                let window = window(minutes(judged));
                let (new, old) = window.split_at(new_count);
                if let Some(ratio) = kayenta::significant_ratio(new, old) {
                    outcome.kayenta = true;
                    outcome.kayenta_with_margin = ratio >= 1.0 + MARGIN;
                }
            }
        }
        outcome
    }

    fn series(&self, instance: &Instance, load: &[f64], start: usize, length: usize) -> Series {
        let value = |minute: usize| {
            let age = instance.upgraded.and_then(|upgraded| minute.checked_sub(upgraded));
            let release = age.map_or(1.0, |age| (1.0 + self.regression) * warm_up(age));
            Some(instance.offset * load[minute] * instance.noise[minute] * release)
        };
        Series { values: (start..start + length).map(value).collect() }
    }
}

/// A new instance starts 50% worse, and recovers with a time constant of 5 minutes.
fn warm_up(age: usize) -> f64 {
    1.0 + 0.5 * (-count(age) / 5.0).exp()
}

fn stretch<'a>(values: &'a [f64], length: usize, rng: &mut Rng) -> &'a [f64] {
    &values[rng.usize(..=values.len() - length)..][..length]
}

fn minutes(duration: Duration) -> usize {
    usize::try_from(duration.as_secs() / 60).expect("a bake is short")
}
