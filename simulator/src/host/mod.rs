//! A stand-in for the Azure Functions host, which runs real custom handler processes.

mod app;
mod delivery;
mod envelope;
mod http;
mod invoke;
mod process;
mod trigger;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

pub use self::app::FunctionApp;
use self::app::{Function, HostConfig, QueueTrigger, Trigger};
pub use self::http::Authentication;
use self::http::Principal;
pub use self::invoke::{Invocation, Outcome};
use self::process::{Handler, Process, Signal};
use crate::server::Services;
use crate::{Simulator, lock};

/// What a [`Host`] runs, and how.
#[derive(Clone, Debug)]
pub struct HostSettings {
    /// The configuration files.
    pub app: FunctionApp,
    /// Runs in place of `defaultExecutablePath`, with the arguments in `host.json`.
    pub executable: PathBuf,
    /// App settings, which add to and override [`Simulator::hosted_env`].
    pub env: Vec<(String, String)>,
    /// How many handler processes run, each standing for one instance of the app.
    pub handlers: usize,
    /// Runs every timer function this often, whatever its schedule says.
    pub timer_period: Option<Duration>,
    /// The periods of single timer functions, by name. They win over `timer_period`.
    pub timer_periods: BTreeMap<String, Duration>,
    /// The authentication in front of [`Host::url`].
    pub authentication: Authentication,
}

impl HostSettings {
    /// One handler, the app's own schedules, and no authentication.
    pub fn new(app: FunctionApp, executable: impl Into<PathBuf>) -> Self {
        Self {
            app,
            executable: executable.into(),
            env: Vec::new(),
            handlers: 1,
            timer_period: None,
            timer_periods: BTreeMap::new(),
            authentication: Authentication::Off,
        }
    }
}

/// What can go wrong with a [`Host`].
#[derive(Debug, thiserror::Error)]
pub enum HostError {
    /// The real host would refuse a file, or it uses something that is not simulated.
    #[error("{file}: {problem}")]
    Config {
        /// The path of the invalid file.
        file: String,
        /// What is wrong with the file.
        problem: String,
    },
    /// A handler never became ready.
    #[error("{source}; its output was:\n{output}")]
    Start {
        /// How it ended.
        source: Box<Self>,
        /// What the handlers printed.
        output: String,
    },
    /// A handler has ended and will not be replaced.
    #[error("handler {handler} has ended: {reason}")]
    Ended {
        /// The handler's index.
        handler: usize,
        /// The cause of the failure.
        reason: String,
    },
    /// The index is not below [`HostSettings::handlers`].
    #[error("there is no handler {0}")]
    NoSuchHandler(usize),
    /// The app has no such function with an Event Grid trigger.
    #[error("there is no Event Grid function called {0}")]
    NoSuchFunction(String),
    /// The app has no such function with a timer trigger.
    #[error("there is no timer function called {0}")]
    NoSuchTimer(String),
    /// No port could be had for the app's address.
    #[error("cannot listen on loopback: {0}")]
    Listen(#[from] std::io::Error),
    /// The HTTP client could not be built.
    #[error("cannot build an HTTP client: {0}")]
    Client(#[from] reqwest::Error),
}

/// What the host's tasks share.
#[derive(Debug)]
struct Context {
    settings: HostSettings,
    config: HostConfig,
    functions: Vec<Arc<Function>>,
    env: Vec<(String, String)>,
    services: Arc<Services>,
    client: reqwest::Client,
    handlers: Vec<Handler>,
    invocations: Mutex<Vec<Invocation>>,
    output: Mutex<Vec<String>>,
    /// By their tokens.
    sessions: Mutex<BTreeMap<String, Principal>>,
}

impl Context {
    fn log(&self, handler: usize, line: &str) {
        lock(&self.output).push(format!("[handler {handler}] {line}\n"));
    }

    /// The process of the first handler to be ready.
    async fn any_ready(&self) -> Result<Process, HostError> {
        let waits = self.handlers.iter().map(|handler| Box::pin(handler.ready()));
        futures::future::select_ok(waits).await.map(|(first, _)| first)
    }

    async fn invoke_any(&self, function: &Function, envelope: &Value) -> Result<Outcome, HostError> {
        let (outcome, _) = self.invoke(self.any_ready().await?, function, envelope).await;
        Ok(outcome)
    }
}

fn timer<'a>(functions: &'a [Arc<Function>], name: &str) -> Result<&'a Arc<Function>, HostError> {
    let found = functions.iter().find(|f| f.name == name && matches!(f.trigger, Trigger::Timer(_)));
    found.ok_or_else(|| HostError::NoSuchTimer(name.to_owned()))
}

