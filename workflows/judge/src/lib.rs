//! Tests whether the instances with a new release are worse than the old ones, on one metric.
//!
//! [`looks`] says when to judge during a bake, and [`Test::judge`] gives the [`Verdict`] of each look. Both are
//! pure, so a resumed run gets the same answer. `docs/compare.md` has the method and its measured error rates.
//!
//! ```
//! use std::time::Duration;
//!
//! use rollset_judge::{Series, Test, Verdict, Worse, looks};
//!
//! let latency = |milliseconds| Series { values: vec![Some(milliseconds); 10] };
//! let old = [98.0, 103.0, 100.0, 95.0, 101.0, 104.0, 99.0, 100.0].map(latency);
//!
//! let first = looks(Duration::from_mins(58), 2)[0];
//! let test = Test { worse: Worse::Higher, margin: 0.10, false_alarm: first.false_alarm };
//! assert!(matches!(test.judge(&[latency(105.0)], &old), Verdict::NoHarmSeen(_)));
//! assert!(matches!(test.judge(&[latency(180.0)], &old), Verdict::Harm(_)));
//! ```

mod compare;
mod schedule;
mod series;
mod stats;
mod verdict;

pub use compare::{Test, Worse};
pub use schedule::{Look, SETTLING, WARM_UP, looks};
pub use series::{MIN_OLD, Series};
pub use verdict::{Evidence, Verdict};
