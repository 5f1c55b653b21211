//! What the demo runs on: the simulator, a real handler under its Functions host, and this same binary as
//! the operator's command line.

use std::process::Stdio;
use std::time::Duration;

use rollset_simulator::{FunctionApp, Host, HostSettings, Settings, Simulator};
use secrecy::ExposeSecret;
use serde_json::Value;
use tempfile::TempDir;

use super::subprocess::Subprocess;
use crate::cli::commands::function_app::{HOST_JSON, functions};
use crate::error::{Error, Result};

pub struct Sandbox {
    pub azure: Simulator,
    pub host: Host,
    subprocess: Subprocess,
    _folder: TempDir,
}

impl Sandbox {
    pub async fn start() -> Result<Self> {
        let azure = Simulator::start(Settings::quick()).await.map_err(Error::other)?;
        let folder = tempfile::tempdir().map_err(Error::io("make a temporary folder"))?;
        let key = rollset_adapters::key_file(folder.path())?;
        let settings = [
            ("ROLLSET_SEALING_KEY", key.expose_secret().trim()),
            ("ROLLSET_POLL_INTERVAL", "300ms"),
            ("ROLLSET_CLAIM_TIMEOUT", "2s"),
        ];
        let subprocess = Subprocess::new(azure.hosted_env(), &settings)?;
        let functions = functions().map(|(name, text)| (name.to_owned(), text.to_owned())).collect();
        let app = FunctionApp { host_json: HOST_JSON.to_owned(), functions };
        let timers = [("sweep", Duration::from_secs(2)), ("drift_check", Duration::from_hours(1))];
        let settings = HostSettings {
            env: subprocess.env.clone(),
            timer_periods: timers.map(|(name, period)| (name.to_owned(), period)).into(),
            ..HostSettings::new(app, &subprocess.binary)
        };
        let host = Host::start(&azure, settings).await.map_err(Error::other)?;
        Ok(Self { azure, host, subprocess, _folder: folder })
    }

    /// Sends a request through Service Bus, follows its run, and returns the run's final status.
    pub async fn request(&self, text: &str) -> Result<Value> {
        let sent = self.rollset(&["submit", "-"], text).await?;
        let field = |name: &str| sent[name].as_str().unwrap_or_default();
        let wait = ["wait", field("target"), "--request-id", field("request_id"), "--timeout", "2m"];
        Ok(self.rollset(&wait, "").await?["run"].take())
    }

    /// Runs a command, shows its progress and returns its JSON.
    pub async fn rollset(&self, arguments: &[&str], input: &str) -> Result<Value> {
        let answer = self.subprocess.run_json(arguments, input, Stdio::inherit()).await?;
        answer.map_err(|_| self.failure(&format!("`rollset {}` failed", arguments[0])))
    }

    /// An error that quotes the handler's output.
    pub fn failure(&self, what: &str) -> Error {
        Error::Other(format!("{what}; the handler said:\n{}", self.host.output()))
    }
}
