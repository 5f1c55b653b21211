//! The ARM client reads Azure's recorded replies about VMs, NICs, public IPs, security groups and availability sets.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rollset_compute::{Azure, ErrorClass, Operation, OperationStatus, ResourceWrite, Write};
use rollset_engine::{Permit, SystemClock};
use rollset_spec::{ResourceKey, ResourceKind, ScaleSetId, Update};
use serde_json::{Value, json};
use url::Url;

use crate::common::text;
use crate::entries;
use crate::recordings::{Tally, assert_instances, follow, running};
use crate::replay::Exchange;

/// What became of each exchange, and how many there are of each kind.
const EXPECTED: [(&str, usize); 13] = [
    ("a VM", 39),
    ("a NIC", 15),
    ("a public IP", 25),
    ("a security group", 8),
    ("an availability set", 5),
    ("a resource that does not exist", 7),
    ("a write with an operation", 28),
    ("a write that is done at once", 8),
    ("a deletion of nothing", 2),
    ("a 404, to be looked into", 1),
    ("RetryableError, to be retried", 1),
    ("a status poll: running", 24),
    ("a status poll: succeeded", 24),
];

#[tokio::test]
async fn every_read_and_write_of_a_groups_kinds_is_understood() {
    let mut tally = Tally::default();
    for path in entries("recordings").iter().filter(|path| path.extension().unwrap() == "jsonl") {
        let recording = Exchange::read_all(path);
        for (index, exchange) in recording.iter().enumerate() {
            let Some((id, key, action)) = subject(&exchange.url) else { continue };
            eprintln!("{}:{}", path.display(), index + 1);
            let body = exchange.request_body.clone();
            let write = match (exchange.method.as_str(), action.as_str()) {
                ("GET", "") => {
                    tally.count(read(exchange, &id, &key).await);
                    continue;
                }
                ("PUT", "") => ResourceWrite::Update(Update::Put(body), None),
                ("PATCH", "") => ResourceWrite::Update(Update::Patch(body), None),
                ("DELETE", "") => ResourceWrite::Delete,
                ("POST", "deallocate") => ResourceWrite::Deallocate,
                ("POST", "start") => ResourceWrite::Start,
                _ => continue,
            };
            send(exchange, &id, &Write::Resource(key, Box::new(write)), &recording[index + 1..], &mut tally)
                .await;
        }
    }
    assert_eq!(tally.0, BTreeMap::from(EXPECTED));
}

/// A group in the same resource group, the resource, and what follows its name.
fn subject(url: &Url) -> Option<(ScaleSetId, ResourceKey, String)> {
    let segments: Vec<_> = url.path_segments()?.collect();
    let [_, subscription, _, resource_group, _, provider, kind, name, rest @ ..] = &segments[..] else {
        return None;
    };
    let is_it =
        |it: &ResourceKind| it.arm_type().join("/").eq_ignore_ascii_case(&format!("{provider}/{kind}"));
    let key = ResourceKey::new(ResourceKind::ALL.into_iter().find(is_it)?, *name);
    Some((ScaleSetId::of_group(subscription, resource_group, "any").unwrap(), key, rest.join("/")))
}

/// The resource group, and listings with nothing in them, so that the resource is asked for by name.
fn surroundings(url: &Url) -> Option<Value> {
    subject(url).is_none().then(|| json!({ "location": "westeurope", "value": [] }))
}

async fn read(exchange: &Exchange, id: &ScaleSetId, key: &ResourceKey) -> &'static str {
    let look = async |arm: &rollset_adapters::Arm| arm.group(id, std::slice::from_ref(key)).await;
    let (snapshot, (_, asked)) = exchange.answer_among(surroundings, look).await;
    assert!(asked.path().eq_ignore_ascii_case(exchange.url.path()), "{asked}");
    let snapshot = snapshot.unwrap();
    let Some(live) = snapshot.inventory.get(key) else {
        assert_eq!(exchange.status, 404);
        return "a resource that does not exist";
    };
    let state = exchange.body["properties"]["provisioningState"].as_str();
    assert_eq!(live.busy_with(), state.filter(|state| *state != "Succeeded"));
    assert_eq!(
        (live.etag(), live.location()),
        (exchange.body["etag"].as_str(), text(&exchange.body["location"]))
    );
    match key.kind {
        ResourceKind::Vm => {
            assert_instances(
                &snapshot.machines.into_values().collect::<Vec<_>>(),
                std::slice::from_ref(&exchange.body),
            );
            "a VM"
        }
        ResourceKind::Nic => "a NIC",
        ResourceKind::PublicIp => "a public IP",
        ResourceKind::SecurityGroup => "a security group",
        ResourceKind::AvailabilitySet => "an availability set",
        ResourceKind::Disk | ResourceKind::Storage => "a disk or storage account",
    }
}

async fn send(exchange: &Exchange, id: &ScaleSetId, write: &Write, later: &[Exchange], tally: &mut Tally) {
    let permit = Permit::new(&SystemClock, Timestamp::MAX);
    let outcome = exchange.answer(async |arm| arm.send(id, write, permit).await).await;
    match (exchange.headers.get("azure-asyncoperation"), exchange.status, outcome) {
        (Some(url), _, outcome) => {
            let operation = Operation::Status(url.clone());
            assert_eq!(outcome, Ok(running(&operation, exchange)));
            tally.count("a write with an operation");
            follow(&operation, later, tally).await;
        }
        (None, 200 | 201 | 204, Ok(OperationStatus::Succeeded)) => {
            tally.count("a write that is done at once");
        }
        (None, 404, Ok(OperationStatus::Succeeded)) if exchange.method == "DELETE" => {
            tally.count("a deletion of nothing");
        }
        (None, 429, Err(error)) if (error.class, &*error.code) == (ErrorClass::Retry, "RetryableError") => {
            tally.count("RetryableError, to be retried");
        }
        (None, 404, Err(error)) if error.class == ErrorClass::Conflict => {
            tally.count("a 404, to be looked into");
        }
        other => panic!("{other:?}"),
    }
}
