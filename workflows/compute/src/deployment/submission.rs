//! A request on its way into a checkpoint, with its secrets already sealed.

use jiff::Timestamp;
use rollset_engine::Item;
use rollset_spec::{Configure, Control, Model, RollbackOptions, Rollout, ScaleSetId};

use super::enrolment::Enrolment;
use super::record::TargetRecord;
use crate::run::{
    ActionKind, Config, Event, HistoryRow, Job, RunId, RunRequest, Sender, StoredRequest, items,
};
use crate::secrets::StoredSecret;

/// What a submission asks of a set.
#[derive(Clone, derive_more::From)]
pub(crate) enum Intent {
    #[from(Job)]
    Run(Box<Job>),
    /// With the run that the control names, if it names one.
    Control(Control, Option<RunId>, RollbackOptions),
    /// A `resume` that passes these checks for the rest of the run.
    #[from(skip)]
    Override(Vec<String>, Option<RunId>),
    Configure(Box<Configure>, Option<Box<Enrolment>>),
}

impl Intent {
    pub fn rules_mut(&mut self) -> Option<&mut Rollout> {
        match self {
            Self::Run(job) => job.rules_mut(),
            Self::Configure(configure, _) => Some(configure.rollout.values_mut()),
            Self::Control(..) | Self::Override(..) => None,
        }
    }
}

pub(crate) struct Submission {
    pub id: ScaleSetId,
    pub request: RunRequest<Intent>,
    pub model: Option<Model<StoredSecret>>,
    /// The request came by no broker, so it goes last in the queue whatever the clocks say.
    pub is_direct: bool,
    /// The request has no id of its own, so sending it again means "carry on with that run".
    pub may_join: bool,
    /// For a control that a campaign passes on: its number there. A slow worker may bring one after the next.
    pub campaign_seq: Option<u32>,
}

impl Submission {
    /// A request of rollset's own. Its time is the earliest possible, so that it supersedes no person's request.
    pub fn internal(id: &ScaleSetId, request_id: String, sender: Sender, intent: Intent) -> Self {
        let request = RunRequest::internal(&id.key(), request_id, sender, intent, Timestamp::UNIX_EPOCH);
        Self { id: id.clone(), request, model: None, is_direct: true, may_join: false, campaign_seq: None }
    }

    pub fn action(&self) -> ActionKind {
        match &self.request.job {
            Intent::Run(job) => job.kind(),
            Intent::Control(control, ..) => (*control).into(),
            Intent::Override(..) => ActionKind::Resume,
            Intent::Configure(..) => ActionKind::Configure,
        }
    }

    /// Checks the allow-lists. For rollset's own requests, this is the only check before they are stored.
    pub fn authorize(&self, config: &Config, set: &TargetRecord) -> Result<(), String> {
        let Config { allowed, keyring, .. } = config;
        match &self.request.job {
            Intent::Run(job) => allowed.job(&self.id, job, &set.rules_for(job), keyring),
            Intent::Control(..) | Intent::Override(..) | Intent::Configure(..) => {
                let verdict = allowed.set(&self.id).and(allowed.action(&self.action().to_string()));
                verdict.map_err(|forbidden| forbidden.to_string())
            }
        }
    }

    /// The item by which a repeat of the request is recognised.
    pub fn stored(&self, controlled_run: Option<RunId>) -> Item {
        let stored =
            StoredRequest { author: self.request.author.clone(), model: self.model.clone(), controlled_run };
        items::item(items::request_id(&self.request.run_id), &stored)
    }

    /// A row of history about the request, which names no run yet.
    pub fn row(&self, event: Event, now: Timestamp) -> HistoryRow {
        HistoryRow {
            request_id: self.request.request_id.clone(),
            action: Some(self.action()),
            note: self.request.note.clone(),
            ..HistoryRow::bare(Some((&self.id).into()), event, self.request.sender.clone(), now)
        }
    }
}
