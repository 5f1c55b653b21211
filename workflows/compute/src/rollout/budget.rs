//! The sliding window: which instances may be worked on now.

use std::collections::BTreeSet;

use crate::ports::{Instance, InstanceAction, VmId};

/// An instance that wants a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate<'a> {
    pub instance: &'a Instance,
    pub step: InstanceAction,
    /// It has been started, and this is its next step.
    pub is_under_way: bool,
}

/// What limits the choice.
pub(crate) struct Scheduler<'a> {
    /// How many more instances may go out of service.
    pub free_slots: usize,
    /// While more are down than may be: those that count as down, and may be serving all the same.
    pub spared: Option<&'a BTreeSet<VmId>>,
    /// How many more may be started, which only the canary and a stop limit.
    pub starts: usize,
    /// The zones of the instances that are under way.
    pub zones: BTreeSet<Option<&'a str>>,
}

impl<'a> Scheduler<'a> {
    /// Picks, in this order: those under way, those that are down anyway, and then one zone at a time.
    pub fn choose(mut self, mut candidates: Vec<Candidate<'a>>) -> Vec<Candidate<'a>> {
        candidates.sort_by_key(|&Candidate { instance, is_under_way, .. }| {
            (!is_under_way, !instance.is_known_down(), &instance.zone, instance.id.rank())
        });
        candidates.retain(|candidate| self.take(candidate));
        candidates
    }

    fn take(&mut self, candidate: &Candidate<'a>) -> bool {
        let Candidate { instance, is_under_way, .. } = *candidate;
        let zone = instance.zone.as_deref();
        // Working on an instance that is down costs nothing, which is how a fix reaches a broken set.
        let slots = usize::from(!instance.is_known_down());
        let may_start =
            self.starts > 0 && (instance.is_known_down() || self.zones.iter().all(|other| *other == zone));
        let is_in_doubt = (instance.is_down() && !instance.is_known_down())
            || self.spared.is_some_and(|spared| spared.contains(&instance.vm_id));
        if instance.is_busy() || is_in_doubt || slots > self.free_slots || !(is_under_way || may_start) {
            return false;
        }
        self.free_slots -= slots;
        if !is_under_way {
            self.starts -= 1;
            self.zones.insert(zone);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{ChangeMarkers, InstanceId, Power, Provisioning};

    fn instance(number: usize, zone: u8, is_down: bool) -> Instance {
        Instance {
            vm_id: VmId::new(&number.to_string()),
            id: InstanceId(number.to_string()),
            zone: Some(zone.to_string()),
            latest_model: Some(false),
            image: None,
            exact_version: None,
            provisioning: if is_down { Provisioning::Failed(String::new()) } else { Provisioning::Succeeded },
            power: Power::Running,
            health: None,
            protected: false,
            created_at: None,
            profile_at: None,
            markers: ChangeMarkers::default(),
        }
    }

    fn choose(instances: &[Instance], free_slots: usize, starts: usize) -> Vec<&Instance> {
        let candidates = instances.iter().map(|instance| Candidate {
            instance,
            step: InstanceAction::Update,
            is_under_way: false,
        });
        let chosen = Scheduler { free_slots, spared: None, starts, zones: BTreeSet::new() }
            .choose(candidates.collect());
        chosen.iter().map(|candidate| candidate.instance).collect()
    }

    #[test]
    fn instances_go_in_numerical_order() {
        let instances = [10, 9, 2].map(|number| instance(number, 1, false));
        assert_eq!(choose(&instances, 2, 9), [&instances[2], &instances[1]]);
    }

    #[test]
    fn an_instance_with_no_power_state_is_waited_for() {
        let instances = [Instance { power: Power::Unsettled, ..instance(0, 1, false) }];
        assert!(choose(&instances, 1, 1).is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_window_keeps_its_limits_and_wastes_none(
            fleet in prop::collection::vec((1..4u8, prop::bool::weighted(0.2)), 1..40),
            free_slots in 0..10usize,
            starts in 1..50usize,
        ) {
            let instances: Vec<_> = fleet.iter().enumerate().map(|(n, (zone, down))| instance(n, *zone, *down)).collect();
            let chosen = choose(&instances, free_slots, starts);
            let (down, up): (Vec<&Instance>, Vec<&Instance>) = chosen.iter().partition(|instance| instance.is_down());
            prop_assert!(up.len() <= free_slots && chosen.len() <= starts);
            prop_assert!(up.iter().map(|instance| &instance.zone).collect::<BTreeSet<_>>().len() <= 1);
            prop_assert_eq!(down.len(), instances.iter().filter(|instance| instance.is_down()).count().min(starts));
            prop_assert!(free_slots == 0 || !chosen.is_empty());
        }
    }
}
