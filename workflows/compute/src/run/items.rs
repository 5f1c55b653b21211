//! The immutable items beside a checkpoint. Each is a stored format, and carries its version.

use rollset_engine::{EngineError, Item, Target};
use rollset_spec::{Model, ScaleSetId, TargetId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::history::HistoryRow;
use super::request::RunId;
use super::status::RunStatus;
use crate::secrets::{Digest, Pinned, StoredSecret};

const VERSION: u32 = 1;

pub(crate) const HISTORY: &str = "history-";
/// Beside a row of history that changes a run's state: the status at that moment.
pub(crate) const NOTICE: &str = "notice";
pub(crate) const OWNER: &str = "owner";

/// Holds what belongs to no scale set: the store's name, and the refusals of unreadable messages.
pub(crate) fn common() -> Target {
    Target::new("rollset")
}

/// The key of a scale set's checkpoint. Every spelling of its id gives the same one.
pub fn target_of(id: &ScaleSetId) -> Target {
    Target::new(id.key())
}

/// The same for a set or a campaign.
pub fn target_of_any(subject: &TargetId) -> Target {
    match subject {
        TargetId::Set(id) => target_of(id),
        TargetId::Campaign(id) => crate::campaign::target_of(id),
    }
}

/// Proof that a request id has been accepted, and the model that came with it.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredRequest {
    pub(crate) content: Digest,
    pub(crate) model: Option<Model<StoredSecret>>,
    /// For a control: the run that it steered.
    #[serde(rename = "steers")]
    pub(crate) controls: Option<RunId>,
}

pub(crate) fn receipt_id(run: &RunId) -> String {
    format!("request-{run}")
}

pub(crate) fn receipt(run: &RunId, receipt: &StoredRequest) -> Item {
    item(receipt_id(run), receipt)
}

pub(crate) fn model_id(run: &RunId) -> String {
    format!("model-{run}")
}

pub(crate) fn model(run: &RunId, model: &Model<Pinned>) -> Item {
    item(model_id(run), model)
}

pub(crate) fn archive_id(run: &RunId) -> String {
    format!("run-{run}")
}

/// The last word of a run that has left the checkpoint.
pub(crate) fn archive(status: &RunStatus) -> Item {
    item(archive_id(&status.id), status)
}

pub(crate) fn row_id(number: u64) -> String {
    format!("{HISTORY}{number:010}")
}

pub(crate) fn history(id: String, row: &HistoryRow) -> Item {
    item(id, row)
}

pub(crate) fn owner(name: &str) -> Item {
    item(OWNER.to_owned(), &name)
}

pub(crate) fn item(id: String, record: &impl Serialize) -> Item {
    Item { id, body: json!({ "version": VERSION, "record": record }) }
}

pub(crate) fn read<T: DeserializeOwned>(target: &Target, mut body: Value) -> Result<T, EngineError> {
    if let Some(found) = body["version"].as_u64().filter(|found| *found > u64::from(VERSION)) {
        return Err(EngineError::Newer { target: target.clone(), found, known: VERSION });
    }
    let record = body.get_mut("record").map(Value::take).unwrap_or_default();
    serde_json::from_value(record).map_err(|cause| EngineError::corrupt(target, &cause))
}
