//! The words between the pure decisions and the world: what may be asked, and what was answered.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use rollset_spec::{CampaignId, Image, Live, Model, Orchestration, ResourceKey};
use secrecy::SecretString;
use url::Url;

use super::vm_group::plan::GroupPlan;
use crate::ports::{
    ArmError, GroupSnapshot, Instance, Operation, OperationStatus, Replication, Upgrade, VmId, Write,
};
use crate::run::{Delivered, RunId};
use crate::secrets::{Digest, Pinned};

/// Something to observe.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Read {
    Owner,
    Models(ModelsOf),
    Set,
    Instances(Orchestration),
    /// Completes these entries of a Flexible set's listing.
    Protection(Vec<VmId>),
    Upgrade,
    /// A group's resources, of which these have just been created.
    Group(Vec<ResourceKey>),
    /// Stored models, with a digest for each secret. Key Vault is not asked.
    StoredModels(Vec<RunId>),
    Replication {
        image: Box<Image>,
        location: String,
    },
    Operation(Operation),
    /// A stored model, with its secrets left sealed.
    Stored(RunId),
    Versions {
        image: Box<Image>,
        location: String,
    },
    /// Puts the set on the register, as a follower too if it has a campaign.
    AddToIndex(Option<CampaignId>),
    /// Asking a hook may be repeated freely, so it counts as a read.
    Drain {
        url: Box<Url>,
        run: RunId,
        instances: Vec<Instance>,
    },
    /// So may telling the listener of these rows of history. Those up to `stored` have been committed.
    Notify {
        rows: RangeInclusive<u64>,
        stored: u64,
    },
}

impl Read {
    pub fn doing(&self) -> &'static str {
        match self {
            Self::Owner
            | Self::AddToIndex(_)
            | Self::Stored(_)
            | Self::StoredModels(_)
            | Self::Notify { .. } => "reading the store",
            Self::Models(_) => "reading the spec's secrets",
            Self::Set | Self::Upgrade | Self::Operation(_) => "reading the scale set",
            Self::Instances(_) | Self::Protection(_) | Self::Drain { .. } => "listing the instances",
            Self::Group(_) => "reading the group's resources",
            Self::Versions { .. } | Self::Replication { .. } => "listing the image's versions",
        }
    }
}

/// Which models a plan is made from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ModelsOf {
    pub run: RunId,
    /// Whether the run has stored its pinned model yet. If not, its request's is pinned now.
    pub pinned: bool,
    pub previous: Vec<RunId>,
    /// In place of the image that the request names.
    pub image: Option<Box<Image>>,
}

pub(crate) struct Models {
    pub pinned: Model<Pinned>,
    pub plain: Model<SecretString>,
    /// In the order asked for. A secret that equals the wanted one has its digest, whichever key made it.
    pub previous: Vec<Model<Digest>>,
}

/// What one step has observed. An accessor that has no answer yet returns the read that would give one.
#[derive(Default)]
pub struct Observations {
    pub(crate) owner: Option<String>,
    pub(crate) models: Option<Models>,
    pub(crate) set: Seen<Option<Live>>,
    pub(crate) instances: Seen<Vec<Instance>>,
    /// Whether the roll has drawn its conclusions from `instances`, which it must do only once.
    pub(crate) digested: bool,
    /// Those of them whose good health was read too early to be believed.
    pub(crate) discounted: BTreeSet<VmId>,
    /// The instances of a Flexible set whose protection has been looked up.
    pub(crate) vetted: BTreeSet<VmId>,
    pub(crate) upgrade: Seen<Option<Upgrade>>,
    pub(crate) group: Seen<GroupSnapshot>,
    /// What was made of `group`, which is too costly to work out before each of many calls.
    pub(crate) group_plan: Option<Box<GroupPlan>>,
    pub(crate) stored_models: Option<(Vec<RunId>, Vec<Model<Digest>>)>,
    pub(crate) replication: Option<Replication>,
    pub(crate) poll: Option<(Operation, Result<OperationStatus, ArmError>)>,
    pub(crate) stored: BTreeMap<RunId, Model<Pinned>>,
    /// Empty if they cannot be listed.
    pub(crate) versions: Option<Vec<String>>,
    pub(crate) drains: BTreeMap<VmId, Result<(), String>>,
    pub(crate) is_indexed: bool,
    pub(crate) delivered: Option<Delivered>,
    /// Whether this step has had its try at the listener.
    pub(crate) flushed: bool,
    /// What the last read was doing, and why it gave no answer.
    pub(crate) read_error: Option<(&'static str, ArmError)>,
    /// For how many poll intervals Azure's counters ask to be left alone.
    pub(crate) pressure: u32,
    /// How many pages a listing of the instances has cost the set's allowance.
    pub(crate) pages: u32,
}

/// An answer, once it has been asked for.
pub(crate) type Seen<T> = Option<T>;

impl Observations {
    pub(crate) fn owner(&self) -> Result<&str, Read> {
        self.owner.as_deref().ok_or(Read::Owner)
    }

