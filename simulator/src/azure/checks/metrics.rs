//! Azure Monitor's metrics: those of hosts, and constants on any resource.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::history::History;
use super::intervention::{Metric, require};
use super::metric_query::{Aggregation, MINUTE, MetricQuery};
use super::workload::Signal;
use super::{not_found, type_of};
use crate::azure::error::ArmError;
use crate::azure::fault::Fault;
use crate::azure::id::SetKey;
use crate::azure::intervention::Outcome;
use crate::azure::route::Incoming;
use crate::azure::world::World;
use crate::azure::{Azure, ServeResult};
use crate::http::Response;
use crate::json::fill;
use crate::time;

const HOST_METRICS: [(&str, &str, Signal); 3] = [
    ("Percentage CPU", "Percent", Signal::Cpu),
    ("Available Memory Bytes", "Bytes", Signal::FreeMemory),
    ("VmAvailabilityMetric", "Count", Signal::Availability),
];

/// The seconds of each minute at which a guest is read.
const READINGS: [i64; 6] = [5, 15, 25, 35, 45, 55];

/// Each value that a constant metric has had, and from when.
pub(super) type Constant = Vec<(Timestamp, Option<f64>)>;

/// Whether a resource's host metrics have the dimension `VMName`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Dimension {
    Absent,
    /// It is accepted, and has no values.
    Empty,
    Filled,
}

/// The guests behind a scale set or a VM.
struct Hosts<'a> {
    guests: Vec<&'a History>,
    dimension: Dimension,
    region: String,
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or(Timestamp::MIN)
}

fn zulu(second: i64) -> String {
    time::zulu(at(second))
}

fn localized(name: &str) -> Value {
    json!({ "value": name, "localizedValue": name })
}

/// One time series, from the values that `read` gives for the minute that starts at a second.
fn series(query: &MetricQuery, vm: Option<&str>, world: &World, read: impl Fn(i64) -> Vec<f64>) -> Value {
    // Dimension names come back in lower case.
    let metadata: Value = vm.iter().map(|vm| json!({ "name": localized("vmname"), "value": vm })).collect();
    if query.is_metadata_only {
        return json!({ "metadatavalues": metadata });
    }
    let starts = |from: i64, to: i64, step: i64| {
        (0..).map(move |n| from + n * step).take_while(move |start| *start < to)
    };
    // A minute takes another to become readable.
    let readable_until = query.span.end.min(world.now.as_second() - 2 * MINUTE + 1);
    let point = |start: i64| {
        let values: Vec<_> =
            starts(start, readable_until.min(start + query.step), MINUTE).flat_map(&read).collect();
        let mut point = json!({ "timeStamp": zulu(start) });
        for aggregation in &query.aggregations {
            fill(&mut point, &format!("/{}", <&str>::from(aggregation)), aggregation.of(&values));
        }
        point
    };
    let data: Value = starts(query.span.start, query.span.end, query.step).map(point).collect();
    json!({ "metadatavalues": metadata, "data": data })
}

fn host_series(query: &MetricQuery, hosts: &Hosts<'_>, signal: Signal, world: &World) -> Vec<Value> {
    let of = |vm, guests: &[&History]| {
        series(query, vm, world, |minute| {
            let mean = |guest: &&History| {
                let readings =
                    READINGS.iter().filter_map(|second| signal.read(guest, at(minute + second), world));
                Aggregation::Average.of(&readings.collect::<Vec<_>>())
            };
            guests.iter().filter_map(mean).collect()
        })
    };
    let Some(wanted) = &query.vm_names else { return vec![of(None, &hosts.guests)] };
    let span = at(query.span.start)..at(query.span.end);
    // An instance that takes the id of a deleted one carries on its series.
    let mut by_name = BTreeMap::<&str, Vec<_>>::new();
    for guest in
        hosts.guests.iter().filter(|guest| hosts.dimension == Dimension::Filled && guest.existed_in(&span))
    {
        let name = &guest.identity.name;
        if wanted.iter().any(|wanted| wanted == "*" || wanted.eq_ignore_ascii_case(name)) {
            by_name.entry(name).or_default().push(*guest);
        }
    }
    by_name.iter().take(query.top).map(|(name, guests)| of(Some(*name), guests)).collect()
}

