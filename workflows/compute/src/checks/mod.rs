//! Checks: what to ask and when, and what the answers come to. This is pure; `deployment::workflow` does the asking.
//!
//! A decision borrows a [`Checker`], and tells it each thing that it wants to know. The checker starts asking what is
//! new, answers from what has come in, and forgets whatever the decision has not mentioned. So a check that is no
//! longer wanted needs no cancelling, and a decision can be made again after any read.
//!
//! | File | Is about |
//! | --- | --- |
//! | `ask` | one question, until it has a verdict or runs out of time |
//! | `rounds` | the checks that are about the run and not one instance: asked again and again, of some witnesses |
//! | `compare` | when new instances are compared with old, and the verdict |
//! | `limits` | what values and alerts come to |
//! | `commands` | Run Commands: each is started at most once, and always deleted |

mod ask;
mod commands;
mod compare;
mod limits;
mod question;
mod rounds;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rollset_spec::{Check, OnFailure, Rollout, When};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use self::ask::Ask;
pub(crate) use self::ask::{Outcome, Subject};
use self::commands::GuestCommand;
pub(crate) use self::commands::{CommandCall, CommandReply};
pub(crate) use self::compare::{note_if_too_few, time_to_compare};
pub(crate) use self::limits::{instance_named, judge_alerts, judge_limits};
pub(crate) use self::question::{About, Answered, CheckResult, ImageChange, Question};
use self::rounds::Rounds;
pub(crate) use self::rounds::{Bake, warm_up};
use crate::ports::{Instance, VmId};
use crate::run::{CheckState, CheckStatus, PollPolicy, RunId, Stop, is_default};

/// What is being asked for a set. Only the commands outlive a run. This is a stored format.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Checking {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    asks: BTreeMap<String, Ask>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    rounds: BTreeMap<String, Rounds>,
    /// When each instance was last being worked on, while that matters to a check's `warm_up`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    worked_on: BTreeMap<VmId, Timestamp>,
    /// When the run, or its last resumption, first asked anything.
    began: Option<Timestamp>,
    /// What the check that has stopped the run says is to follow, in place of `rollout.on_failure`.
    on_failure: Option<OnFailure>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    commands: Vec<GuestCommand>,
    /// How many commands the set has had, which makes each name new.
    #[serde(skip_serializing_if = "is_default")]
    command_count: u64,
}

impl Checking {
    /// Stops asking, since the run has stopped or paused. Returns the `on_failure` of the check that stopped it.
    pub fn stop(&mut self) -> Option<OnFailure> {
        let Self { commands, command_count, on_failure, .. } = std::mem::take(self);
        *self = Self { commands, command_count, ..Self::default() };
        on_failure
    }
}

/// One decision's use of a run's checks.
pub(crate) struct Checker<'a> {
    state: &'a mut Checking,
    statuses: &'a mut Vec<CheckStatus>,
    /// The checks that are in force.
    pub checks: &'a [Check],
    run: &'a RunId,
    poll: PollPolicy,
    now: Timestamp,
    /// The stage, counted from 1, while the run is in one.
    pub stage: Option<usize>,
    /// The keys of the asks that this decision has mentioned.
    wanted: BTreeSet<String>,
    due: BTreeMap<String, Question>,
    stop: Option<(Stop, Option<OnFailure>)>,
    pub warnings: Vec<String>,
    /// The verdicts that belong in the history.
    pub verdicts: Vec<String>,
}

/// The checks of `rules`, less those that a person has overridden.
pub(crate) fn checks_in_force(rules: &Rollout, statuses: &[CheckStatus]) -> Vec<Check> {
    rules.all_checks().into_iter().filter(|check| !is_overridden(check, statuses)).collect()
}

pub(crate) fn is_overridden(check: &Check, statuses: &[CheckStatus]) -> bool {
    statuses.iter().any(|it| it.name == check.name && it.state == CheckState::Overridden)
}

/// The end of a refusal of a check's name, which follows what it is not a check of.
pub(crate) fn lacks_check(name: &str, known: &[String]) -> String {
    if known.is_empty() {
        format!("has no check {name}; it has none")
    } else {
        format!("has no check {name}; its checks are {}", known.join(", "))
    }
}

const KEEPS_CHECKS: &str =
    "A run keeps the checks that it began with, so to change one, send the request again.";

/// What a person can do about a check that has stopped a run.
pub(crate) fn way_past(check: &Check) -> String {
    format!("`resume --override {} --note WHY`", check.name)
}

impl<'a> Checker<'a> {
    pub fn new(
        state: &'a mut Checking,
        statuses: &'a mut Vec<CheckStatus>,
        checks: &'a [Check],
        run: &'a RunId,
        poll: PollPolicy,
        now: Timestamp,
    ) -> Self {
        Self {
            state,
            statuses,
            checks,
            run,
            poll,
            now,
            stage: None,
            wanted: BTreeSet::new(),
            due: BTreeMap::new(),
            stop: None,
            warnings: Vec::new(),
            verdicts: Vec::new(),
        }
    }

    /// The checks that are asked at `when`, in their order.
    pub fn at(&self, when: When) -> impl Iterator<Item = &'a Check> + use<'a> {
        self.checks.iter().filter(move |check| check.when == when && check.has_own_verdict())
    }

    /// Whether a check that is about the run has stopped it, and why.
    pub fn take_stop(&mut self) -> Option<Stop> {
        let (stop, on_failure) = self.stop.take()?;
        self.blame(on_failure);
        Some(stop)
    }

    /// Records the `on_failure` of the check that has stopped the run.
    pub fn blame(&mut self, on_failure: Option<OnFailure>) {
        self.state.on_failure = on_failure;
    }

    /// Whether any question is due that is likely to be answered promptly.
    pub fn has_prompt_questions(&self) -> bool {
        self.due.values().any(|question| !question.is_slow)
    }

    /// Whether a command that nothing wants any more has yet to be deleted.
    pub fn has_stray_commands(&self) -> bool {
        self.state.commands.iter().any(|command| !self.wanted.contains(&command.ask))
    }

    /// Whether a command is in place on the instance, and so might run again after its reimage.
    pub fn has_command_on(&self, instance: &Instance) -> bool {
        self.state.has_command_on(&instance.id)
    }

    /// Forgets what the decision has not mentioned, and returns the questions that are due.
    pub fn finish(&mut self) -> Vec<Question> {
        self.state.asks.retain(|key, _| self.wanted.contains(key));
        for (key, rounds) in &mut self.state.rounds {
            rounds.drop_round_unless(self.wanted.contains(key));
        }
        std::mem::take(&mut self.due).into_values().collect()
    }

    fn status_of(&mut self, check: &Check) -> Option<&mut CheckStatus> {
        self.statuses.iter_mut().find(|status| status.name == check.name)
    }

    /// A failure stays in the status, whatever the check says of other instances afterwards.
    fn report(&mut self, check: &Check, state: CheckState, detail: String, at: Timestamp) {
        if let Some(status) = self.status_of(check).filter(|status| status.state != CheckState::Failed) {
            (status.state, status.detail, status.checked_at) = (state, Some(detail), Some(at));
        }
    }
}
