//! Authentication: by a bearer token, by App Service, or not at all, which refuses every caller.

mod caller;
mod origin;

use std::net::SocketAddr;

use axum::http::{HeaderMap, header};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use secrecy::{ExposeSecret, SecretString};

pub use self::caller::{Caller, Role};
use self::caller::{principal, token_holder};
pub use self::origin::check_site;
use crate::error::{Error, Result};
use crate::settings::{Environment, TOKEN_SETTING};
use crate::wire::{Kind, Problem};

const MIN_TOKEN_LENGTH: usize = 16;

/// How this process identifies its callers.
#[derive(Clone)]
pub struct Auth {
    sign_in: SignIn,
    /// Whether a Functions host started this process. Its calls carry no credential.
    has_host: bool,
}

#[derive(Clone)]
enum SignIn {
    Token {
        token: SecretString,
        is_fresh: bool,
    },
    /// App Service has checked the caller's Entra token or cookie.
    Platform,
    /// In Azure with App Service authentication off, where anybody could forge the identity headers.
    Closed,
}

/// How callers sign in, so that the page knows where to send its user.
#[derive(serde::Serialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SignInMethod {
    Token,
    Entra,
}

/// 244 random bits, in a form that is safe in a URL.
fn fresh_token() -> String {
    BASE64_URL_SAFE_NO_PAD
        .encode([uuid::Uuid::new_v4(), uuid::Uuid::new_v4()].map(uuid::Uuid::into_bytes).concat())
}

impl Auth {
    pub fn read(env: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let has_host = env("FUNCTIONS_CUSTOMHANDLER_PORT").is_some();
        let is_on = env("WEBSITE_AUTH_ENABLED").is_some_and(|on| on.trim().eq_ignore_ascii_case("true"));
        let sign_in = match (Environment::read(env), env(TOKEN_SETTING)) {
            _ if is_on && has_host => SignIn::Platform,
            (Environment::Azure, _) => SignIn::Closed,
            (Environment::Local, None) => SignIn::Token { token: fresh_token().into(), is_fresh: true },
            (Environment::Local, Some(token)) => {
                let token = token.trim();
                if token.len() < MIN_TOKEN_LENGTH || !token.chars().all(|c| c.is_ascii_graphic()) {
                    return Err(Error::Usage(format!(
                        "{TOKEN_SETTING}: give at least {MIN_TOKEN_LENGTH} ASCII characters with no space, as \
                         `openssl rand -hex 32` prints, or unset it to have one made"
                    )));
                }
                SignIn::Token { token: token.into(), is_fresh: false }
            }
        };
        Ok(Self { sign_in, has_host })
    }

    /// Tells whoever started the process how to sign in. A token from `ROLLSET_TOKEN` is never printed.
    pub fn sign_in_instructions(&self, address: SocketAddr) -> Vec<String> {
        match &self.sign_in {
            SignIn::Token { token, is_fresh: true } => {
                let token = token.expose_secret();
                vec![
                    format!("Dashboard: http://{address}/#token={token}"),
                    format!("Commands: export ROLLSET_SERVER=http://{address} {TOKEN_SETTING}={token}"),
                ]
            }
            SignIn::Token { .. } => vec![format!("Dashboard: http://{address}/#token=${TOKEN_SETTING}")],
            SignIn::Platform => Vec::new(),
            SignIn::Closed => {
                vec!["App Service authentication is off, so the API refuses every call".to_owned()]
            }
        }
    }

    pub(super) fn sign_in_method(&self) -> SignInMethod {
        if matches!(self.sign_in, SignIn::Token { .. }) { SignInMethod::Token } else { SignInMethod::Entra }
    }

    pub(super) fn identify(&self, headers: &HeaderMap) -> Result<Caller, Problem> {
        let caller = match &self.sign_in {
            SignIn::Token { token, .. } if headers.contains_key(header::AUTHORIZATION) => token_holder(token, headers)
                .ok_or("that is not this server's token, which is new at each start; set ROLLSET_TOKEN to the one that `rollset serve` printed last"),
            SignIn::Token { token, .. } => token_holder(token, headers)
                .ok_or("send `Authorization: Bearer` with the token that `rollset serve` printed; commands read it from ROLLSET_TOKEN"),
            SignIn::Platform => principal(headers).ok_or("sign in with Microsoft Entra ID"),
            SignIn::Closed => Err("this Function App's authentication is off, so no caller can be known; turn on App Service authentication"),
        };
        caller.map_err(|cure| Problem::new(Kind::NotSignedIn, cure).with("sign_in", self.sign_in_method()))
    }

    /// Refuses DNS rebinding and cross-site requests. In Azure the `Host` header needs no check, because App
    /// Service has routed by it.
    pub fn check_origin(&self, headers: &HeaderMap) -> Result<(), Problem> {
        if matches!(self.sign_in, SignIn::Token { .. }) && !origin::names_loopback(headers) {
            return Err(Problem::new(Kind::WrongOrigin, "call this server as 127.0.0.1 or localhost"));
        }
        origin::check_own(headers)
    }

    /// Only the Functions host may invoke a trigger or, where there is no host, the holder of the token.
    pub fn may_invoke_trigger(&self, headers: &HeaderMap) -> bool {
        origin::is_direct(headers) && (self.has_host || self.identify(headers).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use axum::http::header::AUTHORIZATION;

    use super::caller::tests::claiming;
    use super::*;

    const HOST: (&str, &str) = ("FUNCTIONS_CUSTOMHANDLER_PORT", "7072");
    const AZURE: (&str, &str) = ("WEBSITE_SITE_NAME", "rollset");
    const ON: (&str, &str) = ("WEBSITE_AUTH_ENABLED", "True");
    const TOKEN: (&str, &str) = (TOKEN_SETTING, "sixteen-or-longer");

    fn auth(env: &[(&str, &str)]) -> Result<Auth> {
        Auth::read(&|name| env.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned()))
    }

    #[test]
    fn identity_headers_count_only_behind_the_platforms_authentication() {
        let claims = claiming(&[("upn", "alex@example.test"), ("roles", "Operator")]);
        let is_believed = |env: &[_]| auth(env).unwrap().identify(&claims).is_ok();
        assert!(is_believed(&[HOST, AZURE, ON]));
        for env in [&[][..], &[HOST], &[ON], &[HOST, AZURE], &[HOST, AZURE, (ON.0, "False")]] {
            assert!(!is_believed(env), "{env:?}");
        }
    }

    #[test]
    fn a_token_opens_one_machine_and_never_azure() {
        let bearer = HeaderMap::from_iter([(AUTHORIZATION, format!("Bearer {}", TOKEN.1).parse().unwrap())]);
        assert!(auth(&[TOKEN]).unwrap().identify(&bearer).is_ok());
        for env in [&[][..], &[TOKEN, HOST, AZURE], &[TOKEN, HOST, AZURE, ON]] {
            assert!(auth(env).unwrap().identify(&bearer).is_err(), "{env:?}");
        }
        assert!(
            auth(&[(TOKEN_SETTING, "short")])
                .is_err_and(|error| error.to_string().starts_with(TOKEN_SETTING))
        );
    }
}
