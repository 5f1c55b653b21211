//! Holds load balancers, metrics, alerts, Run Command, boot diagnostics, NICs and autoscale to recordings and examples.
//!
//! None of these recordings begins with the creation of its resource, so each is first given one.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use rollset_simulator::{CallKind, Response};
use serde_json::{Value, json};

use crate::replay::{Exchange, Replay};
use crate::{assert_none, shape_of};

const RECORDINGS: [&str; 11] = [
    "gateway-backend-health",
    "gateway-backend-health-empty",
    "load-balancer-uniform-pool",
    "load-balancer-flexible-pool",
    "metrics-no-data",
    "metrics-vm-cpu",
    "excerpt-alerts",
    "uniform-run-command-managed",
    "vm-run-command-managed",
    "vm-boot-diagnostics",
    "uniform-scale-out-patch",
];

/// Inbound NAT and public frontends, which the simulator does not have.
const LEFT_OUT: [&str; 3] = ["/inboundNatRules", "/loadBalancerInboundNatRules", "/publicIPAddress"];

/// In the main suite's recording of a set's NIC, and newer than the one here.
const NEWER: [&str; 7] = [
    "/nicType",
    "/allowPort25Out",
    "/auxiliaryMode",
    "/auxiliarySku",
    "/disableTcpStateTracking",
    "/enableFpga",
    "/vnetEncryptionSupported",
];

const GROUP: &str = "/subscriptions/s/resourceGroups/g/providers";
const SET: &str = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachineScaleSets/web";

fn read(file: &str) -> String {
    let root = std::env::var_os("ROLLSET_REFERENCE_DIR").expect("ROLLSET_REFERENCE_DIR is not set");
    fs::read_to_string(PathBuf::from(root).join("rollouts").join(file)).unwrap()
}

fn example(file: &str) -> Value {
    serde_json::from_str::<Value>(&read(&format!("examples/{file}.json"))).unwrap()["responses"].take()
}

/// Creates a scale set or a VM, in the pool `web` of the load balancer or gateway `front`.
fn create(replay: &mut Replay, id: &str, mode: &str, front: &str) {
    let pools = if front.contains("Gateways") {
        "applicationGatewayBackendAddressPools"
    } else {
        "loadBalancerBackendAddressPools"
    };
    let nic = json!({ "ipConfigurations": [{ "name": "ip", "properties": {
        "subnet": { "id": "/virtualNetworks/net/subnets/web" },
        pools: [{ "id": format!("{front}/backendAddressPools/web") }],
    } }] });
    let mut profile = json!({
        "osProfile": { "adminUsername": "ops", "adminPassword": "pw" },
        "storageProfile": { "imageReference": { "publisher": "a", "offer": "b", "sku": "c", "version": "1.0.0" } },
        "diagnosticsProfile": { "bootDiagnostics": { "enabled": true } },
    });
    let body = if id.contains("/virtualMachines/") {
        let nic_id = format!("{GROUP}/Microsoft.Network/networkInterfaces/nic");
        replay.put(&nic_id, &json!({ "location": "westus", "properties": nic }));
        profile["osProfile"]["computerName"] = "vm".into();
        profile["hardwareProfile"]["vmSize"] = "Standard_D2s_v5".into();
        profile["networkProfile"]["networkInterfaces"] = json!([{ "id": nic_id }]);
        json!({ "location": "westus", "properties": profile })
    } else {
        profile["osProfile"]["computerNamePrefix"] = "web".into();
        profile["networkProfile"]["networkInterfaceConfigurations"] =
            json!([{ "name": "nic", "properties": nic }]);
        json!({
            "location": "westus",
            "sku": { "name": "Standard_D2s_v5", "capacity": 2 },
            "properties": {
                "orchestrationMode": mode,
                "platformFaultDomainCount": 1,
                "overprovision": false,
                "virtualMachineProfile": profile,
            },
        })
    };
    let created = replay.put(id, &body);
    assert_eq!(created.status, 201, "{}", created.json());
}

