//! What a deployment's pure decisions can ask of the world, and the answers that one step has gathered.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::Timestamp;
use rollset_spec::{CampaignId, Image, Live, Model, Orchestration, ResourceKey};
use secrecy::SecretString;

use super::record::TargetRecord;
use crate::ports::{
    ArmError, GroupSnapshot, Instance, Operation, OperationStatus, Replication, Upgrade, VmId,
};
use crate::rollout::{CheckRequest, CheckResults};
use crate::run::{Delivered, OperationState, PollPolicy, PortError, RegionalImage, RunId};
use crate::secrets::{Digest, Pinned};

/// A question for Azure, Key Vault or the store, or an idempotent effect whose result the decision needs.
#[derive(Clone, Debug)]
pub(crate) enum Read {
    Models(ModelsOf),
    /// A stored model, with its secrets left sealed.
    StoredModel(RunId),
    /// Stored models, with a digest for each secret. Key Vault is not asked.
    ModelDigests(Vec<RunId>),
    Set,
    Instances(Orchestration),
    /// Whether these VMs of a Flexible set are protected, which their listing does not say.
    Protection(Vec<VmId>),
    Upgrade,
    /// A group's resources. Those named have just been created, and are asked for by name if no listing has them.
    Group(Vec<ResourceKey>),
    Operation(Operation),
    Versions(RegionalImage),
    Replication(RegionalImage),

    // The rest have effects, each of which is safe to repeat.
    /// The store's name. The first worker to ask chooses it.
    Owner,
    /// Adds the set to the index, and as a follower if it has a campaign.
    AddToIndex(Option<CampaignId>),
    Check(RunId, Box<CheckRequest>),
    /// Delivers the notifications among these rows of history. Rows up to `committed` are in the store.
    Notify {
        rows: RangeInclusive<u64>,
        committed: u64,
    },
}

impl Read {
    /// Completes "another try at …", for a read that has failed.
    pub fn doing(&self) -> &'static str {
        match self {
            Self::Owner
            | Self::AddToIndex(_)
            | Self::StoredModel(_)
            | Self::ModelDigests(_)
            | Self::Notify { .. } => "reading the store",
            Self::Models(_) => "reading the spec's secrets",
            Self::Set | Self::Upgrade | Self::Operation(_) => "reading the scale set",
            Self::Instances(_) | Self::Protection(_) | Self::Check(..) => "listing the instances",
            Self::Group(_) => "reading the group's resources",
            Self::Versions(_) | Self::Replication(_) => "listing the image's versions",
        }
    }
}

/// Which models a plan is made from.
#[derive(Clone, Debug)]
pub(crate) struct ModelsOf {
    pub run: RunId,
    /// Whether the run has stored its pinned model yet. If not, its request's model is pinned now.
    pub pinned: bool,
    pub previous: Vec<RunId>,
    /// An image to use in place of the one that the model names.
    pub image: Option<Box<Image>>,
}

impl ModelsOf {
    /// The model of `run`, to be compared with every model that the set may have.
    pub fn new(run: &RunId, pinned: bool, set: &TargetRecord) -> Self {
        Self { run: run.clone(), pinned, previous: set.previous_runs(), image: None }
    }
}

pub(crate) struct Models {
    pub pinned: Model<Pinned>,
    pub plain: Model<SecretString>,
    /// In the order asked for. A secret that equals the wanted one has the same digest, whichever key made it.
    pub previous: Vec<Model<Digest>>,
}

/// One listing of a set's instances.
#[derive(Default)]
pub(crate) struct InstanceListing {
    pub instances: Vec<Instance>,
    /// Whether the roll has drawn its conclusions from this listing, which it must do only once.
    pub is_reviewed: bool,
    /// The instances whose health was last read before rollset changed them.
    pub outdated_health: BTreeSet<VmId>,
    /// The VMs of a Flexible set whose protection has been read since.
    pub protection_read: BTreeSet<VmId>,
}

/// One listing of a group's resources.
pub(crate) struct GroupListing {
    pub snapshot: GroupSnapshot,
    pub is_reviewed: bool,
}

/// How much of Azure's rate limits this step has seen used.
#[derive(Clone, Copy, Default)]
pub(crate) struct RateLimitUsage {
    /// For how many poll intervals Azure's counters ask that the set be left alone.
    pub pressure: u32,
    /// How many pages the listing of the instances took.
    pub pages: u32,
}

impl RateLimitUsage {
    /// How long the set should be left alone after this step.
    ///
    /// A set's bucket gains ten pages of listing a minute, and running it down blinds the run for a minute. So long
    /// listings are spaced to use just under that:
    /// <https://learn.microsoft.com/azure/virtual-machines/compute-throttling-limits>
    pub fn delay(self, poll: PollPolicy) -> Duration {
        let listing =
            if self.pages > 1 { poll.interval.saturating_mul(self.pages) / 8 * 5 } else { Duration::ZERO };
        listing.max(poll.interval.saturating_mul(self.pressure))
    }
}

