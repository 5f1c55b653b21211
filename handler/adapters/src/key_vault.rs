//! Reading secrets from Key Vault.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use azure_core::error::ErrorKind;
use azure_core::http::headers::WWW_AUTHENTICATE;
use azure_core::http::{AsyncRawResponse, ClientOptions, HttpClient, Request, RetryOptions, Transport};
use azure_security_keyvault_secrets::models::{Secret, SecretClientGetSecretOptions};
use azure_security_keyvault_secrets::{SecretClient, SecretClientOptions};
use rollset_compute::{FetchedSecret, Vault, VaultError};
use url::{Position, Url};

use crate::document::is_name;
use crate::endpoint::is_loopback;
use crate::error::{explain, is_transient};
use crate::{LazyHttp, Tokens};

/// Where vaults live in public Azure, Azure Government and Azure in China. Each is also its tokens' audience.
const DOMAINS: [&str; 3] = ["vault.azure.net", "vault.usgovcloudapi.net", "vault.azure.cn"];

/// Key Vault's limit on a secret's name. Versions and the names of vaults are shorter.
const MAX_NAME: usize = 127;

const TIMEOUT: Duration = Duration::from_secs(15);

/// Reads secrets from any vault that the identity may read.
#[derive(Clone, Debug)]
pub struct KeyVault {
    tokens: Tokens,
    allow_loopback: bool,
    http: LazyHttp,
}

impl KeyVault {
    /// `allow_loopback` also admits vaults at `http` addresses on this machine, which is for the simulator.
    pub fn new(tokens: Tokens, allow_loopback: bool) -> Self {
        Self { tokens, allow_loopback, http: LazyHttp::new(TIMEOUT) }
    }

    async fn get(&self, wanted: &Reference<'_>) -> azure_core::Result<azure_core::http::Response<Secret>> {
        let transport = VaultTransport {
            vault: wanted.url.clone(),
            scope: format!("https://{}/.default", wanted.domain),
            tokens: self.tokens.clone(),
            http: self.http.clone(),
        };
        let client_options = ClientOptions {
            // The workflow retries at a later step, so the SDK must not hold this step up.
            retry: RetryOptions::none(),
            transport: Some(Transport::new(Arc::new(transport))),
            ..Default::default()
        };
        let client = SecretClient::new(
            &format!("https://{}", &wanted.url[Position::BeforeHost..Position::AfterPort]),
            Arc::new(self.tokens.clone()),
            Some(SecretClientOptions { client_options, ..Default::default() }),
        )?;
        let secret_version = wanted.version.map(str::to_owned);
        client
            .get_secret(
                wanted.name,
                Some(SecretClientGetSecretOptions { secret_version, ..Default::default() }),
            )
            .await
    }
}

#[async_trait]
impl Vault for KeyVault {
    /// Reads `https://VAULT/secrets/NAME`, or one version of it at `.../NAME/VERSION`.
    ///
    /// The URL may come from anybody's request: unless it names a vault, nothing is sent.
    async fn fetch(&self, url: &Url) -> Result<FetchedSecret, VaultError> {
        let wanted = Reference::parse(url, self.allow_loopback).map_err(VaultError::Refused)?;
        let reply = self.get(&wanted).await.map_err(|error| classify(url, &error))?;
        let malformed =
            || VaultError::Refused(format!("{url}: the reply is not the secret that was asked for"));
        // The parser's error is dropped, since it may quote the value.
        let secret = reply.into_model().map_err(|_| malformed())?;
        let id = secret.id.and_then(|id| Url::parse(&id).ok()).ok_or_else(malformed)?;
        let version = match name_and_version(&id) {
            Some((_, Some(found)))
                if wanted.version.is_none_or(|asked| asked.eq_ignore_ascii_case(found)) =>
            {
                found
            }
            _ => return Err(malformed()),
        };
        let mut pinned = url.clone();
        pinned.set_path(&format!("/secrets/{}/{version}", wanted.name));
        Ok(FetchedSecret { pinned, value: secret.value.ok_or_else(malformed)?.into() })
    }
}

/// A URL that is known to name a secret in a vault.
#[derive(Debug)]
struct Reference<'a> {
    url: &'a Url,
    domain: &'static str,
    name: &'a str,
    version: Option<&'a str>,
}

