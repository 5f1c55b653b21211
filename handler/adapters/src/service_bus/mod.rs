//! Sends messages to Service Bus. The Functions host receives them, and its output binding cannot set a message id
//! or a delay: <https://github.com/Azure/azure-sdk-for-net/issues/21884>

mod dead_letters;

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use azure_core::error::ErrorKind;
use azure_core::http::{Method, Request, StatusCode};
use azure_core::time::OffsetDateTime;
use azure_core_legacy as legacy;
use azure_messaging_servicebus::service_bus::{QueueClient, SendMessageOptions, SettableBrokerProperties};
use jiff::Timestamp;
use rollset_engine::{Queue, QueueError, WakeUp};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

pub use self::dead_letters::DeadLetter;
use crate::error::{explain, is_transient};
use crate::{Endpoint, LazyHttp, Tokens};

const SCOPE: &str = "https://servicebus.azure.net/.default";
const STEPS: &str = "steps";
const DEPLOYMENTS: &str = "deployments";
const TIMEOUT: Duration = Duration::from_secs(15);

/// The Standard tier's limit. It is checked here because Service Bus answers 403 both to a longer message and when
/// the queue is full: <https://learn.microsoft.com/en-us/rest/api/servicebus/send-message-to-queue>
const MAX_BODY_BYTES: usize = 256 * 1024;
/// The broker's limit, in UTF-16 units as .NET counts characters.
const MAX_ID_LENGTH: usize = 128;

/// A Service Bus namespace with the queues `deployments` and `steps`.
#[derive(Clone, Debug)]
pub struct ServiceBus {
    transport: Arc<EntraTransport>,
}

impl ServiceBus {
    /// A sender to the namespace at `endpoint`, such as `https://NAME.servicebus.windows.net`.
    pub fn new(endpoint: Endpoint, tokens: Tokens) -> Self {
        Self { transport: Arc::new(EntraTransport { endpoint, tokens, http: LazyHttp::new(TIMEOUT) }) }
    }

    /// Sends a request to `deployments`. After [`QueueError::Unavailable`], send it again with the same id.
    pub async fn submit(&self, message_id: &str, body: &SecretString) -> Result<(), QueueError> {
        self.send(DEPLOYMENTS, message_id, body.expose_secret(), None).await
    }

    async fn send(
        &self,
        queue: &str,
        id: &str,
        body: &str,
        not_before: Option<OffsetDateTime>,
    ) -> Result<(), QueueError> {
        let id_length = id.encode_utf16().count();
        let size = body.len();
        if !(1..=MAX_ID_LENGTH).contains(&id_length) {
            let reason =
                format!("the message id has {id_length} characters, and must have 1 to {MAX_ID_LENGTH}");
            return Err(QueueError::Refused(reason));
        }
        if size > MAX_BODY_BYTES {
            let reason = format!("the message body has {size} bytes, and the limit is 256 KB");
            return Err(QueueError::Refused(reason));
        }
        let options = SendMessageOptions {
            content_type: Some("application/json".to_owned()),
            broker_properties: Some(SettableBrokerProperties {
                message_id: Some(id.to_owned()),
                scheduled_enqueue_time_utc: not_before,
                ..Default::default()
            }),
            custom_properties: None,
        };
        let sent = async {
            // The transport replaces the host and the signature that the SDK builds from these placeholders.
            let client = QueueClient::new(self.transport.clone(), "unused", queue, "unused", "unused")?;
            client.send_message(body, Some(options)).await
        };
        sent.await.map_err(|error| self.classify(queue, &error))
    }

    fn classify(&self, queue: &str, error: &legacy::Error) -> QueueError {
        let cause = error.downcast_ref::<azure_core::Error>();
        let reason = match cause.and_then(azure_core::Error::http_status).map(u16::from) {
            Some(401) => "401: the identity needs the role Azure Service Bus Data Sender, \
                          which can take five minutes to work once assigned"
                .to_owned(),
            Some(403) => "403: the queue is full, or the message is too large".to_owned(),
            Some(status @ (404 | 410)) => format!("{status}: there is no such queue; create it"),
            _ => explain(error),
        };
        let message = format!("sending to {}{queue}: {reason}", self.transport.endpoint);
        let may_clear = cause.is_some_and(|cause| is_transient(cause));
        if may_clear { QueueError::Unavailable(message) } else { QueueError::Refused(message) }
    }
}

