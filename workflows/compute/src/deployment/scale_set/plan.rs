//! What is wanted, held against what is remembered and what is live. `plan` and a real run share this.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rollset_spec::{
    Disruption, Image, Live, Model, Orchestration, Plan, PlanKind, Reimage, Rollout, RolloutMode, UpgradeMode,
};

use crate::deployment::fingerprint::{ConfigFingerprint, Disk, THEIRS};
use crate::deployment::goal::{Goal, Version, followed_image, newest};
use crate::deployment::ledger::Ledger;
use crate::deployment::observations::{Models, ModelsOf, Observations, Read};
use crate::deployment::state::{Restore, TargetRecord};
use crate::ports::{Instance, InstanceAction};
use crate::secrets::{Digest, Pinned, digests, short_hash};

pub(crate) struct SetPlan<'a> {
    pub(crate) plan: Plan,
    pub(crate) live: Option<&'a Live>,
    pub(crate) goal: ConfigFingerprint,
    pub(crate) mode: WriteMode<'a>,
    /// What an instance on the live model has, and the setup that a stale one is taken to have.
    pub(crate) current: ConfigFingerprint,
    stale_os_profile: Option<String>,
    /// In a Flexible set, where no flag says so: an instance made from an older profile than this is stale.
    profile_at: Option<Timestamp>,
}

/// How the model is to be written.
pub(crate) enum WriteMode<'a> {
    Spec {
        models: &'a Models,
        previous: &'a [Model<Digest>],
        adopts: bool,
    },
    Image {
        /// On a set that we own: the last applied model with the new image, which is then what is wanted.
        model: Option<Model<Pinned>>,
        cures_stale: bool,
        /// What a write that failed, and may have landed, would have asked of each instance.
        in_doubt: Option<InstanceAction>,
    },
}

impl<'a> SetPlan<'a> {
    pub fn take(
        goal: &Goal,
        rollout: &Rollout,
        set: &TargetRecord,
        observed: &'a Observations,
    ) -> Result<Self, Read> {
        let mut set_plan = match goal {
            Goal::Spec { model, is_stored, adopt, origin } => {
                let image = match origin {
                    Some(origin) => match followed_image(origin, set, observed)? {
                        None => {
                            return Ok(Self::refusal(
                                "follow_image: no version of the image can be found for this region; publish one, or name one in the spec",
                            ));
                        }
                        image => image.map(Box::new),
                    },
                    None => None,
                };
                let models = observed.models(ModelsOf {
                    run: model.clone(),
                    pinned: *is_stored,
                    previous: set.previous_runs(),
                    image,
                })?;
                Self::of_spec(models, *adopt, set, observed.set()?, observed.owner()?)
            }
            Goal::Image { image, version, cures_stale } => {
                Self::of_image(image.as_ref(), version, *cures_stale, rollout, set, observed)?
            }
        };
        // What a change would cost is beside the point on a set that may not be changed at all.
        let is_foreign = set_plan.live.is_some_and(|live| set_plan.plan.refusals == [not_ours(live)]);
        if !is_foreign && set_plan.plan.kind != PlanKind::Create {
            set_plan.hold_to(rollout);
        }
        Ok(set_plan)
    }

