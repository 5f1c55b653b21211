//! How a set's instances are, whatever its last run did.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ports::Instance;

/// One listing of a set's instances, counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SetHealth {
    /// When the instances were listed.
    pub checked_at: Timestamp,
    /// What the counts come to.
    pub condition: Condition,
    /// The instances that are in service.
    pub serving: usize,
    /// The instances that should be in service, and are not.
    pub down: usize,
    /// The instances that somebody has turned off.
    pub stopped: usize,
    /// Whether no instance reported its health, so that `serving` counts those that run.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub unreported: bool,
}

/// Whether a set serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// No instance is down.
    Healthy,
    /// Some instances are down.
    Degraded,
    /// Some instances are down, and none serves.
    Down,
    /// The set does not exist.
    Deleted,
}

impl SetHealth {
    pub(crate) fn of<'a>(instances: impl IntoIterator<Item = &'a Instance>, now: Timestamp) -> Self {
        let (mut serving, mut down, mut stopped) = (0, 0, 0);
        let mut has_report = false;
        for instance in instances {
            has_report |= instance.health.is_some();
            match (instance.is_stopped(), instance.is_down()) {
                (true, _) => stopped += 1,
                (false, true) => down += 1,
                (false, false) => serving += 1,
            }
        }
        let condition = match (serving, down) {
            (_, 0) => Condition::Healthy,
            (0, _) => Condition::Down,
            _ => Condition::Degraded,
        };
        Self { checked_at: now, condition, serving, down, stopped, unreported: serving > 0 && !has_report }
    }

    pub(crate) fn total(self) -> usize {
        self.serving + self.down + self.stopped
    }

    pub(crate) fn deleted(now: Timestamp) -> Self {
        Self { condition: Condition::Deleted, ..Self::of([], now) }
    }
}
