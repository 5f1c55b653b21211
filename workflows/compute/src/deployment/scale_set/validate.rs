//! Refusing what a request has no consent for, once the plan shows what it would cost.
//!
//! This is the last of three validations. `rollset_spec::read` checks a request by itself, and the allow-lists
//! check it when it arrives.

use rollset_spec::{
    Change, Disruption, HealthRule, HealthSource, Live, Plan, PlanKind, Reimage, Rollout, RolloutMode,
    UpgradeMode,
};

use super::account::Fate;
use super::kept::Kept;
use super::plan::{RollScope, SetPlan, WriteMode};
use crate::deployment::health_signal::{Probes, wants_probes, without_signal};
use crate::deployment::quorum::refusal_below_quorum;
use crate::deployment::rollback::{lacks_evidence, never_rolled, version_unknown};
use crate::deployment::{ModelWriter, NOTHING_TO_ROLL_BACK, Need, Observations, Read, Terms};
use crate::ports::{Instance, InstanceAction, unknown_instances};
use crate::rollout::time_before_repair;
use crate::run::ActionKind;

/// Adds the plan's refusals, and its notes on what the rules will make of it.
pub(super) fn validate(planned: &mut SetPlan<'_>, terms: Terms<'_>, needs_evidence: bool) {
    planned.plan.refusals.extend(terms.rollout.refusal_of_budget().map(str::to_owned));
    let (Some(live), Some(after)) = (planned.live, planned.set_after_write()) else { return };
    let mut refusals = too_disruptive(&planned.plan, terms.rollout);
    // A rollback has the consent of the change that it undoes, if there is one.
    let has_consent =
        if terms.is_undoing { terms.set.last_change.is_some() } else { terms.job.allows_managed() };
    refusals.extend(managed_elsewhere(live).filter(|_| !has_consent));
    if !terms.is_planned {
        refusals.extend(unknown_instances(terms.rollout, &planned.instances.iter()));
    }
    let fates = planned.fates(terms);
    refusals.extend(check_quorum(planned, &fates, terms).filter(|_| !terms.is_undoing));
    if planned.plan.kind == PlanKind::Replace {
        return planned.plan.refusals.extend(refusals);
    }
    refusals.extend(planned.kept().into_iter().flat_map(|kept| kept.refusals(terms.rollout)));
    let touches_instances = fates.iter().any(|fate| matches!(fate, Fate::Touched(_)));
    if touches_instances && !terms.rollout.allow_data_loss {
        refusals.extend(lost_in_a_write(terms, live, &after));
    }
    if terms.is_undoing {
        refusals.extend(check_destination(planned, live, terms, needs_evidence));
    } else {
        let has_canary = touches_instances || planned.held_growth(terms).is_some();
        let is_roll = matches!(planned.mode, WriteMode::Image { scope: RollScope::Stale, .. });
        if has_canary || is_roll {
            refusals.extend(terms.rollout.refusals_in(after.upgrade_mode()));
        }
        if has_canary {
            refusals.extend(check_health_signal(planned, &after, terms.rollout));
            planned.plan.notes.extend(note_on_repairs(planned, live, &after, terms.rollout));
        }
        if has_canary && after.upgrade_mode() == UpgradeMode::Automatic {
            planned.plan.notes.push(
                "in Automatic mode Azure moves the instances, and they may all go down together".to_owned(),
            );
        }
    }
    planned.plan.refusals.extend(refusals);
}

/// Azure deletes instances as the model is written, so only a refusal can keep that from breaking a quorum.
fn check_quorum(planned: &SetPlan<'_>, fates: &[Fate], terms: Terms<'_>) -> Option<String> {
    let rules = terms.rollout;
    if rules.min_serving == 0 {
        return None;
    }
    let serves = |instance: &Instance| instance.judged_by(rules.health).is_serving();
    let (total, deleted) = (planned.instances.len(), planned.kept().map_or(0, Kept::deleted_instances));
    let serving = planned.instances.iter().filter(|instance| serves(instance)).count();
    let touched: Vec<_> =
        planned.instances.iter().zip(fates).filter(|(_, fate)| matches!(fate, Fate::Touched(_))).collect();
    // A fix must be able to reach the instances that are down, even if it can go no further.
    let takes_one_down = !touched.is_empty() && touched.iter().all(|(instance, _)| serves(instance));
    let left = match planned.plan.kind {
        PlanKind::Replace if serving > 0 => 0,
        _ if deleted > 0 => serving.saturating_sub(deleted + usize::from(takes_one_down)),
        // Extra instances stand in for the one that is down, and the quorum must outlast them.
        _ if takes_one_down => {
            let held = terms.set.extra_instances();
            total.saturating_sub(held + usize::from(held + planned.extra_instances(fates, terms) == 0))
        }
        _ => return None,
    };
    refusal_below_quorum(rules, left)
}

