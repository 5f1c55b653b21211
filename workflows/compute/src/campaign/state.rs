//! What a campaign's checkpoint holds, and how it is shown.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rollset_spec::{CampaignId, Control, FollowImage, Image, ScaleSetId};
use serde::{Deserialize, Serialize};

use crate::history::Journal;
use crate::state::Report;
use crate::ticket::Ticket;
use crate::{Event, HistoryRow, InstanceCounts, RunId, RunState, RunStatus, Sender, Sent};

/// The campaigns of one image: the one under way or else the last, and what is not to be tried again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CampaignState {
    pub(crate) id: Option<CampaignId>,
    /// Who has given cause to read the gallery. It waits for the campaign under way to end.
    pub(crate) look: Option<Sender>,
    /// The versions whose campaigns were cancelled, rolled back or overtaken.
    pub(crate) given_up: BTreeSet<String>,
    pub(crate) campaign: Option<Campaign>,
    pub(crate) rows: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Campaign {
    /// Its job is the one that each set is given.
    pub ticket: Ticket,
    pub image: Option<Image>,
    /// In the order of their waves.
    pub members: Vec<Member>,
    pub course: Course,
    /// The last control, which is passed on to each set in flight, and how many there have been.
    pub word: Option<Control>,
    pub words: u32,
    pub steered: Option<Sent>,
    /// The wave that has been let in, and when it may start.
    pub wave: u32,
    pub not_before: Option<Timestamp>,
    /// The regions that the image is known to have reached, and when to ask about the others.
    pub replicated: BTreeSet<String>,
    pub ask_at: Option<Timestamp>,
    pub report: Report,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Course {
    Forward,
    Paused,
    Cancelling,
    RollingBack,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Member {
    pub id: ScaleSetId,
    pub place: FollowImage,
    pub location: String,
    pub standing: MemberState,
    pub reason: Option<String>,
    /// How many runs it has been given. Their request ids follow from their numbers.
    pub runs: u32,
    /// How many of the campaign's controls it has heard.
    pub heard: u32,
    pub counts: Counts,
}

/// A [`InstanceCounts`] of a member's last run, less what would make a campaign's checkpoint large.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub total: usize,
    pub updated: usize,
    pub failed: usize,
    pub skipped: usize,
}

/// Where one set stands in a campaign.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Standing)]
pub enum MemberState {
    /// Its turn has not come.
    Pending,
    /// It has been given its run.
    Running,
    /// It has the image.
    Succeeded,
    /// Its run did not succeed, or could not start. That blocks the later waves.
    Failed,
    /// It is left out, for a reason.
    Skipped,
    /// It has been told to roll back.
    RollingBack,
    /// It has done so.
    RolledBack,
}

impl Member {
    pub fn new(id: ScaleSetId, place: FollowImage, location: String) -> Self {
        Self {
            id,
            place,
            location,
            standing: MemberState::Pending,
            reason: None,
            runs: 0,
            heard: 0,
            counts: Counts::default(),
        }
    }

    pub fn set(&mut self, standing: MemberState, reason: impl Into<Option<String>>) {
        (self.standing, self.reason) = (standing, reason.into());
    }

    pub fn is_in_flight(&self) -> bool {
        matches!(self.standing, MemberState::Running | MemberState::RollingBack)
    }
}

/// The request id of a member's `number`th run, counted from 1.
pub(super) fn request_id(campaign: &RunId, number: u32) -> String {
    format!("campaign-{campaign}-{number}")
}

impl Campaign {
    pub fn new(ticket: Ticket, image: Option<Image>, mut members: Vec<Member>, now: Timestamp) -> Self {
        members.sort_by(|a, b| (a.place.wave, &a.id).cmp(&(b.place.wave, &b.id)));
        Self {
            ticket,
            image,
            members,
            course: Course::Forward,
            word: None,
            words: 0,
            steered: None,
            wave: 0,
            not_before: None,
            replicated: BTreeSet::new(),
            ask_at: None,
            report: Report { state: RunState::Running, started_at: Some(now), ..Report::default() },
        }
    }

    pub fn version(&self) -> Option<&str> {
        self.image.as_ref()?.version()
    }

    /// Whether a new campaign must wait for it. One takes over from a halted campaign.
    pub fn holds_turn(&self) -> bool {
        !self.report.state.is_final() && self.report.state != RunState::Halted
    }

    pub fn tell(
        &self,
        id: &CampaignId,
        journal: &mut Journal<'_>,
        event: Event,
        detail: Option<String>,
        now: Timestamp,
    ) {
        journal
            .tell(&HistoryRow { detail, ..HistoryRow::new(id, &self.ticket, event, self.report.state, now) });
    }

    pub fn status(&self, id: &CampaignId) -> CampaignStatus {
        let sum = |count: fn(Counts) -> usize| self.members.iter().map(|member| count(member.counts)).sum();
        let tally = InstanceCounts {
            total: sum(|it| it.total),
            updated: sum(|it| it.updated),
            failed: sum(|it| it.failed),
            skipped: sum(|it| it.skipped),
            ..InstanceCounts::default()
        };
        let set = |member: &Member| SetStatus {
            target: member.id.clone(),
            wave: member.place.wave,
            state: member.standing,
            reason: member.reason.clone(),
            run_id: (member.runs > 0)
                .then(|| RunId::of(&member.id, &request_id(&self.ticket.run_id, member.runs))),
        };
        CampaignStatus {
            target: id.clone(),
            image: self.image.as_ref().map(Image::to_string),
            run: RunStatus::new(&self.ticket, Report { tally, ..self.report.clone() }),
            sets: self.members.iter().map(set).collect(),
        }
    }
}

impl CampaignState {
    pub(crate) fn status(&self) -> Option<CampaignStatus> {
        Some(self.campaign.as_ref()?.status(self.id.as_ref()?))
    }

    /// Puts a new campaign in the place of the last.
    pub(crate) fn begin(
        &mut self,
        campaign: Campaign,
        items: &mut Vec<rollset_engine::Item>,
        now: Timestamp,
    ) {
        let Some(id) = &self.id else { return };
        let last = self.campaign.take().filter(|last| last.report.state != RunState::Succeeded);
        self.given_up.extend(last.as_ref().and_then(Campaign::version).map(str::to_owned));
        // If it was given up before, then this is a person asking for it.
        self.given_up.retain(|version| Some(version.as_str()) != campaign.version());
        let what = campaign.image.as_ref().map_or("their own models".to_owned(), ToString::to_string);
        let detail = format!(
            "roll {} scale sets to {what}",
            campaign.members.iter().filter(|member| member.standing == MemberState::Pending).count()
        );
        campaign.tell(id, &mut Journal { rows: &mut self.rows, items }, Event::Started, Some(detail), now);
        self.campaign = Some(campaign);
    }
}

/// A campaign, as `status` shows it.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = Campaign)]
pub struct CampaignStatus {
    /// What it goes by.
    pub target: CampaignId,
    /// The one version that it brings.
    pub image: Option<String>,
    /// The campaign as a whole. Its instances are those of the sets that it has started.
    pub run: RunStatus,
    /// Its sets, by wave.
    pub sets: Vec<SetStatus>,
}

/// One set of a campaign.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = CampaignMember)]
pub struct SetStatus {
    /// Its ARM id.
    pub target: ScaleSetId,
    /// Its wave.
    pub wave: u32,
    /// Where it stands.
    pub state: MemberState,
    /// Why it failed or was skipped, or what it waits for.
    pub reason: Option<String>,
    /// The last run that the campaign gave it.
    pub run_id: Option<RunId>,
}
