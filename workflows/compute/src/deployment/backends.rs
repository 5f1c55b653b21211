//! Health from the load balancers and gateways whose pools hold a set's instances.
//!
//! Azure answers each asking by a long-running operation, which can outlast many steps. So the askings and their last
//! answers are in the checkpoint, and each listing of the instances is given their health from there.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use rollset_engine::after;
use rollset_spec::ScaleSetId;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::health_signal::Probes;
use crate::ports::{ArmError, ErrorClass, Health, HealthReading, Instance, Probe, ProbeReport};
use crate::run::{PollPolicy, is_default};

/// An asking that has had no answer for this long is made anew.
const LONGEST_ASKING: Duration = Duration::from_mins(15);

/// For how many polls a rollback waits for a reading.
const POLLS_FOR_ROLLBACK: u32 = 30;

/// This is a stored format.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Backends {
    watches: Vec<Watch>,
    /// Whether the probes speak for an instance that reports its own health too.
    #[serde(default, skip_serializing_if = "is_default")]
    is_only_source: bool,
    /// Whether the run is a rollback, which no doubt about a probe may hold up.
    #[serde(default, skip_serializing_if = "is_default")]
    is_undoing: bool,
    /// Since when a rollback has been waiting for a reading.
    awaited_since: Option<Timestamp>,
    /// A group's NICs that are in a probed pool. Its other VMs have nothing to report.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    members: BTreeSet<String>,
    /// Since when a campaign or the drift scan has been waiting for a reading.
    wanted_since: Option<Timestamp>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Watch {
    probe: Probe,
    pending: Option<Pending>,
    next_at: Timestamp,
    reading: Option<Reading>,
    /// Why the last call failed, if it did.
    error: Option<ArmError>,
    /// The probe passed no instance when the run began, though another did.
    #[serde(default, skip_serializing_if = "is_default")]
    is_ignored: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    best: Passes,
}

/// How many instances a probe has been seen to pass at one time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Passes {
    #[default]
    None,
    /// It may be meant to pass only a leader.
    Some,
    All,
}

/// An asking that has yet to be answered.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Pending {
    url: String,
    asked_at: Timestamp,
    polled_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Reading {
    asked_at: Timestamp,
    /// For how long Azure was seen to be still gathering it. A worker's own delays do not count.
    took: Duration,
    /// By [`member_key`].
    healthy: BTreeSet<String>,
    others: BTreeMap<String, Health>,
}

/// One call to make for a probe.
#[derive(Clone, Debug)]
pub(crate) struct ProbeCall {
    pub probe: Probe,
    pub pending: Option<String>,
    pub made_at: Timestamp,
}

/// What every probe last said.
#[derive(Clone, Debug)]
pub(crate) struct BackendHealth {
    health: BTreeMap<String, Health>,
    /// Those that are not healthy, and that may be serving all the same.
    in_doubt: BTreeSet<String>,
    is_only_source: bool,
    /// When the oldest of the answers was asked for.
    pub asked_at: Timestamp,
    /// The answers are sure to reflect whatever happened before this time.
    reflects: Timestamp,
}

fn nic_key(id: &str) -> String {
    format!("nic/{}", id.rsplit('/').next().unwrap_or_default().to_lowercase())
}

/// A short name for the set's instance, or the NIC in its resource group, that has this IP configuration.
fn member_key(set: &ScaleSetId, configuration: &str) -> Option<String> {
    if let Some(rest) = configuration.strip_prefix(&format!("{}/virtualmachines/", set.key())) {
        return rest.split('/').next().map(str::to_owned);
    }
    let (nic, _) = configuration.split_once("/ipconfigurations/")?;
    let parts: Vec<_> = nic.split('/').collect();
    let is_own = matches!(parts[..], ["", _, subscription, _, group, _, _, "networkinterfaces", _]
        if subscription.eq_ignore_ascii_case(set.subscription()) && group == set.resource_group().to_lowercase());
    is_own.then(|| nic_key(nic))
}

/// An instance is healthy only if every probe says so.
fn worst(a: Health, b: Health) -> Health {
    let rank = |health: &Health| {
        [Health::Healthy, Health::Initializing, Health::Unknown].iter().position(|it| it == health)
    };
    std::cmp::max_by_key(a, b, |health| rank(health).unwrap_or(usize::MAX))
}

impl Backends {
    /// Watches `probes`, and keeps what `earlier` knows of the same ones.
    pub fn new(probes: &Probes, is_only_source: bool, is_undoing: bool, earlier: Option<Self>) -> Self {
        let awaited_since = earlier.as_ref().and_then(|it| it.awaited_since).filter(|_| is_undoing);
        let mut known = earlier.map(|earlier| earlier.watches).unwrap_or_default();
        let watch = |probe: &Probe| {
            let new = Watch {
                probe: probe.clone(),
                pending: None,
                next_at: Timestamp::UNIX_EPOCH,
                reading: None,
                error: None,
                is_ignored: false,
                best: Passes::None,
            };
            known.extract_if(.., |watch| watch.probe == *probe).next().unwrap_or(new)
        };
        let (watches, members) =
            (probes.found.iter().map(watch).collect(), probes.nics.iter().map(|nic| nic_key(nic)).collect());
        Self { watches, is_only_source, is_undoing, awaited_since, members, wanted_since: None }
    }

