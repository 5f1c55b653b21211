//! `status` and `wait`, which report on runs from the store.

use rollset_compute::{Condition, Drift, RunId, RunState, RunStatus, SetHealth};
use rollset_spec::{SetNames, TargetId};
use serde_json::json;

use super::campaign;
use super::run::Runner;
use crate::backend::{Backend, Lookup};
use crate::cli::output::{self, Output, table};
use crate::cli::wait::{RunRef, follow};
use crate::console;
use crate::error::{Exit, Result};
use crate::wire::AnyStatus;

pub async fn status(backend: &dyn Backend, id: Option<Lookup<'_>>, output: Output) -> Result<Exit> {
    let Some(id) = id else { return overview(backend, output).await };
    let status = match backend.resolve_target(id).await? {
        TargetId::Set(id) => AnyStatus::Set(backend.require_set(&id).await?.into()),
        TargetId::Campaign(id) => AnyStatus::Campaign(backend.require_campaign(&id).await?.into()),
    };
    output.report(&[status])?;
    Ok(Exit::Success)
}

/// Prints every set and then every campaign. Unreadable ones are reported, and do not hide the rest.
async fn overview(backend: &dyn Backend, output: Output) -> Result<Exit> {
    let row = |name: String, run: &RunStatus, drift: Option<&Drift>, health: Option<SetHealth>| {
        let health =
            health.filter(|health| health.condition != Condition::Healthy).as_ref().map(output::health);
        let drift =
            drift.filter(|drift| drift.drifted).map(|drift| format!("drifted: {}", drift.lines().join("; ")));
        let waiting = run.waiting_for.as_ref().map(|what| format!("waiting for {what}"));
        let detail = waiting
            .or(health.filter(|_| run.reason.is_none() || run.state == RunState::RolledBack))
            .or(run.reason.clone())
            .or(drift)
            .unwrap_or_default();
        [name, run.action.to_string(), run.state.to_string(), output::counts(run), detail]
    };
    let sets = backend.statuses().await?;
    let campaigns = backend.campaigns().await?;
    let unreadable = [sets.unreadable, campaigns.unreadable].concat();
    unreadable.iter().for_each(console::error);
    let names = SetNames::of(sets.items.iter().map(|set| &set.target));
    let sets = (sets.items.iter())
        .map(|set| (json!(set), row(names.name(&set.target), &set.run, set.drift.as_ref(), set.health)));
    let campaigns =
        campaigns.items.iter().map(|one| (json!(one), row(one.target.to_string(), &one.run, None, None)));
    let (data, rows): (Vec<_>, Vec<_>) = sets.chain(campaigns).unzip();
    output.print(&data, || {
        table(["SCALE SET", "ACTION", "STATE", "INSTANCES", "DETAIL"], rows.iter().cloned())
    })?;
    Ok(if unreadable.is_empty() { Exit::Success } else { Exit::Failure })
}

pub async fn wait(runner: &Runner, id: Lookup<'_>, request_id: Option<String>) -> Result<Exit> {
    let Runner { backend, options, output } = runner;
    let id = match backend.resolve_target(id).await? {
        TargetId::Set(id) => id,
        TargetId::Campaign(id) => {
            if request_id.is_some() {
                console::warn(
                    "--request-id is for a set's requests; this follows the latest campaign, whoever started it",
                );
            }
            return campaign::wait_and_report(runner, &id, None).await;
        }
    };
    let run = match request_id {
        Some(request_id) => RunId::of(&id, &request_id),
        None => backend.require_set(&id).await.map(|mut set| set.queued.pop().unwrap_or(set.run).id)?,
    };
    let statuses = follow(backend.as_ref(), &[RunRef::Set(id, run)], options.timeout).await?;
    let Some(status) = statuses.first() else {
        console::say("The request has not arrived. If its message was refused, `rollset history` says why.");
        return Ok(Exit::Unfinished);
    };
    output.report(&statuses)?;
    Ok(runner.exit(status.run(), None))
}
