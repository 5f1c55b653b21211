//! The user's own services: the drain hook, and the listener for notifications.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use rollset_compute::{CheckResult, Webhooks};
use serde_json::Value;
use url::Url;

use super::chaos::Trouble;
use super::host;
use super::process::Process;

/// What it costs to find out that a listener is dead.
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Listener {
    #[default]
    None,
    Up,
    Down,
}

#[derive(Default)]
pub struct Hooks {
    /// The instances that never empty.
    pub stuck: BTreeSet<String>,
    pub first_asked: BTreeMap<String, Timestamp>,
    pub listener: Listener,
    pub notices: Vec<Value>,
}

#[async_trait]
impl Webhooks for Process {
    async fn drain(&self, _: &Url, body: &Value) -> CheckResult {
        self.travel(200, 1).await;
        if self.strikes(Trouble::HookError) {
            return CheckResult::Unavailable("503".to_owned());
        }
        let [id, vm] = ["id", "vm_id"].map(|key| body["instance"][key].as_str().unwrap());
        {
            let stage = &mut *self.stage();
            stage.referee.published("a drain request", &body.to_string());
            stage.hooks.first_asked.entry(id.to_owned()).or_insert(self.shared.now());
            if stage.hooks.stuck.contains(id) {
                return CheckResult::Pending("202".to_owned());
            }
            host::with_visit(|visit| stage.referee.drained(visit, vm));
        }
        if self.stepped(format!("drains {id}"), 1).await {
            CheckResult::Unavailable("no reply".to_owned())
        } else {
            CheckResult::Passed
        }
    }

    fn has_notify_url(&self) -> bool {
        self.stage().hooks.listener != Listener::None
    }

    async fn notify(&self, status: &Value) -> Result<(), String> {
        self.travel(200, 1).await;
        if self.stage().hooks.listener == Listener::Down || self.strikes(Trouble::HookError) {
            tokio::time::sleep(TIMEOUT).await;
            return Err("no reply".to_owned());
        }
        self.stage().referee.published("a notification", &status.to_string());
        self.stage().hooks.notices.push(status.clone());
        let is_lost = self.stepped(format!("notifies of {}", status["run"]["state"]), 1).await;
        if is_lost { Err("no reply".to_owned()) } else { Ok(()) }
    }
}
