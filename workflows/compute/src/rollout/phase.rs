//! One instance's way through a roll.
//!
//! ```text
//! [Draining ─► Drained] ─► (as pending)
//! (pending) ─► Called(update) ─► Due(reimage) ─► Called(reimage) ─► Recovering ─► Done
//!                  │  ▲ no effect                    │  ▲ no effect      │
//!                  └──┴── Due(update)                └──┴── Due(reimage) └─────► Failed (from any)
//! ```

use jiff::Timestamp;
use rollset_spec::HealthSource;
use serde::{Deserialize, Serialize};

use super::counts::InstanceProgress;
use crate::ports::{
    ArmError, ChangeMarkers, ErrorClass, Health, Instance, InstanceAction, InstanceId, Power, Provisioning,
};
use crate::run::OperationState;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "turn", rename_all = "snake_case")]
pub(crate) enum InstancePhase {
    /// The drain hook has been asked, or is about to be.
    Draining {
        since: Timestamp,
    },
    /// It is empty, and wants its first call.
    Drained,
    /// It is under way, and wants a call. `tries` of this step have come to nothing.
    Due {
        step: InstanceAction,
        tries: u8,
    },
    Called {
        #[serde(rename = "flight")]
        call: u32,
        tries: u8,
        #[serde(rename = "witness")]
        evidence: Evidence,
    },
    /// A group's VM, from the first of the calls that its change takes to the end of the last.
    Working,
    /// Azure has finished with it. With no witness, that was in an earlier run.
    Recovering {
        since: Timestamp,
        after: InstanceAction,
        #[serde(rename = "witness")]
        evidence: Option<Evidence>,
    },
    Done,
    Skipped {
        reason: String,
    },
    Failed {
        id: InstanceId,
        reason: String,
    },
}

impl InstancePhase {
    pub fn is_under_way(&self) -> bool {
        !matches!(self, Self::Done | Self::Skipped { .. } | Self::Failed { .. })
    }

    /// It counts as out of service from the moment of the call, however it looks.
    pub fn holds_slot(&self) -> bool {
        matches!(self, Self::Draining { .. } | Self::Called { .. } | Self::Working | Self::Recovering { .. })
    }

    pub fn standing(&self) -> InstanceProgress<'_> {
        match self {
            Self::Done => InstanceProgress::Updated,
            // Failures are counted apart, so that one that has been deleted since still counts.
            Self::Failed { .. } => InstanceProgress::Current,
            Self::Skipped { reason } => InstanceProgress::Skipped(reason),
            _ => InstanceProgress::InProgress,
        }
    }

    pub fn call(&self) -> Option<u32> {
        match self {
            Self::Called { call, .. } => Some(*call),
            _ => None,
        }
    }
}

/// What an instance looked like before a call, and what has been seen of it since.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Evidence {
    before: ChangeMarkers,
    last_reading: Option<Timestamp>,
    pub had_failed: bool,
    seen_busy: bool,
    #[serde(rename = "seen_unwell")]
    seen_unhealthy: bool,
}

/// What a call has done to one instance.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Effect<'a> {
    /// Too early to say.
    Open,
    Complete,
    /// Nothing, so it may be sent again.
    None(Option<&'a ArmError>),
    Failed(String),
}

impl Evidence {
    pub fn of(instance: &Instance) -> Self {
        Self {
            before: instance.markers.clone(),
            last_reading: instance.health.as_ref().and_then(|reading| reading.at),
            had_failed: instance.has_failed(),
            seen_busy: false,
            seen_unhealthy: false,
        }
    }

    pub fn see(&mut self, instance: &Instance) {
        self.seen_busy |= instance.is_busy();
        let has_begun = self.seen_busy || instance.markers.has_moved(&self.before);
        // One that is off has no reading, and may show the old one again when it starts.
        self.seen_unhealthy |= has_begun
            && !matches!(instance.power, Power::Stopped | Power::Deallocated)
            && instance.health.as_ref().is_none_or(|reading| reading.health != Health::Healthy);
    }

    /// Azure's flag says whether an update took effect. Where there is none, any sign of work must do.
    pub fn shows_update(&self, instance: &Instance) -> bool {
        instance.latest_model.unwrap_or(self.seen_busy || instance.markers.has_moved(&self.before))
    }

    /// Judges a call by a listing that is newer than anything in `watch`.
    ///
    /// `is_overdue` says that a call whose fate is unknown has had time to show itself.
    pub fn effect<'a>(
        &self,
        instance: &Instance,
        step: InstanceAction,
        operation: &'a OperationState,
        is_overdue: bool,
    ) -> Effect<'a> {
        if instance.is_busy() {
            return Effect::Open;
        }
        // While the operation runs for others, only plain evidence frees this instance's slot.
        let is_plain = self.seen_busy
            || instance.markers.has_new_disk(&self.before)
            || (step == InstanceAction::Update
                && instance.latest_model.is_some()
                && instance.markers.has_moved(&self.before));
        let has_moved = is_plain || instance.markers.has_moved(&self.before);
        let took_effect = match step {
            InstanceAction::Update => self.shows_update(instance),
            InstanceAction::Reimage => has_moved,
        };
        match (operation, &instance.provisioning) {
            (OperationState::Polling { .. }, Provisioning::Succeeded) if is_plain && took_effect => {
                Effect::Complete
            }
            // A failure waits for the operation, whose error says more than the instance does.
            (OperationState::Polling { .. } | OperationState::Intended, _) => Effect::Open,
            (OperationState::Ended { error: Some(error) }, Provisioning::Failed(_))
                if error.class != ErrorClass::Permanent =>
            {
                Effect::None(Some(error))
            }
            (OperationState::Ended { error: Some(error) }, Provisioning::Failed(reason))
                if !reason.contains(&error.code) =>
            {
                Effect::Failed(format!("{reason} ({error})"))
            }
            (_, Provisioning::Failed(reason))
                if has_moved || matches!(operation, OperationState::Ended { .. }) =>
            {
                Effect::Failed(reason.clone())
            }
            (OperationState::Ended { error: None }, _) => Effect::Complete,
            _ if took_effect && !instance.has_failed() => Effect::Complete,
            (OperationState::Ended { error: Some(error) }, _) if error.class == ErrorClass::Permanent => {
                Effect::Failed(error.to_string())
            }
            (OperationState::Ended { error }, _) => Effect::None(error.as_ref()),
            (OperationState::Lost { .. } | OperationState::Unpollable { .. }, _) if is_overdue => {
                Effect::None(None)
            }
            (OperationState::Lost { .. } | OperationState::Unpollable { .. }, _) => Effect::Open,
        }
    }

    /// Whether the instance's health was read after the call. Azure goes on showing the last reading of a
    /// disk that is gone, and may stamp a reading when it is taken or only when it changes.
    pub fn has_fresh_reading(&self, instance: &Instance) -> bool {
        let Some(read_at) = instance.health.as_ref().and_then(|reading| reading.at) else { return true };
        let is_new = self.last_reading.is_none_or(|last| read_at > last);
        is_new && (self.seen_unhealthy || instance.has_reading_since_work())
    }
}

/// Why an instance does not yet count as healthy, given whether its reading may be believed.
pub(crate) fn unhealthy_reason(
    instance: &Instance,
    source: HealthSource,
    is_fresh: bool,
) -> Option<&'static str> {
    instance.unhealthy_reason().or(match instance.health {
        None if source == HealthSource::Extension => Some("has not reported its health"),
        Some(_) if !is_fresh => Some("has not reported its health since it was changed"),
        _ => None,
    })
}
