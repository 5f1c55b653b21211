//! The ARM client reads what checks, health and surge need from Azure's recorded replies and its official examples.

use std::sync::Arc;
use std::time::Duration;

use azure_core::http::Request;
use azure_core::http::headers::AUTHORIZATION;
use jiff::Timestamp;
use rollset_compute::{
    Azure, CommandId, Execution, Guest, Guests, Health, Instance, LoadBalancers, Monitor, Probe, ProbeReport,
    Script, TimeRange, TimeSeries,
};
use rollset_engine::{Permit, SystemClock};
use rollset_spec::{Metric, Orchestration};
use serde_json::{Value, json};

use crate::common::{items, text};
use crate::replay::{Exchange, play};
use crate::{load, reference};

const ARM: &str = "https://management.azure.com";

fn recording(name: &str) -> Vec<Exchange> {
    Exchange::read_all(&reference(&format!("rollouts/recordings/{name}.jsonl")))
}

fn example(name: &str) -> Value {
    load(&reference(&format!("rollouts/examples/{name}.json")))
}

/// The id of the resource that a call was for, whose path goes on with `rest`.
fn resource_of(exchange: &Exchange, rest: &str) -> String {
    let path = exchange.url.path();
    path[..path.to_lowercase().rfind(&rest.to_lowercase()).unwrap()].to_owned()
}

/// Asks a probe, and follows its answer through every exchange.
async fn report(exchanges: &[Exchange], id: String, pools: &[String]) -> Vec<(String, Health)> {
    let probe = Probe { id, pools: pools.to_vec(), lag: Duration::ZERO };
    let (members, asked) = play(exchanges, async |arm| {
        let mut pending = None;
        loop {
            match arm.backend_health(&probe, pending.as_deref()).await.unwrap() {
                ProbeReport::Pending { url, .. } => pending = Some(url),
                ProbeReport::Ready(members) => return members,
            }
        }
    })
    .await;
    for (poll, recorded) in asked.iter().zip(exchanges).skip(1) {
        assert_eq!(poll.url(), &recorded.url, "a result's URL is signed, and must be used as it is");
    }
    members
}

#[tokio::test]
async fn a_gateway_reports_the_nics_of_the_pool_that_was_asked_about() {
    let exchanges = &recording("gateway-backend-health")[..2];
    let gateway = resource_of(&exchanges[0], "/backendhealth");
    let pool = |name| [format!("{gateway}/backendAddressPools/{name}").to_lowercase()];
    let members = report(exchanges, gateway.clone(), &pool("nicBackend")).await;
    let [(configuration, Health::Unhealthy)] = &members[..] else { panic!("{members:?}") };
    assert!(configuration.ends_with("/networkinterfaces/nicvm07141c0730335e/ipconfigurations/primary"));
    // Its servers are bare addresses, which no scale set has.
    assert_eq!(report(exchanges, gateway.clone(), &pool("backendef609353dc")).await, []);
}

#[tokio::test]
async fn a_gateway_is_polled_through_a_second_202_to_an_empty_pool() {
    let exchanges = recording("gateway-backend-health-empty");
    let gateway = resource_of(&exchanges[0], "/backendhealth");
    let pool = format!("{gateway}/backendAddressPools/appGatewayBackendPool").to_lowercase();
    assert_eq!(report(&exchanges, gateway, &[pool]).await, []);
}

