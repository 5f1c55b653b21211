//! A set's runs and plans, as a person reads them.

use std::fmt::Write;
use std::time::Duration;

use rollset_compute::{
    ActionKind, ActionPreview, ChangePreview, CheckStatus, Condition, Drift, DryRun, InstanceCounts,
    InstanceImpact, Policy, RunState, RunStatus, SetHealth, StageStatus, Status, describe_keys,
};
use rollset_spec::{Rollout, ScaleSetId};
use serde_json::json;

use super::checks;

fn counted(counts: &[(usize, &str)]) -> Vec<String> {
    counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect()
}

pub fn counts(counts: &InstanceCounts) -> String {
    let InstanceCounts { total, updated, in_progress, pending, failed, skipped, gone, extra, .. } = *counts;
    let others = [
        (in_progress, "in progress"),
        (pending, "pending"),
        (failed, "failed"),
        (skipped, "skipped"),
        (gone, "gone"),
        (extra, "extra"),
    ];
    match counted(&others) {
        others if updated == 0 && others.is_empty() => format!("{total}, none to roll"),
        others => [vec![format!("{updated} of {total} updated")], others].concat().join(", "),
    }
}

/// A heading, and under it labelled lines about a run.
pub(super) struct Details(pub String);

impl Details {
    pub fn new(name: &str, target: &dyn std::fmt::Display, run: &RunStatus) -> Self {
        let mut details = Self(format!("{name}: {} {}\n", run.action, run.state));
        details.add("target", [target.to_string()]);
        details.add("run", [format!("{} (request {})", run.id, run.request_id)]);
        details.add("note", &run.note);
        details.add("reason", &run.reason);
        let waiting = |what: &String| {
            run.waiting_until.map_or(what.clone(), |until| format!("{what}; next look at {until:.0}"))
        };
        details.add("waiting for", run.waiting_for.as_ref().map(waiting));
        if run.instances.total > 0 {
            details.add("instances", [counts(&run.instances)]);
        }
        details.add("", &run.instances.exceptions);
        for (stage, number) in run.stages.iter().zip(1..) {
            let until = stage.bake_ends_at.map(|until| format!(" until {until:.0}")).unwrap_or_default();
            details.add(&format!("stage {number}"), [format!("{}{until}: {stage}", stage.state)]);
        }
        details.add_checks(&run.checks);
        details.add("warning", &run.warnings);
        details
    }

    pub fn add_checks(&mut self, statuses: &[CheckStatus]) {
        for check in statuses {
            self.add("check", [format!("{}: {check}", check.state)]);
            self.add("", &check.detail);
            self.add("", check.comparison.iter().flat_map(checks::evidence));
        }
    }

    pub fn add(&mut self, label: &str, values: impl IntoIterator<Item = impl ToString>) {
        for value in values {
            let _ = writeln!(self.0, "  {label:<12} {}", value.to_string().replace('\n', "\\n"));
        }
    }
}

pub fn status(status: &Status) -> String {
    let Status { target, run, queued, outputs, drift, health: found, .. } = status;
    let mut details = Details::new(target.name(), target, run);
    details.add("health", found.as_ref().map(health));
    details.add("unique_id", &outputs.unique_id);
    details.add("principal_id", &outputs.principal_id);
    // A group's outputs are long, and would bury the reason why a run did not succeed.
    if run.state == RunState::Succeeded {
        details.add("output", outputs.group.iter().map(|(name, value)| format!("{name} = {value}")));
    }
    details.add("queued", queued.iter().map(|RunStatus { id, action, .. }| format!("{action}, as run {id}")));
    details.add("drift", drift.iter().flat_map(Drift::lines));
    // A run that has rolled itself back counts no failures, since it has mended them.
    let has_undone_itself = run.state == RunState::RolledBack && run.action != ActionKind::Rollback;
    if has_undone_itself || (run.instances.failed > 0 && !run.is_moving()) {
        details.add("to see why", [format!("rollset diagnose '{}'", short_name(target))]);
    }
    details.0
}

pub fn health(SetHealth { checked_at, condition, serving, down, stopped }: &SetHealth) -> String {
    let others = counted(&[(*down, "down"), (*stopped, "stopped")]);
    match condition {
        Condition::Deleted => format!("deleted, as of {checked_at:.0}"),
        _ => format!(
            "{condition}: {}, as of {checked_at:.0}",
            [vec![format!("{serving} serving")], others].concat().join(", ")
        ),
    }
}

