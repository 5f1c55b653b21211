//! How `rollout.checks` is written, and the rules that span its keys.

use secrecy::ExposeSecret;
use serde_json::{Value, json};
use url::Url;

use super::check::{COMPUTER_NAME, Margin, PRIVATE_IP};
use super::check_secret::{CheckSecret, signing_key};
use super::drain;
use crate::field::resource_type::ALL;
use crate::field::{Field, Format, Kind, ResourceType};
use crate::problem::ParseError;
use crate::read::{Draft, Parsed, Reader};
use crate::secret::SecretKind;
use crate::text::one_of;
use crate::{Secret, json};

/// The checkpoint holds each check several times over, and is rewritten at each step.
pub const MAX_CHECKS: usize = 20;
pub const MAX_CHECKS_BYTES: usize = 32 << 10;
/// A subscription may list its alerts 100 times a minute, and each rule takes one list.
const MAX_RULES: usize = 10;

const KINDS: [&str; 6] = ["webhook", "http", "command", "alerts", "metric", "prometheus"];

const fn text(name: &'static str, check: fn(&str) -> Result<(), ParseError>) -> Field {
    Field::plain(name, Kind::Text(Format::Checked(check)))
}

const fn headers(name: &'static str) -> Field {
    Field::plain(name, Kind::Secrets(check_header)).doc("Headers to send, by name. Each value is a secret.")
}

const WHEN: Field = Field::plain(
    "when",
    Kind::Choice(&["before_run", "before_instance", "after_instance", "after_stage", "after_run", "always"]),
)
.doc("When it is asked.")
.required(ALL);
const WEBHOOK_URL: Field =
    text("webhook.url", check_url).doc("Where to POST. Any 2xx but 202 passes.").required(ALL);
const SECRET: Field = Field::plain("webhook.secret", Kind::Secret(SecretKind::Text))
    .doc("The key that signs each post, as Standard Webhooks does.");
const RULES: Field = Field::plain("alerts.rules", Kind::Set(Format::Checked(check_alert_rule)))
    .doc("The ids of Azure Monitor's alert rules, none of which may be firing.")
    .required(ALL);
const RESOURCE: Field = text("metric.resource", check_resource)
    .doc("The id of the resource that has it. By default, each instance's own value is judged.");
const MIN: Field =
    Field::plain("min", Kind::Decimal).doc("The least value of a `metric` or `prometheus` that passes.");
const MAX: Field = Field::plain("max", Kind::Decimal).doc("The greatest value that passes.");
const WORSE: Field = Field::plain("compare.worse", Kind::Choice(&["higher", "lower"]))
    .doc("Compare the changed instances with the others through each bake, with this as the bad direction.")
    .required(ALL);
const TIMEOUT: Field = Field::plain("timeout", Kind::Text(Format::Duration))
    .doc("How long it may go without an answer or without data. By default `10m`.");
const INTERVAL: Field = Field::plain("interval", Kind::Text(Format::Duration))
    .doc("The time between two askings. By default `1m`, or `5m` for a `command`; one that has yet to pass is asked sooner.");

const FIELDS: &[Field] = &[
    text("name", check_name).doc("Its name, by which it replaces a check of the policy.").required(ALL).key(),
    WHEN,
    WEBHOOK_URL,
    SECRET,
    headers("webhook.headers"),
    text("http.url", check_template)
        .doc("What to GET. It may hold `{private_ip}` or `{computer_name}`.")
        .required(ALL),
    Field::plain("http.status", Kind::Int(100, 599)).doc("The status that passes. By default any 2xx."),
    Field::plain("http.contains", Kind::Text(Format::Free))
        .doc("Text that the first 64 KiB of the body must hold."),
    headers("http.headers"),
    Field::plain("command.script", Kind::Text(Format::Free))
        .doc("A script that must exit 0 in the guest. It runs as root or System, and is no secret.")
        .required(ALL),
    Field::plain("command.secrets", Kind::Secrets(check_variable))
        .doc("Secrets for it, by name: environment variables on Linux, and parameters on Windows."),
    RULES,
    text("metric.name", check_metric)
        .doc("A metric of Azure Monitor, such as `Percentage CPU`.")
        .required(ALL),
    RESOURCE,
    Field::plain("metric.aggregation", Kind::Choice(&["average", "minimum", "maximum", "total", "count"]))
        .doc("How each minute is summed up. By default `average`."),
    Field::plain("metric.filter", Kind::Text(Format::Name))
        .doc("A filter on dimensions, such as `HttpStatusGroup eq '5xx'`."),
    text("prometheus.url", check_server).doc("The server, without `/api/v1`.").required(ALL),
    Field::plain("prometheus.query", Kind::Text(Format::Free)).doc("The query.").required(ALL),
    text("prometheus.instance_label", check_variable)
        .doc("The label that holds each instance's address or name. With `compare`, by default `instance`."),
    headers("prometheus.headers"),
    MIN,
    MAX,
    WORSE,
    Field::plain("compare.margin", Kind::Text(Format::parsed_as::<Margin>()))
        .doc("How much worse they may be. By default `10%`."),
    TIMEOUT,
    Field::plain("on_timeout", Kind::Choice(&["halt", "skip", "proceed"]))
        .doc("What happens then. By default `halt`."),
    Field::plain("on_failure", Kind::Choice(&["halt", "rollback"])).doc(
        "What its failure leads to. By default `rollout.on_failure`, and `halt` for a verdict of `compare`.",
    ),
    INTERVAL,
    Field::plain("warm_up", Kind::Text(Format::Duration))
        .doc("How long a changed instance is left out. By default `10m` with `compare`, `6m` for `alerts`, and otherwise `0s`."),
];

