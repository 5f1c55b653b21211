//! The parameters of a call for Azure Monitor's metrics.

use std::ops::Range;

use jiff::{SignedDuration, Timestamp};

use crate::azure::error::ArmError;
use crate::azure::route::Incoming;

pub(super) const MINUTE: i64 = 60;
const DAY: i64 = 24 * 60 * MINUTE;
/// Azure Monitor's limit on one query.
const LONGEST_SPAN: i64 = 31 * DAY;
const INTERVALS: [(&str, i64); 8] = [
    ("PT1M", 1),
    ("PT5M", 5),
    ("PT15M", 15),
    ("PT30M", 30),
    ("PT1H", 60),
    ("PT6H", 360),
    ("PT12H", 720),
    ("P1D", 1440),
];

#[derive(Clone, Copy, Debug, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub(super) enum Aggregation {
    Average,
    Minimum,
    Maximum,
    Total,
    Count,
}

impl Aggregation {
    pub fn of(self, values: &[f64]) -> Option<f64> {
        let (values, count) = (values.iter().copied(), f64::from(u32::try_from(values.len()).ok()?));
        let total = values.clone().reduce(|sum, value| sum + value)?;
        match self {
            Self::Average => Some(total / count),
            Self::Minimum => values.reduce(f64::min),
            Self::Maximum => values.reduce(f64::max),
            Self::Total => Some(total),
            Self::Count => Some(count),
        }
    }
}

#[derive(Debug)]
pub(super) struct MetricQuery {
    pub names: Vec<String>,
    /// In seconds since the epoch, and whole minutes.
    pub span: Range<i64>,
    /// As the reply names it.
    pub interval: String,
    /// The seconds in one point.
    pub step: i64,
    pub aggregations: Vec<Aggregation>,
    /// The values of `VMName` that are asked for, of which `*` is any.
    pub vm_names: Option<Vec<String>>,
    pub top: usize,
    pub is_metadata_only: bool,
}

impl MetricQuery {
    pub fn parse(incoming: &Incoming, now: Timestamp) -> Result<Self, ArmError> {
        let given = |name| incoming.query(name).filter(|value| !value.is_empty());
        let invalid = |name: &str| ArmError::bad_request(format!("The value of '{name}' is not valid."));
        let list = |name, default| {
            given(name)
                .as_deref()
                .unwrap_or(default)
                .split(',')
                .map(|item| item.trim().to_owned())
                .collect::<Vec<_>>()
        };
        let span =
            span(given("timespan").as_deref().unwrap_or("PT1H"), now).ok_or_else(|| invalid("timespan"))?;
        let (interval, minutes) = match given("interval").as_deref().unwrap_or("PT1M").to_uppercase() {
            full if full == "FULL" => {
                let length = (span.end - span.start).max(MINUTE);
                (SignedDuration::from_secs(length).to_string(), length / MINUTE)
            }
            other => {
                let known =
                    INTERVALS.iter().find(|(name, _)| *name == other).ok_or_else(|| invalid("interval"))?;
                (other, known.1)
            }
        };
        let aggregations: Result<_, _> =
            list("aggregation", "average").iter().map(|name| name.parse()).collect();
        Ok(Self {
            names: list("metricnames", "Percentage CPU"),
            span,
            interval,
            step: minutes * MINUTE,
            aggregations: aggregations.map_err(|_| invalid("aggregation"))?,
            vm_names: given("$filter")
                .map(|filter| vm_names(&filter).ok_or_else(|| invalid("$filter")))
                .transpose()?,
            top: given("top").map_or(Ok(10), |top| top.parse()).map_err(|_| invalid("top"))?,
            is_metadata_only: given("resultType").is_some_and(|kind| kind.eq_ignore_ascii_case("metadata")),
        })
    }
}

/// `start/end`, or a duration that ends now. Both ends are rounded down to the minute, and neither is after now.
fn span(text: &str, now: Timestamp) -> Option<Range<i64>> {
    let (start, end): (Timestamp, Timestamp) = match text.split_once('/') {
        Some((start, end)) => (start.parse().ok()?, end.parse().ok()?),
        None => (now.checked_sub(text.parse::<SignedDuration>().ok()?).ok()?, now),
    };
    let floor = |time: Timestamp| time.min(now).as_second().div_euclid(MINUTE) * MINUTE;
    (start < end && end.as_second() - start.as_second() <= LONGEST_SPAN).then(|| floor(start)..floor(end))
}

/// The values in `VMName eq 'a' or VMName eq 'b'`.
fn vm_names(filter: &str) -> Option<Vec<String>> {
    let lower = filter.to_lowercase();
    let clauses = lower.split(" or ").map(|clause| {
        let value = clause.trim_matches([' ', '(', ')']).strip_prefix("vmname eq '")?.strip_suffix('\'')?;
        (!value.contains('\'')).then(|| value.to_owned())
    });
    clauses.collect()
}
