//! The commands that read Azure and change nothing.

use crate::backend::Venue;
use crate::cli::output::{Output, short_name, table};
use crate::error::{Exit, Failure};

pub async fn list(venue: &Venue, scope: &str, output: Output) -> Result<Exit, Failure> {
    let scope = scope.parse().map_err(|error| Failure::Usage(format!("--scope: {error}")))?;
    let rows = venue.live_sets(&scope).await?;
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

pub async fn export(venue: &Venue, id: &str, output: Output) -> Result<Exit, Failure> {
    let desk = &*venue.open()?;
    let id = desk.resolve(id).await?;
    super::offline::print_requests(&[desk.export(&id).await?], output)?;
    Ok(Exit::Success)
}
