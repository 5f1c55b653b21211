//! Service Bus, Key Vault and Entra ID, as a worker meets them.

use async_trait::async_trait;
use azure_core::credentials::{AccessToken, TokenCredential, TokenRequestOptions};
use azure_core::time::{Duration, OffsetDateTime};
use rollset_compute::{FetchedSecret, Vault, VaultError};
use rollset_engine::{Queue, QueueError, WakeUp};
use rollset_simulator::{Audience, Message};
use url::Url;

use super::chaos::Trouble;
use super::host;
use super::process::Process;

#[async_trait]
impl Queue for Process {
    async fn schedule(&self, wake_up: &WakeUp) -> Result<(), QueueError> {
        let failure = || Err(QueueError::Unavailable("the connection was reset".to_owned()));
        self.travel(30, 1).await;
        if self.strikes(Trouble::QueueErrorBefore) {
            return failure();
        }
        let body = serde_json::to_string(wake_up).unwrap();
        self.state().referee.published("a wake-up", &body);
        if self.state().chaos.drops_wake_ups && !host::is_sweep() {
            self.state().chaos.count("DropMessage");
        } else if !self.strikes(Trouble::DropMessage) {
            let message =
                Message { scheduled_for: Some(wake_up.at), ..Message::new(body).with_id(&wake_up.id) };
            self.shared.post("steps", message);
        }
        let is_lost = self.stepped("schedules".to_owned(), 1).await || self.strikes(Trouble::QueueErrorAfter);
        if is_lost { failure() } else { Ok(()) }
    }
}

/// Each secret is named for the revision of the password that it holds, and has one version.
#[async_trait]
impl Vault for Process {
    async fn fetch(&self, url: &Url) -> Result<FetchedSecret, VaultError> {
        self.travel(50, 1).await;
        if self.strikes(Trouble::VaultError) {
            return Err(VaultError::Unavailable("the vault is unavailable".to_owned()));
        }
        let name = url.path_segments().unwrap().nth(1).unwrap();
        let version = url.join(&format!("/secrets/{name}/0123456789abcdef")).unwrap();
        Ok(FetchedSecret { pinned: version, value: crate::set::password(name.parse().unwrap()).into() })
    }
}

#[async_trait]
impl TokenCredential for Process {
    async fn get_token(
        &self,
        _: &[&str],
        _: Option<TokenRequestOptions<'_>>,
    ) -> azure_core::Result<AccessToken> {
        self.travel(100, 1).await;
        let token = self.state().azure.issue_token(self.shared.now(), Audience::Arm);
        // The cache goes by the real clock, so here a token is only ever renewed after a 401.
        Ok(AccessToken::new(token.secret, OffsetDateTime::now_utc() + Duration::days(365)))
    }
}
