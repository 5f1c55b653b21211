//! What `plan`, the drift check and the page say of a group.

use jiff::Timestamp;
use rollset_spec::{Disruption, PlanKind, ResourceKind, Rollout, ScaleSetId};

use super::planning::{Outline, Terms};
use super::survey::{Action, Place, Purpose, Survey};
use super::vm_id;
use crate::orders::Orders;
use crate::state::{Known, Run};
use crate::ticket::{Job, Repair};
use crate::view::{Read, View};
use crate::{
    ActionPreview, ChangePreview, Drift, DriftedField, DryRun, GroupSnapshot, Instance, InstanceId,
    InstanceImpact,
};

const REPAIR: Job = Job::Repair { what: Repair::Model };

pub(crate) fn preview(id: &ScaleSetId, run: &Run, set: &Known, view: &View) -> Result<DryRun, Read> {
    let (job, aim) = (&run.ticket.job, run.aim(set));
    let terms = Terms { id, job, rollout: &run.rollout, set, is_undoing: run.restore.is_some() };
    let Outline { survey, .. } = terms.outline(aim.as_ref(), view)?;
    if aim.is_none() {
        let refusal = Some(survey.plan.refusals.join("; ")).filter(|text| !text.is_empty());
        let details = survey.plan.changes.iter().map(ToString::to_string).chain(survey.plan.notes).collect();
        let outlook = ActionPreview {
            target: id.clone(),
            action: job.kind(),
            has_work: !survey.tasks.is_empty(),
            refusal,
            details,
        };
        return Ok(DryRun::Other(outlook));
    }
    let snapshot = view.group()?;
    let is_leaving = |number: Option<u32>| number.is_some_and(|number| survey.vm(number).is_none());
    let leaving =
        survey.tasks.values().filter(|task| task.part.kind == ResourceKind::Vm && is_leaving(task.machine));
    let mut instances = InstanceImpact {
        total: snapshot.machines.len(),
        delete: leaving.count(),
        ..InstanceImpact::default()
    };
    for (place, is_excused) in behind(terms, &survey, snapshot) {
        *match place.cost {
            // A refused plan shows what it would have cost.
            _ if is_excused && survey.plan.refusals.is_empty() => &mut instances.skip,
            Disruption::Replace => &mut instances.replace,
            _ => &mut instances.update,
        } += 1;
    }
    let (disruption, adopts) = (survey.plan.disruption(), survey.adopts);
    Ok(DryRun::Change(Box::new(ChangePreview {
        target: id.clone(),
        plan: survey.plan,
        disruption,
        adopts,
        instances,
    })))
}

/// The findings, and the run that would put them right, if one would.
pub(crate) fn judge(
    id: &ScaleSetId,
    set: &Known,
    orders: &Orders,
    view: &View,
    now: Timestamp,
) -> Result<(Drift, Option<Repair>), Read> {
    let terms = Terms { id, job: &REPAIR, rollout: &orders.rules(), set, is_undoing: false };
    let survey = as_applied(terms, view)?;
    let (mut drift, snapshot) = (Drift::none(id, now), view.group()?);
    if survey.plan.kind == PlanKind::Create {
        return Ok((Drift { drifted: true, deleted: true, ..drift }, None));
    }
    drift.fields.extend(survey.plan.changes.iter().map(DriftedField::from));
    drift.stale.extend(behind(terms, &survey, snapshot).map(|(place, _)| InstanceId(place.vm.name.clone())));
    drift.drifted = !drift.fields.is_empty();

    let is_in_place = survey.plan.kind == PlanKind::Update
        && survey.plan.refusals.is_empty()
        && survey.tasks.values().all(|task| !matches!(task.action, Action::Create | Action::Delete(_)));
    let has_work = survey.tasks.values().any(|task| !task.disturbs)
        || behind(terms, &survey, snapshot).any(|(_, is_excused)| !is_excused);
    Ok((drift, (is_in_place && has_work).then_some(Repair::Model)))
}

/// Every VM that is wanted, whether or not it exists just now. One that lacks a change counts as stale.
pub(crate) fn list(id: &ScaleSetId, set: &Known, view: &View) -> Result<Vec<Instance>, Read> {
    let terms = Terms { id, job: &REPAIR, rollout: &Rollout::default(), set, is_undoing: false };
    let (survey, snapshot) = (as_applied(terms, view)?, view.group()?);
    let instance = |place: &Place| {
        let found =
            snapshot.machines.get(&place.vm).cloned().unwrap_or_else(|| Instance::absent(&place.vm.name));
        let is_current = place.cost == Disruption::None && snapshot.machines.contains_key(&place.vm);
        Instance { vm_id: vm_id(&place.vm), latest_model: Some(is_current), ..found }
    };
    Ok(survey.places.iter().map(instance).collect())
}

/// The group, held against the model that was last applied.
fn as_applied(terms: Terms<'_>, view: &View) -> Result<Survey, Read> {
    let recalled = view.recalled(terms.set.previous_runs())?;
    // Whatever the rules say of reimaging, a VM that is as wanted lacks nothing.
    terms.survey(Purpose::Apply, recalled.first(), recalled, &|_| true, view)
}

/// The VMs that lack a change, and whether each would be left alone.
fn behind<'a>(
    terms: Terms<'a>,
    survey: &'a Survey,
    snapshot: &'a GroupSnapshot,
) -> impl Iterator<Item = (&'a Place, bool)> {
    let places = survey.places.iter().filter(|place| place.cost > Disruption::None);
    places.filter_map(move |place| {
        Some((place, terms.excuse(place, snapshot.machines.get(&place.vm)?).is_some()))
    })
}
