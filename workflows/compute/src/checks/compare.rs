//! `compare`: when a stage's instances are judged against those that lack the change, and what their values come to.
//!
//! The test is `rollset_judge`'s. It is made at a few fixed times, over windows that follow from the bake's start, so
//! a run that crashes or polls more often gets the same answers.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp, TimestampRound, Unit};
use rollset_engine::after;
use rollset_judge::{Evidence, Look, MIN_OLD, SETTLING, Series, Test, Verdict, looks};
use rollset_spec::{Check, CheckKind, Worse};

use super::Checker;
use super::question::{About, CheckResult};
use super::rounds::{Bake, Schedule, in_turn, warm_up};
use crate::ports::{Instance, TimeRange, VmId};
use crate::run::{Chart, CheckState, Comparison};

const MINUTE: Duration = Duration::from_mins(1);

/// The fewest values that an instance is judged by. A shorter bake is made long enough for them.
const FEWEST_STEPS: u32 = 5;

/// A long bake is read in wider steps, so that no series has more points than this.
const MOST_POINTS: u32 = 120;

/// The multiples of a minute in which Azure Monitor gives values.
const WIDTHS: [u32; 8] = [1, 5, 15, 30, 60, 360, 720, 1440];

/// The chart is in the checkpoint, which is rewritten at each step.
const CHART_POINTS: usize = 30;

/// One look at a stage.
#[derive(Clone, Debug)]
pub(crate) struct ComparePlan {
    /// Where each instance costs a call, the first ones are to be read.
    pub new: Vec<Instance>,
    pub old: Vec<Instance>,
    pub range: TimeRange,
    test: Test,
    stage: usize,
}

/// The time between two values, which stands for the judge's minute.
fn step_of(check: &Check) -> Duration {
    let asked = check.interval.filter(|_| matches!(check.kind, CheckKind::Prometheus(_)));
    asked.map_or(MINUTE, |interval| Duration::from_secs(interval.as_secs().max(1)))
}

fn in_steps(minutes: Duration) -> u32 {
    u32::try_from(minutes.as_secs() / 60).unwrap_or(u32::MAX)
}

/// How many steps of a bake are judged.
fn judged_steps(check: &Check, bake: Duration) -> u32 {
    let steps = bake.saturating_sub(warm_up(check)).as_secs() / step_of(check).as_secs();
    u32::try_from(steps).unwrap_or(u32::MAX).saturating_sub(in_steps(SETTLING)).max(FEWEST_STEPS)
}

/// How long a stage with this bake takes to compare, if `unchanged` instances are left to compare it with.
pub(crate) fn time_to_compare(check: &Check, bake: Duration, unchanged: usize) -> Duration {
    let steps = judged_steps(check, bake).saturating_add(in_steps(SETTLING));
    let is_compared = check.compare.is_some() && unchanged >= MIN_OLD;
    if is_compared {
        warm_up(check).saturating_add(step_of(check).saturating_mul(steps))
    } else {
        Duration::ZERO
    }
}

/// What a plan says of a `compare` that has at most `unchanged` instances to go by, if that is too few.
pub(crate) fn note_if_too_few(check: &Check, unchanged: usize) -> Option<String> {
    (check.compare.is_some() && unchanged < MIN_OLD).then(|| {
        format!(
            "the check {} will compare nothing, since that takes a stage which leaves {MIN_OLD} instances unchanged; \
             give it a `max` or `min`",
            check.name
        )
    })
}

