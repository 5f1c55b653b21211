//! `diagnose`, which shows why instances failed.

use crate::backend::Backend;
use crate::cli::output::{self, Output};
use crate::error::{Exit, Result};

pub async fn run(backend: &dyn Backend, id: &str, instance: Option<&str>, output: Output) -> Result<Exit> {
    let found = backend.diagnose(&backend.resolve(id).await?, instance).await?;
    output.print(&found, || output::diagnoses(&found))?;
    Ok(Exit::Success)
}
