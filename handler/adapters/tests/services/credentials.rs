use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use azure_core::credentials::{AccessToken, TokenCredential, TokenRequestOptions};
use azure_core::error::ErrorKind;
use azure_core::time::{Duration, OffsetDateTime};
use futures::future::join_all;
use rollset_adapters::{SetupError, Tokens, credential};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::child;
use crate::mock::Mock;

const SCOPE: &str = "https://management.azure.com/.default";

async fn bearer(tokens: &Tokens, scope: &str) -> String {
    tokens.bearer(scope).await.unwrap().expose_secret().to_owned()
}

/// Issues these tokens, each with its lifetime in minutes, and then fails.
#[derive(Debug)]
struct Script(Mutex<VecDeque<(&'static str, i64)>>);

fn scripted<const N: usize>(tokens: [(&'static str, i64); N]) -> Tokens {
    Tokens::new(Arc::new(Script(Mutex::new(tokens.into()))))
}

#[async_trait]
impl TokenCredential for Script {
    async fn get_token(
        &self,
        _: &[&str],
        _: Option<TokenRequestOptions<'_>>,
    ) -> azure_core::Result<AccessToken> {
        tokio::task::yield_now().await;
        let (token, minutes) =
            self.0.lock().unwrap().pop_front().ok_or(ErrorKind::Credential.into_error())?;
        Ok(AccessToken::new(token, OffsetDateTime::now_utc() + Duration::minutes(minutes)))
    }
}

#[tokio::test]
async fn callers_share_one_fetch_for_each_scope() {
    let tokens = scripted([("first", 60), ("second", 60)]);
    assert_eq!(join_all((0..8).map(|_| bearer(&tokens, "a"))).await, ["first"; 8]);
    assert_eq!(bearer(&tokens.clone(), "b").await, "second");
    tokens.forget("b");
    assert_eq!(bearer(&tokens, "a").await, "first");
    assert!(tokens.bearer("b").await.is_err());
    assert!(!format!("{tokens:?}").contains("first"));
}

#[tokio::test]
async fn an_expired_token_is_replaced_and_a_short_lived_one_kept() {
    let tokens = scripted([("expired", -1), ("short", 4), ("unwanted", 60)]);
    for expected in ["expired", "short", "short"] {
        assert_eq!(bearer(&tokens, SCOPE).await, expected);
    }
}

/// The child's half of the tests below.
async fn fetch_then_forget() {
    let tokens = Tokens::from_env(&|name| std::env::var(name).ok()).unwrap();
    assert_eq!(bearer(&tokens, SCOPE).await, "token-1");
    assert_eq!(bearer(&tokens, SCOPE).await, "token-1");
    tokens.forget(SCOPE);
    assert_eq!(bearer(&tokens, SCOPE).await, "token-2");
}

#[tokio::test]
async fn managed_identity_speaks_the_functions_protocol() {
    if child::argument().is_some() {
        return fetch_then_forget().await;
    }
    let reply = |token: &str, expires_on: Value| {
        json!({ "access_token": token, "expires_on": expires_on, "token_type": "Bearer", "resource": "r" })
            .to_string()
    };
    let (text, number) = (reply("token-1", json!("9999999999")), reply("token-2", json!(9_999_999_999_u64)));
    let identity = Mock::replying(&[(200, &text), (200, &number)]).await;
    let mut command = child::command("managed");
    command.env("IDENTITY_ENDPOINT", format!("{}msi/token", identity.endpoint));
    command.envs([("IDENTITY_HEADER", "proof"), ("AZURE_CLIENT_ID", "me")]);
    child::passes(command).await;
    assert_eq!(identity.header("x-identity-header"), ["proof"; 2]);
    assert_eq!(
        identity.seen()[0].line,
        "GET /msi/token?api-version=2019-08-01&resource=https%3A%2F%2Fmanagement.azure.com&client_id=me"
    );
}

#[cfg(unix)]
#[tokio::test]
async fn the_cli_is_run_once_for_each_token() {
    if child::argument().is_some() {
        return fetch_then_forget().await;
    }
    let dir = tempfile::tempdir().unwrap();
    let script = r#"#!/bin/sh
        if [ -e "$0.ran" ]; then n=2; else n=1; : > "$0.ran"; fi
        echo '{"accessToken": "token-'$n'", "expires_on": 9999999999, "tokenType": "Bearer"}'"#;
    let az = dir.path().join("az");
    std::fs::write(&az, script).unwrap();
    std::fs::set_permissions(&az, std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
    let mut command = child::command("cli");
    command.env("PATH", dir.path());
    child::passes(command).await;
}

#[test]
fn bad_settings_fail_at_set_up() {
    let with = |pairs: &[(&str, &str)]| {
        credential(&|name| pairs.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned()))
    };
    let (tenant, client) = (("AZURE_TENANT_ID", "tenant"), ("AZURE_CLIENT_ID", "me"));
    let secret = ("AZURE_CLIENT_SECRET", "hunter2");
    assert!(!format!("{:?}", with(&[tenant, client, secret]).unwrap()).contains("hunter2"));
    assert!(matches!(with(&[("AZURE_TENANT_ID", "a/b"), client, secret]), Err(SetupError::Credential(_))));

    let error = with(&[tenant, client, ("AZURE_FEDERATED_TOKEN_FILE", "no-such-file")]).unwrap_err();
    assert!(error.to_string().contains("no-such-file"), "{error}");

    let not_in_the_process =
        with(&[("IDENTITY_ENDPOINT", "http://127.0.0.1:1"), ("IDENTITY_HEADER", "proof")]);
    assert!(matches!(not_in_the_process, Err(SetupError::Variable { name: "IDENTITY_ENDPOINT", .. })));
}
