//! A campaign's file, `notify`, and overlays.

use rollset_spec::{AnyRequest, InputFile, Origin, Problems, arbitrary_request, read_all, read_files};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::support::{Machine, SUBSCRIPTION};
use crate::{extension, id, image, request, with};

fn wave(keys: &Value) -> Value {
    with(json!({ "name": "dev", "scopes": [format!("/subscriptions/{SUBSCRIPTION}")] }), keys)
}

fn campaign(keys: &Value) -> Value {
    with(
        json!({ "action": "campaign", "name": "patch", "images": [image("1.5.0")], "waves": [wave(&json!({}))] }),
        keys,
    )
}

fn read(files: &[&Value], overlays: &[&Value]) -> Result<Vec<AnyRequest>, Problems> {
    let texts: Vec<_> = files.iter().chain(overlays).map(|it| format!("{it:#}")).collect();
    let inputs: Vec<_> =
        texts.iter().map(|text| InputFile { name: "file", bytes: text.as_bytes() }).collect();
    let (files, overlays) = inputs.split_at(files.len());
    read_files(files, overlays, &Machine)
}

#[test]
fn one_fault_in_a_campaign_is_one_problem_that_names_its_key() {
    let in_wave = |keys| json!({ "waves": [wave(&keys)] });
    let (set, hook) = (id("Compute/virtualMachineScaleSets/web"), "https://hooks.test/a");
    let on_instance = json!([{ "name": "up", "command": { "script": "true" } }]);
    for (keys, start) in [
        (json!({ "name": "a b" }), "name: "),
        (json!({ "images": [] }), "images: "),
        (json!({ "images": [image("1.5.0"), image("1.6.0")] }), "images[1]: is a second version"),
        (json!({ "images": [id("Compute/images/web")] }), "images[0]: must be from a gallery"),
        (json!({ "waves": null }), "waves: "),
        (json!({ "waves": [wave(&json!({})), wave(&json!({}))] }), "waves[1]"),
        (in_wave(json!({ "scopes": null })), "waves[0]: selects no set"),
        (
            in_wave(json!({ "scopes": null, "targets": [set], "tags": { "a": "b" } })),
            "waves[0].tags: narrows",
        ),
        (in_wave(json!({ "tags": { "env": "" } })), "waves[0].tags.env: must have a value"),
        (in_wave(json!({ "tags": { "env": [] } })), "waves[0].tags.env: must have a value"),
        (json!({ "waves": [{ "name": "dev", "targets": [set], "tags": null }] }), "waves[0].tags: is blank"),
        (in_wave(json!({ "tags": "" })), "waves[0].tags: is blank"),
        (in_wave(json!({ "tags": {} })), "waves[0].tags: must be a mapping of one tag or more"),
        (in_wave(json!({ "bake": 5 })), "waves[0].bake: "),
        (in_wave(json!({ "max_sets": 0 })), "waves[0].max_sets: "),
        (in_wave(json!({ "checks": on_instance })), "waves[0].checks[0]: is about a set's instances"),
        (in_wave(json!({ "rollout": { "mode": "model_only" } })), "waves[0].rollout.mode: would try"),
        (json!({ "emergency": "now", "follow_image": {} }), "emergency: would hold"),
        (json!({ "notify": [{ "url": "ftp://hooks.test" }] }), "notify[0].url: "),
        (json!({ "notify": [{ "url": hook, "on": ["done"] }] }), "notify[0].on[0]: must be"),
        (
            json!({ "notify": [{ "url": hook, "format": "slack", "secret": "k" }] }),
            "notify[0].secret: signs `json`",
        ),
        (json!({ "notify": [{ "url": hook }, { "url": hook }] }), "notify[1]: has the same `url`"),
    ] {
        let problems = read(&[&campaign(&keys)], &[]).expect_err(start);
        let found: Vec<_> = problems.iter().map(|it| format!("{}: {}", it.field, it.message)).collect();
        assert!(matches!(&found[..], [only] if only.starts_with(start)), "wanted {start}, found {found:#?}");
    }
}

#[test]
fn a_campaign_reads_back_the_same_from_its_message() {
    let set = id("Compute/virtualMachineScaleSets/web");
    let check =
        json!({ "name": "smoke", "webhook": { "url": "https://hooks.test/a", "secret": { "env": "KEY" } } });
    let first = json!({
        "tags": { "env": ["dev", "test"], "tier": 1 }, "exclude": [set], "bake": "90m", "approval": true, "max_sets": 2,
        "checks": [check], "rollout": { "canary": 0, "require_approval": false },
    });
    let file = campaign(&json!({
        "waves": [wave(&first), { "name": "rest", "targets": [set] }], "rollout": { "preset": "careful" },
        "notify": [{ "url": "https://hooks.test/b", "format": "teams", "on": "halted" }],
        "follow_image": {}, "allow_managed": true, "note": "CHG-7", "request_id": "one",
    }));
    let requests = read(&[&file], &[]).unwrap();
    assert_eq!(read_all(requests[0].to_message().expose_secret().as_bytes(), Origin::Message), Ok(requests));
}

#[test]
fn an_overlay_merges_mappings_by_key_and_blocks_by_name_and_replaces_the_rest() {
    let script = |name, settings| extension(name, &json!({ "type": name, "settings": settings }));
    let linux = |zones, tags, password, extensions: Value| {
        let login = json!({ "admin_password": password, "disable_password_authentication": false });
        request("linux", &with(login, &json!({ "zones": zones, "tags": tags, "extension": extensions })))
    };
    let extensions = json!([script("a", json!({ "x": 1, "y": 1 })), script("b", json!({}))]);
    let base = linux(json!(["1", "2"]), json!({ "a": "1" }), json!({ "env": "PASSWORD" }), extensions);
    let overlay = json!({ "spec": {
        "zones": ["3"], "tags": { "env": "prod" }, "admin_password": { "file": "password.txt" },
        "extension": [script("c", json!({})), { "name": "a", "settings": { "y": 2 } }],
    } });
    let extensions =
        json!([script("a", json!({ "x": 1, "y": 2 })), script("b", json!({})), script("c", json!({}))]);
    let wanted = linux(json!(["3"]), json!({ "a": "1", "env": "prod" }), json!("From-A-File-1!"), extensions);
    assert_eq!(read(&[&base], &[&overlay]).unwrap(), read(&[&wanted], &[]).unwrap());
}

#[test]
fn a_request_over_itself_and_an_empty_overlay_change_nothing() {
    for seed in 0..48 {
        let request = arbitrary_request(seed);
        let overlaid = read(&[&request], &[&request, &json!({})]).unwrap();
        assert_eq!(overlaid, read(&[&request], &[]).unwrap(), "seed {seed}");
    }
}
