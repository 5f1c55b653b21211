//! What a request would do, as `plan` and `--dry-run` show it. The JSON forms are a contract with users.

use std::time::Duration;

use rollset_spec::{Disruption, Plan, PlanKind, Rollout, RolloutKeys, ScaleSetId};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::goal::Terms;
use super::impact::InstanceImpact;
use super::likely_time::likely_time;
use super::quorum::{most_at_once, note_if_budget_exceeds};
use crate::checks::note_if_too_few;
use crate::run::{ActionKind, CheckStatus, StageStatus};

pub(crate) const NOTHING_TO_ROLL_BACK: &str = "there is no change to roll back";

pub(crate) const NOWHERE_TO_GO: &str = "on_failure: rollback would have nowhere to go, since no other model is known \
    to work, so a failure halts the run";

/// What a request would do if it were sent now.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum DryRun {
    /// The request is about the model or the instances.
    Change(Box<ChangePreview>),
    /// The request is a `delete`, a `release` or a control.
    Other(ActionPreview),
}

impl DryRun {
    /// The set that the request is about.
    pub fn target(&self) -> &ScaleSetId {
        match self {
            Self::Change(preview) => &preview.target,
            Self::Other(preview) => &preview.target,
        }
    }

    /// Whether the request would change anything.
    pub fn has_work(&self) -> bool {
        match self {
            Self::Change(preview) => {
                preview.plan.kind != PlanKind::Unchanged || preview.instances.touched() > 0
            }
            Self::Other(preview) => preview.has_work,
        }
    }

    /// Whether the request would be refused.
    pub fn is_refused(&self) -> bool {
        match self {
            Self::Change(preview) => !preview.plan.refusals.is_empty(),
            Self::Other(preview) => preview.refusal.is_some(),
        }
    }

    pub(crate) fn change(
        terms: Terms<'_>,
        mut plan: Plan,
        adopts: bool,
        instances: InstanceImpact,
        running: usize,
        destination: Option<String>,
    ) -> Self {
        let touched = instances.touched();
        let touches_any = touched > 0;
        let is_staged = terms.rollout.has_stages() && touches_any;
        let checks = terms.rollout.checks.iter().filter(|_| touches_any).map(CheckStatus::pending).collect();
        let likely_time = touches_any.then(|| likely_time(terms.rollout, instances, running));
        let stages = terms.rollout.stages_for(running);
        let first = stages.iter().map(|stage| stage.limit.unwrap_or(touched)).find(|size| *size > 0);
        let unchanged = touched.saturating_sub(first.unwrap_or(touched));
        let compared = terms.rollout.checks.iter().filter(|check| touches_any && !check.has_limits());
        plan.notes.extend(compared.filter_map(|check| note_if_too_few(check, unchanged)));
        plan.notes.extend(note_if_budget_exceeds(terms.rollout, running).filter(|_| touches_any));
        let stages = StageStatus::pending(&stages, running, terms.rollout.max_surge)
            .filter(|_| is_staged)
            .map(|(_, stage)| stage)
            .collect();
        let mut rules = json!(Rollout::default()).as_object().cloned().unwrap_or_default();
        rules.extend(RolloutKeys::from(terms.rollout.clone()).shown());
        let (target, disruption) = (terms.id.clone(), plan.disruption());
        Self::Change(Box::new(ChangePreview {
            target,
            plan,
            disruption,
            adopts,
            instances,
            destination,
            rules,
            order: touches_any.then(|| order(terms.rollout, instances, running)),
            stages,
            checks,
            likely_time,
        }))
    }

    pub(crate) fn other(
        id: &ScaleSetId,
        action: ActionKind,
        has_work: bool,
        refusal: Option<String>,
    ) -> Self {
        Self::Other(ActionPreview { target: id.clone(), action, has_work, refusal, details: Vec::new() })
    }

    /// Says that Azure moves the instances.
    pub(crate) fn moved_by_azure(mut self) -> Self {
        if let Self::Change(preview) = &mut self {
            preview.order.iter_mut().for_each(|order| "as Azure's own upgrade chooses".clone_into(order));
        }
        self
    }

    pub(crate) fn with_note(mut self, note: Option<String>) -> Self {
        if let Self::Change(preview) = &mut self {
            preview.plan.notes.extend(note);
            return self;
        }
        self.with_details(note)
    }

    pub(crate) fn with_details(mut self, details: impl IntoIterator<Item = String>) -> Self {
        if let Self::Other(preview) = &mut self {
            preview.details.extend(details);
        }
        self
    }
}

fn order(rules: &Rollout, impact: InstanceImpact, running: usize) -> String {
    let (touched, at_once) = (impact.touched(), most_at_once(rules, running, 0, impact.extra).max(1));
    let has_canary = (1..touched).contains(&rules.canary);
    let first = match impact.extra {
        1.. => "the extra instances first, then ".to_owned(),
        0 if has_canary && !rules.has_stages() => format!("a canary of {} first, then ", rules.canary),
        0 => String::new(),
    };
    let staged = if rules.has_stages() { "stage by stage, " } else { "" };
    let pace = if at_once == 1 {
        "one at a time".to_owned()
    } else {
        format!("up to {at_once} at a time, zone by zone")
    };
    first + staged + &pace
}

/// Whether a request that has no plan would go ahead.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Outlook)]
pub struct ActionPreview {
    /// The set's ARM id.
    pub target: ScaleSetId,
    /// The request's action.
    pub action: ActionKind,
    /// Whether there is anything to do.
    pub has_work: bool,
    /// Why the request would be refused.
    pub refusal: Option<String>,
    /// A line for each thing that would be deleted or stored, and for what would be left.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
}

/// What a request would do to a set's model and instances.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Plan)]
pub struct ChangePreview {
    /// The set's ARM id.
    pub target: ScaleSetId,
    /// The changes to the model.
    #[serde(flatten)]
    #[schema(inline)]
    pub plan: Plan,
    /// The worst disruption among those changes.
    pub disruption: Disruption,
    /// Whether rollset would take the set over.
    pub adopts: bool,
    /// What would become of the instances.
    pub instances: InstanceImpact,
    /// For a rollback: the model that it goes back to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub destination: Option<String>,
    /// The `rollout` keys in force: the request's, over the set's policy. Of a hook's URL, only the origin is shown.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Value>)]
    pub rules: serde_json::Map<String, Value>,
    /// In which order the instances go, and how many at once, if there are instances to change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub order: Option<String>,
    /// The stages on this set, if the rules have `stages` or a `preset` and there are instances to change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageStatus>,
    /// The checks that would be asked, if there are instances to change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckStatus>,
    /// About how long changing the instances would take, such as `2h 35m`, without the waits for approvals and windows.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "humantime_serde")]
    #[schema(value_type = Option<String>, nullable = false)]
    pub likely_time: Option<Duration>,
}
