//! What `rollset plan`, the drift check and the list of instances say of a group. Nothing here writes.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rollset_spec::{Change, Disruption, OnFailure, Plan, PlanKind, Reimage, Rollout, ScaleSetId};

use super::begin::known_good;
use super::plan::{GroupPlan, GroupPurpose, Task, TaskAction, VmSlot};
use super::rules::InitialPlan;
use super::vm_id;
use crate::deployment::quorum::{most_at_once, note_if_at_quorum};
use crate::deployment::{
    ActionPreview, DryRun, Goal, InstanceImpact, NOWHERE_TO_GO, Observations, Read, TargetRecord, Terms,
};
use crate::ports::{GroupSnapshot, Instance, InstanceId};
use crate::run::{Drift, DriftedField, Job, Repair, SetHealth};

const REPAIR: Job = Job::Repair { what: Repair::Model };

pub(crate) fn preview_group(
    terms: Terms<'_>,
    goal: Option<&Goal>,
    observed: &Observations,
) -> Result<DryRun, Read> {
    let InitialPlan { mut planned, models, known, destination, .. } = terms.initial_plan(goal, observed)?;
    if goal.is_none() {
        let Plan { changes, notes, refusals, .. } = planned.plan;
        let left = terms.set.left_by_release().filter(|_| *terms.job == Job::Release);
        return Ok(DryRun::Other(ActionPreview {
            target: terms.id.clone(),
            action: terms.job.kind(),
            has_work: !planned.tasks.is_empty(),
            refusal: if refusals.is_empty() { None } else { Some(refusals.join("; ")) },
            details: changes.iter().map(Change::to_string).chain(notes).chain(left).collect(),
        }));
    }
    let snapshot = observed.group()?;
    let delete = planned.leaving.len();
    let mut impact = InstanceImpact { total: snapshot.machines.len(), delete, ..InstanceImpact::default() };
    for (slot, is_skipped) in stale_vms(terms, &planned, snapshot) {
        match slot.cost {
            // A refused plan shows what it would have cost.
            _ if is_skipped && planned.plan.refusals.is_empty() => impact.skip += 1,
            Disruption::Replace => impact.replace += 1,
            _ => impact.update += 1,
        }
    }
    let judged: Vec<_> = snapshot.machines.values().map(|vm| vm.judged_by(terms.rollout.health)).collect();
    let health @ SetHealth { serving, down, .. } = SetHealth::of(&judged, Timestamp::UNIX_EPOCH);
    if planned.plan.refusals.is_empty() {
        let touched = stale_vms(terms, &planned, snapshot).filter(|(_, is_skipped)| !is_skipped);
        let touched = touched.filter_map(|(slot, _)| snapshot.machines.get(&slot.vm));
        let touched: Vec<_> = touched.map(|vm| vm.judged_by(terms.rollout.health)).collect();
        planned.plan.notes.extend(note_if_at_quorum(terms.rollout, health, 0, &touched));
    }
    let at_once = most_at_once(terms.rollout, serving, down, 0);
    impact.fewest_serving = serving.saturating_sub(delete + at_once.min(impact.touched()));
    if let Some(models) =
        models.filter(|_| impact.touched() > 0 && terms.rollout.on_failure == OnFailure::Rollback)
    {
        let good = known_good(terms, models, snapshot);
        if !good.has_way_back_from(&known) {
            planned.plan.notes.push(NOWHERE_TO_GO.to_owned());
        }
    }
    Ok(DryRun::change(
        terms,
        planned.plan,
        planned.adopts,
        impact,
        (serving + down).saturating_sub(delete),
        destination,
    ))
}

/// What has drifted, and the repair that would undo it, if one would.
pub(crate) fn detect_group_drift(
    id: &ScaleSetId,
    set: &TargetRecord,
    observed: &Observations,
    now: Timestamp,
) -> Result<(Drift, Option<Repair>), Read> {
    let terms = Terms {
        id,
        job: &REPAIR,
        rollout: &set.rules_for(&REPAIR),
        set,
        is_undoing: false,
        is_planned: false,
    };
    let (planned, snapshot) = (plan_to_applied(terms, observed)?, observed.group()?);
    let mut drift = Drift::none(id, now);
    if planned.plan.kind == PlanKind::Create {
        return Ok((Drift { drifted: true, deleted: true, ..drift }, None));
    }
    drift.fields.extend(planned.plan.changes.iter().map(DriftedField::from));
    let stale: Vec<_> = stale_vms(terms, &planned, snapshot).collect();
    drift.stale.extend(stale.iter().map(|(slot, _)| InstanceId(slot.vm.name.clone())));
    drift.drifted = !drift.fields.is_empty();

    let keeps_resource = |task: &Task| !matches!(task.action, TaskAction::Create | TaskAction::Delete(_));
    let is_in_place = planned.plan.kind == PlanKind::Update
        && planned.plan.refusals.is_empty()
        && planned.tasks.values().all(keeps_resource);
    let has_work =
        planned.tasks.values().any(|task| !task.disturbs) || stale.iter().any(|(_, is_skipped)| !is_skipped);
    Ok((drift, if is_in_place && has_work { Some(Repair::Model) } else { None }))
}

/// Every VM that is wanted, whether or not it exists just now. A VM that lacks a change counts as stale.
pub(crate) fn list_group(
    id: &ScaleSetId,
    set: &TargetRecord,
    observed: &Observations,
) -> Result<Vec<Instance>, Read> {
    let terms =
        Terms { id, job: &REPAIR, rollout: &Rollout::default(), set, is_undoing: false, is_planned: false };
    let (planned, snapshot) = (plan_to_applied(terms, observed)?, observed.group()?);
    let instance = |slot: &VmSlot| {
        let found = snapshot.machines.get(&slot.vm).cloned();
        let latest_model = Some(slot.cost == Disruption::None && found.is_some());
        let instance = found.unwrap_or_else(|| Instance::absent(&slot.vm.name));
        Instance { vm_id: vm_id(&slot.vm), latest_model, ..instance }
    };
    Ok(planned.slots.iter().map(instance).collect())
}

/// Compares the group with the model that was last applied. Even under `reimage: always`, drift is mended in place.
fn plan_to_applied(terms: Terms<'_>, observed: &Observations) -> Result<GroupPlan, Read> {
    let rollout = &Rollout { reimage: Reimage::WhenNeeded, ..terms.rollout.clone() };
    Terms { rollout, ..terms }.plan_from_store(GroupPurpose::Apply, &BTreeSet::new(), observed)
}

/// The VMs that lack a change, and whether a run would skip each.
fn stale_vms<'a>(
    terms: Terms<'a>,
    planned: &'a GroupPlan,
    snapshot: &'a GroupSnapshot,
) -> impl Iterator<Item = (&'a VmSlot, bool)> {
    let slots = planned.slots.iter().filter(|slot| slot.cost > Disruption::None);
    slots.filter_map(move |slot| {
        Some((slot, terms.skip_reason(slot, snapshot.machines.get(&slot.vm)?).is_some()))
    })
}