    pub fn probes(&self) -> Probes {
        let found = self.watches.iter().map(|watch| watch.probe.clone()).collect();
        Probes { found, nics: self.members.iter().cloned().collect(), note: None }
    }

    /// Whether the latest readings were judged for a run in the same direction.
    pub fn is_for(&self, is_only_source: bool, is_undoing: bool) -> bool {
        (self.is_only_source, self.is_undoing) == (is_only_source, is_undoing)
    }

    /// Notes that a rollback lacks a reading, and says whether it has waited long enough.
    pub fn is_overdue(&mut self, poll: PollPolicy, now: Timestamp) -> bool {
        let since = *self.awaited_since.get_or_insert(now);
        let usual =
            self.watches.iter().filter_map(|it| Some(it.reading.as_ref()?.took)).max().unwrap_or_default();
        now >= after(since, poll.interval.saturating_mul(POLLS_FOR_ROLLBACK) + usual)
    }

    /// Sets aside each probe that has never passed an instance, if another passes some. Says whether that has changed anything.
    ///
    /// Its rule is probably for a port that is not in use. Going by it, every instance would be down, and so free to
    /// take, though they all serve.
    pub fn ignore_dead_probes(&mut self) -> bool {
        let is_dead =
            |watch: &Watch| watch.reading.as_ref().is_some_and(|reading| reading.healthy.is_empty());
        let has_live = !self.watches.iter().all(is_dead);
        let ignore = |watch: &mut Watch| {
            let is_ignored = has_live && is_dead(watch) && watch.best == Passes::None;
            std::mem::replace(&mut watch.is_ignored, is_ignored) != is_ignored
        };
        self.watches.iter_mut().map(ignore).fold(false, |any, has_changed| any | has_changed)
    }

    pub fn ignored(&self) -> impl Iterator<Item = &Probe> {
        self.watches.iter().filter(|watch| watch.is_ignored).map(|watch| &watch.probe)
    }

    /// Has a reading taken though no run is active.
    pub fn want_reading(&mut self, now: Timestamp) {
        self.wanted_since.get_or_insert(now);
        self.watches.iter_mut().for_each(|watch| watch.error = None);
    }

    /// Whether a reading that [`want_reading`](Self::want_reading) asked for has yet to come or to fail.
    pub fn is_wanted(&self) -> bool {
        self.wanted_since.is_some()
    }

    /// Whether a probe has yet to be asked at all.
    pub fn is_new(&self) -> bool {
        self.watches.iter().any(|watch| watch.next_at == Timestamp::UNIX_EPOCH)
    }

    pub fn error(&self) -> Option<&ArmError> {
        self.watches.iter().find_map(|watch| watch.error.as_ref())
    }

    pub fn take_error(&mut self) -> Option<ArmError> {
        self.watches.iter_mut().find_map(|watch| watch.error.take())
    }

    /// The calls that are due.
    pub fn calls(&mut self, poll: PollPolicy, now: Timestamp) -> Vec<ProbeCall> {
        let due = self.watches.iter_mut().filter(|watch| watch.next_at <= now);
        let call = |watch: &mut Watch| {
            // An answer that has waited since an earlier run would be old news, however promptly it came.
            if now > after(watch.next_at, poll.grace_period() * 2) {
                watch.pending = None;
            }
            ProbeCall {
                probe: watch.probe.clone(),
                pending: watch.pending.clone().map(|it| it.url),
                made_at: now,
            }
        };
        due.map(call).collect()
    }

