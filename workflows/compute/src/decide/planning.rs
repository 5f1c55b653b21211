//! Working out what an `apply` must write, and what that will cost the instances.

use rollset_spec::{
    Disruption, Image, Live, Model, Plan, PlanKind, Reimage, Rollout, RolloutMode, ScaleSetId, UpgradeMode,
};
use serde::Serialize;

use super::writing::{self, ModelWrite, Purpose};
use super::{Cx, Stop, Then};
use crate::ledger::{Disk, Holding, Ledger, Need};
use crate::secrets::{Digest, short_hash};
use crate::state::Known;
use crate::view::{Models, ModelsOf, Read, View};
use crate::{Event, Instance, RunId, Step, Write, records};

/// What `apply` would do, as `plan` shows it.
#[derive(Clone, Debug, Serialize)]
pub struct Preview {
    /// The scale set.
    pub target: ScaleSetId,
    /// The changes to its model.
    #[serde(flatten)]
    pub plan: Plan,
    /// The worst of their disruptions.
    pub disruption: Disruption,
    /// Whether the set would change hands.
    pub adopts: bool,
    /// What would become of its instances.
    pub instances: Touched,
}

/// How many instances a plan touches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Touched {
    /// All that the set has.
    pub total: usize,
    /// Those that would be updated and no more.
    pub update: usize,
    /// Those that would be reimaged.
    pub reimage: usize,
    /// Those that would be deleted with the set.
    pub delete: usize,
    /// Those that would be left without the change.
    pub skip: usize,
}

impl Preview {
    /// Whether `apply` would change the model or any instance.
    pub fn has_work(&self) -> bool {
        self.plan.kind != PlanKind::Unchanged || self.instances.update + self.instances.reimage > 0
    }
}

/// The runs whose models Azure may hold: the one that it confirmed comes first.
pub(crate) fn previous_runs(set: &Known) -> Vec<RunId> {
    set.applied.iter().chain(&set.doubts).cloned().collect()
}

/// A wanted model, held against what is remembered and what is live.
pub(crate) struct Survey<'a> {
    plan: Plan,
    live: Option<&'a Live>,
    rollout: &'a Rollout,
    previous: &'a [Model<Digest>],
    applied: Option<&'a Model<Digest>>,
    goal: Holding,
    adopts: bool,
}

impl<'a> Survey<'a> {
    pub fn new(
        set: &Known,
        models: &'a Models,
        live: Option<&'a Live>,
        owner: &str,
        rollout: &'a Rollout,
        adopt: bool,
    ) -> Self {
        let is_foreign = live.is_some_and(|live| live.owner() != Some(owner));
        // What we remember is of one set. It holds if that set has only lost our tag, and not for a namesake.
        let remembers =
            live.is_some_and(|live| !is_foreign || live.unique_id() == set.outputs.unique_id.as_deref());
        let previous = if remembers { models.previous.as_slice() } else { &[] };
        let wanted = models.pinned.map_secrets(|_, secret| secret.digest.clone());
        let mut survey = Self {
            plan: rollset_spec::plan(previous, &wanted, live),
            applied: previous.first().filter(|_| set.applied.is_some()),
            goal: holding(&wanted),
            adopts: is_foreign && adopt,
            live,
            rollout,
            previous,
        };
        match live.filter(|_| is_foreign && !adopt) {
            Some(live) => survey.plan.refusals = vec![not_ours(live)],
            None => survey.hold_to_rollout(),
        }
        survey
    }