#[tokio::test]
async fn a_recorded_rule_is_found_and_the_official_example_gives_its_health() {
    let balancer = recording("load-balancer-uniform-pool").remove(0);
    let properties = &balancer.body["properties"];
    let pools = [text(&properties["backendAddressPools"][0]["id"]).to_lowercase()];
    let owner = text(&balancer.body["id"]).to_lowercase();
    let probes = balancer.answer(async |arm| arm.probes(&owner, &pools).await.unwrap()).await;
    let id = text(&properties["loadBalancingRules"][0]["id"]).to_owned();
    // Two misses of 15 s, and one interval more.
    assert_eq!(probes, [Probe { id: id.clone(), pools: pools.to_vec(), lag: Duration::from_secs(45) }]);

    let replies = example("network/LoadBalancerHealth")["responses"].take();
    let headers = replies["202"]["headers"].as_object().unwrap();
    let accepted = Exchange {
        status: 202,
        headers: headers.iter().map(|(name, url)| (name.to_lowercase(), text(url).to_owned())).collect(),
        ..Exchange::made_up("POST", &format!("{ARM}{id}/health"), Value::Null)
    };
    let result = Exchange::made_up("GET", text(&headers["Location"]), replies["200"]["body"].clone());
    let member = text(&result.body["loadBalancerBackendAddresses"][0]["networkInterfaceIPConfigurationId"]);
    let healthy = [(member.to_lowercase(), Health::Healthy)];
    assert_eq!(report(&[accepted, result], id, &pools).await, healthy);
}

async fn read_metric(exchange: &Exchange) -> Result<Vec<TimeSeries>, String> {
    let resource = resource_of(exchange, "/providers/Microsoft.Insights/metrics");
    let metric: Metric = serde_json::from_value(json!({ "name": "Percentage CPU" })).unwrap();
    let (start, end) = text(&exchange.body["timespan"]).split_once('/').unwrap();
    let range =
        TimeRange { start: start.parse().unwrap(), end: end.parse().unwrap(), step: Duration::from_mins(1) };
    let (series, asked) =
        play(std::slice::from_ref(exchange), async |arm| arm.metric(&resource, &metric, false, range).await)
            .await;
    let query = asked[0].url().query().unwrap();
    assert!(query.contains("metricnames=Percentage%20CPU") && query.contains("interval=PT1M"), "{query}");
    series.map_err(|error| error.to_string())
}

fn metric_example(name: &str) -> Exchange {
    let mut example = example(&format!("metrics/{name}"));
    let url =
        format!("{ARM}/{}/providers/Microsoft.Insights/metrics", text(&example["parameters"]["resourceUri"]));
    Exchange::made_up("GET", &url, example["responses"]["200"]["body"].take())
}

#[tokio::test]
async fn a_metric_has_a_point_for_each_minute_with_data_and_for_no_other() {
    let day = read_metric(&recording("metrics-vm-cpu")[0]).await.unwrap();
    assert_eq!((day.len(), day[0].points.len()), (1, 1440));
    assert_eq!(day[0].points[0], ("2020-04-07T00:08:00Z".parse().unwrap(), 1.855));

    let new_vm = read_metric(&recording("metrics-no-data")[0]).await.unwrap();
    assert_eq!(new_vm, [TimeSeries { name: String::new(), points: Vec::new() }]);
}

#[tokio::test]
async fn a_metric_is_named_by_its_dimensions_and_can_fail_inside_a_200() {
    let split = read_metric(&metric_example("GetMetric")).await.unwrap();
    assert_eq!([&split[0].name, &split[1].name], ["tier=Hot", "tier=Standard"]);
    let error = read_metric(&metric_example("GetMetricError")).await.unwrap_err();
    assert!(error.contains("InvalidSamplingType"), "{error}");
}

/// The recorded list was not filtered by rule. The rule and the second page have no recording.
#[tokio::test]
async fn a_rules_own_alerts_that_have_not_resolved_are_read_through_every_page() {
    let list = recording("excerpt-alerts").remove(0);
    let id = text(&list.body["value"][2]["properties"]["essentials"]["alertRule"]).to_owned();
    let rule = Exchange::made_up("GET", &format!("{ARM}{id}"), json!({ "properties": { "enabled": true } }));
    let last_page = Exchange::made_up("GET", text(&list.body["nextLink"]), json!({ "value": [] }));
    let (rule, asked) = play(&[rule, list, last_page], async |arm| arm.alert_rule(&id).await.unwrap()).await;
    assert_eq!(rule.fired_at, ["2019-06-24T23:18:39.4599735Z".parse::<Timestamp>().unwrap()]);
    assert!(asked[1].url().query_pairs().any(|(name, value)| name == "alertRule" && value == id));
}

