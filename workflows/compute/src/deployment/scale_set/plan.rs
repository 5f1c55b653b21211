//! Compares what is wanted with what is remembered and what is live. `rollset plan` and a real run share this.

use jiff::Timestamp;
use rollset_spec::{
    Automation, Change, Disruption, Image, Live, Model, Orchestration, Plan, PlanKind, Reimage, Slot,
    UpgradeMode,
};

use super::account::Fate;
use super::kept::Kept;
use super::validate::{not_ours, validate};
use crate::deployment::health_signal::Probes;
use crate::deployment::rollback::describe_destination;
use crate::deployment::{
    ConfigFingerprint, Context, Disk, Goal, KnownModel, Models, ModelsOf, Observations, OsProfile, Read,
    TargetRecord, Terms, Version, followed_image, pin_if_moved, resolve_latest, unusable_version,
    without_image,
};
use crate::ports::{Instance, InstanceAction, Outsider};
use crate::run::{Job, RunId, items};
use crate::secrets::{Digest, Pinned, digests};

pub(super) struct SetPlan<'a> {
    pub plan: Plan,
    pub live: Option<&'a Live>,
    pub instances: &'a [Instance],
    pub mode: WriteMode<'a>,
    pub goal: ConfigFingerprint,
    /// The goal again, in the form in which it can become known to be good.
    pub model: KnownModel,
    /// The model that rollset last gave the set, if it owns the set.
    pub applied: Option<KnownModel>,
    /// What an instance on the live model has.
    pub current: ConfigFingerprint,
    /// The OS profile that a stale instance is taken to have.
    pub stale_os_profile: Option<OsProfile>,
    /// What the goal would be with each image that an instance has.
    pub with_image: Vec<(Image, ConfigFingerprint)>,
    /// The VMs that are listed with the set, and are not its instances.
    pub outsiders: &'a [Instance],
    /// When a Flexible set's profile was written, unless a run has taken that in. No source says whether an update
    /// renews a VM's own time, so each profile counts against a VM once.
    pub profile_at: Option<Timestamp>,
    /// For a rollback: where it goes, in words.
    pub destination: Option<String>,
    /// The load balancers that are to report the instances' health.
    pub probes: Probes,
}

/// How the model is to be written.
pub(super) enum WriteMode<'a> {
    Spec {
        models: &'a Models,
        previous: &'a [Model<Digest>],
        kept: Kept,
        /// The id under which the model is stored, unless the run derives it from another.
        stored_as: Option<RunId>,
        adopts: bool,
    },
    Image {
        /// For a set that rollset owns: the last applied model with the new image, which is then what is wanted.
        model: Option<Model<Pinned>>,
        scope: RollScope,
        /// What each instance would need if the unconfirmed writes had landed.
        unconfirmed_cost: Option<InstanceAction>,
    },
}

/// Which instances a run that changes only the image is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RollScope {
    /// Those that have another image, or owe an earlier change.
    Behind,
    /// Those that are stale for an unknown reason too.
    Stale,
    /// Only those that owe an earlier change, since the request does no more than enrol the set.
    Owing,
}

