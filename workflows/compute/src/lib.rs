//! The workflows that deploy Azure VM scale sets and roll changes through them.
//!
//! Every decision is a pure function in `decide`. [`DeploymentWorkflow`] carries the decisions out through the
//! [`Azure`] and [`Vault`] ports, and [`Rollset`] is what a front end talks to:
//!
//! ```
//! use rollset_compute::{Admission, RequestMeta, Error, Rollset, target_of};
//! use rollset_engine::Trigger;
//! use rollset_spec::Request;
//!
//! async fn take(rollset: &Rollset, request: Request, meta: &RequestMeta) -> Result<(), Error> {
//!     let target = target_of(&request.target);
//!     if let Admission::Accepted(_) = rollset.accept(request, meta).await? {
//!         // From here on the run finishes, whichever process makes its steps.
//!         rollset.step(&target, Trigger::Poll).await?;
//!     }
//!     Ok(())
//! }
//! ```

mod allowed;
mod arm_error;
mod azure;
mod campaign;
mod control;
mod decide;
mod drift;
mod event;
mod fleet;
mod glance;
mod grouped;
mod history;
mod holding;
mod instance;
mod intake;
mod ledger;
mod notices;
mod orders;
mod records;
mod register;
mod roster;
mod secrets;
mod service;
mod sets;
mod state;
mod status;
mod ticket;
mod view;
mod webhooks;
mod workflow;

pub use allowed::{AllowList, BadEntry, Forbidden, Unset};
pub use arm_error::{ArmError, ErrorClass};
pub use azure::{
    Azure, Batch, GroupSnapshot, ImageVersion, InstanceAction, Operation, OperationStatus, Replication,
    ResourceWrite, Upgrade, UpgradeState, Vault, Write,
};
pub use campaign::{CampaignState, CampaignStatus, MemberState, ScopeRoll, SetStatus};
pub use decide::{ActionPreview, ChangePreview, DryRun, InstanceImpact};
pub use drift::patrol::ScanState;
pub use drift::{Drift, DriftedField};
pub use event::images_in_events;
pub use glance::{CampaignMembership, TargetSummary};
pub use history::{Event, HistoryRow, Sender, Source, may_expire};
pub use instance::{ChangeMarkers, Health, HealthReading, Instance, InstanceId, Power, Provisioning, VmId};
pub use intake::{Admission, RequestMeta};
pub use records::{StoredRequest, target_of, target_of_any};
pub use roster::{InstanceList, InstanceState, InstanceStatus, Listing};
pub use secrets::{KeyError, Keyring};
pub use service::{Error, Rollset};
pub use state::DeploymentState;
pub use status::{
    ActionKind, InstanceCounts, InstanceIssue, IssueKind, Outputs, RunState, RunStatus, Status,
};
pub use ticket::{RunId, Sent};
pub use webhooks::Webhooks;
pub use workflow::DeploymentWorkflow;
