//! The parts of a check that must not be stored or shown in clear.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use url::Url;

use super::check::{COMPUTER_NAME, Check, CheckEndpoint, CheckKind, Http, PRIVATE_IP, Prometheus, Webhook};
use crate::Secret;
use crate::problem::ParseError;

/// A secret of a check or a receiver. A request holds it plain or by reference, and the store sealed or by reference.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, derive_more::Debug)]
#[serde(untagged)]
pub enum CheckSecret {
    /// The value itself.
    #[debug("(secret)")]
    Plain(String),
    /// A secret that is read each time that it is needed.
    KeyVault {
        /// The secret's URL.
        key_vault_secret: Url,
    },
    /// The value, encrypted.
    Sealed {
        /// The key's name, and the ciphertext.
        sealed: String,
    },
}

impl CheckSecret {
    /// Replaces a plain value with what `seal` makes of it.
    pub(super) fn seal(&mut self, seal: impl Fn(&str) -> String) {
        if let Self::Plain(value) = self {
            *self = Self::Sealed { sealed: seal(value) };
        }
    }
}

impl From<&Secret> for CheckSecret {
    fn from(secret: &Secret) -> Self {
        match secret {
            Secret::Inline(value) => Self::Plain(value.expose_secret().to_owned()),
            Secret::KeyVault(url) => Self::KeyVault { key_vault_secret: url.clone() },
        }
    }
}

/// The key of a webhook's `secret`: what follows `whsec_`, decoded, or else the text itself.
pub fn signing_key(secret: &str) -> Result<Vec<u8>, ParseError> {
    let Some(encoded) = secret.strip_prefix("whsec_") else { return Ok(secret.into()) };
    let key = BASE64_STANDARD.decode(encoded.trim()).ok().filter(|key| !key.is_empty());
    key.ok_or(ParseError("must have base64 after `whsec_`, as `openssl rand -base64 32` prints"))
}

impl Check {
    /// Every secret but the URL.
    pub fn secrets(&self) -> Vec<&CheckSecret> {
        let own: Vec<_> = match &self.kind {
            CheckKind::Webhook(webhook) => webhook.secret.iter().collect(),
            CheckKind::Command(command) => command.secrets.values().collect(),
            _ => Vec::new(),
        };
        self.endpoint().into_iter().flat_map(|endpoint| endpoint.headers.values()).chain(own).collect()
    }

    /// Whether the check holds anything that [`seal`](Self::seal) would take.
    pub fn has_plain_secret(&self) -> bool {
        self.secrets().iter().any(|secret| matches!(secret, CheckSecret::Plain(_)))
            || self.endpoint().is_some_and(|endpoint| self.public_url() != Some(endpoint.url.clone()))
    }

    /// Replaces each plain secret, and a URL that may hold one, with what `seal` makes of it.
    pub fn seal(&mut self, seal: impl Fn(&str) -> String) {
        let public = self.public_url();
        let (endpoint, secrets) = self.secret_parts();
        for secret in secrets {
            secret.seal(&seal);
        }
        if let Some(((url, sealed_url), public)) =
            endpoint.zip(public).filter(|((url, _), public)| *url != public)
        {
            *sealed_url = Some(seal(&std::mem::replace(url, public)));
        }
    }

    /// The check as a plan or a status may show it.
    #[must_use]
    pub fn without_secrets(&self) -> Self {
        let (mut check, public) = (self.clone(), self.public_url());
        let (endpoint, secrets) = check.secret_parts();
        for secret in secrets.into_iter().filter(|secret| !matches!(secret, CheckSecret::KeyVault { .. })) {
            *secret = CheckSecret::Plain("(secret)".to_owned());
        }
        if let Some(((url, sealed_url), public)) = endpoint.zip(public) {
            (*url, *sealed_url) = (public, None);
        }
        check
    }

    /// What may be shown of the URL. A webhook's path is often its key, and so is any query.
    fn public_url(&self) -> Option<String> {
        let url = &self.endpoint()?.url;
        if matches!(self.kind, CheckKind::Webhook(_)) {
            return Some(Url::parse(url).ok()?.origin().ascii_serialization());
        }
        let Some((start, query)) = url.split_once('?') else { return Some(url.clone()) };
        // These say that the check goes to each instance.
        let placeholders = [PRIVATE_IP, COMPUTER_NAME].into_iter().filter(|it| query.contains(it));
        Some(format!("{start}?…{}", placeholders.collect::<String>()))
    }

    fn secret_parts(&mut self) -> (Option<UrlParts<'_>>, Vec<&mut CheckSecret>) {
        fn values(secrets: &mut BTreeMap<String, CheckSecret>) -> Vec<&mut CheckSecret> {
            secrets.values_mut().collect()
        }
        let (CheckEndpoint { url, sealed_url, headers }, own) = match &mut self.kind {
            CheckKind::Webhook(Webhook { endpoint, secret }) => (endpoint, secret.as_mut()),
            CheckKind::Http(Http { endpoint, .. }) | CheckKind::Prometheus(Prometheus { endpoint, .. }) => {
                (endpoint, None)
            }
            CheckKind::Command(command) => return (None, values(&mut command.secrets)),
            CheckKind::Alerts(_) | CheckKind::Metric(_) | CheckKind::Drain(_) => return (None, Vec::new()),
        };
        (Some((url, sealed_url)), values(headers).into_iter().chain(own).collect())
    }
}

/// An endpoint's `url` and `sealed_url`.
type UrlParts<'a> = (&'a mut String, &'a mut Option<String>);
