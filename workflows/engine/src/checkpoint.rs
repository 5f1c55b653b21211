//! The one mutable document that a target has.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{EngineError, Etag, Stored, Target, WakeUp, WorkerId};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Checkpoint<S> {
    pub version: u32,
    /// Tells our own write from another's when a reply is lost.
    pub write_id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<Claim>,
    /// Under a claim, the time at which another worker may take over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wake: Option<Wake>,
    pub state: S,
    #[serde(skip)]
    pub etag: Option<Etag>,
}

/// Held from the commit that intends a call to the commit that records its outcome.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub id: String,
    pub worker: WorkerId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Wake {
    pub id: String,
    pub at: Timestamp,
}

impl<S: DeserializeOwned + Default> Checkpoint<S> {
    pub fn open(target: &Target, stored: Option<Stored>, known: u32) -> Result<Self, EngineError> {
        let Some(Stored { body, etag }) = stored else {
            let (write_id, state) = Default::default();
            return Ok(Self { version: known, write_id, claim: None, wake: None, state, etag: None });
        };
        Ok(Self { etag: Some(etag), ..Self::read(target, body, known)? })
    }

    pub fn read(target: &Target, body: Value, known: u32) -> Result<Self, EngineError> {
        // The version comes first: a newer document may well parse, and lose fields when written back.
        if let Some(found) = body["version"].as_u64().filter(|found| *found > u64::from(known)) {
            return Err(EngineError::Newer { target: target.clone(), found, known });
        }
        serde_json::from_value(body).map_err(|cause| EngineError::corrupt(target, &cause))
    }
}

impl<S> Checkpoint<S> {
    pub fn wake_up(&self, target: &Target) -> Option<WakeUp> {
        let Wake { id, at } = self.wake.clone()?;
        Some(WakeUp { version: WakeUp::VERSION, id, target: target.clone(), at })
    }
}