    fn of_spec(
        models: &'a Models,
        adopt: bool,
        set: &TargetRecord,
        live: Option<&'a Live>,
        owner: &str,
    ) -> Self {
        let foreign = live.filter(|live| live.owner() != Some(owner));
        // What we remember is of one set. It holds if that set has only lost our tag, and not for a namesake.
        let remembers =
            live.is_some() && foreign.is_none_or(|live| live.unique_id() == set.outputs.unique_id.as_deref());
        let previous = if remembers { models.previous.as_slice() } else { &[] };
        let wanted = digests(&models.pinned);
        let mut plan = rollset_spec::plan(previous, &wanted, live);
        if let Some(live) = foreign.filter(|_| !adopt) {
            plan.refusals = vec![not_ours(live)];
        }

        // Azure withholds the secrets, so what the live model gives an instance has to be inferred.
        let goal = ConfigFingerprint::of(&wanted);
        let applied = previous.first().filter(|_| set.applied.is_some());
        let keeps_os_profile =
            |plan: &Plan| plan.disruption() < Disruption::Reimage || plan.reimages_for_image_only();
        let with_os_profile = |os_profile| ConfigFingerprint {
            disk: Disk { image: live.and_then(Live::image), version: None, os_profile },
            model: None,
        };
        let current = match applied
            .map(|applied| (ConfigFingerprint::of(applied), rollset_spec::plan(previous, applied, live)))
        {
            Some((applied, drift)) if drift.disruption() < Disruption::Update => applied,
            _ if keeps_os_profile(&plan) => with_os_profile(goal.disk.os_profile.clone()),
            Some((applied, drift)) if keeps_os_profile(&drift) => with_os_profile(applied.disk.os_profile),
            _ => with_os_profile(None),
        };
        let stale_os_profile = applied.map_or(current.disk.os_profile.clone(), |applied| {
            ConfigFingerprint::of(applied).disk.os_profile
        });
        // A write that is in doubt may have given it another.
        let stale_os_profile = stale_os_profile.filter(|os_profile| {
            previous.iter().all(|it| ConfigFingerprint::of(it).disk.os_profile.as_ref() == Some(os_profile))
        });
        Self {
            plan,
            live,
            goal,
            current,
            stale_os_profile,
            profile_at: None,
            mode: WriteMode::Spec { models, previous, adopts: foreign.is_some() && adopt },
        }
    }

    fn of_image(
        image: Option<&Image>,
        version: &Version,
        cures_stale: bool,
        rollout: &Rollout,
        set: &TargetRecord,
        observed: &'a Observations,
    ) -> Result<Self, Read> {
        let Some((live, present)) = observed.set()?.and_then(|live| Some((live, live.image()?))) else {
            return Ok(Self::refusal("there is no such scale set, or it has no image"));
        };
        let owner = observed.owner()?;
        if live.owner().is_some_and(|other| other != owner) {
            return Ok(Self::refusal(
                "the scale set belongs to another rollset store, which may be rolling it; roll it there",
            ));
        }
        let applied = set
            .applied
            .as_ref()
            .filter(|_| live.owner().is_some())
            .map(|run| observed.stored(run))
            .transpose()?;
        let in_doubt = applied.map(|applied| cost_of_doubts(applied, set, observed)).transpose()?.flatten();
        let image = image.unwrap_or(&present);
        let mut plan = rollset_spec::plan_image(live, image);
        let instances = observed.instances(live.orchestration())?;
        let version = match version {
            Version::Newest if image.is_pinned() => None,
            Version::Newest => newest(observed, live, image, instances, &mut plan.notes)?,
            Version::Settled(version) => version.clone(),
        };
        let is_manual = live.upgrade_mode() == UpgradeMode::Manual;
        if !is_manual && cures_stale {
            plan.refusals.extend(rollout.refusals_in(live.upgrade_mode()));
        }

        let with_image = |image: &Image| {
            applied.map(|model| {
                if model.image().as_ref() == Some(image) { model.clone() } else { model.with_image(image) }
            })
        };
        let fingerprint_of = |image: &Image| match with_image(image) {
            Some(model) => ConfigFingerprint::of(&digests(&model)),
            // Of somebody else's set we know only the image, and take the rest as it comes.
            None => ConfigFingerprint {
                disk: Disk { image: Some(image.clone()), version: None, os_profile: Some(THEIRS.to_owned()) },
                model: Some(short_hash(&image.to_string().to_lowercase())),
            },
        };
        let mut goal = fingerprint_of(image);
        goal.disk.version = version;
        // Nothing says why an instance is stale, and it may be for custom data. So it owes a reimage, if it can have one.
        let presumes_the_worst = cures_stale && is_manual && rollout.reimage != Reimage::Never;
        let stale_os_profile = goal.disk.os_profile.clone().filter(|_| !presumes_the_worst);
        let model =
            with_image(image).filter(|_| applied.is_some_and(|model| model.image().as_ref() != Some(image)));
        // Whether an update renews an instance's stamp is unconfirmed, so each profile is held against them once.
        let profile_at = profile_at(live).filter(|at| cures_stale && Some(*at) != set.accounted_profile);
        Ok(Self {
            plan,
            live: Some(live),
            goal,
            current: fingerprint_of(&present),
            stale_os_profile,
            profile_at,
            mode: WriteMode::Image { model, cures_stale, in_doubt },
        })
    }

