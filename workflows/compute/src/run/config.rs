//! What the workflows are put together from.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use rollset_engine::{Clock, Queue, Store, Timing};
use rollset_spec::CheckSecret;
use secrecy::SecretString;
use url::Url;

use super::allow_list::AllowList;
use super::error::PortError;
use super::read_retry::ReadRetry;
use super::retry::PollPolicy;
use crate::ports::{Azure, Prometheus, Vault, VaultError, Webhooks};
use crate::secrets::Keyring;

/// The ports and settings of one rollset process.
pub struct Config {
    /// Azure Resource Manager.
    pub azure: Arc<dyn Azure>,
    /// Key Vault.
    pub vault: Arc<dyn Vault>,
    /// The Prometheus servers that checks name.
    pub prometheus: Arc<dyn Prometheus>,
    /// The user's hooks, and the receivers of notifications.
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
    /// Where people find the dashboard, for the links in notifications.
    pub dashboard_url: Option<Url>,
    /// The engine's deadlines.
    pub timing: Timing,
}

impl Config {
    pub(crate) fn retry(&self) -> ReadRetry {
        ReadRetry::Paced(self.poll_interval)
    }

    /// The value of a check's or a receiver's secret.
    pub(crate) async fn open(&self, secret: &CheckSecret) -> Result<SecretString, PortError> {
        let url = match secret {
            CheckSecret::Plain(value) => return Ok(value.as_str().into()),
            CheckSecret::Sealed { sealed } => return Ok(self.keyring.open(&sealed.parse()?)?),
            CheckSecret::KeyVault { key_vault_secret } => key_vault_secret,
        };
        self.allowed.vault(url)?;
        self.vault.fetch(url).await.map(|secret| secret.value).map_err(|error| match error {
            VaultError::Unavailable(why) => PortError::VaultUnavailable(why),
            VaultError::Refused(why) => PortError::SecretUnreadable(why),
        })
    }

    pub(crate) fn poll(&self) -> PollPolicy {
        PollPolicy { interval: self.poll_interval }
    }
}
