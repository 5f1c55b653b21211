//! Writing and reading a scale set.

use rollset_simulator::{Noise, Request, Settings};
use serde_json::{Value, json};

use crate::support::{GROUP, Rig, SET, image_patch, profile, refusal, uniform, with_health};

#[test]
fn a_create_answers_201_and_is_polled_to_its_end() {
    let mut rig = Rig::new(|_| {});
    let created = rig.put(&uniform(3));
    assert_eq!(
        (created.status, created.header("location"), created.header("retry-after")),
        (201, None, Some("10"))
    );
    assert_eq!(created.json()["properties"]["provisioningState"], "Creating");
    assert!(created.header("azure-asyncoperation").unwrap().len() > 3000);
    assert_eq!(rig.poll(&created).json()["status"], "InProgress");
    assert_eq!(rig.outcome(&created)["status"], "Succeeded");
    assert_eq!(rig.each(|instance| instance.serving), [true; 3]);
}

#[test]
fn an_update_answers_200_while_it_is_still_running() {
    let mut rig = Rig::of(&uniform(1));
    let updated = rig.put(&uniform(2));
    assert_eq!(
        (updated.status, &updated.json()["properties"]["provisioningState"]),
        (200, &json!("Updating"))
    );
    rig.settle();
    assert_eq!(rig.get("")["properties"]["provisioningState"], "Succeeded");
}

#[test]
fn a_call_needs_a_token_and_an_api_version() {
    let mut rig = Rig::of(&uniform(1));
    let bare = Request::new("GET", format!("http://localhost{SET}"));
    assert_eq!(refusal(&rig.send(&bare)), (401, "AuthenticationFailed".into()));
    assert_eq!(
        refusal(&rig.send(&bare.clone().with_bearer("made-up"))),
        (401, "InvalidAuthenticationToken".into())
    );
    assert_eq!(refusal(&rig.send(&bare.with_bearer(&rig.token))), (400, "MissingApiVersionParameter".into()));
}

#[test]
fn preconditions_guard_writes_and_a_write_that_changes_nothing_keeps_the_etag() {
    let mut rig = Rig::of(&uniform(1));
    let mut put = |name: &str, value: &str, capacity| {
        let response =
            rig.send(&rig.request("PUT", SET).with_json(&uniform(capacity)).with_header(name, value));
        (response.status, response.header("etag").unwrap_or_default().to_owned())
    };
    assert_eq!(put("If-None-Match", "*", 2).0, 412);
    assert_eq!(put("If-Match", "\"1\"", 1), (200, "\"1\"".into()));
    assert_eq!(put("If-Match", "\"1\"", 2), (200, "\"2\"".into()));
    assert_eq!(put("If-Match", "\"1\"", 3).0, 412);
}

#[test]
fn a_get_adds_defaults_and_withholds_secrets() {
    let mut body = with_health(uniform(1), "1.0");
    body["properties"]["additionalCapabilities"] = json!({});
    let mut rig = Rig::of(&body);
    let set = rig.get("");
    assert_eq!((&set["location"], &set["sku"]["tier"]), (&json!("westeurope"), &json!("Standard")));
    assert_eq!(set["properties"].get("additionalCapabilities"), None);
    let shown = format!("{set}{}", rig.get("/virtualMachines?$expand=instanceView"));
    for secret in ["first-password", "b25l", "extension-secret"] {
        assert!(!shown.contains(secret) && rig.truth().model.to_string().contains(secret), "{secret}");
    }
}

