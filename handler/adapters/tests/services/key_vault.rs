use rollset_adapters::{Endpoint, KeyVault};
use rollset_compute::{FetchedSecret, Vault, VaultError};
use secrecy::ExposeSecret;

use crate::fixtures::tokens;
use crate::mock::{Mock, closed_port};

const SECRET: &str = r#"{"value": "hunter2", "id": "https://other.test/secrets/admin/abc123"}"#;

async fn fetch(vault: &Endpoint, path: &str) -> Result<FetchedSecret, VaultError> {
    KeyVault::new(tokens(), true).fetch(&vault.url().join(path).unwrap()).await
}

#[tokio::test]
async fn a_secret_is_pinned_on_the_origin_that_was_asked() {
    for path in ["secrets/admin", "secrets/admin/abc123"] {
        let vault = Mock::replying(&[(200, SECRET)]).await;
        let secret = fetch(&vault.endpoint, path).await.unwrap();
        assert_eq!(secret.value.expose_secret(), "hunter2");
        assert_eq!(secret.pinned, vault.endpoint.url().join("secrets/admin/abc123").unwrap());
        assert!(vault.seen()[0].line.starts_with(&format!("GET /{path}?api-version=")));
        assert!(!format!("{secret:?}").contains("hunter2"));
    }
}

#[tokio::test]
async fn a_401_gets_one_fresh_token_for_the_same_audience() {
    for (second, is_ok) in [((200, SECRET), true), ((401, ""), false)] {
        let vault = Mock::replying(&[(401, ""), second]).await;
        assert_eq!(fetch(&vault.endpoint, "secrets/admin").await.is_ok(), is_ok);
        let expected = [1, 2].map(|n| format!("Bearer token-{n} for https://vault.azure.net/.default"));
        assert_eq!(vault.header("authorization"), expected);
    }
}

#[tokio::test]
async fn loopback_is_sent_nothing_unless_allowed() {
    let vault = Mock::replying(&[(200, SECRET)]).await;
    let outcome =
        KeyVault::new(tokens(), false).fetch(&vault.endpoint.url().join("secrets/admin").unwrap()).await;
    assert!(matches!(outcome, Err(VaultError::Refused(_))));
    assert!(vault.seen().is_empty());
}

#[tokio::test]
async fn failures_are_classed_and_quote_nothing() {
    for (reply, is_transient, hint) in [
        ((403, SECRET), false, "Key Vault Secrets User"),
        ((404, SECRET), false, "no such secret"),
        ((302, SECRET), false, "302"),
        ((429, SECRET), true, "429"),
        ((503, SECRET), true, "503"),
        ((200, r#"{"attributes": "hunter2"}"#), false, "not the secret"),
        ((200, SECRET), false, "not the secret"),
    ] {
        let vault = Mock::replying(&[reply]).await;
        let error = fetch(&vault.endpoint, "secrets/admin/another").await.unwrap_err();
        assert_eq!(matches!(error, VaultError::Unavailable(_)), is_transient, "{error}");
        assert!(error.to_string().contains(hint) && !error.to_string().contains("hunter2"), "{error}");
    }
    let (closed, _socket) = closed_port();
    assert!(matches!(fetch(&closed, "secrets/admin").await, Err(VaultError::Unavailable(_))));
}
