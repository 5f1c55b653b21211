//! The drift scan: goes through the index a page at a time, and asks each set and image in it to check itself.
//!
//! The timer only starts a scan. So no invocation grows with the fleet, Azure sees the checks spread out, and a set
//! that cannot be checked holds up no other. Asking is the scan's one effect, and is idempotent.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use rollset_engine::{EngineError, Item, Next, Permit, TimedOut, Workflow, after};
use rollset_spec::TargetId;
use serde::{Deserialize, Serialize};

use crate::campaign::client::Campaigns;
use crate::deployment::client::Deployments;
use crate::run::{PortError, Source, index};

/// With the default poll interval, this checks 7,200 sets an hour, with four reads of Azure a second.
const PAGE: usize = 20;

/// What the drift scan's checkpoint holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ScanState {
    /// While a scan is under way: the last entry that it has dealt with.
    cursor: Option<String>,
    /// When the next page is due, or the next scan.
    next_at: Option<Timestamp>,
    started_at: Option<Timestamp>,
    /// The time between scans, if they start by themselves.
    every: Option<Duration>,
}

impl ScanState {
    /// Sets how often scans start by themselves, if they are to. Says whether that changed anything.
    pub fn schedule(&mut self, every: Option<Duration>, now: Timestamp) -> bool {
        let is_changed = std::mem::replace(&mut self.every, every) != every;
        // A scan that has been asked for, and has not had its first step, must not be put off.
        if is_changed && self.cursor.is_none() && self.next_at.is_none_or(|at| now < at) {
            self.next_at = every.map(|every| after(self.started_at.unwrap_or(now), every));
        }
        is_changed
    }

    /// Starts a scan, unless one is under way. Says whether it did.
    pub fn start(&mut self, now: Timestamp) -> bool {
        if self.cursor.is_none() {
            self.next_at = Some(now);
        }
        self.cursor.is_none()
    }
}

pub(crate) struct DriftScan {
    pub deployments: Arc<Deployments>,
    pub campaigns: Arc<Campaigns>,
}

/// How far a page got.
pub(crate) enum Page {
    Through(String),
    Last,
    Unreadable,
}

impl DriftScan {
    async fn request_check(&self, target: Result<TargetId, EngineError>) -> Result<(), EngineError> {
        match target? {
            TargetId::Set(id) => self.deployments.request_drift_check(&id).await,
            TargetId::Campaign(id) => self.campaigns.request_gallery_check(&id, Source::Timer).await,
        }
    }
}

impl Workflow for DriftScan {
    type State = ScanState;
    type View = Option<Page>;
    type Read = String;
    type Observation = Result<Page, PortError>;
    type Call = Infallible;
    type Outcome = Infallible;

    fn decide(
        &self,
        scan: &mut ScanState,
        page: &mut Option<Page>,
        _: &mut Vec<Item>,
        now: Timestamp,
    ) -> Next<String, Infallible> {
        let next_poll = after(now, self.deployments.config().poll_interval);
        match page.take() {
            None if scan.next_at.is_some_and(|at| at <= now) => {
                if scan.cursor.is_none() {
                    scan.started_at = Some(now);
                }
                return Next::Observe(vec![scan.cursor.get_or_insert_default().clone()]);
            }
            None => {}
            Some(Page::Through(cursor)) => {
                scan.cursor = Some(cursor);
                scan.next_at = Some(next_poll);
            }
            Some(Page::Unreadable) => scan.next_at = Some(next_poll),
            Some(Page::Last) => {
                scan.cursor = None;
                scan.next_at = scan.every.map(|every| after(scan.started_at.unwrap_or(now), every));
            }
        }
        scan.next_at.map_or(Next::Idle, Next::Wait)
    }

    async fn observe(&self, cursor: &String) -> Self::Observation {
        let entries = index::watched(&*self.deployments.config().store, cursor, PAGE).await?;
        let page = entries.get(PAGE - 1).map_or(Page::Last, |(last, _)| Page::Through(last.clone()));
        let (keys, targets): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
        let answers = join_all(targets.into_iter().map(|target| self.request_check(target))).await;
        for (entry, asked) in keys.iter().zip(answers) {
            if let Err(error) = asked {
                tracing::warn!(entry, "passing over one check until the next scan: {error}");
            }
        }
        Ok(page)
    }

    fn absorb(&self, page: &mut Option<Page>, _: String, answer: Result<Self::Observation, TimedOut>) {
        *page = Some(answer.map_err(PortError::from).flatten().unwrap_or_else(|error| {
            tracing::warn!("cannot read which sets to check: {error}");
            Page::Unreadable
        }));
    }

    async fn act(&self, call: Infallible, _: Permit<'_>) -> Infallible {
        call
    }

    fn record(
        &self,
        _: &mut ScanState,
        _: &mut Option<Page>,
        _: &mut Vec<Item>,
        outcome: &Infallible,
        _: Timestamp,
    ) {
        match *outcome {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn setting_the_interval_keeps_a_scan_that_has_been_asked_for() {
        let (now, hourly) = (Timestamp::UNIX_EPOCH, Duration::from_hours(1));
        let (mut asked, mut idle) = (ScanState::default(), ScanState::default());
        asked.start(now);
        for scan in [&mut asked, &mut idle] {
            scan.schedule(Some(hourly), now);
        }
        assert_eq!((asked.next_at, idle.next_at), (Some(now), Some(after(now, hourly))));
    }
}
