//! A store in memory, for simulations. It passes the same conformance suite as the durable ones.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    Commit, Etag, HistoryItem, HistoryQuery, Item, Order, Store, StoreError, Stored, Target, WorkerId,
};

/// One worker's opening of a store in memory. Dropping it is that worker's end.
#[derive(Debug)]
pub struct MemoryStore {
    worker: WorkerId,
    shared: Arc<Mutex<Contents>>,
}

#[derive(Debug, Default)]
struct Contents {
    checkpoints: BTreeMap<Target, (Stored, Option<Timestamp>)>,
    items: BTreeMap<(Target, String), Value>,
    revisions: u64,
    gone: BTreeSet<WorkerId>,
}

impl MemoryStore {
    /// Opens an empty store.
    pub fn new(worker: &str) -> Self {
        Self { worker: WorkerId(worker.to_owned()), shared: Arc::default() }
    }

    /// Opens the same store as another worker.
    #[must_use]
    pub fn join(&self, worker: &str) -> Self {
        Self { worker: WorkerId(worker.to_owned()), shared: Arc::clone(&self.shared) }
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for MemoryStore {
    fn drop(&mut self) {
        self.contents().gone.insert(self.worker.clone());
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn load(&self, target: &Target) -> Result<Option<Stored>, StoreError> {
        Ok(self.contents().checkpoints.get(target).map(|(stored, _)| stored.clone()))
    }

    async fn commit(&self, commit: &Commit) -> Result<Etag, StoreError> {
        if commit.items.len() > Commit::MAX_ITEMS {
            return Err(StoreError::Refused(format!("a commit holds at most {} items", Commit::MAX_ITEMS)));
        }
        let mut contents = self.contents();
        let current = contents.checkpoints.get(&commit.target).map(|(stored, _)| &stored.etag);
        let mut items: BTreeMap<_, _> = (commit.items.iter())
            .map(|item| ((commit.target.clone(), item.id.clone()), item.body.clone()))
            .collect();
        let clash =
            items.len() < commit.items.len() || items.keys().any(|key| contents.items.contains_key(key));
        if current != commit.replaces.as_ref() || clash {
            return Err(StoreError::Conflict);
        }
        contents.revisions += 1;
        let etag = Etag(contents.revisions.to_string());
        let stored = Stored { body: commit.body.clone(), etag: etag.clone() };
        contents.checkpoints.insert(commit.target.clone(), (stored, commit.due));
        contents.items.append(&mut items);
        Ok(etag)
    }

    async fn insert(&self, target: &Target, item: &Item) -> Result<(), StoreError> {
        let mut contents = self.contents();
        let key = (target.clone(), item.id.clone());
        if contents.items.contains_key(&key) {
            return Err(StoreError::Conflict);
        }
        contents.items.insert(key, item.body.clone());
        Ok(())
    }

    async fn remove(&self, target: &Target, id: &str) -> Result<(), StoreError> {
        self.contents().items.remove(&(target.clone(), id.to_owned()));
        Ok(())
    }

    async fn item(&self, target: &Target, id: &str) -> Result<Option<Value>, StoreError> {
        Ok(self.contents().items.get(&(target.clone(), id.to_owned())).cloned())
    }

    async fn items(&self, target: Option<&Target>, prefix: &str) -> Result<Vec<Item>, StoreError> {
        Ok((self.contents().items.iter())
            .filter(|((owner, id), _)| target.is_none_or(|target| target == owner) && id.starts_with(prefix))
            .map(|((_, id), body)| Item { id: id.clone(), body: body.clone() })
            .collect())
    }

    async fn history(&self, query: &HistoryQuery) -> Result<Vec<HistoryItem>, StoreError> {
        let order = |a: &String, b: &String| if query.order == Order::Oldest { a.cmp(b) } else { b.cmp(a) };
        let row = |((target, id), body): (&(Target, String), &Value)| {
            let item = Item { id: id.clone(), body: body.clone() };
            (format!("{} {target} {id}", item.time_key()), target.clone(), item)
        };
        let since = query.since_key();
        let is_wanted = |(cursor, target, item): &(String, Target, Item)| {
            query.target.as_ref().is_none_or(|wanted| wanted == target)
                && query.run.as_deref().is_none_or(|run| item.run() == Some(run))
                && item.time_key() >= since.as_str()
                && query.after.as_ref().is_none_or(|after| order(cursor, after).is_gt())
        };
        let contents = self.contents();
        let rows = contents.items.iter().filter(|((_, id), _)| id.starts_with(crate::HISTORY));
        let mut rows: Vec<_> = rows.map(row).filter(is_wanted).collect();
        rows.sort_by(|a, b| order(&a.0, &b.0));
        let found = |(cursor, target, item)| HistoryItem::new(target, item, cursor);
        Ok(rows.into_iter().take(query.limit).map(found).collect())
    }

    async fn checkpoints(&self) -> Result<Vec<(Target, Value)>, StoreError> {
        let checkpoints = &self.contents().checkpoints;
        Ok(checkpoints.iter().map(|(target, (stored, _))| (target.clone(), stored.body.clone())).collect())
    }

    async fn due(&self, time: Timestamp) -> Result<Vec<Target>, StoreError> {
        Ok((self.contents().checkpoints.iter())
            .filter(|(_, (_, due))| due.is_some_and(|due| due.as_millisecond() <= time.as_millisecond()))
            .map(|(target, _)| target.clone())
            .collect())
    }

    fn worker(&self) -> &WorkerId {
        &self.worker
    }

    fn is_gone(&self, worker: &WorkerId) -> bool {
        self.contents().gone.contains(worker)
    }
}