impl<'a> SetPlan<'a> {
    pub fn new(goal: &Goal, terms: Terms<'_>, observed: &'a Observations) -> Result<Self, Read> {
        let mut notes = terms.set.dropped_keys(terms.job);
        let mut planned = match goal {
            Goal::Spec { model, is_stored, adopt, followed, latest_meant, version } => {
                let mut of = ModelsOf::new(model, *is_stored, terms.set);
                if let Some(followed) = followed {
                    let Some(image) = followed_image(followed, terms.set, observed)? else {
                        return Ok(Self::refused(
                            "follow_image: no version of the image can be found for this region; \
                             publish one, or name one in the spec",
                        ));
                    };
                    of.image = Some(Box::new(image));
                } else if let Some((image, version)) = latest_meant
                    && let Some(live) = observed.set()?
                {
                    of.image =
                        pin_if_moved(observed, live.location(), image, version, &mut notes)?.map(Box::new);
                }
                let stored_as =
                    if terms.is_undoing && of.image.is_some() { None } else { Some(model.clone()) };
                let (models, live, owner) = (observed.models(of)?, observed.set()?, observed.owner()?);
                let foreign = live.filter(|live| live.owner() != Some(owner));
                let mut planned = Self::of_spec(models, stored_as, terms, live, foreign, *adopt);
                // What the change would cost is beside the point for a set that may not be changed at all.
                if let (Some(live), false) = (foreign, adopt) {
                    planned.plan.refusals = vec![not_ours(live)];
                    return Ok(planned);
                }
                planned.look_at_instances(&digests(&models.pinned), observed)?;
                if let Some(image) = planned.goal.disk.image.clone().filter(|image| !image.is_pinned()) {
                    planned.goal.disk.version = match (latest_meant, version) {
                        (Some((_, version)), _) => Some(version.clone()),
                        (None, Version::Settled(version)) => version.clone(),
                        (None, Version::Newest) => planned.newest_for_new_disks(&image, terms, observed)?,
                    };
                    planned.model.version.clone_from(&planned.goal.disk.version);
                }
                if terms.is_undoing {
                    let version = latest_meant.as_ref().map(|(_, version)| version.as_str());
                    planned.destination =
                        Some(describe_destination(planned.model.image.as_ref(), version, Some(model)));
                }
                planned
            }
            Goal::Image { image, version, rolls_stale } => {
                Self::of_image(image.as_ref(), version, *rolls_stale, terms, observed)?
            }
        };
        if let Some(live) = planned.live {
            planned.outsiders = &observed.listing(live.orchestration())?.outsiders;
            planned.profile_at = profile_at(live).filter(|at| Some(*at) != terms.set.accounted_profile);
        }
        planned.probes = planned.find_probes(terms, observed)?;
        planned.plan.notes.extend(notes.into_iter().chain(planned.probes.note.clone()));
        let autoscale_room = planned.autoscale_room(terms, observed)?;
        validate(&mut planned, terms, terms.needs_evidence(observed)?);
        planned.check_surge(terms, autoscale_room);
        if let Some(set) =
            planned.set_after_write().filter(|_| planned.plan.refusals.is_empty() && !terms.is_planned)
            && planned.makes_disks(terms)
        {
            let image = planned.goal.disk.image.as_ref();
            planned.plan.refusals.extend(unusable_version(terms, observed, set.location(), image)?);
        }
        Ok(planned)
    }

    fn makes_disks(&self, terms: Terms<'_>) -> bool {
        self.plan.kind == PlanKind::Create
            || self.plan.disruption() >= Disruption::Reimage
            || self.fates(terms).contains(&Fate::Touched(InstanceAction::Reimage))
    }

    /// `foreign` is the live set again, if it lacks this store's owner tag.
    fn of_spec(
        models: &'a Models,
        stored_as: Option<RunId>,
        terms: Terms<'_>,
        live: Option<&'a Live>,
        foreign: Option<&Live>,
        adopt: bool,
    ) -> Self {
        let set = terms.set;
        // The stored models hold for a set that has only lost the owner tag, and not for another set of the same name.
        let has_same_id = |live: &Live| live.unique_id() == set.outputs.unique_id.as_deref();
        let is_same_set = live.is_some() && foreign.is_none_or(has_same_id);
        let previous = if is_same_set { models.previous.as_slice() } else { &[] };
        let wanted = digests(&models.pinned);
        let (kept, goal) = (Kept::new(terms, previous, &wanted, live), ConfigFingerprint::of(&wanted));
        let own = set.surge.as_ref().zip(live).map(|(surge, live)| surge.without_extras(live));
        let mut plan =
            rollset_spec::plan(&kept.previous(previous), &kept.wanted(&wanted, true), own.as_ref().or(live));
        plan.notes.extend(kept.note.clone());
        if !previous.is_empty() {
            rewrite_uncompared(
                &mut plan,
                models,
                &kept.previous(previous),
                &kept.wanted(&wanted, true),
                live,
            );
        }

        // Azure withholds the secrets, so what the live model gives an instance has to be inferred.
        let applied_model = if set.applied.is_some() { previous.first() } else { None };
        let applied = applied_model
            .map(|model| (ConfigFingerprint::of(model), rollset_spec::plan(previous, model, live)));
        let keeps_os_profile =
            |plan: &Plan| plan.disruption() < Disruption::Reimage || plan.reimages_for_image_only();
        let with_os_profile =
            |disk: &Disk| ConfigFingerprint::of_disk(live.and_then(Live::image), disk.os_profile.clone());
        let changes_only_image = plan.reimages_for_image_only()
            && plan.changes.iter().all(|it| it.disruption != Disruption::Update);
        let current = match &applied {
            Some((applied, drift)) if drift.disruption() < Disruption::Update => applied.clone(),
            None if changes_only_image && let Some(image) = live.and_then(Live::image) => {
                ConfigFingerprint::of(&wanted.with_image(&image))
            }
            _ if keeps_os_profile(&plan) => with_os_profile(&goal.disk),
            Some((applied, drift)) if keeps_os_profile(drift) => with_os_profile(&applied.disk),
            _ => with_os_profile(&Disk::default()),
        };
        // A stale instance may have its OS profile from any earlier write, confirmed or not.
        let likely = applied.as_ref().map_or(&current, |(applied, _)| applied).disk.os_profile.clone();
        let is_certain = previous.iter().all(|model| ConfigFingerprint::of(model).disk.os_profile == likely);
        Self {
            model: KnownModel::of_model(&wanted, None, goal.model.clone()),
            applied: applied_model.map(|model| known_as_applied(model, set)),
            stale_os_profile: if is_certain { likely } else { None },
            mode: WriteMode::Spec { models, previous, kept, stored_as, adopts: foreign.is_some() && adopt },
            plan,
            live,
            goal,
            current,
            ..Self::empty()
        }
    }