/// A refusal for each data disk, pool or key that the instances have, and that an update would take from them.
fn lost_in_a_write(terms: Terms<'_>, live: &Live, after: &Live) -> Vec<String> {
    let in_model = [live.data_disks(), after.data_disks()].concat();
    let luns = terms.set.lost_data_disks.iter().filter(|lun| !in_model.contains(lun));
    let attachments = terms.set.lost_attachments.missing_from(live).missing_from(after);
    let refusal = |what| {
        format!(
            "{what} went from the model in an earlier write, and an update would remove it from each instance; put it \
             back in the model, or set rollout.allow_data_loss: true"
        )
    };
    luns.map(|lun| format!("the data disk at LUN {lun}"))
        .chain(attachments.names().cloned())
        .map(refusal)
        .collect()
}

/// Says that automatic repairs shorten `health_timeout`, if they do.
fn note_on_repairs(planned: &SetPlan<'_>, live: &Live, after: &Live, rules: &Rollout) -> Option<String> {
    let is_edited = planned.plan.changes.iter().any(|it| it.field.starts_with("automatic_instance_repair"));
    let grace = if is_edited { after } else { live }.repair_grace_period().filter(|_| planned.is_manual())?;
    let limit = Some(time_before_repair(grace)).filter(|limit| *limit < rules.health_timeout)?;
    let [grace, limit] = [grace, limit].map(humantime::format_duration);
    let loss =
        if live.data_disks().is_empty() { "" } else { ", and one that they replace loses its data disks" };
    Some(format!(
        "automatic repairs take an unhealthy instance after {grace}{loss}, so each has {limit} to turn healthy; for \
         longer, raise their grace period"
    ))
}

impl SetPlan<'_> {
    /// Finds the load balancers that are to report the instances' health, if any are.
    pub(super) fn find_probes(&self, terms: Terms<'_>, observed: &Observations) -> Result<Probes, Read> {
        let Some(after) = self.set_after_write() else { return Ok(Probes::default()) };
        // An instance's report may be a load balancer's, from the last run.
        let trusts_reports = observed.backends.is_none();
        if !wants_probes(terms.rollout, own_source(self, &after, trusts_reports) != HealthSource::None) {
            return Ok(Probes::default());
        }
        // The pools that others have added stay, and a spec need not list them.
        let keeps_pools = !self.plan.changes.iter().any(|it| it.field.contains("backend_address_pool"));
        let present = self.live.filter(|_| keeps_pools).map(Live::backend_pools).unwrap_or_default();
        observed.probes(after.backend_pools().into_iter().chain(present))
    }
}

/// Refuses a change whose instances nothing could vouch for, or notes that a person will have to.
fn check_health_signal(planned: &mut SetPlan<'_>, after: &Live, rules: &Rollout) -> Option<String> {
    let has_source = match (rules.health, own_source(planned, after, true)) {
        _ if !planned.probes.found.is_empty() => true,
        (HealthRule::Auto, source) => source != HealthSource::None,
        (rule, source) => rule == HealthRule::Extension && source == HealthSource::Extension,
    };
    if has_source {
        return None;
    }
    without_signal(rules, planned.is_manual()).map(|note| planned.plan.notes.extend(note)).err()
}

/// How the instances will report their own health. Where only their reports show that they do, it counts as a probe.
fn own_source(planned: &SetPlan<'_>, after: &Live, trusts_reports: bool) -> HealthSource {
    let reports = |instance: &Instance| instance.health.is_some();
    // A spec need not list an extension that a policy adds.
    let keeps_extension =
        !planned.plan.changes.iter().any(|it| it.field.starts_with("extension") && it.new.is_none());
    let has_extension = |set: &Live| set.health_source() == HealthSource::Extension;
    let has_extension = has_extension(after) || (keeps_extension && planned.live.is_some_and(has_extension));
    let keeps_probe =
        !planned.plan.changes.iter().any(|it| it.field == "health_probe_id" && it.new.is_none());
    let has_probe = |set: &Live| set.health_source() == HealthSource::Probe;
    let has_signal = has_probe(after)
        || (keeps_probe && planned.live.is_some_and(has_probe))
        || (keeps_probe && keeps_extension && trusts_reports && planned.instances.iter().any(reports));
    match (has_extension, has_signal) {
        (true, _) => HealthSource::Extension,
        (false, true) => HealthSource::Probe,
        (false, false) => HealthSource::None,
    }
}

