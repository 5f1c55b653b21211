//! The one cache of access tokens.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use azure_core::credentials::{AccessToken, TokenCredential, TokenRequestOptions};
use azure_core::error::{Error, ErrorKind};
use azure_core::http::headers::AUTHORIZATION;
use azure_core::http::{AsyncRawResponse, HttpClient, Request, StatusCode};
use azure_core::time::{Duration, OffsetDateTime};
use secrecy::{ExposeSecret, SecretString};

use crate::{SetupError, credential, lock};

/// How long before its expiry a token is renewed. It covers the clock skew that Entra itself allows.
const MARGIN: Duration = Duration::minutes(5);

/// How long to wait after a failed renewal. Otherwise every call would queue behind another slow failure.
const RENEWAL_PAUSE: Duration = Duration::seconds(30);

/// The time limit for fetching a token. A hung Azure CLI would otherwise block every call for ever.
const FETCH_LIMIT: std::time::Duration = std::time::Duration::from_mins(1);

/// A credential whose tokens are kept until they near expiry. Clones share the cache.
///
/// The Azure CLI's credential has no cache, and starts a process for every token.
#[derive(Clone, Debug)]
pub struct Tokens {
    source: Arc<dyn TokenCredential>,
    slots: Arc<Mutex<HashMap<String, Slot>>>,
}

/// One scope's token. It is locked during a fetch, so callers share the fetch and other scopes do not wait.
type Slot = Arc<tokio::sync::Mutex<Option<Cached>>>;

#[derive(Debug)]
struct Cached {
    token: AccessToken,
    renew_at: OffsetDateTime,
}

impl Tokens {
    /// Caches the tokens of `source`. [`forget`](Self::forget) cannot reach a cache inside it.
    pub fn new(source: Arc<dyn TokenCredential>) -> Self {
        Self { source, slots: Arc::default() }
    }

    /// Caches the tokens of the [`credential`] that the environment chooses.
    pub fn from_env(env: &dyn Fn(&str) -> Option<String>) -> Result<Self, SetupError> {
        credential(env).map(Self::new)
    }

    /// A token for `scope`, without the word `Bearer`.
    pub async fn bearer(&self, scope: &str) -> azure_core::Result<SecretString> {
        Ok(self.get_token(&[scope], None).await?.token.secret().into())
    }

    /// Drops a token that a service has rejected, so that the next call fetches another.
    pub fn forget(&self, scope: &str) {
        lock(&self.slots).remove(scope);
    }

    /// Sends `request` with a token, and after a 401 once more with a fresh one.
    pub(crate) async fn send(
        &self,
        http: &dyn HttpClient,
        scope: &str,
        mut request: Request,
    ) -> azure_core::Result<AsyncRawResponse> {
        let mut attempt = async || {
            let token = self.bearer(scope).await?;
            request.insert_header(AUTHORIZATION, format!("Bearer {}", token.expose_secret()));
            http.execute_request(&request).await
        };
        let response = attempt().await?;
        if response.status() != StatusCode::Unauthorized {
            return Ok(response);
        }
        self.forget(scope);
        attempt().await
    }
}

#[async_trait]
impl TokenCredential for Tokens {
    async fn get_token(
        &self,
        scopes: &[&str],
        options: Option<TokenRequestOptions<'_>>,
    ) -> azure_core::Result<AccessToken> {
        let slot = Arc::clone(lock(&self.slots).entry(scopes.join(" ")).or_default());
        let mut slot = slot.lock().await;
        if let Some(cached) = slot.as_ref().filter(|cached| OffsetDateTime::now_utc() < cached.renew_at) {
            return Ok(cached.token.clone());
        }
        let fetched = tokio::time::timeout(FETCH_LIMIT, self.source.get_token(scopes, options)).await;
        let fetched = fetched
            .unwrap_or_else(|_| Err(Error::with_message(ErrorKind::Io, "no token came within a minute")));
        let now = OffsetDateTime::now_utc();
        match (fetched, slot.as_mut()) {
            (Ok(token), _) => {
                // A source may hand out a token that is already inside the margin, and would then be asked
                // again at every call.
                let renew_at = token.expires_on - MARGIN.min((token.expires_on - now) / 2);
                *slot = Some(Cached { token: token.clone(), renew_at });
                Ok(token)
            }
            (Err(error), Some(cached)) if now < cached.token.expires_on => {
                tracing::warn!(
                    "a token could not be renewed, so the old one serves until it expires: {error}"
                );
                cached.renew_at = (now + RENEWAL_PAUSE).min(cached.token.expires_on);
                Ok(cached.token.clone())
            }
            (Err(error), _) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    /// Counts its failures.
    #[derive(Debug, Default)]
    struct Down(AtomicUsize);

    #[async_trait]
    impl TokenCredential for Down {
        async fn get_token(
            &self,
            _: &[&str],
            _: Option<TokenRequestOptions<'_>>,
        ) -> azure_core::Result<AccessToken> {
            self.0.fetch_add(1, Ordering::Relaxed);
            Err(ErrorKind::Io.into_error())
        }
    }

    #[derive(Debug)]
    struct Silent;

    #[async_trait]
    impl TokenCredential for Silent {
        async fn get_token(
            &self,
            _: &[&str],
            _: Option<TokenRequestOptions<'_>>,
        ) -> azure_core::Result<AccessToken> {
            std::future::pending().await
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_source_that_never_answers_is_a_passing_fault() {
        let error = Tokens::new(Arc::new(Silent)).bearer("scope").await.unwrap_err();
        assert_eq!(*error.kind(), ErrorKind::Io);
    }

    #[tokio::test]
    async fn a_token_that_cannot_be_renewed_serves_without_a_try_at_every_call() {
        let (source, now) = (Arc::new(Down::default()), OffsetDateTime::now_utc());
        let tokens = Tokens::new(source.clone());
        let ageing = Cached { token: AccessToken::new("old", now + MARGIN), renew_at: now };
        lock(&tokens.slots).insert("scope".to_owned(), Arc::new(Some(ageing).into()));
        for _ in 0..3 {
            assert_eq!(tokens.bearer("scope").await.unwrap().expose_secret(), "old");
        }
        assert_eq!(source.0.load(Ordering::Relaxed), 1);
    }
}
