//! The check that an instance must pass before it is taken down.
//!
//! A check has a result of its own for each instance. A check that cannot be reached is no failed read, so it holds
//! up only the instances that it is about.

use std::collections::BTreeMap;
use std::time::Duration;

use rollset_spec::{Drain, OnTimeout, Rollout};

use super::member::Member;
use super::phase::InstancePhase;
use super::{Inputs, Progress};
use crate::ports::{CheckResult, Instance, VmId};
use crate::run::Stop;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Check {
    /// The user's hook has emptied the instance.
    Drain(Drain),
}

impl Check {
    fn before_instance(rules: &Rollout) -> Option<Self> {
        rules.drain.clone().map(Self::Drain)
    }

    /// How long one instance has to pass, and what becomes of one that does not.
    fn deadline(&self) -> (Duration, OnTimeout) {
        match self {
            Self::Drain(drain) => (drain.timeout, drain.on_timeout),
        }
    }

    fn describe_timeout(&self, last_answer: &str) -> String {
        let timeout = humantime::format_duration(self.deadline().0);
        match self {
            Self::Drain(_) => format!("not drained within {timeout} (the hook's last answer: {last_answer})"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CheckRequest {
    pub check: Check,
    pub instances: Vec<Instance>,
}

/// The results that this step has so far. An instance is checked once a step until it passes.
pub(crate) type CheckResults = BTreeMap<VmId, CheckResult>;

impl Progress {
    /// Gives each newly chosen instance its place in the budget, if there is a check, and says whether it did.
    ///
    /// The place is committed before the check runs, so that no crash can leave more drained than the budget allows.
    pub(super) fn start_checks(&mut self, inputs: Inputs<'_>, chosen: &[&Member<'_>]) -> bool {
        if Check::before_instance(inputs.rules).is_none() || chosen.is_empty() {
            return false;
        }
        for member in chosen {
            self.set_phase(&member.instance.vm_id, Some(InstancePhase::Checking { since: inputs.now }));
        }
        self.next_poll_at = inputs.now;
        true
    }

    /// Moves on each instance that is being checked, or asks for the results that are missing.
    pub(super) fn apply_check_results(
        &mut self,
        inputs: Inputs<'_>,
        members: &[Member<'_>],
        results: &CheckResults,
        warnings: &mut Vec<String>,
    ) -> Result<(), Box<CheckRequest>> {
        let Some(check) = Check::before_instance(inputs.rules) else { return Ok(()) };
        let (mut answered, mut unasked) = (Vec::new(), Vec::new());
        for Member { instance, .. } in members {
            let Some(&InstancePhase::Checking { since }) = self.phase(&instance.vm_id) else { continue };
            match results.get(&instance.vm_id) {
                Some(result) => answered.push((instance, since, result)),
                None => unasked.push((*instance).clone()),
            }
        }
        if !unasked.is_empty() {
            return Err(Box::new(CheckRequest { check, instances: unasked }));
        }
        let (timeout, on_timeout) = check.deadline();
        for (instance, since, result) in answered {
            let phase = match result {
                CheckResult::Passed => Some(InstancePhase::Checked),
                _ if !inputs.has_passed(since, timeout) => continue,
                CheckResult::Pending(answer) | CheckResult::Unavailable(answer) => {
                    let late = check.describe_timeout(answer);
                    match on_timeout {
                        OnTimeout::Halt => {
                            let reason =
                                format!("instance {} was {late}. Mend the hook, then `resume`.", instance.id);
                            self.stop(Stop::Halted(reason));
                            None
                        }
                        OnTimeout::Skip => Some(InstancePhase::Skipped { reason: late }),
                        OnTimeout::Proceed => {
                            warnings.push(format!("some instances were taken down though {late}"));
                            Some(InstancePhase::Checked)
                        }
                    }
                }
            };
            self.set_phase(&instance.vm_id, phase);
        }
        self.abandon_unwanted(inputs);
        Ok(())
    }
}
