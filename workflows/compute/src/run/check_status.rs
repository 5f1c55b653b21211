//! What a plan, `status` and the API say of a run's checks. The JSON forms are a contract with users.

use std::fmt;

use jiff::Timestamp;
use rollset_judge::Evidence;
use rollset_spec::{Check, When};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

/// One check of a run.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = RolloutCheck)]
pub struct CheckStatus {
    /// The check's name.
    pub name: String,
    /// When it is asked.
    pub when: When,
    /// `webhook`, `http`, `command`, `alerts`, `metric` or `prometheus`.
    pub kind: String,
    /// What it has come to.
    pub state: CheckState,
    /// Its last answer, or why it was overridden.
    #[schema(nullable = false)]
    pub detail: Option<String>,
    /// When that answer came.
    #[schema(nullable = false)]
    pub checked_at: Option<Timestamp>,
    /// The evidence for the last verdict of its `compare`.
    #[schema(nullable = false)]
    pub comparison: Option<Comparison>,
}

/// What a check has come to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum CheckState {
    /// It has not been asked, or the run stopped before it answered.
    Pending,
    /// It has been asked, and says "not yet".
    Waiting,
    /// It cannot be reached, or has no data.
    NoAnswer,
    /// It passed when it was last asked.
    Passed,
    /// There was nothing to ask it about, or too few instances to compare.
    Inconclusive,
    /// It has failed.
    Failed,
    /// It had no verdict within its `timeout`.
    TimedOut,
    /// A person has passed it for the rest of the run.
    Overridden,
}

/// New instances against old ones. Shares are relative to the old value: 0.5 is 50% higher.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Comparison {
    /// The stage that was judged, counted from 1.
    pub stage: usize,
    /// Whether the new instances are worse by more than the margin.
    pub is_worse: bool,
    /// How many new instances were judged.
    pub new_count: usize,
    /// How many old instances they were judged against.
    pub old_count: usize,
    /// The new instances' typical value.
    pub new_value: f64,
    /// The old instances' typical value.
    pub old_value: f64,
    /// The new value's change from the old, as a share.
    pub change: f64,
    /// The lower end of the change's interval.
    pub low: f64,
    /// The upper end.
    pub high: f64,
    /// How large a harm could have been missed, as a share.
    pub could_miss: f64,
    /// The values through the time that was judged.
    pub chart: Chart,
}

/// The mean of each side's instances, at evenly spaced times. A time with no data has `null`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Chart {
    /// The time of the first value.
    pub start: Timestamp,
    /// The time between two values.
    pub step_seconds: u64,
    /// The new instances' values.
    pub new: Vec<Option<f64>>,
    /// The old instances' values.
    pub old: Vec<Option<f64>>,
}

impl CheckStatus {
    pub(crate) fn pending(check: &Check) -> Self {
        Self {
            name: check.name.clone(),
            when: check.when,
            kind: <&str>::from(&check.kind).to_owned(),
            state: CheckState::Pending,
            detail: None,
            checked_at: None,
            comparison: None,
        }
    }

    /// The run has stopped, so nothing is being asked any more.
    pub(crate) fn stop(&mut self) {
        if matches!(self.state, CheckState::Waiting | CheckState::NoAnswer) {
            self.state = CheckState::Pending;
        }
    }

    /// The run has been resumed, so a check that stopped it has another try.
    pub(crate) fn reopen(&mut self) {
        if matches!(self.state, CheckState::Failed | CheckState::TimedOut) {
            (self.state, self.detail, self.checked_at) = (CheckState::Pending, None, None);
        }
    }
}

/// The check's rules, without its state.
impl fmt::Display for CheckStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, {})", self.name, self.kind, self.when)
    }
}

/// The figures behind the verdict, in sentences.
impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { new_count, old_count, new_value, old_value, change, low, high, could_miss, .. } = *self;
        Evidence { new_count, old_count, new_value, old_value, change, low, high, could_miss }.fmt(f)?;
        // A percentage of nothing would mislead.
        if !self.is_worse && old_value != 0.0 {
            write!(f, " A harm of up to {:.0}% could have been missed.", could_miss * 100.0)?;
        }
        Ok(())
    }
}
