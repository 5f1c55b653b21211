//! One request to ARM: where its token may go, and whether it can have arrived.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use azure_core::error::ErrorKind;
use azure_core::http::headers::{CONTENT_TYPE, HeaderName, Headers};
use azure_core::http::{AsyncRawResponse, HttpClient, Method, Request, StatusCode};
use jiff::fmt::rfc2822::DateTimeParser;
use rollset_compute::{ArmError, ErrorClass};
use rollset_engine::Permit;
use rollset_spec::Update;
use serde_json::Value;
use url::Url;

use super::rate_limiter::RateLimiter;
use super::{Result, failure};
use crate::error::{explain, is_transient};
use crate::{Endpoint, Tokens};

const PUBLIC_SCOPE: &str = "https://management.azure.com/.default";

/// Caps `Retry-After`, so that a wrong value cannot park a run. Real ones reach 20 minutes:
/// <https://docs.microsoft.com/en-us/troubleshoot/azure/virtual-machines/troubleshooting-throttling-errors>
const LONGEST_RETRY_AFTER: Duration = Duration::from_hours(2);

pub(super) struct Transport {
    http: Arc<dyn HttpClient>,
    pub endpoint: Endpoint,
    tokens: Tokens,
    scope: String,
    limiter: RateLimiter,
}

pub(super) struct Call<'a> {
    request: Request,
    /// The permit that a write needs. A read has none.
    pub permit: Option<Permit<'a>>,
}

impl<'a> Call<'a> {
    pub fn get(url: Url) -> Self {
        Self { request: Request::new(url, Method::Get), permit: None }
    }

    /// A POST that changes nothing, and so needs no permit.
    pub fn action(url: Url) -> Self {
        Self::new(Method::Post, url, None)
    }

    pub fn write(method: Method, url: Url, permit: Permit<'a>) -> Self {
        Self::new(method, url, Some(permit))
    }

    fn new(method: Method, url: Url, permit: Option<Permit<'a>>) -> Self {
        let mut request = Request::new(url, method);
        if method == Method::Post {
            // Azure answers 411 to a POST with no length: https://github.com/hashicorp/go-azure-sdk/pull/425
            request.insert_header("content-length", "0");
        }
        Self { request, permit }
    }

    /// A PUT that fails if the resource already exists.
    pub fn create(url: Url, body: &Value, permit: Permit<'a>) -> Self {
        Self::write(Method::Put, url, permit).body(body).header("if-none-match", Some("*"))
    }

    /// A write that fails if the resource no longer has `etag`.
    pub fn update(url: Url, update: &Update, etag: Option<&str>, permit: Permit<'a>) -> Self {
        let (method, body) = match update {
            Update::Put(body) => (Method::Put, body),
            Update::Patch(body) => (Method::Patch, body),
        };
        Self::write(method, url, permit).body(body).header("if-match", etag)
    }

    pub fn body(mut self, body: &Value) -> Self {
        let text = body.to_string();
        self.request.insert_header(CONTENT_TYPE, "application/json");
        self.request.insert_header("content-length", text.len().to_string());
        self.request.set_body(text);
        self
    }

    fn header(mut self, name: &'static str, value: Option<&str>) -> Self {
        if let Some(value) = value {
            self.request.insert_header(name, value.to_owned());
        }
        self
    }
}

pub(super) struct Reply {
    pub status: u16,
    headers: Headers,
    /// The body, or `Null` if it is empty or is not JSON.
    pub body: Value,
}

impl Reply {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn header(&self, name: &'static str) -> Option<&str> {
        self.headers.get_optional_str(&HeaderName::from_static(name)).filter(|value| !value.is_empty())
    }

    /// `Retry-After`, in seconds or as a date. A date is measured from the reply's `Date`, to avoid clock skew.
    pub fn retry_after(&self) -> Option<Duration> {
        let value = self.header("retry-after")?.trim();
        let date = |text| DateTimeParser::new().parse_timestamp(text).ok();
        let wait = match value.parse() {
            Ok(seconds) => Duration::from_secs(seconds),
            Err(_) => date(value)?.duration_since(date(self.header("date")?)?).try_into().ok()?,
        };
        Some(wait.min(LONGEST_RETRY_AFTER))
    }

