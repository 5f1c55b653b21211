//! Where commands take their business: to the store itself, or to a server that has it.
//!
//! The API answers by calling the first kind of [`Backend`], and the second kind calls the API. So a command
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

pub use self::live_sets::LiveSets;
pub use self::remote::RemoteBackend;
pub use self::requests::{CampaignRequest, meta_for_each};
use crate::app::{self, App};
use crate::error::Error;
use crate::settings::variable;
use crate::wire::{LiveSet, Receipt};

#[async_trait]
pub trait Backend: Send + Sync {
    /// Stores a request or a control. One that makes no run is an error, and is in the history.
    async fn accept(&self, request: AnyRequest, meta: &RequestMeta) -> Result<Receipt, Error>;

    async fn preview(&self, request: Request, meta: &RequestMeta) -> Result<DryRun, Error>;

    /// The campaign that a control would steer, if the control applies to it.
    async fn preview_control(
        &self,
        control: &CampaignControl,
        meta: &RequestMeta,
    ) -> Result<CampaignStatus, Error>;

    async fn start_campaign(&self, roll: &CampaignRequest, meta: &RequestMeta) -> Result<Receipt, Error>;

    async fn preview_campaign(
        &self,
        roll: &CampaignRequest,
        meta: &RequestMeta,
    ) -> Result<CampaignStatus, Error>;

    /// With `run` in the leading place, if one is named.
    async fn status(&self, id: &ScaleSetId, run: Option<&RunId>) -> Result<Option<Status>, Error>;

    async fn statuses(&self) -> Result<Found<Status>, Error>;

    async fn campaign(&self, id: &CampaignId) -> Result<Option<CampaignStatus>, Error>;

    async fn campaigns(&self) -> Result<Found<CampaignStatus>, Error>;

    async fn history(&self, id: Option<&TargetId>) -> Result<Vec<HistoryRow>, Error>;

    /// Checks one set now, or every set that is watched.
    async fn drift(&self, id: Option<&ScaleSetId>) -> Result<Vec<Drift>, Error>;

    async fn export(&self, id: &ScaleSetId) -> Result<Converted, Error>;

    /// Makes a step if that is this process's job, and says how long to pause before the next look.
    async fn step(&self, target: &TargetId) -> Result<Duration, Error>;

    /// Whether runs go on when this process has ended.
    fn has_workers(&self) -> bool;

    /// What whoever stores a request here should first be warned of.
    fn warning(&self) -> Option<&'static str>;
}

/// How often a follower looks for the work of other processes. A read of Cosmos DB is paid for, and one of
/// SQLite is not.
const LOCAL_POLL: Duration = Duration::from_millis(200);
const REMOTE_POLL: Duration = Duration::from_secs(2);

/// Sets whose instances are listed at once. Listings have the scarcest of Azure's allowances.
const CONCURRENT_LISTINGS: usize = 4;

/// Which desk: `--server`, if it was given.
pub struct BackendChoice(pub Option<String>);

impl BackendChoice {
    pub fn server(&self) -> Option<&str> {
        self.0.as_deref().map(str::trim).filter(|server| !server.is_empty())
    }

    pub fn open(&self) -> Result<Box<dyn Backend>, Error> {
        Ok(match self.server() {
            Some(server) => Box::new(RemoteBackend::new(server, &variable)?),
            None => Box::new(App::open()?),
        })
    }

    /// The sets that Azure has in a scope. This needs no store, and so creates none.
    pub async fn live_sets(&self, scope: &Scope) -> Result<Vec<LiveSet>, Error> {
        if let Some(server) = self.server() {
            return RemoteBackend::new(server, &variable)?.live_sets(scope).await;
        }
        let (settings, tokens) = app::connect()?;
        let arm = rollset_adapters::Arm::new(settings.arm, tokens);
        let live_sets = LiveSets { arm: &arm, allowed: &settings.allowed };
        live_sets.describe(live_sets.sets(scope).await?).await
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
