//! Everything that a run can wait for. `status` shows each as the words after "waiting for".

use std::collections::{BTreeMap, BTreeSet};

use derive_more::Display;
use jiff::Timestamp;
use rollset_spec::{ScaleSetId, printable};

use super::request::RunId;
use crate::ports::{InstanceId, abridge, name_instances};

#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub(crate) enum Waiting {
    // In the queue.
    #[display("a worker to start it")]
    Worker,
    #[display("run {_0} to end, which `cancel` or `rollback` hastens")]
    EarlierRun(RunId),

    // For a person, or for the clock.
    #[display("`resume`")]
    Resume,
    #[display("`rollset approve '{_0}'`")]
    Approval(ScaleSetId),
    #[display("`approve`")]
    CampaignApproval,
    #[display("the maintenance window to open")]
    MaintenanceWindow,

    // After an error.
    #[display("Azure's throttling to end ({code})")]
    Throttling {
        code: String,
    },
    #[display("the pause that Azure asked for with {code}")]
    RetryAfter {
        code: String,
    },
    #[display("another try at {doing}, after {error}")]
    Retry {
        doing: String,
        error: String,
    },

    // For Azure's work on a set as a whole.
    #[display("Azure")]
    Azure,
    #[display("Azure to finish {doing}")]
    Write {
        doing: &'static str,
    },
    #[display("a sign that Azure is {doing}")]
    LostWrite {
        doing: &'static str,
    },
    #[display("Azure to finish {} the scale set", provisioning_state.to_lowercase())]
    OtherOperation {
        provisioning_state: String,
    },
    #[display("Azure to finish its earlier upgrade")]
    EarlierUpgrade,
    #[display("Azure to upgrade {}", name_instances(_0))]
    UpgradeOf(Vec<InstanceId>),
    #[display("Azure's upgrade to end")]
    UpgradeToEnd,

    // In a rollout.
    #[display("{}", join(_0, |(what, ids)| format!("{what} {}", name_instances(ids))))]
    Instances(BTreeMap<Activity, Vec<InstanceId>>),
    #[display("{}", printable(&join(_0, |(what, names)| format!("{what} {}", abridge(names)))))]
    Resources(BTreeMap<Activity, Vec<String>>),
    #[display("the canary to stay healthy until {until:.0}")]
    CanarySoak {
        until: Timestamp,
    },
    #[display("the changed instances to stay healthy until {until:.0}")]
    Bake {
        until: Timestamp,
    },
    #[display("the check{} {} to pass", if _0.len() == 1 { "" } else { "s" }, abridge(_0))]
    Checks(Vec<String>),
    #[display("the checks' Run Commands to be deleted")]
    CommandsDeleted,
    #[display("the load balancers to report the instances' health")]
    Backends,
    #[display("a free slot, with {_0}")]
    Budget(Blockers),
    #[display("more than {_0} instances to serve, which is min_serving")]
    Quorum(usize),
    #[display("the protection to be lifted from the instances that are left")]
    ProtectionLifted,
    #[display("the calls in flight to end")]
    CallsInFlight,
    #[display("a second listing, to be sure that an instance is gone")]
    SecondListing,
    #[display("Azure to allow another listing of the set")]
    Listing,

    // In a campaign. The strings are names of waves, sets or regions.
    #[display("wave {_0}: {}", abridge(_1))]
    Wave(String, Vec<String>),
    #[display("a fresh look at the sets that are done")]
    FinishedSets,
    #[display("the soak before wave {_0} to end")]
    WaveSoak(u32),
    #[display("wave {_0} to start")]
    WaveToStart(String),
    #[display("wave {wave} to stay healthy until {until:.0}")]
    WaveBake {
        wave: String,
        until: Timestamp,
    },
    #[display("`rollset approve '{campaign}' --wave {wave}`")]
    WaveApproval {
        campaign: String,
        wave: String,
    },
    #[display("the image to be replicated to {}", Vec::from_iter(_0.clone()).join(", "))]
    Replication(BTreeSet<String>),
    #[display("every set to hear of the pause")]
    PauseToReachSets,
    #[display("{} to stop", abridge(_0))]
    SetsToStop(Vec<String>),
    #[display("the rollback to start")]
    RollbackToStart,
    #[display("{} to roll back", abridge(_0))]
    SetsToRollBack(Vec<String>),

    #[display("{}", printable(&join(_0, Self::to_string)))]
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
    #[strum(to_string = "the checks before")]
    ChecksBefore,
    #[strum(to_string = "the checks after")]
    ChecksAfter,
}

/// Why the budget has no room.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub(crate) enum Blockers {
    #[display("{} out of service", name_instances(_0))]
    OutOfService(Vec<InstanceId>),
    /// No instance is down, and yet these cannot be started.
    #[display("{} waiting", name_instances(_0))]
    NotStartable(Vec<InstanceId>),
}

fn join<T>(items: impl IntoIterator<Item = T>, describe: impl Fn(T) -> String) -> String {
    items.into_iter().map(describe).collect::<Vec<_>>().join("; ")
}
