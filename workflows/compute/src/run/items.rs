//! The keys of the store, and the immutable items beside each checkpoint. Every item carries its version.

use rollset_engine::{EngineError, HISTORY, Item, Target};
use rollset_spec::{CampaignId, Model, ScaleSetId, TargetId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::request::{Author, RunId};
use super::status::RunStatus;
use crate::secrets::{Pinned, StoredSecret};

const VERSION: u32 = 1;

/// The member of a history item that holds the status to notify of.
pub(crate) const NOTIFICATION: &str = "notice";
pub(crate) const OWNER: &str = "owner";

/// The workflow that a checkpoint belongs to, which its key shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WorkflowKind {
    Deployment,
    Campaign,
    DriftScan,
    Notifier,
}

impl WorkflowKind {
    /// How the workflow's keys start. A deployment's key is an ARM id, and the drift scan's is this whole word.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Deployment => "/",
            Self::Campaign => "campaign:",
            Self::DriftScan => "patrol",
            Self::Notifier => "notify:",
        }
    }

    pub fn of(target: &Target) -> Option<Self> {
        let all = [Self::Deployment, Self::Campaign, Self::DriftScan, Self::Notifier];
        all.into_iter().find(|kind| target.as_str().starts_with(kind.prefix()))
    }
}

/// The key of what belongs to no workflow: the store's name, the index, and refusals of unreadable messages.
pub(crate) fn common() -> Target {
    Target::new("rollset")
}

/// The key of a scale set's checkpoint. Every spelling of the set's id gives the same key.
pub fn target_of(id: &ScaleSetId) -> Target {
    Target::new(id.key())
}

pub(crate) fn target_of_campaign(id: &CampaignId) -> Target {
    Target::new(format!("{}{}", WorkflowKind::Campaign.prefix(), id.key()))
}

/// The key of a set's or a campaign's checkpoint.
pub fn target_of_any(id: &TargetId) -> Target {
    match id {
        TargetId::Set(id) => target_of(id),
        TargetId::Campaign(id) => target_of_campaign(id),
    }
}

/// The key of the checkpoint that delivers a set's or a campaign's notifications.
pub fn notifier_of(source: &Target) -> Target {
    Target::new(format!("{}{source}", WorkflowKind::Notifier.prefix()))
}

/// Proof that a request id has been accepted, and the model that came with the request.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredRequest {
    #[serde(rename = "content")]
    pub(crate) author: Author,
    pub(crate) model: Option<Model<StoredSecret>>,
    /// For a control: the run that it acted on.
    #[serde(rename = "steers")]
    pub(crate) controlled_run: Option<RunId>,
}

pub(crate) fn request_id(run: &RunId) -> String {
    format!("request-{run}")
}

pub(crate) fn model_id(run: &RunId) -> String {
    format!("model-{run}")
}

pub(crate) fn model(run: &RunId, model: &Model<Pinned>) -> Item {
    item(model_id(run), model)
}

pub(crate) fn diagnosis_id(run: &RunId, number: u64) -> String {
    format!("diagnosis-{run}-{number}")
}

pub(crate) fn archive_id(run: &RunId) -> String {
    format!("run-{run}")
}

/// The last status of a run that has left the checkpoint.
pub(crate) fn archive(status: &RunStatus) -> Item {
    item(archive_id(&status.id), status)
}

pub(crate) fn batch_id(number: u64) -> String {
    format!("sets-{number}")
}

pub(crate) fn row_id(number: u64) -> String {
    format!("{HISTORY}{number:010}")
}

pub(crate) fn item(id: String, record: &impl Serialize) -> Item {
    Item { id, body: json!({ "version": VERSION, "record": record }) }
}

pub(crate) fn read<T: DeserializeOwned>(target: &Target, mut body: Value) -> Result<T, EngineError> {
    refuse_newer(target, body["version"].as_u64())?;
    let record = body.get_mut("record").map(Value::take).unwrap_or_default();
    serde_json::from_value(record).map_err(|cause| EngineError::corrupt(target, &cause))
}

/// As [`read`], from JSON text. What stands beside the record, such as a notification, is passed over.
pub(crate) fn read_text<T: DeserializeOwned>(target: &Target, body: &[u8]) -> Result<T, EngineError> {
    #[derive(Deserialize)]
    struct Body<'a> {
        version: Option<u64>,
        #[serde(borrow)]
        record: Option<&'a RawValue>,
    }
    let corrupt = |cause| EngineError::corrupt(target, &cause);
    let Body { version, record } = serde_json::from_slice(body).map_err(corrupt)?;
    refuse_newer(target, version)?;
    serde_json::from_str(record.unwrap_or(RawValue::NULL).get()).map_err(corrupt)
}

fn refuse_newer(target: &Target, version: Option<u64>) -> Result<(), EngineError> {
    match version.filter(|found| *found > u64::from(VERSION)) {
        Some(found) => Err(EngineError::Newer { target: target.clone(), found, known: VERSION }),
        None => Ok(()),
    }
}
