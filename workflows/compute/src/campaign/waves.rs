//! Moving a campaign on, wave by wave. Each set's own run does the work.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{Image, ScaleSetId};

use super::state::{Campaign, CampaignMember, Direction, Errand, MemberCounts, MemberReason, MemberState};
use crate::ports::{Replication, abridge};
use crate::run::{InstanceCounts, Job, PollPolicy, RunState, RunStatus, Waiting};

/// How a set in flight is doing.
pub(crate) enum MemberReport {
    Run(Box<RunStatus>),
    /// The set cannot take the run, or cannot be rolled back.
    Declined(String),
    /// The set has nothing of this campaign's to roll back.
    Unaffected(String),
    /// The set's run must stop before it is known whether there is anything to roll back.
    Stopping,
}

/// What a campaign needs next.
pub(super) enum NextStep {
    CheckReplication(Image, BTreeMap<String, ScaleSetId>),
    Wait(Waiting, Timestamp),
    /// Sets have been started, which is committed before they get their runs, so that no control can miss one.
    Checkpoint(Waiting),
    /// Every set in flight waits for approval.
    AwaitApproval,
    Paused,
    End(RunState, Option<String>),
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub poll: PollPolicy,
    pub sets_in_flight: usize,
}

impl CampaignMember {
    pub(super) fn apply_report(&mut self, report: MemberReport, control_seq: u32) {
        self.acked_seq = control_seq;
        let is_undoing = self.state == MemberState::RollingBack;
        let run = match report {
            MemberReport::Run(run) => run,
            MemberReport::Declined(reason) => return self.set_state(MemberState::Failed, reason),
            MemberReport::Stopping => return,
            MemberReport::Unaffected(reason) => return self.set_state(MemberState::Skipped, reason),
        };
        let InstanceCounts { total, updated, failed, skipped, extra, .. } = run.instances;
        self.has_extras = extra > 0;
        if total > 0 || self.errand.is_none() {
            self.counts = MemberCounts { total, updated, failed, skipped };
        }
        match run.state {
            RunState::Succeeded => self.set_state(MemberState::Succeeded, None),
            RunState::RolledBack if is_undoing => self.set_state(MemberState::RolledBack, None),
            RunState::Cancelled if self.errand == Some(Errand::Stop) => {
                self.set_state(
                    MemberState::Pending,
                    "stopped, since the image has harmed an earlier wave".to_owned(),
                );
            }
            state if state.is_final() || state == RunState::Halted => {
                self.set_state(MemberState::Failed, run.reason.unwrap_or_else(|| state.to_string()));
            }
            RunState::AwaitingApproval => self.reason = Some(MemberReason::AwaitingApproval),
            RunState::Paused => self.reason = Some(MemberReason::Paused),
            _ => self.set_state(self.state, run.waiting_for.map(|what| format!("waiting for {what}"))),
        }
    }

    /// Gives the set another run.
    pub(super) fn start(&mut self, control_seq: u32) {
        self.set_state(MemberState::Running, None);
        self.runs += 1;
        self.acked_seq = control_seq;
        self.errand = None;
    }

    /// A set that failed without starting lacked the image or was busy, which says nothing against the version.
    fn has_failed_a_run(&self) -> bool {
        self.state == MemberState::Failed && self.runs > 0
    }

    fn is_pending_in(&self, wave: u32) -> bool {
        self.state == MemberState::Pending && self.settings.wave == wave
    }
}

impl Campaign {
    /// Decides, given that every set in flight has just reported.
    pub(super) fn advance(
        &mut self,
        replication: &BTreeMap<String, Replication>,
        limits: Limits,
        now: Timestamp,
    ) -> NextStep {
        let (in_flight, next_poll) = (self.in_flight().count(), after(now, limits.poll.interval));
        let room = limits.sets_in_flight.saturating_sub(in_flight);
        let starting = match self.direction {
            Direction::Paused => return NextStep::Paused,
            Direction::Cancelling => None,
            Direction::RollingBack => self.start_rollbacks(room),
            Direction::Forward => self.start_sets(replication, room, limits, now),
        };
        match starting {
            Some(NextStep::Wait(waiting, until)) if in_flight > 0 => {
                NextStep::Wait(waiting, until.min(next_poll))
            }
            Some(next) => next,
            None if in_flight == 0 => self.end(),
            None if self.in_flight().all(|set| set.reason == Some(MemberReason::AwaitingApproval)) => {
                NextStep::AwaitApproval
            }
            None => {
                let sets = names(self.in_flight());
                let waiting = match self.direction {
                    Direction::RollingBack => Waiting::SetsToRollBack(sets),
                    Direction::Cancelling => Waiting::SetsToStop(sets),
                    Direction::Forward | Direction::Paused => Waiting::Wave(self.wave, sets),
                };
                NextStep::Wait(waiting, next_poll)
            }
        }
    }

    /// Whether a set has failed, or one that was done may be about to.
    fn is_held_up(&self) -> bool {
        let is_in_doubt =
            |it: &CampaignMember| it.state == MemberState::Running && it.errand == Some(Errand::Verify);
        self.members.iter().any(|member| member.has_failed_a_run() || is_in_doubt(member))
    }

    /// The first wave that is not done.
    fn open_wave(&self) -> Option<u32> {
        let is_open = |member: &&CampaignMember| {
            matches!(member.state, MemberState::Pending | MemberState::Running | MemberState::Failed)
        };
        self.members.iter().find(is_open).map(|member| member.settings.wave)
    }

