//! A campaign's checkpoint, which is a stored format, and its status.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rollset_engine::Item;
use rollset_spec::{CampaignId, Control, FollowImage, Image, ScaleSetId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::run::{
    Event, HistoryRow, HistoryWriter, RunId, RunRecord, RunRequest, RunState, RunStatus, Sender, Sent,
};

/// The campaigns of one image or scope: the one under way or else the last, and the versions not to try again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CampaignState {
    pub(crate) id: Option<CampaignId>,
    /// Who has asked for the gallery to be checked. The check waits for the campaign under way to end.
    #[serde(rename = "look")]
    pub(crate) gallery_check: Option<Sender>,
    /// The versions whose campaigns were cancelled, rolled back or overtaken.
    pub(crate) given_up: BTreeSet<String>,
    pub(crate) campaign: Option<Campaign>,
    #[serde(rename = "rows")]
    pub(crate) history_rows: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Campaign {
    /// The request's job is the one that each set is given.
    #[serde(rename = "ticket")]
    pub request: RunRequest,
    pub image: Option<Image>,
    /// In the order of their waves.
    pub members: Vec<CampaignMember>,
    #[serde(rename = "course")]
    pub direction: Direction,
    /// The last control, which is passed on to each set in flight.
    #[serde(rename = "word")]
    pub last_control: Option<Control>,
    /// How many controls there have been.
    #[serde(rename = "words")]
    pub control_seq: u32,
    #[serde(rename = "steered")]
    pub last_control_sent: Option<Sent>,
    pub wave: u32,
    /// When the soak before the current wave ends.
    pub not_before: Option<Timestamp>,
    /// The regions that the image is known to have reached.
    pub replicated: BTreeSet<String>,
    #[serde(rename = "ask_at")]
    pub check_replication_at: Option<Timestamp>,
    #[serde(rename = "report")]
    pub record: RunRecord,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Direction {
    Forward,
    Paused,
    Cancelling,
    RollingBack,
}

/// One set of a campaign.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CampaignMember {
    pub id: ScaleSetId,
    #[serde(rename = "place")]
    pub settings: FollowImage,
    pub location: String,
    #[serde(rename = "standing")]
    pub state: MemberState,
    pub reason: Option<MemberReason>,
    /// How many runs the set has been given. Their request ids follow from their numbers.
    pub runs: u32,
    /// The number of the last control that has reached the set.
    #[serde(rename = "heard")]
    pub acked_seq: u32,
    pub counts: MemberCounts,
}

/// Why a set failed or was skipped, or what it waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub(crate) enum MemberReason {
    #[serde(rename = "awaiting approval")]
    #[strum(to_string = "awaiting approval")]
    AwaitingApproval,
    #[serde(untagged)]
    #[strum(to_string = "{0}")]
    Other(String),
}

/// The instance counts of a set's last run, without what would make the campaign's checkpoint large.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct MemberCounts {
    pub total: usize,
    pub updated: usize,
    pub failed: usize,
    pub skipped: usize,
}

/// The state of one set in a campaign.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[schema(as = Standing)]
#[serde(rename_all = "snake_case")]
pub enum MemberState {
    /// The set has not been started.
    Pending,
    /// The set has been given its run.
    Running,
    /// The set has the image.
    Succeeded,
    /// The set's run did not succeed, or could not start. That blocks the later waves.
    Failed,
    /// The set is left out, for a reason that its status gives.
    Skipped,
    /// The set has been told to roll back.
    RollingBack,
    /// The set has rolled back.
    RolledBack,
}

impl CampaignMember {
    pub fn new(id: ScaleSetId, settings: FollowImage, location: String) -> Self {
        let (state, counts) = (MemberState::Pending, MemberCounts::default());
        Self { id, settings, location, state, reason: None, runs: 0, acked_seq: 0, counts }
    }

    pub fn set_state(&mut self, state: MemberState, reason: impl Into<Option<String>>) {
        self.state = state;
        self.reason = reason.into().map(MemberReason::Other);
    }

    pub fn is_in_flight(&self) -> bool {
        matches!(self.state, MemberState::Running | MemberState::RollingBack)
    }

    /// The id of the set's run of this number.
    pub fn run_id(&self, campaign: &RunId, number: u32) -> RunId {
        RunId::of(&self.id, &member_request_id(campaign, number))
    }
}

