//! The checkpoint of a scale set or group. Every type here is a stored format: see `tests/simulation/fixtures`.

use std::collections::VecDeque;

use jiff::Timestamp;
use rollset_engine::Item;
use rollset_spec::{Rollout, ScaleSetId};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::context::Context;
use super::goal::Goal;
use super::last_change::Restore;
use super::likely_time::time_left;
use super::record::{RunProgress, TargetRecord};
use super::scale_set::azure_upgrade::AzureUpgrade;
use super::scale_set::roll::Roll;
use super::scale_set::wait::Writing;
use super::vm_group::Converging;
use crate::rollout::Progress;
use crate::run::{
    CheckStatus, Drift, HistoryRow, HistoryWriter, Hold, Job, Outbox, PollPolicy, Retreat, RunRecord,
    RunRequest, RunState, RunStatus, Sent, Status, Waiting,
};

/// Everything that rollset remembers of one scale set or group, apart from its immutable items.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeploymentState {
    /// The id as the first request spelt it.
    pub(crate) id: Option<ScaleSetId>,
    /// The run in progress, or else the last run.
    pub(crate) run: Option<Run>,
    /// The requests that wait, in the order in which they were sent.
    #[serde(rename = "waiting")]
    pub(crate) queue: VecDeque<RunRequest>,
    pub(crate) set: TargetRecord,
    #[serde(rename = "rows")]
    pub(crate) history_rows: u64,
    /// What has been handed over for `ROLLSET_NOTIFY_URL`. Absent until a process that has one touches this set.
    pub(crate) outbox: Option<Outbox>,
    /// The same for the set's own receivers, while it has any.
    pub(crate) receivers_outbox: Option<Outbox>,
    #[serde(rename = "check_is_due")]
    pub(crate) is_drift_check_due: bool,
    /// What the last scheduled drift check found. The next run clears it.
    pub(crate) drift: Option<Drift>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Run {
    #[serde(rename = "ticket")]
    pub request: RunRequest,
    /// The rules in force, which change when the run begins to roll itself back.
    pub rollout: Rollout,
    /// What the run is restoring, if it is a rollback or has become one.
    pub restore: Option<Restore>,
    pub halting: Option<Box<Halting>>,
    /// Where the run is, or where it halted.
    pub phase: Phase,
    pub hold: Option<Hold>,
    #[serde(rename = "steered")]
    pub last_control_sent: Option<Sent>,
    /// The number of the last control that its campaign has passed on.
    #[serde(default, skip_serializing_if = "crate::run::is_default")]
    pub campaign_seq: u32,
    #[serde(rename = "follows_at")]
    pub previous_ended_at: Option<Timestamp>,
    #[serde(rename = "report")]
    pub record: RunRecord,
    #[serde(rename = "effort")]
    pub progress: RunProgress,
}

/// What a run sets aside while it puts the model back, before it halts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Halting {
    pub cause: String,
    pub rollout: Rollout,
    pub progress: RunProgress,
}

/// What a run is doing. `lifecycle` has the table of which phase follows which.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "phase", rename_all = "snake_case")]
pub(crate) enum Phase {
    Planning,
    /// Waiting for a write to the scale set itself.
    Writing(Box<Writing>),
    /// Updating and reimaging the instances of a set in `Manual` mode.
    Rolling(Box<Roll>),
    /// Watching while Azure upgrades the instances.
    #[serde(rename = "following")]
    AzureUpgrade(AzureUpgrade),
    /// All the work on a group of plain VMs.
    Converging(Box<Converging>),
    /// The run has ended, and nothing is left to resume.
    Over,
}

impl Phase {
    /// Whether none of the run's work is in flight.
    pub fn is_idle(&self) -> bool {
        match self {
            Self::Planning | Self::Over => true,
            Self::Rolling(roll) => roll.is_idle(),
            Self::Converging(group) => group.is_idle(),
            Self::Writing(_) | Self::AzureUpgrade(_) => false,
        }
    }

    pub fn rollout(&mut self) -> Option<&mut Progress> {
        match self {
            Self::Rolling(roll) => Some(&mut roll.progress),
            Self::Converging(group) => Some(group.progress_mut()),
            Self::Planning | Self::Writing(_) | Self::AzureUpgrade(_) | Self::Over => None,
        }
    }
}

impl Run {
    pub fn new(request: RunRequest, set: &TargetRecord, now: Timestamp) -> Self {
        let is_last_change = |run| set.last_change.as_ref().is_some_and(|change| change.by == run);
        let restore = match &request.job {
            // The write that the sender meant to undo may have been refused, and then an older change must stay.
            Job::Rollback { of, options } if of.clone().is_none_or(is_last_change) => {
                set.destination(options.to.as_ref()).ok()
            }
            _ => None,
        };
        let mut record = RunRecord::started(now);
        if let Some(reason) = request.job.emergency() {
            let reason = rollset_spec::printable(reason);
            record.warn(format!(
                "an emergency, which passes over windows, soaks, bakes, approvals and most checks: {reason}"
            ));
        }
        let rollout = set.rules_for(&request.job);
        record.checks = rollout.checks.iter().map(CheckStatus::pending).collect();
        Self {
            rollout,
            request,
            restore,
            halting: None,
            phase: Phase::Planning,
            hold: None,
            last_control_sent: None,
            campaign_seq: 0,
            previous_ended_at: None,
            record,
            progress: RunProgress::default(),
        }
    }

