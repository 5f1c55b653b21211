//! Deciding what to write to a set's model, and noting what that will cost its instances.

use rollset_spec::{Live, Orchestration, PlanKind, UpgradeMode};

use super::aim::Aim;
use super::survey::{Means, Survey};
use super::writing::{self, ModelWrite, Purpose};
use super::{Cx, Stop, Then, following, native, removal};
use crate::holding::Holding;
use crate::ledger::Need;
use crate::state::{Known, Restore, Undo};
use crate::ticket::Job;
use crate::view::{Read, View};
use crate::{Event, Instance, InstanceAction, RunId, Write, records};

pub(super) fn change(cx: &mut Cx<'_>, view: &View, aim: &Aim) -> Result<Then, Read> {
    if let Some(stop) = following::excuse(cx, view)? {
        return Ok(Then::Stop(stop));
    }
    let survey = Survey::take(aim, cx.rollout, cx.set, view)?;
    if !survey.plan.refusals.is_empty() {
        cx.report.changes.clone_from(&survey.plan.changes);
        return Ok(Then::Stop(Stop::Failed(survey.plan.refusals.join("; "))));
    }
    following::enlist(cx, view, survey.goal.disk.image.as_ref())?;
    let owner = view.owner()?;
    let Some(live) = survey.live else { return Ok(create(cx, &survey, aim, owner)) };
    let earlier_upgrade = native::upgrade(view, live)?.and_then(|upgrade| upgrade.started_at);
    let instances = view.instances(live.orchestration())?;

    announce(cx, &survey, aim);
    if let Some(wait) = cx.wait_for_window().filter(|_| survey.plan.kind != PlanKind::Unchanged) {
        return Ok(wait);
    } else if survey.plan.kind == PlanKind::Replace {
        return removal::remove(cx, view, live);
    } else if let Some(wait) = writing::wait_until_idle(cx, live) {
        return Ok(wait);
    }

    // If the image is to stay, a disk that Azure is making now is the last that its instance gets.
    let image = survey.goal.disk.image.as_ref();
    let is_being_replaced = |instance: &Instance| instance.is_busy() && instance.has_other_image_than(image);
    if moved_by_azure(live).is_some()
        && cx.effort.writes == 0
        && survey.moves_instances()
        && live.image().as_ref() == image
        && instances.iter().any(is_being_replaced)
    {
        return Ok(cx.wait("Azure to finish its earlier upgrade"));
    }

    let mut write = prepare(cx, &survey, aim, instances);
    write.earlier_upgrade = earlier_upgrade;
    // Any write makes Azure try again where its own work failed, or its upgrade stopped short.
    let restarts_upgrade = write.moved_by_azure.is_some() && cx.effort.writes == 0 && {
        let mut ledger = cx.set.ledger.clone();
        ledger.aim_at(write.goal.clone());
        instances
            .iter()
            .any(|instance| ledger.need(instance) == Some(Need::InstanceAction(InstanceAction::Update)))
    };
    let is_changed = survey.plan.kind == PlanKind::Update || restarts_upgrade;
    let etag = live.etag().map(str::to_owned);
    let call = match (&survey.means, &write.goal.disk.image) {
        (Means::Spec { models, previous, adopts }, _) if is_changed || live.has_failed() || *adopts => {
            Write::Update(rollset_spec::update(&survey.plan, previous, &models.plain, live, owner), etag)
        }
        (Means::Image { .. }, Some(image)) if is_changed => {
            Write::Update(rollset_spec::update_image(live, image), etag)
        }
        (Means::Image { .. }, _)
            if write.moved_by_azure.is_some()
                && cx.effort.writes == 0
                && is_behind_latest(&write.goal, instances) =>
        {
            Write::StartOsUpgrade
        }
        _ => {
            write.take_effect(cx, cx.now..cx.now);
            return Ok(write.conclude(cx, live));
        }
    };
    if let Some(wait) = cx.wait_for_window().filter(|_| write.moved_by_azure.is_some()) {
        cx.set.ledger.withdraw();
        return Ok(wait);
    }
    let purpose = if matches!(call, Write::StartOsUpgrade) { Purpose::UpgradeOs } else { Purpose::Update };
    Ok(writing::begin(cx, purpose(write), call))
}

fn is_behind_latest(goal: &Holding, instances: &[Instance]) -> bool {
    instances.iter().any(|instance| instance.has_other_version_than(goal.disk.version.as_deref()))
}