/// Runs a Function App's handlers against a [`Simulator`]. Dropping it kills them.
#[derive(Debug)]
pub struct Host {
    context: Arc<Context>,
    tasks: JoinSet<()>,
    url: String,
}

impl Host {
    /// Starts the handlers, waits until each answers, and then starts the triggers.
    pub async fn start(simulator: &Simulator, settings: HostSettings) -> Result<Self, HostError> {
        let mut env = [simulator.hosted_env(), settings.env.clone()].concat();
        if settings.authentication != Authentication::Off {
            env.push(("WEBSITE_AUTH_ENABLED".to_owned(), "True".to_owned()));
        }
        let functions =
            settings.app.functions.iter().map(|(name, text)| Function::parse(name, text, &env).map(Arc::new));
        let functions = functions.collect::<Result<Vec<_>, _>>()?;
        for function in &functions {
            if let Trigger::Queue(QueueTrigger { name, .. }) = &function.trigger
                && !simulator.with_broker(|broker, _| broker.has_queue(name))
            {
                let file = format!("{}/function.json", function.name);
                return Err(HostError::Config { file, problem: format!("there is no queue '{name}'") });
            }
        }
        for name in settings.timer_periods.keys() {
            timer(&functions, name)?;
        }
        let (handlers, receivers): (_, Vec<_>) = (0..settings.handlers.max(1)).map(Handler::new).unzip();
        let client = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let context = Arc::new(Context {
            config: HostConfig::parse(&settings.app.host_json)?,
            settings,
            functions,
            env,
            services: simulator.services(),
            client: client.tls_certs_only([]).build()?,
            handlers,
            invocations: Mutex::default(),
            output: Mutex::default(),
            sessions: Mutex::default(),
        });

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let routes = axum::Router::new().fallback(http::answer).with_state(Arc::clone(&context));
        let mut host = Self { context, tasks: JoinSet::new(), url };
        host.tasks.spawn(async move { drop(axum::serve(listener, routes).await) });
        for (index, signals) in receivers.into_iter().enumerate() {
            let context = Arc::clone(&host.context);
            host.tasks.spawn(async move { context.handlers[index].supervise(&context, signals).await });
        }
        if let Err(error) = host.ready().await {
            return Err(HostError::Start { source: Box::new(error), output: host.output() });
        }
        host.start_triggers();
        Ok(host)
    }

    fn start_triggers(&mut self) {
        for function in &self.context.functions {
            let (context, function) = (Arc::clone(&self.context), Arc::clone(function));
            match function.trigger.clone() {
                Trigger::Queue(queue) => {
                    for handler in 0..context.handlers.len() {
                        let pump = trigger::pump(context.clone(), handler, function.clone(), queue.clone());
                        self.tasks.spawn(pump);
                    }
                }
                Trigger::Timer(timer) => {
                    self.tasks.spawn(trigger::tick(context, function, *timer));
                }
                Trigger::EventGrid => {
                    let events = context.services.subscribe();
                    self.tasks.spawn(delivery::deliver_all(context, function, events));
                }
                Trigger::Http(_) => {}
            }
        }
    }

