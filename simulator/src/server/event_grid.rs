//! Event Grid's subscription: where the events that Azure raises go.

use serde_json::Value;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::Services;
use crate::{Message, json, lock};

/// Where a [`Simulator`](crate::Simulator) sends the event of a
/// [`PublishVersion`](crate::Intervention::PublishVersion).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EventRoute {
    /// To each Event Grid function of a running [`Host`](crate::Host), with retries. Without one it is lost.
    #[default]
    Trigger,
    /// To this Service Bus queue, with the event's id as the `MessageId`.
    Queue(&'static str),
    /// Nowhere.
    Lost,
}

#[derive(Debug, Default)]
pub(super) struct EventGrid {
    pub route: EventRoute,
    functions: Vec<UnboundedSender<Value>>,
}

impl Services {
    /// The events that take [`EventRoute::Trigger`] from now on.
    pub fn subscribe(&self) -> UnboundedReceiver<Value> {
        let (sender, receiver) = unbounded_channel();
        lock(&self.event_grid).functions.push(sender);
        receiver
    }

    pub(super) fn route(&self, event: &Value) {
        let route = lock(&self.event_grid).route;
        match route {
            EventRoute::Trigger => {
                lock(&self.event_grid).functions.retain(|function| function.send(event.clone()).is_ok());
            }
            EventRoute::Queue(queue) => {
                let message = Message {
                    content_type: Some("application/json".into()),
                    ..Message::new(event.to_string()).with_id(json::text(event, "/id"))
                };
                if let Err(error) = self.with_broker(|broker, now| broker.send(now, queue, message)) {
                    tracing::warn!(%error, "an event could not be forwarded, and is lost");
                }
            }
            EventRoute::Lost => {}
        }
    }
}
