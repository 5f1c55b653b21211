//! Finds a receiver's next message in the history, and posts it.

use rollset_engine::{Permit, StoreError, after};
use rollset_spec::{MessageFormat, Receiver, TargetId, one_line};
use secrecy::ExposeSecret;
use serde_json::Value;
use url::Url;

use super::Notifier;
use super::message::Message;
use super::state::Delivery;
use crate::ports::HookRequest;
use crate::run::{Delivered, Event, HistoryRow, LONGEST_FAILURE, Sender, Source, items, target_of_any};
use crate::secrets::webhook_headers;

/// How many rows one attempt reads, in search of one to send.
const ROWS_AN_ATTEMPT: usize = 20;

/// Why a message was not taken. It holds no part of the URL, and nothing that the receiver said.
#[derive(derive_more::Display, derive_more::From)]
pub(crate) enum Undelivered {
    ForNow(String),
    /// Sending the same message again cannot help.
    #[from(skip)]
    ForGood(String),
}

impl Notifier {
    /// Sends one message at most, so that it is committed before the next is sent.
    pub(super) async fn send_next(
        &self,
        source: &TargetId,
        delivery: &Delivery,
        permit: Permit<'_>,
    ) -> Delivered {
        let Delivery { receiver, outbox, last, failing_since, .. } = delivery;
        let mut through = outbox.through;
        for row in (through + 1..=*last).take(ROWS_AN_ATTEMPT) {
            let (why, dropped_through) = match self.send_row(source, row, receiver.as_ref(), permit).await {
                Ok(true) => return Delivered { through: row, was_refused: false },
                Ok(false) => {
                    through = row;
                    continue;
                }
                Err(Undelivered::ForGood(why)) => (why, Some(row)),
                Err(Undelivered::ForNow(why)) => {
                    let gives_up_at = failing_since.map(|since| after(since, LONGEST_FAILURE));
                    let gives_up =
                        receiver.is_some() && gives_up_at.is_some_and(|at| at <= self.config.clock.now());
                    (why, gives_up.then_some(*last))
                }
            };
            let to = receiver.as_ref().map_or("ROLLSET_NOTIFY_URL".to_owned(), Receiver::to_string);
            if let Some(through) = dropped_through
                && self.record_loss(source, row, &format!("a notification for {to} is dropped: {why}")).await
            {
                return Delivered { through, was_refused: false };
            }
            tracing::warn!(
                "a notification for {to} was not taken, and will be tried again: {}",
                one_line(&why)
            );
            return Delivered { through, was_refused: true };
        }
        Delivered { through, was_refused: false }
    }

    /// Says whether the row had a message for the receiver.
    async fn send_row(
        &self,
        source: &TargetId,
        row: u64,
        receiver: Option<&Receiver>,
        permit: Permit<'_>,
    ) -> Result<bool, Undelivered> {
        let target = target_of_any(source);
        let item = match self.config.store.item(&target, &items::row_id(row)).await {
            Err(error @ StoreError::Corrupt { .. }) => return Err(Undelivered::ForGood(error.to_string())),
            item => item.map_err(|error| error.to_string())?,
        };
        // A row that is missing has expired.
        let Some(mut item) = item.filter(|item| !item[items::NOTIFICATION].is_null()) else {
            return Ok(false);
        };
        let status = item[items::NOTIFICATION].take();
        let Some(receiver) = receiver else {
            still_holds(permit)?;
            self.config.webhooks.notify(&status).await?;
            return Ok(true);
        };
        if !receiver.wants(status["run"]["state"].as_str().unwrap_or_default()) {
            return Ok(false);
        }
        let unreadable = |error: &dyn std::fmt::Display| Undelivered::ForGood(error.to_string());
        let record: HistoryRow = items::read(&target, item).map_err(|error| unreadable(&error))?;
        let message = Message::of_change(&record, status, self.config.dashboard_url.as_ref());
        let body = message.map_err(|error| unreadable(&error))?.body(receiver.format);
        self.post(receiver, &format!("{target} {row} {}", record.time), &body, Some(permit)).await?;
        Ok(true)
    }

    /// Sends a message that is about no run, and says why if it was not taken.
    pub async fn send_trial(&self, about: &TargetId, receiver: &Receiver) -> Result<(), String> {
        let now = self.config.clock.now();
        let body = Message::trial(about, now, self.config.dashboard_url.as_ref()).body(receiver.format);
        self.post(receiver, &format!("{about} trial {now}"), &body, None).await.map_err(|why| why.to_string())
    }

    async fn post(
        &self,
        receiver: &Receiver,
        identity: &str,
        body: &Value,
        permit: Option<Permit<'_>>,
    ) -> Result<(), Undelivered> {
        let config = &self.config;
        let open = async |secret| config.open(secret).await.map_err(|error| error.to_string());
        let url = Url::parse(open(&receiver.url).await?.expose_secret().trim()).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("its secret is not an http or https URL".to_owned())?;
        config.allowed.hook(&url).map_err(|forbidden| forbidden.to_string())?;
        let secret = match &receiver.secret {
            Some(secret) => Some(open(secret).await?),
            None => None,
        };
        let body = body.to_string();
        let headers = webhook_headers(identity, &body, secret.as_ref(), config.clock.now())?;
        permit.map_or(Ok(()), still_holds)?;
        let status = config.webhooks.call(&HookRequest { url, headers, body: Some(body) }).await?.status;
        let answer = format!("the answer was {status}");
        match (status, receiver.format) {
            (200..300, _) => Ok(()),
            // One's own server may be between two deployments, where a chat service means what it says.
            (410, _) | (400 | 403 | 404 | 413, MessageFormat::Slack | MessageFormat::Teams) => {
                Err(Undelivered::ForGood(answer))
            }
            _ => Err(answer.into()),
        }
    }

    /// Says whether the loss is on record. Nothing is dropped otherwise.
    async fn record_loss(&self, source: &TargetId, row: u64, detail: &str) -> bool {
        let (timer, now) = (Sender::anonymous(Source::Timer), self.config.clock.now());
        let record = HistoryRow::bare(Some(source.clone()), Event::Refused, timer, now);
        let record = HistoryRow { detail: Some(one_line(detail)), ..record };
        tracing::warn!("{}", one_line(detail));
        let (target, item) = record.refusal(&format!("{row} {detail}"));
        matches!(self.config.store.insert(&target, &item).await, Ok(()) | Err(StoreError::Conflict))
    }
}

/// A worker that has been frozen must not send an old message after a newer one.
fn still_holds(permit: Permit<'_>) -> Result<(), String> {
    if permit.holds() { Ok(()) } else { Err("the worker was too slow".to_owned()) }
}
