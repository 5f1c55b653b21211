//! What a look concludes, and how that is told to an operator.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

/// The outcome of one look at one metric.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// Too few points on a new instance, or on so many old ones that nothing can be said. Never a pass. The text
    /// says which.
    NoData(String),
    /// There is data, but fewer than [`MIN_OLD`](crate::MIN_OLD) old instances exist.
    TooFewOld {
        /// How many exist.
        old: usize,
    },
    /// Any change for the worse could be within the margin.
    NoHarmSeen(Evidence),
    /// The new instances are worse by more than the margin and chance together explain.
    Harm(Evidence),
}

/// The figures behind a verdict. Every one is finite.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// How many new instances were compared.
    pub new_count: usize,
    /// How many old instances had enough points to be compared.
    pub old_count: usize,
    /// The new instances' typical level, in the metric's unit.
    pub new_value: f64,
    /// The old instances' typical level, in the metric's unit.
    pub old_value: f64,
    /// The relative change of new against old, in the metric's own direction: +0.5 is 50% higher. A change from 0
    /// is given as about 1,000.
    pub change: f64,
    /// The lower end of the interval for `change`.
    pub low: f64,
    /// The upper end of the interval for `change`.
    pub high: f64,
    /// How large a harm could have been missed, as a positive share: the interval's worse end, or the margin if
    /// that is more.
    pub could_miss: f64,
}

impl Display for Evidence {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let instances = if self.new_count == 1 { "instance" } else { "instances" };
        let (new, old) = (Rounded(self.new_value), Rounded(self.old_value));
        let Self { new_count, old_count, .. } = self;
        write!(
            f,
            "The typical level is {new} on {new_count} new {instances} and {old} on {old_count} old ones"
        )?;
        // A percentage of nothing would mislead.
        if self.old_value != 0.0 {
            let [change, low, high] = [self.change, self.low, self.high].map(Percent);
            write!(f, ", a change of {change} (between {low} and {high})")?;
        }
        f.write_str(".")
    }
}

/// At least three significant digits, whatever the metric's unit.
struct Rounded(f64);

impl Display for Rounded {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let value = self.0;
        match value.abs() {
            0.0 => f.write_str("0"),
            1e-4..1e12 => {
                let bounds = [100.0, 10.0, 1.0, 0.1, 0.01, 0.001];
                let decimals = bounds.iter().filter(|&&bound| value.abs() < bound).count();
                write!(f, "{value:.decimals$}")
            }
            _ => write!(f, "{value:.2e}"),
        }
    }
}

struct Percent(f64);

impl Display for Percent {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0.abs() {
            ..0.005 => f.write_str("0%"),
            0.005..1e4 => write!(f, "{:+.0}%", self.0 * 100.0),
            _ => write!(f, "{:+.1e}%", (self.0 * 100.0).clamp(f64::MIN, f64::MAX)),
        }
    }
}
