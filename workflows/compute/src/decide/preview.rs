//! What a run would do, worked out as the run itself would.

use jiff::Timestamp;
use rollset_spec::{Disruption, Plan, PlanKind, Reimage, Rollout, ScaleSetId};
use serde::{Deserialize, Serialize};

use super::survey::{Means, Survey};
use super::{roll, tally};
use crate::ledger::Need;
use crate::state::Known;
use crate::{ActionKind, Instance};

/// What a request would do, as `plan` and `--dry-run` show it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum DryRun {
    /// It is about the model or the instances.
    Change(Box<ChangePreview>),
    /// It is a `delete`, a `release` or a control.
    Other(ActionPreview),
}

/// Whether a request that has no plan would go ahead.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = Outlook)]
pub struct ActionPreview {
    /// The scale set.
    pub target: ScaleSetId,
    /// What is asked for.
    pub action: ActionKind,
    /// Whether there is anything to do.
    pub has_work: bool,
    /// Why it would be refused.
    pub refusal: Option<String>,
    /// For a group, a line for what would be deleted, and for what would be left.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
}

impl DryRun {
    /// Whether the request would change anything.
    pub fn has_work(&self) -> bool {
        match self {
            Self::Change(preview) => {
                preview.plan.kind != PlanKind::Unchanged
                    || preview.instances.update + preview.instances.reimage + preview.instances.replace > 0
            }
            Self::Other(outlook) => outlook.has_work,
        }
    }

    /// Whether it would be refused.
    pub fn is_refused(&self) -> bool {
        match self {
            Self::Change(preview) => !preview.plan.refusals.is_empty(),
            Self::Other(outlook) => outlook.refusal.is_some(),
        }
    }
}

/// What a request would do to a set's model and instances.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = Plan)]
pub struct ChangePreview {
    /// The scale set.
    pub target: ScaleSetId,
    /// The changes to its model.
    #[serde(flatten)]
    #[schema(inline)]
    pub plan: Plan,
    /// The worst of their disruptions.
    pub disruption: Disruption,
    /// Whether the set would change hands.
    pub adopts: bool,
    /// What would become of its instances.
    pub instances: InstanceImpact,
}

/// How many instances a plan touches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct InstanceImpact {
    /// All that the set has.
    pub total: usize,
    /// Those that would be updated and no more.
    pub update: usize,
    /// Those that would be reimaged.
    pub reimage: usize,
    /// Those of a group that would be deleted and created again.
    #[serde(default)]
    pub replace: usize,
    /// Those that would be deleted with the set, or as a group shrinks.
    pub delete: usize,
    /// Those that would be left without the change.
    pub skip: usize,
}

impl Survey<'_> {
    pub(crate) fn live(&self) -> Option<&rollset_spec::Live> {
        self.live
    }

    pub(crate) fn preview(
        self,
        id: &ScaleSetId,
        set: &Known,
        rollout: &Rollout,
        instances: &[Instance],
        now: Timestamp,
    ) -> ChangePreview {
        let mut ledger = set.ledger.clone();
        ledger.close(instances, set.applied.is_some());
        ledger.rename_setup(&self.current.disk);
        if self.concerns_instances() {
            self.enter(&mut ledger, instances, rollout);
            ledger.confirm(self.current.clone(), now..now);
        }
        ledger.aim_at(self.goal.clone());

        let mut touched = InstanceImpact { total: instances.len(), ..InstanceImpact::default() };
        for instance in instances {
            let latest_model = instance.latest_model.map(|latest| latest && !self.moves_instances());
            let instance = Instance { latest_model, ..instance.clone() };
            let reimages = match rollout.reimage {
                Reimage::Always => true,
                Reimage::WhenNeeded => ledger.owes_reimage(&instance.vm_id),
                Reimage::Never => false,
            };
            match ledger.need(&instance).filter(|need| *need != Need::Proof) {
                _ if self.plan.kind == PlanKind::Replace => touched.delete += 1,
                None => touched.skip += usize::from(ledger.cannot_explain(&instance)),
                Some(need) if tally::excuse(&instance, need, &ledger, rollout).is_some() => touched.skip += 1,
                Some(_) if reimages => touched.reimage += 1,
                Some(_) => touched.update += 1,
            }
        }
        let mut plan = self.plan;
        if touched.update + touched.reimage > 0 {
            plan.notes.extend(self.live.and_then(roll::weak_health_warning));
        }
        let adopts = matches!(self.means, Means::Spec { adopts: true, .. });
        ChangePreview { target: id.clone(), disruption: plan.disruption(), plan, adopts, instances: touched }
    }
}
