//! Of workers that race, one wins.

use futures::future::join_all;
use serde_json::json;

use crate::fixtures::{commit, web};
use crate::{Workers, assert_conflict, ids, on_every_store};

on_every_store!(each_revision_has_one_winner, live_workers_are_distinct_and_not_gone);

async fn each_revision_has_one_winner(workers: Workers<'_>) {
    let (mut etag, mut winners) = (None, Vec::new());
    for round in 0..5 {
        let replaces = etag.as_ref();
        let racers = (0..8).map(|racer| async move {
            let name = format!("round-{round}-racer-{racer}");
            let outcome = workers[racer % 2].commit(&commit(&web(), replaces, json!(name), &[&name])).await;
            (name, outcome)
        });
        let (won, lost): (Vec<_>, _) =
            join_all(racers).await.into_iter().partition(|(_, outcome)| outcome.is_ok());
        for (_, outcome) in lost {
            assert_conflict(outcome);
        }
        let [(name, outcome)] = won.try_into().unwrap();
        assert_eq!(workers[0].load(&web()).await.unwrap().unwrap().body, json!(name));
        etag = outcome.ok();
        winners.push(name);
    }
    assert_eq!(ids(workers[1], None, "").await, winners);
}

async fn live_workers_are_distinct_and_not_gone([store, other]: Workers<'_>) {
    other.commit(&commit(&web(), None, json!(other.worker()), &[])).await.unwrap();
    let claimant = serde_json::from_value(store.load(&web()).await.unwrap().unwrap().body).unwrap();
    assert_ne!(store.worker(), &claimant);
    assert!(!store.is_gone(&claimant) && !store.is_gone(store.worker()));
}
