//! Counting every instance, so that a run can name each one that lacks the change.

use std::collections::BTreeMap;

use super::Progress;
use super::member::{Member, Work};
use super::phase::InstancePhase;
use crate::ports::{Instance, InstanceId, VmId};
use crate::run::{InstanceCounts, InstanceIssue, IssueKind};

/// The count to which one instance belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Counted<'a> {
    /// The instance needs nothing from this run.
    Current,
    Pending,
    InProgress,
    Updated,
    Failed(&'a str),
    Skipped(&'a str),
}

pub(crate) fn count_instances<'a>(
    total: usize,
    instances: impl Iterator<Item = (&'a InstanceId, Counted<'a>)>,
) -> InstanceCounts {
    let mut counts = InstanceCounts { total, ..InstanceCounts::default() };
    let mut issues: BTreeMap<_, Vec<InstanceId>> = BTreeMap::new();
    for (id, counted) in instances {
        match counted {
            Counted::Current => {}
            Counted::Pending => counts.pending += 1,
            Counted::InProgress => counts.in_progress += 1,
            Counted::Updated => counts.updated += 1,
            Counted::Failed(reason) => {
                counts.failed += 1;
                issues.entry((IssueKind::Failed, reason)).or_default().push(id.clone());
            }
            Counted::Skipped(reason) => {
                counts.skipped += 1;
                issues.entry((IssueKind::Skipped, reason)).or_default().push(id.clone());
            }
        }
    }
    for ((verdict, reason), mut instances) in issues {
        instances.sort_by(|a, b| a.rank().cmp(&b.rank()));
        counts.exceptions.push(InstanceIssue { verdict, reason: reason.to_owned(), instances });
    }
    counts
}

/// Adds the VMs that are listed with a set and are not its instances, as skipped.
pub(crate) fn with_outsiders(mut counts: InstanceCounts, outsiders: &[Instance]) -> InstanceCounts {
    let skipped = outsiders.iter().filter_map(|vm| Some((&vm.id, Counted::Skipped(vm.outsider?.into()))));
    let InstanceCounts { total, skipped, exceptions, .. } = count_instances(outsiders.len(), skipped);
    counts.total += total;
    counts.skipped += skipped;
    counts.exceptions.extend(exceptions);
    counts
}

impl Progress {
    pub fn counts(&self, members: &[Member<'_>]) -> InstanceCounts {
        let own = members.iter().filter(|member| !member.is_extra);
        let listed = own.clone().map(|Member { instance, work, .. }| {
            let counted = match (self.phase(&instance.vm_id), work) {
                // Failures are counted below, so that one whose instance has been deleted still counts.
                (Some(InstancePhase::Failed { .. }), _) | (None, Work::None) => Counted::Current,
                (Some(InstancePhase::Done), _) => Counted::Updated,
                (Some(InstancePhase::Skipped { reason }), _) => Counted::Skipped(reason),
                (Some(_), _) | (None, Work::InFlight) => Counted::InProgress,
                // It has the change, and a run that has stopped has left its health or its checks to the next.
                (None, Work::Deferred) if !instance.is_protected() => Counted::InProgress,
                (None, Work::Needed | Work::Removal | Work::Deferred) => Counted::Pending,
                (None, Work::Skipped(reason)) => Counted::Skipped(reason.text()),
            };
            (&instance.id, counted)
        });
        let failed = self.failures().map(|failure| (failure.id, Counted::Failed(failure.reason)));
        let total = own.count();
        InstanceCounts {
            gone: self.gone,
            extra: members.len() - total,
            ..count_instances(total, listed.chain(failed))
        }
    }

    /// Brings the counts of the last listing up to date with the instances that have started or passed since.
    pub fn recount(&self, counts: &mut InstanceCounts, is_extra: impl Fn(&VmId) -> bool) {
        let moving = counts.pending + counts.in_progress + counts.updated;
        let phases = || self.phases().filter(|(vm, _)| !is_extra(vm)).map(|(_, phase)| phase);
        counts.updated = phases().filter(|phase| **phase == InstancePhase::Done).count();
        counts.in_progress = phases().filter(|phase| phase.is_in_progress()).count();
        counts.pending = moving.saturating_sub(counts.updated + counts.in_progress);
    }
}