fn balancer(id: &str, probed: bool) -> Value {
    json!({ "kind": "load_balancer", "id": id, "rules": [{ "name": "http", "pool": "web", "probed": probed }] })
}

/// An Azure in which the first exchange of a recording makes sense.
fn prepare(name: &str, first: &Exchange) -> Replay {
    let (mut replay, id) = (Replay::new(), first.set_id());
    // The recording of CPU asks about a day in 2020.
    replay.now = "2020-04-06T00:00:00Z".parse().unwrap();
    match first.kind() {
        CallKind::BackendHealth => {
            if !name.ends_with("empty") {
                create(&mut replay, SET, "Uniform", &id);
            }
            replay.intervene(json!({ "kind": "application_gateway", "id": id, "pools": ["web"] }));
        }
        CallKind::GetLoadBalancer => {
            let is_uniform = name.contains("uniform");
            create(&mut replay, SET, if is_uniform { "Uniform" } else { "Flexible" }, &id);
            replay.intervene(balancer(&id, is_uniform));
        }
        CallKind::ListAlerts => {
            let subscription = id.split('/').nth(2).unwrap();
            let rule = format!(
                "/subscriptions/{subscription}/resourceGroups/g/providers/Microsoft.Insights/metricAlerts/a"
            );
            replay.intervene(json!({ "kind": "alert_rule", "id": rule }));
            for kind in ["fire_alert", "resolve_alert"].repeat(30) {
                replay.intervene(json!({ "kind": kind, "id": rule }));
            }
        }
        _ => {
            create(&mut replay, &id, "Uniform", "/loadBalancers/lb");
            replay.intervene(json!({ "kind": "script", "contains": "Write-Host", "exit_code": 127 }));
            if name == "metrics-no-data" {
                replay.intervene(json!({ "kind": "silence_metrics" }));
            }
            replay.now = "2020-04-09T00:00:00Z".parse().unwrap();
        }
    }
    replay
}

fn replayed() -> Vec<(String, Exchange, Response)> {
    let mut all = Vec::new();
    for name in RECORDINGS {
        let text = read(&format!("recordings/{name}.jsonl"));
        let mut exchanges: Vec<Exchange> =
            text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        exchanges
            .retain(|exchange| name != "uniform-scale-out-patch" || exchange.kind() == CallKind::ListSetNics);
        let mut replay = prepare(name, &exchanges[0]);
        for (index, recorded) in exchanges.into_iter().enumerate() {
            // One recorder overwrote the time span.
            let url = recorded.url.as_str().replace("timespan=0000-00-00", "timespan=PT1H");
            let response = match recorded.kind() {
                CallKind::Poll => replay.send(&recorded).unwrap(),
                _ => replay.forward(&recorded, &url, &recorded.request_body),
            };
            all.push((format!("{name}:{}", index + 1), recorded, response));
        }
    }
    assert!(all.len() > 40, "only {} exchanges were replayed", all.len());
    all
}

#[test]
fn statuses_states_headers_and_buckets_are_as_recorded() {
    let summary = |status: u16, body: &Value| {
        let (properties, view) = (&body["properties"], &body["properties"]["instanceView"]);
        json!([
            status,
            body["status"],
            properties["provisioningState"],
            view["executionState"],
            view["executionMessage"]
        ])
    };
    let buckets = |header: Option<&str>| -> BTreeSet<_> {
        header
            .unwrap_or_default()
            .split(',')
            .filter_map(|item| Some(item.split_once(';')?.0.to_owned()))
            .collect()
    };
    let mut problems = Vec::new();
    for (place, recorded, response) in replayed() {
        let (want, got) =
            (summary(recorded.status, &recorded.response_body), summary(response.status, &response.json()));
        if want != got {
            problems.push(format!("{place}: recorded {want}, simulated {got} {}", response.json()["error"]));
        }
        for name in
            recorded.response_headers.keys().map(String::as_str).chain(["azure-asyncoperation", "location"])
        {
            if recorded.response_headers.contains_key(name) != response.header(name).is_some() {
                problems.push(format!("{place}: {name}"));
            }
        }
        let header = "x-ms-ratelimit-remaining-resource";
        let (want, got) = (
            buckets(recorded.response_headers.get(header).map(String::as_str)),
            buckets(response.header(header)),
        );
        if want != got {
            problems.push(format!("{place}: recorded {want:?}, simulated {got:?}"));
        }
    }
    assert_none(&problems);
}

