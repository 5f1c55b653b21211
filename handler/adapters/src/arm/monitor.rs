//! Azure Monitor's metrics, alerts and autoscale settings.

use std::collections::BTreeSet;

use async_trait::async_trait;
use futures::future::try_join_all;
use jiff::SignedDuration;
use rollset_compute::{AlertRule, ArmError, ErrorClass, Monitor, TimeRange, TimeSeries};
use rollset_spec::{Metric, ScaleSetId};
use serde_json::Value;

use super::transport::Call;
use super::{Arm, Result, failure, group_path, items, promptly, time};

const METRICS_API_VERSION: &str = "2023-10-01";
const AUTOSCALE_API_VERSION: &str = "2022-10-01";
const ALERTS_API_VERSION: &str = "2019-03-01";

const READ_ALERTS: &str = "Microsoft.AlertsManagement/alerts/read";

/// With a filter, Azure gives only ten series unless it is asked for more. A set has at most 1,000 instances, and
/// those that were deleted of late still have theirs.
const MOST_SERIES: &str = "5000";

const INSTANCE_DIMENSION: &str = "VMName";

fn series_of(entry: &Value, aggregation: &str, by_instance: bool) -> TimeSeries {
    let dimensions = items(&entry["metadatavalues"])
        .iter()
        .filter_map(|it| it["name"]["value"].as_str().zip(it["value"].as_str()));
    let names: Vec<_> = if by_instance {
        dimensions
            .filter(|(name, _)| name.eq_ignore_ascii_case(INSTANCE_DIMENSION))
            .map(|(_, it)| it.to_owned())
            .collect()
    } else {
        dimensions.map(|(name, value)| format!("{name}={value}")).collect()
    };
    // A minute with no data has only its time.
    let points = items(&entry["data"])
        .iter()
        .filter_map(|point| time(&point["timeStamp"]).zip(point[aggregation].as_f64()));
    TimeSeries { name: names.join(", "), points: points.collect() }
}

impl Arm {
    async fn read_alert_rule(&self, id: &str) -> Result<AlertRule> {
        let kind = id.split('/').nth(7).unwrap_or_default().to_ascii_lowercase();
        let (api_version, resolves_by_default) = match kind.as_str() {
            "metricalerts" => ("2018-03-01", true),
            "scheduledqueryrules" => ("2021-08-01", false),
            _ => ("2020-10-01", false),
        };
        // A rule that is mistyped or disabled has no alerts either, so the rule is read first.
        let rule =
            self.exchange(None, Call::get(self.resource_url(id, &[], api_version))).await?.into_object()?;
        let properties = &rule["properties"];
        // An alert is kept with the resource that it is about.
        let scopes: Vec<_> = items(&properties["scopes"]).iter().filter_map(Value::as_str).collect();
        let subscriptions: BTreeSet<_> = scopes
            .iter()
            .chain([&id])
            .filter_map(|it| Some(it.trim_start_matches('/').split('/').nth(1)?.to_lowercase()))
            .collect();

        let mut fired_at = Vec::new();
        for subscription in subscriptions {
            let path = ["subscriptions", &subscription, "providers", "Microsoft.AlertsManagement", "alerts"];
            let mut url = self.url_of(path, ALERTS_API_VERSION);
            // By default only one day is listed, and an alert can have been firing for longer.
            let filters = [
                ("alertRule", id),
                ("monitorCondition", "Fired"),
                ("timeRange", "30d"),
                ("pageCount", "250"),
            ];
            url.query_pairs_mut().extend_pairs(filters);
            for alert in self.list(None, url).await? {
                let essentials = &alert["properties"]["essentials"];
                let names_other = |rule: &str| rule.starts_with('/') && !rule.eq_ignore_ascii_case(id);
                if essentials["monitorCondition"] == "Fired"
                    && !essentials["alertRule"].as_str().is_some_and(names_other)
                {
                    fired_at.push(
                        time(&essentials["startDateTime"])
                            .ok_or_else(|| failure::malformed("an alert has no start"))?,
                    );
                }
            }
        }
        if fired_at.is_empty() {
            try_join_all(scopes.iter().map(|scope| self.require_sight_of_alerts(scope))).await?;
        }
        Ok(AlertRule {
            is_enabled: properties["enabled"] != false && properties["enabled"] != "false",
            is_stateful: properties["autoMitigate"].as_bool().unwrap_or(resolves_by_default),
            fired_at,
        })
    }

