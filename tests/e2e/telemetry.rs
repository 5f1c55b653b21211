//! The handler's logs as the Functions host reads them, and its metrics as a collector does.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::http::HeaderMap;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest as Export;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::{metric, number_data_point};
use prost::Message;
use rollset_simulator::{CallKind, Defect, Fault, Intervention, ThrottleShape};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::common::{Handler, Request, Store, World, image, listen, text, until};

struct Collector {
    url: String,
    last: Arc<Mutex<Export>>,
}

impl Collector {
    async fn start() -> Self {
        let last = Arc::<Mutex<Export>>::default();
        let kept = Arc::clone(&last);
        let receive = async move |headers: HeaderMap, body: Bytes| {
            assert_eq!(headers["x-api-key"], "collector-key");
            assert!(!headers.contains_key("authorization"));
            *kept.lock().unwrap() = Export::decode(body).unwrap();
        };
        let routes = Router::new().route("/v1/metrics", axum::routing::post(receive));
        Self { url: listen(routes).await, last }
    }

    /// A counter's total, or a histogram's sum, over the points that have all of `wanted`.
    fn total(&self, name: &str, wanted: &[(&str, &str)]) -> f64 {
        let has_all = |attributes: &[KeyValue]| {
            wanted.iter().all(|&(key, value)| {
                let found = attributes.iter().find(|it| it.key == key).and_then(|it| it.value.clone()?.value);
                found == Some(any_value::Value::StringValue(value.to_owned()))
            })
        };
        let export = self.last.lock().unwrap().clone();
        let scopes = export.resource_metrics.into_iter().flat_map(|it| it.scope_metrics);
        match scopes.flat_map(|it| it.metrics).find(|it| it.name == name).and_then(|it| it.data) {
            Some(metric::Data::Sum(sum)) => (sum.data_points.iter().filter(|it| has_all(&it.attributes)))
                .map(|point| match point.value {
                    Some(number_data_point::Value::AsDouble(value)) => value,
                    other => panic!("{other:?}"),
                })
                .sum(),
            Some(metric::Data::Histogram(histogram)) => histogram
                .data_points
                .iter()
                .filter(|it| has_all(&it.attributes))
                .filter_map(|it| it.sum)
                .sum(),
            _ => 0.0,
        }
    }
}

async fn run_ends(handler: &mut Handler, id: &str, request: Request, state: &str) {
    handler.deploy(id, request).await;
    handler.process.hear(&format!("state={state}")).await;
}

#[tokio::test]
#[expect(clippy::float_cmp, reason = "these are whole counts")]
async fn a_collector_gets_what_really_happened_by_the_time_that_the_handler_ends() {
    let (mut world, collector) = (World::on(Store::Cosmos).await, Collector::start().await);
    world.set("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
    world.set("OTEL_EXPORTER_OTLP_HEADERS", "x-api-key=collector-key");
    let throttle = Fault::Throttle { shape: ThrottleShape::Arm, retry_after: 0 };
    world.azure.arm_fault(CallKind::PutSet, 2, throttle).unwrap();
    let mut handler = world.serve().await;
    run_ends(&mut handler, "create", Request::web(), "succeeded").await;
    handler.process.stop(Signal::TERM).await.exits(0);

    let calls = f64::from(u32::try_from(world.calls().len()).unwrap());
    assert_eq!(collector.total("rollset.arm.calls", &[]), calls);
    assert_eq!(collector.total("rollset.arm.calls", &[("method", "PUT"), ("status", "201")]), 1.0);
    assert_eq!(collector.total("rollset.throttles", &[("service", "arm")]), 2.0);
    let ended = [("event", "ended"), ("state", "succeeded"), ("action", "apply"), ("kind", "set")];
    assert_eq!(collector.total("rollset.run.events", &ended), 1.0);
    assert!(collector.total("rollset.cosmos.request_charge", &[]) > 0.0);
    assert!(collector.total("rollset.step.duration", &[("outcome", "ok")]) > 0.0);
}

#[tokio::test]
async fn trouble_with_metrics_is_logged_and_stops_no_run() {
    let collector = Collector::start().await;
    for (endpoint, complaint) in [
        ("collector:4318".to_owned(), "OTEL_EXPORTER_OTLP_ENDPOINT: give an http or https URL"),
        (format!("{}/elsewhere", collector.url), "the collector answered 404"),
    ] {
        let mut world = World::new().await;
        world.set("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint);
        world.set("OTEL_METRIC_EXPORT_INTERVAL", 100);
        let mut handler = world.serve().await;
        run_ends(&mut handler, "create", Request::web(), "succeeded").await;
        handler.process.hear(complaint).await;
    }
}

/// The level at which the host files a line of standard error, after its `WorkerProcess`.
fn filed_as(line: &str) -> &'static str {
    let has = |word| line.to_lowercase().contains(word);
    match () {
        () if has("warn") => "WARN",
        () if has("error") || has("fail") || has("severe") => "ERROR",
        () => "INFO",
    }
}

#[tokio::test]
async fn the_host_files_each_line_at_its_own_level() {
    let world = World::new().await;
    world.given(Request::web()).await;
    world.intervene(Intervention::BreakImage { image: image("2.0.0"), defect: Defect::Unhealthy });
    let platform = [
        ("FUNCTIONS_CUSTOMHANDLER_WORKER_ID", "1"),
        ("FUNCTIONS_CUSTOMHANDLER_PORT", "0"),
        ("WEBSITE_AUTH_ENABLED", "True"),
    ];
    let serve =
        platform.iter().fold(world.command(&["serve"]), |it, (name, value)| it.env(name, value)).spawn();
    let parse =
        |line: &str| serde_json::from_str::<Value>(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    let mut url = None;
    until("the handler", async || {
        let line = serve
            .stdout()
            .split_inclusive('\n')
            .rfind(|it| it.contains("listening on ") && it.ends_with('\n'))
            .map(parse);
        url = line.map(|line| text(&line["message"]).replace("listening on ", "http://"));
        url.is_some()
    })
    .await;
    let mut handler = Handler { process: serve, url: url.unwrap() };

    let bad_image = Request::web().image("2.0.0").with("rollout.health_timeout", "1s");
    handler.deploy("warn-of-error-and-failure", bad_image).await;
    handler.process.hear("halted").await;
    assert_eq!(handler.post("step", "not an invocation").await.0, 400);
    let ended = handler.process.stop(Signal::TERM).await.exits(0).prints(&["warn-of-error-and-failure"]);

    assert!(ended.stdout.lines().all(|line| parse(line)["level"] == "INFO"), "{ended}");
    assert!(ended.stderr.lines().all(|line| parse(line)["level"] == filed_as(line)), "{ended}");
    let lines: Vec<_> = ended.stderr.lines().map(parse).collect();
    assert!(lines.iter().any(|line| line["level"] == "ERROR"), "{ended}");
    let halt = lines.iter().find(|line| line["state"] == "halted").unwrap();
    let status = world.status("web").await;
    assert_eq!((&halt["level"], &halt["span"]["run"]), (&json!("WARN"), &status["run"]["id"]));
}
