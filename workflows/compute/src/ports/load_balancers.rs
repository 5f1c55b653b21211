//! What the workflows need of Azure Load Balancer and Application Gateway: what their probes make of each instance.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::arm_error::ArmError;
use super::instance::Health;

/// Load balancers and gateways.
#[async_trait]
pub trait LoadBalancers: Send + Sync {
    /// Finds what probes the members of these backend pools, at the load balancer or gateway `owner`.
    async fn probes(&self, owner: &str, pools: &[String]) -> Result<Vec<Probe>, ArmError>;

    /// Asks for a probe's findings, or with `pending`, whether an earlier asking has its answer. It changes nothing.
    async fn backend_health(&self, probe: &Probe, pending: Option<&str>) -> Result<ProbeReport, ArmError>;
}

/// A load balancing rule that has a probe, or a gateway. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    /// The ARM id of the rule or gateway.
    pub id: String,
    /// The ids of the pools that were asked about and that it probes, in lower case.
    pub pools: Vec<String>,
    /// How long it can take to notice a change.
    pub lag: Duration,
}

/// An answer to [`LoadBalancers::backend_health`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProbeReport {
    /// Azure is still gathering it.
    Pending {
        /// What to pass as `pending`.
        url: String,
        /// The reply's `Retry-After`.
        retry_after: Option<Duration>,
    },
    /// The health of each member, by the id of its IP configuration in lower case. A member may come several times.
    Ready(Vec<(String, Health)>),
}
