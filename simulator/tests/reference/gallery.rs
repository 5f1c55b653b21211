//! Gallery versions and write events, which are compared by value as well as by shape.

use std::collections::BTreeSet;
use std::fs;

use jiff::Timestamp;
use rollset_simulator::{CallKind, EventSchema, EventSource, write_event};
use serde_json::{Value, json};

use crate::{entries, replayed, shape_of};

fn facts(version: &Value) -> Value {
    let (properties, profile) = (&version["properties"], &version["properties"]["publishingProfile"]);
    let regions: Vec<_> = profile["targetRegions"].as_array().unwrap().iter().map(|r| &r["name"]).collect();
    json!([
        version["name"],
        version["id"],
        version["type"],
        regions,
        profile["excludeFromLatest"],
        properties["provisioningState"],
        properties["replicationStatus"],
    ])
}

#[test]
fn versions_have_the_recorded_names_regions_and_replication_status() {
    let (mut lists, mut statuses) = (0, 0);
    for (place, recorded, response) in replayed() {
        let (want, got) = (&recorded.response_body, response.json());
        match recorded.kind() {
            CallKind::GetImageVersion => {
                assert_eq!(facts(&got), facts(want), "{place}");
                statuses += usize::from(want["properties"]["replicationStatus"].is_object());
            }
            CallKind::ListImageVersions => {
                let all =
                    |list: &Value| list["value"].as_array().unwrap().iter().map(facts).collect::<Vec<_>>();
                assert_eq!(all(&got), all(want), "{place}");
                lists += 1;
            }
            _ => continue,
        }
        let header = "x-ms-ratelimit-remaining-resource";
        let buckets = |header: &str| -> Vec<_> {
            header.split(',').map(|item| item.split(';').next().unwrap().to_owned()).collect()
        };
        if let Some(want) = recorded.response_headers.get(header) {
            assert_eq!(buckets(response.header(header).unwrap()), buckets(want), "{place}");
        }
    }
    assert!(lists > 0 && statuses > 0, "{lists} lists, {statuses} statuses");
}

#[test]
fn write_events_have_the_documented_members() {
    let members = |event: &Value| -> BTreeSet<_> {
        shape_of(event).into_iter().filter(|path| !path.starts_with("/data/claims/")).collect()
    };
    for (folder, schema) in
        [("event-grid-schema", EventSchema::EventGrid), ("cloud-events-schema", EventSchema::CloudEvents)]
    {
        let files = entries(&format!("events/{folder}"));
        let file = files.iter().find(|file| file.ends_with("resource_write_success.json")).unwrap();
        let want: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
        let id = want["subject"].as_str().unwrap();
        let got = write_event(id, schema, EventSource::ResourceWrite, Timestamp::UNIX_EPOCH);
        assert_eq!(members(&got), members(&want));
        for member in ["operationName", "resourceProvider", "status", "subscriptionId"] {
            assert_eq!(got["data"][member], want["data"][member]);
        }
    }
}
