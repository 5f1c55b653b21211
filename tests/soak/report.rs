//! What came of a soak. Only how each run ended is rollset's own word; the rest is the simulator's ground truth.

use std::fmt;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rollset_simulator::{Action, Call, Disruption, SetTruth};

use crate::faults::Fault;
use crate::fleet::{BUDGET, Endings, Fleet, has_change, request_id, set_in};

/// A call that was on its way out when its worker froze arrives within this of the thaw.
const THAW: SignedDuration = SignedDuration::from_millis(500);

/// The stretch of time in which there must always be some work.
const STRETCH: SignedDuration = SignedDuration::from_secs(10);

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Harm {
    /// Requests whose run never ended.
    pub lost: usize,
    /// Runs that ended without success, though Azure did all that it was asked.
    pub unsuccessful: usize,
    /// Instances that lack a change whose run succeeded.
    pub missed: usize,
    /// Reimages of an instance beyond one for each change.
    pub repeated: usize,
    /// Calls that took a set beyond its budget.
    pub breaches: usize,
}

#[derive(Default)]
pub struct Report {
    pub harm: Harm,
    /// What was done by the one late call that a frozen worker may land, as the promises allow.
    late: Harm,
    pub runs: usize,
    reimages: usize,
    kills: usize,
    freezes: usize,
    long_freezes: usize,
    /// Invocations that a kill cut short.
    cut: usize,
    /// The fewest writes that Azure took in any stretch of the storm.
    pub quietest_writes: usize,
    /// Seconds from each kill until every set had called Azure again, where no handler was frozen then or within
    /// half a claim.
    after_kills: Vec<f64>,
    /// The same from each freeze.
    after_freezes: Vec<f64>,
    /// Seconds between one call about a set and the next.
    silences: Vec<f64>,
}

impl Report {
    pub fn of(fleet: &Fleet, endings: &Endings, strikes: &[Fault], cut: usize) -> Self {
        let outlasts_claim = |strike: &&Fault| {
            strike.thawed.is_some_and(|thawed| thawed.duration_since(strike.at).unsigned_abs() > fleet.claim)
        };
        let thaws: Vec<_> = strikes.iter().filter(outlasts_claim).filter_map(|it| it.thawed).collect();
        let kills = strikes.iter().filter(|strike| strike.thawed.is_none()).count();
        let (freezes, long_freezes) = (strikes.len() - kills, thaws.len());
        let mut report = Self { kills, freezes, long_freezes, cut, ..Self::default() };
        for request in fleet.requests() {
            report.runs += 1;
            match endings.get(&request).map(String::as_str) {
                None => report.harm.lost += 1,
                Some("succeeded") => {}
                Some(_) => report.harm.unsuccessful += 1,
            }
        }
        for truth in fleet.world.sets() {
            // A set is asked for a change only once it has the one before, so only its last can be missing.
            let (set, changes) = fleet.asked_of(&truth);
            if endings.get(&request_id(set, changes)).is_some_and(|state| state == "succeeded") {
                report.harm.missed += truth.instances.iter().filter(|it| !has_change(it, changes)).count();
            }
            report.judge_calls(&truth, changes, &thaws);
        }
        report.time(&fleet.world.calls(), fleet.changes.len(), strikes, fleet.claim);
        report
    }

    fn judge_calls(&mut self, truth: &SetTruth, changes: usize, thaws: &[Timestamp]) {
        let is_late = |call: &Disruption| thaws.iter().any(|&thaw| (thaw..thaw + THAW).contains(&call.time));
        for call in truth.disruptions.iter().filter(|call| call.down_after > BUDGET.max(call.down_before)) {
            (if is_late(call) { &mut self.late } else { &mut self.harm }).breaches += 1;
        }
        for instance in &truth.instances {
            let names_it = |call: &&Disruption| call.instances.iter().any(|it| it.vm_id == instance.vm_id);
            let reimages = truth.disruptions.iter().filter(|call| call.action != Action::ManualUpgrade);
            let (late, timely): (Vec<_>, Vec<_>) = reimages.filter(names_it).partition(|call| is_late(call));
            let repeated = timely.len().saturating_sub(changes);
            self.reimages += late.len() + timely.len();
            self.harm.repeated += repeated;
            self.late.repeated += (late.len() + timely.len()).saturating_sub(changes) - repeated;
        }
    }

    fn time(&mut self, calls: &[Call], sets: usize, strikes: &[Fault], claim: Duration) {
        let times = || strikes.iter().map(|strike| strike.at);
        let (Some(first), Some(last)) = (times().min(), times().max()) else { return };
        let mut by_set = vec![Vec::new(); sets];
        for call in calls {
            by_set[set_in(&call.path).unwrap()].push(call.time);
        }
        let pairs = by_set.iter().flat_map(|times| times.windows(2));
        self.silences = pairs.map(|pair| pair[1].duration_since(pair[0]).as_secs_f64()).collect();
        for &Fault { at, thawed } in strikes {
            let next = |times: &Vec<Timestamp>| times.get(times.partition_point(|time| *time < at)).copied();
            let Some(resumed) = by_set.iter().filter_map(next).max() else { continue };
            let overlaps =
                |other: &Fault| other.thawed.is_some_and(|thawed| thawed > at && other.at < at + claim / 2);
            match thawed {
                Some(_) => self.after_freezes.push(resumed.duration_since(at).as_secs_f64()),
                None if strikes.iter().any(overlaps) => {}
                None => self.after_kills.push(resumed.duration_since(at).as_secs_f64()),
            }
        }
        let writes: Vec<_> = calls.iter().filter(|call| call.kind.is_write() && call.accepted).collect();
        let starts = std::iter::successors(Some(first), |start| Some(*start + Duration::from_secs(1)));
        let within =
            |start| writes.iter().filter(|call| (start..start + STRETCH).contains(&call.time)).count();
        self.quietest_writes =
            starts.take_while(|start| *start + STRETCH <= last).map(within).min().unwrap_or(0);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { harm, late, runs, reimages, kills, freezes, long_freezes, cut, quietest_writes, .. } =
            self;
        writeln!(f, "{kills} kills, which cut {cut} invocations short")?;
        writeln!(f, "{freezes} freezes, of which {long_freezes} outlasted a claim")?;
        writeln!(
            f,
            "{runs} runs, {reimages} reimages, and at least {quietest_writes} writes in any {STRETCH:#}"
        )?;
        writeln!(f, "Runs lost: {}; ended without success: {}", harm.lost, harm.unsuccessful)?;
        writeln!(f, "Reimages missed: {}", harm.missed)?;
        writeln!(f, "Reimages repeated: {}, and {} by a late call", harm.repeated, late.repeated)?;
        writeln!(f, "Budget breaches: {}, and {} by a late call", harm.breaches, late.breaches)?;
        writeln!(f, "From a kill until every set has resumed: {}", spread(&self.after_kills))?;
        writeln!(f, "From a freeze until every set has resumed: {}", spread(&self.after_freezes))?;
        write!(f, "From one call about a set to the next: {}", spread(&self.silences))
    }
}

fn spread(seconds: &[f64]) -> String {
    let mut sorted = seconds.to_vec();
    sorted.sort_by(f64::total_cmp);
    let (count, Some(longest)) = (sorted.len(), sorted.last()) else { return "not seen".to_owned() };
    let (median, most) = (sorted[count / 2], sorted[count * 9 / 10]);
    format!("median {median:.1} s, 90% within {most:.1} s, longest {longest:.1} s, of {count}")
}