/// Refuses a rollback whose destination would be a guess.
fn check_destination(
    planned: &mut SetPlan<'_>,
    live: &Live,
    terms: Terms<'_>,
    needs_evidence: bool,
) -> Option<String> {
    let (set, image) = (terms.set, live.image());
    if terms.is_planned || terms.job.named_destination().is_some() {
        return None;
    }
    let is_known = |image: &_| {
        set.known_good.has_seen(image)
            || [set.image(), planned.goal.disk.image.as_ref()].contains(&Some(image))
    };
    let is_format_1 = set.last_change.as_ref().is_some_and(|change| change.model.is_none());
    let is_unpinned = planned.goal.disk.image.as_ref().is_some_and(|image| !image.is_pinned());
    let reimages = || planned.fates(terms).contains(&Fate::Touched(InstanceAction::Reimage));
    if let Some(image) =
        image.as_ref().filter(|image| !(is_known(*image) || is_format_1 && set.ledger.is_unsettled()))
    {
        return Some(never_rolled(image));
    } else if is_unpinned && planned.goal.disk.version.is_none() && reimages() {
        return Some(version_unknown());
    } else if needs_evidence {
        let goal = &planned.goal.disk;
        let serving = planned.instances.iter().filter(|instance| instance.is_serving());
        let (with_it, others): (Vec<_>, Vec<_>) = serving
            .partition(|it| set.ledger.has_disk(it, goal) && !it.has_other_image_than(goal.image.as_ref()));
        let is_unreached = |it: &&&Instance| {
            let lacks_change =
                !set.ledger.is_unsettled() && matches!(set.ledger.need(it), Some(Need::Action(_)));
            lacks_change || it.has_other_image_than(image.as_ref())
        };
        return lacks_evidence(
            planned.destination.as_deref()?,
            with_it.len(),
            others.iter().filter(is_unreached).count(),
        );
    }
    let is_theirs = set.last_change.as_ref().is_some_and(|change| change.write == ModelWriter::Others);
    if is_theirs && planned.moves_instances() {
        let note = "rollset did not write the image that it is taking out, so the tool that manages the set will see a \
            difference; change the image there too";
        planned.plan.notes.push(note.to_owned());
    }
    None
}

pub(crate) fn managed_elsewhere(live: &Live) -> Option<String> {
    Some(format!(
        "{} manages this scale set, and a change behind its back can break it; change it there, or set \
         allow_managed: true (`--allow-managed`)",
        live.managed_by()?
    ))
}

/// A refusal for each change that would disrupt more than the rules allow.
fn too_disruptive(plan: &Plan, rules: &Rollout) -> Vec<String> {
    let limit = rules.max_disruption;
    let always_reimages = rules.reimage == Reimage::Always && rules.mode == RolloutMode::Rolling;
    let mut refusals = Vec::new();
    for Change { field, disruption, .. } in &plan.changes {
        let is_escalated = always_reimages && *disruption == Disruption::Update;
        let cost = if is_escalated { Disruption::Reimage } else { *disruption };
        if cost <= limit {
            continue;
        }
        refusals.push(if cost == Disruption::Replace {
            format!(
                "{field} cannot change in place; to delete the set and create it again, \
                 set rollout.max_disruption: replace"
            )
        } else {
            format!(
                "changing {field} needs {cost}, and rollout.max_disruption is {limit}; \
                 raise it, or leave the field as it was"
            )
        });
    }
    if rules.reimage == Reimage::Never
        && plan.disruption() == Disruption::Reimage
        && !plan.reimages_for_image_only()
    {
        let fields = plan.changes.iter().filter(|change| change.disruption == Disruption::Reimage);
        let fields = fields.map(|change| change.field.as_str()).collect::<Vec<_>>().join(" and ");
        refusals
            .push(format!("only a reimage delivers {fields}, and rollout.reimage is never; use when_needed"));
    }
    refusals
}

/// Why this store may not delete the set, release it, or roll it back with nothing to restore.
pub(super) fn validate_removal(action: ActionKind, live: &Live, owner: &str) -> Option<String> {
    match (action, live.owner()) {
        (ActionKind::Rollback, _) => Some(NOTHING_TO_ROLL_BACK.to_owned()),
        (_, Some(tag)) if tag == owner => None,
        (ActionKind::Release, None) => None,
        (ActionKind::Release, Some(_)) => {
            Some("the scale set belongs to another rollset store; release it there".to_owned())
        }
        _ => Some(not_ours(live)),
    }
}

pub(super) fn not_ours(live: &Live) -> String {
    let whose =
        if live.owner().is_some() { "belongs to another rollset store" } else { "was not made by rollset" };
    format!(
        "the scale set exists and {whose}; to take it over, apply its spec with `adopt: true` \
         (`rollset export` prints one)"
    )
}
