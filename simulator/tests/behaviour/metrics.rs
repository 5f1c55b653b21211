//! Azure Monitor's metrics, and the stand-in for Prometheus.

use rollset_simulator::{CallKind, Fault, Request, Response};
use serde_json::{Value, json};

use crate::fleet::{BALANCER, NEW, column, one_of_each};
use crate::support::{Rig, SET, flexible};

const EACH: &str = "$filter=VMName eq '*'";

fn ask(rig: &mut Rig, id: &str, query: &str) -> Response {
    rig.at("GET", &format!("{id}/providers/Microsoft.Insights/metrics?{query}"))
}

fn series(rig: &mut Rig, id: &str, query: &str) -> Value {
    ask(rig, id, query).json()["value"][0]["timeseries"].take()
}

fn averages(series: &Value) -> Vec<Option<f64>> {
    column(&series["data"], "/average").iter().map(Value::as_f64).collect()
}

fn prometheus(rig: &mut Rig, call: &str) -> Response {
    rig.send(&Request::new("GET", format!("http://localhost/prometheus/api/v1/{call}")))
}

fn samples(rig: &mut Rig, query: &str) -> Value {
    prometheus(rig, &format!("query?query={query}")).json()["data"]["result"].take()
}

#[test]
fn every_kind_of_guest_has_host_metrics_but_for_the_newest_minute() {
    for (mut rig, id) in one_of_each() {
        let up = series(&mut rig, &id, "metricnames=VmAvailabilityMetric&timespan=PT3M");
        assert_eq!(averages(&up[0]), [Some(1.0), Some(1.0), None], "{id}");
        assert_eq!(ask(&mut rig, &id, "metricnames=Percentage CPU,Available Memory Bytes").status, 200);
        assert_eq!(ask(&mut rig, &id, EACH).status, 400);
    }
}

#[test]
fn a_split_has_ten_series_unless_top_says_more() {
    let mut rig = Rig::fleet(12, |_| {});
    let named = "$filter=VMName eq 'web_3' or VMName eq 'WEB_11'";
    let counts = ["", EACH, &format!("{EACH}&top=50"), named]
        .map(|query| column(&series(&mut rig, SET, query), "").len());
    assert_eq!(counts, [1, 10, 12, 2]);
    let dimension = &series(&mut rig, SET, named)[1]["metadatavalues"][0];
    assert_eq!((&dimension["name"]["value"], &dimension["value"]), (&json!("vmname"), &json!("web_3")));

    let full = series(&mut rig, SET, "timespan=PT5M&interval=FULL&aggregation=Count,Minimum,Maximum");
    let point = &full[0]["data"][0];
    assert_eq!((column(&full[0]["data"], "").len(), &point["count"]), (1, &json!(48.0)));
    assert!(point["minimum"].as_f64() < point["maximum"].as_f64());
}

#[test]
fn a_flexible_set_splits_only_if_the_setting_says_so() {
    for splits in [false, true] {
        let mut rig = Rig::with(&flexible(1), |settings| settings.checks.flexible_metrics_split = splits);
        assert_eq!(column(&series(&mut rig, SET, EACH), "").len(), usize::from(splits));
    }
}

#[test]
fn each_minute_shows_what_the_instance_ran_then() {
    let mut rig = Rig::fleet(1, |settings| settings.timing.reimage *= 3);
    rig.declare(json!({ "kind": "degrade", "image": NEW, "slower_by": 1 }));
    rig.release(&["0"]);
    rig.wait(3600);
    let query = "timespan=2026-03-01T08:59:00Z/2026-03-01T09:50:00Z";
    let cpu = averages(&series(&mut rig, SET, query)[0]);
    let after: Vec<_> = cpu[2..].iter().flatten().collect();
    assert!((27.0..33.0).contains(&cpu[0].unwrap()) && cpu[2].is_none(), "{cpu:?}");
    assert!(*after[0] > 75.0 && (54.0..66.0).contains(after[after.len() - 1]), "{cpu:?}");

    rig.declare(json!({ "kind": "mend_all" }));
    rig.declare(json!({ "kind": "silence_metrics", "image": NEW }));
    rig.wait(600);
    assert_eq!(averages(&series(&mut rig, SET, query)[0]), cpu);
    assert_eq!(averages(&series(&mut rig, SET, "timespan=PT3M")[0]), [None; 3]);
    assert_eq!(samples(&mut rig, "http_requests_total"), json!([]));
}

