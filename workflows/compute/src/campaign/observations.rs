//! What a campaign's step can ask for, and what it has been told.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rollset_spec::{CampaignId, CampaignSpec, Control, Image, ScaleSetId};

use super::batches::Loaded;
use super::file::{Draft, Versions};
use super::followers::Gallery;
use super::state::CampaignMember;
use super::watch::Finding;
use super::waves::MemberReport;
use crate::checks::{Answered, Question};
use crate::notify::Handover;
use crate::ports::Replication;
use crate::run::{Delivered, Event, PortError, RegionalImage, RunId, RunRequest};

pub(crate) enum CampaignRead {
    /// The followers of an image, and the versions that are meant for their regions.
    Gallery(CampaignId, Image),
    /// The campaign that a file with `follow_image` makes of any new versions.
    NewVersions(CampaignId, Box<(CampaignSpec, Versions, RunRequest<()>)>),
    /// Whether a version has reached a region. The set is one in that region, whose subscription is used to ask.
    Replication(String, RegionalImage, ScaleSetId),
    Batch(CampaignId, u64),
    /// An idempotent effect: gives a set in flight its run and the last control, and reads how it is doing.
    SyncMember(Box<MemberSync>),
    /// Whether the instances of a set that is done still serve.
    CheckMember(ScaleSetId, Option<Image>, Option<Timestamp>),
    /// An idempotent effect: asks one of a wave's checks.
    Check(Box<WaveQuestion>),
    /// An idempotent effect: hands rows of history over to the notifier.
    Notify(Box<Handover>),
}

pub(crate) struct MemberSync {
    /// The campaign's request, with the set's own job.
    pub campaign: RunRequest,
    pub image: Option<Image>,
    pub had_image: bool,
    pub member: CampaignMember,
    pub last_control: Option<(u32, Control)>,
    pub resume_seq: u32,
}

pub(crate) struct WaveQuestion {
    pub id: CampaignId,
    pub run: RunId,
    pub wave: String,
    pub images: Vec<String>,
    pub question: Question,
}

pub(crate) enum CampaignAnswer {
    Gallery(Gallery),
    Draft(Box<Draft>),
    Replication(String, Replication),
    Batch(u64, Vec<CampaignMember>),
    Report(MemberReport),
    Checked(ScaleSetId, Finding),
    Answered(Box<Answered>),
    HandedOver(Delivered),
}

#[derive(Default)]
pub(crate) struct CampaignObservations {
    pub gallery: Option<Gallery>,
    pub draft: Option<Box<Draft>>,
    pub replication: BTreeMap<String, Replication>,
    pub read_error: Option<PortError>,
    pub batches: Loaded,
    pub batch_error: Option<PortError>,
    /// For the sets in flight, in their order. A set that could not be reached is asked again at the next step.
    pub reports: Vec<Option<MemberReport>>,
    pub has_synced: bool,
    pub findings: Vec<(ScaleSetId, Finding)>,
    /// When this step asked about the sets that are done, and which batch had its turn.
    pub watched: Option<(Timestamp, Option<u64>)>,
    pub answers: Vec<Answered>,
    pub has_asked: bool,
    pub handed_over: Option<Delivered>,
    pub has_tried_to_notify: bool,
    /// What this step has yet to put in the history.
    pub rows: Vec<(Event, String)>,
}

impl CampaignObservations {
    pub fn batch(&self, id: &CampaignId, number: u64) -> Result<&[CampaignMember], Vec<CampaignRead>> {
        self.batches
            .get(&number)
            .map(Vec::as_slice)
            .ok_or_else(|| vec![CampaignRead::Batch(id.clone(), number)])
    }
}