    fn refusal(reason: &str) -> Self {
        Self {
            plan: Plan {
                kind: PlanKind::Unchanged,
                changes: Vec::new(),
                notes: Vec::new(),
                refusals: vec![reason.to_owned()],
            },
            live: None,
            goal: ConfigFingerprint::default(),
            current: ConfigFingerprint::default(),
            stale_os_profile: None,
            profile_at: None,
            mode: WriteMode::Image { model: None, cures_stale: false, in_doubt: None },
        }
    }

    fn hold_to(&mut self, rollout: &Rollout) {
        let (plan, ceiling) = (&mut self.plan, rollout.max_disruption);
        let always = rollout.reimage == Reimage::Always && rollout.mode == RolloutMode::Rolling;
        for change in &plan.changes {
            let field = &change.field;
            match change.disruption {
                Disruption::Replace if ceiling < Disruption::Replace => plan.refusals.push(format!(
                    "{field} cannot change in place; to delete the set and create it again, set rollout.max_disruption: replace"
                )),
                disruption => {
                    let cost = if always && disruption == Disruption::Update { Disruption::Reimage } else { disruption };
                    plan.refusals.extend((ceiling < cost).then(|| {
                        format!("changing {field} needs {cost}, and rollout.max_disruption is {ceiling}; raise it, or leave the field as it was")
                    }));
                }
            }
        }
        if rollout.reimage == Reimage::Never
            && plan.disruption() == Disruption::Reimage
            && !plan.reimages_for_image_only()
        {
            let fields = plan.changes.iter().filter(|change| change.disruption == Disruption::Reimage);
            let fields: Vec<_> = fields.map(|change| change.field.as_str()).collect();
            plan.refusals.push(format!(
                "only a reimage delivers {}, and rollout.reimage is never; use when_needed",
                fields.join(" and ")
            ));
        }
    }

    /// Whether the write leaves the instances behind.
    pub(crate) fn moves_instances(&self) -> bool {
        self.plan.kind == PlanKind::Update && self.plan.disruption() >= Disruption::Update
    }

    /// Whether the instances are to be held to the goal, with or without a write.
    pub(crate) fn concerns_instances(&self) -> bool {
        self.moves_instances() || matches!(self.mode, WriteMode::Image { .. })
    }

