//! Parses Event Grid's events. Azure has no event for "an image was published", and editing an old version raises the
//! same event as creating one. So a write to any version only prompts a check of its gallery:
//! <https://github.com/MicrosoftDocs/azure-docs/blob/main/articles/event-grid/event-schema-resource-groups.md>

use std::collections::HashSet;

use rollset_spec::{CampaignId, Image};
use serde_json::Value;

/// The types of the events that a write raises, in lower case.
const WRITES: [&str; 2] = [
    "microsoft.resources.resourcewritesuccess",
    "microsoft.resourcenotifications.resources.createdorupdated",
];

/// The images that a body's events are about, or `None` if it is not made of events at all.
///
/// The body may be one event or a batch, in either schema, from a resource group or from Resource Notifications.
pub fn images_in_events(body: &Value) -> Option<Vec<CampaignId>> {
    let events = body.as_array().map_or(std::slice::from_ref(body), Vec::as_slice);
    let (mut images, mut seen) = (Vec::new(), HashSet::new());
    for event in events {
        // A request has a `type` too, so only `specversion` shows that the body is a CloudEvent.
        let kind = if event["specversion"].is_string() { &event["type"] } else { &event["eventType"] };
        let is_write = WRITES.contains(&kind.as_str()?.to_ascii_lowercase().as_str());
        let ids = [&event["subject"], &event["data"]["resourceUri"], &event["data"]["resourceInfo"]["id"]];
        let mut named = ids.into_iter().filter_map(|id| id.as_str()?.parse::<Image>().ok());
        if is_write && let Some(version) = named.find(|image| image.version().is_some()) {
            let image = CampaignId::from(&version);
            if seen.insert(image.key()) {
                images.push(image);
            }
        }
    }
    if events.is_empty() { None } else { Some(images) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const COMPUTE: &str = "/subscriptions/00000000-0000-0000-0000-000000000001/resourcegroups/IMAGES/providers/microsoft.compute";
    const WRITE: &str = "Microsoft.Resources.ResourceWriteSuccess";

    #[test]
    fn each_form_of_event_names_the_definition_once() {
        let definition = format!("{COMPUTE}/galleries/g/images/web");
        let version = format!("{definition}/VERSIONS/1.2.0");
        let events = [
            json!({ "eventType": WRITE, "subject": version }),
            json!({ "specversion": "1.0", "type": WRITE, "data": { "resourceUri": version.to_lowercase() } }),
            json!({ "eventType": "Microsoft.ResourceNotifications.Resources.CreatedOrUpdated", "data": { "resourceInfo": { "id": version } } }),
        ];
        for body in events.iter().chain([&json!(events)]) {
            assert_eq!(images_in_events(body), Some(vec![definition.parse().unwrap()]), "{body}");
        }
    }

    #[test]
    fn other_events_name_nothing_and_requests_are_not_events() {
        let version = format!("{COMPUTE}/galleries/g/images/web/versions/1.2.0");
        for event in [
            json!({ "eventType": WRITE, "subject": format!("{COMPUTE}/virtualMachineScaleSets/web") }),
            json!({ "eventType": WRITE, "subject": format!("{COMPUTE}/galleries/g/images/web") }),
            json!({ "eventType": "Microsoft.Resources.ResourceWriteFailure", "subject": version }),
            json!({ "eventType": "Microsoft.Resources.ResourceDeleteSuccess", "subject": version }),
        ] {
            assert_eq!(images_in_events(&event), Some(vec![]), "{event}");
        }
        for body in [json!({ "type": "azurerm_linux_virtual_machine_scale_set" }), json!([]), json!("text")] {
            assert_eq!(images_in_events(&body), None, "{body}");
        }
    }
}
