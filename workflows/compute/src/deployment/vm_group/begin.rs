//! Whether a run on a group may go ahead, and what it takes on if it does.

use rollset_spec::{Disruption, Image, Live, Model, PlanKind, Reimage, Rollout, RolloutMode, ScaleSetId};
use serde_json::json;

use super::Converging;
use super::plan::{GroupPlan, GroupPurpose, PlanInputs, TaskAction, VmSlot};
use crate::deployment::context::{Context, Stop, Transition};
use crate::deployment::fingerprint::Disk;
use crate::deployment::follow_image;
use crate::deployment::goal::Goal;
use crate::deployment::lifecycle::Phase;
use crate::deployment::observations::{Models, ModelsOf, Observations, Read};
use crate::deployment::scale_set::create_update::model_id;
use crate::deployment::state::{Restore, TargetRecord, Undo};
use crate::ports::{Instance, Replication};
use crate::rollout::counts;
use crate::run::{Event, Job, RunId, items};
use crate::secrets::{Digest, digests};

/// A VM that is skipped run after run keeps this many earlier models in mind, and no more.
const MAX_DOUBTS: usize = 16;

const NO_HEALTH: &str = "a VM counts as healthy once it is running, unless it has the Application Health extension, \
    which one that is replaced does not. Use canary_soak or require_approval to look at the canary yourself.";

/// What a run on a group is held to.
#[derive(Clone, Copy)]
pub(crate) struct Rules<'a> {
    pub id: &'a ScaleSetId,
    pub job: &'a Job,
    pub rollout: &'a Rollout,
    pub set: &'a TargetRecord,
    pub is_undoing: bool,
}

impl<'a> Rules<'a> {
    pub fn of(cx: &'a Context<'_>) -> Self {
        Self { id: cx.id, job: &cx.request.job, rollout: cx.rollout, set: cx.set, is_undoing: cx.is_undoing }
    }

    /// Surveys the group. `recalled` holds the models of [`TargetRecord::previous_runs`].
    pub fn group_plan(
        self,
        purpose: GroupPurpose,
        wanted: Option<&Model<Digest>>,
        stored_models: &[Model<Digest>],
        is_fresh: &dyn Fn(u32) -> bool,
        observed: &Observations,
    ) -> Result<GroupPlan, Read> {
        let runs = self.set.previous_runs();
        let recent =
            self.set.applied.iter().chain(&self.set.unconfirmed_writes).count().min(stored_models.len());
        let must_replace = |number, cost| {
            let is_concerned = matches!(self.job, Job::Roll { .. }) || cost > Disruption::None;
            self.rollout.reimage == Reimage::Always && is_concerned && !is_fresh(number)
        };
        Ok(GroupPlan::take(&PlanInputs {
            id: self.id,
            purpose,
            is_undoing: self.is_undoing,
            owner: observed.owner()?,
            inventory: &observed.group()?.inventory,
            group_state: self.set.group.as_ref(),
            wanted,
            previous: &stored_models[..recent],
            stored_models: runs.iter().zip(stored_models).collect(),
            must_replace: &must_replace,
        }))
    }

    /// The consent to replace VMs holds for putting them back too.
    fn ceiling(self) -> Disruption {
        let undone = self.set.undo.as_ref().filter(|_| self.is_undoing);
        let ceiling = undone.map_or(self.rollout, |undo| &undo.rollout).max_disruption;
        if self.rollout.reimage == Reimage::Never { ceiling.min(Disruption::Update) } else { ceiling }
    }

