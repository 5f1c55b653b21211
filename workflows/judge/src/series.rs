//! Checks that there is enough data, and reduces each instance's minutes to one level.

use crate::stats::{Moments, median};
use crate::verdict::Verdict;

/// The fewest old instances whose spread says enough about how far a good instance can stray.
pub const MIN_OLD: usize = 5;

/// A new instance without a point for this many minutes at the end of the window may have crashed.
const SILENT_MINUTES: usize = 5;

/// One instance's metric.
#[derive(Clone, Debug)]
pub struct Series {
    /// A value for each minute of the judged window, the same minutes for all instances. `None`, NaN and the
    /// infinities all mean that there is no point.
    pub values: Vec<Option<f64>>,
}

impl Series {
    fn at(&self, minute: usize) -> Option<f64> {
        self.values.get(minute).copied().flatten().filter(|value| value.is_finite())
    }

    fn points(&self) -> impl Iterator<Item = f64> + Clone {
        self.values.iter().flatten().copied().filter(|value| value.is_finite())
    }

    /// Two thirds, so that any two instances have at least a third of the window in common.
    fn covers(&self, minutes: usize) -> bool {
        minutes > 0 && self.points().count() * 3 >= minutes * 2
    }

    fn fell_silent(&self, minutes: usize) -> bool {
        (minutes.saturating_sub(SILENT_MINUTES)..minutes).all(|minute| self.at(minute).is_none())
    }
}

/// An instance's mean over the window.
#[derive(Clone, Copy)]
pub(crate) struct Level {
    pub mean: f64,
    /// The standard error of the mean, were the minutes independent.
    pub error: f64,
}

/// The levels of the instances that can be compared, ascending so that their order cannot affect rounding.
pub(crate) struct Levels {
    pub new: Vec<Level>,
    pub old: Vec<Level>,
    /// The largest magnitude of any point. Levels are multiples of it, so that no sum or square overflows.
    pub unit: f64,
}

impl Levels {
    /// Fails with the verdict to give when no comparison is possible.
    pub fn of(new: &[Series], old: &[Series]) -> Result<Self, Verdict> {
        let minutes = new.iter().chain(old).map(|series| series.values.len()).max().unwrap_or(0);
        require_all_new(new, minutes)?;
        let old = reporting_old(old, minutes)?;
        let new: Vec<_> = new.iter().collect();

        let points = new.iter().chain(&old).flat_map(|series| series.points());
        let unit = points.map(f64::abs).fold(f64::MIN_POSITIVE, f64::max);
        let has_gaps = new.iter().chain(&old).any(|series| series.points().count() < minutes);
        // Without gaps the shared load is the same in every mean, and there is nothing to correct.
        let load = if has_gaps { shared_load(&old, minutes, unit) } else { vec![Some(0.0); minutes] };
        let levels = |group: &[&Series]| {
            let mut levels: Vec<_> = group.iter().map(|series| level(series, &load, unit)).collect();
            levels.sort_by(|a, b| a.mean.total_cmp(&b.mean).then(a.error.total_cmp(&b.error)));
            levels
        };
        Ok(Self { new: levels(&new), old: levels(&old), unit })
    }
}

/// Every new instance must report, since the release may be what silenced it.
fn require_all_new(new: &[Series], minutes: usize) -> Result<(), Verdict> {
    let total = new.len();
    let sparse = new.iter().filter(|series| !series.covers(minutes)).count();
    let silent = new.iter().filter(|series| series.fell_silent(minutes)).count();
    let reason = if total == 0 {
        "there are no new instances".to_owned()
    } else if minutes == 0 {
        "the new instances have no points".to_owned()
    } else if sparse > 0 {
        format!("{sparse} of {total} new instances had points for under two thirds of the {minutes} minutes")
    } else if silent > 0 {
        format!("{silent} of {total} new instances had no point in the last {SILENT_MINUTES} minutes")
    } else {
        return Ok(());
    };
    Err(Verdict::NoData(reason))
}

/// The old instances with enough points. A minority of them might not be typical of the set.
fn reporting_old(old: &[Series], minutes: usize) -> Result<Vec<&Series>, Verdict> {
    let total = old.len();
    if total < MIN_OLD {
        return Err(Verdict::TooFewOld { old: total });
    }
    let reporting: Vec<_> = old.iter().filter(|series| series.covers(minutes)).collect();
    let (found, needed) = (reporting.len(), MIN_OLD.max(total.div_ceil(2)));
    if found < needed {
        return Err(Verdict::NoData(format!(
            "{found} of {total} old instances had points for two thirds of the {minutes} minutes, \
             and {needed} are needed"
        )));
    }
    Ok(reporting)
}

/// How far the old instances' median is from its mean, in each minute in which any of them reports.
fn shared_load(old: &[&Series], minutes: usize, unit: f64) -> Vec<Option<f64>> {
    let at = |minute| median(old.iter().filter_map(|series| Some(series.at(minute)? / unit)).collect());
    let medians: Vec<_> = (0..minutes).map(at).collect();
    let usual = Moments::of(medians.iter().flatten().copied()).mean;
    medians.into_iter().map(|median| Some(median? - usual)).collect()
}

/// Corrects for the load in the minutes that the instance missed: missing the quiet ones must not look like harm.
fn level(series: &Series, load: &[Option<f64>], unit: f64) -> Level {
    let pairs = load.iter().enumerate().filter_map(|(minute, load)| series.at(minute).zip(*load));
    let own = Moments::of(pairs.clone().map(|(value, _)| value / unit));
    let size = own.size.max(1.0);
    let bias = pairs.map(|(_, load)| load).sum::<f64>() / size;
    Level { mean: own.mean - bias, error: own.deviation / size.sqrt() }
}
