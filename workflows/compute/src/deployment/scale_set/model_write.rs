//! What a write of a set's model means for the checkpoint, before it is sent and once it has been read back.

use std::ops::Range;

use jiff::Timestamp;
use rollset_spec::{Attachments, ExpectedModel, Live, Orchestration, UpgradeMode};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::model_fingerprint::halt_for_change;
use super::plan::profile_at;
use crate::deployment::{ConfigFingerprint, Context, KnownModel, LastChange, ModelWriter};
use crate::run::{Outputs, RunId, Stop, is_default};

/// How many lost pools or keys a reason names.
const MAX_NAMED: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Landed {
    Yes,
    Maybe,
}

/// What must be remembered across a write of the model. This is a stored format.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct ModelWrite {
    /// The stored model that the set will have, if rollset owns the set.
    pub model: Option<RunId>,
    /// Whether all of that model is sent, with the secrets that no later read can confirm.
    pub is_whole: bool,
    pub goal: ConfigFingerprint,
    /// For a rollback that pins `latest`: the hash by which the ledger has known the goal's model.
    pub unpinned_goal: Option<String>,
    /// The goal, as it will be remembered if it works. Format 1 lacks it.
    pub known: Option<Box<KnownModel>>,
    /// The capacity that the model asks for and the write leaves out.
    pub held_capacity: Option<u64>,
    /// If the instances are to be brought to the goal: what an instance that the listing missed would have.
    pub unlisted: Option<ConfigFingerprint>,
    /// The run's change, if this write begins it.
    #[serde(rename = "undo")]
    pub change: Option<Box<LastChange>>,
    /// If Azure moves the instances as part of the write: how to list them.
    pub moved_by_azure: Option<Orchestration>,
    /// When Azure's last upgrade began, so that its failure is not taken for this run's.
    pub earlier_upgrade: Option<Timestamp>,
    /// Whether the set is Flexible, and no VM was older than its profile. The write then makes none so.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_no_older_vm: bool,
    /// What an update is to leave in the model.
    pub expected: Option<Box<ExpectedModel>>,
}

impl ModelWrite {
    /// From here on, the checkpoint assumes that the write may have landed, at some time in `lands`.
    pub fn mark_sent(&self, cx: &mut Context<'_>, lands: Range<Timestamp>) {
        let set = &mut *cx.set;
        if let Some(model) = &self.model
            && self.is_whole
            && !set.unconfirmed_writes.contains(model)
        {
            set.unconfirmed_writes.push(model.clone());
        }
        if let Some(unlisted) = &self.unlisted {
            set.ledger.confirm(unlisted.clone(), lands);
            if self.moved_by_azure.is_some() {
                set.ledger.leave_to_azure(&self.goal.disk);
            }
        }
        if let Some(change) = &self.change {
            set.begin_change(change);
        } else if let Some(destination) = self.known.as_deref().filter(|_| cx.is_undoing) {
            set.withdraw(destination);
        } else if let Some(change) = &mut set.last_change
            && change.write == ModelWriter::Reverted
            && change.belongs_to(&cx.request.run_id, &cx.request.job)
        {
            change.write = ModelWriter::Rollset;
        }
    }

    /// Whether the set has all that the write asked for, as far as Azure shows it.
    pub fn shows_in(&self, live: &Live) -> bool {
        !self.is_displaced_in(live) && self.expected.as_ref().is_none_or(|it| it.missing_in(live).is_empty())
    }

    fn is_displaced_in(&self, live: &Live) -> bool {
        let images = self.goal.disk.image.as_ref().zip(live.image());
        images.is_some_and(|(wanted, found)| found.is_pinned() && *wanted != found)
    }

    /// Stops the run if the model differs in a way that it did not ask for, since it would roll that out.
    pub fn read_back(&self, cx: &mut Context<'_>, live: &Live, landed: Landed) -> Result<(), Stop> {
        let nothing = ExpectedModel::default();
        let expected = self.expected.as_deref().unwrap_or(&nothing);
        cx.set.lost_data_disks.extend(expected.lost_data_disks(live));
        let lost = expected.lost_attachments(live);
        let losses: Vec<_> =
            lost.names().take(MAX_NAMED).map(|name| format!(" It has lost {name}.")).collect();
        let losses = losses.concat();
        cx.set.lost_attachments.extend(lost);
        let mut parts = expected.disturbed_in(live);
        if landed == Landed::Yes {
            if self.is_displaced_in(live) {
                return Err(halt_for_change("the image while the model was being written", live));
            }
            parts.extend(expected.missing_in(live));
        }
        if parts.is_empty() {
            return Ok(());
        }
        Err(Stop::Halted(format!(
            "after the write, the model differs in ways that this run did not ask for: in {}.{losses} Azure or somebody else \
             has changed it, and scale-out uses it as it is. See the set's change history, then `resume`.",
            Vec::from_iter(parts).join(", ")
        )))
    }

    /// Records that Azure holds the model.
    pub fn conclude(&self, cx: &mut Context<'_>, live: &Live) {
        let set = &mut *cx.set;
        set.applied = self.model.clone().or(set.applied.take());
        if self.is_whole {
            set.unconfirmed_writes.clear();
            set.owed_capacity = self.held_capacity;
        }
        set.known_good.current = self.known.as_deref().cloned();
        set.lost_data_disks.retain(|lun| !cx.rollout.allow_data_loss && !live.data_disks().contains(lun));
        set.lost_attachments = if cx.rollout.allow_data_loss {
            Attachments::default()
        } else {
            set.lost_attachments.missing_from(live)
        };
        if set.ledger.is_unsettled() || self.has_no_older_vm {
            set.accounted_profile = profile_at(live);
        }
        if let Some(changed_at) = set.accounted_profile.filter(|_| set.ledger.is_unsettled()) {
            set.ledger.set_write_time(changed_at);
        }
        set.ledger.set_goal(self.goal.clone());
        if let Some(unpinned) = &self.unpinned_goal {
            set.ledger.rename_model(unpinned);
        }
        set.update_automation(cx.request, &self.goal.disk, live.location(), cx.is_undoing);
        set.outputs = Outputs {
            id: Some(cx.id.clone()),
            unique_id: live.unique_id().map(str::to_owned),
            principal_id: live.principal_id().map(str::to_owned),
            ..Outputs::default()
        };
        cx.progress.moved_by_azure = live.upgrade_mode() != UpgradeMode::Manual;
    }
}
