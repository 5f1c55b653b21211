//! What the workflows are put together from.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use rollset_engine::{Clock, Queue, Store, Timing};

use super::allow_list::AllowList;
use super::read_retry::ReadRetry;
use super::retry::PollPolicy;
use crate::ports::{Azure, Prometheus, Vault, Webhooks};
use crate::secrets::Keyring;

/// The ports and settings of one rollset process.
pub struct Config {
    /// Azure Resource Manager.
    pub azure: Arc<dyn Azure>,
    /// Key Vault.
    pub vault: Arc<dyn Vault>,
    /// The Prometheus servers that checks name.
    pub prometheus: Arc<dyn Prometheus>,
    /// The user's hooks, and the receiver of notifications.
    pub webhooks: Arc<dyn Webhooks>,
    /// Where checkpoints and history are kept.
    pub store: Arc<dyn Store>,
    /// Where wake-ups are sent.
    pub queue: Arc<dyn Queue>,
    /// The source of the time.
    pub clock: Arc<dyn Clock>,
    /// The keys that seal secrets.
    pub keyring: Keyring,
    /// Whether every worker on this store can be expected to have those keys.
    pub is_keyring_shared: bool,
    /// What requests, and the runs that rollset starts by itself, may touch.
    pub allowed: AllowList,
    /// The time between polls of Azure, where Azure names none.
    pub poll_interval: Duration,
    /// How many sets one campaign rolls at once, if not the default.
    pub sets_in_flight: Option<NonZeroUsize>,
    /// The engine's deadlines.
    pub timing: Timing,
}

impl Config {
    pub(crate) fn retry(&self) -> ReadRetry {
        ReadRetry::Paced(self.poll_interval)
    }

    pub(crate) fn poll(&self) -> PollPolicy {
        PollPolicy { interval: self.poll_interval }
    }
}
