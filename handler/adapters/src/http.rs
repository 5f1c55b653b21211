//! The HTTP client behind every call.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use azure_core::error::ErrorKind;
use azure_core::http::headers::CONTENT_LENGTH;
use azure_core::http::{AsyncRawResponse, HttpClient, Request};
use futures::TryStreamExt;
use reqwest::{Client, NoProxy, Proxy, redirect};
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

use crate::SetupError;
use crate::error::{chain, explain};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The time limit for one call of a check, which a step waits for. A hook that needs longer answers 202.
pub(crate) const CHECK_TIMEOUT: Duration = Duration::from_secs(15);

/// Hosts that bypass a proxy, which would see their tokens in the clear and could not reach them anyway. Managed
/// identity answers on a link-local address.
const NEVER_PROXIED: &str = "localhost,127.0.0.0/8,::1,169.254.0.0/16";

/// Builds a client whose requests end within `timeout`.
///
/// It follows no redirects, so a request goes only where it was addressed. It obeys `HTTPS_PROXY`,
/// `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`, except for loopback and link-local addresses.
pub fn http_client(timeout: Duration) -> Result<Client, SetupError> {
    let mut builder = Client::builder()
        .user_agent(concat!("rollset/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        // Connecting times out first, so that an unreachable host counts as a request that was never sent.
        .connect_timeout(CONNECT_TIMEOUT.min(timeout / 2))
        .timeout(timeout)
        .no_proxy();
    for proxy in proxies()? {
        builder = builder.proxy(proxy);
    }
    builder.build().map_err(|error| SetupError::Http(explain(&error)))
}

/// The proxies in the environment. reqwest can read them itself, but then cannot add [`NEVER_PROXIED`].
fn proxies() -> Result<Vec<Proxy>, SetupError> {
    let variable = |name: &str| {
        let read = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        read(name).or_else(|| read(&name.to_lowercase()))
    };
    let exceptions = format!("{NEVER_PROXIED},{}", variable("NO_PROXY").unwrap_or_default());
    let in_order_of_precedence = [
        ("HTTPS_PROXY", Proxy::https as fn(String) -> _),
        ("HTTP_PROXY", Proxy::http),
        ("ALL_PROXY", Proxy::all),
    ];
    let mut proxies = Vec::new();
    for (name, proxy) in in_order_of_precedence {
        let Some(url) = variable(name) else { continue };
        let not_a_url =
            |_| SetupError::Variable { name, problem: "is not a URL; write it as http://HOST:PORT" };
        proxies.push(proxy(url).map_err(not_a_url)?.no_proxy(NoProxy::from_string(&exceptions)));
    }
    Ok(proxies)
}

/// An [`http_client`] that is built on first use, because loading the system's certificates would
/// dominate start-up. Clones share the client and its connections.
///
/// As an [`HttpClient`] it fails with [`ErrorKind::Connection`] if no connection was made, so that the
/// request was never sent, and with [`ErrorKind::Io`] if it may have been.
#[derive(Clone, Debug)]
pub struct LazyHttp {
    timeout: Duration,
    client: Arc<OnceLock<Client>>,
}

impl LazyHttp {
    /// A client whose requests end within `timeout`.
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, client: Arc::default() }
    }

    /// The client, built now if need be. A failure is not remembered.
    pub fn client(&self) -> Result<&Client, SetupError> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let built = http_client(self.timeout)?;
        Ok(self.client.get_or_init(|| built))
    }
}

#[async_trait]
impl HttpClient for LazyHttp {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let client = self.client().map_err(|error| azure_core::Error::new(ErrorKind::Other, error))?;
        client.execute_request(request).await
    }
}

/// A reply from a server that is not Azure Resource Manager.
pub(crate) struct Fetched {
    pub status: u16,
    pub content_length: Option<u64>,
    pub body: Vec<u8>,
    /// Whether the body went on past the limit.
    pub is_cut_short: bool,
}

/// Sends a request, and reads no more of its reply than `limit` bytes.
///
/// The URL may be a secret, so an error has only the innermost cause, which knows none.
pub(crate) async fn fetch(http: &dyn HttpClient, request: &Request, limit: u64) -> Result<Fetched, String> {
    let innermost = |error: azure_core::Error| {
        let words = chain(&error).last().map(ToString::to_string).unwrap_or_default();
        words.split(' ').filter(|word| !word.contains("://")).collect::<Vec<_>>().join(" ")
    };
    // The SDK's transport logs the URL's path at level `debug`.
    let reply = http.execute_request(request).with_subscriber(Dispatch::none()).await;
    let (status, headers, mut stream) = reply.map_err(innermost)?.deconstruct();
    let (mut body, limit) = (Vec::new(), usize::try_from(limit).unwrap_or(usize::MAX));
    while body.len() <= limit
        && let Some(chunk) = stream.try_next().await.map_err(innermost)?
    {
        body.extend_from_slice(&chunk);
    }
    let is_cut_short = body.len() > limit;
    body.truncate(limit);
    let content_length = headers.get_optional_str(&CONTENT_LENGTH).and_then(|length| length.parse().ok());
    Ok(Fetched { status: status.into(), content_length, body, is_cut_short })
}
