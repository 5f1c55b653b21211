//! Receives the requests that Service Bus has dead-lettered.
//!
//! Service Bus redelivers a failed message at once, so an outage of the store uses up its deliveries in minutes
//! (<https://github.com/Azure/azure-service-bus/issues/454>). This module calls the REST API directly, because the
//! SDK's receive treats a 401 as success.

use azure_core::http::headers::HeaderName;
use azure_core::http::{AsyncRawResponse, Method, Request, StatusCode};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use rollset_engine::QueueError;
use serde::Deserialize;

use super::{DEPLOYMENTS, SCOPE, ServiceBus, unexpected};
use crate::error::{explain, is_transient};

/// A message from the dead-letter queue of `deployments`, locked until it is settled or its lock runs out.
pub struct DeadLetter {
    /// The message's body.
    pub body: Vec<u8>,
    /// The message's id.
    pub id: Option<String>,
    /// When the message was first enqueued.
    pub enqueued_at: Option<Timestamp>,
    /// The message's sequence number in the queue that it was sent to.
    pub sequence: u64,
    lock: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct BrokerProperties {
    message_id: Option<String>,
    enqueued_time_utc: Option<String>,
    sequence_number: u64,
    lock_token: String,
}

impl ServiceBus {
    /// Locks the oldest dead letter, if there is one.
    pub async fn dead_letter(&self) -> Result<Option<DeadLetter>, QueueError> {
        let receive = async {
            let (status, headers, body) = self.on_dead_letters(Method::Post, &["head"]).await?.deconstruct();
            if status == StatusCode::NoContent {
                return Ok(None);
            }
            let properties: BrokerProperties =
                serde_json::from_str(headers.get_str(&HeaderName::from_static("brokerproperties"))?)?;
            let parse_time = |time| DateTimeParser::new().parse_timestamp(time).ok();
            Ok(Some(DeadLetter {
                body: body.collect().await?.into(),
                id: properties.message_id,
                enqueued_at: properties.enqueued_time_utc.and_then(parse_time),
                sequence: properties.sequence_number,
                lock: properties.lock_token,
            }))
        };
        receive.await.map_err(|error| failure(&error))
    }

    /// Removes a dead letter for good.
    pub async fn settle(&self, letter: &DeadLetter) -> Result<(), QueueError> {
        let settled =
            self.on_dead_letters(Method::Delete, &[&letter.sequence.to_string(), &letter.lock]).await;
        settled.map(drop).map_err(|error| failure(&error))
    }

    async fn on_dead_letters(&self, method: Method, rest: &[&str]) -> azure_core::Result<AsyncRawResponse> {
        let transport = &self.transport;
        let mut url = transport.endpoint.url().clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend([DEPLOYMENTS, "$DeadLetterQueue", "messages"]).extend(rest);
        }
        // By default the broker waits a minute for a message to come.
        url.set_query(Some("timeout=1"));
        let mut request = Request::new(url, method);
        request.insert_header("content-length", "0");
        let response = transport.tokens.send(&transport.http, SCOPE, request).await?;
        if response.status().is_success() { Ok(response) } else { Err(unexpected(response.status())) }
    }
}

fn failure(error: &azure_core::Error) -> QueueError {
    let message = format!(
        "receiving the dead letters of {DEPLOYMENTS}, which needs the role Azure Service Bus Data Receiver: {}",
        explain(error)
    );
    if is_transient(error) { QueueError::Unavailable(message) } else { QueueError::Refused(message) }
}
