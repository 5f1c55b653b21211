//! A write to the scale set itself.
//!
//! Each is conditional or repeatable, so whenever its fate is unclear the run waits until it can no longer
//! land, and then simply plans again.

use std::ops::Range;

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::{Live, Orchestration, UpgradeMode};
use serde::{Deserialize, Serialize};

use super::native::Following;
use super::roll::Roll;
use super::watch::{LONGEST_OPERATION, OperationState};
use super::{Cx, Phase, Stop, Then};
use crate::holding::Holding;
use crate::state::{Hold, Undo};
use crate::view::{Read, View};
use crate::{ArmError, ErrorClass, Outputs, RunId, Write};

/// How many writes one run may make to the set. It needs three at most, to replace a set that is upgrading.
const MAX_WRITES: u32 = 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Writing {
    purpose: Purpose,
    sent_at: Timestamp,
    watch: OperationState,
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
    fn has_closed(&self, view: &View) -> Result<bool, Read> {
        Ok(match self {
            Self::Absence => view.set()?.is_some(),
            Self::Etag(etag) => view.set()?.is_none_or(|live| live.etag() != Some(etag)),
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct ModelWrite {
    /// The stored model that the set will then have, if it is ours.
    pub model: Option<RunId>,
    /// Whether all of that model is sent, with the secrets that no later read can confirm.
    pub is_whole: bool,
    pub goal: Holding,
    /// If the instances are to be held to the goal: what one that the listing missed would have.
    pub unlisted: Option<Holding>,
    pub undo: Option<Box<Undo>>,
    /// If Azure moves the instances as part of the write: how to list them.
    pub moved_by_azure: Option<Orchestration>,
    /// When Azure's last upgrade began, so that its failure is not taken for this run's.
    pub earlier_upgrade: Option<Timestamp>,
}

impl ModelWrite {
    /// From here on, everything assumes that the write may have landed.
    pub fn take_effect(&self, cx: &mut Cx<'_>, lands: Range<Timestamp>) {
        let set = &mut *cx.set;
        set.doubts.extend(self.model.clone().filter(|model| self.is_whole && !set.doubts.contains(model)));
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
    pub fn conclude(&self, cx: &mut Cx<'_>, live: &Live) -> Then {
        let set = &mut *cx.set;
        set.applied = self.model.clone().or(set.applied.take());
        if self.is_whole {
            set.doubts.clear();
        }
        if set.ledger.is_unsettled() {
            set.accounted_profile = super::survey::profile_at(live);
            if let Some(changed_at) = set.accounted_profile {
                set.ledger.date_write(changed_at);
            }
        }
        set.ledger.aim_at(self.goal.clone());
        set.take_orders(&cx.ticket.job, &self.goal.disk, live, cx.is_undoing);
        set.outputs = Outputs {
            id: Some(cx.id.clone()),
            unique_id: live.unique_id().map(str::to_owned),
            principal_id: live.principal_id().map(str::to_owned),
            ..Outputs::default()
        };
        cx.effort.moved_by_azure = live.upgrade_mode() != UpgradeMode::Manual;
        Then::Enter(if cx.effort.moved_by_azure {
            Phase::Following(Following::new(live, self.earlier_upgrade, cx.now))
        } else {
            Phase::Rolling(Box::new(Roll::new(live, cx.now)))
        })
    }
}

pub(super) fn begin(cx: &mut Cx<'_>, purpose: Purpose, write: Write) -> Then {
    let writing =
        Writing { purpose, sent_at: cx.now, watch: OperationState::Intended, fence: Fence::of(&write) };
    if cx.effort.writes < MAX_WRITES {
        return Then::Begin(Phase::Writing(Box::new(writing)), write);
    }
    cx.set.ledger.withdraw();
    let unexplained =
        || ArmError::new(ErrorClass::OutcomeUnknown, "NoEffect", "Azure takes the write and does not change");
    let doing = format!("{}, {MAX_WRITES} times,", writing.doing());
    Then::Stop(Stop::over(&doing, &cx.effort.last_error.clone().unwrap_or_else(unexplained)))
}

/// Waits out an operation that holds the set: an autoscaler's, or our own whose reply was lost.
pub(super) fn wait_until_idle(cx: &mut Cx<'_>, live: &Live) -> Option<Then> {
    let Some(state) = live.busy_with() else {
        cx.effort.held_up_since = None;
        return None;
    };
    let since = *cx.effort.held_up_since.get_or_insert(cx.now);
    Some(if cx.has_passed(since, LONGEST_OPERATION) {
        Then::Stop(Stop::Halted(format!(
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
    pub(super) fn launch(&mut self, cx: &mut Cx<'_>, view: &mut View, watch: OperationState) {
        let lands_by = match watch {
            OperationState::Lost { since } => after(since, cx.pace.evidence()),
            _ => cx.now,
        };
        self.watch = watch;
        cx.effort.writes += 1;
        view.forget_all();
        if let Some(model) = self.model() {
            model.take_effect(cx, self.sent_at..lands_by);
        }
    }

    pub(crate) fn can_be_undone(&self) -> bool {
        self.model().is_some_and(|model| model.undo.is_some())
    }

    pub(super) fn advance(&mut self, cx: &mut Cx<'_>, view: &mut View) -> Result<Then, Read> {
        if self.watch == OperationState::Intended {
            self.launch(cx, view, OperationState::Lost { since: self.sent_at });
        }
        if let OperationState::Lost { since } = self.watch
            && !cx.has_passed(since, cx.pace.evidence())
            && !self.fence.has_closed(view)?
        {
            return Ok(cx.wait(format!("a sign that Azure is {}", self.doing())));
        }
        // This write lasts as long as Azure's upgrade does, and that is what is being cancelled.
        if matches!(cx.hold, Some(Hold::Cancel(_)))
            && self.model().is_some_and(|model| model.moved_by_azure.is_some())
        {
            return Ok(Then::Enter(Phase::Planning));
        }
        self.watch.refresh(view, cx.pace, cx.now)?;
        let what = format!("Azure to finish {}", self.doing());
        match &self.watch {
            OperationState::Ended { error: None } => self.succeed(cx, view),
            OperationState::Ended { error: Some(error) } => {
                cx.effort.last_error = Some(error.clone());
                Ok(cx
                    .back_off(self.doing(), error)
                    .map_or_else(Then::Stop, |()| Then::Enter(Phase::Planning)))
            }
            OperationState::Intended | OperationState::Lost { .. } => {
                let patience = match cx.effort.last_error {
                    Some(_) => cx.pace.backoff(cx.effort.writes.saturating_sub(1)),
                    None => std::time::Duration::ZERO,
                };
                Ok(if cx.has_passed(self.sent_at, patience) {
                    Then::Enter(Phase::Planning)
                } else {
                    Then::Wait {
                        what: format!("a sign that Azure is {}", self.doing()),
                        until: after(self.sent_at, patience),
                    }
                })
            }
            _ if cx.has_passed(self.sent_at, self.limit(cx)) => Ok(Then::Stop(Stop::Halted(format!(
                "Azure is still {} after {}, and may yet finish. Use `resume` to go on from there.",
                self.doing(),
                humantime::format_duration(self.limit(cx))
            )))),
            OperationState::Unpollable { .. } => match view.set()? {
                Some(live) if live.busy_with().is_some() => Ok(cx.wait(what)),
                // The set's state may be that of somebody's later write, which has preempted ours. So this is
                // checked as a lost reply is; only once, since Azure may never give a link that we can follow.
                Some(_) if matches!(self.purpose, Purpose::Update(_)) && cx.effort.writes == 1 => {
                    Ok(Then::Enter(Phase::Planning))
                }
                Some(live)
                    if live
                        .provisioning_state()
                        .is_none_or(|state| state.eq_ignore_ascii_case("Succeeded")) =>
                {
                    self.succeed(cx, view)
                }
                _ => Ok(Then::Enter(Phase::Planning)),
            },
            OperationState::Polling { at, .. } => {
                if let Some(kind) = self.model().and_then(|model| model.moved_by_azure) {
                    cx.report.tally = super::native::glance(view.instances(kind)?);
                }
                Ok(Then::Wait { what, until: *at })
            }
        }
    }

    fn succeed(&self, cx: &mut Cx<'_>, view: &View) -> Result<Then, Read> {
        let displaced = "somebody else changed the image while the model was being written. See what they \
            changed, then `resume`.";
        Ok(match (self.model(), view.set()?) {
            (Some(model), Some(live)) if model.is_displaced_in(live) => {
                Then::Stop(Stop::Halted(displaced.to_owned()))
            }
            (Some(model), Some(live)) => model.conclude(cx, live),
            _ => Then::Enter(Phase::Planning),
        })
    }

    fn limit(&self, cx: &Cx<'_>) -> std::time::Duration {
        let timeouts = cx.ticket.job.timeouts();
        let (asked, instances) = match &self.purpose {
            Purpose::Create(_) => (timeouts.create, 0),
            // An upgrade by Azure lasts as long as the set is large.
            Purpose::Update(_) | Purpose::UpgradeOs(_) | Purpose::Release => {
                (timeouts.update, cx.report.tally.updated)
            }
            Purpose::Delete | Purpose::CancelUpgrade => (timeouts.delete, 0),
        };
        asked.unwrap_or(LONGEST_OPERATION.saturating_mul(u32::try_from(instances + 1).unwrap_or(u32::MAX)))
    }
}
