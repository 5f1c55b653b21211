//! Moving a campaign on, wave by wave. Each set's own run does the work.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{Image, ScaleSetId, SetNames};

use super::batches::BatchKind;
use super::careful::are_paired;
use super::state::{Campaign, CampaignMember, Direction, Errand, MemberCounts, MemberReason, MemberState};
use crate::checks::Question;
use crate::ports::{Replication, abridge};
use crate::run::{InstanceCounts, Job, PollPolicy, RegionalImage, RunState, RunStatus, Waiting};

/// How a set in flight is doing.
pub(crate) enum MemberReport {
    Run(Box<RunStatus>),
    /// The set cannot take the run, or cannot be rolled back.
    Declined(String),
    /// The set has nothing of this campaign's to roll back.
    Unaffected(String),
    /// The set's run must stop, or Azure answer, before it is known whether there is anything to roll back.
    Stopping,
}

/// What a campaign needs next.
pub(super) enum NextStep {
    /// By [`CampaignMember::replica`], each with a set of that region.
    CheckReplication(BTreeMap<String, (RegionalImage, ScaleSetId)>),
    /// With the name of their wave.
    AskChecks(String, Vec<Question>),
    Wait(Waiting, Timestamp),
    /// Sets have been started, which is committed before they get their runs, so that no control can miss one.
    Checkpoint(Waiting),
    /// The wave of this name waits for approval, or else every set in flight does.
    AwaitApproval(Option<String>),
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
            MemberReport::Unaffected(reason) => {
                self.counts = MemberCounts { total: self.counts.total, ..MemberCounts::default() };
                return self.set_state(MemberState::Skipped, reason);
            }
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

    /// How long the next wave waits for the set, if the set has proved anything.
    pub(super) fn soak(&self) -> Option<Duration> {
        (self.counts.updated > 0).then_some(self.settings.wave_soak)
    }

    pub(super) fn is_pending_in(&self, wave: u32) -> bool {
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
        let starting = match self.direction {
            Direction::Paused => return NextStep::Paused,
            Direction::Cancelling => None,
            Direction::RollingBack => self.start_rollbacks(limits),
            Direction::Forward => self.start_sets(replication, limits, now),
        };
        match starting {
            Some(NextStep::Wait(waiting, until)) if in_flight > 0 => {
                NextStep::Wait(waiting, until.min(next_poll))
            }
            Some(next) => next,
            None if in_flight == 0 => self.end(),
            None if self.in_flight().all(|set| set.reason == Some(MemberReason::AwaitingApproval)) => {
                NextStep::AwaitApproval(None)
            }
            None => {
                let sets = names(self.in_flight());
                let waiting = match self.direction {
                    Direction::RollingBack => Waiting::SetsToRollBack(sets),
                    Direction::Cancelling => Waiting::SetsToStop(sets),
                    Direction::Forward | Direction::Paused => {
                        let wave = self.in_flight().last().map_or(self.wave, |member| member.settings.wave);
                        Waiting::Wave(self.wave_name(wave), sets)
                    }
                };
                NextStep::Wait(waiting, next_poll)
            }
        }
    }

    pub(super) fn names_in_flight(&self) -> String {
        abridge(&names(self.in_flight()))
    }

    /// Whether a set has failed, or one that was done may be about to.
    pub(super) fn is_held_up(&self) -> bool {
        let is_in_doubt =
            |it: &CampaignMember| it.state == MemberState::Running && it.errand == Some(Errand::Verify);
        self.members.iter().any(|member| member.has_failed_a_run() || is_in_doubt(member))
    }

    /// The first wave that is not done.
    pub(super) fn open_wave(&self) -> Option<u32> {
        let is_open = |member: &&CampaignMember| {
            matches!(member.state, MemberState::Pending | MemberState::Running | MemberState::Failed)
        };
        let batched =
            self.batches.iter().filter(|batch| batch.kind == BatchKind::Pending).map(|batch| batch.wave);
        self.members.iter().find(is_open).map(|member| member.settings.wave).into_iter().chain(batched).min()
    }

    pub(super) fn most_at_once(&self, wave: u32, sets_in_flight: usize) -> usize {
        let own = self.named_wave(wave).and_then(|wave| wave.rules.max_sets);
        own.map_or(sets_in_flight, |most| sets_in_flight.min(most.get()))
    }

    fn room_in(&self, wave: u32, limits: Limits) -> usize {
        self.most_at_once(wave, limits.sets_in_flight).saturating_sub(self.in_flight().count())
    }

