//! What a deployment's pure decisions can ask of the world, and the answers that one step has gathered.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rollset_spec::{CampaignId, HealthRule, Image, Live, Model, Orchestration, ResourceKey, Slot};
use secrecy::SecretString;

use super::automation::highest_version;
use super::backends::{BackendHealth, ProbeCall};
use super::health_signal::{Probes, READING_BACKENDS};
use super::record::TargetRecord;
use crate::checks::{Answered, CommandReply, ImageChange, Question};
use crate::notify::Handover;
use crate::ports::{
    ArmError, CommandId, GroupSnapshot, Instance, InstanceId, Operation, OperationStatus, ProbeReport,
    Protection, RateLimitUsage, Replication, Upgrade, VmId,
};
use crate::run::{
    Delivered, Diagnosis, OperationState, PollPolicy, PortError, RegionalImage, RunId, SetHealth,
};
use crate::secrets::{Digest, Pinned};

/// A question for Azure, Key Vault or the store.
#[derive(Clone, Debug)]
pub(crate) enum Read {
    Models(ModelsOf),
    /// A stored model, with its secrets left sealed.
    StoredModel(RunId),
    /// Stored models, with a digest for each secret. Key Vault is not asked.
    ModelDigests(Vec<RunId>),
    /// Whether a run that is over succeeded on every instance.
    Outcome(RunId),
    Set,
    Instances(Orchestration),
    /// One instance of a Uniform set.
    Instance(InstanceId),
    Autoscale,
    /// Whether a VM of a Flexible set is protected, which its listing does not say.
    Protection(InstanceId),
    Upgrade,
    /// A group's resources. Those named have just been created, and are asked for by name if no listing has them.
    Group(Vec<ResourceKey>),
    /// One resource of a group that no listing has.
    Resource(ResourceKey),
    Operation(Operation),
    Versions(RegionalImage),
    Replication(RegionalImage),
    /// What probes these pools.
    Probes(Vec<String>),
    BackendHealth(Box<ProbeCall>),
    /// A Run Command, and the time of asking.
    Command(CommandId, Timestamp),
    /// The rest of what there is to know about an instance that has failed.
    Diagnosis(Box<(Instance, Diagnosis)>),
    Effect(Effect),
    /// Reads that do not depend on one another, to be made side by side.
    All(Vec<Read>),
}

/// The idempotent effects of a deployment. The engine makes them like reads, so each must be safe to repeat.
#[derive(Clone, Debug)]
pub(crate) enum Effect {
    /// The store's name. The first worker to ask chooses it.
    Owner,
    /// Adds the set to the index, and as a follower if it has a campaign.
    AddToIndex(Option<CampaignId>),
    Check(RunId, ImageChange, Box<Question>),
    /// Hands rows of history over to the notifier.
    Notify(Box<Handover>),
}

impl Read {
    pub fn into_parts(self) -> Vec<Self> {
        if let Self::All(parts) = self { parts } else { vec![self] }
    }

    /// Completes "another try at …", for a read that has failed.
    pub fn doing(&self) -> &'static str {
        match self {
            Self::Models(_) => "reading the spec's secrets",
            Self::Set | Self::Upgrade | Self::Operation(_) | Self::All(_) => "reading the scale set",
            Self::Instances(_) | Self::Instance(_) | Self::Protection(_) => "listing the instances",
            Self::Autoscale => "reading the autoscale setting",
            Self::Effect(Effect::Check(..)) | Self::Command(..) => "asking a check",
            Self::Probes(_) | Self::BackendHealth(_) => READING_BACKENDS,
            Self::Diagnosis(_) => "reading why an instance failed",
            Self::Group(_) | Self::Resource(_) => "reading the group's resources",
            Self::Versions(_) | Self::Replication(_) => "listing the image's versions",
            Self::StoredModel(_) | Self::ModelDigests(_) | Self::Outcome(_) | Self::Effect(_) => {
                "reading the store"
            }
        }
    }
}

