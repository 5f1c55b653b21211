//! The history in order of time.
//!
//! The indexes are on expressions, so they take in the rows of every release, whichever process writes them.

use rollset_engine::{HISTORY, HistoryItem, HistoryQuery, Order, Target};
use rusqlite::{Connection, Row, params};

/// `Item::time_key` and `Item::run` in SQL. An index serves only a query that spells its expression alike.
const TIME: &str = "coalesce(CASE WHEN json_valid(body) THEN rtrim(body ->> '$.record.time', 'Z') END, '')";
const RUN: &str = "(CASE WHEN json_valid(body) THEN body ->> '$.record.run_id' END)";

pub(super) fn create_indexes(db: &Connection) -> rusqlite::Result<()> {
    let rows = format!("WHERE id GLOB '{HISTORY}*'");
    db.execute_batch(&format!(
        "CREATE INDEX IF NOT EXISTS history_by_time ON items ({TIME}) {rows};
         CREATE INDEX IF NOT EXISTS history_by_target ON items (target, {TIME}) {rows};
         CREATE INDEX IF NOT EXISTS history_by_run ON items ({RUN}, {TIME}) {rows};"
    ))
}

/// Rows of one time are in the order in which they were written, which is that of their rowids.
pub(super) fn page(db: &Connection, query: &HistoryQuery) -> rusqlite::Result<Vec<HistoryItem>> {
    let (index, filter) = match (&query.run, &query.target) {
        (Some(_), _) => ("history_by_run", format!("{RUN} = ?1 AND (?2 IS NULL OR target = ?2) AND")),
        (None, Some(_)) => ("history_by_target", "target = ?2 AND".to_owned()),
        (None, None) => ("history_by_time", String::new()),
    };
    let (start, beyond, direction) = match query.order {
        Order::Oldest => (("", i64::MIN), ">", "ASC"),
        Order::Newest => (("~", i64::MAX), "<", "DESC"),
    };
    let cursor = query.after.as_deref().and_then(|cursor| cursor.rsplit_once(' '));
    let (time, rowid) = cursor.and_then(|(time, rowid)| Some((time, rowid.parse().ok()?))).unwrap_or(start);

    // SQLite seeks by only one bound at each end, so the tighter one is chosen here.
    let since = query.since_key();
    let (from, to) = if query.order == Order::Oldest { (time.max(&since), "~") } else { (&*since, time) };
    let sql = format!(
        "SELECT target, id, body, {TIME}, rowid FROM items INDEXED BY {index}
         WHERE id GLOB '{HISTORY}*' AND {filter} {TIME} BETWEEN ?3 AND ?4 AND ({TIME} != ?5 OR rowid {beyond} ?6)
         ORDER BY {TIME} {direction}, rowid {direction} LIMIT ?7"
    );
    let (target, limit) =
        (query.target.as_ref().map(Target::as_str), i64::try_from(query.limit).unwrap_or(i64::MAX));
    db.prepare_cached(&sql)?
        .query_map(params![query.run, target, from, to, time, rowid, limit], read)?
        .collect()
}

fn read(row: &Row<'_>) -> rusqlite::Result<HistoryItem> {
    Ok(HistoryItem {
        target: Target::new(row.get::<_, String>(0)?),
        id: row.get(1)?,
        body: row.get_ref(2)?.as_bytes()?.to_vec(),
        cursor: format!("{} {}", String::from_utf8_lossy(row.get_ref(3)?.as_bytes()?), row.get::<_, i64>(4)?),
    })
}
