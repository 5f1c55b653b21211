//! One image version, rolled over many sets in waves.
//!
//! A campaign is a workflow of its own, whose only effects are ordinary requests to its sets. Those carry
//! ids that follow from the campaign's, so they may be sent any number of times and need no claim.

mod choose;
mod errands;
mod intake;
mod state;
mod steer;
mod waves;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;

use jiff::Timestamp;
use rollset_engine::{Item, Next, Permit, Target, Workflow, after};
use rollset_spec::{CampaignId, Change, Control, Disruption, Image, ScaleSetId};

use self::choose::{Follower, Offered};
pub use self::intake::ScopeRoll;
pub(crate) use self::intake::{ask_to_look, draft, launch, steer};
use self::state::{Campaign, Course, Member};
pub use self::state::{CampaignState, CampaignStatus, MemberState, SetStatus};
pub(crate) use self::waves::Limits;
use self::waves::{Heard, Move};
use crate::history::Journal;
use crate::secrets::Scrubber;
use crate::sets::Sets;
use crate::ticket::{Job, Ticket};
use crate::{ArmError, ErrorClass, Event, HistoryRow, Replication, RunId, RunState};

pub(crate) const PREFIX: &str = "campaign:";

/// Each set takes some 400 bytes of a checkpoint, and Cosmos DB allows 2 MB.
const MAX_SETS: usize = 2000;

pub(crate) fn target_of(id: &CampaignId) -> Target {
    Target::new(format!("{PREFIX}{}", id.key()))
}

pub(crate) struct Campaigns {
    pub sets: Arc<Sets>,
    pub limits: Limits,
}

pub(crate) enum Read {
    /// The followers of an image, and the versions that are meant for their regions.
    Gallery(CampaignId, Image),
    /// Whether a version has reached these regions, each with a set that is in it.
    Replication(Image, BTreeMap<String, ScaleSetId>),
    /// Sees that each set in flight has its run and has heard the last word, and asks how it is doing.
    Sets { ticket: Box<Ticket>, word: Option<(u32, Control)>, members: Vec<Member> },
}

#[derive(Default)]
pub(crate) struct View {
    gallery: Option<(Vec<Follower>, Offered)>,
    replication: BTreeMap<String, Replication>,
    /// For the sets in flight, in their order. One that could not be reached is asked again next time.
    heard: Option<Vec<Option<Heard>>>,
    has_heard: bool,
    trouble: Option<ArmError>,
}

impl Campaigns {
    /// Starts a campaign if the gallery holds a version for one.
    fn look(
        fleet: &mut CampaignState,
        view: &mut View,
        items: &mut Vec<Item>,
        now: Timestamp,
    ) -> Result<(), Box<Read>> {
        let (Some(id), Some(sender)) = (fleet.id.clone(), fleet.look.clone()) else { return Ok(()) };
        let Some(family) = id.image() else { return Ok(()) };
        if let Some(error) = view.trouble.take() {
            let detail = Some(format!("looking for a new version failed, so none is rolled: {error}"));
            Journal { rows: &mut fleet.rows, items }.tell(&HistoryRow {
                detail,
                ..HistoryRow::bare(Some((&id).into()), Event::Refused, sender, now)
            });
            fleet.look = None;
            return Ok(());
        }
        let (followers, offered) =
            view.gallery.take().ok_or_else(|| Read::Gallery(id.clone(), family.clone()))?;
        fleet.look = None;
        let Some((version, members)) = choose::choose(fleet, &followers, &offered) else { return Ok(()) };
        let image = family.at(&version);
        let request_id = format!("version-{version}-{}", fleet.rows);
        let ticket = Ticket::own(
            RunId::within(&id.key(), &request_id),
            request_id,
            sender,
            Job::Follow { image: image.clone() },
            now,
        );
        let mut campaign = Campaign::new(ticket, Some(image), members, now);
        campaign.report.changes.push(Change {
            field: "image".to_owned(),
            old: None,
            new: Some(version),
            disruption: Disruption::Reimage,
        });
        fleet.begin(campaign, items, now);
        Ok(())
    }

    fn advance(&self, campaign: &mut Campaign, view: &mut View, now: Timestamp) -> Result<Move, Box<Read>> {
        let in_flight = |member: &&mut Member| member.is_in_flight();
        if let Some(heard) = view.heard.take() {
            let answers = campaign.members.iter_mut().filter(in_flight).zip(heard);
            for (member, heard) in answers.filter_map(|(member, heard)| Some((member, heard?))) {
                member.hear(heard, campaign.words);
            }
        }
        let members: Vec<_> =
            campaign.members.iter().filter(|member| member.is_in_flight()).cloned().collect();
        let is_unheard = members.iter().any(|member| member.heard < campaign.words);
        if !std::mem::replace(&mut view.has_heard, true) && !members.is_empty() {
            let (ticket, word) =
                (Box::new(campaign.ticket.clone()), campaign.word.map(|word| (campaign.words, word)));
            return Err(Box::new(Read::Sets { ticket, word, members }));
        } else if is_unheard && campaign.course == Course::Paused {
            return Ok(Move::Wait {
                what: "every set to hear of the pause".to_owned(),
                until: after(now, self.limits.poll),
            });
        }
        Ok(campaign.advance(&view.replication, self.limits, now))
    }

