//! About how long a run would take. The durations are the medians of recorded traffic, with a poll's delay for each.

use std::time::Duration;

use rollset_spec::{CheckKind, Disruption, Rollout, SizedStage, When};

use super::impact::InstanceImpact;
use super::quorum::{most_at_once, surge_size};
use crate::checks::{time_to_compare, warm_up};
use crate::run::{InstanceCounts, RunStatus};

const UPDATE: Duration = Duration::from_secs(35);
const REIMAGE: Duration = Duration::from_secs(90);
/// Deleting a VM, and creating it again.
const REPLACE: Duration = Duration::from_mins(4);
/// From the end of Azure's work to the first healthy report, for an application that starts at once.
const RECOVERY: Duration = Duration::from_secs(30);
/// Creating the extra instances, and deleting them.
const SURGE: Duration = Duration::from_mins(4);
/// Starting a script, and deleting its command.
const COMMAND: Duration = Duration::from_mins(1);

/// `running` is the number of instances that stages and the budget are shares of.
pub(super) fn likely_time(rules: &Rollout, impact: InstanceImpact, running: usize) -> Duration {
    time_after(0, rules, impact, running)
}

/// The same for the rest of a run, if it has instances left to roll.
pub(super) fn time_left(rules: &Rollout, run: &RunStatus) -> Option<Duration> {
    let InstanceCounts { total, updated, in_progress, pending, extra, .. } = run.instances;
    let all = updated + in_progress + pending;
    let extra = if extra > 0 { extra } else { surge_size(rules, total, all - updated) };
    let none = InstanceImpact { extra, ..InstanceImpact::default() };
    let impact = match run.changes.iter().map(|change| change.disruption).max() {
        Some(Disruption::Replace) => InstanceImpact { replace: all, ..none },
        Some(Disruption::Update) => InstanceImpact { update: all, ..none },
        _ => InstanceImpact { reimage: all, ..none },
    };
    (all > updated).then(|| time_after(updated, rules, impact, total))
}

/// The time that is left once `passed` of the instances have.
fn time_after(passed: usize, rules: &Rollout, impact: InstanceImpact, running: usize) -> Duration {
    let work = match impact {
        InstanceImpact { replace: 1.., .. } => REPLACE,
        InstanceImpact { reimage: 1.., .. } => UPDATE + REIMAGE,
        _ => UPDATE,
    };
    let checks_at = |when: When| -> Duration {
        let checks = rules.checks.iter().filter(|check| check.when == when && check.has_own_verdict());
        let time = checks.map(|check| {
            let asking = if matches!(check.kind, CheckKind::Command(_)) { COMMAND } else { Duration::ZERO };
            let is_before = matches!(when, When::BeforeRun | When::BeforeInstance);
            if is_before { asking } else { warm_up(check).saturating_add(asking) }
        });
        time.fold(
            Duration::ZERO,
            if when.is_for_each_instance() { Duration::saturating_add } else { Duration::max },
        )
    };
    let each = [RECOVERY, checks_at(When::BeforeInstance), checks_at(When::AfterInstance)].into_iter();
    let each = each.fold(work, Duration::saturating_add);
    let (total, at_once) = (impact.touched(), most_at_once(rules, running, 0, impact.extra).max(1));

    let rest = SizedStage { limit: None, bake: Duration::ZERO, approval: false };
    let (mut done, mut time) = (passed, checks_at(When::BeforeRun).saturating_add(checks_at(When::AfterRun)));
    time = time.saturating_add(if impact.extra > 0 { SURGE } else { Duration::ZERO });
    for SizedStage { limit, bake, .. } in rules.stages_for(running).into_iter().chain([rest]) {
        let count = limit.unwrap_or(total).min(total).saturating_sub(done);
        if count == 0 && passed > 0 && done == passed {
            continue;
        }
        done += count;
        let compared = rules.checks.iter().map(|check| time_to_compare(check, bake, total - done));
        let judged = if count > 0 {
            compared.fold(checks_at(When::AfterStage).max(checks_at(When::Always)), Duration::max)
        } else {
            Duration::ZERO
        };
        let rolling = each.saturating_mul(u32::try_from(count.div_ceil(at_once)).unwrap_or(u32::MAX));
        time = time.saturating_add(rolling).saturating_add(if done > 0 {
            bake.max(judged)
        } else {
            Duration::ZERO
        });
    }
    Duration::from_secs(time.as_secs().div_ceil(60).saturating_mul(60))
}
