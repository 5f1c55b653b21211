//! Builds the store, the queue, the Azure clients and the service from the settings.

use std::sync::Arc;

use rollset_adapters::{Arm, HttpWebhooks, KeyVault, PrometheusClient, ServiceBus, SqliteStore, Tokens};
use rollset_compute::{Config, Rollset};
use rollset_engine::{LocalQueue, Queue, Store, SystemClock};

use crate::error::Result;
use crate::settings::{Settings, variable};

pub struct App {
    pub rollset: Rollset,
    pub arm: Arc<Arm>,
    pub steps: Steps,
    pub settings: Settings,
}

/// Which processes execute a run's steps.
pub enum Steps {
    /// Any process that has the store open, including this one.
    Here(Arc<LocalQueue>),
    /// The Function App, woken through Service Bus.
    Hosted(Arc<ServiceBus>),
}

/// The settings and a credential, for commands that need no store.
pub fn connect() -> Result<(Settings, Tokens)> {
    Ok((Settings::read(&variable)?, Tokens::from_env(&variable)?))
}

impl App {
    /// Opens the store. Nothing reaches the network until it is first used.
    pub fn open() -> Result<Self> {
        let (settings, tokens) = connect()?;
        // The key comes first, so that a store without one has lost it.
        let keyring = settings.keyring()?;
        let store: Arc<dyn Store> = match &settings.cosmos {
            Some(endpoint) => Arc::new(settings.cosmos_store(endpoint, &tokens)),
            None => Arc::new(SqliteStore::open(&settings.state_dir()?)?),
        };
        // Service Bus is used only with Cosmos DB, since the workers that it wakes must share the store.
        let steps = match (&settings.service_bus, &settings.cosmos) {
            (Some(bus), Some(_)) => Steps::Hosted(Arc::new(ServiceBus::new(bus.clone(), tokens.clone()))),
            _ => Steps::Here(Arc::default()),
        };
        let queue: Arc<dyn Queue> = match &steps {
            Steps::Here(local_queue) => local_queue.clone(),
            Steps::Hosted(bus) => bus.clone(),
        };
        let arm = Arc::new(Arm::new(settings.arm.clone(), tokens.clone()));
        let rollset = Rollset::new(Config {
            azure: arm.clone(),
            prometheus: Arc::new(PrometheusClient::new(tokens.clone())),
            vault: Arc::new(KeyVault::new(tokens, settings.arm.is_loopback())),
            webhooks: Arc::new(HttpWebhooks::new(settings.notify.clone())),
            store,
            queue,
            clock: Arc::new(SystemClock),
            keyring,
            is_keyring_shared: settings.cosmos.is_none() || settings.sealing_key.is_some(),
            allowed: settings.allowed.clone(),
            poll_interval: settings.poll,
            sets_in_flight: settings.campaign_sets,
            dashboard_url: settings.dashboard.clone(),
            timing: settings.timing,
        });
        Ok(Self { rollset, arm, steps, settings })
    }
}
