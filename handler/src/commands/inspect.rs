//! The commands that read Azure and change nothing.

use futures::{StreamExt, TryStreamExt, stream};
use rollset_adapters::Arm;
use rollset_compute::{Azure, Instance};
use rollset_spec::{HealthSource, Image, Live, ScaleSetId};
use serde::Serialize;

use crate::app::{self, App};
use crate::failure::{Exit, Failure};
use crate::output::{Output, short_name, table};

/// Sets whose instances are listed at once. Listings have the scarcest of Azure's allowances.
pub(super) const AT_ONCE: usize = 4;

#[derive(Serialize)]
struct Row {
    id: ScaleSetId,
    name: String,
    image: Option<String>,
    instances: usize,
    stale: usize,
    health_source: HealthSource,
    /// The store that owns it, if any does.
    owner: Option<String>,
}

pub async fn list(scope: &str, output: Output) -> Result<Exit, Failure> {
    let scope = scope.parse().map_err(|error| Failure::Usage(format!("--scope: {error}")))?;
    let (settings, tokens) = app::connect()?;
    let arm = Arm::new(settings.arm, tokens);
    let sets = arm.scale_sets(&scope).await?;
    let rows = stream::iter(&sets).map(|live| describe(&arm, live)).buffered(AT_ONCE);
    let mut rows: Vec<Row> = rows.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
    rows.sort_by(|a, b| a.id.cmp(&b.id));
    output.print(&rows, || {
        let cells = rows.iter().map(|row| {
            let name = short_name(&row.id);
            let image = row.image.clone().unwrap_or_else(|| "-".to_owned());
            [name, row.instances.to_string(), row.stale.to_string(), row.health_source.to_string(), image]
        });
        table(["SCALE SET", "INSTANCES", "STALE", "HEALTH", "IMAGE"], cells)
    });
    Ok(Exit::Success)
}

/// `None` for a set that has been deleted since it was listed.
async fn describe(arm: &Arm, live: &Live) -> Result<Option<Row>, Failure> {
    let id = live.body()["id"].as_str().unwrap_or_default().parse::<ScaleSetId>();
    let id = id.map_err(|error| {
        Failure::Stopped(format!("Azure listed a scale set whose id cannot be used: {error}"))
    })?;
    let instances = match arm.instances(&id, live.orchestration()).await {
        Err(error) if error.status == Some(404) => return Ok(None),
        other => other?,
    };
    let image = live.image();
    let is_stale =
        |instance: &&Instance| instance.is_stale() || instance.has_other_image_than(image.as_ref());
    Ok(Some(Row {
        name: id.name().to_owned(),
        instances: instances.len(),
        stale: instances.iter().filter(is_stale).count(),
        image: image.as_ref().map(Image::to_string),
        health_source: live.health_source(),
        owner: live.owner().map(str::to_owned),
        id,
    }))
}

pub async fn export(id: &str, output: Output) -> Result<Exit, Failure> {
    let app = App::open()?;
    let id = app.resolve(id).await?;
    let live = app
        .arm
        .scale_set(&id)
        .await?
        .ok_or_else(|| Failure::Stopped(format!("Azure has no scale set {id}")))?;
    super::offline::print_requests(&[rollset_spec::export(&live)], output);
    Ok(Exit::Success)
}
