//! What a scale set's checkpoint holds. Every type here is a stored format: see `tests/simulation/fixtures`.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use jiff::Timestamp;
use rollset_spec::{
    Change, Disruption, Image, OnFailure, Protected, Reimage, Rollout, RolloutMode, ScaleSetId,
};
use serde::{Deserialize, Serialize};

use super::automation::AutomationSettings;
use super::drift::Repairs;
use super::group_state::GroupState;
use super::ledger::Ledger;
use super::lifecycle::Phase;
use super::scale_set::drift::Drift;
use crate::ports::ArmError;
use crate::run::{InstanceCounts, Job, Outbox, Outputs, RunId, RunRequest, RunState, Sent};

/// Everything that rollset remembers of one scale set, apart from its immutable items.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeploymentState {
    /// As the first request spelt it.
    pub(crate) id: Option<ScaleSetId>,
    /// The run in progress, or else the last one.
    pub(crate) run: Option<Run>,
    /// In the order in which they were sent.
    #[serde(rename = "waiting")]
    pub(crate) queue: VecDeque<RunRequest>,
    #[serde(rename = "set")]
    pub(crate) set: TargetRecord,
    /// How many rows of history there are.
    #[serde(rename = "rows")]
    pub(crate) history_rows: u64,
    /// Absent until a process that has a listener touches this set.
    pub(crate) outbox: Option<Outbox>,
    /// The patrol has come by.
    #[serde(rename = "check_is_due")]
    pub(crate) is_drift_check_due: bool,
    /// What the last scheduled check found, until a run makes that old news.
    pub(crate) drift: Option<Drift>,
}

/// What is known of the set itself, whichever run is working on it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct TargetRecord {
    /// The run whose model Azure last confirmed.
    pub applied: Option<RunId>,
    /// The runs whose models have been sent since, and may have landed.
    #[serde(rename = "doubts")]
    pub unconfirmed_writes: Vec<RunId>,
    pub ledger: Ledger,
    /// The VM profile of a Flexible set that the ledger last took in every instance for.
    pub accounted_profile: Option<Timestamp>,
    pub undo: Option<Undo>,
    #[serde(rename = "orders")]
    pub automation: Option<AutomationSettings>,
    pub repairs: Option<Repairs>,
    pub outputs: Outputs,
    /// In place of the ledger, for a group of plain VMs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<GroupState>,
    /// Azure has asked for silence, and a new request does not end that.
    #[serde(rename = "quiet")]
    pub backoff: Option<Backoff>,
}

impl TargetRecord {
    /// The runs whose models Azure may hold: the one that it confirmed comes first. Last come those that a group's
    /// VMs still have their secrets from.
    pub fn previous_runs(&self) -> Vec<RunId> {
        let mut runs: Vec<_> = self.applied.iter().chain(&self.unconfirmed_writes).cloned().collect();
        let older: BTreeSet<_> =
            self.group.iter().flat_map(GroupState::models).filter(|run| !runs.contains(run)).collect();
        runs.extend(older.into_iter().cloned());
        runs
    }
}

/// The way back from the last run that changed the model. A rollback leaves it as it is, so that a second
/// one changes nothing, where it might otherwise bring the bad model back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Undo {
    pub by: RunId,
    pub to: Restore,
    /// The run adopted the set, and all that is known of the model before is its image.
    #[serde(default)]
    pub is_partial: bool,
    pub rollout: Rollout,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Restore {
    /// This run's model, with its secrets.
    Model(RunId),
    Image {
        image: Image,
        version: Option<String>,
    },
}

impl Undo {
    /// The budget and health rules of the run that is undone, with nothing that would make a fix wait.
    pub fn rules(&self) -> Rollout {
        let never = self.rollout.reimage == Reimage::Never;
        Rollout {
            mode: RolloutMode::Rolling,
            canary_soak: Duration::ZERO,
            require_approval: false,
            on_failure: OnFailure::Halt,
            reimage: if never { Reimage::Never } else { Reimage::WhenNeeded },
            max_disruption: Disruption::Reimage,
            protected: Protected::Skip,
            window: Vec::new(),
            ..self.rollout.clone()
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Backoff {
    pub until: Timestamp,
    pub waiting_for: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Run {
    #[serde(rename = "ticket")]
    pub request: RunRequest,
    /// The rules in force, which change when the run turns to undoing itself.
    pub rollout: Rollout,
    /// What it is putting back, if that is what it is doing.
    pub restore: Option<Restore>,
    /// Where it is, or where it stopped.
    pub phase: Phase,
    pub hold: Option<Hold>,
    /// When the last control that it obeyed was sent.
    #[serde(rename = "steered")]
    pub last_control_sent: Option<Sent>,
    /// When the run before it ended.
    #[serde(rename = "follows_at")]
    pub previous_ended_at: Option<Timestamp>,
    #[serde(rename = "report")]
    pub record: RunRecord,
    #[serde(rename = "effort")]
    pub progress: RunProgress,
}

/// An operator's word that nothing new is to be started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Hold {
    Pause,
    /// With the rollback that it makes way for, if any.
    Cancel(Option<RunId>),
}

impl Run {
    pub fn new(request: RunRequest, set: &TargetRecord, now: Timestamp) -> Self {
        let (rollout, restore) = match (&request.job, &set.undo) {
            (Job::Apply { rollout, .. } | Job::Roll { rollout, .. }, _) => (rollout.clone(), None),
            (Job::Follow { .. } | Job::Repair { .. }, _) => {
                (set.automation.as_ref().map(AutomationSettings::rules).unwrap_or_default(), None)
            }
            (Job::Rollback, Some(undo)) => (undo.rules(), Some(undo.to.clone())),
            (Job::Rollback | Job::Delete | Job::Release, _) => (Rollout::default(), None),
        };
        Self {
            request,
            rollout,
            restore,
            phase: Phase::Planning,
            hold: None,
            last_control_sent: None,
            previous_ended_at: None,
            record: RunRecord { state: RunState::Running, started_at: Some(now), ..RunRecord::default() },
            progress: RunProgress::default(),
        }
    }
}

/// What a run has to say for itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RunRecord {
    pub state: RunState,
    pub reason: Option<String>,
    pub waiting_for: Option<String>,
    pub waiting_until: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
    #[serde(rename = "tally")]
    pub counts: InstanceCounts,
}

impl RunRecord {
    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

/// What a run keeps from one plan to the next.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RunProgress {
    /// Whether the run's plan has been reported, and its model pinned and stored.
    #[serde(rename = "announced")]
    pub is_planned: bool,
    /// The version that `latest` meant then.
    pub version: Option<String>,
    pub approved: bool,
    /// Whether Azure moves the instances, so that stopping the run means stopping Azure.
    pub moved_by_azure: bool,
    /// Writes to the set itself that Azure took, or may have.
    pub writes: u32,
    /// Why the last of them did not do.
    pub last_error: Option<ArmError>,
    /// Since when somebody else's operation has held the set.
    #[serde(rename = "held_up_since")]
    pub blocked_by_operation_since: Option<Timestamp>,
    /// Setbacks since things last went well.
    #[serde(rename = "setbacks")]
    pub failures: u32,
    /// Since when nothing has gone well.
    #[serde(rename = "troubled_since")]
    pub failing_since: Option<Timestamp>,
}
