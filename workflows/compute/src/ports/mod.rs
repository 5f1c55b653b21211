//! What the workflows need of the outside world: Azure, Key Vault, Prometheus and webhooks. The adapters implement these.

mod arm_error;
mod azure;
mod guests;
mod instance;
mod load_balancers;
mod monitor;
mod vault;
mod webhooks;

pub use self::arm_error::{ArmError, ErrorClass, is_platform_fault};
pub use self::azure::{
    Azure, Batch, GroupSnapshot, ImageVersion, InstanceAction, Operation, OperationStatus, RateLimitUsage,
    Replication, ResourceWrite, Upgrade, UpgradeState, Write,
};
pub use self::guests::{CommandId, Execution, Guests, Script};
pub use self::instance::{
    ChangeMarkers, Guest, Health, HealthReading, Instance, InstanceId, Outsider, Power, Protection,
    Provisioning, VmId,
};
pub(crate) use self::instance::{Unhealthy, abridge, exact_image, name_instances, unknown_instances};
pub use self::load_balancers::{LoadBalancers, Probe, ProbeReport};
pub use self::monitor::{AlertRule, Monitor, Prometheus, PrometheusQuery, TimeRange, TimeSeries};
pub use self::vault::{FetchedSecret, Vault, VaultError};
pub use self::webhooks::{HookReply, HookRequest, Webhooks};
