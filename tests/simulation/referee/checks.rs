//! Promises 8 and 10, for checks: nothing goes ahead that a check has not let through, and each script runs once.
//!
//! The world tells the referee of each answer that could let something through. It never reads what rollset made of one.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rollset_engine::Target;
use rollset_simulator::CheckTruth;
use serde_json::Value;

use super::runs::{Direction, Turn};
use super::stages::stages;
use super::verdicts::{Check, Waiver};
use super::{Dispatch, Invocation, Referee, SECRET, SetHistory};

const BEFORE_RUN: Check = Check(10, "check before the run");
const BEFORE_INSTANCE: Check = Check(10, "check before an instance");
const AFTER_INSTANCE: Check = Check(8, "check after an instance");
const AFTER_STAGE: Check = Check(8, "check after a stage");
const AFTER_RUN: Check = Check(8, "check at the end");
const DEGRADED: Check = Check(8, "degraded release");
const ONCE: Check = Check(10, "command run once");
const CLEANED_UP: Check = Check(6, "command deleted");

/// When each check last gave an answer that could pass, by its name and its instance. Azure Monitor and Prometheus do
/// not know which check asks them, so theirs go by the check's kind.
#[derive(Default)]
pub struct Answers(BTreeMap<(String, Option<String>), Timestamp>);

impl Answers {
    /// With no `vm`, an answer about any instance will do.
    pub fn has_passed(&self, check: &Value, vm: Option<&str>, since: Timestamp) -> bool {
        let is_its = |name: &str| check["name"] == name || check.get(name).is_some();
        let is_about =
            |about: Option<&str>| vm.zip(about).is_none_or(|(vm, about)| vm.eq_ignore_ascii_case(about));
        self.0.iter().any(|((name, about), at)| is_its(name) && is_about(about.as_deref()) && *at >= since)
    }
}

pub fn listed(rules: &Value) -> &[Value] {
    rules["checks"].as_array().map_or(&[], Vec::as_slice)
}

/// Whether a check stands in for a health signal, since it cannot pass a canary that is dead.
pub fn judges_change(rules: &Value) -> bool {
    let canary = stages(rules, 1).into_iter().find(|stage| stage.size > 0);
    let only_bake = || rules["stages"][0]["bake"].as_str().is_some_and(|bake| bake != "0s");
    let has_bake = canary.map_or_else(only_bake, |stage| !stage.bake.is_zero());
    listed(rules).iter().any(|check| {
        let when = check["when"].as_str().unwrap();
        let is_asked = when == "after_instance"
            || (["after_stage", "always"].contains(&when) && rules["is_emergency"] != true);
        let is_about_instances = (check["webhook"].is_object() && when != "always")
            || check["command"].is_object()
            || check["http"]["url"].as_str().is_some_and(|url| url.contains('{'))
            || (check["metric"].is_object() && check["metric"]["resource"].is_null())
            || check["prometheus"]["instance_label"].is_string()
            || check["compare"].is_object();
        is_asked
            && check["on_timeout"].as_str().is_none_or(|it| it == "halt")
            && (is_about_instances || (has_bake && when != "after_instance"))
    })
}

/// Whether an instance is given its place some time before its first call.
pub fn holds_places(rules: &Value) -> bool {
    rules["drain"].is_object() || listed(rules).iter().any(|check| check["when"] == "before_instance")
}

/// Whether `reason` is that of a check or a drain which the rules let run out of time.
pub fn may_skip(rules: &Value, reason: &Value) -> bool {
    let reason = reason.as_str().unwrap();
    let is_blamed = |check: &Value| {
        (check["when"] == "before_instance" && check["on_timeout"] == "skip")
            && reason.contains(&format!("the check {} had no verdict", check["name"].as_str().unwrap()))
    };
    listed(rules).iter().any(is_blamed)
        || (rules["drain"]["on_timeout"] == "skip" && reason.contains("not drained"))
}

impl SetHistory {
    /// The checks at these times that are certainly in force, and that nothing but a pass gets past.
    fn binding(&self, turn: &Turn, times: &[&str]) -> Vec<Value> {
        let is_binding = |check: &&Value| {
            let when = check["when"].as_str().unwrap();
            let is_hurried =
                turn.direction != Direction::Forward || turn.rules.any(|it| it["is_emergency"] == true);
            times.contains(&when)
                && (when == "before_instance"
                    || !is_hurried
                    || (when == "after_instance" && turn.direction == Direction::Forward))
                && check["on_timeout"]
                    .as_str()
                    .is_none_or(|it| it == "halt" || (it, when) == ("skip", "before_instance"))
                && check.get("compare").is_none_or(|_| check.get("max").is_some())
                && !self.turns.overridden.contains(check["name"].as_str().unwrap())
                && turn.rules.all(|rules| listed(rules).contains(check))
        };
        listed(turn.rules.first())
            .iter()
            .filter(is_binding)
            .filter(|_| !self.has_unseen_past)
            .cloned()
            .collect()
    }

    /// What is wrong with taking an instance away, if a check before it has not passed.
    pub(super) fn unchecked_before(&self, turn: &Turn, vm: &str) -> Option<String> {
        let check = self.unpassed(&self.binding(turn, &["before_instance"]), Some(vm), self.turns.began)?;
        Some(format!("{vm} was taken away, and the check {check} had not passed"))
    }

    fn unpassed(&self, checks: &[Value], vm: Option<&str>, since: Timestamp) -> Option<Value> {
        checks
            .iter()
            .find(|check| !self.answers.has_passed(check, vm, since))
            .map(|check| check["name"].clone())
    }
}

