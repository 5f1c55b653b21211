//! One instance, as its set or group describes it to the rollout.

use rollset_spec::HealthRule;

use crate::ports::Instance;
use crate::run::{Activity, NOT_CHOSEN};

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate finding, and all can hold at once")]
pub(crate) struct Member<'a> {
    pub instance: &'a Instance,
    pub work: Work,
    pub availability: Availability,
    /// What the call in flight for the instance is doing, if it has one.
    pub call: Option<Activity>,
    /// Whether `instance.protection` can be believed. A Flexible set's listing does not say.
    pub is_protection_known: bool,
    /// Whether the instance is down on a known-good model, so that the change cannot be the cause.
    pub is_sick: bool,
    /// Whether an earlier run has changed the instance, and never saw it pass. It may be of no use, whatever its probe says.
    pub is_unverified: bool,
    /// Whether a disk of the new image is all that the change would give the instance.
    pub lacks_only_image: bool,
    /// Whether a surge has added the instance. While it serves, one more of the set's own may be down.
    pub is_extra: bool,
}

/// What an instance needs, apart from anything that the rollout has started for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    None,
    /// The instance needs a call that may take it out of service.
    Needed,
    /// A group's VM is to be deleted for good. It can be no canary, and waits for the approval.
    Removal,
    /// The instance is unfinished and cannot be started now, as under `protected: wait`.
    Deferred,
    /// Azure is working on the instance, in a call that needed no place in the budget.
    InFlight,
    Skipped(SkipReason),
}

/// Whether an instance serves, which decides what working on it would cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Availability {
    Serving,
    /// Working on the instance costs nothing, which is how a fix reaches a broken set.
    Down,
    /// The instance has not reported its health since it was changed or booted, or its load balancers leave room for doubt.
    /// It counts as down, and yet may be serving.
    PresumedDown,
    /// Azure does not say whether the instance is running. It counts as down, and is not touched.
    Unknown,
}

impl Availability {
    pub fn of(instance: &Instance, is_health_outdated: bool) -> Self {
        if instance.health.as_ref().is_some_and(|reading| reading.may_be_serving) {
            return match Self::of(&instance.judged_by(HealthRule::Running), false) {
                Self::Serving => Self::PresumedDown,
                by_azure => by_azure,
            };
        }
        match (instance.is_down(), is_health_outdated) {
            (false, false) => Self::Serving,
            (false, true) => Self::PresumedDown,
            (true, false) if !instance.is_known_down() => Self::Unknown,
            (true, _) => Self::Down,
        }
    }
}

impl Member<'_> {
    /// A stopped instance is outside the budget altogether, since somebody meant it to be off.
    pub fn is_out_of_service(&self) -> bool {
        self.availability != Availability::Serving && !self.instance.is_stopped()
    }
}

/// Why an instance that lacks the change is left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub(crate) enum SkipReason {
    #[strum(to_string = "stale, and rollout.mode is model_only")]
    ModelOnly,
    NotChosen,
    #[strum(to_string = "stopped; a run after it has started will roll it")]
    Stopped,
    #[strum(to_string = "protected from scale set actions")]
    Protected,
    #[strum(to_string = "opted out, by SkipUpgrade in the custom metrics of its health extension")]
    OptedOut,
    /// The instance lacks the model, and the ledger does not know why.
    #[strum(
        to_string = "stale for a reason that rollset cannot explain; `rollset roll` brings it up to date"
    )]
    Unexplained,
    #[strum(
        to_string = "older than the set's last edit, which may have been only of a tag; if it was of the custom \
        data or a password, `rollset roll --reimage always` delivers that, and `--reimage never` anything else"
    )]
    OlderThanProfile,
    #[strum(to_string = "needs more than rollout.max_disruption allows")]
    TooDisruptive,
    #[strum(to_string = "owes an earlier change that needs more than rollout.max_disruption allows")]
    EarlierChangeTooDisruptive,
    #[strum(to_string = "owes a reimage for an earlier change, and rollout.reimage is never")]
    ReimageForbidden,
    #[strum(to_string = "stopped")]
    StoppedDuringAzureUpgrade,
    #[strum(to_string = "has the model, but Azure's upgrade does not reimage, and only a reimage delivers \
        custom data, passwords and keys; apply with upgrade_mode: Manual to roll it")]
    AzureDoesNotReimage,
    #[strum(to_string = "has the model, and is still down, as it was before the run")]
    SickBefore,
    #[strum(to_string = "an extra instance, which is to be deleted")]
    Extra,
}

impl SkipReason {
    pub fn text(self) -> &'static str {
        if self == Self::NotChosen { NOT_CHOSEN } else { self.into() }
    }
}
