//! Waiting for a write to the scale set itself, and for its long-running operation.
//!
//! Each such write is conditional or repeatable. So whenever its outcome is unknown, the run waits until the write
//! can no longer land, and then plans again.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{Live, Orchestration, UpgradeMode};
use serde::{Deserialize, Serialize};

use super::azure_upgrade::{AzureUpgrade, count_by_flags};
use super::plan::profile_at;
use super::roll::Roll;
use crate::deployment::{
    ConfigFingerprint, Context, KnownModel, LastChange, ModelWriter, Observations, PhaseResult, Read,
    Transition,
};
use crate::ports::{ArmError, ErrorClass, Write};
use crate::run::{LONGEST_OPERATION, OperationState, Outputs, RunId, Stop, Waiting};

/// How many writes one run may make to the set. It needs three at most, to replace a set that is upgrading.
pub(super) const MAX_WRITES: u32 = 10;

/// How planning, or a write, can end for a scale set.
pub(crate) enum SetExit {
    Replan,
    /// Make this write, whose intent the `Writing` holds.
    Write(Box<Writing>, Write),
    Roll(Box<Roll>),
    WatchUpgrade(AzureUpgrade),
}

pub(crate) type SetResult = PhaseResult<SetExit>;

/// A write in flight. This and the types in it are stored formats.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Writing {
    purpose: Purpose,
    sent_at: Timestamp,
    #[serde(rename = "watch")]
    operation: OperationState,
    #[serde(rename = "fence")]
    precondition: Precondition,
}

/// What keeps a write from landing late.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Precondition {
    /// The set must not exist.
    Absence,
    /// The set must have this etag.
    Etag(String),
    None,
}

impl Precondition {
    fn of(write: &Write) -> Self {
        match write {
            Write::Create(_) => Self::Absence,
            Write::Update(_, Some(etag)) => Self::Etag(etag.clone()),
            _ => Self::None,
        }
    }

