//! One question, from when it is first asked until it has a verdict or runs out of time.

use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{Check, CheckKind, OnTimeout, When};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::question::{About, Answered, CheckResult, Question};
use super::{Checker, Checking, KEEPS_CHECKS, warm_up, way_past};
use crate::ports::Instance;
use crate::run::{CheckState, CheckStatus, PollPolicy, Stop};

/// How long a serving instance may answer a GET wrongly before the check has failed, as for its health.
const LONGEST_MISMATCH: Duration = Duration::from_secs(30);

/// This is a stored format.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Ask {
    since: Timestamp,
    answer: Option<Answer>,
    /// Since when every answer has been a mismatch.
    mismatch_since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Answer {
    result: CheckResult,
    /// The answer speaks for the world as it was at this time or later.
    asked_at: Timestamp,
    received_at: Timestamp,
}

impl Ask {
    pub fn record(&mut self, result: CheckResult, asked_at: Timestamp, now: Timestamp) {
        let is_mismatch = matches!(result, CheckResult::Mismatch(_));
        self.mismatch_since = is_mismatch.then(|| self.mismatch_since.unwrap_or(now));
        self.answer = Some(Answer { result, asked_at, received_at: now });
    }
}

impl Checking {
    pub fn absorb(&mut self, answers: Vec<Answered>, statuses: &mut [CheckStatus], now: Timestamp) {
        for Answered { key, check, asked_at, result, comparison } in answers {
            let Some(ask) = self.asks.get_mut(&key) else { continue };
            ask.record(result, asked_at, now);
            if let Some(status) =
                statuses.iter_mut().find(|it| it.name == check).filter(|_| comparison.is_some())
            {
                status.comparison = comparison;
            }
        }
    }
}

/// What an ask has come to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// It has yet to answer for the first time, or its script is running.
    Asking,
    /// It has answered, and neither passed nor failed.
    Undecided {
        wants_others_first: bool,
    },
    Passed {
        asked_at: Timestamp,
        detail: String,
    },
    Failed(String),
    /// With its last answer.
    TimedOut(String),
}

/// An instance whose checks are wanted.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub instance: &'a Instance,
    /// When it was chosen, or turned healthy.
    pub since: Timestamp,
    /// Whether no other instance is left to go before it.
    pub is_last: bool,
}

/// What an instance's checks have come to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Outcome<'a> {
    Waiting,
    Passed,
    OthersFirst,
    /// With the check's words.
    Failed(&'a Check, String),
    /// With what there is to say of the instance, which follows "it was".
    Skipped(String),
    Halted(Stop),
}

pub(super) fn key_for(check: &Check, instance: &Instance) -> String {
    format!("{}/{}", check.name, instance.vm_id)
}

/// The time between two tries of a question that has no verdict yet. Half a poll means "at the next one".
fn retry_pause(check: &Check, poll: PollPolicy) -> Duration {
    // A subscription may list its alerts 100 times a minute, and a metric gains a point a minute.
    let is_azure_monitor = matches!(check.kind, CheckKind::Alerts(_) | CheckKind::Metric(_));
    let usual = if is_azure_monitor { poll.slow_interval() } else { poll.interval };
    let asked = check
        .interval
        .filter(|_| check.when.is_for_each_instance())
        .or(check.interval.map(|it| it.min(usual)));
    asked.unwrap_or(usual).min(check.timeout).saturating_sub(poll.interval / 2).max(poll.interval / 2)
}

pub(super) fn describe_timeout(check: &Check, last_answer: &str) -> String {
    let timeout = humantime::format_duration(check.timeout);
    format!("the check {} had no verdict within {timeout} (its last answer: {last_answer})", check.name)
}

impl<'a> Checker<'a> {
    /// Asks an instance's checks for `when`, one after another.
    pub fn instance(&mut self, when: When, subject: Subject<'_>) -> Outcome<'a> {
        let Subject { instance, since, is_last } = subject;
        for check in self.at(when) {
            let warm_at = (when == When::AfterInstance).then(|| after(since, warm_up(check)));
            if warm_at.is_some_and(|at| self.now < at) {
                return Outcome::Waiting;
            }
            let about = || About::Instance { instance: Box::new(instance.clone()), is_last };
            match self.ask(check, key_for(check, instance), Some(instance), warm_at, about) {
                Standing::Passed { detail, .. } => self.report(check, CheckState::Passed, detail, self.now),
                Standing::Undecided { wants_others_first: true } if !is_last => return Outcome::OthersFirst,
                Standing::Asking | Standing::Undecided { .. } => return Outcome::Waiting,
                Standing::Failed(reason) => return Outcome::Failed(check, reason),
                Standing::TimedOut(answer) => {
                    if let Some(outcome) = self.after_timeout(check, instance, &answer) {
                        return outcome;
                    }
                }
            }
        }
        Outcome::Passed
    }

    /// Tells an instance's hooks that it is about to be worked on, and says whether each has been tried.
    ///
    /// This is for an instance that is down, which nothing may hold back.
    pub fn tell_hooks(&mut self, subject: Subject<'_>) -> bool {
        let Subject { instance, is_last, .. } = subject;
        let is_hook = |check: &&Check| matches!(check.kind, CheckKind::Webhook(_) | CheckKind::Drain(_));
        let about = || About::Instance { instance: Box::new(instance.clone()), is_last };
        let hooks = self.at(When::BeforeInstance).filter(is_hook);
        let untried = hooks.filter(|check| {
            let key = key_for(check, instance);
            self.wanted.insert(key.clone());
            self.state.asks.get(&key).is_none_or(|ask| ask.answer.is_none())
                && self.ask(check, key, Some(instance), None, about) == Standing::Asking
        });
        untried.count() == 0
    }

    /// `None` if the instance goes on as if the check had passed.
    fn after_timeout(&mut self, check: &Check, instance: &Instance, answer: &str) -> Option<Outcome<'a>> {
        let (id, timeout) = (&instance.id, humantime::format_duration(check.timeout));
        let is_drain = matches!(check.kind, CheckKind::Drain(_));
        let late = if is_drain {
            format!("not drained within {timeout} (the hook's last answer: {answer})")
        } else {
            describe_timeout(check, answer)
        };
        match (check.on_timeout, check.when) {
            (OnTimeout::Halt, _) => Some(Outcome::Halted(Stop::Halted(if is_drain {
                format!("instance {id} was {late}. Mend the hook, then `resume`.")
            } else {
                format!(
                    "for instance {id}, {late}. Mend it and `resume`, or {}. {KEEPS_CHECKS}",
                    way_past(check)
                )
            }))),
            (OnTimeout::Skip, When::BeforeInstance) => Some(Outcome::Skipped(late)),
            (_, when) => {
                let what = if when == When::BeforeInstance { "were taken down" } else { "have passed" };
                self.warnings.push(format!("some instances {what} though {late}"));
                None
            }
        }
    }

