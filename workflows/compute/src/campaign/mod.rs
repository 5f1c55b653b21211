//! One image version, rolled over many sets in waves.
//!
//! A campaign is a workflow of its own, whose only effects are ordinary requests to its sets. Those carry
//! ids that follow from the campaign's, so they may be sent any number of times and need no claim.

mod control;
mod effects;
mod select;
pub(crate) mod start;
pub(crate) mod state;
pub(crate) mod waves;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;

use jiff::Timestamp;
use rollset_engine::{Item, Next, Permit, Target, Workflow, after};
use rollset_spec::{CampaignId, Change, Control, Disruption, Image, ScaleSetId};

use self::select::{Follower, Offered};
use self::state::{Campaign, CampaignMember, CampaignState, Direction};
use self::waves::{Limits, MemberReport, NextStep};
use crate::deployment::client::Deployments;
use crate::ports::{ArmError, ErrorClass, Replication};
use crate::run::{Event, HistoryRow, HistoryWriter, Job, RunId, RunRequest, RunState, log_committed};
use crate::secrets::Scrubber;

pub(crate) const PREFIX: &str = "campaign:";

/// Each set takes some 400 bytes of a checkpoint, and Cosmos DB allows 2 MB.
const MAX_SETS: usize = 2000;

pub(crate) fn target_of(id: &CampaignId) -> Target {
    Target::new(format!("{PREFIX}{}", id.key()))
}

pub(crate) struct CampaignWorkflow {
    pub deployments: Arc<Deployments>,
    pub limits: Limits,
}

pub(crate) enum CampaignRead {
    /// The followers of an image, and the versions that are meant for their regions.
    Gallery(CampaignId, Image),
    /// Whether a version has reached these regions, each with a set that is in it.
    Replication(Image, BTreeMap<String, ScaleSetId>),
    /// Sees that each set in flight has its run and has heard the last word, and asks how it is doing.
    Sets { request: Box<RunRequest>, last_control: Option<(u32, Control)>, members: Vec<CampaignMember> },
}

#[derive(Default)]
pub(crate) struct CampaignObservations {
    gallery: Option<(Vec<Follower>, Offered)>,
    replication: BTreeMap<String, Replication>,
    /// For the sets in flight, in their order. One that could not be reached is asked again next time.
    reports: Option<Vec<Option<MemberReport>>>,
    has_synced: bool,
    read_error: Option<ArmError>,
}

impl CampaignWorkflow {
    /// Starts a campaign if the gallery holds a version for one.
    fn look(
        state: &mut CampaignState,
        observed: &mut CampaignObservations,
        items: &mut Vec<Item>,
        now: Timestamp,
    ) -> Result<(), Box<CampaignRead>> {
        let (Some(id), Some(sender)) = (state.id.clone(), state.gallery_check.clone()) else { return Ok(()) };
        let Some(family) = id.image() else { return Ok(()) };
        if let Some(error) = observed.read_error.take() {
            let detail = Some(format!("looking for a new version failed, so none is rolled: {error}"));
            HistoryWriter { rows: &mut state.history_rows, items }.tell(&HistoryRow {
                detail,
                ..HistoryRow::bare(Some((&id).into()), Event::Refused, sender, now)
            });
            state.gallery_check = None;
            return Ok(());
        }
        let (followers, offered) =
            observed.gallery.take().ok_or_else(|| CampaignRead::Gallery(id.clone(), family.clone()))?;
        state.gallery_check = None;
        let Some((version, members)) = select::select(state, &followers, &offered) else { return Ok(()) };
        let image = family.at(&version);
        let request_id = format!("version-{version}-{}", state.history_rows);
        let request = RunRequest::own(
            RunId::within(&id.key(), &request_id),
            request_id,
            sender,
            Job::Follow { image: image.clone() },
            now,
        );
        let mut campaign = Campaign::new(request, Some(image), members, now);
        campaign.record.changes.push(Change {
            field: "image".to_owned(),
            old: None,
            new: Some(version),
            disruption: Disruption::Reimage,
        });
        state.begin(campaign, items, now);
        Ok(())
    }

