//! Reads the values that a `metric` or `prometheus` check is judged by.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use futures::{StreamExt, TryStreamExt, stream};
use rollset_spec::{Check, CheckKind, Metric, Prometheus};
use url::Url;

use super::DeploymentWorkflow;
use super::checks::{OpenEndpoint, Unanswered};
use crate::checks::{About, CheckResult, Question, instance_named, judge_limits};
use crate::ports::{Instance, PrometheusQuery, TimeRange, TimeSeries, VmId};
use crate::run::{Comparison, MAX_CALLS_IN_FLIGHT};
use crate::secrets::Scrubber;

/// How many instances of each side are read, where each takes a call of its own.
const MOST_CALLS: usize = 30;

/// The series of each instance that has been read.
type ByInstance = BTreeMap<VmId, Vec<TimeSeries>>;

/// All of a Uniform set's instances, which one call covers, and otherwise the first of each side.
fn affordable(sides: &[&[Instance]]) -> Vec<Instance> {
    let most =
        |side: &[Instance]| if side.iter().all(|it| it.guest.is_uniform()) { usize::MAX } else { MOST_CALLS };
    sides.iter().flat_map(|side| side.iter().take(most(side))).cloned().collect()
}

fn by_instance(
    instances: &[Instance],
    addresses: &BTreeMap<VmId, IpAddr>,
    all: Vec<TimeSeries>,
) -> ByInstance {
    let named = instance_named(instances, addresses);
    let mut found: ByInstance =
        instances.iter().map(|instance| (instance.vm_id.clone(), Vec::new())).collect();
    for series in all {
        if let Some(own) = named(&series.name).and_then(|vm| found.get_mut(vm)) {
            own.push(series);
        }
    }
    found
}

impl DeploymentWorkflow {
    pub(super) async fn measure(
        &self,
        id: &str,
        question: &Question,
    ) -> Result<(CheckResult, Option<Comparison>), Unanswered> {
        let Question { check, about, .. } = question;
        if let About::Comparison(plan) = about {
            let found = self.series_by_instance(id, check, &[&plan.new, &plan.old], Some(plan.range)).await?;
            let points =
                |(vm, all): (VmId, Vec<TimeSeries>)| (vm, all.into_iter().flat_map(|it| it.points).collect());
            return Ok(plan.judge(&found.into_iter().map(points).collect()));
        }
        let range = match check.kind {
            CheckKind::Metric(_) => Some(
                question.recent_minutes().ok_or("no whole minute has passed since the change".to_owned())?,
            ),
            _ => None,
        };
        let newest = |series: &TimeSeries| series.points.last().map(|(_, value)| *value);
        let mut values = Vec::new();
        if check.has_series_by_instance() {
            let found = self.series_by_instance(id, check, &[about.instances()], range).await?;
            for (instance, all) in about.instances().iter().filter_map(|it| Some((it, found.get(&it.vm_id)?)))
            {
                // The question itself names an instance that it is only about.
                let name = if matches!(about, About::Instance { .. }) {
                    String::new()
                } else {
                    format!("instance {}", instance.id)
                };
                let known: Vec<_> =
                    all.iter().filter_map(newest).filter(|value| !value.is_nan()).map(Some).collect();
                values.extend(
                    if known.is_empty() { vec![None] } else { known }
                        .into_iter()
                        .map(|it| (name.clone(), it)),
                );
            }
        } else {
            let all = match (&check.kind, range) {
                (CheckKind::Metric(metric @ Metric { resource: Some(resource), .. }), Some(range)) => {
                    self.config.azure.metric(resource, metric, false, range).await?
                }
                (CheckKind::Prometheus(query), _) => self.query(query, None, None).await?,
                _ => Vec::new(),
            };
            values.extend(all.iter().map(|series| (series.name.clone(), newest(series))));
        }
        Ok((judge_limits(check, &values), None))
    }

    async fn series_by_instance(
        &self,
        id: &str,
        check: &Check,
        sides: &[&[Instance]],
        range: Option<TimeRange>,
    ) -> Result<ByInstance, Unanswered> {
        let (azure, no_addresses) = (&self.config.azure, BTreeMap::new());
        match (&check.kind, range) {
            (CheckKind::Metric(metric), Some(range)) => {
                let instances = affordable(sides);
                if instances.iter().any(|instance| instance.guest.is_uniform()) {
                    let all = azure.metric(id, metric, true, range).await?;
                    return Ok(by_instance(&instances, &no_addresses, all));
                }
                // No source says whether a Flexible set splits its metrics by VM, so each VM is asked.
                let read = async |it: Instance| {
                    azure.metric(&it.guest.resource_id, metric, false, range).await.map(|all| (it.vm_id, all))
                };
                Ok(stream::iter(instances).map(read).buffered(MAX_CALLS_IN_FLIGHT).try_collect().await?)
            }
            (CheckKind::Prometheus(query), _) => {
                let label = query.instance_label.as_deref().unwrap_or("instance");
                let all = self.query(query, Some(label), range).await?;
                if !all.is_empty() && all.iter().all(|series| series.name.is_empty()) {
                    return Err(
                        format!("no series has the label `{label}`; keep it with `by ({label})`").into()
                    );
                }
                let is_address =
                    |name: &str| name.parse::<IpAddr>().is_ok() || name.parse::<SocketAddr>().is_ok();
                if !all.iter().any(|series| is_address(&series.name)) {
                    return Ok(by_instance(&sides.concat(), &no_addresses, all));
                }
                let instances = affordable(sides);
                Ok(by_instance(&instances, &azure.private_ips(&instances).await?, all))
            }
            _ => Ok(ByInstance::new()),
        }
    }

    async fn query(
        &self,
        query: &Prometheus,
        label: Option<&str>,
        range: Option<TimeRange>,
    ) -> Result<Vec<TimeSeries>, Unanswered> {
        let OpenEndpoint { url, headers } = self.open_endpoint(&query.endpoint).await?;
        let server = &Url::parse(&url).map_err(|error| error.to_string())?;
        let query = PrometheusQuery { server, headers: &headers, text: &query.query, label, range };
        self.config.prometheus.query(&query).await.map_err(|mut why| {
            Scrubber::new(headers.iter().map(|(_, value)| value)).hide(&mut why);
            why.into()
        })
    }
}
