//! What a run would do to a scale set, worked out as the run itself would.

use rollset_spec::{Live, OnFailure, PlanKind, UpgradeMode};

use super::account::Fate;
use super::kept::Kept;
use super::plan::SetPlan;
use super::validate::validate_removal;
use crate::deployment::quorum::most_at_once;
use crate::deployment::{DryRun, Goal, InstanceImpact, NOWHERE_TO_GO, Observations, Read, Terms};
use crate::ports::InstanceAction;
use crate::run::{ActionKind, SetHealth};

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
    let (own, outsiders) = (planned.instances.len(), planned.outsiders.len());
    let mut impact = InstanceImpact { total: own + outsiders, delete: own, ..InstanceImpact::default() };
    if planned.plan.kind != PlanKind::Replace {
        let fates = planned.fates(terms);
        let count = |fate| fates.iter().filter(|other| **other == fate).count();
        impact.update = count(Fate::Touched(InstanceAction::Update));
        impact.reimage = count(Fate::Touched(InstanceAction::Reimage));
        impact.skip = count(Fate::Skipped) + outsiders;
        impact.delete = planned.kept().map_or(0, Kept::deleted_instances);
        impact.extra = planned.extra_instances(&fates, terms);
        impact.fewest_serving =
            fewest_serving(&planned, &fates, terms, impact.extra).saturating_sub(impact.delete);
    }
    let may_roll_back = impact.update + impact.reimage > 0 && terms.rollout.on_failure == OnFailure::Rollback;
    if may_roll_back && !planned.known_good(terms).has_way_back_from(&planned.model) {
        planned.plan.notes.push(NOWHERE_TO_GO.to_owned());
    }
    let adopts = planned.adopts();
    let running = planned.instances.iter().filter(|instance| !instance.is_stopped()).count();
    Ok(DryRun::change(terms, planned.plan, adopts, impact, running, planned.destination))
}

fn fewest_serving(planned: &SetPlan<'_>, fates: &[Fate], terms: Terms<'_>, extra: usize) -> usize {
    let rules = terms.rollout;
    let instances: Vec<_> =
        planned.instances.iter().map(|instance| instance.judged_by(rules.health)).collect();
    let SetHealth { serving, down, .. } = SetHealth::of(&instances, jiff::Timestamp::UNIX_EPOCH);
    let touched =
        instances.iter().zip(fates).filter(|(it, fate)| it.is_serving() && matches!(fate, Fate::Touched(_)));
    let (set, held) = (planned.set_after_write(), terms.set.extra_instances());
    let at_once = match set.as_ref().map(Live::upgrade_mode) {
        Some(UpgradeMode::Automatic) => serving,
        Some(UpgradeMode::Rolling) => {
            (instances.len() * set.as_ref().map_or(100, batch_percent)).div_ceil(100)
        }
        _ => most_at_once(rules, serving.saturating_sub(held), down, extra.max(held)),
    };
    let own = serving.saturating_sub(held);
    own.min((own + extra.max(held)).saturating_sub(at_once.min(touched.count())))
}

/// The share of the instances that Azure's rolling upgrade takes at once.
fn batch_percent(set: &Live) -> usize {
    let policy = &set.body()["properties"]["upgradePolicy"]["rollingUpgradePolicy"];
    policy["maxBatchInstancePercent"].as_u64().and_then(|percent| percent.try_into().ok()).unwrap_or(20)
}