    /// Waits until every handler answers, as after a kill.
    pub async fn ready(&self) -> Result<(), HostError> {
        for handler in &self.context.handlers {
            handler.ready().await?;
        }
        Ok(())
    }

    /// The ids of the handler processes that are alive, in the order of their handlers.
    pub fn pids(&self) -> Vec<u32> {
        self.context.handlers.iter().filter_map(|handler| handler.state.borrow().pid()).collect()
    }

    /// The app's public address, where its HTTP functions are called.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Signs a person in, with some app roles. The token serves as a bearer token or as the cookie
    /// `AppServiceAuthSession`.
    pub fn sign_in(&self, name: &str, roles: &[&str]) -> String {
        let [token, object_id] = [(); 2].map(|()| uuid::Uuid::new_v4().to_string());
        let roles = roles.iter().map(ToString::to_string).collect();
        let principal = Principal { name: Some(name.to_owned()), object_id, roles };
        lock(&self.context.sessions).insert(token.clone(), principal);
        token
    }

    /// Where a handler listens, once it does. Only the host can reach that in Azure.
    pub async fn handler_url(&self, index: usize) -> Result<String, HostError> {
        Ok(format!("http://127.0.0.1:{}", self.handler(index)?.ready().await?.port))
    }

    /// A handler's process id, once it has a process that answers.
    pub async fn handler_pid(&self, index: usize) -> Result<u32, HostError> {
        Ok(self.handler(index)?.ready().await?.pid)
    }

    /// Sends SIGKILL to a handler and returns its process id once it is dead. It is then replaced.
    pub async fn kill_handler(&self, index: usize) -> Result<u32, HostError> {
        self.signal(index, Signal::Kill).await.map(|(pid, _)| pid)
    }

    /// Sends SIGTERM to a handler and waits for its exit. After exit code 0 it is not replaced.
    pub async fn terminate_handler(&self, index: usize) -> Result<ExitStatus, HostError> {
        self.signal(index, Signal::Terminate).await.map(|(_, status)| status)
    }

    async fn signal(&self, index: usize, signal: Signal) -> Result<(u32, ExitStatus), HostError> {
        let handler = self.handler(index)?;
        loop {
            let pid = handler.ready().await?.pid;
            // If it has just died by itself, the signal is for its successor.
            if let Some(status) = handler.signal(pid, signal).await {
                return Ok((pid, status));
            }
        }
    }

    fn handler(&self, index: usize) -> Result<&Handler, HostError> {
        self.context.handlers.get(index).ok_or(HostError::NoSuchHandler(index))
    }

    /// Delivers one Event Grid event to a function, once.
    pub async fn deliver_event(&self, function: &str, event: &Value) -> Result<Outcome, HostError> {
        let mut functions = self.context.functions.iter();
        let found = functions.find(|f| f.name == function && matches!(f.trigger, Trigger::EventGrid));
        let function = found.ok_or_else(|| HostError::NoSuchFunction(function.to_owned()))?;
        self.context.invoke_any(function, &envelope::event(function, event)).await
    }

    /// Invokes a timer function now. Its schedule is left alone, so this can overlap one of its ticks.
    pub async fn fire_timer(&self, function: &str) -> Result<Outcome, HostError> {
        let function = timer(&self.context.functions, function)?;
        self.context.invoke_any(function, &envelope::tick(function, None, Timestamp::now())).await
    }

    /// Every finished invocation, in the order of their ends.
    pub fn invocations(&self) -> Vec<Invocation> {
        lock(&self.context.invocations).clone()
    }

    /// Everything that the handlers have printed or logged, each line marked with its handler.
    pub fn output(&self) -> String {
        lock(&self.context.output).concat()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // Aborting the tasks would kill them too, but only when the runtime next gets to them.
        self.tasks.abort_all();
        for pid in self.pids() {
            process::send(pid, Signal::Kill);
        }
    }
}
