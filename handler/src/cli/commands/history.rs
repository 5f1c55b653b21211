//! `history`, which prints who asked for what, oldest first.

use std::num::NonZeroUsize;
use std::time::Duration;

use jiff::Timestamp;
use rollset_compute::{Event, HistoryRow, RunId, Sender};
use rollset_engine::{HistoryQuery, Order};
use rollset_spec::{SetNames, TargetId};

use crate::backend::{Backend, Lookup};
use crate::cli::output::{Output, table, target_name};
use crate::console;
use crate::error::{Exit, Result};
use crate::wire::MAX_PAGE;

pub async fn run(
    backend: &dyn Backend,
    id: Option<Lookup<'_>>,
    since: Option<Duration>,
    limit: Option<NonZeroUsize>,
    output: Output,
) -> Result<Exit> {
    let mut query = HistoryQuery { order: Order::Newest, ..HistoryQuery::first(MAX_PAGE) };
    query.since =
        since.and_then(|age| Timestamp::now().checked_sub(age).ok()).map(|at| at.max(Timestamp::UNIX_EPOCH));
    if let Some(id) = id {
        query.target = Some(backend.resolve_target(id).await?);
    }

    let (wanted, mut rows, mut exit) =
        (limit.map_or(usize::MAX, NonZeroUsize::get), Vec::new(), Exit::Success);
    loop {
        query.limit = MAX_PAGE.min(wanted - rows.len());
        let page = backend.history(&query).await?;
        for error in page.unreadable {
            console::error(error);
            exit = Exit::Failure;
        }
        rows.extend(page.items);
        query.after = page.next;
        if query.after.is_none() || rows.len() >= wanted {
            break;
        }
    }
    rows.reverse();
    let names = SetNames::of(rows.iter().filter_map(|row| match &row.target {
        Some(TargetId::Set(id)) => Some(id),
        _ => None,
    }));
    let cells = || rows.iter().flat_map(|row| lines(row, &names));
    output.print(&rows, || table(["TIME", "SCALE SET", "RUN", "FROM", "EVENT"], cells()))?;
    Ok(exit)
}

/// The table lines for one row of history. A plan gets a further line for each change.
fn lines(row: &HistoryRow, names: &SetNames) -> Vec<[String; 5]> {
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
    let summary = match &row.note {
        Some(note) if row.event == Event::Accepted => format!("{}: {note}", row.summary()),
        _ => row.summary(),
    };
    let Sender { source, actor, .. } = &row.sender;
    let first = [
        format!("{:.0}", row.time),
        or_dash(row.target.as_ref().map(|id| target_name(id, names))),
        or_dash(row.run_id.as_ref().map(RunId::to_string)),
        actor.as_ref().map_or(source.to_string(), |actor| format!("{source} ({actor})")),
        summary,
    ];
    // A creation's changes are left out, because they are its whole spec.
    let is_creation = row.detail.as_ref().is_some_and(|detail| detail.starts_with("create "));
    if row.event != Event::Planned || is_creation {
        return vec![first];
    }
    let changes = row.changes.iter().map(|change| {
        let mut line = <[String; 5]>::default();
        line[4] =
            format!("  {}: {} -> {}", change.field, or_dash(change.old.clone()), or_dash(change.new.clone()));
        line
    });
    std::iter::once(first).chain(changes).collect()
}
