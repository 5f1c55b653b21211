//! A campaign's checkpoint, which is a stored format.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rollset_engine::Item;
use rollset_spec::{CampaignId, Control, FollowImage, Image, Receiver, ScaleSetId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::MAX_SETS;
use super::batches::{Batch, BatchKind, Loaded};
use super::file::Standing;
use super::gates::NamedWave;
use crate::checks::Checking;
use crate::run::{
    Event, HistoryRow, HistoryWriter, Job, Outbox, RunId, RunRecord, RunRequest, RunState, Sender, Sent,
    is_default,
};
use crate::secrets::short_hash;

/// How many earlier campaigns are kept, as long as their sets leave room in the checkpoint.
const MAX_EARLIER: usize = 10;

/// The campaigns of one name, image or scope: the one under way or else the last, and the versions not to try again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CampaignState {
    pub(crate) id: Option<CampaignId>,
    /// Who has asked for the gallery to be checked. The check waits for the campaign under way to end.
    #[serde(rename = "look")]
    pub(crate) gallery_check: Option<Sender>,
    /// The versions whose campaigns were cancelled, rolled back or overtaken. Under a name, each is a whole image.
    pub(crate) given_up: BTreeSet<String>,
    pub(crate) campaign: Option<Campaign>,
    /// The campaigns before that one which can still be rolled back, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) earlier: Vec<Campaign>,
    #[serde(rename = "rows")]
    pub(crate) history_rows: u64,
    /// The file to run again for each new version, if it has `follow_image`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) standing: Option<Standing>,
    /// What has been handed over to the notifier, once a campaign has had receivers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) outbox: Option<Outbox>,
    /// How many batches have been stored, which numbers them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) batch_count: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Campaign {
    /// The request's job is the one that each set is given, apart from its image and its wave's keys.
    #[serde(rename = "ticket")]
    pub request: RunRequest,
    pub image: Option<Image>,
    /// The images of a campaign from a file, in place of `image`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// The sets that are in no batch, in the order of their waves.
    pub members: Vec<CampaignMember>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub batches: Vec<Batch>,
    /// When a batch was last watched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watched_at: Option<Timestamp>,
    /// The waves by number, unless they are only the followers' numbers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waves: Vec<NamedWave>,
    /// What is being asked for the wave that is baking.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checking: Checking,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notify: Vec<Receiver>,
    /// A hash of what was asked for, by which a repeat joins. See [`Campaign::fingerprint`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// Whether a new version started it, and no person.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_automatic: bool,
    /// Why it has begun to roll itself back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    #[serde(rename = "course")]
    pub direction: Direction,
    /// The last control, which is passed on to each set in flight.
    #[serde(rename = "word")]
    pub last_control: Option<Control>,
    /// How many controls there have been.
    #[serde(rename = "words")]
    pub control_seq: u32,
    /// The number of the last `resume`, which an approval that follows at once must not keep from any set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resume_seq: u32,
    #[serde(rename = "steered")]
    pub last_control_sent: Option<Sent>,
    pub wave: u32,
    /// When the soak before the current wave ends.
    pub not_before: Option<Timestamp>,
    /// The regions that an image is known to have reached, by [`CampaignMember::replica`].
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
    /// The place in [`Campaign::images`] of the image that the set takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<usize>,
    /// The version of that image which its model had when the campaign began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The image that the set has, in a draft.
    #[serde(skip)]
    pub image: Option<Image>,
    /// How many instances it has, in a draft.
    #[serde(skip)]
    pub capacity: u64,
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

impl std::iter::Sum for MemberCounts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, it| Self {
            total: sum.total + it.total,
            updated: sum.updated + it.updated,
            failed: sum.failed + it.failed,
            skipped: sum.skipped + it.skipped,
        })
    }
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
            to: None,
            from: None,
            image: None,
            capacity: 0,
        }
    }

    pub fn set_state(&mut self, state: MemberState, reason: impl Into<Option<String>>) {
        self.state = state;
        self.reason = reason.into().map(MemberReason::Other);
    }

    pub fn is_in_flight(&self) -> bool {
        matches!(self.state, MemberState::Running | MemberState::RollingBack)
    }

    /// Names the set's image in the set's region.
    pub fn replica(&self) -> String {
        self.to.map_or_else(|| self.location.clone(), |image| format!("{}/{image}", self.location))
    }

    /// Whether the set has been given a run that has not been rolled back.
    fn has_changes(&self) -> bool {
        self.runs > 0 && self.state != MemberState::RolledBack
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
        members: Vec<CampaignMember>,
        now: Timestamp,
    ) -> Self {
        let mut campaign = Self {
            request,
            image,
            images: Vec::new(),
            members,
            batches: Vec::new(),
            watched_at: None,
            waves: Vec::new(),
            checking: Checking::default(),
            notify: Vec::new(),
            fingerprint: None,
            is_automatic: false,
            cause: None,
            direction: Direction::Forward,
            last_control: None,
            resume_seq: 0,
            control_seq: 0,
            last_control_sent: None,
            wave: 0,
            not_before: None,
            replicated: BTreeSet::new(),
            check_replication_at: None,
            checks_since: None,
            record: RunRecord::started(now),
        };
        campaign.sort_members();
        campaign
    }

    pub(super) fn sort_members(&mut self) {
        self.members.sort_by(|a, b| (a.settings.wave, &a.id).cmp(&(b.settings.wave, &b.id)));
    }

    /// How many sets the campaign has.
    pub fn size(&self) -> usize {
        self.members.len() + self.batches.iter().map(|batch| batch.size).sum::<usize>()
    }

    /// The hash of a campaign's file, or else of its sets. It is stored before any set leaves for a batch.
    pub fn fingerprint(&self) -> String {
        self.fingerprint.clone().unwrap_or_else(|| {
            let keys: BTreeSet<_> = self.members.iter().map(|member| member.id.key()).collect();
            short_hash(&Vec::from_iter(keys).join(" "))
        })
    }

    pub fn image_of(&self, member: &CampaignMember) -> Option<&Image> {
        member.to.and_then(|place| self.images.get(place)).or(self.image.as_ref())
    }

    /// Whether the set's model had its image before the campaign, which then has no image to take back.
    pub fn had_image(&self, member: &CampaignMember) -> bool {
        member.from.is_some() && member.from.as_deref() == self.image_of(member).and_then(Image::version)
    }

    /// What the set is asked to do.
    pub fn job_for(&self, member: &CampaignMember) -> Job {
        let mut job = self.request.job.clone();
        if let Job::Roll { image, rollout, only_forward, .. } = &mut job {
            *image = self.image_of(member).cloned();
            *only_forward = member.to.is_some();
            if let Some(wave) =
                self.named_wave(member.settings.wave).filter(|it| !it.rules.rollout.is_empty())
            {
                *rollout = wave.rules.rollout.over(rollout);
            }
        }
        job
    }

    /// What [`CampaignState::given_up`] has for this campaign, if it does not succeed.
    pub(super) fn versions(&self) -> impl Iterator<Item = String> {
        self.version().map(str::to_owned).into_iter().chain(self.images.iter().map(version_key))
    }

    pub fn version(&self) -> Option<&str> {
        self.image.as_ref()?.version()
    }

    pub fn is_active(&self) -> bool {
        self.record.state().is_active()
    }

    pub fn has_success_in(&self, wave: u32) -> bool {
        self.members.iter().any(|it| it.settings.wave == wave && it.state == MemberState::Succeeded)
            || self.batches.iter().any(|it| it.wave == wave && it.kind == BatchKind::Rolled)
    }

    pub fn in_flight(&self) -> impl Iterator<Item = &CampaignMember> {
        self.members.iter().filter(|member| member.is_in_flight())
    }

    pub fn row(&self, id: &CampaignId, event: Event, detail: Option<String>, now: Timestamp) -> HistoryRow {
        HistoryRow { detail, ..HistoryRow::new(id, &self.request, event, self.record.state(), now) }
    }

    /// Whether a rollback of this campaign is also for some sets of an earlier one.
    fn continues(&self, earlier: &Self) -> bool {
        // An image that an earlier campaign has finished with may have served for months, and is only still listed.
        let is_unfinished = earlier.record.state() != RunState::Succeeded;
        let shares_image = earlier.images.iter().any(|image| self.images.contains(image));
        (self.image.is_some() && earlier.image == self.image)
            || (shares_image
                && (is_unfinished
                    || earlier.images.iter().all(|it| self.images.contains(it))
                        && earlier.images.len() == self.images.len()))
    }

    /// Takes from `earlier` the sets that it gave one of this campaign's images. Neither may have batches.
    fn take_over(&mut self, earlier: &mut Self) {
        let is_changed_here =
            |it: &&CampaignMember| it.runs > 0 && (it.counts.updated > 0 || !self.had_image(it));
        let rolled: BTreeSet<_> = self.members.iter().filter(is_changed_here).map(|it| it.id.key()).collect();
        let place_here =
            |place: usize| self.images.iter().position(|it| earlier.images.get(place) == Some(it));
        let mut taken = BTreeMap::new();
        for member in earlier.members.extract_if(.., |it| it.to.is_none_or(|to| place_here(to).is_some())) {
            if member.has_changes() && !rolled.contains(&member.id.key()) {
                let rolled_by = member.rolled_by.clone().or_else(|| Some(earlier.request.run_id.clone()));
                let to = member.to.and_then(place_here);
                taken.insert(member.id.key(), CampaignMember { acked_seq: 0, rolled_by, to, ..member });
            }
        }
        self.members.retain(|member| !taken.contains_key(&member.id.key()));
        self.members.extend(taken.into_values());
        self.sort_members();
    }

    fn has_changes(&self) -> bool {
        self.members.iter().any(CampaignMember::has_changes)
            || self.batches.iter().any(|it| it.kind == BatchKind::Rolled)
    }
}

