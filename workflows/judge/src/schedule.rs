//! When a bake is judged, and how the roll's false-alarm budget is divided.

use std::iter::successors;
use std::time::Duration;

use crate::stats::count;

/// The default for how long new instances run before their metrics count. Cold caches look like a regression.
pub const WARM_UP: Duration = Duration::from_mins(10);

/// The newest minutes, which are left out because their points may not all have arrived.
pub const SETTLING: Duration = Duration::from_mins(2);

/// The chance that a good roll is halted, if the test's assumptions hold.
const BUDGET: f64 = 0.01;

/// The last look has the most data and decides the pass, so it gets most of the budget.
const LAST_SHARE: f64 = 0.7;

/// Fewer minutes than this cannot tell a burst from a lasting change.
const FIRST_LOOK_MINUTES: u64 = 10;

/// One of the fixed times at which a bake is judged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Look {
    /// The length of the judged window, which starts when the warm-up ends.
    pub after: Duration,
    /// This look's share of the roll's false-alarm budget.
    pub false_alarm: f64,
}

/// When to judge a window of length `judged`, in a roll with `comparisons` compare checks × judged stages.
///
/// The looks come after 10 minutes, 20, 40 and so on, and at `judged` rounded down to a whole minute. There is
/// always at least one, so a window too short to hold a point ends in `NoData` and not in a pass.
pub fn looks(judged: Duration, comparisons: usize) -> Vec<Look> {
    let last = judged.as_secs() / 60;
    let budget = BUDGET / count(comparisons.max(1));
    // A look just before the last would spend budget and save little time.
    let early: Vec<_> = successors(Some(FIRST_LOOK_MINUTES), |minutes| Some(minutes * 2))
        .take_while(|minutes| minutes + minutes / 4 <= last)
        .collect();
    let last_share = if early.is_empty() { budget } else { budget * LAST_SHARE };
    let look = |minutes, false_alarm| Look { after: Duration::from_mins(minutes), false_alarm };
    early
        .iter()
        .map(|&minutes| look(minutes, (budget - last_share) / count(early.len())))
        .chain([look(last, last_share)])
        .collect()
}
