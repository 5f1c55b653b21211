//! What the API's server and its client must agree on: paths, headers and bodies.

mod problem;

use rollset_compute::{CampaignStatus, RunId, RunStatus, Status};
use rollset_spec::{HealthSource, ScaleSetId, TargetId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::problem::{Kind, Problem};

pub const ROOT: &str = "/api/v1/";
pub const MAX_PAGE: usize = 1000;

/// The header that gives the `request_id` of any request that names none, as a message's id does on Service
/// Bus.
pub const IDEMPOTENCY_KEY: &str = "idempotency-key";

/// The header in which the holder of a token names itself. The history marks that name as unverified.
pub const ACTOR: &str = "x-rollset-actor";

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `after` for the next page. Null on the last page.
    pub next: Option<String>,
    /// The documents that could not be read. Each is named on one page only.
    pub unreadable: Vec<String>,
}

/// One reply for each request of a body, in the same order.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Items<T> {
    pub items: Vec<T>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum AnyStatus {
    Set(Box<Status>),
    Campaign(Box<CampaignStatus>),
}

impl AnyStatus {
    pub fn target(&self) -> TargetId {
        match self {
            Self::Set(status) => (&status.target).into(),
            Self::Campaign(status) => (&status.target).into(),
        }
    }

    pub fn run(&self) -> &RunStatus {
        match self {
            Self::Set(status) => &status.run,
            Self::Campaign(status) => &status.run,
        }
    }
}

/// Proof that a request is stored.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Receipt {
    pub target: TargetId,
    pub request_id: String,
    /// The run that the request created, joined or controlled.
    pub run_id: RunId,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Accepted,
    /// The request had been stored before.
    Known,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct LiveSet {
    pub id: ScaleSetId,
    pub name: String,
    pub image: Option<String>,
    pub instances: usize,
    pub stale: usize,
    pub health_source: HealthSource,
    /// The store that owns the set, if any does.
    pub owner: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct OwnImage {
    /// Null if there is no such set, or it has no VM profile.
    pub image: Option<String>,
}

pub fn tag(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
