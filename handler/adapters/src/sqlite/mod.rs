//! The embedded store: one SQLite file, shared by every rollset process on the machine.

mod schema;
mod workers;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use rollset_engine::{Commit, Etag, Item, Store, StoreError, Stored, Target, WorkerId};
use rusqlite::{Connection, ErrorCode, OptionalExtension, Row, TransactionBehavior, params};
use serde_json::Value;
use tokio::sync::Mutex;
use uuid::Uuid;

use self::workers::{Presence, Turn};
use crate::{SetupError, document, private};

/// One worker's opening of the embedded store. Dropping it is that worker's end.
#[derive(Debug)]
pub struct SqliteStore {
    // Two, so that reads go on while a write waits for the disk or for another process.
    reader: Lane,
    writer: Lane,
    presence: Presence,
}

impl SqliteStore {
    /// Opens the store in `dir`, creating both if need be. Any number of processes may do so at once.
    ///
    /// The folder must be on a local disk, since WAL mode shares memory between the processes.
    pub fn open(dir: &Path) -> Result<Self, SetupError> {
        let dir = &std::path::absolute(dir).map_err(SetupError::file("find", dir))?;
        private::create_dir(dir)?;
        let turn = Turn::wait(dir)?;
        Ok(Self {
            writer: Lane::new(schema::connect(dir, &turn)?),
            reader: Lane::new(schema::connect(dir, &turn)?),
            presence: Presence::announce(dir, &turn)?,
        })
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn load(&self, target: &Target) -> Result<Option<Stored>, StoreError> {
        let target = target.clone();
        let read = move |db: &mut Connection| {
            let mut select = db.prepare_cached("SELECT etag, body FROM checkpoints WHERE target = ?1")?;
            select.query_row([target.as_str()], pair).optional()
        };
        let row = self.reader.run(read).await?;
        row.map(|(etag, body)| Ok(Stored { body: document::parse(&body)?, etag: Etag(etag) })).transpose()
    }

    async fn commit(&self, commit: &Commit) -> Result<Etag, StoreError> {
        document::check(&commit.items)?;
        let commit = commit.clone();
        self.writer.run(move |db| write(db, &commit)).await?.ok_or(StoreError::Conflict)
    }

    async fn insert(&self, target: &Target, item: &Item) -> Result<(), StoreError> {
        document::check(std::slice::from_ref(item))?;
        let (target, item) = (target.clone(), item.clone());
        let added = self.writer.run(move |db| add_item(db, &target, &item)).await?;
        added.then_some(()).ok_or(StoreError::Conflict)
    }

    async fn item(&self, target: &Target, id: &str) -> Result<Option<Value>, StoreError> {
        let (target, id) = (target.clone(), id.to_owned());
        let read = move |db: &mut Connection| {
            let mut select = db.prepare_cached("SELECT body FROM items WHERE target = ?1 AND id = ?2")?;
            select.query_row([target.as_str(), &id], |row| row.get::<_, String>(0)).optional()
        };
        self.reader.run(read).await?.as_deref().map(document::parse).transpose()
    }

    async fn items(&self, target: Option<&Target>, prefix: &str) -> Result<Vec<Item>, StoreError> {
        // A range can use an index and, unlike LIKE, has no wildcards and minds case.
        let (target, from, to) = (target.cloned(), prefix.to_owned(), format!("{prefix}{}", char::MAX));
        let read = move |db: &mut Connection| match target {
            Some(target) => db
                .prepare_cached(
                    "SELECT id, body FROM items WHERE target = ?1 AND id >= ?2 AND id < ?3 ORDER BY id",
                )?
                .query_map([target.as_str(), &from, &to], pair)?
                .collect(),
            None => db
                .prepare_cached("SELECT id, body FROM items WHERE id >= ?1 AND id < ?2 ORDER BY target, id")?
                .query_map([&from, &to], pair)?
                .collect(),
        };
        let rows: Vec<_> = self.reader.run(read).await?;
        rows.into_iter().map(|(id, body)| Ok(Item { id, body: document::parse(&body)? })).collect()
    }

    async fn page(
        &self,
        target: &Target,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Item>, StoreError> {
        let (target, from, to, after) =
            (target.clone(), prefix.to_owned(), format!("{prefix}{}", char::MAX), after.to_owned());
        let read = move |db: &mut Connection| {
            db.prepare_cached("SELECT id, body FROM items WHERE target = ?1 AND id >= ?2 AND id < ?3 AND id > ?4 ORDER BY id LIMIT ?5")?
                .query_map((target.as_str(), from, to, after, i64::try_from(limit).unwrap_or(i64::MAX)), pair)?
                .collect()
        };
        let rows: Vec<_> = self.reader.run(read).await?;
        rows.into_iter().map(|(id, body)| Ok(Item { id, body: document::parse(&body)? })).collect()
    }

    async fn checkpoints(&self) -> Result<Vec<(Target, Value)>, StoreError> {
        let read = |db: &mut Connection| {
            db.prepare_cached("SELECT target, body FROM checkpoints ORDER BY target")?
                .query_map([], pair)?
                .collect()
        };
        let rows: Vec<_> = self.reader.run(read).await?;
        rows.into_iter().map(|(target, body)| Ok((Target::new(target), document::parse(&body)?))).collect()
    }

    async fn due(&self, time: Timestamp) -> Result<Vec<Target>, StoreError> {
        // Left to itself, the planner reads every row to save sorting the few that are due.
        let sql =
            "SELECT target FROM checkpoints INDEXED BY checkpoints_by_due WHERE due <= ?1 ORDER BY target";
        let target = |row: &Row<'_>| row.get::<_, String>(0).map(Target::new);
        self.reader
            .run(move |db| db.prepare_cached(sql)?.query_map([time.as_millisecond()], target)?.collect())
            .await
    }

    fn worker(&self) -> &WorkerId {
        self.presence.id()
    }

    fn is_gone(&self, worker: &WorkerId) -> bool {
        self.presence.is_gone(worker)
    }
}

/// Returns the new etag, or `None` on a conflict. Returning early rolls everything back.
fn write(db: &mut Connection, commit: &Commit) -> rusqlite::Result<Option<Etag>> {
    let etag = Uuid::new_v4().to_string();
    let (target, body) = (commit.target.as_str(), commit.body.to_string());
    let due = commit.due.map(Timestamp::as_millisecond);
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let written = match &commit.replaces {
        None => transaction
            .prepare_cached("INSERT INTO checkpoints VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING")?
            .execute(params![target, etag, due, body])?,
        Some(Etag(old)) => transaction
            .prepare_cached(
                "UPDATE checkpoints SET etag = ?2, due = ?3, body = ?4 WHERE target = ?1 AND etag = ?5",
            )?
            .execute(params![target, etag, due, body, old])?,
    };
    if written == 0 {
        return Ok(None);
    }
    for item in &commit.items {
        if !add_item(&transaction, &commit.target, item)? {
            return Ok(None);
        }
    }
    transaction.commit()?;
    Ok(Some(Etag(etag)))
}

/// Returns whether the item was new.
fn add_item(db: &Connection, target: &Target, item: &Item) -> rusqlite::Result<bool> {
    let mut insert = db.prepare_cached("INSERT INTO items VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING")?;
    Ok(insert.execute([target.as_str(), &item.id, &item.body.to_string()])? == 1)
}

fn pair(row: &Row<'_>) -> rusqlite::Result<(String, String)> {
    row.try_into()
}

/// A connection that works on tokio's blocking pool. Callers queue as tasks, so it takes one thread at most.
#[derive(Debug)]
struct Lane(Arc<Mutex<Connection>>);

impl Lane {
    fn new(connection: Connection) -> Self {
        Self(Arc::new(Mutex::new(connection)))
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let mut connection = Arc::clone(&self.0).lock_owned().await;
        match tokio::task::spawn_blocking(move || work(&mut connection)).await {
            Ok(outcome) => outcome.map_err(|error| classify(&error)),
            Err(interrupted) => Err(StoreError::Unavailable(interrupted.to_string())),
        }
    }
}

fn classify(error: &rusqlite::Error) -> StoreError {
    match error.sqlite_error_code() {
        Some(
            ErrorCode::DatabaseBusy
            | ErrorCode::DatabaseLocked
            | ErrorCode::FileLockingProtocolFailed
            | ErrorCode::OutOfMemory
            // After this one a write may have landed, which a refusal would deny.
            | ErrorCode::SystemIoFailure,
        ) => StoreError::Unavailable(format!("SQLite: {error}")),
        _ => StoreError::Refused(format!("SQLite: {error}")),
    }
}
