//! Compares what is wanted with what is remembered and what is live. `rollset plan` and a real run share this.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rollset_spec::{
    Disruption, Image, Live, Model, Orchestration, Plan, PlanKind, Reimage, Rollout, UpgradeMode,
};

use super::validate::{not_ours, validate};
use crate::deployment::{
    ConfigFingerprint, Context, Disk, Goal, Ledger, Models, ModelsOf, Observations, OsProfile, Read, Restore,
    TargetRecord, Version, followed_image, resolve_latest, without_image,
};
use crate::ports::{Instance, InstanceAction};
use crate::run::items;
use crate::secrets::{Digest, Pinned, digests};

pub(super) struct SetPlan<'a> {
    pub plan: Plan,
    pub live: Option<&'a Live>,
    pub goal: ConfigFingerprint,
    pub mode: WriteMode<'a>,
    /// What an instance on the live model has.
    pub current: ConfigFingerprint,
    /// The OS profile that a stale instance is taken to have.
    stale_os_profile: Option<OsProfile>,
    /// A Flexible set has no `latestModelApplied`. There, an instance made from an older VM profile is stale.
    profile_at: Option<Timestamp>,
}

/// How the model is to be written.
pub(super) enum WriteMode<'a> {
    Spec {
        models: &'a Models,
        previous: &'a [Model<Digest>],
        adopts: bool,
    },
    Image {
        /// For a set that rollset owns: the last applied model with the new image, which is then what is wanted.
        model: Option<Model<Pinned>>,
        rolls_stale: bool,
        /// What each instance would need if the unconfirmed writes had landed.
        unconfirmed_cost: Option<InstanceAction>,
    },
}

impl<'a> SetPlan<'a> {
    pub fn new(
        goal: &Goal,
        rules: &Rollout,
        set: &TargetRecord,
        observed: &'a Observations,
    ) -> Result<Self, Read> {
        let mut planned = match goal {
            Goal::Spec { model, is_stored, adopt, followed } => {
                let mut of = ModelsOf::new(model, *is_stored, set);
                if let Some(followed) = followed {
                    let Some(image) = followed_image(followed, set, observed)? else {
                        return Ok(Self::refused(
                            "follow_image: no version of the image can be found for this region; \
                             publish one, or name one in the spec",
                        ));
                    };
                    of.image = Some(Box::new(image));
                }
                let (models, live, owner) = (observed.models(of)?, observed.set()?, observed.owner()?);
                let foreign = live.filter(|live| live.owner() != Some(owner));
                let mut planned = Self::of_spec(models, set, live, foreign, *adopt);
                // What the change would cost is beside the point for a set that may not be changed at all.
                if let (Some(live), false) = (foreign, adopt) {
                    planned.plan.refusals = vec![not_ours(live)];
                    return Ok(planned);
                }
                planned
            }
            Goal::Image { image, version, rolls_stale } => {
                Self::of_image(image.as_ref(), version, *rolls_stale, rules, set, observed)?
            }
        };
        if planned.plan.kind != PlanKind::Create {
            planned.plan.refusals.extend(validate(&planned.plan, rules));
        }
        Ok(planned)
    }

    /// `foreign` is the live set again, if it lacks this store's owner tag.
    fn of_spec(
        models: &'a Models,
        set: &TargetRecord,
        live: Option<&'a Live>,
        foreign: Option<&Live>,
        adopt: bool,
    ) -> Self {
        // The stored models hold for a set that has only lost the owner tag, and not for another set of the same name.
        let has_same_id = |live: &Live| live.unique_id() == set.outputs.unique_id.as_deref();
        let is_same_set = live.is_some() && foreign.is_none_or(has_same_id);
        let previous = if is_same_set { models.previous.as_slice() } else { &[] };
        let wanted = digests(&models.pinned);
        let (plan, goal) = (rollset_spec::plan(previous, &wanted, live), ConfigFingerprint::of(&wanted));

        // Azure withholds the secrets, so what the live model gives an instance has to be inferred.
        let applied = if set.applied.is_some() { previous.first() } else { None };
        let applied =
            applied.map(|model| (ConfigFingerprint::of(model), rollset_spec::plan(previous, model, live)));
        let keeps_os_profile =
            |plan: &Plan| plan.disruption() < Disruption::Reimage || plan.reimages_for_image_only();
        let with_os_profile =
            |disk: &Disk| ConfigFingerprint::of_disk(live.and_then(Live::image), disk.os_profile.clone());
        let current = match &applied {
            Some((applied, drift)) if drift.disruption() < Disruption::Update => applied.clone(),
            _ if keeps_os_profile(&plan) => with_os_profile(&goal.disk),
            Some((applied, drift)) if keeps_os_profile(drift) => with_os_profile(&applied.disk),
            _ => with_os_profile(&Disk::default()),
        };
        // A stale instance may have its OS profile from any earlier write, confirmed or not.
        let likely = applied.as_ref().map_or(&current, |(applied, _)| applied).disk.os_profile.clone();
        let is_certain = previous.iter().all(|model| ConfigFingerprint::of(model).disk.os_profile == likely);
        let stale_os_profile = if is_certain { likely } else { None };
        let mode = WriteMode::Spec { models, previous, adopts: foreign.is_some() && adopt };
        Self { plan, live, goal, mode, current, stale_os_profile, profile_at: None }
    }