#[tokio::test]
async fn a_script_that_exited_127_has_failed_though_its_command_has_succeeded() {
    for name in ["uniform-run-command-managed", "vm-run-command-managed"] {
        let exchanges = recording(name);
        let (put, get, delete) = (&exchanges[0], &exchanges[4], &exchanges[11]);
        assert_eq!(get.body["properties"]["provisioningState"], "Succeeded");
        let id = CommandId {
            instance: resource_of(put, "/runCommands/"),
            location: "westus".to_owned(),
            name: text(&get.body["name"]).to_owned(),
        };
        let script =
            Script { source: "true".to_owned(), secrets: [].into(), timeout: Duration::from_mins(1) };
        let permit = || Permit::new(&SystemClock, Timestamp::MAX);
        put.answer(async |arm| arm.start_command(&id, &script, permit()).await.unwrap()).await;
        let execution = get.answer(async |arm| arm.command(&id).await.unwrap()).await;
        let Some(Execution::Exited { code: 127, said }) = execution else { panic!("{name}: {execution:?}") };
        assert!(said.ends_with("Write-Host: command not found"), "{said}");
        delete.answer(async |arm| arm.delete_command(&id, permit()).await.unwrap()).await;
    }
}

/// A set's NICs, and its instances, which are fewer: the NICs of overprovisioning are still listed.
async fn recorded_set() -> (Exchange, Vec<Instance>) {
    let exchanges = recording("uniform-scale-out-patch");
    let id = resource_of(&exchanges[2], "/virtualMachines").parse().unwrap();
    let instances = exchanges[2].answer(async |arm| arm.instances(&id, Orchestration::Uniform).await).await;
    (exchanges[1].clone(), instances.unwrap())
}

#[tokio::test]
async fn each_instance_gets_the_address_of_its_own_nic() {
    let (nics, instances) = recorded_set().await;
    assert_eq!(items(&nics.body["value"]).len(), 7);
    let addresses = nics.answer(async |arm| arm.private_ips(&instances).await.unwrap()).await;
    let found: Vec<_> = instances.iter().map(|it| format!("{} {}", it.id, addresses[&it.vm_id])).collect();
    assert_eq!(found, ["0 172.16.1.4", "2 172.16.1.6", "4 172.16.1.8"]);
}

/// The blob's replies have no recording.
#[tokio::test]
async fn a_serial_log_is_read_at_its_signed_url_with_no_token() {
    let links = recording("vm-boot-diagnostics").remove(0);
    let guest =
        Guest { resource_id: resource_of(&links, "/retrieveBootDiagnosticsData"), ..Guest::default() };
    let vm = Instance { guest: Arc::new(guest), ..recorded_set().await.1.remove(0) };
    let blob = text(&links.body["serialConsoleLogBlobUri"]).to_owned();
    let head = Exchange {
        headers: [("content-length".to_owned(), "2".to_owned())].into(),
        ..Exchange::made_up("HEAD", &blob, Value::Null)
    };
    let exchanges = [links, head, Exchange::made_up("GET", &blob, json!(42))];
    let (log, asked) = play(&exchanges, async |arm| arm.serial_log(&vm).await.unwrap()).await;
    assert_eq!((&*log, asked[2].url()), ("42", &exchanges[2].url));
    let has_token = |call: &Request| call.headers().get_optional_str(&AUTHORIZATION).is_some();
    assert_eq!(asked.iter().map(has_token).collect::<Vec<_>>(), [true, false, false]);
}

#[tokio::test]
async fn a_recorded_autoscale_setting_gives_the_maximum_of_its_own_set_alone() {
    let list = recording("autoscale-fixed-count").remove(1);
    let set = text(&list.body["value"][0]["properties"]["targetResourceUri"]);
    for (set, maximums) in [(set.to_owned(), vec![3]), (format!("{set}0"), vec![])] {
        let id = set.parse().unwrap();
        assert_eq!(list.answer(async |arm| arm.autoscale_maximums(&id).await).await, Ok(maximums));
    }
}