    /// Completes a plan for a whole model with what only the instances show.
    fn look_at_instances(&mut self, wanted: &Model<Digest>, observed: &'a Observations) -> Result<(), Read> {
        let Some(live) = self.live else { return Ok(()) };
        self.instances = observed.instances(live.orchestration())?;
        self.with_image = images_of(self.instances, |image| ConfigFingerprint::of(&wanted.with_image(image)));
        Ok(())
    }

    /// What `latest` means now, if the plan makes new disks. Naming it in each reimage keeps the run to one version.
    fn newest_for_new_disks(
        &self,
        image: &Image,
        terms: Terms<'_>,
        observed: &Observations,
    ) -> Result<Option<String>, Read> {
        let makes_disks = self.plan.kind == PlanKind::Create
            || self.plan.disruption() >= Disruption::Reimage
            || (self.moves_instances() && terms.rollout.reimage == Reimage::Always);
        // Azure's own upgrade makes a new disk only for another image.
        let keeps_disks = !self.is_manual() && self.live.and_then(Live::image).as_ref() == Some(image);
        let is_wanted =
            makes_disks && !keeps_disks && terms.is_new_change() && terms.rollout.reimage != Reimage::Never;
        let Some(set) = self.set_after_write().filter(|_| is_wanted) else { return Ok(None) };
        observed.newest_version(image, set.location())
    }

    fn of_image(
        image: Option<&Image>,
        version: &Version,
        rolls_stale: bool,
        terms: Terms<'_>,
        observed: &'a Observations,
    ) -> Result<Self, Read> {
        let Some((live, present)) = observed.set()?.and_then(|live| Some((live, live.image()?))) else {
            return Ok(Self::refused("there is no such scale set, or it has no image"));
        };
        let (owner, set) = (observed.owner()?, terms.set);
        let (applied, unconfirmed_cost) = match (live.owner(), &set.applied) {
            (Some(other), _) if other != owner => {
                return Ok(Self::refused(
                    "the scale set belongs to another rollset store, which may be rolling it; roll it there",
                ));
            }
            (Some(_), Some(run)) => {
                let applied = observed.stored_model(run)?;
                (Some(applied), cost_of_unconfirmed_writes(applied, set, observed)?)
            }
            _ => (None, None),
        };
        // The set's own spelling of the image stands, since fingerprints go by spelling.
        let (mut image, mut notes) =
            (image.filter(|it| **it != present).unwrap_or(&present).clone(), Vec::new());
        let instances = observed.instances(live.orchestration())?;
        let version = match version {
            Version::Newest if !image.is_pinned() => {
                resolve_latest(observed, live, &image, instances, &mut notes)?
            }
            Version::Settled(Some(version)) if terms.is_undoing => {
                image =
                    pin_if_moved(observed, live.location(), &image, version, &mut notes)?.unwrap_or(image);
                Some(version.clone()).filter(|_| !image.is_pinned())
            }
            Version::Settled(version) => version.clone(),
            Version::Newest => None,
        };
        let is_behind = |it: &Instance| {
            it.has_other_image_than(Some(&image)) || it.has_other_version_than(version.as_deref())
        };
        let scope = match terms.job {
            _ if !rolls_stale => RollScope::Behind,
            Job::Roll { image: None, automation, .. }
                if *automation != Automation::default() && !instances.iter().any(is_behind) =>
            {
                RollScope::Owing
            }
            _ => RollScope::Stale,
        };

        let changed_model = |image: &Image| {
            applied.filter(|model| model.image().as_ref() != Some(image)).map(|model| model.with_image(image))
        };
        let fingerprint_with = |image: &Image| match changed_model(image).as_ref().or(applied) {
            Some(model) => ConfigFingerprint::of(&digests(model)),
            None => ConfigFingerprint::of_foreign_set(image),
        };
        let mut goal = fingerprint_with(&image);
        goal.disk.version.clone_from(&version);
        let model = match applied {
            Some(model) => {
                KnownModel::of_model(&digests(&model.with_image(&image)), version.clone(), goal.model.clone())
            }
            None => KnownModel::of_image(Some(image.clone()), version.clone()),
        };
        Ok(Self {
            plan: Plan { notes, ..rollset_spec::plan_image(live, &image) },
            live: Some(live),
            instances,
            mode: WriteMode::Image { model: changed_model(&image), scope, unconfirmed_cost },
            model,
            applied: applied.map(|model| known_as_applied(&digests(model), set)),
            current: fingerprint_with(&present),
            stale_os_profile: goal.disk.os_profile.clone(),
            with_image: images_of(instances, fingerprint_with),
            goal,
            outsiders: &[],
            profile_at: None,
            probes: Probes::default(),
            destination: terms
                .is_undoing
                .then(|| describe_destination(Some(&image), version.as_deref(), None)),
        })
    }

