//! What a test does to a whole fleet: publish images, fire the drift timer, and look at campaigns.

use std::time::Duration;

use rollset_compute::{CampaignStatus, Drift};
use rollset_simulator::{Intervention, Replica};

use super::{World, host};
use crate::set::{self, Set};

impl World {
    /// Adds a version to the gallery. Event Grid delivers each of its events this many times.
    pub fn publish(&self, version: u32, regions: Vec<Replica>, deliveries: usize) {
        self.intervene(Intervention::PublishVersion {
            image: set::image_definition(),
            version: format!("1.{version}.0"),
            exclude_from_latest: false,
            regions,
        });
        let events = self.stage().azure.take_events();
        for event in events.iter().flat_map(|event| std::iter::repeat_n(event, deliveries)) {
            host::announce(&self.shared, event);
        }
        self.wait(Duration::from_secs(1));
    }

    /// Fires the timer of `drift_check`.
    pub fn tick(&self) {
        host::tick(&self.shared);
        self.wait(Duration::from_secs(1));
    }

    pub fn campaign(&self) -> Option<CampaignStatus> {
        let id = set::image_definition().parse().unwrap();
        self.runtime.block_on(self.console.rollset.campaign(&id)).unwrap()
    }

    /// What the last scheduled check found.
    pub fn drift(&self, set: &Set) -> Option<Drift> {
        self.runtime.block_on(self.console.rollset.status(&set.id().parse().unwrap())).unwrap()?.drift
    }
}
