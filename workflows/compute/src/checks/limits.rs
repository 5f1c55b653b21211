//! What values and alerts come to. No data never passes.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp, TimestampRound, Unit};
use rollset_spec::Check;
use serde_json::Number;

use super::question::{CheckResult, Question};
use super::rounds::METRIC_LOOKBACK;
use crate::ports::{AlertRule, Instance, TimeRange, VmId, abridge};

/// A stateless rule whose condition holds fires anew at each evaluation, which by default is this often.
const STATELESS_LOOKBACK: SignedDuration = SignedDuration::from_mins(5);

impl Question {
    /// The whole minutes in which to look for a metric's newest value. `None` if none has ended since the change.
    pub fn recent_minutes(&self) -> Option<TimeRange> {
        let to_minute =
            |time: Timestamp, mode| time.round(TimestampRound::new().smallest(Unit::Minute).mode(mode)).ok();
        let end = to_minute(self.asked_at, jiff::RoundMode::Floor)?;
        let earliest = end.checked_sub(METRIC_LOOKBACK).ok()?;
        let start =
            to_minute(self.data_from.map_or(earliest, |from| from.max(earliest)), jiff::RoundMode::Ceil)?;
        (start < end).then_some(TimeRange { start, end, step: Duration::from_mins(1) })
    }
}

/// Judges the newest value of each thing that is named, which is `None` for one that has no data.
pub(crate) fn judge_limits(check: &Check, values: &[(String, Option<f64>)]) -> CheckResult {
    let [min, max] = [&check.min, &check.max].map(|limit| limit.as_ref().and_then(Number::as_f64));
    let say = |name: &str, value: f64| {
        // Four digits are enough, unless they would put the value on the other side of a limit.
        let is_within = |value: f64| (min.is_none_or(|min| value >= min), max.is_none_or(|max| value <= max));
        let rounded = format!("{value:.3e}").parse().ok().filter(|it| is_within(*it) == is_within(value));
        let value = rounded.unwrap_or(value);
        if name.is_empty() {
            format!("the value is {value}")
        } else {
            format!("the value of {name} is {value}")
        }
    };
    let known = || values.iter().filter_map(|(name, value)| Some((name, value.filter(|it| !it.is_nan())?)));
    let lowest = known().min_by(|a, b| a.1.total_cmp(&b.1));
    let highest = known().max_by(|a, b| a.1.total_cmp(&b.1));
    let silent: Vec<_> =
        values.iter().filter(|(_, it)| it.is_none_or(f64::is_nan)).map(|(name, _)| name).collect();
    match (lowest.zip(min), highest.zip(max)) {
        (_, Some(((name, value), max))) if value > max => {
            CheckResult::Failed(format!("{}, and max is {max}", say(name, value)))
        }
        (Some(((name, value), min)), _) if value < min => {
            CheckResult::Failed(format!("{}, and min is {min}", say(name, value)))
        }
        _ if silent.iter().any(|name| !name.is_empty()) => {
            CheckResult::NoAnswer(format!("no data for {}", abridge(&silent)))
        }
        (_, Some(((name, value), _))) | (Some(((name, value), _)), _) if silent.is_empty() => {
            CheckResult::Passed(say(name, value))
        }
        _ => CheckResult::NoAnswer("no data".to_owned()),
    }
}

/// Judges each rule, by its id. `began` is when the run first asked.
pub(crate) fn judge_alerts(rules: &[(&String, AlertRule)], began: Timestamp) -> CheckResult {
    let news_from = began.saturating_sub(STATELESS_LOOKBACK).unwrap_or(began);
    let name = |id: &str| id.rsplit('/').next().unwrap_or_default().to_owned();
    let firing = rules.iter().find_map(|(id, rule)| {
        let since = rule.fired_at.iter().filter(|at| rule.is_stateful || **at >= news_from).min()?;
        Some(CheckResult::Failed(format!("the alert {} has been firing since {since:.0}", name(id))))
    });
    let disabled = rules.iter().find(|(_, rule)| !rule.is_enabled);
    let disabled =
        disabled.map(|(id, _)| CheckResult::NoAnswer(format!("the rule {} is disabled", name(id))));
    firing.or(disabled).unwrap_or_else(|| CheckResult::Passed("no alert is firing".to_owned()))
}