impl<'a> Reference<'a> {
    /// A refusal does not quote the URL, which may be a secret put in the wrong place.
    fn parse(url: &'a Url, allow_loopback: bool) -> Result<Self, String> {
        let domain = match (url.scheme(), url.domain().and_then(|host| host.split_once('.'))) {
            ("https", Some((vault, domain))) if is_name(vault, MAX_NAME) && url.port().is_none() => {
                DOMAINS.into_iter().find(|known| *known == domain)
            }
            ("http", _) if allow_loopback && is_loopback(url) => Some(DOMAINS[0]),
            _ => None,
        };
        let domain = domain.ok_or_else(|| {
            format!("its URL must be https, on a vault under one of {}", DOMAINS.join(", "))
        })?;
        let is_plain = url[Position::BeforeUsername..Position::BeforeHost].is_empty()
            && url[Position::AfterPath..].is_empty();
        match name_and_version(url) {
            Some((name, version)) if is_plain => Ok(Self { url, domain, name, version }),
            _ => {
                Err("its URL must be the vault, then /secrets/NAME or /secrets/NAME/VERSION, and no more"
                    .into())
            }
        }
    }
}

fn name_and_version(url: &Url) -> Option<(&str, Option<&str>)> {
    let path = url.path().strip_prefix("/secrets/")?.trim_end_matches('/');
    let (name, version) = path.split_once('/').map_or((path, None), |(name, version)| (name, Some(version)));
    (is_name(name, MAX_NAME) && version.is_none_or(|version| is_name(version, MAX_NAME)))
        .then_some((name, version))
}

fn classify(url: &Url, error: &azure_core::Error) -> VaultError {
    let reason = match error.kind() {
        ErrorKind::HttpResponse { status, .. } => match u16::from(*status) {
            401 => "401: the token was rejected; check that the vault is in the identity's tenant".to_owned(),
            403 => "403: the identity needs the role Key Vault Secrets User, the secret must be enabled, \
                    and the vault's firewall must admit rollset"
                .to_owned(),
            404 => "404: there is no such secret or version".to_owned(),
            status => format!("the reply had status {status}"),
        },
        _ => explain(error),
    };
    let message = format!("{url}: {reason}");
    if is_transient(error) { VaultError::Unavailable(message) } else { VaultError::Refused(message) }
}

/// Adds the token in place of the SDK's challenge policy, which refuses `http` even on loopback, and spends a round
/// trip on letting the server name the token's audience.
#[derive(Debug)]
struct VaultTransport {
    vault: Url,
    scope: String,
    tokens: Tokens,
    http: LazyHttp,
}

#[async_trait]
impl HttpClient for VaultTransport {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let mut url = self.vault.clone();
        url.set_path(request.url().path().trim_end_matches('/'));
        url.set_query(request.url().query());
        let mut request = request.clone();
        *request.url_mut() = url;
        let (status, mut headers, body) =
            self.tokens.send(&self.http, &self.scope, request).await?.deconstruct();
        // Removing the challenge keeps the SDK's own authentication policy from running.
        headers.remove(WWW_AUTHENTICATE);
        Ok(AsyncRawResponse::from_bytes(status, headers, body.collect().await?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn domain(url: &str, allow_loopback: bool) -> Result<&'static str, String> {
        Reference::parse(&url.parse().unwrap(), allow_loopback).map(|reference| reference.domain)
    }

    #[test]
    fn each_cloud_has_its_own_audience() {
        for known in DOMAINS {
            assert_eq!(domain(&format!("https://prod.{known}:443/secrets/a/"), false), Ok(known));
        }
    }

    #[test]
    fn only_a_secret_in_a_vault_is_admitted() {
        for url in [
            "http://prod.vault.azure.net/secrets/a",
            "https://vault.azure.net/secrets/a",
            "https://prodvault.azure.net/secrets/a",
            "https://prod.vault.azure.net.other.test/secrets/a",
            "https://prod.vault.azure.net@other.test/secrets/a",
            "https://prod.vault.azure.net:8443/secrets/a",
            "https://me:hunter2@prod.vault.azure.net/secrets/a",
            "https://prod.vault.azure.net/secrets/a?hunter2",
            "https://prod.vault.azure.net/secrets/",
            "https://prod.vault.azure.net/secrets/a/1/more",
            "https://prod.vault.azure.net/secrets/a%2F..",
            "https://prod.vault.azure.net/keys/a",
        ] {
            assert!(!domain(url, true).expect_err(url).contains("hunter2"));
        }
    }
}