/// An instance that a run has changed, as it is when the run claims success.
pub struct Changed {
    pub vm: String,
    pub is_degraded: bool,
}

impl Referee {
    /// A step that loses its answer would ask for as long as it may last, and so would every step after it.
    pub fn hook_asked(&mut self, invocation: &mut Invocation, body: &Value) {
        let count = invocation.hook_posts.entry(body.to_string()).or_default();
        *count += 1;
        if *count == 10 {
            self.breach(1, format!("a hook is asked in a loop: {body}"));
        }
    }

    /// Notes an answer that speaks for how things were at `time`.
    pub fn answered(&mut self, target: &Target, check: &str, vm: Option<&str>, time: Timestamp) {
        let last =
            self.history(target).answers.0.entry((check.to_owned(), vm.map(str::to_owned))).or_insert(time);
        *last = time.max(*last);
    }

    fn judge_checks(&mut self, what: Check, checks: &[Value], fault: Option<String>) {
        if !checks.is_empty() {
            self.judge(what, fault, None);
        }
    }

    /// Judges the first call of a run on an instance or VM.
    pub(super) fn judge_checks_before(
        &mut self,
        dispatch: &Dispatch,
        vm: &str,
        was_down: bool,
        waiver: Option<Waiver>,
    ) {
        let (turn, history) = (&dispatch.invocation.turn, &self.sets[&dispatch.target]);
        let (own, of_run) =
            (history.binding(turn, &["before_instance"]), history.binding(turn, &["before_run"]));
        let blame = |name| format!("{vm} was started, and the check {name} had not passed");
        let early = history.unchecked_before(turn, vm).filter(|_| !was_down);
        // With no instance serving, there is none to ask.
        let unasked = history
            .unpassed(&of_run, None, history.turns.began)
            .filter(|_| !history.turns.found_none_serving);
        let unasked = unasked.map(blame);
        let no_witness = history.turns.no_witness;
        if !own.is_empty() {
            self.judge(BEFORE_INSTANCE, early, waiver);
        }
        if !of_run.is_empty() {
            self.judge(BEFORE_RUN, unasked, no_witness);
        }
    }

    /// Judges the start of an instance after a stage whose bake cannot have ended before `bake_ended`.
    pub(super) fn judge_checks_after_stage(
        &mut self,
        dispatch: &Dispatch,
        name: &str,
        bake_ended: Timestamp,
    ) {
        let history = &self.sets[&dispatch.target];
        let checks = history.binding(&dispatch.invocation.turn, &["after_stage", "always"]);
        let fault = history.unpassed(&checks, None, bake_ended);
        let fault = fault
            .map(|check| format!("{name} was started, and the check {check} had not passed since the bake"));
        self.judge_checks(AFTER_STAGE, &checks, fault);
    }

    /// Judges a claim of success.
    pub(super) fn judge_checks_at_end(&mut self, target: &Target, turn: &Turn, changed: &[Changed]) {
        let history = &self.sets[target];
        let called_at = |it: &Changed| history.turns.progress.called_at.get(&it.vm).copied();
        let Some(last_call) = changed.iter().filter_map(called_at).max() else { return };
        let own = history.binding(turn, &["after_instance"]);
        let (of_run, once) =
            (history.binding(turn, &["after_stage", "always"]), history.binding(turn, &["after_run"]));
        let blame = |what: String| format!("{} succeeded, and {what}", turn.request_id);

        let unverified = changed.iter().find_map(|it| {
            let check = history.unpassed(&own, Some(&it.vm), called_at(it)?)?;
            Some(blame(format!("{} has not passed the check {check}", it.vm)))
        });
        let unpassed =
            history.unpassed(&of_run, None, last_call).or(history.unpassed(&once, None, history.turns.began));
        let unpassed =
            unpassed.map(|check| blame(format!("the check {check} has not passed since its last call")));
        let degraded = changed.iter().find(|it| it.is_degraded && called_at(it).is_some());
        let degraded = degraded.map(|it| blame(format!("{} serves errors", it.vm)));
        let at_end = [of_run, once].concat();
        self.judge_checks(AFTER_INSTANCE, &own, unverified);
        self.judge_checks(AFTER_RUN, &at_end, unpassed);
        self.judge_checks(DEGRADED, &[own, at_end].concat(), degraded);
    }

    /// A frozen worker has sent the PUT of this command late.
    pub fn command_sent_late(&mut self, name: &str) {
        self.late_commands.insert(name.to_owned());
    }

    /// Judges the Run Commands, once every run has stopped. `warnings` holds all that the runs have warned of.
    pub fn audit_commands(&mut self, truth: &CheckTruth, warnings: &str) {
        let mut seen = BTreeSet::new();
        for execution in &truth.executions {
            let name = &execution.command;
            let waiver = Waiver::LateCall.when(self.late_commands.contains(name));
            let is_repeat = !seen.insert(name) && !warnings.contains(name);
            self.judge(ONCE, is_repeat.then(|| format!("the command {name} ran twice")), waiver);
            let is_left = truth.guests.iter().any(|guest| !guest.deleted && guest.commands.contains(name));
            let fault =
                (is_left && !warnings.contains(name)).then(|| format!("the command {name} is left in place"));
            self.judge(CLEANED_UP, fault, waiver);
            self.published("a command", &format!("{} {:?}", execution.script, execution.parameters));
        }
        self.judge(SECRET, (truth.leaked_tokens > 0).then(|| "a token went to a blob".to_owned()), None);
    }
}