/// The answer to a [`Read`].
pub(crate) enum Answer {
    Models(Box<Models>),
    StoredModel(RunId, Model<Pinned>),
    ModelDigests(Vec<RunId>, Vec<Model<Digest>>),
    Outcome(RunId, bool),
    Set(Option<Live>),
    Instances(Vec<Instance>),
    Instance(InstanceId, Option<Box<Instance>>),
    Autoscale(Vec<usize>),
    Protection(InstanceId, Protection),
    Upgrade(Option<Upgrade>),
    Group(GroupSnapshot),
    Resource(ResourceKey, Option<Live>),
    Operation(Operation, Result<OperationStatus, ArmError>),
    Versions(RegionalImage, Vec<String>),
    Replication(RegionalImage, Replication),
    Owner(String),
    Indexed,
    Probes(Vec<String>, Probes),
    BackendHealth(Box<ProbeCall>, Result<ProbeReport, ArmError>),
    Command(CommandReply),
    Diagnosis(VmId, Box<Diagnosis>),
    Checked(Box<Answered>),
    Notified(Box<Handover>, Delivered),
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
    pub vm_count: Option<VmCount>,
}

/// What decides how many VMs a group's model is given, besides the model itself.
#[derive(Clone, Copy, Debug)]
pub(crate) struct VmCount {
    /// One more than the highest number of a VM that exists.
    pub existing: u64,
    pub is_undoing: bool,
}

impl VmCount {
    /// Neither a rollback nor a spec that names no count changes the size of a group.
    pub fn resolve(self, asked: Option<u64>, applied: Option<u64>) -> u64 {
        match (asked, applied) {
            (Some(asked), Some(applied)) if self.is_undoing => self.existing.max(asked.min(applied)),
            (Some(asked), _) => asked,
            (None, Some(applied)) => self.existing.max(applied),
            (None, None) => self.existing.max(1),
        }
    }
}

impl ModelsOf {
    /// The model of `run`, to be compared with every model that the set may have.
    pub fn new(run: &RunId, pinned: bool, set: &TargetRecord) -> Self {
        Self { run: run.clone(), pinned, previous: set.previous_runs(), image: None, vm_count: None }
    }
}

pub(crate) struct Models {
    pub pinned: Model<Pinned>,
    pub plain: Model<SecretString>,
    /// In the order asked for. A secret that equals the wanted one has the same digest, whichever key made it.
    pub previous: Vec<Model<Digest>>,
    /// The secrets that cannot be compared, since the key that made their digests is lost. In `previous` they count as
    /// equal, because no disk is to be erased on a guess.
    pub uncompared: BTreeSet<Slot>,
}

impl Models {
    /// The start of a plan's note on the secrets that cannot be compared, if there are any.
    pub fn uncompared_note(&self) -> Option<String> {
        let slots: Vec<_> = self.uncompared.iter().map(Slot::to_string).collect();
        let why =
            "cannot be compared with what was last applied, since the sealing key of that time is missing";
        (!slots.is_empty()).then(|| format!("{}: {why}", slots.join(", ")))
    }
}

/// One listing of a set's instances, or some of them that have been read one by one.
#[derive(Default)]
pub(crate) struct InstanceListing {
    pub instances: Vec<Instance>,
    /// The VMs that are listed with a Flexible set, and are not its instances.
    pub outsiders: Vec<Instance>,
    /// The instances that were asked for, unless all were.
    pub asked: Option<Vec<InstanceId>>,
    /// From how many of the instances the roll has drawn its conclusions, which it must do only once.
    pub reviewed: Option<usize>,
    /// The instances whose health has not been read since they were changed or booted.
    pub outdated_health: BTreeSet<VmId>,
    /// The VMs of a Flexible set whose protection has been read since.
    pub protection_read: BTreeSet<VmId>,
}

impl InstanceListing {
    pub fn is_partial(&self) -> bool {
        self.asked.is_some()
    }

    /// Whether `instance.protection` can be believed. A Flexible set's listing does not say.
    pub fn shows_protection(&self, instance: &Instance, kind: Orchestration) -> bool {
        kind == Orchestration::Uniform || self.protection_read.contains(&instance.vm_id)
    }
}

/// One listing of a group's resources.
pub(crate) struct GroupListing {
    pub snapshot: GroupSnapshot,
    pub is_reviewed: bool,
}

