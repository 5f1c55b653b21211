//! What `plan`, the drift check and the page say of a group.

use jiff::Timestamp;
use rollset_spec::{Disruption, PlanKind, ResourceKind, Rollout, ScaleSetId};

use super::begin::{InitialPlan, Rules};
use super::plan::{GroupPlan, GroupPurpose, TaskAction, VmSlot};
use super::vm_id;
use crate::deployment::automation::AutomationSettings;
use crate::deployment::observations::{Observations, Read};
use crate::deployment::scale_set::drift::{Drift, DriftedField};
use crate::deployment::scale_set::preview::{ActionPreview, ChangePreview, DryRun, InstanceImpact};
use crate::deployment::state::{Run, TargetRecord};
use crate::ports::{GroupSnapshot, Instance, InstanceId};
use crate::run::{Job, Repair};

const REPAIR: Job = Job::Repair { what: Repair::Model };

pub(crate) fn preview_group(
    id: &ScaleSetId,
    run: &Run,
    set: &TargetRecord,
    observed: &Observations,
) -> Result<DryRun, Read> {
    let (job, goal) = (&run.request.job, run.goal(set));
    let rules = Rules { id, job, rollout: &run.rollout, set, is_undoing: run.restore.is_some() };
    let InitialPlan { group_plan, .. } = rules.initial_plan(goal.as_ref(), observed)?;
    if goal.is_none() {
        let refusal = Some(group_plan.plan.refusals.join("; ")).filter(|text| !text.is_empty());
        let details =
            group_plan.plan.changes.iter().map(ToString::to_string).chain(group_plan.plan.notes).collect();
        let outlook = ActionPreview {
            target: id.clone(),
            action: job.kind(),
            has_work: !group_plan.tasks.is_empty(),
            refusal,
            details,
        };
        return Ok(DryRun::Other(outlook));
    }
    let snapshot = observed.group()?;
    let is_leaving = |number: Option<u32>| number.is_some_and(|number| group_plan.vm(number).is_none());
    let leaving = group_plan
        .tasks
        .values()
        .filter(|task| task.key.kind == ResourceKind::Vm && is_leaving(task.machine));
    let mut instances = InstanceImpact {
        total: snapshot.machines.len(),
        delete: leaving.count(),
        ..InstanceImpact::default()
    };
    for (slot, is_skipped) in behind(rules, &group_plan, snapshot) {
        *match slot.cost {
            // A refused plan shows what it would have cost.
            _ if is_skipped && group_plan.plan.refusals.is_empty() => &mut instances.skip,
            Disruption::Replace => &mut instances.replace,
            _ => &mut instances.update,
        } += 1;
    }
    let (disruption, adopts) = (group_plan.plan.disruption(), group_plan.adopts);
    Ok(DryRun::Change(Box::new(ChangePreview {
        target: id.clone(),
        plan: group_plan.plan,
        disruption,
        adopts,
        instances,
    })))
}

/// The findings, and the run that would put them right, if one would.
pub(crate) fn detect_group_drift(
    id: &ScaleSetId,
    set: &TargetRecord,
    automation: &AutomationSettings,
    observed: &Observations,
    now: Timestamp,
) -> Result<(Drift, Option<Repair>), Read> {
    let rules = Rules { id, job: &REPAIR, rollout: &automation.rules(), set, is_undoing: false };
    let group_plan = as_applied(rules, observed)?;
    let (mut drift, snapshot) = (Drift::none(id, now), observed.group()?);
    if group_plan.plan.kind == PlanKind::Create {
        return Ok((Drift { drifted: true, deleted: true, ..drift }, None));
    }
    drift.fields.extend(group_plan.plan.changes.iter().map(DriftedField::from));
    drift
        .stale
        .extend(behind(rules, &group_plan, snapshot).map(|(slot, _)| InstanceId(slot.vm.name.clone())));
    drift.drifted = !drift.fields.is_empty();

    let is_in_place = group_plan.plan.kind == PlanKind::Update
        && group_plan.plan.refusals.is_empty()
        && group_plan
            .tasks
            .values()
            .all(|task| !matches!(task.action, TaskAction::Create | TaskAction::Delete(_)));
    let has_work = group_plan.tasks.values().any(|task| !task.disturbs)
        || behind(rules, &group_plan, snapshot).any(|(_, is_skipped)| !is_skipped);
    Ok((drift, (is_in_place && has_work).then_some(Repair::Model)))
}

/// Every VM that is wanted, whether or not it exists just now. One that lacks a change counts as stale.
pub(crate) fn list_group(
    id: &ScaleSetId,
    set: &TargetRecord,
    observed: &Observations,
) -> Result<Vec<Instance>, Read> {
    let rules = Rules { id, job: &REPAIR, rollout: &Rollout::default(), set, is_undoing: false };
    let (group_plan, snapshot) = (as_applied(rules, observed)?, observed.group()?);
    let instance = |slot: &VmSlot| {
        let found =
            snapshot.machines.get(&slot.vm).cloned().unwrap_or_else(|| Instance::absent(&slot.vm.name));
        let is_current = slot.cost == Disruption::None && snapshot.machines.contains_key(&slot.vm);
        Instance { vm_id: vm_id(&slot.vm), latest_model: Some(is_current), ..found }
    };
    Ok(group_plan.slots.iter().map(instance).collect())
}

/// The group, held against the model that was last applied.
fn as_applied(rules: Rules<'_>, observed: &Observations) -> Result<GroupPlan, Read> {
    let stored_models = observed.stored_models(rules.set.previous_runs())?;
    // Whatever the rules say of reimaging, a VM that is as wanted lacks nothing.
    rules.group_plan(GroupPurpose::Apply, stored_models.first(), stored_models, &|_| true, observed)
}

/// The VMs that lack a change, and whether each would be left alone.
fn behind<'a>(
    rules: Rules<'a>,
    group_plan: &'a GroupPlan,
    snapshot: &'a GroupSnapshot,
) -> impl Iterator<Item = (&'a VmSlot, bool)> {
    let slots = group_plan.slots.iter().filter(|slot| slot.cost > Disruption::None);
    slots.filter_map(move |slot| {
        Some((slot, rules.skip_reason(slot, snapshot.machines.get(&slot.vm)?).is_some()))
    })
}
