//! `instances`, which says what runs where, and how old it is.

use jiff::Timestamp;
use rollset_compute::{InstanceState, InventoryRow};
use rollset_spec::{Image, SetNames};

use crate::backend::Backend;
use crate::cli::args::InstancesOptions;
use crate::cli::output::{Output, counted, table, word};
use crate::console;
use crate::error::{Exit, Result};

pub async fn run(backend: &dyn Backend, options: &InstancesOptions, output: Output) -> Result<Exit> {
    let InstancesOptions { id, place, scope, older_than } = options;
    let mut rows = match scope {
        Some(scope) => backend.inventory_of_scope(scope).await?,
        None => {
            backend
                .inventory(&backend.resolve(place.lookup(id.as_deref().unwrap_or_default())).await?)
                .await?
        }
    };
    let now = Timestamp::now();
    if let Some(age) = older_than {
        let unknown = rows.iter().filter(|row| row.published_at.is_none()).count();
        if unknown > 0 {
            console::warn(format!(
                "the age of {} is not known, so they are listed too: a marketplace image has no date, and a gallery may \
                 be closed to you",
                counted(unknown, "instance")
            ));
        }
        let limit = now.checked_sub(*age).unwrap_or(Timestamp::MIN);
        rows.retain(|row| row.published_at.is_none_or(|at| at < limit));
    }
    let known = backend.known_sets().await?;
    let names = SetNames::of(rows.iter().map(|row| &row.target).chain(&known));
    let headings =
        ["SCALE SET", "ID", "HOST", "ZONE", "IMAGE", "VERSION", "AGE", "HEALTH", "POWER", "IN THE RUN"];
    output.print(&rows, || table(headings, rows.iter().map(|row| cells(row, &names, now))))?;
    Ok(Exit::Success)
}

fn cells(row: &InventoryRow, names: &SetNames, now: Timestamp) -> [String; 10] {
    let image = row.image.as_ref().and_then(|image| image.parse::<Image>().ok());
    let stage = (row.stage != InstanceState::Current).then(|| row.stage.to_string());
    let stage =
        stage.map(|stage| row.reason.iter().fold(stage, |stage, reason| format!("{stage}: {reason}")));
    let in_run: Vec<_> = row.extra.then(|| "extra".to_owned()).into_iter().chain(stage).collect();
    [
        Some(names.name(&row.target)),
        Some(row.id.to_string()),
        Some(row.computer_name.clone().unwrap_or_else(|| row.name.clone())),
        row.zone.clone(),
        image.as_ref().map(Image::name),
        row.version.clone(),
        row.published_at.map(|at| format!("{}d", now.duration_since(at).as_hours().max(0) / 24)),
        Some(row.health.to_string()),
        word(row.power),
        (!in_run.is_empty()).then(|| in_run.join(", ")),
    ]
    .map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
}
