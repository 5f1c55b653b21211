//! The history in order of time.

use std::num::NonZeroU32;

use azure_data_cosmos::options::{MaxItemCountHint, QueryOptions};
use azure_data_cosmos::{CosmosError, Query};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use rollset_engine::{HISTORY, HistoryItem, HistoryQuery, Item, Order, Target};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::failure::Failure;
use super::layout::{Document, item_id};
use super::{CONCURRENT_CALLS, CosmosStore, Result, incomplete_reply, key};

/// How many rows of format 1 are read at a time, to be indexed.
const MIGRATION_PAGE: usize = 100;

/// What queries find a row of history by.
#[derive(Debug, Serialize)]
pub(super) struct Keys {
    /// One field gives the whole order, since sorting by several would need a composite index.
    position: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<String>,
}

impl Keys {
    pub(super) fn of(target: &Target, row: &Item) -> Self {
        // A hash is short, and in ASCII, which Cosmos DB and its client sort alike.
        let target = hex::encode(&Sha256::digest(target.as_str())[..8]);
        Self {
            position: format!("{} {target} {}", row.time_key(), row.id),
            run: row.run().map(str::to_owned),
        }
    }
}

#[derive(Deserialize)]
struct Row {
    position: String,
    #[serde(flatten)]
    document: Document,
}

impl CosmosStore {
    pub(super) async fn history_page(&self, query: &HistoryQuery) -> Result<Vec<HistoryItem>> {
        self.migrated.get_or_try_init(|| self.migrate_history()).await?;
        // Across partitions the client may apply `TOP` itself, so each partition's reply is bounded too.
        let most = u32::try_from(query.limit).ok().and_then(NonZeroU32::new).unwrap_or(NonZeroU32::MIN);
        let options = QueryOptions::default().with_max_item_count(MaxItemCountHint::Limit(most));
        let rows: Vec<Row> = self.query_with(page(query), query.target.as_ref(), &options).await?;
        let found = |Row { position, document }| {
            HistoryItem::new(document.target.clone(), document.to_item(), position)
        };
        Ok(rows.into_iter().map(found).collect())
    }

    /// Gives their [`Keys`] to the rows that format 1 stored. It may be cut short, or run by several processes at once.
    async fn migrate_history(&self) -> Result<()> {
        let text = format!(
            "SELECT TOP {MIGRATION_PAGE} * FROM c WHERE NOT IS_DEFINED(c.position) AND STARTSWITH(c.id, @prefix)"
        );
        loop {
            let query = Query::from(text.clone()).with_parameter("@prefix", item_id(HISTORY));
            let rows: Vec<Value> = self.query(query, None).await?;
            if rows.is_empty() {
                return Ok(());
            }
            let writes = stream::iter(rows).map(|row| self.migrate_row(row));
            writes.buffer_unordered(CONCURRENT_CALLS).try_collect::<()>().await?;
        }
    }

    async fn migrate_row(&self, mut row: Value) -> Result<()> {
        let document = &Document::deserialize(&row).map_err(|_| incomplete_reply())?;
        let Keys { position, run } = Keys::of(&document.target, &document.to_item());
        (row["position"], row["run"]) = (json!(position), json!(run));
        // A time to live counts from the last write.
        if let Some((ttl @ 1.., written)) = row["ttl"].as_i64().zip(row["_ts"].as_i64()) {
            row["ttl"] = (written + ttl - Timestamp::now().as_second()).clamp(1, ttl).into();
        }

        let row = &row;
        let replaced = self.run(|container| async move {
            self.charged(container.replace_item(key(&document.target), &document.id, row, None).await)
        });
        match replaced.await {
            Ok(_) | Err(Failure::Absent) => Ok(()),
            Err(failure) => Err(failure.into()),
        }
    }
}

fn page(query: &HistoryQuery) -> Result<Query, CosmosError> {
    let (start, beyond, direction) = match query.order {
        Order::Oldest => ("", ">", "ASC"),
        Order::Newest => ("~", "<", "DESC"),
    };
    let of_run = if query.run.is_some() { "AND c.run = @run" } else { "" };
    let text = format!(
        "SELECT TOP {} c.id, c.target, c.body, c.position FROM c \
         WHERE c.position >= @since AND c.position {beyond} @after {of_run} ORDER BY c.position {direction}",
        query.limit
    );
    let page = Query::from(text).with_parameter("@since", query.since_key())?;
    let page = page.with_parameter("@after", query.after.as_deref().unwrap_or(start))?;
    query.run.iter().try_fold(page, |page, run| page.with_parameter("@run", run))
}