pub const CHECKS: Field = Field::plain("checks", Kind::List(FIELDS))
    .doc("What must hold before, during and after the change; see [Checks](checks.md). They merge with the policy's by name.")
    .ordered(ALL);

/// A wave's checks have the same keys, and only one time.
const WAVE_FIELDS: [Field; FIELDS.len()] = {
    let mut fields = *FIELDS.first_chunk().expect("the length is the slice's own");
    fields[1] = Field::plain("when", Kind::Choice(&["after_stage"])).doc("It may be left out.");
    fields
};

pub const WAVE_CHECKS: Field = Field::plain("checks", Kind::List(&WAVE_FIELDS))
    .doc("What must hold through its bake: as `rollout.checks`, with no `when`, and about no one instance.")
    .ordered(ALL);

pub(super) fn check_name(text: &str) -> Result<(), ParseError> {
    let is_valid = (1..=40).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        && !text.starts_with('-');
    ParseError::unless(is_valid, "must be a check's name: at most 40 letters, digits, `-` and `_`")
}

pub(super) fn check_url(text: &str) -> Result<(), ParseError> {
    // A user name makes a URL easy to misread: `https://trusted.example@other.example`.
    let is_fit = |url: Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
            && url.as_str().len() <= 2048
    };
    ParseError::unless(
        Url::parse(text).is_ok_and(is_fit),
        "must be an http or https URL of at most 2048 characters, with no user name or password",
    )
}

fn check_template(text: &str) -> Result<(), ParseError> {
    let example = text.replace(PRIVATE_IP, "10.0.0.4").replace(COMPUTER_NAME, "web");
    ParseError::unless(
        !example.contains(['{', '}']),
        "may hold only `{private_ip}` and `{computer_name}` in braces",
    )?;
    check_url(&example).and(check_url(text))
}

fn check_server(text: &str) -> Result<(), ParseError> {
    check_url(text)?;
    let is_base = |url: Url| url.query().is_none() && !url.path().contains("/api/v1");
    ParseError::unless(Url::parse(text).is_ok_and(is_base), "must end before `/api/v1`, and have no query")
}

fn check_resource(text: &str) -> Result<(), ParseError> {
    let parts: Vec<_> = text.split('/').collect();
    let is_id = matches!(&parts[..], ["", first, _, _, _, fifth, _, _, _, ..]
        if first.eq_ignore_ascii_case("subscriptions") && fifth.eq_ignore_ascii_case("providers"));
    let is_plain = parts.iter().skip(1).all(|part| !["", ".", ".."].contains(part) && part.trim() == *part);
    ParseError::unless(
        is_id && is_plain && !text.contains(char::is_control),
        "must be a whole ARM id, of the form /subscriptions/…/resourceGroups/…/providers/…",
    )
}

fn check_alert_rule(text: &str) -> Result<(), ParseError> {
    check_resource(text)?;
    let kind = text.split('/').nth(7).unwrap_or_default();
    ParseError::unless(
        ["metricAlerts", "scheduledQueryRules", "activityLogAlerts"]
            .iter()
            .any(|it| it.eq_ignore_ascii_case(kind)),
        "must be the id of a rule under metricAlerts, scheduledQueryRules or activityLogAlerts",
    )
}