fn create(cx: &mut Cx<'_>, survey: &Survey<'_>, aim: &Aim, owner: &str) -> Then {
    let (Means::Spec { models, .. }, Aim::Spec { model, .. }, false) =
        (&survey.means, aim, cx.is_undoing || is_repair(cx))
    else {
        return Then::Stop(Stop::Failed(
            "the scale set has been deleted, and only `apply` creates it again".to_owned(),
        ));
    };
    announce(cx, survey, aim);
    *cx.set = Known::default();
    let write = ModelWrite {
        model: Some(model.clone()),
        is_whole: true,
        goal: survey.goal.clone(),
        ..ModelWrite::default()
    };
    writing::begin(cx, Purpose::Create(write), Write::Create(models.plain.create_body(owner)))
}

/// Brings the ledger up to date, and gathers what must be remembered across the write.
fn prepare(cx: &mut Cx<'_>, survey: &Survey<'_>, aim: &Aim, instances: &[Instance]) -> ModelWrite {
    let restore = survey.undo(cx.set, instances).filter(|_| !cx.is_undoing && !is_repair(cx));
    let undo = restore.map(|to| {
        let is_partial = matches!((&survey.means, &to), (Means::Spec { .. }, Restore::Image { .. }));
        Box::new(Undo { by: cx.ticket.run_id.clone(), to, is_partial, rollout: cx.rollout.clone() })
    });
    let (model, wanted) = match (&survey.means, aim) {
        (Means::Spec { models, previous, .. }, Aim::Spec { model, .. }) => {
            if previous.is_empty() {
                (cx.set.applied, cx.set.doubts, cx.set.undo) = (None, Vec::new(), None);
            }
            (Some(model.clone()), Some(Live::new(models.pinned.render())))
        }
        (Means::Image { model: Some(_), .. }, _) => (Some(model_id(cx)), None),
        _ => (None, None),
    };
    cx.set.ledger.close(instances, cx.set.applied.is_some());
    cx.set.ledger.rename_setup(&survey.current.disk);
    if cx.effort.writes == 0 && survey.live.and_then(moved_by_azure).is_some() {
        cx.set.ledger.credit_earlier_upgrades(instances);
    }
    let moved_by_azure = wanted.as_ref().or(survey.live).and_then(moved_by_azure);
    // An instance born since our own lost write may have either model. Where Azure's flag will tell which, the
    // first listing stands.
    let is_unsettled = cx.set.ledger.is_unsettled();
    let flag_tells = moved_by_azure.is_none()
        && survey.live.is_some_and(|live| live.orchestration() == Orchestration::Uniform);
    let unlisted = (survey.concerns_instances() && !(is_unsettled && cx.effort.writes > 0 && flag_tells))
        .then(|| {
            survey.enter(&mut cx.set.ledger, instances, cx.rollout);
            if is_unsettled { Holding::default() } else { survey.current.clone() }
        });
    cx.effort.moved_by_azure = moved_by_azure.is_some();
    ModelWrite {
        model,
        is_whole: wanted.is_some(),
        goal: survey.goal.clone(),
        unlisted,
        undo,
        moved_by_azure,
        earlier_upgrade: None,
    }
}

/// A repair changes nothing that was wanted, so the way back stays that of the last real change.
fn is_repair(cx: &Cx<'_>) -> bool {
    matches!(cx.ticket.job, Job::Repair { .. })
}

fn moved_by_azure(set: &Live) -> Option<Orchestration> {
    (set.upgrade_mode() != UpgradeMode::Manual).then(|| set.orchestration())
}

/// A run that undoes its own change has two models.
pub(super) fn model_id(cx: &Cx<'_>) -> RunId {
    if cx.is_undoing { cx.ticket.run_id.undone() } else { cx.ticket.run_id.clone() }
}

/// Pins the model and reports the plan, the first time. A later plan shows only what is left to do.
fn announce(cx: &mut Cx<'_>, survey: &Survey<'_>, aim: &Aim) {
    let pinned = match (&survey.means, aim) {
        (Means::Spec { models, .. }, Aim::Spec { is_stored: false, .. }) => Some(&models.pinned),
        (Means::Image { model, .. }, _) => model.as_ref().filter(|_| !cx.effort.announced),
        (Means::Spec { .. }, _) => None,
    };
    let item = pinned.map(|model| records::model(&model_id(cx), model));
    if std::mem::replace(&mut cx.effort.announced, true) {
        return;
    }
    cx.journal.items.extend(item);
    cx.effort.version.clone_from(&survey.goal.disk.version);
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
    let adopts = matches!(survey.means, Means::Spec { adopts: true, .. });
    cx.tell(Event::Planned, if adopts { format!("adopt the scale set; {summary}") } else { summary });
}
