//! One image roll with no faults, timed and counted, and the ideal rollers that it is compared with. The benchmarks
//! share this with the tests that guard their figures.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use rollset_simulator::{Call, FaultReport, RateLimits, Settings, Variation};
use serde_json::json;

use crate::set::{Kind, Set};
use crate::world::{Charge, Setup, StoreTrace, World};

#[derive(Clone)]
pub struct BenchConfig {
    pub azure: Settings,
    pub instances: usize,
    pub max_unavailable: usize,
    pub canary: usize,
}

pub struct BenchResult {
    /// From the sending of the request to the end of its run, in virtual time.
    pub took: Duration,
    /// Every call to ARM in that time.
    pub calls: Vec<Call>,
    pub store_trace: StoreTrace,
    /// Where in the store trace the roll begins.
    start: usize,
}

pub struct ManyRolls {
    /// Until the last has ended.
    pub took: Duration,
    /// The calls that drew a 429.
    pub refused: usize,
    pub faults: FaultReport,
}

impl BenchConfig {
    /// The default rules, on an Azure with the recorded spread of durations and the published rate limits.
    pub fn new(instances: usize, seed: u64) -> Self {
        let (variation, rate_limits) = (Some(Variation::RECORDED), RateLimits::Enforced);
        let azure = Settings { seed, variation, rate_limits, ..Settings::recorded() };
        Self { azure, instances, max_unavailable: instances / 5, canary: 1 }
    }

    pub fn where_update_makes_disk(mut self, makes_disk: bool) -> Self {
        self.azure.unconfirmed.upgrade_swaps_disk = makes_disk;
        self
    }

    /// Sends a `roll` for each of `count` sets at once.
    pub fn roll_many(&self, count: usize) -> ManyRolls {
        let world = World::new(Setup { azure: self.azure.clone(), ..Setup::default() });
        let set = |number| Set { name: format!("web{number}"), ..Set::new(Kind::Uniform, self.instances) };
        let sets: Vec<_> = (0..count).map(set).collect();
        for set in &sets {
            world.put_foreign(set);
            world.wait(Duration::from_secs(2));
        }
        world.wait(Duration::from_mins(10));
        let sent_at = world.now();
        let asked: Vec<_> = sets.iter().map(|set| world.send(&set.roll(Some(1)))).collect();
        let runs: Vec<_> = asked.iter().map(|asked| world.finish(asked)).collect();
        assert!(runs.iter().all(|run| run.instances.updated == self.instances));
        let last = runs.iter().map(|run| run.ended_at.unwrap()).max().unwrap();
        let azure = &world.state().azure;
        ManyRolls {
            took: last.duration_since(sent_at).unsigned_abs(),
            refused: azure.calls().iter().filter(|call| call.status == Some(429)).count(),
            faults: azure.fault_report().clone(),
        }
    }

    /// Rolls with `max_unavailable` as the surge and nothing unavailable. Returns the time, and the fewest that served.
    pub fn surge(&self, kind: Kind) -> (Duration, usize) {
        let set = Set::new(kind, self.instances).with_arguments(&json!({ "single_placement_group": false }));
        let world = World::new(Setup { azure: self.azure.clone(), ..Setup::default() });
        world.create(&set);
        world.wait(Duration::from_mins(3));
        let rules = json!({ "max_surge": self.max_unavailable, "max_unavailable": 0 });
        let (sent_at, asked) = (world.now(), world.send(&set.with_rollout(rules).roll(Some(1))));
        let (run, fewest, _) = world.watch(&set, &asked);
        assert_eq!((run.instances.updated, world.ids(&set).len()), (self.instances, self.instances));
        (run.ended_at.unwrap().duration_since(sent_at).unsigned_abs(), fewest)
    }

    pub fn roll(&self) -> BenchResult {
        let set = Set {
            arguments: json!({ "single_placement_group": false }),
            rollout: json!({ "max_unavailable": self.max_unavailable, "canary": self.canary }),
            ..Set::new(Kind::Uniform, self.instances)
        };
        let world = World::new(Setup { azure: self.azure.clone(), ..Setup::default() });
        world.state().store_trace = Some(StoreTrace::default());
        world.create(&set);
        // Azure's buckets fill again.
        world.wait(Duration::from_mins(3));
        let (sent_at, start) = (world.now(), world.state().store_trace.as_ref().unwrap().0.len());
        let run = world.succeed(&set.with_image(1).apply());
        assert_eq!(run.instances.updated, self.instances);
        assert_eq!(world.truth(&set).peak_down, self.max_unavailable);
        let state = &mut *world.state();
        BenchResult {
            took: run.ended_at.unwrap().duration_since(sent_at).unsigned_abs(),
            calls: state.azure.calls().iter().filter(|call| call.time >= sent_at).cloned().collect(),
            store_trace: state.store_trace.take().unwrap(),
            start,
        }
    }

    /// For how long each instance is out of service, if no time is lost between its steps.
    fn outages(&self) -> Vec<Duration> {
        let Settings { seed, variation, timing, unconfirmed, .. } = &self.azure;
        let outage = |place| {
            let [update, reimage] = variation.unwrap().work(*seed, place);
            reimage + timing.warm_up + if unconfirmed.upgrade_swaps_disk { Duration::ZERO } else { update }
        };
        (0..self.instances).map(outage).collect()
    }

    /// The time to write the model, to roll the canaries together, and then for `rest` to roll the others.
    fn ideal(&self, rest: impl FnOnce(&[Duration]) -> Duration) -> Duration {
        let outages = self.outages();
        let (canaries, others) = outages.split_at(self.canary);
        self.azure.timing.model_write + longest(canaries) + rest(others)
    }

    /// The same rules, with every completion known at once and every call free.
    pub fn bound(&self) -> Duration {
        self.ideal(|outages| {
            let mut free_at = BinaryHeap::from(vec![Reverse(Duration::ZERO); self.max_unavailable]);
            for outage in outages {
                free_at.peek_mut().unwrap().0 += *outage;
            }
            free_at.into_iter().map(|Reverse(time)| time).max().unwrap()
        })
    }

    /// As the bound, but in batches, each of which starts when the last instance of the one before is healthy.
    pub fn in_lock_step(&self) -> Duration {
        self.ideal(|outages| outages.chunks(self.max_unavailable).map(longest).sum())
    }
}

fn longest(outages: &[Duration]) -> Duration {
    outages.iter().max().copied().unwrap_or_default()
}

impl BenchResult {
    /// What the roll costs in Cosmos DB, the sweep's queries included.
    pub fn request_units(&self) -> Charge {
        self.store_trace.request_units(self.start)
    }
}