    fn empty() -> Self {
        Self {
            plan: Plan {
                kind: PlanKind::Unchanged,
                changes: Vec::new(),
                notes: Vec::new(),
                refusals: Vec::new(),
            },
            live: None,
            instances: &[],
            mode: WriteMode::Image { model: None, scope: RollScope::Owing, unconfirmed_cost: None },
            goal: ConfigFingerprint::default(),
            model: KnownModel::default(),
            applied: None,
            current: ConfigFingerprint::default(),
            stale_os_profile: None,
            with_image: Vec::new(),
            outsiders: &[],
            profile_at: None,
            destination: None,
            probes: Probes::default(),
        }
    }

    fn refused(reason: &str) -> Self {
        let mut refused = Self::empty();
        refused.plan.refusals.push(reason.to_owned());
        refused
    }

    pub fn adopts(&self) -> bool {
        matches!(self.mode, WriteMode::Spec { adopts: true, .. })
    }

    pub fn kept(&self) -> Option<&Kept> {
        if let WriteMode::Spec { kept, .. } = &self.mode { Some(kept) } else { None }
    }

    /// The set as it will be after the write, as far as rollset has a say in that.
    pub fn set_after_write(&self) -> Option<Live> {
        match &self.mode {
            WriteMode::Spec { models, .. } => Some(Live::new(models.pinned.render())),
            WriteMode::Image { .. } => self.live.cloned(),
        }
    }

    pub fn is_manual(&self) -> bool {
        let mode = match &self.mode {
            WriteMode::Spec { models, .. } => Some(models.pinned.upgrade_mode()),
            WriteMode::Image { .. } => self.live.map(Live::upgrade_mode),
        };
        mode == Some(UpgradeMode::Manual)
    }

    /// Whether the set has fewer instances than its capacity, as after a write that failed. Any write then adds them.
    pub fn lacks_instances(&self) -> bool {
        let attached = self.outsiders.iter().filter(|vm| vm.outsider == Some(Outsider::Attached)).count();
        self.live.and_then(Live::capacity) > Some((self.instances.len() + attached) as u64)
    }

    /// Whether the write makes the instances stale.
    pub fn moves_instances(&self) -> bool {
        self.plan.kind == PlanKind::Update && self.plan.disruption() >= Disruption::Update
    }

    /// Whether the instances are to be brought to the goal, with or without a write.
    pub fn concerns_instances(&self) -> bool {
        self.moves_instances()
            || matches!(self.mode, WriteMode::Image { scope, .. } if scope != RollScope::Owing)
    }