    pub fn is_active(&self) -> bool {
        self.record.state().is_active()
    }

    pub fn goal(&self, set: &TargetRecord) -> Option<Goal> {
        Goal::of(&self.request, self.restore.as_ref(), &self.progress, set)
    }

    pub fn status(&self) -> RunStatus {
        let status = self.record.status(&self.request);
        let direction = match self.hold {
            Some(Hold::Cancel(_)) if self.is_active() => Some(Retreat::Cancelling),
            _ if self.restore.is_some() && self.halting.is_none() => Some(Retreat::RollingBack),
            _ => status.direction,
        };
        let is_going_on = self.is_active() && self.halting.is_none() && !self.progress.moved_by_azure;
        let has_end = is_going_on && direction != Some(Retreat::Cancelling);
        RunStatus { direction, time_left: time_left(&self.rollout, &status).filter(|_| has_end), ..status }
    }
}

impl DeploymentState {
    /// Every set of rules that the checkpoint holds and that a run may yet follow, for the sake of their secrets.
    pub(crate) fn rules_mut(&mut self) -> impl Iterator<Item = &mut Rollout> {
        let queued = self.queue.iter_mut().filter_map(|request| request.job.rules_mut());
        let of_run = self.run.iter_mut().flat_map(|Run { request, rollout, halting, .. }| {
            [request.job.rules_mut(), Some(rollout), halting.as_mut().map(|it| &mut it.rollout)]
                .into_iter()
                .flatten()
        });
        let policy = self
            .set
            .automation
            .iter_mut()
            .flat_map(|it| [it.rollout.values_mut(), it.configured.rollout.values_mut()]);
        let of_last_change = self.set.last_change.iter_mut().map(|change| &mut change.rollout);
        queued.chain(of_run).chain(policy).chain(of_last_change)
    }

    pub(crate) fn active_run(&self) -> Option<&Run> {
        self.run.as_ref().filter(|run| run.is_active())
    }

    /// The current run, and then those that wait.
    pub(crate) fn runs(&self) -> impl Iterator<Item = RunStatus> {
        let mut ahead = self.active_run().map(|run| &run.request.run_id);
        let queued = self.queue.iter().map(move |request| {
            let mut record = RunRecord::default();
            record.wait(&ahead.cloned().map_or(Waiting::Worker, Waiting::EarlierRun), None);
            ahead = Some(&request.run_id);
            record.status(request)
        });
        self.run.iter().map(Run::status).chain(queued)
    }

    /// `None` until a request has been accepted.
    pub(crate) fn status(&self) -> Option<Status> {
        let is_over = self.run.as_ref().is_some_and(|run| !run.is_active());
        let mut runs = self.runs().skip(usize::from(is_over && !self.queue.is_empty()));
        let status = Status::of_run(self.id.as_ref()?, runs.next()?, &self.set.outputs);
        let is_queued = status.run.state == RunState::Queued;
        Some(Status {
            queued: runs.collect(),
            drift: self.drift.clone(),
            health: self.set.health,
            policy: Some(self.set.shown_policy()),
            controls: Some(if is_queued { self.controls_of_other(&status.run) } else { self.controls() }),
            ..status
        })
    }

    pub(crate) fn history<'a>(&'a mut self, items: &'a mut Vec<Item>) -> HistoryWriter<'a> {
        HistoryWriter { rows: &mut self.history_rows, items }
    }

    /// Appends a row that tells of a run's new state, with the status for the outbox to deliver.
    pub(crate) fn report_state(
        &mut self,
        items: &mut Vec<Item>,
        id: &ScaleSetId,
        row: &HistoryRow,
        run: RunStatus,
    ) {
        HistoryWriter { rows: &mut self.history_rows, items }.append_change(row, id, run, &self.set.outputs);
    }

    /// Lends the current run to its phase, unless the run has stopped.
    pub(crate) fn context<'a>(
        &'a mut self,
        items: &'a mut Vec<Item>,
        poll: PollPolicy,
        now: Timestamp,
    ) -> Option<(Context<'a>, &'a mut Phase)> {
        let run = self.run.as_mut().filter(|run| run.is_active())?;
        let cx = Context {
            id: self.id.as_ref()?,
            request: &run.request,
            rollout: &run.rollout,
            hold: run.hold.as_ref(),
            is_undoing: run.restore.is_some(),
            is_halting: run.halting.is_some(),
            record: &mut run.record,
            progress: &mut run.progress,
            set: &mut self.set,
            history: HistoryWriter { rows: &mut self.history_rows, items },
            poll,
            now,
            health_asked_at: None,
        };
        Some((cx, &mut run.phase))
    }
}
