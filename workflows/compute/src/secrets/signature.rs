//! The headers of Standard Webhooks: <https://github.com/standard-webhooks/standard-webhooks/blob/main/spec/standard-webhooks.md>

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, Mac};
use jiff::Timestamp;
use rollset_spec::signing_key;
use secrecy::{ExposeSecret, SecretString};
use sha2::Sha256;

use super::short_hash;

/// The headers of one post. `identity` is the same for each retry of it, so that a receiver can tell repeats.
pub(crate) fn webhook_headers(
    identity: &str,
    body: &str,
    secret: Option<&SecretString>,
    now: Timestamp,
) -> Result<Vec<(String, SecretString)>, String> {
    let (id, time) = (format!("msg_{}", short_hash(identity)), now.as_second());
    let mut headers = Vec::new();
    if let Some(secret) = secret {
        let key = signing_key(secret.expose_secret()).map_err(|rule| format!("its secret {rule}"))?;
        let mac = Hmac::<Sha256>::new_from_slice(&key).expect("HMAC takes a key of any length");
        let signature = mac.chain_update(format!("{id}.{time}.{body}")).finalize().into_bytes();
        headers.push(("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature))));
    }
    headers.extend([("webhook-id", id), ("webhook-timestamp", time.to_string())]);
    Ok(headers.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect())
}