    /// The id of the stored model that the set will have, if that is another than it has.
    pub fn model_id(&self, cx: &Context<'_>) -> Option<RunId> {
        match &self.mode {
            WriteMode::Spec { stored_as, .. } => Some(stored_as.clone().unwrap_or_else(|| cx.model_id())),
            WriteMode::Image { model, .. } => model.as_ref().map(|_| cx.model_id()),
        }
    }

    /// Puts the run's first plan in its status and history.
    pub fn report(&self, cx: &mut Context<'_>, goal: &Goal) {
        if !cx.progress.is_planned {
            cx.progress.version.clone_from(&self.goal.disk.version);
        }
        cx.progress.destination.clone_from(&self.destination);
        let pinned = match (&self.mode, goal) {
            (WriteMode::Spec { stored_as: Some(_), .. }, Goal::Spec { is_stored: true, .. }) => None,
            (WriteMode::Spec { models, .. }, _) => Some(&models.pinned),
            (WriteMode::Image { model, .. }, _) => model.as_ref(),
        };
        let work = match self.plan.kind {
            PlanKind::Create => "create the scale set".to_owned(),
            PlanKind::Replace => "delete the scale set and create it again".to_owned(),
            PlanKind::Update => format!("update the model (disruption: {})", self.plan.disruption()),
            PlanKind::Unchanged => "the model is as wanted".to_owned(),
        };
        let summary = match &self.destination {
            Some(destination) => format!("go back to {destination}; {work}"),
            None if self.adopts() => format!("adopt the scale set; {work}"),
            None => work,
        };
        cx.report_plan(&self.plan, pinned.map(|model| items::model(&cx.model_id(), model)), summary);
    }
}

/// Has the secrets that cannot be compared written to the model, at no cost to the instances.
fn rewrite_uncompared(
    plan: &mut Plan,
    models: &Models,
    previous: &[Model<Digest>],
    wanted: &Model<Digest>,
    live: Option<&Live>,
) {
    let Some(note) = models.uncompared_note() else { return };
    let unknown = |slot: &Slot, old: &Digest| {
        if models.uncompared.contains(slot) { Digest::default() } else { old.clone() }
    };
    let previous: Vec<_> = previous.iter().map(|model| model.map_secrets(unknown)).collect();
    for change in rollset_spec::plan(&previous, wanted, live).changes {
        if change.disruption < Disruption::Replace
            && plan.changes.iter().all(|other| other.field != change.field)
        {
            plan.changes.push(Change { disruption: Disruption::None, ..change });
        }
    }
    if plan.kind == PlanKind::Unchanged && !plan.changes.is_empty() {
        plan.kind = PlanKind::Update;
    }
    plan.notes.push(format!(
        "{note}. The model gets the given values, and no instance is touched for them. If they have changed, follow \
         this with `rollset roll --reimage always`"
    ));
}

fn known_as_applied(model: &Model<Digest>, set: &TargetRecord) -> KnownModel {
    KnownModel {
        stored_as: set.applied.clone(),
        ..KnownModel::of_model(model, None, set.ledger.goal().model.clone())
    }
}

fn images_of(
    instances: &[Instance],
    fingerprint: impl Fn(&Image) -> ConfigFingerprint,
) -> Vec<(Image, ConfigFingerprint)> {
    let mut found: Vec<(Image, _)> = Vec::new();
    for image in instances.iter().filter_map(|instance| instance.image.as_ref()) {
        if found.iter().all(|(other, _)| other != image) {
            found.push((image.clone(), fingerprint(image)));
        }
    }
    found
}

/// The most that any unconfirmed model would ask of an instance that has the confirmed model, the image aside.
fn cost_of_unconfirmed_writes(
    applied: &Model<Pinned>,
    set: &TargetRecord,
    observed: &Observations,
) -> Result<Option<InstanceAction>, Read> {
    let fingerprint = |model| ConfigFingerprint::of(&without_image(&digests(model)));
    let mut cost = None;
    for run in &set.unconfirmed_writes {
        let (confirmed, unconfirmed) = (fingerprint(applied), fingerprint(observed.stored_model(run)?));
        if unconfirmed.disk != confirmed.disk {
            return Ok(Some(InstanceAction::Reimage));
        } else if unconfirmed != confirmed {
            cost = Some(InstanceAction::Update);
        }
    }
    Ok(cost)
}

/// When a Flexible set's VM profile was last written.
pub(super) fn profile_at(live: &Live) -> Option<Timestamp> {
    live.profile_time().filter(|_| live.orchestration() == Orchestration::Flexible)
}
