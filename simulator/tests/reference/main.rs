//! Holds the simulator to traffic recorded with real Azure, and to the requests of Terraform's provider.
//!
//! The recordings are not in this repository. Name their folder in `ROLLSET_REFERENCE_DIR`, and run
//! `cargo test -p rollset-simulator --test reference`.

// Helpers outside `#[test]` functions are test code too.
#![allow(clippy::unwrap_used)]

mod gallery;
mod replay;
mod rollouts;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use rollset_simulator::{CallKind, Response};
use serde_json::Value;

use crate::replay::{Exchange, Replay};

/// Members that describe the guest or the image, of which the simulator knows only the name.
const LEFT_OUT: &[&str] = &[
    "/instanceView/osName",
    "/instanceView/osVersion",
    "/vmAgent/extensionHandlers",
    "/vmAgent/statuses[]/message",
    "/storageProfile/diskControllerType",
    "/properties/storageProfile/source",
    "/properties/storageProfile/dataDiskImages",
];

/// In the OpenAPI document, but newer than the only recording of a Windows VM.
const NEWER: &str = "/windowsConfiguration/patchSettings";

fn entries(folder: &str) -> Vec<PathBuf> {
    let root = std::env::var_os("ROLLSET_REFERENCE_DIR").expect("ROLLSET_REFERENCE_DIR is not set");
    let entries = fs::read_dir(PathBuf::from(root).join(folder)).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect::<BTreeSet<_>>().into_iter().collect()
}

fn recordings() -> impl Iterator<Item = (String, Vec<Exchange>)> {
    entries("recordings").into_iter().filter(|path| path.extension().is_some_and(|end| end == "jsonl")).map(
        |path| {
            let text = fs::read_to_string(&path).unwrap();
            let exchanges = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            (path.file_stem().unwrap().to_string_lossy().into_owned(), exchanges)
        },
    )
}

/// Each recorded exchange that can be replayed, with where it is from and the simulator's response.
fn replayed() -> Vec<(String, Exchange, Response)> {
    let mut all = Vec::new();
    for (name, exchanges) in recordings() {
        let mut replay = Replay::new();
        for (index, exchange) in exchanges.into_iter().enumerate() {
            if let Some(response) = replay.send(&exchange) {
                all.push((format!("{name}:{}", index + 1), exchange, response));
            }
        }
    }
    assert!(all.len() > 200, "only {} exchanges were replayed", all.len());
    all
}

/// The path of every member, with `[]` for any item. Members that callers name are left out.
fn shape(value: &Value, path: &str, paths: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| shape(item, &format!("{path}[]"), paths)),
        Value::Object(members) => {
            for (key, member) in members {
                let path = format!("{path}/{key}");
                if !["tags", "settings", "userAssignedIdentities"].contains(&key.as_str()) {
                    shape(member, &path, paths);
                }
                paths.insert(path);
            }
        }
        _ => {}
    }
}

fn shape_of(value: &Value) -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    shape(value, "", &mut paths);
    paths
}

#[track_caller]
fn assert_none(problems: &[String]) {
    assert!(problems.is_empty(), "{} differences:\n{}", problems.len(), problems.join("\n"));
}

#[test]
fn statuses_states_and_error_codes_are_as_recorded() {
    let mut problems = Vec::new();
    for (place, recorded, response) in replayed() {
        let summary = |status: u16, body: &Value| {
            let state = recorded.kind().is_write().then(|| &body["properties"]["provisioningState"]);
            format!("{status} {} {} {state:?}", body["status"], body["error"]["code"])
        };
        let (want, got) =
            (summary(recorded.status, &recorded.response_body), summary(response.status, &response.json()));
        if want != got {
            problems.push(format!(
                "{place} {:?}: recorded {want}, simulated {got} {}",
                recorded.kind(),
                response.json()["error"]
            ));
        }
    }
    assert_none(&problems);
}

#[test]
fn polling_headers_are_as_recorded_and_no_recorded_header_is_missing() {
    let mut problems = Vec::new();
    for (place, recorded, response) in replayed() {
        let polling = ["azure-asyncoperation", "location"];
        for name in recorded.response_headers.keys().map(String::as_str).chain(polling) {
            if recorded.response_headers.contains_key(name) != response.header(name).is_some() {
                problems.push(format!("{place} {:?}: {name}", recorded.kind()));
            }
        }
    }
    assert_none(&problems);
}

