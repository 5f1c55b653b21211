//! Posts to the user's own services. No token goes with them, and no redirect is followed.

use std::time::Duration;

use async_trait::async_trait;
use reqwest::StatusCode;
use rollset_compute::{CheckResult, Webhooks};
use serde_json::Value;
use url::Url;

use crate::LazyHttp;
use crate::error::explain;

/// A hook that needs longer answers 202, and is asked again.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(15);

/// Kept short, because a step waits for the notification to be sent.
const NOTIFY_TIMEOUT: Duration = Duration::from_secs(3);

/// Calls the drain webhooks that requests name, and the operator's notification webhook.
#[derive(Debug)]
pub struct HttpWebhooks {
    notify_url: Option<Url>,
    http: LazyHttp,
}

impl HttpWebhooks {
    /// `notify_url` is sent every change of a run's state.
    pub fn new(notify_url: Option<Url>) -> Self {
        Self { notify_url, http: LazyHttp::new(DRAIN_TIMEOUT) }
    }

    /// An error never holds the URL, whose query is often the hook's key, nor anything that the hook said.
    async fn post(&self, url: &Url, body: &Value, timeout: Duration) -> Result<StatusCode, String> {
        let client = self.http.client().map_err(|error| error.to_string())?;
        let response = client.post(url.clone()).json(body).timeout(timeout).send().await;
        match response.map_err(|error| explain(&error.without_url()))?.status() {
            status if status.is_success() => Ok(status),
            status => Err(status.to_string()),
        }
    }
}

#[async_trait]
impl Webhooks for HttpWebhooks {
    async fn drain(&self, url: &Url, body: &Value) -> CheckResult {
        match self.post(url, body, DRAIN_TIMEOUT).await {
            Ok(StatusCode::ACCEPTED) => CheckResult::Pending("202, still draining".to_owned()),
            Ok(_) => CheckResult::Passed,
            Err(answer) => CheckResult::Unavailable(answer),
        }
    }

    fn has_notify_url(&self) -> bool {
        self.notify_url.is_some()
    }

    async fn notify(&self, status: &Value) -> Result<(), String> {
        let notify_url = self.notify_url.as_ref().ok_or("there is no listener")?;
        self.post(notify_url, status, NOTIFY_TIMEOUT).await.map(drop)
    }
}
