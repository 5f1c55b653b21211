//! The drift check, on demand. It only reports: repairs are the scheduled check's.

use futures::{StreamExt, TryStreamExt, stream};
use rollset_compute::Drift;

use super::inspect::AT_ONCE;
use crate::app::App;
use crate::failure::{Exit, Failure};
use crate::output::{Output, short_name};

pub async fn run(id: Option<&str>, check: bool, output: Output) -> Result<Exit, Failure> {
    let app = App::open()?;
    let found: Vec<Drift> = if let Some(id) = id {
        let id = app.resolve(id).await?;
        let unknown = || {
            Failure::Usage(format!(
                "rollset wants nothing of {id}, so it cannot drift; `apply` it, or `roll` it with --drift report"
            ))
        };
        let drift = app.rollset.drift(&id).await?.ok_or_else(unknown)?;
        output.print(&drift, || text(&drift));
        vec![drift]
    } else {
        let watched = app.rollset.watched().await?;
        let found: Vec<_> =
            stream::iter(&watched).map(|id| app.rollset.drift(id)).buffered(AT_ONCE).try_collect().await?;
        let found: Vec<_> = found.into_iter().flatten().collect();
        output.print(&found, || found.iter().map(text).collect::<Vec<_>>().join("\n"));
        found
    };
    Ok(if found.iter().any(|drift| drift.error.is_some()) {
        Exit::Failure
    } else if check && found.iter().any(|drift| drift.drifted) {
        Exit::Differences
    } else {
        Exit::Success
    })
}

fn text(drift: &Drift) -> String {
    let (name, lines) = (short_name(&drift.target), drift.lines());
    match &lines[..] {
        [] => format!("{name}: no drift"),
        [only] if !drift.drifted => format!("{name}: {only}"),
        _ => format!("{name} has drifted:\n  {}", lines.join("\n  ")),
    }
}
