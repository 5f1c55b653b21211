//! A write to the scale set itself.
//!
//! Each is conditional or repeatable, so whenever its fate is unclear the run waits until it can no longer
//! land, and then simply plans again.

use std::ops::Range;

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{Live, Orchestration, UpgradeMode};
use serde::{Deserialize, Serialize};

use super::azure_upgrade;
use super::azure_upgrade::AzureUpgrade;
use super::plan::profile_at;
use crate::deployment::context::{Context, Stop, Transition};
use crate::deployment::fingerprint::ConfigFingerprint;
use crate::deployment::lifecycle::Phase;
use crate::deployment::observations::{Observations, Read};
use crate::deployment::state::{Hold, Undo};
use crate::ports::{ArmError, ErrorClass, Write};
use crate::rollout::Roll;
use crate::run::{LONGEST_OPERATION, OperationState, Outputs, RunId};

/// How many writes one run may make to the set. It needs three at most, to replace a set that is upgrading.
const MAX_WRITES: u32 = 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Writing {
    purpose: Purpose,
    sent_at: Timestamp,
    #[serde(rename = "watch")]
    operation: OperationState,
    fence: Fence,
}

/// What keeps a write from landing late.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Fence {
    /// The set must not exist.
    Absence,
    /// The set must have this etag.
    Etag(String),
    /// Nothing but time.
    None,
}

impl Fence {
    fn of(write: &Write) -> Self {
        match write {
            Write::Create(_) => Self::Absence,
            Write::Update(_, Some(etag)) => Self::Etag(etag.clone()),
            _ => Self::None,
        }
    }

