//! The simulated services, on loopback and on the real clock.

mod arm;
mod clock;
mod control;
mod cosmos;
mod event_grid;
mod identity;
mod listen;
mod service_bus;
mod tls;
mod trap;
mod vault;

use std::io;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::State;
use axum::http::HeaderMap;
use jiff::Timestamp;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use self::clock::Clock;
use self::cosmos::Cosmos;
use self::event_grid::EventGrid;
pub use self::event_grid::EventRoute;
use self::listen::Listener;
pub use self::trap::Trap;
use self::trap::{TrapPoint, Traps};
use self::vault::Vault;
use crate::identity::Denied;
use crate::{
    Audience, Azure, Broker, Call, CallKind, Fault, Intervention, InterventionError, InvalidFault, Moment,
    SetTruth, Settings, http, lock,
};

type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// Why a [`Simulator`] could not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// A port could not be opened.
    #[error("cannot listen on 127.0.0.1:{port}: {source}")]
    Listen {
        /// The port asked for; 0 for any.
        port: u16,
        /// What the system said.
        source: io::Error,
    },
    /// The Cosmos DB emulator refused its configuration.
    #[error("cannot set up the Cosmos DB emulator: {0}")]
    Cosmos(#[source] AnyError),
    /// The certificate could not be made.
    #[error("cannot set up TLS: {0}")]
    Tls(#[source] AnyError),
}

/// What the listeners, the [`Simulator`] and a [`Host`](crate::Host) share.
#[derive(Debug)]
pub(crate) struct Services {
    azure: Mutex<Azure>,
    clock: Clock,
    broker: Mutex<Broker>,
    /// Wakes receivers when a message may have arrived.
    pub broker_changed: Notify,
    event_grid: Mutex<EventGrid>,
    vault: Mutex<Vault>,
    cosmos: Cosmos,
    traps: Mutex<Traps>,
    endpoint: String,
    identity_header: String,
}

/// How a route gets the [`Services`].
type Shared = State<Arc<Services>>;

impl Services {
    pub fn with_azure<T>(&self, action: impl FnOnce(&mut Azure, Timestamp) -> T) -> T {
        let mut azure = lock(&self.azure);
        let now = self.clock.now();
        azure.advance(now);
        let result = action(&mut azure, now);
        let events = azure.take_events();
        drop(azure);
        for event in &events {
            self.route(event);
        }
        result
    }

    pub fn with_broker<T>(&self, action: impl FnOnce(&mut Broker, Timestamp) -> T) -> T {
        let result = self.with_broker_quietly(action);
        self.broker_changed.notify_waiters();
        result
    }

    /// Wakes no receiver. Receivers use it, because they would otherwise keep each other awake.
    pub fn with_broker_quietly<T>(&self, action: impl FnOnce(&mut Broker, Timestamp) -> T) -> T {
        action(&mut lock(&self.broker), Timestamp::now())
    }

    pub fn check_token(&self, audience: Audience, token: Option<&str>) -> Result<(), Denied> {
        self.with_azure(|azure, now| azure.tokens.check(now, audience, token))
    }

    fn authorize(&self, audience: Audience, headers: &HeaderMap) -> Result<(), Denied> {
        self.check_token(audience, http::bearer(header_text(headers, "authorization")))
    }
}

fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// ARM, managed identity, Service Bus and Key Vault on one loopback port, and Cosmos DB on another.
///
/// Dropping it closes the ports and every connection.
#[derive(Debug)]
pub struct Simulator {
    services: Arc<Services>,
    /// The TLS listener's origin and certificate.
    tls: Option<(String, String)>,
    _listeners: JoinSet<()>,
}

impl Simulator {
    /// Starts serving, on the current Tokio runtime.
    pub async fn start(settings: Settings) -> Result<Self, StartError> {
        let (main, cosmos) = (Listener::bind(settings.port).await?, Listener::bind(0).await?);
        let tls_port = settings.tls_port;
        let services = Arc::new(Services {
            azure: Mutex::new(Azure::new(settings)),
            clock: Clock::default(),
            broker: Mutex::default(),
            broker_changed: Notify::new(),
            event_grid: Mutex::default(),
            vault: Mutex::default(),
            cosmos: Cosmos::provision(&cosmos.origin()).map_err(StartError::Cosmos)?,
            traps: Mutex::default(),
            endpoint: main.origin(),
            identity_header: uuid::Uuid::new_v4().to_string(),
        });
        let routes = Router::new()
            .merge(identity::routes())
            .merge(service_bus::routes())
            .merge(vault::routes())
            .nest("/simulator", control::routes())
            .fallback(arm::handle)
            .with_state(Arc::clone(&services));

        let mut listeners = JoinSet::new();
        let mut tls = None;
        if let Some(port) = tls_port {
            let (acceptor, certificate) = tls::self_signed().map_err(StartError::Tls)?;
            let listener = Listener::bind(port).await?.with_tls(acceptor);
            tls = Some((listener.origin(), certificate));
            listeners.spawn(listener.serve(routes.clone()));
        }
        listeners.spawn(main.serve(routes));
        listeners.spawn(cosmos.serve(cosmos::routes().with_state(Arc::clone(&services))));
        Ok(Self { services, tls, _listeners: listeners })
    }

    pub(crate) fn services(&self) -> Arc<Services> {
        Arc::clone(&self.services)
    }

    /// `http://127.0.0.1:PORT`, which is also where Service Bus, Key Vault and `/simulator/` are.
    pub fn arm_endpoint(&self) -> &str {
        &self.services.endpoint
    }

    /// The Cosmos DB account, with the database `rollset` and its container `targets`.
    pub fn cosmos_endpoint(&self) -> &str {
        &self.services.cosmos.endpoint
    }

    /// `https://localhost:PORT`, if [`Settings::tls_port`] asked for it. It serves the same Azure.
    pub fn tls_endpoint(&self) -> Option<&str> {
        self.tls.as_ref().map(|(origin, _)| origin.as_str())
    }

    /// The TLS listener's self-signed certificate, in PEM, for clients to trust.
    pub fn certificate_pem(&self) -> Option<&str> {
        self.tls.as_ref().map(|(_, certificate)| certificate.as_str())
    }

    /// The variables that point rollset at this ARM and its managed identity.
    pub fn env(&self) -> Vec<(String, String)> {
        vec![
            ("ROLLSET_ARM_ENDPOINT".into(), self.arm_endpoint().into()),
            ("IDENTITY_ENDPOINT".into(), format!("{}{}", self.arm_endpoint(), identity::MANAGED_IDENTITY)),
            ("IDENTITY_HEADER".into(), self.services.identity_header.clone()),
        ]
    }

    /// [`env`](Self::env), and the variables that make rollset use this Cosmos DB and Service Bus.
    pub fn hosted_env(&self) -> Vec<(String, String)> {
        let mut env = self.env();
        env.extend([
            ("ROLLSET_COSMOS_ENDPOINT".into(), self.cosmos_endpoint().into()),
            ("ROLLSET_SERVICEBUS_ENDPOINT".into(), self.arm_endpoint().into()),
            ("COSMOS_DISABLE_IMDS".into(), "1".into()),
        ]);
        env
    }

    /// Works on the [`Azure`] behind the ports, with the present time. Requests wait meanwhile.
    pub fn with_azure<T>(&self, action: impl FnOnce(&mut Azure, Timestamp) -> T) -> T {
        self.services.with_azure(action)
    }

    /// Works on the [`Broker`] behind the ports, with the present time. Requests wait meanwhile.
    pub fn with_broker<T>(&self, action: impl FnOnce(&mut Broker, Timestamp) -> T) -> T {
        self.services.with_broker(action)
    }

    /// From now on every `Retry-After` from ARM is 0, and Azure's clock moves only by what it would have been. A
    /// client that makes one call at a time then meets hours of Azure in seconds, as if it had waited.
    pub fn skip_waits(&self) {
        self.services.clock.start_skipping();
    }

    /// See [`Azure::report_actions`].
    pub fn report_actions(&self, actions: &[&str]) {
        self.with_azure(|azure, _| azure.report_actions(actions));
    }

    /// See [`Azure::truth`].
    pub fn truth(&self, id: &str) -> Option<SetTruth> {
        self.with_azure(|azure, now| azure.truth(now, id))
    }

    /// See [`Azure::standalone`].
    pub fn standalone(&self) -> crate::StandaloneTruth {
        self.with_azure(Azure::standalone)
    }

    /// See [`Azure::check_truth`].
    pub fn check_truth(&self) -> crate::CheckTruth {
        self.with_azure(Azure::check_truth)
    }

    /// See [`Azure::reset_peak`].
    pub fn reset_peak(&self) {
        self.with_azure(Azure::reset_peak);
    }

    /// See [`Azure::calls`].
    pub fn calls(&self) -> Vec<Call> {
        self.with_azure(|azure, _| azure.calls().to_vec())
    }

    /// See [`Azure::intervene`].
    pub fn intervene(&self, intervention: Intervention) -> Result<(), InterventionError> {
        self.with_azure(|azure, now| azure.intervene(now, intervention))
    }

    /// Chooses where the events raised from now on go.
    pub fn route_events(&self, route: EventRoute) {
        lock(&self.services.event_grid).route = route;
    }

    /// See [`Azure::arm_fault`].
    pub fn arm_fault(&self, kind: CallKind, times: u32, fault: Fault) -> Result<(), InvalidFault> {
        self.with_azure(|azure, _| azure.arm_fault(kind, times, fault))
    }

    /// Adds a version of a Key Vault secret, and returns the secret's versionless URL.
    pub fn set_secret(&self, name: &str, value: &str) -> String {
        self.services.set_secret(name, value)
    }

    /// The URL, headers and body of every request that Cosmos DB has received, run together.
    pub fn cosmos_traffic(&self) -> Vec<u8> {
        lock(&self.services.cosmos.traffic).clone()
    }

    /// Holds one call of `kind` with no reply, after letting `skip` of them through.
    ///
    /// At [`Moment::AfterEffect`] only calls that Azure accepts are counted.
    pub fn trap(&self, kind: CallKind, skip: usize, moment: Moment) -> Trap {
        let point = match moment {
            Moment::BeforeEffect => TrapPoint::Arrival(kind),
            Moment::AfterEffect => TrapPoint::Accepted(kind),
        };
        lock(&self.services.traps).set(point, skip)
    }

    /// Holds a poll that would report as finished an operation started by a call of `started_by`,
    /// after letting `skip` such polls through.
    pub fn trap_completion(&self, started_by: CallKind, skip: usize) -> Trap {
        lock(&self.services.traps).set(TrapPoint::Finished(started_by), skip)
    }
}
