//! The test: Student's t on one level for each instance.

use crate::series::{Level, Levels, Series};
use crate::stats::{Moments, critical_t};
use crate::verdict::{Evidence, Verdict};

/// The least spread between instances that the test assumes, as a share of their level. Machines of one size come
/// in a few distinct speeds, so a handful that agree closely do not show that the next one will.
const MIN_SPREAD: f64 = 0.03;

/// How far one new instance may stray from the next before the excess counts: a factor of 2, on the log scale.
/// A few VMs in a thousand run at half speed whatever their release, and one of them must not halt a roll.
const STRAY: f64 = std::f64::consts::LN_2;

/// A level under this share of the larger group's counts as near zero. It keeps a change from 0 finite.
const NEAR_ZERO: f64 = 1e-3;

/// Stands in for the data's scale when every level is 0.
const TINY: f64 = 1e-100;

/// The direction in which a metric shows harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Worse {
    /// As for latency or errors.
    Higher,
    /// As for throughput or free memory.
    Lower,
}

/// One look at one metric.
#[derive(Clone, Copy, Debug)]
pub struct Test {
    /// The direction of harm.
    pub worse: Worse,
    /// The change that is tolerated, however certain it is: 0.10 is 10%.
    pub margin: f64,
    /// This look's share of the false-alarm budget, from [`looks`](crate::looks).
    pub false_alarm: f64,
}

impl Test {
    /// Finds harm if the whole interval for the change lies beyond the margin, on the worse side.
    pub fn judge(&self, new: &[Series], old: &[Series]) -> Verdict {
        let levels = match Levels::of(new, old) {
            Ok(levels) => levels,
            Err(verdict) => return verdict,
        };
        let Estimate { new, old, change, low, high } = Estimate::of(&levels, self.false_alarm);
        let (least, most) = match self.worse {
            Worse::Higher => (low, high),
            Worse::Lower => (-high, -low),
        };
        let margin = self.margin.max(0.0);
        let evidence = Evidence {
            new_count: levels.new.len(),
            old_count: levels.old.len(),
            new_value: finite(new * levels.unit),
            old_value: finite(old * levels.unit),
            change,
            low,
            high,
            could_miss: finite(most.max(margin)),
        };
        if least > margin { Verdict::Harm(evidence) } else { Verdict::NoHarmSeen(evidence) }
    }
}

/// Each group's typical level, and the relative change with its interval.
struct Estimate {
    new: f64,
    old: f64,
    change: f64,
    low: f64,
    high: f64,
}

impl Estimate {
    fn of(levels: &Levels, false_alarm: f64) -> Self {
        let linear = |group: &[Level]| Moments::of(group.iter().map(|level| level.mean));
        let (new_linear, old_linear) = (linear(&levels.new), linear(&levels.old));
        let near_zero = (NEAR_ZERO * new_linear.mean.abs().max(old_linear.mean.abs())).max(TINY);
        // Levels that are within the old instances' spread of 0 have no meaningful ratio.
        let scale = LogScale { floor: old_linear.deviation.max(near_zero) };
        let new_logs = Moments::of(discount_strays(scale.logs(&levels.new)).iter().copied());
        let old_logs = Moments::of(scale.logs(&levels.old).iter().copied());
        let (new, old) = (scale.level(new_logs.mean), scale.level(old_logs.mean));

        // The spread is the old instances' alone: a release that harms only some new ones must not widen it.
        let critical = critical_t(false_alarm, old_logs.size - 1.0);
        let spread = old_logs.deviation.max(MIN_SPREAD);
        let between = critical * spread * (1.0 / new_logs.size + 1.0 / old_logs.size).sqrt();

        // One stray error is infinitely more than none, so a change must also stand out from the new instances'
        // own minutes. Their error is that of the arithmetic mean, and shrinks with it to the typical level.
        let error = levels.new.iter().map(|level| level.error.powi(2)).sum::<f64>().sqrt() / new_linear.size;
        let within = critical * error * (new / new_linear.mean).abs().min(1.0);

        let relative = |level: f64| finite((level - old) / old.abs().max(near_zero));
        Self {
            new,
            old,
            change: relative(new),
            low: relative(scale.level(new_logs.mean - between).min(new - within)),
            high: relative(scale.level(new_logs.mean + between).max(new + within)),
        }
    }
}

/// Moves the lowest and the highest of three or more ascending logs towards their neighbours, by at most `STRAY`.
fn discount_strays(mut logs: Vec<f64>) -> Vec<f64> {
    if let [lowest, next, _, ..] = &mut logs[..] {
        *lowest = next.min(*lowest + STRAY);
    }
    if let [.., _, next, highest] = &mut logs[..] {
        *highest = next.max(*highest - STRAY);
    }
    logs
}

/// The inverse hyperbolic sine: logarithmic far from 0, linear within `floor` of it, and defined below it.
struct LogScale {
    floor: f64,
}

impl LogScale {
    fn logs(&self, group: &[Level]) -> Vec<f64> {
        group.iter().map(|level| (level.mean / self.floor).asinh()).collect()
    }

    fn level(&self, log: f64) -> f64 {
        log.sinh() * self.floor
    }
}

/// Evidence is checkpointed as JSON, which has no infinity.
fn finite(value: f64) -> f64 {
    value.clamp(f64::MIN, f64::MAX)
}
