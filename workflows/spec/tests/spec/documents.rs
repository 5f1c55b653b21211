//! The examples, the JSON Schema and the argument reference.

use std::path::{Path, PathBuf};

use rollset_spec::{Rollout, arbitrary_request, reference, schema};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::support::{model, read};
use crate::{id, request, with};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn examples() -> Vec<String> {
    let files = in_repository("examples").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|file| file.extension().is_some_and(|extension| extension == "yaml"));
    let examples: Vec<_> = files.map(|file| std::fs::read_to_string(file).unwrap()).collect();
    assert!(examples.len() >= 7);
    examples
}

#[test]
fn every_example_reads_and_takes_its_secrets_from_the_environment() {
    for example in examples() {
        let warnings = read(&example).warnings;
        assert_eq!(warnings.len(), usize::from(example.contains("vhdContainers")), "{warnings:?}");
        let from_environment = ["From-The-Env-1!", "RnJvbS1UaGUtRW52LTEh"];
        assert!(model(&example).secrets().values().all(|secret| from_environment.contains(&secret.as_str())));
    }
}

#[test]
fn the_reference_is_current() {
    let path = in_repository("docs/arguments.md");
    if std::env::var_os("ROLLSET_BLESS").is_some_and(|value| value == "1") {
        std::fs::write(&path, reference()).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == reference(),
        "run ROLLSET_BLESS=1 cargo test -p rollset-spec"
    );
}

#[test]
fn the_rollout_keys_are_the_members_of_rollout() {
    let keys = |object: &Value| {
        object.as_object().unwrap().keys().cloned().collect::<std::collections::BTreeSet<_>>()
    };
    let declared = schema()["definitions"]["rollout"]["properties"].take();
    assert_eq!(keys(&declared), keys(&json!(Rollout::default())));
    assert!(declared.as_object().unwrap().values().all(|key| key["description"].is_string()));

    let all = json!({
        "mode": "model_only",
        "max_unavailable": "3",
        "canary": 0,
        "health_timeout": "1m 30s",
        "reimage": "never",
        "max_disruption": "replace",
    });
    let message = read(&with(request("linux", &json!({})), &json!({ "rollout": all }))).to_message();
    assert_eq!(message.expose_secret().parse::<Value>().unwrap()["rollout"], all);
}

#[test]
fn the_schema_agrees_with_the_reader() {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("urn:request", schema()).unwrap();
    let index = compiler.compile("urn:request", &mut schemas).unwrap();

    let delete =
        json!({ "action": "delete", "target": id("Compute/virtualMachineScaleSets/web"), "confirm": "web" });
    let written = examples().into_iter().map(|example| serde_saphyr::from_str::<Value>(&example).unwrap());
    for valid in written.chain((0..16).map(arbitrary_request)).chain([json!([delete])]) {
        schemas.validate(&valid, index).unwrap_or_else(|error| panic!("{error:#}"));
    }
    for invalid in [
        request("linux", &json!({ "timezone": "UTC" })),
        request("windows", &json!({ "os_disk": { "caching": "Fast" } })),
        request("legacy", &json!({ "upgrade_policy_mode": null })),
        with(request("linux", &json!({})), &json!({ "rollout": { "canary": -1 } })),
        with(delete, &json!({ "confirm": null })),
    ] {
        assert!(schemas.validate(&invalid, index).is_err(), "{invalid}");
    }
}