    /// Opens an account for every instance.
    pub(crate) fn enter(&self, ledger: &mut Ledger, instances: &[Instance], rollout: &Rollout) {
        let wanted_version = self.goal.disk.version.as_ref();
        match self.mode {
            WriteMode::Image { in_doubt: Some(InstanceAction::Reimage), .. } => {
                ledger.mark_os_profiles_guessed()
            }
            WriteMode::Image { .. } => {}
            WriteMode::Spec { .. } => ledger.forget_guesses(),
        }
        let current = ledger.proven_model(instances).filter(|_| self.current.disk.os_profile.is_none());
        let current = current.as_ref().unwrap_or(&self.current);
        let is_stale = |instance: &Instance| {
            let is_older = instance
                .profile_at
                .zip(self.profile_at)
                .is_some_and(|(has, is)| has.as_second() < is.as_second());
            is_older || instance.is_stale() || instance.has_other_image_than(current.disk.image.as_ref())
        };
        ledger.enter(instances, |instance| {
            let mut has = if is_stale(instance) {
                ConfigFingerprint {
                    disk: Disk {
                        image: instance.image.clone(),
                        version: None,
                        os_profile: self.stale_os_profile.clone(),
                    },
                    model: None,
                }
            } else {
                current.clone()
            };
            has.disk.version =
                wanted_version.map(|wanted| instance.exact_version.as_ref().unwrap_or(wanted).clone());
            has
        });
        let WriteMode::Image { cures_stale: true, in_doubt, .. } = self.mode else { return };
        // Where Azure moves the instances, it soon calls each current, whatever its disk holds.
        let is_manual = self.live.is_some_and(|live| live.upgrade_mode() == UpgradeMode::Manual);
        for instance in instances {
            let in_doubt = in_doubt.filter(|_| is_stale(instance) || !is_manual);
            if rollout.reimage == Reimage::Always || in_doubt == Some(InstanceAction::Reimage) {
                ledger.require_reimage(&instance.vm_id);
            }
            if (instance.is_stale() || in_doubt.is_some()) && !self.moves_instances() {
                ledger.require_update(&instance.vm_id);
            }
        }
    }

    /// What would put the set back as it is now, if this changes it and we know how.
    pub(crate) fn undo(&self, set: &TargetRecord, instances: &[Instance]) -> Option<Restore> {
        let image = self.live?.image();
        match &self.mode {
            WriteMode::Spec { .. } if self.plan.kind != PlanKind::Update => None,
            WriteMode::Spec { previous, .. } if !previous.is_empty() && set.applied.is_some() => {
                set.applied.clone().map(Restore::Model)
            }
            WriteMode::Spec { .. } => Some(Restore::Image {
                image: image.filter(|image| Some(image) != self.goal.disk.image.as_ref())?,
                version: None,
            }),
            WriteMode::Image { .. } => {
                let image = image?;
                // Under `latest`, going back means the version that most instances have.
                let mut versions = BTreeMap::new();
                for version in instances.iter().filter_map(|instance| instance.exact_version.as_ref()) {
                    if !image.is_pinned()
                        && (self.moves_instances() || Some(version) != self.goal.disk.version.as_ref())
                    {
                        *versions.entry(version).or_insert(0) += 1;
                    }
                }
                let version =
                    versions.into_iter().max_by_key(|(_, count)| *count).map(|(version, _)| version.clone());
                let moves_version = version.is_some() && self.goal.disk.version.is_some();
                (self.moves_instances() || moves_version).then_some(Restore::Image { image, version })
            }
        }
    }
}

/// The most that any model which is in doubt would ask of an instance that has the confirmed one, its image aside.
fn cost_of_doubts(
    applied: &Model<Pinned>,
    set: &TargetRecord,
    observed: &Observations,
) -> Result<Option<InstanceAction>, Read> {
    let gives =
        |model: &Model<Pinned>| ConfigFingerprint::of(&digests(&model.with_image(&Image::Id(String::new()))));
    let mut cost = None;
    for run in &set.unconfirmed_writes {
        let (confirmed, updated_twice) = (gives(applied), gives(observed.stored(run)?));
        if updated_twice.disk != confirmed.disk {
            return Ok(Some(InstanceAction::Reimage));
        } else if updated_twice != confirmed {
            cost = Some(InstanceAction::Update);
        }
    }
    Ok(cost)
}

/// When a Flexible set's VM profile was last changed.
pub(crate) fn profile_at(live: &Live) -> Option<Timestamp> {
    let time = live.body()["properties"]["virtualMachineProfile"]["timeCreated"].as_str()?;
    time.parse().ok().filter(|_| live.orchestration() == Orchestration::Flexible)
}

pub(crate) fn not_ours(live: &Live) -> String {
    let whose = match live.owner() {
        Some(_) => "belongs to another rollset store",
        None => "was not made by rollset",
    };
    format!(
        "the scale set exists and {whose}; to take it over, apply its spec with `adopt: true` (`rollset export` prints one)"
    )
}