    /// Begins the soak before the next wave, once the present wave is done. After the last comes a wave with no sets.
    pub(super) fn enter_next_wave(&mut self, now: Timestamp) {
        let open = self.open_wave();
        let wave = open.unwrap_or(u32::MAX);
        if wave == self.wave || self.direction != Direction::Forward || self.is_held_up() {
            return;
        }
        let rolled = self.members.iter().filter(|it| it.settings.wave == self.wave && it.counts.updated > 0);
        let soaks = open.is_some() && wave > self.wave && self.request.job.emergency().is_none();
        self.not_before = rolled.map(|member| after(now, member.settings.wave_soak)).max().filter(|_| soaks);
        self.checks_since = self.not_before.max(Some(now));
        self.wave = wave;
        // The version may have been withdrawn since the last wave.
        self.replicated.clear();
        self.check_replication_at = None;
    }

    /// `None` if nothing more can be started.
    fn start_sets(
        &mut self,
        replication: &BTreeMap<String, Replication>,
        room: usize,
        limits: Limits,
        now: Timestamp,
    ) -> Option<NextStep> {
        let open = self.open_wave();
        if self.is_held_up() {
            return None;
        } else if let Some((wave, until)) = open.zip(self.not_before.filter(|until| now < *until)) {
            return Some(NextStep::Wait(Waiting::WaveSoak(wave), until));
        } else if !self.has_fresh_checks() {
            return Some(NextStep::Wait(Waiting::FinishedSets, after(now, limits.poll.interval)));
        }
        let wave = open?;

        let unreplicated = self.apply_replication(replication);
        if let Some(image) = &self.image
            && !unreplicated.is_empty()
            && self.check_replication_at.is_none_or(|at| at <= now)
        {
            // Replication takes minutes, and a gallery's rate limit is low.
            self.check_replication_at = Some(after(now, limits.poll.slow_interval()));
            let sets = self.members.iter().filter(|member| unreplicated.contains(&member.location));
            let regions = sets.map(|member| (member.location.clone(), member.id.clone()));
            return Some(NextStep::CheckReplication(image.clone(), regions.collect()));
        }

        let pending = self.members.iter_mut().filter(|member| member.is_pending_in(wave));
        let ready = pending.filter(|member| !unreplicated.contains(&member.location));
        let mut next = None;
        for member in ready.take(room) {
            member.start(self.control_seq);
            next = Some(NextStep::Checkpoint(Waiting::WaveToStart(wave)));
        }
        if next.is_none() && !unreplicated.is_empty() {
            let until = self.check_replication_at.unwrap_or(now);
            return Some(NextStep::Wait(Waiting::Replication(unreplicated), until));
        }
        next
    }

    /// Fails the wave's sets that the version will not reach, and returns the regions that it has yet to reach.
    fn apply_replication(&mut self, replication: &BTreeMap<String, Replication>) -> BTreeSet<String> {
        let is_pinned = self.version().is_some();
        let is_following = matches!(self.request.job, Job::Follow { .. });
        let mut unreplicated = BTreeSet::new();
        for member in self.members.iter_mut().filter(|member| member.is_pending_in(self.wave)) {
            let location = member.location.clone();
            match replication.get(&location) {
                Some(Replication::Excluded) if is_following => {
                    let reason = format!("the version has been excluded from `latest` in {location}");
                    member.set_state(MemberState::Failed, reason);
                }
                Some(Replication::Failed(reason)) => member.set_state(MemberState::Failed, reason.clone()),
                Some(Replication::Complete | Replication::Excluded) => drop(self.replicated.insert(location)),
                _ if is_pinned && !self.replicated.contains(&location) => drop(unreplicated.insert(location)),
                Some(Replication::InProgress) | None => {}
            }
        }
        unreplicated
    }

    /// One wave at a time, and the last first, since it serves the most.
    fn start_rollbacks(&mut self, room: usize) -> Option<NextStep> {
        let seq = self.control_seq;
        let needs_rollback = |it: &CampaignMember| it.runs > 0 && it.acked_seq < seq && !it.is_in_flight();
        let wave = self.members.iter().rfind(|it| it.is_in_flight() || needs_rollback(it))?.settings.wave;
        let mut next = None;
        for member in
            self.members.iter_mut().filter(|it| it.settings.wave == wave && needs_rollback(it)).take(room)
        {
            member.set_state(MemberState::RollingBack, None);
            next = Some(NextStep::Checkpoint(Waiting::RollbackToStart));
        }
        next
    }

    fn end(&self) -> NextStep {
        if self.direction == Direction::Cancelling {
            let reason =
                "cancelled. Sets that have started stay as their runs left them; `rollback` restores them.";
            return NextStep::End(RunState::Cancelled, Some(reason.to_owned()));
        }
        let is_rollback = self.direction == Direction::RollingBack;
        let failed =
            self.members.iter().filter(|it| it.state == MemberState::Failed && (!is_rollback || it.runs > 0));
        let Some(first) = failed.clone().next() else {
            return NextStep::End(if is_rollback { RunState::RolledBack } else { RunState::Succeeded }, None);
        };
        let (stage, remedy) = if is_rollback {
            ("the rollback".to_owned(), "`resume` tries those sets again")
        } else {
            let remedy = "On the campaign, `rollback` undoes it and `resume` tries again";
            (format!("wave {}", first.settings.wave), remedy)
        };
        let cause = first.reason.as_ref().map(MemberReason::to_string).unwrap_or_default();
        let (sets, cause) = (abridge(&names(failed)), cause.trim_end_matches('.'));
        NextStep::End(RunState::Halted, Some(format!("{stage} failed on {sets}: {cause}. {remedy}.")))
    }
}

fn names<'a>(members: impl Iterator<Item = &'a CampaignMember>) -> Vec<String> {
    members.map(|member| member.id.name().to_owned()).collect()
}
