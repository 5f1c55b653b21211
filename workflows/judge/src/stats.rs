//! Arithmetic on samples.

use statrs::distribution::{ContinuousCDF, StudentsT};

#[expect(clippy::cast_precision_loss, reason = "counts of instances and minutes are far below 2^53")]
pub(crate) fn count(items: usize) -> f64 {
    items as f64
}

/// The size, mean and standard deviation of a sample. What too small a sample leaves undefined is 0.
#[derive(Clone, Copy)]
pub(crate) struct Moments {
    pub size: f64,
    pub mean: f64,
    pub deviation: f64,
}

impl Moments {
    pub fn of(sample: impl Iterator<Item = f64> + Clone) -> Self {
        let (size, sum) = sample.clone().fold((0.0, 0.0), |(size, sum), value| (size + 1.0, sum + value));
        let mean = sum / f64::max(size, 1.0);
        let squares: f64 = sample.map(|value| (value - mean).powi(2)).sum();
        Self { size, mean, deviation: (squares / f64::max(size - 1.0, 1.0)).sqrt() }
    }
}

pub(crate) fn median(mut sample: Vec<f64>) -> Option<f64> {
    sample.sort_unstable_by(f64::total_cmp);
    let upper = *sample.get(sample.len() / 2)?;
    Some(upper.midpoint(sample[(sample.len() - 1) / 2]))
}

/// The value that Student's t exceeds with probability `tail`.
pub(crate) fn critical_t(tail: f64, freedom: f64) -> f64 {
    // The quantile is infinite at 0 and negative past a half. Unlike `clamp`, `max` also replaces a NaN.
    let tail = f64::min(tail.max(1e-9), 0.4);
    let distribution = StudentsT::new(0.0, 1.0, freedom.max(1.0)).expect("the parameters are positive");
    -distribution.inverse_cdf(tail)
}
