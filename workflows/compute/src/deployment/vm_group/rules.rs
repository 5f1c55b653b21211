//! Planning a group under a run's rules. A run, `rollset plan` and the drift check share this.

use rollset_spec::{
    DesiredResources, Disruption, Image, Model, Plan, Reimage, Rollout, RolloutMode, ScaleSetId,
};

use super::plan::{GroupPlan, GroupPurpose, PlanInputs, TaskAction, VmSlot};
use crate::deployment::{
    Context, Goal, Models, ModelsOf, NOTHING_TO_ROLL_BACK, Observations, Read, TargetRecord, VmRecord,
};
use crate::ports::{Instance, Replication};
use crate::rollout::SkipReason;
use crate::run::Job;
use crate::secrets::{Digest, digests};

#[derive(Clone, Copy)]
pub(crate) struct Rules<'a> {
    pub id: &'a ScaleSetId,
    pub job: &'a Job,
    pub rollout: &'a Rollout,
    pub set: &'a TargetRecord,
    pub is_undoing: bool,
}

/// The plan that a run begins with, refusals included.
pub(super) struct InitialPlan<'a> {
    pub purpose: GroupPurpose,
    pub planned: GroupPlan,
    /// `None` for a run that changes no model.
    pub models: Option<&'a Models>,
}

impl<'a> Rules<'a> {
    pub(super) fn of(cx: &'a Context<'_>) -> Self {
        Self { id: cx.id, job: &cx.request.job, rollout: cx.rollout, set: cx.set, is_undoing: cx.is_undoing }
    }

