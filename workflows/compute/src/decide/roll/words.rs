//! What a roll says of itself.

use std::collections::BTreeMap;

use rollset_spec::{HealthSource, Live, Protected};

use super::turn::Turn;
use super::{Flight, Roll};
use crate::decide::tally::{self, PROTECTED, Standing, excuse};
use crate::decide::watch::OperationState;
use crate::decide::{Cx, Stop, Then};
use crate::instance::name_some;
use crate::{Instance, InstanceAction, InstanceCounts, InstanceId};

pub(in crate::decide) fn weak_health_warning(live: &Live) -> Option<String> {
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
    pub(super) fn describe_work(&self, instances: &[Instance]) -> Option<String> {
        let mut groups: BTreeMap<&str, Vec<&InstanceId>> = BTreeMap::new();
        for instance in instances {
            let words = match self.turns.get(&instance.vm_id) {
                Some(Turn::Draining { .. }) => "the hook to drain",
                Some(Turn::Called { flight, .. }) => {
                    match self.flights.iter().find(|other| other.number == *flight) {
                        Some(Flight { watch: OperationState::Lost { .. }, .. }) => {
                            "a sign that a lost call reached"
                        }
                        Some(Flight { step: InstanceAction::Update, .. }) => "Azure to update",
                        _ => "Azure to reimage",
                    }
                }
                Some(Turn::Recovering { .. }) => "good health from",
                _ => continue,
            };
            groups.entry(words).or_default().push(&instance.id);
        }
        let parts: Vec<_> =
            groups.into_iter().map(|(words, ids)| format!("{words} {}", name_some(ids))).collect();
        (!parts.is_empty()).then(|| parts.join("; "))
    }

    /// There is work to start, and no slot to start it in.
    pub(super) fn blocked(&mut self, cx: &Cx<'_>, instances: &[Instance], waiting: &[&Instance]) -> Then {
        let down = instances.iter().filter(|instance| instance.is_down() && !instance.is_stopped());
        let cause = match down.clone().next() {
            Some(_) => format!("{} out of service", name_some(down.map(|instance| &instance.id))),
            None => format!("{} waiting", name_some(waiting.iter().map(|instance| &instance.id))),
        };
        if !cx.has_passed(*self.blocked_since.get_or_insert(cx.now), cx.rollout.health_timeout) {
            return self.wait(format!("a free slot, with {cause}"));
        }
        self.turns.retain(|_, turn| !turn.is_under_way());
        Then::Stop(Stop::Halted(format!(
            "no slot within max_unavailable ({}) came free in {}, with {cause}. \
             Mend them and `resume`, or send a request that allows more.",
            cx.rollout.max_unavailable,
            humantime::format_duration(cx.rollout.health_timeout),
        )))
    }

    pub(super) fn count(&self, cx: &mut Cx<'_>, instances: &[Instance]) {
        let ledger = &cx.set.ledger;
        let standing = |instance: &Instance| match (self.turns.get(&instance.vm_id), ledger.need(instance)) {
            (Some(turn), _) => turn.standing(),
            (None, Some(need)) => match excuse(instance, need, ledger, cx.rollout) {
                Some(PROTECTED) if cx.rollout.protected == Protected::Wait => Standing::Pending,
                excuse => excuse.map_or(Standing::Pending, Standing::Skipped),
            },
            (None, None) if ledger.cannot_explain(instance) => Standing::Skipped(tally::UNEXPLAINED),
            (None, None) => Standing::Current,
        };
        let listed = instances.iter().map(|instance| (&instance.id, standing(instance)));
        let failed = self.failures().map(|(id, reason)| (id, Standing::Failed(reason)));
        cx.report.tally =
            InstanceCounts { gone: self.gone, ..tally::count(instances.len(), listed.chain(failed)) };
    }
}
