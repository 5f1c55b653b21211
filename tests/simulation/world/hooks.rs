//! The user's webhooks: the drain hook, and the notification endpoint.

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

/// How long a notification to a dead endpoint takes to fail.
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NotifyEndpoint {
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
    pub endpoint: NotifyEndpoint,
    pub notifications: Vec<Value>,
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
            let state = &mut *self.state();
            state.referee.published("a drain request", &body.to_string());
            state.hooks.first_asked.entry(id.to_owned()).or_insert(self.shared.now());
            if state.hooks.stuck.contains(id) {
                return CheckResult::Pending("202".to_owned());
            }
            host::with_invocation(|invocation| state.referee.drained(invocation, vm));
        }
        if self.stepped(format!("drains {id}"), 1).await {
            CheckResult::Unavailable("no reply".to_owned())
        } else {
            CheckResult::Passed
        }
    }

    fn has_notify_url(&self) -> bool {
        self.state().hooks.endpoint != NotifyEndpoint::None
    }

    async fn notify(&self, status: &Value) -> Result<(), String> {
        self.travel(200, 1).await;
        if self.state().hooks.endpoint == NotifyEndpoint::Down || self.strikes(Trouble::HookError) {
            tokio::time::sleep(TIMEOUT).await;
            return Err("no reply".to_owned());
        }
        self.state().referee.published("a notification", &status.to_string());
        self.state().hooks.notifications.push(status.clone());
        let is_lost = self.stepped(format!("notifies of {}", status["run"]["state"]), 1).await;
        if is_lost { Err("no reply".to_owned()) } else { Ok(()) }
    }
}
