//! The user's own services that rollset calls: drain hooks, and the receiver of notifications.

use async_trait::async_trait;
use serde_json::Value;
use url::Url;

/// Posts JSON. Either call may be made more than once for the same thing.
#[async_trait]
pub trait Webhooks: Send + Sync {
    /// Asks a `rollout.drain` hook to empty an instance.
    async fn drain(&self, url: &Url, body: &Value) -> CheckResult;

    /// Whether there is a receiver for [`notify`](Self::notify).
    fn has_notify_url(&self) -> bool;

    /// Sends a run's new status to the receiver. It must give up within seconds, since a step waits for it.
    async fn notify(&self, status: &Value) -> Result<(), String>;
}

/// What a check says of one instance. The text is the check's answer, for a person to read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CheckResult {
    /// The instance may go ahead.
    Passed,
    /// The check is still at work, and is to be asked again.
    Pending(String),
    /// The check could not be reached, or gave an error.
    Unavailable(String),
}
