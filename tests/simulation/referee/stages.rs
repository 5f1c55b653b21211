//! The stages that a `rollout` asks for, and what becomes of a policy's when a request has its own.

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::checks;
use crate::set::merged;

/// A stage that leaves instances for later. The referee has no use for one of 100%, after which nothing starts.
pub struct Stage {
    pub size: usize,
    pub bake: SignedDuration,
    pub approval: bool,
}

/// A count, or a percentage of `total`.
pub fn share_of(total: usize, share: &Value) -> usize {
    match share.as_str() {
        Some(percent) => (total * percent.trim_end_matches('%').parse::<usize>().unwrap() / 100).max(1),
        None => share.to_string().parse().unwrap(),
    }
}

fn listed(rules: &Value) -> &[Value] {
    rules["stages"].as_array().map_or(&[], Vec::as_slice)
}

/// Whether each stage's size is the same on a set of any size.
pub fn has_fixed_sizes(rules: &Value) -> bool {
    !listed(rules).is_empty()
        && listed(rules).iter().all(|it| it["instances"].is_u64() || it["instances"] == "100%")
}

/// The first is the canary's.
pub fn stages(rules: &Value, total: usize) -> Vec<Stage> {
    let duration = |text: &Value| text.as_str().map_or(SignedDuration::ZERO, |text| text.parse().unwrap());
    let plain = |size, minutes| Stage { size, bake: SignedDuration::from_mins(minutes), approval: false };
    let mut stages: Vec<_> = match listed(rules) {
        [] if rules["preset"] == "careful" && total < 12 => vec![plain(1, 70)],
        [] if rules["preset"] == "careful" => vec![plain(1, 70), plain((total / 10).clamp(3, total / 4), 70)],
        [] => vec![plain(rules.get("canary").map_or(1, |count| share_of(total, count)), 0)],
        [all] if all["instances"] == "100%" => vec![plain(0, 0)],
        listed => (listed.iter().filter(|stage| stage["instances"] != "100%"))
            .map(|stage| Stage {
                size: share_of(total, &stage["instances"]),
                bake: duration(&stage["bake"]),
                approval: stage["approval"] == true,
            })
            .collect(),
    };
    stages[0].bake = stages[0].bake.max(duration(&rules["canary_soak"]));
    stages[0].approval |= rules["require_approval"] == true;
    if rules["is_emergency"] == true {
        stages = vec![plain(stages[0].size, 0)];
    }
    stages
}

/// The keys that `newer` sets aside, besides those that it gives.
pub fn other_forms(newer: &Value) -> Vec<&'static str> {
    let has = |key| newer.get(key).is_some();
    let mut keys = Vec::new();
    if has("stages") || has("preset") {
        keys.extend(["stages", "preset", "canary", "canary_soak"]);
    } else if has("canary") {
        keys.extend(["stages", "preset"]);
    }
    keys.extend(listed(newer).iter().any(|stage| stage["approval"] == true).then_some("require_approval"));
    keys
}

/// What `newer` leaves of `stored`. An approval whose stage goes comes after the canary instead.
pub fn under(stored: &Value, newer: &Value) -> Value {
    let held =
        |rules| listed(rules).iter().filter(|stage| stage["approval"] == true).map(|it| &it["instances"]);
    let (mut kept, gone) = (stored.clone(), other_forms(newer));
    kept.as_object_mut().unwrap().retain(|key, _| newer.get(key).is_none() && !gone.contains(&key.as_str()));
    let is_kept = |check: &&Value| checks::listed(newer).iter().all(|new| new["name"] != check["name"]);
    if stored.get("checks").is_some() {
        kept["checks"] = checks::listed(stored).iter().filter(is_kept).cloned().collect();
    }
    if newer["require_approval"] == false {
        for stage in kept.get_mut("stages").and_then(Value::as_array_mut).into_iter().flatten() {
            stage["approval"] = json!(false);
        }
    } else if stored["require_approval"] == true
        || (gone.contains(&"stages") && held(stored).any(|size| !held(newer).any(|own| own == size)))
    {
        kept["require_approval"] = json!(true);
    }
    kept
}

pub fn over(stored: &Value, newer: &Value) -> Value {
    let kept = under(stored, newer);
    let checks = [checks::listed(&kept), checks::listed(newer)].concat();
    merged(merged(kept, newer), &if checks.is_empty() { json!({}) } else { json!({ "checks": checks }) })
}
