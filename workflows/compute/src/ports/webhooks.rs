//! The user's own services that rollset calls: those of checks, and the receivers of notifications.

use async_trait::async_trait;
use secrecy::SecretString;
use serde_json::Value;
use url::Url;

/// Calls the user's services, with no token, and follows no redirect. Any call may be made more than once.
#[async_trait]
pub trait Webhooks: Send + Sync {
    /// Makes a check's request, or posts a notification. An error is for a person to read, and holds no part of the URL.
    async fn call(&self, request: &HookRequest) -> Result<HookReply, String>;

    /// Whether this process has a receiver of its own, which is told of every set's runs.
    fn has_notify_url(&self) -> bool;

    /// Sends a run's new status to that receiver.
    async fn notify(&self, status: &Value) -> Result<(), String>;
}

/// A request to a user's service. Its URL may be a secret, so it has no `Debug`.
pub struct HookRequest {
    /// Where it goes.
    pub url: Url,
    /// The headers to add.
    pub headers: Vec<(String, SecretString)>,
    /// The JSON to POST, exactly as it was signed. With none, the request is a GET.
    pub body: Option<String>,
}

/// The answer to a [`HookRequest`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HookReply {
    /// The HTTP status.
    pub status: u16,
    /// The start of the body.
    pub body: String,
}