    fn of_image(
        image: Option<&Image>,
        version: &Version,
        rolls_stale: bool,
        rules: &Rollout,
        set: &TargetRecord,
        observed: &'a Observations,
    ) -> Result<Self, Read> {
        let Some((live, present)) = observed.set()?.and_then(|live| Some((live, live.image()?))) else {
            return Ok(Self::refused("there is no such scale set, or it has no image"));
        };
        let owner = observed.owner()?;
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
        let image = image.unwrap_or(&present);
        let mut plan = rollset_spec::plan_image(live, image);
        let instances = observed.instances(live.orchestration())?;
        let version = match version {
            Version::Newest if image.is_pinned() => None,
            Version::Newest => resolve_latest(observed, live, image, instances, &mut plan.notes)?,
            Version::Settled(version) => version.clone(),
        };
        let is_manual = live.upgrade_mode() == UpgradeMode::Manual;
        if !is_manual && rolls_stale {
            plan.refusals.extend(rules.refusals_in(live.upgrade_mode()));
        }

        let changed_model = |image: &Image| {
            applied.filter(|model| model.image().as_ref() != Some(image)).map(|model| model.with_image(image))
        };
        let fingerprint_with = |image: &Image| match changed_model(image).as_ref().or(applied) {
            Some(model) => ConfigFingerprint::of(&digests(model)),
            None => ConfigFingerprint::of_foreign_set(image),
        };
        let mut goal = fingerprint_with(image);
        goal.disk.version = version;
        // Nothing says why an instance is stale, and it may be for custom data. So it gets a reimage if it can.
        let reimages_stale = rolls_stale && is_manual && rules.reimage != Reimage::Never;
        Ok(Self {
            plan,
            live: Some(live),
            mode: WriteMode::Image { model: changed_model(image), rolls_stale, unconfirmed_cost },
            current: fingerprint_with(&present),
            stale_os_profile: if reimages_stale { None } else { goal.disk.os_profile.clone() },
            goal,
            // No source says whether an update renews a VM's profile time, so each profile counts against it once.
            profile_at: profile_at(live).filter(|at| rolls_stale && Some(*at) != set.accounted_profile),
        })
    }

    fn refused(reason: &str) -> Self {
        let refusals = vec![reason.to_owned()];
        Self {
            plan: Plan { kind: PlanKind::Unchanged, changes: Vec::new(), notes: Vec::new(), refusals },
            live: None,
            goal: ConfigFingerprint::default(),
            current: ConfigFingerprint::default(),
            stale_os_profile: None,
            profile_at: None,
            mode: WriteMode::Image { model: None, rolls_stale: false, unconfirmed_cost: None },
        }
    }

    pub fn adopts(&self) -> bool {
        matches!(self.mode, WriteMode::Spec { adopts: true, .. })
    }

    /// Whether the write makes the instances stale.
    pub fn moves_instances(&self) -> bool {
        self.plan.kind == PlanKind::Update && self.plan.disruption() >= Disruption::Update
    }

    /// Whether the instances are to be brought to the goal, with or without a write.
    pub fn concerns_instances(&self) -> bool {
        self.moves_instances() || matches!(self.mode, WriteMode::Image { .. })
    }

