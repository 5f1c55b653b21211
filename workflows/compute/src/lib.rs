//! The workflows that deploy Azure VM scale sets and roll changes through them.
//!
//! A front end calls [`Rollset`], and the adapters implement [`Azure`], [`Vault`], [`Prometheus`] and [`Webhooks`].
//! `docs/architecture.md` has the layers.
//!
//! ```
//! use rollset_compute::{Admission, RequestMeta, Error, Rollset, target_of};
//! use rollset_engine::Trigger;
//! use rollset_spec::Request;
//!
//! async fn submit(rollset: &Rollset, request: Request, meta: &RequestMeta) -> Result<(), Error> {
//!     let target = target_of(&request.target);
//!     if let Admission::Accepted(_) = rollset.accept(request, meta).await? {
//!         // From here on the run finishes, whichever process makes its steps.
//!         rollset.step(&target, Trigger::Poll).await?;
//!     }
//!     Ok(())
//! }
//! ```

mod campaign;
mod checks;
mod deployment;
mod drift_scan;
mod notify;
mod ports;
mod rollout;
mod run;
mod secrets;
mod service;

pub use campaign::client::ScopeRoll;
pub use campaign::plan::{CampaignPlan, LeftOut, SetPlan};
pub use campaign::state::{CampaignState, MemberState};
pub use campaign::status::{CampaignProgress, CampaignStatus, SetStatus, WaveStatus};
pub use deployment::dry_run::{ActionPreview, ChangePreview, DryRun};
pub use deployment::impact::InstanceImpact;
pub use deployment::state::DeploymentState;
pub use drift_scan::ScanState;
pub use notify::state::NotifierState;
pub use ports::{
    AlertRule, ArmError, Azure, Batch, ChangeMarkers, CommandId, ErrorClass, Execution, FetchedSecret,
    GroupSnapshot, Guest, Guests, Health, HealthReading, HookReply, HookRequest, ImageVersion, Instance,
    InstanceAction, InstanceId, LoadBalancers, Monitor, Operation, OperationStatus, Outsider, Power, Probe,
    ProbeReport, Prometheus, PrometheusQuery, Protection, Provisioning, RateLimitUsage, Replication,
    ResourceWrite, Script, TimeRange, TimeSeries, Upgrade, UpgradeState, Vault, VaultError, VmId, Webhooks,
    Write, is_platform_fault,
};
pub use run::{
    ActionKind, Admission, AllowList, BadEntry, Chart, CheckState, CheckStatus, Comparison, Condition,
    Config, Diagnoses, Diagnosis, Drift, DriftedField, Error, Event, Forbidden, HistoryRow, InstanceCounts,
    InstanceIssue, IssueKind, NextStep, Outputs, Policy, PortError, ReadRetry, RequestMeta, Retreat, RunId,
    RunImages, RunState, RunStatus, Sender, Sent, SetHealth, Source, StageState, StageStatus, Status,
    StoredRequest, Unset, describe_keys, lifetime, next_steps, notifier_of, target_of, target_of_any,
};
pub use secrets::{KeyError, Keyring};
pub use service::Rollset;
pub use service::check_access::CheckAccess;
pub use service::event_grid::images_in_events;
pub use service::instances::{InstanceList, InstanceState, InstanceStatus, Listing};
pub use service::inventory::{InventoryRow, ReportedHealth};
pub use service::query::HistoryPage;
pub use service::summary::{CampaignMembership, TargetSummary};