    fn decide(
        &self,
        fleet: &mut CampaignState,
        view: &mut View,
        items: &mut Vec<Item>,
        now: Timestamp,
    ) -> Result<Option<Timestamp>, Box<Read>> {
        let is_idle = fleet.campaign.as_ref().is_none_or(|campaign| !campaign.holds_turn());
        if let Some(error) = view.trouble.take_if(|error| !is_idle || error.class != ErrorClass::Permanent) {
            let until = after(now, error.retry_after.unwrap_or(self.limits.poll.saturating_mul(3)));
            fleet.campaign.iter_mut().for_each(|campaign| campaign.ask_at = Some(until));
            if is_idle {
                return Ok(Some(until));
            }
        }
        if is_idle {
            Self::look(fleet, view, items, now)?;
        }
        let (Some(id), Some(campaign)) =
            (&fleet.id, fleet.campaign.as_mut().filter(|campaign| campaign.holds_turn()))
        else {
            return Ok(None);
        };
        let (state, waiting_for, until, wake) = match self.advance(campaign, view, now)? {
            Move::AskAbout(regions) => return Err(Box::new(ask_about(campaign, &regions))),
            Move::Wait { what, until } if campaign.course == Course::Paused => {
                (RunState::Paused, Some(what), Some(until), Some(until))
            }
            Move::Wait { what, until } => (RunState::Running, Some(what), Some(until), Some(until)),
            // A set can be approved by itself too, so the campaign goes on looking.
            Move::AwaitApproval => (
                RunState::AwaitingApproval,
                Some("`approve`".to_owned()),
                None,
                Some(after(now, self.limits.poll.saturating_mul(3))),
            ),
            Move::Rest => (RunState::Paused, Some("`resume`".to_owned()), None, None),
            Move::End(state, reason) => {
                (campaign.report.state, campaign.report.ended_at) = (state, Some(now));
                campaign.report.reason.clone_from(&reason);
                campaign.tell(id, &mut Journal { rows: &mut fleet.rows, items }, Event::Ended, reason, now);
                (state, None, None, fleet.look.is_some().then_some(now))
            }
        };
        (campaign.report.state, campaign.report.waiting_for, campaign.report.waiting_until) =
            (state, waiting_for, until);
        Ok(wake)
    }
}

fn ask_about(campaign: &Campaign, regions: &BTreeSet<String>) -> Read {
    let members = campaign.members.iter().filter(|member| regions.contains(&member.location));
    let image = campaign.image.clone().unwrap_or(Image::Id(String::new()));
    Read::Replication(image, members.map(|member| (member.location.clone(), member.id.clone())).collect())
}

impl Workflow for Campaigns {
    const VERSION: u32 = 1;

    type State = CampaignState;
    type View = View;
    type Read = Box<Read>;
    type Call = Infallible;
    type Outcome = Infallible;

    fn decide(
        &self,
        fleet: &mut CampaignState,
        view: &mut View,
        items: &mut Vec<Item>,
        now: Timestamp,
    ) -> Next<Box<Read>, Infallible> {
        self.decide(fleet, view, items, now)
            .map_or_else(Next::Observe, |wake| wake.map_or(Next::Idle, Next::Wait))
    }

    async fn observe(&self, read: Box<Read>, view: &mut View) {
        if let Err(mut error) = self.read(*read, view).await {
            Scrubber::default().clean(&mut error.message);
            tracing::warn!("reading the gallery did not succeed: {error}");
            view.trouble = Some(error);
        }
    }

    async fn act(&self, call: Infallible, _: Permit<'_>) -> Infallible {
        call
    }

    fn record(
        &self,
        _: &mut CampaignState,
        _: &mut View,
        _: &mut Vec<Item>,
        outcome: &Infallible,
        _: Timestamp,
    ) {
        match *outcome {}
    }

    fn span(&self, target: &Target, fleet: &CampaignState) -> tracing::Span {
        let run = fleet.campaign.as_ref().map(|campaign| tracing::field::display(&campaign.ticket.run_id));
        tracing::error_span!("step", run, %target)
    }

    fn committed(&self, items: &[Item]) {
        crate::history::log(items);
    }
}