/// What one step has observed. An accessor that has no answer yet returns the read that would give one.
#[derive(Default)]
pub(crate) struct Observations {
    pub owner: Option<String>,
    pub models: Option<Models>,
    pub stored_models: BTreeMap<RunId, Model<Pinned>>,
    pub model_digests: Option<(Vec<RunId>, Vec<Model<Digest>>)>,
    pub set: Answer<Option<Live>>,
    pub listing: Answer<InstanceListing>,
    pub upgrade: Answer<Option<Upgrade>>,
    pub group: Answer<GroupListing>,
    pub poll: Option<(Operation, Result<OperationStatus, ArmError>)>,
    /// An image whose versions cannot be listed has none here.
    pub versions: Vec<(RegionalImage, Vec<String>)>,
    pub replication: Vec<(RegionalImage, Replication)>,
    pub checks: CheckResults,
    pub is_indexed: bool,
    pub has_tried_to_notify: bool,
    pub delivered: Option<Delivered>,
    /// What the last read was doing, and why it failed.
    pub read_error: Option<(&'static str, PortError)>,
    pub usage: RateLimitUsage,
}

/// `None` until Azure has been asked, and again once Azure may have changed.
type Answer<T> = Option<T>;

impl Observations {
    pub fn owner(&self) -> Result<&str, Read> {
        self.owner.as_deref().ok_or(Read::Owner)
    }

    /// A step pins its run's model once. It keeps that answer, because the store has it only after the commit.
    pub fn models(&self, of: ModelsOf) -> Result<&Models, Read> {
        self.models.as_ref().ok_or(Read::Models(of))
    }

    pub fn stored_model(&self, run: &RunId) -> Result<&Model<Pinned>, Read> {
        self.stored_models.get(run).ok_or_else(|| Read::StoredModel(run.clone()))
    }

    pub fn model_digests(&self, runs: Vec<RunId>) -> Result<&[Model<Digest>], Read> {
        match &self.model_digests {
            Some((asked, models)) if *asked == runs => Ok(models),
            _ => Err(Read::ModelDigests(runs)),
        }
    }

    pub fn set(&self) -> Result<Option<&Live>, Read> {
        self.set.as_ref().map(Option::as_ref).ok_or(Read::Set)
    }

    pub fn listing(&self, kind: Orchestration) -> Result<&InstanceListing, Read> {
        self.listing.as_ref().ok_or(Read::Instances(kind))
    }

    pub fn instances(&self, kind: Orchestration) -> Result<&[Instance], Read> {
        Ok(&self.listing(kind)?.instances)
    }

    pub fn upgrade(&self) -> Result<Option<&Upgrade>, Read> {
        self.upgrade.as_ref().map(Option::as_ref).ok_or(Read::Upgrade)
    }

    pub fn group(&self) -> Result<&GroupSnapshot, Read> {
        self.group.as_ref().map(|listing| &listing.snapshot).ok_or(Read::Group(Vec::new()))
    }

    pub fn versions(&self, image: &Image, location: &str) -> Result<&Vec<String>, Read> {
        answer_for(&self.versions, image, location).map_err(Read::Versions)
    }

    pub fn replication(&self, image: &Image, location: &str) -> Result<&Replication, Read> {
        answer_for(&self.replication, image, location).map_err(Read::Replication)
    }

    /// Polls an operation, if that is due. Once it has ended, whatever was seen of Azure before is out of date.
    pub fn poll(
        &mut self,
        state: &mut OperationState,
        policy: PollPolicy,
        now: Timestamp,
    ) -> Result<(), Read> {
        let OperationState::Polling { operation, at } = state else { return Ok(()) };
        if *at > now {
            return Ok(());
        }
        let answer = self.poll.take_if(|(asked, _)| asked == operation);
        let (operation, answer) = answer.ok_or_else(|| Read::Operation(operation.clone()))?;
        *state = OperationState::from_poll(operation, answer, policy, now);
        if state.has_ended() {
            self.forget_azure();
        }
        Ok(())
    }

    /// After a write to the set, the next plan starts from nothing.
    pub fn forget_all(&mut self) {
        let Self { has_tried_to_notify, is_indexed, usage, .. } = *self;
        *self = Self { is_indexed, has_tried_to_notify, usage, ..Self::default() };
    }

    pub fn forget_azure(&mut self) {
        self.set = None;
        self.listing = None;
        self.upgrade = None;
        self.group = None;
    }
}

fn answer_for<'a, T>(
    answers: &'a [(RegionalImage, T)],
    image: &Image,
    location: &str,
) -> Result<&'a T, RegionalImage> {
    let wanted = RegionalImage { image: image.clone(), location: location.to_owned() };
    answers.iter().find(|(asked, _)| *asked == wanted).map(|(_, answer)| answer).ok_or(wanted)
}
