//! The commands that report from the store.

use std::time::Duration;

use rollset_compute::{HistoryRow, RunId, Status};
use rollset_spec::ScaleSetId;

use crate::app::App;
use crate::failure::{Exit, Failure};
use crate::follow::follow;
use crate::output::{self, Output, table};

pub async fn status(id: Option<&str>, output: Output) -> Result<Exit, Failure> {
    let app = App::open()?;
    if let Some(id) = id {
        let status = known(&app, &app.resolve(id).await?).await?;
        output.print(&status, || output::status(&status));
        return Ok(Exit::Success);
    }
    let mut exit = Exit::Success;
    let mut statuses = Vec::new();
    for status in app.rollset.statuses().await? {
        match status {
            Ok(status) => statuses.push(status),
            Err(error) => exit = Output { json: false }.failure(&error.into()),
        }
    }
    output.print(&statuses, || {
        let rows = statuses.iter().map(|Status { target, run, .. }| {
            let words =
                run.waiting_for.as_ref().map(|what| format!("waiting for {what}")).or(run.reason.clone());
            let name = format!("{}/{}", target.resource_group(), target.name());
            [
                name,
                run.action.to_string(),
                run.state.to_string(),
                output::tally(&run.instances),
                words.unwrap_or_default(),
            ]
        });
        table(["SCALE SET", "ACTION", "STATE", "INSTANCES", "DETAIL"], rows)
    });
    Ok(exit)
}

pub async fn wait(
    id: &str,
    request_id: Option<&str>,
    timeout: Option<Duration>,
    output: Output,
) -> Result<Exit, Failure> {
    let app = App::open()?;
    let id = app.resolve(id).await?;
    let run = match request_id {
        Some(request_id) => RunId::of(&id, request_id),
        None => known(&app, &id).await.map(|mut status| status.queued.pop().unwrap_or(status.run).id)?,
    };
    let statuses = follow(&app, &[(id, run)], timeout).await?;
    let Some(status) = statuses.first() else {
        eprintln!("The request has not arrived. If its message was refused, `rollset history` says why.");
        return Ok(Exit::Unfinished);
    };
    output.print(status, || output::status(status));
    Ok(status.run.state.into())
}

pub async fn history(id: Option<&str>, output: Output) -> Result<Exit, Failure> {
    let app = App::open()?;
    let id = match id {
        Some(id) => Some(app.resolve(id).await?),
        None => None,
    };
    let rows = app.rollset.history(id.as_ref()).await?;
    output.print(&rows, || table(["TIME", "SCALE SET", "RUN", "FROM", "EVENT"], rows.iter().flat_map(lines)));
    Ok(Exit::Success)
}

/// A row, and under a plan a line for each change.
fn lines(row: &HistoryRow) -> Vec<[String; 5]> {
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
    let note = row.note.as_ref().filter(|_| row.event == rollset_compute::Event::Accepted);
    let first = [
        format!("{:.0}", row.time),
        or_dash(row.target.as_ref().map(|id| id.name().to_owned())),
        or_dash(row.run_id.as_ref().map(RunId::to_string)),
        row.sender
            .actor
            .as_ref()
            .map_or(row.sender.source.to_string(), |actor| format!("{} ({actor})", row.sender.source)),
        note.map_or(row.summary(), |note| format!("{}: {note}", row.summary())),
    ];
    let changes = row
        .changes
        .iter()
        .filter(|change| row.event == rollset_compute::Event::Planned && change.old.is_some());
    let changes = changes.map(|change| {
        let mut line = <[String; 5]>::default();
        line[4] =
            format!("  {}: {} -> {}", change.field, or_dash(change.old.clone()), or_dash(change.new.clone()));
        line
    });
    std::iter::once(first).chain(changes).collect()
}

async fn known(app: &App, id: &ScaleSetId) -> Result<Status, Failure> {
    let unknown = || {
        Failure::Usage(format!(
            "this store has had no request for {id}; `rollset status` lists those that it has"
        ))
    };
    app.rollset.status(id).await?.ok_or_else(unknown)
}
