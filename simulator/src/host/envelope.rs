//! The JSON that the host posts to a custom handler.

use axum::http::HeaderValue;
use axum::http::request::Parts;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::app::{DataType, Function, QueueTrigger};
use crate::{Delivery, time};

/// The host writes a scalar as JSON text and sends that text as a string, so a string gains quotes.
fn scalar(value: impl Into<Value>) -> Value {
    value.into().to_string().into()
}

fn envelope(function: &Function, data: Value, mut metadata: Map<String, Value>) -> Value {
    metadata.retain(|key, value| !value.is_null() && !key.to_lowercase().ends_with("trigger"));
    let now = format!("{:.6}", Timestamp::now());
    let sys = json!({ "MethodName": function.name, "UtcNow": now, "RandGuid": Uuid::new_v4().to_string() });
    metadata.insert("sys".into(), sys);
    let mut envelope = json!({ "Metadata": metadata });
    envelope["Data"][&function.binding] = data;
    envelope
}

pub(super) fn message(function: &Function, queue: &QueueTrigger, delivery: &Delivery) -> Value {
    let Delivery { message, enqueued_at, .. } = delivery;
    let text = |value: &Option<String>| value.as_deref().map_or(Value::Null, scalar);
    let client =
        json!({ "FullyQualifiedNamespace": "simulator.localhost", "IsClosed": false, "TransportType": 0 });
    let entries = [
        ("MessageId", text(&message.id)),
        ("ContentType", text(&message.content_type)),
        ("CorrelationId", text(&message.correlation_id)),
        ("Subject", text(&message.label)),
        ("Label", text(&message.label)),
        ("DeadLetterSource", queue.name.split_once('/').map_or(Value::Null, |(source, _)| scalar(source))),
        ("LockToken", scalar(Uuid::from_u64_pair(0, delivery.lock.0).to_string())),
        ("DeliveryCount", scalar(delivery.delivery_count)),
        ("SequenceNumber", scalar(delivery.sequence_number)),
        ("EnqueuedTimeUtc", time::zoneless(*enqueued_at).into()),
        ("EnqueuedTime", time::whole_seconds(*enqueued_at).into()),
        // .NET's last moment, as for a queue whose messages never expire.
        ("ExpiresAtUtc", "9999-12-31T23:59:59".into()),
        ("ExpiresAt", "9999-12-31T23:59:59+00:00".into()),
        ("ApplicationProperties", message.properties.clone().into()),
        ("UserProperties", message.properties.clone().into()),
        ("Client", client),
    ];
    let opaque = ["MessageReceiver", "MessageSession", "MessageActions", "SessionActions", "ReceiveActions"];
    let entries = entries.into_iter().chain(opaque.map(|name| (name, json!({}))));
    let mut metadata = entries.map(|(name, value)| (name.to_owned(), value)).collect();
    let data = match queue.data_type {
        DataType::Binary => BASE64_STANDARD.encode(&message.body).into(),
        DataType::String => {
            leak_body(&message.body, &mut metadata);
            scalar(String::from_utf8_lossy(&message.body))
        }
    };
    envelope(function, data, metadata)
}

/// The members of a text body overwrite the broker's metadata of the same name, in any case.
fn leak_body(body: &[u8], metadata: &mut Map<String, Value>) {
    for (name, member) in serde_json::from_slice::<Map<_, _>>(body).unwrap_or_default() {
        let value = match member {
            Value::Null | Value::Array(_) => continue,
            Value::Object(_) => member,
            Value::String(text) => scalar(text),
            other => scalar(other.to_string()),
        };
        let taken = metadata.keys().find(|key| key.eq_ignore_ascii_case(&name)).cloned();
        metadata.insert(taken.unwrap_or(name), value);
    }
}

/// A timer's tick. The first has no `ScheduleStatus`.
pub(super) fn tick(function: &Function, last: Option<Timestamp>, due: Timestamp) -> Value {
    let status = last.map(time::whole_seconds);
    let status =
        status.map(|last| json!({ "Last": last, "Next": time::whole_seconds(due), "LastUpdated": last }));
    let timer = json!({ "Schedule": { "AdjustForDST": true }, "ScheduleStatus": status, "IsPastDue": false });
    envelope(function, timer, Map::new())
}

pub(super) fn event(function: &Function, event: &Value) -> Value {
    envelope(function, event.clone(), Map::from_iter([("data".to_owned(), event["data"].clone())]))
}

/// An HTTP request, which unlike the other triggers' data is not quoted again.
pub(super) fn http(function: &Function, head: &Parts, body: &[u8]) -> Value {
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    let header = |name| head.headers.get(name).map(text).unwrap_or_default();
    let values = |name| head.headers.get_all(name).iter().map(text).collect::<Value>();
    let headers: Value = head.headers.keys().map(|name| (name.as_str(), values(name))).collect();
    let query: Value = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).collect();
    let mut request = json!({
        "Url": format!("http://{}{}", header("host"), head.uri.path_and_query().map_or("/", |path| path.as_str())),
        "Method": head.method.as_str(),
        "Query": query,
        "Headers": headers,
        "Params": {},
        "Identities": [],
    });
    // The host goes by the stated length, and so loses a chunked body.
    if head.headers.contains_key("content-length") && !body.is_empty() {
        let kind = header("content-type").to_lowercase();
        let is_binary = kind.starts_with("application/octet-stream") || kind.contains("multipart/");
        let body =
            if is_binary { BASE64_STANDARD.encode(body).into() } else { String::from_utf8_lossy(body) };
        request["Body"] = body.into();
    }
    let metadata = Map::from_iter([("Query".to_owned(), query), ("Headers".to_owned(), headers)]);
    envelope(function, request, metadata)
}