#[test]
fn bodies_have_the_recorded_members_and_no_others() {
    let mut problems = Vec::new();
    for (place, recorded, response) in replayed() {
        let (want, got) = (shape_of(&recorded.response_body), shape_of(&response.json()));
        let lacking = want.difference(&got).filter(|path| !LEFT_OUT.iter().any(|part| path.contains(part)));
        problems.extend(lacking.map(|path| format!("{place} lacks {path}")));
        let invented = got.difference(&want).filter(|path| !NEWER.iter().any(|end| path.ends_with(end)));
        problems.extend(invented.map(|path| format!("{place} invents {path}")));
    }
    assert_none(&problems);
}

#[test]
fn rule_health_is_as_in_the_official_example() {
    let (mut replay, example) = (Replay::new(), example("network/LoadBalancerHealth"));
    let id = format!("{GROUP}/Microsoft.Network/loadBalancers/lb");
    create(&mut replay, SET, "Uniform", &id);
    replay.intervene(balancer(&id, true));
    let url = format!("http://localhost{id}/loadBalancingRules/http/health?api-version=2024-05-01");
    let accepted = replay.call("POST", &url, &Value::Null);
    assert_eq!(accepted.status, 202);
    assert!(
        example["202"]["headers"].as_object().unwrap().keys().all(|name| accepted.header(name).is_some())
    );
    replay.settle();
    let (got, want) = (
        replay.call("GET", accepted.header("location").unwrap(), &Value::Null).json(),
        &example["200"]["body"],
    );
    assert_eq!(shape_of(&got), shape_of(want));
    for pointer in ["/loadBalancerBackendAddresses/0/state", "/loadBalancerBackendAddresses/0/reason"] {
        assert_eq!(got.pointer(pointer), want.pointer(pointer));
    }
}

#[test]
fn dimensions_are_as_in_the_official_example() {
    let mut replay = Replay::new();
    create(&mut replay, SET, "Uniform", "/loadBalancers/lb");
    let query = "$filter=VMName eq '*'&resulttype=metadata&api-version=2023-10-01";
    let got = replay.call(
        "GET",
        &format!("http://localhost{SET}/providers/Microsoft.Insights/metrics?{query}"),
        &Value::Null,
    );
    assert_eq!(
        (got.status, shape_of(&got.json())),
        (200, shape_of(&example("metrics/GetMetricMetadata")["200"]["body"]))
    );
}

#[test]
fn an_autoscale_setting_has_only_recorded_members() {
    let mut replay = Replay::new();
    create(&mut replay, SET, "Uniform", "/loadBalancers/lb");
    replay.intervene(json!({ "kind": "autoscale_setting", "set": SET, "maximum": 3 }));
    let url = format!("http://localhost{GROUP}/Microsoft.Insights/autoscalesettings?api-version=2022-10-01");
    let listed = replay.call("GET", &url, &Value::Null).json();
    let text = read("recordings/autoscale-fixed-count.jsonl");
    let recorded = serde_json::from_str::<Exchange>(text.lines().nth(1).unwrap()).unwrap().response_body;
    assert_eq!(shape_of(&listed).difference(&shape_of(&recorded)).next(), None);
    let maximum = "/value/0/properties/profiles/0/capacity/maximum";
    assert_eq!(listed.pointer(maximum), recorded.pointer(maximum));
}
