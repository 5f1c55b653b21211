use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use azure_core::credentials::{AccessToken, TokenCredential, TokenRequestOptions};
use azure_core::error::ErrorKind;
use azure_core::http::{Method, Request};
use azure_data_cosmos_driver::in_memory_emulator::{ConsistencyLevel, WriteMode};
use rollset_adapters::{CosmosStore, Tokens};
use rollset_engine::{HistoryQuery, Store, StoreError, Target};
use serde_json::{Value, json};

use crate::child;
use crate::fixtures::emulator::Emulator;
use crate::fixtures::{commit, item, tokens, web};
use crate::mock::{Mock, closed_port};

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, StoreError>, hint: &str) {
    let error = outcome.unwrap_err();
    assert!(matches!(&error, StoreError::Refused(reason) if reason.contains(hint)), "{error}");
}

#[tokio::test]
async fn a_missing_container_is_named_and_used_once_it_exists() {
    let emulator = Emulator::empty(|account| account).await;
    let store = emulator.open();
    assert_refused(store.load(&web()).await, "container `targets`");
    emulator.account.store().create_database("rollset");
    assert_refused(store.load(&web()).await, "container `targets`");
    emulator.account.store().create_container("rollset", "targets", "/target".into());
    assert_eq!(store.load(&web()).await.unwrap(), None);
}

#[tokio::test]
async fn another_partition_key_is_refused() {
    let emulator = Emulator::empty(|account| account).await;
    emulator.account.store().create_database("rollset");
    emulator.account.store().create_container("rollset", "targets", "/id".into());
    assert_refused(emulator.open().load(&web()).await, "partitioned by `/target`");
}

#[tokio::test]
async fn an_account_that_cannot_keep_the_guarantees_is_refused() {
    let session = Emulator::empty(|account| account.with_consistency(ConsistencyLevel::Session)).await;
    assert_refused(session.open().load(&web()).await, "set it to Strong");
    let multi = Emulator::empty(|account| {
        account.with_consistency(ConsistencyLevel::BoundedStaleness).with_write_mode(WriteMode::Multi)
    })
    .await;
    assert_refused(multi.open().load(&web()).await, "multi-region writes");
    let bounded =
        Emulator::empty(|account| account.with_consistency(ConsistencyLevel::BoundedStaleness)).await;
    // This account passes, and only lacks its container.
    assert_refused(bounded.open().load(&web()).await, "container `targets`");
}

#[tokio::test]
async fn a_failure_to_connect_says_what_to_mend() {
    for (status, hint) in [(403, "Data Contributor"), (401, "tenant"), (200, "not a Cosmos DB account")] {
        let server = Mock::replying(&[(status, "")]).await;
        assert_refused(CosmosStore::new(server.endpoint, tokens()).load(&web()).await, hint);
    }
    let (closed, _socket) = closed_port();
    assert!(matches!(CosmosStore::new(closed, tokens()).load(&web()).await, Err(StoreError::Unavailable(_))));
}

#[tokio::test]
async fn nothing_is_sent_until_the_metadata_probe_is_off() {
    if let Some(endpoint) = child::argument() {
        let store = CosmosStore::new(endpoint.parse().unwrap(), tokens());
        return assert_refused(store.load(&web()).await, "COSMOS_DISABLE_IMDS");
    }
    // With no account to read, even a broken guard would stop short of building the client that probes.
    let server = Mock::replying(&[(500, "")]).await;
    child::passes(child::command(&server.endpoint.to_string())).await;
    assert!(server.seen().is_empty());
}

#[tokio::test]
async fn a_rejected_token_is_replaced() {
    let emulator = Emulator::start().await;
    let store = emulator.open();
    let etag = store.commit(&commit(&web(), None, json!(1), &[])).await.unwrap();
    emulator.revoked.store(1, Ordering::SeqCst);
    store.commit(&commit(&web(), Some(&etag), json!(2), &["a"])).await.unwrap();
    emulator.revoked.store(u32::MAX, Ordering::SeqCst);
    assert_refused(store.load(&web()).await, "rejected the token");
}

/// A credential that fails with the kind of error that it holds, if any.
#[derive(Debug, Default)]
struct Flaky(Mutex<Option<ErrorKind>>);

#[async_trait::async_trait]
impl TokenCredential for Flaky {
    async fn get_token(
        &self,
        scopes: &[&str],
        _: Option<TokenRequestOptions<'_>>,
    ) -> azure_core::Result<AccessToken> {
        if let Some(kind) = self.0.lock().unwrap().clone() {
            let cause = azure_core::Error::with_message(kind, "the real cause");
            return Err(azure_core::Error::with_error(ErrorKind::Credential, cause, "no token"));
        }
        tokens().get_token(scopes, None).await
    }
}

