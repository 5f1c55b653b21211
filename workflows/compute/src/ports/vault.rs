//! What the workflows need of Key Vault.

use async_trait::async_trait;
use secrecy::SecretString;
use url::Url;

use super::arm_error::ArmError;

/// Key Vault.
#[async_trait]
pub trait Vault: Send + Sync {
    /// Reads a secret, and returns the URL of the version that was read beside its value.
    async fn fetch(&self, url: &Url) -> Result<(Url, SecretString), ArmError>;
}
