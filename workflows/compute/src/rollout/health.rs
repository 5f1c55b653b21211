//! Whether an instance that the run has changed is healthy, and when failures stop the run.

use jiff::Timestamp;
use rollset_spec::{HealthSource, Rollout};

use super::failure::Failure;
use super::phase::InstancePhase;
use super::stages::Stage;
use super::{Inputs, Progress};
use crate::ports::{Instance, InstanceAction, InstanceId, Provisioning, Unhealthy, name_instances};
use crate::run::Stop;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum HealthVerdict {
    Healthy,
    /// The instance is not healthy yet, and still has time.
    Pending,
    Failed(Failure),
}

/// An instance that Azure has finished working on.
#[derive(Clone, Copy)]
pub(crate) struct Recovery {
    pub since: Timestamp,
    /// The last call that it had, where there is just one to name.
    pub after: Option<InstanceAction>,
    /// Whether its health was read after that call.
    pub has_fresh_reading: bool,
}

impl Progress {
    pub fn judge_recovery(
        &self,
        inputs: Inputs<'_>,
        instance: &Instance,
        recovery: Recovery,
    ) -> HealthVerdict {
        if let Provisioning::Failed(reason) = &instance.provisioning {
            return HealthVerdict::Failed(Failure::Provisioning { reason: reason.clone(), operation: None });
        }
        let (Recovery { since, after, .. }, timeout) = (recovery, inputs.rules.health_timeout);
        // Only a reimage is sure to restart an instance. After any other call, no new reading may ever come.
        let trusts_reading = recovery.has_fresh_reading
            || (after != Some(InstanceAction::Reimage)
                && inputs.has_passed(since, inputs.poll.grace_period().min(timeout)));
        let problem = instance.unhealthy_reason().or(match instance.health {
            None if self.health == HealthSource::Extension => Some(Unhealthy::NoReport),
            Some(_) if !trusts_reading => Some(Unhealthy::OutdatedReport),
            _ => None,
        });
        match problem {
            None => HealthVerdict::Healthy,
            Some(problem) if inputs.has_passed(since, timeout) => {
                HealthVerdict::Failed(Failure::HealthTimeout { problem, timeout, after })
            }
            Some(_) => HealthVerdict::Pending,
        }
    }

    /// Why an instance that is done has failed after all. A canary must stay healthy until the others may start.
    pub fn judge_done(&self, instance: &Instance) -> Option<Failure> {
        if self.stage == Stage::Remainder || instance.is_stopped() || instance.is_busy() {
            return None;
        }
        instance.unhealthy_reason().map(Failure::CanaryTurnedUnhealthy)
    }

    pub fn failures(&self) -> impl Iterator<Item = (&InstanceId, &str)> {
        self.phases.values().filter_map(|phase| match phase {
            InstancePhase::Failed { id, reason } => Some((id, reason.as_str())),
            _ => None,
        })
    }

    pub fn stop_if_too_many_failed(&mut self, rules: &Rollout) {
        let Some((_, reason)) = self.failures().nth(rules.max_failed) else { return };
        let failed = name_instances(self.failures().map(|(id, _)| id));
        self.stop(Stop::Unhealthy(format!("{failed} failed: {}", reason.trim_end_matches('.'))));
    }
}