/// Finds the instance that a series' name stands for: by its address, its host name or its name in Azure, with or
/// without a port and a domain.
pub(crate) fn instance_named<'a>(
    instances: impl IntoIterator<Item = &'a Instance>,
    addresses: &BTreeMap<VmId, IpAddr>,
) -> impl Fn(&str) -> Option<&'a VmId> {
    let mut known = BTreeMap::new();
    for Instance { vm_id, id, guest, .. } in instances {
        let address = addresses.get(vm_id).map(IpAddr::to_string);
        let names = [&id.0, &guest.name].into_iter().chain(&guest.computer_name).chain(&address);
        known.extend(names.map(|name| (name.to_lowercase(), vm_id)));
    }
    move |name| {
        let name = name.to_lowercase();
        if let Ok(address) = name.parse().or_else(|_| name.parse().map(|it: SocketAddr| it.ip())) {
            return known.get(&IpAddr::to_string(&address)).copied();
        }
        let host = name.split(':').next()?;
        known.get(host).or_else(|| known.get(host.split('.').next()?)).copied()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::ports::Guest;

    #[test]
    fn a_breach_fails_whatever_else_is_missing_and_missing_data_never_passes() {
        let check = json!({ "name": "a", "when": "always", "metric": { "name": "m" }, "min": 1, "max": 2 });
        let check = serde_json::from_value(check).unwrap();
        let judged = |values: &[Option<f64>]| {
            judge_limits(
                &check,
                &values.iter().zip('a'..).map(|(it, name)| (name.into(), *it)).collect::<Vec<_>>(),
            )
        };
        assert_eq!(judged(&[Some(1.0), Some(2.0)]), CheckResult::Passed("the value of b is 2".to_owned()));
        assert_eq!(
            judged(&[Some(2.0001)]),
            CheckResult::Failed("the value of a is 2.0001, and max is 2".to_owned())
        );
        assert_eq!(
            judged(&[None, Some(2.5)]),
            CheckResult::Failed("the value of b is 2.5, and max is 2".to_owned())
        );
        assert_eq!(
            judged(&[Some(0.123_456)]),
            CheckResult::Failed("the value of a is 0.1235, and min is 1".to_owned())
        );
        assert!(matches!(judged(&[Some(f64::INFINITY)]), CheckResult::Failed(_)));
        for values in [&[][..], &[None], &[Some(f64::NAN)], &[Some(1.5), None]] {
            assert!(matches!(judged(values), CheckResult::NoAnswer(_)), "{values:?}");
        }
    }

    #[test]
    fn an_old_alert_counts_only_if_its_rule_would_have_resolved_it() {
        let (id, began) = ("/rules/5xx".to_owned(), Timestamp::from_second(3600).unwrap());
        let judged = |is_stateful, fired_at| {
            judge_alerts(
                &[(&id, AlertRule { is_enabled: true, is_stateful, fired_at: vec![fired_at] })],
                began,
            )
        };
        assert!(matches!(judged(true, Timestamp::UNIX_EPOCH), CheckResult::Failed(_)));
        assert!(matches!(judged(false, Timestamp::UNIX_EPOCH), CheckResult::Passed(_)));
        assert!(matches!(judged(false, began), CheckResult::Failed(_)));
    }

    #[test]
    fn a_series_is_matched_by_address_or_name_and_never_by_a_part_of_an_address() {
        let guest =
            Guest { name: "web_10".into(), computer_name: Some("web00000A".into()), ..Guest::default() };
        let instance = Instance { guest: Arc::new(guest), ..Instance::absent("10") };
        let addresses = [(instance.vm_id.clone(), "10.0.0.4".parse().unwrap())].into();
        let named = instance_named([&instance], &addresses);
        for name in ["10.0.0.4", "10.0.0.4:9100", "WEB00000A", "web00000a.internal.test:80", "web_10", "10"] {
            assert_eq!(named(name), Some(&instance.vm_id), "{name}");
        }
        for name in ["10.0.0.44:9100", "web00000b", ""] {
            assert_eq!(named(name), None, "{name}");
        }
    }
}