    /// Asks `check` under `key`, unless it has been asked of late, and says where that stands.
    pub(super) fn ask(
        &mut self,
        check: &Check,
        key: String,
        instance: Option<&Instance>,
        data_from: Option<Timestamp>,
        about: impl FnOnce() -> About,
    ) -> Standing {
        let (now, is_command) = (self.now, matches!(check.kind, CheckKind::Command(_)));
        let began = *self.state.began.get_or_insert(now);
        self.wanted.insert(key.clone());
        if let Some(instance) = instance.filter(|_| is_command && !self.state.asks.contains_key(&key)) {
            self.state.add_command(&key, check, instance, self.run);
        }
        let new = Ask { since: now, answer: None, mismatch_since: None };
        let Ask { since, answer, mismatch_since } = self.state.asks.entry(key.clone()).or_insert(new).clone();

        let standing = answer.as_ref().map_or(Standing::Asking, |answer| {
            let Answer { result, asked_at, received_at } = answer;
            let named = |text: &String| {
                instance.map_or_else(|| text.clone(), |it| format!("instance {}: {text}", it.id))
            };
            let is_late = *received_at >= after(since, check.timeout);
            // An instance that has just turned healthy may take the whole time limit to be ready.
            let patience = if check.when == When::AfterInstance { check.timeout } else { LONGEST_MISMATCH };
            let has_lasted =
                is_late || mismatch_since.is_some_and(|since| *received_at >= after(since, patience));
            if matches!(result, CheckResult::Mismatch(_)) && !check.when.is_for_each_instance() && !has_lasted
            {
                self.warnings.push(format!("the check {} has at times been answered wrongly", check.name));
            }
            let (standing, state) = match result {
                // A command that is left in place may run again after a reimage.
                CheckResult::Passed(_) if self.state.has_command_for(&key) => return Standing::Asking,
                CheckResult::Passed(text) => {
                    return Standing::Passed { asked_at: *asked_at, detail: named(text) };
                }
                CheckResult::Failed(text) => (Standing::Failed(text.clone()), CheckState::Failed),
                // Before an instance, a GET is a condition to wait for, such as that it has no connections left.
                CheckResult::Mismatch(text) if has_lasted && check.when != When::BeforeInstance => {
                    (Standing::Failed(text.clone()), CheckState::Failed)
                }
                _ if is_late || result.is_final() => {
                    (Standing::TimedOut(result.text().clone()), CheckState::TimedOut)
                }
                CheckResult::NotYet(_) if is_command => (Standing::Asking, CheckState::Waiting),
                CheckResult::NoAnswer(_) => {
                    (Standing::Undecided { wants_others_first: false }, CheckState::NoAnswer)
                }
                _ => {
                    let wants_others_first = matches!(result, CheckResult::OthersFirst(_));
                    (Standing::Undecided { wants_others_first }, CheckState::Waiting)
                }
            };
            self.report(check, state, named(result.text()), *received_at);
            standing
        });

        let is_due =
            answer.as_ref().is_none_or(|it| now >= after(it.received_at, retry_pause(check, self.poll)));
        if is_due && !is_command && matches!(standing, Standing::Asking | Standing::Undecided { .. }) {
            // Were hooks that answer late asked first, some would be due at every decision, and none would be made.
            let is_slow = answer.is_some_and(|it| {
                matches!(it.result, CheckResult::NoAnswer(_))
                    || it.received_at >= after(it.asked_at, self.poll.interval / 2)
            });
            let (check, about, stage) = (check.clone(), about(), self.stage);
            let question = Question {
                key: key.clone(),
                check,
                about,
                stage,
                since,
                asked_at: now,
                began,
                data_from,
                is_slow,
            };
            self.due.insert(key, question);
        }
        standing
    }
}
