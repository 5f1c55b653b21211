//! The `rollout.checks` key: what must hold before, during and after a change. These are stored formats.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use derive_more::Display;
use serde::{Deserialize, Serialize};
use serde_json::Number;
use serde_with::{DeserializeFromStr, SerializeDisplay, skip_serializing_none};
use utoipa::ToSchema;

use super::check_secret::CheckSecret;
use super::drain::Drain;
use super::rollout::{OnFailure, Rollout};
use crate::problem::ParseError;

/// What stands for each instance's address in the URL of an `http` check.
pub const PRIVATE_IP: &str = "{private_ip}";
/// What stands for each instance's host name there.
pub const COMPUTER_NAME: &str = "{computer_name}";

/// The name under which `rollout.drain` is a check.
pub(super) const DRAIN: &str = "drain";

/// One check.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    /// The name by which policies merge the check, and by which `resume --override` passes it.
    pub name: String,
    /// When the check is asked.
    pub when: When,
    /// What is asked.
    #[serde(flatten)]
    pub kind: CheckKind,
    /// The least value that passes.
    pub min: Option<Number>,
    /// The greatest value that passes.
    pub max: Option<Number>,
    /// How the changed instances are compared with the others.
    pub compare: Option<Compare>,
    /// How long the check may go without a verdict.
    #[serde(default = "ten_minutes", with = "humantime_serde")]
    pub timeout: Duration,
    /// What happens then.
    #[serde(default)]
    pub on_timeout: OnTimeout,
    /// What a failure leads to, if not what the rollout says.
    pub on_failure: Option<OnFailure>,
    /// The time between two askings.
    #[serde(default, with = "humantime_serde")]
    pub interval: Option<Duration>,
    /// How long a changed instance is left out.
    #[serde(default, with = "humantime_serde")]
    pub warm_up: Option<Duration>,
}

pub(super) fn ten_minutes() -> Duration {
    Duration::from_mins(10)
}

/// What to do about a check that has had no verdict in time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnTimeout {
    /// Stop the run.
    #[default]
    Halt,
    /// Leave the instance as it is, or for a check that is about no one instance, stop asking it.
    Skip,
    /// Go on as if the check had passed.
    Proceed,
}

/// When a check is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schema(as = CheckTime)]
pub enum When {
    /// Once, before the model is written.
    BeforeRun,
    /// Before each instance is taken down.
    BeforeInstance,
    /// Once each instance is healthy.
    AfterInstance,
    /// Through each stage's bake, or once if it has none.
    AfterStage,
    /// Once, after the last stage.
    AfterRun,
    /// From before the write to the end.
    Always,
}

impl When {
    /// Whether the check is about one instance at a time. Only these hold for a rollback or an emergency.
    pub fn is_for_each_instance(self) -> bool {
        matches!(self, Self::BeforeInstance | Self::AfterInstance)
    }
}

/// What a check asks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CheckKind {
    /// A POST to the user's service.
    Webhook(Webhook),
    /// A GET.
    Http(Http),
    /// A script in the guest.
    Command(Command),
    /// Azure Monitor's alerts.
    Alerts(Alerts),
    /// A metric of Azure Monitor.
    Metric(Metric),
    /// A query of Prometheus.
    Prometheus(Prometheus),
    /// `rollout.drain`: a webhook whose answers are only "done" and "not yet".
    #[serde(skip)]
    Drain(Drain),
}

/// Where a check sends its request.
#[skip_serializing_none]
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, derive_more::Debug)]
pub struct CheckEndpoint {
    /// The URL, or only what may be shown of it if there is a `sealed_url`.
    #[debug("(secret)")]
    pub url: String,
    /// The whole URL, encrypted, as the store holds it.
    pub sealed_url: Option<String>,
    /// The headers to send.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, CheckSecret>,
}

/// The keys of `webhook`.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Webhook {
    /// Where to post.
    #[serde(flatten)]
    pub endpoint: CheckEndpoint,
    /// The key with which each post is signed.
    pub secret: Option<CheckSecret>,
}

/// The keys of `http`.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Http {
    /// What to get. The URL may hold [`PRIVATE_IP`] and [`COMPUTER_NAME`].
    #[serde(flatten)]
    pub endpoint: CheckEndpoint,
    /// The status that passes. By default any 2xx does.
    pub status: Option<u16>,
    /// Text that the body must hold.
    pub contains: Option<String>,
}

/// The keys of `command`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// A shell script on Linux, or PowerShell on Windows.
    pub script: String,
    /// Run Command's protected parameters.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, CheckSecret>,
}

/// The keys of `alerts`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alerts {
    /// The ids of the alert rules.
    pub rules: Vec<String>,
}

/// The keys of `metric`.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metric {
    /// The metric's name, such as `Percentage CPU`.
    pub name: String,
    /// The id of the resource that has the metric. By default each instance's own is read.
    pub resource: Option<String>,
    /// How each minute is summed up.
    #[serde(default)]
    pub aggregation: Aggregation,
    /// Azure Monitor's filter on dimensions.
    pub filter: Option<String>,
}

/// How Azure Monitor sums up a minute.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[expect(missing_docs, reason = "each is Azure Monitor's word")]
pub enum Aggregation {
    #[default]
    Average,
    Minimum,
    Maximum,
    Total,
    Count,
}

