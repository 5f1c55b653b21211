//! A campaign's checkpoint, which is a stored format.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rollset_engine::Item;
use rollset_spec::{CampaignId, Control, FollowImage, Image, ScaleSetId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::MAX_SETS;
use crate::run::{Event, HistoryRow, HistoryWriter, RunId, RunRecord, RunRequest, RunState, Sender, Sent};

/// How many earlier campaigns are kept, as long as their sets leave room in the checkpoint.
const MAX_EARLIER: usize = 10;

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
    /// The campaigns before that one which can still be rolled back, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) earlier: Vec<Campaign>,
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
    /// No wave starts, and the campaign does not end, until each set that is done has been checked since this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checks_since: Option<Timestamp>,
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
    /// Whether its run still holds the extra instances of a surge.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_extras: bool,
    /// For a set that is done: when its instances were last seen to serve.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checked_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub errand: Option<Errand>,
    /// The campaign that rolled the set, if this one has only taken over its rollback.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rolled_by: Option<RunId>,
    /// The image that the set has, in a draft.
    #[serde(skip)]
    pub image: Option<Image>,
}

/// What a set's present run is for, where it is not to roll the campaign's image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Errand {
    /// The set was done, and some of its instances have been seen down since.
    Verify,
    /// The image has harmed a set of an earlier wave, so the run is being cancelled.
    Stop,
}

/// Why a set failed or was skipped, or what it waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub(crate) enum MemberReason {
    #[serde(rename = "awaiting approval")]
    #[strum(to_string = "awaiting approval")]
    AwaitingApproval,
    #[serde(rename = "paused")]
    #[strum(to_string = "paused")]
    Paused,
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
    /// The set's run waits for `approve`.
    AwaitingApproval,
    /// The set's run is paused.
    Paused,
    /// The set will not be started while the campaign is halted.
    Blocked,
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
        Self {
            id,
            settings,
            location,
            state,
            reason: None,
            runs: 0,
            acked_seq: 0,
            has_extras: false,
            counts,
            checked_at: None,
            errand: None,
            rolled_by: None,
            image: None,
        }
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
        RunId::of(&self.id, &member_request_id(self.rolled_by.as_ref().unwrap_or(campaign), number))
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
            checks_since: None,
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

    fn take_over(&mut self, earlier: Self) {
        let rolled: BTreeSet<_> =
            self.members.iter().filter(|it| it.runs > 0).map(|it| it.id.key()).collect();
        let mut taken = earlier.members;
        taken.retain(|it| {
            it.runs > 0 && it.state != MemberState::RolledBack && !rolled.contains(&it.id.key())
        });
        let keys: BTreeSet<_> = taken.iter().map(|member| member.id.key()).collect();
        self.members.retain(|member| !keys.contains(&member.id.key()));
        for mut member in taken {
            member.rolled_by.get_or_insert_with(|| earlier.request.run_id.clone());
            self.members.push(CampaignMember { acked_seq: 0, ..member });
        }
        self.members.sort_by(|a, b| (a.settings.wave, &a.id).cmp(&(b.settings.wave, &b.id)));
    }

    /// Whether any set has been given a run that has not been rolled back.
    fn has_changes(&self) -> bool {
        self.members.iter().any(|member| member.runs > 0 && member.state != MemberState::RolledBack)
    }
}

impl CampaignState {
    /// Makes the named campaign the current one, so that it can be rolled back. With no name, the current one takes over
    /// the sets of every earlier campaign for the same image.
    pub(super) fn recall(&mut self, named: Option<&RunId>) -> Result<(), String> {
        let Some(current) = &mut self.campaign else { return Ok(()) };
        if let Some(earlier) = self.earlier.iter_mut().find(|earlier| Some(&earlier.request.run_id) == named)
        {
            if current.is_active() {
                return Err(format!(
                    "campaign {} is under way; let it end, or cancel it",
                    current.request.run_id
                ));
            }
            std::mem::swap(current, earlier);
        } else if named.is_none() && current.image.is_some() {
            let image = current.image.clone();
            for earlier in self.earlier.extract_if(.., |earlier| earlier.image == image) {
                current.take_over(earlier);
            }
        }
        Ok(())
    }

    /// Puts a new campaign in the place of the last.
    pub(super) fn begin(&mut self, campaign: Campaign, items: &mut Vec<Item>, now: Timestamp) {
        let Some(id) = &self.id else { return };
        let unfinished = self.campaign.as_ref().filter(|last| last.record.state() != RunState::Succeeded);
        self.given_up.extend(unfinished.and_then(Campaign::version).map(str::to_owned));
        self.earlier.extend(self.campaign.take().filter(Campaign::has_changes));
        while self.earlier.len() > MAX_EARLIER
            || self.earlier.iter().map(|it| it.members.len()).sum::<usize>() > MAX_SETS / 2
        {
            self.earlier.remove(0);
        }
        // Only a person can start a version that was given up, and that gives it another chance.
        self.given_up.retain(|version| Some(version.as_str()) != campaign.version());
        let image = campaign.image.as_ref().map_or("their own models".to_owned(), Image::to_string);
        let count = campaign.members.iter().filter(|member| member.state == MemberState::Pending).count();
        let row = campaign.row(id, Event::Started, Some(format!("roll {count} scale sets to {image}")), now);
        HistoryWriter { rows: &mut self.history_rows, items }.append(&row);
        self.campaign = Some(campaign);
    }
}