/// How [`CampaignState::given_up`] has a version of one of a file's images.
pub(super) fn version_key(image: &Image) -> String {
    image.to_string().to_lowercase()
}

impl CampaignState {
    /// The batches that [`recall`](Self::recall) needs, if it is given no name.
    pub(super) fn batches_to_recall(&self) -> Vec<u64> {
        let Some(current) = &self.campaign else { return Vec::new() };
        let earlier: Vec<_> = self.earlier.iter().filter(|earlier| current.continues(earlier)).collect();
        let all = earlier.iter().copied().chain((!earlier.is_empty()).then_some(current));
        all.flat_map(|campaign| &campaign.batches).map(|batch| batch.number).collect()
    }

    /// Makes the named campaign the current one, so that it can be rolled back. With no name, the current one takes over
    /// the sets of every earlier campaign for the same image.
    pub(super) fn recall(&mut self, named: Option<&RunId>, loaded: &Loaded) -> Result<(), String> {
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
        } else if named.is_none_or(|named| *named == current.request.run_id && !current.images.is_empty()) {
            // The newest first, since a set's last change is the one to undo.
            for earlier in self.earlier.iter_mut().rev() {
                if current.continues(earlier) {
                    current.bring_in_all(loaded);
                    earlier.bring_in_all(loaded);
                    current.take_over(earlier);
                }
            }
            self.earlier.retain(Campaign::has_changes);
        }
        Ok(())
    }

    /// Puts a new campaign in the place of the last.
    pub(super) fn begin(&mut self, campaign: Campaign, items: &mut Vec<Item>, now: Timestamp) {
        let unfinished = self.campaign.as_ref().filter(|last| last.record.state() != RunState::Succeeded);
        self.given_up.extend(unfinished.into_iter().flat_map(Campaign::versions));
        self.earlier.extend(self.campaign.take().filter(Campaign::has_changes));
        while self.earlier.len() > MAX_EARLIER
            || self.earlier.iter().map(Campaign::size).sum::<usize>() > MAX_SETS / 2
        {
            self.earlier.remove(0);
        }
        // Only a person can start a version that was given up, and that gives it another chance.
        for version in campaign.versions() {
            self.given_up.remove(&version);
        }
        if let Some(standing) = &mut self.standing {
            standing.note_started(&campaign.images);
        }
        if !campaign.notify.is_empty() {
            self.outbox.get_or_insert(Outbox::after(self.history_rows));
        }
        let images: Vec<_> = campaign.image.iter().chain(&campaign.images).map(Image::to_string).collect();
        let images = if images.is_empty() { "their own models".to_owned() } else { images.join(" and ") };
        let count = campaign.members.iter().filter(|member| member.state == MemberState::Pending).count();
        self.campaign = Some(campaign);
        self.report(Event::Started, Some(format!("roll {count} scale sets to {images}")), items, now);
    }

    /// Appends a row that tells of the current campaign's new state.
    pub(super) fn report(
        &mut self,
        event: Event,
        detail: Option<String>,
        items: &mut Vec<Item>,
        now: Timestamp,
    ) {
        if let Some((id, campaign)) = self.id.as_ref().zip(self.campaign.as_ref()) {
            self.append(&campaign.row(id, event, detail, now), true, items);
        }
    }

    pub(super) fn append(&mut self, row: &HistoryRow, is_change_of_state: bool, items: &mut Vec<Item>) {
        let mut history = HistoryWriter { rows: &mut self.history_rows, items };
        match self.id.as_ref().zip(self.campaign.as_ref()) {
            Some((id, campaign)) if is_change_of_state && !campaign.notify.is_empty() => {
                history.append_notified(row, &campaign.notification(id));
            }
            _ => history.append(row),
        }
    }
}
