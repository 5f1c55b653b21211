//! Calls the user's own services. No token goes with a call, and no redirect is followed.

use async_trait::async_trait;
use azure_core::http::headers::CONTENT_TYPE;
use azure_core::http::{Method, Request};
use rollset_compute::{HookReply, HookRequest, Webhooks};
use secrecy::ExposeSecret;
use serde_json::Value;
use url::Url;

use crate::LazyHttp;
use crate::http::{CHECK_TIMEOUT, fetch};

/// How much of a reply is read.
const LONGEST_REPLY: u64 = 64 << 10;

/// Calls the hooks that checks name, and the operator's notification webhook.
#[derive(Debug)]
pub struct HttpWebhooks {
    notify_url: Option<Url>,
    http: LazyHttp,
}

impl HttpWebhooks {
    /// `notify_url` is sent every change of a run's state.
    pub fn new(notify_url: Option<Url>) -> Self {
        Self { notify_url, http: LazyHttp::new(CHECK_TIMEOUT) }
    }
}

#[async_trait]
impl Webhooks for HttpWebhooks {
    async fn call(&self, HookRequest { url, headers, body }: &HookRequest) -> Result<HookReply, String> {
        let mut request = Request::new(url.clone(), if body.is_some() { Method::Post } else { Method::Get });
        for (name, value) in headers {
            request.insert_header(name.to_lowercase(), value.expose_secret().to_owned());
        }
        if let Some(body) = body {
            request.insert_header(CONTENT_TYPE, "application/json");
            request.set_body(body.clone());
        }
        let reply = fetch(&self.http, &request, LONGEST_REPLY).await?;
        Ok(HookReply { status: reply.status, body: String::from_utf8_lossy(&reply.body).into_owned() })
    }

    fn has_notify_url(&self) -> bool {
        self.notify_url.is_some()
    }

    /// An error never holds the URL, whose query is often the receiver's key, nor anything that the receiver said.
    async fn notify(&self, status: &Value) -> Result<(), String> {
        let url = self.notify_url.clone().ok_or("there is no listener")?;
        let request = HookRequest { url, headers: Vec::new(), body: Some(status.to_string()) };
        match self.call(&request).await?.status {
            200..300 => Ok(()),
            status => Err(status.to_string()),
        }
    }
}
