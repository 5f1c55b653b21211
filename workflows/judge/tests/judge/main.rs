//! The judge, through its public interface.

mod properties;
mod schedule;
mod verdicts;

use rollset_judge::{Evidence, Series, Test, Verdict, Worse};

const HIGHER: Test = Test { worse: Worse::Higher, margin: 0.10, false_alarm: 0.0035 };
const LOWER: Test = Test { worse: Worse::Lower, ..HIGHER };

fn evidence(verdict: &Verdict) -> Option<&Evidence> {
    match verdict {
        Verdict::Harm(evidence) | Verdict::NoHarmSeen(evidence) => Some(evidence),
        Verdict::NoData(_) | Verdict::TooFewOld { .. } => None,
    }
}

fn is_harm(verdict: &Verdict) -> bool {
    matches!(verdict, Verdict::Harm(_))
}

fn series(minutes: u32, value: impl FnMut(u32) -> Option<f64>) -> Series {
    Series { values: (0..minutes).map(value).collect() }
}
