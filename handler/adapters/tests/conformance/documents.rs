//! What is read is exactly what was written.

use rollset_engine::{Commit, Item, Store, Target};
use serde_json::{Value, json};

use crate::fixtures::{commit, web};
use crate::{Workers, on_every_store};

on_every_store!(any_json_comes_back_exactly, large_documents_come_back, the_longest_names_work);

/// Stores `body` as checkpoint and as item, and reads it back by every route.
async fn round_trip(store: &dyn Store, target: &Target, id: &str, body: Value) {
    let items = vec![Item { id: id.to_owned(), body: body.clone() }];
    store.commit(&Commit { items: items.clone(), ..commit(target, None, body.clone(), &[]) }).await.unwrap();
    assert_eq!(store.load(target).await.unwrap().unwrap().body, body);
    assert_eq!(store.item(target, id).await.unwrap().as_ref(), Some(&body));
    assert_eq!(store.items(Some(target), id).await.unwrap(), items);
    assert!(store.checkpoints().await.unwrap().contains(&(target.clone(), body)));
}

async fn any_json_comes_back_exactly([store, _]: Workers<'_>) {
    let bodies = [
        json!(null),
        json!(""),
        json!([[], {}, [null]]),
        json!([u64::MAX, i64::MIN, (1_u64 << 53) + 1, 1, 1.0, 0.1 + 0.2, f64::MAX, 5e-324]),
        json!("100% _ 'single' \"double\" \\ \u{0} \n größe 日本語 🦀"),
        json!({ "id": 1, "target": 2, "due": 3, "ttl": 1, "_etag": "mine", "_ts": null, "": "ü" }),
    ];
    for (n, body) in bodies.into_iter().enumerate() {
        round_trip(store, &Target::new(n.to_string()), "a", body).await;
    }
}

async fn large_documents_come_back([store, _]: Workers<'_>) {
    let debts: Vec<_> =
        (0..8000).map(|n| json!({ "vm_id": format!("{n:036}"), "owes": "reimage" })).collect();
    let body = json!(debts);
    assert!(body.to_string().len() > 500_000);
    round_trip(store, &web(), "a", body).await;
}

async fn the_longest_names_work([store, _]: Workers<'_>) {
    for last in ['a', 'b'] {
        let target = Target::new(format!("{}{last}", "t".repeat(1023)));
        round_trip(store, &target, &"i".repeat(200), json!(last)).await;
    }
}
