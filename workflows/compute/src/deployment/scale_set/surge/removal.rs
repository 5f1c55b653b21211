//! Which of the extra instances may be deleted, and when: they leave by the quorum and their checks, like any other.

use jiff::Timestamp;
use rollset_spec::When;

use super::capacity_of;
use super::writes::{DELETING, Step, delete, forget_if_empty, halt};
use crate::checks::{Outcome, Subject};
use crate::deployment::{Context, InstanceListing, Observations, PhaseResult, Read, Transition};
use crate::ports::{Instance, Protection, name_instances};
use crate::run::{Activity, MAX_CALLS_IN_FLIGHT, SetHealth, Waiting};

/// Takes the next step towards a set with no extra instances.
pub(crate) fn remove(cx: &mut Context<'_>, observed: &Observations) -> PhaseResult {
    let Some(live) = observed.set()? else {
        cx.set.surge = None;
        return Ok(Transition::Checkpoint(Waiting::Azure));
    };
    let listing = observed.listing(live.orchestration())?;
    cx.note_health(listing);
    cx.forget_gone_extras(&listing.instances);
    let Some(surge) = &mut cx.set.surge else { return Ok(Transition::Checkpoint(Waiting::Azure)) };
    let since = *surge.leaving_since.get_or_insert(cx.now);
    let mut spare = surge.spare(&listing.instances, capacity_of(live).min(surge.filled(listing)));
    let unread = spare.iter().filter(|it| !listing.shows_protection(it, live.orchestration()));
    let reads: Vec<_> = unread.take(MAX_CALLS_IN_FLIGHT).map(|it| Read::Protection(it.id.clone())).collect();
    if !reads.is_empty() {
        return Err(Read::All(reads));
    }
    spare.retain(|instance| instance.protection == Protection::None);
    let short_since = surge.note_shortfall(listing, capacity_of(live), cx.now);
    if !surge.missing.is_empty()
        || short_since.is_some_and(|since| !cx.has_passed(since, cx.poll.grace_period()))
    {
        return Ok(cx.wait(Waiting::SecondListing));
    }
    // A check that keeps an extra instance which serves must not keep one that the change has broken.
    let down: Vec<_> = spare.iter().copied().filter(|it| it.judged_by(cx.rollout.health).is_down()).collect();
    if cx.is_undoing && !down.is_empty() {
        spare = down;
    }
    if !spare.is_empty()
        && let Some(transition) = check_before_deletion(cx, listing, &spare, since)?
    {
        return Ok(transition);
    }
    Ok(delete(cx, &spare, None).unwrap_or_else(|| leave_the_rest(cx, listing)))
}

/// Gives up the extra instances that may not be deleted, and names them.
fn leave_the_rest(cx: &mut Context<'_>, listing: &InstanceListing) -> Transition {
    let extras = cx.set.surge.take().unwrap_or_default().extras;
    let left = listing.instances.iter().filter(|instance| extras.contains(&instance.vm_id));
    let (protected, needed): (Vec<_>, Vec<_>) =
        left.partition(|instance| instance.protection != Protection::None);
    for (instances, why) in
        [(protected, "somebody has protected"), (needed, "the set was scaled in, and so needs")]
    {
        if !instances.is_empty() {
            let names = name_instances(instances.iter().map(|instance| &instance.id));
            cx.record.warn(format!("{why} the extra {names}, which rollset leaves in it"));
        }
    }
    forget_if_empty(cx);
    Transition::Checkpoint(Waiting::Azure)
}

/// A cancellation goes past the checks. Where the set would be left short, it has to be asked for twice.
fn check_before_deletion(
    cx: &mut Context<'_>,
    listing: &InstanceListing,
    leaving: &[&Instance],
    since: Timestamp,
) -> Step {
    let serves = |instance: &&Instance| instance.judged_by(cx.rollout.health).is_serving();
    let serving: Vec<_> = leaving.iter().copied().filter(serves).collect();
    let left = listing.instances.iter().filter(serves).count() - serving.len();
    if !serving.is_empty()
        && let Some(reason) = refusal_to_leave_short(cx, listing, leaving, left)
    {
        return Ok(Some(halt(reason)));
    }
    let (mut waiting, mut refusal) = (Vec::new(), None);
    cx.ask_checks(|checker| {
        for instance in &serving {
            let id = &instance.id;
            match checker.instance(When::BeforeInstance, Subject { instance, since, is_last: true }) {
                Outcome::Passed => {}
                Outcome::Waiting | Outcome::OthersFirst => waiting.push(id.clone()),
                Outcome::Halted(stop) => refusal = stop.into_reason(),
                Outcome::Skipped(why) => refusal = Some(format!("the extra instance {id} stays: {why}.")),
                Outcome::Failed(check, why) => {
                    refusal = Some(format!(
                        "the check {} failed before the extra instance {id}: {why}.",
                        check.name
                    ));
                }
            }
        }
    })?;
    Ok(match refusal {
        _ if !waiting.is_empty() => {
            Some(cx.wait(Waiting::Instances([(Activity::ChecksBefore, waiting)].into())))
        }
        _ if cx.set.checks.has_commands() => Some(cx.wait(Waiting::CommandsDeleted)),
        Some(reason) if !cx.is_cancelled() => Some(halt(reason)),
        Some(_) => {
            cx.record.warn("the extra instances were deleted though their checks had not passed".to_owned());
            None
        }
        None => None,
    })
}

/// Why the extra instances must stay, if only `left` instances would serve without them.
fn refusal_to_leave_short(
    cx: &mut Context<'_>,
    listing: &InstanceListing,
    leaving: &[&Instance],
    left: usize,
) -> Option<String> {
    let quorum = cx.rollout.min_serving;
    if !cx.is_cancelled() {
        return (left < quorum).then(|| format!(
            "min_serving is {quorum}, and {DELETING} would leave {left} serving. Start or mend the others and `resume`."
        ));
    }
    let own = listing.instances.iter().filter(|it| !it.is_stopped() && !leaving.contains(it)).count();
    let is_short = left < quorum.max(own.saturating_sub(cx.rollout.max_unavailable.of(own)));
    let is_first_try = is_short && !std::mem::replace(&mut cx.set.surge.as_mut()?.has_declined_cancel, true);
    is_first_try.then(|| format!(
        "not cancelled, since {DELETING} would leave {left} of {own} serving. `rollback` or mend those that are down, or `cancel` again."
    ))
}

impl Context<'_> {
    pub(super) fn note_health(&mut self, listing: &InstanceListing) {
        let judged: Vec<_> = listing.instances.iter().map(|it| it.judged_by(self.rollout.health)).collect();
        self.set.health = Some(SetHealth::of(&judged, self.now));
    }

    /// Notes the extra instances that somebody else has deleted.
    pub(crate) fn forget_gone_extras(&mut self, instances: &[Instance]) {
        let gone = self.set.surge.as_mut().map(|surge| surge.forget_gone(instances, self.poll, self.now));
        if gone > Some(0) {
            let warning = "an extra instance was deleted by a scale-in, an eviction or a repair. If a repair has replaced \
                it, the replacement stays, and the set has one instance more than it had";
            self.record.warn(warning.to_owned());
        }
        forget_if_empty(self);
    }
}