    /// Whether the write has either landed or never can.
    fn has_closed(&self, observed: &Observations) -> Result<bool, Read> {
        Ok(match self {
            Self::Absence => observed.set()?.is_some(),
            Self::Etag(etag) => observed.set()?.is_none_or(|live| live.etag() != Some(etag)),
            Self::None => false,
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Purpose {
    Create(ModelWrite),
    Update(ModelWrite),
    /// Has Azure bring the instances to the newest version of the image.
    UpgradeOs(ModelWrite),
    Delete,
    CancelUpgrade,
    Release,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ModelWrite {
    /// The stored model that the set will then have, if it is ours.
    pub model: Option<RunId>,
    /// Whether all of that model is sent, with the secrets that no later read can confirm.
    pub is_whole: bool,
    pub goal: ConfigFingerprint,
    /// If the instances are to be held to the goal: what one that the listing missed would have.
    pub unlisted: Option<ConfigFingerprint>,
    pub undo: Option<Box<Undo>>,
    /// If Azure moves the instances as part of the write: how to list them.
    pub moved_by_azure: Option<Orchestration>,
    /// When Azure's last upgrade began, so that its failure is not taken for this run's.
    pub earlier_upgrade: Option<Timestamp>,
}

impl ModelWrite {
    /// From here on, everything assumes that the write may have landed.
    pub fn take_effect(&self, cx: &mut Context<'_>, lands: Range<Timestamp>) {
        let set = &mut *cx.set;
        set.unconfirmed_writes.extend(
            self.model.clone().filter(|model| self.is_whole && !set.unconfirmed_writes.contains(model)),
        );
        if let Some(unlisted) = &self.unlisted {
            set.ledger.confirm(unlisted.clone(), lands);
            if self.moved_by_azure.is_some() {
                set.ledger.leave_to_azure();
            }
        }
        // A second try sees the first one's work, and would take that for the way back.
        if let Some(undo) =
            self.undo.as_ref().filter(|undo| set.undo.as_ref().is_none_or(|last| last.by != undo.by))
        {
            set.undo = Some((**undo).clone());
        }
    }

    fn is_displaced_in(&self, live: &Live) -> bool {
        let images = self.goal.disk.image.as_ref().zip(live.image());
        images.is_some_and(|(wanted, found)| found.is_pinned() && *wanted != found)
    }

    /// Azure holds the model, which leaves the instances.
    pub fn conclude(&self, cx: &mut Context<'_>, live: &Live) -> Transition {
        let set = &mut *cx.set;
        set.applied = self.model.clone().or(set.applied.take());
        if self.is_whole {
            set.unconfirmed_writes.clear();
        }
        if set.ledger.is_unsettled() {
            set.accounted_profile = profile_at(live);
            if let Some(changed_at) = set.accounted_profile {
                set.ledger.date_write(changed_at);
            }
        }
        set.ledger.set_goal(self.goal.clone());
        set.update_automation(&cx.request.job, &self.goal.disk, live, cx.is_undoing);
        set.outputs = Outputs {
            id: Some(cx.id.clone()),
            unique_id: live.unique_id().map(str::to_owned),
            principal_id: live.principal_id().map(str::to_owned),
            ..Outputs::default()
        };
        cx.progress.moved_by_azure = live.upgrade_mode() != UpgradeMode::Manual;
        Transition::Enter(if cx.progress.moved_by_azure {
            Phase::AzureUpgrade(AzureUpgrade::new(live, self.earlier_upgrade, cx.now))
        } else {
            Phase::Rolling(Box::new(Roll::new(live, cx.now)))
        })
    }
}

pub(crate) fn begin(cx: &mut Context<'_>, purpose: Purpose, write: Write) -> Transition {
    let writing =
        Writing { purpose, sent_at: cx.now, operation: OperationState::Intended, fence: Fence::of(&write) };
    if cx.progress.writes < MAX_WRITES {
        return Transition::Begin(Phase::Writing(Box::new(writing)), write);
    }
    cx.set.ledger.withdraw();
    let unexplained =
        || ArmError::new(ErrorClass::OutcomeUnknown, "NoEffect", "Azure takes the write and does not change");
    let doing = format!("{}, {MAX_WRITES} times,", writing.doing());
    Transition::Stop(Stop::from_error(&doing, &cx.progress.last_error.clone().unwrap_or_else(unexplained)))
}

/// Waits out an operation that holds the set: an autoscaler's, or our own whose reply was lost.
pub(crate) fn wait_until_idle(cx: &mut Context<'_>, live: &Live) -> Option<Transition> {
    let Some(state) = live.busy_with() else {
        cx.progress.blocked_by_operation_since = None;
        return None;
    };
    let since = *cx.progress.blocked_by_operation_since.get_or_insert(cx.now);
    Some(if cx.has_passed(since, LONGEST_OPERATION) {
        Transition::Stop(Stop::Halted(format!(
            "the scale set has been {state} since {since:.0}. See its activity log, then `resume`."
        )))
    } else {
        cx.wait(format!("Azure to finish {} the scale set", state.to_lowercase()))
    })
}

impl Writing {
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

    /// The write may have reached Azure.
    pub(crate) fn launch(
        &mut self,
        cx: &mut Context<'_>,
        observed: &mut Observations,
        operation: OperationState,
    ) {
        let lands_by = match operation {
            OperationState::Lost { since } => after(since, cx.pace.evidence()),
            _ => cx.now,
        };
        self.operation = operation;
        cx.progress.writes += 1;
        observed.forget_all();
        if let Some(model) = self.model() {
            model.take_effect(cx, self.sent_at..lands_by);
        }
    }

    pub(crate) fn can_be_undone(&self) -> bool {
        self.model().is_some_and(|model| model.undo.is_some())
    }

    pub(crate) fn advance(
        &mut self,
        cx: &mut Context<'_>,
        observed: &mut Observations,
    ) -> Result<Transition, Read> {
        if self.operation == OperationState::Intended {
            self.launch(cx, observed, OperationState::Lost { since: self.sent_at });
        }
        if let OperationState::Lost { since } = self.operation
            && !cx.has_passed(since, cx.pace.evidence())
            && !self.fence.has_closed(observed)?
        {
            return Ok(cx.wait(format!("a sign that Azure is {}", self.doing())));
        }
        // This write lasts as long as Azure's upgrade does, and that is what is being cancelled.
        if matches!(cx.hold, Some(Hold::Cancel(_)))
            && self.model().is_some_and(|model| model.moved_by_azure.is_some())
        {
            return Ok(Transition::Enter(Phase::Planning));
        }
        self.operation.refresh(observed, cx.pace, cx.now)?;
        let what = format!("Azure to finish {}", self.doing());
        match &self.operation {
            OperationState::Ended { error: None } => self.succeed(cx, observed),
            OperationState::Ended { error: Some(error) } => {
                cx.progress.last_error = Some(error.clone());
                Ok(cx
                    .back_off(self.doing(), error)
                    .map_or_else(Transition::Stop, |()| Transition::Enter(Phase::Planning)))
            }
            OperationState::Intended | OperationState::Lost { .. } => {
                let patience = match cx.progress.last_error {
                    Some(_) => cx.pace.backoff(cx.progress.writes.saturating_sub(1)),
                    None => std::time::Duration::ZERO,
                };
                Ok(if cx.has_passed(self.sent_at, patience) {
                    Transition::Enter(Phase::Planning)
                } else {
                    Transition::Wait {
                        what: format!("a sign that Azure is {}", self.doing()),
                        until: after(self.sent_at, patience),
                    }
                })
            }
            _ if cx.has_passed(self.sent_at, self.limit(cx)) => Ok(Transition::Stop(Stop::Halted(format!(
                "Azure is still {} after {}, and may yet finish. Use `resume` to go on from there.",
                self.doing(),
                humantime::format_duration(self.limit(cx))
            )))),
            OperationState::Unpollable { .. } => match observed.set()? {
                Some(live) if live.busy_with().is_some() => Ok(cx.wait(what)),
                // The set's state may be that of somebody's later write, which has preempted ours. So this is
                // checked as a lost reply is; only once, since Azure may never give a link that we can follow.
                Some(_) if matches!(self.purpose, Purpose::Update(_)) && cx.progress.writes == 1 => {
                    Ok(Transition::Enter(Phase::Planning))
                }
                Some(live)
                    if live
                        .provisioning_state()
                        .is_none_or(|state| state.eq_ignore_ascii_case("Succeeded")) =>
                {
                    self.succeed(cx, observed)
                }
                _ => Ok(Transition::Enter(Phase::Planning)),
            },
            OperationState::Polling { at, .. } => {
                if let Some(kind) = self.model().and_then(|model| model.moved_by_azure) {
                    cx.record.counts = azure_upgrade::glance(observed.instances(kind)?);
                }
                Ok(Transition::Wait { what, until: *at })
            }
        }
    }

    fn succeed(&self, cx: &mut Context<'_>, observed: &Observations) -> Result<Transition, Read> {
        let displaced = "somebody else changed the image while the model was being written. See what they \
            changed, then `resume`.";
        Ok(match (self.model(), observed.set()?) {
            (Some(model), Some(live)) if model.is_displaced_in(live) => {
                Transition::Stop(Stop::Halted(displaced.to_owned()))
            }
            (Some(model), Some(live)) => model.conclude(cx, live),
            _ => Transition::Enter(Phase::Planning),
        })
    }

    fn limit(&self, cx: &Context<'_>) -> std::time::Duration {
        let timeouts = cx.request.job.timeouts();
        let (asked, instances) = match &self.purpose {
            Purpose::Create(_) => (timeouts.create, 0),
            // An upgrade by Azure lasts as long as the set is large.
            Purpose::Update(_) | Purpose::UpgradeOs(_) | Purpose::Release => {
                (timeouts.update, cx.record.counts.updated)
            }
            Purpose::Delete | Purpose::CancelUpgrade => (timeouts.delete, 0),
        };
        asked.unwrap_or(LONGEST_OPERATION.saturating_mul(u32::try_from(instances + 1).unwrap_or(u32::MAX)))
    }
}
