//! What rollset says of a run. The JSON forms of these types are part of the command line's contract.

use std::fmt;

use jiff::Timestamp;
use rollset_spec::{Change, Control, ScaleSetId};
use serde::{Deserialize, Serialize};

use crate::state::{DeploymentState, Report};
use crate::ticket::Ticket;
use crate::{InstanceId, RunId};

/// Where a run stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = State)]
pub enum RunState {
    /// Accepted, and waiting for its turn.
    #[default]
    Queued,
    /// Under way.
    Running,
    /// Told to start nothing new. It sees what is in flight to its end.
    Paused,
    /// The canary is healthy, and the rest wait for a person.
    AwaitingApproval,
    /// Every instance has the change, or is named with a reason.
    Succeeded,
    /// The request cannot succeed as it is.
    Failed,
    /// Stopped for a reason that a person can mend.
    Halted,
    /// Stopped by a person, with the model left as it was.
    Cancelled,
    /// The earlier model is back, on the set and on its instances.
    RolledBack,
    /// A request that was sent later started first.
    Superseded,
}

impl RunState {
    /// Whether nothing but a new request can follow it. A halted run can be resumed.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled | Self::RolledBack | Self::Superseded)
    }
}

/// What a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Action)]
pub enum ActionKind {
    /// Make the set match a spec.
    Apply,
    /// Bring the instances of any set to an image.
    Roll,
    /// Delete the set.
    Delete,
    /// Give up ownership of the set.
    Release,
    /// Start nothing new.
    Pause,
    /// Go on from a pause or a halt.
    Resume,
    /// Go on past the canary.
    Approve,
    /// Stop for good.
    Cancel,
    /// Restore the earlier model.
    Rollback,
}

impl From<Control> for ActionKind {
    fn from(control: Control) -> Self {
        match control {
            Control::Pause => Self::Pause,
            Control::Resume => Self::Resume,
            Control::Approve => Self::Approve,
            Control::Cancel => Self::Cancel,
            Control::Rollback => Self::Rollback,
        }
    }
}

/// Displays an enum as its JSON spells it, so that people and programs read the same words.
macro_rules! display_as_json {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(serde_json::to_value(self).map_err(|_| fmt::Error)?.as_str().unwrap_or_default())
            }
        }
    )*};
}
display_as_json!(RunState, ActionKind, IssueKind, crate::Source, crate::Event, crate::MemberState);

/// A run's account of the set's instances.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = Tally)]
pub struct InstanceCounts {
    /// All that were listed last.
    pub total: usize,
    /// Those that this run has brought to the change and seen healthy.
    pub updated: usize,
    /// Those that it is working on.
    pub in_progress: usize,
    /// Those that it has yet to start.
    pub pending: usize,
    /// Those that failed.
    pub failed: usize,
    /// Those that lack the change and that it will leave alone.
    pub skipped: usize,
    /// Those that were deleted while it ran.
    pub gone: usize,
    /// Every failed and skipped instance, by reason.
    pub exceptions: Vec<InstanceIssue>,
}

/// Instances that lack the change for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct InstanceIssue {
    /// What became of them.
    pub verdict: IssueKind,
    /// Why.
    pub reason: String,
    /// Which.
    pub instances: Vec<InstanceId>,
}

impl fmt::Display for InstanceIssue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: {}", crate::instance::name_some(&self.instances), self.verdict, self.reason)
    }
}

/// What became of an instance that lacks the change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum IssueKind {
    /// The run tried.
    Failed,
    /// The run left it alone.
    Skipped,
}

/// What Azure assigned to the set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Outputs {
    /// Its ARM id, while it exists.
    pub id: Option<ScaleSetId>,
    /// Differs for each set that has had this name.
    pub unique_id: Option<String>,
    /// Its system-assigned identity.
    pub principal_id: Option<String>,
    /// For a group of plain VMs, the outputs of the Terraform module, under its names.
    #[serde(flatten)]
    #[schema(value_type = std::collections::BTreeMap<String, serde_json::Value>)]
    pub group: serde_json::Map<String, serde_json::Value>,
}

/// One run, as `status` shows it.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = Run)]
pub struct RunStatus {
    /// The run's id.
    pub id: RunId,
    /// The id of the request that asked for it.
    pub request_id: String,
    /// What was asked for.
    pub action: ActionKind,
    /// The request's note.
    pub note: Option<String>,
    /// Where it stands.
    pub state: RunState,
    /// Why it stopped, and what to do next.
    pub reason: Option<String>,
    /// What it is waiting for.
    pub waiting_for: Option<String>,
    /// When it next looks.
    pub waiting_until: Option<Timestamp>,
    /// When its turn came.
    pub started_at: Option<Timestamp>,
    /// When it stopped.
    pub ended_at: Option<Timestamp>,
    /// Its account of the instances.
    pub instances: InstanceCounts,
    /// What it changes in the model.
    pub changes: Vec<Change>,
    /// What a person should know, though it stopped nothing.
    pub warnings: Vec<String>,
}

impl RunStatus {
    /// Whether the run goes on by itself. A paused one does while it has instances in flight.
    pub fn is_moving(&self) -> bool {
        matches!(self.state, RunState::Queued | RunState::Running) || self.waiting_until.is_some()
    }

    pub(crate) fn new(ticket: &Ticket, report: Report) -> Self {
        Self {
            id: ticket.run_id.clone(),
            request_id: ticket.request_id.clone(),
            action: ticket.job.kind(),
            note: ticket.note.clone(),
            state: report.state,
            reason: report.reason,
            waiting_for: report.waiting_for,
            waiting_until: report.waiting_until,
            started_at: report.started_at,
            ended_at: report.ended_at,
            instances: report.tally,
            changes: report.changes,
            warnings: report.warnings,
        }
    }
}

/// One scale set, as `status` shows it.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Status {
    /// Its ARM id.
    pub target: ScaleSetId,
    /// The run in progress, or else the next, or else the last.
    pub run: RunStatus,
    /// The requests that wait behind it.
    pub queued: Vec<RunStatus>,
    /// What Azure assigned to the set.
    pub outputs: Outputs,
    /// What the last scheduled check found, if there has been one since the last run.
    pub drift: Option<crate::Drift>,
}

impl DeploymentState {
    /// The current run and those that wait, in order.
    pub(crate) fn runs(&self) -> impl Iterator<Item = RunStatus> {
        let mut ahead = self.run.as_ref().filter(|run| run.holds_turn()).map(|run| &run.ticket.run_id);
        let waiting = self.waiting.iter().map(move |ticket| {
            let waiting_for = match ahead.replace(&ticket.run_id) {
                Some(run) => format!("run {run} to end"),
                None => "a worker to start it".to_owned(),
            };
            RunStatus::new(ticket, Report { waiting_for: Some(waiting_for), ..Report::default() })
        });
        self.run.iter().map(|run| RunStatus::new(&run.ticket, run.report.clone())).chain(waiting)
    }

    /// `None` until a request has been accepted.
    pub fn status(&self) -> Option<Status> {
        let is_over = self.run.as_ref().is_some_and(|run| !run.holds_turn());
        let mut runs = self.runs().skip(usize::from(is_over && !self.waiting.is_empty()));
        let (target, outputs) = (self.id.clone()?, self.set.outputs.clone());
        Some(Status { target, run: runs.next()?, queued: runs.collect(), outputs, drift: self.drift.clone() })
    }
}