    /// Azure may leave out the alerts that a role does not cover, and then its silence says nothing.
    async fn require_sight_of_alerts(&self, scope: &str) -> Result<()> {
        if self.permissions_at(scope.trim_matches('/').split('/')).await?.allow(READ_ALERTS) {
            return Ok(());
        }
        let message = format!(
            "the identity lacks {READ_ALERTS} on {scope}, which the rule watches; give it a role there"
        );
        Err(ArmError::new(ErrorClass::Permanent, "AuthorizationFailed", message))
    }
}

#[async_trait]
impl Monitor for Arm {
    async fn metric(
        &self,
        resource: &str,
        metric: &Metric,
        by_instance: bool,
        range: TimeRange,
    ) -> Result<Vec<TimeSeries>> {
        let aggregation: &str = metric.aggregation.into();
        let interval = match range.step.as_secs() {
            86_400 => "P1D".to_owned(),
            seconds => SignedDuration::from_secs(seconds.cast_signed()).to_string(),
        };
        let mut url =
            self.resource_url(resource, &["providers", "Microsoft.Insights", "metrics"], METRICS_API_VERSION);
        let split = by_instance.then(|| format!("{INSTANCE_DIMENSION} eq '*'"));
        let filter =
            split.into_iter().chain(metric.filter.clone()).reduce(|split, own| format!("{split} and {own}"));
        url.query_pairs_mut()
            .append_pair("metricnames", &metric.name)
            .append_pair("aggregation", aggregation)
            .append_pair("timespan", &format!("{:.0}/{:.0}", range.start, range.end))
            .append_pair("interval", &interval)
            .extend_pairs(
                filter.iter().flat_map(|filter| [("$filter", filter.as_str()), ("top", MOST_SERIES)]),
            );
        // Recorded traffic has `%20` for a space, and no source says that `+` will do.
        let query = url.query().map(|query| query.replace('+', "%20"));
        url.set_query(query.as_deref());

        let reply = promptly(self.exchange(None, Call::get(url))).await?.into_object()?;
        let found = &reply["value"][0];
        // A 200 can hold a metric that has failed.
        if let Some(code) = found["errorCode"].as_str().filter(|code| *code != "Success") {
            let message = found["errorMessage"].as_str().unwrap_or("Azure gave no reason");
            return Err(ArmError::new(ErrorClass::Retry, "MetricFailed", format!("{code}: {message}")));
        }
        Ok(items(&found["timeseries"])
            .iter()
            .map(|entry| series_of(entry, aggregation, by_instance))
            .collect())
    }

    async fn autoscale_maximums(&self, id: &ScaleSetId) -> Result<Vec<usize>> {
        let path = group_path(id).into_iter().chain(["providers", "Microsoft.Insights", "autoscalesettings"]);
        let (settings, target) =
            (self.list(None, self.url_of(path, AUTOSCALE_API_VERSION)).await?, id.to_string());
        let in_force = settings.iter().map(|setting| &setting["properties"]).filter(|it| {
            it["enabled"] != false
                && it["targetResourceUri"].as_str().is_some_and(|uri| uri.eq_ignore_ascii_case(&target))
        });
        let profiles = in_force.flat_map(|setting| items(&setting["profiles"]));
        Ok(profiles.filter_map(|profile| profile["capacity"]["maximum"].as_str()?.parse().ok()).collect())
    }

    async fn alert_rule(&self, id: &str) -> Result<AlertRule> {
        promptly(self.read_alert_rule(id)).await
    }
}
