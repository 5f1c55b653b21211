//! `drift`, which checks on demand and only reports. Repairs are left to the scheduled check.

use rollset_compute::Drift;

use crate::backend::BackendChoice;
use crate::cli::output::{Output, short_name};
use crate::error::{Exit, Result};

pub async fn run(choice: &BackendChoice, id: Option<&str>, check: bool, output: Output) -> Result<Exit> {
    let backend = &*choice.open()?;
    let id = match id {
        Some(id) => Some(backend.resolve(id).await?),
        None => None,
    };
    let found = backend.drift(id.as_ref()).await?;
    if id.is_some() {
        output.print_each(&found, text)?;
    } else {
        output.print(&found, || found.iter().map(text).collect::<Vec<_>>().join("\n"))?;
    }
    Ok(if found.iter().any(|drift| drift.error.is_some()) {
        Exit::Failure
    } else if check && found.iter().any(|drift| drift.drifted) {
        Exit::Differences
    } else {
        Exit::Success
    })
}

fn text(drift: &Drift) -> String {
    let name = short_name(&drift.target);
    let lines = drift.lines();
    match &lines[..] {
        [] => format!("{name}: no drift"),
        [only] if !drift.drifted => format!("{name}: {only}"),
        _ => format!("{name} has drifted:\n  {}", lines.join("\n  ")),
    }
}
