//! A stand-in for Prometheus. It has the wire format, and looks for a few words in place of parsing `PromQL`.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::metric_query::Aggregation;
use super::workload::Signal;
use crate::azure::route::Incoming;
use crate::azure::world::World;
use crate::http::Response;
use crate::time;

/// Prometheus's limit on the points of one series.
const MOST_POINTS: usize = 11_000;
/// For how long Prometheus answers with a series' last sample.
const LOOKBACK: Duration = Duration::from_mins(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Instant,
    Range,
}

/// The address and the computer name of a series' guest, unless it is the fleet's mean.
type Labels<'a> = Option<(&'a str, &'a str)>;

pub(super) fn answer(incoming: &Incoming, form: Form, world: &World) -> Response {
    let content_type = incoming.request.header("content-type").unwrap_or_default();
    let is_form = content_type.starts_with("application/x-www-form-urlencoded");
    let body = url::form_urlencoded::parse(if is_form { &incoming.request.body } else { &[] });
    let parameters = incoming.url.query_pairs().chain(body).map(|(name, value)| (name.into(), value.into()));
    match evaluate(&parameters.collect(), form, world) {
        Ok(data) => Response::of(200, &json!({ "status": "success", "data": data })),
        Err(name) => {
            let error = format!("invalid parameter \"{name}\"");
            Response::of(400, &json!({ "status": "error", "errorType": "bad_data", "error": error }))
        }
    }
}

/// The error is the name of the parameter at fault.
fn evaluate(parameters: &BTreeMap<String, String>, form: Form, world: &World) -> Result<Value, &'static str> {
    let query = parameters.get("query").filter(|query| !query.trim().is_empty()).ok_or("query")?;
    let signal =
        [("http_requests_total", Signal::ErrorRatio), ("http_request_duration_seconds", Signal::Latency)]
            .into_iter()
            .find_map(|(name, signal)| query.contains(name).then_some(signal));
    let is_split = is_split(query);
    let mut series = BTreeMap::<Labels<'_>, Vec<Value>>::new();
    for time in times(parameters, form, world.now)? {
        let Some(signal) = signal.filter(|_| time <= time::after(world.now, LOOKBACK)) else { break };
        let mut readings = BTreeMap::<Labels<'_>, Vec<f64>>::new();
        for guest in world.guests.all() {
            if let Some(value) = signal.read(guest, time.min(world.now), world) {
                let labels = (guest.identity.address.as_str(), guest.identity.computer_name.as_str());
                readings.entry(is_split.then_some(labels)).or_default().push(value);
            }
        }
        for (labels, values) in readings {
            let mean = Aggregation::Average.of(&values).unwrap_or_default();
            series.entry(labels).or_default().push(json!([unix(time), mean.to_string()]));
        }
    }
    let result = series.into_iter().map(|(labels, samples)| {
        let metric = labels.map_or_else(
            || json!({}),
            |(address, name)| json!({ "instance": format!("{address}:9100"), "hostname": name }),
        );
        match form {
            Form::Instant => json!({ "metric": metric, "value": samples.first() }),
            Form::Range => json!({ "metric": metric, "values": samples }),
        }
    });
    let kind = if form == Form::Instant { "vector" } else { "matrix" };
    Ok(json!({ "resultType": kind, "result": result.collect::<Value>() }))
}

/// Whether a `by (...)` clause names `instance` or `hostname`.
fn is_split(query: &str) -> bool {
    let compact: String = query.split_whitespace().collect();
    let clauses = compact.split("by(").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
    clauses.flat_map(|labels| labels.split(',')).any(|label| matches!(label, "instance" | "hostname"))
}

fn times(
    parameters: &BTreeMap<String, String>,
    form: Form,
    now: Timestamp,
) -> Result<Vec<Timestamp>, &'static str> {
    let time = |name: &'static str| parameters.get(name).and_then(|text| timestamp(text)).ok_or(name);
    if form == Form::Instant {
        return Ok(vec![if parameters.contains_key("time") { time("time")? } else { now }]);
    }
    let (start, end) = (time("start")?, time("end")?);
    if end < start {
        return Err("end");
    }
    let step = parameters
        .get("step")
        .and_then(|text| duration(text))
        .filter(SignedDuration::is_positive)
        .ok_or("step")?;
    let all = std::iter::successors(Some(start), |time| time.checked_add(step).ok());
    let times: Vec<_> = all.take_while(|time| *time <= end).take(MOST_POINTS + 2).collect();
    if times.len() > MOST_POINTS + 1 { Err("step") } else { Ok(times) }
}

/// Seconds, or a duration such as `1m30s`.
fn duration(text: &str) -> Option<SignedDuration> {
    match text.parse::<f64>() {
        Ok(seconds) => SignedDuration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.parse().ok(),
    }
}

/// Seconds since the epoch, or RFC 3339. Prometheus counts in milliseconds.
fn timestamp(text: &str) -> Option<Timestamp> {
    let exact = match text.parse::<f64>() {
        Ok(seconds) => Timestamp::from_duration(SignedDuration::try_from_secs_f64(seconds).ok()?).ok()?,
        Err(_) => text.parse().ok()?,
    };
    exact.round(jiff::Unit::Millisecond).ok()
}

/// Prometheus writes a whole second without a fraction.
fn unix(time: Timestamp) -> Value {
    match time.subsec_millisecond() {
        0 => time.as_second().into(),
        _ => ((time.as_duration().as_secs_f64() * 1000.0).round() / 1000.0).into(),
    }
}
