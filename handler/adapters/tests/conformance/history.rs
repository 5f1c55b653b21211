//! The history comes in order of time, a page at a time, under any filter.

use jiff::Timestamp;
use rollset_engine::{Commit, HistoryQuery, Item, Order, Store, Target};
use serde_json::json;

use crate::fixtures::{commit, item};
use crate::{Workers, on_every_store};

on_every_store!(pages_hold_each_row_once_and_in_order);

/// In order of time. As text, a whole second comes after its fractions.
const ROWS: [(&str, &str, Option<&str>); 8] = [
    ("b", "2030-01-01T00:00:00Z", Some("one")),
    ("a", "2030-01-01T00:00:00.05Z", None),
    ("größe", "2030-01-01T00:00:00.5Z", Some("one")),
    ("a", "2030-01-01T00:00:00.55Z", Some("two")),
    ("a", "2030-01-01T00:00:00.55Z", Some("two")),
    ("a", "2030-01-01T00:00:00.55Z", Some("one")),
    ("b", "2030-01-01T00:00:01Z", Some("' OR '1'='1")),
    ("a", "2031-01-01T00:00:00Z", Some("two")),
];

async fn read_all(store: &dyn Store, mut query: HistoryQuery) -> Vec<(Target, String)> {
    let mut found = Vec::new();
    loop {
        let page = store.history(&query).await.unwrap();
        assert!(page.len() <= query.limit);
        let Some(last) = page.last() else { return found };
        query.after = Some(last.cursor.clone());
        found.extend(page.into_iter().map(|row| (row.target, row.id)));
    }
}

async fn pages_hold_each_row_once_and_in_order([store, other]: Workers<'_>) {
    let rows = ROWS.iter().enumerate().map(|(number, (target, time, run))| {
        let body = json!({ "record": { "time": time, "run_id": run } });
        (Target::new(*target), Item { id: format!("history-{number}"), body })
    });
    let rows: Vec<_> = rows.collect();
    for target in ["größe", "a", "b"].map(Target::new) {
        let own = rows.iter().filter(|row| row.0 == target).map(|row| row.1.clone());
        let items = own.chain([item("request-1")]).collect();
        store.commit(&Commit { items, ..commit(&target, None, json!(1), &[]) }).await.unwrap();
    }

    let time = |item: &Item| item.body["record"]["time"].as_str().unwrap().parse::<Timestamp>().unwrap();
    for target in [None, Some(Target::new("a"))] {
        for run in [None, Some("one"), Some("' OR '1'='1")] {
            for since in [None, Some(time(&rows[3].1))] {
                let wanted = rows.iter().filter(|(of, item)| {
                    target.as_ref().is_none_or(|target| target == of)
                        && (run.is_none() || item.run() == run)
                        && since <= Some(time(item))
                });
                let mut wanted: Vec<_> = wanted.map(|(of, item)| (of.clone(), item.id.clone())).collect();
                for order in [Order::Oldest, Order::Newest] {
                    let (target, run) = (target.clone(), run.map(str::to_owned));
                    let query = HistoryQuery { target, run, since, order, ..HistoryQuery::first(2) };
                    assert_eq!(read_all(other, query.clone()).await, wanted, "{query:?}");
                    wanted.reverse();
                }
            }
        }
    }
}
