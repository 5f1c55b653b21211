//! Service Bus over REST: sending, and receiving dead letters.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, post};
use jiff::Timestamp;
use jiff::fmt::rfc2822;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Services, Shared, header_text};
use crate::identity::Denied;
use crate::{Audience, LockToken, Message, SendError, time};

/// Headers that belong to HTTP or to the broker. Every other becomes an application property.
const RESERVED: &[&str] = &[
    "accept",
    "accept-charset",
    "accept-encoding",
    "accept-language",
    "authorization",
    "brokerproperties",
    "cache-control",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "date",
    "expect",
    "host",
    "te",
    "transfer-encoding",
    "user-agent",
];

pub(super) fn routes() -> Router<Arc<Services>> {
    // The broker has its own limit, and its own status for a message past it.
    Router::new()
        .route("/{name}/messages", post(send).layer(DefaultBodyLimit::disable()))
        .route("/{name}/$DeadLetterQueue/messages/head", post(lock_dead_letter))
        .route("/{name}/$DeadLetterQueue/messages/{message}/{lock}", delete(complete))
}

/// Answers at once, where Azure would wait for `timeout`.
async fn lock_dead_letter(
    State(services): Shared,
    Path(queue): Path<String>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    services.authorize(Audience::ServiceBus, &headers)?;
    let delivery =
        services.with_broker_quietly(|broker, now| broker.receive(now, &format!("{queue}/$deadletterqueue")));
    let Some(delivery) = delivery else { return Ok(StatusCode::NO_CONTENT.into_response()) };
    let properties = serde_json::json!({
        "MessageId": delivery.message.id,
        "DeliveryCount": delivery.delivery_count,
        "SequenceNumber": delivery.sequence_number,
        "EnqueuedTimeUtc": time::http_date(delivery.enqueued_at),
        "LockToken": uuid::Uuid::from_u64_pair(0, delivery.lock.0).to_string(),
    });
    let headers = [("brokerproperties", properties.to_string())];
    Ok((StatusCode::CREATED, headers, delivery.message.body).into_response())
}

async fn complete(
    State(services): Shared,
    Path((_, _, lock)): Path<(String, String, String)>,
    headers: HeaderMap,
) -> Result<(), Refusal> {
    services.authorize(Audience::ServiceBus, &headers)?;
    let lock = uuid::Uuid::parse_str(&lock).map_err(|_| Refusal::bad("The lock token is not a GUID."))?;
    let completed =
        services.with_broker_quietly(|broker, now| broker.complete(now, LockToken(lock.as_u64_pair().1)));
    completed.map_err(|lost| Refusal(StatusCode::NOT_FOUND, lost.to_string()))
}

/// As in Azure, a misspelt name is ignored.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct BrokerProperties {
    message_id: Option<String>,
    correlation_id: Option<String>,
    label: Option<String>,
    session_id: Option<String>,
    partition_key: Option<String>,
    scheduled_enqueue_time_utc: Option<String>,
}

struct Refusal(StatusCode, String);

impl Refusal {
    fn bad(detail: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, detail.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(status, detail) = self;
        let detail = detail.replace('&', "&amp;").replace('<', "&lt;");
        let body = format!("<Error><Code>{}</Code><Detail>{detail}</Detail></Error>", status.as_u16());
        (status, [("content-type", "application/xml; charset=utf-8")], body).into_response()
    }
}

impl From<Denied> for Refusal {
    fn from(denied: Denied) -> Self {
        Self(StatusCode::UNAUTHORIZED, denied.to_string())
    }
}

impl From<SendError> for Refusal {
    fn from(error: SendError) -> Self {
        let status = match error {
            SendError::NoSuchQueue(_) => StatusCode::GONE,
            SendError::TooLarge(_) => StatusCode::FORBIDDEN,
            SendError::BadId => StatusCode::BAD_REQUEST,
        };
        Self(status, error.to_string())
    }
}

async fn send(
    State(services): Shared,
    Path(queue): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<StatusCode, Refusal> {
    services.authorize(Audience::ServiceBus, &headers)?;
    let broker: BrokerProperties = match headers.get("brokerproperties") {
        Some(json) => serde_json::from_slice(json.as_bytes())
            .map_err(|error| Refusal::bad(format!("BrokerProperties is not valid: {error}")))?,
        None => BrokerProperties::default(),
    };
    if broker.session_id.zip(broker.partition_key).is_some_and(|(session, partition)| session != partition) {
        return Err(Refusal::bad("SessionId and PartitionKey must be equal."));
    }
    let message = Message {
        id: broker.message_id,
        body: body.into(),
        content_type: header_text(&headers, "content-type").map(str::to_owned),
        correlation_id: broker.correlation_id,
        label: broker.label,
        scheduled_for: broker.scheduled_enqueue_time_utc.as_deref().map(parse_date).transpose()?,
        properties: application_properties(&headers)?,
    };
    services.with_broker(|broker, now| broker.send(now, &queue, message))?;
    Ok(StatusCode::CREATED)
}

/// Accepts the documented form alone, so neither `+0000` nor ISO 8601.
fn parse_date(text: &str) -> Result<Timestamp, Refusal> {
    match rfc2822::DateTimeParser::new().parse_timestamp(text) {
        Ok(date) if time::http_date(date) == text => Ok(date),
        _ => Err(Refusal::bad(format!("'{text}' is not a date such as 'Sun, 01 Mar 2026 08:00:00 GMT'."))),
    }
}

fn application_properties(headers: &HeaderMap) -> Result<Map<String, Value>, Refusal> {
    let mut properties = Map::new();
    for (name, value) in headers {
        if RESERVED.contains(&name.as_str()) || name.as_str().starts_with("x-ms-") {
            continue;
        }
        let value: Value = serde_json::from_slice(value.as_bytes()).unwrap_or_default();
        if !(value.is_string() || value.is_number() || value.is_boolean()) {
            let problem = format!("The property '{name}' is not a quoted string, a number or a boolean.");
            return Err(Refusal::bad(problem));
        }
        properties.insert(name.to_string(), value);
    }
    Ok(properties)
}
