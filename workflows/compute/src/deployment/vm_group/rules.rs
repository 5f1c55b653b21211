//! Planning a group under a run's rules. A run, `rollset plan` and the drift check share this.

use std::collections::BTreeSet;

use rollset_spec::{
    DesiredResources, Disruption, HealthRule, Image, Model, Plan, Reimage, ResourceKey, ResourceKind,
    RolloutMode,
};

use super::plan::{GroupPlan, GroupPurpose, PlanInputs, TaskAction, VmSlot};
use crate::deployment::health_signal::{Probes, wants_probes, without_signal};
use crate::deployment::quorum::refusal_below_quorum;
use crate::deployment::rollback::{describe_destination, lacks_evidence, version_unknown};
use crate::deployment::{
    Goal, KnownModel, Models, ModelsOf, NOTHING_TO_ROLL_BACK, Observations, Read, Terms, Version, VmCount,
    VmRecord, pin_if_moved, unusable_version,
};
use crate::ports::{GroupSnapshot, Instance, Replication, unknown_instances};
use crate::rollout::SkipReason;
use crate::run::Job;
use crate::secrets::{Digest, digests};

const NO_SPEC: &str = "rollset has applied no spec to this group; apply one, with `adopt: true` if it exists";

/// The plan that a run begins with, refusals included.
pub(super) struct InitialPlan<'a> {
    pub purpose: GroupPurpose,
    pub planned: GroupPlan,
    /// `None` for a run that changes no model.
    pub models: Option<&'a Models>,
    /// The wanted model, in the form in which it can become known to be good.
    pub known: KnownModel,
    /// For a rollback: where it goes, in words.
    pub destination: Option<String>,
    /// The load balancers that are to report the VMs' health.
    pub probes: Probes,
}

