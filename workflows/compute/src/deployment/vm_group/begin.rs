//! The planning phase of a group: whether the run may go ahead, and what the checkpoint takes on if it does.

use std::collections::BTreeSet;

use rollset_spec::{DesiredResources, Disruption, PlanKind};

use super::plan::{GroupPlan, GroupPurpose, TaskAction, VmSlot};
use super::rules::{InitialPlan, known_model};
use super::{Converging, GroupPlanCache};
use crate::deployment::known_good::KnownGood;
use crate::deployment::{
    Context, Disk, Goal, KnownModel, LastChange, Models, Observations, PhaseResult, Sighting, Terms,
    Transition, follow_image,
};
use crate::ports::{GroupSnapshot, exact_image};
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
    let InitialPlan { purpose, planned, models, known, destination, probes } =
        cx.terms().initial_plan(goal, observed)?;
    let snapshot = observed.group()?;
    if let Some(wait) = cx.wait_for_backends(&probes, observed) {
        return Ok(wait);
    }
    cx.record.changes.clone_from(&planned.plan.changes);
    if !planned.plan.refusals.is_empty() {
        return Ok(Transition::Stop(Stop::Failed(planned.plan.refusals.join("; "))));
    } else if let Some(stop) = models.and_then(|_| cx.stop_if_rolled_back(&known)) {
        return Ok(Transition::Stop(stop));
    }
    follow_image::ensure_indexed(cx, observed, None)?;

    let (model, is_stored) = match goal {
        Some(Goal::Spec { model, is_stored, .. }) if !cx.is_undoing => (model.clone(), *is_stored),
        _ => (cx.model_id(), false),
    };
    let pinned = if is_stored { None } else { models.map(|models| items::model(&model, &models.pinned)) };
    let summary = summary(purpose, &planned);
    let summary =
        destination.as_ref().map_or_else(|| summary.clone(), |to| format!("go back to {to}; {summary}"));
    cx.progress.destination = destination;
    cx.report_plan(&planned.plan, pinned, summary);
    cx.set.group.get_or_insert_default().storage = planned.storage_in_use(&snapshot.inventory).cloned();
    let only_grows = planned.tasks.values().all(|task| matches!(task.action, TaskAction::Create))
        && !planned.tasks.is_empty();
    if matches!(planned.plan.kind, PlanKind::Update | PlanKind::Replace)
        && !only_grows
        && let Some(wait) = cx.wait_for_window()
    {
        return Ok(wait);
    }
    cx.note_images(
        snapshot.machines.values(),
        known.image.as_ref().map(|it| exact_image(it, known.version.as_deref())),
    );
    let is_changed = |slot: &VmSlot| slot.cost > Disruption::None && snapshot.machines.contains_key(&slot.vm);
    if models.is_some()
        && (planned.slots.iter().any(is_changed) || !planned.leaving.is_empty())
        && let Some(wait) = cx.check_before_write(snapshot.machines.values())?
    {
        return Ok(wait);
    }
    let mut held = BTreeSet::new();
    if let Some(models) = models {
        let known = KnownModel { stored_as: Some(model.clone()), ..known };
        if cx.is_undoing {
            cx.set.withdraw(&known);
        } else if planned.plan.kind == PlanKind::Create {
            cx.set.known_good.reject(&known);
        } else if cx.terms().is_new_change() {
            cx.set.known_good = known_good(cx.terms(), models, snapshot);
            held = held_growth(cx.terms(), &planned, snapshot, &known);
            if cx.set.known_good.is_trial(&known) {
                let is_whole = matches!(goal, Some(Goal::Spec { .. }));
                let change =
                    LastChange::new(&cx.request.run_id, known.clone(), cx.rollout, cx.set, is_whole, true);
                cx.set.begin_change(&change);
            }
        }
        cx.set.known_good.current = Some(known);
        set_wanted_model(cx, &planned, models, &model);
    } else if let Some(warning) = cx.set.left_by_release().filter(|_| purpose == GroupPurpose::Release) {
        cx.record.warn(warning);
    }
    plans.initial = Some(planned);
    Ok(Transition::Exit(Converging::new(cx, purpose, held)))
}

/// What is known to work, now that the VMs have been seen.
pub(super) fn known_good(terms: Terms<'_>, models: &Models, snapshot: &GroupSnapshot) -> KnownGood {
    let (set, mut known) = (terms.set, terms.set.known_good.clone());
    let applied = models.previous.first().filter(|_| set.applied.is_some());
    let applied = applied.map(|model| KnownModel { stored_as: set.applied.clone(), ..known_model(model) });
    // Until a run has reached every resource, nothing says which model a VM has.
    let fingerprint = applied
        .as_ref()
        .filter(|_| set.unconfirmed_writes.is_empty())
        .and_then(|it| it.fingerprint.as_deref());
    let vms: Vec<_> =
        snapshot.machines.iter().map(|(key, vm)| (key, vm.judged_by(terms.rollout.health))).collect();
    let sightings = vms.iter().map(|(key, instance)| {
        let is_unverified = key
            .number_in(terms.id)
            .and_then(|number| terms.machine(number))
            .is_some_and(|vm| vm.is_unverified);
        Sighting { instance, fingerprint, is_unverified }
    });
    known.observe(applied.as_ref(), &sightings.collect::<Vec<_>>());
    known
}

/// The numbers of the new VMs, if they are to wait until a canary has passed.
fn held_growth(
    terms: Terms<'_>,
    planned: &GroupPlan,
    snapshot: &GroupSnapshot,
    goal: &KnownModel,
) -> BTreeSet<u32> {
    let known = &terms.set.known_good;
    let is_unverified = |slot: &VmSlot| {
        terms.machine(slot.number).is_some_and(|vm| vm.is_unverified || vm.is_being_replaced())
    };
    let is_behind = |slot: &VmSlot| {
        let is_rolled =
            snapshot.machines.get(&slot.vm).is_some_and(|vm| terms.skip_reason(slot, vm).is_none());
        is_rolled && (slot.cost > Disruption::None || is_unverified(slot))
    };
    let is_untried =
        planned.slots.iter().any(is_behind) || (known.is_trial(goal) && known.iter().next().is_some());
    let new =
        planned.slots.iter().filter(|slot| !snapshot.machines.contains_key(&slot.vm) && !is_unverified(slot));
    new.filter(|_| is_untried && terms.rollout.holds_growth()).map(|slot| slot.number).collect()
}

/// Makes `model` the one that is wanted. Azure keeps no model for a group, so this stands for writing one.
fn set_wanted_model(cx: &mut Context<'_>, planned: &GroupPlan, models: &Models, model: &RunId) {
    let wanted = digests(&models.pinned);
    let replaced = cx.set.applied.replace(model.clone());
    let is_edited = replaced.is_none() || models.previous.first() != Some(&wanted);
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
    set.update_automation(cx.request, &goal, location, cx.is_undoing);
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
