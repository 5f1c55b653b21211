//! The planning phase of a change: decides what to write to the set's model, and enters its cost in the ledger.

use rollset_spec::{ExpectedModel, Live, Orchestration, PlanKind, UpgradeMode};

use super::account::Fate;
use super::azure_upgrade::latest_upgrade;
use super::kept::Kept;
use super::model_write::ModelWrite;
use super::plan::{SetPlan, WriteMode, profile_at};
use super::wait::{Purpose, REPAIRS_ARE_OFF, SetResult, Writing, proceed, wait_until_idle};
use super::{create, delete, surge};
use crate::deployment::{
    ConfigFingerprint, Context, Goal, KnownModel, LastChange, Need, Observations, Transition, follow_image,
};
use crate::ports::{Instance, InstanceAction, Write, exact_image};
use crate::run::{Stop, Waiting};

pub(crate) fn plan_and_write(cx: &mut Context<'_>, observed: &Observations, goal: &Goal) -> SetResult {
    if let Some(stop) = follow_image::reason_to_stop(cx, observed)? {
        return Ok(Transition::Stop(stop));
    }
    let planned = SetPlan::new(goal, cx.terms(), observed)?;
    if is_unconfirmed_write_disproved(cx, &planned) {
        cx.set.unconfirmed_writes.clear();
        return plan_and_write(cx, observed, goal);
    }
    // What serves decides what is refused, and what is known to be good.
    if !cx.is_halting
        && let Some(wait) = cx.wait_for_backends(&planned.probes, observed)
    {
        return Ok(wait);
    }
    let plan = &planned.plan;
    if !plan.refusals.is_empty() {
        if !cx.is_halting {
            cx.record.changes.clone_from(&plan.changes);
        }
        return Ok(Transition::Stop(Stop::Failed(plan.refusals.join("; "))));
    } else if let Some(stop) = cx.stop_if_rolled_back(&planned.model) {
        return Ok(Transition::Stop(stop));
    }
    follow_image::ensure_indexed(cx, observed, planned.goal.disk.image.as_ref())?;
    let (owner, disk) = (observed.owner()?, &planned.goal.disk);
    cx.note_images(
        planned.instances,
        disk.image.as_ref().map(|image| exact_image(image, disk.version.as_deref())),
    );
    let Some(live) = planned.live else { return Ok(create::create(cx, &planned, goal, owner)) };
    if live.repair_grace_period().is_some() {
        cx.record.warnings.retain(|warning| warning != REPAIRS_ARE_OFF);
    }
    let earlier_upgrade = latest_upgrade(observed, live)?.and_then(|upgrade| upgrade.started_at);
    let instances = planned.instances;

    planned.report(cx, goal);
    let only_grows = plan.changes.len() == 1 && planned.kept().and_then(Kept::growth).is_some();
    if plan.kind != PlanKind::Unchanged
        && !only_grows
        && let Some(wait) = cx.wait_for_window()
    {
        return Ok(wait);
    } else if plan.kind != PlanKind::Replace && !cx.is_halting && planned.must_delete_extras_first(cx.terms())
    {
        return Ok(surge::remove(cx, observed)?.widen());
    } else if is_about_to_change(cx, &planned)
        && let Some(wait) = cx.check_before_write(instances)?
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
        && instances.iter().any(|instance| {
            instance.is_busy() && instance.image.is_some() && instance.image.as_ref() != image
        })
    {
        return Ok(cx.wait(Waiting::EarlierUpgrade));
    }

    let is_unfinished = live.has_failed() || (cx.set.ledger.expects_growth() && planned.lacks_instances());
    let write = ModelWrite { earlier_upgrade, ..prepare(cx, &planned) };
    let Some(call) = choose_call(cx, &planned, &write, live, owner, is_unfinished) else {
        write.mark_sent(cx, cx.now..cx.now);
        return Ok(proceed(cx, &write, live));
    };
    if write.moved_by_azure.is_some()
        && !only_grows
        && let Some(wait) = cx.wait_for_window()
    {
        cx.set.ledger.withdraw();
        return Ok(wait);
    }
    let Write::Update(update, etag) = &call else {
        return Ok(Writing::begin(cx, Purpose::UpgradeOs(write), call));
    };
    let has_turned_repairs_off = cx.record.warnings.iter().any(|warning| warning == REPAIRS_ARE_OFF);
    let back_on = update.repairs_on_first(live).filter(|_| has_turned_repairs_off);
    if let Some(first) = update.repairs_off_first(live).or(back_on) {
        cx.set.ledger.withdraw();
        return Ok(Writing::begin(cx, Purpose::SwitchRepairs, Write::Update(first, etag.clone())));
    }
    let expected = Some(Box::new(ExpectedModel::new(live, update)));
    Ok(Writing::begin(cx, Purpose::Update(ModelWrite { expected, ..write }), call))
}

/// Whether the run has checks to ask, and has yet to write a change that concerns the instances.
fn is_about_to_change(cx: &Context<'_>, planned: &SetPlan<'_>) -> bool {
    let touches_any = || planned.fates(cx.terms()).iter().any(|fate| matches!(fate, Fate::Touched(_)));
    !cx.rollout.checks.is_empty()
        && cx.progress.writes == 0
        && (planned.plan.kind == PlanKind::Replace || planned.moves_instances() || touches_any())
}

/// Whether an instance shows that the one write of a whole model that is in doubt never landed. After this run's own
/// write, nothing could show it any more.
fn is_unconfirmed_write_disproved(cx: &Context<'_>, planned: &SetPlan<'_>) -> bool {
    let ledger = &cx.set.ledger;
    matches!(planned.mode, WriteMode::Image { unconfirmed_cost: Some(_), .. })
        && cx.set.unconfirmed_writes.len() == 1
        && !ledger.has_guessed_os_profiles()
        && ledger.proven_model(planned.instances).is_some()
}

