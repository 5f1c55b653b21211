//! One version in a gallery, and how far it has got in each region.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::region;
use crate::time;

/// When a version that nobody has published is said to have been: the start of 2026.
const LONG_AGO: Timestamp = Timestamp::constant(1_767_225_600, 0);

/// How a gallery version reaches one region. [`Settings::speed`](crate::Settings::speed) does not scale it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Replica {
    /// `westeurope` or `West Europe`.
    pub region: String,
    /// The time until replication ends.
    #[serde(default)]
    pub seconds: f64,
    /// Whether it ends in failure.
    #[serde(default)]
    pub fails: bool,
    /// The region's own flag, which wins over the version's.
    #[serde(default)]
    pub exclude_from_latest: Option<bool>,
    /// Further seconds in which the region shows `Completed` and the version still cannot be used there.
    #[serde(default)]
    pub usable_after: f64,
}

impl Replica {
    /// A replica that can be used at once.
    pub fn ready(region: impl Into<String>) -> Self {
        Self::after(region, 0.0)
    }

    /// A replica that can be used after this many seconds.
    pub fn after(region: impl Into<String>, seconds: f64) -> Self {
        Self { region: region.into(), seconds, fails: false, exclude_from_latest: None, usable_after: 0.0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(super) enum State {
    Replicating,
    Completed,
    Failed,
}

/// A [`Replica`] that has been started.
#[derive(Clone, Debug)]
pub(super) struct Replication {
    pub region: String,
    pub excluded: Option<bool>,
    pub usable_at: Timestamp,
    started_at: Timestamp,
    ends_at: Timestamp,
    fails: bool,
}

impl Replication {
    fn start(replica: &Replica, now: Timestamp) -> Result<Self, String> {
        let span = |seconds: f64| {
            Duration::try_from_secs_f64(seconds).map_err(|_| format!("{seconds} is not a number of seconds"))
        };
        let ends_at = time::after(now, span(replica.seconds)?);
        Ok(Self {
            region: region::key(&replica.region),
            excluded: replica.exclude_from_latest,
            usable_at: time::after(ends_at, span(replica.usable_after)?),
            started_at: now,
            ends_at,
            fails: replica.fails,
        })
    }

    pub fn finished(region: String) -> Self {
        let past = Timestamp::MIN;
        Self { region, excluded: None, usable_at: past, started_at: past, ends_at: past, fails: false }
    }

    pub fn state(&self, now: Timestamp) -> State {
        match (now < self.ends_at, self.fails) {
            (true, _) => State::Replicating,
            (false, true) => State::Failed,
            (false, false) => State::Completed,
        }
    }

    pub fn percent(&self, now: Timestamp) -> u128 {
        let since_start = |end| time::between(self.started_at, end).as_nanos();
        match self.state(now) {
            State::Replicating => 100 * since_start(now) / since_start(self.ends_at).max(1),
            State::Completed => 100,
            State::Failed => 0,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Version {
    pub(super) excluded: bool,
    pub(super) published_at: Timestamp,
    pub(super) edited: bool,
    /// None means every region.
    pub(super) replications: Option<Vec<Replication>>,
}

impl Version {
    /// A version that has always been in every region.
    pub fn everywhere(excluded: bool) -> Self {
        Self { excluded, published_at: LONG_AGO, edited: false, replications: None }
    }

    /// The result of publishing over `previous`. With no `replicas`, the regions stay as they were.
    pub(super) fn published(
        previous: Option<&Self>,
        excluded: bool,
        replicas: &[Replica],
        now: Timestamp,
    ) -> Result<Self, String> {
        let mut replications = Vec::<Replication>::new();
        for replica in replicas {
            let new = Replication::start(replica, now)?;
            if new.region.is_empty() || replications.iter().any(|other| other.region == new.region) {
                return Err(format!("the region '{}' is empty or named twice", replica.region));
            }
            let finished = previous
                .and_then(|previous| previous.replication(&new.region))
                .filter(|old| old.state(now) == State::Completed && new.usable_at == now);
            replications.push(match finished {
                Some(old) => Replication { excluded: new.excluded, ..old.clone() },
                None => new,
            });
        }
        let kept = previous.and_then(|previous| previous.replications.clone());
        Ok(Self {
            excluded,
            published_at: previous.map_or(now, |previous| previous.published_at),
            edited: previous.is_some(),
            replications: if replicas.is_empty() { kept } else { Some(replications) },
        })
    }

    fn replication(&self, region: &str) -> Option<&Replication> {
        self.replications.iter().flatten().find(|replication| replication.region == region)
    }

    pub fn is_usable(&self, region: &str, now: Timestamp) -> bool {
        self.replications.is_none()
            || self.replication(region).is_some_and(|there| !there.fails && there.usable_at <= now)
    }

    pub fn may_be_latest(&self, region: &str, now: Timestamp) -> bool {
        let excluded = self.replication(region).and_then(|there| there.excluded).unwrap_or(self.excluded);
        !excluded && self.is_usable(region, now)
    }

    pub fn exclude(&mut self) {
        self.excluded = true;
        self.replications.iter_mut().flatten().for_each(|replication| replication.excluded = None);
    }
}