#[test]
fn calls_draw_on_the_recorded_buckets() {
    let names = |header: &str| -> BTreeSet<_> {
        header.split(',').filter_map(|item| Some(item.trim().split_once(';')?.0.to_owned())).collect()
    };
    let mut problems = Vec::new();
    for (place, recorded, response) in replayed() {
        let header = "x-ms-ratelimit-remaining-resource";
        // Older recordings show the scheme of 3- and 30-minute windows that the buckets replaced.
        let Some(want) = recorded.response_headers.get(header).filter(|value| value.contains("Maximum"))
        else {
            continue;
        };
        let (want, got) = (names(want), names(response.header(header).unwrap_or_default()));
        if !want.is_subset(&got) {
            problems.push(format!("{place} {:?}: recorded {want:?}, simulated {got:?}", recorded.kind()));
        }
    }
    assert_none(&problems);
}

#[test]
fn bodies_have_every_member_that_azure_always_sends_and_none_that_it_never_does() {
    let mut recorded_shapes = BTreeMap::<CallKind, Vec<_>>::new();
    for exchange in recordings().flat_map(|(_, exchanges)| exchanges) {
        recorded_shapes.entry(exchange.kind()).or_default().push(shape_of(&exchange.response_body));
    }
    // A member counts as real if any recording has it under the same parent, whichever call that was.
    let tail = |path: &str| path.rsplit('/').take(2).collect::<Vec<_>>().join("<").replace("value[]", "");
    let real: BTreeSet<_> = recorded_shapes.values().flatten().flatten().map(|path| tail(path)).collect();

    let mut problems = BTreeSet::new();
    for (_, recorded, response) in replayed() {
        let (kind, simulated) = (recorded.kind(), shape_of(&response.json()));
        for path in simulated.iter().filter(|path| !real.contains(&tail(path)) && !path.ends_with(NEWER)) {
            problems.insert(format!("{kind:?} invents {path}"));
        }
        for path in shape_of(&recorded.response_body).difference(&simulated) {
            let parent = path.rsplit_once('/').unwrap().0;
            let mut siblings =
                recorded_shapes[&kind].iter().filter(|shape| shape.iter().any(|p| p.starts_with(parent)));
            if siblings.all(|shape| shape.contains(path))
                && simulated.iter().any(|p| p.starts_with(&format!("{parent}/")))
            {
                problems.insert(format!("{kind:?} lacks {path}"));
            }
        }
    }
    problems.retain(|problem| {
        !LEFT_OUT.iter().any(|path| problem.contains(" lacks ") && problem.ends_with(path))
    });
    assert_none(&Vec::from_iter(problems));
}

#[test]
fn the_creates_that_terraform_sends_are_accepted_and_stable_when_repeated() {
    let cases: Vec<_> = entries("provider")
        .into_iter()
        .map(|case| case.join("put.json"))
        .filter(|put| put.is_file())
        .collect();
    assert!(!cases.is_empty());
    let mut problems = Vec::new();
    for case in cases {
        let mut body: Value = serde_json::from_slice(&fs::read(&case).unwrap()).unwrap();
        let path =
            "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachineScaleSets/web";
        let mut replay = Replay::new();
        // These requests were made against a mock. Two have both sources of health under automatic OS upgrade.
        if case.parent().unwrap().to_str().unwrap().ends_with("-rolling-full") {
            assert!(replay.put(path, &body).json()["error"]["message"].as_str().unwrap().contains("both"));
            body["properties"]["virtualMachineProfile"]["networkProfile"]
                .as_object_mut()
                .unwrap()
                .remove("healthProbe");
        }
        let [first, second] = [(); 2].map(|()| replay.put(path, &body));
        // This one pins an image version under automatic OS
        // upgrade, which Azure is documented to refuse.
        if case.ends_with("legacy-linux-full/put.json") {
            assert!(first.json()["error"]["message"].as_str().unwrap().contains("'latest'"));
        } else if (first.status, second.status, second.header("etag")) != (201, 200, first.header("etag")) {
            problems.push(format!("{}: {} {}", case.display(), first.status, first.json()["error"]));
        }
    }
    assert_none(&problems);
}