/// `None` if the model is as wanted, and Azure needs no prompting. `is_unfinished` says that an earlier write has
/// not done all its work.
fn choose_call(
    cx: &Context<'_>,
    planned: &SetPlan<'_>,
    write: &ModelWrite,
    live: &Live,
    owner: &str,
    is_unfinished: bool,
) -> Option<Write> {
    let instances = planned.instances;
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
        (WriteMode::Spec { models, previous, kept, adopts, .. }, _)
            if is_changed || is_unfinished || *adopts =>
        {
            let wanted = kept.wanted(&models.plain, write.held_capacity.is_none());
            rollset_spec::update(&planned.plan, &kept.previous(previous), &wanted, live, owner)
        }
        (WriteMode::Image { .. }, Some(image)) if is_changed => rollset_spec::update_image(live, image),
        (WriteMode::Image { .. }, _) if may_prompt_azure && is_behind_latest => {
            return Some(Write::StartOsUpgrade);
        }
        _ => return None,
    };
    Some(Write::Update(update, live.etag().map(str::to_owned)))
}

/// Notes what works as the run finds the set, and returns the run's change if it tries something else.
fn note_change(cx: &mut Context<'_>, planned: &SetPlan<'_>, model: &KnownModel) -> Option<LastChange> {
    // A run's later plans see the work of its first, which says nothing of what worked before.
    if !cx.terms().is_new_change() || cx.own_change().is_some() {
        return None;
    }
    cx.set.known_good = planned.known_good(cx.terms());
    let is_whole = matches!(planned.mode, WriteMode::Spec { .. });
    let change = || {
        LastChange::new(
            &cx.request.run_id,
            model.clone(),
            cx.rollout,
            cx.set,
            is_whole,
            planned.moves_instances(),
        )
    };
    // An image that works says nothing for a configuration that the run itself brings.
    let is_image_alone_known = cx.set.known_good.iter().next().is_some_and(|it| it.configuration.is_none());
    let reconfigures =
        planned.applied.as_ref().is_some_and(|applied| applied.configuration != model.configuration);
    (cx.set.known_good.is_trial(model) || (is_image_alone_known && is_whole && reconfigures)).then(change)
}

/// Brings the ledger up to date, and gathers what must be remembered across the write.
fn prepare(cx: &mut Context<'_>, planned: &SetPlan<'_>) -> ModelWrite {
    let (instances, is_whole) = (planned.instances, matches!(planned.mode, WriteMode::Spec { .. }));
    if matches!(planned.mode, WriteMode::Spec { previous: [], .. }) {
        cx.set.forget_models();
    }
    let model = planned.model_id(cx);
    let stored_as = model.clone().or(planned.applied.as_ref().and_then(|applied| applied.stored_as.clone()));
    let known = KnownModel { stored_as, ..planned.model.clone() };
    let (change, held_capacity) = (note_change(cx, planned, &known), planned.held_growth(cx.terms()));
    if !planned.is_manual() && cx.progress.writes == 0 {
        let is_sick = |it: &&Instance| {
            cx.set.known_good.is_sick(&cx.set.ledger.sighting(it)) && !cx.progress.passed.contains(&it.vm_id)
        };
        cx.progress.sick = instances.iter().filter(is_sick).map(|instance| instance.vm_id.clone()).collect();
    }

    let mut ledger = std::mem::take(&mut cx.set.ledger);
    let grows = held_capacity.is_none() && planned.kept().and_then(Kept::growth).is_some();
    if grows || (planned.lacks_instances() && !cx.is_halting) {
        ledger.expect_growth(instances);
    }
    ledger.close(instances, cx.set.applied.is_some());
    ledger.rename(&planned.current, cx.set.applied.is_some());
    if cx.progress.writes == 0 && planned.live.and_then(moved_by_azure).is_some() {
        ledger.mark_earlier_upgrades(instances);
    }
    let moved_by_azure = planned.set_after_write().as_ref().and_then(moved_by_azure);
    cx.progress.moved_by_azure = moved_by_azure.is_some();

    // An instance that was created since our own lost write may have either model. Where `latestModelApplied` will
    // tell which, the entries that were made before that write stand.
    let is_unsettled = ledger.is_unsettled();
    let flag_will_tell = moved_by_azure.is_none()
        && planned.live.is_some_and(|live| live.orchestration() == Orchestration::Uniform);
    let keeps_entries = is_unsettled && cx.progress.writes > 0 && flag_will_tell;
    let mut unlisted = None;
    if planned.concerns_instances() && !keeps_entries {
        planned.enter(&mut ledger, cx.terms());
        unlisted = Some(if is_unsettled { ConfigFingerprint::default() } else { planned.current.clone() });
    } else if cx.is_undoing && !keeps_entries {
        // A rollback names a version of `latest`, which an instance that was only updated still has.
        ledger.record_versions(instances);
    }
    cx.set.ledger = ledger;
    ModelWrite {
        model,
        is_whole,
        goal: planned.goal.clone(),
        unpinned_goal: planned.unpinned_goal(cx.is_undoing),
        known: Some(Box::new(known)),
        unlisted,
        change: change.map(Box::new),
        held_capacity,
        moved_by_azure,
        earlier_upgrade: None,
        has_no_older_vm: planned.live.and_then(profile_at).is_some()
            && !instances.iter().any(|vm| planned.predates_profile(vm)),
        expected: None,
    }
}

/// If Azure moves the set's instances: how to list them.
fn moved_by_azure(set: &Live) -> Option<Orchestration> {
    if set.upgrade_mode() == UpgradeMode::Manual { None } else { Some(set.orchestration()) }
}
