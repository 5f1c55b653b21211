//! A model of the rule in Kayenta's default judge. It is not that program, and shares no code with it.

use rollset_judge::Series;

use crate::noise::{count, mean};

/// The normal quantile for a two-sided 98% interval.
const Z: f64 = 2.326_347_874;

/// The ratio of the means, if the Mann-Whitney interval for the shift clears zero by a quarter of the shift.
///
/// Kayenta also fails an improvement. Leaving that out spares the model false alarms.
pub fn significant_ratio(new: &[Series], old: &[Series]) -> Option<f64> {
    let (new, old) = (mean_by_minute(new), mean_by_minute(old));
    let mut shifts: Vec<_> = new.iter().flat_map(|new| old.iter().map(move |old| new - old)).collect();
    let (pairs, middle) = (count(shifts.len()), shifts.len() / 2);
    let rank = pairs / 2.0 - Z * (pairs * count(new.len() + old.len() + 1) / 12.0).sqrt();
    let (_, shift, _) = shifts.select_nth_unstable_by(middle, f64::total_cmp);
    let bar = shift.abs() / 4.0;
    // The interval's lower end is the shift of that rank.
    let below = shifts.iter().filter(|&&shift| shift <= bar).count();
    (count(below) < rank).then(|| mean(&new) / mean(&old))
}

fn mean_by_minute(group: &[Series]) -> Vec<f64> {
    let sum = |minute: usize| group.iter().filter_map(|series| series.values[minute]).sum::<f64>();
    (0..group[0].values.len()).map(|minute| sum(minute) / count(group.len())).collect()
}
