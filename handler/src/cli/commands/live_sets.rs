//! `list`, `export` and `drift`, which read Azure and change nothing.

use rollset_compute::Drift;
use rollset_spec::{SetNames, shorten_images};

use crate::backend::{Backend, BackendChoice, Found, Lookup};
use crate::cli::output::{Output, table};
use crate::console;
use crate::error::{Error, Exit, Result};

pub async fn list(choice: &BackendChoice, scope: &str, output: Output) -> Result<Exit> {
    let scope = scope.parse().map_err(|error| Error::Usage(format!("--scope: {error}")))?;
    let rows = choice.live_sets(&scope).await?;
    // A name must not lead to a set of another subscription that the store has met.
    let known = choice.known_sets().await?;
    let names = SetNames::of(rows.iter().map(|row| &row.id).chain(&known));
    output.print(&rows, || {
        let cells = rows.iter().map(|row| {
            let name = names.name(&row.id);
            let image = row.image.clone().unwrap_or_else(|| "-".to_owned());
            [name, row.instances.to_string(), row.stale.to_string(), row.health_source.to_string(), image]
        });
        table(["SCALE SET", "INSTANCES", "STALE", "HEALTH", "IMAGE"], cells)
    })?;
    Ok(Exit::Success)
}

pub async fn export(backend: &dyn Backend, id: Lookup<'_>, output: Output) -> Result<Exit> {
    let id = backend.resolve(id).await?;
    super::offline::print_requests(&[backend.export(&id).await?], output)
}

/// Checks on demand, and only reports. Repairs are left to the scheduled check.
pub async fn drift(
    backend: &dyn Backend,
    id: Option<Lookup<'_>>,
    check: bool,
    output: Output,
) -> Result<Exit> {
    let id = match id {
        Some(id) => Some(backend.resolve(id).await?),
        None => None,
    };
    let Found { items: found, unreadable } = backend.drift(id.as_ref()).await?;
    unreadable.iter().for_each(console::error);
    if id.is_some() {
        output.print_each(&found, drift_text)?;
    } else {
        output.print(&found, || found.iter().map(drift_text).collect::<Vec<_>>().join("\n"))?;
    }
    Ok(if !unreadable.is_empty() || found.iter().any(|drift| drift.error.is_some()) {
        Exit::Failure
    } else if check && found.iter().any(|drift| drift.drifted) {
        Exit::Differences
    } else {
        Exit::Success
    })
}

fn drift_text(drift: &Drift) -> String {
    let name = drift.target.short_name();
    let lines = drift.lines();
    match &lines[..] {
        [] => format!("{name}: no drift"),
        [only] if !drift.drifted => format!("{name}: {only}"),
        _ => shorten_images(&format!("{name} has drifted:\n  {}", lines.join("\n  "))),
    }
}