#[async_trait]
impl Queue for ServiceBus {
    async fn schedule(&self, wake_up: &WakeUp) -> Result<(), QueueError> {
        let unwritable = |error: &dyn std::error::Error| QueueError::Refused(format!("a wake-up: {error}"));
        let body = serde_json::to_string(wake_up).map_err(|error| unwritable(&error))?;
        // The broker takes whole seconds, and rounding down would deliver the wake-up before it is due.
        let second = wake_up.at.as_second() + i64::from(wake_up.at.subsec_nanosecond() > 0);
        let not_before = (wake_up.at > Timestamp::now()).then(|| OffsetDateTime::from_unix_timestamp(second));
        self.send(STEPS, &wake_up.id, &body, not_before.transpose().map_err(|error| unwritable(&error))?)
            .await
    }
}

/// Carries the requests of `azure_messaging_servicebus`, which knows only shared keys and public Azure,
/// to any endpoint and with an Entra token.
#[derive(Debug)]
struct EntraTransport {
    endpoint: Endpoint,
    tokens: Tokens,
    http: LazyHttp,
}

impl EntraTransport {
    async fn post(&self, original: &legacy::Request) -> azure_core::Result<()> {
        let legacy::Body::Bytes(body) = original.body() else {
            return Err(azure_core::Error::with_message(ErrorKind::Other, "a message cannot be a stream"));
        };
        let url = self.endpoint.url().join(original.url().path().trim_start_matches('/'))?;
        let mut request = Request::new(url, Method::Post);
        request.set_body(body.clone());
        for (name, value) in original.headers().iter() {
            let value = match name.as_str() {
                "authorization" => continue,
                "brokerproperties" => fix_properties(value.as_str())?,
                _ => value.as_str().to_owned(),
            };
            request.insert_header(name.as_str().to_owned(), value);
        }
        match self.tokens.send(&self.http, SCOPE, request).await?.status() {
            StatusCode::Created => Ok(()),
            status => Err(unexpected(status)),
        }
    }
}

/// The reply's body is left unread, since it might quote the message.
fn unexpected(status: StatusCode) -> azure_core::Error {
    let kind = ErrorKind::HttpResponse { status, error_code: None, raw_response: None };
    azure_core::Error::with_message(kind, format!("the reply had status {status}"))
}

#[async_trait]
impl legacy::HttpClient for EntraTransport {
    async fn execute_request(&self, request: &legacy::Request) -> legacy::Result<legacy::Response> {
        let sent = self.post(request).await;
        sent.map_err(|error| legacy::Error::new(legacy::error::ErrorKind::Other, error))?;
        let body = Box::pin(futures::stream::empty());
        Ok(legacy::Response::new(legacy::StatusCode::Created, legacy::headers::Headers::new(), body))
    }
}

/// Rewrites the SDK's `BrokerProperties` header as Service Bus documents it: the date ends in `GMT` and not
/// `+0000`, and all is printable ASCII:
/// <https://github.com/MicrosoftDocs/azure-docs/blob/3e7d329190/articles/service-bus-messaging/service-bus-rest-message-properties.md>
fn fix_properties(header: &str) -> serde_json::Result<String> {
    let mut properties: Value = serde_json::from_str(header)?;
    if let Some(Value::String(date)) = properties.get_mut("ScheduledEnqueueTimeUtc") {
        *date = date.replace("+0000", "GMT");
    }
    let mut ascii = String::new();
    for unit in properties.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => ascii.push(byte.into()),
            _ => _ = write!(ascii, "\\u{unit:04x}"),
        }
    }
    Ok(ascii)
}
