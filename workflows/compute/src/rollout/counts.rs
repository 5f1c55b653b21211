//! Accounting for every instance, so that a run can name each one that lacks the change.

use std::collections::BTreeMap;

use rollset_spec::{Disruption, Reimage, Rollout, RolloutMode};

use crate::deployment::ledger::{Ledger, Need};
use crate::ports::{Instance, InstanceAction, InstanceId};
use crate::run::{InstanceCounts, InstanceIssue, IssueKind};

pub(crate) const MODEL_ONLY: &str = "stale, and rollout.mode is model_only";
pub(crate) const STOPPED: &str = "stopped; a run after it has started will roll it";
pub(crate) const PROTECTED: &str = "protected from scale set actions";
pub(crate) const UNEXPLAINED: &str =
    "stale for a reason that rollset cannot explain; `rollset roll` brings it up to date";

/// Why an instance that has a need is left alone, if it is.
pub(crate) fn skip_reason(
    instance: &Instance,
    need: Need,
    ledger: &Ledger,
    rollout: &Rollout,
) -> Option<&'static str> {
    let cost = match need {
        Need::HealthCheck => Disruption::None,
        Need::Action(_) if ledger.owes_reimage(&instance.vm_id) => Disruption::Reimage,
        Need::Action(_) => Disruption::Update,
    };
    if rollout.mode == RolloutMode::ModelOnly {
        Some(MODEL_ONLY)
    } else if instance.is_stopped() {
        Some(STOPPED)
    } else if instance.protected && need != Need::HealthCheck {
        Some(PROTECTED)
    } else if cost > rollout.max_disruption {
        Some("owes an earlier change that needs more than rollout.max_disruption allows")
    } else if need == Need::Action(InstanceAction::Reimage) && rollout.reimage == Reimage::Never {
        Some("owes a reimage for an earlier change, and rollout.reimage is never")
    } else {
        None
    }
}

/// Where one instance stands in a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InstanceProgress<'a> {
    Current,
    Pending,
    InProgress,
    Updated,
    Failed(&'a str),
    Skipped(&'a str),
}

pub(crate) fn count<'a>(
    total: usize,
    standings: impl Iterator<Item = (&'a InstanceId, InstanceProgress<'a>)>,
) -> InstanceCounts {
    let mut counts = InstanceCounts { total, ..InstanceCounts::default() };
    let mut exceptions: BTreeMap<_, Vec<InstanceId>> = BTreeMap::new();
    for (id, standing) in standings {
        match standing {
            InstanceProgress::Current => {}
            InstanceProgress::Pending => counts.pending += 1,
            InstanceProgress::InProgress => counts.in_progress += 1,
            InstanceProgress::Updated => counts.updated += 1,
            InstanceProgress::Failed(reason) => {
                counts.failed += 1;
                exceptions.entry((IssueKind::Failed, reason)).or_default().push(id.clone());
            }
            InstanceProgress::Skipped(reason) => {
                counts.skipped += 1;
                exceptions.entry((IssueKind::Skipped, reason)).or_default().push(id.clone());
            }
        }
    }
    for ((verdict, reason), mut instances) in exceptions {
        instances.sort_by(|a, b| a.rank().cmp(&b.rank()));
        counts.exceptions.push(InstanceIssue { verdict, reason: reason.to_owned(), instances });
    }
    counts
}
