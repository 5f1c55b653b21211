//! A set's runs, as a person reads them.

use std::fmt::Write;
use std::time::Duration;

use jiff::Timestamp;
use rollset_compute::{
    ActionKind, CheckStatus, Condition, Drift, InstanceCounts, NextStep, Policy, Retreat, RunImages,
    RunState, RunStatus, SetHealth, Status, describe_keys, next_steps,
};
use rollset_spec::{ScaleSetId, TargetId, shorten_images};

use super::{checks, listed};

/// Longer than a claim and a sweep, after which any process that is running would have stepped a run.
const OVERDUE: Duration = Duration::from_mins(3);

/// For how long a listing is spoken of as the present.
const RECENT: Duration = Duration::from_mins(1);

pub fn counts(run: &RunStatus) -> String {
    let InstanceCounts { total, updated, in_progress, pending, failed, skipped, gone, extra, .. } =
        run.instances;
    let others = listed(&[
        (in_progress, "in progress"),
        (pending, "pending"),
        (failed, "failed"),
        (skipped, "skipped"),
        (gone, "gone"),
        (extra, "extra"),
    ]);
    let lead = if run.direction == Some(Retreat::RollingBack) {
        let untouched = total.saturating_sub(updated + in_progress + pending + failed + skipped);
        [vec![format!("{updated} restored")], listed(&[(untouched, "never changed")])].concat().join(", ")
    } else if updated == 0 && others.is_empty() {
        format!("{total}, none to roll")
    } else {
        format!("{updated} of {total} updated")
    };
    [vec![lead], others].concat().join(", ")
}

/// The run's estimate leaves out the present bake, whose end it gives as a time.
pub fn minutes_left(run: &RunStatus, now: Timestamp) -> Option<u64> {
    let baking = run.stages.iter().find_map(|stage| stage.bake_ends_at?.duration_since(now).try_into().ok());
    let left = [run.time_left, baking].into_iter().flatten().reduce(Duration::saturating_add)?;
    Some(left.as_secs().div_ceil(60))
}

/// What has become of a run, in a few words.
fn outcome(run: &RunStatus) -> String {
    let to = run.images.restored.as_ref().map(|image| format!(" to {image}")).unwrap_or_default();
    match (run.state, run.direction) {
        (RunState::RolledBack, _) => format!("rolled back{to}"),
        (RunState::Running, Some(Retreat::RollingBack)) => format!("rolling back{to}"),
        (_, Some(Retreat::Cancelling)) => format!("{} is being cancelled", run.action),
        (state, _) => format!("{} {state}", run.action),
    }
}

/// A heading, and under it labelled lines about a run.
pub(super) struct Details(pub String);

impl Details {
    /// `serving` is a sentence on the instances' health, if that is known.
    pub fn new(name: &str, run: &RunStatus, serving: Option<String>) -> Self {
        let serving = serving.map(|serving| format!(". {serving}.")).unwrap_or_default();
        let mut details = Self(format!("{name}: {}{serving}\n", outcome(run)));
        details.add("reason", &run.reason);
        let RunImages { before, asked, .. } = &run.images;
        details.add("before", before.iter().filter(|_| before != asked));
        details.add(if before == asked { "image" } else { "asked for" }, asked);
        let waiting = |what: &String| {
            run.waiting_until.map_or(what.clone(), |until| format!("{what}; next look at {until:.0}"))
        };
        details.add("waiting for", run.waiting_for.as_ref().map(waiting));
        let is_overdue =
            run.is_moving() && run.waiting_until.is_some_and(|at| at < Timestamp::now() - OVERDUE);
        details.add("warning", is_overdue.then_some("that look is overdue, so no process may be carrying the run out; `rollset wait` or `rollset serve` does"));
        if run.instances.total > 0 {
            details.add("instances", [counts(run)]);
        }
        details.add("", &run.instances.exceptions);
        details.add(
            "time left",
            minutes_left(run, Timestamp::now())
                .map(|left| format!("about {}", humantime::format_duration(Duration::from_mins(left)))),
        );
        for (stage, number) in run.stages.iter().zip(1..) {
            let until = stage.bake_ends_at.map(|until| format!(" until {until:.0}")).unwrap_or_default();
            details.add(&format!("stage {number}"), [format!("{}{until}: {stage}", stage.state)]);
        }
        details.add_checks(&run.checks);
        details.add("warning", &run.warnings);
        details
    }

    /// Ends with what identifies the run, and the commands that may come next.
    pub fn finish(
        mut self,
        target: &TargetId,
        run: &RunStatus,
        controls: &[ActionKind],
        wave: Option<&str>,
    ) -> String {
        self.add("note", &run.note);
        self.add("run", [format!("{} (request {})", run.id, run.request_id)]);
        self.add("target", [target]);
        self.0 = shorten_images(&self.0);
        for NextStep { purpose, command } in next_steps(target, run, controls, wave) {
            self.add(purpose, [command]);
        }
        self.0
    }