    pub(super) fn machine(self, number: u32) -> Option<&'a VmRecord> {
        self.set.group.as_ref()?.machines.get(&number)
    }

    /// Plans towards the model that was last applied. `reimage: always` spares the VMs for which `is_new` holds.
    pub(super) fn plan_from_store(
        self,
        purpose: GroupPurpose,
        is_new: &dyn Fn(u32) -> bool,
        observed: &Observations,
    ) -> Result<GroupPlan, Read> {
        let stored = observed.model_digests(self.set.previous_runs())?;
        self.plan(purpose, stored.first(), stored, is_new, observed)
    }

    /// `stored` holds the models of [`TargetRecord::previous_runs`].
    fn plan(
        self,
        purpose: GroupPurpose,
        wanted: Option<&Model<Digest>>,
        stored: &[Model<Digest>],
        is_new: &dyn Fn(u32) -> bool,
        observed: &Observations,
    ) -> Result<GroupPlan, Read> {
        let runs = self.set.previous_runs();
        let recent = self.set.applied.iter().chain(&self.set.unconfirmed_writes).count().min(stored.len());
        let must_replace = |number, cost| {
            let is_concerned = matches!(self.job, Job::Roll { .. }) || cost > Disruption::None;
            self.rollout.reimage == Reimage::Always && is_concerned && !is_new(number)
        };
        Ok(GroupPlan::new(&PlanInputs {
            id: self.id,
            purpose,
            is_undoing: self.is_undoing,
            owner: observed.owner()?,
            inventory: &observed.group()?.inventory,
            group_state: self.set.group.as_ref(),
            wanted,
            previous: &stored[..recent],
            stored_models: runs.iter().zip(stored).collect(),
            must_replace: &must_replace,
        }))
    }

    pub(super) fn initial_plan<'o>(
        self,
        goal: Option<&Goal>,
        observed: &'o Observations,
    ) -> Result<InitialPlan<'o>, Read> {
        let (purpose, run, pinned, image) = match (goal, &self.set.applied) {
            (Some(Goal::Spec { model, is_stored, adopt, .. }), _) => {
                (if *adopt { GroupPurpose::Adopt } else { GroupPurpose::Apply }, model, *is_stored, None)
            }
            (Some(Goal::Image { image, .. }), Some(applied)) => {
                (GroupPurpose::Apply, applied, true, image.clone())
            }
            _ => return self.plan_without_model(goal, observed),
        };
        let of = ModelsOf { image: image.map(Box::new), ..ModelsOf::new(run, pinned, self.set) };
        let models = observed.models(of)?;
        let mut planned =
            self.plan(purpose, Some(&digests(&models.pinned)), &models.previous, &|_| false, observed)?;
        self.validate(&mut planned, models.pinned.image().as_ref(), observed)?;
        Ok(InitialPlan { purpose, planned, models: Some(models) })
    }

    /// A deletion or a release. Any other job that has no model to work towards is refused.
    fn plan_without_model<'o>(
        self,
        goal: Option<&Goal>,
        observed: &Observations,
    ) -> Result<InitialPlan<'o>, Read> {
        let purpose = if *self.job == Job::Release { GroupPurpose::Release } else { GroupPurpose::Delete };
        let mut planned = self.plan_from_store(purpose, &|_| false, observed)?;
        if !matches!(self.job, Job::Delete | Job::Release) {
            let refusals = vec![if goal.is_some() { NO_SPEC } else { NOTHING_TO_ROLL_BACK }.to_owned()];
            planned.plan = Plan { changes: Vec::new(), notes: Vec::new(), refusals, ..planned.plan };
        }
        Ok(InitialPlan { purpose, planned, models: None })
    }

    /// The most that the run may disrupt. Consent to replace VMs holds for their rollback too.
    pub(super) fn max_disruption(self) -> Disruption {
        let limit = match &self.set.undo {
            Some(undo) if self.is_undoing => undo.rollout.max_disruption,
            _ => self.rollout.max_disruption,
        };
        if self.rollout.reimage == Reimage::Never { limit.min(Disruption::Update) } else { limit }
    }

    pub(super) fn skip_reason(self, slot: &VmSlot, instance: &Instance) -> Option<SkipReason> {
        let is_deallocated_by_us =
            self.machine(slot.number).is_some_and(|machine| machine.is_deallocated_by_us);
        if self.rollout.mode == RolloutMode::ModelOnly && slot.cost > Disruption::None {
            Some(SkipReason::ModelOnly)
        } else if instance.is_stopped() && !is_deallocated_by_us {
            Some(SkipReason::Stopped)
        } else if slot.cost > self.max_disruption() {
            Some(SkipReason::TooDisruptive)
        } else {
            None
        }
    }

    /// Refuses what the request has no consent for, and what would delete a VM that could not be created again.
    fn validate(
        self,
        planned: &mut GroupPlan,
        image: Option<&Image>,
        observed: &Observations,
    ) -> Result<(), Read> {
        let machines = &observed.group()?.machines;
        let running =
            planned.slots.iter().filter(|slot| machines.get(&slot.vm).is_some_and(|vm| !vm.is_stopped()));
        let cost = running.map(|slot| slot.cost).max().unwrap_or(Disruption::None);
        let plan = &mut planned.plan;
        if cost > Disruption::None {
            plan.notes.push(NO_HEALTH_SOURCE.to_owned());
        }
        if matches!(self.job, Job::Repair { .. }) {
            if planned.tasks.values().any(|task| matches!(task.action, TaskAction::Create)) {
                plan.refusals
                    .push("some of the group has been deleted, and only `apply` creates it again".to_owned());
            }
        } else if cost > self.max_disruption() {
            let refusal = self.too_disruptive(plan, cost);
            plan.refusals.push(refusal);
        }
        // A VM is deleted before Azure is asked for the new image, so this is the only chance to find a typo.
        if cost == Disruption::Replace
            && let Some(image) = image.filter(|image| image.version().is_some())
            && let Some(location) = planned.wanted.as_ref().and_then(DesiredResources::location)
        {
            plan.refusals.push(match observed.replication(image, location)? {
                Replication::Complete | Replication::Excluded => return Ok(()),
                Replication::InProgress => {
                    format!("image: it has not reached {location} yet; apply again when it has")
                }
                Replication::Failed(why) => format!("image: no VM can be made from it: {why}"),
            });
        }
        Ok(())
    }

    fn too_disruptive(self, plan: &Plan, cost: Disruption) -> String {
        let fields = plan.changes.iter().filter(|change| change.disruption == cost);
        let fields = fields.map(|change| change.field.as_str()).take(3).collect::<Vec<_>>().join(" and ");
        let cause = if fields.is_empty() { "rollout.reimage: always" } else { &format!("changing {fields}") };
        let effect = match cost {
            Disruption::Replace if self.rollout.reimage == Reimage::Never => {
                "takes a new VM, and rollout.reimage is never; use when_needed"
            }
            Disruption::Replace => {
                "takes a new VM; to replace each in its turn, set rollout.max_disruption: replace"
            }
            _ => "may restart a VM, and rollout.max_disruption is none; raise it, or leave that as it was",
        };
        format!("{cause} {effect}")
    }
}

const NO_SPEC: &str = "rollset has applied no spec to this group; apply one, with `adopt: true` if it exists";

const NO_HEALTH_SOURCE: &str = "a VM counts as healthy once it is running, unless it has the Application Health \
    extension, which one that is replaced does not. Use canary_soak or require_approval to look at the canary yourself.";