    /// Whether the write has either landed or never can.
    fn has_expired(&self, observed: &Observations) -> Result<bool, Read> {
        Ok(match self {
            Self::Absence => observed.set()?.is_some(),
            Self::Etag(etag) => observed.set()?.is_none_or(|live| live.etag() != Some(etag)),
            Self::None => false,
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Purpose {
    Create(ModelWrite),
    Update(ModelWrite),
    /// Has Azure bring the instances to the newest version of the image.
    UpgradeOs(ModelWrite),
    Delete,
    CancelUpgrade,
    Release,
}

/// What must be remembered across a write of the model.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct ModelWrite {
    /// The stored model that the set will have, if rollset owns the set.
    pub model: Option<RunId>,
    /// Whether all of that model is sent, with the secrets that no later read can confirm.
    pub is_whole: bool,
    pub goal: ConfigFingerprint,
    /// For a rollback that pins `latest`: the hash by which the ledger has known the goal's model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unpinned_goal: Option<String>,
    /// The goal, as it will be remembered if it works. Format 1 lacks it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub known: Option<Box<KnownModel>>,
    /// The capacity that the model asks for and the write leaves out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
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

    fn is_displaced_in(&self, live: &Live) -> bool {
        let images = self.goal.disk.image.as_ref().zip(live.image());
        images.is_some_and(|(wanted, found)| found.is_pinned() && *wanted != found)
    }

    /// Records that Azure holds the model, and goes on to the instances.
    pub fn conclude(&self, cx: &mut Context<'_>, live: &Live) -> Transition<SetExit> {
        let set = &mut *cx.set;
        set.applied = self.model.clone().or(set.applied.take());
        if self.is_whole {
            set.unconfirmed_writes.clear();
            set.owed_capacity = self.held_capacity;
        }
        set.known_good.current = self.known.as_deref().cloned();
        if set.ledger.is_unsettled() {
            set.accounted_profile = profile_at(live);
            if let Some(changed_at) = set.accounted_profile {
                set.ledger.set_write_time(changed_at);
            }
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
        if cx.is_halting {
            Transition::Stop(Stop::Succeeded)
        } else if cx.progress.moved_by_azure {
            Transition::Exit(SetExit::WatchUpgrade(AzureUpgrade::new(live, self.earlier_upgrade, cx.now)))
        } else {
            Transition::Exit(SetExit::Roll(Box::new(Roll::new(cx, live))))
        }
    }
}

/// A resource with no provisioning state has succeeded.
fn has_succeeded(live: &Live) -> bool {
    live.provisioning_state().is_none_or(|state| state.eq_ignore_ascii_case("Succeeded"))
}

/// Waits for an operation that holds the set: an autoscaler's, or our own whose reply was lost.
pub(super) fn wait_until_idle<Exit>(cx: &mut Context<'_>, live: &Live) -> Option<Transition<Exit>> {
    let Some(state) = live.busy_with() else {
        cx.progress.blocked_by_operation_since = None;
        return None;
    };
    Some(match cx.blocked_too_long() {
        Some(since) => Transition::Stop(Stop::Halted(format!(
            "the scale set has been {state} since {since:.0}. See its activity log, then `resume`."
        ))),
        None => cx.wait(Waiting::OtherOperation { provisioning_state: state.to_owned() }),
    })
}

impl Writing {
    pub(super) fn begin(cx: &mut Context<'_>, purpose: Purpose, write: Write) -> Transition<SetExit> {
        let precondition = Precondition::of(&write);
        let writing = Self { purpose, sent_at: cx.now, operation: OperationState::Intended, precondition };
        if cx.progress.writes < MAX_WRITES {
            return Transition::Exit(SetExit::Write(Box::new(writing), write));
        }
        cx.set.ledger.withdraw();
        let error = cx.progress.last_error.clone().unwrap_or_else(|| {
            ArmError::new(ErrorClass::OutcomeUnknown, "NoEffect", "Azure takes the write and does not change")
        });
        let doing = format!("{}, {MAX_WRITES} times,", writing.doing());
        Transition::Stop(Stop::from_error(&doing, &error.into()))
    }

    pub fn doing(&self) -> &'static str {
        match self.purpose {
            Purpose::Create(_) => "creating the scale set",
            Purpose::Update(_) => "updating the model",
            Purpose::UpgradeOs(_) => "upgrading the OS",
            Purpose::Delete => "deleting the scale set",
            Purpose::CancelUpgrade => "cancelling its own upgrade",
            Purpose::Release => "removing the owner tag",
        }
    }

    fn model(&self) -> Option<&ModelWrite> {
        match &self.purpose {
            Purpose::Create(model) | Purpose::Update(model) | Purpose::UpgradeOs(model) => Some(model),
            Purpose::Delete | Purpose::CancelUpgrade | Purpose::Release => None,
        }
    }

    pub fn can_be_undone(&self) -> bool {
        self.model().is_some_and(|model| model.change.is_some())
    }

    /// Records that the write has reached Azure, or may have.
    pub fn record(&mut self, cx: &mut Context<'_>, observed: &mut Observations, operation: OperationState) {
        let lands_by = match operation {
            OperationState::Lost { since } => after(since, cx.poll.grace_period()),
            _ => cx.now,
        };
        self.operation = operation;
        cx.progress.writes += 1;
        observed.forget_all();
        if let Some(model) = self.model() {
            model.mark_sent(cx, self.sent_at..lands_by);
        }
    }

    pub fn wait(&mut self, cx: &mut Context<'_>, observed: &mut Observations) -> SetResult {
        let (doing, replan) = (self.doing(), Transition::Exit(SetExit::Replan));
        if self.operation == OperationState::Intended {
            self.record(cx, observed, OperationState::Lost { since: self.sent_at });
        }
        if let OperationState::Lost { since } = self.operation
            && !cx.has_passed(since, cx.poll.grace_period())
            && !self.precondition.has_expired(observed)?
        {
            return Ok(cx.wait(Waiting::LostWrite { doing }));
        }
        // Such a write lasts as long as Azure's upgrade does, and the upgrade is what is being cancelled.
        let moved_by_azure = self.model().and_then(|model| model.moved_by_azure);
        if cx.is_cancelled() && moved_by_azure.is_some() {
            return Ok(replan);
        }
        observed.poll([&mut self.operation], cx.poll, cx.now)?;
        Ok(match &self.operation {
            OperationState::Ended { error: None } => self.succeed(cx, observed)?,
            OperationState::Ended { error: Some(error) } => {
                cx.progress.last_error = Some(error.clone());
                cx.back_off(doing, &error.clone().into()).map_or_else(Transition::Stop, |()| replan)
            }
            OperationState::Intended | OperationState::Lost { .. } => {
                let retry_at = after(self.sent_at, cx.poll.backoff(cx.progress.writes));
                let is_backing_off = cx.progress.last_error.is_some() && cx.now < retry_at;
                if is_backing_off { Transition::Wait(Waiting::LostWrite { doing }, retry_at) } else { replan }
            }
            _ if cx.has_passed(self.sent_at, self.timeout(cx)) => Transition::Stop(Stop::Halted(format!(
                "Azure is still {doing} after {}, and may yet finish. Use `resume` to go on from there.",
                humantime::format_duration(self.timeout(cx))
            ))),
            OperationState::Unpollable { .. } => match observed.set()? {
                Some(live) if live.busy_with().is_some() => cx.wait(Waiting::Write { doing }),
                // The set's state may be that of somebody's later write, which has preempted ours. So a new plan
                // checks it, but only once, since Azure may never give a polling URL that we can use.
                Some(_) if matches!(self.purpose, Purpose::Update(_)) && cx.progress.writes == 1 => replan,
                Some(live) if has_succeeded(live) => self.succeed(cx, observed)?,
                _ => replan,
            },
            OperationState::Polling { at, .. } => {
                if let Some(kind) = moved_by_azure {
                    cx.record.counts = count_by_flags(observed.instances(kind)?);
                }
                Transition::Wait(Waiting::Write { doing }, *at)
            }
        })
    }

    fn succeed(&self, cx: &mut Context<'_>, observed: &Observations) -> SetResult {
        Ok(match (self.model(), observed.set()?) {
            (Some(model), Some(live)) if model.is_displaced_in(live) => Transition::Stop(Stop::Halted(
                "somebody else changed the image while the model was being written. See what they changed, \
                 then `resume`."
                    .to_owned(),
            )),
            (Some(model), Some(live)) => model.conclude(cx, live),
            _ => Transition::Exit(SetExit::Replan),
        })
    }

    fn timeout(&self, cx: &Context<'_>) -> Duration {
        let timeouts = cx.request.job.timeouts();
        let (asked, instances) = match &self.purpose {
            Purpose::Create(_) => (timeouts.create, 0),
            // An upgrade by Azure is given more time with each instance that it finishes.
            Purpose::Update(_) | Purpose::UpgradeOs(_) | Purpose::Release => {
                (timeouts.update, cx.record.counts.updated)
            }
            Purpose::Delete | Purpose::CancelUpgrade => (timeouts.delete, 0),
        };
        asked.unwrap_or(LONGEST_OPERATION.saturating_mul(u32::try_from(instances + 1).unwrap_or(u32::MAX)))
    }
}
