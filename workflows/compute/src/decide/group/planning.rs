//! Whether a run on a group may go ahead, and what it takes on if it does.

use rollset_spec::{Disruption, Image, Live, Model, PlanKind, Reimage, Rollout, RolloutMode, ScaleSetId};
use serde_json::json;

use super::Converging;
use super::survey::{Action, Brief, Place, Purpose, Survey};
use crate::decide::planning::model_id;
use crate::decide::{Aim, Cx, Phase, Stop, Then, following, tally};
use crate::holding::Disk;
use crate::secrets::{Digest, digests};
use crate::state::{Known, Restore, Undo};
use crate::ticket::Job;
use crate::view::{Models, ModelsOf, Read, View};
use crate::{Event, Instance, Replication, RunId, records};

/// A VM that is skipped run after run keeps this many earlier models in mind, and no more.
const MAX_DOUBTS: usize = 16;

const NO_HEALTH: &str = "a VM counts as healthy once it is running, unless it has the Application Health extension, \
    which one that is replaced does not. Use canary_soak or require_approval to look at the canary yourself.";

/// What a run on a group is held to.
#[derive(Clone, Copy)]
pub(super) struct Terms<'a> {
    pub id: &'a ScaleSetId,
    pub job: &'a Job,
    pub rollout: &'a Rollout,
    pub set: &'a Known,
    pub is_undoing: bool,
}

impl<'a> Terms<'a> {
    pub fn of(cx: &'a Cx<'_>) -> Self {
        Self { id: cx.id, job: &cx.ticket.job, rollout: cx.rollout, set: cx.set, is_undoing: cx.is_undoing }
    }

    /// Surveys the group. `recalled` holds the models of [`Known::previous_runs`].
    pub fn survey(
        self,
        purpose: Purpose,
        wanted: Option<&Model<Digest>>,
        recalled: &[Model<Digest>],
        is_fresh: &dyn Fn(u32) -> bool,
        view: &View,
    ) -> Result<Survey, Read> {
        let runs = self.set.previous_runs();
        let recent = self.set.applied.iter().chain(&self.set.doubts).count().min(recalled.len());
        let condemns = |number, cost| {
            let is_concerned = matches!(self.job, Job::Roll { .. }) || cost > Disruption::None;
            self.rollout.reimage == Reimage::Always && is_concerned && !is_fresh(number)
        };
        Ok(Survey::take(&Brief {
            id: self.id,
            purpose,
            is_undoing: self.is_undoing,
            owner: view.owner()?,
            inventory: &view.group()?.inventory,
            memory: self.set.group.as_ref(),
            wanted,
            previous: &recalled[..recent],
            setups: runs.iter().zip(recalled).collect(),
            condemns: &condemns,
        }))
    }

    /// The consent to replace VMs holds for putting them back too.
    fn ceiling(self) -> Disruption {
        let undone = self.set.undo.as_ref().filter(|_| self.is_undoing);
        let ceiling = undone.map_or(self.rollout, |undo| &undo.rollout).max_disruption;
        if self.rollout.reimage == Reimage::Never { ceiling.min(Disruption::Update) } else { ceiling }
    }

