//! A real Prometheus on loopback, which scrapes metrics that the test serves for the instances of the set `web`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::routing::get;
use serde_json::{Value, json};

use crate::common::{Command, Running, World, assert_no_way_out, client, id, items, listen, text, until};

/// The versions of the image that pass their probe and are bad all the same.
pub const SERVES_ERRORS: &str = "2.0.0";
pub const IS_SLOWER: &str = "3.0.0";
pub const IS_SILENT: &str = "4.0.0";

/// Room for several scrapes, so that `rate` has two though the machine is busy.
pub const WINDOW: &str = "3s";

pub struct Prometheus {
    pub url: String,
    _process: Running,
}

impl Prometheus {
    /// Returns once every instance has a rate.
    pub async fn scraping(world: &World) -> Self {
        assert_no_way_out();
        let target =
            serve_metrics(format!("{}/simulator/truth{}", world.azure.arm_endpoint(), id("web"))).await;
        // One target speaks for every instance, so the `instance` labels are its own.
        let job = json!({
            "job_name": "web", "scrape_interval": "500ms", "honor_labels": true,
            "static_configs": [{ "targets": [target.trim_start_matches("http://")] }],
        });
        world.write("prometheus.yml", json!({ "scrape_configs": [job] }));
        let arguments =
            ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--web.listen-address=127.0.0.1:0"];
        let path = std::env::var_os("PATH").unwrap();
        let mut process = Command::new("prometheus", &arguments, world.folder()).env("PATH", path).spawn();
        process.hear("Server is ready to receive web requests").await;
        process.hear(r#"msg="Listening on""#).await;
        let log = process.stderr();
        let address = log.split_once(r#"msg="Listening on" address="#).unwrap().1.split_whitespace().next();
        let url = format!("http://{}", address.unwrap());

        let query = format!("{url}/api/v1/query?query=rate(http_request_duration_seconds_count[{WINDOW}])");
        let has_rates =
            async || items(&fetch(&query).await["data"]["result"]).len() == world.versions().len();
        until("Prometheus to scrape every instance", has_rates).await;
        Self { url, _process: process }
    }
}

async fn fetch(url: &str) -> Value {
    client().get(url).send().await.unwrap().json().await.unwrap()
}

/// What one application has counted since it started.
#[derive(Default)]
struct Counters {
    passed: u32,
    failed: u32,
    seconds: f64,
}

async fn serve_metrics(truth_url: String) -> String {
    let by_disk = Arc::new(Mutex::new(BTreeMap::new()));
    let scrape = move || {
        let (by_disk, truth_url) = (by_disk.clone(), truth_url.clone());
        async move {
            let truth = fetch(&truth_url).await;
            metrics(items(&truth["instances"]), &mut by_disk.lock().unwrap())
        }
    };
    listen(Router::new().route("/metrics", get(scrape))).await
}

/// Has each serving instance take 100 more requests, and returns its counters as Prometheus reads them.
fn metrics(instances: &[Value], by_disk: &mut BTreeMap<String, Counters>) -> String {
    let mut page = String::new();
    for (instance, place) in instances.iter().zip(0..) {
        let (version, address) = (&instance["exact_version"], text(&instance["private_address"]));
        if instance["serving"] != true || version == IS_SILENT {
            continue;
        }
        let counters = by_disk.entry(format!("{address} {version}")).or_default();
        let failures = if version == SERVES_ERRORS { 20 } else { 0 };
        // Machines differ by a few percent.
        let latency = (0.1 + 0.002 * f64::from(place % 3)) * if version == IS_SLOWER { 1.5 } else { 1.0 };
        counters.passed += 100 - failures;
        counters.failed += failures;
        counters.seconds += 100.0 * latency;

        let Counters { passed, failed, seconds } = *counters;
        let mut add = |name: &str, labels: &str, value: f64| {
            writeln!(page, r#"{name}{{instance="{address}:9100"{labels}}} {value}"#).unwrap();
        };
        add("http_requests_total", r#",code="200""#, passed.into());
        // As in the client libraries, a series does not exist until it has been counted.
        if failed > 0 {
            add("http_requests_total", r#",code="500""#, failed.into());
        }
        add("http_request_duration_seconds_sum", "", seconds);
        add("http_request_duration_seconds_count", "", (passed + failed).into());
    }
    page
}
