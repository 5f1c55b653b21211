//! Whether an instance that the run has changed is healthy, and when failures stop the run.

use std::time::Duration;

use jiff::Timestamp;
use rollset_spec::{HealthSource, Rollout};

use super::failure::Failure;
use super::member::{Availability, Member, Work};
use super::phase::{BadReport, InstancePhase};
use super::{Decision, Inputs, Progress};
use crate::ports::{Instance, InstanceAction, InstanceId, Provisioning, Unhealthy, VmId, name_instances};
use crate::run::Stop;

/// How long an instance that was healthy may be unhealthy before it has failed, unless `health_timeout` is shorter.
const LONGEST_RELAPSE: Duration = Duration::from_secs(30);

/// How long an instance has to turn healthy, if automatic repairs take it after `grace_period`. The rest of that
/// time is for seeing the failure and putting the model back, so that the repair makes a good instance.
pub(crate) fn time_before_repair(grace_period: Duration) -> Duration {
    grace_period.saturating_sub(Duration::from_mins(2)).max(grace_period / 2)
}

/// Each failure is kept in the checkpoint. Past this many, Azure's messages would add size and no news.
const FAILURES_IN_FULL: usize = 20;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum HealthVerdict {
    Healthy,
    /// The instance is not healthy yet, and still has time. With its report, once it has said that it is unhealthy.
    Pending(Option<BadReport>),
    Failed(Failure),
}

/// An instance that Azure has finished working on.
#[derive(Clone)]
pub(crate) struct Recovery {
    pub since: Timestamp,
    /// The last call that it had, where there is just one to name.
    pub after: Option<InstanceAction>,
    /// Whether its health was read after that call.
    pub has_fresh_reading: bool,
    pub report: Option<BadReport>,
}

/// An instance that has failed.
#[derive(Clone, Copy)]
pub(super) struct FailedInstance<'a> {
    pub id: &'a InstanceId,
    pub reason: &'a str,
    /// The instance was down before the run touched it, so its failure says nothing about the change.
    pub is_excused: bool,
}

impl Progress {
    pub fn judge_recovery(
        &self,
        inputs: Inputs<'_>,
        instance: &Instance,
        recovery: Recovery,
    ) -> HealthVerdict {
        let (Recovery { since, after, has_fresh_reading, report }, timeout) =
            (recovery, inputs.rules.health_timeout);
        if let Provisioning::Failed(reason) = &instance.provisioning {
            return HealthVerdict::Failed(Failure::Provisioning { reason: reason.clone(), operation: None });
        } else if report.as_ref().is_some_and(|report| instance.markers.has_new_disk(&report.markers)) {
            return HealthVerdict::Failed(Failure::Repaired);
        }
        let trusts_reading = if inputs.health_asked_at.is_some() {
            // A load balancer takes a while to notice that an instance has restarted, and is asked again in any case.
            instance.health_read_at() >= Some(since)
        } else {
            // Only a reimage is sure to restart an instance. After any other call, no new reading may ever come.
            has_fresh_reading
                || (after != Some(InstanceAction::Reimage)
                    && inputs.has_passed(since, inputs.poll.grace_period().min(timeout)))
        };
        let is_outdated = instance.health.is_some() && !trusts_reading;
        let problem = self.problem_of(instance).or(is_outdated.then_some(Unhealthy::OutdatedReport));
        let timeout = self.time_to_recover(inputs, problem);
        match problem {
            None => HealthVerdict::Healthy,
            Some(problem) if inputs.has_been_seen_for(since, timeout) => {
                HealthVerdict::Failed(Failure::HealthTimeout { problem, timeout, after })
            }
            Some(Unhealthy::ProbeFails | Unhealthy::NoAnswer) => {
                HealthVerdict::Pending(report.or_else(|| Some(BadReport::of(instance))))
            }
            Some(_) => HealthVerdict::Pending(report),
        }
    }

    /// How long an instance with this problem has to turn healthy. Repairs leave alone one that is still initializing.
    pub(super) fn time_to_recover(&self, inputs: Inputs<'_>, problem: Option<Unhealthy>) -> Duration {
        let repair = self
            .repair_grace_period
            .filter(|_| matches!(problem, Some(Unhealthy::ProbeFails | Unhealthy::NoAnswer)));
        repair.map_or(Duration::MAX, time_before_repair).min(inputs.rules.health_timeout)
    }

