//! Moving a campaign on, wave by wave. It makes no call to Azure itself: each set's own run does the work.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::after;

use super::state::{Campaign, CampaignMember, Counts, Direction, MemberState};
use crate::ports::{Replication, some_of};
use crate::run::{InstanceCounts, Job, RunState, RunStatus};

/// What became of the word that a set in flight was given.
pub(crate) enum MemberReport {
    Run(Box<RunStatus>),
    /// It cannot take the run, or has nothing of ours to roll back.
    Declined(String),
}

/// What a campaign needs next.
#[derive(Debug, PartialEq)]
pub(crate) enum NextStep {
    CheckReplication(BTreeSet<String>),
    Wait {
        what: String,
        until: Timestamp,
    },
    /// Every set in flight waits for a person.
    AwaitApproval,
    Rest,
    End(RunState, Option<String>),
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub poll: Duration,
    pub sets_in_flight: usize,
}

impl CampaignMember {
    pub(crate) fn apply_report(&mut self, reports: MemberReport, control_seq: u32) {
        self.acked_seq = control_seq;
        let is_undoing = self.state == MemberState::RollingBack;
        let run = match reports {
            MemberReport::Run(run) => run,
            MemberReport::Declined(reason) => {
                return self.set(if is_undoing { MemberState::Skipped } else { MemberState::Failed }, reason);
            }
        };
        let InstanceCounts { total, updated, failed, skipped, .. } = run.instances;
        self.counts = Counts { total, updated, failed, skipped };
        match run.state {
            RunState::Succeeded => self.set(MemberState::Succeeded, None),
            RunState::RolledBack if is_undoing => self.set(MemberState::RolledBack, None),
            state if state.is_final() || state == RunState::Halted => {
                self.set(MemberState::Failed, run.reason.unwrap_or_else(|| state.to_string()));
            }
            RunState::AwaitingApproval => self.reason = Some(AWAITS_APPROVAL.to_owned()),
            _ => self.reason = run.waiting_for.map(|what| format!("waiting for {what}")),
        }
    }

    /// One that never started has failed for want of the image or a turn, which says nothing against the rest.
    fn has_failed_a_run(&self) -> bool {
        self.state == MemberState::Failed && self.runs > 0
    }
}

const AWAITS_APPROVAL: &str = "awaiting approval";

impl Campaign {
    /// Decides, given that every set in flight has just been heard from.
    pub(crate) fn advance(
        &mut self,
        replication: &BTreeMap<String, Replication>,
        limits: Limits,
        now: Timestamp,
    ) -> NextStep {
        let in_flight = self.members.iter().filter(|member| member.is_in_flight()).count();
        let room = limits.sets_in_flight.saturating_sub(in_flight);
        let held = match self.direction {
            Direction::Paused => return NextStep::Rest,
            Direction::Cancelling => None,
            Direction::RollingBack => self.start_undoing(room, now),
            Direction::Forward => self.start_sets(replication, room, limits, now),
        };
        match held {
            Some(NextStep::Wait { what, until }) if in_flight > 0 => {
                NextStep::Wait { what, until: until.min(after(now, limits.poll)) }
            }
            Some(held) => held,
            None if in_flight > 0 => self.wait_for_sets(limits, now),
            None => self.end(),
        }
    }

    fn wait_for_sets(&self, limits: Limits, now: Timestamp) -> NextStep {
        let in_flight: Vec<_> = self.members.iter().filter(|member| member.is_in_flight()).collect();
        if in_flight.iter().all(|member| member.reason.as_deref() == Some(AWAITS_APPROVAL)) {
            return NextStep::AwaitApproval;
        }
        let what = match self.direction {
            Direction::RollingBack => format!("{} to roll back", name_some(&in_flight)),
            Direction::Cancelling => format!("{} to stop", name_some(&in_flight)),
            Direction::Forward | Direction::Paused => {
                format!("wave {}: {}", self.wave, name_some(&in_flight))
            }
        };
        NextStep::Wait { what, until: after(now, limits.poll) }
    }