    fn advance(
        &self,
        campaign: &mut Campaign,
        observed: &mut CampaignObservations,
        now: Timestamp,
    ) -> Result<NextStep, Box<CampaignRead>> {
        let in_flight = |member: &&mut CampaignMember| member.is_in_flight();
        if let Some(reports) = observed.reports.take() {
            let answers = campaign.members.iter_mut().filter(in_flight).zip(reports);
            for (member, reports) in answers.filter_map(|(member, reports)| Some((member, reports?))) {
                member.apply_report(reports, campaign.control_seq);
            }
        }
        let members: Vec<_> =
            campaign.members.iter().filter(|member| member.is_in_flight()).cloned().collect();
        let is_unheard = members.iter().any(|member| member.acked_seq < campaign.control_seq);
        if !std::mem::replace(&mut observed.has_synced, true) && !members.is_empty() {
            let (request, last_control) = (
                Box::new(campaign.request.clone()),
                campaign.last_control.map(|last_control| (campaign.control_seq, last_control)),
            );
            return Err(Box::new(CampaignRead::Sets { request, last_control, members }));
        } else if is_unheard && campaign.direction == Direction::Paused {
            return Ok(NextStep::Wait {
                what: "every set to hear of the pause".to_owned(),
                until: after(now, self.limits.poll),
            });
        }
        Ok(campaign.advance(&observed.replication, self.limits, now))
    }

    fn decide(
        &self,
        state: &mut CampaignState,
        observed: &mut CampaignObservations,
        items: &mut Vec<Item>,
        now: Timestamp,
    ) -> Result<Option<Timestamp>, Box<CampaignRead>> {
        let is_idle = state.campaign.as_ref().is_none_or(|campaign| !campaign.is_active());
        if let Some(error) =
            observed.read_error.take_if(|error| !is_idle || error.class != ErrorClass::Permanent)
        {
            let until = after(now, error.retry_after.unwrap_or(self.limits.poll.saturating_mul(3)));
            state.campaign.iter_mut().for_each(|campaign| campaign.check_replication_at = Some(until));
            if is_idle {
                return Ok(Some(until));
            }
        }
        if is_idle {
            Self::look(state, observed, items, now)?;
        }
        let (Some(id), Some(campaign)) =
            (&state.id, state.campaign.as_mut().filter(|campaign| campaign.is_active()))
        else {
            return Ok(None);
        };
        let (state, waiting_for, until, wake) = match self.advance(campaign, observed, now)? {
            NextStep::CheckReplication(regions) => return Err(Box::new(ask_about(campaign, &regions))),
            NextStep::Wait { what, until } if campaign.direction == Direction::Paused => {
                (RunState::Paused, Some(what), Some(until), Some(until))
            }
            NextStep::Wait { what, until } => (RunState::Running, Some(what), Some(until), Some(until)),
            // A set can be approved by itself too, so the campaign goes on looking.
            NextStep::AwaitApproval => (
                RunState::AwaitingApproval,
                Some("`approve`".to_owned()),
                None,
                Some(after(now, self.limits.poll.saturating_mul(3))),
            ),
            NextStep::Rest => (RunState::Paused, Some("`resume`".to_owned()), None, None),
            NextStep::End(end, reason) => {
                (campaign.record.state, campaign.record.ended_at) = (end, Some(now));
                campaign.record.reason.clone_from(&reason);
                campaign.tell(
                    id,
                    &mut HistoryWriter { rows: &mut state.history_rows, items },
                    Event::Ended,
                    reason,
                    now,
                );
                (end, None, None, state.gallery_check.is_some().then_some(now))
            }
        };
        (campaign.record.state, campaign.record.waiting_for, campaign.record.waiting_until) =
            (state, waiting_for, until);
        Ok(wake)
    }
}

fn ask_about(campaign: &Campaign, regions: &BTreeSet<String>) -> CampaignRead {
    let members = campaign.members.iter().filter(|member| regions.contains(&member.location));
    let image = campaign.image.clone().unwrap_or(Image::Id(String::new()));
    CampaignRead::Replication(
        image,
        members.map(|member| (member.location.clone(), member.id.clone())).collect(),
    )
}

impl Workflow for CampaignWorkflow {
    const VERSION: u32 = 1;

    type State = CampaignState;
    type View = CampaignObservations;
    type Read = Box<CampaignRead>;
    type Call = Infallible;
    type Outcome = Infallible;

    fn decide(
        &self,
        state: &mut CampaignState,
        observed: &mut CampaignObservations,
        items: &mut Vec<Item>,
        now: Timestamp,
    ) -> Next<Box<CampaignRead>, Infallible> {
        self.decide(state, observed, items, now)
            .map_or_else(Next::Observe, |wake| wake.map_or(Next::Idle, Next::Wait))
    }

    async fn observe(&self, read: Box<CampaignRead>, observed: &mut CampaignObservations) {
        if let Err(mut error) = self.read(*read, observed).await {
            Scrubber::default().clean(&mut error.message);
            tracing::warn!("reading the gallery did not succeed: {error}");
            observed.read_error = Some(error);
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
