//! Only whoever saw the current revision may replace it.

use rollset_engine::{Stored, Target};
use serde_json::json;

use crate::fixtures::{commit, web};
use crate::{Workers, assert_conflict, on_every_store};

on_every_store!(
    each_commit_gives_the_etag_that_others_read,
    an_old_etag_stays_stale_though_the_body_is_the_same,
    a_checkpoint_is_created_once,
    a_missing_checkpoint_cannot_be_replaced,
);

/// A store may write a commit without items by other means than one with.
const WITHOUT_AND_WITH_ITEMS: [&[&str]; 2] = [&[], &["a"]];

async fn each_commit_gives_the_etag_that_others_read([store, other]: Workers<'_>) {
    let mut last = None;
    for (n, items) in [&["a"][..], &[], &["b"], &[]].into_iter().enumerate() {
        let etag = store.commit(&commit(&web(), last.as_ref(), json!(n), items)).await.unwrap();
        assert_ne!(last.replace(etag.clone()).as_ref(), Some(&etag));
        assert_eq!(other.load(&web()).await.unwrap(), Some(Stored { body: json!(n), etag }));
    }
}

async fn an_old_etag_stays_stale_though_the_body_is_the_same([store, other]: Workers<'_>) {
    let old = store.commit(&commit(&web(), None, json!(1), &[])).await.unwrap();
    other.commit(&commit(&web(), Some(&old), json!(1), &[])).await.unwrap();
    for items in WITHOUT_AND_WITH_ITEMS {
        assert_conflict(store.commit(&commit(&web(), Some(&old), json!(2), items)).await);
    }
}

async fn a_checkpoint_is_created_once([store, other]: Workers<'_>) {
    let etag = store.commit(&commit(&web(), None, json!(1), &[])).await.unwrap();
    for items in WITHOUT_AND_WITH_ITEMS {
        assert_conflict(other.commit(&commit(&web(), None, json!(2), items)).await);
    }
    assert_eq!(other.load(&web()).await.unwrap(), Some(Stored { body: json!(1), etag }));
}

async fn a_missing_checkpoint_cannot_be_replaced([store, _]: Workers<'_>) {
    let foreign = store.commit(&commit(&Target::new("api"), None, json!(1), &[])).await.unwrap();
    for items in WITHOUT_AND_WITH_ITEMS {
        assert_conflict(store.commit(&commit(&web(), Some(&foreign), json!(2), items)).await);
    }
    assert_eq!(store.load(&web()).await.unwrap(), None);
}
