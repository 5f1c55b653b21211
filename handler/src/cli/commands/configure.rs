//! `configure`, which stores or prints a set's policy.

use rollset_spec::{Action, AnyRequest, Configure, Request};
use serde_json::json;

use super::change::{keep_wave, request};
use super::run::{Runner, accept};
use crate::cli::args::ConfigureOptions;
use crate::cli::{input, output};
use crate::error::{Exit, Result};

pub async fn run(runner: &Runner, options: &ConfigureOptions) -> Result<Exit> {
    let ConfigureOptions { set, file, unset, allow_managed, dry_run, labels, policy } = options;
    let id = runner.backend.resolve(set.lookup()).await?;
    let mut keys = policy.keys()?;
    keys["action"] = json!("configure");
    keys["unset"] = json!(unset.iter().map(|key| policy_key(key)).collect::<Vec<_>>());
    keys["allow_managed"] = json!(allow_managed.then_some(true));
    keep_wave(runner, &id, &mut keys).await?;
    let mut request = request(&id, labels, keys)?;
    if let Some(path) = file {
        let read = input::resolved(path, |bytes, origin| rollset_spec::read_policy(bytes, origin, &id))?;
        let (note, request_id) = (request.note.or(read.note), request.request_id.or(read.request_id));
        request = Request { request_id, note, ..read };
    }

    if request.action != Action::Configure(Box::<Configure>::default()) {
        if *dry_run {
            return runner.preview(vec![AnyRequest::Set(request)], false).await;
        }
        accept(runner.backend.as_ref(), vec![AnyRequest::Set(request)]).await?;
    }
    let policy = runner.backend.require_set(&id).await?.policy.unwrap_or_default();
    runner.output.print(&policy, || output::policy(&id, &policy))?;
    Ok(Exit::Success)
}

/// A key may be spelt as its flag is. A check's name is the user's own, and keeps its dashes.
fn policy_key(text: &str) -> String {
    let key = text.trim_start_matches("rollout.");
    if key.starts_with("checks.") { key.to_owned() } else { key.replace('-', "_") }
}
