//! A check on its way out, and its answer on the way back.

use jiff::Timestamp;
use rollset_spec::Check;
use serde::{Deserialize, Serialize};

use super::compare::ComparePlan;
use crate::ports::Instance;
use crate::run::Comparison;

/// One asking of a check.
#[derive(Clone, Debug)]
pub(crate) struct Question {
    /// Which ask this is for.
    pub key: String,
    pub check: Check,
    pub about: About,
    /// The stage, counted from 1, while the run is in one.
    pub stage: Option<usize>,
    /// When the ask began, which is the same for each retry.
    pub since: Timestamp,
    pub asked_at: Timestamp,
    /// When the run began to ask anything. Older alerts that never resolve are no news.
    pub began: Timestamp,
    /// The time before which no value counts, since it may describe what an instance ran before.
    pub data_from: Option<Timestamp>,
    /// The last asking had no answer, or a late one, so this one is likely to be slow too.
    pub is_slow: bool,
}

/// What a question is about.
#[derive(Clone, Debug)]
pub(crate) enum About {
    /// The run as a whole.
    Run,
    /// One instance. `is_last` says that no other is left to go before it.
    Instance {
        instance: Box<Instance>,
        is_last: bool,
    },
    /// The values of these instances. Where each costs a call, the first ones are to be read.
    Series(Vec<Instance>),
    Comparison(Box<ComparePlan>),
}

impl About {
    pub fn instances(&self) -> &[Instance] {
        match self {
            Self::Instance { instance, .. } => std::slice::from_ref(instance),
            Self::Series(instances) => instances,
            Self::Run | Self::Comparison(_) => &[],
        }
    }
}

/// The answer to a [`Question`].
pub(crate) struct Answered {
    pub key: String,
    pub check: String,
    pub asked_at: Timestamp,
    pub result: CheckResult,
    pub comparison: Option<Comparison>,
}

impl Question {
    pub fn outside_run(check: Check, about: About, now: Timestamp) -> Self {
        let key = check.name.clone();
        Self {
            key,
            check,
            about,
            stage: None,
            since: now,
            asked_at: now,
            began: now,
            data_from: None,
            is_slow: false,
        }
    }

    pub fn answer(&self, result: CheckResult, comparison: Option<Comparison>) -> Answered {
        Answered {
            key: self.key.clone(),
            check: self.check.name.clone(),
            asked_at: self.asked_at,
            result,
            comparison,
        }
    }
}

/// What a check has said, with its words for a person to read. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CheckResult {
    Passed(String),
    Failed(String),
    /// The check is still at work, and is to be asked again.
    NotYet(String),
    /// The instance is to go after the others.
    OthersFirst(String),
    /// A GET was answered, and not as the check wants. That is a failure if it lasts.
    Mismatch(String),
    /// The check could not be reached, gave an error, or has no data.
    NoAnswer(String),
    /// There will never be an answer, since a command is not run twice.
    Lost(String),
}

impl CheckResult {
    pub fn text(&self) -> &String {
        let (Self::Passed(text)
        | Self::Failed(text)
        | Self::NotYet(text)
        | Self::OthersFirst(text)
        | Self::Mismatch(text)
        | Self::NoAnswer(text)
        | Self::Lost(text)) = self;
        text
    }

    pub fn text_mut(&mut self) -> &mut String {
        let (Self::Passed(text)
        | Self::Failed(text)
        | Self::NotYet(text)
        | Self::OthersFirst(text)
        | Self::Mismatch(text)
        | Self::NoAnswer(text)
        | Self::Lost(text)) = self;
        text
    }

    pub(super) fn is_final(&self) -> bool {
        matches!(self, Self::Passed(_) | Self::Failed(_) | Self::Lost(_))
    }
}

/// The `image` of a webhook's body. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ImageChange {
    pub from: Option<String>,
    pub to: Option<String>,
}