impl Checker<'_> {
    /// Makes each look at a stage as its time comes, and says whether the last has seen no harm.
    pub(super) fn compare(
        &mut self,
        check: &Check,
        bake: Bake,
        changed: &[&Instance],
        unchanged: &[&Instance],
    ) -> bool {
        let Some(compare) = check.compare else { return true };
        if unchanged.len() < MIN_OLD {
            self.report_too_few(check, unchanged.len());
            return true;
        }
        let (step, key) = (step_of(check), format!("{}:compare", check.name));
        let warm_at = after(bake.since, warm_up(check));
        let to_whole =
            TimestampRound::new().smallest(if step == MINUTE { Unit::Minute } else { Unit::Second });
        let start = warm_at.round(to_whole.mode(jiff::RoundMode::Ceil)).unwrap_or(warm_at);
        let end_of = |look: &Look| after(start, step.saturating_mul(in_steps(look.after)));
        let due_at = |look: &Look| after(end_of(look), step * in_steps(SETTLING));
        let comparisons =
            self.checks.iter().filter(|it| it.compare.is_some()).count() * bake.compared_stages.max(1);
        let looks = looks(MINUTE.saturating_mul(judged_steps(check, bake.length)), comparisons);
        let (Some(look), Some(last)) = (looks.iter().rfind(|it| due_at(it) <= self.now), looks.last()) else {
            let first = looks.first().map_or(start, due_at);
            if !check.has_limits() {
                self.report(
                    check,
                    CheckState::Waiting,
                    format!("the first comparison is at {first:.0}"),
                    self.now,
                );
            }
            return false;
        };

        let stage = self.stage.unwrap_or(1);
        let about = |_| {
            let width = WIDTHS.into_iter().find(|width| in_steps(look.after) <= width * MOST_POINTS);
            let sample = |instances: &[&Instance]| {
                // One that is down, or that scale-out has made since, cannot have values for the whole window.
                let is_whole = |it: &&Instance| it.is_serving() && it.created_at <= Some(start);
                in_turn(instances, 0).into_iter().filter(is_whole).cloned().collect()
            };
            let worse = match compare.worse {
                Worse::Higher => rollset_judge::Worse::Higher,
                Worse::Lower => rollset_judge::Worse::Lower,
            };
            About::Comparison(Box::new(ComparePlan {
                new: sample(changed),
                old: sample(unchanged),
                range: TimeRange { start, end: end_of(look), step: step * width.unwrap_or(1440) },
                test: Test { worse, margin: compare.margin.share(), false_alarm: look.false_alarm },
                stage,
            }))
        };
        let has_ended = |checker: &Self| {
            checker.state.rounds.get(&key).is_some_and(|it| it.has_passed_since(due_at(last)))
        };
        let was_over = has_ended(self);
        let schedule =
            Schedule { from: None, needed_at: Some(due_at(look)), repeats: false, is_before_write: false };
        let has_passed = self.run_rounds(check, &key, schedule, &[], about);
        if has_ended(self) && !was_over {
            let verdict = self.status_of(check).and_then(|status| status.detail.clone()).unwrap_or_default();
            self.verdicts.push(format!("stage {stage}, check {}: {verdict}", check.name));
        }
        has_passed && due_at(last) <= self.now
    }

    /// The last stage never has instances left to compare with, which is no news if an earlier stage had.
    fn report_too_few(&mut self, check: &Check, count: usize) {
        if self.status_of(check).is_some_and(|status| status.comparison.is_some()) {
            return;
        }
        let why = format!("a comparison needs {MIN_OLD} instances that lack the change");
        self.warnings.push(format!("the check {} compared nothing: {why}", check.name));
        if !check.has_limits() && self.status_of(check).is_some_and(|it| it.state != CheckState::Inconclusive)
        {
            self.report(check, CheckState::Inconclusive, format!("{why}, and there were {count}"), self.now);
        }
    }

    /// Whether a comparison has been made, which is as good a sign of health as any.
    pub fn has_compared(&self) -> bool {
        self.statuses.iter().any(|status| status.comparison.is_some())
    }
}

impl ComparePlan {
    /// The verdict on these points. An instance that has no entry was not read, and takes no part.
    pub fn judge(&self, points: &BTreeMap<VmId, Vec<(Timestamp, f64)>>) -> (CheckResult, Option<Comparison>) {
        let series = |instances: &[Instance]| -> Vec<Series> {
            let one = |it: &Instance| Some(Series { values: self.aligned(points.get(&it.vm_id)?) });
            instances.iter().filter_map(one).collect()
        };
        let (new, old) = (series(&self.new), series(&self.old));
        let (evidence, is_worse) = match self.test.judge(&new, &old) {
            Verdict::NoData(why) => return (CheckResult::NoAnswer(format!("no data: {why}")), None),
            Verdict::TooFewOld { old } => {
                return (
                    CheckResult::NoAnswer(format!("only {old} of the instances that lack the change serve")),
                    None,
                );
            }
            Verdict::NoHarmSeen(evidence) => (evidence, false),
            Verdict::Harm(evidence) => (evidence, true),
        };
        let Evidence { new_count, old_count, new_value, old_value, change, low, high, could_miss } = evidence;
        let (stage, chart) = (self.stage, self.chart(&new, &old));
        let comparison = Comparison {
            stage,
            is_worse,
            new_count,
            old_count,
            new_value,
            old_value,
            change,
            low,
            high,
            could_miss,
            chart,
        };
        let text = comparison.to_string();
        (if is_worse { CheckResult::Failed(text) } else { CheckResult::Passed(text) }, Some(comparison))
    }

    /// A value for each step of the range. Where several series name one instance, the worst counts.
    fn aligned(&self, points: &[(Timestamp, f64)]) -> Vec<Option<f64>> {
        let TimeRange { start, end, step } = self.range;
        let steps =
            |time: SignedDuration| usize::try_from(u64::try_from(time.as_secs()).ok()? / step.as_secs()).ok();
        let last = steps(end.duration_since(start) - SignedDuration::from_secs(1));
        let mut values = vec![None; last.map_or(0, |last| last + 1)];
        let worst = if self.test.worse == rollset_judge::Worse::Higher { f64::max } else { f64::min };
        for (time, value) in points {
            if let Some(slot) = steps(time.duration_since(start)).and_then(|index| values.get_mut(index)) {
                *slot = Some(slot.map_or(*value, |other| worst(other, *value)));
            }
        }
        values
    }

    fn chart(&self, new: &[Series], old: &[Series]) -> Chart {
        let length = new.first().map_or(0, |series| series.values.len());
        let width = length.div_ceil(CHART_POINTS).max(1);
        let means = |side: &[Series]| {
            let mean = |first: usize| {
                let values =
                    side.iter().flat_map(|series| series.values.iter().skip(first).take(width).flatten());
                let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
                // Four digits are more than a chart can show.
                format!("{:.3e}", sum / count).parse().ok().filter(|mean: &f64| mean.is_finite())
            };
            (0..length).step_by(width).map(mean).collect()
        };
        let step_seconds = self.range.step.as_secs() * width as u64;
        Chart { start: self.range.start, step_seconds, new: means(new), old: means(old) }
    }
}
