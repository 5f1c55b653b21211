//! Everything that a run can wait for. `status` shows each as the words after "waiting for".

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::Timestamp;
use rollset_spec::{ScaleSetId, printable};

use super::request::RunId;
use crate::ports::{InstanceId, abridge, name_instances};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Waiting {
    // In the queue.
    Worker,
    EarlierRun(RunId),

    // For a person, or for the clock.
    Resume,
    Approval(ScaleSetId),
    CampaignApproval,
    MaintenanceWindow,

    // After an error.
    Throttling { code: String },
    RetryAfter { code: String },
    Retry { doing: String, error: String },

    // For Azure's work on a set as a whole.
    Azure,
    Write { doing: &'static str },
    LostWrite { doing: &'static str },
    OtherOperation { provisioning_state: String },
    EarlierUpgrade,
    UpgradeOf(Vec<InstanceId>),
    UpgradeToEnd,

    // In a rollout.
    Instances(BTreeMap<Activity, Vec<InstanceId>>),
    Resources(BTreeMap<Activity, Vec<String>>),
    CanarySoak { until: Timestamp },
    Budget(Blockers),
    ProtectionLifted,
    CallsInFlight,
    SecondListing,

    // In a campaign. The strings are names of sets or regions.
    Wave(u32, Vec<String>),
    WaveSoak(u32),
    WaveToStart(u32),
    Replication(BTreeSet<String>),
    PauseToReachSets,
    SetsToStop(Vec<String>),
    RollbackToStart,
    SetsToRollBack(Vec<String>),

    All(Vec<Waiting>),

    // The words of an earlier step, as the checkpoint holds them.
    Stored(String),
}

/// What is happening to an instance, or to one of a group's resources. They are listed in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub(crate) enum Activity {
    #[strum(to_string = "Azure to create")]
    Create,
    #[strum(to_string = "Azure to deallocate")]
    Deallocate,
    #[strum(to_string = "Azure to delete")]
    Delete,
    #[strum(to_string = "Azure to finish with")]
    OtherOperation,
    #[strum(to_string = "Azure to reimage")]
    Reimage,
    #[strum(to_string = "Azure to start")]
    Start,
    #[strum(to_string = "Azure to tag")]
    Tag,
    #[strum(to_string = "Azure to update")]
    Update,
    #[strum(to_string = "a sign that a lost call reached")]
    LostCall,
    #[strum(to_string = "good health from")]
    HealthCheck,
    #[strum(to_string = "the hook to drain")]
    Drain,
}

/// Why the budget has no room.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Blockers {
    OutOfService(Vec<InstanceId>),
    /// No instance is down, and yet these cannot be started.
    NotStartable(Vec<InstanceId>),
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Worker => write!(f, "a worker to start it"),
            Self::EarlierRun(run) => write!(f, "run {run} to end"),
            Self::Resume => write!(f, "`resume`"),
            Self::Approval(id) => write!(f, "`rollset approve '{id}'`"),
            Self::CampaignApproval => write!(f, "`approve`"),
            Self::MaintenanceWindow => write!(f, "the maintenance window to open"),
            Self::Throttling { code } => write!(f, "Azure's throttling to end ({code})"),
            Self::RetryAfter { code } => write!(f, "the pause that Azure asked for with {code}"),
            Self::Retry { doing, error } => write!(f, "another try at {doing}, after {error}"),
            Self::Azure => write!(f, "Azure"),
            Self::Write { doing } => write!(f, "Azure to finish {doing}"),
            Self::LostWrite { doing } => write!(f, "a sign that Azure is {doing}"),
            Self::OtherOperation { provisioning_state } => {
                write!(f, "Azure to finish {} the scale set", provisioning_state.to_lowercase())
            }
            Self::EarlierUpgrade => write!(f, "Azure to finish its earlier upgrade"),
            Self::UpgradeOf(ids) => write!(f, "Azure to upgrade {}", name_instances(ids)),
            Self::UpgradeToEnd => write!(f, "Azure's upgrade to end"),
            Self::Instances(work) => {
                f.write_str(&join(work, |(what, ids)| format!("{what} {}", name_instances(ids))))
            }
            Self::Resources(work) => {
                f.write_str(&printable(&join(work, |(what, names)| format!("{what} {}", abridge(names)))))
            }
            Self::CanarySoak { until } => write!(f, "the canary to stay healthy until {until:.0}"),
            Self::Budget(blockers) => write!(f, "a free slot, with {blockers}"),
            Self::ProtectionLifted => {
                write!(f, "the protection to be lifted from the instances that are left")
            }
            Self::CallsInFlight => write!(f, "the calls in flight to end"),
            Self::SecondListing => write!(f, "a second listing, to be sure that an instance is gone"),
            Self::Wave(wave, sets) => write!(f, "wave {wave}: {}", abridge(sets)),
            Self::WaveSoak(wave) => write!(f, "the soak before wave {wave} to end"),
            Self::WaveToStart(wave) => write!(f, "wave {wave} to start"),
            Self::Replication(regions) => {
                write!(f, "the image to be replicated to {}", Vec::from_iter(regions.clone()).join(", "))
            }
            Self::PauseToReachSets => write!(f, "every set to hear of the pause"),
            Self::SetsToStop(sets) => write!(f, "{} to stop", abridge(sets)),
            Self::RollbackToStart => write!(f, "the rollback to start"),
            Self::SetsToRollBack(sets) => write!(f, "{} to roll back", abridge(sets)),
            Self::All(parts) => f.write_str(&printable(&join(parts, Self::to_string))),
            Self::Stored(words) => f.write_str(words),
        }
    }
}

fn join<T>(items: impl IntoIterator<Item = T>, describe: impl Fn(T) -> String) -> String {
    items.into_iter().map(describe).collect::<Vec<_>>().join("; ")
}

impl fmt::Display for Blockers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfService(ids) => write!(f, "{} out of service", name_instances(ids)),
            Self::NotStartable(ids) => write!(f, "{} waiting", name_instances(ids)),
        }
    }
}