    /// Begins the soak before the next wave, once the present wave is done. After the last comes a wave with no sets.
    pub(super) fn enter_next_wave(&mut self, now: Timestamp) {
        let open = self.open_wave();
        let wave = open.unwrap_or(u32::MAX);
        if wave == self.wave || self.direction != Direction::Forward || self.is_held_up() {
            return;
        }
        if wave < self.wave {
            self.close_gates(wave);
        }
        let rolled =
            self.members.iter().filter(|it| it.settings.wave == self.wave).filter_map(CampaignMember::soak);
        let batched =
            self.batches.iter().filter(|batch| batch.wave == self.wave).filter_map(|batch| batch.soak);
        let soaks = open.is_some() && wave > self.wave && self.request.job.emergency().is_none();
        self.not_before = rolled.chain(batched).max().filter(|_| soaks).map(|soak| after(now, soak));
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
        // No wave starts, and the campaign does not end, before the gates that lie before it have passed.
        if self.current_wave().is_some_and(|(current, _)| open.is_none_or(|open| current < open)) {
            return Some(NextStep::Checkpoint(Waiting::FinishedSets));
        }
        let wave = open?;

        let unreplicated = self.apply_replication(replication);
        if !unreplicated.is_empty() && self.check_replication_at.is_none_or(|at| at <= now) {
            // Replication takes minutes, and a gallery's rate limit is low.
            self.check_replication_at = Some(after(now, limits.poll.slow_interval()));
            return Some(NextStep::CheckReplication(unreplicated));
        }

        let mut next = None;
        for place in 0..self.members.len() {
            let member = &self.members[place];
            let is_ready = member.is_pending_in(wave) && !unreplicated.contains_key(&member.replica());
            let is_pair_busy = || self.in_flight().any(|it| are_paired(&it.location, &member.location));
            if is_ready && self.room_in(wave, limits) > 0 && !(self.is_careful() && is_pair_busy()) {
                self.members[place].start(self.control_seq);
                next = Some(NextStep::Checkpoint(Waiting::WaveToStart(self.wave_name(wave))));
            }
        }
        if next.is_none() && !unreplicated.is_empty() {
            let regions: BTreeSet<_> = unreplicated.into_values().map(|(image, _)| image.location).collect();
            return Some(NextStep::Wait(
                Waiting::Replication(regions),
                self.check_replication_at.unwrap_or(now),
            ));
        }
        // Every set that was at hand has failed for want of its image, and the next batch may fare better.
        next.or_else(|| {
            let has_more = self.in_flight().next().is_none() && self.batch_wanted(1).is_some();
            has_more.then(|| NextStep::Checkpoint(Waiting::WaveToStart(self.wave_name(wave))))
        })
    }

    /// Fails the wave's sets that their version will not reach, and returns where a version has yet to arrive.
    fn apply_replication(
        &mut self,
        replication: &BTreeMap<String, Replication>,
    ) -> BTreeMap<String, (RegionalImage, ScaleSetId)> {
        let is_following = self.is_automatic || matches!(self.request.job, Job::Follow { .. });
        let mut unreplicated = BTreeMap::new();
        for place in 0..self.members.len() {
            if !self.members[place].is_pending_in(self.wave) {
                continue;
            }
            let pinned = self.image_of(&self.members[place]).filter(|image| image.version().is_some());
            let (pinned, member): (Option<Image>, _) = (pinned.cloned(), &mut self.members[place]);
            let (replica, location) = (member.replica(), member.location.clone());
            match (replication.get(&replica), pinned) {
                (Some(Replication::Excluded), _) if is_following => {
                    let reason = format!("the version has been excluded from `latest` in {location}");
                    member.set_state(MemberState::Failed, reason);
                }
                (Some(Replication::Failed(reason)), _) => {
                    member.set_state(MemberState::Failed, reason.clone());
                }
                (Some(Replication::Complete | Replication::Excluded), _) => {
                    self.replicated.insert(replica);
                }
                (_, Some(image)) if !self.replicated.contains(&replica) => {
                    unreplicated.insert(replica, (RegionalImage { image, location }, member.id.clone()));
                }
                (Some(Replication::InProgress) | None, _) => {}
            }
        }
        unreplicated
    }

    pub(super) fn needs_rollback(&self, member: &CampaignMember) -> bool {
        member.runs > 0 && member.acked_seq < self.control_seq && !member.is_in_flight()
    }

    /// One wave at a time, and the last first, since it serves the most.
    pub(super) fn wave_to_roll_back(&self) -> Option<u32> {
        let last = self.members.iter().rfind(|it| it.is_in_flight() || self.needs_rollback(it));
        let batched =
            self.batches.iter().filter(|batch| batch.kind == BatchKind::Rolled).map(|batch| batch.wave);
        last.map(|member| member.settings.wave).into_iter().chain(batched).max()
    }

    fn start_rollbacks(&mut self, limits: Limits) -> Option<NextStep> {
        let wave = self.wave_to_roll_back()?;
        let is_next = |place: &usize| {
            let member = &self.members[*place];
            member.settings.wave == wave && self.needs_rollback(member)
        };
        let places: Vec<_> =
            (0..self.members.len()).filter(is_next).take(self.room_in(wave, limits)).collect();
        for place in &places {
            self.members[*place].set_state(MemberState::RollingBack, None);
        }
        (!places.is_empty()).then_some(NextStep::Checkpoint(Waiting::RollbackToStart))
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
            let end = if is_rollback { RunState::RolledBack } else { RunState::Succeeded };
            return NextStep::End(end, self.cause.clone());
        };
        let (stage, remedy) = if is_rollback {
            ("the rollback".to_owned(), "`resume` tries those sets again")
        } else {
            let remedy = "On the campaign, `rollback` undoes it and `resume` tries again";
            (format!("wave {}", self.wave_name(first.settings.wave)), remedy)
        };
        let cause = first.reason.as_ref().map(MemberReason::to_string).unwrap_or_default();
        let (sets, cause) = (abridge(&names(failed)), cause.trim_end_matches('.'));
        NextStep::End(RunState::Halted, Some(format!("{stage} failed on {sets}: {cause}. {remedy}.")))
    }
}

fn names<'a>(members: impl Iterator<Item = &'a CampaignMember>) -> Vec<String> {
    let ids: Vec<_> = members.map(|member| &member.id).collect();
    let names = SetNames::of(ids.iter().copied());
    ids.into_iter().map(|id| names.name(id)).collect()
}
