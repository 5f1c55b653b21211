use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;

use futures::future::join_all;
use rollset_adapters::{SetupError, SqliteStore};
use rollset_engine::{Store, StoreError, WorkerId};
use serde_json::json;

use crate::child;
use crate::fixtures::{commit, item, web};

/// Adds one to a counter, with an item for the new count, and returns that count.
async fn increment(store: &SqliteStore) -> u64 {
    loop {
        let stored = store.load(&web()).await.unwrap();
        let count = stored.as_ref().map_or(0, |stored| stored.body.as_u64().unwrap()) + 1;
        let etag = stored.as_ref().map(|stored| &stored.etag);
        match store.commit(&commit(&web(), etag, json!(count), &[&count.to_string()])).await {
            Ok(_) => return count,
            Err(error) => assert!(matches!(error, StoreError::Conflict), "{error}"),
        }
    }
}

/// The counter, checked against its items.
async fn count(store: &SqliteStore) -> u64 {
    let count = store.load(&web()).await.unwrap().unwrap().body.as_u64().unwrap();
    assert_eq!(store.items(None, "").await.unwrap().len() as u64, count);
    count
}

#[tokio::test]
async fn processes_that_race_from_the_first_open_lose_no_update() {
    if let Some(dir) = child::argument() {
        for _ in 0..10 {
            let store = SqliteStore::open(Path::new(&dir)).unwrap();
            increment(&store).await;
            assert!(!store.is_gone(store.worker()), "another process cleared a live worker away");
        }
        return;
    }
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("new/state");
    join_all((0..6).map(|_| child::passes(child::command(dir.to_str().unwrap())))).await;
    assert_eq!(count(&SqliteStore::open(&dir).unwrap()).await, 60);
}

#[tokio::test]
async fn a_killed_writer_is_gone_at_once_and_loses_nothing_acknowledged() {
    if let Some(dir) = child::argument() {
        let store = SqliteStore::open(Path::new(&dir)).unwrap();
        loop {
            println!("acknowledged {} {}", store.worker().0, increment(&store).await);
        }
    }
    let dir = tempfile::tempdir().unwrap();
    for _ in 0..3 {
        let mut writer = child::command(dir.path().to_str().unwrap()).spawn().unwrap();
        let mut acknowledged = BufReader::new(writer.stdout.take().unwrap()).lines().filter_map(|line| {
            let line = line.unwrap();
            let (worker, count) = line.strip_prefix("acknowledged ")?.split_once(' ')?;
            Some((WorkerId(worker.to_owned()), count.parse::<u64>().ok()?))
        });
        let (worker, seen) = acknowledged.nth(20).unwrap();
        assert!(!SqliteStore::open(dir.path()).unwrap().is_gone(&worker));
        let watcher = SqliteStore::open(dir.path()).unwrap();

        writer.kill().unwrap();
        writer.wait().unwrap();
        assert!(watcher.is_gone(&worker));
        drop(watcher);

        let store = SqliteStore::open(dir.path()).unwrap();
        assert!(count(&store).await >= acknowledged.last().map_or(seen, |(_, count)| count));
        assert_eq!(fs::read_dir(dir.path().join("workers")).unwrap().count(), 1, "the dead stay");
        assert!(store.is_gone(&worker));
    }
}

#[test]
fn a_worker_id_is_never_a_path() {
    let dir = tempfile::tempdir().unwrap();
    let store = SqliteStore::open(dir.path()).unwrap();
    for id in ["../open", "../missing", dir.path().join("open").to_str().unwrap(), "", ".", "a\0b"] {
        assert!(!store.is_gone(&WorkerId(id.to_owned())), "{id}");
    }
}

#[test]
fn cleaning_up_spares_files_of_others() {
    let dir = tempfile::tempdir().unwrap();
    let foreign = dir.path().join("workers/Cargo.lock");
    fs::create_dir(dir.path().join("workers")).unwrap();
    fs::write(&foreign, "").unwrap();
    SqliteStore::open(dir.path()).unwrap();
    assert!(foreign.exists());
}

#[test]
fn an_emptied_folder_kills_nobody() {
    let dir = tempfile::tempdir().unwrap();
    let [store, other] = [(); 2].map(|()| SqliteStore::open(dir.path()).unwrap());
    fs::remove_dir_all(dir.path().join("workers")).unwrap();
    assert!(!store.is_gone(other.worker()));
}

#[tokio::test]
async fn a_write_that_waits_holds_up_neither_reads_nor_the_runtime() {
    let dir = tempfile::tempdir().unwrap();
    let store = SqliteStore::open(dir.path()).unwrap();
    let rival = rusqlite::Connection::open(dir.path().join("rollset.db")).unwrap();
    rival.execute_batch("BEGIN IMMEDIATE").unwrap();
    let first = commit(&web(), None, json!(1), &[]);
    let (written, ()) = tokio::join!(store.commit(&first), async {
        assert_eq!(store.load(&web()).await.unwrap(), None);
        rival.execute_batch("ROLLBACK").unwrap();
    });
    written.unwrap();
}

#[tokio::test]
async fn an_id_that_cosmos_could_not_hold_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let outcome = SqliteStore::open(dir.path()).unwrap().insert(&web(), &item("a/b")).await;
    assert!(matches!(outcome, Err(StoreError::Refused(_))));
}

#[test]
fn a_newer_or_foreign_file_is_refused_untouched() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("rollset.db");
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let before = fs::read(&path).unwrap();
    assert!(matches!(SqliteStore::open(dir.path()), Err(SetupError::NewerSchema { found: 99, .. })));
    assert_eq!(fs::read(&path).unwrap(), before);

    fs::write(&path, "not a database").unwrap();
    assert!(matches!(SqliteStore::open(dir.path()), Err(SetupError::Database { .. })));
    assert_eq!(fs::read_to_string(&path).unwrap(), "not a database");
}

#[cfg(unix)]
#[tokio::test]
async fn everything_is_private() {
    use std::os::unix::fs::PermissionsExt;

    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("state");
    let store = SqliteStore::open(&dir).unwrap();
    increment(&store).await;
    let mode = |name: &str| fs::metadata(dir.join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!([".", "workers"].map(mode), [0o700; 2]);
    let worker = format!("workers/{}.lock", store.worker().0);
    assert_eq!(
        ["rollset.db", "rollset.db-wal", "rollset.db-shm", "open.lock", &worker].map(mode),
        [0o600; 5]
    );
}
