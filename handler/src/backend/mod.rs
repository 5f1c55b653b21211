//! Where commands take their business: to the store itself, or to a server that has it.
//!
//! The API answers by calling the first kind of [`Desk`], and the second kind calls the API. So a command
//! prints the same and ends the same with `--server` as without.

mod live_sets;
mod local;
mod lookup;
mod remote;
mod requests;

use std::time::Duration;

use async_trait::async_trait;
use rollset_compute::{CampaignStatus, Drift, DryRun, HistoryRow, RequestMeta, RunId, Status};
use rollset_spec::{
    AnyRequest, CampaignControl, CampaignId, Converted, Request, ScaleSetId, Scope, TargetId,
};

pub use self::live_sets::Survey;
pub use self::remote::Remote;
pub use self::requests::{RollOfMany, metas};
use crate::app::{self, App};
use crate::error::Failure;
use crate::settings::variable;
use crate::wire::{LiveSet, Receipt};

#[async_trait]
pub trait Desk: Send + Sync {
    /// Stores a request or a control. One that makes no run is an error, and is in the history.
    async fn accept(&self, ask: AnyRequest, meta: &RequestMeta) -> Result<Receipt, Failure>;

    async fn preview(&self, request: Request, meta: &RequestMeta) -> Result<DryRun, Failure>;

    /// The campaign that a control would steer, if the control applies to it.
    async fn preview_control(
        &self,
        control: &CampaignControl,
        meta: &RequestMeta,
    ) -> Result<CampaignStatus, Failure>;

    async fn start_campaign(&self, roll: &RollOfMany, meta: &RequestMeta) -> Result<Receipt, Failure>;

    async fn preview_campaign(
        &self,
        roll: &RollOfMany,
        meta: &RequestMeta,
    ) -> Result<CampaignStatus, Failure>;

    /// With `run` in the leading place, if one is named.
    async fn status(&self, id: &ScaleSetId, run: Option<&RunId>) -> Result<Option<Status>, Failure>;

    async fn statuses(&self) -> Result<Found<Status>, Failure>;

    async fn campaign(&self, id: &CampaignId) -> Result<Option<CampaignStatus>, Failure>;

    async fn campaigns(&self) -> Result<Found<CampaignStatus>, Failure>;

    async fn history(&self, id: Option<&TargetId>) -> Result<Vec<HistoryRow>, Failure>;

    /// Checks one set now, or every set that is watched.
    async fn drift(&self, id: Option<&ScaleSetId>) -> Result<Vec<Drift>, Failure>;

    async fn export(&self, id: &ScaleSetId) -> Result<Converted, Failure>;

    /// Makes a step if that is this process's job, and says how long to pause before the next look.
    async fn step(&self, subject: &TargetId) -> Result<Duration, Failure>;

    /// Whether runs go on when this process has ended.
    fn is_staffed(&self) -> bool;

    /// What whoever stores a request here should first be warned of.
    fn caveat(&self) -> Option<&'static str>;
}

/// How often a follower looks for the work of other processes. A read of Cosmos DB is paid for, and one of
/// SQLite is not.
const LOOK_NEARBY: Duration = Duration::from_millis(200);
const LOOK_SHARED: Duration = Duration::from_secs(2);

/// Sets whose instances are listed at once. Listings have the scarcest of Azure's allowances.
const AT_ONCE: usize = 4;

/// Which desk: `--server`, if it was given.
pub struct Venue(pub Option<String>);

impl Venue {
    pub fn server(&self) -> Option<&str> {
        self.0.as_deref().map(str::trim).filter(|server| !server.is_empty())
    }

    pub fn open(&self) -> Result<Box<dyn Desk>, Failure> {
        Ok(match self.server() {
            Some(server) => Box::new(Remote::new(server, &variable)?),
            None => Box::new(App::open()?),
        })
    }

    /// The sets that Azure has in a scope. This needs no store, and so creates none.
    pub async fn live_sets(&self, scope: &Scope) -> Result<Vec<LiveSet>, Failure> {
        if let Some(server) = self.server() {
            return Remote::new(server, &variable)?.live_sets(scope).await;
        }
        let (settings, tokens) = app::connect()?;
        let arm = rollset_adapters::Arm::new(settings.arm, tokens);
        let survey = Survey { arm: &arm, allowed: &settings.allowed };
        survey.describe(survey.sets(scope).await?).await
    }
}

/// What the store holds. A document that cannot be read is named, and hides no other.
#[derive(Clone)]
pub struct Found<T> {
    pub items: Vec<T>,
    pub unreadable: Vec<String>,
}

impl<T> From<Vec<T>> for Found<T> {
    fn from(items: Vec<T>) -> Self {
        Self { items, unreadable: Vec::new() }
    }
}

impl<T, E: ToString> FromIterator<Result<T, E>> for Found<T> {
    fn from_iter<I: IntoIterator<Item = Result<T, E>>>(results: I) -> Self {
        let mut found = Self::from(Vec::new());
        for result in results {
            match result {
                Ok(item) => found.items.push(item),
                Err(error) => found.unreadable.push(error.to_string()),
            }
        }
        found
    }
}
