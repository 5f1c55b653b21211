//! Runs this binary as a child process, with no shell, and with settings that point only at the simulator.

use std::path::PathBuf;
use std::process::Stdio;

use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::error::{Error, Result};

/// The variables that could lead a command to the user's own store, account or collector.
const USER_VARIABLES: [&str; 6] =
    ["ROLLSET_", "AZURE_", "FUNCTIONS_", "WEBSITE_", "OTEL_", "APPLICATIONINSIGHTS_"];

pub struct Subprocess {
    pub binary: PathBuf,
    pub env: Vec<(String, String)>,
}

impl Subprocess {
    /// `env` points at the simulator, and `settings` are the demo's own.
    pub fn new(mut env: Vec<(String, String)>, settings: &[(&str, &str)]) -> Result<Self> {
        env.extend(settings.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        Ok(Self { binary: std::env::current_exe().map_err(Error::io("find this program"))?, env })
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        for (name, _) in std::env::vars_os() {
            if USER_VARIABLES.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        command.envs(self.env.iter().cloned()).args(arguments).kill_on_drop(true);
        command
    }

    /// Runs a command to its end, and gives its JSON, or else whatever it printed.
    pub async fn run_json(
        &self,
        arguments: &[&str],
        input: &str,
        progress: Stdio,
    ) -> Result<Result<Value, String>> {
        let mut command = self.command(arguments);
        command.arg("--json").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(progress);
        let run = async {
            let mut child = command.spawn()?;
            if let Some(mut stdin) = child.stdin.take() {
                stdin.write_all(input.as_bytes()).await?;
            }
            child.wait_with_output().await
        };
        let printed = run.await.map_err(Error::io("run rollset"))?.stdout;
        Ok(match serde_json::from_slice::<Value>(&printed) {
            Ok(answer) if answer.get("error").is_none() => Ok(answer),
            _ => Err(String::from_utf8_lossy(&printed).into_owned()),
        })
    }
}
