//! Watching the sets that are done, until the campaign ends.
//!
//! The campaign only notices that an instance is down. Whether that is harm is for the set's own rollout to judge, in
//! a run that takes up the watch of the one that rolled it. Batches are watched in turn, one at a time, so the rate of
//! reading does not grow with the campaign.

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{Image, ScaleSetId};

use super::CampaignWorkflow;
use super::batches::{Batch, BatchWatch};
use super::state::{Campaign, CampaignMember, Direction, Errand, MemberState};
use super::waves::Limits;
use crate::deployment::Observations;
use crate::ports::{ErrorClass, Instance};
use crate::run::{PollPolicy, PortError, ReadRetry, RunState};

/// For how many polls a batch keeps its turn while some of its sets have yet to answer. A gateway can take minutes.
const LONGEST_TURN: u32 = 30;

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
        let has_image_of_file = self.to.is_some() && self.runs > 0;
        self.state == MemberState::Succeeded && (self.counts.updated > 0 || has_image_of_file)
    }
}

impl BatchWatch {
    /// Whether the batch has a turn that is not over, and that began no earlier than `since`.
    fn has_turn(&self, since: Option<Timestamp>, poll: PollPolicy, now: Timestamp) -> bool {
        let ends_at = self.turn_at.map(|at| after(at, poll.interval.saturating_mul(LONGEST_TURN)));
        !self.unanswered.is_empty() && self.turn_at >= since && Some(now) < ends_at
    }
}

impl Campaign {
    /// The sets to look at in this step, those that have waited longest first.
    pub(super) fn checks_due(&self, limits: Limits, now: Timestamp) -> Vec<&CampaignMember> {
        let is_due = |member: &&CampaignMember| {
            let is_routine = member.settings.wave < self.wave
                && member.checked_at.is_none_or(|at| after(at, limits.poll.slow_interval()) <= now);
            let is_awaited =
                self.checks_since.is_some_and(|since| since <= now && member.checked_at < Some(since));
            self.direction == Direction::Forward && member.is_watched() && (is_routine || is_awaited)
        };
        let mut due: Vec<_> = self.members.iter().filter(is_due).collect();
        due.sort_by_key(|member| member.checked_at);
        due.truncate(limits.sets_in_flight);
        due
    }

    /// The time since which every set that is done must be read, once that time has come.
    pub(super) fn read_since(&self, now: Timestamp) -> Option<Timestamp> {
        self.checks_since.filter(|since| *since <= now)
    }

    /// The batch to look at in this step.
    pub(super) fn batch_due(&self, poll: PollPolicy, now: Timestamp) -> Option<u64> {
        let since = self.read_since(now);
        let is_time = self.watched_at.is_none_or(|at| after(at, poll.slow_interval()) <= now);
        let watched = self.batches.iter().filter_map(|batch| Some((batch, batch.watch.as_ref()?)));
        let due =
            watched.filter(|(batch, watch)| watch.checked_at < since || (is_time && batch.wave < self.wave));
        let next = due.min_by_key(|(_, watch)| (!watch.has_turn(since, poll, now), watch.turn_at));
        next.filter(|_| self.direction == Direction::Forward).map(|(batch, _)| batch.number)
    }

    /// Gives the batch its turn, or goes on with it, and returns the sets to look at.
    pub(super) fn take_turn<'a>(
        &mut self,
        number: u64,
        members: &'a [CampaignMember],
        poll: PollPolicy,
        now: Timestamp,
    ) -> Vec<&'a CampaignMember> {
        let since = self.read_since(now);
        self.watched_at = Some(now);
        let Some(watch) = self.watch_of(number) else { return Vec::new() };
        if !watch.has_turn(since, poll, now) {
            watch.turn_at = Some(now);
            watch.unanswered = (0..members.len()).filter(|place| members[*place].is_watched()).collect();
        }
        watch.unanswered.iter().filter_map(|place| members.get(*place)).collect()
    }

    /// Takes in what a batch's turn has found. The batch is brought in if one of its sets is in doubt.
    pub(super) fn end_turn(
        &mut self,
        number: u64,
        members: &[CampaignMember],
        findings: &[(ScaleSetId, Finding)],
    ) {
        let Some(watch) = self.watch_of(number) else { return };
        let mut has_doubt = false;
        for (id, finding) in findings {
            let Some(place) = members.iter().position(|member| member.id == *id) else { continue };
            match finding {
                Finding::Fine => _ = watch.unanswered.remove(&place),
                Finding::Pending => {}
                Finding::InDoubt | Finding::Harmed(_) => has_doubt = true,
            }
        }
        if has_doubt {
            self.bring_in(number, members);
        } else if watch.unanswered.is_empty() {
            watch.checked_at = watch.turn_at;
        }
    }

    fn watch_of(&mut self, number: u64) -> Option<&mut BatchWatch> {
        self.batches.iter_mut().find(|batch| batch.number == number)?.watch.as_mut()
    }

    pub(super) fn is_watching(&self) -> bool {
        self.members.iter().any(CampaignMember::is_watched)
            || self.batches.iter().any(|it| it.watch.is_some())
    }

    /// Whether every set that is done has been looked at since the last wave ended and soaked.
    pub(super) fn has_fresh_checks(&self) -> bool {
        let is_fresh =
            |batch: &Batch| batch.watch.as_ref().is_none_or(|it| it.checked_at >= self.checks_since);
        self.members.iter().all(|member| !member.is_watched() || member.checked_at >= self.checks_since)
            && self.batches.iter().all(is_fresh)
    }

    /// Says whether the set is no longer done, which must be committed before it is given a run.
    pub(super) fn apply_finding(&mut self, id: &ScaleSetId, finding: Finding, asked_at: Timestamp) -> bool {
        let Some(member) = self.members.iter_mut().find(|member| member.id == *id) else { return false };
        if !matches!(finding, Finding::Pending) {
            member.checked_at = Some(asked_at);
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
