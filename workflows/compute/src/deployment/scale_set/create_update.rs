//! Deciding what to write to a set's model, and noting what that will cost its instances.

use rollset_spec::{Live, Orchestration, PlanKind, UpgradeMode};

use super::plan::{SetPlan, WriteMode};
use super::wait::{ModelWrite, Purpose};
use super::{azure_upgrade, delete, wait};
use crate::deployment::context::{Context, Stop, Transition};
use crate::deployment::fingerprint::ConfigFingerprint;
use crate::deployment::follow_image;
use crate::deployment::goal::Goal;
use crate::deployment::ledger::Need;
use crate::deployment::observations::{Observations, Read};
use crate::deployment::state::{Restore, TargetRecord, Undo};
use crate::ports::{Instance, InstanceAction, Write};
use crate::run::{Event, Job, RunId, items};

pub(crate) fn change(cx: &mut Context<'_>, observed: &Observations, goal: &Goal) -> Result<Transition, Read> {
    if let Some(stop) = follow_image::reason_to_stop(cx, observed)? {
        return Ok(Transition::Stop(stop));
    }
    let set_plan = SetPlan::take(goal, cx.rollout, cx.set, observed)?;
    if !set_plan.plan.refusals.is_empty() {
        cx.record.changes.clone_from(&set_plan.plan.changes);
        return Ok(Transition::Stop(Stop::Failed(set_plan.plan.refusals.join("; "))));
    }
    follow_image::add_to_index(cx, observed, set_plan.goal.disk.image.as_ref())?;
    let owner = observed.owner()?;
    let Some(live) = set_plan.live else { return Ok(create(cx, &set_plan, goal, owner)) };
    let earlier_upgrade = azure_upgrade::upgrade(observed, live)?.and_then(|upgrade| upgrade.started_at);
    let instances = observed.instances(live.orchestration())?;

    announce(cx, &set_plan, goal);
    if let Some(wait) = cx.wait_for_window().filter(|_| set_plan.plan.kind != PlanKind::Unchanged) {
        return Ok(wait);
    } else if set_plan.plan.kind == PlanKind::Replace {
        return delete::remove(cx, observed, live);
    } else if let Some(wait) = wait::wait_until_idle(cx, live) {
        return Ok(wait);
    }

    // If the image is to stay, a disk that Azure is making now is the last that its instance gets.
    let image = set_plan.goal.disk.image.as_ref();
    let is_being_replaced = |instance: &Instance| instance.is_busy() && instance.has_other_image_than(image);
    if moved_by_azure(live).is_some()
        && cx.progress.writes == 0
        && set_plan.moves_instances()
        && live.image().as_ref() == image
        && instances.iter().any(is_being_replaced)
    {
        return Ok(cx.wait("Azure to finish its earlier upgrade"));
    }

    let mut write = prepare(cx, &set_plan, goal, instances);
    write.earlier_upgrade = earlier_upgrade;
    // Any write makes Azure try again where its own work failed, or its upgrade stopped short.
    let restarts_upgrade = write.moved_by_azure.is_some() && cx.progress.writes == 0 && {
        let mut ledger = cx.set.ledger.clone();
        ledger.set_goal(write.goal.clone());
        instances.iter().any(|instance| ledger.need(instance) == Some(Need::Action(InstanceAction::Update)))
    };
    let is_changed = set_plan.plan.kind == PlanKind::Update || restarts_upgrade;
    let etag = live.etag().map(str::to_owned);
    let call = match (&set_plan.mode, &write.goal.disk.image) {
        (WriteMode::Spec { models, previous, adopts }, _) if is_changed || live.has_failed() || *adopts => {
            Write::Update(rollset_spec::update(&set_plan.plan, previous, &models.plain, live, owner), etag)
        }
        (WriteMode::Image { .. }, Some(image)) if is_changed => {
            Write::Update(rollset_spec::update_image(live, image), etag)
        }
        (WriteMode::Image { .. }, _)
            if write.moved_by_azure.is_some()
                && cx.progress.writes == 0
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
    Ok(wait::begin(cx, purpose(write), call))
}

fn is_behind_latest(goal: &ConfigFingerprint, instances: &[Instance]) -> bool {
    instances.iter().any(|instance| instance.has_other_version_than(goal.disk.version.as_deref()))
}

fn create(cx: &mut Context<'_>, set_plan: &SetPlan<'_>, goal: &Goal, owner: &str) -> Transition {
    let (WriteMode::Spec { models, .. }, Goal::Spec { model, .. }, false) =
        (&set_plan.mode, goal, cx.is_undoing || is_repair(cx))
    else {
        return Transition::Stop(Stop::Failed(
            "the scale set has been deleted, and only `apply` creates it again".to_owned(),
        ));
    };
    announce(cx, set_plan, goal);
    *cx.set = TargetRecord::default();
    let write = ModelWrite {
        model: Some(model.clone()),
        is_whole: true,
        goal: set_plan.goal.clone(),
        ..ModelWrite::default()
    };
    wait::begin(cx, Purpose::Create(write), Write::Create(models.plain.create_body(owner)))
}

/// Brings the ledger up to date, and gathers what must be remembered across the write.
fn prepare(cx: &mut Context<'_>, set_plan: &SetPlan<'_>, goal: &Goal, instances: &[Instance]) -> ModelWrite {
    let restore = set_plan.undo(cx.set, instances).filter(|_| !cx.is_undoing && !is_repair(cx));
    let undo = restore.map(|to| {
        let is_partial = matches!((&set_plan.mode, &to), (WriteMode::Spec { .. }, Restore::Image { .. }));
        Box::new(Undo { by: cx.request.run_id.clone(), to, is_partial, rollout: cx.rollout.clone() })
    });
    let (model, wanted) = match (&set_plan.mode, goal) {
        (WriteMode::Spec { models, previous, .. }, Goal::Spec { model, .. }) => {
            if previous.is_empty() {
                (cx.set.applied, cx.set.unconfirmed_writes, cx.set.undo) = (None, Vec::new(), None);
            }
            (Some(model.clone()), Some(Live::new(models.pinned.render())))
        }
        (WriteMode::Image { model: Some(_), .. }, _) => (Some(model_id(cx)), None),
        _ => (None, None),
    };
    cx.set.ledger.close(instances, cx.set.applied.is_some());
    cx.set.ledger.rename_os_profile(&set_plan.current.disk);
    if cx.progress.writes == 0 && set_plan.live.and_then(moved_by_azure).is_some() {
        cx.set.ledger.mark_earlier_upgrades(instances);
    }
    let moved_by_azure = wanted.as_ref().or(set_plan.live).and_then(moved_by_azure);
    // An instance born since our own lost write may have either model. Where Azure's flag will tell which, the
    // first listing stands.
    let is_unsettled = cx.set.ledger.is_unsettled();
    let flag_tells = moved_by_azure.is_none()
        && set_plan.live.is_some_and(|live| live.orchestration() == Orchestration::Uniform);
    let unlisted = (set_plan.concerns_instances() && !(is_unsettled && cx.progress.writes > 0 && flag_tells))
        .then(|| {
            set_plan.enter(&mut cx.set.ledger, instances, cx.rollout);
            if is_unsettled { ConfigFingerprint::default() } else { set_plan.current.clone() }
        });
    cx.progress.moved_by_azure = moved_by_azure.is_some();
    ModelWrite {
        model,
        is_whole: wanted.is_some(),
        goal: set_plan.goal.clone(),
        unlisted,
        undo,
        moved_by_azure,
        earlier_upgrade: None,
    }
}

/// A repair changes nothing that was wanted, so the way back stays that of the last real change.
fn is_repair(cx: &Context<'_>) -> bool {
    matches!(cx.request.job, Job::Repair { .. })
}

fn moved_by_azure(set: &Live) -> Option<Orchestration> {
    (set.upgrade_mode() != UpgradeMode::Manual).then(|| set.orchestration())
}

/// A run that undoes its own change has two models.
pub(crate) fn model_id(cx: &Context<'_>) -> RunId {
    if cx.is_undoing { cx.request.run_id.undone() } else { cx.request.run_id.clone() }
}

/// Pins the model and reports the plan, the first time. A later plan shows only what is left to do.
fn announce(cx: &mut Context<'_>, set_plan: &SetPlan<'_>, goal: &Goal) {
    let pinned = match (&set_plan.mode, goal) {
        (WriteMode::Spec { models, .. }, Goal::Spec { is_stored: false, .. }) => Some(&models.pinned),
        (WriteMode::Image { model, .. }, _) => model.as_ref().filter(|_| !cx.progress.is_planned),
        (WriteMode::Spec { .. }, _) => None,
    };
    let item = pinned.map(|model| items::model(&model_id(cx), model));
    if std::mem::replace(&mut cx.progress.is_planned, true) {
        return;
    }
    cx.history.items.extend(item);
    cx.progress.version.clone_from(&set_plan.goal.disk.version);
    cx.record.changes.clone_from(&set_plan.plan.changes);
    for note in &set_plan.plan.notes {
        cx.record.warn(note.clone());
    }
    let summary = match set_plan.plan.kind {
        PlanKind::Create => "create the scale set".to_owned(),
        PlanKind::Replace => "delete the scale set and create it again".to_owned(),
        PlanKind::Update => format!("update the model (disruption: {})", set_plan.plan.disruption()),
        PlanKind::Unchanged => "the model is as wanted".to_owned(),
    };
    let adopts = matches!(set_plan.mode, WriteMode::Spec { adopts: true, .. });
    cx.tell(Event::Planned, if adopts { format!("adopt the scale set; {summary}") } else { summary });
}
