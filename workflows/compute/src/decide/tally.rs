//! Accounting for every instance, so that a run can name each one that lacks the change.

use std::collections::BTreeMap;

use rollset_spec::{Disruption, Reimage, Rollout, RolloutMode};

use crate::ledger::{Ledger, Need};
use crate::{Instance, InstanceAction, InstanceCounts, InstanceId, InstanceIssue, IssueKind};

pub(super) const MODEL_ONLY: &str = "stale, and rollout.mode is model_only";
pub(super) const STOPPED: &str = "stopped; a run after it has started will roll it";
pub(super) const PROTECTED: &str = "protected from scale set actions";
pub(super) const UNEXPLAINED: &str =
    "stale for a reason that rollset cannot explain; `rollset roll` brings it up to date";

/// Why an instance that has a need is left alone, if it is.
pub(crate) fn excuse(
    instance: &Instance,
    need: Need,
    ledger: &Ledger,
    rollout: &Rollout,
) -> Option<&'static str> {
    let cost = match need {
        Need::Proof => Disruption::None,
        Need::InstanceAction(_) if ledger.owes_reimage(&instance.vm_id) => Disruption::Reimage,
        Need::InstanceAction(_) => Disruption::Update,
    };
    if rollout.mode == RolloutMode::ModelOnly {
        Some(MODEL_ONLY)
    } else if instance.is_stopped() {
        Some(STOPPED)
    } else if instance.protected && need != Need::Proof {
        Some(PROTECTED)
    } else if cost > rollout.max_disruption {
        Some("owes an earlier change that needs more than rollout.max_disruption allows")
    } else if need == Need::InstanceAction(InstanceAction::Reimage) && rollout.reimage == Reimage::Never {
        Some("owes a reimage for an earlier change, and rollout.reimage is never")
    } else {
        None
    }
}

/// Where one instance stands in a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing<'a> {
    Current,
    Pending,
    InProgress,
    Updated,
    Failed(&'a str),
    Skipped(&'a str),
}

pub(super) fn count<'a>(
    total: usize,
    standings: impl Iterator<Item = (&'a InstanceId, Standing<'a>)>,
) -> InstanceCounts {
    let mut tally = InstanceCounts { total, ..InstanceCounts::default() };
    let mut exceptions: BTreeMap<_, Vec<InstanceId>> = BTreeMap::new();
    for (id, standing) in standings {
        match standing {
            Standing::Current => {}
            Standing::Pending => tally.pending += 1,
            Standing::InProgress => tally.in_progress += 1,
            Standing::Updated => tally.updated += 1,
            Standing::Failed(reason) => {
                tally.failed += 1;
                exceptions.entry((IssueKind::Failed, reason)).or_default().push(id.clone());
            }
            Standing::Skipped(reason) => {
                tally.skipped += 1;
                exceptions.entry((IssueKind::Skipped, reason)).or_default().push(id.clone());
            }
        }
    }
    for ((verdict, reason), mut instances) in exceptions {
        instances.sort_by(|a, b| a.rank().cmp(&b.rank()));
        tally.exceptions.push(InstanceIssue { verdict, reason: reason.to_owned(), instances });
    }
    tally
}
