//! What a run would do to a scale set, worked out as the run itself would.

use jiff::Timestamp;
use rollset_spec::{Live, OnFailure, PlanKind, Reimage, Rollout, UpgradeMode};

use super::account::Fate;
use super::kept::Kept;
use super::plan::SetPlan;
use super::validate::validate_removal;
use crate::deployment::quorum::{most_at_once, note_if_at_quorum};
use crate::deployment::{DryRun, Goal, InstanceImpact, NOWHERE_TO_GO, Observations, Read, Terms};
use crate::ports::{Instance, InstanceAction};
use crate::run::{ActionKind, Job, SetHealth};

pub(crate) fn preview_set(
    terms: Terms<'_>,
    goal: Option<&Goal>,
    observed: &Observations,
) -> Result<DryRun, Read> {
    let (id, action) = (terms.id, terms.job.kind());
    let Some(goal) = goal else {
        let Some(live) = observed.set()? else { return Ok(DryRun::other(id, action, false, None)) };
        let refusal = validate_removal(action, live, observed.owner()?);
        let details = terms.set.left_by_release().filter(|_| action == ActionKind::Release);
        return Ok(DryRun::other(id, action, live.owner().is_some(), refusal).with_details(details));
    };
    let mut planned = SetPlan::new(goal, terms, observed)?;
    let held = planned.held_extras(terms);
    let is_own = |instance: &Instance| !held.contains(&instance.vm_id);
    let own: Vec<_> = planned.instances.iter().filter(|instance| is_own(instance)).collect();
    let outsiders = planned.outsiders.len();
    let mut impact =
        InstanceImpact { total: own.len() + outsiders, delete: own.len(), ..InstanceImpact::default() };
    if planned.plan.kind != PlanKind::Replace {
        let fates = planned.fates(terms);
        let room = planned.autoscale_room(terms, observed)?.unwrap_or(usize::MAX);
        let extra = planned.extra_instances(&fates, terms).min(room);
        let fates: Vec<_> =
            planned.instances.iter().zip(fates).filter(|(instance, _)| is_own(instance)).collect();
        let count = |fate| fates.iter().filter(|(_, other)| *other == fate).count();
        impact.update = count(Fate::Touched(InstanceAction::Update));
        impact.reimage = count(Fate::Touched(InstanceAction::Reimage));
        impact.skip = count(Fate::Skipped) + outsiders;
        impact.delete = planned.kept().map_or(0, Kept::deleted_instances);
        impact.extra = extra.saturating_sub(held.len());
        let extra = extra.max(held.len());
        let judged = |(instance, _): &(&Instance, Fate)| instance.judged_by(terms.rollout.health);
        let health = SetHealth::of(&fates.iter().map(judged).collect::<Vec<_>>(), Timestamp::UNIX_EPOCH);
        let touched: Vec<_> =
            fates.iter().filter(|(_, fate)| matches!(fate, Fate::Touched(_))).map(judged).collect();
        impact.fewest_serving =
            fewest_serving(&planned, terms.rollout, health, extra, &touched).saturating_sub(impact.delete);
        if planned.is_manual() && planned.plan.refusals.is_empty() {
            let reimaged = fates.iter().filter(|(_, fate)| *fate == Fate::Touched(InstanceAction::Reimage));
            let note = note_on_unexplained(&planned, terms, reimaged.map(|(instance, _)| *instance));
            planned.plan.notes.extend(note);
            planned.plan.notes.extend(note_if_at_quorum(terms.rollout, health, extra, &touched));
        }
    }
    let may_roll_back = impact.touched() > 0 && terms.rollout.on_failure == OnFailure::Rollback;
    if may_roll_back && !planned.known_good(terms).has_way_back_from(&planned.model) {
        planned.plan.notes.push(NOWHERE_TO_GO.to_owned());
    }
    let adopts = planned.adopts();
    let running = own.iter().filter(|instance| !instance.is_stopped()).count();
    let is_manual = planned.is_manual();
    let plan = DryRun::change(terms, planned.plan, adopts, impact, running, planned.destination);
    Ok(if is_manual { plan } else { plan.moved_by_azure() })
}

/// What the plan of a `roll` says of another tool's instances that it reimages though they have the image.
fn note_on_unexplained<'a>(
    planned: &SetPlan<'_>,
    terms: Terms<'_>,
    reimaged: impl Iterator<Item = &'a Instance>,
) -> Option<String> {
    let disk = &planned.goal.disk;
    let is_presumed = matches!(terms.job, Job::Roll { .. })
        && terms.set.applied.is_none()
        && terms.rollout.reimage == Reimage::WhenNeeded;
    let has_image = |it: &&Instance| {
        it.is_serving() && it.image == disk.image && !it.has_other_version_than(disk.version.as_deref())
    };
    let count = reimaged.filter(has_image).count();
    (is_presumed && count > 0).then(|| {
        format!(
            "{count} of the instances already have the image, and are reimaged because they may lack new custom data, which \
             Azure does not show. To undo a roll, `rollback` spares them. If only the image has changed, so does `--reimage never`"
        )
    })
}

/// `health` is that of the set's own instances, and `extra` more serve beside them.
fn fewest_serving(
    planned: &SetPlan<'_>,
    rules: &Rollout,
    health: SetHealth,
    extra: usize,
    touched: &[Instance],
) -> usize {
    let SetHealth { serving, down, .. } = health;
    let set = planned.set_after_write();
    let at_once = match set.as_ref().map(Live::upgrade_mode) {
        Some(UpgradeMode::Automatic) => serving,
        Some(UpgradeMode::Rolling) => {
            (health.total() * set.as_ref().map_or(100, batch_percent)).div_ceil(100)
        }
        _ => most_at_once(rules, serving, down, extra),
    };
    let taken = at_once.min(touched.iter().filter(|instance| instance.is_serving()).count());
    serving.min((serving + extra).saturating_sub(taken))
}

/// The share of the instances that Azure's rolling upgrade takes at once.
fn batch_percent(set: &Live) -> usize {
    let policy = &set.body()["properties"]["upgradePolicy"]["rollingUpgradePolicy"];
    policy["maxBatchInstancePercent"].as_u64().and_then(|percent| percent.try_into().ok()).unwrap_or(20)
}
