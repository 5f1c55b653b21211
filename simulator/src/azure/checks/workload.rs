//! How well each guest's application works: its errors, its latency and the load on its host.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;

use super::history::{Activity, History, Period};
use super::intervention::{Degrade, SilenceMetrics, require, seconds};
use crate::azure::Azure;
use crate::azure::intervention::{InterventionError, Outcome};
use crate::azure::world::World;
use crate::random::Random;
use crate::time;

/// The most by which one guest differs from its peers for life, and one minute from the next.
const OFFSET: f64 = 0.04;
const MINUTE_NOISE: f64 = 0.05;
/// How much higher latency and CPU are just after a boot.
const COLD: f64 = 0.5;

const CPU_PERCENT: f64 = 30.0;
const FREE_BYTES: f64 = 4e9;
const LATENCY_SECONDS: f64 = 0.1;

/// The guests that an intervention is about. Every part that is given must match.
#[derive(Debug, Default)]
pub(super) struct Selector {
    image: Option<String>,
    zone: Option<String>,
    vm_id: Option<String>,
    disk: Option<Timestamp>,
}

impl Selector {
    pub fn matches(&self, guest: &History, period: &Period) -> bool {
        self.vm_id.as_ref().is_none_or(|vm_id| *vm_id == guest.vm_id)
            && self.disk.is_none_or(|disk| disk == period.state.disk)
            && (self.zone.is_none() || self.zone == guest.identity.zone)
            && self.image.as_ref().is_none_or(|image| period.state.image.is_named(image))
    }

    /// Has a selector of one guest and no image end with that guest's present OS disk.
    pub fn on_present_disk(self, world: &World) -> Self {
        let guest = self.vm_id.as_ref().filter(|_| self.image.is_none()).and_then(|id| world.guests.get(id));
        Self { disk: guest.and_then(|guest| guest.at(world.now)).map(|period| period.state.disk), ..self }
    }
}

#[derive(Debug)]
struct Degradation {
    selector: Selector,
    during: Range<Timestamp>,
    after_boot: Duration,
    error_rate: f64,
    slower_by: f64,
}

/// Every degradation and silence so far. One that has ended stays, because it still explains the past.
#[derive(Debug, Default)]
pub(crate) struct Workload {
    degradations: Vec<Degradation>,
    silences: Vec<(Selector, Range<Timestamp>)>,
}

impl Workload {
    fn degradation(&self, guest: &History, time: Timestamp) -> Option<&Degradation> {
        let period = guest.serving_at(time)?;
        self.degradations.iter().rfind(|rule| {
            rule.during.contains(&time)
                && time::after(period.booted_at, rule.after_boot) <= time
                && rule.selector.matches(guest, period)
        })
    }

    pub fn is_degraded(&self, guest: &History, time: Timestamp) -> bool {
        self.degradation(guest, time).is_some_and(|rule| rule.error_rate > 0.0 || rule.slower_by > 0.0)
    }

    /// The stretches of time in which a guest is degraded, if nothing else changes. They may touch.
    pub fn degraded_spans(&self, guest: &History) -> Vec<Range<Timestamp>> {
        let mut edges: Vec<_> = guest.deleted_at.into_iter().chain([Timestamp::MAX]).collect();
        edges.extend(self.degradations.iter().flat_map(|rule| [rule.during.start, rule.during.end]));
        for period in &guest.periods {
            edges.push(period.from);
            edges.extend(period.state.serves.iter().flat_map(|serves| [serves.start, serves.end]));
            edges.extend(self.degradations.iter().map(|rule| time::after(period.booted_at, rule.after_boot)));
        }
        edges.sort_unstable();
        edges.dedup();
        edges
            .windows(2)
            .map(|pair| pair[0]..pair[1])
            .filter(|span| self.is_degraded(guest, span.start))
            .collect()
    }

    pub fn mend_all(&mut self, now: Timestamp) {
        let degradations = self.degradations.iter_mut().map(|rule| &mut rule.during);
        for during in degradations.chain(self.silences.iter_mut().map(|(_, during)| during)) {
            during.end = during.end.min(now);
        }
    }
}

