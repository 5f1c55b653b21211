//! The `notify` key: who is told of each change of a run's state.

use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::skip_serializing_none;
use url::Url;

use super::check_keys::check_url;
use super::check_secret::{CheckSecret, signing_key};
use crate::Secret;
use crate::field::resource_type::ALL;
use crate::field::{Field, Format, Kind};
use crate::problem::ParseError;
use crate::read::{Draft, Parsed, Reader};
use crate::secret::SecretKind;

/// Each receiver is in the checkpoint, which is rewritten at each step.
pub const MAX_RECEIVERS: usize = 10;

/// The states of a run, which `on` chooses from.
const RUN_STATES: [&str; 10] = [
    "queued",
    "running",
    "paused",
    "awaiting_approval",
    "succeeded",
    "failed",
    "halted",
    "cancelled",
    "rolled_back",
    "superseded",
];

const URL: Field = Field::plain("url", Kind::Secret(SecretKind::Text)).doc("Where to POST.").required(ALL);
const FORMAT: Field = Field::plain("format", Kind::Choice(&["json", "slack", "teams"]))
    .doc("The form of the message. By default `json`.");
const ON: Field = Field::plain("on", Kind::Set(Format::Checked(check_state)))
    .doc("The states to tell of, such as `[halted, awaiting_approval, succeeded]`. By default, all.");
const SECRET: Field = Field::plain("secret", Kind::Secret(SecretKind::Text))
    .doc("The key that signs each `json` message, as Standard Webhooks does.");

pub const NOTIFY: Field = Field::plain("notify", Kind::List(&[URL, FORMAT, ON, SECRET]))
    .doc("Who is told of each change of state; see [Notifications](notifications.md).");

/// One receiver of notifications. This is a stored format.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receiver {
    /// Where to post. Slack and Teams have the key in the URL.
    pub url: CheckSecret,
    /// What may be shown of the URL.
    pub shown: String,
    /// The form of the message.
    pub format: MessageFormat,
    /// The states to tell of. With none, all are told.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub on: Vec<String>,
    /// The key with which each message is signed.
    pub secret: Option<CheckSecret>,
}

/// The form of a notification.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum MessageFormat {
    /// The run's status, for a program.
    #[default]
    Json,
    /// A message for a Slack incoming webhook.
    Slack,
    /// An Adaptive Card, for a Teams workflow.
    Teams,
}

impl Receiver {
    /// The URL, and the signing key if there is one.
    pub fn secrets(&self) -> impl Iterator<Item = &CheckSecret> {
        std::iter::once(&self.url).chain(&self.secret)
    }

    /// Replaces each plain secret with what `seal` makes of it.
    pub fn seal(&mut self, seal: impl Fn(&str) -> String) {
        std::iter::once(&mut self.url).chain(&mut self.secret).for_each(|secret| secret.seal(&seal));
    }

    /// Whether the receiver is told of a run that comes to this state.
    pub fn wants(&self, state: &str) -> bool {
        self.on.is_empty() || self.on.iter().any(|wanted| wanted == state)
    }

    /// The receiver as a plan or a policy shows it.
    pub fn without_secrets(&self) -> Value {
        json!({ "url": self.shown, "format": self.format, "on": self.on, "signed": self.secret.is_some() })
    }
}

/// The receiver in a few words, with no secret.
impl std::fmt::Display for Receiver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {}", self.format, self.shown)
    }
}

/// The key, if some receiver has a value that is stored only in sealed form.
pub(super) fn key_to_seal(receivers: &[Receiver]) -> Option<String> {
    let mut secrets = receivers.iter().flat_map(Receiver::secrets);
    secrets.any(|secret| matches!(secret, CheckSecret::Plain(_))).then(|| NOTIFY.path.to_owned())
}

/// The value of `notify` in a message.
pub(super) fn write(receivers: &[Receiver]) -> Value {
    let keys =
        |it: &Receiver| json!({ "url": it.url, "format": it.format, "on": it.on, "secret": it.secret });
    receivers.iter().map(keys).collect()
}

fn check_state(text: &str) -> Result<(), ParseError> {
    ParseError::unless(
        RUN_STATES.contains(&text),
        "must be `queued`, `running`, `paused`, `awaiting_approval`, `succeeded`, `failed`, `halted`, `cancelled`, \
         `rolled_back` or `superseded`",
    )
}

impl Reader<'_> {
    pub(super) fn receivers(&mut self, keys: &Draft) -> Vec<Receiver> {
        let items = keys.items(&NOTIFY);
        if let Some(extra) = items.get(MAX_RECEIVERS) {
            self.problems
                .add(&extra.place, format!("a request has at most {MAX_RECEIVERS} receivers; list fewer"));
        }
        let mut receivers: Vec<Receiver> = Vec::new();
        for item in items.iter().take(MAX_RECEIVERS) {
            let Some(receiver) = self.receiver(item) else { continue };
            if receivers.iter().any(|earlier| earlier.url == receiver.url) {
                self.problems.add(
                    &item.place,
                    "has the same `url` as an earlier one; keep one, with both lists in `on`",
                );
            }
            receivers.push(receiver);
        }
        receivers
    }

    fn receiver(&mut self, keys: &Draft) -> Option<Receiver> {
        let format =
            keys.value(&FORMAT).and_then(|it| MessageFormat::deserialize(it).ok()).unwrap_or_default();
        let secret_of = |field| match keys.parsed(field).zip(keys.written_at(field)) {
            Some((Parsed::Secret(secret), place)) => Some((secret, place)),
            _ => None,
        };
        match secret_of(&SECRET) {
            Some((_, place)) if format != MessageFormat::Json => {
                self.problems
                    .add(place, "signs `json`, and neither Slack nor Teams checks a signature; remove it");
            }
            Some((Secret::Inline(key), place)) if let Err(rule) = signing_key(key.expose_secret()) => {
                self.problems.add(place, rule);
            }
            _ => {}
        }
        let (url, shown) = match secret_of(&URL)? {
            (Secret::Inline(url), place) => {
                let url = url.expose_secret().trim();
                check_url(url).map_err(|rule| self.problems.add(place, rule)).ok()?;
                (CheckSecret::Plain(url.to_owned()), Url::parse(url).ok()?.origin().ascii_serialization())
            }
            (secret @ Secret::KeyVault(vault), _) => (secret.into(), format!("the URL in {vault}")),
        };
        let secret = secret_of(&SECRET).map(|(secret, _)| secret.into());
        Some(Receiver { url, shown, format, on: keys.texts(&ON), secret })
    }
}
