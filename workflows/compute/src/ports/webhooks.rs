//! The two places where rollset calls the user's own services.

use async_trait::async_trait;
use serde_json::Value;
use url::Url;

/// Posts JSON. Either hook may be called more than once for the same thing.
#[async_trait]
pub trait Webhooks: Send + Sync {
    /// Asks a `rollout.drain` hook to empty an instance. An error says what came in place of "done".
    async fn drain(&self, url: &Url, body: &Value) -> Result<(), String>;

    /// Whether anybody is listening for [`notify`](Self::notify).
    fn has_notify_url(&self) -> bool;

    /// Tells the listener of a run's new state. It must give up within seconds, since a step waits for it.
    async fn notify(&self, status: &Value) -> Result<(), String>;
}
