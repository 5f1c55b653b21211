//! Microsoft Entra ID, as far as issuing access tokens and checking them.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use serde_json::json;

use crate::random::Random;

pub(crate) const TENANT: &str = "00000000-0000-0000-0000-0000000000aa";
pub(crate) const PRINCIPAL: &str = "00000000-0000-0000-0000-0000000000bb";

/// The service that a token is for. Each refuses the tokens of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// Azure Resource Manager.
    Arm,
    /// Service Bus.
    ServiceBus,
    /// Key Vault.
    KeyVault,
    /// Cosmos DB.
    Cosmos,
    /// The Function App, under any `api://` name.
    App,
}

impl Audience {
    /// The service that a resource URI names in public Azure.
    pub fn of(resource: &str) -> Option<Self> {
        if resource.starts_with("api://") {
            return Some(Self::App);
        }
        let url = url::Url::parse(resource).ok().filter(|url| url.path() == "/")?;
        match url.host_str()? {
            "management.azure.com" | "management.core.windows.net" => Some(Self::Arm),
            "servicebus.azure.net" => Some(Self::ServiceBus),
            "vault.azure.net" => Some(Self::KeyVault),
            "cosmos.azure.com" => Some(Self::Cosmos),
            host if host.ends_with(".servicebus.windows.net") => Some(Self::ServiceBus),
            host if host.ends_with(".documents.azure.com") => Some(Self::Cosmos),
            _ => None,
        }
    }

    /// The service's resource URI in public Azure.
    pub fn resource(self) -> &'static str {
        match self {
            Self::Arm => "https://management.azure.com/",
            Self::ServiceBus => "https://servicebus.azure.net",
            Self::KeyVault => "https://vault.azure.net",
            Self::Cosmos => "https://cosmos.azure.com",
            Self::App => "api://simulator",
        }
    }
}

/// An access token. It is worth nothing outside the simulator that issued it.
#[derive(Clone, Debug)]
pub struct Token {
    /// What follows `Bearer `.
    pub secret: String,
    /// When it stops working.
    pub expires_at: Timestamp,
}

/// Why a token was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Denied {
    #[error("Authentication failed. The 'Authorization' header is missing or malformed.")]
    Missing,
    #[error("The access token is invalid.")]
    Unknown,
    #[error("The access token has been obtained for the wrong audience or resource.")]
    WrongAudience,
    #[error("The access token has expired.")]
    Expired,
}

#[derive(Debug, Default)]
pub(crate) struct Tokens(BTreeMap<String, (Audience, Timestamp)>);

impl Tokens {
    /// Issues an unsigned JWT: some clients read their own identity out of the claims.
    pub fn issue(&mut self, audience: Audience, expires_at: Timestamp, random: &mut Random) -> Token {
        let claims = json!({
            "appid": PRINCIPAL,
            "aud": audience.resource(),
            "exp": expires_at.as_second(),
            "oid": PRINCIPAL,
            "tid": TENANT,
        });
        let parts = [r#"{"alg":"none","typ":"JWT"}"#.to_owned(), claims.to_string(), random.hex(24)];
        let secret = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
        self.0.insert(secret.clone(), (audience, expires_at));
        Token { secret, expires_at }
    }

    pub fn check(&self, now: Timestamp, audience: Audience, token: Option<&str>) -> Result<(), Denied> {
        match self.0.get(token.ok_or(Denied::Missing)?) {
            None => Err(Denied::Unknown),
            Some((issued_for, _)) if *issued_for != audience => Err(Denied::WrongAudience),
            Some((_, expires_at)) if *expires_at <= now => Err(Denied::Expired),
            Some(_) => Ok(()),
        }
    }

    pub fn expire(&mut self, now: Timestamp, audience: Audience) {
        for (_, expires_at) in self.0.values_mut().filter(|(issued_for, _)| *issued_for == audience) {
            *expires_at = now.min(*expires_at);
        }
    }
}
