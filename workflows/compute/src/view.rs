//! The words between the pure decisions and the world: what may be asked, and what was answered.

use rollset_spec::{Live, Model, Orchestration};
use secrecy::SecretString;

use crate::secrets::{Digest, Pinned};
use crate::{ArmError, Instance, Operation, Progress, RunId, Upgrade, Write};

/// Something to observe.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Read {
    Owner,
    Models(ModelsOf),
    Set,
    Instances(Orchestration),
    Upgrade,
    Operation(Operation),
}

/// Which models a plan is made from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ModelsOf {
    pub run: RunId,
    /// Whether the run has stored its pinned model yet. If not, its request's is pinned now.
    pub pinned: bool,
    pub previous: Vec<RunId>,
}

pub(crate) struct Models {
    pub pinned: Model<Pinned>,
    pub plain: Model<SecretString>,
    /// In the order asked for. A secret that equals the wanted one has its digest, whichever key made it.
    pub previous: Vec<Model<Digest>>,
}

/// What one step has observed. An accessor that has no answer yet returns the read that would give one.
#[derive(Default)]
pub struct View {
    pub(crate) owner: Option<String>,
    pub(crate) models: Option<Models>,
    pub(crate) set: Seen<Option<Live>>,
    pub(crate) instances: Seen<Vec<Instance>>,
    /// Whether the roll has drawn its conclusions from `instances`, which it must do only once.
    pub(crate) digested: bool,
    pub(crate) upgrade: Seen<Option<Upgrade>>,
    pub(crate) poll: Option<(Operation, Result<Progress, ArmError>)>,
    /// Why the last read gave no answer.
    pub(crate) trouble: Option<ArmError>,
    /// For how many poll intervals Azure's counters ask to be left alone.
    pub(crate) pressure: u32,
}

/// An answer, once it has been asked for.
pub(crate) type Seen<T> = Option<T>;

impl View {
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

    pub(crate) fn take_poll(&mut self, operation: &Operation) -> Result<Result<Progress, ArmError>, Read> {
        let answer = self.poll.take_if(|(asked, _)| asked == operation);
        answer.map(|(_, answer)| answer).ok_or_else(|| Read::Operation(operation.clone()))
    }

    /// Azure has changed since it was looked at.
    pub(crate) fn forget_azure(&mut self) {
        (self.set, self.instances, self.upgrade) = (None, None, None);
    }
}

/// A read or a write, with what is needed to carry it out and to keep secrets out of its answer.
pub struct Errand<T> {
    pub(crate) id: rollset_spec::ScaleSetId,
    /// The runs whose secrets Azure may quote.
    pub(crate) models: Vec<RunId>,
    pub(crate) what: T,
}

/// A [`Read`] on its way out of the crate, which only the workflow can open.
pub struct Question(pub(crate) Errand<Read>);

/// A write, likewise.
pub type Call = Errand<Write>;
