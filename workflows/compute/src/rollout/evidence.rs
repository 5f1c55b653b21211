//! Telling from an instance itself whether a call has reached it, since a reply or an operation may be lost.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::failure::Failure;
use crate::ports::{
    ArmError, ChangeMarkers, ErrorClass, Health, Instance, InstanceAction, Power, Provisioning,
};
use crate::run::OperationState;

/// What an instance looked like before a call, and what has been seen of it since. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate finding, and all can hold at once")]
pub(crate) struct Evidence {
    before: ChangeMarkers,
    last_reading: Option<Timestamp>,
    pub had_failed: bool,
    pub seen_busy: bool,
    #[serde(rename = "seen_unwell")]
    seen_unhealthy: bool,
    /// An earlier call may yet land, and would show as work. So only a new disk shows a reimage.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_new_disk: bool,
    /// Nothing but this call is likely to give the instance a new disk, as an automatic repair would.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_sole_cause: bool,
}

/// What a call has done to one instance.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum CallEffect<'a> {
    /// It is too early to say.
    Pending,
    Complete,
    /// Nothing, so the call may be made again.
    None(Option<&'a ArmError>),
    Failed(Failure),
}

impl Evidence {
    pub fn before_call(instance: &Instance, is_health_outdated: bool) -> Self {
        Self {
            before: instance.markers.clone(),
            last_reading: if is_health_outdated { None } else { instance.health_read_at() },
            had_failed: instance.has_failed(),
            seen_busy: false,
            seen_unhealthy: false,
            needs_new_disk: false,
            is_sole_cause: false,
        }
    }

    /// Whether the instance had a health reading that could be believed before the call.
    pub fn had_reading(&self) -> bool {
        self.last_reading.is_some()
    }

    pub fn observe(&mut self, instance: &Instance) {
        self.seen_busy |= instance.is_busy();
        // An instance that is off has no reading, and may show its old one again when it starts.
        self.seen_unhealthy |= self.shows_work(instance)
            && !matches!(instance.power, Power::Stopped | Power::Deallocated)
            && instance.health.as_ref().is_none_or(|reading| reading.health != Health::Healthy);
    }

    fn shows_work(&self, instance: &Instance) -> bool {
        self.seen_busy || instance.markers.has_moved(&self.before)
    }

    /// `latestModelApplied` says whether an update took effect. A Flexible set has none, so any sign of work must do.
    pub fn shows_update(&self, instance: &Instance) -> bool {
        instance.latest_model.unwrap_or(self.shows_work(instance))
    }

    /// Whether the call has given the instance a new OS disk.
    pub fn has_made_disk(&self, instance: &Instance) -> bool {
        self.is_sole_cause && instance.markers.has_new_disk(&self.before)
    }

    pub fn shows_reimage(&self, instance: &Instance) -> bool {
        if self.needs_new_disk {
            instance.markers.has_new_disk(&self.before)
        } else {
            self.shows_work(instance)
        }
    }

    /// Judges a call by a listing that is newer than anything in `operation`.
    ///
    /// `is_overdue` says that a call whose outcome is unknown has had time to show an effect.
    pub fn effect<'a>(
        &self,
        instance: &Instance,
        action: InstanceAction,
        operation: &'a OperationState,
        is_overdue: bool,
    ) -> CallEffect<'a> {
        use OperationState::{Ended, Intended, Lost, Polling, Unpollable};
        if instance.is_busy() {
            return CallEffect::Pending;
        }
        let has_worked = self.shows_work(instance);
        // While the operation still runs for other instances, only clear evidence frees this one's place.
        let is_clear = self.seen_busy
            || instance.markers.has_new_disk(&self.before)
            || (action == InstanceAction::Update && instance.latest_model.is_some() && has_worked);
        let took_effect = match action {
            InstanceAction::Update => self.shows_update(instance),
            InstanceAction::Reimage => self.shows_reimage(instance),
        };
        match (operation, &instance.provisioning) {
            (Polling { .. }, Provisioning::Succeeded) if is_clear && took_effect => CallEffect::Complete,
            // A failure waits for the operation, whose error says more than the instance does.
            (Polling { .. } | Intended, _) => CallEffect::Pending,
            (Ended { error: Some(error) }, Provisioning::Failed(_))
                if error.class != ErrorClass::Permanent =>
            {
                CallEffect::None(Some(error))
            }
            _ if has_worked && instance.platform_fault().is_some() => CallEffect::None(None),
            (Ended { error }, Provisioning::Failed(reason)) => {
                CallEffect::Failed(Failure::Provisioning { reason: reason.clone(), operation: error.clone() })
            }
            (_, Provisioning::Failed(reason)) if has_worked => {
                CallEffect::Failed(Failure::Provisioning { reason: reason.clone(), operation: None })
            }
            (Ended { error: None }, _) => CallEffect::Complete,
            _ if took_effect && !instance.has_failed() => CallEffect::Complete,
            (Ended { error: Some(error) }, _) if error.class == ErrorClass::Permanent => {
                CallEffect::Failed(Failure::Operation(error.clone()))
            }
            (Ended { error }, _) => CallEffect::None(error.as_ref()),
            (Lost { .. } | Unpollable { .. }, _) if is_overdue => CallEffect::None(None),
            (Lost { .. } | Unpollable { .. }, _) => CallEffect::Pending,
        }
    }

    /// Whether the instance's health was read after the call. No source says whether Azure stamps a reading when
    /// it is taken or only when it changes, or how soon it drops the reading of a disk that is gone, so all of
    /// those are allowed for.
    pub fn has_fresh_reading(&self, instance: &Instance) -> bool {
        let Some(read_at) = instance.health_read_at() else { return true };
        let is_new = self.last_reading.is_none_or(|last| read_at > last);
        is_new && (self.seen_unhealthy || instance.has_reading_since_work())
    }
}
