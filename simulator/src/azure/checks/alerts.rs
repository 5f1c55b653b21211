//! Alert rules, and the alerts that they fire.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::intervention::{AlertRule, require, require_id};
use super::{group_of, name_of, not_found, type_of};
use crate::azure::error::ArmError;
use crate::azure::id::SetKey;
use crate::azure::intervention::{InterventionError, Outcome};
use crate::azure::page::page_of;
use crate::azure::route::Incoming;
use crate::azure::world::World;
use crate::azure::{Azure, ServeResult, found};
use crate::json::{fill, text};
use crate::random::Random;
use crate::time;

const METRIC: &str = "Microsoft.Insights/metricAlerts";
const LOG: &str = "Microsoft.Insights/scheduledQueryRules";
const ACTIVITY_LOG: &str = "Microsoft.Insights/activityLogAlerts";

/// The filters that compare a member of an alert's `essentials` of the same name.
const FILTERS: [&str; 8] = [
    "alertRule",
    "monitorCondition",
    "monitorService",
    "alertState",
    "severity",
    "targetResource",
    "targetResourceGroup",
    "targetResourceType",
];

/// From when an alert fired until it resolved, or until `Timestamp::MAX`.
type Alert = Range<Timestamp>;

#[derive(Debug)]
struct Rule {
    declared: AlertRule,
    declared_at: Timestamp,
    /// Those fired by interventions, and by earlier declarations of the rule.
    alerts: Vec<Alert>,
}

/// The rules, by their ids in lower case.
#[derive(Debug, Default)]
pub(super) struct Alerts(BTreeMap<String, Rule>);

impl Rule {
    fn is_a(&self, kind: &str) -> bool {
        type_of(&self.declared.id).eq_ignore_ascii_case(kind)
    }

    fn is_stateless(&self) -> bool {
        self.declared.stateless || self.is_a(ACTIVITY_LOG)
    }

    /// What the rule is about: what it watches, or else its own resource group.
    fn scope(&self) -> String {
        let group = || self.declared.id.split('/').take(5).collect::<Vec<_>>().join("/");
        self.declared.watches.clone().unwrap_or_else(group)
    }

    /// The alerts that the watched guests have caused by now.
    fn automatic_alerts(&self, world: &World) -> Vec<Alert> {
        let Some(scope) = self.declared.watches.as_deref().filter(|_| self.declared.enabled) else {
            return Vec::new();
        };
        let (set, prefix, guests) =
            (Some(SetKey::new(scope)), format!("{scope}/").to_lowercase(), &world.guests);
        let watched = guests
            .all()
            .filter(|it| it.identity.set == set || it.identity.id.to_lowercase().starts_with(&prefix));
        let latency = world.settings.scaled(world.settings.checks.alert_latency);
        let spans = watched.flat_map(|guest| guests.workload.degraded_spans(guest));
        let mut spans: Vec<_> = spans.map(|span| time::after(span.start, latency)..span.end).collect();
        spans.retain(|span| span.start <= span.end && self.declared_at < span.end && span.start <= world.now);
        spans.sort_by_key(|span| span.start);
        let mut alerts = Vec::<Alert>::new();
        for span in spans {
            let end = time::after(span.end, world.settings.scaled(world.settings.checks.alert_resolution));
            match alerts.last_mut() {
                Some(last) if span.start <= last.end => last.end = last.end.max(end),
                _ => alerts.push(span.start.max(self.declared_at)..end),
            }
        }
        alerts
    }

    fn render(&self, alert: &Alert, key: &str, world: &World) -> Value {
        let id = &self.declared.id;
        let zulu = |time| time::ticks(time).replace("+00:00", "Z");
        let resolved_at = Some(alert.end).filter(|end| *end <= world.now && !self.is_stateless());
        let (signal, service) = match () {
            () if self.is_a(METRIC) => ("Metric", "Platform"),
            () if self.is_a(LOG) => ("Log", "Log Alerts V2"),
            () => ("Activity Log", "ActivityLog Administrative"),
        };
        let (target, guid) =
            (self.scope().to_lowercase(), Random::derived(world.settings.seed, &[key.as_bytes()]).uuid());
        let mut essentials = json!({
            "severity": "Sev3",
            "signalType": signal,
            // This is a person's response, so it stays when the alert resolves.
            "alertState": "New",
            "monitorCondition": if resolved_at.is_some() { "Resolved" } else { "Fired" },
            "monitorService": service,
            "targetResource": target,
            "targetResourceName": name_of(&target),
            "targetResourceGroup": group_of(&target),
            "targetResourceType": target.rsplit('/').nth(1),
            "sourceCreatedId": guid,
            "alertRule": id,
            "startDateTime": zulu(alert.start),
            "lastModifiedDateTime": zulu(resolved_at.unwrap_or(alert.start)),
            "lastModifiedUserName": "System",
            "actionStatus": { "isSuppressed": false },
            "description": "",
        });
        fill(&mut essentials, "/monitorConditionResolvedDateTime", resolved_at.map(zulu));
        let subscription = id.split('/').nth(2).unwrap_or_default();
        json!({
            "id": format!("/subscriptions/{subscription}/providers/Microsoft.AlertsManagement/alerts/{guid}"),
            "type": "Microsoft.AlertsManagement/alerts",
            "name": name_of(id),
            "properties": { "essentials": essentials },
        })
    }
}