    /// Why a VM that lacks a change is left alone, if it is.
    pub fn skip_reason(self, slot: &VmSlot, instance: &Instance) -> Option<&'static str> {
        let is_deallocated_by_us = self
            .set
            .group
            .as_ref()
            .and_then(|it| it.machines.get(&slot.number))
            .is_some_and(|it| it.is_deallocated_by_us);
        if self.rollout.mode == RolloutMode::ModelOnly && slot.cost > Disruption::None {
            Some(counts::MODEL_ONLY)
        } else if instance.is_stopped() && !is_deallocated_by_us {
            Some(counts::STOPPED)
        } else if slot.cost > self.ceiling() {
            Some("needs more than rollout.max_disruption allows")
        } else {
            None
        }
    }

    /// The survey that a run begins with, refusals and all, and the models that it was made from.
    pub fn initial_plan<'v>(
        self,
        goal: Option<&Goal>,
        observed: &'v Observations,
    ) -> Result<InitialPlan<'v>, Read> {
        let previous = self.set.previous_runs();
        let of = |run: &RunId, pinned, image| ModelsOf {
            run: run.clone(),
            pinned,
            previous: previous.clone(),
            image,
        };
        let (purpose, of) = match (goal, &self.set.applied) {
            (Some(Goal::Spec { model, is_stored, adopt, .. }), _) => (
                if *adopt { GroupPurpose::Adopt } else { GroupPurpose::Apply },
                Some(of(model, *is_stored, None)),
            ),
            (Some(Goal::Image { image, .. }), Some(applied)) => {
                (GroupPurpose::Apply, Some(of(applied, true, image.clone().map(Box::new))))
            }
            (None, _) if *self.job == Job::Release => (GroupPurpose::Release, None),
            _ => (GroupPurpose::Delete, None),
        };
        let Some(of) = of else {
            let stored_models = observed.stored_models(previous)?;
            let mut group_plan =
                self.group_plan(purpose, stored_models.first(), stored_models, &|_| false, observed)?;
            if !matches!(self.job, Job::Delete | Job::Release) {
                let why = match goal {
                    Some(_) => {
                        "rollset has applied no spec to this group; apply one, with `adopt: true` if it exists"
                    }
                    None => "there is no change to roll back",
                };
                (group_plan.plan.changes, group_plan.plan.notes, group_plan.plan.refusals) =
                    (Vec::new(), Vec::new(), vec![why.to_owned()]);
            }
            return Ok(InitialPlan { purpose, group_plan, models: None });
        };
        let models = observed.models(of)?;
        let mut group_plan =
            self.group_plan(purpose, Some(&digests(&models.pinned)), &models.previous, &|_| false, observed)?;
        self.hold(&mut group_plan, models.pinned.image().as_ref(), observed)?;
        Ok(InitialPlan { purpose, group_plan, models: Some(models) })
    }

    /// Refuses what the request has no consent for, and what would cost a VM for nothing.
    fn hold(
        self,
        group_plan: &mut GroupPlan,
        image: Option<&Image>,
        observed: &Observations,
    ) -> Result<(), Read> {
        let snapshot = observed.group()?;
        let running = group_plan
            .slots
            .iter()
            .filter(|slot| snapshot.machines.get(&slot.vm).is_some_and(|it| !it.is_stopped()));
        let cost = running.map(|slot| slot.cost).max().unwrap_or(Disruption::None);
        let plan = &mut group_plan.plan;
        plan.notes.extend((cost > Disruption::None).then(|| NO_HEALTH.to_owned()));
        if matches!(self.job, Job::Repair { .. }) {
            let is_lacking = group_plan.tasks.values().any(|task| matches!(task.action, TaskAction::Create));
            plan.refusals.extend(
                is_lacking.then(|| {
                    "some of the group has been deleted, and only `apply` creates it again".to_owned()
                }),
            );
        } else if cost > self.ceiling() {
            let fields = plan
                .changes
                .iter()
                .filter(|change| change.disruption == cost)
                .map(|change| change.field.as_str());
            let what = fields.take(3).collect::<Vec<_>>().join(" and ");
            let what = if what.is_empty() {
                "rollout.reimage: always".to_owned()
            } else {
                format!("changing {what}")
            };
            plan.refusals.push(match cost {
                Disruption::Replace if self.rollout.reimage == Reimage::Never => {
                    format!("{what} takes a new VM, and rollout.reimage is never; use when_needed")
                }
                Disruption::Replace => format!(
                    "{what} takes a new VM; to replace each in its turn, set rollout.max_disruption: replace"
                ),
                _ => format!("{what} may restart a VM, and rollout.max_disruption is none; raise it, or leave that as it was"),
            });
        }
        // The VM is deleted before Azure is asked for the image, so this is the only chance to find a typo.
        let location = group_plan.wanted.as_ref().and_then(|group| group.location());
        if let Some((image, location)) = image.filter(|image| image.version().is_some()).zip(location)
            && cost == Disruption::Replace
        {
            plan.refusals.extend(match observed.replication(image, location)? {
                Replication::Complete | Replication::Excluded => None,
                Replication::InProgress => {
                    Some(format!("image: it has not reached {location} yet; apply again when it has"))
                }
                Replication::Failed(why) => Some(format!("image: no VM can be made from it: {why}")),
            });
        }
        Ok(())
    }
}

pub(crate) struct InitialPlan<'v> {
    pub purpose: GroupPurpose,
    pub group_plan: GroupPlan,
    /// `None` for a run that changes no model.
    pub models: Option<&'v Models>,
}