    /// Why an instance that has the change is not healthy. Where there is a health source, no report is no health.
    fn problem_of(&self, instance: &Instance) -> Option<Unhealthy> {
        let lacks_report = self.health != HealthSource::None && instance.health.is_none();
        instance.unhealthy_reason().or(lacks_report.then_some(Unhealthy::NoReport))
    }

    /// The next phase of an instance that is `Verifying`, `Done` or `Relapsed`.
    pub fn watch(&self, inputs: Inputs<'_>, instance: &Instance) -> Result<Option<InstancePhase>, Failure> {
        let limit = LONGEST_RELAPSE.min(inputs.rules.health_timeout);
        // The source may be an extension that somebody has added to the model since.
        let problem =
            if instance.is_stale() { instance.unhealthy_reason() } else { self.problem_of(instance) };
        let phase = self.phase(&instance.vm_id);
        let verifying_since = phase.and_then(InstancePhase::verifying_since);
        Ok(Some(match (phase, problem) {
            _ if instance.is_stopped() => {
                return Ok(verifying_since.is_none().then_some(InstancePhase::Done));
            }
            (Some(InstancePhase::Relapsed { report, .. }), _)
                if instance.markers.has_new_disk(&report.markers) =>
            {
                return Err(Failure::Repaired);
            }
            (Some(InstancePhase::Relapsed { since, .. }), Some(problem))
                if inputs.has_been_seen_for(*since, limit) =>
            {
                return Err(Failure::Relapsed(problem));
            }
            (Some(phase @ InstancePhase::Relapsed { .. }), Some(_)) => phase.clone(),
            // Somebody else's work on an instance says nothing about the change.
            (_, None | Some(Unhealthy::Provisioning)) => {
                verifying_since.map_or(InstancePhase::Done, |since| InstancePhase::Verifying { since })
            }
            (_, Some(_)) => InstancePhase::Relapsed {
                since: inputs.now,
                report: BadReport::of(instance),
                verifying_since,
            },
        }))
    }

    /// Whether an instance that was healthy may be about to fail.
    pub(super) fn has_relapse(&self) -> bool {
        self.phases.values().any(|phase| matches!(phase, InstancePhase::Relapsed { .. }))
    }

    /// Fails an instance. If it has failed already, the first reason stands.
    pub fn fail(&mut self, vm: &VmId, id: &InstanceId, failure: &Failure) {
        if matches!(self.phase(vm), Some(InstancePhase::Failed { .. })) {
            return;
        }
        let is_one_of_many = self.failures().nth(FAILURES_IN_FULL - 1).is_some();
        let mut reason = if is_one_of_many { failure.brief() } else { failure.to_string() };
        if self.is_excused(vm) {
            reason = format!("it was down before the run, and {}", reason.trim_start_matches("it "));
        }
        self.set_phase(vm, Some(InstancePhase::Failed { id: id.clone(), reason }));
    }

    pub fn is_excused(&self, vm: &VmId) -> bool {
        self.down_before.contains(vm)
    }