#[test]
fn writing_back_a_noisy_read_keeps_secrets_and_capacity_and_makes_nothing_stale() {
    let mut rig = Rig::with(&with_health(uniform(2), "1.0"), |settings| settings.noise = Noise::ALL);
    let mut read = rig.get("");
    assert!(read["tags"].get("azsecpack").is_some());
    assert!(profile(&mut read).to_string().contains("resourceGroups/PROD/"));
    read["sku"].as_object_mut().unwrap().remove("capacity");
    rig.external_change(json!({ "kind": "autoscale", "capacity": 3 }));
    assert_eq!(rig.put(&read).status, 200);
    assert_eq!(rig.each(|instance| instance.latest_model), [true; 3]);
    assert!(rig.truth().model.to_string().contains("extension-secret"));

    let orders: Vec<_> = (0..20).map(|_| profile(&mut rig.get(""))["extensionProfile"].clone()).collect();
    assert!(orders.iter().any(|order| *order != orders[0]));
}

#[test]
fn patch_replaces_tags_and_arrays_whole_and_refuses_what_its_schema_lacks() {
    let mut rig = Rig::of(&with_health(uniform(1), "1.0"));
    rig.external_change(json!({ "kind": "add_tag", "name": "policy", "value": "yes" }));
    let in_profile = |profile: Value| json!({ "properties": { "virtualMachineProfile": profile } });
    rig.patch(&json!({ "tags": { "mine": "1" } }));
    rig.patch(&in_profile(json!({ "extensionProfile": { "extensions": [] } })));
    let mut set = rig.get("");
    assert_eq!(set["tags"], json!({ "mine": "1" }));
    assert_eq!(profile(&mut set)["extensionProfile"]["extensions"], json!([]));
    for patch in
        [json!({ "location": "westeurope" }), in_profile(json!({ "osProfile": { "adminPassword": "new" } }))]
    {
        assert_eq!(refusal(&rig.patch(&patch)), (400, "BadRequest".into()));
    }
}

#[test]
fn bad_bodies_and_forbidden_changes_get_azures_codes() {
    let cases = [
        ("/location", json!("eastus"), 409, "InvalidResourceLocation"),
        ("/sku/capacity", json!(-1), 400, "InvalidParameter"),
        (
            "/properties/virtualMachineProfile/osProfile/adminUsername",
            json!("other"),
            409,
            "PropertyChangeNotAllowed",
        ),
        (
            "/properties/virtualMachineProfile/osProfile/customData",
            json!("not base64"),
            400,
            "InvalidParameter",
        ),
        (
            "/properties/virtualMachineProfile/storageProfile/imageReference",
            json!({ "id": "/images/i" }),
            409,
            "OperationNotAllowed",
        ),
        ("/properties/virtualMachineProfile/networkProfile", json!({}), 400, "InvalidParameter"),
    ];
    let mut rig = Rig::of(&uniform(1));
    let before = rig.truth();
    for (pointer, value, status, code) in cases {
        let mut body = uniform(1);
        *body.pointer_mut(pointer).unwrap() = value;
        assert_eq!(refusal(&rig.put(&body)), (status, code.into()), "{pointer}");
    }
    assert_eq!(rig.truth(), before);
}

#[test]
fn a_value_of_the_wrong_type_anywhere_in_a_body_gets_an_answer() {
    fn pointers(value: &Value, at: &str, all: &mut Vec<String>) {
        all.push(at.to_owned());
        match value {
            Value::Object(members) => {
                members.iter().for_each(|(key, v)| pointers(v, &format!("{at}/{key}"), all));
            }
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(n, v)| pointers(v, &format!("{at}/{n}"), all));
            }
            _ => {}
        }
    }
    let whole = Rig::of(&with_health(uniform(1), "2.0")).truth().model;
    let mut all = Vec::new();
    pointers(&whole, "", &mut all);
    for pointer in all {
        for junk in [json!(null), json!("é"), json!(7), json!([7]), json!({})] {
            let mut body = whole.clone();
            *body.pointer_mut(&pointer).unwrap() = junk;
            let mut rig = Rig::new(|_| {});
            let status = rig.put(&body).status;
            rig.settle();
            let listed = rig.call("GET", "/virtualMachines?$expand=instanceView").status;
            assert!(matches!((status, listed), (201, 200) | (400, 404)), "{pointer}: {status}, {listed}");
        }
    }
}