    /// Puts the run's first plan in its status and history.
    pub fn report(&self, cx: &mut Context<'_>, goal: &Goal) {
        if !cx.progress.is_planned {
            cx.progress.version.clone_from(&self.goal.disk.version);
        }
        let pinned = match (&self.mode, goal) {
            (WriteMode::Spec { models, .. }, Goal::Spec { is_stored: false, .. }) => Some(&models.pinned),
            (WriteMode::Spec { .. }, _) => None,
            (WriteMode::Image { model, .. }, _) => model.as_ref(),
        };
        let work = match self.plan.kind {
            PlanKind::Create => "create the scale set".to_owned(),
            PlanKind::Replace => "delete the scale set and create it again".to_owned(),
            PlanKind::Update => format!("update the model (disruption: {})", self.plan.disruption()),
            PlanKind::Unchanged => "the model is as wanted".to_owned(),
        };
        let summary = if self.adopts() { format!("adopt the scale set; {work}") } else { work };
        cx.report_plan(&self.plan, pinned.map(|model| items::model(&cx.model_id(), model)), summary);
    }

    /// Enters in the ledger what each instance has before the write.
    pub fn enter(&self, ledger: &mut Ledger, instances: &[Instance], rules: &Rollout) {
        if let WriteMode::Spec { .. } = self.mode {
            ledger.forget_guesses();
        } else if let WriteMode::Image { unconfirmed_cost: Some(InstanceAction::Reimage), .. } = self.mode {
            ledger.mark_os_profiles_guessed();
        }
        let proven =
            if self.current.disk.os_profile.is_none() { ledger.proven_model(instances) } else { None };
        let current = proven.as_ref().unwrap_or(&self.current);
        let is_stale = |instance: &Instance| {
            let times = instance.profile_at.zip(self.profile_at);
            times.is_some_and(|(instance, set)| instance.as_second() < set.as_second())
                || instance.is_stale()
                || instance.has_other_image_than(current.disk.image.as_ref())
        };
        ledger.enter(instances, |instance| {
            let mut has = if is_stale(instance) {
                ConfigFingerprint::of_disk(instance.image.clone(), self.stale_os_profile.clone())
            } else {
                current.clone()
            };
            let wanted = self.goal.disk.version.as_ref();
            has.disk.version = wanted.map(|wanted| instance.exact_version.as_ref().unwrap_or(wanted).clone());
            has
        });

        let WriteMode::Image { rolls_stale: true, unconfirmed_cost, .. } = self.mode else { return };
        // Where Azure moves the instances, it soon calls each one current, whatever its disk holds.
        let is_manual = self.live.is_some_and(|live| live.upgrade_mode() == UpgradeMode::Manual);
        for instance in instances {
            let cost = if is_stale(instance) || !is_manual { unconfirmed_cost } else { None };
            if rules.reimage == Reimage::Always || cost == Some(InstanceAction::Reimage) {
                ledger.require_reimage(&instance.vm_id);
            }
            if (instance.is_stale() || cost.is_some()) && !self.moves_instances() {
                ledger.require_update(&instance.vm_id);
            }
        }
    }

    /// What a rollback would restore, if this plan changes the set and its present state is known.
    pub fn way_back(&self, set: &TargetRecord, instances: &[Instance]) -> Option<Restore> {
        let image = self.live?.image();
        match (&self.mode, &set.applied) {
            (WriteMode::Spec { .. }, _) if self.plan.kind != PlanKind::Update => None,
            (WriteMode::Spec { previous: [_, ..], .. }, Some(applied)) => {
                Some(Restore::Model(applied.clone()))
            }
            (WriteMode::Spec { .. }, _) if image == self.goal.disk.image => None,
            (WriteMode::Spec { .. }, _) => Some(Restore::Image { image: image?, version: None }),
            (WriteMode::Image { .. }, _) => {
                let image = image?;
                let version = if image.is_pinned() { None } else { self.commonest_old_version(instances) };
                let moves_version = version.is_some() && self.goal.disk.version.is_some();
                let is_change = self.moves_instances() || moves_version;
                if is_change { Some(Restore::Image { image, version }) } else { None }
            }
        }
    }

    /// Under `latest`, going back means going to the version that most instances have.
    fn commonest_old_version(&self, instances: &[Instance]) -> Option<String> {
        let mut counts = BTreeMap::new();
        for version in instances.iter().filter_map(|instance| instance.exact_version.as_ref()) {
            if self.moves_instances() || Some(version) != self.goal.disk.version.as_ref() {
                *counts.entry(version).or_insert(0) += 1;
            }
        }
        counts.into_iter().max_by_key(|(_, count)| *count).map(|(version, _)| version.clone())
    }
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

/// When a Flexible set's VM profile was last changed.
pub(super) fn profile_at(live: &Live) -> Option<Timestamp> {
    if live.orchestration() != Orchestration::Flexible {
        return None;
    }
    live.body()["properties"]["virtualMachineProfile"]["timeCreated"].as_str()?.parse().ok()
}
