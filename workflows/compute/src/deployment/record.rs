//! What a checkpoint remembers about the set itself, and the counters of its run. These are stored formats.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use rollset_spec::{Disruption, Image, OnFailure, Protected, Reimage, Rollout, RolloutMode};
use serde::{Deserialize, Serialize};

use super::automation::{AutomationSettings, Following};
use super::fingerprint::Disk;
use super::group_state::GroupState;
use super::ledger::Ledger;
use crate::ports::ArmError;
use crate::run::{Job, Outputs, RunId, Waiting};

/// What is known of a set or group, whichever run is working on it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct TargetRecord {
    /// The run whose model Azure last confirmed.
    pub applied: Option<RunId>,
    /// The runs whose models have been sent since, and may have landed.
    #[serde(rename = "doubts")]
    pub unconfirmed_writes: Vec<RunId>,
    pub ledger: Ledger,
    /// For a Flexible set: the time of the VM profile against which the ledger last entered every instance.
    pub accounted_profile: Option<Timestamp>,
    pub undo: Option<Undo>,
    #[serde(rename = "orders")]
    pub automation: Option<AutomationSettings>,
    pub repairs: Option<RepairCount>,
    pub outputs: Outputs,
    /// For a group of plain VMs, in place of the ledger.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<GroupState>,
    /// The backoff belongs to the set and not to a run, because a new request does not end Azure's throttling.
    #[serde(rename = "quiet")]
    pub backoff: Option<Backoff>,
}

impl TargetRecord {
    /// The runs whose models Azure may hold: first the confirmed one, then the unconfirmed, and last those from
    /// which a group's VMs still have their secrets.
    pub fn previous_runs(&self) -> Vec<RunId> {
        let mut runs: Vec<_> = self.applied.iter().chain(&self.unconfirmed_writes).cloned().collect();
        let older: BTreeSet<_> =
            self.group.iter().flat_map(GroupState::models).filter(|run| !runs.contains(run)).collect();
        runs.extend(older.into_iter().cloned());
        runs
    }

    /// Forgets the models that rollset applied, when the set is no longer the one that they were applied to.
    pub fn forget_models(&mut self) {
        self.applied = None;
        self.unconfirmed_writes.clear();
        self.undo = None;
    }

    pub fn following(&self) -> Option<&Following> {
        self.automation.as_ref()?.following.as_ref()
    }

    /// The rules under which `job` would run on this set.
    pub fn rules_for(&self, job: &Job) -> Rollout {
        match (job, &self.automation, &self.undo) {
            (Job::Apply { rollout, .. } | Job::Roll { rollout, .. }, ..) => rollout.clone(),
            (Job::Follow { .. } | Job::Repair { .. }, Some(automation), _) => automation.rules(),
            (Job::Rollback, _, Some(undo)) => undo.rules(),
            _ => Rollout::default(),
        }
    }

    /// Updates the automation settings, now that Azure holds the model that `job` wrote or restored.
    pub fn update_automation(&mut self, job: &Job, goal: &Disk, location: &str, is_undoing: bool) {
        if !is_undoing && let Some(given) = job.automation() {
            self.automation.get_or_insert_default().configure(job, given);
            self.repairs = None;
        }
        if let Some(automation) = &mut self.automation {
            automation.record_image(goal, location, is_undoing);
        }
    }
}

/// What a rollback would restore. A rollback leaves this as it is, so that a second rollback changes nothing,
/// where it would otherwise bring the bad model back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Undo {
    /// The last run that changed the model.
    pub by: RunId,
    pub to: Restore,
    /// That run adopted the set, so only the image of the earlier model is known.
    #[serde(default)]
    pub is_partial: bool,
    pub rollout: Rollout,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Restore {
    /// The stored model of this run, with its secrets.
    Model(RunId),
    /// An image alone, with the version that `latest` is to mean.
    Image { image: Image, version: Option<String> },
}

impl Undo {
    /// The budget and health rules of the run that is undone, without anything that would make a fix wait.
    ///
    /// Every key is named, so that whoever adds one must decide whether a rollback inherits it.
    pub fn rules(&self) -> Rollout {
        let undone = &self.rollout;
        Rollout {
            max_unavailable: undone.max_unavailable,
            canary: undone.canary,
            health_timeout: undone.health_timeout,
            max_failed: undone.max_failed,
            drain: undone.drain.clone(),
            reimage: if undone.reimage == Reimage::Never { Reimage::Never } else { Reimage::WhenNeeded },
            mode: RolloutMode::Rolling,
            canary_soak: Duration::ZERO,
            require_approval: false,
            on_failure: OnFailure::Halt,
            max_disruption: Disruption::Reimage,
            protected: Protected::Skip,
            window: Vec::new(),
        }
    }
}

/// A time before which Azure is not to be called for this set.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Backoff {
    pub until: Timestamp,
    pub waiting_for: String,
}

impl Backoff {
    pub fn new(until: Timestamp, waiting: &Waiting) -> Self {
        Self { until, waiting_for: waiting.to_string() }
    }
}

/// How often the same drift has been repaired.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RepairCount {
    /// A hash of the names of the fields that had drifted, whatever their values were.
    pub of: String,
    pub count: u32,
    pub last_at: Timestamp,
}

/// What a run keeps from one plan to the next.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RunProgress {
    /// Whether the run has reported its plan, and has pinned and stored its model.
    #[serde(rename = "announced")]
    pub is_planned: bool,
    /// The version that `latest` meant when the run was planned.
    pub version: Option<String>,
    pub approved: bool,
    /// Whether Azure moves the instances, so that stopping the run means stopping Azure's upgrade.
    pub moved_by_azure: bool,
    /// How many writes to the set itself Azure has accepted, or may have.
    pub writes: u32,
    /// The error of the last write that failed, or whose outcome is unknown.
    pub last_error: Option<ArmError>,
    #[serde(rename = "held_up_since")]
    pub blocked_by_operation_since: Option<Timestamp>,
    /// How many calls in a row have failed.
    #[serde(rename = "setbacks")]
    pub failures: u32,
    #[serde(rename = "troubled_since")]
    pub failing_since: Option<Timestamp>,
}

impl RunProgress {
    /// Gives a halted run that is resumed its full number of tries again.
    pub fn reset_tries(&mut self) {
        let Self { is_planned, approved, moved_by_azure, .. } = *self;
        *self =
            Self { is_planned, approved, moved_by_azure, version: self.version.take(), ..Self::default() };
    }
}