/// Something that can be measured of a guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Signal {
    Cpu,
    FreeMemory,
    Availability,
    ErrorRatio,
    Latency,
}

impl Signal {
    /// Its value at `time`, if the guest reported one.
    pub fn read(self, guest: &History, time: Timestamp, world: &World) -> Option<f64> {
        let workload = &world.guests.workload;
        let period = match self {
            Self::ErrorRatio | Self::Latency => guest.serving_at(time)?,
            Self::Cpu | Self::FreeMemory | Self::Availability => guest
                .at(time)
                .filter(|period| matches!(period.state.activity, Activity::Running | Activity::Hung))?,
        };
        let mut silences = workload.silences.iter();
        if silences.any(|(selector, during)| during.contains(&time) && selector.matches(guest, period)) {
            return None;
        }
        let degradation = workload.degradation(guest, time);
        let load = || {
            let settling = world.settings.scaled(world.settings.checks.settling).as_secs_f64();
            let age = time::between(period.booted_at, time).as_secs_f64();
            let cold = if settling > 0.0 { COLD * (-age / settling).exp() } else { 0.0 };
            self.scatter(guest, time, world)
                * (1.0 + cold)
                * (1.0 + degradation.map_or(0.0, |rule| rule.slower_by))
        };
        Some(match self {
            Self::Cpu => (CPU_PERCENT * load()).min(100.0),
            Self::FreeMemory => (FREE_BYTES * self.scatter(guest, time, world)).round(),
            Self::Availability => 1.0,
            Self::ErrorRatio => degradation.map_or(0.0, |rule| rule.error_rate),
            Self::Latency => LATENCY_SECONDS * load(),
        })
    }

    /// A factor near 1: the guest's own offset, and the noise of that minute.
    fn scatter(self, guest: &History, time: Timestamp, world: &World) -> f64 {
        let draw = |occasion: &[u8]| {
            Random::derived(world.settings.seed, &[guest.vm_id.as_bytes(), &[self as u8], occasion]).signed()
        };
        (1.0 + OFFSET * draw(&[]))
            * (1.0 + MINUTE_NOISE * draw(&time.as_second().div_euclid(60).to_le_bytes()))
    }
}

impl Azure {
    pub(super) fn selector(
        &self,
        image: Option<String>,
        set: Option<&str>,
        instance: Option<&str>,
    ) -> Result<Selector, InterventionError> {
        require(set.is_none() || instance.is_some(), "`set` needs `instance`")?;
        let vm_id = instance.map(|instance| self.named_guest(set, instance)).transpose()?;
        Ok(Selector { image, vm_id, ..Selector::default() })
    }

    pub(in crate::azure) fn degrade(&mut self, degrade: Degrade) -> Outcome {
        let Degrade { image, set, instance, zone, error_rate, slower_by, after_seconds } = degrade;
        require((0.0..=1.0).contains(&error_rate), "`error_rate` must be from 0 to 1")?;
        require(slower_by.is_finite() && slower_by >= 0.0, "`slower_by` must be 0 or more")?;
        let (now, after) = (self.world.now, seconds(after_seconds)?);
        let (start, after_boot) =
            if image.is_some() { (now, after) } else { (time::after(now, after), Duration::ZERO) };
        let selector = self.selector(image, set.as_deref(), instance.as_deref())?;
        let selector = Selector { zone, ..selector.on_present_disk(&self.world) };
        let rule = Degradation { selector, during: start..Timestamp::MAX, after_boot, error_rate, slower_by };
        self.world.guests.workload.degradations.push(rule);
        Ok(())
    }

    pub(in crate::azure) fn silence_metrics(&mut self, silence: SilenceMetrics) -> Outcome {
        let selector = self.selector(silence.image, silence.set.as_deref(), silence.instance.as_deref())?;
        self.world.guests.workload.silences.push((selector, self.world.now..Timestamp::MAX));
        Ok(())
    }
}
