//! Refusing what a request has no consent for, once the plan shows what it would cost.
//!
//! This is the last of three validations. `rollset_spec::read` checks a request by itself, and the allow-lists
//! check it when it arrives.

use rollset_spec::{Change, Disruption, Live, Plan, Reimage, Rollout, RolloutMode};

use crate::deployment::NOTHING_TO_ROLL_BACK;
use crate::run::ActionKind;

/// A refusal for each change that would disrupt more than the rules allow.
pub(super) fn validate(plan: &Plan, rules: &Rollout) -> Vec<String> {
    let limit = rules.max_disruption;
    let always_reimages = rules.reimage == Reimage::Always && rules.mode == RolloutMode::Rolling;
    let mut refusals = Vec::new();
    for Change { field, disruption, .. } in &plan.changes {
        let is_escalated = always_reimages && *disruption == Disruption::Update;
        let cost = if is_escalated { Disruption::Reimage } else { *disruption };
        if cost <= limit {
            continue;
        }
        refusals.push(if cost == Disruption::Replace {
            format!(
                "{field} cannot change in place; to delete the set and create it again, \
                 set rollout.max_disruption: replace"
            )
        } else {
            format!(
                "changing {field} needs {cost}, and rollout.max_disruption is {limit}; \
                 raise it, or leave the field as it was"
            )
        });
    }
    if rules.reimage == Reimage::Never
        && plan.disruption() == Disruption::Reimage
        && !plan.reimages_for_image_only()
    {
        let fields = plan.changes.iter().filter(|change| change.disruption == Disruption::Reimage);
        let fields = fields.map(|change| change.field.as_str()).collect::<Vec<_>>().join(" and ");
        refusals
            .push(format!("only a reimage delivers {fields}, and rollout.reimage is never; use when_needed"));
    }
    refusals
}

/// Why this store may not delete the set, release it, or roll it back with nothing to restore.
pub(super) fn validate_removal(action: ActionKind, live: &Live, owner: &str) -> Option<String> {
    match (action, live.owner()) {
        (ActionKind::Rollback, _) => Some(NOTHING_TO_ROLL_BACK.to_owned()),
        (_, Some(tag)) if tag == owner => None,
        (ActionKind::Release, None) => None,
        (ActionKind::Release, Some(_)) => {
            Some("the scale set belongs to another rollset store; release it there".to_owned())
        }
        _ => Some(not_ours(live)),
    }
}

pub(super) fn not_ours(live: &Live) -> String {
    let whose =
        if live.owner().is_some() { "belongs to another rollset store" } else { "was not made by rollset" };
    format!(
        "the scale set exists and {whose}; to take it over, apply its spec with `adopt: true` \
         (`rollset export` prints one)"
    )
}