    pub(super) fn failures(&self) -> impl Iterator<Item = FailedInstance<'_>> {
        self.phases.iter().filter_map(|(vm, phase)| match phase {
            InstancePhase::Failed { id, reason } => {
                Some(FailedInstance { id, reason, is_excused: self.is_excused(vm) })
            }
            _ => None,
        })
    }

    /// Names the failures for which `counts` holds, if there are more of them than `tolerated`.
    pub(super) fn describe_failures(
        &self,
        tolerated: usize,
        counts: fn(&FailedInstance<'_>) -> bool,
    ) -> Option<String> {
        let reason = self.failures().filter(counts).nth(tolerated)?.reason.trim_end_matches('.');
        Some(format!("{} failed: {reason}", name_instances(self.failures().filter(counts).map(|it| it.id))))
    }

    pub fn stop_if_too_many_failed(&mut self, rules: &Rollout) {
        if let Some(cause) = self.describe_failures(rules.max_failed, |failure| !failure.is_excused) {
            self.stop(Stop::Unhealthy(cause));
        }
    }

    /// An instance has been deleted. `is_scale_in` says that this had nothing to do with its health.
    ///
    /// One that had failed still counts against `max_failed`.
    pub fn mark_gone(&mut self, vm: &VmId, is_scale_in: bool) {
        self.gone += 1;
        let Some(phase) = self.phase(vm).filter(|phase| phase.is_in_progress()) else {
            return self.phases.retain(|other, phase| other != vm || *phase != InstancePhase::Done);
        };
        if let Some(BadReport { id, .. }) = phase.bad_report().filter(|_| !is_scale_in).cloned() {
            return self.fail(vm, &id, &Failure::Deleted);
        }
        self.phases.remove(vm);
        self.lost_canaries += usize::from(self.is_at_canary() && !self.only_verifies);
        if self.lost_canaries >= 2 {
            let reason =
                "two canaries were deleted before they served. Find out what deletes them, then `resume`.";
            self.stop(Stop::Halted(reason.to_owned()));
        }
    }

    /// The instances that the run has changed and that still run, as evidence for the change.
    pub(super) fn proven<'m, 'a>(&self, members: &'m [Member<'a>]) -> impl Iterator<Item = &'m Member<'a>> {
        members.iter().filter(|Member { instance, .. }| {
            self.phase(&instance.vm_id) == Some(&InstancePhase::Done) && !instance.is_stopped()
        })
    }

    /// The instances worth a diagnosis, each with the reason: those that have failed, or if the run stops for harm
    /// that is no one instance's, some that have the change.
    pub fn suspects<'s>(
        &'s self,
        members: &[Member<'s>],
        decision: &'s Decision<'_>,
    ) -> Vec<(&'s Instance, &'s str)> {
        let failed =
            members.iter().filter_map(|Member { instance, .. }| match self.phase(&instance.vm_id)? {
                InstancePhase::Failed { reason, .. } => Some((*instance, reason.as_str())),
                _ => None,
            });
        let (Decision::Stop(Stop::Unhealthy(cause)), None) = (decision, self.failures().next()) else {
            // The halt names the first, so those that were failing before the run come last.
            let mut failed: Vec<_> = failed.collect();
            failed.sort_by_key(|(instance, _)| self.is_excused(&instance.vm_id));
            return failed;
        };
        let is_down = |it: &&Member<'_>| it.work == Work::None && it.is_out_of_service() && !it.is_sick;
        members
            .iter()
            .filter(is_down)
            .chain(self.proven(members))
            .map(|it| (it.instance, cause.as_str()))
            .collect()
    }

    /// Why a rollout that has nothing left to do has not succeeded, if it has not.
    pub(super) fn lack_of_evidence(&self, inputs: Inputs<'_>, members: &[Member<'_>]) -> Option<Stop> {
        if inputs.is_rollback
            && let Some(cause) = self.describe_failures(inputs.rules.max_failed, |_| true)
        {
            return Some(Stop::Unhealthy(cause));
        }
        let serves_with_change =
            |it: &Member<'_>| it.work == Work::None && it.availability == Availability::Serving;
        let others_serve = members.iter().any(serves_with_change);
        if self.proven(members).next().is_some() || (self.only_verifies && others_serve) {
            return None;
        }
        let is_down_with_change = |it: &Member<'_>| it.work == Work::None && it.is_out_of_service();
        if let Some(cause) = self.describe_failures(0, |failure| !failure.is_excused) {
            Some(Stop::Unhealthy(cause))
        } else if let Some(cause) = self.describe_failures(0, |_| true) {
            Some(Stop::Halted(format!(
                "{cause}. No other instance has tried the change. Mend it, then `resume`."
            )))
        } else if !self.only_verifies && !others_serve && members.iter().any(is_down_with_change) {
            Some(Stop::Unhealthy("no instance serves with the change".to_owned()))
        } else {
            let reason =
                self.phases.values().find_map(InstancePhase::skip_reason).filter(|_| !others_serve)?;
            Some(Stop::Halted(format!(
                "every instance was skipped, so nothing has tried the change: {reason}. Mend that, then `resume`."
            )))
        }
    }
}
