//! What checks ask and what comparisons found, in words.

use rollset_compute::CheckStatus;
use rollset_spec::{Check, CheckKind, Http, Metric, Worse, one_line, truncated};
use serde::Deserialize;
use serde_json::Value;

/// How much of a script or a query a line shows.
const LONGEST_QUOTE: usize = 80;

/// A line for each check in the `checks` of a plan's rules or a policy, which hold no secrets. There are none if
/// a newer server has a kind of check that this version cannot read.
pub fn rules(checks: Option<&Value>) -> Vec<String> {
    let checks = checks.and_then(|checks| Vec::<Check>::deserialize(checks).ok());
    checks.iter().flatten().map(|check| format!("{} ({}): {}", check.name, check.when, rule(check))).collect()
}

fn rule(check: &Check) -> String {
    let quote = |text: &str| format!("`{}`", truncated(&one_line(text), LONGEST_QUOTE));
    match &check.kind {
        CheckKind::Webhook(webhook) => format!("a webhook at {} must agree", webhook.endpoint.url),
        CheckKind::Drain(_) => "the drain hook must agree".to_owned(),
        CheckKind::Http(Http { endpoint, status, contains }) => {
            let status = status.map_or("2xx".to_owned(), |status| status.to_string());
            let body = contains.as_ref().map(|text| format!(" with {}", quote(text))).unwrap_or_default();
            format!("GET {} must answer {status}{body}", one_line(&endpoint.url))
        }
        CheckKind::Command(command) => format!("{} must exit 0 in the guest", quote(&command.script)),
        CheckKind::Alerts(alerts) => {
            let names: Vec<_> = alerts.rules.iter().map(|id| last_segment(id)).collect();
            format!("no alert of {} may be firing", names.join(", "))
        }
        CheckKind::Metric(Metric { name, resource, aggregation, .. }) => {
            let owner = resource.as_deref().map_or("each instance", last_segment);
            format!("the {} {name} of {owner} must be {}", <&str>::from(aggregation), limits(check))
        }
        CheckKind::Prometheus(prometheus) => {
            format!("{} must be {}", quote(&prometheus.query), limits(check))
        }
    }
}

fn last_segment(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or(id)
}

fn limits(Check { min, max, compare, .. }: &Check) -> String {
    let compared = compare.map(|compare| {
        let worse = if compare.worse == Worse::Higher { "higher" } else { "lower" };
        format!("no more than {} {worse} on new instances than on old", compare.margin)
    });
    let min = min.as_ref().map(|min| format!("at least {min}"));
    let max = max.as_ref().map(|max| format!("at most {max}"));
    [min, max, compared].into_iter().flatten().collect::<Vec<_>>().join(" and ")
}

/// A check's last answer, and the figures of its last comparison, which outlast an override or a later answer.
pub fn evidence(check: &CheckStatus) -> Vec<String> {
    let Some(comparison) = &check.comparison else { return check.detail.iter().cloned().collect() };
    let (figures, verdict) =
        (comparison.to_string(), if comparison.is_worse { "worse" } else { "no harm seen" });
    let other_answer = check.detail.clone().filter(|detail| *detail != figures);
    other_answer.into_iter().chain([format!("stage {}, {verdict}. {figures}", comparison.stage)]).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn compared(is_worse: bool, old_value: f64, detail: Option<&str>) -> CheckStatus {
        let chart = json!({ "start": "2027-01-01T00:00:00Z", "step_seconds": 60, "new": [], "old": [] });
        let comparison = json!({
            "stage": 1, "is_worse": is_worse, "new_count": 2, "old_count": 8, "new_value": 0.020_812,
            "old_value": old_value, "change": 0.04, "low": -0.11, "high": 0.22, "could_miss": 0.22, "chart": chart,
        });
        serde_json::from_value(json!({
            "name": "a", "when": "after_stage", "kind": "metric", "state": "passed", "detail": detail,
            "comparison": comparison,
        }))
        .unwrap()
    }

    #[test]
    fn a_pass_says_what_it_could_have_missed_and_nothing_is_a_percentage_of_zero() {
        let [passed] = &evidence(&compared(false, 0.02, None))[..] else { panic!("not one line") };
        assert!(passed.starts_with("stage 1, no harm seen. "), "{passed}");
        assert!(passed.ends_with("A harm of up to 22% could have been missed."), "{passed}");
        assert!(!evidence(&compared(false, 0.0, None)).concat().contains('%'));
    }

    #[test]
    fn the_figures_stand_once_and_outlast_an_override() {
        let figures = "The typical level is 0.0208 on 2 new instances and 0 on 8 old ones.";
        let line = format!("stage 1, worse. {figures}");
        assert_eq!(evidence(&compared(true, 0.0, Some(figures))), [&*line]);
        assert_eq!(evidence(&compared(true, 0.0, Some("expected"))), ["expected", &line]);
    }

    #[test]
    fn each_check_is_one_line() {
        let checks = json!([
            { "name": "a", "when": "before_instance", "command": { "script": "set -e\nstep-down" } },
            { "name": "b", "when": "after_stage", "metric": { "name": "Percentage CPU" }, "max": 80,
              "compare": { "worse": "higher" } },
        ]);
        assert_eq!(
            rules(Some(&checks)),
            [
                "a (before_instance): `set -e step-down` must exit 0 in the guest",
                "b (after_stage): the average Percentage CPU of each instance must be at most 80 and no more than \
                 10% higher on new instances than on old"
            ]
        );
    }
}