impl Azure {
    pub(in crate::azure) fn set_metric(&mut self, metric: &Metric) -> Outcome {
        require(metric.value.is_none_or(f64::is_finite), "`value` must be a finite number")?;
        let values = self
            .checks
            .constants
            .entry((metric.resource.to_lowercase(), metric.name.to_lowercase()))
            .or_default();
        values.push((if values.is_empty() { Timestamp::MIN } else { self.world.now }, metric.value));
        Ok(())
    }

    fn hosts(&self, id: &str) -> Option<Hosts<'_>> {
        let guests = &self.world.guests;
        if let Some(set) = self.sets.get(&SetKey::new(id)) {
            let splits = !set.is_flexible() || self.world.settings.checks.flexible_metrics_split;
            return Some(Hosts {
                guests: guests.all().filter(|guest| guest.identity.set.as_ref() == Some(&set.key)).collect(),
                dimension: if splits { Dimension::Filled } else { Dimension::Empty },
                region: set.model.location().to_owned(),
            });
        }
        let region = self.machine(id).ok()?.location;
        let guests = guests.all().filter(|guest| guest.identity.id.eq_ignore_ascii_case(id)).collect();
        Some(Hosts { guests, dimension: Dimension::Absent, region })
    }

    fn metric(
        &self,
        query: &MetricQuery,
        id: &str,
        hosts: Option<&Hosts<'_>>,
        name: &str,
    ) -> Result<Value, ArmError> {
        let constant = self.checks.constants.get(&(id.to_lowercase(), name.to_lowercase()));
        let host = HOST_METRICS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name)).zip(hosts);
        let (name, unit, dimension, timeseries) = match (constant, host) {
            (Some(values), _) => {
                let value = |minute| values.iter().rfind(|(from, _)| *from < at(minute + MINUTE))?.1;
                let only = series(query, None, &self.world, |minute| value(minute).into_iter().collect());
                (name, "Count", Dimension::Absent, vec![only])
            }
            (None, Some((&(name, unit, signal), hosts))) => {
                (name, unit, hosts.dimension, host_series(query, hosts, signal, &self.world))
            }
            (None, None) => {
                let message =
                    format!("Failed to find metric configuration for {}, metric: {name}.", type_of(id));
                return Err(ArmError::bad_request(message));
            }
        };
        if query.vm_names.is_some() && dimension == Dimension::Absent {
            return Err(ArmError::bad_request(format!(
                "Metric: {name} does not support the dimension vmname."
            )));
        }
        let mut metric = json!({
            "id": format!("{id}/providers/Microsoft.Insights/metrics/{name}"),
            "type": "Microsoft.Insights/metrics",
            "name": localized(name),
            "displayDescription": name,
            "unit": unit,
            "timeseries": timeseries,
        });
        fill(&mut metric, "/errorCode", (!query.is_metadata_only).then_some("Success"));
        Ok(metric)
    }

    pub(super) fn metrics(&self, incoming: &Incoming, id: &str) -> ServeResult {
        let (hosts, key) = (self.hosts(id), id.to_lowercase());
        if hosts.is_none() && !self.checks.constants.keys().any(|(resource, _)| *resource == key) {
            return Err(not_found(id));
        }
        let query = MetricQuery::parse(incoming, self.world.now)?;
        let metrics = query.names.iter().map(|name| self.metric(&query, id, hosts.as_ref(), name));
        let mut metrics = metrics.collect::<Result<Vec<_>, _>>()?;
        if let (Some(Fault::FailMetric { code }), Some(first)) = (&incoming.fault, metrics.first_mut()) {
            first["timeseries"] = json!([]);
            first["errorCode"] = code.as_str().into();
            first["errorMessage"] = "The metric could not be read.".into();
            crate::json::remove(first, "/displayDescription");
        }
        let region =
            hosts.as_ref().map_or(&self.world.settings.standalone.group_location, |hosts| &hosts.region);
        let mut body = json!({
            "timespan": format!("{}/{}", zulu(query.span.start), zulu(query.span.end)),
            "interval": query.interval,
            "value": metrics,
            "namespace": type_of(id),
            "resourceregion": region,
        });
        fill(
            &mut body,
            "/cost",
            (!query.is_metadata_only).then_some((query.span.end - query.span.start) / MINUTE),
        );
        let allowance = "x-ms-ratelimit-remaining-subscription-resource-requests";
        Ok(Response::of(200, &body).with_header(allowance, "999").into())
    }
}
