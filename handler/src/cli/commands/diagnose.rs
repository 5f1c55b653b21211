//! `diagnose`, which shows why instances failed.

use rollset_compute::MemberState;
use rollset_spec::TargetId;

use crate::backend::{Backend, Lookup};
use crate::cli::output::{self, Output};
use crate::error::{Error, Exit, Result};

/// How many of a campaign's failed sets are looked at. More would say the same.
const MOST_SETS: usize = 5;

pub async fn run(
    backend: &dyn Backend,
    id: Lookup<'_>,
    instance: Option<&str>,
    output: Output,
) -> Result<Exit> {
    let campaign = match backend.resolve_target(id).await? {
        TargetId::Set(id) => {
            let found = backend.diagnose(&id, instance).await?;
            output.print(&found, || output::diagnoses(&found))?;
            return Ok(Exit::Success);
        }
        TargetId::Campaign(_) if instance.is_some() => {
            return Err(Error::usage(
                "INSTANCE: is of one scale set; name that set in place of the campaign",
            ));
        }
        TargetId::Campaign(id) => backend.require_campaign(&id).await?,
    };
    let mut found = Vec::new();
    for set in campaign.sets.iter().filter(|set| set.state == MemberState::Failed).take(MOST_SETS) {
        found.push(backend.diagnose(&set.target, None).await?);
    }
    output.print(&found, || match &found[..] {
        [] => format!("{}: none of its sets has failed. `rollset status` shows its checks.", campaign.target),
        sets => sets.iter().map(output::diagnoses).collect::<Vec<_>>().join("\n"),
    })?;
    Ok(Exit::Success)
}
