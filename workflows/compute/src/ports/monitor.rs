//! What checks and surge need of Azure Monitor and of Prometheus.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use rollset_spec::{Metric, ScaleSetId};
use secrecy::SecretString;
use url::Url;

use super::arm_error::ArmError;

/// Azure Monitor.
#[async_trait]
pub trait Monitor: Send + Sync {
    /// Reads a metric of a resource. With `by_instance`, a Uniform set gives a series for each instance's name.
    async fn metric(
        &self,
        resource: &str,
        metric: &Metric,
        by_instance: bool,
        range: TimeRange,
    ) -> Result<Vec<TimeSeries>, ArmError>;

    /// The maximum of each profile of the set's autoscale setting, if its resource group has one that is enabled.
    async fn autoscale_maximums(&self, id: &ScaleSetId) -> Result<Vec<usize>, ArmError>;

    /// Reads an alert rule, and its alerts that have not resolved.
    async fn alert_rule(&self, id: &str) -> Result<AlertRule, ArmError>;
}

/// Any server that speaks Prometheus's query API.
#[async_trait]
pub trait Prometheus: Send + Sync {
    /// Runs a query. An error is for a person to read, and holds no part of the URL.
    async fn query(&self, query: &PrometheusQuery<'_>) -> Result<Vec<TimeSeries>, String>;
}

/// One query of Prometheus.
pub struct PrometheusQuery<'a> {
    /// The server, without `/api/v1`.
    pub server: &'a Url,
    /// The headers to send.
    pub headers: &'a [(String, SecretString)],
    /// The query.
    pub text: &'a str,
    /// The label that names each series. With none, a series is named by all its labels.
    pub label: Option<&'a str>,
    /// With none, the query is for the present instant.
    pub range: Option<TimeRange>,
}

/// Evenly spaced times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeRange {
    /// The first.
    pub start: Timestamp,
    /// The time before which the last lies.
    pub end: Timestamp,
    /// The time between two.
    pub step: Duration,
}

/// The values of one series.
#[derive(Clone, Debug, PartialEq)]
pub struct TimeSeries {
    /// What tells it from the others in its reply. It may be empty.
    pub name: String,
    /// Its points, oldest first. A time with no data has no point.
    pub points: Vec<(Timestamp, f64)>,
}

/// An alert rule of Azure Monitor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AlertRule {
    /// Whether Azure evaluates the rule.
    pub is_enabled: bool,
    /// Whether its alerts resolve by themselves. Those of a stateless rule stay fired for good.
    pub is_stateful: bool,
    /// When each alert fired that has not resolved.
    pub fired_at: Vec<Timestamp>,
}
