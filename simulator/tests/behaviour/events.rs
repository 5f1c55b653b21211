//! Write events, and where they go without a Functions host.

use jiff::Timestamp;
use rollset_simulator::{EventRoute, EventSchema, EventSource, Settings, Simulator, write_event};
use serde_json::Value;

use crate::gallery::{IMAGE, publication};
use crate::support::{Rig, SET};

#[test]
fn an_event_names_its_resource_in_unusual_case_in_either_schema() {
    let event = |schema, source| write_event(SET, schema, source, Timestamp::UNIX_EPOCH);
    let write = event(EventSchema::EventGrid, EventSource::ResourceWrite);
    assert_eq!(write["eventType"], "Microsoft.Resources.ResourceWriteSuccess");
    assert_eq!(write["data"]["operationName"], "Microsoft.Compute/virtualMachineScaleSets/write");
    assert_eq!(write, event(EventSchema::EventGrid, EventSource::ResourceWrite));

    let notice = event(EventSchema::CloudEvents, EventSource::ResourceNotifications);
    assert_eq!(notice["type"], "Microsoft.ResourceNotifications.Resources.CreatedOrUpdated");
    assert_eq!(notice["source"], "/subscriptions/s1");
    assert_ne!(notice["id"], write["id"]);
    for id in [&write["subject"], &write["data"]["resourceUri"], &notice["data"]["resourceInfo"]["id"]] {
        assert!(id != SET && id.as_str().unwrap().eq_ignore_ascii_case(SET), "{id}");
    }
}

#[test]
fn each_publication_raises_an_event_of_its_own_and_a_seed_repeats_them() {
    let [events, again] = [(); 2].map(|()| {
        let mut rig = Rig::new(|_| {});
        rig.intervene(publication("1.1.0", false, &[]));
        rig.intervene(publication("1.1.0", true, &[]));
        let events = rig.azure.take_events();
        assert!(rig.azure.take_events().is_empty());
        events
    });
    assert_eq!((events.len(), &events), (2, &again));
    assert_ne!(events[0]["id"], events[1]["id"]);
    assert_eq!(events[0]["data"]["resourceUri"], format!("{IMAGE}/versions/1.1.0").to_lowercase());
    assert_eq!(events[0]["data"]["operationName"], "Microsoft.Compute/galleries/images/versions/write");
}

#[tokio::test]
async fn only_the_queue_route_forwards_an_event_and_it_keeps_the_id() {
    let simulator = Simulator::start(Settings::quick()).await.unwrap();
    let queue = EventRoute::Queue("deployments");
    for (route, version) in [(EventRoute::Trigger, "1.1.0"), (EventRoute::Lost, "1.2.0"), (queue, "1.3.0")] {
        simulator.route_events(route);
        simulator.intervene(publication(version, false, &[])).unwrap();
    }
    assert_eq!(simulator.with_broker(|broker, _| broker.pending("deployments")), 1);
    let message = simulator.with_broker(|broker, now| broker.receive(now, "deployments")).unwrap().message;
    let event: Value = serde_json::from_slice(&message.body).unwrap();
    assert!(event["subject"].as_str().unwrap().ends_with("/1.3.0"));
    assert_eq!(event["id"], message.id.unwrap());
}
