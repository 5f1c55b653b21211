//! What a checkpoint remembers about the set itself, and the counters of its run. These are stored formats.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rollset_spec::{Attachments, Image};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::automation::{AutomationSettings, Following};
use super::backends::Backends;
use super::fingerprint::Disk;
use super::group_state::GroupState;
use super::known_good::KnownGood;
use super::last_change::LastChange;
use super::ledger::Ledger;
use super::listing_pace::ListingPace;
use super::surge::Surge;
use crate::checks::{Checking, ImageChange};
use crate::ports::{ArmError, VmId};
use crate::run::{Outputs, RunId, RunRequest, SetHealth, Waiting, is_default};

/// What is known of a set or group, whichever run is working on it.
#[skip_serializing_none]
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
    #[serde(rename = "undo")]
    pub last_change: Option<LastChange>,
    #[serde(default)]
    pub known_good: KnownGood,
    /// The capacity that the applied spec asks for, while it is held back until the spec's change has been tried.
    pub owed_capacity: Option<u64>,
    /// The LUNs of the data disks that went from the model in a write that was to keep them. The instances have them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lost_data_disks: Vec<u64>,
    /// The same for pools, addresses, keys and certificates.
    #[serde(default, skip_serializing_if = "Attachments::is_empty")]
    pub lost_attachments: Attachments,
    /// The instances that runs have changed since the last one succeeded. A run of the same change judges them again.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub on_trial: BTreeSet<VmId>,
    /// The requests that were waiting when the last rollback went ahead of them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub passed_by_rollback: BTreeSet<RunId>,
    pub surge: Option<Surge>,
    /// For a set whose listing takes several pages.
    pub listing_pace: Option<ListingPace>,
    pub watched: Option<Watched>,
    pub health: Option<SetHealth>,
    /// The load balancers that the last run took the instances' health from.
    pub backends: Option<Backends>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: Checking,
    /// The number and the run of each of the newest diagnoses, which are items.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diagnoses: Vec<(u64, RunId)>,
    #[serde(rename = "orders")]
    pub automation: Option<AutomationSettings>,
    pub repairs: Option<RepairCount>,
    pub outputs: Outputs,
    /// For a group of plain VMs, in place of the ledger.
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
    }

    /// Forgets an earlier set of the same name. What `configure` stored is meant for whichever set has the name.
    pub fn start_afresh(&mut self) {
        *self = Self {
            automation: self.automation.take().map(AutomationSettings::only_configured),
            // These are the present run's.
            backends: self.backends.take(),
            checks: std::mem::take(&mut self.checks),
            ..Self::default()
        };
    }

    /// The image that the last run left in the model.
    pub fn image(&self) -> Option<&Image> {
        self.ledger.goal().disk.image.as_ref().or_else(|| self.automation.as_ref()?.image.as_ref())
    }

    /// How many extra instances a surge has given the set.
    pub fn extra_instances(&self) -> usize {
        self.surge.as_ref().map_or(0, Surge::count)
    }

    /// Whether the instance is one that a surge has added.
    pub fn is_extra(&self, vm: &VmId) -> bool {
        self.surge.as_ref().is_some_and(|surge| surge.is_extra(vm))
    }

    pub fn following(&self) -> Option<&Following> {
        self.automation.as_ref()?.following.as_ref()
    }

    /// Updates the automation settings, now that Azure holds the model that `request` wrote or restored.
    pub fn update_automation(&mut self, request: &RunRequest, goal: &Disk, location: &str, is_undoing: bool) {
        if !is_undoing && request.job.automation().is_some() {
            self.automation.get_or_insert_default().take_from(request);
            self.repairs = None;
        }
        if let Some(automation) = &mut self.automation {
            automation.record_image(goal, location, is_undoing);
        }
    }
}

/// The instances that a campaign's run has changed, which the campaign watches until it ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Watched {
    pub run: RunId,
    pub instances: BTreeSet<VmId>,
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
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact, and all can hold at once")]
pub(crate) struct RunProgress {
    /// Whether the run has reported its plan, and has pinned and stored its model.
    #[serde(rename = "announced")]
    pub is_planned: bool,
    /// The version that `latest` meant when the run was planned.
    pub version: Option<String>,
    pub approved: bool,
    /// The last stage that the approval covers, counted from 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approved_stage: usize,
    /// The stage at which the run last began to wait for approval, and when, unless that was the first.
    pub later_hold: Option<(usize, Timestamp)>,
    /// Whether Azure moves the instances, so that stopping the run means stopping Azure's upgrade.
    pub moved_by_azure: bool,
    /// How many writes to the set itself Azure has accepted, or may have.
    pub writes: u32,
    /// How many writes have only switched automatic repairs, which `writes` leaves out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub preparatory_writes: u32,
    /// The error of the last write that failed, or whose outcome is unknown.
    pub last_error: Option<ArmError>,
    #[serde(rename = "held_up_since")]
    pub blocked_by_operation_since: Option<Timestamp>,
    /// How many calls in a row have failed.
    #[serde(rename = "setbacks")]
    pub failures: u32,
    #[serde(rename = "troubled_since")]
    pub failing_since: Option<Timestamp>,
    /// How often the run has halted and put the model back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempt: u32,
    /// Whether the run has been planned without storing a model for this attempt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lacks_model: bool,
    /// The instances that passed in an earlier attempt, until the next roll takes them on.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub passed: BTreeSet<VmId>,
    /// Where Azure moves the instances: those that were failing on a known-good model before the write.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub sick: BTreeSet<VmId>,
    /// What the run is going back to, in words.
    pub destination: Option<String>,
    /// What webhooks are told that the run changes.
    pub images: Option<ImageChange>,
    /// The failed instances of which the run has kept a diagnosis.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub diagnosed: BTreeSet<VmId>,
    /// The host name and the version of an instance that has failed, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub culprit: Option<String>,
    /// Whether the run has had its extra instances. It adds them once, so that it never fights an autoscaler.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_surged: bool,
    /// Whether the load balancers have refused to report, and the run does without them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignores_backends: bool,
}

impl RunProgress {
    pub fn hold_for_approval(&mut self, stage: usize, now: Timestamp) {
        if self.later_hold.is_none_or(|(held, _)| held != stage) {
            self.later_hold = (stage > 0).then_some((stage, now));
        }
    }

    /// Approves the stage at which the run is held, and no later one.
    pub fn approve(&mut self) {
        self.approved = true;
        self.approved_stage = self.later_hold.map_or(0, |(stage, _)| stage).max(self.approved_stage);
    }

    /// Gives a halted run that is resumed its full number of tries again.
    pub fn reset_tries(&mut self) {
        self.writes = 0;
        self.has_surged = false;
        self.diagnosed.clear();
        self.preparatory_writes = 0;
        self.last_error = None;
        self.blocked_by_operation_since = None;
        self.failures = 0;
        self.failing_since = None;
    }
}
