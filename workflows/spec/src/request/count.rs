//! A number of instances, given as a count or as a percentage.

use std::str::FromStr;

use derive_more::Display;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::problem::ParseError;

/// Some of a set's instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr, Display)]
pub enum CountOrPercent {
    /// A number of instances.
    Count(usize),
    /// A percentage of the set's instances.
    #[display("{_0}%")]
    Percent(u8),
}

impl CountOrPercent {
    /// Every instance.
    pub const ALL: Self = Self::Percent(100);

    /// No instance.
    pub const NONE: Self = Self::Count(0);

    /// Whether this is at least `other` in a set of any size.
    pub(super) fn always_covers(self, other: Self) -> bool {
        match (self, other) {
            (Self::Count(own), Self::Count(other)) => own >= other,
            (Self::Percent(own), Self::Percent(other)) => own >= other,
            _ => self == Self::ALL || other == Self::Count(1),
        }
    }

    /// How many that is in a set of `total`. A percentage is rounded down, but to at least 1, or a small set could never
    /// be rolled.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (total.saturating_mul(percent.into()) / 100).max(1),
        }
    }

    /// The same, with a percentage rounded up.
    pub fn rounded_up(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => total.saturating_mul(percent.into()).div_ceil(100),
        }
    }
}

impl FromStr for CountOrPercent {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parsed = match text.trim().strip_suffix('%') {
            Some(share) => (share.trim().parse().ok().filter(|share| *share <= 100))
                .map(|share| if share == 0 { Self::NONE } else { Self::Percent(share) }),
            None => text.trim().parse().ok().map(Self::Count),
        };
        parsed.ok_or(ParseError("must be a count, or a percentage of at most 100%"))
    }
}
