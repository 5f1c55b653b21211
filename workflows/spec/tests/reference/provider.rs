//! The Terraform provider's own plans, states, schemas and requests.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rollset_spec::{Converted, Model, PlanKind, convert};
use serde_json::{Value, json};

use crate::support::{OWNER, SUBSCRIPTION, change, created, model, revealed, try_read};
use crate::{files_in, load, reference};

pub fn cases() -> Vec<PathBuf> {
    let cases: Vec<_> =
        files_in("provider").into_iter().filter(|case| case.join("put.json").exists()).collect();
    assert_eq!(cases.len(), 19);
    cases
}

/// The state's values, untouched, as a request.
fn state_as_request(case: &Path) -> Value {
    let state = load(&case.join("state.json"));
    let resources = state["values"]["root_module"]["resources"].as_array().unwrap();
    let set =
        resources.iter().find(|resource| resource["type"].as_str().unwrap().ends_with("scale_set")).unwrap();
    json!({ "type": set["type"], "subscription_id": SUBSCRIPTION, "spec": set["values"] })
}

pub fn state_model(case: &Path) -> Model<String> {
    model(&state_as_request(case))
}

fn converted(file: &Path, subscription: Option<&str>) -> Converted {
    let mut all = convert(&std::fs::read(file).unwrap(), subscription).unwrap();
    assert_eq!(all.len(), 1);
    all.remove(0)
}

/// A body less everything that only restates a default, with lists in one order.
fn meaning(key: &str, value: &Value, masked: bool) -> Option<Value> {
    let significant = [
        "lun",
        "capacity",
        "overprovision",
        "singlePlacementGroup",
        "provisionVMAgent",
        "enableAutomaticUpdates",
        "allowExtensionOperations",
    ];
    let defaults = [
        ("extensionsTimeBudget", "PT1H30M"),
        ("priority", "Regular"),
        ("privateIPAddressVersion", "IPv4"),
        ("publicIPAddressVersion", "IPv4"),
        ("tier", "Standard"),
        ("patchMode", "ImageDefault"),
        ("assessmentMode", "ImageDefault"),
        ("type", "None"),
    ];
    let meant = match value {
        _ if masked
            && value != ""
            && ["adminPassword", "customData", "protectedSettings", "content", "userData"].contains(&key) =>
        {
            "(secret)".into()
        }
        Value::Object(_)
            if ["tags", "settings", "protectedSettings", "userAssignedIdentities"].contains(&key) =>
        {
            value.clone()
        }
        Value::Object(members) => {
            members.iter().filter_map(|(key, v)| Some((key, meaning(key, v, masked)?))).collect()
        }
        Value::Array(items) if key != "dnsServers" => {
            let mut items: Vec<Value> = items.iter().filter_map(|item| meaning("", item, masked)).collect();
            items.iter_mut().for_each(Value::sort_all_objects);
            items.sort_by_key(Value::to_string);
            items.into()
        }
        Value::String(text) if defaults.contains(&(key, text)) => return None,
        Value::String(text) if ["protocol", "passName"].contains(&key) => text.to_lowercase().into(),
        _ if (value == false || value == 0) && !significant.contains(&key) => return None,
        _ => value.clone(),
    };
    (![json!(null), json!(""), json!([]), json!({})].contains(&meant)).then_some(meant)
}

#[track_caller]
fn assert_means_the_same(ours: &Value, case: &Path, masked: bool) {
    let mut theirs = load(&case.join("put.json"));
    theirs.as_object_mut().unwrap().remove("name");
    let [ours, theirs] = [ours, &theirs].map(|body| meaning("", body, masked).unwrap());
    assert!(ours == theirs, "{}\nours:   {ours}\ntheirs: {theirs}", case.display());
}

#[test]
fn a_states_values_read_as_a_spec_and_give_the_providers_request() {
    for case in cases() {
        let mut body = revealed(&state_model(&case)).create_body(OWNER);
        assert_eq!(body["tags"].as_object_mut().unwrap().remove("rollset-owner").unwrap(), OWNER);
        assert_means_the_same(&body, &case, false);
    }
}

#[test]
fn plans_and_states_convert_to_the_providers_request() {
    for case in cases() {
        for file in ["plan.json", "state.json", "terraform.tfstate"] {
            let mut converted = converted(&case.join(file), Some(SUBSCRIPTION));
            let unknown: Vec<_> = converted
                .warnings
                .iter()
                .filter(|w| !w.contains("a secret") && !w.contains("adopts"))
                .collect();
            if case.ends_with("linux-new-subnet") && file == "plan.json" {
                assert!(matches!(&unknown[..], [only] if only.contains("subnet_id: unknown")), "{unknown:?}");
                let subnet = "/spec/network_interface/0/ip_configuration/0/subnet_id";
                *converted.request.pointer_mut(subnet).unwrap() =
                    state_as_request(&case).pointer(subnet).unwrap().clone();
            } else {
                let expected = ["retired", "not pinned", "only a hash"];
                assert!(
                    unknown.iter().all(|w| expected.iter().any(|e| w.contains(e))),
                    "{}: {unknown:?}",
                    case.display()
                );
            }
            let yaml = converted.to_yaml();
            assert!(!yaml.to_lowercase().contains("placeholder"), "a secret is in {yaml}");
            assert_eq!(model(&yaml), model(&converted.request));
            assert_means_the_same(&model(&yaml).render(), &case, true);
        }
    }
}

