//! The store in memory, behind a connection that fails.

use async_trait::async_trait;
use jiff::Timestamp;
use rollset_engine::{
    Commit, Etag, HistoryItem, HistoryQuery, Item, MemoryStore, Store, StoreError, Stored, Target, WorkerId,
    after,
};
use serde_json::Value;

use super::chaos::Trouble;
use super::host;
use super::process::Process;
use super::store_trace::Access;
use crate::seeds;

pub struct FaultyStore(pub Process);

/// Whether the commit leaves nothing to do but to watch the canaries until a person approves.
fn awaits_approval(commit: &Commit) -> bool {
    let state = &commit.body["state"];
    let is_empty = |outbox: &str| state[outbox].is_null() || state[outbox]["through"] == state["rows"];
    let has_notified = is_empty("outbox") && is_empty("receivers_outbox");
    let run = if state["campaign"].is_null() { &state["run"] } else { &state["campaign"] };
    run["report"]["state"] == "awaiting_approval" && has_notified && state["check_is_due"] != true
}

impl FaultyStore {
    fn unavailable(&self) -> StoreError {
        self.0.state().referee.interrupted();
        StoreError::Unavailable("the connection was reset".to_owned())
    }

    async fn reach(&self) -> Result<&MemoryStore, StoreError> {
        let process = &self.0;
        process.travel(20, 1).await;
        let now = process.shared.now();
        if process.strikes(Trouble::StoreOutage) {
            let mut state = process.state();
            state.store_down_until = after(now, state.chaos.millis(5000..90_000));
        }
        let is_down = host::is_invocation() && now < process.state().store_down_until;
        if is_down || process.strikes(Trouble::StoreErrorBefore) {
            return Err(self.unavailable());
        }
        Ok(&process.shared.store)
    }

    fn store_trace(&self, access: impl FnOnce() -> Access) {
        if host::is_invocation()
            && let Some(store_trace) = &mut self.0.state().store_trace
        {
            store_trace.0.push((self.0.name.clone(), access()));
        }
    }

    /// Adds documents to the traffic, if a benchmark is counting that.
    fn count<'a>(&self, documents: impl IntoIterator<Item = &'a Value>) {
        if host::is_invocation()
            && let Some(bytes) = &mut self.0.state().store_bytes
        {
            *bytes += documents.into_iter().map(|document| document.to_string().len()).sum::<usize>();
        }
    }

    async fn reply<T>(&self, step: String, risk: u32, answer: T) -> Result<T, StoreError> {
        let is_lost = self.0.stepped(step, risk).await || self.0.strikes(Trouble::StoreErrorAfter);
        if is_lost { Err(self.unavailable()) } else { Ok(answer) }
    }
}

/// Two commits read alike only if the second is a poll that found nothing new.
fn describe(commit: &Commit) -> String {
    let state = &commit.body["state"];
    let run = if state["campaign"].is_null() { &state["run"] } else { &state["campaign"] };
    let words = [&run["report"]["state"], &run["phase"]["phase"], &run["report"]["waiting_for"]];
    let words: Vec<_> = words.into_iter().filter_map(Value::as_str).collect();
    let items: Vec<_> = commit.items.iter().map(|item| &item.id).collect();
    let claim = if commit.body["claim"].is_null() { "" } else { " with a claim" };

    format!("commits{claim}: {} {items:?}", words.join(", "))
}

#[async_trait]
impl Store for FaultyStore {
    async fn load(&self, target: &Target) -> Result<Option<Stored>, StoreError> {
        self.store_trace(|| Access::Load(target.clone()));
        self.reach().await?.load(target).await.inspect(|found| self.count(found.iter().map(|it| &it.body)))
    }

    async fn commit(&self, commit: &Commit) -> Result<Etag, StoreError> {
        let etag = self.reach().await?.commit(commit).await?;
        self.store_trace(|| Access::Commit(commit.clone()));
        self.count(commit.items.iter().map(|item| &item.body).chain([&commit.body]));
        self.0.shared.trace.note_commit(commit);
        {
            let state = &mut *self.0.state();
            state.due.insert(commit.target.clone(), commit.due.filter(|_| !awaits_approval(commit)));
            if *seeds::IS_ONE && !commit.body["claim"].is_null() {
                self.0.note(&format!("has the ledger {}", commit.body["state"]["set"]["ledger"]));
            }
            let now = self.0.shared.now();
            let mut judge = |invocation: Option<&mut _>| {
                state.referee.committed(invocation, commit, &mut state.azure, now);
            };
            host::with_invocation(|invocation| judge(Some(invocation))).unwrap_or_else(|| judge(None));
        }
        self.reply(describe(commit), if commit.body["claim"].is_null() { 1 } else { 6 }, etag).await
    }

    async fn insert(&self, target: &Target, item: &Item) -> Result<(), StoreError> {
        self.reach().await?.insert(target, item).await?;
        self.store_trace(|| Access::Insert(target.clone(), item.clone()));
        self.count([&item.body]);
        self.0.state().referee.stored(item);
        self.reply(format!("inserts {}", item.id), 1, ()).await
    }

    async fn remove(&self, target: &Target, id: &str) -> Result<(), StoreError> {
        self.reach().await?.remove(target, id).await?;
        self.store_trace(|| Access::Remove(target.clone(), id.to_owned()));
        self.reply(format!("removes {id}"), 1, ()).await
    }

    async fn item(&self, target: &Target, id: &str) -> Result<Option<Value>, StoreError> {
        self.store_trace(|| Access::Item(target.clone(), id.to_owned()));
        self.reach().await?.item(target, id).await.inspect(|found| self.count(found))
    }

    async fn items(&self, target: Option<&Target>, prefix: &str) -> Result<Vec<Item>, StoreError> {
        self.store_trace(|| Access::Items(target.cloned(), prefix.to_owned()));
        self.reach()
            .await?
            .items(target, prefix)
            .await
            .inspect(|found| self.count(found.iter().map(|it| &it.body)))
    }

    async fn page(
        &self,
        target: &Target,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Item>, StoreError> {
        self.store_trace(|| Access::Page(target.clone(), prefix.to_owned(), after.to_owned(), limit));
        self.reach()
            .await?
            .page(target, prefix, after, limit)
            .await
            .inspect(|found| self.count(found.iter().map(|it| &it.body)))
    }

    async fn history(&self, query: &HistoryQuery) -> Result<Vec<HistoryItem>, StoreError> {
        self.reach().await?.history(query).await
    }

    async fn checkpoints(&self) -> Result<Vec<(Target, Value)>, StoreError> {
        self.store_trace(|| Access::Checkpoints);
        self.reach()
            .await?
            .checkpoints()
            .await
            .inspect(|found| self.count(found.iter().map(|(_, body)| body)))
    }

    async fn due(&self, time: Timestamp) -> Result<Vec<Target>, StoreError> {
        self.store_trace(|| Access::Due(time));
        self.reach().await?.due(time).await
    }

    fn worker(&self) -> &WorkerId {
        &self.0.name
    }

    fn is_gone(&self, worker: &WorkerId) -> bool {
        let state = self.0.state();
        state.knows_the_dead && state.workers.iter().all(|alive| alive.process.name != *worker)
    }
}
