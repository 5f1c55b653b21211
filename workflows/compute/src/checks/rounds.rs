//! The checks that are about the run, and not about one instance's turn. Each is asked in rounds.
//!
//! A round that passes shows that all was well when it was asked. A stage or a run ends only once each of its checks
//! has such a round from after the time that matters.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{Check, CheckKind, OnFailure, OnTimeout, When};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::ask::{Standing, describe_timeout, key_for};
use super::question::About;
use super::{Checker, KEEPS_CHECKS, way_past};
use crate::ports::{Instance, VmId};
use crate::run::{CheckState, PollPolicy, Stop};

/// How many instances one round goes to, where each takes a call of its own. The next round takes the next ones.
const WITNESSES: usize = 10;

/// How long after a minute has begun Azure Monitor has its value, at the latest.
const METRIC_DELAY: Duration = Duration::from_mins(3);

/// How long an alert may take to fire, during which its silence shows nothing. A metric alert rule with Azure's default
/// settings looks back 5 minutes, once a minute.
const ALERT_DELAY: Duration = Duration::from_mins(6);

/// How far back a check looks for a metric's newest value.
pub(super) const METRIC_LOOKBACK: Duration = Duration::from_mins(5);

/// This is a stored format.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Rounds {
    /// When the last round that passed was asked.
    passed_at: Option<Timestamp>,
    /// When the last round ended.
    ended_at: Option<Timestamp>,
    /// The round that is being asked, with its witnesses if it goes to instances.
    open: Option<Vec<VmId>>,
    count: usize,
    /// When the last round ran out of time, if the check says to go on all the same.
    waived_at: Option<Timestamp>,
}

impl Rounds {
    pub fn drop_round_unless(&mut self, is_wanted: bool) {
        self.open.take_if(|_| !is_wanted);
    }

    pub fn has_passed_since(&self, time: Timestamp) -> bool {
        self.passed_at >= Some(time)
    }
}

/// A stage whose instances are healthy.
#[derive(Clone, Copy)]
pub(crate) struct Bake {
    pub since: Timestamp,
    pub length: Duration,
    /// How many of the run's stages can be compared, which share its budget of false alarms.
    pub compared_stages: usize,
}

/// When a check's rounds are asked.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    /// No round is asked before this time, and no older value counts.
    pub from: Option<Timestamp>,
    /// A round must pass that was asked at this time or later.
    pub needed_at: Option<Timestamp>,
    /// Whether another round follows at each interval.
    pub repeats: bool,
    /// Whether a failure comes before anything was changed.
    pub is_before_write: bool,
}

fn interval(check: &Check, poll: PollPolicy) -> Duration {
    // Running a script and deleting its command takes most of a minute, and Azure allows an instance few such calls.
    let usual =
        poll.watch_interval().saturating_mul(if matches!(check.kind, CheckKind::Command(_)) { 5 } else { 1 });
    check.interval.unwrap_or(usual).saturating_sub(poll.interval / 2).max(poll.interval / 2)
}

/// How long after its change an instance is left out of a check.
pub(crate) fn warm_up(check: &Check) -> Duration {
    check.warm_up.unwrap_or(match check.kind {
        _ if check.compare.is_some() => rollset_judge::WARM_UP,
        CheckKind::Alerts(_) => ALERT_DELAY,
        _ => Duration::ZERO,
    })
}

/// How long after its change an instance can first be judged by an `always` check.
fn time_to_show(check: &Check) -> Duration {
    warm_up(check) + if matches!(check.kind, CheckKind::Metric(_)) { METRIC_DELAY } else { Duration::ZERO }
}

/// The instances from all zones in turn, beginning further on with each round.
pub(super) fn in_turn<'i>(instances: &[&'i Instance], round: usize) -> Vec<&'i Instance> {
    let mut given = BTreeMap::new();
    let mut turn = |instance: &Instance| {
        let turn: &mut usize = given.entry(instance.zone.clone()).or_default();
        *turn += 1;
        *turn
    };
    let mut turns: Vec<_> = instances.iter().map(|instance| (turn(instance), *instance)).collect();
    turns.sort_by_key(|(turn, _)| *turn);
    turns.rotate_left(round.wrapping_mul(WITNESSES).checked_rem(instances.len()).unwrap_or(0));
    turns.into_iter().map(|(_, instance)| instance).collect()
}