#[tokio::test]
async fn a_failing_credential_is_classed_by_its_cause() {
    let (emulator, flaky) = (Emulator::start().await, Arc::new(Flaky::default()));
    let tokens = Tokens::new(flaky.clone());
    let store = CosmosStore::new(emulator.endpoint.clone(), tokens.clone());
    store.load(&web()).await.unwrap();
    tokens.forget("https://cosmos.azure.com/.default");

    *flaky.0.lock().unwrap() = Some(ErrorKind::Connection);
    let outcome = store.load(&web()).await;
    assert!(matches!(outcome, Err(StoreError::Unavailable(_))), "{outcome:?}");
    *flaky.0.lock().unwrap() = Some(ErrorKind::Other);
    assert_refused(store.load(&web()).await, "the real cause");
}

#[tokio::test]
async fn a_commit_past_the_size_limit_is_refused() {
    let store = Emulator::start().await.open();
    for items in [&[][..], &["a"]] {
        assert_refused(store.commit(&commit(&web(), None, json!("x".repeat(3 << 20)), items)).await, "2 MB");
    }
}

#[tokio::test]
async fn every_kind_of_call_is_charged() {
    let store = Emulator::start().await.open();
    let mut totals = vec![store.request_charge()];
    store.commit(&commit(&web(), None, json!(1), &["a"])).await.unwrap();
    totals.push(store.request_charge());
    store.insert(&web(), &item("b")).await.unwrap();
    totals.push(store.request_charge());
    store.load(&web()).await.unwrap();
    totals.push(store.request_charge());
    store.insert(&web(), &item("b")).await.unwrap_err();
    totals.push(store.request_charge());
    store.items(None, "").await.unwrap();
    totals.push(store.request_charge());
    assert!(totals.is_sorted_by(|before, after| before < after), "{totals:?}");
}

/// A store whose container holds these documents, and no others.
async fn holding(documents: &[Value]) -> CosmosStore {
    let emulator = Emulator::start().await;
    for document in documents {
        let url = emulator.endpoint.url().join("dbs/rollset/colls/targets/docs").unwrap();
        let mut request = Request::new(url, Method::Post);
        request.insert_header("x-ms-documentdb-partitionkey", json!([document["target"]]).to_string());
        request.set_body(document.to_string());
        assert!(emulator.account.execute_request(&request).await.unwrap().status().is_success());
    }
    emulator.open()
}

#[tokio::test]
async fn a_packed_checkpoint_opens_unless_it_is_newer_or_damaged() {
    let fixture: Value = serde_json::from_str(include_str!("../fixtures/packed-v1.json")).unwrap();
    let (base, patch) = (&fixture["documents"][0], &fixture["documents"][1]);
    let load = async |documents: &[Value]| holding(documents).await.load(&Target::new("web")).await;
    let changed = |key: &str, value: Value| {
        let mut patch = patch.clone();
        patch["packed"][key] = value;
        [base.clone(), patch]
    };
    assert_eq!(load(&[base.clone(), patch.clone()]).await.unwrap().unwrap().body, fixture["checkpoint"]);
    for (key, value, hint) in
        [("version", json!(2), "use a newer rollset"), ("data", json!("AAAA"), "cannot be unpacked")]
    {
        let store = holding(&changed(key, value)).await;
        let error = store.load(&Target::new("web")).await.unwrap_err();
        assert!(matches!(&error, StoreError::Corrupt { cause, .. } if cause.contains(hint)), "{error}");
        assert_eq!(store.checkpoints().await.unwrap(), [(Target::new("web"), Value::Null)]);
    }
    assert!(matches!(load(&changed("base", json!("another"))).await, Err(StoreError::Unavailable(_))));
}

#[tokio::test]
async fn the_history_that_format_1_stored_is_found_in_order() {
    let row = |number: usize| {
        let record = json!({ "time": format!("{}-01-01T00:00:00Z", 3000 - number), "run_id": "run" });
        let body = json!({ "version": 1, "record": record }).to_string();
        json!({ "id": format!("item.history-{number}"), "target": format!("set{}", number % 3), "body": body, "ttl": 86_400 })
    };
    let store = holding(&(0..130).map(row).collect::<Vec<_>>()).await;
    let query = HistoryQuery { run: Some("run".to_owned()), ..HistoryQuery::first(1000) };
    let ids: Vec<_> = store.history(&query).await.unwrap().into_iter().map(|row| row.id).collect();
    assert_eq!(ids, (0..130).rev().map(|number| format!("history-{number}")).collect::<Vec<_>>());
}
