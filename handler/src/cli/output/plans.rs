//! A set's plan, as a person reads it: its effect first.

use std::fmt::Write;
use std::time::Duration;

use rollset_compute::{ActionPreview, ChangePreview, DryRun, InstanceImpact, StageStatus, describe_keys};
use rollset_spec::{PlanKind, Rollout, shorten_images};
use serde_json::json;

use super::{checks, counted, listed};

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

/// What a tired reader must not miss.
fn effect(ChangePreview { target, plan, instances, adopts, rules, .. }: &ChangePreview) -> String {
    let InstanceImpact { total, update, reimage, replace, delete, fewest_serving, .. } = *instances;
    let mut losses = Vec::new();
    losses.extend((delete > 0).then(|| format!("{} will be deleted", counted(delete, "instance"))));
    losses.extend(
        (reimage + replace > 0).then(|| format!("{} will be erased", counted(reimage + replace, "OS disk"))),
    );
    if losses.is_empty() && update > 0 {
        // Only then is another image left to the update, which may well make a new disk.
        let is_never = rules.get("reimage").is_some_and(|it| it == "never");
        let disks =
            if is_never { "One that gets another image may lose its OS disk" } else { "No disk is erased" };
        losses.push(format!("{} will be updated, and may restart. {disks}", counted(update, "instance")));
    }
    match plan.kind {
        _ if !plan.refusals.is_empty() => "this is refused, so nothing would be done.".to_owned(),
        _ if !losses.is_empty() => {
            format!("{}. At least {fewest_serving} of {total} will serve throughout.", losses.join(", and "))
        }
        PlanKind::Create => format!("a new {}.", if target.is_group() { "group" } else { "scale set" }),
        PlanKind::Unchanged if !adopts => "No changes.".to_owned(),
        _ => "no instance will be touched.".to_owned(),
    }
}

fn preview(preview: &ChangePreview) -> String {
    let InstanceImpact { total, update, reimage, replace, delete, skip, extra, .. } = preview.instances;
    let mut text = format!("{}: {}\n", preview.target.short_name(), effect(preview));
    if let Some(destination) = &preview.destination {
        let _ = writeln!(text, "Going back to {destination}.");
    }
    if preview.adopts {
        let noun = if preview.target.is_group() { "group" } else { "set" };
        let _ = writeln!(text, "rollset will take the {noun} over, and tag it as its own.");
    }
    let impacts = listed(&[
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
    if let Some(order) = &preview.order {
        let _ = writeln!(text, "Order: {order}.");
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
    text += &rules(preview, !checks.is_empty());
    shorten_images(&format!("{text}Target: {}\n{}\n", preview.target, preview.plan.of(&preview.target)))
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