impl Checker<'_> {
    /// Asks what must pass before anything is changed, and names the checks that have yet to.
    pub fn before_write(&mut self, serving: &[&Instance]) -> Vec<String> {
        let began = self.state.began.unwrap_or(self.now);
        let schedule = Schedule { from: None, needed_at: Some(began), repeats: true, is_before_write: true };
        let mut unpassed = self.before_run(serving);
        let always = self.at(When::Always).filter(|check| !self.keep_passed(check, schedule, serving));
        unpassed.extend(always.map(|check| check.name.clone()));
        unpassed
    }

    /// Asks the `before_run` checks, which pass once for the whole run, and names those that have yet to.
    pub fn before_run(&mut self, serving: &[&Instance]) -> Vec<String> {
        let schedule =
            Schedule { from: None, needed_at: Some(Timestamp::MIN), repeats: false, is_before_write: true };
        let unpassed = self
            .at(When::BeforeRun)
            .filter(|it| !self.is_over(it) && !self.keep_passed(it, schedule, serving));
        unpassed.map(|check| check.name.clone()).collect()
    }

    /// Whether the check is asked once in a run, and has been. Unlike its rounds, its status outlasts a halt.
    fn is_over(&mut self, check: &Check) -> bool {
        matches!(check.when, When::BeforeRun | When::AfterRun)
            && self
                .status_of(check)
                .is_some_and(|it| matches!(it.state, CheckState::Passed | CheckState::Inconclusive))
    }

    /// Notes the instances that are being worked on, whose warm-up has yet to begin.
    pub fn note_work<'i>(&mut self, in_progress: impl Iterator<Item = &'i VmId>) {
        let longest = self.at(When::Always).map(time_to_show).max().filter(|time| !time.is_zero());
        let (now, worked_on) = (self.now, &mut self.state.worked_on);
        worked_on.retain(|_, at| longest.is_some_and(|longest| now < after(*at, longest + METRIC_LOOKBACK)));
        worked_on.extend(in_progress.filter(|_| longest.is_some()).map(|vm| (vm.clone(), now)));
    }

    /// Leaves the checks that are about the run as they stand, for a decision that has seen only some instances.
    pub fn keep_rounds<'i>(&mut self, in_progress: impl Iterator<Item = &'i VmId>) {
        self.note_work(in_progress);
        let is_of_run = |key: &&String| {
            let name = key.split(['/', ':']).next();
            self.checks.iter().any(|check| name == Some(&check.name) && !check.when.is_for_each_instance())
        };
        self.wanted.extend(self.state.asks.keys().chain(self.state.rounds.keys()).filter(is_of_run).cloned());
    }

    /// Keeps the `always` checks asked, and names those that keep new instances from starting.
    ///
    /// With `needed_at`, those are also the ones that have not passed since then, with every instance warm.
    pub fn always(
        &mut self,
        changed: &[&Instance],
        needed_at: Option<Timestamp>,
        repeats: bool,
    ) -> Vec<String> {
        let unpassed = self.at(When::Always).filter(|check| {
            let worked_on = |instance: &Instance| self.state.worked_on.get(&instance.vm_id).copied();
            let shows_at = |at| after(at, time_to_show(check));
            let is_warm = |it: &&Instance| worked_on(it).is_none_or(|at| shows_at(at) <= self.now);
            let warm: Vec<_> = changed.iter().copied().filter(is_warm).collect();
            let from = warm.iter().filter_map(|it| worked_on(it)).max().map(|at| after(at, warm_up(check)));
            let all_warm_at = changed.iter().filter_map(|it| worked_on(it)).max().map(shows_at);
            let needed_at = needed_at.map(|at| all_warm_at.map_or(at, |warm_at| warm_at.max(at)));
            let schedule = Schedule { from, needed_at, repeats, is_before_write: false };
            !self.keep_passed(check, schedule, &warm)
        });
        unpassed.map(|check| check.name.clone()).collect()
    }

    /// Asks a stage's checks through its bake, and names those that keep it from ending.
    pub fn after_stage(&mut self, bake: Bake, changed: &[&Instance], unchanged: &[&Instance]) -> Vec<String> {
        let until = after(bake.since, bake.length);
        let mut unpassed = self.after(When::AfterStage, bake.since, until, changed);
        let compared = self
            .checks
            .iter()
            .filter(|it| it.compare.is_some() && !self.compare(it, bake, changed, unchanged));
        unpassed.extend(compared.map(|check| check.name.clone()));
        unpassed.extend(self.always(changed, Some(until), true));
        unpassed
    }

    /// Asks the checks of a run that has had nothing left to do `since` then, and names those that keep it from ending.
    ///
    /// A run that has found every instance changed already has had no stage, and owes those checks too.
    pub fn after_run(&mut self, since: Timestamp, has_had_stage: bool, changed: &[&Instance]) -> Vec<String> {
        let mut unpassed = self.after(When::AfterRun, since, since, changed);
        if !has_had_stage {
            unpassed.extend(self.after(When::AfterStage, since, since, changed));
        }
        let repeats = !unpassed.is_empty();
        unpassed.extend(self.always(changed, Some(since), repeats));
        unpassed
    }

    fn after(
        &mut self,
        when: When,
        since: Timestamp,
        until: Timestamp,
        changed: &[&Instance],
    ) -> Vec<String> {
        let unpassed = self.at(when).filter(|check| {
            let from = after(since, warm_up(check));
            // An instance that turns up late is no reason to tell a hook twice that the run is over.
            let needed_at = if when == When::AfterRun { Timestamp::MIN } else { until.max(from) };
            let repeats = self.now < needed_at;
            let schedule =
                Schedule { from: Some(from), needed_at: Some(needed_at), repeats, is_before_write: false };
            !self.is_over(check) && !self.keep_passed(check, schedule, changed)
        });
        unpassed.map(|check| check.name.clone()).collect()
    }

    /// Asks the rounds of a check's own verdict, and says whether it lets the run go on.
    fn keep_passed(&mut self, check: &Check, schedule: Schedule, instances: &[&Instance]) -> bool {
        let is_by_instance = check.goes_to_instance() || check.has_series_by_instance();
        if is_by_instance && instances.is_empty() {
            if schedule.is_before_write {
                self.report(check, CheckState::Inconclusive, "no instance serves".to_owned(), self.now);
            }
            return schedule.needed_at.is_none_or(|at| at <= self.now);
        }
        let about = |round| {
            let in_turn = || in_turn(instances, round).into_iter().cloned().collect();
            if is_by_instance { About::Series(in_turn()) } else { About::Run }
        };
        self.run_rounds(check, &check.name, schedule, instances, about)
    }

    /// Opens a round if one is due, takes in the one that is open, and says whether the check lets the run go on.
    pub(super) fn run_rounds(
        &mut self,
        check: &Check,
        key: &str,
        schedule: Schedule,
        instances: &[&Instance],
        about: impl Fn(usize) -> About,
    ) -> bool {
        let (now, Schedule { from, needed_at, repeats, .. }) = (self.now, schedule);
        let mut rounds = self.state.rounds.get(key).cloned().unwrap_or_default();
        let is_dropped = |rounds: &Rounds| rounds.waived_at.is_some() && check.on_timeout == OnTimeout::Skip;
        let witnesses = rounds.open.take().map(|open| {
            instances.iter().copied().filter(|instance| open.contains(&instance.vm_id)).collect::<Vec<_>>()
        });
        let mut open = witnesses.filter(|left| !(check.goes_to_instance() && left.is_empty()));
        let is_owed = |rounds: &Rounds| {
            !is_dropped(rounds)
                && needed_at.is_some_and(|at| rounds.passed_at.max(rounds.waived_at) < Some(at))
        };
        let is_repeat_due =
            repeats && rounds.ended_at.is_none_or(|at| now >= after(at, interval(check, self.poll)));
        let is_due = is_repeat_due || (is_owed(&rounds) && needed_at <= Some(now));
        if open.is_none() && is_due && from <= Some(now) && !is_dropped(&rounds) {
            let count = if check.goes_to_instance() { WITNESSES } else { 0 };
            open = Some(in_turn(instances, rounds.count).into_iter().take(count).collect());
        }

        let mut is_in_doubt = false;
        if let Some(witnesses) = open {
            let keys: Vec<_> = if witnesses.is_empty() {
                vec![(key.to_owned(), None)]
            } else {
                witnesses.iter().map(|instance| (key_for(check, instance), Some(*instance))).collect()
            };
            let ask = |(key, witness): &(String, Option<&Instance>)| {
                let about = || match witness {
                    Some(instance) => {
                        About::Instance { instance: Box::new((*instance).clone()), is_last: false }
                    }
                    None => about(rounds.count),
                };
                (self.ask(check, key.clone(), *witness, from, about), witness.map(|it| it.id.clone()))
            };
            let standings: Vec<_> = keys.iter().map(ask).collect();
            is_in_doubt = rounds.passed_at.is_none()
                || standings.iter().any(|(it, _)| !matches!(it, Standing::Asking | Standing::Passed { .. }));
            let worst = standings.into_iter().min_by_key(|(standing, _)| match standing {
                Standing::Failed(_) => (0, None),
                Standing::TimedOut(_) => (1, None),
                Standing::Asking | Standing::Undecided { .. } => (2, None),
                Standing::Passed { asked_at, .. } => (3, Some(*asked_at)),
            });
            let worst = worst.map(|(standing, id)| {
                (standing, id.map(|id| format!("instance {id}: ")).unwrap_or_default())
            });
            if worst.is_some_and(|(standing, place)| {
                self.conclude_round(check, key, schedule, &mut rounds, standing, &place)
            }) {
                (rounds.ended_at, rounds.count, is_in_doubt) = (Some(now), rounds.count + 1, false);
                for (key, _) in &keys {
                    self.state.asks.remove(key);
                    self.due.remove(key);
                    self.wanted.remove(key);
                }
            } else {
                self.wanted.insert(key.to_owned());
                rounds.open = Some(witnesses.iter().map(|instance| instance.vm_id.clone()).collect());
            }
        }
        let lets_go_on = !is_owed(&rounds) && (!is_in_doubt || rounds.waived_at.is_some());
        // A round that was asked too early to count is followed by another at once.
        let is_owed_now =
            rounds.open.is_none() && is_owed(&rounds) && needed_at <= Some(now) && from <= Some(now);
        self.state.rounds.insert(key.to_owned(), rounds);
        if is_owed_now { self.run_rounds(check, key, schedule, instances, about) } else { lets_go_on }
    }

    /// Takes in the worst standing of a round, and says whether the round is over. One that stops the run is not.
    fn conclude_round(
        &mut self,
        check: &Check,
        key: &str,
        schedule: Schedule,
        rounds: &mut Rounds,
        standing: Standing,
        place: &str,
    ) -> bool {
        let (name, way_past) = (&check.name, way_past(check));
        let stop = match standing {
            Standing::Asking | Standing::Undecided { .. } => return false,
            Standing::Passed { asked_at, detail } => {
                (rounds.passed_at, rounds.waived_at) = (Some(asked_at), None);
                self.report(check, CheckState::Passed, detail, self.now);
                return true;
            }
            Standing::TimedOut(answer) if check.on_timeout != OnTimeout::Halt => {
                if rounds.waived_at.replace(self.now).is_none() {
                    self.warnings
                        .push(format!("the run went on though {}", describe_timeout(check, &answer)));
                }
                return true;
            }
            Standing::TimedOut(answer) => Stop::Halted(format!(
                "{place}{}. That says nothing about the change. Mend it and `resume`, or {way_past}. {KEEPS_CHECKS}",
                describe_timeout(check, &answer)
            )),
            Standing::Failed(reason) if schedule.is_before_write => Stop::Halted(format!(
                "the check {name} failed before the run wrote the model: {place}{}. If this change is the fix, ask again \
                 with `--emergency REASON`, or {way_past}.",
                reason.trim_end_matches('.')
            )),
            Standing::Failed(reason) => {
                Stop::Unhealthy(format!("the check {name} failed: {place}{}", reason.trim_end_matches('.')))
            }
        };
        // A statistical verdict can be wrong, so it is for a person to act on, unless the check says otherwise.
        let is_statistical = key != name;
        self.stop.get_or_insert((stop, check.on_failure.or(is_statistical.then_some(OnFailure::Halt))));
        false
    }
}