    pub fn add_checks(&mut self, statuses: &[CheckStatus]) {
        for check in statuses {
            self.add("check", [format!("{}: {check}", check.state)]);
            self.add("", checks::evidence(check));
        }
    }

    pub fn add(&mut self, label: &str, values: impl IntoIterator<Item = impl ToString>) {
        for value in values {
            let _ = writeln!(self.0, "  {label:<12} {}", value.to_string().replace('\n', "\\n"));
        }
    }
}

/// How many instances are well, in words that claim no more than was seen, or for longer.
fn census(SetHealth { checked_at, serving, down, unreported, .. }: SetHealth, now: Timestamp) -> String {
    let (running, age) =
        (serving + down, Duration::try_from(now.duration_since(checked_at)).unwrap_or_default());
    let (is, was) =
        if running == 1 { ("instance is", "instance was") } else { ("instances are", "instances were") };
    let well = if unreported { "running" } else { "healthy" };
    if age < RECENT {
        format!("{serving} of {running} {is} {well}")
    } else {
        format!(
            "{serving} of {running} {was} {well} {} ago",
            humantime::format_duration(Duration::from_mins(age.as_secs() / 60))
        )
    }
}

pub fn status(status: &Status) -> String {
    let Status { target, run, queued, outputs, drift, health: found, policy, controls } = status;
    let serving =
        found.filter(|it| it.condition != Condition::Deleted).map(|it| census(it, Timestamp::now()));
    let mut details = Details::new(&target.short_name(), run, serving.filter(|_| !run.is_moving()));
    details.add("health", found.as_ref().map(health));
    let keys = policy.iter().flat_map(|policy| &policy.rollout).filter(|(key, _)| *key != "checks");
    details.add("policy", Some(describe_keys(keys)).filter(|keys| !keys.is_empty()));
    details.add("principal_id", &outputs.principal_id);
    // A group's outputs are long, and would bury the reason why a run did not succeed.
    if run.state == RunState::Succeeded {
        details.add("output", outputs.group.iter().map(|(name, value)| format!("{name} = {value}")));
    }
    details.add("queued", queued.iter().map(|RunStatus { id, action, .. }| format!("{action}, as run {id}")));
    details.add("drift", drift.iter().flat_map(Drift::lines));
    details.finish(&target.into(), run, controls.as_deref().unwrap_or_default(), None)
}

pub fn health(SetHealth { checked_at, condition, serving, down, stopped, unreported }: &SetHealth) -> String {
    let others = listed(&[(*down, "down"), (*stopped, "stopped")]);
    match condition {
        Condition::Deleted => format!("deleted, as of {checked_at:.0}"),
        Condition::Healthy if *unreported => format!(
            "not reported: {}, as of {checked_at:.0}",
            [vec![format!("{serving} running")], others].concat().join(", ")
        ),
        _ => format!(
            "{condition}: {}, as of {checked_at:.0}",
            [vec![format!("{serving} serving")], others].concat().join(", ")
        ),
    }
}

pub fn policy(id: &ScaleSetId, Policy { rollout, drift, follow_image, notify }: &Policy) -> String {
    let mut details = Details(format!("{id}\n"));
    let checks = checks::rules(rollout.get("checks"));
    let keys = rollout.iter().filter(|(key, _)| *key != "checks" || checks.is_empty());
    let keys = keys.map(|key| describe_keys([key]));
    details.add("rollout", keys.chain(rollout.is_empty().then(|| "the defaults".to_owned())));
    details.add("check", &checks);
    details.add("drift", [drift]);
    details.add("follow_image", [follow_image.as_ref().map_or("no".to_owned(), describe_keys)]);
    details.add("notify", notify.iter().filter_map(|receiver| receiver.as_object().map(describe_keys)));
    details.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn health_is_not_claimed_beyond_what_was_seen() {
        let checked_at = Timestamp::UNIX_EPOCH;
        let seen = SetHealth {
            checked_at,
            condition: Condition::Healthy,
            serving: 3,
            down: 0,
            stopped: 0,
            unreported: false,
        };
        assert_eq!(census(seen, checked_at), "3 of 3 instances are healthy");
        assert_eq!(census(seen, checked_at + Duration::from_mins(2)), "3 of 3 instances were healthy 2m ago");
        assert_eq!(
            census(SetHealth { unreported: true, ..seen }, checked_at),
            "3 of 3 instances are running"
        );
    }
}