#[test]
fn a_system_identity_keeps_its_principal() {
    let mut body = uniform(0);
    body["identity"] = json!({ "type": "SystemAssigned" });
    let mut rig = Rig::of(&body);
    let principal = rig.get("")["identity"]["principalId"].clone();
    assert!(principal.is_string());
    assert_eq!(rig.put(&body).json()["identity"]["principalId"], principal);
}

#[test]
fn a_delete_runs_to_404_and_can_be_repeated() {
    let mut rig = Rig::of(&uniform(2));
    let deleting = rig.call("DELETE", "");
    assert_eq!(rig.follow(deleting.header("location").unwrap()).status, 202);
    assert_eq!(rig.get("")["properties"]["provisioningState"], "Deleting");
    assert_eq!(rig.put(&uniform(2)).status, 409);
    assert_eq!(rig.call("DELETE", "").status, 202);
    rig.settle();
    assert_eq!(rig.follow(deleting.header("location").unwrap()).status, 200);
    assert_eq!(refusal(&rig.call("GET", "")), (404, "ResourceNotFound".into()));
    assert_eq!(refusal(&rig.call("GET", "/virtualMachines")), (404, "ParentResourceNotFound".into()));
    assert_eq!(rig.call("DELETE", "").status, 204);
}

#[test]
fn sets_are_listed_by_group_and_with_upper_case_groups_by_subscription() {
    let mut rig = Rig::of(&uniform(0));
    rig.send(&rig.request("PUT", &SET.replace("prod", "test")).with_json(&uniform(0)));
    let mut ids = |scope: &str| {
        let page = rig.send(
            &rig.request("GET", &format!("{scope}/providers/Microsoft.Compute/virtualMachineScaleSets")),
        );
        page.json()["value"].as_array().unwrap().iter().map(|set| set["id"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(ids(&GROUP.to_uppercase()), [SET]);
    assert_eq!(ids("/subscriptions/s1"), ["PROD", "TEST"].map(|group| SET.replace("prod", group)));
}

#[test]
fn pages_can_be_empty_and_lose_nothing_when_an_instance_vanishes_between_them() {
    let mut rig = Rig::with(&uniform(20), |settings| (settings.page_size, settings.empty_pages) = (2, true));
    let (mut page, mut seen, mut empty) = (rig.get("/virtualMachines?$expand=instanceView"), 0, 0);
    loop {
        let items = page["value"].as_array().unwrap();
        assert!(items.iter().all(|item| item["properties"]["instanceView"].is_object()));
        seen += items.len();
        empty += usize::from(items.is_empty());
        if let Some(first) = items.first() {
            rig.external_change(json!({ "kind": "delete_instance", "instance": first["instanceId"] }));
            rig.settle();
        }
        let Some(link) = page["nextLink"].as_str() else { break };
        page = rig.follow(link).json();
    }
    assert_eq!(seen, 20);
    assert!(empty > 0);
}

#[test]
fn a_seed_repeats_its_run_however_often_the_truth_is_read() {
    let run = |seed, peek: bool| {
        let mut rig = Rig::with(&uniform(5), |settings| settings.seed = seed);
        rig.patch(&image_patch("2.0.0"));
        rig.post("manualupgrade", &["*"]);
        rig.post("reimage", &["1", "2"]);
        for _ in 0..200 {
            rig.wait(1);
            peek.then(|| rig.truth());
        }
        (rig.call("GET", "/virtualMachines?$expand=instanceView"), rig.truth(), rig.azure.calls().to_vec())
    };
    assert_eq!(run(1, false), run(1, true));
    assert_ne!(run(1, false), run(2, false));
}

#[test]
fn speed_scales_durations_and_retry_after() {
    let mut rig = Rig::new(|settings| *settings = Settings::recorded().at_speed(10.0));
    let created = rig.put(&uniform(2));
    assert_eq!(rig.poll(&created).header("retry-after"), Some("3"));
    rig.wait(21);
    assert_eq!(rig.poll(&created).json()["status"], "Succeeded");
}
