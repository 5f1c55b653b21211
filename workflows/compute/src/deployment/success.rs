//! The last word on a run that has nothing left to do, for sets and groups alike.

use std::collections::BTreeSet;

use rollset_spec::{Check, HealthRule, RolloutMode};

use super::context::Context;
use super::last_change::ModelWriter;
use super::record::Watched;
use crate::checks::checks_in_force;
use crate::ports::{Instance, VmId};
use crate::run::{Job, Stop};

/// What a run's final listing shows.
pub(crate) struct FinalListing<'a> {
    pub instances: Vec<&'a Instance>,
    /// Those of them that have the run's goal.
    pub with_goal: Vec<&'a Instance>,
    /// The instances that the run has seen turn healthy.
    pub passed: BTreeSet<VmId>,
    /// Whether the run has changed any instance.
    pub has_changed: bool,
}

/// Ends the run, and records that its model works if an instance shows that it does.
pub(crate) fn conclude(cx: &mut Context<'_>, mut listing: FinalListing<'_>) -> Stop {
    let running: Vec<_> = listing.instances.iter().filter(|it| !it.is_stopped() && !it.is_busy()).collect();
    let serving = running.iter().filter(|instance| instance.is_serving()).count();
    let (down, census) =
        (running.len() - serving, format!("{serving} of {} running instances", running.len()));
    if down > 0 && (serving == 0 || down > cx.rollout.max_unavailable.of(running.len())) {
        let is_roll = matches!(cx.request.job, Job::Roll { .. } | Job::Follow { .. }) && !cx.is_undoing;
        if is_roll && !listing.has_changed && cx.rollout.mode == RolloutMode::Rolling {
            return Stop::Halted(format!(
                "there is nothing to roll, and yet {census} serve. Mend them and `resume`, or roll another image."
            ));
        }
        cx.record.warn(format!("only {census} serve"));
    }
    if running.is_empty() && cx.own_change().is_some() {
        cx.record.warn("no instance is running, so nothing was tried".to_owned());
    }
    let is_blind =
        cx.rollout.health != HealthRule::Running && running.iter().all(|instance| instance.health.is_none());
    if is_blind
        && !checks_in_force(cx.rollout, &cx.record.checks).iter().any(Check::judges_change)
        && !listing.passed.is_empty()
        && !cx.progress.approved
    {
        cx.record.warn("nothing reports the instances' health, so they have passed as running".to_owned());
    }

    if let Some(change) = cx.set.last_change.as_mut().filter(|change| change.write == ModelWriter::Reverted) {
        change.write = ModelWriter::Undone;
    }
    // What only the named instances have is still on trial, and the roll of the others must be able to go back.
    if cx.record.counts.has_left_some_out() {
        cx.set.on_trial.append(&mut listing.passed);
        return Stop::Succeeded;
    }
    cx.set.on_trial.clear();
    listing.with_goal.retain(|instance| instance.is_serving());
    if cx.is_undoing {
        cx.set.known_good.leave_newest();
    }
    cx.set.known_good.succeed(&cx.request.run_id, &listing.with_goal);
    if cx.request.is_of_campaign() && !cx.is_undoing {
        // A campaign that is applied again finds its first waves done, and its later ones depend on them all the same.
        if matches!(cx.request.job, Job::Roll { only_forward: true, .. }) && !listing.has_changed {
            listing.passed.extend(listing.with_goal.iter().map(|instance| instance.vm_id.clone()));
        }
        let run = if let Job::Verify { of, .. } = &cx.request.job { of } else { &cx.request.run_id };
        cx.set.watched = Some(Watched { run: run.clone(), instances: listing.passed });
    }
    Stop::Succeeded
}
