//! The interventions that set up what a release is judged by.
//!
//! Where one has `set` and `instance`, they are a set's ARM id and an instance id. Without `set`, `instance` is
//! the ARM id or the name of an instance or a VM. `image` is one version or a whole family. No number of
//! seconds here is scaled by the speed.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::azure::intervention::{InterventionError, Outcome};

/// Declares a load balancer, or replaces it. Its pools are those that its rules name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LoadBalancer {
    /// Its ARM id.
    pub id: String,
    /// Its load balancing rules.
    pub rules: Vec<BalancingRule>,
    /// The time between probes. The default is 5.
    pub interval_seconds: u32,
    /// How many probes it takes to change a member's state. The default is 2.
    pub threshold: u32,
    /// Whether every member counts as up while all fail their probe.
    pub all_down_is_up: bool,
}

impl Default for LoadBalancer {
    fn default() -> Self {
        Self {
            id: String::new(),
            rules: Vec::new(),
            interval_seconds: 5,
            threshold: 2,
            all_down_is_up: false,
        }
    }
}

/// A rule of a [`LoadBalancer`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BalancingRule {
    /// The rule's name.
    pub name: String,
    /// The name of its backend pool.
    pub pool: String,
    /// Whether it has a probe, as it does by default.
    pub probed: bool,
}

impl Default for BalancingRule {
    fn default() -> Self {
        Self { name: String::new(), pool: String::new(), probed: true }
    }
}

/// What overrides the probe of a load balancer's member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AdminState {
    /// Nothing.
    None,
    /// It is up, whatever its probe says.
    Up,
    /// It is down, whatever its probe says.
    Down,
}

/// Sets the admin state of one member of a load balancer's pool. It outlasts a reimage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SetAdminState {
    /// The pool's ARM id.
    pub pool: String,
    /// The scale set, if `instance` is an instance id.
    pub set: Option<String>,
    /// The member.
    pub instance: String,
    /// Its new state.
    pub state: AdminState,
}

/// Declares an Application Gateway, or replaces it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ApplicationGateway {
    /// Its ARM id.
    pub id: String,
    /// The names of its backend pools.
    pub pools: Vec<String>,
    /// How many backend settings each pool is used with. The default is 1.
    pub settings: u8,
    /// The time between probes. The default is 30.
    pub interval_seconds: u32,
    /// How many probes it takes to change a server's state. The default is 3.
    pub threshold: u32,
}

impl Default for ApplicationGateway {
    fn default() -> Self {
        Self { id: String::new(), pools: Vec::new(), settings: 1, interval_seconds: 30, threshold: 3 }
    }
}

/// From now on, guests serve errors or serve slowly, and still pass their probe. The last that applies wins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Degrade {
    /// Only while a guest runs this image.
    pub image: Option<String>,
    /// The scale set, if `instance` is an instance id.
    pub set: Option<String>,
    /// Only this guest: with no `image`, until it gets a new OS disk.
    pub instance: Option<String>,
    /// Only guests in this zone.
    pub zone: Option<String>,
    /// The share of requests that fail, from 0 to 1.
    pub error_rate: f64,
    /// The share by which latency and CPU rise: 0.5 is half as much again.
    pub slower_by: f64,
    /// How long after each boot it starts; with no `image`, how long from now.
    pub after_seconds: f64,
}

/// From now on, guests report no metrics, to Azure Monitor or to Prometheus.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SilenceMetrics {
    /// Only while a guest runs this image.
    pub image: Option<String>,
    /// The scale set, if `instance` is an instance id.
    pub set: Option<String>,
    /// Only this guest, whatever disk it has.
    pub instance: Option<String>,
}

/// Gives any resource a metric with a constant value. The first value also fills the past.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Metric {
    /// The resource's ARM id.
    pub resource: String,
    /// The metric's name.
    pub name: String,
    /// Its value from now on, or none for no data.
    pub value: Option<f64>,
}

/// Declares an alert rule, or replaces it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AlertRule {
    /// Its ARM id, under `metricAlerts`, `scheduledQueryRules` or `activityLogAlerts`.
    pub id: String,
    /// Whether it can fire, as it can by default.
    pub enabled: bool,
    /// Whether its alerts stay `Fired` for good. Those of an activity log rule always do.
    pub stateless: bool,
    /// The ARM id of a scale set or a resource group. The rule fires by itself while any guest in that is degraded.
    pub watches: Option<String>,
}

impl Default for AlertRule {
    fn default() -> Self {
        Self { id: String::new(), enabled: true, stateless: false, watches: None }
    }
}

/// Decides the outcome of the Run Command scripts that start from now on. The last that applies wins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Script {
    /// Only scripts whose text contains this.
    pub contains: String,
    /// Only on a guest that runs this image.
    pub image: Option<String>,
    /// The scale set, if `instance` is an instance id.
    pub set: Option<String>,
    /// Only on this guest, whatever disk it has.
    pub instance: Option<String>,
    /// What the script exits with.
    pub exit_code: i32,
    /// Its standard output.
    pub output: String,
    /// Its standard error.
    pub error: String,
    /// How long it runs.
    pub seconds: f64,
}

/// Adds text to the end of serial logs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AppendSerialLog {
    /// Only while a guest runs this image.
    pub image: Option<String>,
    /// The scale set, if `instance` is an instance id.
    pub set: Option<String>,
    /// Only this guest: with no `image`, until it gets a new OS disk.
    pub instance: Option<String>,
    /// The text, with its own line ends.
    pub text: String,
}

/// Sets what an instance's Application Health extension reports as custom metrics. It outlasts a reimage.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CustomMetrics {
    /// The scale set, if `instance` is an instance id.
    pub set: Option<String>,
    /// The instance.
    pub instance: String,
    /// A string is shown as it is, other JSON is written into a string, and null removes the message.
    pub message: Value,
}

pub(super) fn require(holds: bool, refusal: &str) -> Outcome {
    if holds { Ok(()) } else { Err(InterventionError::Refused(refusal.to_owned())) }
}

/// Refuses an id that is not that of a resource of one of these types.
pub(super) fn require_id(id: &str, types: &[&str]) -> Outcome {
    let is_known = types.iter().any(|known| known.eq_ignore_ascii_case(&super::type_of(id)));
    require(
        is_known && id.split('/').count() == 9,
        &format!("`id` must be the ARM id of {}", types.join(" or ")),
    )
}

pub(super) fn seconds(value: f64) -> Result<Duration, InterventionError> {
    Duration::try_from_secs_f64(value)
        .map_err(|_| InterventionError::Refused(format!("{value} is not a number of seconds")))
}

impl crate::Azure {
    pub(in crate::azure) fn set_custom_metrics(&mut self, metrics: CustomMetrics) -> Outcome {
        let vm_id = self.named_guest(metrics.set.as_deref(), &metrics.instance)?;
        let mut instances = self.sets.values_mut().flat_map(|set| set.instances.values_mut());
        let instance = instances.find(|instance| instance.vm_id == vm_id);
        let Some(instance) = instance.filter(|instance| instance.model.health_extension().is_some()) else {
            return require(false, "custom metrics need a scale set's Application Health extension");
        };
        instance.custom_metrics = match metrics.message {
            Value::Null => None,
            Value::String(text) => Some(text),
            other => Some(other.to_string()),
        };
        Ok(())
    }
}
