//! The commands that read Azure and change nothing.

use crate::backend::BackendChoice;
use crate::cli::output::{Output, short_name, table};
use crate::error::{Error, Exit, Result};

pub async fn list(choice: &BackendChoice, scope: &str, output: Output) -> Result<Exit> {
    let scope = scope.parse().map_err(|error| Error::Usage(format!("--scope: {error}")))?;
    let rows = choice.live_sets(&scope).await?;
    output.print(&rows, || {
        let cells = rows.iter().map(|row| {
            let name = short_name(&row.id);
            let image = row.image.clone().unwrap_or_else(|| "-".to_owned());
            [name, row.instances.to_string(), row.stale.to_string(), row.health_source.to_string(), image]
        });
        table(["SCALE SET", "INSTANCES", "STALE", "HEALTH", "IMAGE"], cells)
    })?;
    Ok(Exit::Success)
}

pub async fn export(choice: &BackendChoice, id: &str, output: Output) -> Result<Exit> {
    let backend = &*choice.open()?;
    let id = backend.resolve(id).await?;
    super::offline::print_requests(&[backend.export(&id).await?], output)?;
    Ok(Exit::Success)
}
