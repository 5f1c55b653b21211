//! The events that Event Grid sends when a resource is written.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::identity::TENANT;
use crate::random::Random;

/// The envelope that an event subscription asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventSchema {
    /// Event Grid's own, with `eventType`, `eventTime` and `topic`.
    EventGrid,
    /// `CloudEvents` 1.0, with `type`, `time` and `source`.
    CloudEvents,
}

/// The system topic that an event comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventSource {
    /// A resource group's topic, which says who wrote which id.
    ResourceWrite,
    /// Azure Resource Notifications, which describes the resource in `data.resourceInfo`.
    ResourceNotifications,
}

/// The event for a successful write of `resource_id`. The same arguments give the same event.
///
/// Azure keeps to no one case, so the id comes back in two spellings, neither of them the usual one.
pub fn write_event(resource_id: &str, schema: EventSchema, source: EventSource, time: Timestamp) -> Value {
    let identity = format!("{resource_id} {source:?} {time}");
    let mix = |hash: u64, byte: u8| hash.wrapping_mul(0x0100_0000_01b3).wrapping_add(byte.into());
    let mut random = Random::new(identity.bytes().fold(0, mix));
    let id = ResourceId(resource_id.split('/').collect());
    let time = format!("{time:.7}");
    let (kind, topic, data_version, data) = match source {
        EventSource::ResourceWrite => {
            let data = write_data(&id, &random.uuid());
            ("Microsoft.Resources.ResourceWriteSuccess", id.prefix(5), "2", data)
        }
        EventSource::ResourceNotifications => {
            let data = notification_data(&id, &time);
            ("Microsoft.ResourceNotifications.Resources.CreatedOrUpdated", id.prefix(3), "1", data)
        }
    };
    let mut event = match schema {
        EventSchema::EventGrid => json!({
            "eventType": kind,
            "eventTime": time,
            "topic": topic,
            "dataVersion": data_version,
            "metadataVersion": "1",
        }),
        EventSchema::CloudEvents => {
            json!({ "type": kind, "time": time, "source": topic, "specversion": "1.0" })
        }
    };
    event["id"] = random.uuid().into();
    event["subject"] = id.mixed_case().into();
    event["data"] = data;
    event
}

fn write_data(id: &ResourceId<'_>, correlation: &str) -> Value {
    let kind = id.kind();
    let operation = format!("{kind}/write");
    json!({
        "authorization": { "scope": id.mixed_case(), "action": operation, "evidence": { "role": "Contributor" } },
        "claims": { "name": "Build pipeline", "ipaddr": "192.0.2.1" },
        "correlationId": correlation,
        "resourceProvider": kind.split('/').next(),
        "resourceUri": id.lower_case(),
        "operationName": operation,
        "status": "Succeeded",
        "subscriptionId": id.0.get(2),
        "tenantId": TENANT,
    })
}

fn notification_data(id: &ResourceId<'_>, time: &str) -> Value {
    json!({
        "resourceInfo": {
            "id": id.lower_case(),
            "name": id.0.last(),
            "type": id.kind(),
            "tags": {},
            "properties": { "provisioningState": "Succeeded" },
        },
        "apiVersion": "2024-03-03",
        "operationalInfo": { "resourceEventTime": time },
    })
}

/// An ARM id's segments, of which the first is empty.
struct ResourceId<'a>(Vec<&'a str>);

impl ResourceId<'_> {
    fn prefix(&self, segments: usize) -> String {
        self.0[..segments.min(self.0.len())].join("/")
    }

    fn lower_case(&self) -> String {
        self.0.join("/").to_lowercase()
    }

    /// With `resourcegroups` in lower case, and the group's name in upper.
    fn mixed_case(&self) -> String {
        let mut segments: Vec<_> = self.0.iter().map(|segment| (*segment).to_owned()).collect();
        if let [_, _, _, label, group, ..] = segments.as_mut_slice()
            && label.eq_ignore_ascii_case("resourceGroups")
        {
            (*label, *group) = (label.to_lowercase(), group.to_uppercase());
        }
        segments.join("/")
    }

    /// Such as `Microsoft.Compute/galleries/images/versions`.
    fn kind(&self) -> String {
        let mut kind = vec!["Microsoft.Resources"];
        for pair in self.0.get(1..).unwrap_or_default().chunks(2) {
            match *pair {
                [label, namespace] if label.eq_ignore_ascii_case("providers") => kind = vec![namespace],
                _ => kind.extend(pair.first()),
            }
        }
        kind.join("/")
    }
}
