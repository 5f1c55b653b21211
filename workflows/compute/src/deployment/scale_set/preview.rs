//! What a run would do to a scale set, worked out as the run itself would.

use jiff::Timestamp;
use rollset_spec::{PlanKind, Reimage, Rollout, ScaleSetId};

use super::plan::SetPlan;
use super::roll::skip_reason;
use super::update_reimage::weak_health_warning;
use super::validate::validate_removal;
use crate::deployment::{DryRun, Goal, InstanceImpact, Need, Observations, Read, TargetRecord};
use crate::ports::Instance;
use crate::run::ActionKind;

pub(crate) fn preview_set(
    id: &ScaleSetId,
    action: ActionKind,
    goal: Option<&Goal>,
    rules: &Rollout,
    set: &TargetRecord,
    observed: &Observations,
    now: Timestamp,
) -> Result<DryRun, Read> {
    let Some(goal) = goal else {
        let Some(live) = observed.set()? else { return Ok(DryRun::other(id, action, false, None)) };
        let refusal = validate_removal(action, live, observed.owner()?);
        return Ok(DryRun::other(id, action, live.owner().is_some(), refusal));
    };
    let planned = SetPlan::new(goal, rules, set, observed)?;
    let instances = planned.live.map_or(Ok(&[][..]), |live| observed.instances(live.orchestration()))?;
    let mut ledger = set.ledger.clone();
    ledger.close(instances, set.applied.is_some());
    ledger.rename_os_profile(&planned.current.disk);
    if planned.concerns_instances() {
        planned.enter(&mut ledger, instances, rules);
        ledger.confirm(planned.current.clone(), now..now);
    }
    ledger.set_goal(planned.goal.clone());

    let mut impact = InstanceImpact { total: instances.len(), ..InstanceImpact::default() };
    for instance in instances {
        // The instance as Azure would show it after the write.
        let latest_model = instance.latest_model.map(|latest| latest && !planned.moves_instances());
        let instance = Instance { latest_model, ..instance.clone() };
        let reimages = match rules.reimage {
            Reimage::Always => true,
            Reimage::WhenNeeded => ledger.owes_reimage(&instance.vm_id),
            Reimage::Never => false,
        };
        match ledger.need(&instance) {
            _ if planned.plan.kind == PlanKind::Replace => impact.delete += 1,
            None | Some(Need::HealthCheck) => impact.skip += usize::from(ledger.cannot_explain(&instance)),
            Some(need) if skip_reason(&instance, need, &ledger, rules).is_some() => impact.skip += 1,
            Some(_) if reimages => impact.reimage += 1,
            Some(_) => impact.update += 1,
        }
    }
    let (adopts, mut plan) = (planned.adopts(), planned.plan);
    if impact.update + impact.reimage > 0 {
        plan.notes.extend(planned.live.and_then(weak_health_warning));
    }
    Ok(DryRun::change(id, plan, adopts, impact))
}
