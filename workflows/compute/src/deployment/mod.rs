//! The workflow of one scale set or group of VMs.

mod automation;
pub(crate) mod client;
mod context;
mod control;
pub(crate) mod drift;
pub(crate) mod dry_run;
mod fingerprint;
mod finish;
mod follow_image;
mod goal;
mod group_state;
mod ledger;
mod lifecycle;
mod observations;
pub(crate) mod queue;
mod record;
pub(crate) mod scale_set;
pub(crate) mod state;
pub(crate) mod submission;
pub(crate) mod vm_group;
mod workflow;

pub(crate) use self::automation::{AutomationSettings, Following, compare_versions, highest_version};
use self::context::{Context, PhaseResult, RolloutStep, Transition};
pub(crate) use self::dry_run::{ActionPreview, DryRun, InstanceImpact, NOTHING_TO_ROLL_BACK};
use self::fingerprint::{ConfigFingerprint, Disk, OsProfile, without_image};
use self::goal::{Goal, Version, followed_image, resolve_latest};
use self::group_state::{GroupState, PendingReplacement, VmRecord};
pub(crate) use self::ledger::{Ledger, Need};
pub(crate) use self::observations::{InstanceListing, Models, ModelsOf, Observations, Read};
pub(crate) use self::record::{Backoff, Restore, TargetRecord, Undo};
pub(crate) use self::state::{DeploymentState, Phase, Run};
pub(crate) use self::submission::{Intent, Submission};