impl<'a> Terms<'a> {
    pub(super) fn machine(self, number: u32) -> Option<&'a VmRecord> {
        self.set.group.as_ref()?.machines.get(&number)
    }

    /// Plans towards the model that was last applied. `made` has the numbers of the VMs that the run has created.
    pub(super) fn plan_from_store(
        self,
        purpose: GroupPurpose,
        made: &BTreeSet<u32>,
        observed: &Observations,
    ) -> Result<GroupPlan, Read> {
        let stored = observed.model_digests(self.set.previous_runs())?;
        self.plan(purpose, stored.first(), stored, made, observed)
    }

    /// `stored` holds the models of `TargetRecord::previous_runs`.
    fn plan(
        self,
        purpose: GroupPurpose,
        wanted: Option<&Model<Digest>>,
        stored: &[Model<Digest>],
        made: &BTreeSet<u32>,
        observed: &Observations,
    ) -> Result<GroupPlan, Read> {
        let runs = self.set.previous_runs();
        let recent = self.set.applied.iter().chain(&self.set.unconfirmed_writes).count().min(stored.len());
        let must_replace = |number, cost| {
            let is_concerned = matches!(self.job, Job::Roll { .. }) || cost > Disruption::None;
            self.rollout.reimage == Reimage::Always && is_concerned && !made.contains(&number)
        };
        self.look_for_storage(observed.group()?)?;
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
            made,
            must_replace: &must_replace,
        }))
    }

    /// Reads the group's storage account by name. Once a run's first plan has found that it has none and wants none,
    /// the run does not ask again.
    fn look_for_storage(self, snapshot: &GroupSnapshot) -> Result<(), Read> {
        let names = match self.set.group.as_ref().and_then(|group| group.storage.clone()) {
            Some(known) => vec![known],
            None if self.is_planned || snapshot.inventory.location.is_none() => Vec::new(),
            None => snapshot.inventory.storage_names(self.id),
        };
        names
            .into_iter()
            .find(|key| !snapshot.unlisted.contains(key))
            .map_or(Ok(()), |key| Err(Read::Resource(key)))
    }

    pub(super) fn initial_plan<'o>(
        self,
        goal: Option<&Goal>,
        observed: &'o Observations,
    ) -> Result<InitialPlan<'o>, Read> {
        let (purpose, run, pinned, image, version) = match (goal, &self.set.applied) {
            (Some(Goal::Spec { model, is_stored, adopt, latest_meant, .. }), _) => {
                let purpose = if *adopt { GroupPurpose::Adopt } else { GroupPurpose::Apply };
                let (image, version) = latest_meant.as_ref().map(|(image, version)| (image, version)).unzip();
                (purpose, model, *is_stored, image, version)
            }
            (Some(Goal::Image { image, version, .. }), Some(applied)) => {
                let version = if let Version::Settled(version) = version { version.as_ref() } else { None };
                (GroupPurpose::Apply, applied, true, image.as_ref(), version)
            }
            _ => return self.plan_without_model(goal, observed),
        };
        let (snapshot, mut notes) = (observed.group()?, self.set.dropped_keys(self.job));
        let location = self.set.automation.as_ref().map_or("", |automation| &automation.location);
        let mut image = image.cloned();
        if let Some((latest, version)) = image.as_ref().zip(version) {
            image = pin_if_moved(observed, location, latest, version, &mut notes)?.or(image);
        }
        let vm_count = Some(VmCount { existing: self.existing_vms(snapshot), is_undoing: self.is_undoing });
        let models = observed.models(ModelsOf {
            image: image.map(Box::new),
            vm_count,
            ..ModelsOf::new(run, pinned, self.set)
        })?;
        let wanted = digests(&models.pinned);
        let mut planned = self.plan(purpose, Some(&wanted), &models.previous, &BTreeSet::new(), observed)?;
        planned.plan.notes.extend(
            models
                .uncompared_note()
                .map(|note| format!("{note}. The VMs are assumed to have the given values")),
        );
        planned.plan.notes.extend(notes);
        let probes = self.find_probes(&planned, observed)?;
        planned.plan.notes.extend(probes.note.clone());
        self.validate(&mut planned, wanted.image().as_ref(), &probes, observed)?;

        let mut known = known_model(&wanted);
        let replaces = planned.slots.iter().any(|slot| slot.cost == Disruption::Replace);
        // A new VM gets whichever version `latest` means now.
        if let Some(image) = known.image.as_ref().filter(|image| !image.is_pinned())
            && replaces
        {
            known.version = observed.newest_version(image, location)?;
        }
        let destination = self.is_undoing.then(|| {
            let model = describe_destination(known.image.as_ref(), version.map(String::as_str), Some(run));
            format!("{model}, keeping {} VMs", planned.slots.len())
        });
        if replaces {
            planned.plan.refusals.extend(unusable_version(self, observed, location, known.image.as_ref())?);
        }
        if self.is_undoing
            && replaces
            && version.is_none()
            && known.image.as_ref().is_some_and(|it| !it.is_pinned())
            && self.job.named_destination().is_none()
        {
            planned.plan.refusals.push(version_unknown());
        } else if let Some(destination) = &destination
            && self.needs_evidence(observed)?
        {
            let refusal = self.lacks_evidence(destination, &planned, snapshot);
            planned.plan.refusals.extend(refusal);
        }
        Ok(InitialPlan { purpose, planned, models: Some(models), known, destination, probes })
    }

    /// One more than the highest number of a VM that exists, or is being replaced.
    fn existing_vms(self, snapshot: &GroupSnapshot) -> u64 {
        let vms = snapshot.inventory.resources.keys().filter(|key| key.kind == ResourceKind::Vm);
        let records = self.set.group.iter().flat_map(|group| &group.machines);
        let replaced = records.filter(|(_, vm)| vm.is_being_replaced()).map(|(number, _)| *number);
        vms.filter_map(|vm| vm.number_in(self.id))
            .chain(replaced)
            .max()
            .map_or(0, |number| u64::from(number) + 1)
    }

    fn lacks_evidence(
        self,
        destination: &str,
        planned: &GroupPlan,
        snapshot: &GroupSnapshot,
    ) -> Option<String> {
        let vms = planned.slots.iter().filter_map(|slot| Some((slot, snapshot.machines.get(&slot.vm)?)));
        let (with_it, others): (Vec<_>, Vec<_>) =
            vms.filter(|(_, vm)| vm.is_serving()).partition(|(slot, _)| slot.cost == Disruption::None);
        let is_unreached =
            |slot: &VmSlot| self.machine(slot.number).is_none_or(|vm| vm.made_from != self.set.applied);
        let unreached = others
            .iter()
            .filter(|(slot, vm)| is_unreached(slot) || vm.has_other_image_than(self.set.image()));
        lacks_evidence(destination, with_it.len(), unreached.count())
    }

    /// A deletion or a release. Any other job that has no model to work towards is refused.
    fn plan_without_model<'o>(
        self,
        goal: Option<&Goal>,
        observed: &Observations,
    ) -> Result<InitialPlan<'o>, Read> {
        let purpose = if *self.job == Job::Release { GroupPurpose::Release } else { GroupPurpose::Delete };
        let mut planned = self.plan_from_store(purpose, &BTreeSet::new(), observed)?;
        if !matches!(self.job, Job::Delete | Job::Release) {
            let refusals = vec![if goal.is_some() { NO_SPEC } else { NOTHING_TO_ROLL_BACK }.to_owned()];
            planned.plan = Plan { changes: Vec::new(), notes: Vec::new(), refusals, ..planned.plan };
        }
        Ok(InitialPlan {
            purpose,
            planned,
            models: None,
            known: KnownModel::default(),
            destination: None,
            probes: Probes::default(),
        })
    }

    /// The most that the run may disrupt. Consent to replace VMs holds for their rollback too.
    pub(super) fn max_disruption(self) -> Disruption {
        let limit = match &self.set.last_change {
            Some(change) if self.is_undoing => change.rollout.max_disruption.max(self.rollout.max_disruption),
            _ => self.rollout.max_disruption,
        };
        if self.rollout.reimage == Reimage::Never { limit.min(Disruption::Update) } else { limit }
    }

    pub(super) fn skip_reason(self, slot: &VmSlot, instance: &Instance) -> Option<SkipReason> {
        let is_deallocated_by_us =
            self.machine(slot.number).is_some_and(|machine| machine.is_deallocated_by_us);
        if self.rollout.mode == RolloutMode::ModelOnly && slot.cost > Disruption::None {
            Some(SkipReason::ModelOnly)
        } else if instance.is_left_out_by(self.rollout) && slot.cost > Disruption::None {
            Some(SkipReason::NotChosen)
        } else if instance.is_stopped() && !is_deallocated_by_us {
            Some(SkipReason::Stopped)
        } else if slot.cost > self.max_disruption() {
            Some(SkipReason::TooDisruptive)
        } else {
            None
        }
    }

    /// Finds the load balancers that others have put the VMs' NICs behind, if they are to report the VMs' health.
    fn find_probes(self, planned: &GroupPlan, observed: &Observations) -> Result<Probes, Read> {
        let GroupSnapshot { inventory, machines, .. } = observed.group()?;
        // A VM that is replaced loses its extensions, and a report may be a load balancer's, from the last run.
        let has_own_source = planned.slots.iter().all(|slot| slot.cost < Disruption::Replace)
            && observed.backends.is_none()
            && machines.values().any(|vm| vm.health.is_some());
        if !wants_probes(self.rollout, has_own_source) {
            return Ok(Probes::default());
        }
        let is_own = |key: &ResourceKey| key.kind == ResourceKind::Nic && key.number_in(self.id).is_some();
        let nics = inventory.resources.iter().filter(|(key, _)| is_own(key));
        let probes = observed.probes(nics.clone().flat_map(|(_, nic)| nic.backend_pools()))?;
        let is_probed =
            |pool: &&str| probes.found.iter().any(|probe| probe.pools.contains(&pool.to_lowercase()));
        let members = nics.filter(|(_, nic)| nic.backend_pools().iter().any(is_probed));
        Ok(Probes { nics: members.map(|(key, _)| key.name.clone()).collect(), ..probes })
    }

    /// Refuses what the request has no consent for, and what would delete a VM that could not be created again.
    fn validate(
        self,
        planned: &mut GroupPlan,
        image: Option<&Image>,
        probes: &Probes,
        observed: &Observations,
    ) -> Result<(), Read> {
        let machines = &observed.group()?.machines;
        let running =
            planned.slots.iter().filter(|slot| machines.get(&slot.vm).is_some_and(|vm| !vm.is_stopped()));
        let cost = running.map(|slot| slot.cost).max().unwrap_or(Disruption::None);
        let (plan, leaving, limit) = (&mut planned.plan, planned.leaving.len(), self.rollout.max_disruption);
        plan.refusals.extend(self.rollout.refusal_of_budget().map(str::to_owned));
        if !self.is_planned {
            plan.refusals.extend(unknown_instances(self.rollout, &machines.values()));
        }
        // A VM that is replaced loses its extensions.
        let has_own_source = cost < Disruption::Replace && machines.values().any(|vm| vm.health.is_some());
        let has_signal =
            !probes.found.is_empty() || (has_own_source && self.rollout.health != HealthRule::LoadBalancer);
        let is_rolled = cost > Disruption::None && self.rollout.mode == RolloutMode::Rolling;
        if is_rolled && !has_signal && !self.is_undoing {
            match without_signal(self.rollout, true) {
                Ok(note) => plan.notes.extend(note),
                Err(refusal) => plan.refusals.push(refusal),
            }
        }
        let takes_one_down =
            is_rolled && machines.values().all(|vm| vm.judged_by(self.rollout.health).is_serving());
        if !self.is_undoing && (leaving > 0 || takes_one_down) {
            let left = planned.slots.len().saturating_sub(takes_one_down.into());
            plan.refusals.extend(refusal_below_quorum(self.rollout, left));
        }
        if leaving > 0 && limit < Disruption::Reimage {
            plan.refusals.push(format!(
                "lowering nb_instances deletes {leaving} VM{}, and rollout.max_disruption is {limit}; raise it, or leave \
                 nb_instances out",
                if leaving == 1 { "" } else { "s" }
            ));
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

/// A group has no ledger, so a VM's fingerprint is that of its model's configuration.
pub(super) fn known_model(model: &Model<Digest>) -> KnownModel {
    KnownModel::of_model(model, None, Some(model.configuration_fingerprint()))
}
