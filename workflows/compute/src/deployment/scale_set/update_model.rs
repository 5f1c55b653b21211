//! The planning phase of a change: decides what to write to the set's model, and enters its cost in the ledger.

use rollset_spec::{Live, Orchestration, PlanKind, UpgradeMode};

use super::azure_upgrade::latest_upgrade;
use super::plan::{SetPlan, WriteMode};
use super::wait::{ModelWrite, Purpose, SetResult, Writing, wait_until_idle};
use super::{create, delete};
use crate::deployment::{
    ConfigFingerprint, Context, Goal, Need, Observations, Restore, Transition, follow_image,
};
use crate::ports::{Instance, InstanceAction, Write};
use crate::run::{Stop, Waiting};

pub(crate) fn plan_and_write(cx: &mut Context<'_>, observed: &Observations, goal: &Goal) -> SetResult {
    if let Some(stop) = follow_image::reason_to_stop(cx, observed)? {
        return Ok(Transition::Stop(stop));
    }
    let planned = SetPlan::new(goal, cx.rollout, cx.set, observed)?;
    let plan = &planned.plan;
    if !plan.refusals.is_empty() {
        cx.record.changes.clone_from(&plan.changes);
        return Ok(Transition::Stop(Stop::Failed(plan.refusals.join("; "))));
    }
    follow_image::ensure_indexed(cx, observed, planned.goal.disk.image.as_ref())?;
    let owner = observed.owner()?;
    let Some(live) = planned.live else { return Ok(create::create(cx, &planned, goal, owner)) };
    let earlier_upgrade = latest_upgrade(observed, live)?.and_then(|upgrade| upgrade.started_at);
    let instances = observed.instances(live.orchestration())?;

    planned.report(cx, goal);
    if plan.kind != PlanKind::Unchanged
        && let Some(wait) = cx.wait_for_window()
    {
        return Ok(wait);
    } else if plan.kind == PlanKind::Replace {
        return delete::remove(cx, observed, live);
    } else if let Some(wait) = wait_until_idle(cx, live) {
        return Ok(wait);
    }

    // If the image is to stay, Azure will make no further disk for an instance whose disk it is replacing now. That
    // disk would lack our change, so the ledger must first see the replacement end.
    let image = planned.goal.disk.image.as_ref();
    if moved_by_azure(live).is_some()
        && cx.progress.writes == 0
        && planned.moves_instances()
        && live.image().as_ref() == image
        && instances.iter().any(|instance| instance.is_busy() && instance.has_other_image_than(image))
    {
        return Ok(cx.wait(Waiting::EarlierUpgrade));
    }

    let write = ModelWrite { earlier_upgrade, ..prepare(cx, &planned, goal, instances) };
    let Some(call) = choose_call(cx, &planned, &write, live, instances, owner) else {
        write.mark_sent(cx, cx.now..cx.now);
        return Ok(write.conclude(cx, live));
    };
    if write.moved_by_azure.is_some()
        && let Some(wait) = cx.wait_for_window()
    {
        cx.set.ledger.withdraw();
        return Ok(wait);
    }
    let purpose = if matches!(call, Write::StartOsUpgrade) { Purpose::UpgradeOs } else { Purpose::Update };
    Ok(Writing::begin(cx, purpose(write), call))
}

/// `None` if the model is as wanted, and Azure needs no prompting.
fn choose_call(
    cx: &Context<'_>,
    planned: &SetPlan<'_>,
    write: &ModelWrite,
    live: &Live,
    instances: &[Instance],
    owner: &str,
) -> Option<Write> {
    let may_prompt_azure = write.moved_by_azure.is_some() && cx.progress.writes == 0;
    // Any write makes Azure try again where its own work failed, or its upgrade stopped short.
    let restarts_upgrade = may_prompt_azure && {
        let mut ledger = cx.set.ledger.clone();
        ledger.set_goal(write.goal.clone());
        instances.iter().any(|instance| ledger.need(instance) == Some(Need::Action(InstanceAction::Update)))
    };
    let is_changed = planned.plan.kind == PlanKind::Update || restarts_upgrade;
    let version = write.goal.disk.version.as_deref();
    let is_behind_latest = instances.iter().any(|instance| instance.has_other_version_than(version));
    let update = match (&planned.mode, &write.goal.disk.image) {
        (WriteMode::Spec { models, previous, adopts }, _) if is_changed || live.has_failed() || *adopts => {
            rollset_spec::update(&planned.plan, previous, &models.plain, live, owner)
        }
        (WriteMode::Image { .. }, Some(image)) if is_changed => rollset_spec::update_image(live, image),
        (WriteMode::Image { .. }, _) if may_prompt_azure && is_behind_latest => {
            return Some(Write::StartOsUpgrade);
        }
        _ => return None,
    };
    Some(Write::Update(update, live.etag().map(str::to_owned)))
}

/// Brings the ledger up to date, and gathers what must be remembered across the write.
fn prepare(cx: &mut Context<'_>, planned: &SetPlan<'_>, goal: &Goal, instances: &[Instance]) -> ModelWrite {
    // A rollback and a repair change nothing that was wanted, so the way back stays that of the last real change.
    let mut undo = None;
    if cx.is_new_change()
        && let Some(to) = planned.way_back(cx.set, instances)
    {
        let is_partial = matches!((&planned.mode, &to), (WriteMode::Spec { .. }, Restore::Image { .. }));
        undo = Some(Box::new(cx.undo(to, is_partial)));
    }
    let (model, wanted) = match (&planned.mode, goal) {
        (WriteMode::Spec { models, previous, .. }, Goal::Spec { model, .. }) => {
            if previous.is_empty() {
                cx.set.forget_models();
            }
            (Some(model.clone()), Some(Live::new(models.pinned.render())))
        }
        (WriteMode::Image { model: Some(_), .. }, _) => (Some(cx.model_id()), None),
        _ => (None, None),
    };
    let ledger = &mut cx.set.ledger;
    ledger.close(instances, cx.set.applied.is_some());
    ledger.rename_os_profile(&planned.current.disk);
    if cx.progress.writes == 0 && planned.live.and_then(moved_by_azure).is_some() {
        ledger.mark_earlier_upgrades(instances);
    }
    let moved_by_azure = wanted.as_ref().or(planned.live).and_then(moved_by_azure);
    cx.progress.moved_by_azure = moved_by_azure.is_some();

    // An instance that was created since our own lost write may have either model. Where `latestModelApplied` will
    // tell which, the entries that were made before that write stand.
    let is_unsettled = ledger.is_unsettled();
    let flag_will_tell = moved_by_azure.is_none()
        && planned.live.is_some_and(|live| live.orchestration() == Orchestration::Uniform);
    let keeps_entries = is_unsettled && cx.progress.writes > 0 && flag_will_tell;
    let mut unlisted = None;
    if planned.concerns_instances() && !keeps_entries {
        planned.enter(ledger, instances, cx.rollout);
        unlisted = Some(if is_unsettled { ConfigFingerprint::default() } else { planned.current.clone() });
    }
    let (is_whole, goal) = (wanted.is_some(), planned.goal.clone());
    ModelWrite { model, is_whole, goal, unlisted, undo, moved_by_azure, earlier_upgrade: None }
}

/// If Azure moves the set's instances: how to list them.
fn moved_by_azure(set: &Live) -> Option<Orchestration> {
    if set.upgrade_mode() == UpgradeMode::Manual { None } else { Some(set.orchestration()) }
}