    /// Why a VM that lacks a change is left alone, if it is.
    pub fn excuse(self, place: &Place, instance: &Instance) -> Option<&'static str> {
        let is_parked = self
            .set
            .group
            .as_ref()
            .and_then(|it| it.machines.get(&place.number))
            .is_some_and(|it| it.is_parked);
        if self.rollout.mode == RolloutMode::ModelOnly && place.cost > Disruption::None {
            Some(tally::MODEL_ONLY)
        } else if instance.is_stopped() && !is_parked {
            Some(tally::STOPPED)
        } else if place.cost > self.ceiling() {
            Some("needs more than rollout.max_disruption allows")
        } else {
            None
        }
    }

    /// The survey that a run begins with, refusals and all, and the models that it was made from.
    pub fn outline<'v>(self, aim: Option<&Aim>, view: &'v View) -> Result<Outline<'v>, Read> {
        let previous = self.set.previous_runs();
        let of = |run: &RunId, pinned, image| ModelsOf {
            run: run.clone(),
            pinned,
            previous: previous.clone(),
            image,
        };
        let (purpose, of) = match (aim, &self.set.applied) {
            (Some(Aim::Spec { model, is_stored, adopt, .. }), _) => {
                (if *adopt { Purpose::Adopt } else { Purpose::Apply }, Some(of(model, *is_stored, None)))
            }
            (Some(Aim::Image { image, .. }), Some(applied)) => {
                (Purpose::Apply, Some(of(applied, true, image.clone().map(Box::new))))
            }
            (None, _) if *self.job == Job::Release => (Purpose::Release, None),
            _ => (Purpose::Delete, None),
        };
        let Some(of) = of else {
            let recalled = view.recalled(previous)?;
            let mut survey = self.survey(purpose, recalled.first(), recalled, &|_| false, view)?;
            if !matches!(self.job, Job::Delete | Job::Release) {
                let why = match aim {
                    Some(_) => {
                        "rollset has applied no spec to this group; apply one, with `adopt: true` if it exists"
                    }
                    None => "there is no change to roll back",
                };
                (survey.plan.changes, survey.plan.notes, survey.plan.refusals) =
                    (Vec::new(), Vec::new(), vec![why.to_owned()]);
            }
            return Ok(Outline { purpose, survey, models: None });
        };
        let models = view.models(of)?;
        let mut survey =
            self.survey(purpose, Some(&digests(&models.pinned)), &models.previous, &|_| false, view)?;
        self.hold(&mut survey, models.pinned.image().as_ref(), view)?;
        Ok(Outline { purpose, survey, models: Some(models) })
    }

    /// Refuses what the request has no consent for, and what would cost a VM for nothing.
    fn hold(self, survey: &mut Survey, image: Option<&Image>, view: &View) -> Result<(), Read> {
        let snapshot = view.group()?;
        let running = survey
            .places
            .iter()
            .filter(|place| snapshot.machines.get(&place.vm).is_some_and(|it| !it.is_stopped()));
        let cost = running.map(|place| place.cost).max().unwrap_or(Disruption::None);
        let plan = &mut survey.plan;
        plan.notes.extend((cost > Disruption::None).then(|| NO_HEALTH.to_owned()));
        if matches!(self.job, Job::Repair { .. }) {
            let is_lacking = survey.tasks.values().any(|task| matches!(task.action, Action::Create));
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
        let location = survey.wanted.as_ref().and_then(|group| group.location());
        if let Some((image, location)) = image.filter(|image| image.version().is_some()).zip(location)
            && cost == Disruption::Replace
        {
            plan.refusals.extend(match view.replication(image, location)? {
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

pub(super) struct Outline<'v> {
    pub purpose: Purpose,
    pub survey: Survey,
    /// `None` for a run that changes no model.
    pub models: Option<&'v Models>,
}

pub(in crate::decide) fn begin(cx: &mut Cx<'_>, view: &mut View, aim: Option<&Aim>) -> Result<Then, Read> {
    let Outline { purpose, survey, models } = Terms::of(cx).outline(aim, view)?;
    cx.report.changes.clone_from(&survey.plan.changes);
    if !survey.plan.refusals.is_empty() {
        return Ok(Then::Stop(Stop::Failed(survey.plan.refusals.join("; "))));
    }
    following::enlist(cx, view, None)?;

    let model = match aim {
        Some(Aim::Spec { model, .. }) => model.clone(),
        _ => model_id(cx),
    };
    if !std::mem::replace(&mut cx.effort.announced, true) {
        let is_stored = matches!(aim, Some(Aim::Spec { is_stored: true, .. }));
        cx.journal
            .items
            .extend(models.filter(|_| !is_stored).map(|models| records::model(&model, &models.pinned)));
        survey.plan.notes.iter().for_each(|note| cx.report.warn(note.clone()));
        cx.tell(Event::Planned, summary(purpose, &survey));
    }
    if let Some(wait) =
        cx.wait_for_window().filter(|_| matches!(survey.plan.kind, PlanKind::Update | PlanKind::Replace))
    {
        return Ok(wait);
    }
    if let Some(models) = models {
        take_on(
            cx,
            &survey,
            models,
            &model,
            view.group()?.machines.values().find_map(|vm| vm.image.as_ref()),
        );
    }
    cx.set.group.get_or_insert_default().storage = Some(survey.storage.clone());
    // The model is not in the store until this step commits, so the first writes go by the survey in hand.
    view.survey = Some(Box::new(survey));
    Ok(Then::Enter(Phase::Converging(Box::new(Converging::new(purpose, cx.now)))))
}

/// Makes `model` the one that is wanted, as writing a scale set's model does. `image` is one that a VM has now.
fn take_on(cx: &mut Cx<'_>, survey: &Survey, models: &Models, model: &RunId, image: Option<&Image>) {
    let (set, wanted) = (&mut *cx.set, digests(&models.pinned));
    let is_edited = set.applied.is_none() || models.previous.first() != Some(&wanted);
    if is_edited && !cx.is_undoing {
        let of_image = image.filter(|image| survey.adopts && wanted.image().as_ref() != Some(image));
        let to = (set.applied.clone().map(Restore::Model))
            .or_else(|| Some(Restore::Image { image: of_image?.clone(), version: None }));
        let is_partial = set.applied.is_none();
        set.undo =
            to.map(|to| Undo { by: cx.ticket.run_id.clone(), to, is_partial, rollout: cx.rollout.clone() });
    }
    set.doubts.extend(set.applied.replace(model.clone()).filter(|_| is_edited));
    set.doubts.retain(|doubt| doubt != model);
    set.doubts.drain(..set.doubts.len().saturating_sub(MAX_DOUBTS));

    // Only here are digests comparable whichever key made them, so this is where a match is noted.
    let memory = set.group.get_or_insert_default();
    for place in survey.places.iter().filter(|place| place.has_setup) {
        memory.machine(place.number).made_from = Some(model.clone());
    }
    let place = Live::new(json!({ "location": survey.wanted.as_ref().and_then(|group| group.location()) }));
    set.take_orders(
        &cx.ticket.job,
        &Disk { image: wanted.image(), ..Disk::default() },
        &place,
        cx.is_undoing,
    );
}

fn summary(purpose: Purpose, survey: &Survey) -> String {
    let work = match (purpose, survey.plan.kind) {
        (Purpose::Delete, _) => "delete the group".to_owned(),
        (Purpose::Release, _) => "release the group".to_owned(),
        (_, PlanKind::Create) => "create the group".to_owned(),
        (_, PlanKind::Unchanged) => "the group is as wanted".to_owned(),
        (_, PlanKind::Update | PlanKind::Replace) => {
            format!("update the group (disruption: {})", survey.plan.disruption())
        }
    };
    if survey.adopts { format!("adopt the group; {work}") } else { work }
}