    /// `None` if nothing more can be started.
    fn start_sets(
        &mut self,
        replication: &BTreeMap<String, Replication>,
        room: usize,
        limits: Limits,
        now: Timestamp,
    ) -> Option<NextStep> {
        let is_open = |member: &&CampaignMember| {
            matches!(member.state, MemberState::Pending | MemberState::Running | MemberState::Failed)
        };
        let wave = self.members.iter().find(is_open)?.place.wave;
        if self.members.iter().any(CampaignMember::has_failed_a_run) {
            return None;
        } else if wave != self.wave {
            let rolled = self
                .members
                .iter()
                .filter(|member| member.place.wave == self.wave && member.counts.updated > 0);
            self.not_before = rolled.map(|member| after(now, member.place.wave_soak)).max();
            // The version may have been withdrawn since the last wave.
            (self.wave, self.replicated, self.check_replication_at) = (wave, BTreeSet::new(), None);
        }
        if let Some(until) = self.not_before.filter(|until| now < *until) {
            return Some(NextStep::Wait { what: format!("the soak before wave {wave} to end"), until });
        }

        let is_pinned = self.version().is_some();
        let is_following = matches!(self.request.job, Job::Follow { .. });
        let is_next =
            |member: &CampaignMember| member.state == MemberState::Pending && member.place.wave == wave;
        for member in self.members.iter_mut().filter(|member| is_next(member)) {
            match replication.get(&member.location) {
                Some(Replication::Excluded) if is_following => {
                    let reason =
                        format!("the version has been excluded from `latest` in {}", member.location);
                    member.set(MemberState::Failed, reason);
                }
                Some(Replication::Complete | Replication::Excluded) => {
                    self.replicated.insert(member.location.clone());
                }
                Some(Replication::Failed(reason)) => member.set(MemberState::Failed, reason.clone()),
                Some(Replication::InProgress) | None => {}
            }
        }
        let lacking = self
            .members
            .iter()
            .filter(|member| is_next(member) && is_pinned && !self.replicated.contains(&member.location));
        let lacking: BTreeSet<_> = lacking.map(|member| member.location.clone()).collect();
        if !lacking.is_empty() && self.check_replication_at.is_none_or(|at| at <= now) {
            // Replication takes minutes, and a gallery's allowance is small.
            self.check_replication_at = Some(after(now, limits.poll.saturating_mul(3)));
            return Some(NextStep::CheckReplication(lacking));
        }

        let ready =
            self.members.iter_mut().filter(|member| is_next(member) && !lacking.contains(&member.location));
        let started = ready.take(room).map(|member| {
            (member.state, member.runs, member.acked_seq) =
                (MemberState::Running, member.runs + 1, self.control_seq);
        });
        if started.count() > 0 {
            // Committed before any set hears of it, so that no control can miss a set that has started.
            return Some(NextStep::Wait { what: format!("wave {wave} to start"), until: now });
        }
        let regions = Vec::from_iter(lacking).join(", ");
        (!regions.is_empty()).then(|| NextStep::Wait {
            what: format!("the image to be replicated to {regions}"),
            until: self.check_replication_at.unwrap_or(now),
        })
    }

    /// The latest waves first, since those are the ones that serve the most.
    fn start_undoing(&mut self, room: usize, now: Timestamp) -> Option<NextStep> {
        let owes = |member: &&mut CampaignMember| {
            member.runs > 0 && member.acked_seq < self.control_seq && !member.is_in_flight()
        };
        let started = self
            .members
            .iter_mut()
            .rev()
            .filter(owes)
            .take(room)
            .map(|member| member.set(MemberState::RollingBack, None));
        (started.count() > 0).then(|| NextStep::Wait { what: "the rollback to start".to_owned(), until: now })
    }

    fn end(&self) -> NextStep {
        let is_failure = |member: &&CampaignMember| {
            member.state == MemberState::Failed
                && (self.direction != Direction::RollingBack || member.runs > 0)
        };
        let failed: Vec<_> = self.members.iter().filter(is_failure).collect();
        match (self.direction, failed.first()) {
            (Direction::Cancelling, _) => NextStep::End(
                RunState::Cancelled,
                Some(
                    "cancelled. Sets that have started keep the new model; `rollback` restores theirs."
                        .to_owned(),
                ),
            ),
            (Direction::RollingBack, None) => NextStep::End(RunState::RolledBack, None),
            (_, None) => NextStep::End(RunState::Succeeded, None),
            (direction, Some(first)) => {
                let (stage, cure) = match direction {
                    Direction::RollingBack => ("the rollback".to_owned(), "`resume` tries those sets again"),
                    _ => (
                        format!("wave {}", first.place.wave),
                        "On the campaign, `rollback` undoes it and `resume` tries again",
                    ),
                };
                let cause = first.reason.as_deref().unwrap_or_default().trim_end_matches('.');
                NextStep::End(
                    RunState::Halted,
                    Some(format!("{stage} failed on {}: {cause}. {cure}.", name_some(&failed))),
                )
            }
        }
    }
}

fn name_some(members: &[&CampaignMember]) -> String {
    some_of(&members.iter().map(|member| member.id.name()).collect::<Vec<_>>())
}
