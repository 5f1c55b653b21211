//! Watching the sets that are done, until the campaign ends.
//!
//! The campaign only notices that an instance is down. Whether that is harm is for the set's own rollout to judge, in
//! a run that takes up the watch of the one that rolled it.

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{Image, ScaleSetId};

use super::CampaignWorkflow;
use super::state::{Campaign, CampaignMember, Direction, Errand, MemberState};
use super::waves::Limits;
use crate::deployment::Observations;
use crate::ports::{ErrorClass, Instance};
use crate::run::{PortError, ReadRetry, RunState};

/// What a look at a set that is done has found.
pub(crate) enum Finding {
    /// No instance that the campaign changed is down, or the set has been given another change since.
    Fine,
    InDoubt,
    /// The set's load balancers have been asked, and have yet to answer.
    Pending,
    /// The set speaks against the image, and no run of the campaign's can add to that.
    Harmed(String),
}

impl CampaignWorkflow {
    pub(super) async fn check_member(
        &self,
        id: &ScaleSetId,
        image: Option<&Image>,
        since: Option<Timestamp>,
    ) -> Result<Finding, PortError> {
        let state = match self.deployments.state(id).await {
            // Nothing can show any longer that the set serves.
            Err(error) if error.is_unreadable() => return Ok(Finding::Harmed(error.to_string())),
            state => state?.unwrap_or_default(),
        };
        let Some(watched) = &state.set.watched else {
            let tried = state.set.last_change.as_ref().and_then(|change| change.model.as_ref());
            let is_withdrawn = image.is_some()
                && tried.is_some_and(|it| it.image.as_ref() == image)
                && state.set.image() != image;
            return Ok(if is_withdrawn {
                Finding::Harmed("it has been rolled back".to_owned())
            } else {
                Finding::Fine
            });
        };
        if let Some(backends) = &state.set.backends {
            let (poll, now) = (self.deployments.config().poll(), self.deployments.now());
            let is_recent =
                backends.fresh_health(poll, now).is_some_and(|health| Some(health.asked_at) >= since);
            let is_refused = backends.error().is_some_and(|error| error.class == ErrorClass::Permanent);
            // The answer is for the next look.
            self.deployments.request_backend_health(id).await?;
            if !is_recent {
                return Ok(if is_refused { Finding::InDoubt } else { Finding::Pending });
            }
        }
        let halted = state.runs().find(|run| run.state == RunState::Halted);
        let rule =
            state.set.last_change.as_ref().map_or(state.set.policy().health, |change| change.rollout.health);
        let is_down = |it: &Instance| {
            watched.instances.contains(&it.vm_id)
                && !it.is_stopped()
                && !it.is_busy()
                && it.judged_by(rule).is_down()
        };
        let any_is_down = |observed: &Observations| match observed.set()? {
            Some(live) => Ok(observed.instances(live.orchestration())?.iter().any(is_down)),
            None => Ok(false),
        };
        match self.deployments.resolve_reads(id, &state.set, None, ReadRetry::Never, any_is_down).await {
            Ok(false) => Ok(Finding::Fine),
            Err(error) if error.class() != ErrorClass::Permanent => Err(error),
            // If the set can no longer be read, its own run will say why.
            Ok(true) | Err(_) => Ok(halted.map_or(Finding::InDoubt, |run| {
                Finding::Harmed(format!(
                    "instances that had passed are down, and its run {} is halted",
                    run.id
                ))
            })),
        }
    }
}

impl CampaignMember {
    pub(super) fn is_watched(&self) -> bool {
        self.state == MemberState::Succeeded && self.counts.updated > 0
    }
}

impl Campaign {
    /// The sets to look at in this step, those that have waited longest first.
    pub(super) fn checks_due(&self, limits: Limits, now: Timestamp) -> Vec<ScaleSetId> {
        let is_due = |member: &&CampaignMember| {
            let is_routine = member.settings.wave < self.wave
                && member.checked_at.is_none_or(|at| after(at, limits.poll.slow_interval()) <= now);
            let is_awaited =
                self.checks_since.is_some_and(|since| since <= now && member.checked_at < Some(since));
            self.direction == Direction::Forward && member.is_watched() && (is_routine || is_awaited)
        };
        let mut due: Vec<_> = self.members.iter().filter(is_due).collect();
        due.sort_by_key(|member| member.checked_at);
        due.into_iter().take(limits.sets_in_flight).map(|member| member.id.clone()).collect()
    }

    /// Whether every set that is done has been looked at since the last wave ended and soaked.
    pub(super) fn has_fresh_checks(&self) -> bool {
        self.members.iter().all(|member| !member.is_watched() || member.checked_at >= self.checks_since)
    }

    /// Says whether the set is no longer done, which must be committed before it is given a run.
    pub(super) fn apply_finding(&mut self, id: &ScaleSetId, finding: Finding, now: Timestamp) -> bool {
        let Some(member) = self.members.iter_mut().find(|member| member.id == *id) else { return false };
        if !matches!(finding, Finding::Pending) {
            member.checked_at = Some(now);
        }
        match finding {
            Finding::Fine | Finding::Pending => return false,
            Finding::InDoubt => member.start(self.control_seq),
            Finding::Harmed(reason) => member.set_state(MemberState::Failed, reason),
        }
        member.errand = Some(Errand::Verify);
        true
    }

    /// Stops the sets in flight, if the image has harmed one that was done.
    pub(super) fn stop_if_harmed(&mut self) {
        let is_harmed =
            |it: &CampaignMember| it.state == MemberState::Failed && it.errand == Some(Errand::Verify);
        if self.direction == Direction::Forward && self.members.iter().any(is_harmed) {
            for member in self.members.iter_mut().filter(|member| member.state == MemberState::Running) {
                member.errand.get_or_insert(Errand::Stop);
            }
        }
    }
}