fn check_metric(text: &str) -> Result<(), ParseError> {
    let is_one = text.trim() == text && !text.contains(|c: char| c == ',' || c.is_control());
    ParseError::unless(is_one, "must be the name of one metric")
}

fn check_header(name: &str) -> Result<(), ParseError> {
    let is_token = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    ParseError::unless(is_token, "must be a header's name: letters, digits and `-`")?;
    let name = name.to_ascii_lowercase();
    let is_own = ["host", "content-length", "content-type", "transfer-encoding"].contains(&name.as_str());
    ParseError::unless(
        !is_own && !name.starts_with("webhook-"),
        "is a header that rollset sets itself; remove it",
    )
}

fn check_variable(name: &str) -> Result<(), ParseError> {
    let is_valid = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    ParseError::unless(is_valid, "must be letters, digits and `_`, and not start with a digit")
}

impl Reader<'_> {
    /// Applies the rules that span a check's keys, and adds to `body` the secrets that reading has kept out of it.
    pub(super) fn complete_checks(&mut self, keys: &Draft, body: &mut Value) {
        let checks = keys.items(&CHECKS);
        if let Some(extra) = checks.get(MAX_CHECKS) {
            self.problems.add(&extra.place, format!("a rollout has at most {MAX_CHECKS} checks; join some"));
            return;
        }
        for (check, body) in checks.iter().zip(json::items_mut(body, CHECKS.path)) {
            self.check_one(check, body);
            if let Some((Parsed::Secret(secret), place)) =
                check.parsed(&SECRET).zip(check.written_at(&SECRET))
            {
                if let Secret::Inline(value) = secret
                    && let Err(rule) = signing_key(value.expose_secret())
                {
                    self.problems.add(place, rule.to_string());
                }
                json::set(body, SECRET.path, json!(CheckSecret::from(secret)));
            }
            if check.has(&WEBHOOK_URL)
                && check.is(&WHEN, "before_instance")
                && let Some(place) = keys.written_at(&drain::URL)
            {
                self.problems.add(
                    place,
                    "is short for a `webhook` before each instance, which `checks` has too; keep one form",
                );
            }
        }
        if let Some(place) =
            keys.written_at(&CHECKS).filter(|_| body[CHECKS.path].to_string().len() > MAX_CHECKS_BYTES)
        {
            let limit = MAX_CHECKS_BYTES >> 10;
            self.problems.add(
                place,
                format!("take more than {limit} KiB; put long scripts in the image, and call them"),
            );
        }
    }

    fn check_one(&mut self, check: &Draft, body: &Value) {
        let kinds: Vec<_> = KINDS.into_iter().filter(|kind| check.within(kind).next().is_some()).collect();
        let mut refuse = |field: &Field, rule: &str| {
            let place = check.written_at(field).unwrap_or(&check.place);
            self.problems.add(place, rule);
        };
        let name = |field: &Field| field.name(ResourceType::Linux, false);
        let measures = [&MIN, &MAX, &WORSE].into_iter().filter(|field| check.has(field));
        match kinds[..] {
            ["metric" | "prometheus"] if measures.clone().next().is_none() => {
                refuse(&MAX, "has nothing to judge the value by; give `min`, `max` or `compare`");
            }
            ["metric" | "prometheus"] => {}
            [_] => measures.for_each(|field| {
                refuse(field, &format!("`{}` is for `metric` and `prometheus`; remove it", name(field)));
            }),
            _ => refuse(&CHECKS, &format!("must have exactly one of {}", one_of(&KINDS))),
        }
        if check.has(&WORSE)
            && check.has(&WHEN)
            && check.is_not(&WHEN, "after_stage")
            && check.is_not(&WHEN, "always")
        {
            refuse(&WHEN, "must be `after_stage` with `compare`, which is judged through each bake");
        }
        if check.has(&WORSE) && check.has(&RESOURCE) {
            refuse(
                &RESOURCE,
                "has no value for each instance, which `compare` needs; remove it, or use `min` and `max`",
            );
        }
        if body[MIN.path].as_f64().zip(body[MAX.path].as_f64()).is_some_and(|(min, max)| min > max) {
            refuse(&MIN, "is more than `max`, so nothing could pass; lower it");
        }
        if check.texts(&RULES).len() > MAX_RULES {
            refuse(&RULES, &format!("has more than {MAX_RULES} rules; list fewer"));
        }
        for field in [&TIMEOUT, &INTERVAL].into_iter().filter(|field| check.text(field) == Some("0s")) {
            refuse(field, "must be more than 0s");
        }
    }
}