pub fn policy(id: &ScaleSetId, Policy { rollout, drift, follow_image, notify }: &Policy) -> String {
    let mut details = Details(format!("{id}\n"));
    let checks = checks::rules(rollout.get("checks"));
    let keys = rollout.iter().filter(|(key, _)| *key != "checks" || checks.is_empty());
    let keys = keys.map(|key| describe_keys([key]));
    details.add("rollout", keys.chain(rollout.is_empty().then(|| "the defaults".to_owned())));
    details.add("check", &checks);
    details.add("drift", [drift]);
    details.add("follow_image", [follow_image.as_ref().map_or("no".to_owned(), describe_keys)]);
    details.add("notify", notify.iter().filter_map(|receiver| receiver.as_object().map(describe_keys)));
    details.0
}

/// The set as `GROUP/NAME`, which commands accept as an id.
pub fn short_name(id: &ScaleSetId) -> String {
    format!("{}/{}", id.resource_group(), id.name())
}

pub fn dry_run(dry_run: &DryRun) -> String {
    let ActionPreview { target, action, details, has_work, refusal, .. } = match dry_run {
        DryRun::Change(change) => return preview(change),
        DryRun::Other(other) => other,
    };
    match refusal {
        Some(reason) => format!("{target}\nRefused: {reason}"),
        None if !has_work => format!("{target}\nThere is nothing to do."),
        None => [&[format!("{target}\nrollset would {action} it.")], &details[..]].concat().join("\n  "),
    }
}

fn preview(preview: &ChangePreview) -> String {
    let InstanceImpact { total, update, reimage, replace, delete, skip, extra, fewest_serving } =
        preview.instances;
    let mut text =
        format!("{}\n{}\n", preview.target, preview.plan.of(&preview.target).to_string().trim_end());
    if let Some(destination) = &preview.destination {
        let _ = writeln!(text, "Going back to {destination}.");
    }
    if preview.adopts {
        let noun = if preview.target.is_group() { "group" } else { "set" };
        let _ = writeln!(text, "rollset will take the {noun} over, and tag it as its own.");
    }
    let impacts = counted(&[
        (replace, "to replace"),
        (reimage, "to reimage"),
        (update, "to update"),
        (delete, "to delete"),
        (skip, "to leave stale"),
    ]);
    if total > 0 {
        let impacts = if impacts.is_empty() { "none to touch".to_owned() } else { impacts.join(", ") };
        let _ = writeln!(text, "Instances: {impacts}, of {total}.");
    }
    if extra > 0 {
        let _ = writeln!(
            text,
            "Surge: {extra} extra, added first as the canary, and deleted last. Their own disks go with them."
        );
    }
    if update + reimage + replace + delete > 0 {
        let _ = writeln!(text, "Fewest serving at any moment: {fewest_serving}.");
    }
    text += &stages(&preview.stages);
    let asked = preview.rules.get("checks").filter(|_| !preview.checks.is_empty());
    let checks = checks::rules(asked);
    for check in &checks {
        let _ = writeln!(text, "Check {check}.");
    }
    if let Some(time) = preview.likely_time.map(humantime::format_duration) {
        let _ = writeln!(text, "Likely time: about {time}, without waits for approvals and windows.");
    }
    text + &rules(preview, !checks.is_empty())
}

fn stages(stages: &[StageStatus]) -> String {
    let mut text = String::new();
    for (stage, number) in stages.iter().zip(1..) {
        let _ = writeln!(text, "Stage {number}: {stage}.");
    }
    let baking: Duration = stages.iter().map(|stage| stage.bake).sum();
    if !baking.is_zero() {
        let _ = writeln!(text, "The bakes take {} in all.", humantime::format_duration(baking));
    }
    text
}

fn rules(ChangePreview { rules, stages, .. }: &ChangePreview, are_checks_listed: bool) -> String {
    let defaults = json!(Rollout::default());
    let is_set = |key: &str| rules.get(key).is_some_and(|value| defaults[key] != *value);
    let is_shown = |key: &str| match key {
        "max_unavailable" | "health" | "on_failure" => true,
        "canary" => !is_set("stages") && !is_set("preset"),
        "stages" => is_set(key) && stages.is_empty(),
        "checks" => is_set(key) && !are_checks_listed,
        _ => is_set(key),
    };
    format!("Rules: {}.\n", describe_keys(rules.iter().filter(|(key, _)| is_shown(key))))
}