    pub fn absorb(
        &mut self,
        set: &ScaleSetId,
        call: &ProbeCall,
        report: Result<ProbeReport, ArmError>,
        poll: PollPolicy,
        now: Timestamp,
    ) {
        let Some(watch) = self.watches.iter_mut().find(|watch| watch.probe == call.probe) else { return };
        let (asked_at, polled_at) =
            watch.pending.take().map_or((call.made_at, call.made_at), |it| (it.asked_at, it.polled_at));
        let next_poll = |wait: Option<Duration>| after(now, wait.unwrap_or_default().max(poll.interval / 2));
        watch.error = None;
        match report {
            Ok(ProbeReport::Pending { .. }) if now >= after(asked_at, LONGEST_ASKING) => {
                watch.error =
                    Some(ArmError::new(ErrorClass::Retry, "Timeout", "Azure has not answered in 15 minutes"));
                watch.next_at = next_poll(None);
            }
            Ok(ProbeReport::Pending { url, retry_after }) => {
                watch.pending = Some(Pending { url, asked_at, polled_at: call.made_at });
                watch.next_at = next_poll(retry_after);
            }
            Ok(ProbeReport::Ready(members)) => {
                let mut others = BTreeMap::new();
                for (key, health) in
                    members.into_iter().filter_map(|(id, it)| Some((member_key(set, &id)?, it)))
                {
                    others.entry(key).and_modify(|other| *other = worst(*other, health)).or_insert(health);
                }
                let healthy: BTreeSet<_> =
                    others.extract_if(.., |_, it| *it == Health::Healthy).map(|(key, _)| key).collect();
                watch.best = watch.best.max(match (healthy.len(), others.len()) {
                    (0, _) => Passes::None,
                    (2.., 0) => Passes::All,
                    _ => Passes::Some,
                });
                self.awaited_since = None;
                let took = polled_at.duration_since(asked_at).unsigned_abs();
                watch.reading = Some(Reading { asked_at, took, healthy, others });
                // Asking again at once gives the next step a fresh answer.
                watch.next_at = if call.pending.is_some() { now } else { next_poll(None) };
            }
            Err(error) => {
                watch.next_at = next_poll(error.retry_after);
                // An answer that has expired can be asked for again.
                let has_expired = call.pending.is_some() && error.status == Some(404);
                watch.error = Some(ArmError {
                    class: if has_expired { ErrorClass::Retry } else { error.class },
                    ..error
                });
            }
        }
        let is_settled =
            |it: &Watch| it.error.is_some() || it.reading.as_ref().map(|it| it.asked_at) >= self.wanted_since;
        if self.watches.iter().all(is_settled) {
            self.wanted_since = None;
        }
    }

    /// What every probe last said, unless one has not answered for much longer than it usually takes.
    pub fn fresh_health(&self, poll: PollPolicy, now: Timestamp) -> Option<BackendHealth> {
        // An answer is as old as it took to come, and then has to last until the next has.
        let is_fresh =
            |it: &Reading| now < after(it.asked_at, (it.took + poll.grace_period()).saturating_mul(2));
        self.last_health().filter(|_| self.watches.iter().filter_map(|it| it.reading.as_ref()).all(is_fresh))
    }

    /// What every probe last said, however long ago.
    pub fn last_health(&self) -> Option<BackendHealth> {
        let (mut health, mut asked_at, mut reflects) = (BTreeMap::new(), Timestamp::MAX, Timestamp::MAX);
        let (mut passed, mut refuted) = (BTreeSet::new(), BTreeSet::new());
        for Watch { probe, reading, is_ignored, best, .. } in &self.watches {
            let reading = reading.as_ref()?;
            // Under `auto` nobody has said that this probe is for health, so it has to have shown that.
            let is_trusted = self.is_only_source || *best == Passes::All;
            passed.extend(reading.healthy.iter().filter(|_| !self.is_only_source));
            let failed = reading.others.iter().filter(|(_, it)| **it == Health::Unhealthy);
            refuted.extend(failed.filter(|_| is_trusted && !is_ignored).map(|(key, _)| key));
            let healthy = reading.healthy.iter().map(|key| (key, &Health::Healthy));
            for (key, its) in healthy.chain(&reading.others).filter(|_| !is_ignored) {
                health.entry(key.clone()).and_modify(|other| *other = worst(*other, *its)).or_insert(*its);
            }
            asked_at = asked_at.min(reading.asked_at);
            reflects = reflects.min(reading.asked_at.checked_sub(probe.lag).ok()?);
        }
        for member in &self.members {
            health.entry(member.clone()).or_insert(Health::Initializing);
        }
        let may_serve = |key: &&String| !self.is_undoing && (passed.contains(key) || !refuted.contains(key));
        let unhealthy = health.iter().filter(|(_, it)| **it != Health::Healthy).map(|(key, _)| key);
        let in_doubt = unhealthy.filter(may_serve).cloned().collect();
        Some(BackendHealth { health, in_doubt, is_only_source: self.is_only_source, asked_at, reflects })
    }
}

impl BackendHealth {
    /// Whether a probe fails an instance that may be serving all the same.
    pub fn doubts_a_failure(&self) -> bool {
        self.in_doubt.iter().any(|key| self.health.get(key) == Some(&Health::Unhealthy))
    }

    pub fn give_to<'a>(&self, instances: impl IntoIterator<Item = &'a mut Instance>) {
        for instance in instances.into_iter().filter(|it| self.is_only_source || it.health.is_none()) {
            let keys = instance.guest.nics.iter().map(|nic| nic_key(nic)).chain([instance.id.0.clone()]);
            let may_be_serving = keys.clone().any(|key| self.in_doubt.contains(&key));
            let health = keys.filter_map(|key| self.health.get(&key).copied()).reduce(worst);
            instance.health =
                health.map(|health| HealthReading { health, at: Some(self.reflects), may_be_serving });
        }
    }
}
