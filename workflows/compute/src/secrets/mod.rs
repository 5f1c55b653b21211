//! Secrets in the forms that may be stored, and the means to keep them out of everything else.

mod hook;
mod keyring;
mod message;
mod scrub;
mod signature;

use rollset_spec::{Model, Secret};
use serde::{Deserialize, Serialize};
use url::Url;

pub(crate) use self::hook::{endpoint_url, hook_url, lock_on, seal_campaign, seal_receivers, seal_rules};
use self::keyring::Sealed;
pub(crate) use self::keyring::{Digest, short_hash};
pub use self::keyring::{KeyError, Keyring};
pub(crate) use self::scrub::{SHORTEST_FRAGMENT, Scrubber};
pub(crate) use self::signature::webhook_headers;

/// A secret as a stored request holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StoredSecret {
    Sealed(Sealed),
    KeyVault(Url),
}

impl StoredSecret {
    pub fn new(secret: Secret, keyring: &Keyring) -> Self {
        match secret {
            Secret::Inline(value) => Self::Sealed(keyring.seal(&value)),
            Secret::KeyVault(url) => Self::KeyVault(url),
        }
    }
}

/// A secret as a planned model holds it: a source whose value never changes, and a digest to compare it by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pinned {
    pub source: StoredSecret,
    pub digest: Digest,
    /// The digest that the same value had under an earlier key, if the set has had it since then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_digest: Option<Digest>,
}

impl Pinned {
    /// What stands for the value in fingerprints. It outlasts a change of key, or every disk would seem to be outdated.
    pub fn identity(&self) -> &Digest {
        self.first_digest.as_ref().unwrap_or(&self.digest)
    }
}

/// The model as it is compared, with a digest for each secret.
pub(crate) fn digests(model: &Model<Pinned>) -> Model<Digest> {
    model.map_secrets(|_, secret| secret.identity().clone())
}
