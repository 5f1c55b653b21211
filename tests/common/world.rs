//! One test's own Azure and store, and the processes that use them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rollset_simulator::{FunctionApp, Host, HostSettings, Message, SetTruth, Settings, Simulator};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Command, Ended, Handler, id, items, until};

const BINARY: &str = env!("CARGO_BIN_EXE_rollset");

/// The sealing key of workers that share Cosmos DB.
pub const KEY: &str = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";

/// Well formed, and the half of no real pair.
const PUBLIC_KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f";

/// Where checkpoints are kept, and so who makes a run's steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    /// The default: any command that follows a run drives it.
    Sqlite,
    /// The same, on Cosmos DB.
    Cosmos,
    /// Cosmos DB and Service Bus: only handlers drive runs.
    Hosted,
}

pub struct World {
    pub azure: Simulator,
    pub env: BTreeMap<String, String>,
    folder: TempDir,
    pub(super) forgotten_calls: Cell<usize>,
}

impl World {
    pub async fn new() -> Self {
        Self::on(Store::Sqlite).await
    }

    pub async fn on(store: Store) -> Self {
        Self::start(store, Self::settings()).await
    }

    /// Operations outlast a poll or two, and lists of more than two instances have pages.
    pub fn settings() -> Settings {
        Settings { page_size: 2, ..Settings::quick().at_speed(8.0) }
    }

    pub async fn start(store: Store, settings: Settings) -> Self {
        let azure = Simulator::start(settings).await.unwrap();
        let env = if store == Store::Hosted { azure.hosted_env() } else { azure.env() };
        let folder = tempfile::tempdir().unwrap();
        let mut world = Self { azure, env: env.into_iter().collect(), folder, forgotten_calls: Cell::new(0) };
        world.set("ROLLSET_STATE_DIR", world.state_dir().display());
        world.set("ROLLSET_POLL_INTERVAL", "25ms");
        world.set("USER", "alex");
        // On SQLite the claim keeps its default, because nobody should ever have to wait for it.
        if store != Store::Sqlite {
            world.set("ROLLSET_CLAIM_TIMEOUT", "3s");
            world.set("ROLLSET_COSMOS_ENDPOINT", world.azure.cosmos_endpoint().to_owned());
            world.set("ROLLSET_SEALING_KEY", KEY);
        }
        world
    }

    /// Sets a variable for every process started from now on.
    pub fn set(&mut self, name: &str, value: impl Display) {
        self.env.insert(name.to_owned(), value.to_string());
    }

    /// The working and home folder of every process.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn state_dir(&self) -> PathBuf {
        self.folder().join("state")
    }

    /// The embedded store, to look into it or to tamper with it.
    pub fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.state_dir().join("rollset.db")).unwrap()
    }

    /// Gives a value of the right kind to each `env: NAME` in a YAML request.
    pub fn supply_secrets(&mut self, yaml: &str) {
        for rest in yaml.split("env: ").skip(1) {
            let name: String = rest
                .chars()
                .take_while(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || *c == '_')
                .collect();
            match &*name {
                "" => {}
                "PROMETHEUS_URL" => self.set(&name, format!("{}/prometheus", self.azure.arm_endpoint())),
                _ if self.env.contains_key(&name) => {}
                _ if name.ends_with("_URL") => {
                    self.set(&name, format!("{}/{name}", self.azure.arm_endpoint()));
                }
                _ if name.ends_with("SETTINGS") => self.set(&name, json!({ "commandToExecute": "true" })),
                _ if name.ends_with("PUBLIC_KEY") => self.set(&name, PUBLIC_KEY),
                _ if name.ends_with("DATA") => self.set(&name, "c3VwcGxpZWQ="),
                _ => self.set(&name, "Supplied-Passw0rd"),
            }
        }
    }

    pub fn write(&self, name: &str, content: impl Display) {
        let path = self.folder().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content.to_string()).unwrap();
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let command = Command::new(BINARY, arguments, self.folder());
        self.env.iter().fold(command, |command, (name, value)| command.env(name, value))
    }

    pub async fn run(&self, arguments: &[&str]) -> Ended {
        self.command(arguments).run().await
    }

    /// `rollset COMMAND - --json`, with `input` on standard input.
    pub fn feed(&self, command: &str, input: impl Display) -> Command {
        self.command(&[command, "-", "--json"]).stdin(input)
    }

    pub async fn apply(&self, request: impl Display) -> Ended {
        self.feed("apply", request).run().await
    }

    /// `plan --check`, which exits with 0 only if there is nothing to do.
    pub async fn check(&self, request: impl Display) -> Ended {
        self.feed("plan", request).args(&["--check"]).run().await
    }

    pub async fn status(&self, name: &str) -> Value {
        self.run(&["status", &id(name), "--json"]).await.exits(0).json()
    }

    /// The rows of the whole history that tell of `event`.
    pub async fn history(&self, event: &str) -> Vec<Value> {
        let rows = self.run(&["history", "--json"]).await.exits(0).json();
        items(&rows).iter().filter(|row| row["event"] == event).cloned().collect()
    }

    /// Follows the run of one request for the set `web`.
    pub async fn wait(&self, request_id: &str) -> Ended {
        self.run(&["wait", &id("web"), "--request-id", request_id, "--json"]).await
    }

    /// Applies `request` as the test's starting point.
    pub async fn given(&self, request: impl Display) {
        self.apply(request).await.exits(0);
        self.settle().await;
    }

    /// Waits until every instance serves, and counts calls and instances down afresh from then.
    pub async fn settle(&self) {
        until("every instance to serve", async || {
            let is_settled = |set: &SetTruth| {
                set.provisioning_state == "Succeeded"
                    && set.instances.iter().all(|instance| instance.serving && !instance.busy)
            };
            self.sets().iter().all(is_settled)
        })
        .await;
        self.azure.reset_peak();
        self.forget_calls();
    }

    pub async fn serve(&self) -> Handler {
        Handler::start(self.command(&["serve"])).await
    }

    /// Runs handlers under the simulator's Functions host, with the app's real configuration.
    pub async fn host(&self, handlers: usize) -> Host {
        Host::start(&self.azure, HostSettings { handlers, ..self.host_settings() }).await.unwrap()
    }

    pub fn host_settings(&self) -> HostSettings {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let app = FunctionApp::read(root.join("host.json"), root.join("handler/functions")).unwrap();
        HostSettings {
            env: self.env.clone().into_iter().collect(),
            timer_periods: [("sweep", 1), ("drift_check", 3600)]
                .map(|(name, seconds)| (name.to_owned(), Duration::from_secs(seconds)))
                .into(),
            ..HostSettings::new(app, BINARY)
        }
    }

    /// Puts a message on the `deployments` queue.
    pub fn send(&self, message_id: &str, body: impl Display) {
        let message = Message::new(body.to_string()).with_id(message_id);
        self.azure.with_broker(|broker, now| broker.send(now, "deployments", message)).unwrap();
    }

    /// Waits until every message on `deployments` is settled, and none as a dead letter.
    pub async fn drain(&self) {
        until("the queue to empty", async || {
            self.azure.with_broker(|broker, _| broker.pending("deployments") == 0)
        })
        .await;
        assert_eq!(self.azure.with_broker(|broker, now| broker.dead_letters(now, "deployments")), []);
    }
}
