//! Reads the real noise: a speed for each VM, and series by the minute.

use std::fs;
use std::path::Path;

const OFFSET_FILES: [&str; 6] =
    ["cpu-D8s_v5", "postgresql-D8s_v5", "postgresql-B8ms", "redis-D8s_v5", "redis-B8ms", "cpu-B8ms"];
const MINUTE_FILES: [&str; 3] = ["machine-01", "mongo-01", "mongo-02"];

/// The load is a moving mean over this many minutes. Slower changes are shared by all instances; faster ones are
/// each instance's own.
const LOAD_MINUTES: usize = 121;

/// The half of every file, and the seeds, that a run uses.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    Tuning,
    Reporting,
}

/// The speeds of VMs of one size under one workload, in the order of their creation.
pub struct Offsets {
    pub name: &'static str,
    pub speeds: Vec<f64>,
}

impl Offsets {
    pub fn read_all(folder: &Path, part: Part) -> Result<Vec<Self>, String> {
        let read = |name| Ok(Self { name, speeds: column(&folder.join("vm-offsets"), name, 0, part)? });
        OFFSET_FILES.into_iter().map(read).collect()
    }

    /// The standard deviation over the mean.
    pub fn spread(&self) -> f64 {
        let centre = mean(&self.speeds);
        let squares: Vec<_> = self.speeds.iter().map(|speed| (speed / centre - 1.0).powi(2)).collect();
        mean(&squares).sqrt()
    }
}

/// A series by the minute, as the product of two factors. Its anomalies are kept.
pub struct Minutes {
    pub load: Vec<f64>,
    pub noise: Vec<f64>,
}

impl Minutes {
    pub fn read_all(folder: &Path, part: Part) -> Result<Vec<Self>, String> {
        let read = |name| {
            let values = column(&folder.join("by-minute"), name, 1, part)?;
            let split = |window: &[f64]| (mean(window), window[LOAD_MINUTES / 2] / mean(window));
            let (load, noise) = values.windows(LOAD_MINUTES).map(split).unzip();
            Ok(Self { load, noise })
        };
        MINUTE_FILES.into_iter().map(read).collect()
    }
}

fn column(folder: &Path, name: &str, index: usize, part: Part) -> Result<Vec<f64>, String> {
    let path = folder.join(format!("{name}.csv"));
    let text =
        fs::read_to_string(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let parse = |line: &str| {
        let value = line.split(',').nth(index).and_then(|field| field.trim_matches('"').parse().ok());
        value.ok_or_else(|| format!("{} has no number in the line `{line}`", path.display()))
    };
    let values: Vec<f64> = text.lines().skip(1).map(parse).collect::<Result<_, _>>()?;
    if values.len() < 1000 {
        return Err(format!("{} has {} values, and 1,000 are needed", path.display(), values.len()));
    }
    let (first, second) = values.split_at(values.len() / 2);
    Ok(match part {
        Part::Tuning => first.to_vec(),
        Part::Reporting => second.to_vec(),
    })
}

#[expect(clippy::cast_precision_loss, reason = "the counts are small")]
pub fn count(items: usize) -> f64 {
    items as f64
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / count(values.len())
}