/// The request id of a set's run or control of this number, counted from 1.
pub(super) fn member_request_id(campaign: &RunId, number: u32) -> String {
    format!("campaign-{campaign}-{number}")
}

impl Campaign {
    pub fn new(
        request: RunRequest,
        image: Option<Image>,
        mut members: Vec<CampaignMember>,
        now: Timestamp,
    ) -> Self {
        members.sort_by(|a, b| (a.settings.wave, &a.id).cmp(&(b.settings.wave, &b.id)));
        Self {
            request,
            image,
            members,
            direction: Direction::Forward,
            last_control: None,
            control_seq: 0,
            last_control_sent: None,
            wave: 0,
            not_before: None,
            replicated: BTreeSet::new(),
            check_replication_at: None,
            record: RunRecord::started(now),
        }
    }

    pub fn version(&self) -> Option<&str> {
        self.image.as_ref()?.version()
    }

    pub fn is_active(&self) -> bool {
        self.record.state().is_active()
    }

    pub fn in_flight(&self) -> impl Iterator<Item = &CampaignMember> {
        self.members.iter().filter(|member| member.is_in_flight())
    }

    pub fn row(&self, id: &CampaignId, event: Event, detail: Option<String>, now: Timestamp) -> HistoryRow {
        HistoryRow { detail, ..HistoryRow::new(id, &self.request, event, self.record.state(), now) }
    }

    pub fn status(&self, id: &CampaignId) -> CampaignStatus {
        let mut run = self.record.status(&self.request);
        let mut sets = Vec::new();
        for member in &self.members {
            run.instances.total += member.counts.total;
            run.instances.updated += member.counts.updated;
            run.instances.failed += member.counts.failed;
            run.instances.skipped += member.counts.skipped;
            sets.push(SetStatus {
                target: member.id.clone(),
                wave: member.settings.wave,
                state: member.state,
                reason: member.reason.as_ref().map(MemberReason::to_string),
                run_id: if member.runs > 0 { Some(member.run_id(&run.id, member.runs)) } else { None },
            });
        }
        CampaignStatus { target: id.clone(), image: self.image.as_ref().map(Image::to_string), run, sets }
    }
}

impl CampaignState {
    pub(crate) fn status(&self) -> Option<CampaignStatus> {
        Some(self.campaign.as_ref()?.status(self.id.as_ref()?))
    }

    /// Puts a new campaign in the place of the last.
    pub(super) fn begin(&mut self, campaign: Campaign, items: &mut Vec<Item>, now: Timestamp) {
        let Some(id) = &self.id else { return };
        let unfinished = self.campaign.take().filter(|last| last.record.state() != RunState::Succeeded);
        self.given_up.extend(unfinished.as_ref().and_then(Campaign::version).map(str::to_owned));
        // Only a person can start a version that was given up, and that gives it another chance.
        self.given_up.retain(|version| Some(version.as_str()) != campaign.version());
        let image = campaign.image.as_ref().map_or("their own models".to_owned(), Image::to_string);
        let count = campaign.members.iter().filter(|member| member.state == MemberState::Pending).count();
        let row = campaign.row(id, Event::Started, Some(format!("roll {count} scale sets to {image}")), now);
        HistoryWriter { rows: &mut self.history_rows, items }.append(&row);
        self.campaign = Some(campaign);
    }
}

/// The status of a campaign.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Campaign)]
pub struct CampaignStatus {
    /// The campaign's id: its image, or else its scope.
    pub target: CampaignId,
    /// The image version that the campaign rolls.
    pub image: Option<String>,
    /// The campaign as a whole. Its instances are those of the sets that it has started.
    pub run: RunStatus,
    /// The campaign's sets, by wave.
    pub sets: Vec<SetStatus>,
}

/// The status of one set in a campaign.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = CampaignMember)]
pub struct SetStatus {
    /// The set's ARM id.
    pub target: ScaleSetId,
    /// The set's wave.
    pub wave: u32,
    /// The set's state in the campaign.
    pub state: MemberState,
    /// Why the set failed or was skipped, or what it waits for.
    pub reason: Option<String>,
    /// The last run that the campaign gave the set.
    pub run_id: Option<RunId>,
}
