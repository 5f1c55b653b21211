//! What a roll says of itself.

use std::collections::BTreeMap;

use rollset_spec::{HealthSource, Live, Protected};

use super::counts::{InstanceProgress, PROTECTED, skip_reason};
use super::phase::InstancePhase;
use super::{BatchCall, Roll, counts};
use crate::deployment::context::{Context, Stop, Transition};
use crate::ports::{Instance, InstanceAction, InstanceId, name_some};
use crate::run::{InstanceCounts, OperationState};

pub(crate) fn weak_health_warning(live: &Live) -> Option<String> {
    let check = match live.health_source() {
        HealthSource::Extension => return None,
        HealthSource::Probe => {
            "only a load balancer probe, which Azure may not report for an instance; where it does not,"
        }
        HealthSource::None => "no health source, so",
    };
    Some(format!(
        "the set has {check} an instance counts as healthy once it is running. \
         The Application Health extension would stop an image that boots and does not serve."
    ))
}

impl Roll {
    /// What is in flight, or `None` if nothing is.
    pub(crate) fn describe_work(&self, instances: &[Instance]) -> Option<String> {
        let mut groups: BTreeMap<&str, Vec<&InstanceId>> = BTreeMap::new();
        for instance in instances {
            let words = match self.phases.get(&instance.vm_id) {
                Some(InstancePhase::Draining { .. }) => "the hook to drain",
                Some(InstancePhase::Called { call, .. }) => {
                    match self.calls.iter().find(|other| other.number == *call) {
                        Some(BatchCall { operation: OperationState::Lost { .. }, .. }) => {
                            "a sign that a lost call reached"
                        }
                        Some(BatchCall { step: InstanceAction::Update, .. }) => "Azure to update",
                        _ => "Azure to reimage",
                    }
                }
                Some(InstancePhase::Recovering { .. }) => "good health from",
                _ => continue,
            };
            groups.entry(words).or_default().push(&instance.id);
        }
        let parts: Vec<_> =
            groups.into_iter().map(|(words, ids)| format!("{words} {}", name_some(ids))).collect();
        (!parts.is_empty()).then(|| parts.join("; "))
    }

    /// There is work to start, and no slot to start it in.
    pub(crate) fn blocked(
        &mut self,
        cx: &Context<'_>,
        instances: &[Instance],
        waiting: &[&Instance],
    ) -> Transition {
        let down = instances.iter().filter(|instance| instance.is_down() && !instance.is_stopped());
        let cause = match down.clone().next() {
            Some(_) => format!("{} out of service", name_some(down.map(|instance| &instance.id))),
            None => format!("{} waiting", name_some(waiting.iter().map(|instance| &instance.id))),
        };
        if !cx.has_passed(*self.blocked_since.get_or_insert(cx.now), cx.rollout.health_timeout) {
            return self.wait(format!("a free slot, with {cause}"));
        }
        self.phases.retain(|_, phase| !phase.is_under_way());
        Transition::Stop(Stop::Halted(format!(
            "no slot within max_unavailable ({}) came free in {}, with {cause}. \
             Mend them and `resume`, or send a request that allows more.",
            cx.rollout.max_unavailable,
            humantime::format_duration(cx.rollout.health_timeout),
        )))
    }

    pub(crate) fn count(&self, cx: &mut Context<'_>, instances: &[Instance]) {
        let ledger = &cx.set.ledger;
        let standing = |instance: &Instance| match (self.phases.get(&instance.vm_id), ledger.need(instance)) {
            (Some(phase), _) => phase.standing(),
            (None, Some(need)) => match skip_reason(instance, need, ledger, cx.rollout) {
                Some(PROTECTED) if cx.rollout.protected == Protected::Wait => InstanceProgress::Pending,
                skip_reason => skip_reason.map_or(InstanceProgress::Pending, InstanceProgress::Skipped),
            },
            (None, None) if ledger.cannot_explain(instance) => InstanceProgress::Skipped(counts::UNEXPLAINED),
            (None, None) => InstanceProgress::Current,
        };
        let listed = instances.iter().map(|instance| (&instance.id, standing(instance)));
        let failed = self.failures().map(|(id, reason)| (id, InstanceProgress::Failed(reason)));
        cx.record.counts =
            InstanceCounts { gone: self.gone, ..counts::count(instances.len(), listed.chain(failed)) };
    }
}
