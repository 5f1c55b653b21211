//! Where a rollout waits for its checks: before and after each instance, after each stage, and at the end.

use std::time::Duration;

use jiff::Timestamp;
use rollset_spec::{SizedStage, When};

use super::failure::Failure;
use super::member::{Availability, Member, Work};
use super::phase::InstancePhase;
use super::{Inputs, Progress};
use crate::checks::{Bake, Checker, Outcome, Subject, way_past};
use crate::ports::{Instance, VmId};
use crate::run::Stop;

/// How often an instance may ask to go after the others. Leadership can move, but several that all ask must not take
/// turns for ever.
const MAX_DEFERRALS: u8 = 3;

/// A stage that takes no instance and no time has nothing new to show.
fn is_judged(stages: &[SizedStage], place: usize) -> bool {
    let before = place.checked_sub(1).map_or(Some(0), |before| stages[before].limit);
    stages
        .get(place)
        .is_some_and(|it| it.limit != Some(0) && (it.limit != before || it.bake > Duration::ZERO))
}

impl Progress {
    /// Gives each newly chosen instance its place in the budget, if there is a check, and says whether it did.
    ///
    /// The place is committed before the check runs, so that no crash can leave more drained than the budget allows.
    pub(super) fn start_checks(
        &mut self,
        inputs: Inputs<'_>,
        checker: &Checker<'_>,
        chosen: &[&Member<'_>],
    ) -> bool {
        if checker.at(When::BeforeInstance).next().is_none() || chosen.is_empty() {
            return false;
        }
        for member in chosen {
            // A hook may drain an instance by failing its probe, so only what it was beforehand counts.
            let was_down = member.availability == Availability::Down;
            self.set_phase(
                &member.instance.vm_id,
                Some(InstancePhase::Checking { since: inputs.now, was_down }),
            );
        }
        self.next_poll_at = inputs.now;
        true
    }

    /// The phase of an instance that has turned healthy.
    pub fn phase_when_healthy(inputs: Inputs<'_>) -> InstancePhase {
        let has_checks = inputs.rules.checks.iter().any(|check| check.when == When::AfterInstance);
        if has_checks { InstancePhase::Verifying { since: inputs.now } } else { InstancePhase::Done }
    }

    /// The instances that have passed their `after_instance` checks since this was last asked.
    pub fn take_verified(&mut self) -> Vec<VmId> {
        std::mem::take(&mut self.verified)
    }

    /// Moves on each instance that is waiting for its own checks. `are_all` says that the set has no other members.
    pub(super) fn check_instances(
        &mut self,
        inputs: Inputs<'_>,
        members: &[Member<'_>],
        checker: &mut Checker<'_>,
        are_all: bool,
    ) {
        let unfinished = members.iter().filter(|member| match self.phase(&member.instance.vm_id) {
            Some(phase) => phase.is_in_progress(),
            None => matches!(member.work, Work::Needed | Work::Removal),
        });
        let is_alone = are_all && unfinished.count() == 1;
        for &Member { instance, .. } in members {
            let is_last = is_alone || self.deferrals.get(&instance.vm_id) >= Some(&MAX_DEFERRALS);
            let subject = |since| Subject { instance, since, is_last };
            match self.phase(&instance.vm_id) {
                Some(&InstancePhase::Checking { since, was_down: true })
                    if checker.tell_hooks(subject(since)) =>
                {
                    self.set_phase(&instance.vm_id, Some(InstancePhase::Checked));
                }
                Some(&InstancePhase::Checking { since, was_down: false }) => {
                    self.check_before(inputs, subject(since), checker);
                }
                Some(phase) if let Some(since) = phase.verifying_since() => {
                    self.check_after(inputs, subject(since), checker);
                }
                _ => {}
            }
        }
    }

    fn check_before(&mut self, inputs: Inputs<'_>, subject: Subject<'_>, checker: &mut Checker<'_>) {
        let Instance { vm_id, id, .. } = subject.instance;
        let phase = match checker.instance(When::BeforeInstance, subject) {
            Outcome::Waiting => return,
            Outcome::Passed => Some(InstancePhase::Checked),
            Outcome::Skipped(reason) => Some(InstancePhase::Skipped { reason }),
            Outcome::OthersFirst => {
                *self.deferrals.entry(vm_id.clone()).or_default() += 1;
                None
            }
            Outcome::Halted(stop) => {
                self.stop(stop);
                None
            }
            Outcome::Failed(check, reason) => {
                let cause = format!(
                    "the check {} failed before instance {id}: {}",
                    check.name,
                    reason.trim_end_matches('.')
                );
                if self.stopping.is_none() {
                    checker.blame(check.on_failure);
                }
                self.stop(if inputs.is_rollback {
                    Stop::Halted(format!("{cause}. Mend it and `resume`, or {}.", way_past(check)))
                } else {
                    Stop::Unhealthy(cause)
                });
                None
            }
        };
        self.set_phase(vm_id, phase);
    }

    fn check_after(&mut self, inputs: Inputs<'_>, subject: Subject<'_>, checker: &mut Checker<'_>) {
        let Instance { vm_id, id, .. } = subject.instance;
        match checker.instance(When::AfterInstance, subject) {
            Outcome::Waiting | Outcome::OthersFirst | Outcome::Skipped(_) => return,
            Outcome::Passed => {}
            // Going back must not depend on a check that may have been written for the change.
            Outcome::Failed(check, reason) if inputs.is_rollback => {
                let name = &check.name;
                checker.warnings.extend([
                    format!("instance {id} is back, and failed the check {name}: {reason}"),
                    format!("if {name} is only for the change, `resume --override {name} --note WHY` stops waiting for it"),
                ]);
            }
            Outcome::Halted(_) if inputs.is_rollback => {
                checker
                    .warnings
                    .push("some instances are back, and their checks had no verdict in time".to_owned());
            }
            Outcome::Halted(stop) => return self.stop(stop),
            Outcome::Failed(check, reason) => {
                let was_stopping = self.stopping.is_some();
                self.fail(vm_id, id, &Failure::Check { name: check.name.clone(), reason });
                self.stop_if_too_many_failed(inputs.rules);
                if self.stopping.is_some() && !was_stopping {
                    checker.blame(check.on_failure);
                }
                return;
            }
        }
        if matches!(self.phase(vm_id), Some(InstancePhase::Verifying { .. })) {
            self.set_phase(vm_id, Some(InstancePhase::Done));
            self.verified.push(vm_id.clone());
        }
    }

    /// Whether the checks that are about the run apply. They do not to creation, plain growth or a run with no work.
    fn is_change(&self, inputs: Inputs<'_>, members: &[Member<'_>]) -> bool {
        inputs.is_trial
            || !self.only_verifies
            || members.iter().any(|it| matches!(it.work, Work::Needed | Work::Removal))
    }

    /// The instances that the checks are to judge: those that the run has changed, and those that have the change from
    /// elsewhere while it is on trial, or if the run has none to change.
    fn changed<'a>(&self, inputs: Inputs<'_>, members: &[Member<'a>]) -> Vec<&'a Instance> {
        let mut changed: Vec<_> = self.proven(members).map(|member| member.instance).collect();
        let has_work = || members.iter().any(|it| it.work == Work::Needed) || !self.is_idle();
        let counts_others = if changed.is_empty() { !has_work() } else { inputs.is_trial };
        if counts_others {
            changed.extend(self.changed_by_others(members));
        }
        changed
    }

    /// Keeps asking the checks that are about the run, and names those that keep new instances from starting.
    pub(super) fn check_run(
        &self,
        inputs: Inputs<'_>,
        members: &[Member<'_>],
        checker: &mut Checker<'_>,
    ) -> Vec<String> {
        if inputs.rules.checks.is_empty() || self.is_stopping(inputs) || !self.is_change(inputs, members) {
            return Vec::new();
        }
        checker.note_work(self.in_progress());
        // Work can turn up in a run whose plan had none, and so asked nothing.
        let serving: Vec<_> = members
            .iter()
            .filter(|it| it.availability == Availability::Serving)
            .map(|it| it.instance)
            .collect();
        let mut holding = checker.before_run(&serving);
        // A last stage can begin to bake again after the end seemed to have come.
        self.check_stage(inputs, members, checker);
        if let Some(since) = self.ending_since {
            self.check_end(inputs, since, members, checker);
        }
        holding.extend(checker.always(&self.changed(inputs, members), None, self.ending_since.is_none()));
        holding
    }

    /// Asks the checks of a stage that is baking, and names those that keep it from ending.
    pub(super) fn check_stage(
        &self,
        inputs: Inputs<'_>,
        members: &[Member<'_>],
        checker: &mut Checker<'_>,
    ) -> Vec<String> {
        let Some(since) = self.baking_since().filter(|_| !inputs.rules.checks.is_empty()) else {
            return Vec::new();
        };
        let stages = Self::stages_of(inputs, members);
        let has_own = self.proven(members).next().is_some();
        if !is_judged(&stages, self.stage) || !has_own || !self.is_change(inputs, members) {
            return Vec::new();
        }
        let is_unchanged =
            |it: &&Member<'_>| it.work == Work::Needed && self.phase(&it.instance.vm_id).is_none();
        let unchanged: Vec<_> = members.iter().filter(is_unchanged).map(|member| member.instance).collect();
        let compared =
            (0..stages.len()).filter(|place| is_judged(&stages, *place) && stages[*place].limit.is_some());
        let bake = Bake { since, length: stages[self.stage].bake, compared_stages: compared.count() };
        checker.after_stage(bake, &self.changed(inputs, members), &unchanged)
    }

    /// Names the checks that keep a rollout with nothing left to do from ending.
    pub(super) fn check_last(
        &mut self,
        inputs: Inputs<'_>,
        members: &[Member<'_>],
        checker: &mut Checker<'_>,
    ) -> Vec<String> {
        if inputs.rules.checks.is_empty() || !self.is_change(inputs, members) {
            return Vec::new();
        }
        let since = *self.ending_since.get_or_insert(inputs.now);
        self.check_end(inputs, since, members, checker)
    }

    fn check_end(
        &self,
        inputs: Inputs<'_>,
        since: Timestamp,
        members: &[Member<'_>],
        checker: &mut Checker<'_>,
    ) -> Vec<String> {
        let stage = checker.stage.take();
        let unpassed =
            checker.after_run(since, self.proven(members).next().is_some(), &self.changed(inputs, members));
        checker.stage = stage;
        unpassed
    }
}