impl Alerts {
    pub fn get_rule(&self, id: &str) -> ServeResult {
        let rule = self.0.get(&id.to_lowercase()).ok_or_else(|| not_found(id))?;
        let id = &rule.declared.id;
        let mut properties =
            json!({ "enabled": rule.declared.enabled, "scopes": [rule.scope()], "description": "" });
        if !rule.is_a(ACTIVITY_LOG) {
            properties["autoMitigate"] = (!rule.is_stateless()).into();
            properties["severity"] = 3.into();
            properties["evaluationFrequency"] = "PT1M".into();
            properties["windowSize"] = "PT1M".into();
        }
        Ok(found(&json!({
            "id": id,
            "name": name_of(id),
            "type": type_of(id),
            "location": "global",
            "properties": properties,
        })))
    }

    pub fn list(&self, incoming: &Incoming, scope: &str, world: &mut World) -> ServeResult {
        let (range, scope) = (time_range(incoming, world.now)?, format!("{}/", scope.to_lowercase()));
        let size = match incoming.query("pageCount").map(|count| count.parse::<usize>()) {
            None | Some(Ok(0)) => 25,
            Some(Ok(count)) => count.min(250),
            Some(Err(_)) => return Err(ArmError::invalid("pageCount", "The page count must be a number.")),
        };
        let mut listed = BTreeMap::new();
        for (id, rule) in &self.0 {
            let all = rule.alerts.iter().cloned().chain(rule.automatic_alerts(world)).enumerate();
            for (place, alert) in all.filter(|(_, alert)| range.contains(&alert.start)) {
                // Newest first.
                let key = format!(
                    "{:020} {id} {place}",
                    Timestamp::MAX.as_millisecond() - alert.start.as_millisecond()
                );
                let body = rule.render(&alert, &format!("{id} {}", alert.start), world);
                let essentials = &body["properties"]["essentials"];
                let passes = |name: &&str| {
                    let actual = essentials[*name].as_str().unwrap_or_default();
                    incoming.query(name).is_none_or(|wanted| wanted.eq_ignore_ascii_case(actual))
                };
                if format!("{}/", text(essentials, "/targetResource")).starts_with(&scope)
                    && FILTERS.iter().all(passes)
                {
                    listed.insert(key, body);
                }
            }
        }
        Ok(page_of(size.min(world.settings.page_size), incoming, listed.into_iter(), world, |alert, _| alert))
    }

    fn rule_mut(&mut self, id: &str) -> Result<&mut Rule, InterventionError> {
        self.0.get_mut(&id.to_lowercase()).ok_or_else(|| InterventionError::NoSuchResource(id.to_owned()))
    }
}

/// When the listed alerts may have started. One that fired before that is left out even if it is still firing.
fn time_range(incoming: &Incoming, now: Timestamp) -> Result<Range<Timestamp>, ArmError> {
    let invalid = |name| ArmError::invalid(name, "The time range is not valid.");
    if let Some(custom) = incoming.query("customTimeRange") {
        let range =
            custom.split_once('/').and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
        return range
            .filter(|_| incoming.query("timeRange").is_none())
            .ok_or_else(|| invalid("customTimeRange"));
    }
    let hours = match incoming.query("timeRange").as_deref() {
        Some("1h") => 1,
        None | Some("1d") => 24,
        Some("7d") => 7 * 24,
        Some("30d") => 30 * 24,
        Some(_) => return Err(invalid("timeRange")),
    };
    Ok(time::before(now, Duration::from_hours(hours))..Timestamp::MAX)
}

impl Azure {
    pub(in crate::azure) fn declare_alert_rule(&mut self, declared: AlertRule) -> Outcome {
        require_id(&declared.id, &[METRIC, LOG, ACTIVITY_LOG])?;
        let (key, now) = (declared.id.to_lowercase(), self.world.now);
        let alerts = match self.checks.alerts.0.get(&key) {
            Some(old) if old.declared == declared => return Ok(()),
            Some(old) => {
                let ended = old
                    .automatic_alerts(&self.world)
                    .into_iter()
                    .map(|alert| alert.start..alert.end.min(now));
                old.alerts.iter().cloned().chain(ended).collect()
            }
            None => Vec::new(),
        };
        self.checks.alerts.0.insert(key, Rule { declared, declared_at: now, alerts });
        Ok(())
    }

    pub(in crate::azure) fn fire_alert(&mut self, id: &str) -> Outcome {
        let rule = self.checks.alerts.rule_mut(id)?;
        require(rule.declared.enabled, "a disabled rule does not fire")?;
        if rule.is_stateless() || rule.alerts.iter().all(|alert| alert.end <= self.world.now) {
            rule.alerts.push(self.world.now..Timestamp::MAX);
        }
        Ok(())
    }

    pub(in crate::azure) fn resolve_alert(&mut self, id: &str) -> Outcome {
        for alert in &mut self.checks.alerts.rule_mut(id)?.alerts {
            alert.end = alert.end.min(self.world.now);
        }
        Ok(())
    }
}