    pub(crate) fn models(&self, of: ModelsOf) -> Result<&Models, Read> {
        self.models.as_ref().ok_or(Read::Models(of))
    }

    pub(crate) fn set(&self) -> Result<Option<&Live>, Read> {
        self.set.as_ref().map(Option::as_ref).ok_or(Read::Set)
    }

    pub(crate) fn instances(&self, kind: Orchestration) -> Result<&[Instance], Read> {
        self.instances.as_deref().ok_or(Read::Instances(kind))
    }

    pub(crate) fn upgrade(&self) -> Result<Option<&Upgrade>, Read> {
        self.upgrade.as_ref().map(Option::as_ref).ok_or(Read::Upgrade)
    }

    pub(crate) fn group(&self) -> Result<&GroupSnapshot, Read> {
        self.group.as_ref().ok_or(Read::Group(Vec::new()))
    }

    pub(crate) fn stored_models(&self, runs: Vec<RunId>) -> Result<&[Model<Digest>], Read> {
        let answer = self.stored_models.as_ref().filter(|(asked, _)| *asked == runs);
        answer.map(|(_, models)| models.as_slice()).ok_or(Read::StoredModels(runs))
    }

    pub(crate) fn replication(&self, image: &Image, location: &str) -> Result<&Replication, Read> {
        let read = || Read::Replication { image: Box::new(image.clone()), location: location.to_owned() };
        self.replication.as_ref().ok_or_else(read)
    }

    pub(crate) fn take_poll(
        &mut self,
        operation: &Operation,
    ) -> Result<Result<OperationStatus, ArmError>, Read> {
        let answer = self.poll.take_if(|(asked, _)| asked == operation);
        answer.map(|(_, answer)| answer).ok_or_else(|| Read::Operation(operation.clone()))
    }

    pub(crate) fn stored(&self, run: &RunId) -> Result<&Model<Pinned>, Read> {
        self.stored.get(run).ok_or_else(|| Read::Stored(run.clone()))
    }

    pub(crate) fn versions(&self, image: &Image, location: &str) -> Result<&[String], Read> {
        self.versions
            .as_deref()
            .ok_or_else(|| Read::Versions { image: Box::new(image.clone()), location: location.to_owned() })
    }

    /// The set has been written, so a plan starts from nothing.
    pub(crate) fn forget_all(&mut self) {
        *self = Self {
            flushed: self.flushed,
            is_indexed: self.is_indexed,
            pressure: self.pressure,
            pages: self.pages,
            ..Self::default()
        };
    }

    /// Azure has changed since it was looked at.
    pub(crate) fn forget_azure(&mut self) {
        (self.set, self.instances, self.upgrade) = (None, None, None);
        (self.group, self.group_plan) = (None, None);
    }
}

/// A read or a write, with what is needed to carry it out and to keep secrets out of its answer.
pub struct Scoped<T> {
    pub(crate) id: rollset_spec::ScaleSetId,
    /// The runs whose secrets Azure may quote.
    pub(crate) models: Vec<RunId>,
    pub(crate) what: T,
}

/// A [`Read`] on its way out of the crate, which only the workflow can open.
pub struct Question(pub(crate) Scoped<Read>);

/// A write, likewise.
pub type Call = Scoped<Write>;
