//! The planning phase of a group: whether the run may go ahead, and what the checkpoint takes on if it does.

use rollset_spec::{DesiredResources, Image, PlanKind};

use super::plan::{GroupPlan, GroupPurpose};
use super::rules::{InitialPlan, Rules};
use super::{Converging, GroupPlanCache};
use crate::deployment::{
    Context, Disk, Goal, Models, Observations, PhaseResult, Restore, Transition, follow_image,
};
use crate::run::{RunId, Stop, items};
use crate::secrets::digests;

/// A VM that is skipped run after run keeps at most this many earlier models relevant.
const MAX_UNCONFIRMED_MODELS: usize = 16;

pub(crate) fn begin(
    cx: &mut Context<'_>,
    observed: &Observations,
    plans: &mut GroupPlanCache,
    goal: Option<&Goal>,
) -> PhaseResult<Converging> {
    let InitialPlan { purpose, planned, models } = Rules::of(cx).initial_plan(goal, observed)?;
    cx.record.changes.clone_from(&planned.plan.changes);
    if !planned.plan.refusals.is_empty() {
        return Ok(Transition::Stop(Stop::Failed(planned.plan.refusals.join("; "))));
    }
    follow_image::ensure_indexed(cx, observed, None)?;

    let (model, is_stored) = match goal {
        Some(Goal::Spec { model, is_stored, .. }) => (model.clone(), *is_stored),
        _ => (cx.model_id(), false),
    };
    let pinned = if is_stored { None } else { models.map(|models| items::model(&model, &models.pinned)) };
    cx.report_plan(&planned.plan, pinned, summary(purpose, &planned));
    if matches!(planned.plan.kind, PlanKind::Update | PlanKind::Replace)
        && let Some(wait) = cx.wait_for_window()
    {
        return Ok(wait);
    }
    if let Some(models) = models {
        let present_image = observed.group()?.machines.values().find_map(|vm| vm.image.as_ref());
        set_wanted_model(cx, &planned, models, &model, present_image);
    }
    cx.set.group.get_or_insert_default().storage = Some(planned.storage.clone());
    plans.initial = Some(planned);
    Ok(Transition::Exit(Converging::new(purpose, cx.now)))
}

/// Makes `model` the one that is wanted. Azure keeps no model for a group, so this stands for writing one.
fn set_wanted_model(
    cx: &mut Context<'_>,
    planned: &GroupPlan,
    models: &Models,
    model: &RunId,
    present_image: Option<&Image>,
) {
    let wanted = digests(&models.pinned);
    let replaced = cx.set.applied.replace(model.clone());
    let is_edited = replaced.is_none() || models.previous.first() != Some(&wanted);
    if is_edited && !cx.is_undoing {
        let to = match (&replaced, present_image) {
            (Some(run), _) => Some(Restore::Model(run.clone())),
            (None, Some(image)) if planned.adopts && wanted.image().as_ref() != Some(image) => {
                Some(Restore::Image { image: image.clone(), version: None })
            }
            (None, _) => None,
        };
        cx.set.undo = to.map(|to| cx.undo(to, replaced.is_none()));
    }
    let set = &mut *cx.set;
    // Until the run has reached every resource, some may still have the model before.
    if is_edited {
        set.unconfirmed_writes.extend(replaced);
    }
    set.unconfirmed_writes.retain(|run| run != model);
    set.unconfirmed_writes.drain(..set.unconfirmed_writes.len().saturating_sub(MAX_UNCONFIRMED_MODELS));

    // Only here can digests be compared whichever key made them, so this is where matching secrets are noted.
    let group = set.group.get_or_insert_default();
    for slot in planned.slots.iter().filter(|slot| slot.has_secrets) {
        group.machine(slot.number).made_from = Some(model.clone());
    }
    let location = planned.wanted.as_ref().and_then(DesiredResources::location).unwrap_or_default();
    let goal = Disk { image: wanted.image(), ..Disk::default() };
    set.update_automation(&cx.request.job, &goal, location, cx.is_undoing);
}

fn summary(purpose: GroupPurpose, planned: &GroupPlan) -> String {
    let work = match (purpose, planned.plan.kind) {
        (GroupPurpose::Delete, _) => "delete the group".to_owned(),
        (GroupPurpose::Release, _) => "release the group".to_owned(),
        (_, PlanKind::Create) => "create the group".to_owned(),
        (_, PlanKind::Unchanged) => "the group is as wanted".to_owned(),
        (_, PlanKind::Update | PlanKind::Replace) => {
            format!("update the group (disruption: {})", planned.plan.disruption())
        }
    };
    if planned.adopts { format!("adopt the group; {work}") } else { work }
}