#[test]
fn a_bad_query_is_refused_and_a_failed_metric_is_a_200() {
    let mut rig = Rig::fleet(1, |_| {});
    for query in [
        "metricnames=Errors",
        "interval=PT2M",
        "timespan=now",
        "aggregation=p99",
        "$filter=Zone eq '1'",
        "top=x",
    ] {
        assert_eq!(ask(&mut rig, SET, query).status, 400, "{query}");
    }
    rig.arm(CallKind::GetMetrics, Fault::FailMetric { code: "Throttled".into() });
    let failed = ask(&mut rig, SET, "");
    assert_eq!((failed.status, &failed.json()["value"][0]["errorCode"]), (200, &json!("Throttled")));
}

#[test]
fn any_resource_can_be_given_a_constant_metric() {
    let mut rig = Rig::fleet(0, |_| {});
    assert_eq!(ask(&mut rig, BALANCER, "metricnames=Dip").status, 404);
    for value in [json!(100), json!(null)] {
        rig.declare(json!({ "kind": "metric", "resource": BALANCER, "name": "Dip", "value": value }));
    }
    rig.wait(120);
    assert_eq!(
        averages(&series(&mut rig, BALANCER, "metricnames=Dip&timespan=PT3M")[0]),
        [Some(100.0), None, None]
    );
}

#[test]
fn prometheus_gives_a_series_for_each_serving_instance_or_their_mean() {
    let mut rig = Rig::fleet(3, |_| {});
    rig.external_change(json!({ "kind": "degrade", "instance": "0", "error_rate": 0.5, "slower_by": 1 }));
    rig.external_change(json!({ "kind": "make_unhealthy", "instance": "2" }));
    let errors = samples(&mut rig, "sum by (instance) (http_requests_total)");
    assert_eq!(column(&errors, "/value/1"), ["0.5", "0"]);
    assert_eq!(errors[0]["metric"], json!({ "instance": "10.1.0.4:9100", "hostname": "web000000" }));
    let mean = json!([{ "metric": {}, "value": [rig.now.as_second(), "0.25"] }]);
    assert_eq!(samples(&mut rig, "sum(http_requests_total)"), mean);
    assert_eq!(samples(&mut rig, "up"), json!([]));
    let latency = column(&samples(&mut rig, "avg(http_request_duration_seconds) by (hostname)"), "/value/1");
    let [slow, usual] = [0, 1].map(|place| latency[place].as_str().unwrap().parse::<f64>().unwrap());
    assert!((1.6..2.4).contains(&(slow / usual)), "{latency:?}");
}

#[test]
fn a_range_query_reads_the_past_and_bad_parameters_get_400() {
    let mut rig = Rig::fleet(1, |_| {});
    rig.declare(json!({ "kind": "degrade", "error_rate": 1 }));
    rig.wait(60);
    let range = "query_range?query=http_requests_total&start=2026-03-01T08:59:00Z&end=2026-03-01T09:01:00Z";
    let data = prometheus(&mut rig, &format!("{range}&step=1m")).json()["data"].take();
    assert_eq!(data["resultType"], "matrix");
    assert_eq!(column(&data["result"][0]["values"], "/1"), ["0", "1", "1"]);
    for call in ["query", "query?query=up&time=NaN", range, &format!("{range}&step=0.001")] {
        let refused = prometheus(&mut rig, call);
        assert_eq!((refused.status, &refused.json()["errorType"]), (400, &json!("bad_data")), "{call}");
    }
}