#[test]
fn what_the_provider_made_is_adopted_with_an_empty_plan() {
    for case in cases() {
        let wanted = state_model(&case);
        let theirs = rollset_spec::Live::new(load(&case.join("put.json")));
        for (previous, live) in [(vec![], &theirs), (vec![wanted.clone()], &created(&wanted))] {
            let (plan, _) = change(&previous, &wanted, live);
            assert_eq!(plan.kind, PlanKind::Unchanged, "{}: {plan}", case.display());
        }
    }
}

#[test]
fn a_plan_from_an_older_provider_names_what_it_does_not_know() {
    let Converted { request, warnings } =
        converted(&reference("terraform-json/linux-scale-set-plan.json"), None);
    let unknown: Vec<_> =
        warnings.iter().filter(|w| !w.contains("a secret")).map(|w| w.split_once(": ").unwrap().0).collect();
    let unknown: Vec<_> = unknown.iter().map(|path| path.rsplit('.').next().unwrap()).collect();
    assert_eq!(unknown, ["load_balancer_backend_address_pool_ids", "subnet_id", "subscription_id"]);
    assert!(request["spec"]["extension"][0]["settings"]["commandToExecute"].is_string());
}

/// The path of each argument in a provider's schema, and whether anyone can set it.
fn arguments(block: &Value, path: &[String], found: &mut Vec<(Vec<String>, bool)>) {
    let within = |name: &String| [path, std::slice::from_ref(name)].concat();
    for (name, attribute) in block["attributes"].as_object().into_iter().flatten() {
        found.push((
            within(name),
            (attribute["optional"] == true || attribute["required"] == true) && within(name) != ["id"],
        ));
    }
    for (name, inner) in block["block_types"].as_object().into_iter().flatten() {
        arguments(&inner["block"], &within(name), found);
    }
}

/// The JSON pointer of each value at `path`, through any lists on the way.
fn pointers(value: &Value, at: &str, path: &[String]) -> Vec<String> {
    match (value, path) {
        (Value::Null, _) => vec![],
        (_, []) => vec![at.to_owned()],
        (Value::Array(items), _) => items
            .iter()
            .enumerate()
            .flat_map(|(i, item)| pointers(item, &format!("{at}/{i}"), path))
            .collect(),
        (_, [key, rest @ ..]) => pointers(&value[key], &format!("{at}/{key}"), rest),
    }
}

#[test]
fn no_argument_in_the_schemas_is_unknown_or_silently_dropped() {
    let states: Vec<Value> = cases().iter().map(|case| state_as_request(case)).collect();
    let mut dropped = BTreeSet::new();
    for schema in files_in("provider/schemas") {
        let kind = schema.file_stem().unwrap().to_str().unwrap();
        let mut found = Vec::new();
        arguments(&load(&schema)["block"], &[], &mut found);
        assert!(found.len() > 70);
        for (path, settable) in found {
            let spec = path.iter().rev().fold(json!("x"), |inner, key| json!({ key: inner }));
            let alone = json!({ "type": kind, "subscription_id": SUBSCRIPTION, "spec": spec });
            let problems = try_read(&alone.to_string()).unwrap_err().to_string();
            assert!(!problems.contains("known key"), "{kind}: {problems}");

            // It counts if, in some case, taking its value away or flipping it changes the request.
            let counts = states.iter().filter(|state| state["type"] == kind).any(|state| {
                pointers(&state["spec"], "/spec", &path).iter().any(|pointer| {
                    let others =
                        [state.pointer(pointer).unwrap().as_bool().map(|flag| !flag).into(), json!("x")];
                    others.into_iter().any(|other| {
                        let mut altered = state.clone();
                        *altered.pointer_mut(pointer).unwrap() = other;
                        try_read(&altered.to_string()) != try_read(&state.to_string())
                    })
                })
            });
            if settable && !counts {
                dropped.insert(format!("{kind}: {}", path.join(".")));
            }
        }
    }
    assert_eq!(dropped, BTreeSet::new());
}

#[test]
fn what_the_provider_computes_is_not_taken_for_unknown() {
    for schema in files_in("provider/schemas") {
        let schema_name = schema.file_stem().unwrap().to_str().unwrap().to_owned();
        let schema = load(&schema);
        let mut found = Vec::new();
        arguments(&schema["block"], &[], &mut found);
        for (path, _) in found {
            let (name, blocks) = path.split_last().unwrap();
            let block =
                blocks.iter().fold(&schema["block"], |block, name| &block["block_types"][name]["block"]);
            let nest = |leaf: Value| blocks.iter().rev().fold(leaf, |inner, key| json!({ key: [inner] }));
            let change = json!({ "after": nest(json!({})), "after_unknown": nest(json!({ name: true })) });
            let plan = json!({ "resource_changes": [{ "type": schema_name, "change": change }] });
            let warnings =
                convert(plan.to_string().as_bytes(), Some(SUBSCRIPTION)).unwrap().remove(0).warnings;
            let is_named = warnings.iter().any(|warning| warning.contains(&format!("{name}: unknown")));
            assert!(!(is_named && block["attributes"][name]["computed"] == true), "{path:?} is computed");
            // Some names are computed in one type and not in another; there the configuration decides.
            let elsewhere = [
                "action",
                "caching",
                "computer_name_prefix",
                "disk_size_gb",
                "extension_operations_enabled",
                "id",
                "instances",
                "license_type",
                "load_balancer_inbound_nat_rules_ids",
                "lun",
                "platform_fault_domain_count",
                "single_placement_group",
            ];
            assert!(
                is_named
                    || block["attributes"][name]["computed"] == true
                    || elsewhere.contains(&name.as_str()),
                "{path:?} is lost"
            );
        }
    }
}
