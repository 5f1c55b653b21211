//! Waiting for a write to the scale set itself, and for its long-running operation.
//!
//! Each such write is conditional or repeatable. So whenever its outcome is unknown, the run waits until the write
//! can no longer land, and then plans again.

use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::Live;
use serde::{Deserialize, Serialize};

use super::azure_upgrade::{AzureUpgrade, count_by_flags};
use super::model_write::{Landed, ModelWrite};
use super::roll::Roll;
use crate::deployment::{Context, Observations, PhaseResult, Read, Transition};
use crate::ports::{ArmError, ErrorClass, Instance, Write, is_platform_fault};
use crate::run::{LONGEST_OPERATION, OperationState, Stop, Waiting};

pub(super) const REPAIRS_ARE_OFF: &str = "automatic repairs are off, since Azure changes their action only so; they stay off until \
    this run or another `apply` has written the model";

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
    /// Turns automatic repairs off so that their action can change, or on again before the rest is written.
    SwitchRepairs,
    Delete,
    CancelUpgrade,
    Release,
}

/// Records that Azure holds the model, and goes on to the instances.
pub(super) fn proceed(cx: &mut Context<'_>, write: &ModelWrite, live: &Live) -> Transition<SetExit> {
    write.conclude(cx, live);
    cx.record.warnings.retain(|warning| warning != REPAIRS_ARE_OFF);
    if cx.is_halting {
        Transition::Stop(Stop::Succeeded)
    } else if cx.progress.moved_by_azure {
        Transition::Exit(SetExit::WatchUpgrade(AzureUpgrade::new(cx, live, write.earlier_upgrade)))
    } else {
        Transition::Exit(SetExit::Roll(Box::new(Roll::new(cx, live))))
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
        if cx.progress.writes + cx.progress.preparatory_writes < MAX_WRITES {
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
            Purpose::SwitchRepairs => "switching automatic repairs",
            Purpose::Delete => "deleting the scale set",
            Purpose::CancelUpgrade => "cancelling its own upgrade",
            Purpose::Release => "removing the owner tag",
        }
    }

    fn model(&self) -> Option<&ModelWrite> {
        match &self.purpose {
            Purpose::Create(model) | Purpose::Update(model) | Purpose::UpgradeOs(model) => Some(model),
            Purpose::SwitchRepairs | Purpose::Delete | Purpose::CancelUpgrade | Purpose::Release => None,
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
        if matches!(self.purpose, Purpose::SwitchRepairs) {
            cx.progress.preparatory_writes += 1;
            cx.record.warn(REPAIRS_ARE_OFF.to_owned());
        } else {
            cx.progress.writes += 1;
        }
        observed.forget_all();
        if let Some(model) = self.model() {
            model.mark_sent(cx, self.sent_at..lands_by);
        }
    }

    pub fn wait(&mut self, cx: &mut Context<'_>, observed: &mut Observations) -> SetResult {
        let doing = self.doing();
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
            return Ok(Transition::Exit(SetExit::Replan));
        }
        observed.poll([&mut self.operation], cx.poll, cx.now)?;
        Ok(match &self.operation {
            OperationState::Ended { error: None } => self.succeed(cx, observed)?,
            OperationState::Ended { error: Some(error) } => self.fail(cx, observed, error)?,
            OperationState::Intended | OperationState::Lost { .. } => {
                let retry_at = after(self.sent_at, cx.poll.backoff(cx.progress.writes));
                let is_backing_off = cx.progress.last_error.is_some() && cx.now < retry_at;
                if is_backing_off {
                    Transition::Wait(Waiting::LostWrite { doing }, retry_at)
                } else {
                    self.replan(cx, observed)?
                }
            }
            _ if cx.has_passed(self.sent_at, self.timeout(cx)) => Transition::Stop(Stop::Halted(format!(
                "Azure is still {doing} after {}, and may yet finish. Use `resume` to go on from there.",
                humantime::format_duration(self.timeout(cx))
            ))),
            OperationState::Unpollable { .. } => match observed.set()? {
                Some(live) if live.busy_with().is_some() => cx.wait(Waiting::Write { doing }),
                // The set's state may be that of somebody's later write, which has preempted ours. So a new plan
                // checks it, but only once, since Azure may never give a polling URL that we can use.
                Some(_) if matches!(self.purpose, Purpose::Update(_)) && cx.progress.writes == 1 => {
                    self.replan(cx, observed)?
                }
                Some(live) if has_succeeded(live) => self.succeed(cx, observed)?,
                _ => self.replan(cx, observed)?,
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
        let Some((model, live)) = self.model().zip(observed.set()?) else {
            return Ok(Transition::Exit(SetExit::Replan));
        };
        Ok(model
            .read_back(cx, live, Landed::Yes)
            .map_or_else(Transition::Stop, |()| proceed(cx, model, live)))
    }

    /// Plans again after a write that may or may not have landed.
    fn replan(&self, cx: &mut Context<'_>, observed: &Observations) -> SetResult {
        let checked = match self.model() {
            Some(model) if let Some(live) = observed.set()? => model.read_back(cx, live, Landed::Maybe),
            _ => Ok(()),
        };
        Ok(checked.map_or_else(Transition::Stop, |()| Transition::Exit(SetExit::Replan)))
    }

    /// While an instance is failed, a write that lands may end with that instance's error, however old it is:
    /// <https://github.com/Azure/azure-cli/issues/33307>. So the model decides, and the rollout judges the instance.
    fn fail(&self, cx: &mut Context<'_>, observed: &Observations, error: &ArmError) -> SetResult {
        let edits_set =
            !matches!(self.purpose, Purpose::Create(_) | Purpose::Delete | Purpose::CancelUpgrade);
        if edits_set
            && (error.is_of_guest() || is_platform_fault(&error.code))
            && let Some((model, live)) = self.model().zip(observed.set()?)
            && model.shows_in(live)
        {
            let has_the_error = |it: &Instance| {
                if error.is_of_guest() { it.has_failed() } else { it.platform_fault() == Some(&error.code) }
            };
            if observed.instances(live.orchestration())?.iter().any(has_the_error) {
                return self.succeed(cx, observed);
            }
        }
        let next = self.replan(cx, observed)?;
        cx.progress.last_error = Some(error.clone());
        // A new plan shows what the write has left to do.
        let class = if edits_set && error.is_of_guest() { ErrorClass::Conflict } else { error.class };
        let backed_off = cx.back_off(self.doing(), &ArmError { class, ..error.clone() }.into());
        Ok(match (next, backed_off) {
            (Transition::Exit(_), Err(stop)) => Transition::Stop(stop),
            (next, _) => next,
        })
    }

    fn timeout(&self, cx: &Context<'_>) -> Duration {
        let timeouts = cx.request.job.timeouts();
        let (asked, instances) = match &self.purpose {
            Purpose::Create(_) => (timeouts.create, 0),
            // An upgrade by Azure is given more time with each instance that it finishes.
            Purpose::Update(_) | Purpose::UpgradeOs(_) | Purpose::SwitchRepairs | Purpose::Release => {
                (timeouts.update, cx.record.counts.updated)
            }
            Purpose::Delete | Purpose::CancelUpgrade => (timeouts.delete, 0),
        };
        asked.unwrap_or(LONGEST_OPERATION.saturating_mul(u32::try_from(instances + 1).unwrap_or(u32::MAX)))
    }
}