/// What one step has observed. An accessor that has no answer yet returns the read that would give one.
#[derive(Default)]
pub(crate) struct Observations {
    pub owner: Option<String>,
    pub models: Option<Models>,
    pub stored_models: BTreeMap<RunId, Model<Pinned>>,
    pub model_digests: Option<(Vec<RunId>, Vec<Model<Digest>>)>,
    pub outcomes: BTreeMap<RunId, bool>,
    pub set: Fetched<Option<Live>>,
    pub listing: Fetched<InstanceListing>,
    pub upgrade: Fetched<Option<Upgrade>>,
    pub group: Fetched<GroupListing>,
    pub polls: Vec<(Operation, Result<OperationStatus, ArmError>)>,
    /// An image whose versions cannot be listed has none here.
    pub versions: Vec<(RegionalImage, Vec<String>)>,
    pub replication: Vec<(RegionalImage, Replication)>,
    pub probes: BTreeMap<Vec<String>, Probes>,
    /// The health that listings are given as they come in.
    pub backends: Option<BackendHealth>,
    // These four are taken into the checkpoint before anything is decided.
    pub probe_reports: Vec<(ProbeCall, Result<ProbeReport, ArmError>)>,
    pub commands: Vec<CommandReply>,
    pub diagnoses: Vec<(VmId, Diagnosis)>,
    pub answers: Vec<Answered>,
    pub is_indexed: bool,
    pub has_tried_to_notify: bool,
    pub handed_over: Option<(Box<Handover>, Delivered)>,
    /// What the last read was doing, and why it failed.
    pub read_error: Option<(&'static str, PortError)>,
    pub usage: RateLimitUsage,
    /// The usage of a listing that the set's pace has yet to allow for.
    pub listing_usage: Option<RateLimitUsage>,
    pub autoscale_maximums: Option<Vec<usize>>,
}

/// `None` until Azure has been asked, and again once Azure may have changed.
type Fetched<T> = Option<T>;

impl Observations {
    pub fn owner(&self) -> Result<&str, Read> {
        self.owner.as_deref().ok_or(Read::Effect(Effect::Owner))
    }

    /// Counts the instances that this step has listed. It counts none of those that were read one by one.
    pub fn health(&self, rule: HealthRule, now: Timestamp) -> SetHealth {
        let of_set = self.listing.iter().filter(|it| it.asked.is_none()).flat_map(|it| &it.instances);
        let of_group = self.group.iter().flat_map(|listing| listing.snapshot.machines.values());
        SetHealth::of(
            &of_set.chain(of_group).map(|instance| instance.judged_by(rule)).collect::<Vec<_>>(),
            now,
        )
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

    pub fn has_proved_its_model(&self, run: &RunId) -> Result<bool, Read> {
        self.outcomes.get(run).copied().ok_or_else(|| Read::Outcome(run.clone()))
    }

    pub fn set(&self) -> Result<Option<&Live>, Read> {
        self.set.as_ref().map(Option::as_ref).ok_or(Read::Set)
    }

    pub fn listing(&self, kind: Orchestration) -> Result<&InstanceListing, Read> {
        self.listing.as_ref().filter(|listing| !listing.is_partial()).ok_or(Read::Instances(kind))
    }

    /// The whole listing, or else the instances that have been read in its place.
    pub fn latest(&self, kind: Orchestration) -> Result<&InstanceListing, Read> {
        self.listing.as_ref().ok_or(Read::Instances(kind))
    }

    /// Reads those of these instances that this step has not.
    pub fn read_instances(&mut self, ids: Vec<InstanceId>) -> Result<(), Read> {
        let partial = || InstanceListing { asked: Some(Vec::new()), ..InstanceListing::default() };
        let Some(asked) = &self.listing.get_or_insert_with(partial).asked else { return Ok(()) };
        let unread: Vec<_> = ids.into_iter().filter(|id| !asked.contains(id)).map(Read::Instance).collect();
        if unread.is_empty() { Ok(()) } else { Err(Read::All(unread)) }
    }

    /// The most that autoscale may allow a set of this capacity. Which profile is in force is not known, but none is
    /// whose maximum the set is above.
    pub fn autoscale_maximum(&self, capacity: usize) -> Result<Option<usize>, Read> {
        let maximums = self.autoscale_maximums.as_ref().ok_or(Read::Autoscale)?.iter().copied();
        Ok(maximums.clone().filter(|maximum| *maximum >= capacity).min().or(maximums.max().map(|_| capacity)))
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

    /// The highest version of the image that is published in `location`, if any can be listed.
    pub fn newest_version(&self, image: &Image, location: &str) -> Result<Option<String>, Read> {
        let published = answer_for(&self.versions, image, location).map_err(Read::Versions)?;
        Ok(highest_version(published.iter().map(String::as_str)))
    }

    pub fn replication(&self, image: &Image, location: &str) -> Result<&Replication, Read> {
        answer_for(&self.replication, image, location).map_err(Read::Replication)
    }

    pub fn probes<'a>(&self, pools: impl IntoIterator<Item = &'a str>) -> Result<Probes, Read> {
        let pools = Vec::from_iter(pools.into_iter().map(str::to_lowercase).collect::<BTreeSet<_>>());
        if pools.is_empty() {
            Ok(Probes::default())
        } else {
            self.probes.get(&pools).cloned().ok_or(Read::Probes(pools))
        }
    }

    /// Polls the operations that are due, side by side. Once one has ended, what was seen of Azure is out of date.
    pub fn poll<'a>(
        &mut self,
        states: impl IntoIterator<Item = &'a mut OperationState>,
        policy: PollPolicy,
        now: Timestamp,
    ) -> Result<(), Read> {
        let mut unasked = Vec::new();
        for state in states {
            let OperationState::Polling { operation, at } = state else { continue };
            if now < *at {
                continue;
            }
            let Some((operation, answer)) = self.polls.extract_if(.., |(asked, _)| asked == operation).next()
            else {
                unasked.push(Read::Operation(operation.clone()));
                continue;
            };
            *state = OperationState::from_poll(operation, answer, policy, now);
            if state.has_ended() {
                self.forget_azure();
            }
        }
        if unasked.is_empty() { Ok(()) } else { Err(Read::All(unasked)) }
    }