pub(crate) fn begin(
    cx: &mut Context<'_>,
    observed: &mut Observations,
    goal: Option<&Goal>,
) -> Result<Transition, Read> {
    let InitialPlan { purpose, group_plan, models } = Rules::of(cx).initial_plan(goal, observed)?;
    cx.record.changes.clone_from(&group_plan.plan.changes);
    if !group_plan.plan.refusals.is_empty() {
        return Ok(Transition::Stop(Stop::Failed(group_plan.plan.refusals.join("; "))));
    }
    follow_image::add_to_index(cx, observed, None)?;

    let model = match goal {
        Some(Goal::Spec { model, .. }) => model.clone(),
        _ => model_id(cx),
    };
    if !std::mem::replace(&mut cx.progress.is_planned, true) {
        let is_stored = matches!(goal, Some(Goal::Spec { is_stored: true, .. }));
        cx.history
            .items
            .extend(models.filter(|_| !is_stored).map(|models| items::model(&model, &models.pinned)));
        group_plan.plan.notes.iter().for_each(|note| cx.record.warn(note.clone()));
        cx.tell(Event::Planned, summary(purpose, &group_plan));
    }
    if let Some(wait) =
        cx.wait_for_window().filter(|_| matches!(group_plan.plan.kind, PlanKind::Update | PlanKind::Replace))
    {
        return Ok(wait);
    }
    if let Some(models) = models {
        commit_to_model(
            cx,
            &group_plan,
            models,
            &model,
            observed.group()?.machines.values().find_map(|vm| vm.image.as_ref()),
        );
    }
    cx.set.group.get_or_insert_default().storage = Some(group_plan.storage.clone());
    // The model is not in the store until this step commits, so the first writes go by the survey in hand.
    observed.group_plan = Some(Box::new(group_plan));
    Ok(Transition::Enter(Phase::Converging(Box::new(Converging::new(purpose, cx.now)))))
}

/// Makes `model` the one that is wanted, as writing a scale set's model does. `image` is one that a VM has now.
fn commit_to_model(
    cx: &mut Context<'_>,
    group_plan: &GroupPlan,
    models: &Models,
    model: &RunId,
    image: Option<&Image>,
) {
    let (set, wanted) = (&mut *cx.set, digests(&models.pinned));
    let is_edited = set.applied.is_none() || models.previous.first() != Some(&wanted);
    if is_edited && !cx.is_undoing {
        let of_image = image.filter(|image| group_plan.adopts && wanted.image().as_ref() != Some(image));
        let to = (set.applied.clone().map(Restore::Model))
            .or_else(|| Some(Restore::Image { image: of_image?.clone(), version: None }));
        let is_partial = set.applied.is_none();
        set.undo =
            to.map(|to| Undo { by: cx.request.run_id.clone(), to, is_partial, rollout: cx.rollout.clone() });
    }
    set.unconfirmed_writes.extend(set.applied.replace(model.clone()).filter(|_| is_edited));
    set.unconfirmed_writes.retain(|doubt| doubt != model);
    set.unconfirmed_writes.drain(..set.unconfirmed_writes.len().saturating_sub(MAX_DOUBTS));

    // Only here are digests comparable whichever key made them, so this is where a match is noted.
    let group_state = set.group.get_or_insert_default();
    for slot in group_plan.slots.iter().filter(|slot| slot.has_secrets) {
        group_state.machine(slot.number).made_from = Some(model.clone());
    }
    let slot =
        Live::new(json!({ "location": group_plan.wanted.as_ref().and_then(|group| group.location()) }));
    set.update_automation(
        &cx.request.job,
        &Disk { image: wanted.image(), ..Disk::default() },
        &slot,
        cx.is_undoing,
    );
}

fn summary(purpose: GroupPurpose, group_plan: &GroupPlan) -> String {
    let work = match (purpose, group_plan.plan.kind) {
        (GroupPurpose::Delete, _) => "delete the group".to_owned(),
        (GroupPurpose::Release, _) => "release the group".to_owned(),
        (_, PlanKind::Create) => "create the group".to_owned(),
        (_, PlanKind::Unchanged) => "the group is as wanted".to_owned(),
        (_, PlanKind::Update | PlanKind::Replace) => {
            format!("update the group (disruption: {})", group_plan.plan.disruption())
        }
    };
    if group_plan.adopts { format!("adopt the group; {work}") } else { work }
}
