//! What `status` and the API say of a run. The JSON forms of these types are a contract with users.

use std::time::Duration;

use derive_more::Display;
use jiff::Timestamp;
use rollset_spec::{Change, ScaleSetId};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::check_status::CheckStatus;
use super::drift_report::Drift;
use super::job::ActionKind;
use super::policy::Policy;
use super::request::RunId;
use super::set_health::SetHealth;
use super::stage_status::StageStatus;
use super::state::RunState;
use crate::ports::{InstanceId, name_instances};

/// The status of one scale set or group.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    /// The set's ARM id.
    pub target: ScaleSetId,
    /// The run in progress, or else the next run, or else the last.
    pub run: RunStatus,
    /// The requests that wait behind that run.
    pub queued: Vec<RunStatus>,
    /// What Azure assigned to the set.
    pub outputs: Outputs,
    /// What the last scheduled drift check found, if there has been one since the last run.
    pub drift: Option<Drift>,
    /// How the instances were when a run or a drift check last listed them. A notification leaves this out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub health: Option<SetHealth>,
    /// The policy that `apply` and `configure` have stored. A notification leaves this out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub policy: Option<Policy>,
    /// The controls that would have an effect now. A notification leaves this out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub controls: Option<Vec<ActionKind>>,
}

impl Status {
    /// What a notification says.
    pub(crate) fn of_run(id: &ScaleSetId, run: RunStatus, outputs: &Outputs) -> Self {
        let (target, outputs) = (id.clone(), outputs.clone());
        Self {
            target,
            run,
            queued: Vec::new(),
            outputs,
            drift: None,
            health: None,
            policy: None,
            controls: None,
        }
    }
}

/// The status of one run.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Run)]
pub struct RunStatus {
    /// The run's id.
    pub id: RunId,
    /// The id of the request that asked for the run.
    pub request_id: String,
    /// The request's action.
    pub action: ActionKind,
    /// The request's note.
    pub note: Option<String>,
    /// The run's state.
    pub state: RunState,
    /// Where the run is heading, unless that is forward.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub direction: Option<Retreat>,
    /// The images that the run is about, once it has been planned.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub images: RunImages,
    /// About how long the instances and bakes that have yet to end will take, such as `25m`. It leaves out a bake
    /// that has begun, and waits for approvals and windows.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "humantime_serde")]
    #[schema(value_type = Option<String>, nullable = false)]
    pub time_left: Option<Duration>,
    /// Why the run stopped, and what to do next.
    pub reason: Option<String>,
    /// What the run is waiting for.
    pub waiting_for: Option<String>,
    /// When the run next polls. There is no such time while it waits for a person.
    pub waiting_until: Option<Timestamp>,
    /// When the run left the queue.
    pub started_at: Option<Timestamp>,
    /// When the run stopped.
    pub ended_at: Option<Timestamp>,
    /// How far the run has got with the instances.
    pub instances: InstanceCounts,
    /// The run's stages, if its rules have `stages` or a `preset` and it has instances to change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageStatus>,
    /// The run's checks, in the order in which they are asked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckStatus>,
    /// What the run changes in the model.
    pub changes: Vec<Change>,
    /// What a person should know, though it did not stop the run.
    pub warnings: Vec<String>,
}

/// How a run is giving up its change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Retreat {
    /// It has been cancelled, and stops once what is in flight has ended.
    Cancelling,
    /// It is going back to what worked, or has gone. Its counts are of the instances that it restores.
    RollingBack,
}

/// The exact image versions that a run is about. This is a stored format too.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RunImages {
    /// What most of the instances that lacked the change had.
    #[schema(nullable = false)]
    pub before: Option<String>,
    /// What the request asked for.
    #[schema(nullable = false)]
    pub asked: Option<String>,
    /// What a rollback goes back to.
    #[schema(nullable = false)]
    pub restored: Option<String>,
}

impl RunStatus {
    /// Whether the run goes on by itself. A paused run does while it has instances in flight.
    pub fn is_moving(&self) -> bool {
        matches!(self.state, RunState::Queued | RunState::Running) || self.waiting_until.is_some()
    }
}

/// A set's instances, counted by how far a run has got with them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = Tally)]
pub struct InstanceCounts {
    /// All instances in the last listing, but for the extra ones.
    pub total: usize,
    /// Instances that this run has changed and seen healthy.
    pub updated: usize,
    /// Instances that the run is working on.
    pub in_progress: usize,
    /// Instances that the run has yet to start.
    pub pending: usize,
    /// Instances that failed.
    pub failed: usize,
    /// Instances that lack the change, and that the run leaves alone.
    pub skipped: usize,
    /// Instances that were deleted during the run.
    pub gone: usize,
    /// The extra instances that a surge has added, and that are yet to be deleted.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub extra: usize,
    /// Every failed and skipped instance, grouped by reason.
    pub exceptions: Vec<InstanceIssue>,
}

impl InstanceCounts {
    /// Whether the request named its instances, and others lack the change.
    pub(crate) fn has_left_some_out(&self) -> bool {
        self.exceptions.iter().any(InstanceIssue::is_as_asked)
    }
}

/// Instances that lack the change for the same reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display)]
#[display("{} {verdict}: {reason}", name_instances(instances))]
pub struct InstanceIssue {
    /// Whether the instances failed or were skipped.
    pub verdict: IssueKind,
    /// The reason, for a person to read.
    pub reason: String,
    /// The instances' ids, in numerical order.
    pub instances: Vec<InstanceId>,
}

impl InstanceIssue {
    /// Whether the request itself has left these instances out.
    pub fn is_as_asked(&self) -> bool {
        self.reason == NOT_CHOSEN
    }
}

/// Why an instance that `rollout.instances` does not name is skipped.
pub(crate) const NOT_CHOSEN: &str = "not among rollout.instances";

/// How an instance came to lack the change.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, strum::Display,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum IssueKind {
    /// The run tried to change the instance.
    Failed,
    /// The run left the instance alone.
    Skipped,
}

/// What Azure assigned to a set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Outputs {
    /// The set's ARM id, while the set exists.
    pub id: Option<ScaleSetId>,
    /// Azure's `uniqueId`, which differs for each set that has had this name.
    pub unique_id: Option<String>,
    /// The set's system-assigned identity.
    pub principal_id: Option<String>,
    /// For a group of plain VMs: the outputs of the Terraform module, under the module's names.
    #[serde(flatten)]
    #[schema(value_type = BTreeMap<String, Value>)]
    pub group: serde_json::Map<String, Value>,
}
