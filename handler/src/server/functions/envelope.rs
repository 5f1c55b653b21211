//! What the Functions host posts for a Service Bus or Event Grid trigger.
//!
//! The host's code, its documentation and a third party's fixtures disagree on how many times a body is
//! quoted, so every form that any of them shows is read.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::Deserialize;
use serde_json::{Map, Value};

/// The host adds two layers of quoting at most, and a sender's library may add one.
const MAX_LAYERS: usize = 3;

/// The names that the function.json files give their triggers.
const BINDINGS: [&str; 2] = ["message", "event"];

/// The metadata keys that are read for each message.
const METADATA_KEYS: [&str; 5] =
    ["MessageId", "EnqueuedTimeUtc", "EnqueuedTime", "SequenceNumber", "DeliveryCount"];

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Invocation {
    #[serde(default)]
    data: Map<String, Value>,
    #[serde(default)]
    metadata: Option<Map<String, Value>>,
}

#[derive(Debug, PartialEq)]
pub struct Message {
    pub body: Vec<u8>,
    pub id: Option<String>,
    pub enqueued_at: Option<Timestamp>,
    pub sequence: Option<u64>,
    pub is_redelivery: bool,
}

impl Invocation {
    /// One message, or several under `cardinality: many`. An empty body is left out by the host.
    pub fn messages(&self) -> Vec<Message> {
        let bound = BINDINGS.iter().find_map(|name| self.data.get(*name));
        let data = bound.or(self.data.values().next()).unwrap_or(&Value::Null);
        let Some(bodies) = batch(data) else {
            return vec![message(data, METADATA_KEYS.map(|key| self.metadata(key)))];
        };
        // Each list is parsed once, or reading a batch would take quadratic time.
        let lists = METADATA_KEYS.map(|key| self.metadata(&format!("{key}Array")).cloned().map(unquote));
        let one = |(index, body)| message(body, lists.each_ref().map(|list| list.as_ref()?.get(index)));
        bodies.iter().enumerate().map(one).collect()
    }

    fn metadata(&self, key: &str) -> Option<&Value> {
        let (_, value) = self.metadata.as_ref()?.iter().find(|(name, _)| name.eq_ignore_ascii_case(key))?;
        Some(value)
    }
}

/// The bodies of a batch, which is an array of strings. A list of requests is an array too, but of objects.
fn batch(data: &Value) -> Option<Vec<Value>> {
    match unquote(data.clone()) {
        Value::Array(bodies) if !bodies.is_empty() && bodies.iter().all(Value::is_string) => Some(bodies),
        _ => None,
    }
}

fn message(data: &Value, metadata: [Option<&Value>; METADATA_KEYS.len()]) -> Message {
    let [id, enqueued_utc, enqueued, sequence, deliveries] = metadata.map(|value| match value? {
        Value::String(text) => Some(serde_json::from_str::<String>(text).unwrap_or_else(|_| text.clone())),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    });
    let number = |text: Option<String>| text?.parse::<u64>().ok();
    Message {
        body: body(data),
        id: id.filter(|id| !id.is_empty()),
        enqueued_at: enqueued_utc.or(enqueued).and_then(|time| timestamp(&time)),
        sequence: number(sequence),
        is_redelivery: number(deliveries).is_some_and(|count| count > 1),
    }
}

fn body(data: &Value) -> Vec<u8> {
    unquoted(match data {
        Value::Null => Vec::new(),
        // A request always holds a colon, so as text it is never base64.
        Value::String(text) => BASE64_STANDARD.decode(text).unwrap_or_else(|_| text.clone().into_bytes()),
        other => other.to_string().into_bytes(),
    })
}

/// A body without the layers of JSON quoting that it has gained on its way.
pub fn unquoted(mut bytes: Vec<u8>) -> Vec<u8> {
    for _ in 0..MAX_LAYERS {
        let Ok(inner) = serde_json::from_slice::<String>(&bytes) else { break };
        bytes = inner.into_bytes();
    }
    bytes
}

/// The host sends anything but an object as a string that holds its JSON.
fn unquote(value: Value) -> Value {
    value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or(value)
}

/// `EnqueuedTimeUtc` has no zone, though it is in UTC.
fn timestamp(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const BODY: &str = r#"{"a":1}"#;

    fn read(data: &Value, metadata: &Value) -> Vec<Message> {
        serde_json::from_value::<Invocation>(json!({ "Data": { "message": data }, "Metadata": metadata }))
            .unwrap()
            .messages()
    }

    fn quoted(text: &str) -> String {
        json!(text).to_string()
    }

    #[test]
    fn every_encoding_of_a_body_gives_the_same_bytes() {
        for data in [
            json!({ "a": 1 }),
            json!(BODY),
            json!(quoted(BODY)),
            json!(quoted(&quoted(BODY))),
            json!(BASE64_STANDARD.encode(BODY)),
            json!(BASE64_STANDARD.encode(quoted(BODY))),
            json!(json!([BODY]).to_string()),
        ] {
            let bodies: Vec<_> = read(&data, &Value::Null).into_iter().map(|message| message.body).collect();
            assert_eq!(bodies, [BODY.as_bytes()], "{data}");
        }
    }

    #[test]
    fn yaml_and_lists_of_requests_are_left_whole() {
        for body in ["a: 1\n", r#"[{"a":1},{"a":2}]"#] {
            assert_eq!(read(&json!(quoted(body)), &json!({}))[0].body, body.as_bytes());
            assert_eq!(read(&json!(body), &json!({}))[0].body, body.as_bytes());
        }
    }

    #[test]
    fn metadata_loses_its_inner_quotes_and_gains_a_zone() {
        let metadata = json!({
            "MessageId": "\"007\"", "DeliveryCount": "2", "SequenceNumber": "9007199254740993",
            "EnqueuedTimeUtc": "2026-03-01T08:00:00",
        });
        let expected = Message {
            body: BODY.into(),
            id: Some("007".to_owned()),
            enqueued_at: "2026-03-01T08:00:00Z".parse().ok(),
            sequence: Some(9_007_199_254_740_993),
            is_redelivery: true,
        };
        assert_eq!(read(&json!(BODY), &metadata), [expected]);
    }

    #[test]
    fn each_message_of_a_batch_has_its_own_metadata() {
        let metadata = json!({ "MessageIdArray": r#"["a","b"]"#, "DeliveryCountArray": "[1,3]" });
        let messages = read(&json!(json!([BODY, BODY]).to_string()), &metadata);
        let metadata: Vec<_> =
            messages.iter().map(|message| (message.id.as_deref(), message.is_redelivery)).collect();
        assert_eq!(metadata, [(Some("a"), false), (Some("b"), true)]);
    }

    /// With quadratic reading, this test would take hours.
    #[test]
    fn a_huge_batch_is_read_whole() {
        let ids: Vec<_> = (0..100_000).map(|id| id.to_string()).collect();
        let messages =
            read(&json!(vec![""; ids.len()]), &json!({ "MessageIdArray": json!(ids).to_string() }));
        assert!(messages.into_iter().map(|message| message.id.unwrap()).eq(ids));
    }
}
