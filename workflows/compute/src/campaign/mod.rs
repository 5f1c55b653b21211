//! A campaign: one image version, rolled over many sets in waves.
//!
//! It is a workflow of its own, which calls Azure only to read. Its effects are ordinary requests to its sets, with
//! ids that follow from the campaign's, so they are idempotent and need no claim.

pub(crate) mod client;
mod control;
mod decide;
mod effects;
mod followers;
mod select;
pub(crate) mod state;
pub(crate) mod status;
mod watch;
mod waves;

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::sync::Arc;

use jiff::Timestamp;
use rollset_engine::{Item, Next, Permit, Target, TimedOut, Workflow};

use self::decide::{CampaignAnswer, CampaignObservations, CampaignRead};
use self::state::CampaignState;
use self::waves::{Limits, MemberReport};
use crate::deployment::client::Deployments;
use crate::run::{NEWEST_FORMAT, PortError, format_for, log_committed};
use crate::secrets::seal_rules;

/// Each set takes some 400 bytes of the checkpoint, and Cosmos DB allows a document 2 MB.
const MAX_SETS: usize = 2000;

/// Each set takes about half a read a second, of the 25 that ARM allows one identity in a subscription.
const DEFAULT_SETS_IN_FLIGHT: usize = 20;

pub(crate) struct CampaignWorkflow {
    pub deployments: Arc<Deployments>,
}

impl Workflow for CampaignWorkflow {
    const VERSION: u32 = NEWEST_FORMAT;

    type State = CampaignState;
    type View = CampaignObservations;
    type Read = CampaignRead;
    type Observation = Result<CampaignAnswer, PortError>;
    type Call = Infallible;
    type Outcome = Infallible;

    fn version(state: &CampaignState) -> u32 {
        format_for(
            state.campaign.iter().filter_map(|campaign| campaign.request.job.rules()).map(|keys| &**keys),
        )
    }

    fn decide(
        &self,
        state: &mut CampaignState,
        observed: &mut CampaignObservations,
        items: &mut Vec<Item>,
        now: Timestamp,
    ) -> Next<Self::Read, Infallible> {
        let config = self.deployments.config();
        // Format 1 stored these in clear.
        for campaign in
            state.campaign.iter_mut().chain(&mut state.earlier).filter(|_| config.is_keyring_shared)
        {
            if let Some(rules) = campaign.request.job.rules_mut() {
                seal_rules(rules, &config.keyring);
            }
        }
        let sets_in_flight = config.sets_in_flight.map_or(DEFAULT_SETS_IN_FLIGHT, NonZeroUsize::get);
        match decide::decide(state, observed, items, Limits { poll: config.poll(), sets_in_flight }, now) {
            Err(reads) => Next::Observe(reads),
            Ok(Some(wake_at)) => Next::Wait(wake_at),
            Ok(None) => Next::Idle,
        }
    }

    async fn observe(&self, read: &CampaignRead) -> Self::Observation {
        Ok(match read {
            CampaignRead::Gallery(id, family) => CampaignAnswer::Gallery(self.gallery(id, family).await?),
            CampaignRead::Replication(asked, id) => {
                CampaignAnswer::Replication(asked.location.clone(), self.replication(id, asked).await?)
            }
            CampaignRead::SyncMember(sync) => CampaignAnswer::Report(match self.sync_member(sync).await {
                Err(error) if error.is_unreadable() => MemberReport::Declined(error.to_string()),
                report => report?,
            }),
            CampaignRead::CheckMember(id, image, since) => {
                CampaignAnswer::Checked(id.clone(), self.check_member(id, image.as_ref(), *since).await?)
            }
        })
    }

    fn absorb(
        &self,
        observed: &mut CampaignObservations,
        read: CampaignRead,
        answer: Result<Self::Observation, TimedOut>,
    ) {
        match (answer.map_err(PortError::from).flatten().map_err(PortError::cleaned), read) {
            (Ok(CampaignAnswer::Gallery(gallery)), _) => observed.gallery = Some(gallery),
            (Ok(CampaignAnswer::Replication(at, state)), _) => observed.replication.extend([(at, state)]),
            (Ok(CampaignAnswer::Report(report)), _) => observed.reports.push(Some(report)),
            (Ok(CampaignAnswer::Checked(id, finding)), _) => observed.findings.push((id, finding)),
            (Err(error), CampaignRead::CheckMember(id, ..)) => {
                tracing::warn!(set = %id, "cannot check on a set that is done: {error}");
            }
            (Err(error), CampaignRead::SyncMember(sync)) => {
                tracing::warn!(set = %sync.member.id, "cannot reach a set's run: {error}");
                observed.reports.push(None);
            }
            (Err(error), _) => {
                tracing::warn!("reading the gallery did not succeed: {error}");
                observed.read_error.get_or_insert(error);
            }
        }
    }

    async fn act(&self, call: Infallible, _: Permit<'_>) -> Infallible {
        call
    }

    fn record(
        &self,
        _: &mut CampaignState,
        _: &mut CampaignObservations,
        _: &mut Vec<Item>,
        outcome: &Infallible,
        _: Timestamp,
    ) {
        match *outcome {}
    }

    fn span(&self, target: &Target, state: &CampaignState) -> tracing::Span {
        let run = state.campaign.as_ref().map(|campaign| tracing::field::display(&campaign.request.run_id));
        tracing::error_span!("step", run, %target)
    }

    fn committed(&self, items: &[Item]) {
        log_committed(items);
    }
}
