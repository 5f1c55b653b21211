//! A local Azure and Functions host, for rollset's demo and tests.
//!
//! It shares no code with the rest of rollset, and follows Azure's documentation and recorded
//! traffic instead, so that it can catch rollset's mistakes. There are three layers:
//!
//! - [`Azure`] and [`Broker`] are state machines. They are told the time and draw on a seeded
//!   generator, so a run can be repeated exactly.
//! - [`Simulator`] serves them over loopback on the real clock, with managed identity, Key Vault and
//!   Microsoft's Cosmos DB emulator.
//! - [`Host`] stands in for the Functions host, and runs real custom handler processes.
//!
//! ```
//! use jiff::{Timestamp, ToSpan};
//! use rollset_simulator::{Audience, Azure, Request, Settings};
//! use serde_json::json;
//!
//! let id = "/subscriptions/1/resourceGroups/prod/providers/Microsoft.Compute/virtualMachineScaleSets/web";
//! let body = json!({
//!     "location": "westeurope",
//!     "sku": { "name": "Standard_D2s_v5", "capacity": 3 },
//!     "properties": { "virtualMachineProfile": {
//!         "storageProfile": { "imageReference": { "id": "/galleries/g/images/web/versions/1.4.0" } },
//!         "networkProfile": { "networkInterfaceConfigurations": [
//!             { "name": "nic", "properties": { "primary": true, "ipConfigurations": [
//!                 { "name": "ip", "properties": { "subnet": { "id": "/virtualNetworks/net/subnets/web" } } },
//!             ] } },
//!         ] },
//!     } },
//! });
//!
//! let mut azure = Azure::new(Settings::recorded());
//! let now = Timestamp::UNIX_EPOCH;
//! let token = azure.issue_token(now, Audience::Arm);
//! let url = format!("http://localhost{id}?api-version=2025-04-01");
//! let reply = azure.handle(now, &Request::new("PUT", url).with_bearer(&token.secret).with_json(&body));
//! assert_eq!(reply.into_response().unwrap().status, 201);
//!
//! let truth = azure.truth(now + 5.minutes(), id).unwrap();
//! assert_eq!(truth.instances.iter().filter(|instance| instance.serving).count(), 3);
//! ```

mod azure;
mod broker;
mod event;
mod host;
mod http;
mod identity;
mod json;
mod random;
mod server;
mod settings;
mod time;
mod variation;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use crate::azure::{
    Action, AdminState, AlertRule, AppendSerialLog, ApplicationGateway, Azure, BalancingRule, Call, CallKind,
    Change, CheckTruth, CustomMetrics, Defect, Degrade, DiskLife, Disruption, Execution, Fault, FaultReport,
    GuestTruth, InstanceTruth, Intervention, InterventionError, InvalidFault, LoadBalancer, Metric, Moment,
    Named, Power, Protection, Replica, ResourceKind, ResourceTruth, ResourceWrite, Script, SetAdminState,
    SetTruth, SilenceMetrics, StandaloneTruth, ThrottleShape, VmTruth,
};
pub use crate::broker::{
    Broker, DeadLetter, Delivery, Disposition, LockLost, LockToken, Message, SendError, Sent,
};
pub use crate::event::{EventSchema, EventSource, write_event};
pub use crate::host::{Authentication, FunctionApp, Host, HostError, HostSettings, Invocation, Outcome};
pub use crate::http::{Reply, Request, Response};
pub use crate::identity::{Audience, Token};
pub use crate::server::{EventRoute, Simulator, StartError, Trap};
pub use crate::settings::{
    CheckSettings, FlexibleReimage, Noise, ProtectedInstances, RateLimits, RetryAfter, Settings,
    StandaloneSettings, Timing, Unconfirmed,
};
pub use crate::variation::{Quartiles, Variation};

/// Locks even a poisoned mutex: one failed assertion in a test's closure should not bury itself under
/// a panic from every task.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