    pub fn absorb(&mut self, answer: Answer) {
        match answer {
            Answer::Models(models) => self.models = Some(*models),
            Answer::StoredModel(run, model) => self.stored_models.extend([(run, model)]),
            Answer::ModelDigests(runs, models) => self.model_digests = Some((runs, models)),
            Answer::Outcome(run, has_succeeded) => self.outcomes.extend([(run, has_succeeded)]),
            Answer::Set(live) => self.set = Some(live),
            Answer::Instances(mut instances) => {
                self.backends.iter().for_each(|backends| backends.give_to(&mut instances));
                let (instances, outsiders) = instances.into_iter().partition(|vm| vm.outsider.is_none());
                self.listing = Some(InstanceListing { instances, outsiders, ..Default::default() });
            }
            Answer::Instance(id, mut instance) => {
                self.backends.iter().for_each(|backends| backends.give_to(instance.as_deref_mut()));
                let Some(InstanceListing { instances, asked: Some(asked), .. }) = &mut self.listing else {
                    return;
                };
                asked.push(id);
                instances.extend(instance.map(|instance| *instance));
            }
            Answer::Autoscale(maximums) => self.autoscale_maximums = Some(maximums),
            Answer::Protection(id, protection) => {
                let Some(listing) = &mut self.listing else { return };
                for instance in listing.instances.iter_mut().filter(|instance| instance.id == id) {
                    instance.protection = protection;
                    listing.protection_read.insert(instance.vm_id.clone());
                }
            }
            Answer::Upgrade(upgrade) => self.upgrade = Some(upgrade),
            Answer::Group(mut snapshot) => {
                self.backends.iter().for_each(|backends| backends.give_to(snapshot.machines.values_mut()));
                self.group = Some(GroupListing { snapshot, is_reviewed: false });
            }
            Answer::Resource(key, live) => {
                let Some(GroupListing { snapshot, .. }) = &mut self.group else { return };
                snapshot.inventory.resources.extend(live.map(|live| (key.clone(), live)));
                snapshot.unlisted.insert(key);
            }
            Answer::Operation(operation, status) => self.polls.push((operation, status)),
            Answer::Versions(image, versions) => self.versions.push((image, versions)),
            Answer::Replication(image, replication) => self.replication.push((image, replication)),
            Answer::Owner(name) => self.owner = Some(name),
            Answer::Indexed => self.is_indexed = true,
            Answer::Probes(pools, probes) => self.probes.extend([(pools, probes)]),
            Answer::BackendHealth(call, report) => self.probe_reports.push((*call, report)),
            Answer::Command(reply) => self.commands.push(reply),
            Answer::Diagnosis(vm, diagnosis) => self.diagnoses.push((vm, *diagnosis)),
            Answer::Checked(answer) => self.answers.push(*answer),
            Answer::Notified(handover, delivered) => self.handed_over = Some((handover, delivered)),
        }
    }

    pub fn add_usage(&mut self, usage: RateLimitUsage) {
        self.usage.pressure = self.usage.pressure.max(usage.pressure);
        if usage.pages > 0 {
            self.usage = RateLimitUsage { pressure: self.usage.pressure, ..usage };
            self.listing_usage = Some(usage);
        }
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