    fn hold_to_rollout(&mut self) {
        let Self { plan, rollout, .. } = self;
        if plan.kind == PlanKind::Create {
            return;
        }
        let ceiling = rollout.max_disruption;
        for change in &plan.changes {
            let (field, disruption) = (&change.field, reckon(change.disruption, rollout));
            if disruption == Disruption::Replace && ceiling < disruption {
                plan.refusals.push(format!(
                    "{field} cannot change in place; to delete the set and create it again, set rollout.max_disruption: replace"
                ));
            } else if ceiling < disruption {
                plan.refusals.push(format!(
                    "changing {field} needs {disruption}, and rollout.max_disruption is {ceiling}; raise it, or leave the field as it was"
                ));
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

    fn moves_instances(&self) -> bool {
        self.plan.kind == PlanKind::Update && self.plan.disruption() >= Disruption::Update
    }

    /// What the live model gives an instance. Azure withholds the secrets, so this is inferred.
    fn live_holding(&self, live: &Live) -> Holding {
        let drift =
            self.applied.map(|applied| (applied, rollset_spec::plan(self.previous, applied, Some(live))));
        let keeps_setup =
            |plan: &Plan| plan.disruption() < Disruption::Reimage || plan.reimages_for_image_only();
        let (setup, model) = match drift {
            Some((applied, drift)) if drift.disruption() < Disruption::Update => return holding(applied),
            _ if keeps_setup(&self.plan) => (self.goal.disk.setup.clone(), None),
            Some((applied, drift)) if keeps_setup(&drift) => (holding(applied).disk.setup, None),
            _ => (None, None),
        };
        Holding { disk: Disk { image: live.image(), setup }, model }
    }

    /// Opens an account for every instance, and returns what one that the listing missed would have.
    fn enter(&self, ledger: &mut Ledger, live: &Live, instances: &[Instance]) -> Holding {
        let current = self.live_holding(live);
        let stale_setup =
            self.applied.map_or(current.disk.setup.clone(), |applied| holding(applied).disk.setup);
        ledger.enter(instances, |instance| {
            if instance.is_stale() || instance.has_other_image_than(current.disk.image.as_ref()) {
                Holding {
                    disk: Disk { image: instance.image.clone(), setup: stale_setup.clone() },
                    model: None,
                }
            } else {
                current.clone()
            }
        });
        current
    }

    pub fn preview(
        self,
        id: &ScaleSetId,
        set: &Known,
        instances: &[Instance],
        now: jiff::Timestamp,
    ) -> Preview {
        let mut touched = Touched { total: instances.len(), ..Touched::default() };
        let mut ledger = set.ledger.clone();
        if set.doubts.is_empty() {
            ledger.close(instances);
        }
        if let Some(live) = self.live.filter(|_| self.moves_instances()) {
            let unlisted = self.enter(&mut ledger, live, instances);
            ledger.confirm(unlisted, now);
        }
        ledger.aim_at(self.goal.clone());
        for instance in instances {
            let latest_model = instance.latest_model.map(|latest| latest && !self.moves_instances());
            let instance = Instance { latest_model, ..instance.clone() };
            let need = ledger.need(&instance).filter(|need| *need != Need::Proof);
            let reimages = match self.rollout.reimage {
                Reimage::Always => true,
                Reimage::WhenNeeded => ledger.owes_reimage(&instance.vm_id),
                Reimage::Never => false,
            };
            match need {
                _ if self.plan.kind == PlanKind::Replace => touched.delete += 1,
                None => touched.skip += usize::from(instance.is_stale() && !ledger.knows(&instance)),
                Some(need) if super::tally::excuse(&instance, need, &ledger, self.rollout).is_some() => {
                    touched.skip += 1
                }
                Some(_) if reimages => touched.reimage += 1,
                Some(_) => touched.update += 1,
            }
        }
        let mut plan = self.plan;
        if touched.update + touched.reimage > 0 {
            plan.notes.extend(self.live.and_then(super::roll::weak_health_warning));
        }
        Preview {
            target: id.clone(),
            disruption: plan.disruption(),
            plan,
            adopts: self.adopts,
            instances: touched,
        }
    }
}

/// What a change costs an instance under these rules.
fn reckon(disruption: Disruption, rollout: &Rollout) -> Disruption {
    let always = rollout.reimage == Reimage::Always && rollout.mode == RolloutMode::Rolling;
    if always && disruption == Disruption::Update { Disruption::Reimage } else { disruption }
}

fn holding(model: &Model<Digest>) -> Holding {
    // The image is accounted for by name, so the fingerprint of the rest must not depend on it.
    let setup = model.with_image(&Image::Id(String::new())).disk_fingerprint();
    let whole = serde_json::to_string(model).ok().map(|text| short_hash(&text));
    Holding { disk: Disk { image: model.image(), setup: Some(setup) }, model: whole }
}

pub(super) fn not_ours(live: &Live) -> String {
    let whose = match live.owner() {
        Some(_) => "belongs to another rollset store",
        None => "was not made by rollset",
    };
    format!(
        "the scale set exists and {whose}; to take it over, apply its spec with `adopt: true` (`rollset export` prints one)"
    )
}

pub(super) fn apply(cx: &mut Cx<'_>, view: &mut View, rollout: &Rollout, adopt: bool) -> Result<Then, Read> {
    let run = cx.ticket.run_id.clone();
    let models = view.models(ModelsOf {
        run: run.clone(),
        pinned: cx.effort.pinned,
        previous: previous_runs(cx.set),
    })?;
    let (owner, live) = (view.owner()?, view.set()?);
    let survey = Survey::new(cx.set, models, live, owner, rollout, adopt);
    if !survey.plan.refusals.is_empty() {
        cx.report.changes.clone_from(&survey.plan.changes);
        return Ok(Then::Stop(Stop::Failed(survey.plan.refusals.join("; "))));
    }
    let mut instances: &[Instance] = &[];
    let mut earlier_upgrade = None;
    if let Some(live) = live {
        if live.upgrade_mode() != UpgradeMode::Manual || live.automatic_os_upgrade() {
            earlier_upgrade = view.upgrade()?.and_then(|upgrade| upgrade.started_at);
        }
        if survey.plan.kind == PlanKind::Replace {
            let then = super::removal::remove(cx, view, live)?;
            announce(cx, &survey, models);
            return Ok(then);
        }
        if let Some(wait) = writing::wait_until_idle(cx, live) {
            return Ok(wait);
        }
        instances = view.instances(live.orchestration())?;
    }

    announce(cx, &survey, models);
    if survey.previous.is_empty() {
        (cx.set.applied, cx.set.doubts) = (None, Vec::new());
    }
    if cx.set.doubts.is_empty() {
        cx.set.ledger.close(instances);
    }
    let wanted = Live::new(models.pinned.render());
    let mut write = ModelWrite {
        run,
        goal: survey.goal.clone(),
        unlisted: None,
        moved_by_azure: (wanted.upgrade_mode() != UpgradeMode::Manual).then(|| wanted.orchestration()),
        earlier_upgrade,
    };
    let Some(live) = live else {
        *cx.set = Known::default();
        let purpose = Purpose::Create(ModelWrite { moved_by_azure: None, ..write });
        return Ok(writing::begin(cx, purpose, Write::Create(models.plain.create_body(owner))));
    };

    // Any write makes Azure try again where its own work failed, or its upgrade stopped short.
    let is_behind = |instance| cx.set.ledger.need(instance) == Some(Need::Step(Step::Update));
    let needs_a_push = live.provisioning_state().is_some_and(|state| state.eq_ignore_ascii_case("Failed"))
        || (write.moved_by_azure.is_some() && cx.effort.writes == 0 && instances.iter().any(is_behind));
    if survey.plan.kind == PlanKind::Unchanged && !survey.adopts && !needs_a_push {
        return Ok(write.conclude(cx, live));
    }
    // An instance born since our own lost write may have the new model, so the first listing stands.
    let is_repeat = cx.set.doubts.contains(&write.run) && cx.set.ledger.awaits_newcomers();
    if survey.moves_instances() && !is_repeat {
        let current = survey.enter(&mut cx.set.ledger, live, instances);
        write.unlisted = Some(if cx.set.doubts.is_empty() { current } else { Holding::default() });
    }
    let update = rollset_spec::update(&survey.plan, survey.previous, &models.plain, live, owner);
    Ok(writing::begin(cx, Purpose::Update(write), Write::Update(update, live.etag().map(str::to_owned))))
}

/// Pins the model and reports the plan, the first time. A later plan shows only what is left to do.
fn announce(cx: &mut Cx<'_>, survey: &Survey<'_>, models: &Models) {
    if cx.effort.pinned {
        return;
    }
    cx.effort.pinned = true;
    cx.journal.items.push(records::model(&cx.ticket.run_id, &models.pinned));
    cx.report.changes.clone_from(&survey.plan.changes);
    for note in &survey.plan.notes {
        cx.report.warn(note.clone());
    }
    let summary = match survey.plan.kind {
        PlanKind::Create => "create the scale set".to_owned(),
        PlanKind::Replace => "delete the scale set and create it again".to_owned(),
        PlanKind::Update => format!("update the model (disruption: {})", survey.plan.disruption()),
        PlanKind::Unchanged => "the model is as wanted".to_owned(),
    };
    cx.tell(
        Event::Planned,
        Some(if survey.adopts { format!("adopt the scale set; {summary}") } else { summary }),
    );
}
