//! A commit is written whole or not at all, and an item only once.

use rollset_engine::{Commit, Item, StoreError, Stored, Target};
use serde_json::json;

use crate::fixtures::{commit, item, web};
use crate::{Workers, assert_conflict, ids, on_every_store};

on_every_store!(
    a_stale_commit_leaves_no_items,
    a_clashing_item_undoes_the_whole_commit,
    a_commit_cannot_hold_an_id_twice,
    an_item_is_written_once_to_each_target,
    an_item_is_never_the_checkpoint,
    a_commit_holds_items_up_to_the_limit,
);

async fn a_stale_commit_leaves_no_items([store, other]: Workers<'_>) {
    let stale = store.commit(&commit(&web(), None, json!(1), &["a"])).await.unwrap();
    store.commit(&commit(&web(), Some(&stale), json!(2), &["b"])).await.unwrap();
    assert_conflict(other.commit(&commit(&web(), Some(&stale), json!(3), &["c"])).await);
    assert_eq!(ids(other, None, "").await, ["a", "b"]);
}

async fn a_clashing_item_undoes_the_whole_commit([store, other]: Workers<'_>) {
    store.insert(&web(), &item("taken")).await.unwrap();
    assert_conflict(store.commit(&commit(&web(), None, json!(0), &["a", "taken", "z"])).await);
    assert_eq!(other.load(&web()).await.unwrap(), None);

    let etag = store.commit(&commit(&web(), None, json!(1), &[])).await.unwrap();
    assert_conflict(store.commit(&commit(&web(), Some(&etag), json!(2), &["a", "taken", "z"])).await);
    assert_eq!(other.load(&web()).await.unwrap(), Some(Stored { body: json!(1), etag }));
    assert_eq!(ids(other, None, "").await, ["taken"]);
}

async fn a_commit_cannot_hold_an_id_twice([store, _]: Workers<'_>) {
    assert_conflict(store.commit(&commit(&web(), None, json!(1), &["a", "a"])).await);
    assert_eq!(store.load(&web()).await.unwrap(), None);
    assert_eq!(store.item(&web(), "a").await.unwrap(), None);
}

async fn an_item_is_written_once_to_each_target([store, other]: Workers<'_>) {
    let second = Item { id: "a".to_owned(), body: json!("second") };
    store.insert(&web(), &item("a")).await.unwrap();
    assert_conflict(other.insert(&web(), &second).await);
    other.insert(&Target::new("api"), &second).await.unwrap();
    assert_eq!(other.item(&web(), "a").await.unwrap(), Some(json!("a")));
    assert_eq!(store.item(&Target::new("api"), "a").await.unwrap(), Some(json!("second")));
}

async fn an_item_is_never_the_checkpoint([store, _]: Workers<'_>) {
    let etag = store.commit(&commit(&web(), None, json!("state"), &[])).await.unwrap();
    assert_eq!(store.item(&web(), "checkpoint").await.unwrap(), None);
    assert_eq!(store.item(&web(), "../checkpoint").await.unwrap(), None);
    store.insert(&web(), &item("checkpoint")).await.unwrap();
    assert_eq!(store.load(&web()).await.unwrap(), Some(Stored { body: json!("state"), etag }));
    assert_eq!(store.items(None, "").await.unwrap(), [item("checkpoint")]);
    assert_eq!(store.checkpoints().await.unwrap(), [(web(), json!("state"))]);
}

async fn a_commit_holds_items_up_to_the_limit([store, _]: Workers<'_>) {
    let with = |count| Commit {
        items: (0..count).map(|n| item(&format!("n-{n}"))).collect(),
        ..commit(&web(), None, json!(1), &[])
    };
    assert!(matches!(store.commit(&with(Commit::MAX_ITEMS + 1)).await, Err(StoreError::Refused(_))));
    store.commit(&with(Commit::MAX_ITEMS)).await.unwrap();
    assert_eq!(ids(store, None, "").await.len(), Commit::MAX_ITEMS);
}
