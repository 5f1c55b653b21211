//! What the workflows need of Key Vault.

use async_trait::async_trait;
use secrecy::SecretString;
use url::Url;

/// Key Vault.
#[async_trait]
pub trait Vault: Send + Sync {
    /// Reads a secret, or the version of it that the URL names.
    async fn fetch(&self, url: &Url) -> Result<FetchedSecret, VaultError>;
}

/// A secret and the version that it came from.
#[derive(Debug)]
pub struct FetchedSecret {
    /// The URL that gives this same value later, on the origin that was asked.
    pub pinned: Url,
    /// The value.
    pub value: SecretString,
}

/// Why a secret was not read.
#[derive(Clone, Debug, thiserror::Error)]
pub enum VaultError {
    /// A transient fault.
    #[error("Key Vault is unavailable: {0}")]
    Unavailable(String),
    /// Trying again cannot help until a person has acted.
    #[error("the secret cannot be read: {0}")]
    Refused(String),
}
