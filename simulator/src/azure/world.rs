//! What all scale sets share: the time, the timeline of events, operations and images.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::checks::{Guests, Step};
use super::id::SetKey;
use super::image::{Image, Images};
use super::instance::{JobId, Slot};
use super::model::VmModel;
use super::operation::{OperationId, Operations};
use crate::http::Request;
use crate::random::Random;
use crate::settings::{Settings, Timing};
use crate::time;

/// Something that happens by itself.
#[derive(Debug)]
pub(crate) enum Event {
    /// The work in progress on an instance ends.
    JobEnds { set: SetKey, slot: Slot, job: JobId },
    /// The least time that an operation takes has passed.
    OperationMayEnd(OperationId),
    /// Automatic repairs look at an instance.
    RepairDue { set: SetKey, slot: Slot },
    /// Autoscale looks at a set whose capacity was above its maximum.
    AutoscaleRuns(SetKey),
    /// The deletion of a set ends.
    SetDeleted(SetKey),
    /// A rolling upgrade starts or checks a batch.
    UpgradeStep { set: SetKey, operation: OperationId },
    /// An operation on a standalone resource ends.
    ResourceSettles { key: String, operation: OperationId },
    /// The application of a standalone VM stops serving.
    GuestDies { key: String, vm_id: String },
    /// A Run Command starts, ends or is removed, unless its `serial` has moved on.
    CommandStep { vm_id: String, name: String, serial: u64, step: Step },
    /// A delayed request takes effect.
    RequestLands(Box<Request>),
    /// A gallery version may have become usable in a region, or in all.
    VersionArrives { family: String, name: String, region: Option<String> },
}

#[derive(Debug)]
pub(crate) struct World {
    pub now: Timestamp,
    pub settings: Settings,
    pub random: Random,
    pub operations: Operations,
    pub images: Images,
    pub guests: Guests,
    /// One timeline for all sets, so that events draw on `random` in the same order however often a client
    /// polls.
    timeline: BTreeMap<(Timestamp, u64), Event>,
    serial: u64,
}

impl World {
    pub fn new(settings: Settings) -> Self {
        let mut random = Random::new(settings.seed);
        Self {
            now: Timestamp::MIN,
            operations: Operations::new(&mut random),
            images: Images::default(),
            guests: Guests::default(),
            timeline: BTreeMap::new(),
            serial: 0,
            settings,
            random,
        }
    }

    /// A number that has not been handed out before.
    pub fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// One of the configured durations, at the configured speed.
    pub fn duration(&self, which: impl Fn(&Timing) -> Duration) -> Duration {
        self.settings.scaled(which(&self.settings.timing))
    }

    /// The image that a disk written now from `model` gets.
    pub fn current_image(&self, model: &VmModel) -> Image {
        self.images.resolve(&model.image, &model.region, self.now)
    }

    pub fn schedule(&mut self, delay: Duration, event: Event) {
        let order = self.serial();
        self.timeline.insert((time::after(self.now, delay), order), event);
    }

    pub fn next_event_at(&self) -> Option<Timestamp> {
        self.timeline.first_key_value().map(|((time, _), _)| *time)
    }

    /// Moves to the next event that is due by `limit`, or else to `limit`. Time never goes back.
    pub fn step(&mut self, limit: Timestamp) -> Option<Event> {
        let due = self.timeline.first_entry().filter(|entry| entry.key().0 <= limit);
        self.now = self.now.max(due.as_ref().map_or(limit, |entry| entry.key().0));
        Some(due?.remove())
    }
}