    pub fn into_object(self) -> Result<Value> {
        if self.body.is_object() {
            Ok(self.body)
        } else {
            Err(failure::malformed("a reply is not a JSON object"))
        }
    }
}

impl Transport {
    pub fn new(http: Arc<dyn HttpClient>, endpoint: Endpoint, tokens: Tokens) -> Self {
        // Each of Azure's clouds is its own audience. A simulator stands in for the public one.
        let origin = endpoint.url().origin().ascii_serialization();
        let scope =
            if endpoint.is_loopback() { PUBLIC_SCOPE.to_owned() } else { format!("{origin}/.default") };
        Self { http, endpoint, tokens, scope, limiter: RateLimiter::default() }
    }

    /// The client alone, which sends no token.
    pub fn http(&self) -> &dyn HttpClient {
        &*self.http
    }

    pub async fn sign_in(&self) -> Result<(), String> {
        self.tokens.bearer(&self.scope).await.map(drop).map_err(|error| explain(&error))
    }

    /// A URL that came in a reply may be sent a token only if it leads back to the endpoint.
    pub fn trusted_url(&self, link: &str) -> Result<Url> {
        self.endpoint.url().join(link).ok().filter(|url| self.endpoint.same_origin(url)).ok_or_else(|| {
            let message =
                format!("a reply links to somewhere other than {}, which gets no token", self.endpoint);
            ArmError::new(ErrorClass::Permanent, "ForeignLink", message)
        })
    }

    pub async fn send(&self, call: Call<'_>) -> Result<Reply> {
        let bucket = self.limiter.admit(&call.request).await?;
        let reply = self.send_now(call).await;
        bucket.settle(reply.as_ref().ok());
        reply
    }

    async fn send_now(&self, call: Call<'_>) -> Result<Reply> {
        let checked = PermitCheck { http: &*self.http, permit: call.permit, sent: AtomicBool::new(false) };
        let response = self.tokens.send(&checked, &self.scope, call.request).await;
        let (status, headers, body) = response.map_err(|error| checked.failure(&error))?.deconstruct();
        let body = body.collect().await.map_err(|error| checked.failure(&error))?;
        Ok(Reply { status: status.into(), headers, body: serde_json::from_slice(&body).unwrap_or_default() })
    }
}

/// Checks the permit after the token has been fetched, just before sending, and notes whether the call was sent.
#[derive(derive_more::Debug)]
#[debug("PermitCheck")]
struct PermitCheck<'a> {
    http: &'a dyn HttpClient,
    permit: Option<Permit<'a>>,
    /// Whether Azure may have acted on the request.
    sent: AtomicBool,
}

impl PermitCheck<'_> {
    fn failure(&self, error: &azure_core::Error) -> ArmError {
        let (class, code) = if self.sent.load(Ordering::Relaxed) {
            (if self.permit.is_some() { ErrorClass::OutcomeUnknown } else { ErrorClass::Retry }, "NoReply")
        } else if is_transient(error) {
            (ErrorClass::Retry, "NotSent")
        } else {
            (ErrorClass::Permanent, "NoCredential")
        };
        // Queries are cut from the message, because a polling URL's query is signed and runs to kilobytes.
        let words: Vec<_> =
            explain(error).split(' ').map(|word| word.split('?').next().unwrap_or(word).to_owned()).collect();
        ArmError::new(class, code, words.join(" "))
    }
}

#[async_trait]
impl HttpClient for PermitCheck<'_> {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        if self.permit.is_some_and(|permit| !permit.holds()) {
            let message = "the claim ran out before the call was sent";
            return Err(azure_core::Error::with_message(ErrorKind::Connection, message));
        }
        let response = self.http.execute_request(request).await;
        count(request.method(), response.as_ref().ok().map(|response| response.status().into()));
        let sent = match &response {
            Ok(response) => response.status() != StatusCode::Unauthorized,
            Err(error) => *error.kind() != ErrorKind::Connection,
        };
        self.sent.store(sent, Ordering::Relaxed);
        response
    }
}

fn count(method: Method, status: Option<u16>) {
    let reply: &dyn fmt::Display = status.as_ref().map_or(&"none", |status| status);
    tracing::trace!(target: "metrics", metric = "rollset.arm.calls", %method, status = %reply);
    if status == Some(429) {
        tracing::trace!(target: "metrics", metric = "rollset.throttles", service = "arm");
    }
}