/// The keys of `prometheus`.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prometheus {
    /// The server, without `/api/v1`.
    #[serde(flatten)]
    pub endpoint: CheckEndpoint,
    /// The query, in Prometheus's query language.
    pub query: String,
    /// The label whose value names each series' instance.
    pub instance_label: Option<String>,
}

/// The keys of `compare`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compare {
    /// Which way harm moves the value.
    pub worse: Worse,
    /// How much worse the changed instances may be.
    #[serde(default)]
    pub margin: Margin,
}

/// Which way harm moves a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Worse {
    /// As for latency and errors.
    Higher,
    /// As for throughput and free memory.
    Lower,
}

/// A whole percentage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, SerializeDisplay, DeserializeFromStr)]
#[display("{_0}%")]
pub struct Margin(u16);

impl Margin {
    /// The margin as a share: 0.1 for 10%.
    pub fn share(self) -> f64 {
        f64::from(self.0) / 100.0
    }
}

impl Default for Margin {
    fn default() -> Self {
        Self(10)
    }
}

impl FromStr for Margin {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let percent = text.strip_suffix('%').and_then(|number| number.trim().parse().ok());
        percent
            .filter(|it| *it <= 1000)
            .map(Self)
            .ok_or(ParseError("must be a whole percentage, such as 10%"))
    }
}

impl Check {
    /// Whether the check has `min` or `max`.
    pub fn has_limits(&self) -> bool {
        self.min.is_some() || self.max.is_some()
    }

    /// Whether the check has anything to say apart from its `compare`.
    pub fn has_own_verdict(&self) -> bool {
        self.compare.is_none() || self.has_limits()
    }

    /// Whether the check is asked while changed instances serve, and so says something about the change.
    pub fn judges_change(&self) -> bool {
        matches!(self.when, When::AfterInstance | When::AfterStage | When::Always)
    }

    /// Whether each asking goes to one instance.
    pub fn goes_to_instance(&self) -> bool {
        match &self.kind {
            CheckKind::Command(_) => true,
            CheckKind::Http(Http { endpoint, .. }) => {
                [PRIVATE_IP, COMPUTER_NAME].iter().any(|placeholder| endpoint.url.contains(placeholder))
            }
            _ => false,
        }
    }

    /// Whether the check reads a value for each instance.
    pub fn has_series_by_instance(&self) -> bool {
        match &self.kind {
            CheckKind::Metric(metric) => metric.resource.is_none(),
            CheckKind::Prometheus(query) => query.instance_label.is_some() || self.compare.is_some(),
            _ => false,
        }
    }

    /// Where the check sends its request, unless that goes to Azure Resource Manager.
    pub fn endpoint(&self) -> Option<&CheckEndpoint> {
        match &self.kind {
            CheckKind::Webhook(Webhook { endpoint, .. })
            | CheckKind::Http(Http { endpoint, .. })
            | CheckKind::Prometheus(Prometheus { endpoint, .. }) => Some(endpoint),
            _ => None,
        }
    }

    /// The Azure resources that the check names.
    pub fn resources(&self) -> &[String] {
        match &self.kind {
            CheckKind::Alerts(alerts) => &alerts.rules,
            CheckKind::Metric(metric) => metric.resource.as_slice(),
            _ => &[],
        }
    }
}

impl Rollout {
    /// The `checks`, and then `drain` as one, unless a check has taken its name.
    pub fn all_checks(&self) -> Vec<Check> {
        let drain = self.drain.as_ref().filter(|_| self.checks.iter().all(|check| check.name != DRAIN));
        let drain = drain.map(|drain| Check {
            name: DRAIN.to_owned(),
            when: When::BeforeInstance,
            kind: CheckKind::Drain(drain.clone()),
            min: None,
            max: None,
            compare: None,
            timeout: drain.timeout,
            on_timeout: drain.on_timeout,
            on_failure: None,
            interval: None,
            warm_up: None,
        });
        self.checks.iter().cloned().chain(drain).collect()
    }

    /// The checks that hold for a rollback or an emergency too.
    pub fn instance_checks(&self) -> Vec<Check> {
        self.checks.iter().filter(|check| check.when.is_for_each_instance()).cloned().collect()
    }

    /// Whether some check is sure to say whether the change works. A `compare` may have too few instances to go by.
    pub fn has_judging_check(&self) -> bool {
        self.is_judged_by(&self.checks)
    }

    /// The same, where only these of the checks are asked.
    pub fn is_judged_by(&self, checks: &[Check]) -> bool {
        // A check of the service as a whole needs time to notice that one instance has changed.
        let canary = self.stages_for(1).into_iter().find(|stage| stage.limit != Some(0));
        let has_bake = canary.is_some_and(|stage| !stage.bake.is_zero());
        checks.iter().any(|check| {
            let is_told = matches!(check.kind, CheckKind::Webhook(_)) && check.when != When::Always;
            let sees_change = is_told
                || check.goes_to_instance()
                || check.has_series_by_instance()
                || (has_bake && check.when != When::AfterInstance);
            check.judges_change()
                && check.has_own_verdict()
                && check.on_timeout == OnTimeout::Halt
                && sees_change
        })
    }
}
